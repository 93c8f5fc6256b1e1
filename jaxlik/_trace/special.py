"""Special functions that keep their digits, and those of two derivatives, in the tails and at limits.

Each `where` guards the argument of the branch not taken, so that reverse mode is safe too.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

type Real = Array | np.ndarray | float

HALF_LOG_TAU = 0.5 * math.log(math.tau)
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def polynomial(x: Real, coefficients: Sequence[float]) -> Real:
    """The polynomial with these coefficients, lowest power first."""
    total: Real = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def xlogy(x: Real, y: Real) -> Array:
    """x log(y), and 0 with finite slopes where both are 0."""
    return jnp.multiply(x, jnp.log(jnp.where((x == 0) & (y <= 0), 1.0, y)))


def xlog1py(x: Real, y: Real) -> Array:
    """x log(1 + y), and 0 with finite slopes where x is 0 and y is -1."""
    return jnp.multiply(x, jnp.log1p(jnp.where((x == 0) & (y <= -1), 0.0, y)))


def softplus(x: Real) -> Array:
    """log(1 + exp(x))."""
    return jnp.where(x >= 0, x, 0.0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


def logaddexp(a: Real, b: Real) -> Array:
    """log(exp(a) + exp(b)), whose derivatives need no further exponential or logarithm."""
    a, b = jnp.asarray(a, float), jnp.asarray(b, float)
    gap = jnp.where(jnp.isnan(a - b), math.inf, a - b)  # NaN is the gap between equal infinities
    return jnp.where((a >= b) | (a != a), a, b) + jnp.log1p(jnp.exp(-jnp.abs(gap)))


def log_sigmoid(x: Real) -> Array:
    """-log(1 + exp(-x))."""
    return jnp.where(x >= 0, 0.0, x) - jnp.log1p(jnp.exp(-jnp.abs(x)))


def log1mexp(x: Real) -> Array:
    """log(1 - exp(x)): from the logarithm of a probability to that of its complement."""
    near = x > -math.log(2)
    return jnp.where(near, jnp.log(-jnp.expm1(jnp.where(near, x, -1.0))), jnp.log1p(-jnp.exp(jnp.where(near, -1.0, x))))


def log_cloglog(x: Real) -> Array:
    """log(1 - exp(-exp(x)))."""
    far, rate = x < -8, jnp.exp(jnp.where(x > 700, 700.0, x))
    return jnp.where(far, x + rate * (rate / 24 - 0.5), log1mexp(jnp.where(far, -1.0, -rate)))


def exprel(x: Real) -> Array:
    """(exp(x) - 1) / x, smooth through 0."""
    near = jnp.abs(x) < 0.02
    series = polynomial(jnp.where(near, x, 0.0), [1 / math.factorial(i) for i in range(1, 10)])
    far = jnp.where(near, 1.0, x)
    return jnp.where(near, series, jnp.expm1(far) / far)


def log1prel(x: Real) -> Array:
    """log(1 + x) / x, smooth through 0."""
    near = jnp.abs(x) < 0.02
    series = polynomial(jnp.where(near, x, 0.0), [(-1) ** i / (i + 1) for i in range(10)])
    far = jnp.where(near, 1.0, x)
    return jnp.where(near, series, jnp.log1p(far) / far)


def log_weighted_sum(weights: Sequence[Real], logs: Sequence[Real]) -> Array:
    """log(sum(weight * exp(log))), with finite slopes where a weight is 0."""
    top: Real = -math.inf
    for weight, value in zip(weights, logs, strict=True):
        top = jnp.where((weight > 0) & (value > top), value, top)
    top = lax.stop_gradient(jnp.where(top > -math.inf, top, 0.0))
    gaps = [value - top for value in logs]
    return top + jnp.log(sum(w * jnp.exp(jnp.where(g > 100, 100.0, g)) for w, g in zip(weights, gaps, strict=True)))


def stirling_error(x: Real) -> Array:
    """lgamma(x) less Stirling's formula, (x - 1/2) log(x) - x + log(2 pi) / 2."""
    near = x < 10
    small, inverse = jnp.where(near, x, 10.0), 1 / jnp.where(near, 10.0, x)
    direct = lax.lgamma(small) - (small - 0.5) * jnp.log(small) + small - HALF_LOG_TAU
    return jnp.where(near, direct, inverse * polynomial(inverse * inverse, _STIRLING))


def log_gamma_ratio(a: Real, b: Real) -> Array:
    """lgamma(a + b) - lgamma(a) - b log(a), which tends to 0 as a grows."""
    return (a + b - 0.5) * jnp.log1p(b / a) - b + stirling_error(a + b) - stirling_error(a)


def betaln(a: Real, b: Real) -> Array:
    """The logarithm of the beta function."""
    small, large = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    near = (large < 1000) | (small <= 0)
    far, shift = jnp.where(near, 1000.0, large), jnp.where(near, 1.0, small)
    difference = -log_gamma_ratio(far, shift) - shift * jnp.log(far)
    return lax.lgamma(small) + jnp.where(near, lax.lgamma(large) - lax.lgamma(a + b), difference)


def log_gamma_kernel(a: Real, ratio: Real) -> Array:
    """log(x^a exp(-x) / gamma(a)) at x = a ratio, without the cancellation of its large terms."""
    return 0.5 * jnp.log(a) - HALF_LOG_TAU - stirling_error(a) - a * (ratio - 1 - jnp.log(ratio))


def log_beta_kernel(a: Real, b: Real, x: Real, y: Real) -> Array:
    """log(x^a y^b / beta(a, b)) at y = 1 - x, without the cancellation of its large terms."""

    def weighted_log(shape: Real, excess: Real, value: Real) -> Array:  # of the value over its mean
        near = excess > -0.5 * shape
        close = jnp.log1p(jnp.where(near, excess / shape, 0.0))
        return jnp.multiply(shape, jnp.where(near, close, jnp.log(jnp.where(near, 1.0, value * ((a + b) / shape)))))

    excess = b * x - a * y
    constant = 0.5 * jnp.log(a * (b / (a + b))) - HALF_LOG_TAU + stirling_error(a + b)
    return weighted_log(a, excess, x) + weighted_log(b, -excess, y) + (constant - stirling_error(a) - stirling_error(b))


def _far_mills(x: Real) -> Array:
    """log(ndtr(x)) + x^2 / 2, from -20 down."""
    coefficients = [(-1) ** i * math.prod(range(1, 2 * i, 2)) for i in range(11)]
    return jnp.log(polynomial((1 / x) ** 2, coefficients) / -x) - HALF_LOG_TAU


def _near_log_ndtr(x: Real) -> Array:
    upper = 0.5 * lax.erfc(jnp.abs(x) * 0.5**0.5)
    return jnp.where(x >= 0, jnp.log1p(-upper), jnp.log(jnp.where(x >= 0, 1.0, upper)))


def log_ndtr(x: Real) -> Array:
    """The logarithm of the standard normal distribution function."""
    far = x < -20
    tail = jnp.where(far, x, -20.0)
    return jnp.where(far, _far_mills(tail) - 0.5 * tail * tail, _near_log_ndtr(jnp.where(far, 0.0, x)))


def log_scaled_ndtr(x: Real) -> Array:
    """log(ndtr(x)) + x^2 / 2."""
    far = x < -20
    inner = jnp.where(far, 0.0, x)
    return jnp.where(far, _far_mills(jnp.where(far, x, -20.0)), _near_log_ndtr(inner) + 0.5 * inner * inner)
