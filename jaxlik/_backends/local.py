"""Local derivatives: those of each row's term in the few values that it reads, and from these the whole Hessian's.

So the cost of a pass follows what a row reads, and not how many parameters the model has.
"""

import ctypes
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.designs import Entries, Part, Parts, add_entries, gram, parts_of, times, transposed_times
from jaxlik._data.batch import Batch, Column, cpu_device
from jaxlik._kernel.ir.graph import Graph, Node, Unsupported, ancestors, convert, is_constant, lift, new_graph, variable
from jaxlik._kernel.ir.operations import FLOAT, INT
from jaxlik._kernel.lower.builder import finished
from jaxlik._kernel.lower.cells import Cells, Frame, build, cells_of, each, kind_of
from jaxlik._kernel.lower.derivative import gradient_and_hessian
from jaxlik._kernel.lower.lowering import Lowering
from jaxlik._kernel.runtime.cpu import BLOCK_ROWS, RowKernel
from jaxlik._objective.objective import Objective, Signature
from jaxlik._solver.newton import Jet
from jaxlik._threads import map_with_serial_blas
from jaxlik._trace import lapack
from jaxlik._trace.integers import rounds_approximations
from jaxlik._trace.linear import MOST_READS, Split, is_affine, split
from jaxlik._trace.program import Program
from jaxlik._trace.run import run

TILE_MEMBERS = 256
_MOST_DATA_PER_ROW = 256


def linear_split(objective: Objective, signature: Signature) -> Split | None:
    """The objective in terms of what each row reads, if its terms are independent and that is little."""

    def attempt() -> Split | None:
        traced = objective.for_any_length(signature)
        if not traced or traced.shortest > 1 or not objective.is_independent(signature):
            return None
        found = split(traced.program)
        return found if 0 < found.reads <= MOST_READS and not rounds_approximations(traced.program) else None

    return objective.remember((signature, split), attempt)


class OfRows(NamedTuple):
    """A kernel whose last fields are numbers of the row's data."""

    kernel: RowKernel
    data: list[tuple[int, int]]  # which argument, and which element of its row, each of those fields holds
    pairs: list[tuple[int, int]]  # of the reads, whose second derivatives follow the term and its slopes

    def __call__(self, fields: Sequence[NDArray], arrays: Sequence[NDArray], cancelled: ctypes.c_bool) -> NDArray:
        """The outputs, each with shape (members, rows). The first of the `fields` has that shape."""
        shape, data = fields[0].shape, [arrays[argument][..., element] for argument, element in self.data]
        flat = [
            (a if a.size == 1 or a.shape == shape else np.broadcast_to(a, shape)).reshape(-1) for a in (*fields, *data)
        ]
        return self.kernel(flat, fields[0].size, cancelled).reshape(-1, *shape)


def _data_cells(program: Program, signature: Signature) -> tuple[list[Cells], dict[Node, tuple[int, int]]]:
    read, arguments, fields = (
        {value for step in program.steps for value in step.inputs},
        [],
        dict[Node, tuple[int, int]](),
    )
    for position, (argument, value) in enumerate(zip(signature, program.inputs[-len(signature) :], strict=True)):
        if value in read and max(argument.shape, default=0) > 64:
            raise Unsupported(f"it reads the long array {argument.name} outside a product")
        cells = build(value.shape if value in read else (), lambda _: variable(FLOAT))
        fields |= {field: (position, element) for element, field in enumerate(cells.flat)}
        arguments.append(each(functools.partial(convert, kind=kind_of(value.dtype)), cells))
    return arguments, fields


def _finished(frame: Frame, inputs: list[Node], data: dict[Node, tuple[int, int]], outputs: list[Node]) -> OfRows:
    outputs = finished(outputs)
    if len(used := [x for x in ancestors(outputs) if x in data]) > _MOST_DATA_PER_ROW:
        raise Unsupported("it reads too many numbers of each row")
    graph = Graph([*inputs, *used], outputs, len(frame.constants), frame.rows)
    return OfRows(RowKernel(graph, frame.constants), [data[field] for field in used], [])


def _compile_lookups(found: Split, signature: Signature) -> OfRows:
    with new_graph():
        frame, (arguments, data) = Frame(lift(1, INT), 0), _data_cells(found.lookups, signature)
        outputs = Lowering(frame)(found.lookups, *arguments)
        if sum(cells.size for cells in outputs) != found.looked_up:
            raise Unsupported("each row looks up a long array")
        return _finished(frame, [variable(FLOAT)], data, [x for cells in outputs for x in cells.flat])


def _compile_terms(found: Split, signature: Signature, derivatives: bool) -> OfRows:
    with new_graph():
        linear = [variable(FLOAT) for _ in range(len(found.predictors) + found.looked_up)]
        direct, share, remaining = {i: variable(FLOAT) for i in found.direct}, variable(FLOAT), iter(linear)
        reads, values = [*linear, *direct.values()], found.rest.inputs[: -len(found.picks) - len(signature)]
        arguments = [build(value.shape, lambda _: next(remaining)) for value in values]
        arguments += [cells_of([direct[i] for i in pick.ravel().tolist()], pick.shape) for pick in found.picks]
        columns, data = _data_cells(found.rest, signature)

        # A function that returns a total may add something that no row accounts for. Each gets a share of it.
        frame, totals = Frame(lift(1, INT), 0), []
        for rows in (1, 0):
            frame.rows = lift(rows, INT)
            output = Lowering(frame, 2 * derivatives)(found.rest, *arguments, *columns)[0]
            totals.append(frame.reduce(Node.__add__, lift(0, FLOAT), output, found.rest.outputs[0].shape))
        outputs, pairs = [totals[0] - totals[1] * (1 - share)], []
        if derivatives:
            slopes, curvatures = gradient_and_hessian(outputs[0], reads, frame)
            pairs = list(itertools.combinations_with_replacement(range(len(reads)), 2))
            pairs = [(i, j) for i, j in pairs if not is_constant(curvatures[i][j], 0)]
            outputs += [*slopes, *(curvatures[i][j] for i, j in pairs)]
        return _finished(frame, [share, *reads], data, outputs)._replace(pairs=pairs)


class Local:
    """What is compiled for one objective, each part when it is first used. Arrays have a leading member axis."""

    def __init__(self, objective: Objective, signature: Signature, found: Split) -> None:
        self.split, self._objective, self._signature = found, objective, signature
        self.sources = objective.size + sum(math.prod(map(int, value.shape)) for value in found.head.outputs)
        self._is_affine = is_affine(found.head)

        def head(x: jax.Array) -> jax.Array:
            return jnp.concatenate([jnp.ravel(value) for value in run(found.head, x)])

        self._linearised = lapack.jit(jax.vmap(lambda x: (head(x), jax.jacfwd(head)(x))), cpu_device())
        self._bends = lapack.jit(jax.vmap(jax.jacfwd(jax.jacfwd(lambda x, pull: head(x) @ pull))), cpu_device())

    def terms(self, derivatives: bool) -> OfRows:
        key = _compile_terms, self._signature, derivatives
        return self._objective.remember(key, lambda: _compile_terms(self.split, self._signature, derivatives))

    def lookups(self) -> OfRows:
        key = _compile_lookups, self._signature
        return self._objective.remember(key, lambda: _compile_lookups(self.split, self._signature))

    def head(self, points: NDArray) -> tuple[NDArray, NDArray]:
        """The further sources, and their Jacobian."""
        if not self.split.head.outputs:
            return points[:, :0], np.zeros((1, 0, points.shape[1]))
        if not self._is_affine:
            return _in_few_sizes(self._linearised, points)
        origin = np.zeros((1, points.shape[1]))
        offset, jacobian = self._objective.remember(
            (is_affine, self._signature), lambda: _in_few_sizes(self._linearised, origin)
        )
        return offset + points @ jacobian[0].T, jacobian

    def chained(self, points: NDArray, jacobian: NDArray, gradient: NDArray, half: NDArray) -> tuple[NDArray, NDArray]:
        """The derivatives in the coordinates from those in the sources. `half` plus its transpose is the Hessian."""
        own, further = slice(points.shape[1]), slice(points.shape[1], self.sources)
        slopes, curvature = gradient[:, own], half[:, own, own]
        if self.split.head.outputs:
            slopes = slopes + (gradient[:, None, further] @ jacobian)[:, 0]
            across = half[:, own, further] + half[:, further, own].swapaxes(1, 2)
            curvature = curvature + (across + jacobian.swapaxes(1, 2) @ half[:, further, further]) @ jacobian
        if not self._is_affine:
            curvature = curvature + 0.5 * _in_few_sizes(self._bends, points, gradient[:, further])
        return slopes, curvature + curvature.swapaxes(1, 2)


def _in_few_sizes(compiled: Callable[..., Any], *arrays: NDArray) -> Any:
    """XLA compiles again for each number of members, so it gets them padded."""
    count = len(arrays[0])
    size = 1 if count == 1 else max(2**18 // max(arrays[0].shape[1] ** 2, 2**12), 1)
    with jax.default_device(cpu_device()):
        parts = [compiled(*(np.resize(a[i:], (size, a.shape[1])) for a in arrays)) for i in range(0, count, size)]
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:count], *parts)


class _Block(NamedTuple):
    """The same rows of each member of a tile."""

    designs: list[Parts]  # one for each value that a row reads
    arrays: list[NDArray]  # the data, with shape (members, rows, elements), or 1 where nothing varies
    shares: NDArray  # of its series that each row is
    padding: NDArray | None  # the rows beyond the end of their series


class Passes:
    """The passes over a tile of members, block by block. Their series should have similar lengths."""

    def __init__(self, local: Local, batch: Batch, designs: dict[Hashable, Parts]) -> None:
        """`designs` keeps those that all members of a tile share, since other tiles may be of that series too."""
        self._local, self.batch, self._shared, self.rows = local, batch, designs, int(batch.lengths.max())
        self._blocks: dict[int, _Block] = {}

    def take(self, members: NDArray) -> "Passes":
        return Passes(self._local, self.batch.take(members), self._shared)

    def _block(self, start: int, cancelled: ctypes.c_bool) -> _Block:
        if start in self._blocks:
            return self._blocks[start]
        found, lengths = self._local.split, self.batch.lengths[:, None]
        rows = np.arange(start, min(start + BLOCK_ROWS, self.rows))

        def own(column: Column) -> NDArray:
            if not column.along_rows:
                return column.values[column.starts][:, None]
            if (column.starts == column.starts[0]).all() and lengths.min() == self.rows:  # so that nothing is copied
                return column.values[None, column.starts[0] + start :][:, : len(rows)]
            return column.values[column.starts[:, None] + np.minimum(rows, lengths - 1)]

        arrays = [array.reshape(*array.shape[:2], -1) for array in map(own, self.batch.columns)]
        designs = []
        for position, (argument, sources) in enumerate(found.predictors):
            key = position, int(self.batch.columns[argument].starts[0]) + start, len(rows)
            kept = self._shared if len(arrays[argument]) == 1 else {}
            designs.append(kept.get(key) or kept.setdefault(key, parts_of(arrays[argument], sources)))
        shares = np.broadcast_to(1 / lengths, (len(lengths), len(rows)))
        if found.looked_up:
            places = np.nan_to_num(self._local.lookups()([shares], arrays, cancelled), nan=self._local.sources)
            designs += [[Part(lines)] for lines in places.astype(np.intp)]
        designs += [[Part(np.full((1, 1), source))] for source in found.direct]
        padding = rows >= lengths if lengths.min() <= rows[-1] else None
        return self._blocks.setdefault(start, _Block(designs, arrays, shares, padding))

    def _each_block[Found](
        self, sources: NDArray, derivatives: bool, use: Callable[[list[Parts], NDArray], Found], stride: int = 1
    ) -> Iterator[Found]:
        """`use` gets a block's designs, and what the kernel gives for its rows."""
        terms = self._local.terms(derivatives)
        if self._local.split.looked_up:
            self._local.lookups()  # so that no thread has to compile it

        def work(start: int, cancelled: ctypes.c_bool) -> Found:
            with np.errstate(all="ignore"):
                designs, arrays, shares, padding = self._block(start, cancelled)
                outputs = terms([shares, *(times(design, sources) for design in designs)], arrays, cancelled)
                if padding is not None:
                    outputs[:, padding] = 0
                return use(designs, outputs)

        return map_with_serial_blas(work, range(0, self.rows, stride * BLOCK_ROWS))

    def _sources(self, points: NDArray) -> tuple[NDArray, NDArray]:
        """The sources with a last NaN, for the lookups that are out of range; and the Jacobian of the head."""
        further, jacobian = self._local.head(points)
        return np.concatenate([points, further, np.full((len(points), 1), np.nan)], axis=1), jacobian

    def values(self, points: NDArray) -> NDArray:
        return functools.reduce(
            np.add, self._each_block(self._sources(points)[0], False, lambda _, found: found[0].sum(1))
        )

    def terms(self, points: NDArray) -> NDArray:
        """The terms, with shape (members, rows)."""
        return np.hstack([*self._each_block(self._sources(points)[0], False, lambda _, outputs: outputs[0].copy())])

    def scores(self, points: NDArray) -> NDArray:
        (sources, jacobian), size = self._sources(points), points.shape[1]

        def of_block(designs: list[Parts], outputs: NDArray) -> NDArray:
            scores = np.zeros((*outputs.shape[1:], sources.shape[1]))
            for design, slopes in zip(designs, outputs[1:], strict=False):
                for part in design:
                    part.add_rows(scores, slopes)
            return scores[..., :size] + scores[..., size:-1] @ jacobian if jacobian.size else scores[..., :size]

        return np.hstack([*self._each_block(sources, True, of_block)])

    def jet(self, points: NDArray, stride: int = 1, block_stride: int = 1) -> Jet:
        """With a stride, the Hessian is estimated from a sample of so many times fewer rows.

        With a block stride, whole blocks are left out of everything.
        """
        (sources, jacobian), pairs = self._sources(points), self._local.terms(True).pairs
        count, size = sources.shape

        def of_block(designs: list[Parts], outputs: NDArray) -> tuple[NDArray, list[Entries], list[Entries]]:
            slopes, curvatures = outputs[1 : 1 + len(designs)], outputs[1 + len(designs) :]
            gradient = [e for design, line in zip(designs, slopes, strict=True) for e in transposed_times(design, line)]
            if stride > 1 and outputs.shape[2] == BLOCK_ROWS:
                sample = _sample(stride)
                designs = [[part.in_rows(sample) for part in design] for design in designs]
                curvatures = curvatures[..., sample] * (BLOCK_ROWS / len(sample))
            lines = zip(pairs, curvatures, strict=True)
            return (
                outputs[0].sum(1),
                gradient,
                [e for (i, j), w in lines for e in gram(designs[i], designs[j], w, size)],
            )

        value, gradient, half = np.zeros(count), np.zeros((count, size)), np.zeros((count, size, size))
        for own, slopes, entries in self._each_block(sources, True, of_block, block_stride):
            value += own
            add_entries(gradient, slopes)
            add_entries(half, entries)
        return Jet(value, *self._local.chained(points, jacobian, gradient, half))


@functools.cache
def _sample(stride: int) -> NDArray:
    """Uneven, so that no period in the design is missed."""
    return np.sort(np.random.default_rng(0).choice(BLOCK_ROWS, math.ceil(BLOCK_ROWS / stride), replace=False))
