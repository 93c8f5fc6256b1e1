"""Turns a traced program into a graph of scalars."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jaxlik._kernel.ir import graph
from jaxlik._kernel.ir.graph import COLUMN, INDICES, ROW, Loop, Node, Unsupported, convert, is_constant, lift
from jaxlik._kernel.ir.loops import reduce_rows, summands
from jaxlik._kernel.ir.operations import FLOAT, INT
from jaxlik._kernel.lower import arrays, matrices, sorting
from jaxlik._kernel.lower.cells import (
    Cells,
    Frame,
    Position,
    build,
    cell_shape,
    cells_of,
    each,
    indices_of,
    is_long,
    kind_of,
    nodes_of,
    scalar,
)
from jaxlik._kernel.lower.primitives import choose, elementwise_rule, overflowed
from jaxlik._trace.program import Program, Step, Value, trace
from jaxlik._trace.special import logaddexp

_ARRAY_RULES = arrays.RULES | matrices.RULES | {"sort": sorting.sort}


def _shaped_like(nodes: Sequence[Node], groups: Sequence[Cells]) -> list[Cells]:
    rest = iter(nodes)
    return [cells_of([next(rest) for _ in range(cells.size)], cells.shape) for cells in groups]


def _on_own_axes(results: list[Cells], values: Sequence[Value], carried: Sequence[Value]) -> list[Cells]:
    """The results without indices that they lack. Beside a long carry, a short one seems to depend on the row."""
    if not any(is_long(size) for value in carried for size in value.shape):
        return results
    strays = [{i: lift(0, INT) for i in (ROW, COLUMN) if i not in indices_of(value.shape)} for value in values]
    return [cells_of(graph.substitute(list(c.flat), stray), c.shape) for c, stray in zip(results, strays, strict=True)]


def _variables_for(value: Value) -> Cells:
    return build(value.shape, lambda _: graph.variable(kind_of(value.dtype)))


def _increment(following: Node, carry: Node) -> Node | None:
    """What a step adds to a carry, if it does nothing else with it."""
    if carry.kind != FLOAT:
        return None
    if not (parts := summands(following, carry)):
        return lift(0, FLOAT) if following is carry else None
    inner = _increment(parts[0], carry)
    return None if inner is None else inner + parts[1]


@functools.cache
def scalar_program(function: Callable[..., jax.Array], *dtypes: np.dtype) -> Program:
    return trace(function, *(jax.ShapeDtypeStruct((), dtype) for dtype in dtypes))


@dataclasses.dataclass(frozen=True)
class Lowering:
    """A function from a program and the cells of its inputs to the cells of its outputs."""

    frame: Frame
    derivatives: int = 0  # how many will be taken, so how deep `custom_jvp` rules must be followed

    def __call__(self, program: Program, *arguments: Cells) -> list[Cells]:
        values = dict(zip(program.inputs, arguments, strict=True))

        def read(value: Value) -> Cells:
            if value not in values:
                kind = kind_of(value.dtype)
                values[value] = each(lambda x: convert(x, kind), self.frame.constant(value))
            return values[value]

        for step in program.steps:
            for output in step.outputs:
                kind_of(output.dtype), cell_shape(output.shape)  # each refuses what the kernel cannot hold
            results = self._step(step, *map(read, step.inputs))
            if step.params.get("overflows"):
                results = each(functools.partial(overflowed, dtype=step.outputs[0].dtype), results)
            values.update(zip(step.outputs, results if isinstance(results, list) else [results], strict=True))
        return [read(value) for value in program.outputs]

    def scalars(self, program: Program, *arguments: Node) -> list[Node]:
        return nodes_of(self(program, *map(scalar, arguments)))

    def _step(self, step: Step, *inputs: Cells) -> Cells | list[Cells]:
        if rule := elementwise_rule(step):
            return each(rule, *self._aligned(step, inputs))
        if step.name in _ARRAY_RULES:
            return _ARRAY_RULES[step.name](self.frame, step, *inputs)
        match step.name:
            case "elementwise":
                program = scalar_program(step.params["scalar"], *(value.dtype for value in step.inputs))
                result = each(lambda *cells: self.scalars(program, *cells)[0], *self._aligned(step, inputs))
                return np.broadcast_to(result, cell_shape(step.outputs[0].shape))
            case "cumlogsumexp":
                program, nothing = scalar_program(logaddexp, *[np.dtype(float)] * 2), lift(-math.inf, FLOAT)
                return arrays.cumulated(self.frame, step, inputs[0], lambda *x: self.scalars(program, *x)[0], nothing)
            case "custom_linear_solve" if len(step.outputs) == 1:
                return self._linear_solve(step, *inputs)
            case "cond":
                which = inputs[0].item()
                if is_constant(which):
                    return self(step.bodies[which.value], *inputs[1:])
                branches = [self(body, *inputs[1:]) for body in step.bodies]
                return [each(choose, inputs[0], *options) for options in zip(*branches, strict=True)]
            case "scan":
                return self._scan(step, *inputs)
            case "while":
                return self._while(step, *inputs)
            case "custom_jvp_call":
                return self._custom_jvp(step, *inputs)
        raise Unsupported(f"it uses {step.name}")

    def _aligned(self, step: Step, inputs: Sequence[Cells]) -> Sequence[Cells]:
        """The inputs of an elementwise step, indexed like its output."""
        if COLUMN not in (indices := indices_of(step.outputs[0].shape)):
            return inputs
        pairs = zip(inputs, step.inputs, strict=True)
        return [self.frame.reindexed(cells, v.shape, indices[len(indices) - len(v.shape) :]) for cells, v in pairs]

    def _linear_solve(self, step: Step, *inputs: Cells) -> Cells:
        """Solve from the product with the matrix alone, since JAX's own solver reads a factor without derivatives."""
        (product,) = step.bodies
        crossings = self.frame.crossings
        solution = matrices.solved(lambda x: self(product, *inputs[: len(product.inputs) - 1], x)[0], inputs[-1])
        if self.frame.crossings != crossings:
            raise Unsupported("it solves equations that join the rows")
        return solution

    def _scan(self, step: Step, *inputs: Cells) -> list[Cells]:
        first, count, length = (step.params[key] for key in ("constants", "carries", "length"))
        constants, initial = inputs[:first], list(inputs[first : first + count])
        sequences = list(zip(step.inputs, inputs, strict=True))[first + count :]

        def turn(carry: Sequence[Cells], row: Position) -> tuple[list[Cells], list[Cells]]:
            def row_of(value: Value, cells: Cells) -> Cells:
                return build(value.shape[1:], lambda index: self.frame.pick(cells, value.shape, (row, *index)))

            outputs = self(step.bodies[0], *constants, *carry, *(row_of(*pair) for pair in sequences))
            return outputs[:count], outputs[count:]

        if not is_long(length):
            stacks = [np.empty(cell_shape(value.shape), object) for value in step.outputs[count:]]
            for row in reversed(range(length)) if step.params["reverse"] else range(length):
                initial, outputs = turn(initial, row)
                for stack, output in zip(stacks, outputs, strict=True):
                    stack[row, ...] = output
            return initial + stacks
        index, carries = graph.variable(INT), list(map(_variables_for, step.outputs[:count]))
        rows = self.frame.size(length)
        following, outputs = turn(carries, rows - 1 - index if step.params["reverse"] else index)
        self._require_rows_apart(step.outputs[:count], carries)
        loop = Loop("scan", index, nodes_of(carries), nodes_of(initial), nodes_of(following))
        finals = loop.states(rows)
        for position, (carry, start) in enumerate(zip(loop.carries, loop.initial, strict=True)):
            # A running total is a plain sum, and can be simplified as one.
            if (term := _increment(loop.following[position], carry)) is not None and not loop.node().free & INDICES:
                (term,) = graph.substitute([term], loop.at(ROW))
                finals[position] = start + reduce_rows(operator.add, lift(0, FLOAT), term, rows)
        turned = graph.substitute(nodes_of(outputs), loop.at(index))
        self.frame.cross(turned)
        here = {index: rows - 1 - ROW if step.params["reverse"] else ROW, ROW: COLUMN}
        stacked = _shaped_like(graph.substitute(turned, here), outputs)
        results = _shaped_like(finals, carries) + [cells[None] for cells in stacked]
        return _on_own_axes(results, step.outputs, step.outputs[:count])

    def _while(self, step: Step, *inputs: Cells) -> list[Cells]:
        """Lower a while loop. Under `vmap` the test is an array, and each of its elements has a loop of its own."""
        split = step.params["cond_nconsts"]
        first, carries = split + step.params["body_nconsts"], list(map(_variables_for, step.outputs))
        (tests,) = self(step.bodies[0], *inputs[:split], *carries)
        following = self(step.bodies[1], *inputs[split:first], *carries)
        self._require_rows_apart(step.outputs, carries)
        results = [np.empty_like(cells) for cells in carries]
        for index in np.ndindex(tests.shape):
            own = [[cells[(*index, ...)] for cells in group] for group in (carries, inputs[first:], following)]
            loop = Loop("while", tests.item(index), *map(nodes_of, own))
            if loop.node().free & graph.mask_of(nodes_of(carries)):
                raise Unsupported("the members of a mapped while loop read each other")
            for result, cells in zip(results, _shaped_like(loop.results(), own[0]), strict=True):
                result[(*index, ...)] = cells
        return _on_own_axes(results, step.outputs, step.outputs)

    def _require_rows_apart(self, values: Sequence[Value], carries: Sequence[Cells]) -> None:
        """A long array can be carried if each of its rows has a loop of its own."""
        long = [cells for value, cells in zip(values, carries, strict=True) if any(map(is_long, value.shape))]
        if self.frame.crossed & graph.mask_of(nodes_of(long)):
            raise Unsupported("a loop carries a long array whose rows read each other")

    def _custom_jvp(self, step: Step, *inputs: Cells) -> list[Cells]:
        """The plain outputs, each tagged with its partial derivatives according to the rule."""
        crossings = self.frame.crossings
        outputs = Lowering(self.frame)(step.bodies[0], *inputs)
        moving = [i for i, cells in enumerate(inputs) if any(c.kind == FLOAT and c.free & ~INDICES for c in cells.flat)]
        if not self.derivatives or not moving:
            return outputs
        factors = any(inner.name == "lu" for inner in step.bodies[0].walk())
        if (self.frame.crossings != crossings or factors) and step.params["from_jax"]:  # JAX's rules only save work
            return self(step.bodies[0], *inputs)

        def tangents_of(primals: list[jax.Array], tangents: list[jax.Array]) -> list[jax.Array]:
            def call(*moved: jax.Array) -> jax.Array | list[jax.Array]:
                replaced = dict(zip(moving, moved, strict=True))
                return step.function(*(replaced.get(i, primal) for i, primal in enumerate(primals)))

            results = jax.jvp(call, [primals[i] for i in moving], tangents)
            return [t if t.dtype == float else r for r, t in zip(*results, strict=True)]

        specs = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in step.inputs]
        seeds = [each(lambda _: graph.variable(FLOAT), inputs[i]) for i in moving]
        rule = trace(tangents_of, specs, [specs[i] for i in moving])
        linear = nodes_of(Lowering(self.frame, self.derivatives - 1)(rule, *inputs, *seeds))
        if self.frame.crossings != crossings:
            raise Unsupported("a custom_jvp function combines several rows")
        sources = dict(zip(nodes_of(seeds), nodes_of([inputs[i] for i in moving]), strict=True))

        def tagged(value: Node, tangent: Node) -> Node:
            used = [seed for seed in sources if tangent.free & seed.free]
            pairs: list[Node] = []
            for seed in used:
                pairs += sources[seed], graph.substitute([tangent], {s: lift(s is seed, FLOAT) for s in used})[0]
            return graph.node("custom", (value, *pairs), FLOAT) if value.kind == FLOAT else value

        return _shaped_like(list(map(tagged, nodes_of(outputs), linear)), outputs)
