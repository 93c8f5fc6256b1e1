"""Several starts for each series, as more members of the batch."""

import numpy as np
from numpy.typing import NDArray

from jaxlik._engine.engine import Engine
from jaxlik._engine.members import put, take
from jaxlik._params.space import Space
from jaxlik._solver.newton import has_run_away
from jaxlik._solver.task import DEFAULT_ITERATIONS, Task
from jaxlik._status import LAST_CONVERGED, LAST_WITH_CRITERIA, Status
from jaxlik._verdict.examine import examine
from jaxlik._verdict.findings import Detail, Findings
from jaxlik._verdict.measures import geometry
from jaxlik._verdict.site import Site, best_of

_SAME_MAXIMUM = 1e-4
_RESCUES = 32  # half around the start and half around the end


def fit_from_starts(engine: Engine, series: NDArray, task: Task, starts: int, seed: int) -> Findings:
    findings = examine(engine, series, task)
    findings.starts[:] = np.column_stack([np.ones((len(series), 2), int), findings.outcome.status > LAST_CONVERGED])
    _rescue(engine, series, task, findings, seed)
    return _best(engine, series, task, findings, starts - 1, seed) if starts > 1 else findings


def _rescue(engine: Engine, series: NDArray, task: Task, findings: Findings, seed: int) -> None:
    """A ridge or a plateau may be a feature of one basin alone. Look elsewhere before blaming the model."""
    trapped = np.isin(findings.outcome.status, (Status.NOT_IDENTIFIED, Status.MAX_ITERATIONS, Status.NOT_A_MAXIMUM))
    trapped |= findings.detail == Detail.WRONG_DERIVATIVE  # they also underflow on a plateau
    members = np.flatnonzero(trapped & (task.budget >= DEFAULT_ITERATIONS) & (engine.optimizer is None))
    if len(members):
        members = members[~_singular_at_start(engine, series[members], take(task, members))]
    if not len(members):
        return
    task, owners = take(task, members), np.repeat(np.arange(len(members)), _RESCUES)
    widths = np.resize([1, 1, 0.4, 0.4], _RESCUES)[:, None]
    factors = 2 ** (widths * (2 * _even_shares(_RESCUES, engine.space.size, seed) - 1))
    start = np.where(np.arange(_RESCUES)[:, None] % 2, findings.outcome.point[members, None], task.start[:, None])
    moved = np.where(start == 0, np.log(factors), engine.space.anchor + (start - engine.space.anchor) * factors)
    points = np.clip(np.where(task.fixed[:, None], start, moved), engine.space.lower, engine.space.upper)
    tries = engine.maximise(series[members][owners], take(task, owners)._replace(start=points.reshape(len(owners), -1)))
    values = np.where(has_run_away(tries.point, tries.jet) | np.isnan(tries.loglik), -np.inf, tries.loglik)
    ends = tries.point.reshape(points.shape)
    # Of maxima that differ only by their labels, take the one that the user's start points to.
    distance = np.nan_to_num(abs(ends - task.start[:, None]) / (abs(ends) + abs(task.start[:, None]) + 1e-300)).mean(
        axis=2
    )
    point, _ = best_of(ends, values.reshape(distance.shape) - 0.1 * distance)
    value = values.reshape(distance.shape).max(axis=1)
    if (higher := value > findings.outcome.loglik[members] + _SAME_MAXIMUM).any():
        members = members[higher]
        again = examine(engine, series[members], take(task, higher)._replace(start=point[higher]))
        again.starts[:] = findings.starts[members] * [1, 1, 0]
        better = again.outcome.status <= LAST_WITH_CRITERIA
        put(findings, members[better], take(again, better))


def _singular_at_start(engine: Engine, series: NDArray, task: Task) -> NDArray:
    """Then the ridge is built into the model, as with collinear columns, and no other start can help."""
    site = Site(engine, series, task, engine.maximise(series, task._replace(budget=0 * task.budget)))
    with np.errstate(all="ignore"):
        return site.measure(geometry).flattest < 1e-12


def _best(engine: Engine, series: NDArray, task: Task, first: Findings, extra: int, seed: int) -> Findings:
    count = len(series)
    owners = np.repeat(np.arange(count), extra)
    points = _spread(engine.space, task, first, extra, seed).reshape(len(owners), -1)
    others = examine(engine, series[owners], take(task, owners)._replace(start=points))
    status, loglik = (
        np.column_stack([getattr(first.outcome, name), getattr(others.outcome, name).reshape(count, extra)])
        for name in ("status", "loglik")
    )
    # A collapsed component is higher than any maximum, and is no candidate.
    height = np.where(status <= LAST_WITH_CRITERIA, loglik, -np.inf)
    at_best = (height > -np.inf) & (height >= height.max(axis=1, keepdims=True) - _SAME_MAXIMUM)
    chosen = np.where(at_best, np.maximum(status, LAST_CONVERGED), len(Status)).argmin(axis=1)
    put(first, chosen > 0, take(others, (np.arange(count) * extra + chosen - 1)[chosen > 0]))
    first.starts[:] = np.column_stack(
        [np.full(count, extra + 1), at_best.sum(axis=1), (status > LAST_CONVERGED).sum(axis=1)]
    )
    return first


def _even_shares(count: int, size: int, seed: int) -> NDArray:
    """Points in the unit cube: of several Latin hypercubes, the one whose closest two lie furthest apart."""
    random = np.random.default_rng(seed)
    strata = random.permuted(np.tile(np.arange(count)[:, None], (64 if count <= 64 else 1, 1, size)), axis=1)
    designs = (strata + random.uniform(0.25, 0.75, strata.shape)) / count
    if len(designs) == 1:
        return designs[0]
    distances = ((designs[:, :, None] - designs[:, None]) ** 2).sum(axis=3) + size * np.eye(count)
    return designs[distances.min(axis=(1, 2)).argmax()]


def _spread(space: Space, task: Task, first: Findings, count: int, seed: int) -> NDArray:
    """Starts of shape (series, count, coordinates), from each series' own start and first fit alone."""
    shares, start, outcome = _even_shares(count, space.size, seed), task.start[:, None], first.outcome
    found = (outcome.status <= LAST_CONVERGED)[:, None, None]
    centre = np.where(found & (outcome.point != space.anchor)[:, None], outcome.point[:, None], start)
    with np.errstate(all="ignore"):
        # What one observation leaves open is a coordinate's natural range.
        one_row = np.sqrt(task.nobs[:, None] / abs(np.diagonal(outcome.hessian, axis1=1, axis2=2)))[:, None]
        # A weakly determined coordinate tends to have its maxima on its bounds; a sharp one, anywhere.
        width, reached = space.upper - space.lower, (outcome.status == Status.ON_BOUND)[:, None, None]
        towards_edges = np.sin(np.sin(shares * np.pi / 2) ** 2 * np.pi / 2) ** 2
        across = space.lower + width * np.where(reached | (one_row > 0.2 * width), towards_edges, shares)
        scaled = space.anchor + (centre - space.anchor) * np.exp(2 * (2 * shares - 1))
        own = np.where(centre == 0, 1, abs(centre))
        reach = np.where(found & np.isfinite(one_row), one_row, own) * np.resize([2, 8, 0], count)[:, None]
        shifted = centre + np.where(reach > 0, reach, own) * (2 * shares - 1)  # every third by its own size
    points = np.where(space.boxed, across, np.where(space.one_sided, scaled, shifted))
    return np.where(task.fixed[:, None], start, points)
