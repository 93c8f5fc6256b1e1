"""Batches from long tables: pandas, polars, Arrow, or a dict of columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.arrays import check_labels, common_column
from jaxlik._data.batch import Batch, Column
from jaxlik._data.keys import arrangement, complete, listed, repeats, run_starts, series_of_runs, sortable
from jaxlik._data.missing import Missing
from jaxlik._data.numbers import Numbers, Shared, is_frame, numbers, side_by_side, wrapped
from jaxlik._data.periods import Period
from jaxlik._errors import DataError

_MOST_GAPS = 10**8
Names = str | Sequence[str] | None


class Labels(NamedTuple):
    """How the series are called, and in which library's tables results belong."""

    keys: NDArray
    names: tuple[str, ...] = ("series",)
    library: str | None = None


class Grouped(NamedTuple):
    batch: Batch
    labels: Labels
    tie: str = ""  # describes two rows that `order` could not tell apart
    table_rows: Any = None  # for a table: an index that takes its rows to the columns' order
    missing: Missing | None = None  # if incomplete rows are already gone
    faults: Mapping[int, str] = {}  # why some series cannot be fitted
    statuses: Mapping[int, int] = {}  # of those faults that are results, and not bad input
    times: NDArray | None = None  # of each entry of the columns, if one column orders them
    period: Period | None = None

    def take(self, series: NDArray) -> "Grouped":
        """What a fit needs of these series, which are in increasing order."""

        def own(by_series: Mapping[int, Any]) -> dict[int, Any]:
            kept = np.intersect1d(series, list(by_series), assume_unique=True, return_indices=True)[1]
            return {place: by_series[series[place]] for place in kept.tolist()}

        batch, labels = self.batch.take(series).gathered(), self.labels._replace(keys=self.labels.keys[series])
        missing = self.missing and self.missing.take(series)
        return Grouped(batch, labels, self.tie, None, missing, own(self.faults), own(self.statuses))


def names_in(names: Names) -> list[Any]:
    return [names] if isinstance(names, str | int) else [] if names is None else list(names)


def is_table(value: Any) -> bool:
    return isinstance(value, Mapping) or is_frame(value)


def frame(columns: Iterable[tuple[str, Any]], library: str | None) -> Any:
    """A table of that library, by default pandas. A column whose name is already taken gets a trailing underscore."""
    import narwhals

    arrays: dict[str, Any] = {}
    for name, column in columns:
        while name in arrays:
            name += "_"
        arrays[name] = np.array(column) if np.asarray(column).dtype != object else list(column)
    return narwhals.from_dict(arrays, backend=library or "pandas").to_native()  # type: ignore[arg-type]


class Table:
    def __init__(self, table: Any) -> None:
        frame = wrapped(table)
        self.native, self._added = table, dict[str, Any]()
        self._columns = table if frame is None else frame
        self.names = list(table if frame is None else frame.columns)
        self.library = None if frame is None else str(frame.implementation.value)
        self._rows: dict[Any, int] = {} if frame is None else {"the table": len(frame)}

    @property
    def length(self) -> int:
        """The number of rows. In a dict, the longest plain column decides."""
        if self.library:
            return len(self._columns)
        columns = [getattr(column, "value", column) for column in self._columns.values()]
        lengths = [(np.ndim(column) == 1, len(column)) for column in columns if hasattr(column, "__len__")]
        return max(lengths, default=(True, 0))[1]

    def read(self, sources: Mapping[str, Any], by: Names, order: Names, every: Any = None) -> Grouped:
        """`sources` maps each argument to a column, a list of columns, or a value that all series share."""
        own = {name: self._numbers(name, s) for name, s in sources.items() if isinstance(s, str | list | tuple)}
        by, order = names_in(by), names_in(order)
        keys = [self._present(name, "by") for name in by]
        times = [sortable(self._present(name, "order"), name) for name in order]
        if len(set(self._rows.values())) > 1:
            raise DataError(f"The columns differ in length: {self._rows}. Give each one entry per observation.")
        rows = max(self._rows.values(), default=0)
        runs = run_starts(keys) if keys else np.zeros(1, int)
        series, labels = series_of_runs(keys, runs) if keys else (runs, np.arange(1))
        sorting, starts, lengths = arrangement(runs, series, times, rows)

        def column(name: str) -> Column:
            if name not in own:
                return common_column(name, sources[name], len(labels))
            return Column(name, own[name].values[sorting], starts, own[name].dtype, along_rows=True)

        tie = ""
        if times and (tied := np.setdiff1d(np.flatnonzero(repeats([t[sorting] for t in times])) + 1, starts)).size:
            row = np.arange(rows)[sorting][tied[0]]
            tie = ", ".join(f"{name}={listed(self._columns[name], [row])[0]}" for name in by + order)
        batch = Batch(tuple(map(column, sources)), lengths)
        grouped = Grouped(batch, Labels(labels, tuple(by) or ("series",), self.library), tie, sorting)
        if every is not None and len(order) != 1:
            raise DataError(f"every={every!r} needs order= to name one column of times.")
        if len(order) != 1:
            return grouped
        return _on_grid(
            grouped._replace(times=_clock_times(self.column(order[0], "order="), times[0])[sorting]), starts, every
        )

    def add(self, name: str, column: Any) -> None:
        """One more column, or a replacement, whose rows pair with the table's by position."""
        check_labels({"the table": self.native, name: column})
        self._added[name] = column

    def keys(self, by: Sequence[str]) -> list[Any]:
        """Of the series that each row belongs to."""
        values = [listed(self._present(name, "by"), np.arange(self.length)) for name in by]
        return values[0] if len(by) == 1 else list(zip(*values, strict=True))

    def column(self, name: Any, wanted_by: str, remedy: str = "Name one of these.") -> Any:
        if name not in self.names and name not in self._added:
            raise DataError(f"The table has no column {name!r} for {wanted_by}. It has {self.names}. {remedy}")
        if name in self._added:
            column = self._added[name]
        else:
            column = self._columns.get_column(name) if self.library else self._columns[name]
        column = column.value if isinstance(column, Shared) else column
        if not hasattr(column, "__len__"):
            raise DataError(f"Column {name!r} is {column!r}. Give it one entry per observation.")
        self._rows[name] = len(column)
        return column

    def _numbers(self, argument: str, source: Any) -> Numbers:
        if not isinstance(source, str):
            return side_by_side([self._numbers(argument, name) for name in source])
        remedy = f"Say which to use with columns={{{argument!r}: ...}}."
        return numbers(self.column(source, f"the argument {argument}", remedy), f"Column {source.rstrip('=')!r}")

    def _present(self, name: Any, option: str) -> Any:
        return complete(self.column(name, f"{option}="), f"The {option}= column {name!r}")


def _clock_times(column: Any, ordered: NDArray) -> NDArray:
    """Days and months are counted on the local clock, whose days are not all 24 hours long."""
    series = wrapped(column)
    if series is not None and getattr(series.dtype, "time_zone", None):
        local = series.dt.replace_time_zone(None).to_numpy()
        return local if len(np.unique(local - local.astype("datetime64[D]"))) <= 1 else ordered
    raw = np.asarray(column[:1]) if series is None else series.head(1).to_numpy()
    if raw.dtype == object and len(raw) and not isinstance(raw[0], str):
        values = np.asarray(column) if series is None else series.to_numpy()
        if hasattr(raw[0], "to_timestamp"):  # pandas periods
            return np.array([value.to_timestamp() for value in values], "datetime64[us]")
        return values.astype("datetime64[us]") if hasattr(raw[0], "toordinal") else ordered
    return ordered


def _on_grid(grouped: Grouped, starts: NDArray, every: Any) -> Grouped:
    """With a row of NaN for each absent period."""
    times, batch = grouped.times, grouped.batch
    if every is None or times is None or not len(times):
        return grouped
    period = Period.of(every, times)
    steps = np.r_[1, period.steps(times)]
    steps[starts] = 1
    for row in np.flatnonzero(~(abs(steps - np.round(steps)) < 1e-6) | (steps < 0.5))[:1]:
        raise DataError(
            f"The times {times[row - 1]} and {times[row]} of a series are no whole number of every={every!r} apart."
        )
    if steps.sum() - len(steps) > _MOST_GAPS:
        raise DataError(f"every={every!r} would add {steps.sum() - len(steps):.3g} gaps. Is the period right?")
    places = np.round(steps).astype(int).cumsum() - 1

    def spread(values: NDArray, filling: Any) -> NDArray:
        whole = np.full((places[-1] + 1, *values.shape[1:]), filling, values.dtype)
        whole[places] = values
        return whole

    columns = (
        replace(c, values=spread(c.values, np.nan), starts=places[starts]) if c.along_rows else c for c in batch.columns
    )
    batch = Batch(tuple(columns), places[starts + batch.lengths - 1] - places[starts] + 1)
    rows = spread(np.arange(len(times))[grouped.table_rows], 0)
    return grouped._replace(batch=batch, table_rows=rows, times=spread(times, times[0]), period=period)
