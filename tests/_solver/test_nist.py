"""NIST's nonlinear regressions as normal likelihoods. The suite lives outside this repository."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import ROOT, unwarned
from jax.scipy.stats import norm

import jaxlik as jl

SUITE = ROOT.parent / "shared" / "reference" / "nist.json"
PROBLEMS = json.loads(SUITE.read_text())["problems"] if SUITE.exists() else []
FUNCTIONS = {name: getattr(jnp, name) for name in ("exp", "log", "sin", "cos", "arctan", "sqrt", "pi")}


@pytest.mark.parametrize("problem", PROBLEMS, ids=[problem["name"] for problem in PROBLEMS])
def test_problem_from_both_starts(problem):
    def loglik(p, *columns):
        data = dict(zip(problem["data"], columns, strict=True))
        return norm.logpdf(data["y"], eval(problem["expr"], FUNCTIONS, p | data), p["sigma"])

    model = jl.Model(loglik, problem["start1"] | {"sigma": jl.positive(1.0)})
    for start in ("start1", "start2"):
        with unwarned():
            fit = model.fit(*problem["data"].values(), start=problem[start])
        if problem["name"] == "Lanczos1":  # its residuals are the rounding errors of its data
            assert fit.status == "precision" and fit.loglik == pytest.approx(problem["loglik"], abs=0.1)
            continue
        assert fit.status == "ok"
        estimates = fit.params
        if problem["name"] == "Lanczos3":  # a sum of three exponentials, which the likelihood does not label
            terms = sorted(np.reshape(list(estimates.values())[:6], (3, 2)).tolist(), key=lambda term: term[1])
            estimates = dict(zip(problem["params"], np.ravel(terms), strict=True))
        for name, certified in problem["params"].items():
            assert estimates[name] == pytest.approx(certified, abs=0.01 * problem["sd"][name])
