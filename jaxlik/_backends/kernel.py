"""The kernel back end: one series stays in one SIMD lane or GPU thread from its start to its errors."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jax import Device
from numpy.typing import NDArray

from jaxlik._backends import graphs
from jaxlik._backends.backend import Cost, Quantity, Rows, giving_obstacles
from jaxlik._data.batch import Batch, starts_of
from jaxlik._errors import is_out_of_memory
from jaxlik._kernel.ir.graph import Graph, Unsupported, new_graph
from jaxlik._kernel.lower.builder import Builder
from jaxlik._kernel.runtime import cpu, gpu
from jaxlik._objective.objective import Objective
from jaxlik._params.space import Space
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import joined, put, take
from jaxlik._solver.task import Optimizer, Task
from jaxlik._status import Status
from jaxlik._threads import cores
from jaxlik._trace.buffers import is_cuda
from jaxlik._trace.integers import rounds_approximations
from jaxlik._trace.program import Program

MOST_PARAMETERS = 28
_SPLIT_FROM = 2**12  # rows from which a series with independent terms is dealt out over the lanes
ALONE_FROM = 2**18, 2**21  # rows from which any other runs alone, to save memory: if each gets a core, and if not
_CHECKED_SERIES, _CHECKED_ROWS = 8, 1024

Recipe = tuple[Any, ...]  # a function of `graphs`, and its arguments before the builder


class _Compiled(NamedTuple):
    launch: Callable[..., NDArray]
    constants: list[NDArray]
    results: "_Layout"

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


class _Layout:
    """Where the elements of a tree of arrays stand among the lines of a table."""

    def __init__(self, specs: object) -> None:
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


@dataclasses.dataclass(frozen=True)
class Kernel:
    name: ClassVar[str] = "kernel"

    objective: Objective
    batch: Batch
    device: Device
    rows: int | None  # None for the program that takes any length

    def cost(self, members: int) -> Cost:
        size = self.objective.size  # the solver's unrolled linear algebra is what takes long to compile
        return Cost(0.3 + 4e-4 * size**3, members * (3e-8 + 3e-10 * size**2) * self.batch.lengths.mean())

    @giving_obstacles
    def maximise(self, space: Space, optimizer: Optimizer | None, task: Task) -> Maxima:
        if optimizer is not None:
            raise Unsupported("an optax optimiser was chosen")
        if space.size > MOST_PARAMETERS:
            raise Unsupported(f"it has more than {MOST_PARAMETERS} parameters")
        maxima, unfinished = self._map((graphs.solve, space), (task, np.ones(len(self.batch), bool)))
        if len(again := unfinished.nonzero()[0]):
            stragglers = dataclasses.replace(self, batch=self.batch.take(again))
            inputs = take(task, again), np.zeros(len(again), bool)
            put(maxima, again, stragglers._map((graphs.solve, space), inputs)[0])
        return maxima

    @giving_obstacles
    def evaluate(self, quantity: Quantity, points: NDArray) -> NDArray:
        if quantity in (Quantity.TOTAL, Quantity.OUTPUT):
            return self._map((graphs.total if quantity is Quantity.TOTAL else graphs.output,), points)
        scores = quantity is Quantity.SCORES
        if _is_gpu(self.device) or (scores and self.objective.size > MOST_PARAMETERS):
            raise Unsupported("it has no kernel for single rows")
        rows, order = Rows.blank(self.objective, self.batch, quantity), np.argsort(self.batch.lengths, kind="stable")
        inputs = points[order], starts_of(rows.counts)[order]
        compiled = self._compiled((graphs.rows, scores), cpu.simd_width(), inputs)
        compiled.run(self.batch.take(order), inputs, into=[rows.values])
        return rows.values

    def _map(self, recipe: Recipe, inputs: Any) -> Any:
        lengths, on_gpu = self.batch.lengths, _is_gpu(self.device)
        target, width = (self.device, gpu.WIDTH) if on_gpu else (cpu.simd_width(),) * 2
        if self.objective.is_separable(self.batch.signature):
            long_from, way_for_long = _SPLIT_FROM, (target, width)
        else:
            need_lanes = len(lengths) > 1 and np.count_nonzero(lengths >= ALONE_FROM[0]) > cores()
            long_from, way_for_long = ALONE_FROM[bool(need_lanes)], (target if on_gpu else 1, 1)
        if lengths[0] < long_from and (len(lengths) == 1 or (lengths == lengths[0]).all()):
            return self._compiled(recipe, target, inputs).run(self.batch, inputs)
        order, count = np.argsort(lengths, kind="stable"), np.count_nonzero(lengths < long_from)
        pieces = []  # in order of length, so that the lanes of a tile end together
        for members, (where, parts) in ((order[:count], (target, 1)), (order[count:], way_for_long)):
            if len(members):
                compiled = self._compiled(recipe, where, inputs)
                pieces.append((members, compiled.run(self.batch.take(members), take(inputs, members), parts)))
        return joined(pieces)

    def _compiled(self, recipe: Recipe, target: Device | int, inputs: Any) -> _Compiled:
        """`target` is a GPU, or the number of lanes on the CPU."""

        def attempt() -> _Compiled | str:
            try:
                return self._compile(recipe, target, inputs)
            except Unsupported as obstacle:
                return str(obstacle)

        compiled = self.objective.remember((recipe, self.batch.signature, self.rows, target), attempt)
        if isinstance(compiled, str):
            raise Unsupported(compiled)
        return compiled

    def _compile(self, recipe: Recipe, target: Device | int, inputs: Any) -> _Compiled:
        signature = self.batch.signature
        traced = self.objective.for_any_length(signature)
        program = traced.program if traced and not self.rows else self.objective.for_length(signature, self.rows or 0)
        if not self.objective.is_guess and rounds_approximations(program):
            raise Unsupported("it rounds or compares a power or a logarithm of the data, where the last digit counts")
        specs = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape[1:], array.dtype), inputs)
        with new_graph():
            builder = Builder(program, signature, self.rows)
            graph, results = builder.finish(recipe[0](*recipe[1:], builder, builder.inputs(specs)))
            on_cpu = cpu.CpuKernel(graph, target if isinstance(target, int) else 1, _always_ends(program))
            compiled = _Compiled(on_cpu, builder.frame.constants, _Layout(results))
            return compiled if isinstance(target, int) else self._on_gpu(graph, compiled, inputs)

    def _on_gpu(self, graph: Graph, on_cpu: _Compiled, inputs: Any) -> _Compiled:
        """No test runs on the user's GPU, so each of its kernels must first agree with the CPU's."""
        few = np.argsort(self.batch.lengths)[:_CHECKED_SERIES]
        batch, inputs = self.batch.take(few), take(inputs, few)
        batch = Batch(batch.columns, np.minimum(batch.lengths, self.rows or _CHECKED_ROWS)).gathered()
        inputs = (inputs[0], np.zeros(len(few), bool)) if isinstance(inputs, tuple) else inputs  # none may leave
        try:
            on_gpu = on_cpu._replace(launch=gpu.GpuKernel(graph, self.device))
            found = on_gpu.run(batch, inputs)
        except (RuntimeError, OSError) as error:
            if is_out_of_memory(error):
                raise
            raise Unsupported(f"the GPU refused its kernel ({error})") from error
        expected = on_cpu.run(batch, inputs)
        if isinstance(found, tuple):
            found, expected = _heights(found[0], expected[0])
        if not np.allclose(found, expected, rtol=1e-6, atol=1e-3, equal_nan=True):
            raise Unsupported("its GPU kernel disagreed with the CPU's")
        return on_gpu


def _always_ends(program: Program) -> bool:
    return not any(step.name == "while" for step in program.walk())


def _heights(ours: Maxima, theirs: Maxima) -> tuple[NDArray, NDArray]:
    """A search that ends at no maximum may stop anywhere, by the luck of rounding."""
    either = (ours.status <= Status.ON_BOUND) | (theirs.status <= Status.ON_BOUND)
    return ours.loglik[either], theirs.loglik[either]


def _is_gpu(device: Device) -> bool:
    if device.platform != "cpu" and not is_cuda(device):
        raise Unsupported(f"there is no kernel for {device.device_kind}")
    return device.platform != "cpu"
