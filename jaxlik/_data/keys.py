"""The columns that tell series apart and order their rows. Each is a narwhals series or an array."""

import contextlib
import numbers
import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import starts_of
from jaxlik._data.numbers import Shared, Vector, as_array, is_frame, is_nested, wrapped
from jaxlik._errors import DataError

_HASHED_FROM = 2**15  # rows; fewer are not worth importing pandas for


def complete(column: object, role: str) -> Vector:
    """The column, which must have no missing value."""
    if (series := wrapped(column)) is None:
        array = as_array(column)
        if array.dtype == object and (pandas := sys.modules.get("pandas")):
            absent = pandas.isna(array)
        else:
            absent = (array != array) | (array.dtype == object and np.equal(array, np.array(None)))
    else:
        absent = series.is_null().to_numpy() if series.null_count() else np.zeros(1, bool)
        absent = absent | np.isnan(series.to_numpy().astype(float)) if series.dtype.is_float() else absent
    if absent.any():
        remedy = "Fill these in or drop them."
        raise DataError(f"{role} is null or missing in {absent.sum()} rows, first in row {absent.argmax()}. {remedy}")
    return array if series is None else series


def cluster_numbers(labels: Any, by_series: bool) -> Any:
    """Labels of any kind as numbers, in the same arrangement. Two ways of clustering make two columns."""
    if isinstance(labels, Shared):
        return Shared(cluster_numbers(labels.value, False))
    if by_series and is_nested(labels):
        return [cluster_numbers(own, False) for own in labels]
    if is_frame(labels):
        ways: Any = list(wrapped(labels).iter_columns())
    else:
        ways = (labels.T if isinstance(labels, np.ndarray) else labels) if is_nested(labels) else [labels]
    if len(ways) > 2 or len(set(map(len, ways))) > 1:
        raise DataError("cluster= takes one column of labels, or two of equal length for two-way clusters.")
    ranks = [ranks_of_repeated(complete(way, "cluster=")) for way in ways]
    return ranks[0] if len(ranks) == 1 else np.column_stack(ranks)


def listed(column: Vector, rows: Sequence[int] | NDArray) -> list[Any]:
    series = wrapped(column)
    return np.asarray(column)[rows].tolist() if series is None else series[np.asarray(rows)].to_list()


def values_of(column: Vector) -> NDArray:
    return column if isinstance(column, np.ndarray) else column.to_numpy()


def key_order(keys: list[Any]) -> NDArray:
    """The positions in sorted order. Where types are mixed, numbers come first and text last."""
    for sortable in (keys, map(_by_type, keys)):
        with contextlib.suppress(TypeError):
            return np.array(sorted(range(len(keys)), key=list(sortable).__getitem__), int)
    raise DataError(f"Keys and labels must have an order, but those such as {keys[0]!r} cannot be sorted.")


def _by_type(key: Hashable) -> list[tuple[bool, str, Hashable]]:
    parts = key if isinstance(key, tuple) else (key,)
    return [(isinstance(p, str), "" if isinstance(p, numbers.Real) else type(p).__name__, p) for p in parts]


def _ranks(values: NDArray) -> NDArray:
    """Each value's place among the distinct values, in sorted order."""
    if values.dtype != object:
        is_sorted = (values[1:] > values[:-1]).all()
        return np.arange(len(values)) if is_sorted else np.unique(values, return_inverse=True)[1]
    distinct = list(dict.fromkeys(items := values.tolist()))
    ranks = np.empty(len(distinct), int)
    ranks[key_order(distinct)] = np.arange(len(distinct))
    if len(distinct) == len(items):
        return ranks
    return np.fromiter(map(dict(zip(distinct, ranks.tolist(), strict=True)).__getitem__, items), int, len(items))


def ranks_of_repeated(column: Vector) -> NDArray:
    """Each value's rank in a column with many repeats, which its library tells apart without an object for each."""
    if len(column) < _HASHED_FROM:
        return _ranks(values_of(column))
    import narwhals
    import pandas as pd

    if isinstance(column, np.ndarray):
        native = column
    elif column.implementation.is_polars():
        coded = column.cast(narwhals.Categorical) if column.dtype == narwhals.String else column
        native = coded.to_native().to_physical().to_numpy()
    else:
        native = column.to_native()
        native = pd.arrays.ArrowExtensionArray(native) if column.implementation.is_pyarrow() else native
    codes = pd.factorize(native)[0]
    return _ranks(values_of(column[_places(codes)]))[codes]


def _places(codes: NDArray) -> NDArray:
    """For each code, one position at which it stands."""
    places = np.empty(codes.max() + 1, int)
    places[codes] = np.arange(len(codes))
    return places


def repeats(columns: Sequence[Vector]) -> NDArray:
    """Whether each row after the first equals the one before."""
    first, *others = map(_equals_previous, columns)
    return np.logical_and.reduce([first, *others]) if others else first


def _equals_previous(column: Vector) -> NDArray:
    if not isinstance(column, np.ndarray) and isinstance(getattr(column.to_native(), "dtype", None), np.dtype):
        column = np.asarray(column.to_native())
    return values_of(column[1:] == column[:-1]).astype(bool, copy=False)


def run_starts(keys: Sequence[Vector]) -> NDArray:
    """Where each run of equal keys begins."""
    return np.r_[0, np.flatnonzero(~repeats(keys)) + 1] if len(keys[0]) else np.zeros(0, int)


def series_of_runs(keys: Sequence[Vector], runs: NDArray) -> tuple[NDArray, NDArray]:
    """Which series each run belongs to, and the sorted keys of the series."""
    if not len(runs):
        return np.zeros(0, int), np.zeros(0, object)
    series, scattered = np.zeros(len(runs), int), 2 * len(runs) > len(keys[0])
    for key in keys:
        ranks = ranks_of_repeated(key)[runs] if scattered else _ranks(values_of(key[runs]))
        series = _ranks(series * len(runs) + ranks) if series.any() else ranks
    values = [listed(key, runs[_places(series)]) for key in keys]
    return series, np.fromiter(values[0] if len(keys) == 1 else zip(*values, strict=True), object, len(values[0]))


def arrangement(
    runs: NDArray, series: NDArray, times: list[NDArray], rows: int
) -> tuple[slice | NDArray, NDArray, NDArray]:
    """How to sort the rows, and the start and length of each series once they are."""
    lengths = np.diff(runs, append=rows)
    if len(runs) == series.max(initial=-1) + 1 and _is_in_order(times, runs):
        place = _places(series) if len(series) else series  # the usual case: each series is in one piece, in order
        return slice(None), runs[place], lengths[place]
    series_of_rows = np.repeat(series, lengths)
    lengths, sorting = np.bincount(series_of_rows), _stable_order(series_of_rows)
    if not _is_in_order([time[sorting] for time in times], starts_of(lengths)):
        by_time = np.lexsort(times[::-1])
        sorting = by_time[_stable_order(series_of_rows[by_time])]
    return sorting, starts_of(lengths), lengths


def _stable_order(series: NDArray) -> NDArray:
    """A stable argsort. NumPy sorts numbers several times as fast as by them, so each carries its position."""
    bits = len(series).bit_length()
    if bits + int(series.max()).bit_length() > 63:
        return np.argsort(series, kind="stable")
    return np.sort(series << bits | np.arange(len(series))) & (1 << bits) - 1


def _is_in_order(times: list[NDArray], starts: NDArray) -> bool:
    backwards: Any = False
    for time in reversed(times):
        backwards = (time[1:] < time[:-1]) | (backwards is not False and (time[1:] == time[:-1]) & backwards)
    return not times or np.count_nonzero(backwards) == np.count_nonzero(backwards[starts[starts > 0] - 1])
