"""One series of a record, or all of them."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.tables import Table, frame
from jaxlik._errors import DataError
from jaxlik._inference.delta import critical_values, normal_quantile
from jaxlik._params.space import unflatten
from jaxlik._results.record import Record


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class View:
    _record: Record
    _where: int | slice

    @property
    def _is_batch(self) -> bool:
        return isinstance(self._where, slice)

    @property
    def _series(self) -> NDArray:
        return np.arange(len(self._record.labels.keys)) if self._is_batch else np.array([self._where])

    def _get(self, name: str) -> Any:
        return self._record.columns[name][self._where]

    def _own(self, values: Any) -> Any:
        """From one entry for each of `_series` to what the user gets."""
        return values if self._is_batch else values[0]

    def _profile_roots(self, level: float) -> NDArray:
        """For each series, the signed root of the likelihood ratio at the end of an interval.

        Where the errors are adjusted, it is the one that gives least squares its t interval.
        """
        bias, df = self._record.bias(self._series), self._record.columns["df"][self._series, 0]
        roots, adjusted = np.full(len(df), normal_quantile(level)), bias != 1
        df = df[adjusted]
        roots[adjusted] = np.sqrt(bias[adjusted] * df * np.log1p(critical_values(level, df) ** 2 / df))
        return roots

    def _text(self, name: str) -> Any:
        values, codes = self._record.texts(name, self._series)
        return self._own(np.fromiter(values, object, len(values))[codes])

    def _by_series(self, arrays: list[NDArray]) -> Any:
        return np.array(arrays) if self._is_batch and len(set(map(len, arrays))) == 1 else self._own(arrays)

    def _named(self, flat: NDArray) -> dict[str, Any]:
        return {name: value[()] for name, value in unflatten(flat, self._record.shapes).items()}

    def _frame(self, columns: Iterable[tuple[str, Any]], library: str | None = None, zone: Any = None) -> Any:
        return frame(columns, library or self._record.labels.library, zone)

    def _key_columns(self, members: NDArray) -> list[tuple[str, Any]]:
        """For a table whose rows belong to these of our series."""
        if not self._is_batch:
            return []
        by, keys = self._record.labels.names, self._record.labels.keys
        parts = [keys] if len(by) == 1 else [np.array([key[i] for key in keys], object) for i in range(len(by))]
        return [(name, part[members]) for name, part in zip(by, parts, strict=True)]

    def _members_for(self, table: Table, count: int) -> tuple[NDArray, NDArray]:
        """Pairs of one of our series and a row of a new table: its own series if it names one, and else all."""
        labels, members = self._record.labels, len(self._series)
        if not self._is_batch or not any(map(table.has, labels.names)):
            return np.repeat(np.arange(members), count), np.tile(np.arange(count), members)
        keys, positions = table.keys(labels.names), self._record.positions
        for row, key in ((row, key) for row, key in enumerate(keys) if key not in positions):
            raise DataError(f"In row {row}, counted from 0, the series is {key!r}, which was not fitted.")
        return np.array([positions[key] for key in keys], int), np.arange(count)
