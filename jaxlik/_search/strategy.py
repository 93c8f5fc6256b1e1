"""The whole search for some members' maxima. Every fit and every refit goes through `Strategy.maximise`."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._errors import ModelError
from jaxlik._params.space import Params, Space
from jaxlik._search.aliasing import aliased
from jaxlik._search.kinks import WIDEST, fit_with_kinks
from jaxlik._search.rivals import Rivals, higher_peaks
from jaxlik._search.starts import Guess, fit_from_starts, keep_highest
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import joined, put, take
from jaxlik._solver.task import Task
from jaxlik._status import LAST_CONVERGED, Status
from jaxlik._verdict.site import Detail, Site, best_of, sound_heights

_HESSIAN_ENTRIES_PER_CHUNK = 2**19, 2**22  # on the CPU and on an accelerator; this bounds the working memory

type Choices = Mapping[str, Sequence[float] | None]


class Strategy(NamedTuple):
    """Where to look for maxima. `Model` explains the options that it comes from. By default there is one start."""

    starts: int = 1  # the first, and others spread around it
    variants: Sequence[NDArray] = ()  # further starts, with NaN where they are like the first
    guess: Guess | None = None  # in their place, if they depend on the data
    retries: int = 0
    trials: Sequence[NDArray] = ()  # NaN for a free coordinate, infinity for one held at its start, else its value
    rivals: Rivals = ()
    relabel: Callable[[Params], Params] | None = None
    seed: int = 0

    @property
    def looks_further(self) -> bool:
        """Whether it tries anything but the first start."""
        return bool(self.starts > 1 or self.variants or self.guess or self.retries or self.trials or self.rivals)

    def under(self, starts: int | None, seed: int, has_start: bool, is_limited: bool) -> "Strategy":
        """The model's strategy as a call narrows it, by `starts=`, `start=` or `max_iterations=`."""
        own = self._replace(starts=starts or self.starts, retries=0 if starts else self.retries, seed=seed)
        if starts == 1:
            own = own._replace(variants=(), guess=None, rivals=())
        if has_start:
            own = own._replace(trials=())
        return own._replace(retries=0, trials=(), rivals=()) if is_limited else own

    def maximise(self, engine: Engine, series: NDArray, task: Task) -> Maxima:
        found = _search(engine, series, task, self.starts, self.seed, self.trials)

        def also_from(owners: NDArray, starts: NDArray) -> None:
            if len(owners):
                keep_highest(found, owners, _search(engine, series[owners], take(task, owners)._replace(start=starts)))

        if self.variants or self.guess:
            values = self.guess.points(engine, series) if self.guess else np.array(self.variants)
            starts = np.where(np.isnan(values) | task.fixed[:, None], task.start[:, None], values)
            differs = (starts != task.start[:, None]).any(axis=2)
            also_from(differs.nonzero()[0], starts[differs])
        if self.retries and len(doubtful := np.flatnonzero(found.status != Status.OK)):
            again = _search(engine, series[doubtful], take(task, doubtful), 1 + self.retries, self.seed + 1)
            keep_highest(found, doubtful, again)
        if self.rivals:
            with np.errstate(all="ignore"):
                peaks = higher_peaks(Site(engine, series, task, found), self.rivals)
            also_from(*peaks)
        if self.relabel:
            self._put_in_order(Site(engine, series, task, found))
        return found

    def relabelled(self, space: Space, points: NDArray) -> tuple[NDArray, NDArray]:
        """The points with their labels in the order that the model prefers, and whether that changed each."""
        if self.relabel is None:
            return points, np.zeros(len(points), bool)
        after = self.relabel(before := space.natural(points))
        values = space.packed(after, "relabel=")
        changes = [~np.isclose(after[name], before[name], 1e-9, 0).reshape(len(points), -1).all(1) for name in before]
        return np.hstack([c.coordinates(values[key]) for key, c in space.constraints.items()]), np.any(changes, axis=0)

    def _put_in_order(self, site: Site) -> None:
        found, (moved, changed) = site.maxima, self.relabelled(site.space, site.point)
        changed &= (found.status <= LAST_CONVERGED) & ~(site.task.fixed & ~site.space.pinned).any(axis=1)
        if (members := np.flatnonzero(changed)).size:
            again = _search(site.engine, site.series[members], take(site.task, members)._replace(start=moved[members]))
            same = again.loglik > found.loglik[members] - 1e-6
            again = again._replace(starts=found.starts[members], trail=found.trail[members] + again.trail)
            put(found, members[same], take(again, same))


def trials_of(hold_first: Choices, space: Space) -> list[NDArray]:
    choices = [[np.nan]] * space.size
    for name, values in hold_first.items():
        for coordinate in np.flatnonzero(space.mask(name, "hold_first=")):
            choices[coordinate] = [np.inf] if values is None else list(values)
    return [np.array(values, float) for values in itertools.product(*choices)] if hold_first else []


def rivals_of(rivals: Choices, space: Space) -> Rivals:
    found = []
    for name, values in rivals.items():
        for coordinate in np.flatnonzero(space.mask(name, "rivals=")):
            bounds = np.array([space.lower[coordinate], space.upper[coordinate]])
            ordered = np.unique(bounds[np.isfinite(bounds)] if values is None else np.asarray(values, float))
            if not len(ordered) or not ((ordered >= bounds[0]) & (ordered <= bounds[1])).all():
                raise ModelError(f"rivals= needs values of {name!r} within its bounds, or None if it has bounds.")
            found.append((int(coordinate), ordered))
    return found


def _settled(engine: Engine, series: NDArray, task: Task, trials: Sequence[NDArray]) -> NDArray:
    """Better starts: the highest of the maxima with some coordinates held."""
    smooth = (engine.at_width(WIDEST) if engine.has_kinks() else engine).by_newton()
    points, heights = [task.start], [np.full(len(series), -np.inf)]
    for values in trials:
        start = np.where(np.isfinite(values) & ~task.fixed, values, task.start)
        found = smooth.maximise(series, task._replace(start=start, fixed=task.fixed | ~np.isnan(values)))
        points, heights = [*points, found.point], [*heights, sound_heights(found)]
    return best_of(np.stack(points, axis=1), np.stack(heights, axis=1))[0]


def _search(
    engine: Engine, series: NDArray, task: Task, starts: int = 1, seed: int = 0, trials: Sequence[NDArray] = ()
) -> Maxima:
    hold, involved = aliased(engine, series, task.fixed)
    if is_aliased := hold.any():
        task = task._replace(fixed=task.fixed | hold, void=task.void | involved, k=task.k - hold.sum(axis=1))
    if len(trials):
        task = task._replace(start=_settled(engine, series, task, trials))
    fit = fit_with_kinks if engine.has_kinks() else fit_from_starts
    size = max(_HESSIAN_ENTRIES_PER_CHUNK[not engine.plan.on_cpu] // (starts * max(engine.space.size**2, 16)), 1)
    if len(series) <= size:
        found = fit(engine, series, task, starts, seed)
    else:
        runs = np.split(np.arange(len(series)), range(size, len(series), size))
        found = joined([(run, fit(engine, series[run], take(task, run), starts, seed)) for run in runs])
    if is_aliased:
        adrift = hold.any(axis=1)
        milder = adrift & (found.status < Status.NOT_IDENTIFIED)
        found.suspects[milder], found.detail[milder], found.status[milder] = False, Detail.NONE, Status.NOT_IDENTIFIED
        found.suspects[:] |= involved & (found.status <= Status.NO_FINITE_MAXIMUM)[:, None]
        found.trail[adrift] = " dependent_columns" + found.trail[adrift]
    return found
