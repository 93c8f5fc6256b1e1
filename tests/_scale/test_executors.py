"""Real worker processes, on this machine."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import LINE, NORMAL, assert_same_fits, draws, long_table, pieces_of

import jaxlik as jl
from jaxlik._kernel.runtime import cpu
from jaxlik._scale import devices, parcels

TABLE = long_table(3000, 25)


def from_a_notebook():
    """A function that no worker can import."""
    cell = {"__name__": "__main__", "jl": jl, "shift": 3.0}
    exec("model = jl.Model(lambda p, y: -((y + shift - p['mu']) ** 2), {'mu': 0.0})", cell)
    return cell["model"]


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def count_kernels():
    """From now on, the worker counts the kernels that it loads, whether it compiled them or found them on disk."""
    cpu._engine_with = mock.Mock(wraps=cpu._engine_with)


def kernels():
    return cpu._engine_with.call_count


def test_a_cluster(client, tmp_path):
    """One test, so that the workers start once."""
    model, y = from_a_notebook(), draws(4000, 200)
    expected = model.fit_many(y)
    np.testing.assert_allclose(expected.params["mu"], y.mean(axis=1) + 3)
    client.run(count_kernels)
    for _ in range(2):
        assert_same_fits(model.fit_many(y, executor=client), expected)
    assert max(client.run(kernels).values()) == 1

    frame, by_table = dd.from_pandas(TABLE, chunksize=9999), model.fit_many(TABLE, by="id")
    for data in (frame, dd.from_pandas(TABLE.set_index("id"), npartitions=3), pieces_of(TABLE, 9999)):
        assert_same_fits(model.fit_many(data, by="id", executor=client), by_table, rtol=1e-9)
    for _ in range(2):
        results = model.fit_many(frame, by="id", executor=client, checkpoint=tmp_path / "a", output=tmp_path / "b")
        assert sorted(results.to_table()["id"].to_pylist()) == by_table.keys.tolist()
    with pytest.raises(jl.DataError, match="spread over several partitions"):
        model.fit_many(dd.from_pandas(TABLE.sort_values("t", ignore_index=True), 8), by="id", executor=client)
    with pytest.raises(jl.DataError, match="holds text"):
        model.fit_many(frame.assign(y="none"), by="id", executor=client)

    victim, folder = min(client.run(os.getpid).values()), tmp_path / "killed"

    def kill_after_the_first_chunk():
        while not list(folder.glob("chunk*")):
            time.sleep(0.002)
        os.kill(victim, signal.SIGKILL)

    (killer := threading.Thread(target=kill_after_the_first_chunk, daemon=True)).start()
    assert_same_fits(model.fit_many(y, executor=client, checkpoint=folder), expected)
    killer.join()
    assert victim not in client.run(os.getpid, on_error="ignore").values()


def test_a_dask_frame_without_a_cluster_is_a_stream():
    fits = NORMAL.fit_many(dd.from_pandas(TABLE, chunksize=9999), by="id")
    assert_same_fits(fits, NORMAL.fit_many(TABLE, by="id"))


def test_built_in_models_in_a_process_pool():
    table = TABLE.assign(y=TABLE.y.mask(TABLE.index == 30))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for model in (jl.regression("y ~ bs(x, df=3)"), jl.ets("ANN")):
            fits, expected = (model.fit_many(table, by="id", order="t", executor=e) for e in (pool, None))
            assert_same_fits(fits, expected)
    pd.testing.assert_frame_equal(fits.forecast(1), expected.forecast(1))


class Forgetful(ThreadPoolExecutor):
    """Counts what it is sent. Its worker is replaced once."""

    def __init__(self):
        super().__init__(1)
        self.sent = []

    def submit(self, function, *arguments):
        self.sent.append(len(pickle.dumps(arguments)))
        if len(self.sent) == 4:
            super().submit(parcels._opened.clear)
        return super().submit(function, *arguments)


def test_shared_arrays_go_only_to_a_worker_that_lacks_them(monkeypatch):
    monkeypatch.setattr(devices, "NUMBERS_PER_CHUNK", 2**14)
    model = jl.Model(lambda p, y, big: -((y - p["mu"] - big[7]) ** 2), {"mu": 0.0})
    y, big = draws(3000, 200), draws(200_000)
    with Forgetful() as executor:
        fits = model.fit_many(y, jl.shared(big), executor=executor)
    np.testing.assert_allclose(fits.params["mu"], y.mean(axis=1) - big[7], atol=1e-9)
    assert len(executor.sent) > 19
    assert 2 <= sum(size > big.nbytes for size in executor.sent) <= 4  # and those under way meanwhile


def test_unusable_executors_are_refused():
    lock = threading.Lock()
    unsendable = jl.Model(lambda p, y: -((y - p["mu"]) ** 2) + lock.locked(), {"mu": 0.0})
    with pytest.raises(jl.ModelError, match="must be a Dask Client"):
        LINE.fit_many(draws(3, 9), draws(3, 9), executor=4)
    with pytest.raises(jl.ModelError, match="spawn"):
        NORMAL.fit_many(draws(3, 9), executor=ProcessPoolExecutor(1, multiprocessing.get_context("fork")))
    with ThreadPoolExecutor() as threads, pytest.raises(jl.ModelError, match="cannot be sent"):
        unsendable.fit_many(draws(3, 9), executor=threads)
