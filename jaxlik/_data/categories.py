"""Columns that may hold categories, from any library, as plain pandas series."""

from typing import Any

import numpy as np

from jaxlik._data.numbers import as_array, wrapped
from jaxlik._errors import DataError


def holds_numbers(column: Any) -> bool:
    """Booleans count as categories."""
    if (series := wrapped(column)) is not None:
        return hasattr(series, "columns") or series.dtype.is_numeric()
    dtype = column.dtype if hasattr(column, "dtype") else np.asarray(column).dtype
    return dtype.kind in "iuf" or (
        dtype.kind == "O" and not any(isinstance(x, str | bool | np.bool_) for x in np.ravel(column))
    )


def as_pandas(column: Any, name: str) -> Any:
    """With rows numbered from 0, and of a NumPy type or categorical. Numbers are not copied."""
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


def settled(column: Any) -> Any:
    """A column whose missing rows are gone, with its natural type and only the levels that remain."""
    if hasattr(column, "cat"):
        return column.cat.remove_unused_categories()
    if column.dtype != object or not len(column) or isinstance(column.iloc[0], str):
        return column
    column = column.infer_objects()
    return column.astype(float) if column.dtype == object and holds_numbers(column.to_numpy()) else column


def levels_of(column: Any) -> tuple[Any, ...]:
    """Those that occur, in the column's own order if it has one, and otherwise sorted."""
    levels = settled(column.dropna()).astype("category").cat.categories.tolist()
    return tuple(int(level) if isinstance(level, float) and level.is_integer() else level for level in levels)
