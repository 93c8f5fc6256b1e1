"""Whether the gradients of a function's terms can stand for the variation between its observations.

They can if each term reads its own row and earlier ones, as with lags and recursions. They cannot if every term reads a
summary of all rows, such as a mean, a risk set or the number of rows: an observation then acts through all the terms.
"""

from collections.abc import Collection

from jaxlik._trace.flow import dependents
from jaxlik._trace.program import Program, Step, Value
from jaxlik._trace.rows import has_rows, keeps_rows_apart
from jaxlik._trace.symbolic import is_symbolic

_LAGS = ("slice", "dynamic_slice", "concatenate", "pad", "split", "squeeze", "conv_general_dilated", "iota", "rev")
_JOINS = ("cum", "sort", "gather", "scatter", "scan")


def reads_whole_sample(program: Program, responses: Collection[int]) -> bool:
    """Whether the terms of a program for any length read a summary of all rows. `responses` index the random data."""
    moving = dependents(program, program.inputs[:1])
    random = dependents(program, (program.inputs[1 + position] for position in responses))
    from_data = dependents(program, program.inputs[1:])
    by_group = not has_rows(program.outputs[0])  # then each term is a sum over rows of its own
    counts, summaries = set[Value](), set[Value]()
    for step in program.steps:
        inputs = step.inputs
        if step.name == "scan":  # the start of a recursion is soon forgotten
            first, carries = step.params["constants"], step.params["carries"]
            inputs = inputs[:first] + inputs[first + carries :] if has_rows(step.outputs[-1]) else inputs
        if step.name == "dim_as_value" or not counts.isdisjoint(inputs):
            counts.update(value for value in step.outputs if not has_rows(value))
        spread = [value for value in step.outputs if value in counts and value in moving and value.dtype == float]
        summaries.update(step.outputs if not summaries.isdisjoint(inputs) else spread)
        is_slice = step.name == "gather" and step.inputs[1] not in from_data  # as JAX writes `y[:-1]` for any length
        if not by_group and not is_slice:
            summaries.update(value for value in _gathered(step, moving) if value in moving or value in random)
    return program.outputs[0] in summaries


def _gathered(step: Step, moving: set[Value]) -> list[Value]:
    """The outputs that join rows other than by looking back."""
    if not any(map(has_rows, step.inputs)) or step.name in _LAGS or keeps_rows_apart(step):
        return []
    if step.name == "scan" and not step.params["reverse"]:
        return step.outputs[: step.params["carries"]]
    is_running_total = step.name.startswith("cum") and not step.params["reverse"] and step.outputs[0] not in moving
    is_plain = all(map(has_rows, step.outputs)) and not step.name.startswith(_JOINS)
    return [] if is_running_total or (is_plain and not _contracts_rows(step)) else step.outputs


def _contracts_rows(step: Step) -> bool:
    """Whether the step sums along an axis of rows, as a sum over pairs of rows does."""
    axes = step.params["dimension_numbers"][0][0] if step.name == "dot_general" else step.params.get("axes", ())
    return any(is_symbolic(step.inputs[0].shape[axis]) for axis in axes)
