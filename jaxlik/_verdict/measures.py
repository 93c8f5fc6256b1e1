"""Measurements of the surface around a point, which several diagnoses share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._solver.conclude import firmly_pressed
from jaxlik._solver.members import take
from jaxlik._verdict.site import Site

_LEAST_EIGENVALUE, _SINGULAR = 1e-13, 1e-12
_LEAST_TOLERANCE = 1e-6
_STATIONARY, _STATIONARY_SIZES = 3e-6, (100, 1000)  # a decrement, as a share of the log-likelihood within these sizes
_PROBES = (1e-2, 1e-3, 1e-4, 1e-5)  # in standard errors, longest first
_AGREEMENT = 0.2  # the relative error within which a drop is the one that the Hessian predicts
SIDES = np.array([-1.0, 1.0])
SCAN_RATIO = 8
NARROW = 1e-4  # the least eigenvalue of the scaled information in a narrow valley


def noise(site: Site) -> NDArray:
    """How far the log-likelihood strays from its slope over steps that are too short to matter."""
    gradient, curvature = site.maxima.gradient, abs(site.maxima.jet.diagonal)
    lengths = np.fmin(1e-9 * abs(site.point), np.fmin(1e-9 / abs(gradient), 1e-7 * curvature**-0.5))
    lengths = np.maximum(lengths, 3 * np.spacing(abs(site.point))) * site.movable
    pattern = np.cos(np.arange(1, 7)[:, None] * (2.2 + np.arange(site.space.size)))
    steps = site.inside(site.point[:, None] + lengths[:, None] * pattern) - site.point[:, None]
    strays = abs(site.gains(steps) - np.nansum(steps * gradient[:, None], axis=2))
    return np.where(np.isfinite(strays), strays, 0).max(axis=1) + 4 * np.spacing(abs(site.maxima.loglik))


def tolerance(site: Site) -> NDArray:
    """A difference in log-likelihood that is neither negligible nor noise."""
    return _LEAST_TOLERANCE + 10 * site.measure(noise)


class Geometry(NamedTuple):
    """What the gradient and the Hessian say. Flat and upward directions count as slightly downward."""

    free: NDArray
    units: NDArray  # each coordinate's standard error if the others were known
    least: NDArray  # the least eigenvalue of the information in these units
    weakest: NDArray  # its eigenvector
    flattest: NDArray  # the least in size
    level: NDArray  # how many are 0
    covariance: NDArray
    step: NDArray  # Newton's
    decrement: NDArray


def geometry(site: Site) -> Geometry:
    maxima, identity = site.maxima, np.eye(site.space.size)
    curvature = abs(maxima.jet.diagonal)
    free = site.movable & ~firmly_pressed(site.space, site.point, maxima.jet)
    units = np.where(curvature > 0, curvature**-0.5, np.where(site.point == 0, 1.0, abs(site.point)))
    both = free[:, :, None] & free[:, None, :]
    scaled = np.where(both, -maxima.hessian * units[:, :, None] * units[:, None, :], identity)
    values, vectors = np.linalg.eigh(np.clip(np.nan_to_num(scaled), -1e100, 1e100))
    vectors = vectors * (units * free)[:, :, None]
    covariance = vectors / np.maximum(abs(values), _LEAST_EIGENVALUE)[:, None] @ vectors.swapaxes(1, 2)
    gradient = np.where(free, maxima.gradient, 0)
    step = (covariance * gradient[:, None]).sum(axis=2)
    flattest, level = abs(values).min(axis=1), (abs(values) < _SINGULAR).sum(axis=1)
    decrement = abs((gradient * step).sum(axis=1))
    return Geometry(free, units, values[:, 0], vectors[:, :, 0], flattest, level, covariance, step, decrement)


def level_at_start(site: Site) -> NDArray:
    """In how many directions the Hessian is singular from the outset, as it is for collinear columns."""
    outset = take(site.refit(site.task.start[:, None], budget=0), (slice(None), 0))
    return Site(site.engine, site.series, site.task, outset).measure(geometry).level


def is_stationary(site: Site) -> NDArray:
    limit = _STATIONARY * abs(site.maxima.loglik).clip(*_STATIONARY_SIZES) + 100 * site.measure(noise)
    return site.measure(geometry).decrement < limit


def room(site: Site, steps: NDArray) -> NDArray:
    """The fraction of each step, of shape (members, ..., coordinates), that keeps clear of the bounds."""
    point = site.point[(slice(None), *[None] * (steps.ndim - 2))]
    ahead = np.where(steps > 0, site.space.upper - point, point - site.space.lower)
    return np.where((steps != 0) & (ahead > 0), 0.9 * ahead / abs(steps), 1).min(axis=-1).clip(max=1)


class Scan(NamedTuple):
    """Short steps along each coordinate. `gains` has axes (members, coordinate, long or short, side)."""

    lengths: NDArray  # of the long steps
    gains: NDArray


def scan(site: Site) -> Scan:
    shape, point = site.measure(geometry), site.point
    size = np.maximum(1e-3, 100 * site.measure(noise) ** 0.5 * is_stationary(site))[:, None]
    lengths = np.maximum(size * np.minimum(shape.units, 1 / abs(site.maxima.gradient)), 1e3 * np.spacing(abs(point)))
    lengths = np.minimum(lengths, 0.5 * np.minimum(site.space.upper - point, point - site.space.lower))
    offsets = lengths[:, :, None, None] * np.array([1, 1 / SCAN_RATIO])[:, None] * SIDES
    steps = offsets[..., None] * np.eye(site.space.size)[:, None, None]
    return Scan(lengths, site.gains(steps, (shape.free & (lengths > 0))[:, :, None, None]))


def irregular(site: Site) -> NDArray:
    """The coordinates along whose profile the values do not fall as their standard error says.

    The test must reach well beyond Newton's remaining step, or any smooth slope would pass it.
    """
    shape, rounding = site.measure(geometry), site.measure(noise)
    stationary = is_stationary(site)[:, None, None]
    errors = np.sqrt(np.diagonal(shape.covariance, axis1=1, axis2=2))
    tangents = np.nan_to_num(shape.covariance / errors[:, :, None])[:, :, None] * SIDES[:, None]
    slopes = (tangents * np.where(shape.free, site.maxima.gradient, 0)[:, None, None]).sum(axis=-1)
    shortest = np.maximum(4 * np.sqrt(shape.decrement), 10 * np.sqrt(rounding))[:, None, None]
    longest, doubted = room(site, tangents), shape.free.copy()
    for size in _PROBES:
        lengths = np.minimum(np.maximum(size, shortest), longest)
        steps = lengths[..., None] * tangents
        feasible = (site.inside(site.point[:, None, None] + steps) == site.point[:, None, None] + steps).all(axis=-1)
        tried = doubted[:, :, None] & feasible & (lengths >= shortest) & ((size == _PROBES[0]) | (10 * size > shortest))
        drops = lengths * slopes - site.gains(steps, tried & stationary)
        agrees = abs(drops / (0.5 * lengths**2) - 1) < _AGREEMENT
        doubted &= ~(tried.any(axis=2) & (agrees | ~tried).all(axis=2))
    return doubted
