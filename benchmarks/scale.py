"""Time and memory as a batch grows, on a cluster, and in a process that fits many models.

Usage: python benchmarks/scale.py [growth | parquet | cluster | models ...].
"""

import gc
import itertools
import os
import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from processes import in_fresh_process
from pyarrow.parquet import write_table
from workloads import WORKLOADS, timed

import jaxlik as jl

WEIBULL, GARCH, BLOCK = WORKLOADS["weibull"], WORKLOADS["garch"], 10_000


def megabytes():
    return psutil.Process().memory_info().rss / 2**20


def one_size(series, streamed):
    """The data are float32 and boolean. A stream repeats one block under new keys, and its results go to Parquet."""
    times, events = WEIBULL.simulate(np.random.default_rng(0), min(series, BLOCK), WEIBULL.rows)
    block, model = (times.astype(np.float32), events > 0), jl.Model(WEIBULL.loglik, WEIBULL.params)
    data = block if streamed else [np.tile(array, (series // len(array), 1)) for array in block]
    del times, events

    def stream(count):
        for first in range(0, count, BLOCK):
            keys = np.arange(first, first + BLOCK).repeat(WEIBULL.rows)
            yield pa.table({"id": keys, "time": block[0].ravel(), "event": block[1].ravel()})

    def fit(count):
        with tempfile.TemporaryDirectory() as folder:
            if streamed:
                return model.fit_many(stream(count), by="id", output=folder).count_rows()
            return len(model.fit_many(*(array[:count] for array in data)).se["shape"])

    before = megabytes()
    fit(min(series, BLOCK))
    seconds = []
    for _ in range(1 if series > 1e6 else 3):
        began = time.perf_counter()
        count = fit(series)
        seconds.append(time.perf_counter() - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 - before
    how = "streamed to Parquet" if streamed else "in memory"
    print(f"{count:,} series {how}: {1e6 * np.median(seconds) / count:.2f} us each, peak {peak:.0f} MB beyond the data")


def growth():
    for power, streamed in [(3, False), (4, False), (5, False), (6, False), (5, True), (6, True), (7, True)]:
        in_fresh_process(one_size, 10**power, streamed)


def parquet():
    """From a file to a folder, for the estimate of a billion series."""
    times, events = WEIBULL.simulate(np.random.default_rng(0), series := 200_000, WEIBULL.rows)
    columns = {"time": times.astype(np.float32).ravel(), "event": events.ravel() > 0}
    model = jl.Model(WEIBULL.loglik, WEIBULL.params)
    with tempfile.TemporaryDirectory() as folder:
        source, outputs = Path(folder, "data.parquet"), (Path(folder, str(n)) for n in itertools.count())
        write_table(pa.table({"id": np.arange(series).repeat(WEIBULL.rows), **columns}), source)
        _, seconds, results = timed(lambda: model.fit_many(source, by="id", output=next(outputs)), 3)
        read, written = source.stat().st_size, sum(map(os.path.getsize, results.files))
    print(f"Parquet: {1e6 * seconds / series:.1f} us each; {read / series:.0f} bytes in, {written / series:.0f} out")


def cluster():
    from distributed import Client, LocalCluster

    model, (y,) = jl.Model(GARCH.loglik, GARCH.params), GARCH.simulate(np.random.default_rng(0), 50_000, GARCH.rows)
    _, local, expected = timed(lambda: model.fit_many(y), 9)
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as workers, Client(workers) as client:
        first, remote, fits = timed(lambda: model.fit_many(y, executor=client), 9)
    print(
        f"GARCH: {len(y) / local:,.0f} fits/s here, and {len(y) / remote:,.0f} on two Dask workers, "
        f"{local / remote:.0%}; the first call adds {first - remote:.1f} s; "
        f"equal results: {np.array_equal(fits.cov, expected.cov, equal_nan=True)}"
    )


def models():
    data, sizes = WEIBULL.simulate(np.random.default_rng(0), 40, 30), []
    for number in range(1001):
        jl.Model(lambda p, *data, c=1 + number / 1000: c * WEIBULL.loglik(p, *data), WEIBULL.params).fit_many(*data)
        if number in (0, 100, 1000):
            gc.collect()
            sizes.append(f"{megabytes():.0f} MB after {number + 1}")
    print("Models fitted and dropped:", ", ".join(sizes))


if __name__ == "__main__":
    warnings.simplefilter("ignore", jl.FitWarning)
    for name in sys.argv[1:] or ("growth", "parquet", "cluster", "models"):
        globals()[name]()
