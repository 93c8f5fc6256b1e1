"""Rows with missing values: dropped, trimmed or kept."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch, Column, row_positions, starts_of, sums_by_series


def _holes(column: Column, wholly: bool = False) -> NDArray:
    """Which entries of a column hold a NaN, or nothing else."""
    return (np.all if wholly else np.any)(np.isnan(np.asarray(column.values)).reshape(len(column.values), -1), axis=1)


@dataclasses.dataclass(frozen=True)
class Missing:
    """What became of each series' missing values."""

    dropped: NDArray  # how many rows were removed
    gaps: NDArray  # how many rows with a missing observation remain
    incomplete: NDArray  # whether any NaN remains
    _lengths: NDArray | None = None
    _kept: NDArray | None = None  # for every row as given, series after series

    def take(self, series: NDArray) -> "Missing":
        counts = Missing(self.dropped[series], self.gaps[series], self.incomplete[series])
        if self._lengths is None or self._kept is None:
            return counts
        rows = row_positions(starts_of(self._lengths)[series], self._lengths[series])
        return dataclasses.replace(counts, _lengths=self._lengths[series], _kept=self._kept[rows])

    def original_rows(self, series: NDArray | int, rows: NDArray) -> NDArray:
        """Where some of the remaining rows stood in their series."""
        if self._lengths is None or self._kept is None:
            return rows
        places, firsts, earlier_firsts = self._places
        return places[firsts[series] + rows] - earlier_firsts[series]

    @functools.cached_property
    def _places(self) -> tuple[NDArray, NDArray, NDArray]:
        assert self._lengths is not None and self._kept is not None
        kept_firsts = starts_of(sums_by_series(self._kept, self._lengths))
        return np.flatnonzero(self._kept), kept_firsts, starts_of(self._lengths)


def clean(batch: Batch, independent: bool, keep: bool, response: Sequence[str]) -> tuple[Batch, Missing]:
    """The batch without its missing rows, and what became of them. It serves `Dataset.cleaned`."""
    holes = {c.name: _holes(c) for c in batch.columns if c.values.size and math.isnan(c.values.min())}
    none, incomplete = np.zeros(len(batch), int), np.zeros(len(batch), bool)
    in_rows = {}
    for column in batch.columns:
        if column.name in holes and column.along_rows:
            in_rows[column.name] = batch.flat(dataclasses.replace(column, values=holes[column.name]))
        elif column.name in holes and not column.shared:
            incomplete |= holes[column.name][column.starts]
    if not in_rows:
        return _with_room_for_nan(batch, set(holes) if keep else set()), Missing(none, none, incomplete)

    anywhere = np.logical_or.reduce(list(in_rows.values()))
    gap = removable = anywhere
    if keep:
        # The function gives NaN a meaning, so a row counts as absent only if it has nothing to model.
        modelled = [c for c in batch.columns if c.along_rows and (c.name in response or not response)]
        blanks = [batch.flat(dataclasses.replace(c, values=_holes(c, wholly=True))) for c in modelled]
        removable = np.logical_and.reduce(blanks)
        gap = removable if response else anywhere
    kept = ~removable if independent and not keep else _between_ends(~removable, batch.lengths)
    lengths = batch.sums(kept)
    columns = tuple(_kept_rows(c, batch.lengths, kept, lengths) if c.along_rows else c for c in batch.columns)
    still = {name for name in holes if name not in in_rows or (in_rows[name] & kept).any()}
    incomplete |= batch.sums(anywhere & kept) > 0
    missing = Missing(batch.lengths - lengths, batch.sums(gap & kept), incomplete, batch.lengths, kept)
    return _with_room_for_nan(Batch(columns, lengths), still if keep else set()), missing


def _with_room_for_nan(batch: Batch, names: set[str]) -> Batch:
    return batch.mapped(lambda c: dataclasses.replace(c, dtype=np.dtype(float)) if c.name in names else c)


def _between_ends(present: NDArray, lengths: NDArray) -> NDArray:
    """The rows from each series' first present one to its last."""
    starts, filled = starts_of(lengths), sums_by_series(present, lengths) > 0
    starts, ends = starts[filled], (starts + lengths)[filled]
    changes = np.r_[0, np.flatnonzero(present[1:] != present[:-1]) + 1, len(present)]
    edges = np.zeros(len(present) + 1, np.int8)
    edges[np.where(present[starts], starts, changes[np.searchsorted(changes, starts, "right")])] += 1
    edges[np.where(present[ends - 1], ends, changes[np.searchsorted(changes, ends) - 1])] -= 1
    return edges.cumsum(dtype=np.int8)[:-1] > 0


def _kept_rows(column: Column, before: NDArray, kept: NDArray, lengths: NDArray) -> Column:
    values = np.asarray(column.values)
    if np.array_equal(column.starts, starts_of(before)):
        return dataclasses.replace(column, values=values[kept], starts=starts_of(lengths))
    if not column.shared:
        return column.with_rows(values[row_positions(column.starts, before)[kept]], lengths)
    # Series that lost nothing stay where they are, so that shared rows are not copied for each.
    changed = lengths < before
    rows = row_positions(column.starts[changed], before[changed])[kept[np.repeat(changed, before)]]
    starts = column.starts.copy()
    starts[changed] = len(values) + starts_of(lengths[changed])
    return dataclasses.replace(column, values=np.concatenate([values, values[rows]]), starts=starts, shared=False)
