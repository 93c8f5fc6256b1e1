"""Columns that may hold categories, from any library, as plain pandas series."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxlik._data.numbers import Shared, as_array, is_nested, wrapped
from jaxlik._errors import DataError

if TYPE_CHECKING:
    import pandas as pd

_MOST_LEVELS = 100


def holds_numbers(column: Any) -> bool:
    """Booleans count as categories."""
    if (series := wrapped(column)) is not None:
        return hasattr(series, "columns") or series.dtype.is_numeric()
    dtype = column.dtype if hasattr(column, "dtype") else np.asarray(column).dtype
    if dtype.kind != "O":
        return dtype.kind in "iuf"
    return not any(isinstance(x, str | bool | np.bool_) for x in np.ravel(column))


def as_pandas(column: Any, name: str) -> "pd.Series":
    """The column with rows numbered from 0, and of a NumPy type or categorical. Numbers are not copied."""
    import narwhals
    import pandas as pd

    series = wrapped(column)
    if series is not None and series.implementation.is_pandas():
        column = series.to_native()
        if isinstance(column.dtype, pd.CategoricalDtype):
            return column.reset_index(drop=True)
        values = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(object, na_value=None)
    elif series is not None and isinstance(series.dtype, narwhals.Enum):
        return pd.Series(pd.Categorical(series.to_numpy(), series.dtype.categories, ordered=True))
    elif series is not None:
        plain = series.dtype.is_float() or series.dtype.is_temporal() or not series.null_count()
        values = series.to_numpy() if plain else np.array(series.to_list(), object)
    else:
        values = as_array(column)
    if values.ndim != 1:
        raise DataError(f"{name} has shape {values.shape}. It must hold one value for each row.")
    return pd.Series(values, dtype=object if values.dtype.kind in "OUS" else None, copy=False)


def settled(column: "pd.Series") -> "pd.Series":
    """A column whose missing rows are gone, with its natural type and only the levels that remain."""
    if hasattr(column, "cat"):
        return column.cat.remove_unused_categories()
    if column.dtype != object or not len(column) or isinstance(column.iloc[0], str):
        return column
    column = column.infer_objects()
    return column.astype(float) if column.dtype == object and holds_numbers(column.to_numpy()) else column


def _levels_of(column: "pd.Series") -> tuple[Hashable, ...]:
    """The levels that occur, in the column's own order if it has one, and otherwise sorted."""
    levels = settled(column.dropna()).astype("category").cat.categories.tolist()
    return tuple(int(level) if isinstance(level, float) and level.is_integer() else level for level in levels)


class Categories(NamedTuple):
    """What a `Coder` is told about a response."""

    name: str
    levels: tuple[Hashable, ...]  # those that occur, in order
    is_ordered: bool  # that order is the column's own, or that of numbers


class Coder(NamedTuple):
    """How a model wants a response of categories. It arrives as the positions 0, 1, 2, ... among the levels."""

    levels: Callable[[Categories], tuple[Hashable, ...]]
    of_numbers: bool  # whether numbers are categories too


def coded(y: Any, name: str, coder: Coder | None) -> tuple[Any, tuple[Hashable, ...]]:
    """The response as numbers, in the same arrangement, and its levels if it has any."""
    if isinstance(y, Shared):
        codes, levels = coded(y.value, name, coder)
        return Shared(codes), levels
    if coder is None or (not coder.of_numbers and holds_numbers(y[0] if is_nested(y) else y)):
        return y, ()
    if isinstance(y, np.ndarray) and y.dtype == bool and not coder.of_numbers:  # they are their own codes
        return y, coder.levels(Categories(name, (False, True), True))
    parts = list(y) if is_nested(y) else None
    column = as_pandas(y if parts is None else np.concatenate(list(map(as_array, parts))), name)
    is_ordered = column.dtype.kind in "biuf" or getattr(column.dtype, "ordered", False)
    levels = coder.levels(Categories(name, _levels_of(column), is_ordered))
    if len(levels) > _MOST_LEVELS:
        raise DataError(f"{name} has {len(levels)} levels, and the limit is {_MOST_LEVELS}. Is it a measurement?")
    codes = column.astype(object).map({level: float(code) for code, level in enumerate(levels)}).to_numpy(float)
    for row in np.flatnonzero(np.isnan(codes) & column.notna().to_numpy())[:1]:
        raise DataError(f"In row {row}, {name} is {column[row]!r}, which is none of the levels {list(levels)}.")
    return (codes if parts is None else np.split(codes, np.cumsum(list(map(len, parts)))[:-1])), levels
