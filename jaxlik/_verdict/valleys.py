"""Follows a valley that bends too much for Newton's straight steps, by the profile of one coordinate at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._params.space import Space
from jaxlik._solver.members import take
from jaxlik._status import Status
from jaxlik._verdict.measures import NARROW, SIDES, geometry, irregular, is_stationary, noise, tolerance
from jaxlik._verdict.site import Ruling, Site, sound_heights

_MOST_LEADS, _MOST_STRIDES, _BUDGET = 4, 60, 60
_FIRST_STRIDE, _SHORTEST, _LONGEST = 0.4, 0.01, np.log(4)  # in the straightened coordinates
_LAST_GAIN, _LEVEL = 1e-3, 1e-8
_DEAFENING = 1e-3  # rounding noise in which no height is to be trusted


def straightened(space: Space, point: NDArray, units: NDArray) -> NDArray:
    """Coordinates without bounds, in which equal steps far out are equal factors."""
    with np.errstate(all="ignore"):
        odds = np.log((point - space.lower) / (space.upper - point))
        scaled = np.log(abs(point - space.anchor))
        return np.select([space.boxed, space.one_sided], [odds, scaled], np.arcsinh(point / units))


def restored(space: Space, straight: NDArray, units: NDArray) -> NDArray:
    with np.errstate(all="ignore"):
        within = space.lower + (space.upper - space.lower) / (1 + np.exp(-straight))
        scaled = space.anchor + np.where(np.isfinite(space.lower), 1, -1) * np.exp(straight)
        return np.select([space.boxed, space.one_sided], [within, scaled], units * np.sinh(straight))


def continued(space: Space, before: NDArray, here: NDArray, lead: NDArray, target: NDArray) -> NDArray:
    """Guesses at the profile where the lead is as in `target`, on the middle axis. From the last two points, the others
    stay, go on in a line, or go on by factors.
    """

    def extended(before: NDArray, here: NDArray, target: NDArray) -> NDArray:
        ratio = np.where(lead, (target - here) / (here - before), 0).sum(axis=1, keepdims=True)
        return here + ratio * (here - before)

    def level(point: NDArray) -> NDArray:
        return np.where(space.unbounded, point, straightened(space, point, np.ones(1)))

    bent = extended(level(before), level(here), level(target))
    bent = np.where(space.unbounded, bent, restored(space, bent, np.ones(1)))
    guesses = np.stack([here, extended(before, here, target), bent], axis=1)
    return np.where(lead[:, None], target[:, None], np.where(np.isfinite(guesses), guesses, here[:, None]))


class _Walks(NamedTuple):
    """Walks along profiles: one for each lead and direction of each member."""

    trail: NDArray  # the last three points, on the middle axis
    height: NDArray
    stride: NDArray
    gains: NDArray  # of the last three strides, or NaN for one that was short or failed
    at_limit: NDArray


def _fade(gains: NDArray) -> NDArray:
    """Towards a limit, the gains shrink by a steady factor. Towards a peak, they shrink by a steady amount."""
    earlier, later = (gains[:, 1:] / gains[:, :2]).T
    return (gains[:, 2] < _LAST_GAIN) & (np.maximum(earlier, later) < 0.6) & (later > 0.7 * earlier)


def _walk(site: Site, lead: NDArray, sides: NDArray) -> _Walks:
    """Strides double while the profile rises, and shrink where it does not."""
    space, shape, count = site.space, site.measure(geometry), len(site)
    units = np.where(site.point == 0, np.minimum(shape.units, 1), np.maximum(abs(site.point) / 100, shape.units))
    trail = np.stack([site.point, site.point - 1e-3 * shape.weakest, site.point], axis=1)
    no_gains = np.full((count, 3), np.nan)
    walks = _Walks(trail, site.maxima.loglik.copy(), _FIRST_STRIDE * sides, no_gains, np.zeros(count, bool))
    going = np.flatnonzero(lead.any(axis=1))
    for _ in range(_MOST_STRIDES):
        if not len(going):
            break
        own, (trail, height, stride, gains, _) = site[going], take(walks, going)
        target = restored(space, straightened(space, trail[:, 2], units[going]) + stride[:, None], units[going])
        guesses = continued(space, trail[:, 1], trail[:, 2], lead[going], target)
        guesses = np.where(own.task.fixed[:, None], own.point[:, None], guesses)
        found = own.refit(guesses, lead[going], _BUDGET, patience=100)
        heights = sound_heights(found)
        found = take(found, (np.arange(len(going)), heights.argmax(axis=1)))
        held = own.task._replace(fixed=own.task.fixed | lead[going])
        rounding = Site(own.engine, own.series, held, found).measure(noise)
        gain = heights.max(axis=1) - height
        rises = (gain > 10 * rounding) & (rounding < _DEAFENING)

        walks.trail[going[rises]] = np.concatenate([trail[:, 1:], found.point[:, None]], axis=1)[rises]
        walks.height[going[rises]] = found.loglik[rises]
        is_long = abs(stride) == _LONGEST
        walks.gains[going] = np.column_stack([gains[:, 1:], np.where(rises & is_long, gain, np.nan)])
        walks.stride[going] = np.clip(stride * np.where(rises, 2, 0.25), -_LONGEST, _LONGEST)
        has_faded = _fade(walks.gains[going]) | is_long & (abs(gain) < _LEVEL) & (gains[:, 2] > 0)
        nears_zero = (lead[going] & space.unbounded & (abs(target) < abs(trail[:, 2]))).any(axis=1)
        walks.at_limit[going] = has_faded & ~nears_zero
        going = going[~walks.at_limit[going] & (abs(walks.stride[going]) > _SHORTEST)]
    return walks


def valley(site: Site, wanted: NDArray | bool = True) -> Ruling:
    """The valley leads to a higher point to go on from, or rises ever more slowly towards a limit."""
    shape, space = site.measure(geometry), site.space
    inside = shape.free & (site.point > space.lower) & (site.point < space.upper)
    weights = np.where(inside, abs(shape.weakest) / shape.units, -1)
    ranked = np.argsort(-weights, axis=1, kind="stable")[:, :_MOST_LEADS]
    chosen = (np.arange(space.size) == ranked[:, :, None]) & inside[:, None] & np.reshape(wanted, (-1, 1, 1))
    leads, tries = np.repeat(chosen, len(SIDES), axis=1), len(SIDES) * ranked.shape[1]
    owners = np.repeat(np.arange(len(site)), tries)
    walks = _walk(site[owners], leads.reshape(len(owners), -1), np.resize(SIDES, len(owners)))
    # Of walks that end equally high, one that has shown a limit says more.
    best = (walks.height + 2 * _LAST_GAIN * walks.at_limit).reshape(-1, tries).argmax(axis=1)
    walk, lead = take(walks, np.arange(len(site)) * tries + best), leads[np.arange(len(site)), best]

    point, units = walk.trail[:, 2], np.ones(1)
    earlier, last = abs(np.diff(straightened(space, walk.trail, units), axis=1)).swapaxes(0, 1)
    suspects = lead | (last > 0.6 * earlier) & (last > 0.01)
    corner = np.where(suspects, np.where(point > walk.trail[:, 1], space.upper, space.lower), point)
    is_attained = site.values(corner, walk.at_limit & np.isfinite(corner).all(axis=1)) > walk.height - _LAST_GAIN
    point = np.where(is_attained[:, None], corner, point)
    has_limit = (walk.at_limit & ~is_attained)[:, None]
    nothing_left = (suspects == shape.free).all(axis=1, keepdims=True)
    applies = walk.height > site.maxima.loglik + site.measure(tolerance)
    status = np.where(has_limit[:, 0], Status.NO_FINITE_MAXIMUM, Status.OK)
    return Ruling(applies, status, suspects & has_limit, point, hold=np.where(nothing_left, suspects, lead) & has_limit)


def narrow_valley(site: Site) -> Ruling:
    """Newton would gain a little for ever in a narrow valley, or where it takes long steps for next to nothing."""
    shape, suspects, stationary = site.measure(geometry), site.measure(irregular), is_stationary(site)
    strides = (suspects & site.space.one_sided & (shape.step / (site.point - site.space.anchor) > 0.1)).any(axis=1)
    return valley(site, (abs(shape.least) < NARROW) & (suspects.any(axis=1) | ~stationary) | strides & stationary)
