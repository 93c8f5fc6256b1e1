"""Functions whose value or derivatives JAX gets wrong, inside a user's likelihood, against mpmath."""

import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from helpers import both_backends, unwarned
from jax.scipy import special, stats

import jaxlik as jl


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def upper_gamma(a, x):
    return mp.gammainc(a, x, mp.inf, regularized=True)


GAMMA_POINTS = [
    (2.5, 3),
    (1, 4),
    (3, 9),
    (0.05, 0.3),
    (0.3, 3.1),
    (8, 1e-3),
    (2, 300),
    (400, 380),
    (400, 440),
    (5e3, 5001),
]
CASES = {
    "betaln": (
        special.betaln,
        lambda a, b: mp.log(mp.beta(a, b)),
        [(2, 2), (3, 8), (8, 8), (0.01, 50), (3, 1e9), (2e3, 2e3)],
    ),
    "gammainc": (
        lambda a, x: jnp.log(special.gammainc(a, x)),
        lambda a, x: mp.log(lower_gamma(a, x)),
        GAMMA_POINTS[:6] + GAMMA_POINTS[7:],
    ),
    "gamma.logsf": (
        lambda a, x: stats.gamma.logsf(x, a),
        lambda a, x: mp.log(upper_gamma(a, x)),
        GAMMA_POINTS[:5] + GAMMA_POINTS[6:],
    ),
    "betainc": (
        special.betainc,
        lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True),
        [
            (2.5, 3, 0.4),
            (1, 1, 0.3),
            (2, 2, 0.9),
            (0.1, 0.2, 0.5),
            (300, 200, 0.61),
            (500, 0.5, 0.997),
            (0.5, 40, 1e-6),
        ],
    ),
    "log_ndtr": (
        special.log_ndtr,
        lambda x: mp.log(mp.ncdf(x)),
        [(-1e5,), (-1e4,), (-21,), (-19,), (-1,), (0,), (3,), (9,)],
    ),
    "softplus by hand": (
        lambda x: jnp.maximum(0, x) + jnp.log1p(jnp.exp(-abs(x))),
        lambda x: mp.log1p(mp.exp(x)),
        [(0,), (2,)],
    ),
    "log(1 + exp)": (lambda x: jnp.log(1 + jnp.exp(x)), lambda x: mp.log1p(mp.exp(x)), [(0,), (-40,), (900,)]),
    "xlogy at 0": (lambda rate: stats.poisson.logpmf(0, rate), lambda rate: -rate, [(0,), (2,)]),
    "xlog1py at 1": (lambda p: stats.bernoulli.logpmf(1, p), mp.log, [(1,), (0.5,)]),
    "power of 0": (lambda k, s: (0.0 * s / s) ** k + k * s, lambda k, s: k * s, [(0.5, 2), (1, 2), (1.5, 2)]),
}


@both_backends
@pytest.mark.parametrize("name", CASES)
def test_value_and_two_derivatives(name, backend):
    function, exact, points = CASES[name]
    size = len(points[0])
    model = jl.Model(lambda p, y: function(*p["x"]) + y, {"x": np.ones(size)})
    with unwarned():
        fits = model.fit_many(np.zeros((len(points), 1)), start={"x": points}, max_iterations=0, backend=backend)
    unit = np.eye(size, dtype=int)
    for point, value, gradient, hessian in zip(points, *fits.view.maxima.jet, strict=True):
        with mp.workdps(40):
            at = [mp.mpf(x) for x in point]
            expected = [
                float(mp.diff(exact, at, order.tolist()))
                for order in [0 * unit[0], *unit, *(unit[:, None] + unit).reshape(-1, size)]
            ]
        np.testing.assert_allclose(
            [value, *gradient, *hessian.ravel()],
            expected,
            rtol=2e-8,
            atol=1e-14 * np.abs(expected).max(),
            err_msg=str(point),
        )


@both_backends
def test_zero_rows_under_a_power(backend):
    model = jl.Model(
        lambda p, t: -((t / p["scale"]) ** p["shape"]) + jnp.log(p["shape"] / p["scale"]) * 0.2,
        {"shape": jl.positive(1), "scale": jl.positive(1)},
    )
    with unwarned():
        outcome = model.fit([0.0, 0.5], max_iterations=0, backend=backend).view.maxima
    assert outcome.gradient[0] == pytest.approx([0.4 - 0.5 * np.log(0.5), 0.1]) and np.isfinite(outcome.hessian).all()


def test_reverse_mode_passes_through_the_incomplete_gamma():
    x = np.linspace(0.5, 4, 20)
    model = jl.Model(lambda p, x: special.gammaincc(p["a"].sum(), x), {"a": np.full(20, 0.1)})
    expected = sum(float(mp.diff(lambda a, v=v: upper_gamma(a, v), 2, 2)) for v in x)
    np.testing.assert_allclose(model.hessian({"a": np.full(20, 0.1)}, x), expected)
