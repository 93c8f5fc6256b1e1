"""Runs any optax optimiser in a compiled loop, until the maximum is within Newton's reach."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik._params.space import Space
from jaxlik._solver import newton
from jaxlik._solver.newton import Jet, Search
from jaxlik._solver.task import Optimizer, Task

_STEPS_PER_CHECK = 10
_HANDOVER = 1e-3  # the gain in log-likelihood that is left to Newton, who lands on bounds and gives the digits
_PATIENCE = 100  # steps without progress, after which a gain of up to _STALLED_HANDOVER is left too
_STALLED_HANDOVER = 0.5


class _State(NamedTuple):
    free: Array
    inner: object  # the optimiser's own
    best: Array
    best_loss: Array
    improved_at: Array
    steps: Array


class _Unconstrained:
    """Maps all of space into the box, by logarithms and logits."""

    def __init__(self, space: Space) -> None:
        self._two_sided = space.boxed
        self._one_sided = space.one_sided
        self._origin = np.where(self._two_sided, space.lower, space.anchor)
        self._extent = np.where(self._two_sided, space.upper - space.lower, np.where(space.upper < np.inf, -1, 1))

    def inside(self, free: Array) -> Array:
        share = jnp.where(self._two_sided, jax.nn.sigmoid(free), jnp.exp(jnp.where(self._one_sided, free, 0.0)))
        return jnp.where(self._two_sided | self._one_sided, self._origin + self._extent * share, free)

    def free(self, point: Array) -> Array:
        share = (point - self._origin) / self._extent
        logit = jax.scipy.special.logit(jnp.clip(share, 1e-3, 1 - 1e-3))
        return jnp.where(
            self._two_sided, logit, jnp.where(self._one_sided, jnp.log(jnp.where(share > 0, share, 1e-3)), point)
        )


def maximise(
    space: Space,
    optimizer: Optimizer,
    evaluate: Callable[[Array], Jet],
    slope: Callable[[Array], tuple[Array, Array]],
    task: Task,
) -> Search:
    """`slope` gives the log-likelihood and its gradient."""
    import optax  # slow to import, and whoever passes an optimiser already has

    rule, box = optax.with_extra_args_support(optimizer), _Unconstrained(space)

    @jax.custom_jvp
    def total(point: Array) -> Array:
        return slope(point)[0]

    @total.defjvp
    def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value, gradient = slope(*primals)
        return value, jnp.where(task.fixed, 0.0, gradient) @ tangents[0]

    def point_of(free: Array) -> Array:
        return jnp.where(task.fixed, task.start, box.inside(free))

    def loss(free: Array) -> Array:
        return -total(point_of(free)) / task.nobs  # per observation, so that learning rates carry over

    def step(state: _State) -> _State:
        value, gradient = jax.value_and_grad(loss)(state.free)
        update, inner = rule.update(gradient, state.inner, state.free, value=value, grad=gradient, value_fn=loss)
        better, usable = value < state.best_loss, jnp.isfinite(value + gradient.sum() + update.sum())
        best = jnp.where(better, state.free, state.best)
        free = jnp.where(usable, state.free + update, (state.free + best) / 2)
        inner = jax.tree.map(lambda new, fresh: jnp.where(usable, new, fresh), inner, first.inner)
        improved_at = jnp.where(value < state.best_loss - 1e-6 / task.nobs, state.steps, state.improved_at)
        return _State(free, inner, best, jnp.where(better, value, state.best_loss), improved_at, state.steps + 1)

    def round_of_steps(carry: tuple[_State, Search, Array]) -> tuple[_State, Search, Array]:
        until = jnp.minimum(carry[0].steps + _STEPS_PER_CHECK, task.budget)
        state = lax.while_loop(lambda s: s.steps < until, step, carry[0])
        point = point_of(state.best)
        search = newton.advance(space, newton.begin(point), evaluate(point), task)
        stalled = state.steps - state.improved_at > _PATIENCE
        return state, search, ~(search.predicted > jnp.where(stalled, _STALLED_HANDOVER, _HANDOVER))

    free, zero = box.free(jnp.asarray(task.start)), jnp.zeros(())
    first = _State(free, rule.init(free), free, zero + jnp.inf, zero, zero)
    carry = (first, newton.begin(task.start), zero > 0)
    state, search, near = lax.while_loop(
        lambda c: ~c[2] & ((c[0].steps < task.budget) | (c[1].passes == 0)), round_of_steps, carry
    )
    search = search._replace(passes=search.passes + state.steps, running=search.running & near)
    return newton.maximise(space, evaluate, search, task)
