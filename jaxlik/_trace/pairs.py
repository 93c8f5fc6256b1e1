"""Complex functions on pairs of real arrays, with the usual branch cuts."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax


class Pair(NamedTuple):
    """A complex array."""

    re: Array
    im: Array


def _pair(z: Pair | Array) -> Pair:
    return z if isinstance(z, Pair) else Pair(z.astype(float), jnp.zeros(z.shape))


def _times(a: Pair, b: Pair, product: Callable[[Array, Array], Array] = jnp.multiply) -> Pair:
    return Pair(product(a.re, b.re) - product(a.im, b.im), product(a.re, b.im) + product(a.im, b.re))


def product_by(dimensions: lax.DotDimensionNumbers) -> Callable[[Pair | Array, Pair | Array], Pair]:
    """The matrix product over these dimensions."""
    return lambda a, b: _times(_pair(a), _pair(b), functools.partial(lax.dot_general, dimension_numbers=dimensions))


def squared_size(re: Array, im: Array) -> Array:
    return re * re + im * im


def _is_zero(z: Pair) -> Array:
    return (z.re == 0) & (z.im == 0)


def _away_from_zero(z: Pair) -> Pair:
    return Pair(jnp.where(_is_zero(z), 1.0, z.re), z.im)


def _scaled(z: Pair) -> tuple[Pair, Array]:
    """The number divided by a scale that has no derivative, so that its square cannot overflow, and that scale."""
    scale = lax.stop_gradient(jnp.clip(jnp.abs(z.re) + jnp.abs(z.im), 1e-300, 1e300))
    return Pair(z.re * (1 / scale), z.im * (1 / scale)), scale


def _reciprocal(z: Pair) -> Pair:
    unit, scale = _scaled(z)
    factor = 1 / squared_size(*unit) * (1 / scale)
    return Pair(unit.re * factor, -unit.im * factor)


def _over(a: Pair, b: Pair) -> Pair:
    return _times(a, _reciprocal(b))


def _abs(z: Pair) -> Array:
    unit, scale = _scaled(_away_from_zero(z))
    return jnp.where(_is_zero(z), 0.0, scale * jnp.sqrt(squared_size(*unit)))


def _exp(z: Pair) -> Pair:
    size = jnp.exp(z.re)
    return Pair(size * jnp.cos(z.im), size * jnp.sin(z.im))


def _expm1(z: Pair) -> Pair:
    return Pair(jnp.expm1(z.re) * jnp.cos(z.im) - 2 * jnp.sin(z.im / 2) ** 2, _exp(z).im)


def _log(z: Pair) -> Pair:
    unit, scale = _scaled(z)
    return Pair(jnp.log(scale * jnp.sqrt(squared_size(*unit))), jnp.arctan2(unit.im, unit.re))


def _log1p(z: Pair) -> Pair:
    is_small = jnp.abs(z.re) + jnp.abs(z.im) < 0.5
    re, im = (jnp.where(is_small, part, 0.0) for part in z)
    plain = _log(Pair(1 + z.re, z.im))
    return Pair(jnp.where(is_small, jnp.log1p(re * (2 + re) + im * im) / 2, plain.re), plain.im)


def _sqrt(z: Pair) -> Pair:
    is_zero, (re, im) = _is_zero(z), _away_from_zero(z)
    larger = jnp.sqrt((_abs(Pair(re, im)) + jnp.where(re < 0, -re, re)) / 2)
    smaller, sign = im / (2 * larger), jnp.where(im < 0, -1.0, 1.0)
    root = jnp.where(re < 0, sign * smaller, larger), jnp.where(re < 0, sign * larger, smaller)
    return Pair._make(jnp.where(is_zero, 0.0, part) for part in root)


def _power(base: Pair, exponent: Pair | Array) -> Pair:
    exponent, is_zero = _pair(exponent), _is_zero(base)
    power = _exp(_times(exponent, _log(_away_from_zero(base))))
    at_zero = jnp.where(_is_zero(exponent), 1.0, jnp.where(exponent.re > 0, 0.0, jnp.nan))
    return Pair(jnp.where(is_zero, at_zero, power.re), jnp.where(is_zero, 0.0, power.im))


def integer_power(z: Pair, exponent: int) -> Pair:
    if exponent < 0:
        return integer_power(_reciprocal(z), -exponent)
    if exponent < 2:
        return z if exponent else _pair(jnp.ones(z.re.shape))
    even = integer_power(_times(z, z), exponent // 2)
    return _times(even, z) if exponent % 2 else even


def _sinh(z: Pair) -> Pair:
    return Pair(jnp.sinh(z.re) * jnp.cos(z.im), jnp.cosh(z.re) * jnp.sin(z.im))


def _cosh(z: Pair) -> Pair:
    return Pair(jnp.cosh(z.re) * jnp.cos(z.im), jnp.sinh(z.re) * jnp.sin(z.im))


def _tanh(z: Pair) -> Pair:
    real, cos, sin = jnp.tanh(z.re), jnp.cos(z.im), jnp.sin(z.im)
    return _over(Pair(real * cos, sin), Pair(cos, real * sin))


def _turned(odd: Callable[[Pair], Pair], z: Pair) -> Pair:
    """The circular function -i f(iz) of a hyperbolic one."""
    result = odd(Pair(-z.im, z.re))
    return Pair(result.im, -result.re)


# By the name of JAX's primitive.
FUNCTIONS: dict[str, Callable[..., Pair | Array]] = {
    "abs": _abs,
    "complex": lambda re, im: Pair._make(jnp.broadcast_arrays(re, im)),
    "conj": lambda z: Pair(_pair(z).re, -_pair(z).im),
    "cos": lambda z: _cosh(Pair(-z.im, z.re)),
    "cosh": _cosh,
    "div": _over,
    "eq": lambda a, b: (a.re == b.re) & (a.im == b.im),
    "exp": _exp,
    "expm1": _expm1,
    "imag": lambda z: z.im,
    "log": _log,
    "log1p": _log1p,
    "mul": _times,
    "ne": lambda a, b: (a.re != b.re) | (a.im != b.im),
    "pow": _power,
    "real": lambda z: z.re,
    "rsqrt": lambda z: _reciprocal(_sqrt(z)),
    "sin": functools.partial(_turned, _sinh),
    "sinh": _sinh,
    "sqrt": _sqrt,
    "square": lambda z: _times(z, z),
    "tan": functools.partial(_turned, _tanh),
    "tanh": _tanh,
    "to_complex": _pair,
}
