"""Replaces steps of a program by others, which are written as JAX functions."""

import dataclasses
from collections.abc import Callable, Sequence

import jax

from jaxlik._trace.program import Program, Step, Value, trace

type Rule = Callable[["Writer", Step], Sequence[Value] | None]  # writes a step anew and gives its outputs, or declines


class NeedsLength(Exception):
    """A step can be rewritten only for one length of series at a time, so there is no program for any length."""


class Writer:
    """Collects the steps of a new program."""

    def __init__(self) -> None:
        self.steps: list[Step] = []

    def call(self, function: Callable[..., object], *inputs: Value) -> list[Value]:
        """Write the steps of a JAX function, and return its flat outputs."""
        return self.inline(trace(function, *(jax.ShapeDtypeStruct(v.shape, v.dtype) for v in inputs)), inputs)

    def inline(self, program: Program, inputs: Sequence[Value], rule: Rule | None = None) -> list[Value]:
        """Write the steps of a program that is used nowhere else, except those that the rule writes itself."""
        renamed = dict(zip(program.inputs, inputs, strict=True))
        for old in program.steps:
            step = dataclasses.replace(old, inputs=[renamed.get(value, value) for value in old.inputs])
            if rule and (outputs := rule(self, step)) is not None:
                renamed.update(zip(step.outputs, outputs, strict=True))
            else:
                self.steps.append(step)
        return [renamed.get(value, value) for value in program.outputs]


def rewritten(program: Program, rule: Rule) -> Program:
    """The program with a rule applied to every step, and to the steps of a body before the step that holds it."""

    def inside_out(writer: Writer, step: Step) -> Sequence[Value] | None:
        step.bodies = tuple(rewritten(body, rule) for body in step.bodies)
        return rule(writer, step)

    writer = Writer()
    outputs = writer.inline(program, program.inputs, inside_out)
    return Program(program.inputs, writer.steps, outputs).pruned()
