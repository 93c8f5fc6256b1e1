"""Sums over rows keep their digits and their limits when the kernel rewrites them."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import LOCATION_SCALE, draws, normal, unwarned

import jaxlik as jl
from jaxlik._solver.task import Task

SHIFT = {"shift": 0.0}
LOG = jl.Model(lambda p, y: jnp.log(y + p["shift"]), SHIFT)
LOG1P = jl.Model(lambda p, y: jnp.log1p(y + p["shift"]), SHIFT)


def jets(model, series, points=0.0):
    """Straight from the kernel, since a fit would leave a point where anything is not finite."""
    with unwarned():
        engine = model.fit_many(series, max_iterations=0, backend="kernel").view._record.live("").engine
    points = np.broadcast_to(points, (len(series), engine.space.size)).astype(float)
    return engine.maximise(np.arange(len(series)), Task.to_evaluate(points)).jet


def test_a_sum_of_logarithms_cannot_overflow():
    series = [np.full(3000, 1e300), np.full(2000, 1e-300), np.exp(200 * draws(999).clip(-3, 3)), np.array([1.0])]
    assert jets(LOG, series).value == pytest.approx([math.fsum(np.log(y)) for y in series], rel=1e-14)


def test_a_sum_of_small_logarithms_keeps_its_digits():
    series = [abs(draws(500)) * size for size in (1e-200, 1e-14, 1e-6, 1e-3, 1e-2, 1e200)] + [np.tanh(draws(500))]
    assert jets(LOG1P, series).value == pytest.approx([math.fsum(np.log1p(y)) for y in series], rel=2e-14, abs=0)


@pytest.mark.parametrize(("model", "zero"), [(LOG, 0), (LOG1P, -1)])
def test_logarithms_outside_their_range(model, zero):
    series = np.array([[3, 0, 2], [-1, -2, 3], [0, -1, 2], [1, 2, 3], [1, 2, 3]]) + zero
    values = jets(model, series, np.c_[[0, 0, 0, np.inf, np.nan]]).value
    np.testing.assert_array_equal(values, [-np.inf, np.nan, np.nan, np.inf, np.nan])


def test_residuals_are_not_multiplied_out():
    y = 1e12 + draws(1000)
    jet, residuals = jets(jl.Model(normal, LOCATION_SCALE), [y], [1e12, 1]), y - 1e12
    assert jet.gradient[0] == pytest.approx([residuals.sum(), residuals @ residuals - 1000], rel=1e-11)


def test_offsets_from_the_data_are_not_multiplied_out():
    model = jl.Model(
        lambda p, t: (t - p["onset"]) * p["rate"] + (t - t[0]) * jnp.sin(p["rate"] + t), {"onset": 0, "rate": 0}
    )
    t = 1e12 + draws(1000)
    expected = math.fsum((t - 1e12) * 0.25 + (t - t[0]) * np.sin(0.25 + t))
    assert jets(model, [t], [1e12, 0.25]).value == pytest.approx(expected, rel=1e-12)


def test_an_infinite_factor_in_a_branch_that_no_row_takes():
    model = jl.Model(lambda p, y: jnp.where(y > 0, jnp.log(p["shift"]), 1 - p["shift"] ** 2), SHIFT)
    jet = jets(model, np.array([[0.0, 0, 0], [0, 1, 0]]))
    assert jet.value.tolist() == [3, -np.inf] and jet.gradient[0] == 0 and jet.hessian[0] == -6
