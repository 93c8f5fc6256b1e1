"""Large batches of matrix operations hang XLA on a CPU with few cores, unless they are cut."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import draws

from jaxlik._trace import lapack

ROOTS = draws(7, 43, 9, 9)
MATRICES = ROOTS @ ROOTS.swapaxes(2, 3) + np.eye(9)


def nested(matrices):
    def step(total, matrix):
        return total + jax.lax.cond(total[0, 0, 0] < 1e9, jnp.linalg.inv, jnp.exp, matrix), None

    return jax.lax.scan(step, jnp.zeros((301, 9, 9)), matrices.reshape(1, 301, 9, 9))[0].reshape(matrices.shape)


@pytest.mark.parametrize(
    ("ours", "numpy"),
    [
        (jnp.linalg.cholesky, np.linalg.cholesky),
        (jnp.linalg.eigvalsh, np.linalg.eigvalsh),
        (jnp.linalg.svdvals, np.linalg.svdvals),
        (lambda a: jnp.matmul(*jnp.linalg.qr(a)), np.array),
        (jax.grad(lambda a: jnp.linalg.slogdet(a)[1].sum()), np.linalg.inv),
        (nested, np.linalg.inv),
    ],
)
def test_cut_batches_agree_with_numpy(ours, numpy):
    matrices = jax.device_put(MATRICES, cpu := jax.devices("cpu")[0])
    compiled = lapack.jit(ours, cpu)
    np.testing.assert_allclose(compiled(matrices), numpy(MATRICES), atol=1e-10)
    calls = [line for line in compiled.lower(matrices).as_text().splitlines() if "@lapack_" in line]
    assert calls and not any("7x43x" in call or "301x" in call for call in calls)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to choose its cores")
def test_wide_batches_end_on_two_cores():
    script = """
import os
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import jax, numpy as np, jaxlik as jl
y = np.random.default_rng(0).standard_normal((1024, 5, 30))
params = {"m": np.zeros(30), "s": jl.positive(1)}
model = jl.Model(lambda p, y: jax.scipy.stats.norm.logpdf(y, p["m"], p["s"]).sum(axis=1), params)
inside_jit = jax.jit(jax.vmap(model.solve))
for fits in [call(y) for call in (model.fit_many, inside_jit) * 3]:
    np.testing.assert_allclose(fits.params["m"], y.mean(axis=1), atol=1e-7)
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True, timeout=120)
