"""Diagnoses of a search that ran off: to infinity, to a singularity, or towards a bound."""

import numpy as np
from numpy.typing import NDArray

from jaxlik._solver.newton import HUGE_VALUE, has_run_away
from jaxlik._status import Status
from jaxlik._verdict.measures import geometry, irregular, is_stationary, noise, room, tolerance
from jaxlik._verdict.site import Detail, Ruling, Site, only_largest

# How far a scale has travelled from its start, in natural logarithms.
_SUSPICIOUS_TRAVEL, _LONG_TRAVEL, _CONCLUSIVE_TRAVEL = 10, 12, 25
_FAR_OFF = 20  # the distance from the start at which any other coordinate is suspect
_TRAILING_PACE = 0.01  # Newton's step as a share of the scale itself

# Levels of rounding noise in the log-likelihood.
_ROOM_TO_GO_ON = 1e-9  # below this, the point can move further out
_NOISY = 1e-8  # above this, it would swamp everything further out
_HIDES_A_SLOPE = 1e-6
_HIDES_AN_ASYMPTOTE = 1e-5
_SPIKE = 0.5
_NOISE_MARGIN = 50  # how many times the noise a level surface may seem to fall

# Changes in the log-likelihood.
_NEGLIGIBLE, _LEVEL, _CLEAR = 1e-6, 1e-5, 1e-2
_LEFT_AT_BOUND = 1e-4  # the most that the slope may promise on the way to a bound
_STEADY_RISE = 0.2  # the least for each tenth of the travel

_NARROW, _RIGHT_AT_AN_EDGE = 1e-9, -0.5  # eigenvalues of the scaled information
_NEAR_BOUND = 1e-4  # as a share of the distance from which the bound was approached
_NEWTON_MULTIPLES = np.array([4, 16, -8, -32])  # two onwards and two back
_BACK_FROM_POLE = np.array([1e1, 1e3, 1e5])  # times the distance to it
_FAR_AHEAD = 8  # times the distance from the anchor
_TRAVEL_SHARES = np.array([0.1, 0, -0.1, -0.2, -0.3])  # one onwards, the point itself, and three back


def _travel(site: Site) -> NDArray:
    """The logarithm of the factor by which each scale has left its start."""
    factors = np.log((site.point - site.space.anchor) / (site.task.start - site.space.anchor))
    return np.where(site.space.one_sided & site.movable & np.isfinite(factors), factors, 0)


def _runaways(site: Site) -> NDArray:
    """The scales that went furthest; failing that, whatever is far off and still pushing; failing that, all."""
    travel, distance = abs(_travel(site)), site.point - site.task.start
    suspects = (travel > 0.5 * travel.max(axis=1, keepdims=True)) & (travel > _SUSPICIOUS_TRAVEL)
    for fallback in ((abs(distance) > _FAR_OFF) & (distance * site.maxima.gradient > 1), True):
        suspects |= ~suspects.any(axis=1, keepdims=True) & fallback & site.movable
    return suspects


def overflow(site: Site) -> Ruling:
    """The value or the curvature rose until it left the range of floats."""
    maxima = site.maxima
    applies = (maxima.loglik == np.inf) | has_run_away(site.point, maxima.jet) & (maxima.iterations > 0)
    detail = np.where(np.isfinite(maxima.loglik) & (maxima.loglik > HUGE_VALUE), Detail.WRONG_SIGN, Detail.NONE)
    return Ruling(applies, Status.UNBOUNDED, _runaways(site), detail=detail)


def spike(site: Site) -> Ruling:
    """The peak is narrower than the spacing of floats, so only rounding keeps it finite."""
    rounding, steps = site.measure(noise), 1e-9 * (site.point * site.movable)[:, None] * np.eye(site.space.size)
    nearby = site.gains(np.concatenate([steps, -steps], axis=1), (rounding > _HIDES_AN_ASYMPTOTE)[:, None])
    is_at_edge = (nearby == -np.inf).any(axis=1) & is_stationary(site)
    return Ruling((rounding > _SPIKE) & (site.maxima.loglik > 0) | is_at_edge, Status.UNBOUNDED, _runaways(site))


def pole(site: Site) -> Ruling:
    """The value rises as the logarithm of the distance to an edge, at the rate that slope and curvature imply."""
    is_barred = site.point == np.where(site.maxima.gradient < 0, site.space.lower, site.space.upper)
    gradient = np.where(site.movable & ~is_barred, site.maxima.gradient, 0)
    uphill = np.nan_to_num(gradient / abs(site.maxima.jet.diagonal), posinf=0, neginf=0)
    slope, bend = (gradient * uphill).sum(axis=1), np.einsum("mi,mij,mj->m", uphill, site.maxima.hessian, uphill)
    steps = -(slope / bend)[:, None, None] * _BACK_FROM_POLE[:, None] * uphill[:, None]
    falls = -np.diff(site.gains(steps, (bend > 0)[:, None]), axis=1)
    expected = (slope**2 / bend)[:, None] * np.diff(np.log1p(_BACK_FROM_POLE))
    # The end of a uniform distribution rises in that way too, but meets a cliff long before the pole.
    is_reached = np.median(abs(steps[:, 0]) / np.spacing(abs(site.point)), axis=1) < 1e5
    applies = is_reached & (abs(falls / expected - 1) < 0.3).all(axis=1)
    return Ruling(applies, Status.UNBOUNDED, gradient * uphill > 0.01 * slope[:, None])


def unreached_bound(site: Site) -> Ruling:
    """A coordinate crept up to a bound on which Newton cannot stand, as the slope there is not finite."""
    space, point = site.space, site.point
    bounds = np.where(site.maxima.gradient < 0, space.lower, space.upper)
    gap, slope = abs(bounds - point), abs(site.maxima.gradient)
    # A search that began beside the bound has come no way, but its slope holds far beyond the bound.
    reach = np.fmax(abs(bounds - site.task.start), slope / abs(site.maxima.jet.diagonal))
    near = site.movable & (gap > 0) & (gap < _NEAR_BOUND * reach) & (gap * slope < _LEFT_AT_BOUND)
    moved = np.where(near, bounds, point)
    gain = site.gains(moved - point, near.any(axis=1))
    applies = (gain > -10 * site.measure(noise)) & np.isfinite(gain)
    if (members := np.flatnonzero(applies)).size:  # where the bound spoils the others' slopes too, stop just short
        on_it = site[members].refit(moved[members, None], near[members], budget=0)
        spoilt = members[on_it.status[:, 0] == Status.BAD_DERIVATIVE]
        moved[spoilt] += _NEAR_BOUND * (point - moved)[spoilt]
    return Ruling(applies, Status.ON_BOUND, near, moved, hold=near)


def asymptote(site: Site) -> Ruling:
    """Far along Newton's direction the value never falls, and back along it the value drops away."""
    shape, suspects, space = site.measure(geometry), site.measure(irregular), site.space
    gap = site.point - space.anchor
    steps = shape.step[:, None] * _NEWTON_MULTIPLES[:, None]
    shrinks = space.one_sided & (steps * gap[:, None] < 0)
    steps = np.where(shrinks, gap[:, None] * np.expm1(steps / gap[:, None]), steps)
    outwards = suspects & ~space.boxed & ~shrinks[:, 0]
    has_room = (room(site, np.where(space.boxed & suspects[:, None], steps, 0)) == 1).all(axis=1)
    gains = site.gains(steps, (is_stationary(site) & outwards.any(axis=1) & has_room)[:, None])
    onwards, back, far_back, rounding = gains[:, :2], gains[:, 2], gains[:, 3], site.measure(noise)
    level = (onwards.min(axis=1) > -_NOISE_MARGIN * rounding) & (rounding < _HIDES_AN_ASYMPTOTE)
    # Over four times the distance, a parabola would fall only 16 times as far.
    falls = far_back < np.minimum(-10 * site.measure(tolerance), 20 * back)
    applies = level & (falls | (back < -_CLEAR)) & (onwards.max(axis=1) < 10 * shape.decrement + _NEGLIGIBLE)
    applies &= site.maxima.status != Status.MAX_ITERATIONS  # a search that crawls shows nothing of what lies ahead
    applies &= shape.least > _RIGHT_AT_AN_EDGE
    lead = only_largest(abs(shape.step) / shape.units, outwards)
    nearer = site.inside(site.point + steps[:, 0] * suspects * (rounding < _ROOM_TO_GO_ON)[:, None])
    return _no_finite_maximum(site, applies, suspects, lead, nearer)


def far_limit(site: Site) -> Ruling:
    """So far out that the derivatives are only noise: along one coordinate the value is level all around,
    and falls, faster than any parabola, on the way back.
    """
    space, suspects, rounding = site.space, site.measure(irregular), site.measure(noise)[:, None]
    gap, first_gap = site.point - space.anchor, site.task.start - space.anchor
    back = np.where(space.one_sided, (abs(np.where(first_gap == 0, 1, first_gap) / gap) ** 0.75).clip(max=1e-3), 1 / 32)
    halfway, onwards = np.where(space.one_sided, np.sqrt(back), 0.6), np.where(space.one_sided, 2, 1.05)
    factors = np.stack(np.broadcast_arrays(back, halfway, onwards, _FAR_AHEAD), axis=2)
    steps = (gap[:, :, None] * (factors - 1))[..., None] * np.eye(space.size)[:, None]
    noisy = rounding > _NOISY
    tried = suspects & ~space.boxed & (is_stationary(site)[:, None] | noisy)
    far, near, ahead, far_ahead = np.moveaxis(site.gains(steps, tried[:, :, None]), 2, 0)
    limit = _LEVEL + _NOISE_MARGIN * rounding
    level = (rounding > _HIDES_A_SLOPE) | (ahead > -limit) & (ahead < _CLEAR + limit) & (noisy | (far_ahead > -limit))
    falls_back = (far < np.minimum(10 * near, -limit)) & (near < limit) & (near > -1 - 100 * limit)
    found = level & (rounding < _SPIKE) & falls_back
    nearer = found & (far_ahead > 0) & (far_ahead < 3 * site.measure(geometry).decrement[:, None]) & ~noisy
    lead = only_largest(far_ahead, nearer)
    # Needlessly far out, the others' peaks can be too sharp to measure.
    returns = found & space.one_sided & (abs(near) < _NEGLIGIBLE * 100) & ~lead
    point = site.point + gap * np.select([lead, returns], [_FAR_AHEAD - 1, halfway - 1], 0)
    return _no_finite_maximum(site, found.any(axis=1), np.where(noisy, found, suspects), found, point)


def _stays_level(site: Site, lead: NDArray) -> NDArray:
    """In a narrow valley that bends, straight steps fall away as they would from a limit. The profile does not."""
    step, gap = site.measure(geometry).step, site.point - site.space.anchor
    along = np.nan_to_num(step * np.where(lead, 0.5 * gap / step, 0).sum(axis=1, keepdims=True), posinf=0, neginf=0)
    starts = np.where(lead[:, None], 0.5 * gap[:, None], np.stack([along, 0 * along], axis=1)) + site.point[:, None]
    gain = np.fmax.reduce(site.refit(starts, lead).loglik, axis=1) - site.maxima.loglik
    return abs(gain) < _CLEAR + _NOISE_MARGIN * site.measure(noise)


def _no_finite_maximum(site: Site, applies: NDArray, suspects: NDArray, lead: NDArray, point: NDArray) -> Ruling:
    """Hold as little as possible, so that the others' errors allow for what the suspects still determine."""
    # A scale that has all but stopped only trails the others to a finite limit.
    pace = abs(site.measure(geometry).step / (site.point - site.space.anchor))
    suspects = suspects & (lead | ~(site.space.one_sided & (pace < _TRAILING_PACE)))
    nothing_left = (suspects == site.measure(geometry).free).all(axis=1, keepdims=True)
    applies = applies.copy()
    if (narrow := np.flatnonzero(applies & (site.measure(geometry).flattest < _NARROW))).size:
        applies[narrow] = _stays_level(site[narrow], only_largest(abs(site.point), lead)[narrow])
    return Ruling(applies, Status.NO_FINITE_MAXIMUM, suspects, point, np.where(nothing_left, suspects, lead))


def steady_rise(site: Site) -> Ruling:
    """A scale has gone far, along a valley too narrow for Newton, and its profile is linear in its logarithm."""
    travel, gap, suspects = _travel(site), site.point - site.space.anchor, _runaways(site)
    lead, applies = only_largest(abs(travel), site.movable), abs(travel).max(axis=1) > _LONG_TRAVEL
    if applies.any():
        path = (travel * suspects)[:, None] * _TRAVEL_SHARES[:, None]
        starts = site.space.anchor + gap[:, None] * np.exp(path)
        rises = -np.diff(site[applies].refit(starts[applies], lead[applies]).loglik, axis=1)
        steady = rises[:, 1:].min(axis=1) > np.maximum(_STEADY_RISE, 0.8 * rises[:, 1:].max(axis=1))
        goes_on = rises[:, 0] > 0.5 * rises[:, 1]
        # Far out, the search may fail to go on. But a scale whose slope has vanished there is merely small.
        is_pushed = site.measure(geometry).decrement > _CLEAR
        applies[applies] = steady & (goes_on | (is_pushed & (abs(travel).max(axis=1) > _CONCLUSIVE_TRAVEL))[applies])
    return Ruling(applies, Status.UNBOUNDED, suspects)
