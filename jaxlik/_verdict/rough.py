"""Diagnoses of a surface that its derivatives do not describe: cliffs, kinks and wrong derivatives."""

import numpy as np
from numpy.typing import NDArray

from jaxlik._status import Status
from jaxlik._verdict.measures import SCAN_RATIO, SIDES, geometry, is_stationary, noise, scan, tolerance
from jaxlik._verdict.site import Detail, Ruling, Site, best_of

_MOST_MEMBERS = 2048  # at a time, to bound the memory of their samples
_PARABOLIC = 0.3  # the relative error within which second differences shrink as the square of the step
_SINGULAR_FALL = 0.02  # the least fall over a short step from a pole
_SLOPE_ERROR, _CURVATURE_ERROR = 1e-4, 0.01  # the relative errors that a sound derivative may show


def climb(site: Site) -> tuple[NDArray, NDArray]:
    """The highest point found for each member from values alone, and how much higher it is.

    This is an evolution strategy that adapts its sampling shape (xNES; Glasmachers and others, 2010).
    Each generation is one batch, and every member draws the same numbers.
    """
    parts = [_climb(site[part]) for part in np.array_split(np.arange(len(site)), -(-len(site) // _MOST_MEMBERS))]
    points, values = map(np.concatenate, zip(*parts, strict=True))
    return points, values - site.maxima.loglik


def _climb(site: Site) -> tuple[NDArray, NDArray]:
    size, random = site.space.size, np.random.default_rng(0)
    count, identity = 16 + 12 * size, np.eye(size)
    weights = np.maximum(np.log(count / 2 + 1) - np.log(np.arange(1, count + 1)), 0)
    weights /= weights.sum()
    rate = min(0.5, 2.5 / size)
    spread = 0.1 * np.minimum(site.measure(geometry).units, 10 / abs(site.maxima.gradient)) * site.movable
    centre, shape = site.point.copy(), np.nan_to_num(spread)[:, :, None] * identity
    best, highest, enough = site.point.copy(), site.maxima.loglik.copy(), 1e-9 + site.measure(noise)
    active = np.arange(len(site))
    for _ in range(200 * (size + 1)):
        draws = random.standard_normal((count // 2, size))
        draws = np.concatenate([draws, -draws])
        samples = centre[active, None] + draws @ shape[active].swapaxes(1, 2)
        points = site.inside(samples)
        values = site[active].values(points)
        found, value = best_of(points, values)
        better = active[value > highest[active]]
        best[better], highest[better] = found[value > highest[active]], value[value > highest[active]]

        # Samples beyond a bound rank a little lower, so that the centre stays near it.
        beyond = np.nan_to_num(abs(samples - points) / spread[active, None]).sum(axis=2)
        ranked = draws[np.argsort(beyond**2 - values, axis=1, kind="stable")]
        centre[active] += (shape[active] * (weights @ ranked)[:, None]).sum(axis=2)
        change = 0.5 * rate * ((ranked.swapaxes(1, 2) * weights) @ ranked - draws.T @ draws / count)
        shape[active] = shape[active] @ (identity + change + change @ change / 2)
        active = active[~(value - np.partition(values, -count // 4, axis=1)[:, -count // 4] < enough[active])]
        if not len(active):
            break
    return best, highest


def _cliffs(site: Site) -> NDArray:
    """On a plateau the steps are so long that they meet anything. Right at a cliff, the curvature can be all noise."""
    lengths, gains = site.measure(scan)
    is_telling = ~is_stationary(site)[:, None] | (lengths < 1e-8 * abs(site.point))
    return (gains[:, :, 0] == -np.inf).any(axis=2) & is_telling


def _kinks(site: Site) -> NDArray:
    """At a kink the second difference shrinks like the step, and not like its square."""
    lengths, gains = site.measure(scan)
    long, short = np.moveaxis(-gains.sum(axis=3), 2, 0)
    smooth = 10 * abs(site.maxima.jet.diagonal) * lengths**2
    rounding, parabolic = 10 * site.measure(noise)[:, None], abs(long / short / SCAN_RATIO**2 - 1) < _PARABOLIC
    beneath = (short > smooth / SCAN_RATIO**2 + rounding) & (long < 2.5 * SCAN_RATIO * short)
    return beneath | (long > smooth + rounding) & ~parabolic & ~is_stationary(site)[:, None]


def _is_singular(site: Site, cliffs: NDArray) -> NDArray:
    """Whether the value falls by about as much over a short step from the edge as over a long one."""
    gains = site.measure(scan).gains
    long, short = np.moveaxis(np.where(np.isfinite(gains), -gains, 0).max(axis=3), 2, 0)
    return cliffs & (short > _SINGULAR_FALL) & (long < 0.4 * SCAN_RATIO * short)


def cliff_or_kink(site: Site) -> Ruling:
    """The search stopped at a cliff or a kink. Reach the top along it, then hold what it involves."""
    cliffs, kinks = _cliffs(site), _kinks(site)
    involved, singular = cliffs | kinks, _is_singular(site, cliffs)
    applies, endless = np.any(involved, axis=1), np.asarray(singular.any(axis=1))
    point, gain = site.point.copy(), np.zeros(len(site))

    # A wall across one coordinate leaves the others to Newton. Any other must be followed by sampling.
    if (simple := np.flatnonzero((involved.sum(axis=1) == 1) & ~endless)).size:
        found = site[simple].refit(site.point[simple, None], involved[simple])
        point[simple], gain[simple] = found.point[:, 0], found.loglik[:, 0] - site.maxima.loglik[simple]
    rises = (site.measure(scan).gains > 10 * site.measure(tolerance)[:, None, None, None]).any(axis=(1, 2, 3))
    moved = gain > site.measure(tolerance)
    if (tangled := np.flatnonzero(applies & ~endless & ~moved & (rises | (involved.sum(axis=1) > 1)))).size:
        point[tangled], gain[tangled] = climb(site[tangled])

    settled = (endless | ~(gain > site.measure(tolerance)))[:, None]
    cases = [endless, ~settled[:, 0], cliffs.any(axis=1)]
    status = np.select(cases, [Status.UNBOUNDED, Status.OK, Status.SUPPORT_EDGE], Status.NOT_SMOOTH)
    suspects = np.where(endless[:, None], singular, involved) & settled
    return Ruling(applies, status, suspects, point, hold=suspects)


def wrong_derivative(site: Site) -> Ruling:
    """Differences over two step lengths agree with each other, and not with the computed derivatives."""
    lengths, gains = site.measure(scan)
    steps = lengths[:, :, None] / np.array([1, SCAN_RATIO])
    rounding = 10 * site.measure(noise)[:, None] / steps[:, :, 1]

    def contradicts(differences: NDArray, computed: NDArray, margin: NDArray) -> NDArray:
        error, doubt = abs(differences[:, :, 1] - computed), abs(differences[:, :, 1] - differences[:, :, 0])
        return error > 10 * doubt + margin

    curvature = site.maxima.jet.diagonal
    slope_margin = rounding + _SLOPE_ERROR * (abs(site.maxima.gradient) + 1 / site.measure(geometry).units)
    suspects = contradicts((gains * SIDES).sum(axis=3) / (2 * steps), site.maxima.gradient, slope_margin)
    curvature_margin = rounding / steps[:, :, 1] + _CURVATURE_ERROR * abs(curvature)
    suspects |= contradicts(gains.sum(axis=3) / steps**2, curvature, curvature_margin)
    suspects &= ~site.task.void.any(axis=1, keepdims=True)  # near a limit that is held, digits are lost
    return Ruling(suspects.any(axis=1), Status.BAD_DERIVATIVE, suspects, detail=Detail.WRONG_DERIVATIVE)
