"""Each kind of fault, on many simulated series, so that no diagnosis rests on one lucky data set."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from gauntlet_models import LIKELIHOODS, logistic, logistic_terms, negative_binomial, poisson_terms
from helpers import (
    GARCH,
    LINE,
    LOCATION_SCALE,
    NORMAL,
    both_backends,
    draws,
    garch_returns,
    line,
    normal,
    unwarned,
    weibull,
)
from jax import lax
from jax.scipy import stats

import jaxlik as jl

random, SHAPE = np.random.default_rng(1), (40, 60)
X, Z = draws(2, *SHAPE)
UNITS = 10 ** random.uniform(-8, 8, (40, 1))
GROUP = 1.0 * (np.arange(60) < 9) + 0 * X
FLAGS, COUNTS = 1.0 * (random.logistic(size=SHAPE) < X), random.poisson(np.exp(1 + 0.3 * X))
ONE = jl.positive(1.0)
B2, B3, LINEAR = {"b0": 0, "b1": 0}, {"b0": 0, "b1": 0, "b2": 0}, {"a": 0, "b": 0, "sigma": ONE}
QUASI = LIKELIHOODS["quasi-separation"]


def bernoulli(link):
    def loglik(p, x, y):
        chance = link(p["b0"] + p["b1"] * x)
        return y * jnp.log(chance) + (1 - y) * jnp.log(1 - chance)

    return loglik


@jax.custom_jvp
def square_with_wrong_rule(v):
    return v * v


square_with_wrong_rule.defjvps(lambda tangent, _, v: 3 * v * tangent)

# By status: the suspects, the function, its parameters, and the data.
FAULTS = {
    "unbounded": {
        "constant": ("sigma", normal, LOCATION_SCALE, X[:, :1] * UNITS + 0 * X),
        "one row": ("sigma", normal, LOCATION_SCALE, X[:, :1]),
        "fewer rows than parameters": ("sigma", line, LINEAR, X[:, :2], Z[:, :2]),
        "exact line": ("sigma", line, LINEAR, X, 0.3 + 1.7 * X),
        "concentrated": (
            "b0 b1",
            lambda p, x, y: -jnp.log(jnp.mean((y - p["b0"] - p["b1"] * x) ** 2)) * len(y),
            B2,
            X,
            0.3 + 1.7 * X,
        ),
        "equal lifetimes": ("shape", weibull, {"shape": ONE, "scale": ONE}, abs(X[:, :1]) + 0 * X, 1 + 0 * X),
    },
    "no_finite_maximum": {
        "separation off centre": ("b0 b1", logistic, B2, (X + 5) * UNITS, X > 0.5),
        "sigmoid": ("b0 b1", bernoulli(jax.nn.sigmoid), B2, X, X > 0),
        "probit": ("b0 b1", bernoulli(stats.norm.cdf), B2, X, X > 0),
        "separated baseline": ("b0 b2", QUASI, B3, X, 1 - GROUP, np.maximum(FLAGS, GROUP)),
        "started far out": ("b2", QUASI, B3 | {"b2": 60}, X, GROUP, np.maximum(FLAGS, GROUP)),
        "more columns than needed": (
            "b[0] b[1] b[2] b[3] b[4]",
            lambda p, x, y: logistic_terms(x @ p["b"], y),
            {"b": np.zeros(5)},
            X.reshape(40, 12, 5),
            X[:, ::5] > 0,
        ),
        "group of zeros": (
            "b2",
            lambda p, x, g, y: poisson_terms(p["b0"] + p["b1"] * x + p["b2"] * g, y),
            B3,
            X,
            GROUP,
            COUNTS * (1 - GROUP),
        ),
        "underdispersed": ("size", negative_binomial, {"mu": ONE, "size": ONE}, random.binomial(8, 0.5, SHAPE)),
        "light tails": (
            "df",
            lambda p, y: stats.t.logpdf(y, p["df"], p["mu"], p["sigma"]),
            LOCATION_SCALE | {"df": jl.positive(5)},
            random.random(SHAPE),
        ),
        "all censored": ("shape scale", weibull, {"shape": ONE, "scale": ONE}, abs(X), 0 * X),
    },
    "not_identified": {
        "collinear": (
            "b1 b2",
            lambda p, x, z, y: poisson_terms(p["b0"] + p["b1"] * x + p["b2"] * z, y),
            B3,
            X,
            3.7 * X,
            COUNTS,
        ),
        "product": ("a b", lambda p, y: stats.norm.logpdf(y, p["a"] * p["b"], p["sigma"]), LINEAR, Z + 3),
        "product in a box": (
            "a b",
            lambda p, y: stats.bernoulli.logpmf(y, p["a"] * p["b"]),
            {"a": jl.bounded(0.5, 0, 1), "b": jl.bounded(0.7, 0, 1)},
            FLAGS,
        ),
        "two variances": (
            "a b",
            lambda p, y: stats.norm.logpdf(y, 0, jnp.sqrt(p["a"] + p["b"])),
            {"a": ONE, "b": jl.positive(2)},
            Z * 3,
        ),
        "unused": ("u v", normal, LOCATION_SCALE | {"u": ONE, "v": 0}, Z),
    },
    "not_smooth": {
        "even sample": ("mu", LIKELIHOODS["laplace-kink"], {"mu": 0, "b": ONE}, (Z + 3) * UNITS),
        "change point": (
            "at",
            lambda p, y: stats.norm.logpdf(y, 3 * (jnp.arange(len(y)) > p["at"])),
            {"at": 25},
            Z + 3 * (np.arange(60) > 30),
        ),
    },
    "support_edge": {
        "uniform": ("a b", lambda p, y: stats.uniform.logpdf(y, p["a"], p["b"] - p["a"]), {"a": 0, "b": 1}, Z),
        "threshold": ("mu", lambda p, y: stats.expon.logpdf(y, p["mu"], p["sigma"]), LOCATION_SCALE, abs(Z) + X[:, :1]),
        "pareto": (
            "least",
            lambda p, y: stats.pareto.logpdf(y, p["a"], scale=p["least"]),
            {"a": ONE, "least": ONE},
            np.exp(abs(Z)) * UNITS,
        ),
    },
    "on_bound": {
        "root of the parameter": (
            "t",
            lambda p, y: stats.norm.logpdf(y, p["mu"], 1 + jnp.sqrt(p["t"])),
            {"mu": 0, "t": ONE},
            Z / 2,
        ),
        "square of the parameter": (
            "t",
            lambda p, y: stats.norm.logpdf(y, p["mu"], jnp.sqrt(1 + p["t"] ** 2)),
            {"mu": 0, "t": ONE},
            Z / 2,
        ),
        "no events": ("rate", lambda p, y: y * jnp.log(p["rate"]) - p["rate"], {"rate": ONE}, 0 * Z),
    },
    "bad_derivative": {
        "wrong rule": ("mu", lambda p, y: -square_with_wrong_rule(y - p["mu"]), {"mu": 0}, Z + 1),
        "part of it stopped": (
            "mu",
            lambda p, y: normal(p, y) - 0.3 * lax.stop_gradient(p["mu"]),
            LOCATION_SCALE,
            Z + 1,
        ),
        "all of it stopped": (
            "mu",
            lambda p, y: normal(p | {"mu": lax.stop_gradient(p["mu"])}, y),
            LOCATION_SCALE,
            Z + 1,
        ),
        "root of zero": ("a", lambda p, x, y: stats.norm.logpdf(y, jnp.sqrt(p["a"] * x)), {"a": ONE}, GROUP, Z + 1),
    },
    "precision": {"covariate far from 0": ("a b", line, LINEAR, X + 1e8, X + Z)},
    "ok": {
        "two rows": ("", normal, LOCATION_SCALE, Z[:, :2] * UNITS),
        "covariate off centre": ("", line, LINEAR, X + 10 ** random.uniform(0, 5.5, (40, 1)), X + Z),
        "response far from 0": ("", normal, LOCATION_SCALE, Z + 1e11),
        "start on a bound": (
            "",
            lambda p, y: stats.norm.logpdf(y, 0, jnp.sqrt(1 + p["t"] ** 2)),
            {"t": jl.positive(0)},
            2 * Z,
        ),
        "equal components": (
            "",
            LIKELIHOODS["mixture-collapse"],
            {"w": jl.bounded(0.5, 0, 1), "m1": 0, "s1": ONE, "m2": 0, "s2": ONE},
            Z + 3 * np.sign(X),
        ),
        "huber": (
            "",
            lambda p, y: -jnp.where(abs(y - p["mu"]) < 1, (y - p["mu"]) ** 2 / 2, abs(y - p["mu"]) - 0.5),
            {"mu": 0},
            2 * Z + 50,
        ),
        "cauchy": ("", lambda p, y: stats.cauchy.logpdf(y, p["mu"], p["sigma"]), LOCATION_SCALE, (Z / X + 100) * UNITS),
    },
}


@pytest.mark.parametrize(("status", "name"), [(status, name) for status in FAULTS for name in FAULTS[status]])
def test_fault(status, name):
    suspects, loglik, params, *data = FAULTS[status][name]
    with unwarned():
        fits = jl.Model(loglik, params).fit_many(*data)
    assert set(fits.status) == {status} and set(fits.suspects) == {tuple(suspects.split())}


@both_backends
def test_the_maximum_along_a_hidden_edge(backend):
    def loglik(p, x, z, y):
        inside = stats.norm.logpdf(y, p["alpha"] * x + p["beta"] * z, p["sigma"])
        return jnp.where(p["alpha"] + p["beta"] >= 1, -jnp.inf, inside)

    x, z, y = X[0], Z[0], 0.8 * X[0] + 0.7 * Z[0] + X[1] / 2
    with pytest.warns(jl.FitWarning, match="support_edge.*alpha and beta"):
        fit = jl.Model(loglik, {"alpha": jl.bounded(0.1, 0, 1), "beta": jl.bounded(0.1, 0, 1), "sigma": ONE}).fit(
            x, z, y, backend=backend
        )
    alpha = (x - z) @ (y - z) / ((x - z) @ (x - z))
    assert (fit.params["alpha"], fit.params["beta"]) == pytest.approx((alpha, 1 - alpha), abs=1e-4)
    assert fit.converged and fit.se["sigma"] == pytest.approx(fit.params["sigma"] / 120**0.5, rel=1e-4)


def test_least_absolute_deviations_equal_the_linear_programme():
    x, y = X[:4].T, X[:4].sum(axis=0) + Z[0]
    with pytest.warns(jl.FitWarning, match="not_smooth"):
        fit = jl.Model(lambda p, x, y: -abs(y - x @ p["b"]), {"b": np.zeros(4)}).fit(x, y)
    dual = scipy.optimize.linprog(-y, A_eq=x.T, b_eq=np.zeros(4), bounds=(-1, 1))
    assert fit.loglik == pytest.approx(dual.fun, abs=1e-5)


def test_a_bound_on_which_the_other_derivatives_are_not_finite():
    def loglik(p, y):
        parts = jnp.log(jnp.array([1 - p["w"], p["w"]])) + stats.norm.logpdf(y[:, None], p["mu"] * jnp.array([1, 50]))
        return jnp.log(jnp.exp(parts).sum(axis=1))

    with pytest.warns(jl.FitWarning, match="on_bound"):
        fit = jl.Model(loglik, {"w": jl.bounded(0.5, 0, 1), "mu": 1.0}).fit(Z[0] + 1)
    assert fit.params == pytest.approx({"w": 0, "mu": Z[0].mean() + 1}, abs=1e-8)
    assert fit.se["mu"] == pytest.approx(60**-0.5)


def test_short_returns_with_nearly_flat_likelihoods_all_converge():
    assert GARCH.fit_many(garch_returns(5000, 60)).converged.all()


def test_bad_data_are_found_by_their_original_row():
    with pytest.warns(jl.FitWarning, match="bad_start.*2 rows, counted from 0: 3, 4. The first has x=3.0, y=inf"):
        fit = LINE.fit([0, np.nan, 2, 3, 4, 5], [1, 2, 3, np.inf, -np.inf, 4])
    assert np.isnan([*fit.params.values(), fit.loglik]).all()


def test_an_index_out_of_range_spoils_only_its_own_series():
    model = jl.Model(lambda p, group, y: -((y - p["mu"][group]) ** 2), {"mu": np.zeros(2)})
    for backend in ("kernel", "xla"):
        with unwarned():
            fits = model.fit_many([[0, 1, 1], [0, 1, 2]], draws(2, 3), backend=backend)
        assert fits.status.tolist() == ["ok", "bad_start"] and "index is out of range" in fits.message[1]


def test_float32_constants_in_the_closure():
    def fit_with(constant):
        return jl.Model(lambda p, y: normal(p, y - constant), LOCATION_SCALE).fit(Z[0])

    for rounded in (jnp.float32(1700000001.25), X[0].astype(np.float32)):
        with pytest.warns(jl.FitWarning, match="precision.*float32"):
            fit_with(rounded)
    assert fit_with(jnp.float32(0.5)).params["mu"] == pytest.approx(NORMAL.fit(Z[0]).params["mu"] - 0.5)


@pytest.mark.parametrize("unit", [1e-12, 1e-20])
def test_tiny_units_do_not_make_a_ridge_unbounded(unit):
    y = unit * draws(50)
    params = {"a": 0.0, "b": 0.0, "s": jl.positive(1.0)}
    model = jl.Model(lambda p, y: jax.scipy.stats.norm.logpdf(y, p["a"] + p["b"], p["s"]), params)
    with unwarned():
        fit = model.fit(y)
    assert fit.status == "not_identified" and fit.params["s"] == pytest.approx(y.std(), rel=1e-4, abs=0)
