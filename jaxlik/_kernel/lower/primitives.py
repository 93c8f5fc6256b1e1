"""JAX's elementwise primitives on nodes. To support another, add it here, or to the library and the operations."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from jaxlik._kernel.functions import elementary
from jaxlik._kernel.functions.library import LIBRARY
from jaxlik._kernel.ir import graph
from jaxlik._kernel.ir.graph import INDICES, Binary, Node, Unsupported, apply, convert, equal, is_constant, lift, select
from jaxlik._kernel.ir.operations import BOOL, FLOAT, INT
from jaxlik._kernel.lower.cells import kind_of, quotient
from jaxlik._trace.program import Step

_MOST_CHOICES = 16


def maximum(a: Node, b: Node) -> Node:
    a, b = (b, a) if is_constant(a) else (a, b)
    return a | b if a.kind == BOOL else select((a < b) | is_nan(b), b, a)


def minimum(a: Node, b: Node) -> Node:
    a, b = (b, a) if is_constant(a) else (a, b)
    return a & b if a.kind == BOOL else select((a >= b) | is_nan(b), b, a)


def is_nan(x: Node) -> Node:
    return ~equal(x, x) if x.kind == FLOAT else lift(False, BOOL)


def ordinal(x: Node) -> Node:
    """An integer that sorts as x does in JAX: the two zeros are equal, and NaN comes last."""
    if x.kind != FLOAT:
        return convert(x, INT)
    size = apply("bitcast", abs(x), kind=INT)
    return select(is_nan(x), 2**63 - 1, select(x < 0, -size, size))


def _ordering(compare: Binary) -> Binary:
    return lambda a, b: compare(convert(a, INT), convert(b, INT)) if a.kind == BOOL else compare(a, b)


def choose(which: Node, *options: Node) -> Node:
    if which.kind == BOOL:
        return select(which, options[1], options[0])
    return functools.reduce(lambda rest, i: select(which >= i, options[i], rest), range(1, len(options)), options[0])


def _shift(op: str) -> Binary:
    def shift(x: Node, by: Node) -> Node:
        if not is_constant(by) or not 0 <= by.value < 64:
            raise Unsupported("it shifts bits by a varying amount")
        return apply(op, x, by)

    return shift


def _choices(x: Node) -> int | None:
    """Among how many values the rows choose, if none of those depends on the row."""
    if not x.free & INDICES:
        return 1
    if x.op != "select" or x.args[1].free & x.args[2].free & INDICES:
        return None
    yes, no = map(_choices, x.args[1:])
    return yes + no if yes and no else None


def _call(name: str, x: Node, *others: Node) -> Node:
    """A function of a choice among a few values is a choice among its results, which no row has to compute."""
    if others or not 1 < (_choices(x) or 0) <= _MOST_CHOICES:
        return apply(name, x, *others)
    return select(x.args[0], _call(name, x.args[1]), _call(name, x.args[2]))


def _square(x: Node) -> Node:
    """The square of x. Densities square a standard deviation, so the root of a variance need not be taken."""
    if x.op != "sqrt":
        return x * x
    (variance,) = x.args
    return graph.node("custom", (select(variance < 0, math.nan, variance), variance, lift(1, FLOAT)), FLOAT)


def _power(x: Node, y: Node) -> Node:
    y = convert(y, FLOAT)
    if is_constant(y) and y.value.is_integer() and abs(y.value) <= 16:
        return elementary.integer_power(x, int(y.value))
    return apply("pow", x, y)


def _next_after(x: Node, towards: Node) -> Node:
    bits = apply("bitcast", x, kind=INT) + select((x < towards) & (x > 0) | (x > towards) & (x < 0), lift(1, INT), -1)
    moved = select(equal(x, 0), apply("copysign", lift(5e-324, FLOAT), towards), apply("bitcast", bits, kind=FLOAT))
    return select((x < towards) | (x > towards), moved, select(is_nan(x), x, towards))


def _remainder(a: Node, b: Node) -> Node:
    return apply("rem", a, b) if a.kind == FLOAT else a - quotient(a, b) * b


_RULES: dict[str, Callable[..., Node]] = {
    **{name: functools.partial(_call, name) for name in (*LIBRARY, "sqrt")},
    **{name: functools.partial(apply, name) for name in ("floor", "ceil", "xor")},
    **{name: _shift(name) for name in ("shift_left", "shift_right_logical", "shift_right_arithmetic")},
    **{name: _ordering(getattr(operator, name)) for name in ("lt", "le", "gt", "ge")},
    "abs": abs,
    "add": operator.add,
    "add_any": operator.add,
    "and": operator.and_,
    "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    "copy": lambda x: x,
    "device_put": lambda x: x,
    "div": lambda a, b: a / b if a.kind == FLOAT else quotient(a, b),
    "eq": equal,
    "exp2": lambda x: apply("exp", x * math.log(2)),
    "fma": lambda a, b, c: a * b + c,
    "fmuladd": lambda a, b, c: a * b + c,
    "log2": lambda x: apply("log", x) * (1 / math.log(2)),
    "polynomial": lambda x, *coefficients: functools.reduce(lambda total, c: total * x + c, coefficients[::-1]),
    "is_finite": lambda x: abs(x) < math.inf,
    "le_to": lambda a, b: (a <= b) | is_nan(b),
    "lt_to": lambda a, b: (a < b) | is_nan(b) & ~is_nan(a),
    "max": maximum,
    "min": minimum,
    "mul": operator.mul,
    "ne": lambda a, b: ~equal(a, b),
    "neg": operator.neg,
    "nextafter": _next_after,
    "not": operator.invert,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "or": operator.or_,
    "pow": _power,
    "rem": _remainder,
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "select_n": choose,
    "sign": lambda x: apply("frozen", select(x > 0, lift(1, x.kind), select(x < 0, -1, x))),
    "square": _square,
    "stop_gradient": lambda x: x if is_constant(x) else apply("frozen", x),
    "sub": operator.sub,
}


def overflowed(x: Node, dtype: np.dtype) -> Node:
    """What is left of a 64-bit integer in a narrower type."""
    limits = np.iinfo(dtype)
    return ((x - limits.min) & (limits.max - limits.min)) + limits.min


def _converted(dtype: np.dtype, x: Node) -> Node:
    """A float beyond the range of an integer type becomes the end of that range."""
    if x.kind == FLOAT and dtype.kind in "iu" and dtype.itemsize < 8:
        x = minimum(maximum(x, lift(np.iinfo(dtype).min, FLOAT)), lift(np.iinfo(dtype).max, FLOAT))
    return convert(x, kind_of(dtype))


def elementwise_rule(step: Step) -> Callable[..., Node] | None:
    """The step as a function of one cell of each input, if it is elementwise."""
    rule, dtype = _signed_rule(step), step.outputs[0].dtype
    if rule and dtype.kind == "u":
        return lambda *cells: overflowed(rule(*cells), dtype)
    return rule


def _signed_rule(step: Step) -> Callable[..., Node] | None:
    params = step.params
    narrow = any(value.dtype.itemsize < 8 for value in step.inputs + step.outputs if value.dtype != bool)
    if narrow and (step.name == "bitcast_convert_type" or step.name.startswith("shift_")):
        raise Unsupported("it reads the bits of a narrow number")
    match step.name:
        case "convert_element_type":
            return functools.partial(_converted, step.outputs[0].dtype)
        case "bitcast_convert_type":
            return lambda x: apply("bitcast", x, kind=kind_of(params["new_dtype"]))
        case "integer_pow":
            return _square if params["y"] == 2 else lambda x: elementary.integer_power(x, params["y"])
        case "round":
            return functools.partial(apply, "rint") if params["rounding_method"] else elementary.round_half_away
    return _RULES.get(step.name)
