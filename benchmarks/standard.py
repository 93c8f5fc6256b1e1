"""The built-in models against statsmodels, SciPy, scikit-learn and glum, with standard errors.

Usage: python benchmarks/standard.py [genes] [samples] [tall] [first]. A peer's loop is timed on the first few series.
"""

import subprocess
import sys
import time
import tracemalloc
import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import stats
from workloads import timed

import jaxlik as jl

LOOPED = 200


def report(job, ours, peer, theirs, shortfall):
    first, warm = ours
    print(
        f"{job}: {warm:.3f} s (first call {first:.2f} s) against {theirs:.2f} s for {peer}, {theirs / warm:.1f} times; "
        f"our loglik is lower by at most {max(np.max(shortfall), 0):.0e}"
    )


def looped(fit, series):
    """The seconds that a loop over all series would take, and its results for the first few."""
    start = time.perf_counter()
    results = np.array([fit(y) for y in series[:LOOPED]])
    return (time.perf_counter() - start) * len(series) / LOOPED, results


def genes():
    random = np.random.default_rng(0)
    design = pd.DataFrame(random.normal(size=(100, 4))).add_prefix("x")
    X = sm.add_constant(design.to_numpy())
    mu = np.exp(random.normal([2, 0, 0, 0, 0], [1, 0.3, 0.3, 0.3, 0.3], (20_000, 5)) @ X.T)
    counts = jl.families.negative_binomial.sample(random, mu, random.uniform(1, 8, (20_000, 1)))
    model = jl.regression("y ~ x0 + x1 + x2 + x3", "negative_binomial")
    *ours, fits = timed(lambda: model.fit_many(design, counts))

    def peer(y, method):
        result = sm.NegativeBinomial(y, X).fit(disp=0, method=method)
        return result.llf + 0 * result.bse[0]

    seconds, logliks = min((looped(lambda y, m=m: peer(y, m), counts) for m in ("bfgs", "newton")), key=lambda r: r[0])
    report("20,000 negative binomials", ours, "statsmodels", seconds, np.nan_to_num(logliks - fits.loglik[:LOOPED]))


def samples():
    peers = {
        "gamma": (stats.gamma(2.5, scale=3), [{}, {"floc": 0}]),
        "weibull": (stats.weibull_min(1.5, scale=3), [{}, {"floc": 0}]),
        "gev": (stats.genextreme(-0.1, 10, 2), [{}]),
    }
    for name, (truth, calls) in peers.items():
        Y, model = truth.rvs((10_000, 100), random_state=0), jl.distribution(name)
        *ours, fits = timed(lambda model=model, Y=Y: model.fit_many(Y))
        for options in calls:
            seconds, estimates = looped(lambda y, truth=truth, options=options: truth.dist.fit(y, **options), Y)
            shortfall = truth.dist.logpdf(Y[:LOOPED].T, *estimates.T).sum(axis=0) - fits.loglik[:LOOPED]
            same_model = options is calls[-1]  # a free location is one more parameter
            report(f"10,000 {name} samples", ours, f"SciPy {options}", seconds, shortfall if same_model else 0)


def tall():
    from glum import GeneralizedLinearRegressor
    from sklearn.linear_model import LogisticRegression

    random = np.random.default_rng(0)
    X = random.normal(size=(1_000_000, 50))
    X[:, 0], X[:, 2:] = 1, X[:, 2:] + 0.3 * X[:, 1:2]
    y = 1.0 * (random.logistic(size=len(X)) < X @ random.normal(0, 0.2, 50))
    table = pd.DataFrame(X[:, 1:]).add_prefix("x").assign(y=y)

    def own(p, X, y):
        predictor = X @ p["beta"]
        return y * predictor - jnp.logaddexp(0, predictor)

    sklearn = {"C": np.inf, "fit_intercept": False}
    glum = {"family": "binomial", "alpha": 0, "fit_intercept": False}
    peers = {
        "statsmodels": lambda: (result := sm.Logit(y, X).fit(disp=0)).params + 0 * result.bse,
        "scikit-learn, lbfgs": lambda: LogisticRegression(**sklearn).fit(X, y).coef_[0],
        "scikit-learn, newton": lambda: LogisticRegression(solver="newton-cholesky", **sklearn).fit(X, y).coef_[0],
        "glum, irls": lambda: GeneralizedLinearRegressor(**glum).fit(X, y).coef_,
        "glum, lbfgs": lambda: GeneralizedLinearRegressor(solver="lbfgs", **glum).fit(X, y).coef_,
    }
    formula, model = jl.regression("y ~ .", "binomial"), jl.Model(own, {"beta": np.zeros(50)})
    calls = {"formula": lambda: formula.fit(table), "own likelihood": lambda: model.fit(X, y)}
    results = {name: timed(call, 2) for name, call in (calls | peers).items()}
    for job, call in calls.items():
        *ours, fit = results[job]
        for peer in peers:
            _, seconds, beta = results[peer]
            report(f"1,000,000 by 50, {job}", ours, peer, seconds, model.loglik({"beta": beta}, X, y) - fit.loglik)
        tracemalloc.start()
        call()
        print(f"  its arrays peak at {tracemalloc.get_traced_memory()[1] / X.nbytes:.2f} times the design matrix")
        tracemalloc.stop()


FIRST = """
import time, numpy as np, pandas as pd, jaxlik as jl
random = np.random.default_rng(0)
table = pd.DataFrame(random.normal(size=(1000, 4))).add_prefix("x")
table["g"], table["y"] = random.choice(list("abc"), 1000), random.negative_binomial(2, 0.4, 1000)
start = time.perf_counter()
model = jl.regression("{response} ~ x0 + x1 + x2 + x3 + g", "{family}")
built = time.perf_counter()
model.fit(table)
end = time.perf_counter()
print(f"first {family} regression: {{end - start:.2f}} s, of which {{built - start:.2f}} s import formulaic")
"""


def first():
    for family, response in (("normal", "y"), ("binomial", "I(y > 2)"), ("negative_binomial", "y")):
        subprocess.run([sys.executable, "-c", FIRST.format(family=family, response=response)], check=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for job in sys.argv[1:] or ("genes", "samples", "tall", "first"):
        globals()[job]()
