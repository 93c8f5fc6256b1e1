"""The step that maximises a quadratic model within a radius and a box."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_LEAST_DAMPING = 1e-14
_MOST_TRIES = 30.0


class Quadratic(NamedTuple):
    gradient: Array
    curvature: Array  # minus the Hessian

    def gain(self, step: Array) -> Array:
        return step @ (self.gradient - 0.5 * (self.curvature @ step))

    def scaled(self, units: Array) -> "Quadratic":
        return Quadratic(self.gradient * units, self.curvature * (units[:, None] * units[None, :]))


def factor(curvature: Array, held: Array, damping: Array | float = 0.0) -> Array:
    """The Cholesky factor with the held coordinates set apart. It holds NaN if there is none."""
    identity = np.eye(len(held))
    matrix = jnp.where(held[:, None] | held[None, :], identity, curvature + damping * identity)
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


def whiten(root: Array, columns: Array) -> Array:
    return lax.linalg.triangular_solve(root, columns, left_side=True, lower=True)


def unwhiten(root: Array, columns: Array | np.ndarray) -> Array:
    return lax.linalg.triangular_solve(root, columns, left_side=True, lower=True, transpose_a=True)


def constrained_step(model: Quadratic, metric: Array, radius: Array, low: Array, high: Array) -> Array:
    inert = (model.gradient == 0) & (jnp.diagonal(model.curvature) == 0)
    units = lax.rsqrt(jnp.where(inert, 1.0, metric))
    model, floor, ceiling = model.scaled(units), low / units, high / units
    target, damping = _damped_step(model, inert, radius)
    step = _bent_into_box(model, inert, damping, target, floor, ceiling)
    return jnp.where(step <= floor, low, jnp.where(step >= ceiling, high, step * units))


class _Bracket(NamedTuple):
    damping: Array
    too_little: Array
    enough: Array
    radius: Array
    step: Array  # with enough damping
    tries_left: Array


def _damped_step(model: Quadratic, held: Array, radius: Array) -> tuple[Array, Array]:
    """Newton's step if it is uphill and short enough, else one damped to about the radius (Moré and Sorensen)."""
    slope = jnp.sqrt(model.gradient @ model.gradient)

    def refine(old: _Bracket) -> _Bracket:
        root = factor(model.curvature, held, old.damping)
        step = unwhiten(root, whiten(root, model.gradient))
        length, pull = jnp.sqrt(step @ step), whiten(root, step)
        # Without a maximum to aim at, an unlimited radius becomes the length of the gradient.
        radius = jnp.where(jnp.isfinite(length) | jnp.isfinite(old.radius), old.radius, jnp.maximum(slope, 1.0))
        fits = length <= 1.25 * radius
        too_little, enough = (jnp.where(fits, old.too_little, old.damping), jnp.where(fits, old.damping, old.enough))
        ceiling = jnp.minimum(enough, slope / radius + jnp.abs(model.curvature).sum())
        guess = old.damping + length * length / (pull @ pull) * (length / radius - 1)
        damping = jnp.where((guess > too_little) & (guess < enough), guess, jnp.sqrt(too_little * ceiling))
        done = fits & (length > 0.75 * radius) | ~(enough > 1.5 * too_little) | ~(damping > too_little * 1.001)
        return _Bracket(
            damping, too_little, enough, radius, jnp.where(fits, step, old.step), ~done * (old.tries_left - 1)
        )

    least = jnp.asarray(_LEAST_DAMPING)
    start = _Bracket(
        least, least, least + jnp.inf, radius, jnp.zeros_like(model.gradient), jnp.isfinite(slope) * _MOST_TRIES
    )
    end = lax.while_loop(lambda bracket: bracket.tries_left > 0, refine, start)
    return end.step, end.enough


def _bent_into_box(model: Quadratic, held: Array, damping: Array, target: Array, low: Array, high: Array) -> Array:
    """Walk towards the target. At each wall, pin that coordinate and aim again with the others."""

    def outside(state: tuple[Array, Array, Array]) -> Array:
        return (((state[1] < low) | (state[1] > high)) & ~state[2]).any()

    def bend(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        here, target, pinned = state
        wall = jnp.clip(target, low, high)
        fractions = jnp.where((wall != target) & ~pinned, (wall - here) / (target - here), 2.0)
        hit = ~(fractions > fractions.min())
        here, pinned = jnp.where(hit, wall, here + fractions.min() * (target - here)), pinned | hit
        pull = jnp.where(pinned, 0.0, model.gradient - model.curvature @ here - damping * here)
        root = factor(model.curvature, pinned, damping)
        return here, here + unwhiten(root, whiten(root, pull)), pinned

    return lax.while_loop(outside, bend, (jnp.zeros_like(target), target, held))[1]
