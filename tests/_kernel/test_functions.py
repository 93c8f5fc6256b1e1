"""The kernel's elementary and special functions, against mpmath and NumPy."""

import math

import mpmath as mp
import numpy as np
import pytest
import scipy.special

from jaxlik._kernel.functions.library import LIBRARY
from jaxlik._kernel.ir.graph import Graph, lift, new_graph, node
from jaxlik._kernel.ir.operations import FLOAT, INT
from jaxlik._kernel.runtime import cpu

random = np.random.default_rng(0)


def spread(low, high, count=150):
    """Positive numbers, even in their logarithm, with extra ones of everyday size."""
    everyday = random.uniform(max(low, 1e-3), min(high, 12), count)
    return np.concatenate([np.exp(random.uniform(math.log(low), math.log(high), count)), everyday, [low, high]])


def signed(low, high):
    return np.concatenate([spread(low, high), -spread(low, high)])


def compiled(name, *columns, constants=()):
    with new_graph():
        fields = [node("field", (), FLOAT, i) for i in range(len(columns))]
        result = LIBRARY[name](*(lift(c, FLOAT) for c in constants), *fields)
        kernel = cpu.CpuKernel(
            Graph([node("field", (), FLOAT, "length"), *fields], [result], 0, lift(1, INT)), cpu.simd_width()
        )
    return kernel([np.ones(len(columns[0])), *columns], [])[0]


def exact(function, *columns):
    with mp.workdps(60):
        return np.array(
            [float(function(*map(mp.mpf, row))) for row in zip(*(c.tolist() for c in columns), strict=True)]
        )


UNIT = np.concatenate([signed(1e-300, 0.999), 1 - spread(1e-15, 0.5), spread(1e-15, 0.5) - 1])
BESSEL = np.concatenate([signed(1e-300, 1e30), np.linspace(12, 30, 73)])
RELATIVE = {
    "exp": (mp.exp, np.append(signed(1e-300, 708), 709.7), np.exp),
    "expm1": (mp.expm1, np.append(signed(1e-300, 709), -1e300), np.expm1),
    "log": (mp.log, np.concatenate([spread(2.3e-308, 1.7e308), 1 + signed(1e-15, 0.5)]), np.log),
    "log1p": (mp.log1p, np.concatenate([spread(1e-300, 1e308), UNIT]), np.log1p),
    "logistic": (lambda x: 1 / (1 + mp.exp(-x)), signed(1e-300, 700), scipy.special.expit),
    "tanh": (mp.tanh, signed(1e-300, 1e300), np.tanh),
    "sinh": (mp.sinh, signed(1e-300, 710), np.sinh),
    "cosh": (mp.cosh, signed(1e-300, 710), np.cosh),
    "asinh": (mp.asinh, signed(1e-300, 1e308), np.arcsinh),
    "acosh": (mp.acosh, 1 + spread(1e-15, 1e308), np.arccosh),
    "atanh": (mp.atanh, UNIT, np.arctanh),
    "sin": (mp.sin, np.append(signed(1e-300, 1e15), np.pi * np.arange(1, 50)), np.sin),
    "cos": (mp.cos, np.append(signed(1e-300, 1e15), np.pi * np.arange(0.5, 50)), np.cos),
    "tan": (mp.tan, signed(1e-300, 1e15), np.tan),
    "sinpi": (mp.sinpi, signed(1e-300, 1e14), lambda x: scipy.special.sindg(180 * x) + 0 * x),
    "cospi": (mp.cospi, signed(1e-300, 1e14), lambda x: scipy.special.cosdg(180 * x) + 0 * x),
    "atan": (mp.atan, signed(1e-300, 1e308), np.arctan),
    "asin": (mp.asin, UNIT, np.arcsin),
    "acos": (mp.acos, UNIT, np.arccos),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), signed(1e-300, 1e300), np.cbrt),
    "erf": (mp.erf, signed(1e-300, 1e4), scipy.special.erf),
    "erf_inv": (mp.erfinv, UNIT, scipy.special.erfinv),
    "bessel_i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), BESSEL, scipy.special.i0e),
    "bessel_i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), BESSEL, scipy.special.i1e),
    "erfc": (mp.erfc, signed(1e-300, 26.4), scipy.special.erfc),
}
SPECIAL_POINTS = np.array([0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 800.0, -800.0, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("name", RELATIVE)
def test_relative_error_over_the_whole_range(name):
    function, x, _ = RELATIVE[name]
    np.testing.assert_allclose(compiled(name, x), exact(function, x), rtol=1e-14 if "erf" in name else 2e-15)


@pytest.mark.parametrize("name", RELATIVE)
def test_zeros_infinities_and_nan(name):
    with np.errstate(all="ignore"):
        expected = RELATIVE[name][2](SPECIAL_POINTS)
    np.testing.assert_allclose(compiled(name, SPECIAL_POINTS), expected, rtol=1e-14)


def test_lgamma():
    """It has zeros, so the error is absolute near them."""
    x = np.concatenate([spread(1e-300, 1e305), -spread(1e-300, 1e13)[:-1], [-1e-5 - 3], np.arange(1, 515)])
    np.testing.assert_allclose(compiled("lgamma", x), exact(lambda v: mp.loggamma(v).real, x), rtol=4e-15, atol=2e-14)
    expected = [np.inf, np.inf, 0, np.inf, 0, np.inf, math.lgamma(800), np.inf, np.inf, np.inf, np.nan]
    np.testing.assert_allclose(compiled("lgamma", SPECIAL_POINTS), expected, rtol=1e-15)


@pytest.mark.parametrize("order", range(5))
def test_polygamma(order):
    def at(x):
        return compiled("digamma", x) if order == 0 else compiled("polygamma", x, constants=[order])

    positive, negative = spread(1e-50, 1e60, 60), -spread(1e-8, 90.3, 40)
    np.testing.assert_allclose(
        at(positive), exact(lambda v: mp.psi(order, v), positive), rtol=1e-13, atol=2e-15 * (order == 0)
    )
    np.testing.assert_allclose(at(negative), exact(lambda v: mp.psi(order, v), negative), rtol=1e-13, atol=1e-13)
    pole = np.inf if order % 2 else np.nan
    expected = [pole, pole, 0 if order else np.inf, np.nan, np.nan]
    np.testing.assert_array_equal(at(np.array([0, -2, np.inf, -np.inf, np.nan])), expected)


def test_power():
    x = spread(1e-100, 1e100)
    y = random.uniform(-3, 3, len(x))
    error = compiled("pow", x, y) / exact(mp.power, x, y) - 1
    assert np.all(abs(error) < 6e-16 * (1 + abs(y * np.log(x))))


def test_zeta():
    s, q = 1 + spread(1e-6, 40, 40), random.permutation(spread(1e-3, 1e3, 40))
    np.testing.assert_allclose(compiled("zeta", s, q), scipy.special.zeta(s, q), rtol=1e-13)
    np.testing.assert_array_equal(compiled("zeta", np.array([1, 0.5, 1e40]), np.ones(3)), [np.inf, np.nan, 1])


def test_angles_and_remainders():
    x, y = signed(1e-5, 1e8), random.permutation(signed(1e-5, 1e8))
    np.testing.assert_allclose(compiled("atan2", x, y), exact(mp.atan2, x, y), rtol=2e-15)
    np.testing.assert_array_equal(compiled("rem", x, y), np.fmod(x, y))


@pytest.mark.parametrize(("name", "expected"), [("pow", np.power), ("atan2", np.arctan2), ("rem", np.fmod)])
def test_special_points_of_two_arguments(name, expected):
    points = np.array([0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, np.inf, -np.inf, np.nan])
    x, y = (grid.ravel() for grid in np.meshgrid(points, points))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compiled(name, x, y), expected(x, y), rtol=2e-15)


def test_every_library_function_is_tested():
    assert set(LIBRARY) == {
        *RELATIVE,
        "lgamma",
        "lgamma_of_fraction",
        "digamma",
        "polygamma",
        "pow",
        "atan2",
        "rem",
        "zeta",
    }
