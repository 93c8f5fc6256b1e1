"""Draws random numbers with fixed keys once, while tracing, so that a simulated likelihood reads them as constants."""

import dataclasses
from collections.abc import Collection, Iterable

import jax
import numpy as np

from jaxlik._trace.buffers import is_traced
from jaxlik._trace.program import Program, Step, Value
from jaxlik._trace.rewrite import NeedsLength
from jaxlik._trace.rows import has_rows
from jaxlik._trace.run import run

_MOST_NUMBERS = 2**24  # in one array of draws


def is_random(step: Step) -> bool:
    return step.name.startswith(("random_", "threefry")) or any(is_random(s) for b in step.bodies for s in b.steps)


def with_fixed_draws(program: Program) -> Program:
    """The program with constants in place of what it computes from random bits and other constants alone."""
    known, drawn, steps = set[Value](), set[Value](), []
    for whole in program.steps:
        for step in _draws_first(whole, known):
            steps.append(step)
            _follow(step, known, drawn)
    rest = [step for step in steps if drawn.isdisjoint(step.outputs)]
    if not (wanted := _read_by(rest, program.outputs, among=drawn)):
        return program
    early = Program([], steps, wanted).pruned()
    if any(has_rows(v) for step in early.walk() for v in step.outputs) or any(map(_reads_length, early.walk())):
        raise NeedsLength
    if any(np.prod(value.shape) > _MOST_NUMBERS for value in wanted):
        return program
    with jax.core.eval_context():  # the user may be tracing a whole fit
        results = jax.jit(lambda: run(early))()
    constants = {
        value: dataclasses.replace(value, constant=np.asarray(result) if isinstance(value.dtype, np.dtype) else result)
        for value, result in zip(wanted, results, strict=True)
    }
    rest = [dataclasses.replace(step, inputs=[constants.get(v, v) for v in step.inputs]) for step in rest]
    return Program(program.inputs, rest, [constants.get(v, v) for v in program.outputs]).pruned()


def _follow(step: Step, known: set[Value], drawn: set[Value]) -> None:
    """Add the step's outputs to the values that constants alone decide, and to those among them that are random."""
    if all(_is_known(value, known) for value in step.inputs) and _can_run_early(step, drawn):
        known.update(step.outputs)
        drawn.update(step.outputs if is_random(step) or not drawn.isdisjoint(step.inputs) else ())


def _reads_length(step: Step) -> bool:
    return step.name == "dim_as_value"


def _is_known(value: Value, known: Collection[Value]) -> bool:
    return value in known or (value.constant is not None and not is_traced(value.constant))


def _can_run_early(step: Step, drawn: set[Value]) -> bool:
    """Draws that are only spread over the rows, or that meet the row numbers, still serve every length."""
    if any(is_traced(value.constant) for body in step.bodies for inner in body.walk() for value in inner.inputs):
        return False
    if is_random(step) or drawn.isdisjoint(step.inputs):
        return True
    return not any(map(has_rows, step.outputs)) or any(has_rows(value) for value in step.inputs if value in drawn)


def _read_by(steps: Iterable[Step], outputs: Iterable[Value], among: Collection[Value]) -> list[Value]:
    read = [*(value for step in steps for value in step.inputs), *outputs]
    return [value for value in dict.fromkeys(read) if value in among]


def _draws_first(scan: Step, known: set[Value]) -> list[Step]:
    """Split a scan that draws as it goes into one that only draws, and one that reads those draws row by row."""
    if scan.name != "scan" or not is_random(scan) or all(_is_known(value, known) for value in scan.inputs):
        return [scan]
    (body,), first, count = scan.bodies, scan.params["constants"], scan.params["carries"]
    fixed = {inner for inner, outer in zip(body.inputs, scan.inputs, strict=True) if _is_known(outer, known)}
    carries = list(zip(body.inputs[first : first + count], body.outputs, strict=False))
    while True:
        inside, drawn = set(fixed), set[Value]()
        for step in body.steps:
            _follow(step, inside, drawn)
        if not (moved := {carry for carry, following in carries if not _is_known(following, inside)} & fixed):
            break
        fixed -= moved
    drawn |= {carry for carry, following in carries if carry in fixed and following in drawn}
    early = [i for i, (carry, _) in enumerate(carries) if carry in fixed]
    late = [i for i, (carry, _) in enumerate(carries) if carry not in fixed or carry not in drawn]
    rest = [step for step in body.steps if drawn.isdisjoint(step.outputs)]
    results = [*(body.outputs[i] for i in late), *body.outputs[count:]]
    handed = _read_by(Program([], rest, results).pruned().steps, results, among=drawn)
    stacks = [Value((scan.params["length"], *value.shape), value.dtype) for value in handed]

    def part(kept: list[int], pairs: list[tuple[Value, Value]], program: Program, outputs: list[Value]) -> Step:
        """A scan with some of the carries, and with those other inputs that its body reads."""
        read = set(_read_by(program.steps, program.outputs, among=dict(pairs)))
        constants, rows = (
            [pair for pair in side if pair[0] in read] for side in (pairs[:first], pairs[first + count :])
        )
        chosen = [*constants, *(pairs[first + i] for i in kept), *rows]
        program.inputs, params = [inner for inner, _ in chosen], {"constants": len(constants), "carries": len(kept)}
        return Step("scan", [outer for _, outer in chosen], outputs, scan.params | params, scan.function, (program,))

    pairs = list(zip(body.inputs, scan.inputs, strict=True))
    finals = [dataclasses.replace(scan.outputs[i]) if i in late else scan.outputs[i] for i in early]
    drawing = Program([], body.steps, [*(body.outputs[i] for i in early), *handed]).pruned()
    return [
        part(early, pairs, drawing, finals + stacks),
        part(
            late,
            [*pairs, *zip(handed, stacks, strict=True)],
            Program([], rest, results).pruned(),
            [*(scan.outputs[i] for i in late), *scan.outputs[count:]],
        ),
    ]
