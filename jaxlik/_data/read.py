"""Matches the data of a call to the arguments of the user's function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxlik._data.arrays import many_series, one_series
from jaxlik._data.numbers import shared
from jaxlik._data.tables import Grouped, Labels, Names, Table, is_table
from jaxlik._errors import DataError, ModelError


class Arguments:
    """The data arguments of a log-likelihood: those after the parameters."""

    def __init__(self, loglik: Callable[..., Any]) -> None:
        if not callable(loglik):
            raise ModelError(f"loglik must be a function of the parameters and the data, not {loglik!r}.")
        parameters = list(inspect.signature(loglik).parameters.values())
        positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][1:]
        self.names = [p.name for p in positional]
        self._defaults = {p.name: p.default for p in positional if p.default is not p.empty}
        self._variadic = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), None)

    def read(
        self,
        data: Sequence[Any],
        many: bool,
        columns: Mapping[str, Any] | None = None,
        by: Names = None,
        order: Names = None,
    ) -> Grouped:
        if len(data) == 1 and is_table(data[0]):
            if many and not np.size(by if by is not None else []):
                raise DataError("fit_many on a table needs by=, the column that tells the series apart.")
            table = Table(data[0])
            return table.read(self._sources(table.names, columns or {}), by, order)
        for option, value in {"columns": columns, "by": by, "order": order}.items():
            if value is not None:
                raise DataError(f"{option}={value!r} names columns, so the data must be one table.")
        batch = (many_series if many else one_series)(self._named(data))
        return Grouped(batch, Labels(np.arange(len(batch))))

    def _named(self, data: Sequence[Any]) -> dict[str, Any]:
        extra = len(data) - len(self.names)
        if -extra > len(self._defaults) or (extra > 0 and not self._variadic):
            raise DataError(
                f"The log-likelihood takes the data ({', '.join(self.names)}), but {len(data)} arguments were "
                "given. Pass one array for each, in that order, or one table."
            )
        return dict(zip(self.names + [f"{self._variadic}[{i}]" for i in range(extra)], data, strict=False))

    def _sources(self, available: list[Any], columns: Mapping[str, Any]) -> dict[str, Any]:
        for name in columns.keys() - set(self.names):
            raise DataError(
                f"columns= names {name!r}, but the function's data arguments are {self.names}. "
                "It maps arguments to columns."
            )
        absent = [name for name in self._defaults if name not in columns and name not in available]
        sources = {n: shared(self._defaults[n]) if n in absent else columns.get(n, n) for n in self.names}
        while sources and next(reversed(sources)) in absent:
            sources.popitem()
        if not sources:
            raise DataError("The log-likelihood has no named data argument to match a column to. Pass arrays.")
        return sources
