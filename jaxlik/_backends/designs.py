"""Blocks of rows of some members' design matrices, as sums of parts that are dense or have one entry in each row."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._solver.members import as_slice

_WIDE = 48  # columns from which it pays to look for zeros
_SPARSE = 0.05  # the share of a column's entries that are not zero, up to which they are better taken one by one

type Entries = tuple[NDArray, NDArray]  # for each member, flat positions and what to add there


class Part(NamedTuple):
    """Matrices whose columns belong to a vector of `places`; or else one entry in each row, at that row's place.

    The first two axes are members and rows. Either may have length 1 if all are alike. Without values, entries are 1.
    """

    places: NDArray
    values: NDArray | None = None

    @property
    def matrices(self) -> NDArray | None:
        return self.values if self.places.ndim == 1 else None

    @property
    def is_intercept(self) -> bool:
        return self.values is None and self.places.shape == (1, 1)

    def weighted(self, weights: NDArray) -> NDArray:
        """The entry in each row, times its weight."""
        return weights if self.values is None else weights * self.values

    def in_rows(self, rows: NDArray) -> "Part":
        places = self.places if self.places.ndim == 1 or self.is_intercept else self.places[:, rows]
        return Part(places, None if self.values is None else self.values[:, rows])

    def add_rows(self, total: NDArray, weights: NDArray) -> None:
        """Adds each row times its weight to that row of dense matrices."""
        if self.matrices is None:
            total[*np.indices(weights.shape, sparse=True), self.places] += self.weighted(weights)
        elif len(np.unique(self.places)) == len(self.places):
            total[..., as_slice(self.places)] += self.matrices * weights[..., None]
        else:
            np.add.at(total, (..., self.places), self.matrices * weights[..., None])


type Parts = list[Part]


def parts_of(matrices: NDArray, places: NDArray) -> Parts:
    """The columns of factors with many levels are mostly zero. Each row's first entry makes a part, and so on."""
    if len(places) < _WIDE:
        return [Part(places, matrices)]
    flat = matrices.reshape(-1, len(places))
    some = flat[:: len(flat) // 256 | 1]
    if (is_sparse := np.count_nonzero(some, axis=0) <= _SPARSE * len(some)).sum() < _WIDE / 2:
        return [Part(places, matrices)]
    rows, columns = np.divmod(np.flatnonzero((flat != 0) & is_sparse), len(places))
    turns = np.arange(len(rows)) - np.searchsorted(rows, rows)
    if (count := turns.max(initial=0) + 1) > 2 * _SPARSE * is_sparse.sum():
        return [Part(places, matrices)]
    at, values = np.full((count, len(flat)), places[is_sparse][0]), np.zeros((count, len(flat)))
    at[turns, rows], values[turns, rows] = places[columns], flat[rows, columns]
    dense = [Part(places[~is_sparse], matrices[..., ~is_sparse])] * (not is_sparse.all())
    return dense + list(map(Part, *(lines.reshape(count, *matrices.shape[:2]) for lines in (at, values))))


def times(design: Parts, vectors: NDArray) -> NDArray:
    """Each member's design times its vector."""

    def product(part: Part) -> NDArray:
        if part.matrices is None:
            return part.weighted(vectors.take(_in_all(part.places, vectors)))
        if len(part.matrices) == 1:
            return vectors[:, part.places] @ part.matrices[0].T
        return (part.matrices @ vectors[:, part.places, None])[..., 0]

    return functools.reduce(np.add, map(product, design))


def _in_all(places: NDArray, arrays: NDArray) -> NDArray:
    """Flat places in each member's array, as places in the arrays of all."""
    return places if len(arrays) == 1 else places + np.arange(0, arrays.size, arrays[0].size)[:, None]


def add_entries(totals: NDArray, entries: Iterable[Entries]) -> None:
    for places, amounts in entries:
        np.add.at(totals.reshape(-1), _in_all(places, totals).ravel(), amounts.ravel())


def transposed_times(design: Parts, weights: NDArray) -> Iterator[Entries]:
    for part in design:
        if part.matrices is not None:
            yield part.places, (weights[:, None] @ part.matrices)[:, 0]
        else:
            yield part.places, weights.sum(axis=1) if part.is_intercept else part.weighted(weights).copy()


def gram(left: Parts, right: Parts, weights: NDArray, size: int) -> Iterator[Entries]:
    """The entries of a square matrix that, added to its transpose, gives L'WR + R'WL; or L'WL if both are the same."""
    pairs = itertools.combinations_with_replacement(left, 2) if left is right else itertools.product(left, right)
    for one, other in pairs:
        first, second = (other, one) if one.matrices is None else (one, other)
        yield _product(first, second, weights * (0.5 if one is other else 1.0), size)


def _product(first: Part, second: Part, weights: NDArray, size: int) -> Entries:
    """If only one of them is dense, it is the first."""
    left, right = first.matrices, second.matrices
    if left is None:
        places, amounts = first.places * size + second.places, first.weighted(second.weighted(weights))
        return places, amounts.sum(axis=1) if first.is_intercept and second.is_intercept else amounts
    if second.is_intercept:
        return first.places * size + second.places, weights[:, None] @ left
    if right is None:
        places = second.places[..., None] * size + first.places
        return places.reshape(len(places), -1), left * second.weighted(weights)[..., None]
    places = (first.places[:, None] * size + second.places).ravel()
    if first is second and weights.max() <= 0:  # BLAS needs half the time for a matrix times itself
        scaled = left * np.sqrt(-weights)[..., None]
        return places, -(scaled.swapaxes(1, 2) @ scaled)
    return places, (left * weights[..., None]).swapaxes(1, 2) @ right
