"""Hashes of each series' data, by which results know whether they describe the same observations."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch, chunks, starts_of, sums_by_series

_ROWS_AT_ONCE = 2**15  # so that the many passes stay in the cache


def _mixed(bits: NDArray) -> NDArray:
    """The last stage of the SplitMix64 generator. It overwrites its argument."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    bits ^= bits >> np.uint64(31)
    return bits


def _entry_hashes(values: NDArray) -> NDArray:
    """One hash for each entry of axis 0. All NaNs are alike, and so are both zeros."""
    flat = (values + 0.0).reshape(len(values), int(np.prod(values.shape[1:])))
    flat[np.isnan(flat)] = np.nan
    bits = flat.view(np.uint64)
    bits += _mixed(np.arange(1, flat.shape[1] + 1, dtype=np.uint64))
    return _mixed(bits)[:, 0] if flat.shape[1] == 1 else _mixed(bits).sum(axis=1)


def row_hashes(batch: Batch, names: Sequence[str], rows: NDArray) -> NDArray:
    """A hash of the named columns for each row, among the last `rows` of each series."""
    hashes = np.zeros(rows.sum(), np.uint64)
    for column in filter(None, map(batch.named, names)):
        last = dataclasses.replace(column, starts=column.starts + (batch.lengths - rows) * column.along_rows)
        ends = Batch((), rows)
        if len(hashes) <= len(column.values):
            hashes += _entry_hashes(ends.flat(last))
        else:  # shared values are hashed once
            hashes += ends.flat(dataclasses.replace(last, values=_entry_hashes(np.asarray(column.values))))
        _mixed(hashes)
    return hashes


def digest(batch: Batch, names: Sequence[str], rows: NDArray) -> NDArray:
    """Two sums of the row hashes for each series: regardless of their order, and with it."""
    sums = np.empty((len(batch), 2), np.uint64)
    for series in chunks(rows, _ROWS_AT_ONCE):
        hashes = row_hashes(batch.take(series), names, counts := rows[series])
        sums[series, 0] = sums_by_series(hashes, counts)
        hashes += (np.arange(len(hashes)) - np.repeat(starts_of(counts), counts)).view(np.uint64)
        sums[series, 1] = sums_by_series(_mixed(hashes), counts)
    return sums
