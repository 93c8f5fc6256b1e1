"""One table gives one result, whatever its library, its column types or its route."""

import contextlib
import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from helpers import LINE, NORMAL, draws, flat, pieces_of
from pyarrow import compute, dataset, parquet

import jaxlik as jl

LEVELS, ROWS = ["low", "mid", "high"], 60
MEAN = jl.Model(lambda p, y: -((y - p["mu"]) ** 2) / 2, {"mu": 0.0})


def random_columns(random):
    """As lists, with None for a missing value. Every type that is used below holds these numbers exactly."""
    count = 3 * ROWS
    columns = {
        "key": random.permutation(np.repeat(["007", "7", "b c"], ROWS)).tolist(),
        "x": (random.integers(-400, 400, count) / 8).tolist(),
        "n": random.integers(60, 127, count).tolist(),
        "flag": (random.random(count) < 0.5).tolist(),
        "g": random.choice(LEVELS, count).tolist(),
        "y": (random.integers(-4000, 4000, count) / 16).tolist(),
    }
    holes = {name: random.random(count) < 0.04 * (name != "key") for name in columns}
    return {name: [None if hole else v for v, hole in zip(columns[name], holes[name], strict=True)] for name in columns}


def decimals(values):
    return [None if value is None else decimal.Decimal(value) for value in values]


def masked(values, dtype):
    return np.ma.array([value or 0 for value in values], dtype, mask=[value is None for value in values])


def in_chunks(array):
    return pa.chunked_array([array[:50], array[50:]])


def ordered_dictionary(values):
    codes = pa.array([None if value is None else LEVELS.index(value) for value in values], pa.int8())
    return pa.DictionaryArray.from_arrays(codes, LEVELS, ordered=True)


def of_types(make, *types):
    return [lambda values, dtype=dtype: make(values, dtype) for dtype in types]


def pandas_series(values, dtype):
    return pd.Series(values, dtype=dtype)


def polars_series(values, dtype):
    return pl.Series(values).cast(dtype)


def with_na(values):
    return pd.Series([pd.NA if value is None else value for value in values], dtype=object)


def encoded(values):
    return in_chunks(pa.array(values).dictionary_encode())


def run_ends(values):
    return compute.run_end_encode(pa.array(values))


def arrow_backed(encode):
    return lambda values: pd.Series(pd.arrays.ArrowExtensionArray(encode(values)))


# By library and by column: the ways in which it may be stored.
ENCODINGS = {
    "pandas": {
        "key": [*of_types(pandas_series, object, "string", "category"), arrow_backed(encoded)],
        "x": [
            *of_types(pandas_series, float, "float32", "Float32", "double[pyarrow]", pd.SparseDtype(float)),
            *(with_na, arrow_backed(encoded), lambda values: pd.Series(decimals(values))),
        ],
        "n": [*of_types(pandas_series, "Int8", "UInt8", "Int32", "int16[pyarrow]", object, "float32"), with_na],
        "flag": [*of_types(pandas_series, "boolean", "bool[pyarrow]", object), with_na],
        "g": [
            *of_types(pandas_series, pd.CategoricalDtype(LEVELS), pd.CategoricalDtype([*LEVELS, "unused"], True)),
            arrow_backed(ordered_dictionary),
        ],
    },
    "polars": {
        "key": of_types(polars_series, pl.String, pl.Categorical, pl.Enum(["b c", "7", "007"])),
        "x": of_types(polars_series, pl.Float64, pl.Float32, pl.Decimal(12, 4)),
        "n": of_types(polars_series, pl.Int8, pl.UInt8, pl.Int32, pl.UInt64, pl.Float32),
        "flag": of_types(polars_series, pl.Boolean),
        "g": of_types(polars_series, pl.Enum(LEVELS), pl.Enum(["none", *LEVELS])),
    },
    "arrow": {
        "key": [*of_types(pa.array, pa.string(), pa.large_string(), pa.string_view()), encoded],
        "x": [*of_types(pa.array, pa.float64(), pa.float32()), encoded, run_ends, lambda v: pa.array(decimals(v))],
        "n": [*of_types(pa.array, pa.int8(), pa.uint16(), pa.int32()), encoded, run_ends],
        "flag": [pa.array, encoded],
        "g": [ordered_dictionary, lambda values: in_chunks(ordered_dictionary(values))],
    },
    "dict": {
        "key": [list, np.array, pl.Series, pa.array],
        "x": [list, decimals, lambda values: masked(values, np.float32), encoded, with_na],
        "n": [list, lambda values: masked(values, np.int8), encoded],
        "flag": [list, lambda values: masked(values, bool), pl.Series],
        "g": [lambda values: pd.Categorical(values, LEVELS), ordered_dictionary],
    },
}
BUILDERS = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table, "dict": dict}
WRITERS = {"pandas": pd.DataFrame.to_parquet, "polars": pl.DataFrame.write_parquet, "arrow": parquet.write_table}


def stored(columns, library, random):
    ways = {name: ENCODINGS[library][name.replace("y", "x") if name == "y" else name] for name in columns}
    return BUILDERS[library]({name: ways[name][random.integers(len(ways[name]))](columns[name]) for name in columns})


def in_key_order(columns):
    order = np.argsort(columns["key"], kind="stable")
    return {name: [values[i] for i in order] for name, values in columns.items()}


def plain_table(columns):
    table = pd.DataFrame(
        {name: np.array(values, object if name in ("key", "g") else float) for name, values in columns.items()}
    )
    return table.assign(g=pd.Categorical(table.g, LEVELS))


FORMULA = jl.regression("y ~ x + I(n**3) + n:x + I(flag + flag) + g")


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("library", ENCODINGS)
def test_the_same_table_in_every_library_type_and_route(library, seed, tmp_path):
    random = np.random.default_rng([seed, len(library)])
    columns = random_columns(random)
    plain, table, together = plain_table(columns), stored(columns, library, random), in_key_order(columns)

    def assert_least_squares(fit, formula, rows):
        peer = smf.ols(formula, rows).fit()
        np.testing.assert_allclose([*sorted(flat(fit.params)[:-1]), fit.loglik], [*sorted(peer.params), peer.llf], 1e-6)

    whole = FORMULA.fit(table)
    assert_least_squares(whole, FORMULA.formulas.formula, plain)
    assert whole.names[4:6] == ["g[T.mid]", "g[T.high]"]
    np.testing.assert_allclose(np.array(whole.predict(table)["mean"], float), whole.predict(plain)["mean"])
    assert jl.regression("g ~ x", "multinomial").fit(table).levels == tuple(LEVELS)

    def in_order(rows):
        """Each piece has the same types."""
        return stored({name: values[rows] for name, values in together.items()}, library, np.random.default_rng(seed))

    sources, path = [table, (in_order(slice(i, i + 50)) for i in range(0, 3 * ROWS, 50))], tmp_path / "table.parquet"
    if library in WRITERS:
        with contextlib.suppress(pa.ArrowNotImplementedError, TypeError):  # Parquet does not hold every type
            WRITERS[library](in_order(slice(None)), path)
            sources.append(path)
    for position, source in enumerate(sources):
        model, options = (LINE, {"columns": {"x": "n"}}) if position == 1 else (FORMULA, {})
        fits = model.fit_many(source, by="key", **options)
        assert fits.keys.tolist() == ["007", "7", "b c"]
        formula = "y ~ n" if model is LINE else FORMULA.formulas.formula
        for key in fits.keys:
            assert_least_squares(fits[key], formula, plain[plain.key == key])
    assert_least_squares(LINE.fit(table["flag"], table["y"]), "y ~ flag", plain)


def test_declared_orders_hold_for_responses_and_for_rows():
    x = draws(300)
    y = pd.cut(1.5 * x + draws(300, seed=1), [-99, -1, 1, 99], labels=LEVELS)
    model, table = jl.regression("y ~ x", "ordinal"), pd.DataFrame({"x": x, "y": y})
    expected = model.fit(table.assign(y=y.codes)).params["x"]
    for other in (table, pl.DataFrame({"x": x, "y": polars_series(list(y), pl.Enum(LEVELS))}), pa.table(table)):
        assert model.fit(other).params["x"] == pytest.approx(expected)
    rows = pl.DataFrame({"t": polars_series(["high", "low", "mid"], pl.Enum(LEVELS)), "y": [3.0, 1, 2]})
    assert MEAN.fit(rows, order="t").pointwise().tolist() == pytest.approx([-0.5, 0, -0.5])
    assert jl.Model(lambda p, y: -((y[-1] - p["mu"]) ** 2), {"mu": 0.0}).fit(rows, order="t").params[
        "mu"
    ] == pytest.approx(3)


def test_formulas_compute_as_mathematics_does():
    x = np.arange(1, 41)
    table = {"x": x.astype("int8"), "µg": x / 40, "big µg": x / 20, "y": 2 * 10 ** (x / 40) + draws(40) / 100}
    assert jl.regression("y ~ exp10(µg) - 1").fit(table).params["exp10(µg)"] == pytest.approx(2, rel=0.01)
    fit = jl.regression("y ~ I(x**-1) + C(x // 20) + I(x & 1) + log(`big µg`)").fit(table)
    assert fit.names[1:6] == ["I(x ** (-1))", "C(x // 20)[T.1]", "C(x // 20)[T.2]", "I(x & 1)", "log(`big µg`)"]
    design = np.column_stack([x**0, 1 / x, x // 20 == 1, x // 20 == 2, x % 2, np.log(x / 20)])
    np.testing.assert_allclose(fit.predict(table)["mean"], design @ np.linalg.lstsq(design, table["y"])[0])


def fit_folder(folder, files, source=str):
    for name, columns in files.items():
        (path := folder / f"{name}.parquet").parent.mkdir(exist_ok=True)
        parquet.write_table(pa.table(columns), path)
    return MEAN.fit_many(source(folder), by="k")


@pytest.mark.parametrize("source", [str, dataset.dataset])
@pytest.mark.parametrize("first", [np.float32([1, 2]), np.int8([1, 2]), pa.array([1.0, 2]).dictionary_encode()])
def test_a_folder_is_read_by_the_types_of_all_its_files(first, source, tmp_path):
    files = {"a": {"k": np.int8([1, 1]), "y": first}, "b": {"k": [999, 999], "y": [1e9 + 1, 1e9 + 2]}}
    fits = fit_folder(tmp_path, files, source)
    assert fits.keys.tolist() == [1, 999] and fits.params["mu"].tolist() == pytest.approx([1.5, 1e9 + 1.5], rel=1e-13)


@pytest.mark.parametrize("names", ["yY", "Yy"])
def test_a_file_without_a_column_is_named(names, tmp_path):
    with pytest.raises(jl.DataError, match=r"\.parquet has no column 'y'"):
        fit_folder(tmp_path, {file: {"k": [1, 1], name: [1.0, 2]} for file, name in zip("ab", names, strict=True)})


@pytest.mark.parametrize(
    ("texts", "keys"), [(["007", "7"], ["007", "7"]), (["10", "7"], [7, 10]), (["+1", "1"], ["+1", "1"])]
)
def test_partition_keys_keep_their_text(texts, keys, tmp_path):
    assert fit_folder(tmp_path, {f"k={text}/a": {"y": [1.0, 2]} for text in texts}).keys.tolist() == keys


def test_keys_of_mixed_types():
    keys = [datetime.date(2020, 1, 1), "a", 3]
    assert MEAN.fit_many(pd.DataFrame({"k": keys * 2, "y": draws(6)}), by="k").keys.tolist() == [3, keys[0], "a"]


@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
@pytest.mark.parametrize("model", [MEAN, jl.regression("y ~ x"), jl.distribution("normal"), jl.ets()], ids=repr)
def test_a_path_given_to_fit(model, name, tmp_path):
    for path in (tmp_path / name, name):
        with pytest.raises(jl.DataError, match=r"not the path.*read_csv"):
            model.fit(path)


T = pd.DataFrame({"shop": np.repeat(["a", "b"], 40), "t": np.tile(np.arange(40), 2), "x": draws(80)})
T["x"] += 50 * (T.shop == "a")
T["y"] = T.x + draws(80, seed=1)


def demeaned(x):
    return x - np.mean(np.asarray(x))


OTHER_ROWS = {
    "I(x - x.mean())": lambda x: x - x.mean(),
    "I(x / np.max(x))": lambda x: x / x.max(),
    "np.minimum(x, np.quantile(x, 0.9))": lambda x: np.minimum(x, x.quantile(0.9)),
    "C(x > x.median())": lambda x: x > x.median(),
    "demeaned(x)": lambda x: x - x.mean(),
    "I(x.shift(1).bfill())": lambda x: x.shift(1).bfill(),
    "lag(x)": lambda x: x.shift(1),
    "center(x.diff())": lambda x: x.diff(),
    "np.cumsum(x)": lambda x: x.cumsum(),
    "x.rank()": lambda x: x.rank(),
    "I(x.rolling(3).mean())": lambda x: x.rolling(3).mean(),
}


@pytest.mark.parametrize("term", OTHER_ROWS)
def test_a_term_reads_only_its_own_series_in_order(term):
    model = jl.regression(f"y ~ {term}")
    expected = [smf.ols("y ~ z", own.assign(z=OTHER_ROWS[term](own.x))).fit() for _, own in T.groupby("shop")]
    for source in (T.sample(frac=1, random_state=0), pieces_of(T, 30)):
        fits = model.fit_many(source, by="shop", order="t")
        np.testing.assert_allclose(fits.loglik, [peer.llf for peer in expected])
        np.testing.assert_allclose(fits.params[fits.names[1]], [peer.params.iloc[1] for peer in expected])
    with pytest.raises(jl.InputError, match="reads other rows"):
        fits.predict(T)


@pytest.mark.parametrize("term", OTHER_ROWS)
def test_a_prediction_keeps_what_a_term_learned_or_is_refused(term, tmp_path):
    fit = jl.regression(f"y ~ {term}").fit(T)
    fit.save(tmp_path / "saved")
    for result in (fit, jl.load(tmp_path / "saved")):
        if list(OTHER_ROWS).index(term) < 4:
            np.testing.assert_allclose(result.predict(T[7:8])["mean"], (T.y - fit.residuals("response"))[7])
        else:
            with pytest.raises(jl.InputError, match="reads other rows"):
                result.predict(T[7:8])


def test_responses_and_offsets_that_read_other_rows():
    holed = T.drop(index=[5, 50]).assign(x=T.x.where(T.t != 20))
    fits = jl.regression("y.diff() ~ lag(x)").fit_many(holed, by="shop", order="t", every=1)
    own = holed[holed.shop == "b"].set_index("t").reindex(range(40))
    assert fits["b"].loglik == pytest.approx(smf.ols("y.diff() ~ x.shift(1)", own).fit().llf)
    fit = jl.regression("y ~ 1", offset="x - x.mean()").fit(T)
    assert fit.predict(T[:1])["mean"][0] == pytest.approx(T.y.mean() + T.x[0] - T.x.mean())


def test_a_function_of_each_row_still_predicts_for_groups():
    fits = jl.regression("y ~ x.abs() + np.where(x > 1, 1, 0):t + center(t)").fit_many(T[40:], by="shop")
    np.testing.assert_allclose(fits.predict(T[45:46])["mean"], T.y[45] - fits.residuals("response")[0, 5])


SHUFFLED = T.sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "call",
    [
        lambda: jl.regression("y ~ x").fit(SHUFFLED, cluster=T.t),
        lambda: jl.regression("y ~ x").fit(SHUFFLED, cluster=[SHUFFLED.t, T.shop]),
        lambda: jl.regression("y ~ x").fit(SHUFFLED, precision_weights=T.t + 1),
        lambda: jl.regression("y ~ x").fit({"x": T.x, "y": SHUFFLED.y}),
        lambda: jl.regression("y ~ x").fit_many(SHUFFLED, T[["x", "y"]]),
        lambda: jl.regression("y ~ x", offset=T.x).fit_many(SHUFFLED, ["y", "t"]),
        lambda: jl.regression("y ~ x + t").fit(T).predict({"x": T.x, "t": SHUFFLED.t}),
        lambda: jl.distribution("binomial").fit(SHUFFLED.shop, weights=T.t),
        lambda: LINE.fit(jl.shared(T.x), SHUFFLED.y),
        lambda: LINE.fit(SHUFFLED, columns={"x": jl.shared(T.x)}),
        lambda: LINE.fit_many([T.x, T.x], [T.y, SHUFFLED.y]),
        lambda: LINE.fit_many(jl.shared(T.x), [T.y, SHUFFLED.y]),
        lambda: NORMAL.fit_many(SHUFFLED, by="shop", weights=T.t),
        lambda: LINE.loglik({"a": 0, "b": 0, "sigma": 1}, T.x, SHUFFLED.y),
        lambda: jl.arima(regressors="x").fit(T.y, SHUFFLED.x),
    ],
)
def test_the_same_index_in_another_order_is_refused(call):
    with pytest.raises(jl.DataError, match="same index in different orders"):
        call()


def test_other_labels_are_paired_by_position():
    assert LINE.fit(T.y[:-1], T.y[1:]).loglik == LINE.fit(T.y.to_numpy()[:-1], T.y.to_numpy()[1:]).loglik
