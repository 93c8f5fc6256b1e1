"""Arrays as NumPy arrays of nodes.

A short axis is unrolled, one cell per element. A long axis has a single cell, an expression in `ROW`,
or in `COLUMN` if it is the array's second.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlik._kernel.ir import graph
from jaxlik._kernel.ir.graph import COLUMN, ROW, Binary, Node, Unsupported, clamp, equal, is_constant, lift, select
from jaxlik._kernel.ir.loops import reduce_rows
from jaxlik._kernel.ir.operations import BOOL, FLOAT, INT
from jaxlik._trace.program import Size, Value
from jaxlik._trace.symbolic import evaluate_size, is_symbolic

type Cells = NDArray[np.object_]
type Shape = Sequence[Size]
type Position = Node | int  # along one axis
type Index = tuple[Position, ...]

LONGEST_UNROLLED = 64
_LONGEST_CHOSEN = 8  # from a longer table of constants, a load is quicker than a choice


def is_long(size: Size) -> bool:
    return is_symbolic(size) or size > LONGEST_UNROLLED


def indices_of(shape: Shape) -> list[Node | None]:
    """The variable that runs along each long axis."""
    if sum(map(is_long, shape)) > 2:
        raise Unsupported(f"an array of shape {tuple(shape)} has three long axes")
    unused = iter((ROW, COLUMN))
    return [next(unused) if is_long(size) else None for size in shape]


def cell_shape(shape: Shape) -> tuple[int, ...]:
    return tuple(1 if index is not None else int(size) for size, index in zip(shape, indices_of(shape), strict=True))


def kind_of(dtype: np.dtype) -> str:
    kinds = {"f": FLOAT, "i": INT, "u": INT, "b": BOOL}
    if getattr(dtype, "kind", None) not in kinds or dtype == np.uint64:
        raise Unsupported(f"it computes with {dtype}")
    return kinds[dtype.kind]


def cells_of(nodes: Sequence[Node], shape: Sequence[int]) -> Cells:
    return np.fromiter(nodes, object, len(nodes)).reshape(shape)


def scalar(x: Node) -> Cells:
    return cells_of([x], ())


def nodes_of(arrays: Iterable[Cells]) -> list[Node]:
    return [x for cells in arrays for x in cells.flat]


def each(function: Callable[..., Node], *arrays: ArrayLike) -> Cells:
    """Apply a function of nodes cell by cell, with broadcasting."""
    together = np.broadcast(*arrays)
    return cells_of([function(*cells) for cells in together], together.shape)


def build(shape: Shape, element: Callable[[Index], Node]) -> Cells:
    """Cells from a function of the index, which holds a variable on each long axis."""
    along, indices = indices_of(shape), np.ndindex(cell_shape(shape))
    nodes = [element(tuple(i if v is None else v for i, v in zip(ix, along, strict=True))) for ix in indices]
    return cells_of(nodes, cell_shape(shape))


def load(buffer: int, position: Node) -> Node:
    return graph.node("load", (position,), FLOAT, buffer)


def stored(buffer: int, first: Node, rows: Node | None, shape: Shape, frame: "Frame") -> Cells:
    """An array read from a row-major buffer, where it begins at index `first` of axis 0.

    With `rows`, that axis has so many; without, the array is one entry of it. Every index is clamped.
    """
    inner = shape if rows is None else shape[1:]

    def element(index: Index) -> Node:
        position = first if rows is None else first + clamp(lift(index[0], INT), 0, rows - 1)
        for i, size in zip(index[len(index) - len(inner) :], inner, strict=True):
            position = position * size + clamp(lift(i, INT), 0, frame.size(size - 1))
        return load(buffer, position)

    return build(shape, element)


def floor_divide(a: Position, b: Position) -> Node:
    a, b = lift(a, INT), lift(b, INT)
    truncated = quotient(a, b)
    return select(a - truncated * b < 0, truncated - 1, truncated)


def quotient(a: Node, b: Node) -> Node:
    """Integer division towards zero. The two divisors on which a processor would trap follow XLA."""
    safe = select(equal(b, 0) | equal(b, -1), 1, b)
    return select(equal(b, 0), -1, select(equal(b, -1), -a, graph.apply("quotient", a, safe)))


_SIZE_FUNCTIONS: dict[str, Binary] = {
    "floordiv": floor_divide,
    "mod": lambda a, b: a - floor_divide(a, b) * b,
    "max": lambda a, b: select(lift(a, INT) > b, lift(a, INT), b),
    "min": lambda a, b: select(lift(a, INT) < b, lift(a, INT), b),
}


@dataclasses.dataclass
class Frame:
    """What arrays need from the kernel around them: the length, the buffers, and which rows read others."""

    rows: Node  # the series' length, `n`
    buffers: int  # how many buffers the data fill; long constants follow them
    constants: list[NDArray] = dataclasses.field(default_factory=list)
    crossings: int = 0  # how often one row has been read from another
    crossed: int = 0  # the variables that were read so

    def cross(self, nodes: Iterable[Node]) -> None:
        self.crossings += 1
        self.crossed |= graph.mask_of(nodes)

    def size(self, size: Size) -> Node:
        if not is_symbolic(size):
            return lift(int(size), INT)
        if "^" in str(size):
            raise Unsupported(f"an axis has length {size}")
        return evaluate_size(size, self.rows, **_SIZE_FUNCTIONS)

    def constant(self, value: Value) -> Cells:
        kind = kind_of(value.dtype)
        if not isinstance(value.constant, np.ndarray):
            raise Unsupported("a derivative rule closes over a traced value")
        if not any(map(is_long, value.shape)):
            return cells_of([lift(x, kind) for x in value.constant.ravel().tolist()], value.constant.shape)
        return stored(self._buffer_of(value.constant), lift(0, INT), None, value.shape, self)

    def _buffer_of(self, constant: ArrayLike) -> int:
        flat = np.array(constant, float).ravel()
        for position, known in enumerate(self.constants):
            if np.array_equal(known.view(np.int64), flat.view(np.int64)):
                return self.buffers + position
        self.constants.append(flat)
        return self.buffers + len(self.constants) - 1

    def reindexed(self, cells: Cells, shape: Shape, index: Sequence[Position | None]) -> Cells:
        """The cells with the variable of each long axis replaced by that axis' entry in the index."""
        pairs = ((old, new) for old, new in zip(indices_of(shape), index, strict=True) if new is not old)
        if not (changes := {old: lift(new, INT) for old, new in pairs if old is not None and new is not None}):
            return cells
        self.cross(cells.flat)
        return cells_of(graph.substitute(list(cells.flat), changes), cells.shape)

    def pick(self, cells: Cells, shape: Shape, index: Sequence[Position]) -> Node:
        """One element, at an index of integers or nodes."""
        known = [i.value if isinstance(i, Node) and is_constant(i) else i for i in index]
        places = [
            0 if is_long(size) else slice(None) if isinstance(i, Node) else min(max(i, 0), size - 1)
            for i, size in zip(known, shape, strict=True)
        ]
        chosen = self.reindexed(cells[(*places, ...)], shape, known)
        varying = [lift(i, INT) for i, place in zip(known, places, strict=True) if isinstance(place, slice)]
        if chosen.size > _LONGEST_CHOSEN and all(is_constant(x) and x.kind == FLOAT for x in chosen.flat):
            place = lift(0, INT)
            for i, size in zip(varying, chosen.shape, strict=True):
                place = place * size + clamp(i, 0, size - 1)
            return load(self._buffer_of([x.value for x in chosen.flat]), place)
        for i in varying:
            options, chosen = chosen, chosen[0, ...]
            for position in range(1, len(options)):
                chosen = each(select, scalar(i >= position), options[position, ...], chosen)
        return chosen.item()

    def reduce(self, combine: Binary, initial: Node, terms: Cells, shape: Shape, kept: Shape = ()) -> Node:
        """Combine all elements of an array. Its axes are indexed as if they followed the `kept` ones."""
        total = initial
        for position, term in enumerate(terms.flat):
            total = combine(total, term) if position else term
        for size, index in zip(reversed(shape), reversed(indices_of([*kept, *shape])), strict=False):
            if index is not None:
                self.cross([total])
                if is_constant(rows := self.size(size)) and rows.value <= 1:
                    total = graph.substitute([total], {index: lift(0, INT)})[0] if rows.value else initial
                else:
                    total = reduce_rows(combine, initial, total, rows, index)
        return total
