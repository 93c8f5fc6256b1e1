"""Batches from arrays to standard errors, against the fastest plain JAX solver.

Usage: python benchmarks/batches.py [WORKLOAD ...]. Each contestant runs in a fresh process, so that its first
call pays for everything. On a GPU the data start on the device, and the batches are 64 times as large.
"""

import multiprocessing
import resource
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import plain_jax
from workloads import WORKLOADS, timed

import jaxlik as jl


def measure(name, contestant):
    warnings.simplefilter("ignore", jl.FitWarning)  # a few of the t samples have no finite df
    workload, on_gpu = WORKLOADS[name], jax.default_backend() == "gpu"
    series = workload.series * (64 if on_gpu else 1)
    data = workload.simulate(np.random.default_rng(0), series, workload.rows)
    data = jax.block_until_ready(jax.device_put(data)) if on_gpu or contestant != "jaxlik" else data
    model, plain = (
        jl.Model(workload.loglik, workload.params),
        plain_jax.fitter(workload, plain_jax.SOLVERS.get(contestant)),
    )

    def ours():
        fits = model.fit_many(*data)
        return fits.loglik, fits.se

    first, warm, (loglik, _) = timed(ours) if contestant == "jaxlik" else timed(lambda: jax.device_get(plain(*data)), 2)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {
        "rate": series / warm,
        "compile": first - warm,
        "loglik": loglik,
        "peak": peak,
        "data": sum(a.nbytes for a in data) / 2**20,
    }


def alone(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


if __name__ == "__main__":
    for name in sys.argv[1:] or WORKLOADS:
        ours, peers = alone(name, "jaxlik"), {solver: alone(name, solver) for solver in plain_jax.SOLVERS}
        solver, best = max(peers.items(), key=lambda pair: pair[1]["rate"])
        print(
            f"{name}: {ours['rate']:,.0f} fits/s against {best['rate']:,.0f} ({solver}), "
            f"{ours['rate'] / best['rate']:.1f} times; "
            f"compile {ours['compile']:.2f} s against {best['compile']:.2f} s; "
            f"peak {ours['peak']:.0f} MB for {ours['data']:.0f} MB of data; "
            f"loglik lower by over 0.001 in {np.sum(~(ours['loglik'] > best['loglik'] - 1e-3))} series"
        )
