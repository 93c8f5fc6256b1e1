"""Proves that a program does not depend on the signs of its eigenvectors, which each library chooses in its own way."""

import numpy as np

from jaxlik._trace.program import Program, Step, Value

_EVEN = -1  # in place of the axis along which a value's elements change their signs with the eigenvectors


def ignores_signs(program: Program, vectors: Value) -> bool:
    """Whether the outputs stay as they are when any columns of `vectors` are negated. In doubt they do not."""
    odd, makers = {vectors: len(vectors.shape) - 1}, {v: step for step in program.steps for v in step.outputs}
    for step in program.steps:
        if any(value in odd for value in step.inputs):
            if (axis := _odd_axis(step, [odd.get(value, _EVEN) for value in step.inputs], makers)) is None:
                return False
            odd.update({} if axis == _EVEN else {step.outputs[0]: axis})
    return odd.keys().isdisjoint(program.outputs)


def _odd_axis(step: Step, axes: list[int], makers: dict[Value, Step]) -> int | None:
    """The axis along which the output changes its signs, or None if it changes in some other way."""
    match step.name:
        case "abs" | "square":
            return _EVEN
        case "integer_pow":
            return axes[0] if step.params["y"] % 2 else _EVEN
        case "neg" | "copy" | "convert_element_type" if step.outputs[0].dtype == float:
            return axes[0]
        case "mul" | "div":
            return max(axes) if _EVEN in axes else _EVEN if axes[0] == axes[1] else None
        case "add" | "sub" if axes[0] == axes[1]:
            return axes[0]
        case "transpose":
            return step.params["permutation"].index(axes[0])
        case "broadcast_in_dim":
            return step.params["broadcast_dimensions"][axes[0]]
        case "reduce_sum" if axes[0] not in step.params["axes"]:
            return axes[0] - sum(axis < axes[0] for axis in step.params["axes"])
        case "dot_general":
            return _odd_axis_of_product(step, axes, makers)
    return None


def _odd_axis_of_product(step: Step, axes: list[int], makers: dict[Value, Step]) -> int | None:
    summed, batched = step.params["dimension_numbers"]
    labels, kept = list[dict[int, int]](), len(batched[0])  # each input's axes as the output's, or as -2, -3, ...
    for value, gone, shared in zip(step.inputs, summed, batched, strict=True):
        own = [axis for axis in range(len(value.shape)) if axis not in (*gone, *shared)]
        labels.append({axis: -2 - i for i, axis in enumerate(gone)} | {axis: i for i, axis in enumerate(shared)})
        labels[-1] |= {axis: kept + i for i, axis in enumerate(own)}
        kept += len(own)
    left, right = (label.get(axis, _EVEN) for label, axis in zip(labels, axes, strict=True))
    if _EVEN not in (left, right):
        return _EVEN if left == right else None
    if max(left, right) > _EVEN:
        return max(left, right)
    other = (left, right).index(_EVEN)
    return max(labels[other].values()) if len(summed[0]) == 1 and _is_diagonal(step.inputs[other], makers) else None


def _is_diagonal(value: Value, makers: dict[Value, Step]) -> bool:
    """Whether this is what `jnp.diag` makes of a vector: zeros, except where two different `iota`s are equal."""

    def origin(value: Value) -> Step | Value:
        step = makers.get(value)
        if step and (step.name == "convert_element_type" or (step.name == "add" and is_zero(step.inputs[1]))):
            return origin(step.inputs[0])
        return step or value

    def is_zero(value: Value) -> bool:
        if isinstance(source := origin(value), Value):
            return isinstance(source.constant, np.ndarray) and not source.constant.any()
        return source.name == "broadcast_in_dim" and is_zero(source.inputs[0])

    choice = origin(value)
    if len(value.shape) != 2 or not isinstance(choice, Step) or choice.name != "select_n":
        return False
    test = origin(choice.inputs[0])
    if not isinstance(test, Step) or test.name != "eq" or not is_zero(choice.inputs[1]):
        return False
    counters = [side for side in map(origin, test.inputs) if isinstance(side, Step) and side.name == "iota"]
    return {counter.params["dimension"] for counter in counters} == {0, 1}
