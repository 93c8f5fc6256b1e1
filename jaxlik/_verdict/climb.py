"""Maximises from values alone, where derivatives mislead: along a cliff, or over kinks.

This is an evolution strategy that adapts its sampling shape (xNES; Glasmachers and others, 2010).
Each generation is one batch, and every member draws the same numbers.
"""

import numpy as np
from numpy.typing import NDArray

from jaxlik._verdict.measures import geometry, noise
from jaxlik._verdict.site import Site, best_of

_MOST_MEMBERS = 2048  # at a time, to bound the memory of their samples


def climb(site: Site) -> tuple[NDArray, NDArray]:
    """The highest point found for each member, and how much higher it is."""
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
