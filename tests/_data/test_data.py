"""Data in every container, and missing values."""

import datetime
import decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import (
    AUTOREGRESSION,
    LINE,
    LOCATION_SCALE,
    NORMAL,
    assert_same_fit,
    both_backends,
    draws,
    normal,
    unwarned,
)
from jax import lax, vmap
from jax.scipy import special, stats

import jaxlik as jl

COUNTS = [3, 1, 4, 1, 5, 9, 2, 6]
LIBRARIES = {
    "pandas": pd.DataFrame,
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas arrow": lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.DataFrame,
    "polars lazy": pl.LazyFrame,
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "dict": dict,
}
libraries = pytest.mark.parametrize("make", LIBRARIES.values(), ids=LIBRARIES)


@pytest.mark.parametrize(
    "y",
    [
        COUNTS,
        tuple(COUNTS),
        jnp.array(COUNTS),
        np.repeat(np.float32(COUNTS), 2)[::2],
        np.array(COUNTS, ">f8"),
        np.array(COUNTS, np.uint8),
        jnp.array(COUNTS, jnp.bfloat16),
        [*COUNTS, None],
        np.ma.masked_equal([*COUNTS, -99], -99),
        [decimal.Decimal(count) for count in COUNTS],
        pd.Series([*COUNTS, None], dtype="Int8"),
        pd.Series([*COUNTS, pd.NA], dtype=object),
        pd.Series(COUNTS, dtype="category"),
        pd.Index(COUNTS),
        pl.Series([*COUNTS, None]),
        pa.array([*COUNTS, None]),
        pa.chunked_array([COUNTS, [None]], pa.int64()),
    ],
    ids=lambda y: type(y).__name__,
)
def test_containers(y):
    assert NORMAL.fit(y).params == pytest.approx({"mu": np.mean(COUNTS), "sigma": np.std(COUNTS)}, rel=1e-12)


@both_backends
def test_narrow_types_are_computed_in_float64(backend):
    def loglik(p, y, flag):
        return normal(p, special.gammaln(y * y) + jnp.log(flag.mean() + flag) * ~flag)

    y, flag = np.array([100, 120, 90], np.int8), np.array([True, False, False])
    expected = np.asarray(special.gammaln(y.astype(float) ** 2)) + np.log(1 / 3) * ~flag
    assert jl.Model(loglik, LOCATION_SCALE).fit(y, flag, backend=backend).params["mu"] == pytest.approx(
        expected.mean(), rel=1e-14
    )


@libraries
def test_shuffled_long_table(make):
    lengths, day = {"west": 12, "east": 30, "north": 7}, datetime.date(2020, 1, 1)
    series = {key: draws(n, seed=n) for key, n in lengths.items()}
    rows = [(key, day + datetime.timedelta(t), v, None, "text") for key, y in series.items() for t, v in enumerate(y)]
    for order in (range(len(rows)), np.random.default_rng(0).permutation(len(rows))):
        columns = dict(
            zip(
                ["site", "date", "sales", "empty", "note"],
                map(list, zip(*(rows[i] for i in order), strict=True)),
                strict=True,
            )
        )
        fits = AUTOREGRESSION.fit_many(make(columns), by="site", order="date", columns={"y": "sales"})
        assert fits.keys.tolist() == sorted(series) and list(np.asarray(fits.to_frame()["site"])) == sorted(series)
        for key, y in series.items():
            assert fits[key].params == AUTOREGRESSION.fit(y).params


@libraries
def test_several_keys_and_null_values(make):
    y = [*draws(23).tolist(), None]
    fits = NORMAL.fit_many(make({"a": [2, 1] * 12, "b": ["x"] * 12 + ["y"] * 12, "y": y}), by=["a", "b"])
    assert fits.keys.tolist() == [(1, "x"), (1, "y"), (2, "x"), (2, "y")] and fits.dropped.tolist() == [0, 1, 0, 0]
    assert fits[2, "y"].params["mu"] == pytest.approx(np.mean(y[12::2]))
    assert np.asarray(fits.to_frame()["a"]).tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"id": pd.Categorical(list("bbaabbaa"), list("zba")), "y": COUNTS}, index=[7] * 8),
        pl.DataFrame({"id": pl.Series(list("bbaabbaa"), dtype=pl.Categorical), "y": COUNTS}),
        pa.table({"id": pa.array(list("bbaabbaa")).dictionary_encode(), "y": COUNTS}),
    ],
    ids=["pandas", "polars", "arrow"],
)
def test_categorical_keys(table):
    fits = NORMAL.fit_many(table, by="id")
    assert (len(fits), fits["a"].params["mu"]) == (2, pytest.approx(3.25))
    assert type(fits.to_frame()) is type(table)


def test_order_by_iso_text_and_defaults_of_the_function():
    def loglik(p, y, shift=1.0, scale=np.float64(2)):  # noqa: B008
        return normal(p, (y[1:] - y[0] + shift) * scale)

    table = pd.DataFrame({"t": ["2020-10", "2020-02", "2020-03", "2019-12"], "y": [4, 2, 3, 1], "scale": 1})
    model = jl.Model(loglik, LOCATION_SCALE)
    assert model.fit(table[["t", "y"]], order="t").params["mu"] == pytest.approx(6)
    assert model.fit(table, order="t", columns={"scale": 3.0}).params["mu"] == pytest.approx(9)


EXPONENTIAL = jl.Model(
    lambda p, time, event: jnp.where(event, jnp.log(p["rate"]), 0) - p["rate"] * time, {"rate": jl.positive(1)}
)


@libraries
@both_backends
def test_a_missing_censoring_flag_drops_its_row(make, backend):
    fit = EXPONENTIAL.fit(make({"time": [1.0, 2.0, 3.0, 50.0], "event": [True, False, True, None]}), backend=backend)
    assert (fit.params["rate"], fit.nobs, fit.dropped) == (pytest.approx(1 / 3), 3, 1)


def test_where_order_matters_ends_are_trimmed_and_gaps_refused():
    y = draws(20)
    with unwarned():
        fits = AUTOREGRESSION.fit_many([np.r_[np.nan, np.nan, y, np.nan], np.insert(y, 5, np.nan), [np.nan] * 3])
    assert fits.status.tolist() == ["ok", "missing_data", "no_data"] and fits[0].dropped == 3
    assert_same_fit(fits[0], AUTOREGRESSION.fit(y))


@both_backends
def test_a_function_that_handles_gaps_keeps_them(backend):
    def loglik(p, y):
        def step(last, v):
            return jnp.where(jnp.isnan(v), last, v), jnp.where(jnp.isnan(v), 0, normal(p, v - last))

        return lax.scan(step, y[0], y[1:])[1]

    y = draws(20)
    fit = jl.Model(loglik, LOCATION_SCALE, missing="keep").fit(np.insert(y, [0, 5, 5], np.nan), backend=backend)
    assert_same_fit(fit, NORMAL.fit(np.diff(y)))


ROW_LOCAL = {
    "matrix": lambda y: jnp.stack([y, y**2], axis=1) @ jnp.ones(2),
    "ones of its length": lambda y: y * jnp.ones(len(y)),
    "vmap": vmap(lambda v: lax.cond(v > 0, jnp.sin, jnp.cos, v)),
    "map": lambda y: lax.map(jnp.sin, y),
    "lookup": lambda y: jnp.array([1.0, 2.0])[(y > 0) * 1] * y,
    "special": lambda y: special.i0e(y) + special.gammainc(2.0, y * y) + stats.norm.logcdf(y),
    "sort within rows": lambda y: jnp.sort(jnp.stack([y, -y], axis=1), axis=1)[:, 0],
}
ACROSS_ROWS = {
    "centred": lambda y: y - y.mean() / 2,
    "trend": lambda y: y + jnp.arange(len(y)),
    "share": lambda y: y / len(y),
    "reversed": lambda y: y + y[::-1],
    "rolled": lambda y: y + jnp.roll(y, 1),
    "padded shift": lambda y: y + lax.pad(y, 0.0, [(1, -1, 0)]),
    "joined shift": lambda y: y + jnp.append(0, y[:-1]),
    "first": lambda y: y + y[0],
    "edited": lambda y: y.at[0].set(0),
    "sorted": jnp.sort,
    "running": jnp.cumsum,
    "scan": lambda y: lax.scan(lambda s, v: (v, s + v), 0.0, y)[1],
    "reshaped": lambda y: jnp.stack([y, y], axis=1).reshape(2, -1)[0],
}


@pytest.mark.parametrize("name", [*ROW_LOCAL, *ACROSS_ROWS])
def test_rows_are_dropped_only_where_the_trace_proves_it_safe(name):
    transform = (ROW_LOCAL | ACROSS_ROWS)[name]
    with unwarned():
        fit = jl.Model(lambda p, y: -((transform(y) - p["mu"]) ** 2), {"mu": 0.0}).fit(np.insert(draws(9), 4, np.nan))
    assert (fit.status, fit.dropped) == (("ok", 1) if name in ROW_LOCAL else ("missing_data", 0))


def test_totals_and_declared_independence():
    def total(p, y):
        return -len(y) * jnp.log(p["sigma"] * np.sqrt(2 * np.pi)) - jnp.sum((y - p["mu"]) ** 2) / (2 * p["sigma"] ** 2)

    y = np.insert(draws(9), 4, np.nan)
    assert_same_fit(jl.Model(total, LOCATION_SCALE).fit(y), NORMAL.fit(y))
    concentrated = jl.Model(
        lambda p, y: stats.norm.logpdf(y, p["mu"], jnp.sqrt(jnp.mean((y - p["mu"]) ** 2))),
        {"mu": 0.0},
        independent=True,
        concentrated=1,
    )
    assert concentrated.fit(y).aic == pytest.approx(NORMAL.fit(y).aic)


def test_whole_numbers_serve_as_indices_whatever_their_type():
    model = jl.Model(lambda p, group, y: -((y - p["mu"][group]) ** 2), {"mu": np.zeros(2)})
    for group in ([0, 1, 1, 0], [0.0, 1.0, 1.0, np.nan]):
        assert model.fit(group, [1, 2, 4, 1]).params["mu"].tolist() == pytest.approx([1, 3])


def test_a_frame_as_one_argument_is_a_matrix():
    x, y = pd.DataFrame({"one": 1, "x": draws(10)}), pd.Series(draws(10, seed=1))
    fit = jl.Model(lambda p, x, y: -((y - x @ p["beta"]) ** 2), {"beta": np.zeros(2)}).fit(x, y)
    np.testing.assert_allclose(fit.params["beta"], [LINE.fit(x["x"], y).params[name] for name in "ab"])
