import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.signal
from helpers import assert_matches_reference, both_backends, draws, reference
from jax.scipy import special, stats

import jaxlik as jl


def fit_on_bound(model, *data, **options):
    with pytest.warns(jl.FitWarning, match="on_bound"):
        return model.fit(*data, **options)


CATEGORICAL = jl.Model(lambda p, y: jnp.log(p["w"][y]), {"w": jl.simplex(np.full(4, 0.25))})


@both_backends
def test_simplex(backend):
    shares = np.array([0.1, 0.2, 0.3, 0.4])
    fit = CATEGORICAL.fit(np.repeat(np.arange(4), [5, 10, 15, 20]), backend=backend)
    np.testing.assert_allclose(fit.params["w"], shares)
    np.testing.assert_allclose(fit.cov, (np.diag(shares) - np.outer(shares, shares)) / 50, rtol=1e-5)
    assert fit.k == 3


@pytest.mark.parametrize("counts", [[0, 10, 15, 25], [10, 40, 0, 0], [0, 0, 0, 7]])
def test_simplex_reaches_zero_in_any_entries(counts):
    fit, counts = fit_on_bound(CATEGORICAL, np.repeat(np.arange(4), counts)), np.array(counts)
    np.testing.assert_allclose(fit.params["w"], counts / counts.sum(), atol=0)
    assert fit.suspects == tuple(f"w[{i}]" for i in np.flatnonzero(counts == 0))
    assert np.isnan(fit.se["w"][counts == 0]).all()


def test_mixture_with_simplex_weights():
    def loglik(p, y):
        return special.logsumexp(jnp.log(p["w"]) + stats.norm.logpdf(y[:, None], p["mu"], p["sigma"]), axis=1)

    params = {"w": jl.simplex([0.5, 0.5]), "mu": jl.ordered([50, 80]), "sigma": jl.positive([10, 10])}
    case, table = reference("faithful_mixture")
    assert_matches_reference(
        jl.Model(loglik, params, report=lambda p: p | {"w": p["w"][0]}).fit(table, backend="kernel"), case
    )


@both_backends
def test_ordered_cut_points(backend):
    def loglik(p, x, y):
        below = jax.nn.sigmoid(p["cuts"] - (x @ p["beta"])[:, None])
        chances = jnp.diff(below, axis=1, prepend=0.0, append=1.0)
        return jnp.log(jnp.take_along_axis(chances, y[:, None], axis=1)[:, 0])

    case, table = reference("housing_ordinal")
    table = table.loc[table.index.repeat(table["freq"])]
    model = jl.Model(loglik, {"cuts": jl.ordered([-1, 1]), "beta": np.zeros(6)})
    assert_matches_reference(
        model.fit(table, columns={"x": list(table.columns[1:-1]), "y": "sat"}, backend=backend), case
    )


def test_ordered_pools_what_is_out_of_order():
    y = np.array([[1.0, 4.0, 2.0, 5.0], [1.2, 4.2, 2.2, 5.2]])
    fit = fit_on_bound(jl.Model(lambda p, y: -((y - p["m"]) ** 2).sum(axis=1), {"m": jl.ordered(np.arange(4))}), y)
    np.testing.assert_allclose(fit.params["m"], scipy.optimize.isotonic_regression(y.mean(axis=0)).x)
    assert fit.params["m"][1] == fit.params["m"][2]


@both_backends
def test_covariance(backend):
    y = draws(80, 3) @ np.array([[2, 1, 0], [0, 1, -1], [0, 0, 30.0]])
    model = jl.Model(
        lambda p, y: stats.multivariate_normal.logpdf(y, p["mean"], p["cov"]),
        {"mean": np.zeros(3), "cov": jl.covariance(np.eye(3))},
    )
    fit, cov = model.fit(y, backend=backend), np.cov(y.T, ddof=0)
    np.testing.assert_allclose(fit.params["cov"], cov, rtol=1e-8)
    np.testing.assert_allclose(
        fit.se["cov"], np.sqrt((cov**2 + np.outer(cov.diagonal(), cov.diagonal())) / 80), rtol=1e-5
    )
    assert fit.k == 9 and "cov[2, 1]" in fit.names


def test_covariance_may_lose_rank():
    y = draws(200, 2) * [2, 0.5]
    model = jl.Model(
        lambda p, y: stats.multivariate_normal.logpdf(y, np.zeros(2), p["cov"] + np.eye(2)),
        {"cov": jl.covariance(np.eye(2))},
    )
    values, vectors = np.linalg.eigh(y.T @ y / 200)
    np.testing.assert_allclose(
        fit_on_bound(model, y).params["cov"], vectors * np.maximum(values - 1, 0) @ vectors.T, atol=1e-7
    )


@both_backends
def test_stationary(backend):
    def loglik(p, y):
        return stats.norm.logpdf(y[3:], p["phi"][0] * y[2:-1] + p["phi"][1] * y[1:-2] + p["phi"][2] * y[:-3])

    model = jl.Model(loglik, {"phi": jl.stationary([0.5, -0.2, 0.1])})
    y = scipy.signal.lfilter([1], [1, -1.2, 0.5, 0.1], draws(300))
    lags = np.column_stack([y[2:-1], y[1:-2], y[:-3]])
    fit = model.fit(y, backend=backend)
    np.testing.assert_allclose(fit.params["phi"], np.linalg.lstsq(lags, y[3:])[0])
    np.testing.assert_allclose(fit.cov, np.linalg.inv(lags.T @ lags), rtol=1e-4)
    explosive = fit_on_bound(model, scipy.signal.lfilter([1], [1, -1.05], draws(100)), backend=backend)
    assert abs(np.roots([1, *-explosive.params["phi"]])).max() == pytest.approx(1)


@both_backends
def test_bounds_by_element_with_one_fixed_and_one_reached(backend):
    x = draws(60, 4)
    y = x @ [1, 2, 3, -4] + draws(60, seed=1)
    bounds = jl.bounded([0, 0, 0, 0], [-5, -np.inf, 0, -np.inf], [5, 1.5, np.inf, 0])
    model = jl.Model(lambda p, x, y: stats.norm.logpdf(y, x @ p["beta"]), {"beta": bounds})
    fit = fit_on_bound(model, x, y, fixed={"beta[0]": 0.25}, backend=backend)
    rest = np.linalg.lstsq(x[:, 2:], y - x[:, :2] @ [0.25, 1.5])[0]
    np.testing.assert_allclose(fit.params["beta"], [0.25, 1.5, *rest])
    np.testing.assert_allclose(
        fit.se["beta"], [0, np.nan, *np.sqrt(np.linalg.inv(x[:, 2:].T @ x[:, 2:]).diagonal())], rtol=1e-6
    )
    assert (fit.suspects, fit.k, fit.converged, fit.params["beta"][1]) == (("beta[1]",), 3, True, 1.5)


def test_equal_bounds_fix_an_element():
    fit = jl.Model(lambda p, y: -((y - p["b"].sum()) ** 2), {"b": jl.bounded([1, 0], [1, -9], [1, 9])}).fit([2.0, 4.0])
    assert (fit.params["b"].tolist(), fit.k) == (pytest.approx([1, 2]), 1)
