"""Rewrites the steps for which JAX gives a wrong value or derivative. Both back ends see the result."""

import dataclasses
import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik._trace import integrals, matrices, special
from jaxlik._trace.integers import is_lookup
from jaxlik._trace.marks import MARKED
from jaxlik._trace.plain import in_plain_steps
from jaxlik._trace.program import Program, Step, Value

type _Replacement = tuple[Callable[..., Array], *tuple[Value, ...]]  # an elementwise function and its inputs

_NO_INDEX = -(2**31)


def _times_log(x: Array, y: Array) -> Array:
    return x * jnp.log(jnp.where((x == 0) & (y == 0), 1.0, y))


def _times_log1p(x: Array, y: Array) -> Array:
    return x * jnp.log1p(jnp.where((x == 0) & (y == -1), 0.0, y))


def _same(x: Array) -> Array:
    return x


def _log_sigmoid_complement(x: Array) -> Array:
    return -special.softplus(x)


def _maximum(a: Array, b: Array) -> Array:
    # At a tie JAX averages the two slopes. Taking `a` as the larger, as `abs` does at 0, is consistent.
    return jnp.where((a >= b) | (a != a), a, b)


def _minimum(a: Array, b: Array) -> Array:
    return jnp.where((a < b) | (a != a), a, b)


def _power(base: Array, exponent: Array) -> Array:
    frozen = lax.stop_gradient(exponent)
    at_zero = jnp.where(frozen == 1, base, jnp.where(frozen == 2, base * base, 0.0**frozen))
    magnitude = jnp.exp(exponent * jnp.log(jnp.where(base == 0, 1.0, jnp.abs(base))))
    return jnp.where(base == 0, at_zero, magnitude * jnp.where(base < 0, (-1.0) ** frozen, 1.0))


def _log_of_product(data: Array, scale: Array) -> Array:
    """log(data * scale) as two logarithms, so that neither is taken again for each row on each pass."""
    size = jnp.log(jnp.abs(data))
    signed = jnp.where(scale < 0, jnp.where(data > 0, np.nan, size), jnp.where(data < 0, np.nan, size))
    return signed + jnp.log(jnp.abs(scale))


def _power_of_product(data: Array, scale: Array, exponent: Array) -> Array:
    frozen, logarithm = lax.stop_gradient(exponent), jnp.log(jnp.where(data == 0, 1.0, jnp.abs(data)))
    magnitude = jnp.exp(exponent * (logarithm + jnp.log(jnp.abs(scale))))
    return magnitude * jnp.where(data == 0, 0.0**frozen, jnp.where(data * scale < 0, (-1.0) ** frozen, 1.0))


def _with_reciprocal(function: Callable[..., Array], position: int) -> Callable[..., Array]:
    return lambda *values: function(*(1 / v if i == position else v for i, v in enumerate(values)))


# By which of the two factors is a divisor, if any.
_OF_PRODUCT = {
    name: {None: function, 0: _with_reciprocal(function, 0), 1: _with_reciprocal(function, 1)}
    for name, function in (("log", _log_of_product), ("pow", _power_of_product))
}
REPLACEMENTS: dict[str, Callable[..., Array]] = {
    "betaln": special.betaln,
    "_betaln": special.betaln,
    "logaddexp": special.logaddexp,
    "log_ndtr": special.log_ndtr,
    "igamma": lambda a, x: jnp.exp(integrals.log_gammainc(a, x)),
    "igammac": lambda a, x: jnp.exp(integrals.log_gammaincc(a, x)),
    "regularized_incomplete_beta": lambda a, b, x: jnp.exp(integrals.log_betainc(a, b, x)),
    "xlogy": special.xlogy,
    "xlog1py": special.xlog1py,
    "expm": matrices.expm,  # not elementwise: `in_plain_steps` has replaced it before the others are
    **MARKED,
}


def repaired(program: Program, varying: set[Value]) -> Program:
    """The program with its faulty steps replaced. `varying` holds the inputs that move with the parameters."""
    return _repaired(in_plain_steps(program), varying)


def _repaired(program: Program, varying: set[Value]) -> Program:
    varying, sources, steps = set(varying), dict[Value, Step](), []
    for step in program.steps:
        if not varying.isdisjoint(step.inputs):
            varying.update(step.outputs)
        undone = step.outputs[0] in varying and _undone(step, sources)
        sources.update({} if undone else dict.fromkeys(step.outputs, step))
        if replacement := undone or _replacement(step, varying, sources):
            function, *inputs = replacement
            step = elementwise_step(function, inputs, step.outputs, step.name in ("mul", "xlogy", "xlog1py"))
        elif step.name in ("scan", "while", "cond"):
            bodies = tuple(_repaired(body, set(body.inputs) - _steady(step, body, varying)) for body in step.bodies)
            step = dataclasses.replace(step, bodies=bodies)
        elif step.bodies:  # only the kernel reads these, and they hold steps that were kept whole
            step = dataclasses.replace(step, bodies=tuple(_repaired(body, set()) for body in step.bodies))
        elif step.name in ("gather", "dynamic_slice") and step.outputs[0].dtype in (float, np.int64):
            step = _checked_lookup(step)
        steps.append(step)
    return Program(program.inputs, steps, program.outputs).pruned()


def elementwise_step(
    function: Callable[..., Array], inputs: list[Value], outputs: list[Value], linear_in_first: bool = False
) -> Step:
    def spread(*arguments: Array) -> Array:
        return jnp.broadcast_to(function(*map(jnp.asarray, arguments)), outputs[0].shape)

    return Step("elementwise", inputs, outputs, {"scalar": function, "linear_in_first": linear_in_first}, spread)


def _steady(step: Step, body: Program, varying: set[Value]) -> set[Value]:
    """The inputs of a scan's body that are plain data."""
    if step.name != "scan":
        return set()
    carries = body.inputs[step.params["constants"] :][: step.params["carries"]]
    pairs = zip(body.inputs, step.inputs, strict=True)
    return {inner for inner, outer in pairs if outer not in varying} - set(carries)


def _operands(sources: dict[Value, Step], value: Value, name: str) -> list[Value]:
    """The inputs of the step that made a value, if it has this name."""
    source = sources.get(value)
    while source and source.name == "convert_element_type" and source.inputs[0].dtype == float:
        source = sources.get(source.inputs[0])
    return source.inputs if source and source.name == name else []


def _is_one(value: Value) -> bool:
    return isinstance(value.constant, np.ndarray) and value.shape == () and bool(value.constant == 1)


def _undone(step: Step, sources: dict[Value, Step]) -> _Replacement | None:
    """A logarithm of an exponential, a sigmoid or its complement, taken without the round trip."""
    operands = functools.partial(_operands, sources)
    if step.name == "log":
        for name, function in (("exp", _same), ("logistic", special.log_sigmoid)):
            if argument := operands(step.inputs[0], name):
                return function, *argument
        difference = operands(step.inputs[0], "sub")
        subtracted = difference[1:] if difference and _is_one(difference[0]) else []
    else:
        subtracted = operands(step.inputs[0], "neg") if step.name == "log1p" else []
    argument = operands(subtracted[0], "logistic") if subtracted else []
    return (_log_sigmoid_complement, *argument) if argument else None


def _replacement(step: Step, varying: set[Value], sources: dict[Value, Step]) -> _Replacement | None:
    """A better elementwise function for the step, and its inputs."""
    operands = functools.partial(_operands, sources)
    if step.name in REPLACEMENTS:
        return REPLACEMENTS[step.name], *step.inputs
    if step.outputs[0] not in varying or step.outputs[0].dtype != float:
        return None
    varying_first = sorted(step.inputs, key=lambda value: value not in varying)
    if step.name == "log" or (step.name == "pow" and step.inputs[1] in varying):
        written = operands(step.inputs[0], "mul") or operands(step.inputs[0], "div")
        data = [value for value in written if value not in varying and value.shape]
        scale = [value for value in written if value in varying and not value.shape]
        if data and scale:
            divisor = (data + scale).index(written[1]) if operands(step.inputs[0], "div") else None
            return _OF_PRODUCT[step.name][divisor], *(data + scale + step.inputs[1:])
    match step.name:
        case "max" | "min":
            return _maximum if step.name == "max" else _minimum, *varying_first
        case "pow" if step.inputs[1] in varying:
            return _power, *step.inputs
        case "mul" if varying_first[1] not in varying and varying_first[1].constant is None:
            # An outcome that did not occur adds nothing, even where its probability rounds to 0.
            for name, function in (("log", _times_log), ("log1p", _times_log1p)):
                if argument := operands(varying_first[0], name):
                    return function, *(varying_first[1:] + argument)
        case "log1p" if exponent := operands(step.inputs[0], "exp"):
            return special.softplus, *exponent
        case "log" if summands := sorted(operands(step.inputs[0], "add"), key=_is_one):
            if _is_one(summands[1]) and (exponent := operands(summands[0], "exp")):
                return special.softplus, *exponent
    return None


def _checked_lookup(step: Step) -> Step:
    """Make an index that is out of range give NaN. JAX would silently read the nearest element.

    Integers have no NaN, so they get a value that is itself out of range for any further lookup.
    """
    filling = np.nan if step.outputs[0].dtype == float else _NO_INDEX
    if step.name == "gather":
        # Under `vmap`, a plain lookup becomes one that clips and that drops no axis.
        mode, keeps_axes = step.params["mode"], not step.params["dimension_numbers"].collapsed_slice_dims
        is_mapped = mode == lax.GatherScatterMode.CLIP and keeps_axes and is_lookup(step)
        if mode != lax.GatherScatterMode.PROMISE_IN_BOUNDS and not is_mapped:
            return step
        checked = step.params | {"mode": lax.GatherScatterMode.FILL_OR_DROP, "fill_value": filling}
        numbers, sizes = step.params["dimension_numbers"], step.params["slice_sizes"]

        def gather(operand: Array, indices: Array) -> Array:
            return lax.gather(operand, indices, numbers, sizes, mode="fill", fill_value=filling)

        return dataclasses.replace(step, params=checked, function=gather)
    if step.outputs[0].dtype != float:
        return step
    axes = [axis for axis, size in enumerate(step.params["slice_sizes"]) if size == 1]

    def dynamic_slice(operand: Array, *starts: Array) -> Array:
        inside: Array | bool = True
        for axis in axes:
            inside &= (starts[axis] >= 0) & (starts[axis] < operand.shape[axis])
        return jnp.where(inside, jnp.asarray(step.function(operand, *starts)), np.nan)

    return dataclasses.replace(step, params=step.params | {"checked_axes": axes}, function=dynamic_slice)
