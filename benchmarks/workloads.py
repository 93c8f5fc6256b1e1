"""The workloads: each in natural parameters for jaxlik, and in unconstrained ones for plain JAX."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special, stats

import jaxlik as jl
from jaxlik._params.space import Space

os.environ["JAXLIK_CACHE"] = "off"  # so that no benchmark, and no worker of one, finds the code of an earlier run


class Workload(NamedTuple):
    loglik: Callable
    params: dict
    plain_loglik: Callable
    plain_start: list
    simulate: Callable  # (random, series, rows) -> arrays
    rows: int
    series: int


def with_twin(loglik, params, simulate, rows, series):
    """A workload whose plain twin takes logs of the coordinates with one bound, and logits of those with two."""
    space = Space(params)

    def bounded(free, lower, upper):
        if np.isfinite(upper):
            return lower + (upper - lower) * special.expit(free)
        return lower + jnp.exp(free) if np.isfinite(lower) else free

    def unbounded(x, lower, upper):
        return np.log((x - lower) / (upper - x if np.isfinite(upper) else 1)) if np.isfinite(lower) else x

    def twin(free, *data):
        return loglik(space.natural(jnp.stack(list(map(bounded, free, space.lower, space.upper)))), *data)

    start = list(map(unbounded, space.start, space.lower, space.upper))
    return Workload(loglik, params, twin, start, simulate, rows, series)


def weibull(p, time, event):
    z = p["shape"] * jnp.log(time / p["scale"])
    return event * (jnp.log(p["shape"] / time) + z) - jnp.exp(z)


def plain_weibull(free, time, event):
    log_shape, log_scale = free
    z = jnp.exp(log_shape) * (jnp.log(time) - log_scale)
    return event * (log_shape - jnp.log(time) + z) - jnp.exp(z)


def lifetimes(random, series, rows):
    shape, scale = random.uniform([0.7, 0.5], [3, 5], (series, 1, 2)).transpose(2, 0, 1)
    life, limit = random.weibull(shape, (series, rows)), random.exponential(3, (series, rows))
    return scale * np.minimum(life, limit), (life <= limit).astype(float)


def student(p, y):
    return stats.t.logpdf(y, p["df"], p["mu"], p["sigma"])


def plain_student(free, y):
    mu, log_sigma, log_df = free
    half = (jnp.exp(log_df) + 1) / 2
    front = special.gammaln(half) - special.gammaln(half - 0.5) - (log_df + np.log(np.pi)) / 2 - log_sigma
    return front - half * jnp.log1p((y - mu) ** 2 * jnp.exp(-2 * log_sigma - log_df))


def heavy_tails(random, series, rows):
    df, sigma = random.uniform([2, 0.5], [5, 2], (series, 1, 2)).transpose(2, 0, 1)
    return (random.normal(size=(series, 1)) + sigma * random.standard_t(df, (series, rows)),)


def garch(p, y):
    def step(variance, value):
        square = (value - p["mu"]) ** 2
        term = -0.5 * (jnp.log(2 * jnp.pi * variance) + square / variance)
        return p["omega"] + p["alpha"] * square + p["beta"] * variance, term

    return lax.scan(step, jnp.var(y), y)[1]


def plain_garch(free, y):
    omega, *weights = jnp.exp(free[1:])
    alpha, beta = (weight / (1 + sum(weights)) for weight in weights)
    return garch({"mu": free[0], "omega": omega, "alpha": alpha, "beta": beta}, y)


def returns(random, series, rows):
    alpha, beta, variance = random.uniform([0.08, 0.7, 0.5], [0.18, 0.8, 2], (series, 3)).T
    omega, errors = (1 - alpha - beta) * variance, random.standard_normal((rows, series))
    for row in errors:
        row *= np.sqrt(variance)
        variance = omega + alpha * row**2 + beta * variance
    return (np.ascontiguousarray(errors.T) + 0.03,)


def logistic(p, x, y):
    odds = x @ p["beta"]
    return y * odds - jnp.logaddexp(0, odds)


def outcomes(random, series, rows):
    x = random.standard_normal((series, rows, 8))
    return x, (random.logistic(size=(series, rows)) < x @ np.linspace(-0.5, 0.5, 8)).astype(float)


ONE = jl.positive(1.0)
WORKLOADS = {
    "weibull": Workload(weibull, {"shape": ONE, "scale": ONE}, plain_weibull, [0, 0], lifetimes, 200, 16384),
    "student": Workload(
        student, {"mu": 0.0, "sigma": ONE, "df": jl.positive(4.5)}, plain_student, [0, 0, 1.5], heavy_tails, 200, 8192
    ),
    "garch": Workload(
        garch,
        {"mu": 0.0, "omega": jl.positive(0.1), "alpha": jl.bounded(0.1, 0, 1), "beta": jl.bounded(0.8, 0, 1)},
        plain_garch,
        [0, np.log(0.1), 0, np.log(8)],
        returns,
        1000,
        1024,
    ),
    "logistic": Workload(
        logistic, {"beta": np.zeros(8)}, lambda free, x, y: logistic({"beta": free}, x, y), [0] * 8, outcomes, 200, 4096
    ),
}


@contextlib.contextmanager
def cache_in(folder):
    """Compiled code is kept in this folder meanwhile, or if that is None in an empty one."""
    with tempfile.TemporaryDirectory() as empty:
        before, os.environ["JAXLIK_CACHE"] = os.environ["JAXLIK_CACHE"], folder or empty
        try:
            yield
        finally:
            os.environ["JAXLIK_CACHE"] = before


def timed(call, repeats=5, clock=time.perf_counter, cache=None):
    """The seconds of the first call, the median of the later ones, and the result. By default the cache is empty."""
    seconds = []
    with cache_in(cache):
        for _ in range(1 + repeats):
            began = clock()
            result = call()
            seconds.append(clock() - began)
    return seconds[0], float(np.median(seconds[1:])), result
