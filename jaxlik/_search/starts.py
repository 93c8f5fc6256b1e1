"""Starts: those that depend on the data, and further ones as more members of the batch, of which the best is kept."""

import functools
import itertools
import types
from collections.abc import Callable, Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._errors import ModelError
from jaxlik._objective.objective import of_data
from jaxlik._params.space import Params, Space
from jaxlik._solver.arrays import Array
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import put, take
from jaxlik._solver.newton import has_run_away
from jaxlik._solver.task import DEFAULT_ITERATIONS, Task
from jaxlik._status import LAST_CONVERGED, LAST_WITH_CRITERIA, Status
from jaxlik._verdict.examine import examine
from jaxlik._verdict.measures import level_at_start
from jaxlik._verdict.site import Detail, Site, best_of

_CANDIDATES = 48  # for each screened start
_SAME_MAXIMUM = 1e-4
_RESCUES = 32
type _Guesser = Callable[..., Params | Sequence[Params]]


def fit_from_starts(engine: Engine, series: NDArray, task: Task, starts: int, seed: int) -> Maxima:
    maxima = examine(engine, series, task)
    maxima.starts[:, :2] = 1
    if starts == 1 and maxima.status.max() <= Status.ON_BOUND.value and not maxima.detail.any():
        return maxima
    site = Site(engine, series, task, maxima)
    with np.errstate(all="ignore"):
        if (trapped := _trapped(site)).size:
            for members in np.array_split(trapped, -(-len(trapped) * _RESCUES // max(len(series), 1024))):
                _rescue(site[members], members, maxima, seed)
        _count_as_one_start(maxima)
        if starts > 1:
            owners, points = np.arange(len(site)).repeat(starts - 1), extra_starts(site, starts - 1, seed)
            others = examine(engine, series[owners], take(task, owners)._replace(start=points.reshape(len(owners), -1)))
            _count_as_one_start(others)
            keep_highest(maxima, owners, others)
    return maxima


def _count_as_one_start(maxima: Maxima) -> None:
    maxima.starts[:] = np.column_stack([maxima.status >= 0, _height(maxima) > -np.inf, maxima.status > LAST_CONVERGED])


def _height(maxima: Maxima) -> NDArray:
    """A collapsed component is higher than any maximum, and is no candidate."""
    return np.where(maxima.status <= LAST_WITH_CRITERIA, maxima.loglik, -np.inf)


def keep_highest(maxima: Maxima, owners: NDArray, others: Maxima) -> None:
    """Replaces each member by the highest of its other tries, if that is higher, and adds up the counts of starts.

    `owners` has the member of each of the others, in sorted order. Of equal tries, the first that converged is kept.
    """
    members, firsts, lines = np.unique(owners, return_index=True, return_inverse=True)
    places = 1 + np.arange(len(owners)) - firsts[lines]

    def side_by_side(ours: NDArray, theirs: NDArray, absent: float) -> NDArray:
        table = np.full((len(members), 1 + places.max(), *ours.shape[1:]), absent, ours.dtype)
        table[:, 0], table[lines, places] = ours[members], theirs
        return table

    height = side_by_side(_height(maxima), _height(others), -np.inf)
    at_best = (height > -np.inf) & (height >= height.max(axis=1, keepdims=True) - _SAME_MAXIMUM)
    status, counts = side_by_side(maxima.status, others.status, 0), side_by_side(maxima.starts, others.starts, 0)
    chosen = np.where(at_best, np.maximum(status, LAST_CONVERGED), len(Status)).argmin(axis=1)
    counts[..., 1] *= at_best
    moved = np.flatnonzero(chosen)
    put(maxima, members[moved], take(others, firsts[moved] + chosen[moved] - 1))
    maxima.starts[members] = counts.sum(axis=1)


def _trapped(site: Site) -> NDArray:
    """A ridge or a plateau may be a feature of one basin alone, so these look elsewhere before blaming the model."""
    status = site.maxima.status
    trapped = np.isin(status, (Status.NOT_IDENTIFIED, Status.PRECISION, Status.MAX_ITERATIONS, Status.NOT_A_MAXIMUM))
    trapped |= site.maxima.detail == Detail.WRONG_DERIVATIVE  # derivatives also underflow on a plateau
    members = np.flatnonzero(trapped & (site.task.budget >= DEFAULT_ITERATIONS) & (site.engine.optimizer is None))
    if not len(members):
        return members
    return members[level_at_start(site[members]) == 0]


def _rescue(site: Site, members: NDArray, maxima: Maxima, seed: int) -> None:
    start = site.task.start[:, None]
    centres = np.where(np.arange(_RESCUES)[:, None] % 2, site.point[:, None], start)
    moves = (2 * even_shares(_RESCUES, site.space.size, seed) - 1) * np.resize([1, 1, 0.4, 0.4], _RESCUES)[:, None]
    starts = np.where(site.task.fixed[:, None], start, around(site, centres, moves))
    tries = site.refit(starts, budget=DEFAULT_ITERATIONS)
    gains = tries.loglik - site.maxima.loglik[:, None]
    # Of maxima that differ only by their labels, take the one that the user's start points to.
    distances = np.nan_to_num(abs(tries.point - start) / (abs(tries.point) + abs(start))).mean(axis=2)
    hopeful = (gains > _SAME_MAXIMUM) & ~has_run_away(tries.point, tries.jet)
    point, _ = best_of(tries.point, np.where(hopeful, gains - 0.1 * distances, -np.inf))
    if (higher := np.flatnonzero(hopeful.any(axis=1))).size:
        again = examine(site.engine, site.series[higher], take(site.task, higher)._replace(start=point[higher]))
        usable = again.status <= LAST_WITH_CRITERIA
        put(maxima, members[higher[usable]], take(again, usable))


@functools.lru_cache(maxsize=64)
def even_shares(count: int, size: int, seed: int) -> NDArray:
    """Points in the unit cube: of several Latin hypercubes, the one whose closest two lie furthest apart.

    The array is shared between calls.
    """
    random = np.random.default_rng(seed)
    strata = random.permuted(np.tile(np.arange(count)[:, None], (64 if count <= 40 else 1, 1, size)), axis=1)
    designs = (strata + random.uniform(0.25, 0.75, strata.shape)) / count
    if len(designs) == 1:
        return designs[0]
    distances = ((designs[:, :, None] - designs[:, None]) ** 2).sum(axis=3) + size * np.eye(count)
    return designs[distances.min(axis=(1, 2)).argmax()]


def extra_starts(site: Site, count: int, seed: int) -> NDArray:
    """Starts of shape (series, count, coordinates). A quarter are screened, for narrow peaks, unless the first
    fit reached a bound: then the rivals tend to be broad and on other bounds, where an even spread does better.
    """
    screened = [_screened(site, seed + 1 + i) for i in range((count + 1) // 4)]
    mixed = np.concatenate([_even(site, count - len(screened), seed), *screened], axis=1)
    points = np.where((site.maxima.status == Status.ON_BOUND)[:, None, None], _even(site, count, seed), mixed)
    return np.where(site.task.fixed[:, None], site.task.start[:, None], points)


def _even(site: Site, count: int, seed: int) -> NDArray:
    space, maxima, shares = site.space, site.maxima, even_shares(count, site.space.size, seed)
    found = (maxima.status <= LAST_CONVERGED)[:, None, None]
    centre = np.where(found & (site.point != space.anchor)[:, None], site.point[:, None], site.task.start[:, None])
    # What one observation leaves open is a coordinate's natural range.
    one_row = np.sqrt(site.task.nobs[:, None] / abs(maxima.jet.diagonal))[:, None]
    # A weakly determined coordinate tends to have its maxima on its bounds; a sharp one, anywhere.
    width, reached = space.upper - space.lower, (maxima.status == Status.ON_BOUND)[:, None, None]
    towards_edges = np.sin(np.sin(shares * np.pi / 2) ** 2 * np.pi / 2) ** 2
    across = space.lower + width * np.where(reached | (one_row > 0.2 * width), towards_edges, shares)
    scaled = space.anchor + (centre - space.anchor) * np.exp(2 * (2 * shares - 1))
    own = np.where(centre == 0, 1, abs(centre))
    reach = np.where(found & np.isfinite(one_row), one_row, own) * np.resize([2, 8, 0], count)[:, None]
    shifted = centre + np.where(reach > 0, reach, own) * (2 * shares - 1)  # every third by its own size
    return np.where(space.boxed, across, np.where(space.one_sided, scaled, shifted))


def _screened(site: Site, seed: int) -> NDArray:
    """The highest of many points, near the user's start and far from it. A value costs far less than a fit."""
    space, start = site.space, site.task.start[:, None]
    moves = (2 * even_shares(_CANDIDATES, space.size, seed) - 1) * np.resize([1, 0.3], _CANDIDATES)[:, None]
    points = np.where(space.boxed, start + moves * (space.upper - space.lower), around(site, start, moves))
    points = np.where(site.task.fixed[:, None], start, site.inside(points))
    return best_of(points, site.values(points))[0][:, None]


def around(site: Site, centres: NDArray, moves: NDArray) -> NDArray:
    """Moves from -1 to 1 change a coordinate by up to a factor of 2, or from 0 by up to 1."""
    anchor = site.space.anchor
    return site.inside(np.where(centres == anchor, anchor + moves, anchor + (centres - anchor) * 2.0**moves))


class Guess:
    """A function of one series' data that gives start values, or with `several` a list of them.

    As coordinates they have NaN where they give nothing usable.
    """

    def __init__(self, given: _Guesser, space: Space, several: bool) -> None:
        # Partials, unlike closures, can be pickled.
        self._on_host, traced = (functools.partial(_as_coordinates, given, space, several, xp) for xp in (np, jnp))
        self.objective = of_data(traced, "start=", is_guess=True)

    def points(self, engine: Engine, series: NDArray) -> NDArray:
        batch = engine.batch.without_extras()
        try:
            return engine.given(batch, self.objective).outputs(series, np.zeros((len(series), 1)))
        except ModelError:  # nothing differentiates it, so it may as well be written with NumPy
            with np.errstate(all="ignore"):
                return np.array([self._on_host(*batch.arguments(one)) for one in series])


def _as_coordinates(given: _Guesser, space: Space, several: bool, xp: types.ModuleType, *data: Array) -> Array:
    values = given(*data)
    if not several:
        return _point(values, space, xp)
    if not isinstance(values, Sequence) or not values:
        raise ModelError(f"A function in starts= must return a list of dicts, not {values!r}.")
    return xp.stack([_point(one, space, xp) for one in values])


def _point(values: object, space: Space, xp: types.ModuleType) -> Array:
    if not isinstance(values, Mapping) or values.keys() - space.shapes.keys():
        found = list(values) if isinstance(values, Mapping) else type(values).__name__
        raise ModelError(f"start= must return a dict with names from {list(space.shapes)}, not {found}.")
    parts, packed = [], space.packed(values, "start=", xp)
    for name, constraint in space.constraints.items():
        parts.append(np.full(len(constraint.lower), np.nan))
        if name in packed:
            value = xp.asarray(packed[name], float)
            if value.shape not in (constraint.shape, ()):
                wanted = constraint.shape
                raise ModelError(f"start= returns shape {value.shape} for {name!r}, which has shape {wanted}.")
            value = xp.broadcast_to(value, constraint.shape)
            usable = xp.isfinite(value).ravel() if constraint.elementwise else constraint.admits(value)
            inside = xp.clip(constraint.coordinates(value), constraint.lower, constraint.upper)
            parts[-1] = xp.where(usable, inside, parts[-1])
    runs = itertools.groupby(parts, lambda part: isinstance(part, np.ndarray))  # few parts are quicker to compile
    return xp.concatenate([(np if constant else xp).concatenate(list(run)) for constant, run in runs])
