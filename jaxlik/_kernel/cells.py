"""Arrays as NumPy arrays of nodes.

A short axis is unrolled, one cell per element. A long axis has a single cell, an expression in `ROW`.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._kernel.graph import (
    BOOL,
    FLOAT,
    INT,
    ROW,
    Node,
    Unsupported,
    apply,
    clamp,
    equal,
    is_constant,
    lift,
    node,
    reduce_rows,
    select,
    substitute,
)
from jaxlik._trace.program import Value
from jaxlik._trace.symbolic import evaluate_size, is_symbolic

Cells = NDArray[Any]
LONGEST_UNROLLED = 64


def is_long(size: Any) -> bool:
    return is_symbolic(size) or size > LONGEST_UNROLLED


def cell_shape(shape: Sequence[Any]) -> tuple[int, ...]:
    if sum(map(is_long, shape)) > 1:
        raise Unsupported(f"an array of shape {tuple(shape)} has two long axes")
    return tuple(1 if is_long(size) else size for size in shape)


def kind_of(dtype: Any) -> str:
    kinds = {"f": FLOAT, "i": INT, "b": BOOL}
    if getattr(dtype, "kind", None) not in kinds:
        raise Unsupported(f"it computes with {dtype}")
    return kinds[dtype.kind]


def cells_of(nodes: Sequence[Any], shape: Sequence[int]) -> Cells:
    return np.fromiter(nodes, object, len(nodes)).reshape(shape)


def each(function: Callable[..., Node], *arrays: Any) -> Cells:
    """Apply a function of nodes cell by cell, with broadcasting."""
    together = np.broadcast(*arrays)
    return cells_of([function(*cells) for cells in together], together.shape)


def build(shape: Sequence[Any], element: Callable[[tuple[Any, ...]], Node]) -> Cells:
    """Cells from a function of the index, which holds `ROW` on the long axis."""
    indices = np.ndindex(cell_shape(shape))
    along = [is_long(size) for size in shape]
    nodes = [element(tuple(ROW if long else i for i, long in zip(ix, along, strict=True))) for ix in indices]
    return cells_of(nodes, cell_shape(shape))


def load(buffer: int, position: Node) -> Node:
    return node("load", (position,), FLOAT, buffer)


def stored(buffer: int, first: Node, rows: Node | None, shape: Sequence[Any], frame: "Frame") -> Cells:
    """An array read from a row-major buffer, where it begins at index `first` of axis 0.

    With `rows`, that axis has so many; without, the array is one entry of it. Every index is clamped.
    """
    inner = shape if rows is None else shape[1:]

    def element(index: tuple[Any, ...]) -> Node:
        position = first if rows is None else first + clamp(lift(index[0], INT), 0, rows - 1)
        for i, size in zip(index[len(index) - len(inner) :], inner, strict=True):
            position = position * size + clamp(lift(i, INT), 0, frame.size(size - 1))
        return load(buffer, position)

    return build(shape, element)


def floor_divide(a: Any, b: Any) -> Node:
    a, b = lift(a, INT), lift(b, INT)
    truncated = quotient(a, b)
    return select(a - truncated * b < 0, truncated - 1, truncated)


def quotient(a: Node, b: Node) -> Node:
    """Integer division towards zero. The two divisors on which a processor would trap follow XLA."""
    safe = select(equal(b, 0) | equal(b, -1), 1, b)
    return select(equal(b, 0), -1, select(equal(b, -1), -a, apply("quotient", a, safe)))


@dataclasses.dataclass
class Frame:
    """What arrays need from the kernel around them."""

    rows: Node  # the series' length, `n`
    buffers: int  # how many buffers the data fill; long constants follow them
    constants: list[NDArray] = dataclasses.field(default_factory=list)
    crossings: int = 0  # how often one row has been read from another

    def size(self, size: Any) -> Node:
        if not is_symbolic(size):
            return lift(size, INT)
        names = {
            "n": self.rows,
            "floordiv": floor_divide,
            "mod": lambda a, b: a - floor_divide(a, b) * b,
            "max": lambda a, b: select(lift(a, INT) > b, lift(a, INT), b),
            "min": lambda a, b: select(lift(a, INT) < b, lift(a, INT), b),
        }
        if "^" in str(size):
            raise Unsupported(f"an axis has length {size}")
        return evaluate_size(size, **names)

    def constant(self, value: Value) -> Cells:
        kind = kind_of(value.dtype)
        if not any(map(is_long, value.shape)):
            return cells_of([lift(x, kind) for x in value.constant.ravel().tolist()], value.shape)
        self.constants.append(np.array(value.constant, float).ravel())
        return stored(self.buffers + len(self.constants) - 1, lift(0, INT), None, value.shape, self)

    def pick(self, cells: Cells, shape: Sequence[Any], index: Sequence[Any]) -> Node:
        """One element, at an index of integers or nodes."""
        known = [i.value if isinstance(i, Node) and is_constant(i) else i for i in index]
        row, chosen = ROW, cells
        for axis in reversed(range(len(shape))):
            options, i = np.moveaxis(chosen, axis, 0), known[axis]
            if is_long(shape[axis]):
                row, chosen = lift(i, INT), options[0, ...]
            elif not isinstance(i, Node):
                chosen = options[min(max(i, 0), shape[axis] - 1), ...]
        if row is not ROW:
            self.crossings += 1
            chosen = cells_of(substitute(list(chosen.flat), {ROW: row}), chosen.shape)
        for i in (i for i, size in zip(known, shape, strict=True) if isinstance(i, Node) and not is_long(size)):
            options, chosen = chosen, chosen[0, ...]
            for position in range(1, len(options)):
                chosen = each(select, cells_of([i >= position], ()), options[position, ...], chosen)
        return chosen.item()

    def reduce(self, combine: Callable[[Node, Node], Node], initial: Node, terms: Cells, shape: Sequence[Any]) -> Node:
        """Combine all elements of an array."""
        total = initial
        for position, term in enumerate(terms.flat):
            total = combine(total, term) if position else term
        for rows in map(self.size, filter(is_long, shape)):
            self.crossings += 1
            if is_constant(rows) and rows.value <= 1:
                return substitute([total], {ROW: lift(0, INT)})[0] if rows.value else initial
            total = reduce_rows(combine, initial, total, rows)
        return total
