"""The hard cases of tests/data/gauntlet: alone and among sound series, on both back ends."""

import functools
import subprocess
import sys

import numpy as np
import pytest
from gauntlet_models import EXPECTED, FOLDER, LIKELIHOODS, model_of, table_of
from helpers import NORMAL, both_backends, draws, unwarned

import jaxlik as jl

TOLERANCES = EXPECTED["tolerances"]
model_of = functools.cache(model_of)


def assert_required(fit, case):
    params, se = fit.params, fit.se
    if "m1" in params and "diagnosis" not in case and params["m1"] > params["m2"]:
        params, se = ({"m1": by_name["m2"], "m2": by_name["m1"]} for by_name in (params, se))
    if "diagnosis" not in case or case.get("outcome") == "either":  # where either is allowed, we solve
        assert (fit.status, fit.suspects) == ("ok", ())
        assert fit.loglik == pytest.approx(case["loglik"], abs=TOLERANCES["loglik_absolute"])
        for name, value in case["estimate"].items():
            assert params[name] == pytest.approx(value, abs=TOLERANCES["estimate_in_se"] * case["se"][name])
            assert se[name] == pytest.approx(case["se"][name], rel=TOLERANCES["se_relative"], abs=0)
        return
    must, may = set(case.get("must_name", ())), set(case.get("may_name", ()))
    assert fit.status == case["diagnosis"] and must <= set(fit.suspects) <= must | may
    assert all(name in fit.message and np.isnan(se[name]) for name in fit.suspects)
    for name, value in case.get("estimate", {}).items():
        size = max(abs(value), case.get("se", {}).get(name, 0))
        assert params[name] == pytest.approx(value, abs=TOLERANCES["diagnosed_relative"] * size)
    for name, value in case.get("se", {}).items():
        assert se[name] == pytest.approx(value, rel=TOLERANCES["diagnosed_relative"])
    if "loglik" in case:
        assert fit.loglik == pytest.approx(case["loglik"], abs=TOLERANCES["diagnosed_loglik_absolute"])
    if "loglik_supremum" in case:
        assert -0.01 < fit.loglik - case["loglik_supremum"] < TOLERANCES["loglik_above_supremum"]
    if fit.status == "unbounded":
        assert np.isnan([fit.loglik, fit.aic]).all()


def sound_neighbour(name, table):
    """Data of the same length, without the fault where the data are to blame for it."""
    random, table = np.random.default_rng(0), table.copy()
    if "separation" in name:
        table["y"] = np.arange(len(table)) % 2
    elif name == "dummy-trap":
        table["night"] = random.permutation(table["night"].to_numpy())
    elif name == "variance-on-bound":
        table["y"] *= 10
    elif name == "negbin-poisson-limit":
        table["y"] = random.negative_binomial(2, 0.3, len(table))
    elif name == "mixture-collapse":
        table["y"] = draws(len(table)) + 6 * (np.arange(len(table)) % 3 == 0)
    return table


@both_backends
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_case(name, backend):
    case, model, table = EXPECTED["cases"][name], model_of(name), table_of(name)
    neighbour = sound_neighbour(name, table)
    with unwarned():
        assert_required(model.fit(table, backend=backend), case)
        members = {column: np.concatenate([neighbour[column], table[column], neighbour[column]]) for column in table}
        fits = model.fit_many(members | {"id": np.repeat([0, 1, 2], len(table))}, by="id", backend=backend)
    assert_required(fits[1], case)
    assert neighbour.equals(table) or fits.status[[0, 2]].tolist() == ["ok", "ok"]


def test_messages_and_counts():
    with pytest.warns(jl.FitWarning, match="Is the sign wrong"):
        model_of("sign-flipped").fit(table_of("sign-flipped"))
    with pytest.warns(jl.FitWarning, match="b0, bday and bnight"):
        fit = model_of("dummy-trap").fit(table_of("dummy-trap"))
    assert (fit.k, fit.aic) == (3, pytest.approx(6 - 2 * fit.loglik)) and np.isnan(fit.params["b0"])
    assert "another start" in model_of("infeasible-start").fit(table_of("infeasible-start")).message


@both_backends
@pytest.mark.parametrize("step", [1, -1])
def test_bad_members_of_a_batch(backend, step):
    with unwarned():
        fits = NORMAL.fit_many(table_of("batch-bad-members")[::step], by="series", backend=backend)
    for key, case in EXPECTED["cases"]["batch-bad-members"]["members"].items():
        assert_required(fits[key], case)


def test_float32_default_in_a_fresh_process():
    script = f"""
import numpy as np, jaxlik as jl
from jax.scipy.stats import norm
model = jl.Model(lambda p, y: norm.logpdf(y, p["mu"], p["sigma"]), {{"mu": 1.7e9, "sigma": jl.positive(10)}})
print(model.fit(np.loadtxt({str(FOLDER / "float32-default.csv")!r}, skiprows=1)).params["mu"] + 0)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert float(output) == pytest.approx(1700000039.721, abs=1e-3)
