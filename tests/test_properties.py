"""Seeded properties: units and order change nothing, sound fits raise no alarm, and intervals cover."""

import numpy as np
import pytest
from helpers import GARCH, LINE, NORMAL, WEIBULL, draws, garch_returns, unwarned
from simulations import SOUND

random = np.random.default_rng(0)
UNITS = np.concatenate([[1e-8, 1e8], 10 ** random.uniform(-8, 8, 48)])


def assert_rescaled(fits, base, factors, shifts=None):
    assert fits.status.tolist() == base.status.tolist()
    for name, factor in factors.items():
        error = (fits.params[name] - (shifts or {}).get(name, 0)) / factor - base.params[name]
        assert np.nanmax(abs(error) / base.se[name]) < 1e-3
        np.testing.assert_allclose(fits.se[name] / factor, base.se[name], rtol=1e-3)


def test_units_and_origin_of_a_regression():
    x, y = draws(2, 50, 30)
    other, shifts = random.permutation(UNITS), UNITS * 10 ** random.uniform(0, 8, 50)
    fits = LINE.fit_many(x * other[:, None], y * UNITS[:, None] + shifts[:, None])
    assert_rescaled(fits, LINE.fit_many(x, y), {"a": UNITS, "b": UNITS / other, "sigma": UNITS}, {"a": shifts})


def test_units_of_lifetimes():
    time, event = random.weibull(2, (50, 40)), random.random((50, 40)) < 0.7
    assert_rescaled(
        WEIBULL.fit_many(time * UNITS[:, None], event), WEIBULL.fit_many(time, event), {"shape": 1, "scale": UNITS}
    )


def test_units_of_returns():
    returns, factors = garch_returns(50, 1000), {"mu": UNITS, "omega": UNITS**2, "alpha": 1, "beta": 1}
    assert_rescaled(GARCH.fit_many(returns * UNITS[:, None]), GARCH.fit_many(returns), factors)


def test_order_within_a_batch():
    series = [draws(n, seed=n) * (n % 7 > 0) for n in random.integers(0, 60, 300)]
    order = random.permutation(300)
    with unwarned():
        fits, shuffled = NORMAL.fit_many(series), NORMAL.fit_many([series[i] for i in order])
    assert set(fits.status) == {"ok", "unbounded", "no_data"}
    for name in ("status", "loglik", "cov", "iterations"):
        np.testing.assert_array_equal(getattr(fits, name)[order], getattr(shuffled, name))


@pytest.mark.parametrize("name", SOUND)
def test_no_false_alarms_and_nominal_coverage(name):
    """20,000 fits each. The simulation's own error is 0.0015; the rest of the margin is the finite sample's."""
    model, truth, simulate = SOUND[name]
    fits = model.fit_many(*simulate(np.random.default_rng(1), (20_000, 400)))
    assert set(fits.status) == {"ok"}
    for parameter, ends in fits.confint().items():
        assert np.mean((ends[:, 0] < truth[parameter]) & (truth[parameter] < ends[:, 1])) == pytest.approx(
            0.95, abs=0.01
        )
