"""Which back end takes a fit, and what the result says of it."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import draws

import jaxlik as jl


def least_squares(size):
    return jl.Model(lambda p, x, y: -0.5 * (y - x @ p["b"]) ** 2, {"b": np.zeros(size)})


@pytest.mark.parametrize(
    ("size", "series", "asked", "taken"),
    [
        (2, 1, "auto", "kernel"),
        (2, 1, "host", "host"),
        (2, 1, "xla", "xla"),
        (12, 1, "auto", "host"),
        (12, 500, "auto", "kernel"),
        (40, 600, "auto", "host"),
        (40, 1, "kernel", "host"),
    ],
)
def test_each_back_end_reports_its_own_name(size, series, asked, taken):
    x, y = draws(60, size), draws(series, 60, seed=1)
    fits = least_squares(size).fit_many(jl.shared(x), y, backend=asked)
    assert set(fits.backend) == {taken} and set(fits.backend_reason) == {""}
    np.testing.assert_allclose(fits.params["b"], np.linalg.lstsq(x, y.T)[0].T, atol=1e-9)


def test_an_obstacle_is_named_for_the_series_that_met_it():
    def loglik(p, y):
        return -((y - (jnp.linalg.qr(p["a"] + jnp.eye(2))[1][0, 0] * 0 + p["a"] if len(y) % 2 else p["a"])) ** 2)

    model, series = jl.Model(loglik, {"a": 0.0}), [[1.0, 3], [1.0, 2, 6]]
    fits = model.fit_many(series)
    assert fits.backend.tolist() == ["kernel", "xla"] and [bool(text) for text in fits.backend_reason] == [False, True]
    assert fits.params["a"] == pytest.approx([2, 3])
    with pytest.raises(jl.ModelError, match="backend='kernel' cannot fit this"):
        model.fit_many(series, backend="kernel")


def test_one_very_long_series_leaves_the_others_on_the_kernel():
    model = jl.Model(lambda p, y: -((jnp.sort(y) - p["mu"]) ** 2), {"mu": 0.0})
    series = [draws(30), draws(2**18, seed=1), draws(40, seed=2)]
    fits = model.fit_many(series)
    assert fits.backend.tolist() == ["kernel", "xla", "kernel"]
    assert fits.params["mu"] == pytest.approx([y.mean() for y in series], abs=1e-9)
