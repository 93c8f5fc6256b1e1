"""Where extra starts go. They depend on a series' own start and first fit, and on the seed."""

import numpy as np
from numpy.typing import NDArray

from jaxlik._status import LAST_CONVERGED, Status
from jaxlik._verdict.site import Site, best_of

_CANDIDATES = 48  # for each screened start


def even_shares(count: int, size: int, seed: int) -> NDArray:
    """Points in the unit cube: of several Latin hypercubes, the one whose closest two lie furthest apart."""
    random = np.random.default_rng(seed)
    strata = random.permuted(np.tile(np.arange(count)[:, None], (64 if count <= 40 else 1, 1, size)), axis=1)
    designs = (strata + random.uniform(0.25, 0.75, strata.shape)) / count
    if len(designs) == 1:
        return designs[0]
    distances = ((designs[:, :, None] - designs[:, None]) ** 2).sum(axis=3) + size * np.eye(count)
    return designs[distances.min(axis=(1, 2)).argmax()]


def extra_starts(site: Site, count: int, seed: int) -> NDArray:
    """Of shape (series, count, coordinates). A quarter are screened, for narrow peaks, unless the first fit
    reached a bound: then the rivals tend to be broad and on other bounds, where an even spread does better.
    """
    screened = [_screened(site, seed + 1 + i) for i in range((count + 1) // 4)]
    mixed = np.concatenate([_even(site, count - len(screened), seed), *screened], axis=1)
    points = np.where((site.outcome.status == Status.ON_BOUND)[:, None, None], _even(site, count, seed), mixed)
    return np.where(site.task.fixed[:, None], site.task.start[:, None], points)


def _even(site: Site, count: int, seed: int) -> NDArray:
    space, outcome, shares = site.space, site.outcome, even_shares(count, site.space.size, seed)
    found = (outcome.status <= LAST_CONVERGED)[:, None, None]
    centre = np.where(found & (site.point != space.anchor)[:, None], site.point[:, None], site.task.start[:, None])
    # What one observation leaves open is a coordinate's natural range.
    one_row = np.sqrt(site.task.nobs[:, None] / abs(outcome.jet.diagonal))[:, None]
    # A weakly determined coordinate tends to have its maxima on its bounds; a sharp one, anywhere.
    width, reached = space.upper - space.lower, (outcome.status == Status.ON_BOUND)[:, None, None]
    towards_edges = np.sin(np.sin(shares * np.pi / 2) ** 2 * np.pi / 2) ** 2
    across = space.lower + width * np.where(reached | (one_row > 0.2 * width), towards_edges, shares)
    scaled = space.anchor + (centre - space.anchor) * np.exp(2 * (2 * shares - 1))
    own = np.where(centre == 0, 1, abs(centre))
    reach = np.where(found & np.isfinite(one_row), one_row, own) * np.resize([2, 8, 0], count)[:, None]
    shifted = centre + np.where(reach > 0, reach, own) * (2 * shares - 1)  # every third by its own size
    return np.where(space.boxed, across, np.where(space.one_sided, scaled, shifted))


def _screened(site: Site, seed: int) -> NDArray:
    """The highest of many points, near the user's start and far from it. A value costs far less than a fit."""
    space, start = site.space, site.task.start[:, None]
    moves = (2 * even_shares(_CANDIDATES, space.size, seed) - 1) * np.resize([1, 0.3], _CANDIDATES)[:, None]
    points = np.where(space.boxed, start + moves * (space.upper - space.lower), around(site, start, moves))
    points = np.where(site.task.fixed[:, None], start, site.inside(points))
    return best_of(points, site.values(points))[0][:, None]


def around(site: Site, centres: NDArray, moves: NDArray) -> NDArray:
    """Moves from -1 to 1 change a coordinate by up to a factor of 2, or from 0 by up to 1."""
    anchor = site.space.anchor
    return site.inside(np.where(centres == anchor, anchor + moves, anchor + (centres - anchor) * 2.0**moves))
