"""The step that maximises a quadratic model within a radius and a box."""

from typing import NamedTuple

import numpy as np

from jaxlik._solver.arrays import Array, cholesky, solve_lower, while_loop, xp

_LEAST_DAMPING = 1e-14
_MOST_TRIES = 30.0


class Quadratic(NamedTuple):
    gradient: Array
    curvature: Array  # minus the Hessian

    def gain(self, step: Array) -> Array:
        return step @ (self.gradient - 0.5 * (self.curvature @ step))

    def scaled(self, units: Array) -> "Quadratic":
        return Quadratic(self.gradient * units, self.curvature * (units[:, None] * units[None, :]))


def factor(curvature: Array, held: Array, damping: Array = 0.0) -> Array:
    """The Cholesky factor with the held coordinates set apart. It holds NaN if there is none."""
    identity = np.eye(held.shape[-1])
    return cholesky(xp.where(held[..., :, None] | held[..., None, :], identity, curvature + damping * identity))


def whiten(root: Array, columns: Array) -> Array:
    return solve_lower(root, columns)


def whiten_both(root: Array, vector: Array, columns: Array) -> tuple[Array, Array]:
    """In one solve. Under the user's `vmap`, two at once can hang XLA, as `_trace/lapack.py` explains."""
    both = whiten(root, xp.append(vector[:, None], columns, 1))
    return both[:, 0], both[:, 1:]


def unwhiten(root: Array, columns: Array) -> Array:
    return solve_lower(root, columns, transposed=True)


def constrained_step(model: Quadratic, metric: Array, radius: Array, low: Array, high: Array) -> Array:
    inert = (model.gradient == 0) & (xp.diagonal(model.curvature) == 0)
    units = 1 / xp.sqrt(xp.where(inert, 1.0, metric))
    model, floor, ceiling = model.scaled(units), low / units, high / units
    target, damping = _damped_step(model, inert, radius)
    step = _bent_into_box(model, inert, damping, target, floor, ceiling)
    return xp.where(step <= floor, low, xp.where(step >= ceiling, high, step * units))


class _Bracket(NamedTuple):
    damping: Array
    too_little: Array
    enough: Array
    radius: Array
    step: Array  # with enough damping
    tries_left: Array


def _damped_step(model: Quadratic, held: Array, radius: Array) -> tuple[Array, Array]:
    """Newton's step if it is uphill and short enough, else one damped to about the radius (Moré and Sorensen)."""
    slope = xp.sqrt(model.gradient @ model.gradient)

    def refine(old: _Bracket) -> _Bracket:
        root = factor(model.curvature, held, old.damping)
        step = unwhiten(root, whiten(root, model.gradient))
        length, pull = xp.sqrt(step @ step), whiten(root, step)
        # Without a maximum to aim at, an unlimited radius becomes the length of the gradient.
        radius = xp.where(xp.isfinite(length) | xp.isfinite(old.radius), old.radius, xp.maximum(slope, 1.0))
        fits = length <= 1.25 * radius
        too_little, enough = (xp.where(fits, old.too_little, old.damping), xp.where(fits, old.damping, old.enough))
        ceiling = xp.minimum(enough, slope / radius + xp.abs(model.curvature).sum())
        guess = old.damping + length * length / (pull @ pull) * (length / radius - 1)
        damping = xp.where((guess > too_little) & (guess < enough), guess, xp.sqrt(too_little * ceiling))
        done = fits & (length > 0.75 * radius) | ~(enough > 1.5 * too_little) | ~(damping > too_little * 1.001)
        return _Bracket(
            damping, too_little, enough, radius, xp.where(fits, step, old.step), ~done * (old.tries_left - 1)
        )

    least = np.float64(_LEAST_DAMPING)
    start = _Bracket(
        least, least, least + np.inf, radius, xp.zeros_like(model.gradient), xp.isfinite(slope) * _MOST_TRIES
    )
    end = while_loop(lambda bracket: bracket.tries_left > 0, refine, start)
    return end.step, end.enough


def _bent_into_box(model: Quadratic, held: Array, damping: Array, target: Array, low: Array, high: Array) -> Array:
    """Walk towards the target. At each wall, pin that coordinate and aim again with the others."""

    def outside(state: tuple[Array, Array, Array]) -> Array:
        return (((state[1] < low) | (state[1] > high)) & ~state[2]).any()

    def bend(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        here, target, pinned = state
        wall = xp.clip(target, low, high)
        fractions = xp.where((wall != target) & ~pinned, (wall - here) / (target - here), 2.0)
        hit = ~(fractions > fractions.min())
        here, pinned = xp.where(hit, wall, here + fractions.min() * (target - here)), pinned | hit
        pull = xp.where(pinned, 0.0, model.gradient - model.curvature @ here - damping * here)
        root = factor(model.curvature, pinned, damping)
        return here, here + unwhiten(root, whiten(root, pull)), pinned

    return while_loop(outside, bend, (xp.zeros_like(target), target, held))[1]
