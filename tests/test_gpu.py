"""The GPU kernel. Without a GPU, its PTX must at least assemble, and a failed launch must fall back."""

import importlib.util
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import GARCH, LOCATION_SCALE, assert_same_fit, draws, garch, garch_returns, normal, weibull
from jax.scipy import special, stats

import jaxlik as jl
from jaxlik._engine import kernel
from jaxlik._kernel import cpu, gpu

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


def test_a_refused_launch_falls_back_to_xla(monkeypatch):
    """The CPU is passed off as a GPU. It has no such custom call."""
    monkeypatch.setattr(kernel, "_is_gpu", lambda device: True)
    fit = jl.Model(normal, LOCATION_SCALE).fit(draws(20), device="cpu")
    assert fit.backend == "xla" and "refused its kernel" in fit.backend_reason
    assert fit.params["mu"] == pytest.approx(draws(20).mean())


def test_a_wrong_gpu_kernel_is_caught(monkeypatch):
    monkeypatch.setattr(kernel, "_is_gpu", lambda device: True)
    monkeypatch.setattr(gpu, "_launch", lambda code, outputs, fields, *_: jax.numpy.zeros((len(fields), outputs)))
    fit = jl.Model(normal, LOCATION_SCALE).fit(draws(20), device="cpu")
    assert "disagreed" in fit.backend_reason and fit.params["mu"] == pytest.approx(draws(20).mean())


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.parametrize("on_device", [False, True])
def test_gpu_agrees_with_cpu(on_device):
    returns = garch_returns(200, 500)
    fits, expected = (
        GARCH.fit_many(jax.device_put(returns) if on_device else returns, device="gpu"),
        GARCH.fit_many(returns, device="cpu"),
    )
    assert set(fits.backend) == {"kernel"}
    for position in np.flatnonzero(expected.status == "ok"):
        assert_same_fit(fits[position], expected[position])
