"""Batches from arrays and lists. Shapes are never guessed: axis 0 is rows for one fit, and series for many."""

import math
import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeGuard

import jax
import numpy as np

from jaxlik._data.batch import Batch, Column, starts_of
from jaxlik._data.numbers import Numbers, Shared, numbers, wrapped
from jaxlik._errors import DataError


def is_common(value: object) -> bool:
    """Whether all series share this argument."""
    return isinstance(value, Shared | int | float | str | None) or callable(value) or getattr(value, "ndim", 1) == 0


def common_column(name: str, value: object, series: int) -> Column:
    value, zeros = value.value if isinstance(value, Shared) else value, np.zeros(series, int)
    if isinstance(value, Hashable) and (isinstance(value, str | None) or callable(value)):
        return Column(name, np.zeros(1), zeros, np.dtype(float), False, shared=True, python=(value,), static=True)
    values, dtype = numbers(value, name)
    python = (value,) if isinstance(value, int | float | np.integer) else ()
    return Column(name, values[None], zeros, dtype, along_rows=False, shared=True, python=python)


def one_series(arguments: Mapping[str, object]) -> Batch:
    columns, lengths = [], {}
    for name, value in arguments.items():
        if is_common(value):
            columns.append(common_column(name, value, 1))
            continue
        values, dtype = numbers(value, name)
        columns.append(Column(name, values, np.zeros(1, int), dtype, along_rows=True))
        lengths[name] = len(values)
    if len(set(lengths.values())) > 1:
        remedy = "Give each one entry per observation, or wrap an array that is no column of rows in jl.shared(...)."
        raise DataError(f"The data differ in length: {_listed(lengths, 'rows')}. {remedy}")
    return Batch(tuple(columns), np.array([max(lengths.values(), default=1)]))


def many_series(arguments: Mapping[str, object]) -> Batch:
    own = {name: _per_series(name, value) for name, value in arguments.items() if not is_common(value)}
    counts = {name: len(found.values if rows is None else rows) for name, (found, rows) in own.items()}
    if len(set(counts.values())) > 1:
        sizes, remedy = _listed(counts, "series"), "Wrap an array that all series share in jl.shared(...)."
        raise DataError(f"The data differ in their number of series, which is axis 0: {sizes}. {remedy}")
    row_counts = {name: rows for name, (_, rows) in own.items() if rows is not None}
    if not row_counts:
        raise DataError(
            f"fit_many needs an argument of shape (series, rows) or a list of arrays, but {', '.join(arguments)} "
            "hold at most one number per series. For a single series use fit."
        )
    (first, lengths), *others = row_counts.items()
    for name, rows in others:
        for series in np.flatnonzero(rows != lengths)[:1]:
            sizes = _listed({first: lengths[series], name: rows[series]}, "rows")
            remedy = "Give each one entry per observation."
            raise DataError(f"The data of series {series} differ in length: {sizes}. {remedy}")

    def column(name: str) -> Column:
        if name not in own:
            return common_column(name, arguments[name], len(lengths))
        (values, dtype), rows = own[name]
        starts = np.arange(len(lengths)) if rows is None else starts_of(rows)
        return Column(name, values, starts, dtype, along_rows=rows is not None)

    return Batch(tuple(map(column, arguments)), lengths)


def measured(arguments: Sequence[object], labels: Sequence[object]) -> tuple[np.ndarray, int] | None:
    """Each series' rows and the numbers in a row, without reading any. None unless all is plain and consistent."""
    rows, width, counts = [], 0, {len(value) for value in labels if isinstance(value, np.ndarray | list | tuple)}
    if any(not isinstance(value, np.ndarray | list | tuple) and not is_common(value) for value in labels):
        return None
    for value in (value for value in arguments if not is_common(value)):
        if _are_alike(value):
            rows.append(np.fromiter(map(len, value), int))
            width += math.prod(value[0].shape[1:])
        elif not isinstance(value, np.ndarray | jax.Array) or value.dtype.kind not in "biuf":
            return None
        elif value.ndim > 1:
            rows.append(np.full(len(value), value.shape[1]))
            width += math.prod(value.shape[2:])
        counts.add(len(value))
    alike = rows and len(counts) == 1 and all(np.array_equal(rows[0], other) for other in rows[1:])
    return (rows[0], width) if alike else None


def _are_alike(series: object) -> TypeGuard[Sequence[np.ndarray]]:
    """Whether the series are a list of arrays of numbers that differ in nothing but their length."""
    if not isinstance(series, list | tuple) or set(map(type, series)) != {np.ndarray}:
        return False
    dtypes, axes = (set(map(operator.attrgetter(name), series)) for name in ("dtype", "ndim"))
    same_rows = axes == {1} or (0 not in axes and len({part.shape[1:] for part in series}) == 1)
    return same_rows and len(dtypes) == 1 and dtypes.pop().kind in "biuf"


def _is_list(value: object) -> TypeGuard[Sequence[object]]:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object)


def _per_series(name: str, value: object) -> tuple[Numbers, np.ndarray | None]:
    """The values, series after series, and each series' rows unless it has a single number."""
    if (series := wrapped(value)) is not None and not hasattr(series, "columns") and not series.dtype.is_numeric():
        value = series.to_list()
    if _is_list(value) and (not len(value) or np.ndim(value[0])):
        return _ragged(name, value)
    values, dtype = numbers(value, name)
    if values.ndim == 1:
        return Numbers(values, dtype), None
    count, rows, *shape = values.shape
    return Numbers(values.reshape(count * rows, *shape), dtype), np.full(count, rows)


def _ragged(name: str, series: Sequence[object]) -> tuple[Numbers, np.ndarray]:
    if _are_alike(series) and len(joined := np.concatenate(series)):
        return numbers(joined, name), np.fromiter(map(len, series), int)
    arrays, dtypes = [], set()
    for position, part in enumerate(series):
        values, dtype = numbers(part, f"{name}[{position}]")
        if not values.ndim:
            raise DataError(f"{name}[{position}] is {part!r}, but the other series of {name} are arrays. Make it one.")
        arrays.append(values)
        dtypes.add(dtype if len(values) else np.dtype(bool))  # an empty list must not turn integers into floats
    filled = [values for values in arrays if len(values)] or [np.zeros(0)]
    if len(shapes := {values.shape[1:] for values in filled}) > 1:
        raise DataError(f"The series of {name} have rows of different shapes, {sorted(shapes)}. Only axis 0 may vary.")
    dtype = np.result_type(*dtypes) if len(filled[0]) else np.dtype(float)
    return Numbers(np.concatenate(filled), dtype), np.array(list(map(len, arrays)), int)


def _listed(sizes: Mapping[str, int], unit: str) -> str:
    return ", ".join(f"{name} has {size} {unit}" for name, size in sizes.items())
