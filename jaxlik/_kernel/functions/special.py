"""The gamma, error and Bessel function families, on top of the elementary functions."""

import functools
import itertools
import math
import operator
from collections.abc import Callable

import numpy as np

from jaxlik._kernel.functions import elementary
from jaxlik._kernel.functions.elementary import INF, NAN, exp, fma, integer_power, log, log1p, polynomial, with_sign
from jaxlik._kernel.ir.graph import Loop, Node, Unsupported, apply, equal, is_constant, lift, node, select, variable
from jaxlik._kernel.ir.operations import BOOL, FLOAT, INT

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}
_COUNTS = 512  # a power of two
_SHIFT = 10  # the asymptotic series have full precision from here up


def _only_where(test: Node, function: Callable[[Node], Node], x: Node, otherwise: Node) -> Node:
    """`function(x)` where the test holds. As a loop of at most one turn, it costs nothing when no lane needs it."""
    pending, value = variable(BOOL), variable(FLOAT)
    loop = Loop("while", pending, [pending, value], [test, x], [lift(False, BOOL), function(value)])
    return select(test, loop.results()[1], otherwise)


def _rising(x: Node) -> list[Node]:
    """x (x + 1) ... (x + 9) in five factors, each a product of two whose sum is 2x + 9."""
    outer = x * (x + (_SHIFT - 1))
    return [outer + i * (_SHIFT - 1 - i) for i in range(_SHIFT // 2)]


def _lgamma_of_positive(x: Node) -> Node:
    near = x < _SHIFT
    z = select(near, x + _SHIFT, x)
    series = polynomial(1 / (z * z), [b / (n * (n - 1)) for n, b in _BERNOULLI.items()]) / z
    product = select(near, functools.reduce(Node.__mul__, _rising(x)), 1.0)
    return (z - 0.5) * (log(z) - 1) - log(product) + (0.5 * math.log(2 * math.pi) - 0.5 + series)


@functools.cache
def _lgamma_of_counts() -> list[float]:
    return [INF, *map(math.log, itertools.accumulate(range(1, _COUNTS - 1), operator.mul, initial=1))]


def lgamma(x: Node) -> Node:
    """The logarithm of the gamma function. Counts, which are most of its arguments, are looked up."""
    is_count = equal(apply("floor", x), x) & (x < _COUNTS)
    place = apply("bitcast", select(is_count & (x > 0), x, 0.0) + 2.0**52, kind=INT) & (_COUNTS - 1)
    is_fraction, of_count = ~is_count, node("lookup", (place,), FLOAT, _lgamma_of_counts)
    return _only_where(is_fraction, functools.partial(apply, "lgamma_of_fraction"), x, of_count)


def lgamma_of_fraction(x: Node) -> Node:
    value = _lgamma_of_positive(abs(x))
    correction = _only_where(x < 0, lambda v: log(-v) + log(abs(elementary.sinpi(v)) / math.pi), x, x)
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
        return polynomial(elementary.cospi(v) / elementary.sinpi(v), [float(c) for c in shape.coef.real])

    value = _polygamma_of_positive(order, select(x < 0, 1 - x, x))
    at_pole = (x <= 0) & equal(apply("floor", x), x)
    reflected = (-1) ** order * value - _only_where(x < 0, pole, x, x)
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


def erf_inv(y: Node) -> Node:
    """The inverse error function, by Winitzki's approximation, good to 0.2%, and three of Halley's steps."""
    size = abs(y)
    tail = -log1p(-size) - log1p(size)
    shift = 2 / (math.pi * 0.147) - 0.5 * tail
    x = apply("sqrt", tail / 0.147 / (apply("sqrt", shift * shift + tail / 0.147) + shift))
    for _ in range(3):
        excess = select(x < 0.6, _erf_near_zero(x) - size, (1 - size) - _erfc_of_positive(x))
        x -= excess / (2 / math.sqrt(math.pi) * exp(-x * x) + x * excess)
    return with_sign(select(size < 1e-9, math.sqrt(math.pi) / 2 * size, select(equal(size, 1), INF, x)), y)


def _scaled_bessel(order: int, x: Node) -> Node:
    """exp(-x) I(x) for positive x: the power series up to 20, and the asymptotic one beyond."""
    powers = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(37)]
    ratios = (((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, 27))
    asymptotic = elementary.shortened(list(itertools.accumulate(ratios, operator.mul, initial=1.0)), 0, 1 / 20, 11)
    near = polynomial(0.25 * x * x, powers) * integer_power(0.5 * x, order) * exp(-x)
    return select(x < 20, near, polynomial(1 / x, asymptotic) * apply("sqrt", 1 / x) * math.tau**-0.5)


def bessel_i0e(x: Node) -> Node:
    return _scaled_bessel(0, abs(x))


def bessel_i1e(x: Node) -> Node:
    return with_sign(_scaled_bessel(1, abs(x)), x)


def zeta(s: Node, q: Node) -> Node:
    """Hurwitz's function for positive q, by the Euler-Maclaurin formula."""
    z = q + _SHIFT
    tail, rising = z / (s - 1) + 0.5, s / z
    for n, b in _BERNOULLI.items():
        tail, rising = tail + b / math.factorial(n) * rising, rising * ((s + (n - 1)) / z) * ((s + n) / z)
    last = exp(-s * log(z))
    value = sum((exp(-s * log(q + i)) for i in reversed(range(_SHIFT))), select(equal(last, 0), 0.0, last * tail))
    return select(s < 1, NAN, value)
