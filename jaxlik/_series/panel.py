"""The `Model` of a recursion, which reads series in time order and sets aside those that it cannot fit."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch, Column, starts_of
from jaxlik._data.missing import Missing, clean
from jaxlik._data.periods import Period
from jaxlik._data.read import Request
from jaxlik._data.tables import Grouped, Labels, names_in
from jaxlik._errors import DataError
from jaxlik._model import Model
from jaxlik._problem.definition import Bound
from jaxlik._results.record import Record
from jaxlik._results.stored import Packed, concatenated
from jaxlik._series import dates
from jaxlik._series.description import SeriesAbout, restored
from jaxlik._series.recursion import Recursion, model_of
from jaxlik._series.results import SeriesFit, SeriesFits
from jaxlik._status import Status

_TIME = "time="


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class SeriesModel(Model):
    recursion: Recursion
    skipped: Sequence[int] = ()  # the series for which a search has chosen other differences
    _results = SeriesFit, SeriesFits
    _watched = ("recursion",)

    def __repr__(self) -> str:
        return f"Model({self.recursion})"

    def _binds_in_parts(self) -> bool:
        return not self.skipped

    def _column_names(self, available: list[Any]) -> list[Any]:
        return ["y", *self.recursion.regressors]

    def _restored(self, parts: list[Packed]) -> Record:
        if len({part.header["model"]["period"] for part in parts}) > 1:  # then the whole has no period
            for header, arrays in parts:
                header["model"]["period"] = None
                arrays.pop("last_times", None)
        return restored(concatenated(parts))

    def _bind(self, request: Request) -> Bound:
        definition, regressors = model_of(self.recursion)._definition, self.recursion.regressors
        was_table, request = request.is_table, dates.dated(request, definition.arguments)
        if was_table:
            given = dict(request.columns or {})
            columns = {f"x{i}": given.pop(name, name) for i, name in enumerate(regressors)} | given
            request = request._replace(columns=columns)
        grouped = definition.arguments.read(request)
        if any(isinstance(column.values, jax.core.Tracer) for column in grouped.batch.columns):
            return Bound(definition, grouped)
        if not was_table:
            grouped = grouped._replace(labels=Labels(np.arange(len(grouped.batch))))
        if grouped.tie:
            raise DataError(
                f"Several rows have {grouped.tie}. A series needs one row for each time: add them up, or extend by=."
            )
        period = grouped.period or self._period(grouped, request)
        period = period and Period(*period[:2], *grouped.zone)
        batch = grouped.batch.mapped(lambda column: dataclasses.replace(column, dtype=np.dtype(float)))
        first = batch.columns[0]
        if not first.along_rows or any(not column.along_rows and not column.shared for column in batch.columns):
            raise DataError("y and each regressor must have one value for each time.")
        if first.values.ndim > 1 and not self.recursion.is_multivariate:
            remedy = "Flatten it" if request.many else "For several series use fit_many, or many=True in a search"
            raise DataError(
                f"Each row of y has shape {first.values.shape[1:]}, but {self.recursion} takes one number. {remedy}."
            )
        batch = batch.mapped(lambda column: column if column.along_rows else column.as_rows())
        if regressors and np.isnan(holes := sum(batch.flat(c) for c in batch.columns[1 : 1 + len(regressors)])).any():
            batch = batch.with_flat("y", np.where(np.isnan(holes), np.nan, batch.flat(first)))
        before, times = batch, grouped.times if period else None
        batch, missing, times = _trimmed(batch, times)
        definition = model_of(_specialised(self.recursion, batch))._definition
        faults = _faults(self.recursion, before, definition.space.degrees_of_freedom(definition.space.pinned))
        faults |= dict.fromkeys(self.skipped, (Status.NO_DATA, "Not fitted: this series takes other differences."))
        grouped = grouped._replace(
            batch=batch,
            missing=missing,
            faults={series: text for series, (_, text) in faults.items()},
            statuses={series: status for series, (status, _) in faults.items()},
        )
        name = names[0] if len(names := names_in(request.order)) == 1 else dates.TIME
        source = (request.columns or {}).get("y")
        about = SeriesAbout(self.recursion, period, name, times, response=source if isinstance(source, str) else "y")
        return Bound(definition, grouped, about)

    def _period(self, grouped: Grouped, request: Request) -> Period | None:
        if grouped.times is None:
            return None
        follows = np.ones(max(len(grouped.times) - 1, 0), bool)
        starts = grouped.batch.columns[0].starts
        follows[starts[starts > 0] - 1] = False
        period = Period.found_in(grouped.times, follows)
        if period is None and follows.any() and self.recursion.period > 1:
            raise DataError(
                f"The times in {request.order!r} are unevenly spaced, so the seasons of {self.recursion} would slip. "
                "Give their period with every=, such as 'M' or 1, and absent ones become gaps."
            )
        return period


def _trimmed(batch: Batch, times: NDArray | None) -> tuple[Batch, Missing, NDArray | None]:
    """Without absent rows at either end; and the time of each series' last row."""
    first = batch.columns[0]
    if first.values.ndim == 1 and (times is None or not len(times)):
        return *clean(batch, False, True, ("y",)), None
    # A row is absent only if all of its variables are.
    absent = np.isnan(first.values).all(axis=tuple(range(1, first.values.ndim)))
    places = np.where(absent, np.nan, np.arange(len(absent)))
    batch, missing = clean(batch.plus(Column(_TIME, places, first.starts, first.dtype, True)), False, True, (_TIME,))
    ends = batch.columns[-1]
    last = np.where(batch.lengths > 0, np.append(ends.values, 0)[ends.starts + batch.lengths - 1], 0).astype(int)
    return batch.minus(_TIME), missing, None if times is None or not len(times) else times[last]


def _specialised(recursion: Recursion, batch: Batch) -> Recursion:
    """The cheapest form of the filter that is exact for all of these series."""
    holes = np.flatnonzero(np.isnan(y := batch.flat(batch.columns[0])).any(axis=tuple(range(1, y.ndim))))
    firsts = starts_of(batch.lengths)
    early = np.any(holes - firsts[np.searchsorted(firsts, holes, "right") - 1] < recursion.lost)
    return dataclasses.replace(
        recursion, gaps=bool(len(holes)), early_gaps=bool(early) or recursion.kind == "state_space"
    )


def _faults(recursion: Recursion, batch: Batch, size: int) -> dict[int, tuple[Status, str]]:
    """Later findings replace earlier ones."""
    y = batch.flat(batch.columns[0])
    rows, firsts, faults = y.reshape(len(y), int(np.prod(y.shape[1:]))), starts_of(batch.lengths), {}
    filled = np.flatnonzero(batch.lengths)
    spans: NDArray = (
        np.fmax.reduceat(rows, firsts[filled]) - np.fmin.reduceat(rows, firsts[filled]) if len(filled) else rows
    )
    support: Any = recursion.support()
    for series in filled[(spans == 0).all(axis=1)].tolist() if not (support and support.discrete) else ():
        faults[series] = (
            Status.UNBOUNDED,
            "The series is constant, so its variance is 0 and the likelihood has no maximum.",
        )
    bad = np.flatnonzero(
        (np.isinf(rows) | (False if support is None else ~support.contains(rows) & (rows == rows))).any(axis=1)
    )
    for position in bad[::-1]:
        series = int(np.searchsorted(firsts, position, "right") - 1)
        text = f"In row {position - firsts[series]} of the series, y is {y[position]}, "
        text += f"but {recursion} takes {support or 'finite numbers'}."
        faults[series] = Status.BAD_START, text
    counts, needed = batch.sums((rows == rows).any(axis=1)), recursion.lost + max(size + 1, recursion.period + 1)
    for series in np.flatnonzero(counts < needed).tolist():
        faults[series] = (
            Status.NO_DATA,
            f"The series has {counts[series]} observations, and {recursion} needs at least {needed}.",
        )
    return faults
