"""Profile intervals against a loop over iminuit's MINOS, and the bootstrap against a loop over statsmodels."""

import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from iminuit import Minuit
from workloads import WORKLOADS, timed

import jaxlik as jl

LOOPED = 200


def minos(times, events):
    logs, failures, log_failures = np.log(times), events.sum(), np.log(times) @ events

    def cost(shape, scale):
        z = shape * (logs - np.log(scale))
        return np.exp(z).sum() - failures * np.log(shape) - z @ events + log_failures

    minuit = Minuit(cost, shape=1.0, scale=times.mean())
    minuit.errordef, minuit.limits = Minuit.LIKELIHOOD, (1e-9, None)
    minuit.migrad().minos(cl=0.95)
    return [
        [minuit.values[n] + minuit.merrors[n].lower, minuit.values[n] + minuit.merrors[n].upper]
        for n in minuit.parameters
    ]


def profiles():
    workload = WORKLOADS["weibull"]
    times, events = workload.simulate(np.random.default_rng(0), 10_000, workload.rows)
    model = jl.Model(workload.loglik, workload.params)
    first, warm, ends = timed(lambda: model.fit_many(times, events).confint(method="profile"))
    began = time.perf_counter()
    expected = np.array([minos(times[i], 1.0 * events[i]) for i in range(LOOPED)])
    theirs = (time.perf_counter() - began) * len(times) / LOOPED
    gap = abs(np.stack(list(ends.values()), axis=1)[:LOOPED] - expected) / np.diff(expected)
    print(
        f"fits and profile intervals of 10,000 Weibull series: {warm:.3f} s (first call {first:.2f} s) against "
        f"{theirs:.1f} s, {theirs / warm:.0f} times; the ends differ by at most {gap.max():.1%} of the width"
    )


def bootstrap():
    table = pd.read_csv(Path(__file__).parent.parent / "examples" / "data" / "titanic.csv")
    formula = "survived ~ male * (class2 + class3) + age"
    fit, peer = jl.regression(formula, "binomial").fit(table), sm.Logit.from_formula(formula, table)
    first, warm, found = timed(lambda: fit.bootstrap(2000))
    random, start = np.random.default_rng(0), peer.fit(disp=0).params.to_numpy()
    began = time.perf_counter()
    for rows in random.integers(0, len(table), (LOOPED, len(table))):
        sm.Logit(peer.endog[rows], peer.exog[rows]).fit(start, disp=0)
    theirs = (time.perf_counter() - began) * 2000 / LOOPED
    print(
        f"2,000 replicates of the Titanic model: {warm:.3f} s (first call {first:.2f} s) against {theirs:.1f} s, "
        f"{theirs / warm:.0f} times; {found.failed} failed"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    profiles()
    bootstrap()
