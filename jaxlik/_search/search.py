"""The whole search for the maxima of some members, with its verdicts."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._search.aliasing import aliased
from jaxlik._search.kinks import WIDEST, at_width, fit_with_kinks
from jaxlik._search.starts import fit_from_starts
from jaxlik._solver.members import joined, take
from jaxlik._solver.newton import has_run_away
from jaxlik._solver.task import Task
from jaxlik._status import Status
from jaxlik._verdict.findings import Detail, Findings

_HESSIAN_ENTRIES_PER_CHUNK = 2**19, 2**22  # on the CPU and on an accelerator; this bounds the working memory


def _settled(engine: Engine, series: NDArray, task: Task, trials: Sequence[NDArray]) -> NDArray:
    """Better starts: the highest of the maxima with some coordinates held.

    `trials` has a line of values for each try, with NaN for a free coordinate and infinity for one held at its start.
    """
    smooth = dataclasses.replace(at_width(engine, WIDEST) if engine.has_kinks() else engine, optimizer=None)
    best, highest = task.start.copy(), np.full(len(series), -np.inf)
    for values in trials:
        start = np.where(np.isfinite(values) & ~task.fixed, values, task.start)
        outcome = smooth.maximise(series, task._replace(start=start, fixed=task.fixed | ~np.isnan(values)))
        better = ~has_run_away(outcome.point, outcome.jet) & (outcome.loglik > highest)
        best[better], highest[better] = outcome.point[better], outcome.loglik[better]
    return best


def search(
    engine: Engine, series: NDArray, task: Task, starts: int = 1, seed: int = 0, trials: Sequence[NDArray] = ()
) -> Findings:
    """`trials` is as in `_settled`."""
    hold, involved = aliased(engine, series, task.fixed)
    if is_aliased := hold.any():
        task = task._replace(fixed=task.fixed | hold, void=task.void | involved, k=task.k - hold.sum(axis=1))
    if len(trials):
        task = task._replace(start=_settled(engine, series, task, trials))
    fit = fit_with_kinks if engine.has_kinks() else fit_from_starts
    size = max(_HESSIAN_ENTRIES_PER_CHUNK[not engine.on_cpu] // (starts * max(engine.space.size**2, 16)), 1)
    if len(series) <= size:
        findings = fit(engine, series, task, starts, seed)
    else:
        chunks = np.split(np.arange(len(series)), range(size, len(series), size))
        findings = joined([(chunk, fit(engine, series[chunk], take(task, chunk), starts, seed)) for chunk in chunks])
    if not is_aliased:
        return findings
    status, adrift = findings.outcome.status, hold.any(axis=1)
    milder = adrift & (status < Status.NOT_IDENTIFIED)
    findings.suspects[milder], findings.detail[milder], status[milder] = False, Detail.NONE, Status.NOT_IDENTIFIED
    findings.suspects[:] |= involved & (status <= Status.NO_FINITE_MAXIMUM)[:, None]
    return findings
