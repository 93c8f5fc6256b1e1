"""Functions made from a log-likelihood. Each takes one more data argument, after the others."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlik._errors import ModelError
from jaxlik._objective.objective import Function, Signature
from jaxlik._trace.marks import MARKED, PREFIX
from jaxlik._trace.program import Program, Step, Value
from jaxlik._trace.repairs import elementwise_step


def weighted(function: Function) -> Function:
    """With each term multiplied by its row's weight."""
    return function.remember(weighted, lambda: _wrapped(function, _times_weights))


def unweighted(function: Function) -> Function:
    """The same function, ignoring the weights."""
    return function.remember(unweighted, lambda: _wrapped(function, _without_weights))


def _wrapped(function: Function, wrapper: Callable[..., Any]) -> Function:
    return Function(functools.partial(wrapper, function.call), function.size, function.role, function.is_guess)


def _times_weights(call: Callable[..., Any], x: Any, *data: Any) -> Any:
    terms, weights = call(x, *data[:-1]), data[-1]
    if terms.shape[:1] != weights.shape:
        found = f"{terms.shape[0]} terms for {weights.shape[0]} rows" if terms.ndim else "their total"
        raise ModelError(f"Weights need one term for each row, but the function returns {found}.")
    return jnp.where(weights == 0, 0.0, weights * terms) if terms.ndim == 1 else terms


def _without_weights(call: Callable[..., Any], x: Any, *data: Any) -> Any:
    return call(x, *data[:-1])


def _is_kink(step: Step) -> bool:
    return step.params.get("scalar") is MARKED[PREFIX + "kink"]


def has_kinks(program: Program) -> bool:
    return any(map(_is_kink, program.walk()))


def rounded(function: Function) -> Function:
    """With each `kink` rounded over a width, which is one number for each series."""
    return function.remember(rounded, lambda: _Rounded(function.call, function.size, function.role))


class _Rounded(Function):
    def _trace(self, signature: Signature, rows: Any) -> Program:
        program, width = super()._trace(signature[:-1], rows), Value((), np.dtype(float))
        return Program([*program.inputs, width], _with_width(program, width), program.outputs)


def _hyperbola(z: Any, width: Any) -> Any:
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
