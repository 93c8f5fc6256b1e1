"""The Kalman filter, with an exact diffuse start (Durbin and Koopman, 2012, chapters 5 and 6)."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik.extend import Row, State

type Step = tuple[State, Row]
_DOUBLINGS, _STILL_DIFFUSE = 40, 1e-8
_VANISHED = 1e-9  # the size of the last power of a stable transition


class System(NamedTuple):
    """y = offset + design @ state + noise, and then state = drift + transition @ state + shock."""

    design: Array  # (variables, states)
    transition: Array
    state_cov: Array  # of the shocks
    obs_var: Array  # of each variable's noise
    offset: Array
    drift: Array
    scale: Array | float = 1.0  # a factor of every variance, which the recursion need not carry


def _symmetric(matrix: Array) -> Array:
    """The matrix from its upper triangle, so that the lower one is never computed."""
    return jnp.where(np.tri(len(matrix), dtype=bool).T, matrix, matrix.T)


def stationary(system: System, diffuse: np.ndarray) -> State:
    """The limiting distribution of the states that are not diffuse, by doubling the number of steps."""
    if diffuse.all():
        return jnp.zeros(len(diffuse)), jnp.zeros((len(diffuse),) * 2), jnp.eye(len(diffuse))

    def double(state: tuple) -> tuple:
        count, power, mean, cov = state
        return count + 1, power @ power, mean + power @ mean, cov + power @ cov @ power.T

    rest = np.outer(~diffuse, ~diffuse)
    first = 0, rest * system.transition, ~diffuse * system.drift, rest * system.state_cov
    _, power, mean, cov = lax.while_loop(lambda state: state[0] < _DOUBLINGS, double, first)
    cov += jnp.where(jnp.abs(power).sum() < _VANISHED, 0.0, jnp.nan)  # there is no limit
    return (mean, cov, jnp.diag(1.0 * diffuse)) if diffuse.any() else (mean, cov)


def step(system: System, state: State, y: Array, gaps: bool, noise: Array | None = None) -> Step:
    """The state is a mean, a covariance and, if there is one, the covariance's infinite part.

    The variables of y update it one at a time. One that the infinite part absorbs adds nothing to the likelihood.
    """
    mean, *covs = state
    covs, design, values = list(map(_symmetric, covs)), system.design, []
    term: Any = 0.0
    means = system.offset + design @ mean
    variances = system.scale * (((design @ covs[0]) * design).sum(1) + system.obs_var)
    if len(covs) > 1:
        unknown = ((design @ covs[1]) * design).sum(1) > _STILL_DIFFUSE
        means, variances = jnp.where(unknown, jnp.nan, means), jnp.where(unknown, jnp.inf, variances)
    for i, loadings in enumerate(design):
        gain, expected = covs[0] @ loadings, system.offset[i] + loadings @ mean
        variance, seen = loadings @ gain + system.obs_var[i], y[i] == y[i] if gaps else True
        absorbed: Array | bool = False
        if len(covs) > 1:
            reach = covs[1] @ loadings
            absorbed = seen & (loadings @ reach > _STILL_DIFFUSE)
        counts, value = seen & jnp.logical_not(absorbed) if len(covs) > 1 else seen, y[i]
        if noise is not None:
            value = jnp.where(counts, expected + jnp.sqrt(system.scale * variance) * noise[i], value)
        error, divisor = jnp.where(seen, value - expected, 0.0), jnp.where(counts, variance, 1.0)
        density = math.log(math.tau) + jnp.log(system.scale) + jnp.log(divisor) + error**2 / divisor / system.scale
        term, weights = term + jnp.where(counts, -0.5 * density, 0.0), gain * jnp.where(counts, 1 / divisor, 0.0)
        mean, covs[0] = mean + weights * error, covs[0] - jnp.outer(weights, gain)
        if len(covs) > 1:
            weights = reach * jnp.where(absorbed, 1 / jnp.where(absorbed, loadings @ reach, 1.0), 0.0)
            cross = jnp.outer(weights, 0.5 * variance * weights - gain)
            mean, covs = mean + weights * error, [covs[0] + cross + cross.T, covs[1] - jnp.outer(weights, reach)]
        covs = list(map(_symmetric, covs))
        values.append(value)
    moved = [system.transition @ cov @ system.transition.T for cov in covs]
    state = system.drift + system.transition @ mean, moved[0] + system.state_cov, *moved[1:]
    return state, Row(term, means, variances, jnp.stack(values))


def scalar_step(system: System, state: State, y: Array, gaps: bool, noise: Array | None = None) -> Step:
    state, row = step(system, state, y[None], gaps, None if noise is None else noise[None])
    return state, Row(row.term, row.mean[0], row.variance[0], row.value[0])
