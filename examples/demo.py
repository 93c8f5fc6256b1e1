"""Damped-trend exponential smoothing, written as a plain scan and fitted to 1,001 real series."""

import time
from pathlib import Path

import jax.numpy as jnp
import pandas as pd
from jax import lax

import jaxlik as jl

DATA = Path(__file__).parent / "data"


def damped_trend(p, y):
    def step(state, observed):
        level, trend = state
        forecast = level + p["phi"] * trend
        error = observed - forecast
        return (forecast + p["alpha"] * error, p["phi"] * trend + p["alpha"] * p["ratio"] * error), error

    _, errors = lax.scan(step, (p["level"], p["trend"]), y)
    variance = jnp.mean(errors**2)  # concentrated out
    return -0.5 * (jnp.log(2 * jnp.pi * variance) + errors**2 / variance)


model = jl.Model(
    damped_trend,
    {
        "alpha": jl.bounded(0.3, 0.0001, 0.9999),
        "ratio": jl.bounded(0.1, 0.0001, 0.9999),  # beta / alpha
        "phi": jl.bounded(0.95, 0.8, 0.98),
        "level": 0.0,
        "trend": 0.0,
    },
    start=lambda y: {"level": y[0]},
    concentrated=1,
)

if __name__ == "__main__":
    panel, best = pd.read_csv(DATA / "m3.csv.gz"), pd.read_csv(DATA / "m3_best.csv")["best_loglik"]
    for label, starts in (("first call", 1), ("again", 1), ("with 8 starts", 8)):
        began = time.perf_counter()
        fits = model.fit_many(panel, by="series", order="t", starts=starts)
        seconds, reached = time.perf_counter() - began, (fits.loglik > best - 0.01).mean()
        if label == "first call":
            print(fits.to_frame()[["series", *fits.names, "aicc", "status"]].head(), fits.summary(), "", sep="\n\n")
        print(f"{label}: {seconds:.2f} s; {reached:.1%} of series reach the best known maximum")
