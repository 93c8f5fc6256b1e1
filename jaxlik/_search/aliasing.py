"""Finds linearly dependent columns in a design before the fit, where probing for them afterwards would be slow."""

import contextlib

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.designs import add_entries, gram, parts_of
from jaxlik._backends.engine import Engine
from jaxlik._backends.local import linear_split
from jaxlik._solver.arrays import cholesky
from jaxlik._threads import serial_blas

_MOST_DESIGNS, _LARGE = 64, 2**16  # more designs are left to the diagnoses, unless each has so many numbers
_SAMPLED_ROWS_PER_COLUMN, _ROWS_AT_ONCE = 40, 2**14
_CLEARLY_INDEPENDENT, _DEPENDENT = 1e-9, 1e-12  # an eigenvalue, and a singular value, of columns of unit length
_NARROW = 32  # columns for which BLAS starts no threads, which would go on spinning beside the fit
_INVOLVED, _HEAVY = 1e-6, 0.3  # a column's weight in the dependences, and its share of the largest weight


def aliased(engine: Engine, series: NDArray, fixed: NDArray) -> tuple[NDArray, NDArray]:
    """Masks of the coordinates to hold, one for each dependence, and of all that are involved."""
    hold, involved = np.zeros_like(fixed), np.zeros_like(fixed)
    split = linear_split(engine.objective, engine.batch.signature)
    if not split or not split.is_plain:
        return hold, involved
    uses = np.bincount(np.concatenate([p.sources for p in split.predictors]), minlength=engine.space.size)
    plain = (uses == 1) & engine.space.unbounded & ~np.isin(np.arange(len(uses)), split.direct) & ~fixed.any(axis=0)
    lengths = engine.batch.lengths[series]
    for argument, coordinates in split.predictors:
        column, free = engine.batch.columns[argument], plain[coordinates]
        _, firsts, design_of = np.unique(column.starts[series] + 1j * lengths, return_index=True, return_inverse=True)
        if not free.any() or (len(firsts) > _MOST_DESIGNS and lengths.mean() * len(free) < _LARGE):
            continue
        designs = (np.asarray(column.values[column.starts[series[i]] :][: lengths[i]]) for i in firsts)
        with serial_blas() if len(free) > _NARROW else contextlib.nullcontext():
            found = np.array([_dependences(design, free) for design in designs])[design_of]
        hold[:, coordinates[free]], involved[:, coordinates[free]] = found.swapaxes(0, 1)
    return hold, involved


def _dependences(design: NDArray, free: NDArray) -> NDArray:
    masks = np.zeros((2, free.sum()), bool)
    sample, size = design[:: len(design) // (_SAMPLED_ROWS_PER_COLUMN * len(free)) | 1], len(free)
    with np.errstate(all="ignore"):
        products = np.zeros((1, size, size))
        for first in range(0, len(sample), _ROWS_AT_ONCE):
            parts = parts_of(rows := sample[None, first : first + _ROWS_AT_ONCE], np.arange(size))
            add_entries(products, gram(parts, parts, -np.ones(rows.shape[:2]), size))
        products = -(products[0] + products[0].T)[np.ix_(free, free)]
        products /= np.sqrt(np.outer(products.diagonal(), products.diagonal()))
    if np.isfinite(cholesky(products - _CLEARLY_INDEPENDENT * np.eye(len(products)))).all():
        return masks
    root = np.zeros((0, free.sum()))
    for first in range(0, len(design), _ROWS_AT_ONCE):
        root = np.linalg.qr(np.concatenate([root, design[first : first + _ROWS_AT_ONCE, free]]), "r")
    if not np.isfinite(root).all():
        return masks
    norms = np.linalg.norm(root, axis=0)
    _, values, directions = np.linalg.svd(root / np.where(norms > 0, norms, 1))
    null = directions[np.count_nonzero(values > _DEPENDENT) :]
    masks[1] = np.linalg.norm(null, axis=0) > _INVOLVED
    for _ in range(len(null)):  # the last of the heavier columns each time, as the later terms are the finer ones
        weights = np.linalg.norm(null, axis=0)
        chosen = np.flatnonzero(weights > _HEAVY * weights.max())[-1]
        masks[0, chosen] = True
        null = null - np.outer(null[:, chosen], null[:, chosen] @ null) / weights[chosen] ** 2
    return masks
