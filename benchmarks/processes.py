"""First calls in a fresh process, with the cache of compiled code off, empty and full."""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor


def in_fresh_process(function, *arguments):
    """So that its first call pays for everything, and its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def time_job(name, clock, cache):
    """The seconds of the job's first call and of its second."""
    import numpy as np
    from workloads import WORKLOADS, timed

    import jaxlik as jl

    random = np.random.default_rng(0)
    if name == "best_ets":
        months, (walk, noise) = np.arange(96), random.normal(size=(2, 40, 96))
        season = 8 * np.sin(months * np.pi / 6 + random.uniform(0, 6, (40, 1)))
        y = 100 + 0.3 * months + season + walk.cumsum(axis=1) + 2 * noise
        return timed(lambda: jl.best_ets(y, period=12, many=True), 1, clock, cache)[:2]
    workload = WORKLOADS[name]
    model, data = jl.Model(workload.loglik, workload.params), workload.simulate(random, 40, workload.rows)
    return timed(lambda: model.fit_many(*data), 1, clock, cache)[:2]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["weibull", "garch", "logistic", "best_ets"], help="the jobs")
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, for a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            off, empty, full = (in_fresh_process(time_job, name, clock, cache) for cache in ("off", folder, folder))
        print(
            f"{name}, 40 series: first call {off[0]:.2f} s with the cache off, {empty[0]:.2f} s empty and "
            f"{full[0]:.2f} s full; second call {full[1]:.4f} s",
            flush=True,
        )
