"""Likelihoods, data and checks that several test files use."""

import json
import warnings
from contextlib import contextmanager
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax import lax
from jax.scipy.stats import norm

import jaxlik as jl

ROOT = Path(__file__).parent.parent
both_backends = pytest.mark.parametrize("backend", ["kernel", "xla"])


def normal(p, y):
    return norm.logpdf(y, p["mu"], p["sigma"])


def line(p, x, y):
    return norm.logpdf(y, p["a"] + p["b"] * x, p["sigma"])


def autoregression(p, y):
    return norm.logpdf(y[1:], p["phi"] * y[:-1], p["sigma"])


def weibull(p, time, event):
    z = p["shape"] * jnp.log(time / p["scale"])
    return event * (jnp.log(p["shape"] / time) + z) - jnp.exp(z)


def garch(p, y):
    def step(variance, error):
        return p["omega"] + p["alpha"] * error**2 + p["beta"] * variance, variance

    errors = y - p["mu"]
    first = p["omega"] + (p["alpha"] + p["beta"]) * jnp.mean(errors**2)
    return norm.logpdf(errors, 0, jnp.sqrt(lax.scan(step, first, errors)[1]))


LOCATION_SCALE = {"mu": 0.0, "sigma": jl.positive(1.0)}
NORMAL = jl.Model(normal, LOCATION_SCALE)
LINE = jl.Model(line, {"a": 0.0, "b": 0.0, "sigma": jl.positive(1.0)})
AUTOREGRESSION = jl.Model(autoregression, {"phi": 0.0, "sigma": jl.positive(1.0)})
WEIBULL = jl.Model(weibull, {"shape": jl.positive(1.0), "scale": jl.positive(1.0)})
GARCH = jl.Model(
    garch, {"mu": 0.0, "omega": jl.positive(0.02), "alpha": jl.bounded(0.1, 0, 1), "beta": jl.bounded(0.8, 0, 1)}
)


def draws(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def garch_returns(count, length, seed=0):
    variance, returns = np.ones(count), draws(count, length, seed=seed)
    for t in range(length):
        returns[:, t] *= np.sqrt(variance)
        variance = 0.1 + 0.2 * returns[:, t] ** 2 + 0.7 * variance
    return returns


def reference(name):
    """A case and its table. Large ones are not part of the repository."""
    folder, outside = ROOT / "tests" / "data" / "reference", ROOT.parent / "shared" / "reference" / name
    if not (folder / f"{name}.json").exists():
        if not outside.exists():
            pytest.skip(f"the case {name} is not here")
        return json.loads((outside / "case.json").read_text()), pd.read_csv(outside / "data.csv")
    table = ROOT / "examples" / "data" / "titanic.csv" if name == "titanic_logit" else folder / f"{name}.csv"
    return json.loads((folder / f"{name}.json").read_text()), pd.read_csv(table)


def flat(by_name):
    return np.concatenate([np.ravel(value) for value in by_name.values()])


def assert_matches_reference(fit, case):
    """The reference's own tolerances. Parameters are matched by position."""
    expected, errors = flat(case["params"]), flat(case["se"])
    assert (fit.status, fit.k, fit.nobs) == ("ok", case["k"], case["nobs"])
    np.testing.assert_allclose((flat(fit.params) - expected) / errors, 0, atol=1e-3)
    np.testing.assert_allclose(flat(fit.se), errors, rtol=1e-4)
    np.testing.assert_allclose(
        [fit.loglik, fit.aic, fit.bic], [case[n] for n in ("loglik", "aic", "bic")], rtol=0, atol=2e-6
    )


def assert_same_fit(fit, other, rtol=1e-6):
    assert (fit.status, fit.nobs, fit.k) == (other.status, other.nobs, other.k)
    np.testing.assert_allclose(fit.loglik, other.loglik, rtol=1e-10)
    np.testing.assert_allclose(flat(fit.params), flat(other.params), rtol=rtol, atol=1e-9)
    np.testing.assert_allclose(flat(fit.se), flat(other.se), rtol=10 * rtol)


def assert_same_fits(fits, other, rtol=0):
    for name in ("keys", "status", "message", "nobs", "dropped", "k", "cov_method", "backend"):
        assert getattr(fits, name).tolist() == getattr(other, name).tolist(), name
    for name in ("loglik", "cov", "bic"):
        np.testing.assert_allclose(getattr(fits, name), getattr(other, name), rtol=rtol, atol=rtol / 10)
    np.testing.assert_allclose(flat(fits.params), flat(other.params), rtol=rtol, atol=rtol / 10)


def long_table(series, rows):
    """Its text keys do not stand in sorted order."""
    keys, size = np.repeat([f"s{i}" for i in range(series)], rows), series * rows
    return pd.DataFrame({"id": keys, "t": np.arange(size) % rows, "x": draws(size), "y": draws(size, seed=1)})


def pieces_of(table, rows):
    return (table[first : first + rows] for first in range(0, len(table), rows))


@contextmanager
def unwarned():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jl.FitWarning)
        yield
