"""Special functions with right first and second derivatives, where JAX's are wrong or missing."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

_MOST_TERMS = 20_000
_HALF_LOG_TAU = 0.9189385332046728


def _stirling_remainder(x: Any) -> Any:
    inverse, total = 1 / x, 0.0
    for coefficient in (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        total = total * inverse * inverse + coefficient
    return total * inverse


def betaln(a: Any, b: Any) -> Any:
    small, large = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    near = (large < 1000) | (small <= 0)
    # Far out, lgamma(large) - lgamma(small + large) cancels; Stirling's series gives it directly.
    far = jnp.where(near, 1000.0, large)
    difference = small * (1 - jnp.log(far)) - (small + far - 0.5) * jnp.log1p(small / far)
    difference += _stirling_remainder(far) - _stirling_remainder(small + far)
    return lax.lgamma(small) + jnp.where(near, lax.lgamma(large) - lax.lgamma(a + b), difference)


def log_ndtr(x: Any) -> Any:
    far = x < -20
    inner, tail = jnp.where(far, 0.0, x), jnp.where(far, x, -20.0)
    upper = 0.5 * lax.erfc(jnp.abs(inner) * 0.5**0.5)
    central = jnp.where(inner >= 0, jnp.log1p(-upper), jnp.log(jnp.where(inner >= 0, 1.0, upper)))
    series, inverse_square = jnp.ones_like(tail), (1 / tail) ** 2
    for odd in range(19, 0, -2):
        series = 1 - odd * inverse_square * series
    return jnp.where(far, -0.5 * tail * tail - _HALF_LOG_TAU + jnp.log(series / -tail), central)


def _by_partials(function: Callable[..., Any]) -> Callable[..., Any]:
    """An elementwise version of a scalar function with a loop, which reverse mode can pass through."""

    def partial(index: int, arguments: Any) -> Any:
        def along(value: Any) -> Any:
            return function(*arguments[:index], value, *arguments[index + 1 :])

        return jax.jvp(along, (arguments[index],), (jnp.ones_like(arguments[index]),))[1]

    wrapped = jax.custom_jvp(function)

    def rule(arguments: Any, tangents: Any) -> tuple[Any, Any]:
        moving = [i for i, t in enumerate(tangents) if not isinstance(t, jax.custom_derivatives.SymbolicZero)]
        return wrapped(*arguments), sum(partial(i, arguments) * tangents[i] for i in moving)

    wrapped.defjvp(rule, symbolic_zeros=True)
    return jnp.vectorize(wrapped)


def _backwards(depth: Any, term: Callable[[Any, Any], Any]) -> Any:
    """Evaluate a continued fraction from its tail.

    The depth is set beforehand: at an integer shape the value converges before its derivatives do.
    """
    depth = lax.stop_gradient(depth)
    start = jnp.where(depth <= _MOST_TERMS, jnp.ceil(depth), 0.0)
    _, value = lax.while_loop(lambda s: s[0] > 0, lambda s: (s[0] - 1, term(*s)), (start, jnp.ones_like(depth)))
    return jnp.where(depth <= _MOST_TERMS, value, jnp.nan)


def _incomplete_gamma(a: Any, x: Any, upper: bool) -> Any:
    interior = (x > 0) & (x < jnp.inf)
    z = jnp.where(interior, x, 1.0)
    left = z < jnp.maximum(a + 1, 3.0)

    def term(i: Any, rest: Any) -> Any:  # a series on the left, Legendre's fraction on the right
        ratio = jnp.where(left, z * rest, i * (a - i)) / jnp.where(left, a + i, rest)
        return ratio + jnp.where(left, 1.0, z - a + 2 * i - 1)

    nested = _backwards(40 + jnp.minimum(10 * jnp.sqrt(a), 45 / jnp.abs(jnp.log(z / a))), term)
    tail = jnp.exp(a * jnp.log(z) - z - lax.lgamma(a)) * jnp.where(left, nested / a, 1 / nested)
    value = jnp.where(interior, jnp.where(left == upper, 1 - tail, tail), 1.0 * ((x == 0) == upper))
    return jnp.where((a > 0) & (x >= 0), value, jnp.nan)


@_by_partials
def gammainc(a: Any, x: Any) -> Any:
    return _incomplete_gamma(a, x, upper=False)


@_by_partials
def gammaincc(a: Any, x: Any) -> Any:
    return _incomplete_gamma(a, x, upper=True)


@_by_partials
def betainc(a: Any, b: Any, x: Any) -> Any:
    interior = (x > 0) & (x < 1)
    inner = jnp.where(interior, x, 0.5)
    left = inner * (a + b + 2) < a + 1
    p, q, z = jnp.where(left, a, b), jnp.where(left, b, a), jnp.where(left, inner, 1 - inner)

    def term(m: Any, rest: Any) -> Any:  # DLMF 8.17.22, two levels at a time
        even = m * (q - m) * z / ((p + 2 * m - 1) * (p + 2 * m))
        odd = (p + m - 1) * (p + q + m - 1) * z / ((p + 2 * m - 2) * (p + 2 * m - 1))
        return 1 - odd / (1 + even / rest)

    nested = _backwards(90 + 3 * jnp.sqrt(jnp.minimum(a, b)), term)
    tail = jnp.exp(a * jnp.log(inner) + b * jnp.log1p(-inner) - betaln(a, b)) / (p * nested)
    value = jnp.where(interior, jnp.where(left, tail, 1 - tail), 1.0 * (x == 1))
    return jnp.where((a > 0) & (b > 0) & (x >= 0) & (x <= 1), value, jnp.nan)
