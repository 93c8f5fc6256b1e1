"""The results of the time-series models, and their comparison."""

import functools
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.alignment import check_aligned
from jaxlik._data.tables import Table, is_table
from jaxlik._errors import DataError, InputError, check_count
from jaxlik._inference.delta import normal_quantile, normal_scores
from jaxlik._results.choice import Comparison
from jaxlik._results.fit import Result
from jaxlik._series import dates, recursion
from jaxlik._series.description import SeriesDescription
from jaxlik._series.forecasts import Future
from jaxlik._series.recursion import OfSeries, Recursion

_MOST_FORECAST_ROWS = 10**8


def _check_size(horizon: int, series: int, paths: int, model: Recursion) -> None:
    if horizon * series > _MOST_FORECAST_ROWS:
        remedy = "Forecast less at a time."
        raise InputError(f"horizon={horizon:,} for {series:,} series makes over {_MOST_FORECAST_ROWS:,} rows. {remedy}")
    if model.forecasts_by == "simulation" and horizon * paths > _MOST_FORECAST_ROWS:
        size = f"horizon={horizon:,} times paths={paths:,} is over {_MOST_FORECAST_ROWS:,}"
        raise InputError(f"The intervals of {model} are simulated, and {size}. Lower either.")


class SeriesResult(Result, of=SeriesDescription):
    @property
    def _about(self) -> SeriesDescription:
        return cast(SeriesDescription, self.view.description)

    def _rows(self, function: OfSeries, *shape: int) -> list[NDArray]:
        """A function's rows for each series, or NaN of this shape for one without a fit."""
        record = self.view._record.live("This")
        (places, peak), batch = record.peak(self.view.series), record.engine.batch
        rows = [np.full((length, *shape), np.nan) for length in batch.lengths[self.view.series]]
        if len(places):
            found = recursion.rows_of(function, self._about.recursion, batch.take(peak.series), peak.maxima.point)
            for place, values in zip(places, found.split(), strict=True):
                rows[place] = values
        return rows

    def _observed(self) -> list[NDArray]:
        """Each series' values."""
        return (batch := self.view.batch).split(batch["y"])

    def _moments(self) -> list[NDArray]:
        """Each series' means and variances, on a last axis."""
        return self._rows(recursion.moments, *self.view.batch.columns[0].values.shape[1:], 2)

    def fitted(self) -> Any:
        """Each row's mean given the rows before it, gaps included. It is NaN while a diffuse start lasts."""
        return self.view.by_series([moments[..., 0] for moments in self._moments()])

    def volatility(self) -> Any:
        """Each row's standard deviation given the rows before it."""
        return self.view.by_series([np.sqrt(moments[..., 1]) for moments in self._moments()])

    def residuals(self, kind: str = "response", seed: int = 0) -> Any:
        """Each value minus `fitted()`. A gap has NaN.

        Args:
            kind: With `"standardised"`, it is divided by `volatility()`. A `"quantile"` residual is standard normal
                under any family of errors.
            seed: For the quantile residuals of counts, which are randomised.
        """
        if kind not in ("response", "standardised", "standardized", "quantile"):
            raise InputError(f"kind={kind!r} must be 'response', 'standardised' or 'quantile'.")
        if kind == "quantile":
            return self.view.by_series(self._normal_scores(seed))
        pairs = zip(self._observed(), self._moments(), strict=True)
        residuals = [(y - m[..., 0]) / (1 if kind == "response" else np.sqrt(m[..., 1])) for y, m in pairs]
        return self.view.by_series(residuals)

    def _normal_scores(self, seed: int) -> list[NDArray]:
        random, is_discrete = np.random.default_rng([seed, 1]), self._about.measure == "discrete"
        shape = (2,) if is_discrete else self.view.batch.columns[0].values.shape[1:]
        scores = []
        with np.errstate(all="ignore"):
            for tails in self._rows(recursion.tails, *shape, 2):
                if is_discrete:  # a count is spread over its range
                    share = random.uniform(1e-300, 1, (len(tails), 1))
                    tails = np.logaddexp(np.log(share) + tails[:, 0], np.log1p(-share) + tails[:, 1])
                scores.append(normal_scores(tails[..., 0], tails[..., 1]))
        return scores

    def state_probabilities(self, smoothed: bool = True) -> Any:
        """The probability of each state of a hidden Markov model, with shape (rows, states).

        It is conditional on the whole series, or with `smoothed=False` on the rows up to each one.
        """
        return self.view.by_series(self._about.recursion.state_probabilities(self._rows, smoothed))

    def forecast(
        self,
        horizon: int,
        future: object = None,
        level: float = 0.95,
        paths: int = 4000,
        seed: int = 0,
        plug_in: bool = False,
    ) -> Any:
        """A long table of the steps after each series' last observation: `mean`, `sd`, `lower` and `upper`.

        Args:
            horizon: The number of steps.
            future: For a model with regressors, a table of their values. Its rows are matched by the `by` and
                `order` columns that it has. Without the first it serves all series, and without the second it has
                one row for each step, in order.
            level: The probability that each interval covers.
            paths: How many futures to simulate where the intervals have no closed form.
            seed: For that simulation.
            plug_in: Whether to take the estimates for the truth, which makes the intervals too narrow.
        """
        members, columns = self._forecast(horizon, future, level, paths, seed, plug_in)
        return self._forecast_frame(self.view.key_columns(members) + columns)

    def _forecast_frame(self, columns: list[tuple[str, NDArray]]) -> Any:
        time, period = self._about.time, self._about.period
        return self.view.frame(columns, zone=(time, period.zone) if period and period.zone else None)

    def _forecast(
        self,
        horizon: int,
        future: object,
        level: float,
        paths: int = 4000,
        seed: int = 0,
        plug_in: bool = False,
        wanted: NDArray | bool = True,
        exact: bool = False,
    ) -> tuple[NDArray, list[tuple[str, NDArray]]]:
        """Series that are not `wanted` get NaN. For `exact`, see `SeriesDescription.origin`."""
        normal_quantile(level)
        about, series, horizon = self._about, self.view.series, check_count(horizon, "horizon", 1)
        _check_size(horizon, len(series), check_count(paths, "paths", 2), about.recursion)
        chosen = np.flatnonzero(np.broadcast_to(wanted, len(series)))
        origin = about.origin(self.view.take(chosen), plug_in or exact, exact)
        regressors, usable = self._future(future, horizon, chosen), np.flatnonzero(~np.isnan(origin.points[:, 0]))
        shape = len(series), horizon, *origin.row_shape
        columns = {name: np.full(shape, np.nan) for name in ("mean", "sd", "lower", "upper")}
        if len(usable):
            ahead = Future(about.recursion, origin.take(usable), [x[usable] for x in regressors], horizon)
            for name, values in ahead.forecast(level, 2 if exact else paths, check_count(seed, "seed", 0)).items():
                columns[name][chosen[usable]] = values
        if exact:
            columns |= {"sd": 0 * columns["mean"], "lower": columns["mean"], "upper": columns["mean"]}
        members, steps, *variables = (index.ravel() for index in np.indices(shape))
        labels = [("step", steps + 1), *(("variable", index) for index in variables)]
        if about.period and about.last_times is not None:
            times = about.period.after(about.last_times[series][members], steps + 1)
            labels.insert(1, (about.time, about.period.in_utc(times)))
        return members, labels + [(name, values.ravel()) for name, values in columns.items()]

    def _future(self, future: object, horizon: int, chosen: NDArray) -> list[NDArray]:
        """Each regressor, with shape (chosen series, steps)."""
        about, count = self._about, len(self.view.series)
        names = about.recursion.regressors
        if bool(names) != (future is not None) or not (future is None or is_table(future)):
            remedy = "Give level= by name."
            raise DataError(f"future= is a table of the regressors, of which this model has {list(names)}. {remedy}")
        if not names:
            return []
        check_aligned({"future=": future})
        table = Table(future if about.time in Table(future).names else dates.with_named_index(future, about.time)[0])
        members, rows = self._own_rows(table)
        times = dates.future_times(table, about.time, about.period)
        if times is not None and about.period and about.last_times is not None:
            steps = about.period.between(about.last_times[self.view.series][members], times[rows]) - 1
            steps = np.where(abs(steps - np.round(steps)) < 1e-6, np.round(steps), -1).astype(int)
        else:
            order = np.lexsort([rows if times is None else times[rows], members])
            members, rows = members[order], rows[order]
            steps = np.arange(len(rows)) - np.searchsorted(members, members)
            if np.any(np.bincount(members, minlength=count)[chosen] != horizon):
                raise DataError(f"future= must have {horizon} rows for each series, one for each step.")
        within = (steps >= 0) & (steps < horizon)
        cells, places = members[within] * horizon + steps[within], np.zeros(count * horizon, int)
        counts = np.bincount(cells, minlength=count * horizon).reshape(count, horizon)[chosen]
        is_fitted = ~np.isnan(self.view.column("limit")[chosen, :1])
        for member, step in np.argwhere((counts != 1) & is_fitted)[:1]:
            assert about.period and about.last_times is not None  # without them, the rows were counted above
            one = self.view.series[chosen[member]]
            time = about.period.after(about.last_times[[one]], step + 1)[0]
            key = f" of the series {self.view._record.labels.keys[one]!r}" * self.view.is_batch
            found = counts[member, step]
            raise DataError(f"future= has {found} rows for {time}, which is step {step + 1}{key}. It needs one.")
        places[cells] = rows[within]
        return [table.numbers(name, "a regressor")[places.reshape(count, horizon)[chosen]] for name in names]

    def _own_rows(self, table: Table) -> tuple[NDArray, NDArray]:
        """As in `View.query`, but one fit out of a batch takes only its own rows of a table that names the series."""
        labels = self.view._record.labels
        if self.view.is_batch or len(labels.keys) == 1 or not all(map(table.has, labels.names)):
            return self.view.query(table.native, 0.95)[1:3]
        rows = np.flatnonzero([key == labels.keys[self.view._where] for key in table.keys(labels.names)])
        return 0 * rows, rows


class Selection(Comparison):
    """A comparison of time-series models. One that fits a series exactly has no maximum, and still beats any other."""

    @functools.cached_property
    def _exact(self) -> NDArray:
        """Which fits are exact, with shape (models, series)."""
        exact = np.zeros(self._ranked.shape, bool)
        for flags, ranked, fit in zip(exact, self._ranked, self.fits.values(), strict=True):
            if len(doubtful := np.flatnonzero(~ranked)):
                points = [fit.view.description.exact_points(part) for part in fit.view.take(doubtful).parts()]
                flags[doubtful] = ~np.isnan(np.concatenate(points)[:, 0])
        return exact

    def _values(self, criterion: str) -> NDArray:
        """Among exact fits, only the penalty for their size tells."""
        penalties = np.where(self._exact, 2.0 * self._column("k"), np.nan)
        return np.where(self._exact.any(axis=0), penalties, super()._values(criterion))

    def forecast(self, horizon: int, future: object = None, level: float = 0.95, **options: Any) -> Any:
        """Each series' forecast by its best model, whose name is in the column `model`."""
        best, table = np.atleast_1d(np.array(self.best, object)), dict[str, NDArray]()
        exact, first = np.asarray(self._exact.any(axis=0)), next(iter(self.fits))
        for name, is_exact in dict.fromkeys(zip(best, exact.tolist(), strict=True)):
            fit = self.fits[first if name is None else name]
            wanted = (best == name) & (exact == is_exact)
            usable = wanted & (name is not None)
            members, columns = fit._forecast(horizon, future, level, wanted=usable, exact=is_exact, **options)
            table = {key: np.where(wanted[members], values, table.get(key, values)) for key, values in columns}
        return fit._forecast_frame([*fit.view.key_columns(members), *table.items(), ("model", best[members])])
