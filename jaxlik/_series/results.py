"""The results of the time-series models."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.numbers import numbers
from jaxlik._data.tables import Table, is_table
from jaxlik._errors import DataError, InputError, check_count
from jaxlik._results.fit import Fit, Fits, Result
from jaxlik._results.intervals import normal_quantile
from jaxlik._series import hmm, recursion, running

_MOST_FORECAST_ROWS = 10**8


class _OfSeries(Result):
    def _rows(self, function: Any, *shape: int) -> list[NDArray]:
        """A function's rows for each series, or NaN of this shape for one without a fit."""
        record = self._record.live("This")
        (places, peak), batch = record.peak(self._series), record.engine.batch
        rows = [np.full((length, *shape), np.nan) for length in batch.lengths[self._series]]
        if len(places):
            found = running.rows_of(
                function, record.about.recursion, batch.take(peak.series), peak.findings.outcome.point
            )
            for place, values in zip(places, found.split(), strict=True):
                rows[place] = values
        return rows

    def _observed(self) -> list[NDArray]:
        """Each series' values."""
        batch = self._record.live("This").engine.batch.take(self._series)
        return np.split(batch.flat(batch.columns[0]), np.cumsum(batch.lengths))[:-1]

    def _moments(self) -> list[NDArray]:
        """Each series' means and variances, on a last axis."""
        return self._rows(recursion.moments, *self._record.live("This").engine.batch.columns[0].values.shape[1:], 2)

    def fitted(self) -> Any:
        """Each row's mean given the rows before it, gaps included. It is NaN while a diffuse start lasts."""
        return self._by_series([moments[..., 0] for moments in self._moments()])

    def volatility(self) -> Any:
        """Each row's standard deviation given the rows before it."""
        return self._by_series([np.sqrt(moments[..., 1]) for moments in self._moments()])

    def residuals(self, kind: str = "response") -> Any:
        """Each value minus `fitted()`. With `"standardised"`, it is divided by `volatility()`. A gap has NaN."""
        if kind not in ("response", "standardised", "standardized"):
            raise InputError(f"kind={kind!r} must be 'response' or 'standardised'.")
        pairs = zip(self._observed(), self._moments(), strict=True)
        return self._by_series([(y - m[..., 0]) / (1 if kind == "response" else np.sqrt(m[..., 1])) for y, m in pairs])

    def state_probabilities(self, smoothed: bool = True) -> Any:
        """The probability of each state of a hidden Markov model, with shape (rows, states).

        It is conditional on the whole series, or with `smoothed=False` on the rows up to each one.
        """
        model = self._record.about.recursion
        if not isinstance(model, hmm.Hmm):
            raise InputError(f"Only a hidden Markov model has state probabilities, not {model}.")
        shares = self._rows(hmm.filtered, model.states)
        if smoothed:
            shares = [a * b[::-1] for a, b in zip(shares, self._rows(hmm.from_the_end, model.states), strict=True)]
        return self._by_series([part / part.sum(axis=1, keepdims=True) for part in shares])

    def forecast(self, horizon: int, future: Any = None, level: float = 0.95, paths: int = 4000, seed: int = 0) -> Any:
        """A long table of the steps after each series' last observation: `mean`, `sd`, `lower` and `upper`.

        Args:
            horizon: The number of steps.
            future: For a model with regressors, a table of their values with a row for each step, in order. It
                serves all series, unless it has the `by` columns.
            level: The probability that each interval covers.
            paths: How many futures to simulate where the intervals have no closed form.
            seed: For that simulation.
        """
        members, columns = self._forecast(horizon, future, level, paths, seed)
        return self._frame(self._key_columns(members) + columns)

    def _forecast(
        self, horizon: int, future: Any, level: float, paths: int = 4000, seed: int = 0, wanted: Any = True
    ) -> tuple[NDArray, list[tuple[str, NDArray]]]:
        normal_quantile(level)
        about, series, horizon = self._record.about, self._series, check_count(horizon, "horizon", 1)
        if horizon * max(len(series), check_count(paths, "paths", 2)) > _MOST_FORECAST_ROWS:
            raise InputError(f"horizon={horizon} makes over {_MOST_FORECAST_ROWS:,} rows. Forecast less at a time.")
        points, states, row_shape = about.origin(self._record, series)
        regressors, usable = self._future(future, horizon), np.flatnonzero(~np.isnan(points[:, 0]) & wanted)
        columns = {
            name: np.full((len(series), horizon, *row_shape), np.nan) for name in ("mean", "sd", "lower", "upper")
        }
        if len(usable):
            blank = np.full((horizon, *row_shape), np.nan)
            ahead = running.Future(
                about.recursion, points[usable], states[usable], blank, [x[usable] for x in regressors]
            )
            with np.errstate(invalid="ignore"):
                for name, values in ahead.forecast(level, paths, check_count(seed, "seed", 0)).items():
                    columns[name][usable] = values
        members, steps, *variables = (index.ravel() for index in np.indices(columns["mean"].shape))
        labels = [("step", steps + 1), *(("variable", index) for index in variables)]
        if about.last_times is not None:
            labels.insert(1, (about.time, about.period.after(about.last_times[series][members], steps + 1)))
        return members, labels + [(name, values.ravel()) for name, values in columns.items()]

    def _future(self, future: Any, horizon: int) -> list[NDArray]:
        names, count = getattr(self._record.about.recursion, "regressors", ()), len(self._series)
        if bool(names) != (future is not None) or not (future is None or is_table(future)):
            raise DataError(
                f"future= is a table of the regressors, of which this model has {list(names)}. Give level= by name."
            )
        if not names:
            return []
        table = Table(future)
        members, rows = self._members_for(table, table.length)
        if np.any(np.bincount(members, minlength=count) != horizon):
            raise DataError(f"future= must have {horizon} rows for each series, one for each step.")
        rows = rows[np.argsort(members, kind="stable")].reshape(count, horizon)
        return [numbers(table.column(name, "a regressor"), name).values[rows] for name in names]

    def _description(self) -> list[str]:
        return self._record.about.description()


class SeriesFit(_OfSeries, Fit):
    """The result of a time-series model's `fit`."""


class SeriesFits(_OfSeries, Fits):
    """The result of a time-series model's `fit_many`."""

    _one = SeriesFit
