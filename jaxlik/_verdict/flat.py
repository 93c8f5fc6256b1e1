"""Diagnoses of a point whose Hessian does not vouch for it: saddles and ridges."""

import numpy as np
from numpy.typing import NDArray

from jaxlik._solver.conclude import LEAST_PIVOT, NEAR_ENOUGH, on_bounds
from jaxlik._status import Status
from jaxlik._verdict.measures import NARROW, SIDES, geometry, irregular, is_stationary, noise, tolerance
from jaxlik._verdict.rough import climb
from jaxlik._verdict.site import Detail, Ruling, Site, best_of, only_largest

_NOISY = 1e-7  # a search in such noise would climb the noise
_UPWARD = -1e-8  # the eigenvalue of the scaled information below which the surface curves upwards
_CLEARLY_UPWARD = -1e-2  # one that no rounding explains
_WORTH_SEEKING, _REAL_GAIN = 1e-10, 1e-11  # a Newton decrement, and the gain that it must then bring
_PROBE = 0.02  # standard errors
_PATIENCE = 1e4
_TOO_NARROW = 1e-9  # an eigenvalue at which a straight probe leaves a valley that bends
_TOO_COARSE = 1e-3  # a tolerance that cannot tell a ridge from a peak


def _is_collinear(site: Site, below: float = _TOO_NARROW) -> NDArray:
    return (abs(site.measure(geometry).least) < below) & (site.measure(irregular).sum(axis=1) > 1)


def _has_settled(site: Site) -> NDArray:
    return is_stationary(site) & (site.maxima.status != Status.MAX_ITERATIONS)


def _may_be_a_top(site: Site) -> NDArray:
    return _has_settled(site) & (site.measure(geometry).least > _CLEARLY_UPWARD)


def saddle(site: Site) -> Ruling:
    """The surface curves upwards along some direction: go that way."""
    shape = site.measure(geometry)
    direction = shape.weakest / np.sqrt(abs(shape.least))[:, None]
    growth = np.where(site.space.one_sided, abs(direction / (site.point - site.space.anchor)), 0)
    direction /= np.where(np.isfinite(growth), growth, 0).max(axis=1, keepdims=True).clip(min=1)
    steps = np.outer([1, 0.1, 0.01], SIDES).reshape(-1, 1) * direction[:, None]
    step, gain = best_of(steps, site.gains(steps, (is_stationary(site) & (shape.least < _UPWARD))[:, None]))
    return Ruling(gain > site.measure(tolerance), point=site.inside(site.point + step))


def sharp_peak(site: Site) -> Ruling:
    """The first probe was too long for so curved a surface, and shorter ones agree with the Hessian."""
    shape = site.measure(geometry)
    applies = is_stationary(site) & ~site.measure(irregular).any(axis=1) & (shape.least > 0)
    collinear = shape.least < LEAST_PIVOT
    noisy = (shape.decrement > NEAR_ENOUGH) & (shape.decrement < 100 * site.measure(noise))
    bound = on_bounds(site.space, site.task.fixed, site.point)
    status = np.select([collinear | noisy, bound.any(axis=1)], [Status.PRECISION, Status.ON_BOUND], Status.OK)
    suspects = np.where(collinear[:, None], abs(shape.weakest) > 0.1 * shape.units, bound & ~noisy[:, None])
    applies &= collinear | noisy | (shape.decrement <= NEAR_ENOUGH)
    return Ruling(applies, status, suspects, detail=np.where(collinear, Detail.COLLINEAR, Detail.NONE))


def unfinished_search(site: Site) -> Ruling:
    """The search gave up on gains that were small but real."""
    point, gain, rounding = site.point.copy(), np.zeros(len(site)), site.measure(noise)
    decrement = site.measure(geometry).decrement
    hopeful = (decrement > _WORTH_SEEKING) & (decrement < 1) & (rounding < _NOISY)
    if (members := np.flatnonzero(hopeful)).size:
        found = site[members].refit(site.point[members, None], patience=_PATIENCE)
        point[members], gain[members] = found.point[:, 0], found.loglik[:, 0] - site.maxima.loglik[members]
    return Ruling(gain > _REAL_GAIN + 10 * rounding, point=point)


def _profile(site: Site, lead: NDArray, steps: NDArray) -> tuple[NDArray, NDArray]:
    """Move the lead coordinate by each of the steps and maximise the others: the points and the gains."""
    found = site.refit(site.point[:, None] + np.where(lead[:, None], steps, 0), lead)
    return found.point, np.nan_to_num(found.loglik - site.maxima.loglik[:, None], nan=-np.inf, neginf=-np.inf)


def unpolished_valley(site: Site) -> Ruling:
    """Where a narrow valley bends, even a tiny slope across it spoils the curvature along it."""
    shape, point = site.measure(geometry), site.point.copy()
    slope = abs(np.where(shape.free, site.maxima.gradient * shape.units, 0)).max(axis=1)
    is_real = slope > 1e-9 + 1e3 * site.measure(noise)
    applies = (shape.decrement < NEAR_ENOUGH) & (shape.flattest < 10 * slope) & is_real
    if (members := np.flatnonzero(applies)).size:
        found = site[members].refit(point[members, None], _least_determined(site[members]))
        point[members], applies[members] = found.point[:, 0], found.status[:, 0] <= Status.ON_BOUND
    return Ruling(applies, point=point)


def _least_determined(site: Site) -> NDArray:
    shape = site.measure(geometry)
    return only_largest(np.diagonal(shape.covariance, axis1=1, axis2=2) / shape.units**2, site.measure(irregular))


def bent_valley(site: Site) -> Ruling:
    """Straight probes leave a narrow valley that bends, but the profile along it falls as the Hessian says."""
    shape, suspects = site.measure(geometry), site.measure(irregular)
    applies = (shape.least > LEAST_PIVOT) & (shape.decrement < NEAR_ENOUGH) & (suspects.sum(axis=1) > 1)
    if (members := np.flatnonzero(applies)).size:
        own, covariance = site[members], shape.covariance[members]
        variances, lead = np.diagonal(covariance, axis1=1, axis2=2), _least_determined(own)
        tangent = covariance[lead] / np.sqrt(variances[lead])[:, None]
        found = own.refit(own.point[:, None] + _PROBE * SIDES[:, None] * tangent[:, None], lead)
        drops = own.maxima.loglik[:, None] - found.loglik
        applies[members] = ((abs(drops / (0.5 * _PROBE**2) - 1) < 0.2) & (found.status <= Status.ON_BOUND)).all(axis=1)
    bound = on_bounds(site.space, site.task.fixed, site.point)
    return Ruling(applies, np.where(bound.any(axis=1), Status.ON_BOUND, Status.OK), bound)


def _strides(site: Site) -> NDArray:
    """A long step for each coordinate, back and then outwards, on the middle axis."""
    space, gap = site.space, site.point - site.space.anchor
    units = site.measure(geometry).units
    length = np.where(gap == 0, np.minimum(units, 1), np.maximum(0.5 * abs(gap), np.minimum(units, 1)))
    outwards = np.where(space.one_sided & (gap != 0), gap, np.where(gap < 0, -length, length))
    strides = np.stack([np.where(space.one_sided & (gap != 0), -0.5 * gap, -outwards), outwards], axis=1)
    ahead = np.where(strides > 0, space.upper - site.point[:, None], site.point[:, None] - space.lower)
    return np.sign(strides) * np.minimum(abs(strides), 0.5 * ahead)


def ridge(site: Site) -> Ruling:
    """Follow the profile of the worst coordinate, and see whether it rises, stays level or falls."""
    return _along_profile(site, _may_be_a_top(site), _least_determined(site))


def false_saddle(site: Site) -> Ruling:
    """A coordinate without any effect has no curvature of its own, so that its cross terms look like a saddle."""
    relative_errors = site.measure(geometry).units / np.maximum(abs(site.point), 1)
    ruling = _along_profile(site, _has_settled(site), only_largest(relative_errors, site.measure(irregular)))
    is_level = (ruling.status == Status.NOT_IDENTIFIED) & (ruling.detail == Detail.NONE)
    return ruling._replace(applies=ruling.applies & (is_level | (ruling.status == Status.OK)))


def _along_profile(site: Site, wanted: NDArray, lead: NDArray) -> Ruling:
    suspects, limit = site.measure(irregular), site.measure(tolerance)
    applies = wanted & suspects.any(axis=1)
    steps = _strides(site)
    points, gains = np.repeat(site.point[:, None], 2, axis=1), np.zeros((len(site), 2))
    if applies.any():
        points[applies], gains[applies] = _profile(site[applies], lead[applies], steps[applies])
    higher, gain = best_of(points, gains)
    level = ((gains >= -limit[:, None]) & (steps * lead[:, None]).any(axis=2)).any(axis=1)
    peaked = ~level & np.isfinite(gain)
    straight = (lead & (site.maxima.jet.diagonal == 0)).any(axis=1)
    point = np.where((gain > limit)[:, None], higher, site.point)
    if (stepped := np.flatnonzero(applies & peaked & straight)).size:  # a level top, or one stair of many
        point[stepped], gain[stepped] = climb(site[stepped])
    collinear = _is_collinear(site, NARROW)  # the profile itself has shown a peak, so the Hessian need not
    cases = [gain > limit, peaked & straight, peaked & ((limit > _TOO_COARSE) | collinear)]
    status = np.select(cases, [Status.OK, Status.NOT_SMOOTH, Status.PRECISION], Status.NOT_IDENTIFIED)
    settled = (status != Status.OK)[:, None]
    detail = np.where(peaked & (status == Status.NOT_IDENTIFIED), Detail.SINGULAR, Detail.NONE)
    detail[collinear & (status == Status.PRECISION)] = Detail.COLLINEAR
    return Ruling(applies, status, suspects & settled, point, lead & settled, detail)


def higher_by_sampling(site: Site) -> Ruling:
    """Search without derivatives."""
    point, gain = site.point.copy(), np.zeros(len(site))
    if (members := np.flatnonzero(site.measure(noise) < _NOISY)).size:
        point[members], gain[members] = climb(site[members])
    return Ruling(gain > site.measure(tolerance), point=point)


def stalled_by_rounding(site: Site) -> Ruling:
    """Nothing leads higher, and rounding is to blame."""
    collinear = _is_collinear(site)
    applies = ((site.measure(noise) > _NOISY) | collinear) & _may_be_a_top(site)
    detail = np.where(collinear, Detail.COLLINEAR, Detail.NONE)
    return Ruling(applies, Status.PRECISION, site.measure(irregular), detail=detail)


def undiagnosed(site: Site) -> Ruling:
    status = np.where(site.maxima.status == Status.MAX_ITERATIONS, Status.MAX_ITERATIONS, Status.NOT_A_MAXIMUM)
    return Ruling(np.ones(len(site), bool), status, site.measure(irregular))
