"""The columns that a call adds to the function's own: weights and clusters."""

import dataclasses
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch, Column, starts_of
from jaxlik._errors import DataError

# The option that gave the weights.
Weighting = Literal["weights", "frequency_weights", "sampling_weights", "precision_weights"]

# No argument of a function can have these names.
WEIGHTS, CLUSTER = "weights=", "cluster="


def along_rows(batch: Batch, column: Column) -> Column:
    """A column with one number for each row, however it was given."""
    axes = (1, 2) if column.name == CLUSTER else (1,)  # two-way clusters have a pair
    if column.along_rows and column.values.ndim in axes:
        return column
    if column.shared and column.values.ndim - 1 in axes and np.all(batch.lengths == column.values.shape[1]):
        return column.as_rows()
    if column.along_rows or column.values.ndim > 1 or column.static:
        raise DataError(f"{column.name} must hold one number for each row.")
    values = np.repeat(column.values[column.starts], batch.lengths)
    return Column(column.name, values, starts_of(batch.lengths), column.dtype, along_rows=True)


def checked_weights(column: Column, weighting: Weighting) -> Column:
    """A weight of 0 becomes a missing one, so that its row is left out."""
    values: NDArray = np.asarray(column.values)
    signed = weighting == "sampling_weights"  # calibration can make one negative
    for row in np.flatnonzero(np.isinf(values) | (False if signed else values < 0))[:1]:
        raise DataError(f"Weights must be finite{'' if signed else ' and 0 or more'}, but one is {values[row]}.")
    for row in np.flatnonzero(abs(values - np.round(values)) > 1e-9)[:1] if weighting == "weights" else ():
        raise DataError(
            f"weights= counts how often each row occurs, but one is {values[row]:g}. Say what they are: "
            "precision_weights= for inverse variances, as in weighted least squares; sampling_weights= for inverse "
            "probabilities of selection; or frequency_weights= if they really are counts."
        )
    return dataclasses.replace(column, values=np.where(values == 0, np.nan, values), dtype=np.dtype(float))


def repeated_rows(batch: Batch, counts: NDArray) -> Batch:
    """A copy with each row so many times."""
    counts = counts.astype(int)
    lengths = batch.sums(counts)
    columns = (c.with_rows(batch.flat(c).repeat(counts, 0), lengths) if c.along_rows else c for c in batch.columns)
    return Batch(tuple(columns), lengths)


def with_mean_weight_one(batch: Batch) -> Batch:
    weights = batch.flat(batch.columns[-1])
    means = batch.sums(weights) / np.maximum(batch.lengths, 1)
    if np.any((means <= 0) & (batch.lengths > 0)):
        raise DataError("Sampling weights may be negative, but those of a series must add up to more than 0.")
    return batch.with_flat(WEIGHTS, weights / np.repeat(means, batch.lengths))
