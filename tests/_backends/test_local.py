"""Local derivatives, against JAX's own on the untouched function, and wide fits against statsmodels."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import draws, unwarned
from jax.flatten_util import ravel_pytree

import jaxlik as jl
from jaxlik._solver.task import Task

LEVELS = 36


def bernoulli(odds, y):
    return y * odds - jnp.logaddexp(0, odds)


def first_is_zero(p, a, b, x, y):
    strength = jnp.append(0.0, p["u"][1:])
    return bernoulli(strength[a] - strength[b] + p["c"] + p["u"][0] * x[:, 0] + p["v"][a] * x[:, 1], y)


def sum_is_zero(p, a, b, x, y):
    strength = p["u"] - p["u"].mean()
    return bernoulli(strength[a] - strength[b] + x @ (2 * p["v"][:2]) + p["c"], y)


def curved_head(p, a, b, x, y):
    return bernoulli(jnp.exp(p["v"])[a] * (jax.nn.softmax(p["u"])[b] - x @ jnp.tanh(p["u"][:2])) + p["c"], y)


def rows_of_a_table(p, a, b, x, y):
    table = jnp.stack([p["u"], p["v"]], axis=1)
    return bernoulli((table[a] * x).sum(axis=1) + table[b, a % 2] * p["c"], y)


def total_with_a_penalty(p, a, b, x, y):
    return bernoulli(p["u"][a] + p["v"][b] + p["c"], y).sum() - (p["u"] ** 2).sum() - (jnp.diff(p["v"]) ** 2).sum()


def one_hot_design(p, a, b, x, y):
    return bernoulli(x @ jnp.concatenate([p["u"], p["v"], p["c"][None]]), y)


def games(rows, seed):
    a, b = np.random.default_rng(seed).integers(0, LEVELS, (2, rows))
    return a, b, draws(rows, 2, seed=seed), 1.0 * (draws(rows, seed=seed + 1) > 0)


@pytest.mark.parametrize("loglik", [first_is_zero, sum_is_zero, curved_head, rows_of_a_table, one_hot_design])
def test_derivatives_of_series_with_unequal_lengths(loglik):
    series = [games(rows, seed) for seed, rows in enumerate([300, 9000, 1, 270, 300])]
    if loglik is one_hot_design:
        series = [(a, b, np.c_[np.eye(LEVELS)[a], np.eye(LEVELS)[b] * x[:, :1], x[:, 1]], y) for a, b, x, y in series]
    params = {"c": 0.3, "u": draws(LEVELS) / 3, "v": draws(LEVELS, seed=5) / 3}
    with unwarned():
        fits = jl.Model(loglik, params).fit_many(*map(list, zip(*series, strict=True)), max_iterations=0)
    assert set(fits.backend) == {"host"}
    point, unravel = ravel_pytree(params)
    members, points = np.arange(len(series)), np.tile(point, (len(series), 1))
    engine = fits.view._record.live("").engine
    found, scores = (
        engine.maximise(members, Task.to_evaluate(points)),
        engine.rows(members, points, scores=True).split(),
    )
    for i in (1, 2):

        def total(x, data=series[i]):
            return loglik(unravel(x), *data).sum()

        assert found.loglik[i] == pytest.approx(float(total(point)), rel=1e-12)
        np.testing.assert_allclose(found.gradient[i], jax.jit(jax.grad(total))(point), atol=1e-9)
        np.testing.assert_allclose(scores[i].sum(axis=0), found.gradient[i], atol=1e-9)
        np.testing.assert_allclose(found.hessian[i], jax.jit(jax.hessian(total))(point), atol=1e-9)


def test_a_total_with_a_penalty_on_many_parameters():
    model = jl.Model(total_with_a_penalty, {"c": 0.0, "u": np.zeros(LEVELS), "v": np.zeros(LEVELS)})
    ours, theirs = (model.fit(*games(500, 0), fixed={"c": 0.1}, backend=name) for name in ("auto", "xla"))
    assert ours.backend == "host" and ours.loglik == pytest.approx(theirs.loglik)
    np.testing.assert_allclose(ours.cov, theirs.cov, atol=1e-8)


def test_members_that_step_together_get_what_each_would_alone():
    def loglik(p, x, y):
        return -jnp.log(p["s"]) - 0.5 * ((y - x @ p["b"] - p["w"]) / p["s"]) ** 2

    model = jl.Model(loglik, {"b": np.zeros(3), "s": jl.positive(1.0), "w": jl.bounded(0.1, 0, 0.2)})
    x = [draws(20 + i, 3, seed=i) for i in range(40)]
    y = [rows.sum(axis=1) + 10.0 ** (i % 3 - 1) * draws(len(rows), seed=99 + i) for i, rows in enumerate(x)]
    y[3], x[5][:, 1] = x[3][:, 0], x[5][:, 0]
    with unwarned():
        together, apart = (model.fit_many(x, y, backend=name) for name in ("host", "kernel"))
    assert set(together.status) == {"ok", "on_bound", "unbounded", "not_identified"}
    assert together.status.tolist() == apart.status.tolist()
    for name in ("estimate", "se"):
        found, expected = (fits.view.column(name)[apart.converged] for fits in (together, apart))
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


def test_an_index_out_of_range_spoils_only_its_own_series():
    model = jl.Model(lambda p, group, y: -((y - p["mu"][group]) ** 2), {"mu": np.zeros(LEVELS)})
    groups, y = np.tile(np.arange(LEVELS), (3, 1)), draws(3, LEVELS)
    groups[1, 4], groups[2, 0] = LEVELS, -1
    with unwarned():
        fits = model.fit_many(groups, y)
    assert fits.status.tolist() == ["ok", "bad_start", "bad_start"] and "out of range" in fits.message[1]
    np.testing.assert_allclose(fits.params["mu"][0], y[0])


def test_a_factor_with_many_levels():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"g": np.arange(1600) % 80, "h": random.integers(0, 40, 1600), "x": draws(1600)})
    table["y"] = random.poisson(np.exp(1 + 0.3 * table.x))
    fit, peer = jl.regression(text := "y ~ x + C(g) + C(h)", "poisson").fit(table), smf.poisson(text, table).fit(disp=0)
    assert fit.params == pytest.approx(dict(peer.params), abs=1e-7) and fit.se == pytest.approx(dict(peer.bse))
