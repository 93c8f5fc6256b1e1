"""Choose an exponential smoothing model for each of 1,001 real series, and forecast its last six values.

It takes a minute or two, most of it for the monthly series.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import jaxlik as jl

DATA = Path(__file__).parent / "data"
PERIODS = {"yearly": 1, "quarterly": 4, "monthly": 12, "other": 1}
HORIZON = 6

panel = pd.read_csv(DATA / "m3.csv.gz").merge(pd.read_csv(DATA / "m3_frequency.csv"))
past = panel[panel.groupby("series").cumcount(ascending=False) >= HORIZON]


def forecast(frequency, ax):
    """The forecasts of all series of one frequency, beside what happened. The first series is drawn."""
    choice = jl.best_ets(past[past.frequency == frequency], by="series", order="t", period=PERIODS[frequency])
    table = choice.forecast(HORIZON).merge(panel)

    first = table.head(HORIZON)
    jl.plot.forecast(choice.best_fit(first.series[0]), HORIZON, ax=ax)
    ax.plot(first.t, first.y, "k.")
    ax.set_title(f"{first.series[0]}, {frequency}: {first.model[0]}", loc="left")
    return table


if __name__ == "__main__":
    _, axes = plt.subplots(2, 2, figsize=(10, 6), layout="constrained")
    forecasts = pd.concat(map(forecast, PERIODS, axes.flat), ignore_index=True)
    print(forecasts.round(1).head(12).to_string(index=False))
    print("\nThe share of outcomes within their 95% interval:")
    print(forecasts.y.between(forecasts.lower, forecasts.upper).groupby(forecasts.frequency).mean().round(2))
    plt.show()
