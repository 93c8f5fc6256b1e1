"""Series of any lengths as flat float64 columns and offsets. Nothing is padded."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Device
from numpy.typing import NDArray

from jaxlik._data.numbers import BORROWED_FROM
from jaxlik._errors import DataError
from jaxlik._objective.objective import Argument, Signature
from jaxlik._trace.buffers import is_traced


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """One argument of the user's function, for all series.

    Series i begins at `values[starts[i]]`. It takes as many entries as it has rows if `along_rows`,
    and otherwise that one entry. Data that all series share have every start at 0.
    """

    name: str
    values: NDArray  # float64; a JAX array takes its place on an accelerator, and inside the user's `jit`
    starts: NDArray
    dtype: np.dtype  # as the function sees it: float64, int64 or bool
    along_rows: bool
    shared: bool = False
    python: tuple[object, ...] = ()  # the value, if it came as a Python scalar or is no number at all
    static: bool = False  # the function gets the Python value itself

    @staticmethod
    def of_series(name: str, values: NDArray) -> "Column":
        """A column with one entry for each series."""
        return Column(name, values, np.arange(len(values)), np.dtype(float), along_rows=False)

    @property
    def argument(self) -> Argument:
        return Argument(self.name, self.values.shape[1:], self.dtype, self.along_rows, self.python * self.static)

    def as_rows(self) -> "Column":
        """Shared data, with their first axis taken to run along the rows."""
        return dataclasses.replace(self, values=self.values[0], along_rows=True)

    def with_rows(self, flat: NDArray, lengths: NDArray) -> "Column":
        """The column with these rows in place of its own, series after series."""
        return dataclasses.replace(self, values=flat, starts=starts_of(lengths), along_rows=True, shared=False)


@dataclasses.dataclass(frozen=True)
class Batch:
    """The data of some series: a column for each argument of the log-likelihood, and each series' number of rows.

    A column whose name ends with `=`, such as `weights=`, comes from an option of the call and is no argument.
    """

    columns: tuple[Column, ...]
    lengths: NDArray

    def __len__(self) -> int:
        return len(self.lengths)

    @functools.cached_property
    def signature(self) -> Signature:
        return tuple(column.argument for column in self.columns)

    @staticmethod
    def of(columns: Mapping[str, NDArray], lengths: NDArray) -> "Batch":
        """The batch of float64 arrays that hold one entry for each row, series after series."""
        starts = starts_of(lengths)
        return Batch(tuple(Column(name, v, starts, np.dtype(float), True) for name, v in columns.items()), lengths)

    @property
    def is_traced(self) -> bool:
        """Whether the data have no values yet, as inside `jax.jit`."""
        return any(is_traced(column.values) for column in self.columns)

    def __getitem__(self, name: str) -> NDArray:
        """The named column's entry for each row, series after series."""
        return self.flat(self.column(name))

    def column(self, name: str) -> Column:
        return {column.name: column for column in self.columns}[name]

    def named(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name == name), None)

    def plus(self, *columns: Column) -> "Batch":
        return Batch((*self.columns, *columns), self.lengths) if columns else self

    def minus(self, name: str) -> "Batch":
        return Batch(tuple(c for c in self.columns if c.name != name), self.lengths) if self.named(name) else self

    def without_extras(self) -> "Batch":
        own = tuple(column for column in self.columns if not column.name.endswith("="))
        return self if len(own) == len(self.columns) else Batch(own, self.lengths)

    def split(self, flat: NDArray) -> list[NDArray]:
        """An array for each series, from one entry for each row."""
        return np.split(flat, np.cumsum(self.lengths))[:-1]

    def runs(self, most_rows: float) -> Iterator[tuple[NDArray, "Batch"]]:
        """Consecutive series with about so many rows in all, and their places."""
        return ((series, self.take(series)) for series in chunks(self.lengths, most_rows))

    def flat(self, column: Column) -> NDArray:
        """A column's entry for each row, series after series. It may be the column's own memory."""
        values = np.asarray(column.values)
        if not column.along_rows:
            return np.repeat(values[column.starts], self.lengths, axis=0)
        first = column.starts[0] if len(self) else 0
        if np.array_equal(column.starts, first + starts_of(self.lengths)):
            return values[first : first + self.lengths.sum()]
        return values[row_positions(column.starts, self.lengths)]

    def with_flat(self, name: str, flat: NDArray) -> "Batch":
        """The batch with a column replaced by one value for each row, series after series."""
        rows = flat.reshape(-1, *self.column(name).values.shape[1:])
        return self.mapped(lambda column: column.with_rows(rows, self.lengths) if column.name == name else column)

    def sums(self, flat: NDArray) -> NDArray:
        return sums_by_series(flat, self.lengths)

    def fingerprint(self, least_bytes: int = BORROWED_FROM) -> bytes:
        """Changes if the user writes to an array that was too large to copy."""
        arrays = [column.values for column in self.columns if isinstance(column.values, np.ndarray)]
        large = [a for a in arrays if a.nbytes >= least_bytes and (a.flags.writeable or not a.flags.owndata)]
        return b"".join(values.view(np.uint64).sum().tobytes() + values.flat[::4099].tobytes() for values in large)

    def check_unchanged(self, fingerprint: bytes, least_bytes: int = BORROWED_FROM) -> None:
        if self.fingerprint(least_bytes) != fingerprint:
            raise DataError("An array has changed since it was fitted. Large arrays are not copied: pass a copy.")

    def take(self, series: NDArray | slice) -> "Batch":
        """Some of the series, in any order and with repeats. The data are not copied."""
        if isinstance(series, slice) and series.indices(len(self)) == (0, len(self), 1):
            return self
        columns = tuple(dataclasses.replace(column, starts=column.starts[series]) for column in self.columns)
        return Batch(columns, self.lengths[series])

    def gathered(self) -> "Batch":
        """The batch with columns that hold these series alone. Where they already lie together, nothing is copied."""

        def own(column: Column) -> Column:
            sizes = self.lengths if column.along_rows else np.ones(len(self), int)
            first, end = column.starts.min(), (column.starts + sizes).max()
            if end - first <= sizes.sum():
                return dataclasses.replace(column, values=column.values[first:end], starts=column.starts - first)
            values = column.values[row_positions(column.starts, sizes)]
            return dataclasses.replace(column, values=values, starts=starts_of(sizes))

        return self.mapped(lambda column: column if column.shared or not len(self) else own(column))

    def on(self, device: Device) -> "Batch":
        """The batch with its data where they are to be fitted, so that they travel once however often they are read."""
        move = np.asarray if device.platform == "cpu" else functools.partial(jax.device_put, device=device)
        return self.mapped(
            lambda c: c if (moved := move(c.values)) is c.values else dataclasses.replace(c, values=moved)
        )

    def mapped(self, change: Callable[[Column], Column]) -> "Batch":
        columns = tuple(map(change, self.columns))
        return self if columns == self.columns else Batch(columns, self.lengths)

    def stacked(self, rows: int, only_first: Sequence[bool]) -> list[NDArray]:
        """For each column, so many rows of every series or of the first. Past its end a series repeats its last row."""
        arrays = []
        for column, first in zip(self.columns, only_first, strict=True):
            if not column.along_rows:
                values = column.values[column.starts]
            elif first or len(self) == 1:  # this may be a huge series, so it gets no array of positions
                values = column.values[column.starts[0] :][: self.lengths[0]][None]
                padding = [(0, 0), (0, rows - self.lengths[0])] + [(0, 0)] * (values.ndim - 2)
                values = values.__array_namespace__().pad(values, padding, "edge") if rows > self.lengths[0] else values
            else:
                values = column.values[column.starts[:, None] + np.minimum(np.arange(rows), self.lengths[:, None] - 1)]
            arrays.append((values[0] if first else values).astype(column.dtype, copy=False))
        return arrays

    def arguments(self, series: int) -> list[Any]:
        """One series, as the function would be called with it."""
        arrays = self.take(np.array([series])).stacked(self.lengths[series], [True] * len(self.columns))
        return [c.python[0] if c.python else np.array(a) for c, a in zip(self.columns, arrays, strict=True)]


@functools.cache
def cpu_device() -> Device:
    return jax.local_devices(backend="cpu")[0]


def starts_of(lengths: NDArray) -> NDArray:
    return np.cumsum(lengths) - lengths


def sums_by_series(flat: NDArray, lengths: NDArray) -> NDArray:
    """Each series' sum of one value for each row, series after series. Flags are counted."""
    sums = np.zeros((len(lengths), *flat.shape[1:]), int if flat.dtype == bool else flat.dtype)
    if flat.dtype == bool and flat.ndim == 1:  # NumPy would first widen every flag
        common = 2 * np.count_nonzero(flat) > len(flat)
        rare = np.diff(np.searchsorted(np.flatnonzero(flat != common), np.cumsum(lengths)), prepend=0)
        return lengths - rare if common else rare
    sums[lengths > 0] = np.add.reduceat(flat, starts_of(lengths)[lengths > 0], dtype=sums.dtype)
    return sums


def chunks(sizes: NDArray, most: float) -> list[NDArray]:
    """The positions in runs whose sizes add up to about `most`."""
    cuts = np.flatnonzero(np.diff(starts_of(sizes) // most)) + 1
    return np.split(np.arange(len(sizes)), cuts) if len(sizes) else []


def row_positions(starts: NDArray, lengths: NDArray) -> NDArray:
    """Where each row of each series lies in a column, series after series."""
    return np.repeat(starts - starts_of(lengths), lengths) + np.arange(lengths.sum())


def groups(labels: NDArray) -> list[tuple[int, NDArray]]:
    """Each distinct integer, and the positions that hold it."""
    if len(labels) and (labels == labels[0]).all():
        return [(int(labels[0]), np.arange(len(labels)))]
    order = np.argsort(labels, kind="stable")
    distinct, firsts = np.unique(labels[order], return_index=True)
    return list(zip(distinct.tolist(), np.split(order, firsts[1:]), strict=False))
