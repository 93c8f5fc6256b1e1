"""The back end for regressions, one series at a time.

A small kernel differentiates each row's term with respect to its linear predictors, BLAS turns that into
X'WX block by block, and the solver runs on the host. So neither the time to compile nor the memory grows
with the number of coefficients.
"""

import contextlib
import ctypes
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.backend import Cost, Quantity, giving_obstacles
from jaxlik._data.batch import Batch
from jaxlik._kernel.ir.graph import Graph, Node, Unsupported, ancestors, convert, is_constant, lift, new_graph, variable
from jaxlik._kernel.ir.operations import FLOAT, INT
from jaxlik._kernel.lower.builder import finished
from jaxlik._kernel.lower.cells import Frame, build, cells_of, each, kind_of
from jaxlik._kernel.lower.derivative import gradient_and_hessian
from jaxlik._kernel.lower.lowering import Lowering
from jaxlik._kernel.runtime.cpu import BLOCK_ROWS, RowKernel
from jaxlik._objective.objective import Objective, Signature
from jaxlik._params.space import Space
from jaxlik._solver import newton
from jaxlik._solver.conclude import conclude
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import as_slice
from jaxlik._solver.newton import Jet
from jaxlik._solver.task import DEFAULT_ITERATIONS, Optimizer, Task
from jaxlik._threads import map_with_serial_blas, serial_blas
from jaxlik._trace.integers import rounds_approximations
from jaxlik._trace.linear import Split, split

_MOST_INPUTS = 32  # predictors, and coordinates that are read directly
_MOST_DATA_PER_ROW = 256
_SAMPLED_ROWS_PER_COORDINATE = 600  # a Hessian from so many gains more than a digit in each step
_SAMPLED_FROM = 20  # coordinates; with fewer, the Hessian is no dearer than the rest of a pass
_THREADED_FROM = 400  # coordinates
_MOST_SAMPLED_ITERATIONS, _NEARLY = 15, 1e-5


def linear_split(objective: Objective, signature: Signature) -> Split | None:
    """The function in terms of its predictors, if this back end can take it."""

    def attempt() -> Split | None:
        traced = objective.for_any_length(signature)
        if not traced or traced.shortest > 1:
            return None
        found = split(traced.program)
        small = 0 < len(found.predictors) + len(found.direct) <= _MOST_INPUTS
        return (
            found
            if small and objective.is_independent(signature) and not rounds_approximations(traced.program)
            else None
        )

    return objective.remember((signature, split), attempt)


class _Terms(NamedTuple):
    """Gives a row's term; then its slope in each input; then its second derivatives for the `pairs`."""

    kernel: RowKernel
    data: list[tuple[int, int]]  # which argument, and which element of its row, each further field holds
    pairs: list[tuple[int, int]]


def _compile(found: Split, signature: Signature, derivatives: bool) -> _Terms:
    with new_graph():
        predictors, direct = [variable(FLOAT) for _ in found.predictors], {i: variable(FLOAT) for i in found.direct}
        inputs, share, data = [*predictors, *direct.values()], variable(FLOAT), dict[Node, tuple[int, int]]()
        remaining, values = iter(predictors), found.rest.inputs
        arguments = [build(v.shape, lambda _: next(remaining)) for v in values[: -len(found.picks) - len(signature)]]
        arguments += [cells_of([direct[i] for i in pick.ravel().tolist()], pick.shape) for pick in found.picks]
        read = {value for step in found.rest.steps for value in step.inputs}
        for position, (argument, value) in enumerate(zip(signature, values[-len(signature) :], strict=True)):
            if value in read and max(argument.shape, default=0) > 64:
                raise Unsupported(f"it reads the long array {argument.name} outside a product")
            cells = build(value.shape if value in read else (), lambda _: variable(FLOAT))
            data |= {field: (position, element) for element, field in enumerate(cells.flat)}
            arguments.append(each(functools.partial(convert, kind=kind_of(value.dtype)), cells))

        # A function that returns a total may add something that no row accounts for. Each gets a share of it.
        frame, totals = Frame(lift(1, INT), 0), []
        for rows in (1, 0):
            frame.rows = lift(rows, INT)
            output = Lowering(frame, 2 * derivatives)(found.rest, *arguments)[0]
            totals.append(frame.reduce(Node.__add__, lift(0, FLOAT), output, found.rest.outputs[0].shape))
        outputs, pairs = [totals[0] - totals[1] * (1 - share)], []
        if derivatives:
            slopes, curvatures = gradient_and_hessian(outputs[0], inputs, frame)
            pairs = list(itertools.combinations_with_replacement(range(len(inputs)), 2))
            pairs = [(i, j) for i, j in pairs if not is_constant(curvatures[i][j], 0)]
            outputs += [*slopes, *(curvatures[i][j] for i, j in pairs)]
        outputs = finished(outputs)
        used = [x for x in ancestors(outputs) if x in data]
        if len(used) > _MOST_DATA_PER_ROW:
            raise Unsupported("it reads too many numbers of each row")
        graph = Graph([*inputs, share, *used], outputs, len(frame.constants), frame.rows)
        return _Terms(RowKernel(graph, frame.constants), [data[field] for field in used], pairs)


class _Series:
    """The passes over one series."""

    def __init__(self, backend: "Host", member: int) -> None:
        self._backend, self._size, self.rows = backend, backend.objective.size, int(backend.batch.lengths[member])
        self._arrays = [
            column.values[column.starts[member] :][: self.rows if column.along_rows else 1]
            for column in backend.batch.columns
        ]
        self._predictors, self._direct = backend.split.predictors, backend.split.direct
        self._designs = [self._arrays[predictor.argument] for predictor in self._predictors]
        self._places = [*(predictor.coordinates for predictor in self._predictors), *np.c_[self._direct].astype(int)]
        self._coordinates = np.concatenate(self._places)  # one may stand in several places
        self._edges = list(itertools.pairwise(itertools.accumulate(map(len, self._places), initial=0)))

    @functools.cached_property
    def _entries(self) -> NDArray:
        """Of the Hessian, for each pair of places."""
        return (self._coordinates[:, None] * self._size + self._coordinates).ravel()

    def _each_block[Part](
        self, x: NDArray, terms: _Terms, use: Callable[[list[NDArray], NDArray], Part], stride: int = 1
    ) -> Iterator[Part]:
        """`use` gets a block of each design, and what the kernel gives for its rows."""
        coefficients, direct = [x[predictor.coordinates] for predictor in self._predictors], x[self._direct].tolist()
        data = [self._arrays[argument].reshape(len(self._arrays[argument]), -1)[:, i] for argument, i in terms.data]

        def work(start: int, cancelled: ctypes.c_bool) -> Part:
            rows = slice(start, start + BLOCK_ROWS)
            designs = [design[rows] for design in self._designs]
            fields = [*map(np.dot, designs, coefficients), *direct, 1 / self.rows]
            fields += [column[rows] if len(column) > 1 else column for column in data]
            with np.errstate(all="ignore"):
                return use(designs, terms.kernel(fields, min(self.rows - start, BLOCK_ROWS), cancelled))

        return map_with_serial_blas(work, range(0, self.rows, stride * BLOCK_ROWS))

    def value(self, x: NDArray) -> float:
        return sum(self._each_block(x, self._backend.terms(False), lambda _, outputs: outputs[0].sum()))

    def terms(self, x: NDArray) -> NDArray:
        return np.concatenate([*self._each_block(x, self._backend.terms(False), lambda _, outputs: outputs[0].copy())])

    def scores(self, x: NDArray) -> NDArray:
        def of_block(designs: list[NDArray], outputs: NDArray) -> NDArray:
            scores = np.zeros((outputs.shape[1], self._size))
            for place, design, slope in itertools.zip_longest(self._places, designs, outputs[1:][: len(self._places)]):
                np.add.at(scores.T, place, slope if design is None else design.T * slope)
            return scores

        return np.concatenate([*self._each_block(x, self._backend.terms(True), of_block)])

    def jet(self, x: NDArray, stride: int = 1, block_stride: int = 1) -> Jet:
        """With a stride, the Hessian is estimated from a sample of so many times fewer rows.

        With a block stride, whole blocks are left out of everything.
        """
        terms, places, edges = self._backend.terms(True), self._coordinates, self._edges

        def of_block(designs: list[NDArray], outputs: NDArray) -> NDArray:
            """The Hessian, with the gradient and the value in two more lines."""
            sums, count = np.zeros((len(places) + 2, len(places))), outputs.shape[1]
            slopes, curvatures = outputs[1 : 1 + len(edges)], outputs[1 + len(edges) :]
            sums[-1, 0] = outputs[0].sum()
            sums[-2] = np.concatenate([*map(np.dot, slopes, designs), slopes[len(designs) :].sum(axis=1)])
            if stride > 1 and count == BLOCK_ROWS:
                sample = _sample(stride)
                designs, curvatures = [d[sample] for d in designs], curvatures[:, sample] * (count / len(sample))
            for (i, j), weights in zip(terms.pairs, curvatures, strict=True):
                left, right = (designs[n] if n < len(designs) else None for n in (i, j))
                block = _weighted_product(left, right, weights)
                sums[slice(*edges[i]), slice(*edges[j])], sums[slice(*edges[j]), slice(*edges[i])] = block, block.T
            return sums

        sums = functools.reduce(np.add, self._each_block(x, terms, of_block, block_stride))
        hessian = np.bincount(self._entries, sums[:-2].ravel(), self._size**2).reshape(self._size, self._size)
        return Jet(sums[-1, 0], np.bincount(places, sums[-2], self._size), hessian)


@functools.cache
def _sample(stride: int) -> NDArray:
    """Uneven, so that no period in the design is missed."""
    return np.sort(np.random.default_rng(0).choice(BLOCK_ROWS, math.ceil(BLOCK_ROWS / stride), replace=False))


def _weighted_product(left: NDArray | None, right: NDArray | None, weights: NDArray) -> NDArray:
    """left' diag(weights) right. None is a column of ones, and stands on the right if only one is."""
    if left is None or right is None:
        return weights.sum() if left is None else (weights @ left)[:, None]
    if left is right and weights.max() <= 0:  # BLAS needs half the time for a matrix times itself
        scaled = left * np.sqrt(-weights)[:, None]
        return -(scaled.T @ scaled)
    return (left * weights[:, None]).T @ right


@dataclasses.dataclass(frozen=True)
class Host:
    name: ClassVar[str] = "host"

    objective: Objective
    batch: Batch
    split: Split

    def terms(self, derivatives: bool) -> _Terms:
        signature = self.batch.signature
        return self.objective.remember(
            (_compile, signature, derivatives), lambda: _compile(self.split, signature, derivatives)
        )

    def cost(self, members: int) -> Cost:
        per_row = 2e-7 + 3e-10 * self.objective.size**2
        return Cost(0.1, members * (0.003 + per_row * self.batch.lengths.mean()))

    @giving_obstacles
    def maximise(self, space: Space, optimizer: Optimizer | None, task: Task) -> Maxima:
        if optimizer is not None:
            raise Unsupported("an optax optimiser was chosen")

        def solve(member: int, _: ctypes.c_bool) -> Maxima:
            with np.errstate(all="ignore"):
                return _solve(space, _Series(self, member), Task(*(field[member] for field in task)))

        # NumPy's and SciPy's threads spin while they wait, so brief products in turn take four times as long with them.
        with serial_blas() if space.size < _THREADED_FROM else contextlib.nullcontext():
            found = list(map_with_serial_blas(solve, range(len(self.batch))))
        return jax.tree.map(lambda *values: np.array(values), *found)

    @giving_obstacles
    def evaluate(self, quantity: Quantity, points: NDArray) -> NDArray:
        if quantity is Quantity.TOTAL:
            with np.errstate(all="ignore"):
                return np.array([_Series(self, member).value(x) for member, x in enumerate(points)])
        if quantity is Quantity.OUTPUT or not self.split.rest.outputs[0].shape:
            raise Unsupported("it gives no term for each row")
        of_rows = _Series.scores if quantity is Quantity.SCORES else _Series.terms
        return np.concatenate([of_rows(_Series(self, member), x) for member, x in enumerate(points)])

    @giving_obstacles
    def information_roots(self, points: NDArray, counted: NDArray) -> NDArray:
        """For each row, a few vectors whose outer products add up to its information about the counted coordinates.

        Where a term curves upwards it counts as flat. The shape is (rows, vectors, coordinates).
        """
        batch, terms, direct = self.batch, self.terms(True), self.split.direct
        designs = [batch.flat(batch.columns[predictor.argument]) for predictor in self.split.predictors]
        places = [*(predictor.coordinates for predictor in self.split.predictors), *np.c_[direct].astype(int)]
        designs += [np.ones((len(designs[0]), 1))] * len(direct)
        owners = np.repeat(np.arange(len(batch)), batch.lengths)
        fields = [
            np.einsum("ij,ij->i", design, points[:, place][owners])
            for design, place in zip(designs, places, strict=True)
        ]
        fields.append(1 / batch.lengths[owners])
        fields += [batch.flat(batch.columns[argument]).reshape(len(owners), -1)[:, i] for argument, i in terms.data]
        inputs = [i for i, place in enumerate(places) if counted[:, place].any()]
        information = np.zeros((len(owners), len(places), len(places)))
        for start in range(0, len(owners), BLOCK_ROWS):
            block = [field[start : start + BLOCK_ROWS] for field in fields]
            curvatures = terms.kernel(block, len(block[0]), ctypes.c_bool(False))[1 + len(places) :]
            for (i, j), values in zip(terms.pairs, curvatures, strict=True):
                information[start : start + BLOCK_ROWS, j, i] = -values
        values, vectors = np.linalg.eigh(np.nan_to_num(information[:, inputs][:, :, inputs], posinf=0, neginf=0))
        vectors = vectors * np.sqrt(values.clip(min=0))[:, None]
        roots = np.zeros((len(owners), len(inputs), points.shape[1]))
        for position, i in enumerate(inputs):
            roots[:, :, as_slice(places[i])] += vectors[:, position, :, None] * designs[i][:, None]
        roots *= counted[owners, None]
        return roots


def _solve(space: Space, series: _Series, task: Task) -> Maxima:
    stride = series.rows // (_SAMPLED_ROWS_PER_COORDINATE * space.size)
    is_tall = stride >= 4 and space.size >= _SAMPLED_FROM and task.budget >= DEFAULT_ITERATIONS
    search = _approach(space, series, task, stride) if is_tall else newton.begin(task.start)
    return conclude(space, newton.maximise(space, series.jet, search, task), task, series.value)


def _approach(space: Space, series: _Series, task: Task, stride: int) -> newton.Search:
    """Fit some of the blocks, and then all of them with the Hessian of some rows. One exact pass follows."""
    start, passes = task.start, 0
    for cheaper in ({"block_stride": min(stride, 16)}, {"stride": stride}):
        search = newton.begin(start)
        while search.running and search.predicted > _NEARLY and search.passes < _MOST_SAMPLED_ITERATIONS:
            previous, search = search, newton.advance(space, search, series.jet(search.trial, **cheaper), task)
        # A few blocks may have no finite maximum, though the whole has. Then the gains shrink only slowly.
        if search.predicted <= min(_NEARLY, 0.1 * previous.predicted):
            start = search.trial
        passes += search.passes
    search = newton.advance(space, newton.begin(start), series.jet(start), task)
    return search._replace(passes=passes + 1, running=search.running & (search.predicted > _NEARLY * 1e-3))
