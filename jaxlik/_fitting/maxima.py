"""The search that a model asks for: its starts, its retries and its order of labels."""

import numpy as np
from numpy.typing import NDArray

from jaxlik._engine.engine import Engine
from jaxlik._engine.members import put, take
from jaxlik._fitting.definition import Definition
from jaxlik._fitting.options import Options
from jaxlik._solver.task import Task
from jaxlik._status import LAST_CONVERGED, Status
from jaxlik._verdict.findings import Findings
from jaxlik._verdict.rivals import higher_peaks
from jaxlik._verdict.search import search
from jaxlik._verdict.site import Site
from jaxlik._verdict.starts import highest


def maxima(definition: Definition, engine: Engine, series: NDArray, task: Task, options: Options) -> Findings:
    trials = () if options.start is not None or options.max_iterations is not None else definition.hold_first
    found = search(engine, series, task, definition.count_starts(options.starts), options.seed, trials)
    if definition.variants and options.starts != 1:
        owners = np.repeat(np.arange(len(series)), len(definition.variants))
        values, tasks = np.tile(definition.variants, (len(series), 1)), take(task, owners)
        starts = np.where(np.isnan(values) | tasks.fixed, tasks.start, values)
        _keep_highest(found, np.arange(len(series)), search(engine, series[owners], tasks._replace(start=starts)))
    for coordinate, values in definition.rivals if options.starts != 1 and options.max_iterations is None else ():
        with np.errstate(all="ignore"):
            members, peaks = higher_peaks(Site(engine, series, task, found.outcome), coordinate, values)
        if len(members):
            _keep_highest(found, members, search(engine, series[members], take(task, members)._replace(start=peaks)))
    retries = definition.retries and options.starts is None and options.max_iterations is None
    if retries and len(doubtful := np.flatnonzero(found.outcome.status != Status.OK)):
        again = search(engine, series[doubtful], take(task, doubtful), 1 + definition.retries, options.seed + 1)
        _keep_highest(found, doubtful, again)
    if definition.relabel:
        _relabel(definition, engine, series, task, found)
    return found


def _keep_highest(found: Findings, members: NDArray, others: Findings) -> None:
    """`others` has equally many for each member."""

    def side_by_side(ours: NDArray, theirs: NDArray) -> NDArray:
        return np.concatenate([ours[members, None], theirs.reshape(len(members), -1, *ours.shape[1:])], axis=1)

    loglik, tallies = (
        side_by_side(found.outcome.loglik, others.outcome.loglik),
        side_by_side(found.starts, others.starts),
    )
    chosen, _ = highest(side_by_side(found.outcome.status, others.outcome.status), loglik)
    tallies[..., 1] *= abs(loglik - np.take_along_axis(loglik, chosen[:, None], 1)) < 1e-4
    moved = np.flatnonzero(chosen)
    put(found, members[moved], take(others, moved * (loglik.shape[1] - 1) + chosen[moved] - 1))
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
