"""Batches from long tables: pandas, polars, Arrow, or a dict of columns."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.arrays import common_column
from jaxlik._data.batch import Batch, Column
from jaxlik._data.dataset import Dataset, Labels
from jaxlik._data.keys import arrangement, complete, listed, repeats, run_starts, series_of_runs
from jaxlik._data.numbers import Numbers, Shared, Vector, is_frame, numbers, side_by_side, wrapped
from jaxlik._data.times import Period, Times
from jaxlik._errors import DataError

_MOST_GAPS = 10**8
Names = str | Sequence[str] | None
type NamedColumns = Iterable[tuple[str, NDArray | list]]


def names_in(names: Names) -> list[str]:
    return [names] if isinstance(names, str | int) else [] if names is None else list(names)


def is_table(value: object) -> bool:
    return isinstance(value, Mapping) or is_frame(value)


def frame(columns: NamedColumns, library: str | None, zone: tuple[str, str] | None = None) -> Any:
    """A table of that library, by default pandas. A column whose name is already taken gets a trailing underscore.

    `zone` names a column of times in UTC, and the time zone in which to show them.
    """
    import narwhals

    arrays: dict[str, NDArray | list] = {}
    for name, column in columns:
        while name in arrays:
            name += "_"
        arrays[name] = np.array(column) if np.asarray(column).dtype != object else list(column)
    table = narwhals.from_dict(arrays, backend=library or "pandas")  # type: ignore[arg-type]
    if zone:
        table = table.with_columns(table[zone[0]].dt.replace_time_zone("UTC").dt.convert_time_zone(zone[1]))
    return table.to_native()


class Table:
    """A table of any library, or a dict of columns. Its `names` are those of its columns."""

    def __init__(self, table: Any) -> None:
        frame = wrapped(table)
        self.native, self._added = table, dict[str, Any]()
        self._columns = table if frame is None else frame
        self.names = list(table if frame is None else frame.columns)
        self.library = None if frame is None else str(frame.implementation.value)
        index = table.index if self.library == "pandas" and hasattr(table, "iloc") else None
        self._index_names = [name for name in getattr(index, "names", ()) if name is not None]
        self._rows: dict[Hashable, int] = {} if frame is None else {"the table": len(frame)}

    @property
    def length(self) -> int:
        """The number of rows. In a dict, the longest plain column decides."""
        if self.library:
            return len(self._columns)
        columns = [getattr(column, "value", column) for column in self._columns.values()]
        lengths = [(np.ndim(column) == 1, len(column)) for column in columns if hasattr(column, "__len__")]
        return max(lengths, default=(True, 0))[1]

    def read(self, sources: Mapping[str, object], by: Names, order: Names, every: object = None) -> Dataset:
        """`sources` maps each argument to a column, a list of columns, or a value that all series share."""
        own = {name: self._numbers(name, s) for name, s in sources.items() if isinstance(s, str | list | tuple)}
        by, order = names_in(by), names_in(order)
        keys = [self._present(name, "by") for name in by]
        found = [Times.of(self._present(name, "order"), name) for name in order]
        times = [one.values for one in found]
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
            tie = ", ".join(f"{name}={listed(self.column(name, name), [row])[0]}" for name in by + order)
        batch = Batch(tuple(map(column, sources)), lengths)
        dataset = Dataset(batch, Labels(labels, tuple(by) or ("series",), self.library), tie, sorting, starts)
        if every is not None and len(order) != 1:
            raise DataError(f"every={every!r} needs order= to name one column of times.")
        if len(order) != 1:
            return dataset
        clock, is_local = _on_clock(found[0], every)
        return _on_grid(dataset._replace(times=clock[sorting], zone=(found[0].zone, is_local)), starts, every)

    def add(self, name: str, column: object) -> None:
        """One more column, or a replacement, whose rows pair with the table's by position."""
        self._added[name] = column

    def keys(self, by: Sequence[str]) -> list[Hashable]:
        """The key of the series that each row belongs to."""
        values = [listed(self._present(name, "by"), np.arange(self.length)) for name in by]
        return values[0] if len(by) == 1 else list(zip(*values, strict=True))

    def has(self, name: Hashable) -> bool:
        """A named level of a pandas index counts as a column."""
        return name in self.names or name in self._added or name in self._index_names

    def _of_frame(self, name: Any) -> Any:
        """Arrow's unordered dictionary is a mere encoding, unless it was a pandas categorical."""
        column = self._columns.get_column(name)
        notes = self._columns.to_native().schema.pandas_metadata if self.library == "pyarrow" else None
        described = notes["columns"] if notes else ()
        if any(c["field_name"] == name and "num_categories" in (c["metadata"] or ()) for c in described):
            return wrapped(column.to_native().to_pandas().astype("category"))
        return wrapped(column)

    def column(self, name: Hashable, wanted_by: str, remedy: str = "Name one of these.") -> Any:
        if not self.has(name):
            raise DataError(f"The table has no column {name!r} for {wanted_by}. It has {self.names}. {remedy}")
        if name in self._added:
            column = self._added[name]
        elif name not in self.names:
            column = self.native.index.get_level_values(name).to_series()
        else:
            column = self._of_frame(name) if self.library else self._columns[name]
        column = column.value if isinstance(column, Shared) else column
        if not hasattr(column, "__len__"):
            raise DataError(f"Column {name!r} is {column!r}. Give it one entry per observation.")
        self._rows[name] = len(column)
        return column

    def numbers(self, name: str, wanted_by: str) -> NDArray:
        """A column as float64, with NaN for missing values. `wanted_by` serves the message if it is absent."""
        return numbers(self.column(name, wanted_by), name).values

    def _numbers(self, argument: str, source: str | Sequence[str]) -> Numbers:
        if not isinstance(source, str):
            return side_by_side([self._numbers(argument, name) for name in source])
        remedy = f"Say which to use with columns={{{argument!r}: ...}}."
        return numbers(self.column(source, f"the argument {argument}", remedy), f"Column {source.rstrip('=')!r}")

    def _present(self, name: Hashable, option: str) -> Vector:
        return complete(self.column(name, f"{option}="), f"The {option}= column {name!r}")


def _on_clock(times: Times, every: object) -> tuple[NDArray, bool]:
    """Days and months are counted on the local clock, and shorter periods in UTC. Says whether it is the first."""
    if times.zone is None:
        return times.values, False
    local = times.on_local_clock()
    if every is None:
        is_local = len(np.unique(local - local.astype("datetime64[D]"))) <= 1
    else:
        is_local = Period.of(every, local).spans_days
    return local if is_local else times.values, is_local


def _on_grid(dataset: Dataset, starts: NDArray, every: object) -> Dataset:
    """The data with a row of NaN for each absent period."""
    times, batch = dataset.times, dataset.batch
    if every is None or times is None or not len(times):
        return dataset
    period = Period.of(every, times)
    steps = np.r_[1, period.steps(times)]
    steps[starts] = 1
    for row in np.flatnonzero(~(abs(steps - np.round(steps)) < 1e-6) | (steps < 0.5))[:1]:
        pair = f"{times[row - 1]} and {times[row]}"
        raise DataError(f"The times {pair} of a series are no whole number of every={every!r} apart.")
    if steps.sum() - len(steps) > _MOST_GAPS:
        raise DataError(f"every={every!r} would add {steps.sum() - len(steps):.3g} gaps. Is the period right?")
    places = np.round(steps).astype(int).cumsum() - 1

    def spread(values: NDArray, filling: object) -> NDArray:
        whole = np.full((places[-1] + 1, *values.shape[1:]), filling, values.dtype)
        whole[places] = values
        return whole

    firsts, lengths = places[starts], places[starts + batch.lengths - 1] - places[starts] + 1
    columns = (replace(c, values=spread(c.values, np.nan), starts=firsts) if c.along_rows else c for c in batch.columns)
    rows = spread(np.arange(len(times))[dataset.table_rows], -1)
    dataset = dataset._replace(batch=Batch(tuple(columns), lengths), table_rows=rows, table_starts=firsts)
    return dataset._replace(times=spread(times, times[0]), period=period)
