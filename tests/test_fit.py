"""One fit, against closed forms and reference results."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.stats
from helpers import (
    GARCH,
    LINE,
    LOCATION_SCALE,
    NORMAL,
    WEIBULL,
    assert_matches_reference,
    assert_same_fit,
    both_backends,
    draws,
    flat,
    normal,
    reference,
    unwarned,
)
from jax import custom_vjp, lax
from jax.scipy import special, stats

import jaxlik as jl

Y = 3 + 2 * draws(40)


@both_backends
def test_normal_sample_in_closed_form(backend):
    fit, n, sd = NORMAL.fit(Y, backend=backend), len(Y), Y.std()
    loglik = scipy.stats.norm.logpdf(Y, Y.mean(), sd).sum()
    assert fit.params == pytest.approx({"mu": Y.mean(), "sigma": sd}, rel=1e-12)
    np.testing.assert_allclose(fit.cov, np.diag([sd**2 / n, sd**2 / (2 * n)]), rtol=1e-5, atol=1e-7)
    assert (fit.status, fit.converged, fit.suspects, fit.backend) == ("ok", True, (), backend)
    assert (fit.k, fit.nobs, fit.names) == (2, n, ["mu", "sigma"])
    penalties = {
        "deviance": 0,
        "aic": 4,
        "aicc": 4 * n / (n - 3),
        "bic": 2 * np.log(n),
        "bicc": 2 * np.log(n) * n / (n - 3),
        "hqic": 4 * np.log(np.log(n)),
        "bic_deviance": -(n - 2) * np.log(n),
    }
    for name, penalty in penalties.items():
        assert getattr(fit, name) == pytest.approx(-2 * loglik + penalty, rel=1e-12)
    np.testing.assert_allclose(fit.pointwise(), scipy.stats.norm.logpdf(Y, Y.mean(), sd))
    np.testing.assert_allclose(fit.confint(0.9)["mu"], scipy.stats.norm.interval(0.9, Y.mean(), sd / n**0.5), rtol=1e-6)


def test_corrected_criteria_are_infinite_without_spare_rows():
    fit = NORMAL.fit([1.0, 2.0, 4.0])
    assert (fit.aicc, fit.bicc) == (np.inf, np.inf)


@both_backends
def test_garch_benchmark(backend):
    case, table = reference("dem2gbp_garch")
    assert_matches_reference(GARCH.fit(table, backend=backend), case)


def test_kalman_filter_loses_its_first_row():
    def local_level(p, y):
        def step(state, observed):
            level, variance = state
            total = variance + p["noise"]
            following = (level + variance / total * (observed - level), variance * p["noise"] / total + p["drift"])
            return following, stats.norm.logpdf(observed, level, jnp.sqrt(total))

        return lax.scan(step, (y[0], p["noise"] + p["drift"]), y[1:])[1]

    case, table = reference("nile_local_level")
    assert_matches_reference(jl.Model(local_level, {"noise": jl.positive(1), "drift": jl.positive(1)}).fit(table), case)


def test_fixed_parameters():
    fit = NORMAL.fit(Y, fixed={"mu": 1})
    assert fit.params == pytest.approx({"mu": 1, "sigma": np.sqrt(np.mean((Y - 1) ** 2))})
    assert (fit.k, fit.se["mu"]) == (1, 0)
    everything = NORMAL.fit(Y, fixed={"mu": 1, "sigma": 2})
    assert (everything.status, everything.k) == ("ok", 0)
    assert everything.loglik == pytest.approx(scipy.stats.norm.logpdf(Y, 1, 2).sum())


@both_backends
def test_start_function_picks_the_basin(backend):
    def loglik(p, y):
        return -((p["a"] ** 2 - y**2) ** 2)

    series = np.array([[1.0, 1.2, 0.9], [-2, -2.1, -1.9]])
    for start in (lambda y: {"a": y.mean()}, lambda y: {"a": jnp.median(y)}, lambda y: {"a": float(np.median(y))}):
        fits = jl.Model(loglik, {"a": 5.0}, start=start).fit_many(series, backend=backend)
        np.testing.assert_allclose(fits.params["a"], [1, -1] * np.sqrt((series**2).mean(axis=1)))


@both_backends
def test_report_saturated_and_delta_method(backend):
    counts = np.array([2, 0, 5, 3, 1, 4])
    model = jl.Model(
        lambda p, y: stats.poisson.logpmf(y, jnp.exp(p["log_rate"])),
        {"log_rate": 0},
        report=lambda p: {"rate": jnp.exp(p["log_rate"]), "both": jnp.array([1, 2]) * p["log_rate"]},
        saturated=lambda y: stats.poisson.logpmf(y, 1.0 * y),
    )
    fit = model.fit(counts, backend=backend)
    assert fit.names == ["rate", "both[0]", "both[1]"] and fit.k == 1
    assert (fit.params["rate"], fit.se["rate"]) == pytest.approx((2.5, np.sqrt(2.5 / 6)))
    assert fit.deviance == pytest.approx(2 * scipy.special.xlogy(counts, counts / 2.5).sum())


def test_a_returned_total():
    model = jl.Model(lambda p, y: normal(p, y).sum(), LOCATION_SCALE)
    assert_same_fit(model.fit(Y), NORMAL.fit(Y))
    with pytest.raises(ValueError, match="returns their total"):
        model.fit(Y).pointwise()
    assert jl.Model(lambda p, y: normal(p, y[1:]).sum(), LOCATION_SCALE, nobs=lambda y: len(y) - 1).fit(Y).nobs == 39


def test_scalars_alone_are_one_observation():
    model = jl.Model(lambda p, heads, tosses: stats.binom.logpmf(heads, tosses, p["p"]), {"p": jl.bounded(0.5, 0, 1)})
    fit = model.fit(13, 50)
    assert (fit.params["p"], fit.se["p"], fit.nobs) == pytest.approx((0.26, np.sqrt(0.26 * 0.74 / 50), 1))


def test_data_in_the_closure():
    x = draws(100, 2)
    y = x @ [1, 2] + draws(100, seed=1)
    fit = jl.Model(lambda p: stats.norm.logpdf(y, x @ p["beta"]), {"beta": np.zeros(2)}).fit()
    np.testing.assert_allclose(fit.params["beta"], np.linalg.lstsq(x, y)[0])
    assert fit.nobs == 100


@pytest.mark.parametrize(("size", "backend"), [(12, "kernel"), (12, "host"), (150, "host"), (150, "xla")])
def test_many_coefficients(size, backend):
    x = draws(600, size)
    y = x.sum(axis=1) + draws(600, seed=1)
    model = jl.Model(
        lambda p, x, y: stats.norm.logpdf(y, x @ p["beta"], p["sigma"]),
        {"beta": np.zeros(size), "sigma": jl.positive(1)},
    )
    fit, (beta, squares, *_) = model.fit(x, y, backend=backend), np.linalg.lstsq(x, y)
    assert fit.backend == backend
    np.testing.assert_allclose(fit.params["beta"], beta)
    np.testing.assert_allclose(fit.se["beta"], np.sqrt(np.diag(np.linalg.inv(x.T @ x)) * squares / 600), rtol=1e-5)


@both_backends
def test_one_long_series(backend):
    y = 5 + draws(100_003)
    fit = NORMAL.fit(y, backend=backend)
    assert fit.params == pytest.approx({"mu": y.mean(), "sigma": y.std()}, rel=1e-11)
    assert fit.loglik == pytest.approx(scipy.stats.norm.logpdf(y, y.mean(), y.std()).sum(), rel=1e-12)


def test_one_very_long_recursion():
    model = jl.Model(lambda p, y: -((y[1:] - p["phi"] * y[:-1]) ** 2), {"phi": 0.0})
    series = [draws(300_000), draws(50)]
    np.testing.assert_allclose(
        model.fit_many(series).params["phi"], [y[1:] @ y[:-1] / (y[:-1] @ y[:-1]) for y in series]
    )


def test_functions_that_only_reverse_mode_can_differentiate():
    square = custom_vjp(lambda v: v * v)
    square.defvjp(lambda v: (v * v, v), lambda v, g: (2 * v * g,))
    fit = jl.Model(lambda p, y: -0.5 * square(y - p["mu"]), {"mu": 0.0}).fit(Y)
    assert (fit.backend, fit.params["mu"], fit.se["mu"]) == ("xla", pytest.approx(Y.mean()), pytest.approx(40**-0.5))


def test_dense_covariance_and_random_numbers_run_on_xla():
    def loglik(p, t, y):
        cov = jnp.exp(-abs(t[:, None] - t) / 3) + 0 * jax.random.normal(jax.random.key(0))
        return -0.5 * (y - p["mu"]) @ jnp.linalg.solve(cov, y - p["mu"]) + 0 * special.i0(p["mu"])

    t = np.arange(40.0)
    weights = np.linalg.solve(np.exp(-abs(t[:, None] - t) / 3), np.ones(40))
    assert jl.Model(loglik, {"mu": 0.1}).fit(t, Y).params["mu"] == pytest.approx(weights @ Y / weights.sum())


@pytest.mark.parametrize("optimizer", [optax.lbfgs(), optax.adam(0.05)], ids=["lbfgs", "adam"])
class TestOptax:
    def test_gives_newtons_result(self, optimizer):
        life = np.random.default_rng(0).weibull(1.5, (3, 60)) * 4
        data = np.minimum(life, 5), life < 5
        fits = WEIBULL.fit_many(*data, optimizer=optimizer)
        for fit, expected in zip(fits, WEIBULL.fit_many(*data), strict=True):
            assert_same_fit(fit, expected)
            assert fit.backend == "xla" and expected.iterations < fit.iterations < 2000

    def test_lands_on_bounds_and_respects_fixed(self, optimizer):
        model = jl.Model(normal, {"mu": jl.bounded(0.5, 0, 1), "sigma": jl.positive(1)})
        with pytest.warns(jl.FitWarning, match="on_bound"):
            assert model.fit(Y, optimizer=optimizer).params["mu"] == 1
        assert model.fit(Y, optimizer=optimizer, fixed={"mu": 0.3}).params["mu"] == 0.3


def test_an_optimiser_that_goes_nowhere_is_not_covered_up():
    with pytest.warns(jl.FitWarning, match="max_iterations"):
        fit = NORMAL.fit(Y, optimizer=optax.sgd(0.0), max_iterations=300)
    assert fit.params == {"mu": 0, "sigma": 1} and not fit.converged and fit.iterations == 300


@both_backends
def test_iteration_limit(backend):
    with pytest.warns(jl.FitWarning, match="max_iterations"):
        fit = NORMAL.fit(Y, max_iterations=1, backend=backend)
    assert fit.iterations == 1 and np.isnan(fit.aic) and np.isnan(flat(fit.se)).all()


def test_results_are_immutable_and_keep_their_data():
    y = Y.copy()
    fit = NORMAL.fit(y)
    y[:] = 0
    fit.params["mu"] = 0
    assert fit.params["mu"] == pytest.approx(Y.mean()) and fit.pointwise().sum() == pytest.approx(fit.loglik)
    for change in (lambda: setattr(fit, "loglik", 0), lambda: fit.cov.fill(0), lambda: setattr(NORMAL, "x", 0)):
        with pytest.raises((AttributeError, ValueError)):
            change()


def test_models_and_results_can_be_pickled():
    fit = NORMAL.fit(Y)
    model, copy = pickle.loads(pickle.dumps((NORMAL, fit)))
    assert model.fit(Y).params == copy.params == fit.params and copy.pointwise().sum() == pytest.approx(fit.loglik)


def test_changing_a_large_array_is_noticed():
    y = draws(2**21)
    fit = NORMAL.fit(y)
    y[5] = 0
    with pytest.raises(jl.DataError, match="changed since"):
        fit.pointwise()


def test_summary_and_frame():
    x = np.append(draws(39, seed=3), np.nan)
    fit = LINE.fit(x, Y)
    text, frame = fit.summary(), fit.to_frame()
    assert text.startswith("ok: ") and "1 row left out" in text and f"{fit.se['b']:.6g}" in text
    assert frame["name"].tolist() == ["a", "b", "sigma"]
    np.testing.assert_array_equal(frame[["lower", "upper"]], list(fit.confint().values()))
    with unwarned():
        assert "unbounded" in repr(NORMAL.fit([1.0]))
