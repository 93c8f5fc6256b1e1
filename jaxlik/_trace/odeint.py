"""Opens `jax.experimental.ode.odeint`, so that its own steps are differentiated forwards.

JAX differentiates it only backwards, by solving a second equation. Here the step sizes are held instead, so the
derivatives are what the same steps give for the sensitivity equations.
"""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlik._trace.program import Program, Step, Value
from jaxlik._trace.rewrite import Writer, rewritten

MOST_STEPS = 10_000  # between two times, unless `mxstep` is given; a search may try rates that would never finish
_TIME, _STEP_SIZE = -4, -3  # among the carries of both of its loops, which end with the last time and a polynomial


def with_open_odeint(program: Program) -> Program:
    """Any other `custom_vjp` needs reverse mode, which cannot pass the open loops. Such a program stays as it is."""
    if all(step.bodies for step in program.walk() if step.name == "custom_vjp_call"):
        return rewritten(program, _opened)
    return program


def _opened(writer: Writer, step: Step) -> Sequence[Value] | None:
    if step.name == "optimization_barrier":
        return step.inputs
    return writer.inline(step.bodies[0], step.inputs, _over_times) if step.name == "custom_vjp_call" else None


def _is_stepping(step: Step) -> bool:
    """Whether this is the loop that steps to the next time. Loops of the vector field lie within it or outside both."""
    return step.name == "while" and step.params["body_jaxpr"].debug_info.func_filename == _solver_file()


def _solver_file() -> str:
    from jax.experimental import ode  # only a program that calls it gets here

    return ode.__file__


def _over_times(writer: Writer, step: Step) -> None:
    """Hold the first step size of the scan over the times, and mend the loop inside it."""
    if step.name == "scan" and any(map(_is_stepping, step.bodies[0].steps)):
        place, (body,), inner = step.params["constants"] + step.params["carries"] + _STEP_SIZE, step.bodies, Writer()
        (step.inputs[place],) = writer.call(lax.stop_gradient, step.inputs[place])
        outputs = inner.inline(body, body.inputs, _to_next_time)
        step.bodies = (Program(body.inputs, inner.steps, outputs),)


def _to_next_time(writer: Writer, step: Step) -> Sequence[Value] | None:
    """Hold the later step sizes. A loop that falls short of its time gives NaN, where JAX would extrapolate."""
    if not _is_stepping(step):
        return None
    (test, body), inner = step.bodies, Writer()
    following = inner.inline(body, body.inputs)
    (following[_STEP_SIZE],) = inner.call(lax.stop_gradient, following[_STEP_SIZE])
    limited = [dataclasses.replace(s, inputs=list(map(_limited, s.inputs))) for s in test.steps]
    step.bodies = Program(test.inputs, limited, test.outputs), Program(body.inputs, inner.steps, following)
    writer.steps.append(step)
    outputs, target = list(step.outputs), step.inputs[0]
    (outputs[_TIME],) = writer.call(lambda t, target: jnp.where(t < target, np.nan, t), outputs[_TIME], target)
    return outputs


def _limited(value: Value) -> Value:
    is_unlimited = value.constant is not None and value.shape == () and value.constant == np.inf
    return dataclasses.replace(value, constant=np.array(float(MOST_STEPS))) if is_unlimited else value
