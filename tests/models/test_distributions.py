"""`jl.distribution` and `jl.mixture`."""

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_fit, draws, flat, unwarned
from peers import FAMILIES, PEERS
from scipy import optimize, stats

import jaxlik as jl
from jaxlik import families

LIVES = stats.weibull_min(1.7, scale=3).rvs(150, random_state=0)


@pytest.mark.parametrize("name", sorted(PEERS.keys() - {"ordinal", "log_s", "log_laplace", "log_generalised_normal"}))
def test_every_family_recovers_its_parameters_in_a_batch(name):
    family, params = FAMILIES[name], PEERS[name][0]
    samples, truth = family.sample(1, *params, size=(200, 300)), np.array(params[: len(family.names)])
    with unwarned():
        fits = jl.distribution(name, trials=12 if family.known else None).fit_many(samples)
    assert fits.converged.mean() > 0.98 and set(fits.backend) == {"kernel"}
    assert np.all(fits.loglik > np.sum(family.logpdf(samples, *params), axis=1) - 1e-9)
    errors = (np.array(list(fits.params.values())).T - truth) / np.array(list(fits.se.values())).T
    assert np.all(abs(np.mean(abs(errors[fits.converged]) < 1.96, axis=0) - 0.945) < 0.055)


def assert_is_maximum(fit, loglik):
    """Of an independent function, by a search without derivatives."""
    best = optimize.minimize(lambda x: -loglik(*x), flat(fit.params) * 1.05, method="Nelder-Mead", tol=1e-9)
    assert fit.status == "ok" and fit.loglik == pytest.approx(-best.fun, abs=1e-7)
    np.testing.assert_allclose(flat(fit.params), best.x, rtol=1e-4)


def test_right_censoring_with_late_entry():
    table = pd.DataFrame(
        {"y": np.minimum(LIVES, 4), "died": LIVES < 4, "since": np.minimum(LIVES / 3, 1) * (LIVES > 2)}
    )

    def loglik(shape, rate):
        peer = stats.gamma(shape, scale=1 / rate)
        return np.sum(np.where(table.died, peer.logpdf(table.y), peer.logsf(table.y)) - peer.logsf(table.since))

    model = jl.distribution("gamma", event="died", entry="since")
    assert_is_maximum(model.fit(table), loglik)
    assert_same_fit(model.fit(table.y, table.died, table.since), model.fit(table))


def test_intervals_with_open_ends_and_exact_values():
    lower, upper = np.floor(LIVES).clip(max=4), np.where(LIVES < 4, np.ceil(LIVES), np.inf)
    lower[:20] = upper[:20] = LIVES[:20]

    def loglik(shape, scale):
        peer = stats.weibull_min(shape, scale=scale)
        return peer.logpdf(LIVES[:20]).sum() + np.log(peer.cdf(upper[20:]) - peer.cdf(lower[20:])).sum()

    assert_is_maximum(jl.distribution("weibull", upper="until").fit(lower, upper), loglik)


def test_limits_of_detection_and_truncation():
    def censored(mu, sigma):
        peer = stats.lognorm(sigma, scale=np.exp(mu))
        return np.select([LIVES <= 1, LIVES >= 5], [peer.logcdf(1), peer.logsf(5)], peer.logpdf(LIVES)).sum()

    assert_is_maximum(jl.distribution("lognormal", censor=(1, 5)).fit(LIVES.clip(1, 5)), censored)
    seen = LIVES[(LIVES > 1) & (LIVES < 5)]
    fit = jl.distribution("normal", truncate=(1, "top")).fit({"y": seen, "top": 0 * seen + 5})
    assert_is_maximum(fit, lambda m, s: stats.truncnorm.logpdf(seen, (1 - m) / s, (5 - m) / s, m, s).sum())


def test_thresholds():
    peaks = jl.distribution("gpd", threshold=2).fit(LIVES)
    assert (peaks.nobs, peaks.dropped) == (np.sum(LIVES > 2), np.sum(LIVES <= 2))
    assert_is_maximum(peaks, lambda scale, shape: stats.genpareto.logpdf(LIVES[LIVES > 2], shape, 2, scale).sum())
    assert_same_fit(jl.distribution("weibull", threshold=10).fit(LIVES + 10), jl.distribution("weibull").fit(LIVES))


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (jl.distribution("gamma"), [[1, np.nan, -3, 0]], r"row 2, .* y is -3, but gamma takes .* above 0. 2 rows"),
        (jl.distribution("poisson"), [[1, 2.5]], "row 1, .* y is 2.5, but poisson takes whole numbers"),
        (jl.distribution("beta"), [{"y": [0.5, 1]}], "row 1, .* y is 1, .* above 0 and below 1"),
        (jl.distribution("normal"), [[1, np.inf]], "y is inf"),
        (jl.distribution("binomial"), [[0, 3]], "at most 1. Give the number of trials"),
        (jl.distribution("binomial", trials="n"), [[0, 3], [4, 2]], "row 1, .* at most 2"),
        (jl.distribution("weibull", event="e"), [[1, 3], [1, 2]], "row 1, .* event is 2"),
        (jl.distribution("weibull", entry="e"), [[1, 3], [2, 0]], "row 0, .* before its entry at 2"),
        (jl.distribution("weibull", upper="u"), [[1, 3], [2, np.nan]], "row 1, .* inf for an open end"),
        (jl.distribution("weibull", upper="u"), [[1, 3], [2, 2]], "row 1, .* above its upper end"),
        (jl.distribution("normal", censor=(0, None)), [[1, -1]], "y is -1, .* at least 0"),
    ],
)
def test_bad_values_are_named_with_their_row(model, data, message):
    with pytest.raises(jl.DataError, match=message):
        model.fit(*data)


def test_a_bad_value_spoils_only_its_series():
    table = pd.DataFrame({"y": np.r_[LIVES[:9], -1], "part": list("babababa") + ["b", "a"]})  # noqa: RUF005
    with pytest.warns(jl.FitWarning, match="1 bad_start"):
        fits = jl.distribution("weibull").fit_many(table, by="part")
    assert "In row 9, counted from 0, y is -1" in fits["a"].message and np.isnan(fits["a"].loglik)
    assert_same_fit(fits["b"], jl.distribution("weibull").fit(LIVES[:9:2]))


def test_the_laplace_is_the_median_with_errors_from_the_scores():
    y = draws(401)
    with pytest.warns(jl.FitWarning, match="kink in mu.*scores"):
        fit = jl.distribution("laplace").fit(y)
    scale = abs(y - np.median(y)).mean()
    assert fit.params == pytest.approx({"mu": np.median(y), "sigma": scale}, abs=1e-8)
    assert fit.loglik == pytest.approx(stats.laplace.logpdf(y, np.median(y), scale).sum(), abs=1e-7)
    assert fit.se["mu"] == pytest.approx(scale / np.sqrt(401), rel=0.05)
    assert (fit.converged, fit.suspects, fit.cov_method) == (True, ("mu",), "opg") and "OPG" in fit.summary()


def test_the_highest_cusp_is_found():
    samples = families.s.sample(0, 0, 1, size=(100, 60))
    scales = (np.sqrt(abs(samples[:, :, None] - samples[:, None])).mean(axis=1).min(axis=1) / 2) ** 2
    shortfall = -60 * (np.log(4 * scales) + 2) - jl.distribution("s").fit_many(samples).loglik
    assert shortfall.min() > -1e-9 and np.mean(shortfall < 1e-5) >= 0.97


def test_a_kinked_family_in_a_recursion_of_ones_own():
    def loglik(p, y):
        def step(previous, value):
            return value, families.laplace.logpdf(value, p["phi"] * previous, p["sigma"])

        return jax.lax.scan(step, 0.0, y)[1]

    y = draws(80).cumsum()
    with unwarned():
        fit = jl.Model(loglik, {"phi": 0.0, "sigma": jl.positive(1.0)}).fit(y)
    best = min(y[1:] / y[:-1], key=lambda phi: abs(y[1:] - phi * y[:-1]).sum())
    assert fit.params["phi"] == pytest.approx(best, abs=1e-8) and fit.se["phi"] > 0 and fit.backend == "kernel"


def test_mixtures_come_in_order_and_match_their_likelihood():
    random = np.random.default_rng(0)
    samples = random.poisson(np.where(random.random((30, 200)) < 0.7, 9, 2))
    fits = jl.mixture("poisson", 2).fit_many(samples)
    assert np.all(fits.params["mu1"] < fits.params["mu2"]) and set(fits.k) == {3} and set(fits.starts) == {8}
    swapped = jl.mixture("poisson", 2).fit(samples[0], start={"w1": 0.7, "mu1": 9, "mu2": 2}, starts=1)
    assert_same_fit(swapped, fits[0])
    p = swapped.params
    density = p["w1"] * stats.poisson.pmf(samples[0], p["mu1"]) + p["w2"] * stats.poisson.pmf(samples[0], p["mu2"])
    assert swapped.loglik == pytest.approx(np.log(density).sum()) == jl.mixture("poisson").loglik(p, samples[0])


def test_a_censored_mixture():
    y = np.r_[draws(150), 4 + draws(150, seed=1)]

    def loglik(w1, _, mu1, mu2, sigma1, sigma2):
        parts = [
            np.where(y < 5, peer.pdf(y), peer.sf(5)) for peer in (stats.norm(mu1, sigma1), stats.norm(mu2, sigma2))
        ]
        return np.log(w1 * parts[0] + (1 - w1) * parts[1]).sum()

    fit = jl.mixture("normal", 2, event="seen").fit(y.clip(max=5), y < 5)
    best = optimize.minimize(lambda x: -loglik(*x), [0.5, 0, 0, 4, 1, 1])
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)


def test_categories_and_predictions_of_a_sample():
    answers = ["no", "yes", None, "yes", "maybe"]
    assert jl.distribution("multinomial").fit(answers).params == pytest.approx({"maybe": 0.25, "no": 0.25, "yes": 0.5})
    assert jl.distribution("binomial").fit(answers[:4]).params["p"] == pytest.approx(2 / 3)
    fit = jl.distribution("weibull").fit(LIVES)
    found, peer = fit.predict().iloc[0], stats.weibull_min(fit.params["shape"], scale=fit.params["scale"])
    np.testing.assert_allclose(found[["mean", "median"]], [peer.mean(), peer.median()])
    np.testing.assert_allclose(fit.residuals(), stats.norm.ppf(peer.cdf(LIVES)), atol=1e-9)


def test_the_scale_stands_where_df_has_no_finite_estimate():
    with unwarned():
        fits = jl.distribution("student_t").fit_many(families.student_t.sample(0, 0, 1, 5, size=(300, 60)))
    assert set(fits.suspects) == {(), ("nu",)} and np.isfinite(fits.confint(method="profile")["sigma"]).all()
