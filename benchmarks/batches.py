"""Batches from arrays to standard errors, against the fastest plain JAX solver.

Each contestant runs in a fresh process, so that its first call pays for everything. jaxlik runs in two, with its
cache of compiled code empty and then full. On a GPU the data start on the device, and the batches are 64 times as
large.
"""

import argparse
import functools
import multiprocessing
import resource
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
import plain_jax
from cliffs import CLIFFS
from textbook import TEXTBOOK
from workloads import WORKLOADS, timed

import jaxlik as jl
from jaxlik._trace import lapack

EVERY_WORKLOAD = WORKLOADS | TEXTBOOK | CLIFFS
GROUPS = {"standard": WORKLOADS, "textbook": TEXTBOOK, "cliffs": CLIFFS}
HANGS_IN_LAPACK = {"multivariate_normal", "log_covariance", "illness_death"}  # plain JAX does, without our help
LONGEST = 120  # seconds for any solver, since plain JAX can hang in batches of matrix operations
PATIENCE = 1.2  # a solver is stopped once it has run so many times as long as the fastest


class Timing(NamedTuple):
    first: float
    warm: float
    loglik: np.ndarray
    note: str


def simulated(workload):
    def part(seed):
        return workload.simulate(np.random.default_rng(seed), workload.series, workload.rows)

    with ThreadPoolExecutor() as threads:
        parts = list(threads.map(part, range(64 if jax.default_backend() == "gpu" else 1)))
        return tuple(threads.map(np.concatenate, zip(*parts, strict=True))) if len(parts) > 1 else parts[0]


def time_ours(name, clock, cache, is_full, pipe):
    warnings.simplefilter("ignore", jl.FitWarning)  # a few of the t samples have no finite df
    workload = EVERY_WORKLOAD[name]
    model, on_host = jl.Model(workload.loglik, workload.params), simulated(workload)
    data = jax.block_until_ready(jax.device_put(on_host)) if jax.default_backend() == "gpu" else on_host

    def call(data=data, device=None):
        fits = model.fit_many(*data, device=device)
        return fits, fits.se

    pipe.send("ready")
    first, warm, (fits, _) = timed(call, 1 if is_full else 5, clock, cache)
    peak, size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, sum(a.nbytes for a in data) / 2**20
    backend = ", ".join(filter(None, [fits.backend[0], fits.backend_reason[0]]))
    note = f"{backend}; peak {peak:.0f} MB for {size:.0f} MB of data"
    if data is not on_host and not is_full:
        note += f"; {len(fits) / timed(lambda: call(on_host), 1, clock)[1]:,.0f} fits/s from host arrays"
        on_cpu = timed(lambda: call(on_host, "cpu"), 1, clock)[1]
        note += f"; {len(fits) / on_cpu:,.0f} on the host's cores"
    pipe.send(Timing(first, warm, fits.loglik, note))


def time_plain(name, solver, clock, pipe):
    workload = EVERY_WORKLOAD[name]
    data, began = jax.block_until_ready(jax.device_put(simulated(workload))), clock()
    jit = lapack.jit if name in HANGS_IN_LAPACK else jax.jit
    compiled = jit(plain_jax.fitter(workload, plain_jax.SOLVERS[solver])).lower(*data).compile()
    compilation = clock() - began
    pipe.send("ready")
    first, warm, (loglik, _) = timed(lambda: jax.device_get(compiled(*data)), 1, clock)
    pipe.send(Timing(compilation + first, min(first, warm), loglik, solver))


def alone(contestant, limit=None):
    """The contestant's timing and the seconds for which it ran, or None if it ran beyond the limit."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["jaxlik", "optax", "optimistix", "scipy.stats"])
    inbox, outbox = context.Pipe(duplex=False)
    process = context.Process(target=contestant, args=(outbox,))
    process.start()
    outbox.close()
    try:
        inbox.recv()
        began = time.perf_counter()
        return (inbox.recv(), time.perf_counter() - began) if inbox.poll(limit) else None
    finally:
        process.kill()
        process.join()


def fastest_plain(name, clock):
    timings, limit = [], LONGEST
    for solver in plain_jax.SOLVERS:
        if result := alone(functools.partial(time_plain, name, solver, clock), limit):
            timings.append(result[0])
            limit = min(limit, PATIENCE * result[1])
    return min(timings, key=lambda timing: timing.warm)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["standard"], help=f"workloads, or any of {', '.join(GROUPS)}")
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, for one core of a busy machine")
    options = parser.parse_args()
    clock, ratios = time.process_time if options.cpu_time else time.perf_counter, []
    for name in [name for given in options.names for name in GROUPS.get(given, [given])]:
        with tempfile.TemporaryDirectory() as cache:
            ours, again = (alone(functools.partial(time_ours, name, clock, cache, full))[0] for full in (False, True))
        best = fastest_plain(name, clock)
        ratios.append((best.warm / ours.warm, ours.first / best.first, again.first / best.first))
        print(
            f"{name}: {len(ours.loglik) / ours.warm:,.0f} fits/s against {len(ours.loglik) / best.warm:,.0f} "
            f"({best.note}), {ratios[-1][0]:.1f} times; "
            f"first call {ours.first:.2f} s against {best.first:.2f} s, {ratios[-1][1]:.2f}; "
            f"with a full cache {again.first:.2f} s, {ratios[-1][2]:.2f}; "
            f"loglik lower by over 0.001 in {np.sum(~(ours.loglik > best.loglik - 1e-3))} series; {ours.note}",
            flush=True,
        )
    speeds, firsts, agains = np.transpose(ratios)
    print(
        f"median {np.median(speeds):.1f} times, least {speeds.min():.1f}; "
        f"first call: median {np.median(firsts):.2f}, most {firsts.max():.2f}; "
        f"with a full cache: median {np.median(agains):.2f}, most {agains.max():.2f}"
    )
