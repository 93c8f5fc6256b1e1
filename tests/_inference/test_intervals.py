"""Profile and bootstrap intervals, and derived quantities."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import (
    AUTOREGRESSION,
    LINE,
    LOCATION_SCALE,
    NORMAL,
    WEIBULL,
    autoregression,
    both_backends,
    draws,
    unwarned,
)
from jax.scipy.stats import norm
from scipy import optimize, special, stats

import jaxlik as jl

DROP = stats.chi2.ppf(0.95, 1) / 2
Y = 3 + 2 * draws(15)


@both_backends
def test_normal_profile_in_closed_form(backend):
    fit = NORMAL.fit(Y, backend=backend)
    reach = Y.std() * np.sqrt(np.expm1(2 * DROP / 15))
    np.testing.assert_allclose(fit.confint(method="profile")["mu"], Y.mean() + np.array([-reach, reach]), atol=1e-4)
    profile = fit.profile("mu")
    expected = fit.loglik - 7.5 * np.log1p((profile.values - Y.mean()) ** 2 / Y.var())
    np.testing.assert_allclose(profile.loglik, expected)
    assert profile.values[0] < profile.interval[0] and profile.better_start is None
    np.testing.assert_array_equal(np.isnan(fit.profile("sigma", [-1, 2]).loglik), [True, False])


def test_profiles_of_a_batch_cover_and_match_single_fits():
    life = 40 * np.random.default_rng(0).weibull(1.5, (3000, 25))
    time, event = np.minimum(life, 50), life < 50
    time[7] = np.nan
    with unwarned():
        ends = WEIBULL.fit_many(time, event).confint(method="profile")
    for name, truth in (("shape", 1.5), ("scale", 40)):
        assert 0.93 < np.mean((ends[name][:, 0] < truth) & (truth < ends[name][:, 1])) < 0.96
        np.testing.assert_allclose(ends[name][5], WEIBULL.fit(time[5], event[5]).confint(method="profile")[name], 1e-6)
        assert np.isnan(ends[name]).sum() == np.isnan(ends[name][7]).sum() == 2


def test_one_sided_at_a_bound():
    with unwarned():
        fit = jl.distribution("binomial", trials=20).fit([0])
    np.testing.assert_allclose(fit.confint(method="profile")["p"], [0, -np.expm1(-DROP / 20)], rtol=1e-4)
    # The estimate is inside, but the bound is not ruled out.
    model = jl.Model(lambda p, y: norm.logpdf(y, 0, jnp.sqrt(1 + p["tau2"])), {"tau2": jl.positive(1.0)})
    fit = model.fit(0.36 * Y)
    lower, upper = fit.confint(method="profile")["tau2"]
    assert (fit.status, lower) == ("ok", 0) and model.loglik({"tau2": upper}, 0.36 * Y) == pytest.approx(
        fit.loglik - DROP, abs=1e-3
    )


def test_infinite_ends():
    counts = np.array([3, 4, 5, 4, 2, 6, 4, 3, 5, 4, 7, 1])

    def shortfall(theta):
        return stats.nbinom.logpmf(counts, theta, theta / (theta + 4)).sum() - stats.poisson.logpmf(counts, 4).sum()

    with unwarned():
        ends = jl.distribution("negative_binomial").fit(counts).confint(method="profile")
        separated = jl.regression("y ~ 0 + x", "binomial").fit({"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]})
        aliased = jl.regression("y ~ x + z").fit({"x": draws(15, seed=1), "z": 2 * draws(15, seed=1), "y": Y})
    np.testing.assert_allclose(ends["theta"], [optimize.brentq(lambda t: shortfall(t) + DROP, 1, 99), np.inf], 1e-3)
    lowest = optimize.brentq(lambda b: 2 * special.log_expit([b, 2 * b]).sum() + DROP, 0, 9)
    np.testing.assert_allclose(separated.confint(method="profile")["x"], [lowest, np.inf], 1e-3)
    ends = aliased.confint(method="profile")
    assert ends["x"].tolist() == [-np.inf, np.inf] and np.isfinite(ends["Intercept"]).all()
    heavy = jl.distribution("student_t").fit(stats.t.rvs(9, size=60, random_state=3))
    assert heavy.status == "ok" and heavy.confint(method="profile")["nu"][1] == np.inf


def test_a_profile_that_finds_a_higher_maximum_says_so():
    model = jl.Model(lambda p, y: -jnp.log1p((y - p["mu"]) ** 2), {"mu": -2.0})
    y = np.array([-2.0, -2.0, -2.0, -1.9, 1.2, 1.3, 1.3, 1.3, 1.4])
    fit = model.fit(y)
    with pytest.warns(jl.FitWarning, match=r"not the highest .* start=\{'mu': 1\.") as caught:
        assert np.isnan(fit.confint(method="profile")["mu"]).all()
    assert model.fit(y, start=caught[0].message.start).loglik > fit.loglik + 0.5
    with pytest.warns(jl.FitWarning, match=r"in 1 series, first \[1\]"):
        profile = model.fit_many(np.array([y, y]), start={"mu": [1.2, -2.0]}).profile("mu")
    assert np.isfinite(profile.interval[0]).all() and profile.better_start["mu"][1] > 0


def test_profiles_do_not_depend_on_the_parametrisation():
    y = np.array([0] * 5 + [1] * 12 + [2] * 3)
    tied = jl.distribution("multinomial").fit(y).confint(method="profile")["p1"]
    np.testing.assert_allclose(tied, jl.distribution("binomial").fit(y == 1).confint(method="profile")["p"], atol=1e-4)
    fit = NORMAL.fit(Y)
    variance = fit.derive(lambda p: p["sigma"] ** 2).confint(method="profile")
    np.testing.assert_allclose(variance, fit.confint(method="profile")["sigma"] ** 2, 2e-4)
    reported = jl.Model(
        lambda p, y: norm.logpdf(y, p["mu"], p["sigma"]), LOCATION_SCALE, report=lambda p: {"v": p["sigma"] ** 2}
    )
    np.testing.assert_allclose(reported.fit(Y).profile("v", variance).loglik, fit.loglik - DROP, atol=1e-3)


def test_the_profile_of_a_kinked_likelihood():
    with unwarned():
        fit = jl.distribution("laplace").fit(Y)
    for end in fit.confint(method="profile", names="mu")["mu"]:
        assert -15 * (np.log(2 * abs(Y - end).mean()) + 1) == pytest.approx(fit.loglik - DROP, abs=1e-3)


def test_delta_method():
    samples = 5 + draws(4, 30)
    fits, ratios = NORMAL.fit_many(samples), samples.std(axis=1) / samples.mean(axis=1)
    derived = fits.derive(lambda p: p["sigma"] / p["mu"])
    np.testing.assert_allclose([derived.estimate, derived.se], [ratios, ratios * np.sqrt((0.5 + ratios**2) / 30)], 1e-6)
    several = fits[1].derive(lambda p: {"ends": p["mu"] + jnp.array([-1, 1]) * p["sigma"], "mu": p["mu"]})
    assert several.se["ends"].shape == (2,) and several.cov.shape == (3, 3)
    np.testing.assert_allclose(several.confint(0.9)["mu"], fits[1].confint(0.9)["mu"])
    with pytest.raises(jl.ModelError, match="'mu', 'sigma'"):
        fits.derive(lambda p: p["tau"])


def test_only_what_the_data_determine_can_be_derived():
    day = np.arange(15) % 2
    with unwarned():
        fit = jl.regression("y ~ day + night").fit({"y": Y, "day": day, "night": 1 - day})
    plain = jl.regression("y ~ day").fit({"y": Y, "day": day})
    derived = fit.derive(lambda p: jnp.array([p["day"] - p["night"], p["day"]]))
    np.testing.assert_allclose(
        [derived.estimate, derived.se], [[plain.params["day"], np.nan], [plain.se["day"], np.nan]]
    )


def test_bootstrap_intervals_cover():
    ends = jl.distribution("gamma").fit_many(stats.gamma.rvs(3, size=(400, 150), random_state=0))
    for resample in ("rows", "simulate"):
        lower, upper = ends.confint(0.9, "bootstrap", replicates=199, resample=resample)["shape"].T
        assert 0.85 < np.mean((lower < 3) & (upper > 3)) < 0.94


def test_bootstrap_of_a_mean_in_every_form_of_model():
    total = jl.Model(lambda p, y: norm.logpdf(y, p["mu"], p["sigma"]).sum(), LOCATION_SCALE)
    concentrated = jl.Model(
        lambda p, y: norm.logpdf(y, p["mu"], jnp.sqrt(jnp.mean((y - p["mu"]) ** 2))), {"mu": 0.0}, independent=True
    )
    found = NORMAL.fit(Y).bootstrap(4000, seed=1)
    assert found.se["mu"] == pytest.approx(Y.std() / np.sqrt(15), rel=0.04) and (found.failed, found.resample) == (
        0,
        "rows",
    )
    others = total.fit(Y), concentrated.fit(Y), NORMAL.fit_many([Y[:9], Y])[1]
    for other in others:
        np.testing.assert_allclose(other.bootstrap(4000, seed=1).params["mu"], found.params["mu"], 1e-6)
    assert not np.array_equal(NORMAL.fit(Y).bootstrap(4000, seed=2).params["mu"], found.params["mu"])
    counts = np.arange(15) % 4
    weighted = concentrated.fit(Y, weights=counts)
    assert weighted.se["mu"] == pytest.approx(NORMAL.fit(np.repeat(Y, counts)).se["mu"])
    assert NORMAL.fit(Y, weights=counts).bootstrap().se["mu"] == pytest.approx(weighted.se["mu"], rel=0.05)


def test_clusters_are_resampled_whole():
    firm = np.repeat(np.arange(60), 8)
    table = pd.DataFrame({"firm": firm, "x": draws(60)[firm], "y": draws(60, seed=1)[firm] + 0.3 * draws(480)})
    fit = LINE.fit(table, cluster="firm")
    assert fit.bootstrap().se["b"] == pytest.approx(fit.se["b"], rel=0.12) and fit.se["b"] > 2 * LINE.fit(table).se["b"]
    ends = fit.derive(lambda p: 2 * p["b"]).confint(method="bootstrap", replicates=99)
    np.testing.assert_allclose(ends, 2 * fit.confint(method="bootstrap", replicates=99)["b"])


def test_failed_replicates_are_counted_and_keep_their_rank():
    fit = jl.regression("y ~ x", "binomial").fit({"x": [0] * 20 + [1] * 20, "y": [0, 1] * 10 + [0] + [1] * 19})
    with pytest.warns(jl.FitWarning, match="of 1000 bootstrap replicates did not converge"):
        found = fit.bootstrap(1000)
    assert found.failed / 1000 == pytest.approx((39 / 40) ** 40, abs=0.05) and found.confint()["x"][1] == np.inf


def test_a_series_in_order_is_simulated_and_never_resampled():
    def simulate(random, p, y):
        new = np.array(y)
        for t in range(1, len(y)):
            new[t] = random.normal(p["phi"] * new[t - 1], p["sigma"])
        return new

    y = draws(200)
    with pytest.raises(jl.InputError, match="depend on their order"):
        AUTOREGRESSION.fit(y).confint(method="bootstrap")
    fit = jl.Model(autoregression, {"phi": 0.0, "sigma": jl.positive(1.0)}, simulate=simulate).fit(y)
    found = fit.bootstrap(400)
    assert found.resample == "simulate" and found.se["phi"] == pytest.approx(fit.se["phi"], rel=0.12)
    assert fit.simulate(3).shape == (3, 200)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NORMAL.fit(Y).confint(method="exact"), "not available"),
        (lambda: NORMAL.fit(Y).confint(seed=1), "no option of method='wald'"),
        (lambda: NORMAL.fit(Y).profile("tau"), "no parameter 'tau'"),
        (lambda: NORMAL.fit(Y, sampling_weights=Y**2).profile("mu"), "not valid under sampling weights"),
        (lambda: NORMAL.fit(Y).bootstrap(resample="clusters"), "come from fit"),
        (lambda: NORMAL.fit(Y).bootstrap(resample="simulate"), "cannot simulate"),
        (lambda: NORMAL.fit(Y).bootstrap(10**9), "2 GB"),
    ],
)
def test_errors(call, message):
    with pytest.raises(jl.InputError, match=message):
        call()


def test_the_profile_of_a_positive_quantity_spans_many_powers_of_ten():
    """One failure among 25 leaves the B10 life wide open. No failure leaves it without an estimate."""
    time = np.r_[400.0, np.linspace(500, 8000, 24)]
    table = pd.DataFrame({"part": np.repeat(["one", "none"], 25), "time": np.tile(time, 2), "event": np.arange(50) < 1})
    with unwarned():
        b10 = WEIBULL.fit_many(table, by="part").derive(lambda p: jl.families.weibull.quantile(0.1, **p))
    found = b10.to_frame(method="profile").set_index("part")
    assert list(found) == ["estimate", "se", "lower", "upper", "status"] and found.loc["none"].isna().sum() == 4

    def profile(life):
        def minus_loglik(log_shape):
            z = np.exp(log_shape) * np.log(time / life) + np.log(-np.log(0.9))
            return np.exp(z).sum() - log_shape - z[0]

        return -optimize.minimize_scalar(minus_loglik, bounds=(-10, 3)).fun

    estimate, _, lower, upper, status = found.loc["one"]
    assert status == "ok" and upper > 1e6 * lower
    np.testing.assert_allclose([profile(lower), profile(upper)], profile(estimate) - DROP, atol=1e-3)


def test_the_profile_of_a_quantity_that_is_seldom_negative_crosses_zero():
    fit = NORMAL.fit(Y - Y.mean() + 510.1)
    derived = fit.derive(lambda p: {"gap": (p["mu"] - 500) ** 2 - 100, "powers": p["sigma"] ** jnp.array([1, 2])})
    found, ends = derived.to_frame(method="profile"), fit.confint(method="profile")
    assert found["name"].tolist() == ["gap", "powers[0]", "powers[1]"]
    expected = [(ends["mu"] - 500) ** 2 - 100, ends["sigma"], ends["sigma"] ** 2]
    np.testing.assert_allclose(found[["lower", "upper"]], expected, rtol=5e-4)
