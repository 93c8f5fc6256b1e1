"""The search that a model asks for: its starts, its retries and its order of labels."""

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._problem.definition import Definition
from jaxlik._problem.options import Options
from jaxlik._problem.problem import starts_from_data
from jaxlik._search.rivals import higher_peaks
from jaxlik._search.search import search
from jaxlik._search.starts import highest
from jaxlik._solver.members import put, take
from jaxlik._solver.task import Task
from jaxlik._status import LAST_CONVERGED, Status
from jaxlik._verdict.findings import Findings
from jaxlik._verdict.site import Site


def maxima(definition: Definition, engine: Engine, series: NDArray, task: Task, options: Options) -> Findings:
    trials = () if options.start is not None or options.max_iterations is not None else definition.hold_first
    found = search(engine, series, task, definition.count_starts(options.starts), options.seed, trials)
    if (definition.variants or definition.computed_variants) and options.starts != 1:
        owners, starts = _variants(definition, engine, series, task)
        _try(found, engine, series, task, owners, starts)
    retries = definition.retries and options.starts is None and options.max_iterations is None
    if retries and len(doubtful := np.flatnonzero(found.outcome.status != Status.OK)):
        again = search(engine, series[doubtful], take(task, doubtful), 1 + definition.retries, options.seed + 1)
        _keep_highest(found, doubtful, again)
    if definition.rivals and options.starts != 1 and options.max_iterations is None:
        with np.errstate(all="ignore"):
            members, peaks = higher_peaks(Site(engine, series, task, found.outcome), definition.rivals)
        _try(found, engine, series, task, members, peaks)
    if definition.relabel:
        _relabel(definition, engine, series, task, found)
    return found


def _variants(definition: Definition, engine: Engine, series: NDArray, task: Task) -> tuple[NDArray, NDArray]:
    """The further starts that differ from the first, and the member of each."""
    computed, first = definition.computed_variants, task.start[:, None]
    values = starts_from_data(computed, engine, series) if computed else np.array(definition.variants)
    starts = np.where(np.isnan(values) | task.fixed[:, None], first, values)
    differs = (starts != first).any(axis=2)
    return differs.nonzero()[0], starts[differs]


def _try(found: Findings, engine: Engine, series: NDArray, task: Task, owners: NDArray, starts: NDArray) -> None:
    if len(owners):
        _keep_highest(found, owners, search(engine, series[owners], take(task, owners)._replace(start=starts)))


def _keep_highest(found: Findings, owners: NDArray, others: Findings) -> None:
    """`owners` has the member of each of the others, in sorted order."""
    members, firsts, lines = np.unique(owners, return_index=True, return_inverse=True)
    places = 1 + np.arange(len(owners)) - firsts[lines]

    def side_by_side(ours: NDArray, theirs: NDArray, absent: float) -> NDArray:
        table = np.full((len(members), 1 + places.max(), *ours.shape[1:]), absent, ours.dtype)
        table[:, 0], table[lines, places] = ours[members], theirs
        return table

    loglik = side_by_side(found.outcome.loglik, others.outcome.loglik, np.nan)
    chosen, _ = highest(side_by_side(found.outcome.status, others.outcome.status, Status.NO_DATA), loglik)
    tallies = side_by_side(found.starts, others.starts, 0)
    tallies[..., 1] *= abs(loglik - np.take_along_axis(loglik, chosen[:, None], 1)) < 1e-4
    moved = np.flatnonzero(chosen)
    put(found, members[moved], take(others, firsts[moved] + chosen[moved] - 1))
    found.starts[members] = tallies.sum(axis=1)


def _relabel(definition: Definition, engine: Engine, series: NDArray, task: Task, found: Findings) -> None:
    """Of maxima that differ only by their labels, move to the one that the model prefers."""
    assert definition.relabel
    space, point = definition.space, found.outcome.point
    before = space.natural(point)
    values = space.packed(after := definition.relabel(before), "relabel=")
    moved = np.concatenate([c.coordinates(values[key]) for key, c in space.constraints.items()], axis=1)
    changed = np.any([~np.isclose(after[n], before[n], 1e-9, 0).reshape(len(point), -1).all(1) for n in before], axis=0)
    changed &= (found.outcome.status <= LAST_CONVERGED) & ~(task.fixed & ~space.pinned).any(axis=1)
    if (members := np.flatnonzero(changed)).size:
        again = search(engine, series[members], take(task, members)._replace(start=moved[members]))
        same = again.outcome.loglik > found.outcome.loglik[members] - 1e-6
        put(found, members[same], take(again._replace(starts=found.starts[members]), same))
