"""The gamma and error function families, on top of the elementary functions."""

import functools
import math
from collections.abc import Callable

import numpy as np

from jaxlik._kernel.elementary import INF, NAN, cospi, exp, fma, integer_power, log, polynomial, sinpi, with_sign
from jaxlik._kernel.graph import BOOL, FLOAT, Loop, Node, Unsupported, apply, equal, is_constant, lift, select, variable

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}
_SHIFT = 10  # the asymptotic series have full precision from here up


def _if_negative(x: Node, reflected: Callable[[Node], Node], otherwise: Node) -> Node:
    """`reflected(x)` where x < 0. As a loop of at most one turn, it costs nothing when no lane needs it."""
    pending, value = variable(BOOL), variable(FLOAT)
    loop = Loop("while", pending, [pending, value], [x < 0, x], [lift(False, BOOL), reflected(value)])
    return select(x < 0, loop.results()[1], otherwise)


def _rising(x: Node) -> list[Node]:
    """x (x + 1) ... (x + 9) in five factors, each a product of two whose sum is 2x + 9."""
    outer = x * (x + (_SHIFT - 1))
    return [outer + i * (_SHIFT - 1 - i) for i in range(_SHIFT // 2)]


def _lgamma_of_positive(x: Node) -> Node:
    near = x < _SHIFT
    z = select(near, x + _SHIFT, x)
    series = polynomial(1 / (z * z), [b / (n * (n - 1)) for n, b in _BERNOULLI.items()]) / z
    product = select(near, functools.reduce(Node.__mul__, _rising(x)), 1.0)
    value = (z - 0.5) * (log(z) - 1) - log(product) + (0.5 * math.log(2 * math.pi) - 0.5 + series)
    return select(equal(x, 1) | equal(x, 2), 0.0, value)


def lgamma(x: Node) -> Node:
    value = _lgamma_of_positive(abs(x))
    correction = _if_negative(x, lambda v: log(-v) + log(abs(sinpi(v)) / math.pi), x)
    return select(equal(abs(x), INF), INF, select(x < 0, -correction - value, value))


def _polygamma_of_positive(order: int, x: Node) -> Node:
    near, sign = x < _SHIFT, (-1) ** (order + 1)
    z = select(near, x + _SHIFT, x)
    r = 1 / z
    coefficients = [b * math.factorial(n + order - 1) / math.factorial(n) for n, b in _BERNOULLI.items()]
    series = 0.5 * math.factorial(order) * r + r * r * polynomial(r * r, coefficients)
    tail = (series + math.factorial(order - 1)) * integer_power(r, order) if order else series - log(z)
    skipped = sum(integer_power(x + i, -order - 1) for i in reversed(range(_SHIFT)))
    return sign * (tail + select(near, math.factorial(order) * skipped, 0.0))


def _polygamma(order: int, x: Node) -> Node:
    def pole(v: Node) -> Node:  # the derivative of this order of pi cot(pi v), a polynomial in the cotangent
        shape = np.polynomial.Polynomial([0, math.pi])
        for _ in range(order):
            shape = shape.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
        return polynomial(cospi(v) / sinpi(v), [float(c) for c in shape.coef.real])

    value = _polygamma_of_positive(order, select(x < 0, 1 - x, x))
    at_pole = (x <= 0) & equal(apply("floor", x), x)
    reflected = (-1) ** order * value - _if_negative(x, pole, x)
    return select(at_pole, select(x > -INF, INF if order % 2 else NAN, NAN), select(x < 0, reflected, value))


def digamma(x: Node) -> Node:
    return _polygamma(0, x)


def polygamma(order: Node, x: Node) -> Node:
    if not is_constant(order) or order.value not in range(5):
        raise Unsupported("polygamma has no fixed order from 0 to 4")
    return _polygamma(int(order.value), x)


@functools.cache
def _scaled_erfc_coefficients() -> list[float]:
    """(1 + 2x) exp(x^2) erfc(x) as a polynomial in t = (x - 3) / (x + 3), interpolated at Chebyshev points."""

    def scaled(t: float) -> float:
        x = fraction = 3 * (1 + t) / (1 - t)
        if x < 1:
            return (1 + 2 * x) * math.exp(x * x) * math.erfc(x)
        for i in range(400, 0, -1):  # Laplace's continued fraction
            fraction = x + 0.5 * i / fraction
        return (1 + 2 * x) / (fraction * math.sqrt(math.pi))

    points = np.cos(np.pi * (np.arange(200) + 0.5) / 200)
    series = np.polynomial.chebyshev.chebfit(points, [scaled(t) for t in points], 25)
    return np.polynomial.chebyshev.cheb2poly(series).tolist()


def _erfc_of_positive(x: Node) -> Node:
    x = select(x > 30, 30.0, x)
    square = fma(x, x, 0.0)
    gauss = exp(-square) * (1 - fma(x, x, -square))  # with the part of the square that rounding lost
    return gauss * polynomial((x - 3) / (x + 3), _scaled_erfc_coefficients()) / (1 + 2 * x)


def erfc(x: Node) -> Node:
    tail = _erfc_of_positive(abs(x))
    return select(abs(x) < 0.1, 1 - _erf_near_zero(x), select(x < 0, 2 - tail, tail))


def _erf_near_zero(x: Node) -> Node:
    taylor = [2 / math.sqrt(math.pi) * (-1) ** i / (math.factorial(i) * (2 * i + 1)) for i in range(14)]
    return x * polynomial(x * x, taylor)


def erf(x: Node) -> Node:
    return select(abs(x) < 0.6, _erf_near_zero(x), with_sign(1 - _erfc_of_positive(abs(x)), x))
