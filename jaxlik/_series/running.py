"""Runs a fitted recursion again, for what the likelihood alone does not give."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch, Column, chunks
from jaxlik._engine.engine import Engine, Rows
from jaxlik._series import hmm, recursion
from jaxlik._series.recursion import Recursion, compiled, model_of

_ROWS_AT_ONCE = 2**22


def engine_of(function: Any, model: Recursion, batch: Batch) -> Engine:
    return Engine(*compiled(function, model), batch, "auto", None)


def rows_of(function: Any, model: Recursion, batch: Batch, points: NDArray) -> Rows:
    return engine_of(function, model, batch).rows(np.arange(len(batch)), points)


def even_column(name: str, values: NDArray, members: NDArray) -> Column:
    """From an array of shape (series, rows, ...), for members that each read one of its series."""
    flat = np.ascontiguousarray(values, float).reshape(-1, *values.shape[2:])
    return Column(name, flat, members * values.shape[1], flat.dtype, along_rows=True)


def simulated(model: Recursion, batch: Batch, point: NDArray, replicates: int, random: np.random.Generator) -> NDArray:
    """New values for the one series of a batch. Its gaps stay."""
    y, params = batch.flat(batch.columns[0]), model_of(model)._definition.space.natural(point)
    if isinstance(model, hmm.Hmm):
        return np.where(np.isnan(y), np.nan, model.sample(random, params, (replicates, len(y))))
    noise = even_column("noise", model.noise(random, params, (replicates, *y.shape)), np.arange(replicates))
    copies = batch.take(np.zeros(replicates, int))
    found = rows_of(
        recursion.redrawn, model, Batch((noise, *copies.columns), copies.lengths), np.tile(point, (replicates, 1))
    )
    return found.values.reshape(replicates, *y.shape)


class Future:
    """The steps after the end of some series, from their points and their final states."""

    def __init__(
        self, model: Recursion, points: NDArray, states: NDArray, blank: NDArray, regressors: Sequence[NDArray]
    ) -> None:
        """`blank` is one series of NaN, and each regressor has shape (series, steps)."""
        self._model, self._points, self._states, self._blank, self._regressors = (
            model,
            points,
            states,
            blank,
            regressors,
        )
        self._params = model_of(model)._definition.space.natural(points)

    def _run(self, function: Any, series: NDArray, values: NDArray, own: NDArray) -> NDArray:
        """Member i continues `series[i]` with `values[own[i]]`."""
        state = Column("state", self._states, series, self._states.dtype, along_rows=False)
        others = (even_column(f"x{i}", column, series) for i, column in enumerate(self._regressors))
        batch = Batch((state, even_column("y", values, own), *others), np.full(len(series), len(self._blank)))
        found = rows_of(function, self._model, batch, self._points[series]).values
        return found.reshape(len(series), len(self._blank), *found.shape[1:])

    def forecast(self, level: float, paths: int, seed: int) -> dict[str, NDArray]:
        """Each with shape (series, steps, ...)."""
        model, series, tails = self._model, np.arange(len(self._points)), [(1 - level) / 2, (1 + level) / 2]
        mean, variance = np.moveaxis(self._run(recursion.moments_ahead, series, self._blank[None], 0 * series), -1, 0)
        if isinstance(model, hmm.Hmm):
            weights = np.moveaxis(self._run(hmm.weights_ahead, series, self._blank[None], 0 * series), -1, 0)
            arguments = model.arguments({name: value[:, None] for name, value in self._params.items()}, weights)
            lower, upper = hmm.mixture_quantile(model)(np.array(tails)[:, None, None], *arguments)[0]
        elif model.forecasts_by == "simulation":
            parts = [
                self._simulated(some, paths, seed, tails)
                for some in chunks(0 * series + paths * len(self._blank), _ROWS_AT_ONCE)
            ]
            variance, lower, upper = np.concatenate(parts, axis=1)
        else:
            if model.forecasts_by == "impulse":  # the response to one shock of a standard deviation
                shock = np.sqrt(variance[:, :1]) * (np.arange(len(self._blank)) == 0)
                variance = np.cumsum((self._run(recursion.path_ahead, series, shock, series) - mean) ** 2, axis=1)
            quantiles = (
                np.reshape(model.standard_quantile(tail, self._params), (-1,) + (1,) * (mean.ndim - 1))
                for tail in tails
            )
            lower, upper = (mean + quantile * np.sqrt(variance) for quantile in quantiles)
        return {"mean": mean, "sd": np.sqrt(variance), "lower": lower, "upper": upper}

    def _simulated(self, series: NDArray, paths: int, seed: int, tails: list[float]) -> NDArray:
        def noise(one: int) -> NDArray:
            params = {name: value[one] for name, value in self._params.items()}
            return self._model.noise(np.random.default_rng([seed, 1]), params, (paths, len(self._blank)))

        draws = np.concatenate(list(map(noise, series)))
        found = self._run(recursion.path_ahead, np.repeat(series, paths), draws, np.arange(len(draws)))
        found = np.ascontiguousarray(found.reshape(len(series), paths, -1).swapaxes(1, 2))
        return np.array([found.var(axis=2), *np.quantile(found, tails, axis=2)])
