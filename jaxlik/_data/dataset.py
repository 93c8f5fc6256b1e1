"""The data of a call once they are read: the numbers, and all that is known about them."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch, starts_of
from jaxlik._data.missing import Missing, clean
from jaxlik._data.times import Period
from jaxlik._status import Status

_ROWS_AT_ONCE = 2**20

type Check = tuple[NDArray, Callable[[int], str]]
"""Which rows fail, and a function that says what is wrong with the row at a position."""


class Labels(NamedTuple):
    """How the series are called, and in which library's tables results belong."""

    keys: NDArray
    names: tuple[str, ...] = ("series",)
    library: str | None = None


class Fault(NamedTuple):
    """Why a series cannot be fitted. Without a status it is bad input, which `fit` raises as a `DataError`."""

    message: str
    status: Status | None = None


class Dataset(NamedTuple):
    """A `batch` with the labels of its series, and what became of their rows."""

    batch: Batch
    labels: Labels
    tie: str = ""  # describes two rows that `order` could not tell apart
    table_rows: NDArray | slice | None = None  # takes a table's rows to the order of the series, with -1 in a gap
    table_starts: NDArray | None = None  # where each series begins in that order
    first_row: int = 0  # of a piece of a stream
    times: NDArray | None = None  # in that order too, if one column orders the rows
    period: Period | None = None
    zone: tuple[str | None, bool] = (None, False)  # that of the times, and whether they are on its clock or in UTC
    response: str = "y"  # its name in the table
    levels: tuple[Hashable, ...] = ()  # of a response of categories
    missing: Missing | None = None  # once the data are cleaned
    faults: Mapping[int, Fault] = {}  # by series
    quasi: NDArray | None = None  # the series whose terms are only a quasi-likelihood, and give no criteria

    def take(self, series: NDArray) -> "Dataset":
        """What a fit needs of these series, which are in increasing order, with their own data alone."""
        kept = np.intersect1d(series, list(self.faults), assume_unique=True, return_indices=True)[1]
        batch, labels = self.batch.take(series).gathered(), self.labels._replace(keys=self.labels.keys[series])
        missing = self.missing and self.missing.take(series)
        faults = {place: self.faults[series[place]] for place in kept.tolist()}
        quasi = None if self.quasi is None else self.quasi[series]
        return Dataset(batch, labels, self.tie, missing=missing, faults=faults, quasi=quasi)

    def cleaned(
        self, independent: bool = True, keep: bool = False, response: Sequence[str] = (), left_out: int = 0
    ) -> "Dataset":
        """The data without their missing rows, as docs/data.md describes. `left_out` rows were gone before."""
        if self.missing:
            return self
        batch, missing = clean(self.batch, independent, keep, response)
        missing = dataclasses.replace(missing, dropped=missing.dropped + left_out) if left_out else missing
        return self._replace(batch=batch, missing=missing)

    def places(self, series: NDArray, rows: NDArray) -> NDArray:
        """Where some rows of some series stood when they were read: in `table_rows`, or else within their series."""
        rows = self.missing.original_rows(series, rows) if self.missing else rows
        return rows if self.table_starts is None else self.table_starts[series] + rows

    def checked(self, checks: Callable[[Batch], Iterable[Check]]) -> "Dataset":
        """The data with a fault for each series that has a row which fails. `checks` sees some series at a time."""
        faults = dict(self.faults)
        for series, some in self.batch.runs(_ROWS_AT_ONCE):
            with np.errstate(all="ignore"):
                failures = [(np.flatnonzero(failed), describe) for failed, describe in checks(some) if failed.any()]
            for bad, describe in failures:
                starts = starts_of(some.lengths)
                owner_of_bad = np.searchsorted(starts, bad, "right") - 1
                owners, firsts, counts = np.unique(owner_of_bad, return_index=True, return_counts=True)
                rows = self.places(series[owners], bad[firsts] - starts[owners])
                rows = self.first_row + (self.table_rows[rows] if isinstance(self.table_rows, np.ndarray) else rows)
                for one, position, row, count in zip(series[owners].tolist(), bad[firsts], rows, counts, strict=True):
                    text = f"In row {row}, counted from 0, {describe(position)}."
                    faults.setdefault(one, Fault(text + f" {count} rows fail so." * int(count > 1)))
        return self._replace(faults=faults)
