"""Arrays as NumPy arrays of nodes.

A short axis is unrolled, one cell per element. A long axis has a single cell, an expression in `ROW`,
or in `COLUMN` if it is the array's second.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._kernel.ir.graph import (
    COLUMN,
    ROW,
    Node,
    Unsupported,
    apply,
    clamp,
    equal,
    is_constant,
    lift,
    mask_of,
    node,
    select,
    substitute,
)
from jaxlik._kernel.ir.loops import reduce_rows
from jaxlik._kernel.ir.operations import BOOL, FLOAT, INT
from jaxlik._trace.program import Value
from jaxlik._trace.symbolic import evaluate_size, is_symbolic

Cells = NDArray[Any]
LONGEST_UNROLLED = 64
_LONGEST_CHOSEN = 8  # from a longer table of constants, a load is quicker than a choice


def is_long(size: Any) -> bool:
    return is_symbolic(size) or size > LONGEST_UNROLLED


def indices_of(shape: Sequence[Any]) -> list[Node | None]:
    """The variable that runs along each long axis."""
    if sum(map(is_long, shape)) > 2:
        raise Unsupported(f"an array of shape {tuple(shape)} has three long axes")
    unused = iter((ROW, COLUMN))
    return [next(unused) if is_long(size) else None for size in shape]


def cell_shape(shape: Sequence[Any]) -> tuple[int, ...]:
    return tuple(size if index is None else 1 for size, index in zip(shape, indices_of(shape), strict=True))


def kind_of(dtype: Any) -> str:
    kinds = {"f": FLOAT, "i": INT, "u": INT, "b": BOOL}
    if getattr(dtype, "kind", None) not in kinds or dtype == np.uint64:
        raise Unsupported(f"it computes with {dtype}")
    return kinds[dtype.kind]


def cells_of(nodes: Sequence[Any], shape: Sequence[int]) -> Cells:
    return np.fromiter(nodes, object, len(nodes)).reshape(shape)


def each(function: Callable[..., Node], *arrays: Any) -> Cells:
    """Apply a function of nodes cell by cell, with broadcasting."""
    together = np.broadcast(*arrays)
    return cells_of([function(*cells) for cells in together], together.shape)


def build(shape: Sequence[Any], element: Callable[[tuple[Any, ...]], Node]) -> Cells:
    """Cells from a function of the index, which holds a variable on each long axis."""
    along, indices = indices_of(shape), np.ndindex(cell_shape(shape))
    nodes = [element(tuple(i if v is None else v for i, v in zip(ix, along, strict=True))) for ix in indices]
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
    crossed: int = 0  # the variables that were read so

    def cross(self, nodes: Iterable[Node]) -> None:
        self.crossings += 1
        self.crossed |= mask_of(nodes)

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
        if not isinstance(value.constant, np.ndarray):
            raise Unsupported("a derivative rule closes over a traced value")
        if not any(map(is_long, value.shape)):
            return cells_of([lift(x, kind) for x in value.constant.ravel().tolist()], value.shape)
        return stored(self._buffer_of(value.constant), lift(0, INT), None, value.shape, self)

    def _buffer_of(self, constant: Any) -> int:
        flat = np.array(constant, float).ravel()
        for position, known in enumerate(self.constants):
            if np.array_equal(known.view(np.int64), flat.view(np.int64)):
                return self.buffers + position
        self.constants.append(flat)
        return self.buffers + len(self.constants) - 1

    def reindexed(self, cells: Cells, shape: Sequence[Any], index: Sequence[Any]) -> Cells:
        """The cells with the variable of each long axis replaced by that axis' entry in the index."""
        pairs = zip(indices_of(shape), index, strict=True)
        if not (changes := {old: lift(new, INT) for old, new in pairs if old is not None and new is not old}):
            return cells
        self.cross(cells.flat)
        return cells_of(substitute(list(cells.flat), changes), cells.shape)

    def pick(self, cells: Cells, shape: Sequence[Any], index: Sequence[Any]) -> Node:
        """One element, at an index of integers or nodes."""
        known = [i.value if isinstance(i, Node) and is_constant(i) else i for i in index]
        places = [
            0 if is_long(size) else slice(None) if isinstance(i, Node) else min(max(i, 0), size - 1)
            for i, size in zip(known, shape, strict=True)
        ]
        chosen = self.reindexed(cells[(*places, ...)], shape, known)
        varying = [i for i, place in zip(known, places, strict=True) if isinstance(place, slice)]
        if chosen.size > _LONGEST_CHOSEN and all(is_constant(x) and x.kind == FLOAT for x in chosen.flat):
            place = lift(0, INT)
            for i, size in zip(varying, chosen.shape, strict=True):
                place = place * size + clamp(i, 0, size - 1)
            return load(self._buffer_of([x.value for x in chosen.flat]), place)
        for i in varying:
            options, chosen = chosen, chosen[0, ...]
            for position in range(1, len(options)):
                chosen = each(select, cells_of([i >= position], ()), options[position, ...], chosen)
        return chosen.item()

    def reduce(
        self,
        combine: Callable[[Node, Node], Node],
        initial: Node,
        terms: Cells,
        shape: Sequence[Any],
        kept: Sequence[Any] = (),
    ) -> Node:
        """Combine all elements of an array. Its axes are indexed as if they followed the `kept` ones."""
        total = initial
        for position, term in enumerate(terms.flat):
            total = combine(total, term) if position else term
        for size, index in zip(reversed(shape), reversed(indices_of([*kept, *shape])), strict=False):
            if index is not None:
                self.cross([total])
                if is_constant(rows := self.size(size)) and rows.value <= 1:
                    total = substitute([total], {index: lift(0, INT)})[0] if rows.value else initial
                else:
                    total = reduce_rows(combine, initial, total, rows, index)
        return total
