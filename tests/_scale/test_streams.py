"""Data that come in pieces, and results that go to Parquet."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import NORMAL, assert_same_fits, draws, long_table, pieces_of, unwarned
from pyarrow import dataset, parquet

import jaxlik as jl
from jaxlik._data import streams

TABLE = long_table(240, 25)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(streams, "MOST_ROWS", 1500)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.RecordBatch.from_pandas, dict])
@pytest.mark.parametrize("rows", [13, 1510, 10_000])
def test_series_are_joined_across_pieces(convert, rows):
    fits = NORMAL.fit_many(map(convert, pieces_of(TABLE, rows)), by="id")
    assert_same_fits(fits, NORMAL.fit_many(TABLE, by="id"), rtol=1e-7)


def test_rows_may_be_shuffled_within_pieces_and_keys_may_have_two_columns():
    table = TABLE.assign(half=np.arange(len(TABLE)) // 25 % 2, pair=np.arange(len(TABLE)) // 50)
    pieces = [piece.sample(frac=1, random_state=0) for piece in pieces_of(table, 1510)]
    pieces[1] = pieces[1].astype({"pair": float})
    fits = NORMAL.fit_many([table[:0], *pieces], by=["half", "pair"], order="t")
    assert_same_fits(fits, NORMAL.fit_many(table, by=["half", "pair"]), rtol=1e-7)


@pytest.mark.parametrize("table", [pl.DataFrame, pa.table])
def test_a_column_may_be_whole_in_one_piece_only(table):
    pieces = table({"id": [1, 1, 1], "y": [1, 2, 4]}), table({"y": [0.5, 2, 3], "id": [1, 2, 2]})
    assert NORMAL.fit_many(pieces, by="id").params["mu"] == pytest.approx([1.875, 2.5])


def test_irregular_fits_keep_their_places_and_can_be_compared():
    table = TABLE.assign(y=TABLE.y.mask(TABLE.id == "s30", np.nan), x=TABLE.x.mask(TABLE.id.isin(["s9", "s200"]), 0))
    model = jl.regression("y ~ x")
    with pytest.warns(jl.FitWarning, match="3 of 240 series did not converge: 2 not_identified, 1 no_data"):
        fits = model.fit_many(pieces_of(table, 700), by="id")
    with unwarned():
        whole, null = model.fit_many(table, by="id"), jl.regression("y ~ 1").fit_many(table, by="id")
    assert_same_fits(fits, whole, rtol=1e-7)
    np.testing.assert_allclose(jl.lrt(null, fits).pvalue, jl.lrt(null, whole).pvalue, rtol=1e-6)
    pd.testing.assert_frame_equal(fits.predict({"x": [0]}), whole.predict({"x": [0]}))


def test_a_parquet_folder_is_read_in_order_and_forecasts(tmp_path):
    table = TABLE.assign(unused=[[1]] * len(TABLE))
    for number, piece in enumerate(pieces_of(table, 490)):
        piece.to_parquet(tmp_path / f"part.{number}.parquet")
    model = jl.arima((1, 0, 0))
    fits, whole = model.fit_many(tmp_path, by="id"), model.fit_many(table, by="id")
    assert_same_fits(fits, whole, rtol=1e-7)
    np.testing.assert_allclose(fits.forecast(2)["mean"], whole.forecast(2)["mean"], rtol=1e-6)
    with pytest.raises(jl.DataError, match=r"no column 'sales'.*'unused'"):
        NORMAL.fit_many(tmp_path, by="id", columns={"y": "sales"})


def test_a_filtered_data_set_with_its_key_in_folder_names(tmp_path):
    parquet.write_to_dataset(pa.Table.from_pandas(TABLE[:500]), tmp_path, partition_cols=["id"])
    source = dataset.dataset(tmp_path, partitioning="hive").filter(dataset.field("t") < 9)
    assert_same_fits(NORMAL.fit_many(source, by="id"), NORMAL.fit_many(TABLE[:500].query("t < 9"), by="id"), rtol=1e-7)


def test_results_are_written_as_they_come(tmp_path):
    table, written = long_table(600, 25), []
    table["w"] = np.where(table.index < 5000, 2, 1.01)

    def source():
        for piece in pieces_of(table, 1000):
            written.append(len(list(tmp_path.glob("*.parquet"))))
            yield piece

    results = NORMAL.fit_many(source(), by="id", frequency_weights="w", output=tmp_path)
    assert 0 < written[-1] < len(results.files)
    expected = NORMAL.fit_many(table, by="id", frequency_weights="w").to_frame()
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path).sort_values("id", ignore_index=True), expected)
    with pytest.raises(jl.FileError, match="already holds files"):
        NORMAL.fit_many(table, by="id", output=tmp_path)


def test_arrays_are_written_with_their_positions(tmp_path):
    y = draws(50, 9)
    results = NORMAL.fit_many(y, output=tmp_path / "new").to_table()
    assert results["series"].to_pylist() == list(range(50))
    np.testing.assert_allclose(results["mu"], y.mean(axis=1), atol=1e-9)


def test_a_bad_row_is_numbered_within_the_whole_stream():
    table = TABLE.assign(y=abs(TABLE.y).mask(TABLE.index == 4321, -1))
    with unwarned():
        assert "In row 4321," in jl.distribution("gamma").fit_many(pieces_of(table, 99), by="id")["s172"].message


def test_levels_that_differ_between_pieces_must_be_stated():
    table = TABLE.assign(g=np.where(TABLE.t % 2, "a", np.where(TABLE.index < 3000, "b", "c")))
    with pytest.raises(jl.DataError, match="levels or spline knots"):
        jl.regression("y ~ g").fit_many(pieces_of(table, 1500), by="id")
    model, table = jl.regression("y ~ C(g, levels=['b', 'a'])"), table.replace("c", "b")
    assert_same_fits(model.fit_many(pieces_of(table, 1500), by="id"), model.fit_many(table, by="id"), rtol=1e-7)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ([*pieces_of(TABLE, 1500), TABLE[30:32]], {}, "id='s1' comes up again"),
        ([TABLE, TABLE.assign(id=7)], {}, "text in some pieces only"),
        ([TABLE, TABLE.assign(id="new").drop(columns="y")], {}, "no column 'y'"),
        ([TABLE, draws(3)], {}, "must be a table"),
        ([], {}, "no rows"),
        ([TABLE], {"checkpoint": "same", "output": "./same"}, "a folder of their own"),
        ([TABLE], {"by": None}, "needs by="),
        ([TABLE], {"fixed": {"mu": {"s1": 0}}}, "all in memory"),
    ],
)
def test_refusals(source, options, message):
    with pytest.raises(jl.InputError, match=message):
        NORMAL.fit_many(iter(source), **{"by": "id"} | options)


def test_a_file_that_is_not_parquet(tmp_path):
    TABLE.to_csv(tmp_path / "table.csv")
    with pytest.raises(jl.DataError, match="cannot be read as Parquet"):
        NORMAL.fit_many(tmp_path / "table.csv", by="id")
