"""Matrix products over runs of rows of unequal lengths. Runs of one length are multiplied at once."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import groups, row_positions, starts_of


def blocks(rows: NDArray, counts: NDArray) -> Iterator[tuple[NDArray, NDArray | slice, NDArray]]:
    """For each length: the runs that have it, where their rows lie, and those rows with shape (runs, length, ...)."""
    firsts = starts_of(counts)
    for count, runs in groups(counts):
        places = slice(None) if len(runs) == len(counts) else row_positions(firsts[runs], counts[runs])
        yield runs, places, rows[places].reshape(len(runs), count, *rows.shape[1:])


def grams(rows: NDArray, counts: NDArray) -> NDArray:
    """For each run, the sum of the outer products of its rows."""
    products = np.empty((len(counts), rows.shape[1], rows.shape[1]))
    for runs, _, block in blocks(rows, counts):
        products[runs] = block.swapaxes(1, 2) @ block
    return products


def times(rows: NDArray, counts: NDArray, matrices: NDArray) -> NDArray:
    """Each row times the square matrix of its run."""
    products = np.empty_like(rows)
    for runs, places, block in blocks(rows, counts):
        products[places] = (block @ matrices[runs]).reshape(-1, rows.shape[1])
    return products
