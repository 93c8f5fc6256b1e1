"""The back end for regressions and other models of which a row reads little.

It takes local derivatives, and the solver runs in NumPy. So the time to compile does not grow with the parameters.
"""

import contextlib
import ctypes
import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import ClassVar

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.backend import Cost, Quantity, giving_obstacles
from jaxlik._backends.designs import Parts
from jaxlik._backends.local import TILE_MEMBERS, Local, Passes
from jaxlik._data.batch import Batch, row_positions, starts_of
from jaxlik._kernel.ir.graph import Unsupported
from jaxlik._kernel.runtime.cpu import BLOCK_ROWS
from jaxlik._objective.objective import Objective
from jaxlik._params.space import Space
from jaxlik._solver import newton
from jaxlik._solver.conclude import conclude
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import as_slice, joined, put, take
from jaxlik._solver.newton import Jet
from jaxlik._solver.stack import Stack, stacked, unstacked
from jaxlik._solver.task import DEFAULT_ITERATIONS, Optimizer, Task
from jaxlik._threads import cores, map_with_serial_blas, serial_blas
from jaxlik._trace.linear import Split

_SAMPLED_ROWS_PER_COORDINATE = 600  # a Hessian from so many gains more than a digit in each step
_SAMPLED_FROM = 20  # coordinates; with fewer, the Hessian is no dearer than the rest of a pass
_TILE_NUMBERS, _NUMBERS_PER_READ, _FEW_MEMBERS = 2**21, 8, 32
_THREADED_FROM = 400  # coordinates
_MOST_SAMPLED_ITERATIONS, _NEARLY = 15, 1e-5


@dataclasses.dataclass(frozen=True)
class Host:
    name: ClassVar[str] = "host"

    objective: Objective
    batch: Batch
    split: Split

    @functools.cached_property
    def _local(self) -> Local:
        signature = self.batch.signature
        return self.objective.remember((Local, signature), lambda: Local(self.objective, signature, self.split))

    def _tiles(self, most: int) -> list[NDArray]:
        """Members with similar lengths, so few that their rows and their Hessians stay in the cache."""
        order, tiles = np.argsort(-self.batch.lengths, kind="stable"), list[NDArray]()
        own = [
            p for p in self.split.predictors if np.ptp(self.batch.columns[p.argument].starts)
        ]  # others are not copied
        width = sum(len(predictor.sources) for predictor in own) + _NUMBERS_PER_READ * self.split.reads
        most = min(most, TILE_MEMBERS, -(-len(order) // cores()) if len(order) > _FEW_MEMBERS else len(order))
        while len(order):
            size = max(min(most, _TILE_NUMBERS // (width * max(int(self.batch.lengths[order[0]]), 1))), 1)
            tiles, order = [*tiles, order[:size]], order[size:]
        return tiles

    def _by_tile[Found](self, most: int, work: Callable[[Passes, NDArray], Found]) -> list[tuple[NDArray, Found]]:
        def run(index: int, _: ctypes.c_bool) -> Found:
            with np.errstate(all="ignore"):
                return work(Passes(local, self.batch.take(tiles[index]), designs), tiles[index])

        tiles, local, designs = self._tiles(most), self._local, dict[Hashable, Parts]()
        return list(zip(tiles, map_with_serial_blas(run, range(len(tiles))), strict=True))

    def cost(self, members: int) -> Cost:
        size, dense = self.objective.size, sum(len(predictor.sources) for predictor in self.split.predictors)
        per_row, per_member = 2e-7 + 3e-10 * dense**2, 0.001 + 5e-7 * size**2
        return Cost(
            0.1 + 0.3 * bool(self.split.head.outputs), members * (per_member + per_row * self.batch.lengths.mean())
        )

    @giving_obstacles
    def maximise(self, space: Space, optimizer: Optimizer | None, task: Task) -> Maxima:
        if optimizer is not None:
            raise Unsupported("an optax optimiser was chosen")

        def solve(passes: Passes, members: NDArray) -> Maxima:
            if len(members) > 1:
                return _solve_together(space, passes, take(task, members))
            return jax.tree.map(lambda value: np.array([value]), _solve(space, passes, take(task, int(members[0]))))

        # NumPy's and SciPy's threads spin while they wait, so brief products in turn take four times as long with them.
        with serial_blas() if space.size < _THREADED_FROM else contextlib.nullcontext():
            return joined(self._by_tile(_TILE_NUMBERS // 8 // space.size**2 if space.reports_coordinates else 1, solve))

    @giving_obstacles
    def evaluate(self, quantity: Quantity, points: NDArray) -> NDArray:
        if quantity is Quantity.TOTAL:
            return joined(self._by_tile(TILE_MEMBERS, lambda passes, members: passes.values(points[members])))
        if quantity is Quantity.OUTPUT or not self.split.rest.outputs[0].shape:
            raise Unsupported("it gives no term for each row")
        of_rows, lengths = Passes.scores if quantity is Quantity.SCORES else Passes.terms, self.batch.lengths
        pieces = self._by_tile(TILE_MEMBERS, lambda passes, members: of_rows(passes, points[members]))
        if len(points) == 1:
            return pieces[0][1][0]
        return joined(
            [
                (
                    row_positions(starts_of(lengths)[own], lengths[own]),
                    found[np.arange(found.shape[1]) < lengths[own, None]],
                )
                for own, found in pieces
            ]
        )

    @giving_obstacles
    def information_roots(self, points: NDArray, counted: NDArray) -> NDArray:
        """For each row, a few vectors whose outer products add up to its information about the counted coordinates.

        Where a term curves upwards it counts as flat. The shape is (rows, vectors, coordinates).
        """
        batch, terms, direct = self.batch, self._local.terms(True), self.split.direct
        designs = [batch.flat(batch.columns[predictor.argument]) for predictor in self.split.predictors]
        places = [*(predictor.sources for predictor in self.split.predictors), *np.c_[direct].astype(int)]
        designs += [np.ones((len(designs[0]), 1))] * len(direct)
        owners = np.repeat(np.arange(len(batch)), batch.lengths)
        fields = [
            np.einsum("ij,ij->i", design, points[:, place][owners])
            for design, place in zip(designs, places, strict=True)
        ]
        fields.insert(0, 1 / batch.lengths[owners])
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


def _solve_together(space: Space, passes: Passes, task: Task) -> Maxima:
    """The members step together. Those that have finished leave the passes once they are half of them."""
    count, running = len(task.k), np.arange(len(task.k))
    searches = unstacked(newton.begin(Stack(task.start)), count)
    searches, some, passed = jax.tree.map(np.array, searches), passes, running
    while len(running):
        if 2 * len(running) <= len(passed):
            some, passed = passes.take(running), running
        jets = take(some.jet(searches.trial[passed]), as_slice(np.searchsorted(passed, running)))
        own = stacked((take(searches, as_slice(running)), jets, take(task, running)))
        following = unstacked(newton.advance(space, *own), len(running))
        put(searches, as_slice(running), jax.tree.map(np.array, following))
        running = running[following.running]
    return unstacked(
        conclude(space, *stacked((searches, task)), lambda probes: Stack(passes.values(probes.members))), count
    )


def _jet(series: Passes, point: NDArray, **cheaper: int) -> Jet:
    return Jet(*(field[0] for field in series.jet(point[None], **cheaper)))


def _solve(space: Space, series: Passes, task: Task) -> Maxima:
    stride = series.rows // (_SAMPLED_ROWS_PER_COORDINATE * space.size)
    is_tall = stride >= 4 and space.size >= _SAMPLED_FROM and task.budget >= DEFAULT_ITERATIONS
    search = _approach(space, series, task, stride) if is_tall else newton.begin(task.start)
    search = newton.maximise(space, functools.partial(_jet, series), search, task)
    return conclude(space, search, task, lambda probe: series.values(probe[None])[0])


def _approach(space: Space, series: Passes, task: Task, stride: int) -> newton.Search:
    """Fit some of the blocks, and then all of them with the Hessian of some rows. One exact pass follows."""
    start, passes = task.start, 0
    for cheaper in ({"block_stride": min(stride, 16)}, {"stride": stride}):
        search = newton.begin(start)
        while search.running and search.predicted > _NEARLY and search.passes < _MOST_SAMPLED_ITERATIONS:
            previous, search = search, newton.advance(space, search, _jet(series, search.trial, **cheaper), task)
        # A few blocks may have no finite maximum, though the whole has. Then the gains shrink only slowly.
        if search.predicted <= min(_NEARLY, 0.1 * previous.predicted):
            start = search.trial
        passes += search.passes
    search = newton.advance(space, newton.begin(start), _jet(series, start), task)
    return search._replace(passes=passes + 1, running=search.running & (search.predicted > _NEARLY * 1e-3))
