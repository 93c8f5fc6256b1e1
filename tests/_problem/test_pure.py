"""`loglik`, its derivatives, and `solve` inside the user's own transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from helpers import AUTOREGRESSION, GARCH, LOCATION_SCALE, NORMAL, draws, garch_returns, normal, reference

import jaxlik as jl

Y = 1 + draws(25)


def test_loglik_at_reference_points():
    case, table = reference("normal_sample")
    for point in case["loglik_at"]:
        assert NORMAL.loglik({"mu": point["mu"], "sigma": point["sigma"]}, table) == pytest.approx(
            point["loglik"], abs=1e-8
        )


def test_leading_axes_make_a_grid():
    mu, sigma = np.linspace(0, 2, 5)[:, None], np.array([-1, 0.5, 2])
    expected = scipy.stats.norm.logpdf(Y, mu[..., None], sigma[:, None]).sum(axis=-1)
    np.testing.assert_allclose(NORMAL.loglik({"mu": mu, "sigma": sigma}, np.append(Y, np.nan)), expected)
    assert NORMAL.hessian({"mu": mu, "sigma": sigma}, Y).shape == (5, 3, 2, 2)


def test_derivatives_are_on_the_natural_scale_in_written_order():
    model, point, z = (jl.Model(normal, {"sigma": jl.positive(1), "mu": 0}), {"mu": 0.5, "sigma": 2.0}, (Y - 0.5) / 2)
    assert model.gradient(point, Y) == pytest.approx({"mu": z.sum() / 2, "sigma": (z**2 - 1).sum() / 2})
    expected = np.array([[(1 - 3 * z**2).sum(), -2 * z.sum()], [-2 * z.sum(), -25]]) / 4
    np.testing.assert_allclose(model.hessian(point, Y), expected)
    traced = jax.jit(jax.grad(model.loglik))(point, Y)
    assert traced["mu"] == pytest.approx(z.sum() / 2)


def test_solve_under_jit_and_vmap():
    returns = garch_returns(4, 500)
    solution, fits = jax.jit(jax.vmap(GARCH.solve))(returns), GARCH.fit_many(returns)
    assert [jl.Status(code).name.lower() for code in solution.status.tolist()] == fits.status.tolist()
    for name in fits.params:
        np.testing.assert_allclose(solution.params[name], fits.params[name], rtol=1e-7)
        np.testing.assert_allclose(solution.se[name], fits.se[name], rtol=1e-5)
    for name in ("loglik", "aic", "bicc", "bic_deviance", "k", "nobs"):
        np.testing.assert_allclose(getattr(solution, name), getattr(fits, name))


def test_solve_gives_each_member_its_status():
    data = np.array([Y, np.where(Y > 1, np.nan, Y), np.full(25, np.nan), np.ones(25)])
    model = jl.Model(normal, LOCATION_SCALE, start=lambda y: {"mu": y.mean()}, saturated=lambda y: y * 0 + 1)
    solution = jax.vmap(model.solve)(data)
    assert solution.converged.tolist() == [True, True, False, False] and solution.status[2] == jl.Status.NO_DATA
    assert (solution.params["mu"][1], solution.nobs[1]) == pytest.approx((Y[Y <= 1].mean(), (Y <= 1).sum()))
    assert solution.deviance[1] == pytest.approx(2 * (solution.nobs[1] - solution.loglik[1]))
    assert AUTOREGRESSION.solve(data[1]).status == jl.Status.MISSING_DATA


def test_a_model_may_close_over_traced_values():
    def estimate(shift):
        return jl.Model(lambda p, y: -((y + shift - p["mu"]) ** 2), {"mu": 0.0}).solve(Y).params["mu"]

    np.testing.assert_allclose(jax.jit(jax.vmap(estimate))(jnp.arange(3.0)), Y.mean() + np.arange(3))
