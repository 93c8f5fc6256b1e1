"""Profiles, null fits and stepwise searches use the model's own starts, as a fit does."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import unwarned
from scipy import stats

import jaxlik as jl


def two_ridges(p, y):
    """The ridge at b = 0 holds the maximum. That at b = 6 is lower by 0.5, but five times as wide."""
    near, far = -0.5 * (y - p["a"]) ** 2 - p["b"] ** 2, -0.5 - 0.02 * (y - p["a"]) ** 2 - (p["b"] - 6) ** 2
    return jnp.logaddexp(near, far)


def test_a_profile_crosses_to_a_higher_ridge():
    fit = jl.Model(two_ridges, {"a": 0.0, "b": 0.0}, starts=[{"b": 5.0}]).fit([1.0])
    reach = np.sqrt((stats.chi2.ppf(0.95, 1) / 2 - 0.5) / 0.02)
    assert fit.confint(method="profile", names="a")["a"] == pytest.approx([1 - reach, 1 + reach], abs=0.01)
    assert fit.profile("a", [5.0]).loglik == pytest.approx([-0.5 - 0.02 * 16])


@pytest.fixture(scope="module")
def skewed():
    """A skew normal's first start often ends at a lower maximum than its half-normal limit."""
    y = stats.skewnorm.rvs(5, size=40 * 50, random_state=1)
    return pd.DataFrame({"id": np.arange(len(y)) // 50, "y": y, "x": np.random.default_rng(0).normal(size=len(y))})


def test_null_fits_and_stepwise_reach_the_maxima_of_a_direct_fit(skewed):
    def fitted(formula, **options):
        with unwarned():
            return jl.regression(formula, "skew_normal").fit_many(skewed, by="id", **options)

    full, direct = fitted("y ~ x"), fitted("y ~ 1")
    assert np.any(fitted("y ~ 1", starts=1).loglik < direct.loglik - 0.01)
    np.testing.assert_allclose(full.null_loglik, direct.loglik, atol=2e-3)
    found = jl.stepwise(full)
    is_null = np.array([terms == () for terms in found.terms])
    assert is_null.any()
    np.testing.assert_allclose(found.fit.loglik[is_null], direct.loglik[is_null], atol=2e-3)
