"""Runs a program with JAX."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxlik._trace.program import Program, Step, Value


def run(program: Program, *arguments: ArrayLike) -> list[Array]:
    values: dict[Value, Any] = dict(zip(program.inputs, arguments, strict=True))
    for step in program.steps:
        inputs = [values.get(value, value.constant) for value in step.inputs]
        results = _CONTROL[step.name](step, *inputs) if step.name in _CONTROL else step.function(*inputs)
        values.update(zip(step.outputs, results if isinstance(results, list) else [results], strict=True))
    return [values.get(value, value.constant) for value in program.outputs]


def _scan(step: Step, *inputs: Array) -> list[Array]:
    constants, carries = step.params["constants"], step.params["carries"]

    def body(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
        outputs = run(step.bodies[0], *inputs[:constants], *carry, *row)
        return outputs[:carries], outputs[carries:]

    initial, rows = list(inputs[constants : constants + carries]), list(inputs[constants + carries :])
    final, stacked = lax.scan(body, initial, rows, step.params["length"], step.params["reverse"])
    return final + stacked


def _while(step: Step, *inputs: Array) -> list[Array]:
    split = step.params["cond_nconsts"]
    first = split + step.params["body_nconsts"]

    def going(carry: list[Array]) -> Array:
        return run(step.bodies[0], *inputs[:split], *carry)[0]

    def body(carry: list[Array]) -> list[Array]:
        # Under the user's vmap the test has one answer per member, on the leading axes.
        test, following = going(carry), run(step.bodies[1], *inputs[split:first], *carry)
        return [
            jnp.where(jnp.expand_dims(test, range(test.ndim, jnp.ndim(old))), new, old)
            for new, old in zip(following, carry, strict=True)
        ]

    return lax.while_loop(lambda carry: jnp.any(going(carry)), body, list(inputs[first:]))


def _cond(step: Step, index: Array, *operands: Array) -> list[Array]:
    if step.params.get("branches_platforms"):  # one branch per platform: JAX must choose
        return list(step.function(index, *operands))
    return lax.switch(index, [functools.partial(run, body) for body in step.bodies], *operands)


_CONTROL: dict[str, Callable[..., list[Array]]] = {"scan": _scan, "while": _while, "cond": _cond}
