"""Settles what the data alone leave open, by the first reading with which the function traces.

Whole numbers are floats unless they serve as indices. A Python number is traced unless it is needed as
such, as in `y[lag:]`. A shared array runs along the rows only if it must.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from jaxlik._data.batch import Batch, Column
from jaxlik._errors import ModelError
from jaxlik._objective.objective import Objective

_MOST_READINGS = 40
_FLOAT, _INT = np.dtype(float), np.dtype(np.int64)


def interpret(objective: Objective, batch: Batch) -> Batch:
    first = batch.mapped(_plain)
    if objective.for_any_length(first.signature):
        return first
    # Where there are too many to try, the last resort is that every shared argument has its other meaning.
    others = (next(iter(_alternatives(c, batch.lengths)), c) if c.shared else c for c in batch.columns)
    readings = [*itertools.islice(_readings(batch), _MOST_READINGS), Batch(tuple(others), batch.lengths)]
    for reading in readings:
        if objective.for_any_length(reading.signature):
            return reading
    for reading in readings:
        with contextlib.suppress(ModelError):
            objective.for_length(reading.signature, int(batch.lengths.max(initial=1)))
            return reading
    return first  # its fault is reported when it is traced


def _plain(column: Column) -> Column:
    return dataclasses.replace(column, dtype=_FLOAT) if column.dtype == _INT else column


def _alternatives(column: Column, lengths: np.ndarray) -> list[Column]:
    if column.python:
        return [] if column.static else [dataclasses.replace(column, static=True)]
    values = column.values
    whole = column.dtype in (_INT, bool) or (isinstance(values, np.ndarray) and not np.any(np.floor(values) < values))
    retyped = [dataclasses.replace(column, dtype=_FLOAT if column.dtype == bool else _INT)] if whole else []
    could_be_rows = column.shared and values.ndim > 1 and np.all(lengths == values.shape[1])
    return [c.as_rows() for c in (_plain(column), *retyped) if could_be_rows] + retyped


def _readings(batch: Batch) -> Iterator[Batch]:
    """All readings, the likely ones first: every column with its own type, and then by how many columns change."""
    plain, own = list(map(_plain, batch.columns)), batch.columns
    options = {i: found for i, column in enumerate(own) if (found := _alternatives(column, batch.lengths))}
    yield Batch(tuple(plain), batch.lengths)
    yield batch
    for count in range(1, len(options) + 1):
        for changed in itertools.combinations(options, count):
            for columns in itertools.product(*(options[i] for i in changed)):
                chosen = dict(zip(changed, columns, strict=True))
                yield Batch(tuple(chosen.get(i, column) for i, column in enumerate(plain)), batch.lengths)
