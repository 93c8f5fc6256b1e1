"""The time-series models from a long table to a table of results, against statsforecast, statsmodels and arch.

Usage: python benchmarks/series.py [JOB ...]. A peer's own fit is looped over some of the series on one core, and its
time is then divided by the number of cores, as if it scaled perfectly and read no table.
"""

import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal
from workloads import WORKLOADS, timed

import jaxlik as jl

DATA, LOOPED = Path(__file__).parent.parent / "examples" / "data", 200
RANDOM = np.random.default_rng(0)


def long(rows):
    return pd.DataFrame(
        {
            "series": np.repeat(np.arange(len(rows)), rows.shape[1]),
            "t": np.resize(np.arange(rows.shape[1]), rows.size),
            "y": rows.ravel(),
        }
    )


def monthly():
    """The panel's series of over 90 points, which are nearly all monthly."""
    panel = pd.read_csv(DATA / "m3.csv.gz")
    return panel[panel.groupby("series")["y"].transform("size") > 90]


def arima_111():
    ar, ma = RANDOM.uniform(-0.8, 0.8, (2, 4000))
    return long(
        np.array(
            [
                signal.lfilter([1, b], [1, -a], RANDOM.normal(size=170))[50:].cumsum()
                for a, b in zip(ar, ma, strict=True)
            ]
        )
    )


def gaussian(errors):
    return -len(errors) / 2 * (np.log(2 * np.pi * np.mean(errors**2)) + 1)


def statsforecast_ets(**options):
    from statsforecast.models import AutoETS

    def fit(y):
        found = AutoETS(**options).fit(y).model_
        alpha, beta, gamma = np.nan_to_num(found["par"][:3])
        within_our_bounds = beta <= alpha and gamma <= 1 - alpha
        return gaussian(found["residuals"]) if within_our_bounds else np.nan

    return fit


def statsforecast_arima(model, **options):
    """Its log-likelihood has an approximate diffuse start, so its estimates are put into ours."""
    from statsforecast.models import ARIMA

    def fit(y):
        found = ARIMA(**options).fit(y).model_
        return lambda: model.fit(y, fixed=found["coef"]).loglik if max(map(abs, found["coef"].values())) < 1 else np.nan

    return fit


def statsmodels_ets():
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    return lambda y: ETSModel(y, error="add", trend="add", damped_trend=True).fit(disp=0).llf


def arch(model):
    """It starts its recursion differently, so its estimates are put into ours."""
    from arch import arch_model

    def fit(y):
        found = arch_model(y).fit(disp="off", cov_type="classic")
        _ = found.std_err
        return lambda: (
            model.fit(
                y, fixed=dict(zip(["mu", "omega", "alpha", "beta"], found.params.clip(upper=1), strict=True))
            ).loglik
        )

    return fit


SHORT, AIRLINE, GARCH = jl.arima((1, 1, 1)), jl.arima((0, 1, 1), (0, 1, 1, 12)), jl.garch()
JOBS = {
    "damped": lambda: (
        jl.ets("AAdN"),
        pd.read_csv(DATA / "m3.csv.gz"),
        {"statsforecast": statsforecast_ets(model="AAN", damped=True), "statsmodels": statsmodels_ets()},
    ),
    "seasonal": lambda: (
        jl.ets("AAA", 12),
        monthly(),
        {"statsforecast": statsforecast_ets(season_length=12, model="AAA", damped=False)},
    ),
    "arima": lambda: (SHORT, arima_111(), {"statsforecast": statsforecast_arima(SHORT, order=(1, 1, 1))}),
    "airline": lambda: (
        AIRLINE,
        monthly(),
        {"statsforecast": statsforecast_arima(AIRLINE, order=(0, 1, 1), season_length=12, seasonal_order=(0, 1, 1))},
    ),
    "garch": lambda: (GARCH, long(WORKLOADS["garch"].simulate(RANDOM, 2000, 1000)[0]), {"arch": arch(GARCH)}),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for job in sys.argv[1:] or JOBS:
        model, table, peers = JOBS[job]()
        first, warm, found = timed(
            lambda model=model, table=table: model.fit_many(table, by="series", order="t").to_frame(), 3
        )
        series = [rows.to_numpy() for _, rows in table.groupby("series")["y"]]
        chosen = np.linspace(0, len(series) - 1, LOOPED).astype(int)
        print(f"{job}: {len(series)} series in {warm:.3f} s; the first call adds {first - warm:.2f} s")
        for name, fit in peers.items():
            fit(series[0])
            began = time.perf_counter()
            results = [fit(series[i]) for i in chosen]
            theirs = (time.perf_counter() - began) * len(series) / LOOPED / len(os.sched_getaffinity(0))
            logliks = np.array([result() if callable(result) else result for result in results])
            behind = np.mean(~(found["loglik"].to_numpy()[chosen] > logliks - 1e-3) & ~np.isnan(logliks))
            print(f"  {name}: {theirs:.2f} s, {theirs / warm:.1f} times; our loglik is no lower on {1 - behind:.1%}")
            print(f"  ({np.isnan(logliks).mean():.1%} of its fits leave the model's bounds, and are not compared)")
        if job == "damped":
            best = pd.read_csv(DATA / "m3_best.csv")["best_loglik"]
            print(f"  within 0.01 of the best known: {np.mean(found['loglik'] > best - 0.01):.1%}")
