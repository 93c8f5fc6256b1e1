"""What a program does with the rows of its data."""

import enum
import math
import re

from jaxlik._trace.program import Program, Step, Value
from jaxlik._trace.symbolic import is_symbolic

# Given that the rows keep their own axis, at full length, these cannot move anything along it.
_ALIGNED = frozenset(
    """abs acos acosh add add_any and argmax argmin asin asinh atan atan2 atanh bessel_i0e bessel_i1e
    bitcast_convert_type broadcast_in_dim cbrt ceil cholesky clamp concatenate convert_element_type copy cos
    cosh cospi device_put digamma div dot_general dynamic_slice elementwise eq erf erf_inv erfc exp exp2 expm1
    floor fma fmuladd ge gt integer_pow is_finite le le_to lgamma log log1p log2 logistic lt lt_to max min mul ne neg
    nextafter not one_minus_square or polygamma polynomial pow reduce_and reduce_max reduce_min reduce_or
    reduce_prod reduce_sum rem round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign
    sin sinh sinpi slice split sqrt square squeeze stack stop_gradient sub tan tanh tile transpose
    triangular_solve unstack xor zeta""".split()  # noqa: SIM905
)


class _Reads(enum.Enum):
    NO_ROWS = enum.auto()
    OWN_ROW = enum.auto()
    SUM_OF_ROWS = enum.auto()
    OTHER_ROWS = enum.auto()


def is_independent(program: Program) -> bool:
    """Whether term i provably reads row i alone, or the output is a sum of such terms."""
    reads = {value: _Reads.OWN_ROW for value in program.inputs if _row_axes(value)}
    for step in program.steps:
        inputs = [reads.get(value, _Reads.NO_ROWS) for value in step.inputs]
        reads.update(dict.fromkeys(step.outputs, _step_reads(step, inputs)))
    return reads.get(program.outputs[0]) in (_Reads.OWN_ROW, _Reads.SUM_OF_ROWS)


def _row_axes(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(value.shape) if is_symbolic(size)]


def has_rows(value: Value) -> bool:
    return bool(_row_axes(value))


def _has_plain_rows(value: Value) -> bool:
    return [str(value.shape[axis]) for axis in _row_axes(value)] == ["n"]


def _step_reads(step: Step, inputs: list[_Reads]) -> _Reads:
    if _Reads.OTHER_ROWS in inputs:
        return _Reads.OTHER_ROWS
    if _Reads.SUM_OF_ROWS in inputs:
        return _Reads.SUM_OF_ROWS if _is_linear(step, inputs) else _Reads.OTHER_ROWS
    if keeps_rows_apart(step):
        return _Reads.OWN_ROW if _row_axes(step.outputs[0]) else _Reads.NO_ROWS
    counts = step.name == "dim_as_value" and re.fullmatch(r"(- )?(\d+\*)?n", str(step.params["dim"]))
    sums = step.name in ("reduce_sum", "dot_general") and not _row_axes(step.outputs[0])
    return _Reads.SUM_OF_ROWS if counts or sums else _Reads.OTHER_ROWS


def _is_linear(step: Step, inputs: list[_Reads]) -> bool:
    """Whether a step keeps a sum over rows a sum over rows."""
    if _row_axes(step.outputs[0]) or _Reads.OWN_ROW in inputs:
        return False
    if step.name in ("mul", "div") or step.params.get("linear_in_first"):
        return _Reads.NO_ROWS in (inputs if step.name == "mul" else inputs[1:])
    return step.name in ("add", "sub", "neg", "convert_element_type", "reduce_sum", "squeeze")


def keeps_rows_apart(step: Step) -> bool:
    with_rows = [value for value in step.inputs + step.outputs if _row_axes(value)]
    if step.name == "dim_as_value" or not all(map(_has_plain_rows, with_rows)):
        return False
    if step.bodies:
        # A scan along the rows is a plain map only if it carries nothing.
        carries_along = step.name == "scan" and is_symbolic(step.params["length"]) and step.params["carries"]
        return not carries_along and all(keeps_rows_apart(inner) for body in step.bodies for inner in body.steps)
    if not with_rows:
        return True
    if not all(map(_row_axes, step.outputs)):
        return False
    (axis,), params = _row_axes(step.outputs[0]), step.params
    match step.name:
        case "iota" | "sort":
            return params["dimension"] != axis
        case "cumsum" | "cumprod" | "cummax" | "cummin" | "cumlogsumexp":
            return params["axis"] != axis
        case "lu":
            return _row_axes(step.inputs[0])[0] < len(step.inputs[0].shape) - 2
        case "rev":
            return axis not in params["dimensions"]
        case "pad":
            return tuple(params["padding_config"][axis]) == (0, 0, 0)
        case "reshape":
            before = step.inputs[0].shape[: _row_axes(step.inputs[0])[0]]
            return not params["dimensions"] and math.prod(before) == math.prod(step.outputs[0].shape[:axis])
        case "gather":
            indexed = params["dimension_numbers"].start_index_map
            return not set(_row_axes(step.inputs[0])) & set(indexed)
        case "scatter" | "scatter-add":
            return axis not in params["dimension_numbers"].scatter_dims_to_operand_dims
    return step.name in _ALIGNED


def broadcasts_rows_by_accident(program: Program, rows: object) -> bool:
    """Whether a column of shape (n, 1) meets a vector of shape (n,), though nobody asked for all pairs."""
    column, row = (rows, 1), (1, rows)
    deliberate: set[Value] = set()
    for step in program.steps:
        output = step.outputs[0]
        added_axis = output.shape == column and step.name in ("broadcast_in_dim", "reshape")
        if added_axis or step.name == "transpose" or not deliberate.isdisjoint(step.inputs):
            deliberate.update(value for value in step.outputs if value.shape in (column, row))
        shapes = {value.shape for value in step.inputs if value not in deliberate}
        if rows != 1 and output.shape == (rows, rows) and shapes >= {column, row}:
            return True
    return False
