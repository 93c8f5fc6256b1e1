"""The likelihoods of the gauntlet, written as its cases prescribe."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax
from jax.scipy.special import betaln, gammaincc, gammaln
from jax.scipy.stats import gamma, norm

import jaxlik as jl

FOLDER = Path(__file__).parent / "data" / "gauntlet"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def normal(p, y):
    return norm.logpdf(y, p["mu"], p["sigma"])


def poisson_terms(eta, y):
    return y * eta - jnp.exp(eta) - gammaln(y + 1)


def logistic_terms(eta, y):
    return y * eta - jnp.log(1 + jnp.exp(eta))


def logistic(p, x, y):
    return logistic_terms(p["b0"] + p["b1"] * x, y)


def garch(p, y):
    def step(h, value):
        return p["omega"] + p["alpha"] * value**2 + p["beta"] * h, h

    return norm.logpdf(y, 0, jnp.sqrt(lax.scan(step, jnp.mean(y**2), y)[1]))


def interval_censored(p, lo, hi):
    def survival(t):
        return jnp.exp(-((t / p["scale"]) ** p["shape"]))

    return jnp.log(survival(lo) - jnp.where(jnp.isinf(hi), 0, survival(hi)))


def censored_gamma(p, t, event):
    density = gamma.logpdf(t, p["shape"], scale=p["scale"])
    return event * density + (1 - event) * jnp.log(gammaincc(p["shape"], t / p["scale"]))


def gev(p, y):
    w = 1 + p["xi"] * (y - p["mu"]) / p["sigma"]
    safe = jnp.where(w > 0, w, 1.0)
    inside = -jnp.log(p["sigma"]) - (1 + 1 / p["xi"]) * jnp.log(safe) - safe ** (-1 / p["xi"])
    return jnp.where(w > 0, inside, -jnp.inf)


def negative_binomial(p, y):
    size, mu = p["size"], p["mu"]
    choose = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
    return choose + size * jnp.log(size / (size + mu)) + y * jnp.log(mu / (size + mu))


def mixture(p, y):
    return jnp.log((1 - p["w"]) * norm.pdf(y, p["m1"], p["s1"]) + p["w"] * norm.pdf(y, p["m2"], p["s2"]))


LIKELIHOODS = {
    "tiny-scale": normal,
    "timestamp-covariate": lambda p, t, y: poisson_terms(p["b0"] + p["b1"] * t, y),
    "garch-raw-returns": garch,
    "float32-default": normal,
    "integer-inputs": lambda p, x, y: poisson_terms(p["b0"] + p["b1"] * x, y),
    "where-nan-gradient": interval_censored,
    "gamma-censored": censored_gamma,
    "beta-tie": lambda p, y: (p["a"] - 1) * jnp.log(y) + (p["b"] - 1) * jnp.log(1 - y) - betaln(p["a"], p["b"]),
    "saddle-start": lambda p, y: jnp.log(norm.pdf(y, p["m1"], 1) / 2 + norm.pdf(y, p["m2"], 1) / 2),
    "gev-moving-support": gev,
    "near-separation": logistic,
    "complete-separation": logistic,
    "quasi-separation": lambda p, x, g, y: logistic_terms(p["b0"] + p["b1"] * x + p["b2"] * g, y),
    "dummy-trap": lambda p, x, day, night, y: poisson_terms(
        p["b0"] + p["bx"] * x + p["bday"] * day + p["bnight"] * night, y
    ),
    "variance-on-bound": lambda p, y, v: norm.logpdf(y, p["mu"], jnp.sqrt(v + p["tau2"])),
    "negbin-poisson-limit": negative_binomial,
    "laplace-kink": lambda p, y: -jnp.log(2 * p["b"]) - jnp.abs(y - p["mu"]) / p["b"],
    "uniform-edge": lambda p, y: jnp.where(y <= p["theta"], -jnp.log(p["theta"]), -jnp.inf),
    "infeasible-start": gev,
    "mixture-collapse": mixture,
    "sign-flipped": lambda p, y: -normal(p, y),
}


def model_of(name, loglik=None):
    case = EXPECTED["cases"][name]
    bounds = case.get("bounds", {})
    params = {key: jl.bounded(value, *bounds[key]) if key in bounds else value for key, value in case["start"].items()}
    return jl.Model(loglik or LIKELIHOODS[name], params)


def table_of(name):
    table = pd.read_csv(FOLDER / EXPECTED["cases"][name]["data"])
    return table.astype({"y": np.int32}) if name == "integer-inputs" else table
