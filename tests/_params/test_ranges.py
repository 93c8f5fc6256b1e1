"""No interval leaves the range of what it describes, and nothing undetermined has a number."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import NORMAL, draws, unwarned
from jax.scipy.stats import multivariate_normal
from scipy import special

import jaxlik as jl

TABLE = {"x": np.repeat([0, 1], 12), "y": np.repeat([0, 1, 0, 1], [9, 3, 3, 9])}


def and_loaded(fit, tmp_path):
    fit.save(tmp_path / "saved")
    return fit, jl.load(tmp_path / "saved")


def test_an_interval_stops_at_a_bound(tmp_path):
    for fit in and_loaded(jl.distribution("gamma").fit([0.3, 1.2, 2.9, 0.8, 5.5]), tmp_path):
        assert fit.confint()["rate"].tolist() == [0, pytest.approx(fit.params["rate"] + 1.959964 * fit.se["rate"])]
        assert fit.to_frame()["lower"].min() == fit.derive(lambda p: p["rate"]).confint()[0] == 0
    for fit in and_loaded(jl.distribution("multinomial").fit(list("aaaaaaaaaaaaabbc")), tmp_path):
        ends = np.array([*fit.confint(0.99).values(), fit.derive(lambda p: p["a"] + p["b"]).confint(0.99)])
        assert (ends.min(), ends.max()) == pytest.approx((0, 1), abs=1e-12)


def test_a_monotone_function_has_the_image_of_the_interval(tmp_path):
    for fit in and_loaded(jl.regression("y ~ x", "binomial").fit(TABLE), tmp_path):
        found = fit.derive(lambda p: {"odds": jnp.exp(-p["x"]), "chance": jax.nn.sigmoid(p["Intercept"] + p["x"])})
        np.testing.assert_allclose(found.confint(0.9)["odds"], np.exp(-fit.confint(0.9)["x"][::-1]))
        np.testing.assert_allclose(
            found.confint()["chance"], fit.predict({"x": [1]})[["mean_lower", "mean_upper"]].iloc[0]
        )


def test_what_a_model_reports_keeps_its_range(tmp_path):
    def loglik(p, y):
        return y * p["b"] - jnp.logaddexp(0, p["b"])

    def report(p):
        return {"b": p["b"], "odds": jnp.exp(p["b"]), "percent": 100 * jax.nn.sigmoid(p["b"])}

    for fit in and_loaded(jl.Model(loglik, {"b": 0.0}, report=report).fit([1, 1, 1, 1, 0]), tmp_path):
        ends = fit.confint(0.9)
        np.testing.assert_allclose([ends["odds"], ends["percent"]], [np.exp(ends["b"]), 100 * special.expit(ends["b"])])
        np.testing.assert_allclose(fit.derive(lambda p: p["odds"]).confint(0.9), ends["odds"])


def test_a_correlation_stays_within_one():
    model = jl.Model(lambda p, y: multivariate_normal.logpdf(y, np.zeros(2), p["S"]), {"S": jl.covariance(np.eye(2))})
    fits = model.fit_many(draws(200, 6, 1) + draws(200, 6, 2, seed=1) / 3)
    ends = fits.derive(lambda p: p["S"][0, 1] / jnp.sqrt(p["S"][0, 0] * p["S"][1, 1])).confint()
    assert abs(ends).max() <= 1 + 1e-9 and fits.confint()["S"][:, 0, 0].min() == 0


def test_functions_that_turn_end_or_have_a_pole():
    fit = NORMAL.fit([-1.0, 0.2, 0.5, 1.5])
    low, high = fit.confint()["mu"]
    found = fit.derive(lambda p: jnp.array([p["mu"] ** 2, jnp.sqrt(p["mu"]), 1 / p["mu"]])).confint()
    assert low < 0
    np.testing.assert_allclose(found, [[0, high**2], [0, high**0.5], [-np.inf, np.inf]], atol=1e-3)


def test_an_averaged_prediction_keeps_its_range():
    fits = {formula: jl.regression(formula, "binomial").fit(TABLE) for formula in ("y ~ 1", "y ~ x")}
    found = jl.compare(fits).predict({"x": [-2, 3]})
    assert found["mean_lower"].min() > 0 and found["mean_upper"].max() < 1


def test_a_prediction_on_an_edge_has_no_error():
    a, b = draws(2, 100, seed=6)
    table = {"a": a, "b": b, "y": np.random.default_rng(1).random(100) < np.exp(-0.4 + 0.3 * a - 0.3 * b)}
    with unwarned():
        fit = jl.regression("y ~ a + b", "binomial", "log").fit(table)
    found = fit.predict({"a": [0.0], "b": [0.0]})
    assert fit.status == "support_edge" and found["mean"][0] > 0
    assert found[["se", "mean_lower", "mean_upper"]].isna().all(axis=None)


def test_a_model_takes_its_own_estimates():
    y, model = 100 + draws(2, 60).cumsum(axis=1) + np.arange(60), jl.ets("AAA", 4)
    with unwarned():
        fits = model.fit_many(y)
        np.testing.assert_allclose(model.fit_many(y, fixed=fits.params).loglik, fits.loglik)
        assert model.fit(y[0], start=fits[0].params, starts=1).iterations < 3
        assert model.fit(y[0], fixed={"alpha": 0.5, "beta": 0.1}).params["beta"] == pytest.approx(0.1)
    assert model.loglik(fits[1].params, y[1]) == pytest.approx(fits.loglik[1])
    with pytest.raises(jl.ModelError, match=r"do not determine \['alpha', 'beta_ratio'\]"):
        model.fit(y[0], fixed={"beta": 0.1})
    with pytest.raises(jl.ModelError, match="no parameters within their bounds"):
        model.fit(y[0], fixed={"alpha": 0.1, "beta": 0.5})
