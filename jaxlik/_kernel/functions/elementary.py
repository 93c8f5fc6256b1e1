"""Elementary functions from arithmetic and bits, so that they vectorise on any target.

As in XLA, subnormal numbers count as zero.
"""

import math
import sys
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from jaxlik._kernel.ir.graph import Node, apply, clamp, equal, is_constant, lift, select
from jaxlik._kernel.ir.operations import FLOAT, INT

INF, NAN = math.inf, math.nan
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
_LN2 = Fraction("0.6931471805599453094172321214581765680755")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487")


def _parts(exact: Fraction, count: int) -> list[float]:
    parts: list[float] = []
    for _ in range(count):
        parts.append(float(exact - sum(map(Fraction, parts))))
    return parts


def _bits(x: Node) -> Node:
    return apply("bitcast", x, kind=INT)


def _from_bits(x: Node) -> Node:
    return apply("bitcast", x, kind=FLOAT)


def fma(a: Node, b: Node | float, c: Node | float) -> Node:
    return apply("fma", a, lift(b, FLOAT), lift(c, FLOAT))


def polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """The polynomial, lowest power first. Even and odd powers run side by side, which halves the latency."""
    square, halves = x * x, []
    for part in (coefficients[::2], coefficients[1::2]):
        total = lift(part[-1], FLOAT)
        for coefficient in part[-2::-1]:
            total = total * square + coefficient
        halves.append(total)
    return halves[0] + x * halves[1]


def shortened(coefficients: Sequence[float], low: float, high: float, count: int) -> list[float]:
    """Fewer coefficients for nearly the same polynomial on an interval, by Chebyshev's economisation."""
    kept = np.array(coefficients)
    for degree in range(len(kept) - 1, count - 1, -1):
        roots = low + (high - low) * np.cos(np.pi * (np.arange(degree) + 0.5) / (2 * degree)) ** 2
        kept = kept[:-1] - kept[-1] * np.poly(roots)[:0:-1]
    return kept.tolist()


_EXP_SERIES = shortened([1 / math.factorial(i) for i in range(2, 16)], -0.347, 0.347, 10)
_LOG_SERIES = [2, *shortened([2 / odd for odd in range(3, 27, 2)], 0, 0.0295, 7)]
_TAYLOR = [(-1) ** (i // 2) / math.factorial(i) for i in range(24)]
_SINE_SERIES, _COSINE_SERIES = ([1, *shortened(_TAYLOR[first::2], 0, 0.85, 7)] for first in (3, 2))


def with_sign(magnitude: Node, x: Node) -> Node:
    return apply("copysign", magnitude, x)


def _exp_parts(x: Node) -> tuple[Node, Node]:
    """exp(x) = 2 * half * (1 + rest). Halving lets the power of two run down to 0 and up to overflow."""
    x = clamp(x, -708.4, 710.0)
    shifted = fma(x, 1 / math.log(2), _ROUNDER + 1022)
    power, r = shifted - (_ROUNDER + 1022), x
    for part in _parts(_LN2, 2):
        r = fma(power, -part, r)
    half = _from_bits(apply("shift_left", _bits(shifted), lift(52, INT)))
    return half, r + r * r * polynomial(r, _EXP_SERIES)


def exp(x: Node) -> Node:
    half, rest = _exp_parts(x)
    return half * (rest * 2 + 2)


def expm1(x: Node) -> Node:
    half, rest = _exp_parts(x)
    return select(abs(x) < 1e-100, x, (half * rest + (half - 0.5)) * 2)


def split_exponent(x: Node) -> tuple[Node, Node]:
    """The mantissa, from 1 to 2, and the exponent with its bias of 1023."""
    return _from_bits(_bits(x) & (2**52 - 1) | 1023 << 52), apply("shift_right_logical", _bits(x), lift(52, INT))


def log(x: Node) -> Node:
    root_half = 0x3FE6A09E00000000  # the mantissa is taken between sqrt(1/2) and sqrt(2)
    moved = _bits(x) + (0x3FF0000000000000 - root_half)
    exponent = apply("shift_right_logical", moved, lift(52, INT)) | 0x4330000000000000
    mantissa = _from_bits((moved & (2**52 - 1)) + root_half)
    s = (mantissa - 1) / (mantissa + 1)
    series = polynomial(s * s, _LOG_SERIES)
    value = (_from_bits(exponent) - (2.0**52 + 1023)) * math.log(2) + s * series
    return select(x >= sys.float_info.min, select(x < INF, value, x), select(x >= 0, -INF, NAN))


def log1p(x: Node) -> Node:
    rounded = 1 + x
    lost = (x - (rounded - 1)) * (1 / rounded)  # the derivative needs this reciprocal too
    return log(rounded) + select(abs(lost) < 1, lost, 0.0)


def integer_power(x: Node, exponent: int) -> Node:
    if exponent < 0:
        return integer_power(1 / x, -exponent)
    if exponent == 0:
        return lift(1, x.kind)
    root = integer_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _is_integer(x: Node) -> Node:
    return equal(apply("floor", x), x)


def pow(x: Node, y: Node) -> Node:
    if is_constant(y) and y.value.is_integer() and abs(y.value) <= 16:
        return integer_power(x, int(y.value))
    magnitude = select(equal(y, 0) | equal(abs(x), 1) & (equal(y, y) | (x > 0)), 1.0, exp(y * log(abs(x))))
    odd = _is_integer(y) & ~_is_integer(y * 0.5)
    return select((x < 0) & (x > -INF) & ~_is_integer(y), NAN, select(odd, with_sign(magnitude, x), magnitude))


def cbrt(x: Node) -> Node:
    guess = exp(log(abs(x)) * (1 / 3))
    refined = (2 * guess + abs(x) / (guess * guess)) * (1 / 3)
    return select((guess > 0) & (guess < INF), with_sign(refined, x), x)


def logistic(x: Node) -> Node:
    return 1 / (1 + exp(-x))


def tanh(x: Node) -> Node:
    t = expm1(-2 * abs(x))
    return with_sign(t / (t + 2), x)


def cosh(x: Node) -> Node:
    root = exp(0.5 * abs(x))  # exp(x) itself overflows first
    return 0.5 * root * root + 0.5 / (root * root)


def sinh(x: Node) -> Node:
    t = expm1(abs(x))
    return with_sign(select(abs(x) < 20, 0.5 * (t + t / (t + 1)), cosh(x)), x)


def asinh(x: Node) -> Node:
    a = abs(x)
    near = log1p(a + a * a / (1 + apply("sqrt", 1 + a * a)))
    return with_sign(select(a < 1e9, near, log(a) + math.log(2)), x)


def acosh(x: Node) -> Node:
    t = x - 1
    return select(x < 1, NAN, select(x < 1e9, log1p(t + apply("sqrt", t * (t + 2))), log(x) + math.log(2)))


def atanh(x: Node) -> Node:
    return with_sign(select(abs(x) > 1, NAN, 0.5 * log1p(2 * abs(x) / (1 - abs(x)))), x)


def _sine_of_quarter_turns(turns: Node, r: Node) -> Node:
    """sin(turns * pi / 2 + r), for whole turns and |r| up to a little over pi / 4."""
    odd, even = r * polynomial(r * r, _SINE_SERIES), polynomial(r * r, _COSINE_SERIES)
    quadrant = _bits(turns + _ROUNDER)
    sign = apply("shift_left", quadrant & 2, lift(62, INT))
    return _from_bits(apply("xor", _bits(select(equal(quadrant & 1, 0), odd, even)), sign))


def _sine(x: Node, extra_turns: float) -> Node:
    turns = apply("rint", x * (2 / math.pi))
    first, second, third = _parts(_HALF_PI, 3)
    r = fma(turns, -third, fma(turns, -second, fma(turns, -first, x)))
    # Beyond 2**50 neighbouring floats are too far apart for a phase to mean anything.
    return select(abs(x) < 2.0**50, _sine_of_quarter_turns(turns + extra_turns, r), NAN)


def sin(x: Node) -> Node:
    return _sine(x, 0)


def cos(x: Node) -> Node:
    return _sine(x, 1)


def tan(x: Node) -> Node:
    return sin(x) / cos(x)


def sinpi(x: Node, extra_turns: float = 0) -> Node:
    x = x - 2 * apply("rint", 0.5 * x)
    turns = apply("rint", 2 * x)
    return _sine_of_quarter_turns(turns + extra_turns, math.pi * (x - 0.5 * turns))


def cospi(x: Node) -> Node:
    return sinpi(x, 1)


def atan(x: Node) -> Node:
    a = abs(x)
    far, middle = a > 1 + math.sqrt(2), a > math.sqrt(2) - 1
    r = select(far, -1.0, select(middle, a - 1, a)) / select(far, a, select(middle, a + 1, 1.0))
    series = r * polynomial(r * r, [(-1) ** i / (2 * i + 1) for i in range(21)])
    return with_sign(series + select(far, math.pi / 2, select(middle, math.pi / 4, 0.0)), x)


def atan2(y: Node, x: Node) -> Node:
    ratio = select(equal(abs(x), abs(y)), select(equal(y, 0), 0.0, 1.0), abs(y) / abs(x))
    return with_sign(select(with_sign(lift(1, FLOAT), x) < 0, math.pi - atan(ratio), atan(ratio)), y)


def asin(x: Node) -> Node:
    return atan(x / apply("sqrt", (1 - x) * (1 + x)))


def acos(x: Node) -> Node:
    return 2 * atan(apply("sqrt", (1 - x) / (1 + x)))


def rem(x: Node, y: Node) -> Node:
    a, b = abs(x), abs(y)
    rest = fma(apply("trunc", a / b), -b, a)
    return select(a < b, x, with_sign(select(rest < 0, rest + b, rest), x))


def round_half_away(x: Node) -> Node:
    return apply("trunc", x + with_sign(lift(0.49999999999999994, FLOAT), x))
