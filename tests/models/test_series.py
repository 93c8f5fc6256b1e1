"""The time-series models: references, dense densities, and forecasts against statsmodels and simulation."""

import itertools
import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, assert_same_fit, draws, flat, garch_returns, reference, unwarned
from matplotlib.figure import Figure
from scipy import linalg, signal, stats
from statsmodels.tsa.arima_process import arma_acovf
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.statespace.sarimax import SARIMAX

import jaxlik as jl

AIRLINE = jl.arima((0, 1, 1), (0, 1, 1, 12))
CASES = {
    "oil_ets_ann": jl.ets("ANN"),
    "bjsales_ets_aadn": jl.ets("AAdN"),
    "ausbeer_ets_aaa": jl.ets("AAA", 4),
    "dem2gbp_garch": jl.garch(1, 1),
    "lh_arma ar1": jl.arima((1, 0, 0)),
    "lh_arma ar3": jl.arima((3, 0, 0)),
    "lh_arma arma11": jl.arima((1, 0, 1)),
    "lakehuron_ar2_trend": jl.arima((2, 0, 0), regressors="trend"),
    "airline_sarima": AIRLINE,
    "nile_local_level": jl.state_space("local_level"),
    "sp500_hmm": jl.hmm("gaussian", 2, "stationary"),
}
BEER = reference("ausbeer_ets_aaa")[1]["y"].to_numpy(float)


@pytest.mark.parametrize("name", CASES)
def test_reference(name):
    case, table = reference(name.split()[0])
    case, fit = case["models"][name.split()[1]] if " " in name else case, CASES[name].fit(table)
    assert (fit.status, fit.backend, fit.k, fit.nobs) == ("ok", "kernel", case["k"], case["nobs"])
    assert (fit.loglik, fit.bic) == pytest.approx((case["loglik"], case["bic"]), abs=1e-6)
    for parameter, value in case["params"].items():
        assert abs(fit.params[parameter] - value) < 1e-3 * case["se"][parameter]
        assert fit.se[parameter] == pytest.approx(case["se"][parameter], rel=1e-4)
    for parameter, ends in case.get("profile_ci", {}).items():
        np.testing.assert_allclose(fit.profile(parameter).interval, ends, atol=1e-3 * case["se"][parameter])


def test_the_real_panel():
    data = ROOT / "examples" / "data"
    fits = jl.ets("AAdN").fit_many(pd.read_csv(data / "m3.csv.gz"), by="series", order="t")
    assert np.mean(fits.loglik > pd.read_csv(data / "m3_best.csv")["best_loglik"] - 0.01) >= 0.98


def with_gaps(y, *rows):
    return np.where(np.isin(np.arange(len(y)), rows), np.nan, y)


@pytest.mark.parametrize("gaps", [(), (9, 10, 25)])
def test_seasonal_arima_against_the_dense_density(gaps):
    x = draws(40, seed=1)
    y = with_gaps(draws(40).cumsum() + 0.5 * x, *gaps)
    with unwarned():
        fit = jl.arima((1, 1, 1), (1, 0, 0, 3), "x", constant=True).fit({"y": y, "x": x})
    p = fit.params
    ar = np.convolve([1, -p["ar1"]], [1, 0, 0, -p["sar1"]])
    sums, seen = np.tri(39), ~np.isnan(y[1:])
    cov = sums @ linalg.toeplitz(arma_acovf(ar, [1, p["ma1"]], 39, p["sigma2"])) @ sums.T
    mean = y[0] + p["x"] * (x[1:] - x[0]) + p["drift"] * np.arange(1, 40)
    assert fit.loglik == pytest.approx(stats.multivariate_normal(mean[seen], cov[seen][:, seen]).logpdf(y[1:][seen]))
    assert fit.nobs == seen.sum() and np.isnan(fit.residuals()).sum() == 1 + len(gaps)


def test_a_gap_among_the_rows_that_start_the_differences():
    y = with_gaps(BEER[:60] / 100, 2, 30)
    with unwarned():
        fit = jl.arima((1, 0, 0), (0, 1, 0, 4)).fit(y)
    peer = SARIMAX(y, order=(1, 0, 0), seasonal_order=(0, 1, 0, 4), use_exact_diffuse=True).filter(flat(fit.params))
    assert fit.nobs == 54 and fit.loglik == pytest.approx(peer.llf + 2 * np.log(2 * np.pi))


def test_a_system_of_ones_own_against_the_dense_density():
    def system(p):
        noise = jnp.array([[1.0, p["rho"]], [p["rho"], 1.0]])
        design = jnp.array([[1.0], [p["loading"]]])
        return {"design": design, "transition": p["phi"], "state_cov": 2.0, "obs_cov": noise, "drift": 0.3}

    y = draws(30, 2) + signal.lfilter([1.4], [1, -0.6], draws(30, seed=1))[:, None]
    y[4, 0] = y[9] = np.nan
    params = {"phi": jl.bounded(0.5, -1, 1), "loading": 1.0, "rho": jl.bounded(0.0, -1, 1)}
    fit = jl.state_space(system, params).fit(y)
    p, seen = fit.params, ~np.isnan(y.ravel())
    loadings = np.array([1, p["loading"]])
    cov = np.kron(2 * linalg.toeplitz(p["phi"] ** np.arange(30)) / (1 - p["phi"] ** 2), np.outer(loadings, loadings))
    cov += np.kron(np.eye(30), [[1, p["rho"]], [p["rho"], 1]])
    mean = np.tile(loadings * 0.3 / (1 - p["phi"]), 30)
    assert fit.loglik == pytest.approx(
        stats.multivariate_normal(mean[seen], cov[seen][:, seen]).logpdf(y.ravel()[seen])
    )
    assert fit.nobs == 29 and fit.forecast(2)["variable"].tolist() == [0, 1, 0, 1]


def test_the_local_trend_is_a_moving_average_of_second_differences():
    y = draws(60).cumsum().cumsum() / 3 + draws(60, seed=1).cumsum() + draws(60, seed=2)
    with unwarned():
        fit = jl.state_space("local_trend").fit(y)
    bands = np.array([[6, -4, 1], [2, -1, 0], [1, 0, 0]]).T @ flat(fit.params)
    assert fit.loglik == pytest.approx(
        stats.multivariate_normal(cov=linalg.toeplitz(np.pad(bands, (0, 55)))).logpdf(np.diff(y, 2))
    )


def test_a_hidden_markov_model_against_all_its_paths():
    y, values = with_gaps(np.array([0, 1, 0, 6, 9, 3, 7, 1, 0, 8.0]), 5), {"p12": 0.3, "p21": 0.2, "mu1": 1.0}
    fit = jl.hmm("poisson", 2).fit(y, fixed=values)
    moves, paths = np.array([[0.7, 0.3], [0.2, 0.8]]), np.array(list(itertools.product([0, 1], repeat=10)))
    chances = 0.5 * moves[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    chances *= np.nanprod(stats.poisson.pmf(y, np.array([1, fit.params["mu2"]])[paths]), axis=1)
    assert fit.loglik == pytest.approx(np.log(chances.sum()))
    np.testing.assert_allclose(fit.state_probabilities()[:, 1], chances @ paths / chances.sum())
    weights = fit.state_probabilities(smoothed=False)[-1] @ moves @ moves
    found, means = fit.forecast(2, plug_in=True).iloc[1], np.array([1, fit.params["mu2"]])
    assert found["mean"] == pytest.approx(weights @ means)
    assert found["upper"] == np.argmax(stats.poisson.cdf(np.arange(30)[:, None], means) @ weights >= 0.975)
    assert np.nanmean(fit.simulate(4000)[:, -1]) == pytest.approx([0.4, 0.6] @ means, abs=0.2)


@pytest.mark.parametrize("form", ["gjr", "egarch"])
def test_asymmetric_garch_against_a_loop(form):
    y = with_gaps(0.01 * garch_returns(1, 800)[0] * np.sqrt(6 / stats.chi2.rvs(6, size=800, random_state=0)), 30)
    with unwarned():
        fit = jl.garch(1, 1, form, "student_t").fit(y)
    p, errors, variances = fit.params, y - fit.params["mu"], []
    variance, error = np.nanmean(errors**2), np.nan
    for following in errors:
        if form == "gjr":
            shock = (
                (p["alpha"] + p["gamma"] / 2) * variance
                if np.isnan(error)
                else (p["alpha"] + p["gamma"] * (error < 0)) * error**2
            )
            variance = p["omega"] + shock + p["beta"] * variance
        else:
            z = error / np.sqrt(variance)
            shock = np.nan_to_num(p["alpha"] * (abs(z) - np.sqrt(2 / np.pi)) + p["gamma"] * z)
            variance = np.exp(p["omega"] + shock + p["beta"] * np.log(variance))
        variances.append(variance)
        error = following
    np.testing.assert_allclose(fit.volatility() ** 2, variances)
    scales = np.sqrt(np.array(variances) * (1 - 2 / p["nu"]))
    assert fit.converged and fit.loglik == pytest.approx(np.nansum(stats.t.logpdf(errors, p["nu"], 0, scales)))


@pytest.mark.parametrize("form", ["AAA", "MAdA"])
def test_ets_against_statsmodels(form):
    with unwarned():
        fit = jl.ets(form, 4).fit(BEER)
    p, options = fit.params, {"error": "mul" if form[0] == "M" else "add", "damped_trend": "d" in form}
    seasons = [p["s1"], p["s2"], p["s3"], -p["s1"] - p["s2"] - p["s3"]]
    states = {"initial_level": p["l0"], "initial_trend": p["b0"], "initial_seasonal": seasons}
    peer = ETSModel(
        pd.Series(BEER),
        trend="add",
        seasonal="add",
        seasonal_periods=4,
        initialization_method="known",
        **states,
        **options,
    )
    peer = peer.smooth([p[name] for name in ("alpha", "beta", "gamma", "phi") if name in p])
    expected = peer.get_prediction(len(BEER), len(BEER) + 8, simulate_repetitions=5000).summary_frame()
    assert fit.loglik == pytest.approx(peer.llf)
    np.testing.assert_allclose(fit.fitted(), peer.fittedvalues)
    found = fit.forecast(9, plug_in=True)
    np.testing.assert_allclose(found["mean"], expected["mean"])
    np.testing.assert_allclose(
        found[["lower", "upper"]], expected[["pi_lower", "pi_upper"]], 1e-6 if form == "AAA" else 0.015
    )


def test_a_multiplicative_season_with_gamma_errors_against_a_loop():
    y = with_gaps(BEER, 50)
    with unwarned():
        fit = jl.ets("MNM", 4, "gamma").fit(y)
    p, means = fit.params, []
    level, seasons = p["l0"], [p["s1"], p["s2"], p["s3"], 4 - p["s1"] - p["s2"] - p["s3"]]
    for value in y:
        means.append(level * (season := seasons.pop(0)))
        error = np.nan_to_num(value / means[-1] - 1)
        level *= 1 + p["alpha"] * error
        seasons.append(season * (1 + p["gamma"] * error))
    assert fit.loglik == pytest.approx(np.nansum(stats.gamma.logpdf(y, p["shape"], scale=np.array(means) / p["shape"])))


def test_arima_forecasts_against_statsmodels():
    y = reference("airline_sarima")[1]["y"].to_numpy()
    lake, future = reference("lakehuron_ar2_trend")[1], {"trend": np.arange(53, 67)}
    fits = AIRLINE.fit(y), CASES["lakehuron_ar2_trend"].fit(lake)
    peers = (
        (SARIMAX(y, order=(0, 1, 1), seasonal_order=(0, 1, 1, 12)), [0, 1, 2], {}),
        (
            SARIMAX(lake.y, lake.assign(one=1)[["one", "trend"]], (2, 0, 0)),
            [2, 3, 0, 1, 4],
            {"exog": np.c_[np.ones(14), future["trend"]]},
        ),
    )
    for fit, (peer, order, options) in zip(fits, peers, strict=True):
        with warnings.catch_warnings(action="ignore"):
            expected = peer.filter(flat(fit.params)[order]).get_forecast(14, **options).summary_frame()
        np.testing.assert_allclose(
            fit.forecast(14, future if options else None, plug_in=True).iloc[:, 1:], expected, 1e-4
        )


@pytest.mark.parametrize(
    ("model", "y"),
    [(jl.ets("MNN"), BEER[::4]), (jl.arima((1, 1, 1)), BEER[::2]), (jl.garch(), garch_returns(1, 1000)[0])],
    ids=["ets", "arima", "garch"],
)
def test_intervals_cover(model, y):
    with unwarned():
        samples = model.fit(np.resize(y, max(len(y), 150))).simulate(400)
        found = model.fit_many(samples[:, :-4]).forecast(4, level=0.9, paths=500)
    covered = (found.lower < samples[:, -4:].ravel()) & (samples[:, -4:].ravel() < found.upper)
    assert 0.86 < covered[found.lower.notna()].mean() < 0.93 and found.lower.notna().mean() > 0.95


def monthly(y, shop, first="2020-01-31"):
    return pd.DataFrame({"shop": shop, "month": pd.date_range(first, periods=len(y), freq="ME"), "y": y})


def test_absent_periods_are_gaps_and_forecasts_have_dates(tmp_path):
    table = pd.concat([monthly(BEER[:40], "a").drop([7, 8]), monthly(BEER[40:70], "b")]).sample(frac=1, random_state=0)
    with unwarned():
        fits = jl.ets("ANN").fit_many(table, by="shop", order="month", every="M")
        assert_same_fit(fits["a"], jl.ets("ANN").fit(with_gaps(BEER[:40], 7, 8)))
        consecutive = jl.ets("ANN").fit_many(table, by="shop", order="month")
        assert_same_fit(consecutive["a"], jl.ets("ANN").fit(np.delete(BEER[:40], [7, 8])))
    found = fits.forecast(2)
    assert found["month"].astype(str).tolist() == ["2023-05-31", "2023-06-30", "2022-07-31", "2022-08-31"]
    fits.save(tmp_path / "saved")
    pd.testing.assert_frame_equal(jl.load(tmp_path / "saved").forecast(2), found)
    ax = jl.plot.forecast(fits, 2, ax=Figure().subplots())
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), [BEER[69], *found["mean"][2:]])
    with pytest.raises(jl.DataError, match=r"unevenly spaced.*every="):
        jl.ets("ANA", 4).fit_many(table, by="shop", order="month")
    with pytest.raises(jl.DataError, match="Several rows have"):
        jl.ets("ANN").fit(table, order="month")
    with pytest.raises(jl.DataError, match="no whole number of every='Q'"):
        jl.ets("ANN").fit_many(table, by="shop", order="month", every="Q")


@pytest.mark.parametrize(
    ("times", "every", "following"),
    [
        (pd.bdate_range(end="2024-03-01", periods=30), "B", "2024-03-04 00:00:00"),
        (pd.date_range(end="2024-04-10", periods=30, tz="Europe/Paris"), "D", "2024-04-11 00:00:00+02:00"),
        (pd.date_range(end="2024-01-01", periods=30, freq="QS").strftime("%Y-%m-%d"), "Q", "2024-04-01 00:00:00"),
        (pd.date_range(end="2024-01-01", periods=30, freq="7D").date, "W", "2024-01-08 00:00:00"),
        (5 * np.arange(30), 5, "150"),
    ],
)
def test_kinds_of_time(times, every, following):
    table = pd.DataFrame({"t": times, "y": BEER[:120:4]})
    with unwarned():
        whole, holed = jl.ets().fit(table, order="t"), jl.ets().fit(table.drop(11), order="t", every=every)
    assert str(whole.forecast(1)["t"][0]) == str(holed.forecast(1)["t"][0]) == following
    assert np.flatnonzero(np.isnan(holed.residuals())).tolist() == [11]


def test_bad_series_get_their_own_status():
    series = [
        BEER[:80:4],
        [3.0, 4.0],
        np.full(20, 5.0),
        np.r_[BEER[:9], 0, BEER[:9]],
        [],
        np.r_[np.nan, BEER[:80:4], np.nan],
    ]
    with pytest.warns(jl.FitWarning, match="4 of 6"):
        fits = jl.ets("MNN").fit_many(series)
    assert fits.status[1:5].tolist() == ["no_data", "unbounded", "bad_start", "no_data"]
    assert "needs at least 4" in fits.message[1] and "constant" in fits.message[2] and "row 9" in fits.message[3]
    assert_same_fit(fits[5], fits[0])
    assert fits.forecast(1)["mean"].notna().tolist() == [True, False, False, False, False, True]


def test_choosing_a_model_for_each_series():
    walk, noise = draws(200).cumsum(), signal.lfilter([1], [1, -0.5], draws(200, seed=3))
    found = jl.best_arima([walk, noise], many=True, max_order=(1, 0), criterion="bic")
    assert found.best.tolist() == ["ARIMA(0,1,0)", "ARIMA(1,0,0) with mean"]
    assert all(",1," in name for name in found.order[0]) and found.forecast(1)["mean"][0] == pytest.approx(walk[-1])
    with pytest.raises(jl.NotComparableError):
        jl.compare({d: jl.arima((1, d, 0)).fit(noise) for d in (0, 1)})
    found = jl.best_ets([BEER, noise], many=True, period=4, forms=["ANN", "MNN", "AAA"])
    assert found.forecast(2)["model"].tolist() == ["AAA"] * 2 + ["ANN"] * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jl.ets("AMN"), "must be an error"),
        (lambda: jl.ets("ANA"), "period=1"),
        (lambda: jl.ets("ANN", family="gamma"), "under M"),
        (lambda: jl.ets("ANA", 365), "limit is 200"),
        (lambda: jl.arima((1, 1)), r"\(p, d, q\)"),
        (lambda: jl.garch(family="laplace"), "'normal' or 'student_t'"),
        (
            lambda: jl.state_space(lambda p: {"design": [1, 0], "transition": 1, "state_cov": 1}, {"a": 1}),
            "does not fit",
        ),
        (lambda: jl.ets().fit(BEER, weights=BEER), "independent terms"),
        (lambda: CASES["lakehuron_ar2_trend"].fit(reference("lakehuron_ar2_trend")[1]).forecast(2), "future="),
    ],
)
def test_errors(call, message):
    with pytest.raises(jl.InputError, match=message):
        call()


def test_default_starts_find_the_best_of_nearly_cancelling_roots():
    random = np.random.default_rng(5)
    y = random.normal(size=(100, 80)).cumsum(axis=1) + random.normal(size=(100, 80))
    model = jl.arima((2, 1, 2))
    with warnings.catch_warnings(action="ignore", category=jl.FitWarning):
        assert np.mean(model.fit_many(y).loglik > model.fit_many(y, starts=32).loglik - 0.01) >= 0.97
