"""Hashes of each series' data, by which results know whether they describe the same observations."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch, row_positions, starts_of, sums_by_series


def _mixed(bits: NDArray) -> NDArray:
    """The last stage of the SplitMix64 generator."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(multiplier)
    return bits ^ bits >> np.uint64(31)


def _of_entries(values: NDArray) -> NDArray:
    """One hash for each entry of axis 0. All NaNs are alike, and so are both zeros."""
    flat = np.where(np.isnan(values), np.nan, values + 0.0).reshape(len(values), int(np.prod(values.shape[1:])))
    return _mixed(flat.view(np.uint64) + _mixed(np.arange(1, flat.shape[1] + 1, dtype=np.uint64))).sum(axis=1)


def row_hashes(batch: Batch, names: Sequence[str], rows: NDArray) -> NDArray:
    """Of each of the last so many rows of each series, over the named columns."""
    hashes = np.zeros(rows.sum(), np.uint64)
    for column in filter(None, map(batch.named, names)):
        ends, values = column.starts + batch.lengths, np.asarray(column.values)
        places = row_positions(ends - rows, rows) if column.along_rows else np.repeat(column.starts, rows)
        few = len(places) < len(values)
        hashes = _mixed(hashes + (_of_entries(values[places]) if few else _of_entries(values)[places]))
    return hashes


def digest(batch: Batch, names: Sequence[str], rows: NDArray) -> NDArray:
    """Two sums of the row hashes for each series: regardless of their order, and with it."""
    hashes = row_hashes(batch, names, rows)
    order = (np.arange(len(hashes)) - np.repeat(starts_of(rows), rows)).astype(np.uint64)
    return np.column_stack([sums_by_series(hashes, rows), sums_by_series(_mixed(hashes + order), rows)])
