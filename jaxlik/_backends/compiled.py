"""A compiled kernel with the layout of its results, and its entry in the cache on disk."""

import itertools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch
from jaxlik._kernel.runtime import cache, cpu
from jaxlik._params.space import Space
from jaxlik._solver.maxima import Criteria, Maxima
from jaxlik._trace.digest import program_digest
from jaxlik._trace.program import trace

SPACE_FIELDS = ("size", "lower", "upper", "anchor", "boxed", "one_sided", "unbounded", "reports_coordinates")
_RECORDS: dict[str, Callable[[Any], object]] = {"tuple": tuple, "Maxima": Maxima._make, "Criteria": Criteria._make}

type _Json = list[_Json] | dict[str, Any] | str | None


class Layout:
    """Where the elements of a tree of arrays stand among the lines of a table."""

    def __init__(self, specs: object) -> None:
        self.specs = specs
        leaves, self._structure = jax.tree.flatten(specs)
        ends = itertools.accumulate(math.prod(spec.shape) for spec in leaves)
        self._leaves = [
            (slice(end - math.prod(s.shape), end) if s.shape else end - 1, s.shape, s.dtype != float and s.dtype)
            for s, end in zip(leaves, ends, strict=True)
        ]

    def tree_of(self, table: NDArray) -> Any:
        """With a leading member axis."""
        arrays, members = [], table.shape[1]
        for lines, shape, dtype in self._leaves:
            array = table[lines].T.reshape(members, *shape) if shape else table[lines]
            arrays.append(array if dtype is False else array.astype(dtype))
        return jax.tree.unflatten(self._structure, arrays)


class Compiled(NamedTuple):
    launch: Callable[..., NDArray]
    constants: list[NDArray]
    results: Layout

    def run(self, batch: Batch, inputs: Any, parts: int = 1, into: Sequence[NDArray] = ()) -> Any:
        """With several parts, each lane takes one stretch of a member's rows."""
        lengths, starts = batch.lengths, [column.starts for column in batch.columns]
        own = [line for a in jax.tree.leaves(inputs) for line in (a.reshape(len(a), -1).T if a.ndim > 1 else [a])]
        if parts > 1:
            edges = lengths[:, None] * np.arange(parts + 1) // parts
            starts = [(c.starts[:, None] + edges[:, :-1] * c.along_rows).ravel() for c in batch.columns]
            lengths, own = np.diff(edges).ravel(), [line.repeat(parts) for line in own]
        buffers = [*(column.values for column in batch.columns), *self.constants, *into]
        return self.results.tree_of(self.launch([lengths, parts > 1, *starts, *own], buffers)[:, ::parts])


def setting_digest(setting: object) -> str | None:
    """Text that covers all that a recipe's graph takes from one of its arguments, or None if that is not certain."""
    if not isinstance(setting, Space):
        return repr(setting) if isinstance(setting, int | str | None) else None
    fields = repr([np.asarray(getattr(setting, name)).tolist() for name in SPACE_FIELDS])
    if setting.reports_coordinates:
        return fields
    maps = trace(lambda x: (setting.reported(x), setting.idle(x)), jax.ShapeDtypeStruct((setting.size,), float))
    digest = program_digest(maps, derivatives=1)
    return digest and fields + digest


def keep(key: str, code: cpu.Code, constants: Sequence[NDArray], results: Layout) -> None:
    """Write a line of JSON and then the constants. The machine code is an entry of its own, which kernels can share."""
    header = json.dumps([code, [len(constant) for constant in constants], _encoded(results.specs)])
    cache.write(key, b"".join([header.encode(), b"\n", *(constant.tobytes() for constant in constants)]))


def recall(key: str, width: int, always_ends: bool) -> Compiled | None:
    """The kernel that was kept under this key, if both its entries are still there."""
    if (entry := cache.read(key)) is None:
        return None
    header, _, numbers = entry.partition(b"\n")
    fields, lengths, specs = json.loads(header)
    if (found := cpu.KeptCode.of(cpu.Code(*fields))) is None:
        return None
    constants = np.split(np.frombuffer(numbers, float).copy(), np.cumsum(lengths, dtype=int))[:-1]
    return Compiled(cpu.CpuKernel(found, width, always_ends), constants, Layout(_decoded(specs)))


def _encoded(specs: Any) -> _Json:
    if isinstance(specs, tuple):
        return [type(specs).__name__, *map(_encoded, specs)]
    return None if specs is None else {"shape": specs.shape, "dtype": specs.dtype.name}


def _decoded(item: Any) -> object:
    if isinstance(item, list):
        return _RECORDS[item[0]](map(_decoded, item[1:]))
    return None if item is None else jax.ShapeDtypeStruct(tuple(item["shape"]), item["dtype"])
