"""Factors of small matrices, and the solutions of their equations, on cells."""

import math
from collections.abc import Callable

import numpy as np

from jaxlik._kernel.ir.graph import Node, Unsupported, apply, equal, is_constant, lift, select
from jaxlik._kernel.ir.operations import BOOL, FLOAT, INT
from jaxlik._kernel.lower.arrays import Rule
from jaxlik._kernel.lower.cells import Cells, Frame, cells_of, each, is_long, scalar
from jaxlik._trace.program import Size, Step

_MOST_UNKNOWNS = 150


def _require_short(*sizes: Size) -> None:
    if any(map(is_long, sizes)):
        raise Unsupported("it factors a large matrix")


def _cholesky(frame: Frame, step: Step, cells: Cells) -> Cells:
    _require_short(step.inputs[0].shape[-1])
    size, root = cells.shape[-1], each(lambda _: lift(0, FLOAT), cells)
    for batch in np.ndindex(cells.shape[:-2]):
        matrix, factor, valid = cells[batch], root[batch], lift(True, BOOL)
        for j in range(size):
            column = [matrix[i, j] - sum(factor[i, :j] * factor[j, :j], 0.0) for i in range(j, size)]
            factor[j, j], valid = apply("sqrt", column[0]), valid & (column[0] > 0)
            factor[j + 1 :, j] = [entry * (1 / factor[j, j]) for entry in column[1:]]
        np.fill_diagonal(factor, [select(valid, entry, math.nan) for entry in factor.diagonal()])
    return root


def _substitute(triangle: Cells, x: Cells, order: list[int], unit_diagonal: bool = False) -> None:
    """Turn a right-hand side into the solution, in place."""
    for done, i in enumerate(order):
        rest = x[i] - sum((triangle[i, j] * x[j] for j in order[:done]), 0.0)
        x[i] = rest if unit_diagonal else rest * (1 / triangle[i, i])


def _triangular_solve(frame: Frame, step: Step, matrices: Cells, sides: Cells) -> Cells:
    _require_short(step.inputs[0].shape[-1])
    params = step.params
    flipped = params["transpose_a"] == params["left_side"]
    matrices = matrices.swapaxes(-1, -2) if flipped else matrices
    solution = np.array(sides if params["left_side"] else sides.swapaxes(-1, -2))
    order = list(range(matrices.shape[-1]))[:: 1 if params["lower"] != flipped else -1]
    for *batch, column in np.ndindex(*solution.shape[:-2], solution.shape[-1]):
        _substitute(matrices[tuple(batch)], solution[(*batch, slice(None), column)], order, params["unit_diagonal"])
    return solution if params["left_side"] else solution.swapaxes(-1, -2)


def _eliminate(table: Cells, size: int, columns: int) -> list[Node]:
    """Eliminate in place with partial pivoting, and return the pivots' rows. Further columns are only exchanged."""
    pivots = []
    for k in range(size):
        pivot, top = lift(k, INT), table[k].copy()
        below = [i for i in range(k + 1, len(table)) if not is_constant(table[i, k], 0)]
        for i in below:
            larger = abs(table[i, k]) > abs(table[k, k])
            pivot, table[k] = select(larger, i, pivot), each(select, scalar(larger), table[i], table[k])
        for i in below:
            table[i] = each(select, scalar(equal(pivot, i)), top, table[i])
            table[i, k] *= 1 / select(equal(table[k, k], 0), 1.0, table[k, k])
            table[i, k + 1 : columns] -= [table[i, k] * entry for entry in table[k, k + 1 : columns]]
        pivots.append(pivot)
    return pivots


def _lu(frame: Frame, step: Step, cells: Cells) -> list[Cells]:
    _require_short(*step.inputs[0].shape[-2:])
    *batches, rows, columns = cells.shape
    table, pivots = np.empty((*batches, rows, columns + 1), object), np.empty((*batches, min(rows, columns)), object)
    table[..., :columns], table[..., columns] = cells, cells_of([lift(i, INT) for i in range(rows)], (rows,))
    for batch in np.ndindex(*batches):
        pivots[batch] = _eliminate(table[batch], min(rows, columns), columns)
    return [table[..., :columns], pivots, table[..., columns]]


def solved(linear: Callable[[Cells], Cells], sides: Cells) -> Cells:
    """The x for which `linear(x)` gives the sides. Its matrix is read off the images of the unit vectors.

    Several right-hand sides make it block-diagonal, and the blocks' equal steps are the same nodes.
    """
    if (size := sides.size) > _MOST_UNKNOWNS:
        raise Unsupported(f"it solves for more than {_MOST_UNKNOWNS} unknowns at once")
    units = each(lambda x: lift(x, FLOAT), np.eye(size))
    table = np.column_stack([*(linear(unit.reshape(sides.shape)).ravel() for unit in units), sides.ravel()])
    _eliminate(table, size, size + 1)
    _substitute(table, table[:, size], list(reversed(range(size))))
    return table[:, size].reshape(sides.shape)


RULES: dict[str, Rule] = {"cholesky": _cholesky, "lu": _lu, "triangular_solve": _triangular_solve}
