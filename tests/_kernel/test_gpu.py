"""The GPU kernel. Without a GPU, its PTX must at least assemble, and a failed launch must fall back."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    GARCH,
    LOCATION_SCALE,
    NORMAL,
    assert_same_fits,
    draws,
    garch,
    garch_returns,
    normal,
    unwarned,
    weibull,
)
from imitated_driver import ImitatedDriver
from jax.scipy import special, stats

import jaxlik as jl
from jaxlik._backends import kernel
from jaxlik._kernel.runtime import cpu, cuda, gpu

HAS_GPU = jax.default_backend() == "gpu"
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
ONE = jl.positive(1.0)
MODELS = {
    "weibull": (weibull, {"shape": ONE, "scale": ONE}, abs(draws(4, 50)), draws(4, 50, seed=1) < 1),
    "student": (
        lambda p, y: stats.t.logpdf(y, p["df"], p["mu"], p["sigma"]),
        LOCATION_SCALE | {"df": ONE},
        draws(4, 50) ** 3,
    ),
    "garch": (
        garch,
        {"mu": 0, "omega": ONE, "alpha": jl.bounded(0.1, 0, 1), "beta": jl.bounded(0.8, 0, 1)},
        garch_returns(4, 500),
    ),
    "pairs": (
        lambda p, y: normal(p, y) - jnp.exp(-p["sigma"] * abs(y[:, None] - y[None, :])).mean(axis=1),
        LOCATION_SCALE,
        [draws(n) for n in (70, 80, 99)],
    ),
    "loops": (
        lambda p, y: normal(p, y) + special.gammainc(p["sigma"], abs(y)) + special.erf(y * p["mu"]),
        LOCATION_SCALE,
        draws(4, 50),
    ),
}


@pytest.fixture
def ptxas():
    package = importlib.util.find_spec("nvidia")
    found = [
        p
        for folder in (package.submodule_search_locations if package else ())
        for p in Path(folder).glob("*/bin/ptxas")
    ]
    return found[0] if found else pytest.skip("NVIDIA's ptxas is not installed")


@pytest.mark.parametrize("name", MODELS)
def test_ptx_assembles(name, ptxas, monkeypatch, tmp_path):
    programs, build = [], cpu.CpuKernel.__init__
    monkeypatch.setattr(cpu.CpuKernel, "__init__", lambda *a: programs.append(gpu.ptx(a[1])) or build(*a))
    loglik, params, *data = MODELS[name]
    jl.Model(loglik, params).fit_many(*data, device="cpu")
    assert programs
    for program in programs:
        (tmp_path / "fit.ptx").write_text(program)
        command = [ptxas, "--gpu-name=sm_90", "-v", tmp_path / "fit.ptx", "-o", tmp_path / "fit.cubin"]
        assert "entry function 'run'" in subprocess.run(command, capture_output=True, text=True, check=True).stderr


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without the driver")
def test_a_refused_launch_falls_back_to_xla(monkeypatch):
    """The CPU is passed off as a GPU."""
    monkeypatch.setattr(kernel, "_is_gpu", lambda device: True)
    fit = jl.Model(normal, LOCATION_SCALE).fit(draws(20), device="cpu")
    assert fit.backend == "xla" and "refused its kernel" in fit.backend_reason
    assert fit.params["mu"] == pytest.approx(draws(20).mean())


def test_a_wrong_gpu_kernel_is_caught(monkeypatch):
    monkeypatch.setattr(kernel, "_is_gpu", lambda device: True)
    monkeypatch.setattr(gpu, "GpuKernel", lambda graph, _: lambda c, _: np.zeros((len(graph.outputs), len(c[0]))))
    fit = jl.Model(normal, LOCATION_SCALE).fit(draws(20), device="cpu")
    assert "disagreed" in fit.backend_reason and fit.params["mu"] == pytest.approx(draws(20).mean())


def test_the_gpu_code_gives_the_cpu_results_on_an_imitation(monkeypatch):
    series = [draws(n, seed=n) for n in (9, 30, 4100)]  # the last is dealt out over a warp
    expected = NORMAL.fit_many(series, start={"sigma": 1.1}, device="cpu")
    monkeypatch.setattr(kernel, "_is_gpu", lambda device: True)
    monkeypatch.setattr(gpu, "ptx", gpu.source_of)
    monkeypatch.setattr(cuda, "_driver", lambda driver=ImitatedDriver(): driver)  # noqa: B008
    monkeypatch.setattr(cuda, "card", lambda ordinal: cuda.Card(0))
    monkeypatch.setattr(cuda.Card, "_unload", lambda *_: None)
    fits = jl.Model(normal, LOCATION_SCALE).fit_many(series, start={"sigma": 1.1}, device="cpu")
    assert cuda._driver().launches == 3
    assert_same_fits(fits, expected, rtol=1e-9)


def assert_agree(model, *data, on_device=False, backend="auto", **options):
    with unwarned():
        fits = model.fit_many(*(jax.device_put(data) if on_device else data), device="gpu", backend=backend, **options)
        expected = model.fit_many(*data, device="cpu", **options)
    assert set(fits.backend) == {backend.replace("auto", "kernel")}
    np.testing.assert_array_equal(fits.status, expected.status)
    ok = expected.status == "ok"
    assert ok.any()
    np.testing.assert_allclose(fits.loglik[ok], expected.loglik[ok], rtol=1e-10)
    np.testing.assert_allclose(fits.cov[ok], expected.cov[ok], rtol=1e-3, atol=1e-8)
    return fits, expected


@needs_gpu
@pytest.mark.parametrize(("on_device", "backend"), [(False, "auto"), (True, "auto"), (True, "xla")])
def test_gpu_agrees_with_cpu(on_device, backend):
    assert_agree(GARCH, garch_returns(200, 500), on_device=on_device, backend=backend)


@needs_gpu
@pytest.mark.parametrize("name", ["weibull", "student", "pairs", "loops"])
def test_each_kind_of_program_agrees(name):
    loglik, params, *data = MODELS[name]
    assert_agree(jl.Model(loglik, params), *data)


@needs_gpu
def test_ragged_long_and_sick_series_agree():
    series = [draws(n, seed=n) for n in [*range(5, 100), 5_000, 70_001]] + [np.ones(9), np.array([np.nan, 1, 2, 4])]
    fits, expected = assert_agree(NORMAL, series, cov="sandwich", starts=2)
    assert fits.message.tolist() == expected.message.tolist()


@needs_gpu
def test_built_in_models_and_their_inference_agree_from_the_device():
    y = draws(30_000, 150).astype(np.float32).cumsum(axis=1) + 3 * draws(30_000, 150, seed=1)
    fits, expected = assert_agree(jl.arima((0, 1, 1)), y, on_device=True)
    np.testing.assert_allclose(fits[-1].forecast(2)["mean"], expected[-1].forecast(2)["mean"], rtol=1e-5)


@needs_gpu
def test_small_jobs_stay_on_the_cpu_and_large_ones_do_not(monkeypatch):
    launches, launch = [], gpu.GpuKernel.__call__
    monkeypatch.setattr(gpu.GpuKernel, "__call__", lambda *a: launches.append(1) or launch(*a))
    NORMAL.fit_many(jax.device_put(draws(600, 20)))
    assert not launches
    NORMAL.fit_many(jax.device_put(draws(20_000, 200)))
    assert launches


@needs_gpu
def test_a_batch_is_halved_until_it_fits_in_the_memory_that_is_left():
    script = """
import numpy as np, jaxlik as jl
y = np.random.default_rng(0).standard_normal((8000, 1000))
fits = jl.Model(lambda p, y: -(y - p["mu"]) ** 2, {"mu": 0.0}).fit_many(y, device="gpu")
np.testing.assert_allclose(fits.params["mu"], y.mean(axis=1), atol=1e-9)
"""
    share = 40e6 / jax.devices()[0].memory_stats()["bytes_limit"] * 0.75  # the one chunk has 64 MB
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"XLA_PYTHON_CLIENT_MEM_FRACTION": f"{share:f}"}, check=True
    )
