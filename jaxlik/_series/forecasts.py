"""The steps after the end of some series, with intervals that allow for the error of the estimates."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch, Column, chunks
from jaxlik._inference.delta import critical_values
from jaxlik._series import recursion
from jaxlik._series.recursion import OfSeries, Recursion, even_column, rows_of, space_of
from jaxlik._solver.members import joined, take

_ROWS_AT_ONCE = 2**22
_NO_CHANGE = 1e-6  # in a forecast, as a share of its standard deviation


class Nearby(NamedTuple):
    """The `Neighbours` of each series' estimates."""

    points: NDArray
    states: NDArray  # the `moving_rows` of the final state at each
    is_open: NDArray
    scale: NDArray  # its degrees of freedom, and the factor that takes the bias out of its square


class Origin(NamedTuple):
    """Where forecasts start, for each of some series. One without a fit has NaN."""

    points: NDArray
    states: NDArray
    nearby: Nearby | None  # None takes the estimates for the truth
    row_shape: tuple[int, ...]

    def take(self, series: NDArray) -> "Origin":
        points, states, nearby = take(self[:3], series)
        return Origin(points, states, nearby, self.row_shape)


@dataclasses.dataclass(frozen=True)
class Future:
    model: Recursion
    origin: Origin
    regressors: Sequence[NDArray]  # each with shape (series, steps)
    horizon: int

    def forecast(self, level: float, paths: int, seed: int) -> dict[str, NDArray]:
        """The columns, each with shape (series, steps, ...)."""
        members = paths if self.model.forecasts_by == "simulation" else 2 * self.origin.points.shape[1] + 1
        size = members * max(self.horizon, self.origin.states[0].size * (members != paths))
        runs = chunks(np.full(len(self.origin.points), size), _ROWS_AT_ONCE)
        with np.errstate(all="ignore"):
            return joined([(some, self._take(some)._forecast(level, paths, seed)) for some in runs])

    def _take(self, series: NDArray) -> "Future":
        return Future(self.model, self.origin.take(series), [x[series] for x in self.regressors], self.horizon)

    def _at(self, neighbours: slice) -> "Future":
        """The future with these neighbours of each series as series of their own."""
        assert self.origin.nearby
        points, moved = (field[:, neighbours] for field in self.origin.nearby[:2])
        states = np.repeat(self.origin.states[:, None], points.shape[1], axis=1)
        states[:, :, : moved.shape[2]] = moved
        states = states.reshape(-1, *states.shape[2:])
        origin = Origin(points.reshape(-1, points.shape[2]), states, None, self.origin.row_shape)
        return Future(self.model, origin, [x.repeat(points.shape[1], axis=0) for x in self.regressors], self.horizon)

    @property
    def _params(self) -> dict[str, NDArray]:
        return space_of(self.model).natural(self.origin.points)

    def _run(self, function: OfSeries, values: NDArray | None = None) -> NDArray:
        """Continues each series with equally many lines of values; by default with one of NaN."""
        series = own = np.arange(len(self.origin.points))
        if values is None:
            values, own = np.full((1, self.horizon, *self.origin.row_shape), np.nan), 0 * series
        else:
            series, own = series.repeat(len(values) // len(series)), np.arange(len(values))
        state = Column("state", np.ascontiguousarray(self.origin.states), series, np.dtype(float), along_rows=False)
        others = (even_column(f"x{i}", column, series) for i, column in enumerate(self.regressors))
        batch = Batch((state, even_column("y", values, own), *others), np.full(len(series), self.horizon))
        found = rows_of(function, self.model, batch, self.origin.points[series]).values
        return found.reshape(len(series), self.horizon, *found.shape[1:])

    def _moments(self) -> tuple[NDArray, NDArray]:
        """Where the variance needs a simulation, this one is that of the linearised model."""
        mean, variance = np.moveaxis(self._run(recursion.moments_ahead), -1, 0)
        if self.model.forecasts_by in ("impulse", "simulation"):
            shock = np.sqrt(variance[:, :1]) * (np.arange(self.horizon) == 0)
            path = self._run(recursion.path_ahead, self.model.as_noise(shock, mean))
            variance = np.cumsum((path - mean) ** 2, axis=1)
        return mean, variance

    def _forecast(self, level: float, paths: int, seed: int) -> dict[str, NDArray]:
        from scipy.special import ndtr

        (mean, variance), nearby, model = self._moments(), self.origin.nearby, self.model
        centre, shift, error, df, factor = self, 0 * mean, 0 * mean, np.full(len(mean), np.inf), np.ones(len(mean))
        if nearby:
            centre, (df, factor) = self._at(slice(1)), nearby.scale.T
            shift, error, variance, determined = self._doubts(mean, variance)
            mean = np.where(determined, mean, np.nan)
        df, factor = (values.reshape(-1, *[1] * (mean.ndim - 1)) for values in (df, factor))
        # The interval is that of known parameters, at a level that is raised as a t interval's is.
        score = critical_values(level, df) * np.sqrt(factor)
        if model.forecasts_by == "state":
            tail = ndtr(-score * np.sqrt(1 + error / variance))
            params = {name: value[:, None] for name, value in self._params.items()}
            states = np.moveaxis(self._run(recursion.states_ahead), -1, 0)
            lower, upper = model.quantile_given(np.array([tail, 1 - tail]), params, states)
            variance = variance + error
        elif model.forecasts_by == "simulation":
            variance, lower, upper = centre._simulated(paths, seed, ndtr(-score), np.sqrt(error), mean + shift)
        else:
            variance = variance + error + shift**2
            reach = -np.reshape(model.standard_quantile(ndtr(-score).ravel(), self._params), score.shape)
            lower, upper = mean - reach * np.sqrt(variance), mean + reach * np.sqrt(variance)
        found = {"mean": mean, "sd": np.sqrt(factor * variance), "lower": lower, "upper": upper}
        return {name: np.where(np.isnan(mean), np.nan, values) for name, values in found.items()}

    def _doubts(self, mean: NDArray, variance: NDArray) -> tuple[NDArray, ...]:
        """How far the mean at the centre lies from this one; the variance that the parameters' errors add; the
        variance at the centre; and whether the data determine the forecast at all.
        """
        assert self.origin.nearby
        means, variances = (x.reshape(len(mean), -1, *mean.shape[1:]) for x in self._at(slice(None))._moments())
        is_open = (self.origin.nearby.is_open > 0).reshape(len(mean), -1, *[1] * (mean.ndim - 1))
        ahead, behind = np.split(np.nan_to_num(means[:, 1:] - means[:, :1], posinf=0, neginf=0), 2, axis=1)
        moves = (ahead**2 + behind**2) / 2
        growth = np.add(*np.split(np.nan_to_num(variances[:, 1:] / variances[:, :1] - 1, posinf=0), 2, axis=1)) / 2
        growth = np.nan_to_num(variances[:, 0] * np.where(is_open, 0, growth).sum(axis=1).clip(min=0), posinf=0)
        determined = ~(is_open & (moves > _NO_CHANGE**2 * variance[:, None])).any(axis=1)
        return means[:, 0] - mean, np.where(is_open, 0, moves).sum(axis=1) + growth, variances[:, 0], determined

    def _simulated(self, paths: int, seed: int, tails: NDArray, errors: NDArray, means: NDArray) -> NDArray:
        """The variance and two quantiles. Each path gets a further error of this size, a factor if y is positive."""
        params, shape = self._params, (paths, self.horizon)
        each = ({name: values[one] for name, values in params.items()} for one in range(len(tails)))
        noise = np.concatenate([self.model.noise(np.random.default_rng([seed, 1]), p, shape) for p in each])
        found = self._run(recursion.path_ahead, noise)
        found = np.ascontiguousarray(found.reshape(len(tails), paths, -1).swapaxes(1, 2))
        if errors.any():
            shifts = errors[..., None] * np.random.default_rng([seed, 2]).standard_normal(paths)
            if self.model.support():
                shifts = found * np.expm1(np.sign(shifts) * np.log1p(abs(shifts / means[..., None])))
            found += shifts
        found.sort(axis=2)
        places = np.stack([tails, 1 - tails], axis=-1) * (paths - 1)
        below, above = (np.take_along_axis(found, np.nan_to_num(f(places)).astype(int), 2) for f in (np.floor, np.ceil))
        return np.array([found.var(axis=2), *np.moveaxis(below + places % 1 * (above - below), 2, 0)])
