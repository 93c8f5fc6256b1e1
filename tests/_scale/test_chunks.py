"""Batches that are fitted in chunks must equal those that are fitted at once."""

import gc
import io
import os
import pickle
import subprocess
import sys
import time
import tracemalloc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import LINE, LOCATION_SCALE, NORMAL, WEIBULL, assert_same_fits, draws, normal, unwarned

import jaxlik as jl
from jaxlik import _progress
from jaxlik._backends.engine import Engine
from jaxlik._kernel.runtime import cpu
from jaxlik._problem.problem import Problem
from jaxlik._scale import devices


@pytest.fixture
def in_both_ways(monkeypatch):
    def fit(model, *data, **options):
        with unwarned():
            whole = model.fit_many(*data, **options)
            with monkeypatch.context() as patch:
                patch.setattr(devices, "NUMBERS_PER_CHUNK", 500)
                sizes, solve = [], Problem.solve
                patch.setattr(Problem, "solve", lambda *a: sizes.append(len(a[0].batch)) or solve(*a))
                chunked = model.fit_many(*data, **options)
        assert len(sizes) > 1
        assert_same_fits(chunked, whole)
        return chunked, whole

    return fit


def test_arrays_with_every_kind_of_series_and_option(in_both_ways, tmp_path):
    x, y = draws(30), draws(150, 30).astype(np.float32)
    y[3, 4], y[70], y[71, [2, 9]], y[140] = np.nan, np.nan, (np.nan, np.inf), 1.0
    options = {"fixed": {"a": {5: 0.5, 149: -0.5}}, "start": {"b": draws(150)}, "weights": 1 + (draws(150, 30) > 0)}
    fits, whole = in_both_ways(LINE, jl.shared(x), y, **options)
    assert fits.params["a"][[5, 149]].tolist() == [0.5, -0.5] and "from 0: 9." in fits[71].message
    for ours, theirs in zip(fits.pointwise("aic"), whole.pointwise("aic"), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    with unwarned():
        np.testing.assert_array_equal(*(one[100].confint(method="profile")["b"] for one in (fits, whole)))
    assert jl.lrt(in_both_ways(NORMAL, y, weights=options["weights"])[0], whole).df[0] == 1
    fits.save(tmp_path / "fits")
    assert_same_fits(jl.load(tmp_path / "fits"), whole)
    assert_same_fits(pickle.loads(pickle.dumps(fits)), whole)


def test_lists_with_one_long_series_and_clusters(in_both_ways):
    series = [draws(n, seed=n) for n in [*range(8, 90), 3000, 0, *range(10, 50)]]
    in_both_ways(NORMAL, series, cluster=[np.array(list("abc"))[np.arange(len(y)) % 3] for y in series])


def test_a_table_whose_keys_are_not_in_sorted_order(in_both_ways):
    table = pd.DataFrame(
        {"id": np.repeat([f"s{i}" for i in range(120)], 20), "x": draws(2400), "y": draws(2400, seed=1)}
    )
    table.loc[[25, 2000], "x"], table.loc[1500, "y"] = np.nan, np.inf
    fits, whole = in_both_ways(jl.regression("y ~ x"), table, by="id", fixed={"x": {"s99": 2.0}})
    assert fits["s99"].params["x"] == 2 and "In row 1500," in fits["s75"].message
    np.testing.assert_array_equal(fits.residual_deviance, whole.residual_deviance)


def test_series_models_forecast_from_chunks(in_both_ways):
    y = draws(100, 40).cumsum(axis=1)
    y[90, -3:] = np.nan
    pd.testing.assert_frame_equal(*(fits.forecast(2) for fits in in_both_ways(jl.arima((1, 1, 0)), y)))


def test_a_changed_array_is_noticed(in_both_ways):
    y = draws(100, 20).astype(np.float32)
    fits, _ = in_both_ways(NORMAL, y)
    y[99, 0] += 1
    assert fits.params["mu"][0] == pytest.approx(y[0].mean(dtype=float))
    with pytest.raises(jl.DataError, match="has changed"):
        fits.pointwise()


def test_mapped_float32_and_boolean_arrays_are_never_converted_whole(tmp_path, monkeypatch):
    np.save(tmp_path / "time.npy", abs(draws(20_000, 200)).astype(np.float32))
    times, events = np.load(tmp_path / "time.npy", mmap_mode="r"), np.asfortranarray(draws(20_000, 200, seed=1) < 1)
    monkeypatch.setattr(devices, "NUMBERS_PER_CHUNK", 2**17)
    first = WEIBULL.fit_many(times[:100], events[:100])
    tracemalloc.start()
    fits = WEIBULL.fit_many(times, events)
    assert fits.message[-1] == first.message[0]
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < times.size * 8  # as float64, the two would take twice this
    np.testing.assert_array_equal(fits.se["shape"][:100], first.se["shape"])


def test_a_device_that_runs_out_of_memory_gets_smaller_chunks(monkeypatch):
    y, maximise, sizes = draws(300, 20), Engine.maximise, []
    expected = NORMAL.fit_many(y, start={"mu": y[:, 0]})

    def cramped(engine, series, task):
        sizes.append(len(series))
        if len(series) > room:
            raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate")
        return maximise(engine, series, task)

    monkeypatch.setattr(Engine, "maximise", cramped)
    room = 80
    assert_same_fits(NORMAL.fit_many(y, start={"mu": y[:, 0]}), expected)
    assert sizes == [300, 150, 75, 75, 150, 75, 75]
    room = 0
    with pytest.raises(RuntimeError, match="Out of memory"):
        NORMAL.fit_many(y)


SEVERAL_DEVICES = """
import jax, numpy as np, jaxlik as jl
from jaxlik._backends.xla import Xla

used, maximise = [], Xla.maximise
Xla.maximise = lambda self, *a: used.append(self.device.id) or maximise(self, *a)
model, y = jl.Model(lambda p, y: -(y - p["mu"]) ** 2, {"mu": 0.0}), np.random.default_rng(0).normal(size=(999, 200))
for device in (None, jax.devices()[1:]):
    used.clear()
    np.testing.assert_allclose(model.fit_many(y, backend="xla", device=device).params["mu"], y.mean(1), atol=1e-9)
    print(sorted(used))
"""


def test_all_local_devices_get_a_share():
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=3", "JAX_PLATFORMS": "cpu"}
    found = subprocess.run(
        [sys.executable, "-c", SEVERAL_DEVICES], env=os.environ | flags, capture_output=True, text=True
    )
    assert found.stdout == "[0, 1, 2]\n[1, 2]\n", found.stderr


def test_threads_share_one_compilation_and_leave_the_warning_filters_alone(monkeypatch):
    built, build = [], cpu.CpuKernel.__init__
    monkeypatch.setattr(cpu.CpuKernel, "__init__", lambda *a: built.append(1) or build(*a))
    model, samples = jl.Model(lambda p, y: normal(p, y) / len(y), LOCATION_SCALE), draws(12, 64, 30)
    with ThreadPoolExecutor(6) as threads:
        for y, fits in zip(samples, threads.map(model.fit_many, samples), strict=True):
            np.testing.assert_allclose(fits.params["sigma"], y.std(axis=1), rtol=1e-8)
        assert len(built) == 1
        line = jl.regression("y ~ x")
        line.fit({"x": draws(9), "y": draws(9, seed=1)})
        filters = list(warnings.filters)
        for y, fit in zip(samples, threads.map(lambda y: line.fit({"x": y[0], "y": y[1]}), samples), strict=True):
            assert fit.params["x"] == pytest.approx(np.polyfit(y[0], y[1], 1)[0])
    assert warnings.filters == filters


def test_a_dropped_model_is_freed_with_its_kernels():
    model = jl.Model(lambda p, y: normal(p, y), LOCATION_SCALE)
    model.fit_many(draws(40, 9))
    function = weakref.ref(model._definition.objective)
    del model
    gc.collect()
    assert function() is None


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "delay", "progress", "shown"),
    [
        (Terminal, 0.01, None, True),
        (Terminal, 600, None, False),
        (Terminal, 0.01, False, False),
        (io.StringIO, 0.01, None, False),
        (io.StringIO, 600, True, True),
    ],
)
def test_the_bar_appears_for_long_calls_in_a_terminal(stream, delay, progress, shown, monkeypatch):
    maximise = Engine.maximise
    monkeypatch.setattr(Engine, "maximise", lambda *a: time.sleep(0.2) or maximise(*a))
    monkeypatch.setattr(_progress, "_DELAY", delay)
    monkeypatch.setattr(sys, "stderr", stream())
    NORMAL.fit_many(draws(50, 9), progress=progress)
    assert "50/50" in sys.stderr.getvalue() if shown else not sys.stderr.getvalue()


def test_bootstraps_and_searches_show_one_bar_each(monkeypatch):
    fit = NORMAL.fit(draws(30))
    monkeypatch.setattr(_progress, "_DELAY", 0)
    monkeypatch.setattr(sys, "stderr", Terminal())
    fit.bootstrap(99)
    jl.best_distribution(abs(draws(3, 30)), families=["normal", "gamma"], many=True)
    first, second, _ = sys.stderr.getvalue().split("\n")
    assert "99/99" in first and "replicates" in first and "2/2" in second and "series" not in second
