"""Many series: each gets the answer it would get alone."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    GARCH,
    LINE,
    LOCATION_SCALE,
    NORMAL,
    assert_same_fit,
    both_backends,
    draws,
    flat,
    garch_returns,
    normal,
    unwarned,
)
from jax import monitoring
from jax.scipy.stats import norm

import jaxlik as jl
from jaxlik._kernel.runtime import cpu


def whole_series(p, y):
    trend = jnp.arange(len(y)) / len(y)
    return norm.logpdf(y, p["mu"] * trend + 0.1 * y[-1], p["sigma"] * jnp.sqrt(1 + jnp.var(y)))


def test_alone_in_any_position_and_on_either_back_end():
    model, series = jl.Model(whole_series, LOCATION_SCALE), [n + draws(n, seed=n) for n in range(3, 40)]
    together, backwards = model.fit_many(series), model.fit_many(series[::-1])
    assert set(together.backend) == {"kernel"}
    np.testing.assert_array_equal(together.cov, backwards.cov[::-1])
    for position, y in enumerate(series):
        assert model.fit(y).params == together[position].params
    on_xla = model.fit_many([series[0], series[20], series[0]], backend="xla")
    for fit, position in zip(on_xla, (0, 20, 0), strict=True):
        assert_same_fit(fit, together[position])


def test_slow_series_change_nothing_for_themselves_or_others():
    returns = garch_returns(40, 300)
    returns[::5] *= 1e6
    fits = GARCH.fit_many(returns)
    with unwarned():
        for position in range(0, 40, 3):
            alone = GARCH.fit(returns[position])
            assert (alone.params, alone.iterations) == (fits[position].params, fits[position].iterations)


def test_new_lengths_and_batch_sizes_compile_nothing(monkeypatch):
    compilations, build = [], cpu.CpuKernel.__init__
    monkeypatch.setattr(cpu.CpuKernel, "__init__", lambda *a: compilations.append("kernel") or build(*a))
    monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compilations.append(event))
    model = jl.Model(whole_series, LOCATION_SCALE, start=lambda y: {"mu": y.sum() / len(y)})
    model.fit(draws(30))
    assert compilations.count("kernel") == 2  # the start and the fit
    compilations.clear()
    model.fit(draws(31))
    model.fit_many(draws(100, 57))
    model.fit_many([draws(n) for n in range(4, 300)], fixed={"mu": 0.0}, starts=2, max_iterations=77)
    monitoring.clear_event_listeners()
    assert compilations == []


@both_backends
def test_shared_arrays_and_scalars(backend):
    def loglik(p, x, y, knots, sigma, shift, lag):
        return norm.logpdf(y, x @ p["beta"] + shift + knots.sum(), sigma)[lag:]

    x, ys, knots, shifts = draws(30, 2), draws(5, 30, seed=1), np.full(30, 0.01), np.arange(5.0)
    fits = jl.Model(loglik, {"beta": np.zeros(2)}).fit_many(
        jl.shared(x), ys, jl.shared(knots), 2.0, shifts, 3, backend=backend
    )
    np.testing.assert_allclose(fits.params["beta"], np.linalg.lstsq(x[3:], (ys.T - shifts - 0.3)[3:])[0].T)
    assert (
        fits.nobs.tolist() == [27] * 5 and fits.se["beta"].shape == (5, 2) and fits.confint()["beta"].shape == (5, 2, 2)
    )


@both_backends
def test_shared_rows_follow_each_series_missing_values(backend):
    x, ys = draws(20), draws(4, 20, seed=1)
    x[3], ys[1, 7], ys[2, :2] = np.nan, np.nan, np.nan
    fits = LINE.fit_many(jl.shared(x), ys, backend=backend)
    assert fits.dropped.tolist() == [1, 2, 3, 1]
    for fit, y in zip(fits, ys, strict=True):
        present = ~np.isnan(x + y)
        assert_same_fit(fit, LINE.fit(x[present], y[present]))


def test_start_and_fixed_per_series():
    table = {"id": np.repeat(["b", "a", "c"], 10), "y": draws(30)}
    by_position = NORMAL.fit_many(table, by="id", fixed={"mu": [1, 2, 3]}, start={"sigma": np.array([1, 2, 3])})
    assert by_position.keys.tolist() == ["a", "b", "c"] and by_position.params["mu"].tolist() == [1, 2, 3]
    by_key = NORMAL.fit_many(table, by="id", fixed={"mu": {"c": 3, "a": 1}})
    assert by_key.k.tolist() == [1, 2, 1]
    assert_same_fit(by_key["c"], by_position["c"])
    assert_same_fit(by_key["b"], NORMAL.fit(table["y"][:10]))


def test_one_warning_counts_the_failures():
    series = [draws(10), [], [1.0, 1.0], [np.nan], draws(12)]
    with pytest.warns(jl.FitWarning, match="3 of 5 series did not converge: 2 no_data, 1 unbounded") as caught:
        fits = NORMAL.fit_many(series)
    assert len(caught) == 1 and fits.converged.tolist() == [True, False, False, False, True]
    assert (
        np.isnan(fits.params["mu"][1:4]).all()
        and fits.suspects[2] == ("sigma",)
        and "No usable rows" in fits.message[1]
    )
    assert [len(terms) for terms in fits.pointwise()] == [10, 0, 2, 0, 12]
    assert fits.summary().startswith("5 series: 2 ok") and fits.to_frame()["status"].tolist() == fits.status.tolist()


def test_a_series_too_short_for_the_function_has_no_data():
    model = jl.Model(lambda p, y: normal(p, y[5:] - y[:5] @ jnp.ones(5)), LOCATION_SCALE)
    with unwarned():
        fits = model.fit_many([draws(3), draws(5), draws(9), draws(40)])
    assert fits.status.tolist() == ["no_data", "no_data", "ok", "ok"] and fits.nobs.tolist() == [0, 0, 4, 35]


@pytest.mark.parametrize("empty", [[], np.zeros((0, 5)), {"id": [], "y": []}])
def test_empty_batch(empty):
    fits = NORMAL.fit_many(empty, **({"by": "id"} if isinstance(empty, dict) else {}))
    assert len(fits) == len(fits.to_frame()) == len(flat(fits.params)) == 0 and fits.summary() == "0 series"


def test_parameter_named_like_a_statistic_keeps_its_column():
    frame = jl.Model(lambda p, y: -((y - p["k"]) ** 2), {"k": 0.0}).fit_many([[1.0, 2.0]]).to_frame()
    assert (frame["k"][0], frame["k_"][0]) == (1.5, 1)


def test_threads_share_a_model():
    model, data = jl.Model(whole_series, LOCATION_SCALE), [draws(20, 30, seed=seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        for fits, y in zip(pool.map(model.fit_many, data), data, strict=True):
            np.testing.assert_array_equal(fits.loglik, model.fit_many(y).loglik)


ENDLESS = """
import jaxlik as jl, numpy as np, sys
from jax import lax
def loglik(p, y):
    return -(y - p["mu"]) ** 2 * lax.while_loop(lambda s: s < y[0], lambda s: s + 1, 1.0)
model = jl.Model(loglik, {"mu": 0.0})
model.fit([1.0, 2.0], backend=sys.argv[1])
print("compiled", flush=True)
try:
    model.fit([1e300, 2.0], backend=sys.argv[1])
except KeyboardInterrupt:
    print("interrupted", flush=True)
"""


@both_backends
def test_ctrl_c_stops_an_endless_call(backend):
    command = [sys.executable, "-c", "import signal; signal.signal(2, signal.default_int_handler)" + ENDLESS, backend]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "compiled\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[0] == "interrupted\n"
        finally:
            process.kill()
