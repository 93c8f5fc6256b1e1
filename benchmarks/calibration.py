"""How often default tests reject a true null, and how often default forecast intervals hold the outcome."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal

import jaxlik as jl

STUDIES, SERIES, STEPS = 4000, 4000, 6
DATA = Path(__file__).parent.parent / "examples" / "data"


def responses(family, random, effects):
    """With a mean that no covariate affects."""
    if family == "normal":
        return effects + random.normal(size=effects.shape)
    return random.gamma(3, np.exp(effects / 2) / 3)


def rejected(pvalues):
    return f"{100 * np.mean(pvalues[~np.isnan(pvalues)] < 0.05):.1f}"


def studies(rows, **columns):
    """A long table. Each study has a design of its own."""
    columns = {name: np.broadcast_to(values, (STUDIES, rows)).ravel() for name, values in columns.items()}
    return pd.DataFrame({"study": np.repeat(np.arange(STUDIES), rows), **columns})


def small_samples():
    print('| family | rows | Wald | likelihood ratio | score | with `cov="observed"` |\n|---|---|---|---|---|---|')
    for family in ("normal", "gamma"):
        for rows in (10, 20, 50):
            random = np.random.default_rng(rows)
            a, b, x = random.normal(size=(3, STUDIES, rows))
            table = studies(rows, a=a, b=b, x=x, y=responses(family, random, 0 * x))
            model = jl.regression("y ~ a + b + x", family)
            fits, null = model.fit_many(table, by="study"), model.fit_many(table, by="study", fixed={"x": 0})
            plain = model.fit_many(table, by="study", cov="observed")
            tests = fits.pvalues["x"], jl.lrt(null, fits).pvalue, jl.score_test(null).pvalue, plain.pvalues["x"]
            print(f"| {family} | {rows} | {' | '.join(map(rejected, tests))} |")


def few_clusters():
    print('\n| family | clusters | varies within | treatment of two in five | sizes 2 to 60 | with `cov="sandwich"` |')
    print("|---|---|---|---|---|---|")
    for family in ("normal", "gamma"):
        for count in (5, 10, 40):
            random, found = np.random.default_rng(count), []
            even, uneven = np.full(count, 20), np.geomspace(2, 60, count).round().astype(int)
            for sizes, is_treatment, cov in (
                (even, 0, None),
                (even, 1, None),
                (uneven, 0, None),
                (even, 1, "sandwich"),
            ):
                firm = np.repeat(np.arange(count), sizes)
                levels, effects = random.normal(size=(2, STUDIES, count))[:, :, firm]
                x = 1.0 * (firm % 5 < 2) if is_treatment else levels + random.normal(size=levels.shape)
                table = studies(len(firm), firm=firm, x=x, y=responses(family, random, effects / 2))
                found.append(jl.regression("y ~ x", family).fit_many(table, by="study", cluster="firm", cov=cov))
            print(f"| {family} | {count} | {' | '.join(rejected(fits.pvalues['x']) for fits in found)} |")


def arima(ar=(), ma=(), differences=0):
    def draw(random, length):
        y = signal.lfilter([1, *ma], [1, *-np.array(ar)], random.normal(size=(SERIES, length + 100)))[:, 100:]
        return y.cumsum(axis=1) if differences else y

    return draw


def ets(alpha, beta=None, phi=1.0, gamma=None, relative=False):
    def draw(random, length):
        level, slope, y = np.full(SERIES, 100.0), np.full(SERIES, 1.0 * (beta is not None)), np.empty((length, SERIES))
        seasons = np.outer([-4.5, -1.5, 1.5, 4.5], np.full(SERIES, gamma is not None))
        for t in range(length):
            mean = level + phi * slope + seasons[t % 4]
            error = random.normal(size=SERIES) * (0.04 * mean if relative else 1)
            y[t], level, slope = mean + error, level + phi * slope + alpha * error, phi * slope + (beta or 0) * error
            seasons[t % 4] += (gamma or 0) * error
        return y.T

    return draw


PROCESSES = {
    "AR(1), 0.7": (jl.arima((1, 0, 0)), arima([0.7])),
    "ARMA(1,1), 0.6 and 0.3": (jl.arima((1, 0, 1)), arima([0.6], [0.3])),
    "ARIMA(0,1,1), -0.5": (jl.arima((0, 1, 1)), arima([], [-0.5], 1)),
    "ARIMA(1,1,1), 0.5 and 0.3": (jl.arima((1, 1, 1)), arima([0.5], [0.3], 1)),
    "ETS(A,N,N), alpha 0.3": (jl.ets("ANN"), ets(0.3)),
    "ETS(M,N,N), alpha 0.4": (jl.ets("MNN"), ets(0.4, relative=True)),
    "ETS(A,A,N), 0.5 and 0.1": (jl.ets("AAN"), ets(0.5, 0.1)),
    "ETS(A,A,N), 0.3 and 0.01": (jl.ets("AAN"), ets(0.3, 0.01)),
    "ETS(A,A,N), a fixed line": (jl.ets("AAN"), ets(0, 0)),
    "ETS(A,Ad,N), 0.5, 0.1, 0.9": (jl.ets("AAdN"), ets(0.5, 0.1, 0.9)),
    "ETS(A,A,A), 0.4, 0.05, 0.2": (jl.ets("AAA", 4), ets(0.4, 0.05, gamma=0.2)),
}


def coverage(table, outcomes):
    """By step, in per cent. A series without a forecast counts as missed."""
    lower, upper = (table[name].to_numpy().reshape(outcomes.shape) for name in ("lower", "upper"))
    return 100 * np.mean((lower < outcomes) & (outcomes < upper), axis=0)


def simulated_series():
    print("\n| process | 20 points | 40 | 100 | 20, with `plug_in=True` |\n|---|---|---|---|---|")
    for name, (model, draw) in PROCESSES.items():
        cells = []
        for length, plug_in in ((20, False), (40, False), (100, False), (20, True)):
            y = draw(np.random.default_rng([length, 1]), length + STEPS)
            found = coverage(model.fit_many(y[:, :length]).forecast(STEPS, plug_in=plug_in), y[:, length:])
            cells.append(f"{found[0]:.1f}, {found[-1]:.1f}")
        print(f"| {name} | {' | '.join(cells)} |")


def real_series():
    panel = pd.read_csv(DATA / "m3.csv.gz").merge(pd.read_csv(DATA / "m3_frequency.csv"))
    print("\n| frequency | series | steps | `best_ets` | with `plug_in=True` |\n|---|---|---|---|---|")
    for frequency, period, steps in (("yearly", 1, 6), ("quarterly", 4, 8), ("monthly", 12, 18), ("other", 1, 8)):
        own = panel[panel.frequency == frequency].sort_values(["series", "t"])
        is_future = own.groupby("series").cumcount(ascending=False) < steps
        chosen = jl.best_ets(own[~is_future], by="series", order="t", period=period)
        outcomes = own.y[is_future].to_numpy().reshape(-1, steps)
        found = [coverage(chosen.forecast(steps, plug_in=plug_in), outcomes).mean() for plug_in in (False, True)]
        print(f"| {frequency} | {len(outcomes)} | {steps} | {found[0]:.1f} | {found[1]:.1f} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", jl.FitWarning)
    for part in (small_samples, few_clusters, simulated_series, real_series):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
