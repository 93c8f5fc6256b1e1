"""Looks for other peaks along the profiles of some coordinates, such as shapes and smoothing weights."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jaxlik._solver.members import take
from jaxlik._status import LAST_WITH_CRITERIA
from jaxlik._verdict.measures import geometry
from jaxlik._verdict.site import Site, best_of, sound_heights
from jaxlik._verdict.valleys import continued, straightened

# Falls in the log-likelihood below the fit.
_HOPELESS = 200  # at the next value, as the standard error predicts it
_TOO_DEEP = 8  # a valley with no higher peak beyond
_NEAR = 3  # a peak among the values, which may be higher between them
_HIGHER, _WIDTH, _BUDGET = 1e-3, 1e-2, 60


Rivals = Sequence[tuple[int, NDArray]]  # coordinates, each with its sorted values


def higher_peaks(site: Site, rivals: Rivals) -> tuple[NDArray, NDArray]:
    """The members for which a peak higher than their fit turned up, and a start for it."""
    exact = site.engine.by_newton()
    engine = exact.at_width(_WIDTH) if exact.has_kinks() else exact
    has_fit = site.maxima.status <= LAST_WITH_CRITERIA
    top = np.where(has_fit, site.maxima.loglik, -np.inf)
    point = np.where(has_fit[:, None], site.point, site.task.start)
    site = Site(engine, site.series, site.task, site.maxima._replace(point=point, loglik=top))
    owners, peaks = _peaks(site, rivals)
    if not len(owners):
        return owners, peaks
    found = take(site[owners].refit(peaks[:, None]), (slice(None), 0))
    heights = np.where(np.isfinite(sound_heights(found)), exact.totals(site.series[owners], found.point), -np.inf)
    higher = np.flatnonzero(heights > top[owners] + _HIGHER)
    higher = higher[np.argsort(-heights[higher])]
    members, highest = np.unique(owners[higher], return_index=True)
    return members, peaks[higher[highest]]


def _routes(site: Site, rivals: Rivals) -> tuple[NDArray, NDArray, NDArray]:
    """For each walk: its member, its coordinate, and the values on one side of the fit in turn, followed by NaN."""
    steps, routes = np.arange(1 + max(len(values) for _, values in rivals)), []
    for coordinate, values in rivals:
        padded, here = np.r_[np.nan, values, np.nan], site.point[:, coordinate]
        below, above = (np.searchsorted(values, here, side)[:, None] for side in ("left", "right"))
        for places in (below - steps, above + 1 + steps):
            route = padded.take(places, mode="clip")
            owners = np.flatnonzero(~np.isnan(route[:, 0]) & ~site.task.fixed[:, coordinate])
            routes.append((owners, np.full(len(owners), coordinate), route[owners]))
    owners, coordinates, values = map(np.concatenate, zip(*routes, strict=True))
    return owners, coordinates, values


def _peaks(site: Site, rivals: Rivals) -> tuple[NDArray, NDArray]:
    """Walks from each fit through the values on either side. A peak is where a walk rose and then fell, or ended."""
    space, (owners, coordinates, values) = site.space, _routes(site, rivals)
    leads = np.arange(space.size) == coordinates[:, None]
    going = ~_is_hopeless(site, owners, leads, values[:, :1])
    before = here = site.point[owners]
    height, rose, peaks = site.maxima.loglik[owners], np.zeros(len(owners), bool), [(owners[:0], here[:0])]
    while going.any():
        walks = owners, leads, values, before, here, height, rose
        owners, leads, values, before, here, height, rose = take(walks, going)
        own = site[owners]
        guesses = continued(space, before, here, leads, np.where(leads, values[:, :1], here))
        guesses = np.where((own.task.fixed & ~leads)[:, None], here[:, None], guesses)
        found = take(own.refit(best_of(guesses, own.values(guesses))[0][:, None], leads, _BUDGET), (slice(None), 0))
        rises, values, top = sound_heights(found) > height, values[:, 1:], own.maxima.loglik
        is_last = np.isnan(values[:, 0])
        going = ~is_last & (sound_heights(found) > top - _TOO_DEEP)
        passed = rose & ~rises & (height > top - _NEAR)
        before, here, height, rose = here, found.point, sound_heights(found), rises
        ended = is_last & (height > top - np.where(rises, _TOO_DEEP, _NEAR))
        peaks += [(owners[passed], before[passed]), (owners[ended], here[ended])]
    owners, points = map(np.concatenate, zip(*peaks, strict=True))
    return owners, points


def _is_hopeless(site: Site, owners: NDArray, leads: NDArray, values: NDArray) -> NDArray:
    """In a large sample the first step says enough, and costs as much as a fit."""
    shape, here = site.measure(geometry), site.point[owners]
    errors = np.sqrt(shape.covariance.diagonal(0, 1, 2)[owners][leads])
    moved, nudged = np.where(leads, values, here), here + 1e-3 * errors[:, None] * leads
    origin, step, unit = (straightened(site.space, p, np.ones(1))[leads] for p in (here, moved, nudged))
    distance = np.minimum(abs(step - origin), 1) / abs(1e3 * (unit - origin))
    return (0.5 * distance**2 > _HOPELESS) & np.isfinite(site.maxima.loglik[owners]) & (errors > 0)
