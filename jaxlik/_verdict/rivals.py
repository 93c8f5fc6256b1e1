"""Looks for other peaks along the profile of one coordinate, such as a shape whose limit is a family of its own."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from jaxlik._engine.members import take
from jaxlik._solver.conclude import Outcome
from jaxlik._solver.newton import has_run_away
from jaxlik._status import LAST_WITH_CRITERIA
from jaxlik._verdict.kinks import at_width
from jaxlik._verdict.measures import geometry
from jaxlik._verdict.site import Site, best_of
from jaxlik._verdict.valleys import continued, straightened

# Falls in the log-likelihood below the fit.
_HOPELESS = 200  # at the next value, as the standard error predicts it
_TOO_DEEP = 8  # a valley with no higher peak beyond
_NEAR = 3  # a peak among the values, which may be higher between them
_HIGHER, _WIDTH, _BUDGET = 1e-3, 1e-2, 60


def higher_peaks(site: Site, coordinate: int, values: NDArray) -> tuple[NDArray, NDArray]:
    """The members for which a peak higher than their fit turned up, and a start for it. `values` are sorted."""
    exact = dataclasses.replace(site.engine, optimizer=None)
    engine = at_width(exact, _WIDTH) if exact.has_kinks() else exact
    has_fit = site.outcome.status <= LAST_WITH_CRITERIA
    top = np.where(has_fit, site.outcome.loglik, -np.inf)
    point = np.where(has_fit[:, None], site.point, site.task.start)
    site = Site(engine, site.series, site.task, site.outcome._replace(point=point, loglik=top))
    owners, peaks = _peaks(site, coordinate, values)
    if not len(owners):
        return owners, peaks
    found = take(site[owners].refit(peaks[:, None]), (slice(None), 0))
    heights = np.where(np.isfinite(_heights(found)), exact.totals(site.series[owners], found.point), -np.inf)
    higher = np.flatnonzero(heights > top[owners] + _HIGHER)
    higher = higher[np.argsort(-heights[higher])]
    members, highest = np.unique(owners[higher], return_index=True)
    return members, peaks[higher[highest]]


def _heights(found: Outcome) -> NDArray:
    return np.where(has_run_away(found.point, found.jet) | np.isnan(found.loglik), -np.inf, found.loglik)


def _peaks(site: Site, coordinate: int, values: NDArray) -> tuple[NDArray, NDArray]:
    """Walks from each fit through the values on either side. A peak is where a walk rose, and then fell or ended."""
    space, lead = site.space, np.arange(site.space.size) == coordinate
    owners, sides = np.repeat(np.arange(len(site)), 2), np.resize([-1, 1], 2 * len(site))
    index = np.searchsorted(values, site.point[owners, coordinate]) - (sides < 0)
    going = (index >= 0) & (index < len(values)) & ~site.task.fixed[owners, coordinate]
    owners, sides, index = owners[going], sides[going], index[going]
    going = ~_is_hopeless(site, owners, coordinate, values[index])
    before = here = site.point[owners]
    height, rose, peaks = site.outcome.loglik[owners], np.zeros(len(owners), bool), [(owners[:0], here[:0])]
    while going.any():
        owners, sides, index, before, here, height, rose = take(
            (owners, sides, index, before, here, height, rose), going
        )
        own = site[owners]
        guesses = continued(space, before, here, lead[None], np.where(lead, values[index, None], here))
        guesses = np.where((own.task.fixed & ~lead)[:, None], here[:, None], guesses)
        found = take(own.refit(best_of(guesses, own.values(guesses))[0][:, None], lead, _BUDGET), (slice(None), 0))
        rises, index = _heights(found) > height, index + sides
        going = (index >= 0) & (index < len(values)) & (_heights(found) > own.outcome.loglik - _TOO_DEEP)
        passed = rose & ~rises & (height > own.outcome.loglik - _NEAR)
        before, here, height, rose = here, found.point, _heights(found), rises
        ended = rises & ~going & (height > own.outcome.loglik - _TOO_DEEP)
        peaks += [(owners[passed], before[passed]), (owners[ended], here[ended])]
    owners, points = map(np.concatenate, zip(*peaks, strict=True))
    return owners, points


def _is_hopeless(site: Site, owners: NDArray, coordinate: int, values: NDArray) -> NDArray:
    """In a large sample the first step says enough, and costs as much as a fit."""
    shape, here = site.measure(geometry), site.point[owners]
    errors = np.sqrt(shape.covariance[owners, coordinate, coordinate])
    moved, nudged = here.copy(), here.copy()
    moved[:, coordinate], nudged[:, coordinate] = values, here[:, coordinate] + 1e-3 * errors
    origin, step, unit = (straightened(site.space, p, np.ones(1))[:, coordinate] for p in (here, moved, nudged))
    distance = np.minimum(abs(step - origin), 1) / abs(1e3 * (unit - origin))
    return (0.5 * distance**2 > _HOPELESS) & np.isfinite(site.outcome.loglik[owners]) & (errors > 0)
