"""Runs a fitted recursion again, for what the likelihood alone does not give."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine, Rows
from jaxlik._data.batch import Batch, Column
from jaxlik._series import recursion
from jaxlik._series.recursion import Recursion, compiled, model_of
from jaxlik.models.series import hmm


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
