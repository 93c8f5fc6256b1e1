"""Builds the graph of one member's work from the user's program and from plain JAX functions."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import numpy as np

from jaxlik._kernel.ir import graph
from jaxlik._kernel.ir.graph import INDICES, ROW, Graph, Loop, Node, Unsupported, ancestors, convert, lift, select
from jaxlik._kernel.ir.loops import reduce_rows
from jaxlik._kernel.ir.operations import BOOL, FLOAT, INT
from jaxlik._kernel.lower.cells import Cells, Frame, build, cells_of, each, kind_of, nodes_of, scalar, stored
from jaxlik._kernel.lower.derivative import gradient_and_hessian, without_derivative_marks
from jaxlik._kernel.lower.lowering import Lowering
from jaxlik._kernel.lower.sums import with_cheaper_sums
from jaxlik._trace.program import Program, trace

_MOST_INSTRUCTIONS = 100_000  # about half a minute to compile; XLA is no quicker for a scan of that size
_MOST_WORK_DERIVED_TWICE = 1000  # no rule tells which chain rule is cheaper, so small programs try both
_DTYPES = {FLOAT: np.dtype(float), INT: np.dtype(np.int64), BOOL: np.dtype(bool)}


class Argument(Protocol):
    """What the builder must know of one data argument."""

    @property
    def along_rows(self) -> bool: ...


def _spec(cells: Cells) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(cells.shape, _DTYPES[cells.flat[0].kind] if cells.size else float)


def _nodes(tree: object) -> list[Node]:
    return nodes_of(jax.tree.leaves(tree))


def across_lanes(x: Node) -> Node:
    """The sum over the lanes of a tile."""
    return graph.apply("across_lanes", convert(x, FLOAT))


class Builder:
    """Builds one member's graph. Its first fields are its length, whether it is one part of a series that fills
    the whole tile, and where it starts in each column. `inputs` adds more.
    """

    def __init__(self, program: Program, signature: Sequence[Argument], rows: int | None) -> None:
        self._program = program
        self.output_shape: tuple[Any, ...] = program.outputs[0].shape
        self._fields: list[Node] = []
        self._stores = False
        length = convert(self._field(), INT)
        self._is_part = convert(self._field(), BOOL)
        self.frame = Frame(length if rows is None else lift(rows, INT), buffers=len(signature))
        used = {value for step in program.steps for value in step.inputs} | set(program.outputs)
        self._data: list[Cells] = []
        for buffer, (argument, value) in enumerate(zip(signature, program.inputs[1:], strict=True)):
            first, extent = convert(self._field(), INT), self.frame.rows if argument.along_rows else None
            cells = stored(buffer, first, extent, value.shape if value in used else (1,), self.frame)
            self._data.append(each(functools.partial(convert, kind=kind_of(value.dtype)), cells))

    def _field(self) -> Node:
        self._fields.append(graph.node("field", (), FLOAT, len(self._fields)))
        return self._fields[-1]

    def inputs(self, specs: object) -> Any:
        """Cells for a tree of per-member arrays."""
        return jax.tree.map(lambda s: build(s.shape, lambda _: convert(self._field(), kind_of(s.dtype))), specs)

    def output(self, x: Cells, derivatives: int = 0) -> Cells:
        """The user's function at x."""
        return Lowering(self.frame, derivatives)(self._program, x, *self._data)[0]

    def total(self, x: Cells) -> Node:
        """The sum of this lane's terms."""
        variables = each(lambda _: graph.variable(FLOAT), x)  # so that whatever computes x is left as it is
        total = with_cheaper_sums(without_derivative_marks([self._total(variables, 0)]))
        return graph.substitute(total, dict(zip(variables.flat, x.flat, strict=True)))[0]

    def jet(self, x: Cells) -> tuple[Cells, Cells, Cells]:
        """The sum of this lane's terms with its gradient and Hessian. The cells of x are variables."""
        total, parameters = self._total(x, derivatives=2), graph.mask_of(x)

        def derived(most_anchors: int) -> list[Node]:
            slopes, hessian = gradient_and_hessian(total, list(x), self.frame, most_anchors)
            return with_cheaper_sums(without_derivative_marks([total, *slopes, *itertools.chain(*hessian)]))

        def work(outputs: list[Node]) -> int:
            """The operations that are repeated for each row on each pass."""
            return sum(bool(y.free & ~parameters and y.free & ~INDICES) for y in ancestors(outputs))

        options = [derived(1)]
        if len(x) > 1 and work(options[0]) <= _MOST_WORK_DERIVED_TWICE:
            options.append(derived(3))
        value, *rest = min(options, key=work)
        return scalar(value), cells_of(rest[: len(x)], x.shape), cells_of(rest[len(x) :], x.shape * 2)

    def _total(self, x: Cells, derivatives: int) -> Node:
        terms = each(lambda term: convert(term, FLOAT), self.output(x, derivatives))
        return self.frame.reduce(Node.__add__, lift(0, FLOAT), terms, self.output_shape)

    def store(self, row: Sequence[Node], first: Node) -> Node:
        """Write each row's values side by side into one more buffer, from row `first` of it."""
        buffer, rows = self.frame.buffers + len(self.frame.constants), self.frame.size(self.output_shape[0])
        self._stores, inside, start = True, (ROW >= 0) & (ROW < rows), (first + ROW) * len(row)  # noqa: SIM300
        stores = [graph.node("store", (start + i, convert(x, FLOAT), inside), FLOAT, buffer) for i, x in enumerate(row)]
        return reduce_rows(Node.__add__, lift(0, FLOAT), functools.reduce(Node.__add__, stores), rows)

    def whole(self, part: Node) -> Node:
        """The sum over a lane's whole series, given that over its own rows."""
        return select(self._is_part, across_lanes(part), part)

    def call(self, function: Callable[..., object], *trees: object) -> Any:
        """Apply a JAX function to trees of cells."""
        structures = []

        def flat(*arguments: object) -> list[jax.Array]:
            leaves, structure = jax.tree.flatten(function(*arguments))
            structures.append(structure)
            return leaves

        program = trace(flat, *jax.tree.map(_spec, trees))
        return jax.tree.unflatten(structures[0], Lowering(self.frame)(program, *jax.tree.leaves(trees)))

    def while_loop[T](self, test: Callable[[T], Node], body: Callable[[T], T], initial: T) -> T:
        carries = jax.tree.map(lambda cells: each(lambda x: graph.variable(x.kind), cells), initial)
        loop = Loop("while", test(carries), _nodes(carries), _nodes(initial), _nodes(body(carries)))
        results = iter(loop.results())
        return jax.tree.map(lambda cells: each(lambda _: next(results), cells), carries)

    def finish(self, results: object) -> tuple[Graph, Any]:
        """The graph, and the shapes and types of its results."""
        buffers = self.frame.buffers + len(self.frame.constants) + self._stores
        return Graph(self._fields, finished(_nodes(results)), buffers, self.frame.rows), jax.tree.map(_spec, results)


def finished(results: Sequence[Node]) -> list[Node]:
    """The outputs of a kernel, as floats."""
    outputs = without_derivative_marks([convert(x, FLOAT) for x in results])
    if len(ancestors(outputs)) > _MOST_INSTRUCTIONS:
        raise Unsupported("it unrolls into too many operations")
    return outputs
