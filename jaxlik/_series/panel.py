"""The `Model` of a recursion, which reads series in time order and sets aside those that it cannot fit."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch, starts_of
from jaxlik._data.dataset import Dataset, Fault, Labels
from jaxlik._data.read import Request
from jaxlik._data.tables import names_in
from jaxlik._data.times import Period
from jaxlik._errors import DataError
from jaxlik._model import Reader
from jaxlik._problem.problem import Problem
from jaxlik._series import dates
from jaxlik._series.description import SeriesDescription
from jaxlik._series.recursion import Recursion, model_of, space_of
from jaxlik._status import Status

_CONSTANT = "The series is constant, so its variance is 0 and the likelihood has no maximum."


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class SeriesModel(Reader):
    """The `Model` of a recursion. Its results have forecasts, fitted values, residuals and simulation."""

    recursion: Recursion
    skipped: Sequence[int] = ()  # the series for which a search has ruled this model out
    _watched = ("recursion",)

    def __repr__(self) -> str:
        return f"Model({self.recursion})"

    @property
    def binds_in_parts(self) -> bool:
        return not self.skipped

    def columns_read(self, available: list[str]) -> list[str]:
        return ["y", *self.recursion.regressors]

    def bind(self, request: Request) -> Problem:
        model, regressors = model_of(self.recursion), self.recursion.regressors
        was_table, request = request.is_table, dates.dated(request, model._definition.arguments)
        if was_table:
            given = dict(request.columns or {})
            columns = {f"x{i}": given.pop(name, name) for i, name in enumerate(regressors)}
            request = request._replace(columns=columns | given)
        dataset = request.read(self.recursion.arguments)
        if dataset.batch.is_traced:
            return model.problem(dataset)
        if not was_table:
            dataset = dataset._replace(labels=Labels(np.arange(len(dataset.batch))))
        if dataset.tie:
            remedy = "A series needs one row for each time: add them up, or extend by=."
            raise DataError(f"Several rows have {dataset.tie}. {remedy}")
        period = dataset.period or self._period(dataset, request)
        period = period and Period(*period[:2], *dataset.zone)
        batch = dataset.batch.mapped(lambda column: dataclasses.replace(column, dtype=np.dtype(float)))
        first = batch.columns[0]
        if not first.along_rows or any(not column.along_rows and not column.shared for column in batch.columns):
            raise DataError("y and each regressor must have one value for each time.")
        if first.values.ndim > 1 and not self.recursion.is_multivariate:
            remedy = "Flatten it" if request.many else "For several series use fit_many, or many=True in a search"
            shape = first.values.shape[1:]
            raise DataError(f"Each row of y has shape {shape}, but {self.recursion} takes one number. {remedy}.")
        batch = batch.mapped(lambda column: column if column.along_rows else column.as_rows())
        if regressors and np.isnan(holes := sum(batch.flat(c) for c in batch.columns[1 : 1 + len(regressors)])).any():
            batch = batch.with_flat("y", np.where(np.isnan(holes), np.nan, batch.flat(first)))
        space = space_of(self.recursion)
        faults = _faults(self.recursion, batch, space.degrees_of_freedom(space.pinned))
        faults |= dict.fromkeys(
            self.skipped, Fault("Not fitted: the search gave this series other differences or orders.", Status.NO_DATA)
        )
        dataset = dataset._replace(batch=batch, faults=faults).cleaned(independent=False, keep=True, response=("y",))
        name = names[0] if len(names := names_in(request.order)) == 1 else dates.TIME
        last_times = _last_times(dataset) if period else None
        description = SeriesDescription(self.recursion, period, name, last_times, response=dataset.response)
        return model_of(_specialised(self.recursion, dataset.batch)).problem(dataset, description)

    def _period(self, dataset: Dataset, request: Request) -> Period | None:
        if dataset.times is None:
            return None
        follows = np.ones(max(len(dataset.times) - 1, 0), bool)
        starts = dataset.batch.columns[0].starts
        follows[starts[starts > 0] - 1] = False
        period = Period.found_in(dataset.times, follows)
        if period is None and follows.any() and self.recursion.period > 1:
            raise DataError(
                f"The times in {request.order!r} are unevenly spaced, so the seasons of {self.recursion} would slip. "
                "Give their period with every=, such as 'M' or 1, and absent ones become gaps."
            )
        return period


def _last_times(dataset: Dataset) -> NDArray | None:
    """The time of each series' last observation. One without any gets the first time of all."""
    if dataset.times is None or not len(dataset.times):
        return None
    places, filled = np.zeros(len(dataset.batch), int), np.flatnonzero(dataset.batch.lengths)
    places[filled] = dataset.places(filled, dataset.batch.lengths[filled] - 1)
    return dataset.times[places]


def _specialised(recursion: Recursion, batch: Batch) -> Recursion:
    """The cheapest form of the filter that is exact for all of these series."""
    holes = np.flatnonzero(np.isnan(y := batch["y"]).any(axis=tuple(range(1, y.ndim))))
    firsts = starts_of(batch.lengths)
    early = np.any(holes - firsts[np.searchsorted(firsts, holes, "right") - 1] < recursion.lost)
    return dataclasses.replace(recursion, gaps=bool(len(holes)), early_gaps=bool(early))


def _faults(recursion: Recursion, batch: Batch, size: int) -> dict[int, Fault]:
    """Why each series cannot be fitted. Of several faults, the last that is found stands."""
    y = batch["y"]
    rows, firsts, faults = y.reshape(len(y), int(np.prod(y.shape[1:]))), starts_of(batch.lengths), {}
    filled = np.flatnonzero(batch.lengths)
    starts = firsts[filled]
    spans: NDArray = np.fmax.reduceat(rows, starts) - np.fmin.reduceat(rows, starts) if len(filled) else rows
    support = recursion.support()
    for series in filled[(spans == 0).all(axis=1)].tolist() if not (support and support.discrete) else ():
        faults[series] = Fault(_CONSTANT, Status.UNBOUNDED)
    outside = False if support is None else ~support.contains(rows) & (rows == rows)
    for position in np.flatnonzero((np.isinf(rows) | outside).any(axis=1))[::-1]:
        series = int(np.searchsorted(firsts, position, "right") - 1)
        text = f"In row {position - firsts[series]} of the series, y is {y[position]}, "
        text += f"but {recursion} takes {support or 'finite numbers'}."
        faults[series] = Fault(text, Status.BAD_START)
    counts, needed = batch.sums((rows == rows).any(axis=1)), recursion.lost + max(size + 1, recursion.period + 1)
    for series in np.flatnonzero(counts < needed).tolist():
        text = f"The series has {counts[series]} observations, and {recursion} needs at least {needed}."
        faults[series] = Fault(text, Status.NO_DATA)
    return faults
