"""Objectives made from another one. Each takes one more data argument, after the others."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlik._errors import ModelError
from jaxlik._objective.objective import Objective, Signature, Traced
from jaxlik._trace.marks import MARKED, PREFIX
from jaxlik._trace.program import Program, Step, Value, trace
from jaxlik._trace.repairs import REPLACEMENTS, elementwise_step, repaired

type _Change = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]  # from x, the terms and the new argument


class _Extended(Objective):
    """Its program extends that of its base, so the user's function is not traced again."""

    def __init__(self, base: Objective, change: _Change | None) -> None:
        """Without a change to the terms, the base's kinks are rounded."""
        super().__init__(functools.partial(_changed, base.call, change), base.size, base.role)
        self._base, self._change = base, change

    def _trace_for_any_length(self, signature: Signature) -> Traced | None:
        traced = self._base.for_any_length(signature[:-1])
        return traced and traced._replace(program=self._extended(traced.program, signature[-1].spec(traced.rows)))

    def _trace(self, signature: Signature, rows: Any) -> Program:
        return self._extended(self._base.for_length(signature[:-1], rows), signature[-1].spec(rows))

    def _extended(self, program: Program, spec: jax.ShapeDtypeStruct) -> Program:
        if self._change is None:
            width = Value((), np.dtype(float))
            return Program([*program.inputs, width], _with_width(program, width), program.outputs)
        ends = program.inputs[0], program.outputs[0]
        rest = trace(self._change, *(jax.ShapeDtypeStruct(v.shape, v.dtype) for v in ends), spec, whole=REPLACEMENTS)
        rest, joints = repaired(rest, set(rest.inputs[:2])), dict(zip(rest.inputs, ends, strict=False))
        steps = [dataclasses.replace(step, inputs=[joints.get(v, v) for v in step.inputs]) for step in rest.steps]
        return Program(
            [*program.inputs, rest.inputs[2]], program.steps + steps, [joints.get(v, v) for v in rest.outputs]
        )


def _changed(call: Callable[..., jax.Array], change: _Change | None, x: jax.Array, *data: jax.Array) -> jax.Array:
    terms = call(x, *data[:-1])
    return terms if change is None else change(x, terms, data[-1])


def weighted(objective: Objective) -> Objective:
    """The objective with each term multiplied by its row's weight."""
    return objective.remember(weighted, lambda: _Extended(objective, _times_weights))


def _times_weights(x: jax.Array, terms: jax.Array, weights: jax.Array) -> jax.Array:
    if terms.shape[:1] != weights.shape:
        found = f"{terms.shape[0]} terms for {weights.shape[0]} rows" if terms.ndim else "their total"
        raise ModelError(f"Weights need one term for each row, but the function returns {found}.")
    return jnp.where(weights == 0, 0.0, weights * terms) if terms.ndim == 1 else terms


@functools.lru_cache(maxsize=8)
def tethered(objective: Objective, function: Callable[[jax.Array], jax.Array]) -> Objective:
    """The total, less a penalty that holds one element of a function of the coordinates near a target.

    The new argument has that element's position, the target, and the inverse of the slack.
    """

    def change(x: jax.Array, terms: jax.Array, settings: jax.Array) -> jax.Array:
        (element, target, stiffness), values = settings, function(x)
        value = jnp.where(np.arange(len(values)) == element, values, 0.0).sum()
        return terms.sum() - 0.5 * ((value - target) * stiffness) ** 2

    return _Extended(objective, change)


def rounded(objective: Objective) -> Objective:
    """The objective with each `kink` rounded over a width, which is one number for each series."""
    return objective.remember(rounded, lambda: _Extended(objective, None))


def has_kinks(program: Program) -> bool:
    return any(map(_is_kink, program.walk()))


def _is_kink(step: Step) -> bool:
    return step.params.get("scalar") is MARKED[PREFIX + "kink"]


def _hyperbola(z: jax.Array, width: jax.Array) -> jax.Array:
    return jnp.sqrt(z * z + width * width)


def _with_width(program: Program, width: Value) -> list[Step]:
    def rewritten(step: Step) -> Step:
        if _is_kink(step):
            return elementwise_step(_hyperbola, [*step.inputs, width], step.outputs)
        if step.name != "scan":
            return step
        (body,), inner = step.bodies, Value((), width.dtype)
        body = Program([inner, *body.inputs], _with_width(body, inner), body.outputs)
        params = step.params | {"constants": step.params["constants"] + 1}
        return dataclasses.replace(step, inputs=[width, *step.inputs], params=params, bodies=(body,))

    return list(map(rewritten, program.steps))
