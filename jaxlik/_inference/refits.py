"""Fits that go on from a maximum, with more coordinates held or with other data."""

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._search.starts import keep_highest
from jaxlik._search.strategy import Strategy
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import take
from jaxlik._status import LAST_WITH_CRITERIA, Status
from jaxlik._verdict.site import Site


def restart(peak: Site, found: Maxima, members: NDArray | slice = slice(None)) -> NDArray:
    """The points that were found for some members, but off any plateau, from which no search would return."""
    away = found.void & (found.status == Status.NO_FINITE_MAXIMUM)[:, None]
    return np.where(away & peak.space.one_sided, peak.task.start[members], found.point)


def refit(
    peak: Site,
    members: NDArray,
    starts: NDArray,
    hold: NDArray | bool = False,
    strategy: Strategy | None = None,
    engine: Engine | None = None,
) -> Maxima:
    """The maxima from these starts, and with a strategy from the model's own too. An `engine` has a series for each."""
    # A coordinate that is not identified stays held. One that ran off may come back.
    held = peak.task.fixed | peak.maxima.fixed & (peak.maxima.status == Status.NOT_IDENTIFIED)[:, None]
    task = take(peak.task._replace(fixed=held), members)
    task, places = task._replace(fixed=task.fixed | hold), np.arange(len(members))
    engine, series = (engine, places) if engine else (peak.engine, peak.series[members])
    found = Strategy().maximise(engine, series, task._replace(start=starts))
    if strategy and strategy.looks_further:
        task = task._replace(start=np.where(task.fixed, starts, task.start))
        others = strategy._replace(relabel=None).maximise(engine, series, task)
        others.status[strategy.relabelled(peak.space, others.point)[1]] = Status.NOT_A_MAXIMUM  # of another component
        keep_highest(found, places, others)
    return found


def heights(found: Maxima) -> NDArray:
    """The log-likelihoods, with -inf where the data are impossible, and NaN where no maximum was found."""
    known = np.where(found.status <= LAST_WITH_CRITERIA, found.loglik, np.nan)
    return np.where(found.status == Status.BAD_START, -np.inf, known)
