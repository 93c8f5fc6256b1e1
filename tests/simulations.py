"""Regular models with their true parameters, and how to simulate a batch of each."""

import jax.numpy as jnp
import numpy as np
import scipy.signal
from helpers import AUTOREGRESSION, NORMAL, WEIBULL
from jax.scipy import stats

import jaxlik as jl


def censored_lifetimes(random, shape):
    life, limit = 30 * random.weibull(1.7, shape), random.exponential(80, shape)
    return np.minimum(life, limit), life < limit


def binary_outcomes(random, shape):
    x = random.standard_normal(shape)
    return x, random.logistic(size=shape) < x - 0.5


def logistic(p, x, y):
    return y * (p["a"] + p["b"] * x) - jnp.logaddexp(0, p["a"] + p["b"] * x)


def gamma(p, y):
    return stats.gamma.logpdf(y, p["shape"], scale=p["scale"])


SOUND = {
    "normal": (NORMAL, {"mu": 100, "sigma": 7}, lambda random, shape: [random.normal(100, 7, shape)]),
    "weibull": (WEIBULL, {"shape": 1.7, "scale": 30}, censored_lifetimes),
    "logistic": (jl.Model(logistic, {"a": 0, "b": 0}), {"a": -0.5, "b": 1}, binary_outcomes),
    "gamma": (
        jl.Model(gamma, {"shape": jl.positive(1), "scale": jl.positive(1)}),
        {"shape": 3, "scale": 0.01},
        lambda random, shape: [random.gamma(3, 0.01, shape)],
    ),
    "autoregression": (
        AUTOREGRESSION,
        {"phi": 0.5, "sigma": 1},
        lambda random, shape: [scipy.signal.lfilter([1], [1, -0.5], random.standard_normal(shape))],
    ),
    "cauchy": (
        jl.Model(lambda p, y: stats.cauchy.logpdf(y, p["mu"], p["sigma"]), {"mu": 0, "sigma": jl.positive(1)}),
        {"mu": 5, "sigma": 2},
        lambda random, shape: [5 + 2 * random.standard_cauchy(shape)],
    ),
}
