import errno
import os
import subprocess
import sys
import time

import numpy as np
import optax
import pandas as pd
import pytest
from helpers import LOCATION_SCALE, NORMAL, assert_same_fits, draws, long_table, normal, pieces_of, unwarned

import jaxlik as jl
from jaxlik._problem.problem import Problem

Y = draws(1000, 200)
Y[17, 3] = np.inf


@pytest.fixture
def fitted(monkeypatch):
    """How many series each search was for."""
    sizes, solve = [], Problem.solve
    monkeypatch.setattr(Problem, "solve", lambda *a: sizes.append(len(a[0].batch)) or solve(*a))
    with unwarned():
        yield sizes


def test_a_rerun_fits_only_what_is_missing(tmp_path, fitted):
    expected = NORMAL.fit_many(Y)
    assert_same_fits(NORMAL.fit_many(Y, checkpoint=tmp_path), expected)
    lost = sorted(tmp_path.iterdir())[2]
    chunk = jl.load(lost)
    np.testing.assert_array_equal(chunk.loglik, expected.loglik[chunk.keys.astype(int)])
    lost.unlink()
    fitted.clear()
    fits = jl.Model(lambda q, y: normal(q, y), LOCATION_SCALE).fit_many(Y.copy(), checkpoint=tmp_path)
    assert fitted == [len(chunk)]
    assert_same_fits(fits, expected)
    np.testing.assert_array_equal(*(one[5].confint(method="profile")["mu"] for one in (fits, expected)))


def shifted_by(constant):
    return jl.Model(lambda p, y: normal(p, y + constant[1]), LOCATION_SCALE)


SHIFTED = shifted_by(np.array([0, 1.0]))


@pytest.mark.parametrize(
    ("model", "y", "options", "message"),
    [
        (shifted_by(np.array([0, 2.0])), Y, {}, "another function"),
        (SHIFTED, np.r_[Y[:-1], Y[:1]], {}, "other data"),
        (SHIFTED, Y[:-1], {}, "other data"),
        (SHIFTED, Y, {"fixed": {"mu": 0}}, "other options"),
        (SHIFTED, Y, {"cov": "opg"}, "other options"),
        (SHIFTED, Y, {"optimizer": optax.adam(0.1)}, "other options"),
    ],
)
def test_another_run_is_refused_before_anything_is_fitted(model, y, options, message, tmp_path, fitted):
    SHIFTED.fit_many(Y, checkpoint=tmp_path)
    max(tmp_path.iterdir()).unlink()
    fitted.clear()
    with pytest.raises(jl.FileError, match=message):
        model.fit_many(y, checkpoint=tmp_path, **options)
    assert not fitted


def test_a_full_disk_leaves_the_earlier_chunks_whole(tmp_path, fitted, monkeypatch):
    def sync(descriptor):
        if len(list(tmp_path.glob("chunk*"))) == 2:
            os.ftruncate(descriptor, 100)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*a rerun continues"):
        patch.setattr(os, "fsync", sync)
        NORMAL.fit_many(Y, checkpoint=tmp_path)
    assert [len(jl.load(path)) > 100 for path in tmp_path.iterdir()] == [True, True]
    assert_same_fits(NORMAL.fit_many(Y, checkpoint=tmp_path), NORMAL.fit_many(Y))


def test_a_stream_that_breaks_off_is_continued(tmp_path, fitted):
    table, paths = long_table(4000, 25), {"checkpoint": tmp_path / "kept", "output": tmp_path / "results"}

    def broken():
        yield from pieces_of(table[:70_000], 9999)
        raise ConnectionError

    with pytest.raises(ConnectionError):
        NORMAL.fit_many(broken(), by="id", **paths)
    finished = sum(len(jl.load(path)) for path in paths["checkpoint"].iterdir())
    assert finished == sum(fitted) > 0
    NORMAL.fit_many(pieces_of(table, 9999), by="id", **paths)
    assert sum(fitted) == 4000
    expected = NORMAL.fit_many(table, by="id")
    results = pd.read_parquet(paths["output"]).sort_values("id", ignore_index=True)
    pd.testing.assert_frame_equal(results, expected.to_frame())
    assert_same_fits(NORMAL.fit_many(pieces_of(table, 9999), by="id", checkpoint=paths["checkpoint"]), expected)
    for other in (table[:19_998], table.assign(y=table.y.mask(table.index == 99_999, 0))):
        with pytest.raises(jl.FileError, match="other data"):
            NORMAL.fit_many(pieces_of(other, 9999), by="id", checkpoint=paths["checkpoint"])


RUN = """
import os, sys, time
from helpers import NORMAL, draws

os.fsync = lambda _: time.sleep(0.03)  # so that many kills fall within a write
NORMAL.fit_many(draws(3000, 200), checkpoint=sys.argv[1]).save(sys.argv[2])
"""


def test_a_process_that_is_killed_at_random_moments_loses_nothing(tmp_path):
    folder, kept = tmp_path / "kept", {}
    command = [sys.executable, "-c", RUN, folder, tmp_path / "fits"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}

    def chunks():
        return {path: path.stat().st_mtime_ns for path in folder.glob("chunk*")}

    for moment in np.random.default_rng(0).uniform(0, 0.1, 2):
        with subprocess.Popen(command, env=environment) as process:
            while len(chunks()) == len(kept) and process.poll() is None:
                time.sleep(0.005)
            time.sleep(moment)
            process.kill()
        assert kept.items() < chunks().items() and all(len(jl.load(path)) for path in chunks())
        kept = chunks()
    assert not (tmp_path / "fits").exists()
    fits = NORMAL.fit_many(draws(3000, 200), checkpoint=folder)
    assert kept.items() < chunks().items() and set(folder.iterdir()) == set(chunks())
    assert_same_fits(fits, NORMAL.fit_many(draws(3000, 200)))
