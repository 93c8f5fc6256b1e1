"""Turns a traced program into a graph of scalars."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxlik._kernel import arrays
from jaxlik._kernel.cells import Cells, Frame, build, cell_shape, cells_of, each, is_long, kind_of
from jaxlik._kernel.graph import (
    FLOAT,
    INT,
    ROW,
    Loop,
    Node,
    Unsupported,
    convert,
    is_constant,
    lift,
    node,
    substitute,
    variable,
)
from jaxlik._kernel.primitives import choose, elementwise_rule
from jaxlik._trace.program import Program, Step, Value, trace


def _flat(groups: Sequence[Cells]) -> list[Node]:
    return [cell for cells in groups for cell in cells.flat]


def _shaped_like(nodes: Sequence[Node], groups: Sequence[Cells]) -> list[Cells]:
    rest = iter(nodes)
    return [cells_of([next(rest) for _ in range(cells.size)], cells.shape) for cells in groups]


@functools.cache
def scalar_program(function: Callable[..., Any], *dtypes: Any) -> Program:
    return trace(function, *(jax.ShapeDtypeStruct((), dtype) for dtype in dtypes))


@dataclasses.dataclass(frozen=True)
class Lowering:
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
            values.update(zip(step.outputs, results if isinstance(results, list) else [results], strict=True))
        return [read(value) for value in program.outputs]

    def scalars(self, program: Program, *arguments: Node) -> list[Node]:
        return _flat(self(program, *(cells_of([argument], ()) for argument in arguments)))

    def _step(self, step: Step, *inputs: Cells) -> Cells | list[Cells]:
        if rule := elementwise_rule(step):
            return each(rule, *inputs)
        if step.name in arrays.RULES:
            return arrays.RULES[step.name](self.frame, step, *inputs)
        match step.name:
            case "elementwise":
                program = scalar_program(step.params["scalar"], *(value.dtype for value in step.inputs))
                result = each(lambda *cells: self.scalars(program, *cells)[0], *inputs)
                return np.broadcast_to(result, cell_shape(step.outputs[0].shape))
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

    def _scan(self, step: Step, *inputs: Cells) -> list[Cells]:
        first, count, length = (step.params[key] for key in ("constants", "carries", "length"))
        constants, initial = inputs[:first], list(inputs[first : first + count])
        sequences = list(zip(step.inputs, inputs, strict=True))[first + count :]

        def turn(carry: Sequence[Cells], row: Any) -> tuple[list[Cells], list[Cells]]:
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
        if step.params["reverse"]:
            raise Unsupported("it scans backwards along the rows")
        index, carries = variable(INT), self._carries(step.outputs[:count])
        following, outputs = turn(carries, index)
        self.frame.crossings += 1
        loop = Loop("scan", index, _flat(carries), _flat(initial), _flat(following))
        finals = _shaped_like(loop.states(self.frame.size(length)), carries)
        rows = _shaped_like(substitute(_flat(outputs), loop.at(ROW)), outputs)
        return finals + [cells[None] for cells in rows]

    def _while(self, step: Step, *inputs: Cells) -> list[Cells]:
        split = step.params["cond_nconsts"]
        first, carries = split + step.params["body_nconsts"], self._carries(step.outputs)
        (test,) = self(step.bodies[0], *inputs[:split], *carries)
        if test.shape:
            raise Unsupported("it maps a while loop over an array")
        following = self(step.bodies[1], *inputs[split:first], *carries)
        loop = Loop("while", test.item(), _flat(carries), _flat(inputs[first:]), _flat(following))
        return _shaped_like(loop.results(), carries)

    def _carries(self, values: Sequence[Value]) -> list[Cells]:
        if any(is_long(size) for value in values for size in value.shape):
            raise Unsupported("a loop carries a long array")
        return [build(v.shape, lambda _, v=v: variable(kind_of(v.dtype))) for v in values]  # type: ignore[misc]

    def _custom_jvp(self, step: Step, *inputs: Cells) -> list[Cells]:
        """The plain outputs, each tagged with its partial derivatives according to the rule."""
        crossings = self.frame.crossings
        outputs = Lowering(self.frame)(step.bodies[0], *inputs)
        moving = [
            i for i, cells in enumerate(inputs) if any(c.kind == FLOAT and c.free & ~ROW.free for c in cells.flat)
        ]
        if not self.derivatives or not moving:
            return outputs
        if self.frame.crossings != crossings and step.params["from_jax"]:  # JAX's rules only save work
            return self(step.bodies[0], *inputs)

        def tangents_of(primals: list[Any], tangents: list[Any]) -> Any:
            def call(*moved: Any) -> Any:
                replaced = dict(zip(moving, moved, strict=True))
                return step.function(*(replaced.get(i, primal) for i, primal in enumerate(primals)))

            results = jax.jvp(call, [primals[i] for i in moving], tangents)
            return [t if t.dtype == float else r for r, t in zip(*results, strict=True)]

        specs = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in step.inputs]
        seeds = [each(lambda _: variable(FLOAT), inputs[i]) for i in moving]
        rule = trace(tangents_of, specs, [specs[i] for i in moving])
        linear = _flat(Lowering(self.frame, self.derivatives - 1)(rule, *inputs, *seeds))
        if self.frame.crossings != crossings:
            raise Unsupported("a custom_jvp function combines several rows")
        sources = dict(zip(_flat(seeds), _flat([inputs[i] for i in moving]), strict=True))

        def tagged(value: Node, tangent: Node) -> Node:
            used = [seed for seed in sources if tangent.free & seed.free]
            pairs: list[Node] = []
            for seed in used:
                pairs += sources[seed], substitute([tangent], {s: lift(s is seed, FLOAT) for s in used})[0]
            return node("custom", (value, *pairs), FLOAT) if value.kind == FLOAT else value

        return _shaped_like(list(map(tagged, _flat(outputs), linear)), outputs)
