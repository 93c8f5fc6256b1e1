"""Repairs a start at which the value or its derivatives are not finite."""

import numpy as np
from numpy.typing import NDArray

from jaxlik._status import Status
from jaxlik._verdict.site import Detail, Ruling, Site, best_of


def _moved(site: Site, decades: NDArray, shrinkage: NDArray, shifts: NDArray, shares: NDArray) -> NDArray:
    """Candidates, from one row of moves each: scales change by decades, free coordinates shrink towards 0
    and shift, and those between two bounds go to a share of the way across.
    """
    space, start = site.space, site.point[:, None]
    gap = np.where(start == space.anchor, np.where(np.isfinite(space.lower), 1, -1), start - space.anchor)
    across = space.lower + shares * (space.upper - space.lower)
    free = np.where(np.isfinite(across), across, start * shrinkage + shifts * np.where(start == 0, 1, abs(start)))
    moved = np.where(space.one_sided, space.anchor + gap * 10.0**decades, free)
    return np.where(site.task.fixed[:, None], start, moved)


def _widened(site: Site) -> NDArray:
    """The usual cures: wider or narrower scales, and smaller coefficients."""
    moves = [(d, s, 0.0, share) for s, share in ((1, 0.3), (1e-3, 0.1)) for d in (0, 0.5, 1, 2, 4, 8, 16, -1, -3, -9)]
    return _moved(site, *np.array(moves).T[:, :, None])


def _scattered(site: Site) -> NDArray:
    random, shape = np.random.default_rng(0), (128, site.space.size)
    reach = np.linspace(0.5, 12, shape[0])[:, None]
    shifts = random.choice([-1, 0, 1], shape) * 10 ** (reach * random.uniform(0.5, 1, shape) - 1)
    shrinkage = random.choice([0, 1e-3, 1, 1], shape)
    return _moved(site, reach * random.uniform(-1, 1, shape), shrinkage, shifts, random.uniform(size=shape) ** 2)


def bad_start(site: Site) -> Ruling:
    failed, point = site.maxima.status == Status.BAD_START, site.point.copy()
    left = failed.copy()
    for candidates in (_widened, _scattered):
        if (members := np.flatnonzero(left)).size:
            points = candidates(site[members])
            best, value = best_of(points, site[members].values(points))
            point[members[np.isfinite(value)]] = best[np.isfinite(value)]
            left[members] = ~np.isfinite(value)
    status, detail = (np.where(left, Status.BAD_START, Status.OK), np.where(left, Detail.NONE, Detail.START_REPAIRED))
    return Ruling(failed, status, point=point, detail=detail)


def infinite_derivative(site: Site) -> Ruling:
    """Often the start is a special point, such as 0 under a root. If no move helps, the function is at fault."""
    maxima, space = site.maxima, site.space
    failed = maxima.status == Status.BAD_DERIVATIVE
    gradient, curvature = maxima.gradient, maxima.jet.diagonal
    suspects = ~np.isfinite(gradient + curvature)
    suspects |= ~suspects.any(axis=1, keepdims=True) & ~np.isfinite(maxima.hessian).all(axis=2)
    size = np.minimum(np.where(site.point == 0, 1, abs(site.point)), space.upper - space.lower)
    nudge = 0.01 * size * (1 + np.arange(space.size) * 0.618 % 1) * ~site.task.fixed
    point = site.point + np.where(site.point + nudge < space.upper, nudge, -nudge)
    cured = np.zeros(len(site), bool)
    if failed.any():
        starts = np.concatenate([point[failed, None], _widened(site[failed])], axis=1)
        found = site[failed].refit(starts, budget=0)
        values = np.where(np.isin(found.status, (Status.BAD_START, Status.BAD_DERIVATIVE)), -np.inf, found.loglik)
        values[:, 0] = np.where(values[:, 0] > -np.inf, np.inf, -np.inf)  # the least change is the best
        point[failed], value = best_of(starts, values)
        cured[failed] = value > -np.inf
    return Ruling(failed, np.where(cured, Status.OK, Status.BAD_DERIVATIVE), suspects & ~cured[:, None], point)
