"""Other values that the parameters may well have, so that a forecast can allow for the error of the estimates.

In a long series the covariance says enough. In a short one it does not: a smoothing weight often ends on its bound with
no standard error, and the estimates are biased towards less persistence. There the parameters of the dynamics get a
posterior distribution, by importance sampling, in which the others are integrated out by Laplace's approximation.
Either way, a centre and two points on each axis stand for the whole distribution.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import chunks
from jaxlik._inference.covariance import inverse, of_coordinates, open_directions
from jaxlik._inference.uncertainty import Uncertainty
from jaxlik._params.space import Space
from jaxlik._search.starts import even_shares
from jaxlik._solver.maxima import Maxima
from jaxlik._verdict.site import Site

_SHORT = 100  # rows for each parameter of the dynamics, from which the covariance serves
_NODES = (12, 24, 40, 64)  # by the number of those parameters
_ITERATIONS = 12  # at each node, where the rest of the model is linear or nearly so
_ENTRIES_AT_ONCE = 2**20
_CORRELATION_POWER, _WEIGHT_POWER, _VARIANCE_POWER = 0.7, 0.5, 0.2  # see `_powers`


class Neighbours(NamedTuple):
    """Arrays with a leading series axis."""

    points: NDArray  # the centre, then a standard deviation ahead along each axis, then one back along each
    is_open: NDArray  # for each axis, whether it is instead a direction that the data leave open
    df: NDArray  # of the scale of the errors


def neighbours(peak: Site, uncertainty: Uncertainty, dynamics: NDArray) -> Neighbours:
    space, maxima, task = peak.space, peak.maxima, peak.task
    outer = dynamics & ~task.fixed
    outer &= (task.nobs < _SHORT * outer.sum(axis=1))[:, None]
    short, nodes = np.flatnonzero(outer.any(axis=1)), _NODES[min(dynamics.sum(), len(_NODES)) - 1]
    with np.errstate(all="ignore"):
        cov = of_coordinates(peak.engine, peak.series, maxima, uncertainty).matrix
        points = _around(maxima.point, _root(cov))
        for some in (short[part] for part in chunks(0 * short + nodes * space.size**2, _ENTRIES_AT_ONCE)):
            found = _Posterior(peak[some], outer[some]).points(cov[some], nodes)
            points[some] = np.where(np.isfinite(found).all(axis=(1, 2), keepdims=True), found, points[some])
        freedom = open_directions(peak.engine, peak.series, maxima, task.fixed | outer)
    is_open, centres = np.asarray(freedom.any(axis=1)), points[:, 0]
    along_open = _around(centres, (freedom * np.maximum(abs(centres), 1)[:, None] / 2).swapaxes(1, 2))
    points[:, 1:] = np.where(np.tile(is_open, 2)[..., None], along_open[:, 1:], points[:, 1:])
    # A variance must stay above 0, so no step goes all the way to a bound.
    points = np.clip(points, *(0.999 * bound + 0.001 * centres[:, None] for bound in (space.lower, space.upper)))
    return Neighbours(points, is_open, np.maximum(task.nobs - (maxima.k - 1) + outer.sum(axis=1), 1))


def _around(centres: NDArray, steps: NDArray) -> NDArray:
    return centres[:, None] + np.concatenate([np.zeros_like(steps[:, :1]), steps, -steps], axis=1)


def _root(cov: NDArray) -> NDArray:
    """Steps, as rows, whose outer products add up to the covariance. That of a held coordinate is zero."""
    units = np.sqrt(cov.diagonal(0, 1, 2))
    values, vectors = np.linalg.eigh(np.nan_to_num(cov / (units[:, :, None] * units[:, None]), posinf=0, neginf=0))
    return (vectors * np.sqrt(values.clip(min=0))[:, None]) @ vectors.swapaxes(1, 2) * units[:, None]


class _Posterior:
    """The posterior of the `outer` coordinates, which are handled on the scale on which their prior is flat."""

    def __init__(self, peak: Site, outer: NDArray) -> None:
        self._peak, self._space, self._outer = peak, peak.space, outer
        self._held, self._columns = peak.maxima.fixed | outer, np.flatnonzero(outer.any(axis=0))

    def points(self, cov: NDArray, nodes: int) -> NDArray:
        """On an outer axis the other coordinates follow their maximum, and on the rest the outer ones stay."""
        mean, spread = self._moments(cov, nodes)
        size, columns = self._space.size, self._columns
        found = self._maxima(_around(mean, _root(spread)[:, columns]))
        points = _around(found.point[:, 0], _root(inverse(-found.hessian[:, 0], self._held)))
        axes, is_outer = 1 + np.r_[columns, size + columns], np.tile(self._outer[:, columns], 2)
        points[:, axes] = np.where(is_outer[..., None], found.point[:, 1:], points[:, axes])
        return points

    def _maxima(self, flat: NDArray) -> Maxima:
        """The maxima over the other coordinates, at values of shape (series, nodes, coordinates)."""
        starts = np.where(self._outer[:, None], _from_flat(self._space, flat), self._peak.point[:, None])
        return self._peak.refit(starts, self._held, _ITERATIONS)

    def _moments(self, cov: NDArray, nodes: int) -> tuple[NDArray, NDArray]:
        space, held = self._space, np.repeat(self._held, nodes, axis=0)
        flat, log_weights = self._proposals(cov, nodes)
        found = self._maxima(flat)
        hessian = found.hessian.reshape(len(held), space.size, -1)
        information = np.where(held[:, None] | held[..., None], np.eye(space.size), -hessian)
        signs, volumes = np.linalg.slogdet(np.nan_to_num(information))
        # The prior of a scale is flat in its logarithm.
        is_scale = space.one_sided & ~self._held[:, None]
        scales = np.where(is_scale, np.log(abs(found.point - space.anchor)), 0).sum(axis=2)
        log_weights += found.loglik - np.where(signs > 0, volumes / 2, np.inf).reshape(-1, nodes) - scales
        log_weights[~np.isfinite(log_weights)] = -np.inf
        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        mean = np.einsum("sn,snk->sk", weights, flat)
        return mean, np.einsum("sn,snk,snl->skl", weights, flat - mean[:, None], flat - mean[:, None])

    def _proposals(self, cov: NDArray, nodes: int) -> tuple[NDArray, NDArray]:
        """Nodes from Cauchy distributions around the estimates, and minus their log density."""
        space, maxima = self._space, self._peak.maxima
        by_slope = 1 / np.maximum(abs(maxima.gradient), np.sqrt(abs(maxima.jet.diagonal)))
        least = np.where(space.boxed, space.upper - space.lower, 0) / self._peak.task.nobs[:, None]
        errors = np.fmax(np.fmax(np.sqrt(cov.diagonal(0, 1, 2)), by_slope), least)
        centre, behind, ahead = (_to_flat(space, maxima.point + side * errors) for side in (0, -1, 1))
        scale = np.maximum(abs(ahead - centre), abs(centre - behind))
        low, high = (np.arctan((end - centre) / scale)[:, None] for end in (0.0, np.where(space.boxed, 1.0, np.inf)))
        shares = np.zeros((nodes, space.size))
        shares[:, self._columns] = even_shares(nodes, len(self._columns), 0)
        distances = np.where(self._outer[:, None], np.tan(low + (high - low) * shares), 0.0)
        flat = np.where(self._outer[:, None], centre[:, None] + scale[:, None] * distances, 0.0)
        return flat, np.log1p(distances**2).sum(axis=2)


def _powers(space: Space) -> NDArray:
    """The prior is flat in the distance from a bound, to this power. Between two it is that distance's share.

    So it leans towards the bounds, where the data say least, by as much as gave the best simulated coverage.
    """
    return np.where(space.boxed, np.where(space.lower < 0, _CORRELATION_POWER, _WEIGHT_POWER), _VARIANCE_POWER)


def _to_flat(space: Space, points: NDArray) -> NDArray:
    points, powers = np.clip(points, space.lower, space.upper), _powers(space)
    above, below = (points - space.lower) ** powers, (space.upper - points) ** powers
    return np.where(space.boxed, above / (above + below), np.minimum(above, below))


def _from_flat(space: Space, flat: NDArray) -> NDArray:
    flat, powers = np.clip(flat, 0.01 * space.boxed, np.where(space.boxed, 0.99, np.inf)), _powers(space)
    above, below = flat ** (1 / powers), (1 - flat) ** (1 / powers)
    between = space.lower + (space.upper - space.lower) * above / (above + below)
    return np.where(space.boxed, between, np.where(space.lower > -np.inf, space.lower + above, space.upper - above))
