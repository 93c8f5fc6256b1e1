"""Several starts for each series, as more members of the batch."""

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._search.spread import around, even_shares, extra_starts
from jaxlik._solver.members import put, take
from jaxlik._solver.newton import has_run_away
from jaxlik._solver.task import DEFAULT_ITERATIONS, Task
from jaxlik._status import LAST_CONVERGED, LAST_WITH_CRITERIA, Status
from jaxlik._verdict.examine import examine
from jaxlik._verdict.findings import Detail, Findings
from jaxlik._verdict.measures import level_at_start
from jaxlik._verdict.site import Site, best_of

_SAME_MAXIMUM = 1e-4
_RESCUES = 32


def fit_from_starts(engine: Engine, series: NDArray, task: Task, starts: int, seed: int) -> Findings:
    findings = examine(engine, series, task)
    if starts == 1 and findings.outcome.status.max() <= Status.ON_BOUND.value and not findings.detail.any():
        findings.starts[:, :2] = 1
        return findings
    site = Site(engine, series, task, findings.outcome)
    with np.errstate(all="ignore"):
        if (trapped := _trapped(site, findings)).size:
            for members in np.array_split(trapped, -(-len(trapped) * _RESCUES // max(len(series), 1024))):
                _rescue(site[members], members, findings, seed)
        return _best(site, findings, starts - 1, seed)


def _trapped(site: Site, findings: Findings) -> NDArray:
    """A ridge or a plateau may be a feature of one basin alone, so these look elsewhere before blaming the model."""
    status = site.outcome.status
    trapped = np.isin(status, (Status.NOT_IDENTIFIED, Status.PRECISION, Status.MAX_ITERATIONS, Status.NOT_A_MAXIMUM))
    trapped |= findings.detail == Detail.WRONG_DERIVATIVE  # derivatives also underflow on a plateau
    members = np.flatnonzero(trapped & (site.task.budget >= DEFAULT_ITERATIONS) & (site.engine.optimizer is None))
    if not len(members):
        return members
    return members[level_at_start(site[members]) == 0]


def _rescue(site: Site, members: NDArray, findings: Findings, seed: int) -> None:
    start = site.task.start[:, None]
    centres = np.where(np.arange(_RESCUES)[:, None] % 2, site.point[:, None], start)
    moves = (2 * even_shares(_RESCUES, site.space.size, seed) - 1) * np.resize([1, 1, 0.4, 0.4], _RESCUES)[:, None]
    tries = site.refit(
        np.where(site.task.fixed[:, None], start, around(site, centres, moves)), budget=DEFAULT_ITERATIONS
    )
    gains = tries.loglik - site.outcome.loglik[:, None]
    # Of maxima that differ only by their labels, take the one that the user's start points to.
    distances = np.nan_to_num(abs(tries.point - start) / (abs(tries.point) + abs(start))).mean(axis=2)
    hopeful = (gains > _SAME_MAXIMUM) & ~has_run_away(tries.point, tries.jet)
    point, _ = best_of(tries.point, np.where(hopeful, gains - 0.1 * distances, -np.inf))
    if (higher := np.flatnonzero(hopeful.any(axis=1))).size:
        again = examine(site.engine, site.series[higher], take(site.task, higher)._replace(start=point[higher]))
        usable = again.outcome.status <= LAST_WITH_CRITERIA
        put(findings, members[higher[usable]], take(again, usable))


def highest(status: NDArray, loglik: NDArray) -> tuple[NDArray, NDArray]:
    """Among the tries on axis 1: which to keep, and how many there were, reached it, and diverged."""
    # A collapsed component is higher than any maximum, and is no candidate.
    height = np.where(status <= LAST_WITH_CRITERIA, loglik, -np.inf)
    at_best = (height > -np.inf) & (height >= height.max(axis=1, keepdims=True) - _SAME_MAXIMUM)
    tally = np.column_stack(
        [np.full(len(status), status.shape[1]), at_best.sum(axis=1), (status > LAST_CONVERGED).sum(axis=1)]
    )
    return np.where(at_best, np.maximum(status, LAST_CONVERGED), len(Status)).argmin(axis=1), tally


def _best(site: Site, first: Findings, extra: int, seed: int) -> Findings:
    status, loglik, count = first.outcome.status[:, None], first.outcome.loglik[:, None], len(site)
    if extra:
        owners, points = np.repeat(np.arange(count), extra), extra_starts(site, extra, seed)
        task = take(site.task, owners)._replace(start=points.reshape(len(owners), -1))
        others = examine(site.engine, site.series[owners], task)
        status = np.hstack([status, others.outcome.status.reshape(count, extra)])
        loglik = np.hstack([loglik, others.outcome.loglik.reshape(count, extra)])
    chosen, tally = highest(status, loglik)
    if (moved := np.flatnonzero(chosen)).size:
        put(first, moved, take(others, moved * extra + chosen[moved] - 1))
    first.starts[:] = tally
    return first
