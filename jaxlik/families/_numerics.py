"""What follows from a family's other functions by search, summation or quadrature."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxlik.families._types import Elementwise, Pair, Support, Value
from jaxlik.special import log1mexp

type _Carry = tuple[jax.Array, jax.Array]
type _Sums = tuple[Value, Pair, Pair]  # the next index, the two sums so far, and their last terms
_HALF = math.log(0.5)
_DIVERGING = 1e-4  # a moment whose last term is larger, in units of the spread, is infinite


def log_difference(cdfs: Pair, sfs: Pair) -> Value:
    """The probability between two points, from the smaller tails. All are logarithms, the lower point's first."""
    left = cdfs[0] < _HALF
    larger, smaller = jnp.where(left, cdfs[1], sfs[0]), jnp.where(left, cdfs[0], sfs[1])
    return larger + log1mexp(smaller - jnp.where(larger > -math.inf, larger, 0.0))


def log_sum(logpdf: Elementwise, first: Value, last: Value) -> Value:
    """The log probability of the whole numbers from first to last."""

    def add(state: _Carry) -> _Carry:
        y, total = state
        return y + 1, jnp.where(y <= last, jnp.logaddexp(total, logpdf(jnp.minimum(y, last))), total)

    first, total = jnp.broadcast_arrays(first, logpdf(first) + 0 * last)
    return lax.while_loop(lambda state: jnp.any(state[0] <= last), add, (first + 1, total))[1]


def whole_quantile(p: Value, logcdf: Elementwise, support: Support) -> Value:
    """The quantile of a count, by a bisection that first finds its number of digits."""
    target = jnp.log(p) * (1 + 1e-12)
    zeros = jnp.zeros_like(lax.stop_gradient(logcdf(support.example)) + target)

    def halve(ends: _Carry) -> _Carry:
        middle = jnp.clip(jnp.floor(jnp.sqrt(ends[0] * jnp.minimum(ends[1], 16 * ends[0] ** 2))), ends[0] + 1, ends[1])
        below = (lax.stop_gradient(logcdf(support.lower + middle - 2)) < target) & (middle < ends[1])
        return jnp.where(below, middle, ends[0]), jnp.where(below, ends[1], middle)

    ends = zeros + 1, zeros + jnp.minimum(support.upper - support.lower + 2, 2.0**51)
    return support.lower - 2 + lax.while_loop(lambda ends: jnp.any(ends[1] - ends[0] > 1), halve, ends)[1]


def real_quantile(p: Value, logcdf: Elementwise, logpdf: Elementwise) -> Value:
    """The quantile by bisection over all magnitudes. One Newton step adds the last digits and the derivatives."""

    def value(t: Value) -> Value:
        return jnp.sign(t) * jnp.exp(jnp.abs(t) - 700)

    def halve(state: tuple[float, jax.Array]) -> tuple[float, jax.Array]:
        step, t = state
        excess = lax.stop_gradient(logcdf(value(t)) - jnp.log(p))
        return step / 2, t + jnp.where(jnp.where(jnp.isnan(excess), t < 0, excess < 0), step, -step)

    t = lax.while_loop(lambda state: state[0] > 1e-12, halve, (704.0, jnp.zeros_like(logcdf(0.5) + p)))[1]
    y = jnp.where(jnp.abs(t) < 1e-9, 0.0, value(t))
    step = (jnp.log(p) - logcdf(y)) * lax.stop_gradient(jnp.exp(logcdf(y) - logpdf(y)))
    return y + jnp.where(jnp.abs(step) <= 1e-10 * jnp.abs(y) + 1e-14 * (y == 0), step, 0.0)


def moments(quantile: Elementwise, logcdf: Elementwise, logsf: Elementwise, support: Support) -> Pair:
    """The mean and the variance, from the two tails on either side of the median."""
    median = lax.stop_gradient(quantile(0.5))
    zeros = jnp.zeros_like(median)
    if support.discrete:

        def terms(i: Value) -> Pair:
            above, below = jnp.exp(logsf(median + i)), jnp.exp(logcdf(median - i - 1))
            return above - below, (2 * i + 1) * (above + below)

        def goes_on(state: _Sums) -> Value:
            return jnp.any(state[2][1] >= 1e-17 * state[1][1] + 1e-300) | (state[0] == 0)
    else:
        scale = lax.stop_gradient(quantile(0.9) - quantile(0.1))
        scale = jnp.where((scale > 0) & (scale < math.inf), scale, 1.0)

        def terms(i: Value) -> Pair:  # a double-exponential rule
            t = i / 24 - 4
            free, first, second = scale * jnp.exp(math.pi / 2 * jnp.sinh(t)), zeros, zeros
            for sign, tail, room in ((1, logsf, support.upper - median), (-1, logcdf, median - support.lower)):
                shrink = 1 / (1 + free / jnp.maximum(room, 1e-280))
                mass = jnp.exp(tail(median + sign * free * shrink)) * free * shrink**2 * (math.pi / 48) * jnp.cosh(t)
                first, second = first + sign * mass, second + 2 * free * shrink * mass
            return first, second

        def goes_on(state: _Sums) -> Value:
            return state[0] <= 192

    def add(state: _Sums) -> _Sums:
        last = terms(state[0])
        return state[0] + 1, (state[1][0] + last[0], state[1][1] + last[1]), last

    start: _Sums = 0.0, (zeros, zeros), (zeros, zeros)
    _, (shift, square), last = lax.while_loop(goes_on, add, start)
    unit = 1.0 if support.discrete else scale
    mean = jnp.where(jnp.abs(last[0]) > _DIVERGING * unit, last[0] * math.inf, median + shift)
    return mean, jnp.where(last[1] > _DIVERGING * unit**2, math.inf, square - shift**2)
