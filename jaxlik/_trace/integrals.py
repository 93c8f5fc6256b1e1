"""Tail integrals as logarithms, with two derivatives in every argument."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxlik._trace import special
from jaxlik._trace.marks import marked
from jaxlik._trace.special import HALF_LOG_TAU, Real, polynomial

_MOST_TERMS = 20_000
_MOST_GAMMA_TERMS = 4_000  # beyond, the normal approximation with its first correction has ten digits


def _backwards(depth: Array, term: Callable[[Array, Array], Array]) -> Array:
    """Evaluate a continued fraction from its tail.

    The depth is set beforehand: at an integer shape the value converges before its derivatives do.
    """
    start = jnp.ceil(lax.stop_gradient(jnp.where(depth < _MOST_TERMS, depth, _MOST_TERMS * (depth > 0))))
    return lax.while_loop(lambda s: s[0] > 0, lambda s: (s[0] - 1, term(*s)), (start, jnp.ones_like(depth)))[1]


def _either_tail(log_tail: Array, wanted: Array) -> Array:
    return jnp.where(wanted, log_tail, special.log1mexp(jnp.where(wanted, -1.0, log_tail)))


def _incomplete_gamma(a: Array, x: Array, upper: bool) -> Array:
    interior = (x > 0) & (x < jnp.inf)
    z = jnp.where(interior, x, 1.0)
    left, depth = z < jnp.maximum(a + 1, 3.0), 40 + jnp.minimum(10 * jnp.sqrt(a), 45 / jnp.abs(jnp.log(z / a)))
    central = depth > _MOST_GAMMA_TERMS

    def term(i: Array, rest: Array) -> Array:  # a series on the left, Legendre's fraction on the right
        ratio = jnp.where(left, z * rest, i * (a - i)) / jnp.where(left, a + i, rest)
        return ratio + jnp.where(left, 1.0, z - a + 2 * i - 1)

    nested = _backwards(jnp.where(central, 0.0, depth), term)
    tail = special.log_gamma_kernel(a, z / a) + jnp.log(jnp.where(left, nested / a, 1 / nested))
    # Barndorff-Nielsen's modified signed root, from series in the relative distance from the mean.
    distance = jnp.where(central, (z - a) / a, 0.0)
    bend = polynomial(distance, [2 * (-1) ** (i + 1) / (i + 3) for i in range(9)])
    unit = jnp.sqrt(a * (1 + distance * bend))
    root = unit * distance - 0.5 * bend * special.log1prel(distance * bend) / unit
    normal = special.log_ndtr(-root if upper else root)
    value = jnp.where(central, normal, _either_tail(tail, central | (left != upper)))
    value = jnp.where(interior, value, jnp.where((x == 0) == upper, 0.0, -jnp.inf))
    return jnp.where((a > 0) & (x >= 0), value, jnp.nan)


@marked
def log_gammainc(a: Array, x: Array) -> Array:
    """The logarithm of the regularised lower incomplete gamma function."""
    return _incomplete_gamma(a, x, upper=False)


@marked
def log_gammaincc(a: Array, x: Array) -> Array:
    """The logarithm of the regularised upper incomplete gamma function."""
    return _incomplete_gamma(a, x, upper=True)


@marked
def log_beta_tail(a: Array, b: Array, x: Array, y: Array) -> Array:
    """`log_betainc(a, b, x)`, given y = 1 - x too, so that neither has lost digits."""
    interior = (x > 0) & (y > 0)
    edge, valid = jnp.where(x > 0, 0.0, -jnp.inf), (a > 0) & (b > 0) & (x >= 0) & (y >= 0)
    x, y = jnp.where(interior, x, 0.5), jnp.where(interior, y, 0.5)
    left = x * (b + 1) < y * (a + 1)
    p, q, z = jnp.where(left, a, b), jnp.where(left, b, a), jnp.where(left, x, y)
    shortfall = jnp.where(left, 1.0, -1.0) * (a * y - b * x) + 1

    def term(m: Array, rest: Array) -> Array:  # DiDonato and Morris (1992), which holds up when one shape is huge
        share = m * (q - m) * z / (p + 2 * m - 1)
        own = m + share + (p + m) / (p + 2 * m + 1) * (shortfall + m * (2 - z))
        return (p + m - 1) / (p + 2 * m - 1) * (p + q + m - 1) * z * share / (own + rest)

    nested = p / (p + 1) * shortfall + _backwards(90 + 10 * jnp.cbrt(jnp.minimum(a, b)), term)
    value = _either_tail(special.log_beta_kernel(a, b, x, y) - jnp.log(nested), left)
    return jnp.where(valid, jnp.where(interior, value, edge), jnp.nan)


def log_betainc(a: Real, b: Real, x: Real) -> Array:
    """The logarithm of the regularised incomplete beta function."""
    return log_beta_tail(a, b, x, 1 - x)


@marked
def log_skew_ndtr(z: Array, shape: Array) -> Array:
    """The logarithm of the standard skew normal distribution function."""
    right = z > 0
    end, slant = jnp.where(right, -z, z), jnp.where(right, -shape, shape)
    steepness = jnp.abs(slant)

    def log_density(t: Array) -> Array:
        return special.log_ndtr(steepness * t) - 0.5 * t * t

    # Every case reduces to the thin left tail, which a double-exponential rule integrates from its end.
    curvature = 1 + steepness**2
    reach, top = lax.stop_gradient((1 / (jnp.sqrt(curvature) - end * curvature), log_density(end)))

    def add(state: tuple[float, Array]) -> tuple[float, Array]:
        t, total = state
        distance = reach * jnp.exp(t - jnp.exp(-t))
        return t + 0.125, total + 0.125 * distance * (1 + jnp.exp(-t)) * jnp.exp(log_density(end - distance) - top)

    total = lax.while_loop(lambda state: state[0] < 4, add, (-3.5, jnp.zeros_like(end)))[1]
    thin, normal = top + jnp.log(total) + (math.log(2) - HALF_LOG_TAU), special.log_ndtr(end)
    tail = jnp.where(slant >= 0, thin, normal + jnp.log(2 - jnp.exp(jnp.minimum(thin - normal, 0.5))))
    return _either_tail(tail, ~right)
