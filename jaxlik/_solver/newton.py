"""A projected trust-region Newton method, as a state machine that asks for one pass per iteration.

A back end evaluates the `Jet` at `search.trial` and calls `advance`, while `search.running`.
Nothing here has units: lengths are measured by the curvature, and progress in log-likelihood.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik._params.space import Space
from jaxlik._solver.step import Quadratic, constrained_step

_CONVERGED = 1e-12  # a predicted gain that puts the maximum within 1e-6 standard errors
_SMALL = 1e-7  # a predicted gain that is only worth pursuing while it shrinks fast
_FIRST_REACH = 2.0


class Jet(NamedTuple):
    value: Array
    gradient: Array
    hessian: Array


class Search(NamedTuple):
    point: Array  # the best so far
    jet: Jet  # at `point`
    trial: Array  # where to evaluate next
    step: Array  # towards `trial`, before scales are moved by factors
    predicted: Array  # the gain at `trial`
    radius: Array
    metric: Array  # the recent curvature along each coordinate
    reach: Array  # the largest change in the logarithm of a scale
    sinking: Array  # for how many steps each scale has been heading for its bound
    refusals: Array  # trial points refused in a row
    passes: Array
    running: Array


def begin(start: Array) -> Search:
    zeros, zero = jnp.zeros_like(start), jnp.zeros(())
    jet = Jet(zero - jnp.inf, zeros, jnp.zeros(start.shape * 2))
    return Search(
        start,
        jet,
        start,
        zeros,
        zero,
        zero + jnp.inf,
        zeros,
        zero + _FIRST_REACH,
        zeros,
        zero,
        zero,
        zero == 0,
    )


def maximise(
    space: Space, evaluate: Callable[[Array], Jet], search: Search, fixed: Array, budget: Array
) -> Search:
    return lax.while_loop(
        lambda s: s.running, lambda s: advance(space, s, evaluate(s.trial), fixed, budget), search
    )


def without(jet: Jet, held: Array) -> Jet:
    """The jet with zeros for the held coordinates, whose derivatives need not even be finite."""
    either = held[:, None] | held[None, :]
    return Jet(jet.value, jnp.where(held, 0.0, jet.gradient), jnp.where(either, 0.0, jet.hessian))


def is_finite(jet: Jet) -> Array:
    return jnp.isfinite(jet.value + jet.gradient.sum() + jet.hessian.sum())


def pressed(space: Space, point: Array, gradient: Array) -> Array:
    """The coordinates that the gradient pushes against their bound."""
    return (point <= space.lower) & (gradient < 0) | (point >= space.upper) & (gradient > 0)


def advance(space: Space, search: Search, new: Jet, fixed: Array, budget: Array) -> Search:
    """Accept or refuse the trial point, and propose the next."""
    new = without(new, fixed)
    first, gain = search.passes == 0, new.value - search.jet.value
    rounding = 1e-13 * jnp.abs(new.value)
    accepted = first | is_finite(new) & (gain > jnp.where(search.predicted < _SMALL, -_SMALL, -rounding))
    point, jet = jax.tree.map(
        lambda a, b: jnp.where(accepted, a, b), (search.trial, new), (search.point, search.jet)
    )
    landing = (space.one_sided & (search.trial == space.anchor) & (search.sinking > 0)).any()
    agreement = jnp.where(accepted, (gain + rounding) / search.predicted, -1.0)
    refusals = jnp.where(accepted, 0.0, search.refusals + ~landing)

    model, gap, by_factor = _local_model(space, point, jet, fixed)
    metric = _metric(model, jnp.where(accepted, 0.25, 1.0) * search.metric * ~by_factor)
    radius = _radius(search, metric, agreement, refusals)
    radius = jnp.where(first | landing & ~accepted, search.radius, radius)
    stretched = (by_factor & (jnp.abs(search.step) > 0.9 * search.reach * jnp.abs(gap))).any()
    reach = jnp.where(accepted & (agreement > 0.5), search.reach * (1 + stretched), _FIRST_REACH)

    limit = jnp.minimum(reach, 30.0) * jnp.abs(gap)
    low, high = (
        jnp.where(by_factor, -limit, space.lower - point),
        jnp.where(by_factor, limit, space.upper - point),
    )
    step = constrained_step(model, metric, radius, low, high)
    predicted = model.gain(step)

    # A scale whose maximum is on its bound would only halve for ever, so now and then try the bound itself.
    ratio = step / jnp.where(by_factor, gap, 1.0)
    sinking = jnp.where(by_factor & (ratio < -0.4) & (ratio > -1.5), search.sinking + 1, 0.0)
    lands = (sinking == 2) | (sinking == 6) | (sinking == 12)
    scaled = jnp.where(lands, space.anchor, space.anchor + gap * jnp.exp(ratio))
    shifted = jnp.where(step <= low, space.lower, jnp.where(step >= high, space.upper, point + step))
    trial = jnp.clip(jnp.where(by_factor, scaled, shifted), space.lower, space.upper)

    slowing = (
        (predicted < _SMALL) & (search.predicted < _SMALL) & (predicted > 0.1 * search.predicted) & ~first
    )
    finished = ~(predicted > _CONVERGED) | slowing | (trial == point).all() | ~is_finite(jet)
    passes = search.passes + 1
    running = ~finished & (passes <= budget)
    return Search(
        point, jet, trial, step, predicted, radius, metric, reach, sinking, refusals, passes, running
    )


def _local_model(space: Space, point: Array, jet: Jet, fixed: Array) -> tuple[Quadratic, Array, Array]:
    """The quadratic model, in which scales move by factors: it is Newton's model in their logarithms."""
    held = fixed | space.idle(point) | pressed(space, point, jet.gradient)
    _, gradient, hessian = without(jet, held)
    gap = point - space.anchor
    bend = gradient / jnp.where(gap == 0, 1.0, gap)
    by_factor = space.one_sided & ~held & (gap != 0) & (bend < 0.5 * jnp.abs(jnp.diagonal(hessian)))
    curvature = -hessian - jnp.where(np.eye(space.size, dtype=bool), jnp.where(by_factor, bend, 0.0), 0.0)
    return Quadratic(gradient, curvature), gap, by_factor


def _metric(model: Quadratic, remembered: Array) -> Array:
    curvature = jnp.maximum(jnp.abs(jnp.diagonal(model.curvature)), remembered)
    return jnp.where(curvature > 0, curvature, model.gradient**2)


def _radius(search: Search, metric: Array, agreement: Array, refusals: Array) -> Array:
    """Relative to the last step, as the new metric measures it."""
    length = jnp.sqrt((metric * search.step**2).sum())
    shrunk = jnp.where(refusals > 2, 0.05, jnp.where(refusals > 0, 0.25, 0.5)) * length
    return jnp.where(
        agreement > 0.75,
        jnp.maximum(search.radius, 4 * length),
        jnp.where(agreement > 0.25, 1.5 * length, shrunk),
    )
