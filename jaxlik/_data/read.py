"""Matches the data of a call to the arguments of the user's function."""

import inspect
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlik._data.alignment import check_aligned
from jaxlik._data.arrays import is_common, many_series, one_series
from jaxlik._data.batch import Batch
from jaxlik._data.categories import Coder, coded
from jaxlik._data.dataset import Dataset, Labels
from jaxlik._data.extras import CLUSTER, WEIGHTS, Weighting, along_rows, checked_weights
from jaxlik._data.keys import cluster_numbers
from jaxlik._data.numbers import Shared, numpy_if_on_host, shared
from jaxlik._data.parquet import is_path
from jaxlik._data.streams import is_stream
from jaxlik._data.tables import Names, Table, is_table, names_in
from jaxlik._errors import DataError, ModelError
from jaxlik._trace.snapshot import present


class Request(NamedTuple):
    """The data of one call and the options that describe them, as the user gave them."""

    data: Sequence[Any]
    many: bool = False
    columns: Mapping[str, object] | None = None
    by: Names = None
    order: Names = None
    weights: Any = None
    cluster: Any = None
    every: object = None
    weighting: Weighting = "weights"
    robust: bool = False  # the errors will not assume that the model is right
    first_row: int = 0  # of a piece of a stream, for messages

    def given(self) -> dict[str, object]:
        """Everything that may hold rows, by the name that a message uses."""
        data = {"the table" if self.is_table else f"argument {i + 1}": value for i, value in enumerate(self.data)}
        columns = {f"columns[{name!r}]": value for name, value in (self.columns or {}).items()}
        return data | columns | {f"{self.weighting}=": self.weights, CLUSTER: self.cluster}

    def checked(self) -> "Request":
        """The request ready to be read, with a private copy of each function among the data."""
        if len(self.data) == 1 and not self.many and is_stream(source := self.data[0], False) and not is_table(source):
            what = f"the path {os.fspath(source)!r}" if is_path(source) else "data that come in pieces"
            raise DataError(
                f"fit takes data that are in memory, not {what}. Read them first, as with pandas.read_csv or "
                "pandas.read_parquet. Only fit_many, with by=, reads Parquet itself."
            )
        check_aligned(self.given())
        columns = self.columns and {name: present(value) for name, value in self.columns.items()}
        return self._replace(data=tuple(map(present, self.data)), columns=columns)

    @property
    def is_stream(self) -> bool:
        return len(self.data) == 1 and is_stream(self.data[0], self.by is not None)

    @property
    def is_table(self) -> bool:
        return len(self.data) == 1 and is_table(self.data[0])

    def key_columns(self) -> list[str]:
        if not (by := names_in(self.by)):
            raise DataError("fit_many on a table needs by=, the column that tells the series apart.")
        return by

    def columns_read(self, names: list[str], available: list[str]) -> list[str]:
        """The columns to load for these names. If one is absent all are, so that the error can list them."""
        columns, read = self.columns or {}, {*names_in(self.by), *names_in(self.order)}
        for source in (*(name for name in names if name not in columns), *columns.values(), self.weights, self.cluster):
            read |= set(names_in(source)) if isinstance(source, str | list | tuple) else set()
        return [name for name in available if name in read or not read.issubset(available)]

    def take(self, series: slice) -> "Request":
        """Some of the series, if the data are arrays or lists."""
        given = (self.weights, self.cluster, *self.data)
        weights, cluster, *data = (value if is_common(value) else numpy_if_on_host(value)[series] for value in given)
        return self._replace(data=data, weights=weights, cluster=cluster)

    def shared(self) -> list[object]:
        """Arrays and functions that all series have in common."""
        given = (*self.data, self.weights, self.cluster, *(self.columns or {}).values())
        return [value for value in given if isinstance(value, Shared) or callable(value)]

    def read(self, names: Sequence[str], columns: Mapping[str, object] = {}, coder: Coder | None = None) -> Dataset:
        """The data of a log-likelihood with these arguments, of which the first is the response.

        Args:
            columns: For a table, the default column of each argument that has another name there.
            coder: For a response that may hold categories.
        """
        arguments, name, levels = Arguments(lambda: None, names), names[0], tuple[Hashable, ...]()
        if not self.is_table:
            y, *others = arguments.named(self.data).values()
            y, levels = coded(y, name, coder)
            return arguments.read(self._replace(data=(y, *others)))._replace(levels=levels, response=name)
        table = Table(self.data[0])
        sources = arguments.sources(table.names, {**columns, **(self.columns or {})})
        label = str(sources[name])
        if coder and isinstance(sources[name], str):
            column = table.column(label, "the response", f"Say which to use with columns={{{name!r}: ...}}.")
            y, levels = coded(column, label, coder)
            table.add(label, y)
        return self.read_table(table, sources)._replace(levels=levels, response=label)

    def read_table(self, table: Table, sources: Mapping[str, object]) -> Dataset:
        """`sources` is as in `Table.read`. The weights and clusters follow them."""
        by = self.key_columns() if self.many else None
        extras = self.extras(table)
        for name, value in extras.items():
            if not is_common(value):
                table.add(name, value)
        sources = {**sources, **{name: value if is_common(value) else name for name, value in extras.items()}}
        dataset = table.read(sources, by, self.order, self.every)
        return dataset._replace(batch=self._with_checked_extras(dataset.batch), first_row=self.first_row)

    def read_arrays(self, arrays: Mapping[str, object], extras: Mapping[str, object]) -> Dataset:
        batch = (many_series if self.many else one_series)({**arrays, **extras})
        return Dataset(self._with_checked_extras(batch), Labels(np.arange(len(batch))))

    def extras(self, table: Table | None) -> dict[str, Any]:
        extras = {name: v for name, v in ((WEIGHTS, self.weights), (CLUSTER, self.cluster)) if v is not None}
        for name, value in extras.items():
            is_named = isinstance(value, str) or (name == CLUSTER and _is_list_of_names(value, table))
            if is_named and table is None:
                raise DataError(f"{name}{value!r} names a column, so the data must be one table.")
            if is_named and table:
                columns = [table.column(column, name) for column in names_in(value)]
                value = columns if len(columns) > 1 else columns[0]
            by_series = self.many and self.by is None and not is_named
            extras[name] = cluster_numbers(value, by_series) if name == CLUSTER else value
        return extras

    def _with_checked_extras(self, batch: Batch) -> Batch:
        batch = batch.mapped(lambda c: along_rows(batch, c) if c.name in (WEIGHTS, CLUSTER) else c)
        return batch.mapped(lambda c: checked_weights(c, self.weighting) if c.name == WEIGHTS else c)


def _is_list_of_names(value: object, table: Table | None) -> bool:
    """Whether the value names columns, as opposed to giving one label for each row."""
    if table is None or not isinstance(value, list | tuple) or not 0 < len(value) < table.length:
        return False
    return isinstance(value[0], str) and (len(value) <= 2 or all(map(table.has, value)))


class Arguments:
    """The data arguments of a log-likelihood: those after the parameters."""

    def __init__(self, loglik: Callable[..., object], names: Sequence[str] | None = None) -> None:
        """`names` is for a function whose signature does not show them."""
        if not callable(loglik):
            raise ModelError(f"loglik must be a function of the parameters and the data, not {loglik!r}.")
        parameters = list(inspect.signature(loglik).parameters.values()) if names is None else []
        positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][1:]
        self.names = [p.name for p in positional] if names is None else list(names)
        self._defaults = {p.name: p.default for p in positional if p.default is not p.empty}
        self._variadic = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), None)

    def read(self, request: Request) -> Dataset:
        if request.is_table:
            table = Table(request.data[0])
            return request.read_table(table, self.sources(table.names, request.columns or {}))
        for option in ("columns", "by", "order", "every"):
            if (value := getattr(request, option)) is not None:
                raise DataError(f"{option}={value!r} names columns, so the data must be one table.")
        return request.read_arrays(self.named(request.data), request.extras(None))

    def named(self, data: Sequence[object]) -> dict[str, object]:
        extra = len(data) - len(self.names)
        if -extra > len(self._defaults) or (extra > 0 and not self._variadic):
            raise DataError(
                f"The log-likelihood takes the data ({', '.join(self.names)}), but {len(data)} arguments were "
                "given. Pass one array for each, in that order, or one table."
            )
        return dict(zip(self.names + [f"{self._variadic}[{i}]" for i in range(extra)], data, strict=False))

    def sources(self, available: list[str], columns: Mapping[str, object]) -> dict[str, object]:
        for name in columns.keys() - set(self.names):
            remedy = "It maps arguments to columns."
            raise DataError(f"columns= names {name!r}, but the function's data arguments are {self.names}. {remedy}")
        absent = [name for name in self._defaults if name not in columns and name not in available]
        sources = {n: shared(self._defaults[n]) if n in absent else columns.get(n, n) for n in self.names}
        while sources and next(reversed(sources)) in absent:
            sources.popitem()
        if not sources:
            raise DataError("The log-likelihood has no named data argument to match a column to. Pass arrays.")
        return sources
