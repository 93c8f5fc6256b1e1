"""The dates of forecasts, their regressors, and intervals that allow for the error of the estimates."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import draws, pieces_of, unwarned
from scipy import signal, stats

import jaxlik as jl

MONTHS = pd.date_range("2001-01-01", periods=63, freq="MS")
Y, AR = signal.lfilter([1], [1, -0.5], draws(60)), jl.arima((1, 0, 0))
LIBRARIES = {"pandas": lambda table: table, "polars": pl.from_pandas, "arrow": pa.table}


@pytest.fixture(autouse=True)
def _quiet():
    with unwarned():
        yield


def as_pandas(table):
    return table if isinstance(table, pd.DataFrame) else table.to_pandas()


@pytest.mark.parametrize("form", ["%d-%m-%y", "%y-%m-%d", "%m/%d/%Y", "%b %Y", "%Y%m%d", "%Y/%m", "%m"])
def test_date_text_that_could_be_misread_is_refused(form):
    with pytest.raises(jl.DataError, match="order is unclear"):
        AR.fit({"t": list(MONTHS[:60].strftime(form)), "y": Y}, order="t")


@pytest.mark.parametrize("form", ["%Y-%m", "%Y-%m-%d", "%Y/%m/%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ"])
def test_iso_text_is_read(form):
    fit = AR.fit(pl.DataFrame({"t": list(MONTHS[:60].strftime(form)), "y": Y})[::-1], order="t")
    assert fit.loglik == AR.fit(Y).loglik and fit.forecast(1)["t"][0].date() == datetime.date(2006, 1, 1)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("frequency", "end"), [("h", "2021-03-28 01:00"), ("D", "2021-03-27 09:00"), ("MS", "2021-03-01")]
)
def test_time_zones_reach_the_forecast_across_a_change_of_the_clocks(frequency, end, library, tmp_path):
    times = pd.date_range(end=end, periods=60, freq=frequency, tz="Europe/Berlin")
    expected = pd.date_range(times[-1], periods=4, freq=frequency)[1:]
    table = LIBRARIES[library](pd.DataFrame({"k": 1, "t": times, "y": Y}))
    AR.fit(table, order="t", every=frequency).save(tmp_path / "saved")
    results = AR.fit(table, order="t"), jl.load(tmp_path / "saved"), AR.fit_many(iter([table]), by="k", order="t")
    for result in (*results, jl.best_ets(table, order="t", forms=["ANN"])):
        assert list(map(str, as_pandas(result.forecast(3))["t"])) == list(map(str, expected))


def test_dates_in_a_pandas_index():
    series = pd.Series(Y, MONTHS[:60], name="y")
    frame = series.rename_axis("month").to_frame()
    panel = pd.concat({"a": frame, "b": frame[:-1]}, names=["shop"])
    found = {
        "time": [AR.fit(series), AR.fit(series[::-1]), AR.fit(series.to_period()), AR.fit_many([series])],
        "month": [
            AR.fit(frame),
            AR.fit(frame, order="month"),
            AR.fit_many(panel, by="shop"),
            AR.fit_many(panel.reset_index(0), by="shop"),
        ],
    }
    for name, fits in found.items():
        for fit in fits:
            assert fit.forecast(1).iloc[0][[name, "mean"]].tolist() == [MONTHS[60], AR.fit(Y).forecast(1)["mean"][0]]
    assert np.isnan(AR.fit(series.drop(MONTHS[9]), every="M").residuals()[9])
    assert jl.best_arima(series.tz_localize("Asia/Tokyo"), max_order=(1, 0)).forecast(1)["time"][0].tzname() == "JST"


def with_regressor(shop, rows):
    x = np.r_[draws(rows, seed=rows), 1, 2, 3]
    return pd.DataFrame({"shop": shop, "t": MONTHS[: rows + 3], "x": x, "y": 10 * x + draws(rows + 3) / 10})


@pytest.mark.parametrize("library", LIBRARIES)
def test_future_rows_are_matched_by_key_and_date(library):
    parts, model = [with_regressor("a", 60), with_regressor("b", 50)], jl.arima((1, 0, 0), regressors="x")
    fits = model.fit_many(pd.concat([part[:-3] for part in parts]), by="shop", order="t")
    whole = pd.concat(parts, ignore_index=True).sample(frac=1, random_state=0)
    for future in (whole, whole.assign(t=whole.t.dt.strftime("%Y-%m-%d")), whole.assign(t=whole.t.dt.date)):
        future = LIBRARIES[library](future)
        np.testing.assert_allclose(fits.forecast(3, future)["mean"], [10, 20, 30] * 2, atol=0.3)
        np.testing.assert_allclose(fits["b"].forecast(2, future)["mean"], [10, 20], atol=0.3)
    np.testing.assert_allclose(
        fits["a"].forecast(3, parts[0].set_index("t")[["x"]][::-1])["mean"], [10, 20, 30], atol=0.3
    )
    with pytest.raises(jl.DataError, match=r"0 rows for 2006-01-01.*step 1 of the series 'a'"):
        fits.forecast(3, whole[whole.x != 1])
    with pytest.raises(jl.DataError, match="2 rows for"):
        fits.forecast(3, pd.concat([whole, whole]))


def test_an_undetermined_coefficient_gives_no_forecast(tmp_path):
    jl.arima((1, 1, 0), regressors="sale").fit({"y": Y.cumsum(), "sale": np.zeros(60)}).save(tmp_path / "saved")
    found = jl.load(tmp_path / "saved").forecast(2, {"sale": [0.0, 1.0]})
    assert found.isna()[["mean", "sd", "lower", "upper"]].sum(axis=1).tolist() == [0, 4]


def test_the_intervals_of_white_noise_are_students():
    found, y = jl.arima((0, 0, 0)).fit(Y[:8]).forecast(1), Y[:8]
    assert found["upper"][0] == pytest.approx(y.mean() + stats.t.ppf(0.975, 7) * y.std(ddof=1) * np.sqrt(1 + 1 / 8))


def trended(errors):
    slopes = 1 + 0.1 * (errors.cumsum(axis=1) - errors)
    return 200 + slopes.cumsum(axis=1) + 0.5 * (errors.cumsum(axis=1) - errors) + errors


ERRORS = draws(1500, 74)
SHORT = {
    "autoregression": (AR, signal.lfilter([1], [1, -0.7], ERRORS)[:, 50:]),
    "trend": (jl.ets("AAN"), trended(ERRORS[:, 50:])),
    "simulated": (jl.ets("MAN"), trended(ERRORS[:, 50:])),
    "variances": (jl.state_space("local_trend"), trended(ERRORS[:, 50:])),
}


@pytest.mark.parametrize("name", SHORT)
def test_intervals_from_twenty_points_cover(name):
    model, y = SHORT[name]
    found = model.fit_many(y[:, :20]).forecast(4, paths=1000)
    covered = (found.lower < y[:, 20:].ravel()) & (y[:, 20:].ravel() < found.upper)
    assert covered.groupby(found.step).mean().between(0.92, 0.98).all()


def test_a_series_has_the_same_intervals_by_every_route(tmp_path):
    table, model = pd.DataFrame({"k": np.arange(60) // 20, "y": 50 + Y}), jl.ets("MAdN")
    fits = model.fit_many(table, by="k")
    fits.save(tmp_path / "saved")
    for other in (jl.load(tmp_path / "saved"), model.fit_many(pieces_of(table, 25), by="k")):
        pd.testing.assert_frame_equal(other.forecast(3), fits.forecast(3))
    np.testing.assert_allclose(model.fit(table[40:]).forecast(3), fits.forecast(3).iloc[6:, 1:].astype(float))


@pytest.mark.parametrize("search", [jl.best_ets, jl.best_arima])
def test_a_search_forecasts_a_series_that_is_fitted_exactly(search):
    time = np.arange(26.0)
    y = np.array([7 + 0 * time, 0 * time, 3 + 0.1 * time, 20 + draws(26)])
    found = search(y[:, :24], many=True, **({"max_order": (1, 1)} if search is jl.best_arima else {})).forecast(2)
    np.testing.assert_allclose(found[["mean", "lower", "upper"]][:6].T, [y[:3, 24:].ravel()] * 3, atol=1e-6)
    assert found["sd"][6] > 0.5 and found["model"].notna().all()


def test_quantile_residuals_are_normal_under_other_errors():
    variance, returns = 1.0, np.random.default_rng(0).standard_t(4, 3000) / np.sqrt(2)
    for t in range(len(returns)):
        returns[t] *= np.sqrt(variance)
        variance = 0.1 + 0.1 * returns[t] ** 2 + 0.8 * variance
    counts = np.random.default_rng(1).poisson(np.repeat([2, 9] * 10, 50))
    fits = (
        jl.garch(family="student_t").fit(returns),
        jl.hmm("poisson").fit(counts),
        jl.ets("ANN", family="student_t").fit(returns),
    )
    assert min(stats.kstest(fit.residuals("quantile"), "norm").pvalue for fit in fits) > 0.05
    assert stats.kstest(fits[0].residuals("standardised"), "norm").pvalue < 0.001


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: AR.fit(Y).forecast(10**9), "for 1 series makes over"),
        (lambda: jl.ets("MNN").fit(50 + Y).forecast(30_000), "times paths=4,000"),
        (lambda: jl.best_ets(np.array([Y, Y, Y])), "many=True"),
    ],
)
def test_errors(call, message):
    with pytest.raises(jl.InputError, match=message):
        call()


def test_a_long_horizon_needs_no_paths_where_nothing_is_simulated():
    assert AR.fit(Y).forecast(30_000)["mean"].iloc[-1] == pytest.approx(AR.fit(Y).params["mean"])
