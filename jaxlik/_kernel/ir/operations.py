"""The one table of the graph's operations. Each pass reads here what it needs to know of them."""

import enum
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

FLOAT, INT, BOOL = "float", "int", "bool"
# In a signature, each of these words stands for one of its kinds, and for the same one throughout.
GENERIC_KINDS = {"number": (FLOAT, INT), "bits": (INT, BOOL), "any": (FLOAT, INT, BOOL)}


class Derivative(enum.Enum):
    """Where a float result gets its derivative."""

    CHAIN = enum.auto()  # from those of the arguments
    ZERO = enum.auto()
    SOURCE = enum.auto()  # from a seed, or from a second loop that carries the tangents


class Operation(NamedTuple):
    """The properties of an operation. One with neither `llvm` nor `library` is written by `emit/function.py`."""

    signature: str  # the kinds of the arguments and of the result; "..." is any further arguments
    fold: Callable[..., Any] | None = None  # computes it on constants
    llvm: tuple[str, ...] = ()  # the instruction; of two, the first takes floats and the second the other kinds
    library: bool = False  # `functions` has a function of this name that expands it into simpler operations
    inlined: bool = False  # that expansion is short enough to copy into a loop over rows; a call compiles faster
    simplifies: bool = False  # `fold` takes nodes too, and then applies identities such as x * 1 = x
    derivative: Derivative = Derivative.CHAIN
    signs: tuple[int, ...] = ()  # with which it adds up its arguments
    cycles: int = 1  # its latency on floats
    runs_ahead: bool = True  # false if meaningless arguments could reach memory, trap or keep a loop running
    rounds: bool = False  # the last bit of an argument can move the result by a whole step
    is_mark: bool = False  # it equals its first argument, and only steers differentiation


def _plain(*instructions: str) -> tuple[str, ...]:
    return tuple(instruction + " {plain}" for instruction in instructions)


def _intrinsic(name: str) -> tuple[str]:
    return ("call {result} @llvm." + name + ".{suffix}({typed})",)


def _cast(instruction: str) -> tuple[str]:
    return (instruction + " {typed} to {result}",)


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_UNARY, _BINARY, _INTEGERS = "float -> float", "float float -> float", "int int -> int"
_NUMBERS, _BITS = "number number -> number", "bits bits -> bits"
_ZERO, _SOURCE = Derivative.ZERO, Derivative.SOURCE
_INLINED = "bessel_i0e bessel_i1e cos erfc exp expm1 lgamma log log1p logistic sin tanh"
_CALLED = "acos acosh asin asinh atan atanh cbrt cosh cospi digamma erf erf_inv lgamma_of_fraction sinh sinpi tan"
_NEGATIONS = ("fneg contract {plain}", "sub {result} zeroinitializer, {0}")
_ROUNDINGS = ("floor", "ceil", "trunc", "rint")
_FOLDED = {"exp": math.exp, "log": math.log}

OPERATIONS: dict[str, Operation] = {
    # Leaves. A node's `value` is the constant, the variable's bit or the field's position.
    "constant": Operation("-> any"),
    "variable": Operation("-> any", derivative=_SOURCE),
    "field": Operation("-> float"),
    # Arithmetic. Most products fuse with a sum, and so seem quicker than one.
    "add": Operation(_NUMBERS, operator.add, _plain("fadd contract", "add"), simplifies=True, signs=(1, 1), cycles=3),
    "sub": Operation(_NUMBERS, operator.sub, _plain("fsub contract", "sub"), simplifies=True, signs=(1, -1), cycles=3),
    "neg": Operation("number -> number", operator.neg, _NEGATIONS, simplifies=True, signs=(-1,)),
    "mul": Operation(_NUMBERS, operator.mul, _plain("fmul contract", "mul"), simplifies=True, cycles=2),
    "div": Operation(_BINARY, operator.truediv, _plain("fdiv contract"), simplifies=True, cycles=13),
    "quotient": Operation(_INTEGERS, _quotient, _plain("sdiv"), runs_ahead=False),
    "fma": Operation("float float float -> float", llvm=_intrinsic("fma"), cycles=4),
    "sqrt": Operation(_UNARY, math.sqrt, _intrinsic("sqrt"), cycles=20),
    "abs": Operation(_UNARY, abs, _intrinsic("fabs")),
    "copysign": Operation(_BINARY, llvm=_intrinsic("copysign")),
    "least": Operation(_BINARY),  # a minimum that is no test of the user's, so that no last bit decides anything
    "across_lanes": Operation(_UNARY),  # the sum over the lanes of a tile
    # Tests and bits.
    "lt": Operation("number number -> bool", operator.lt, _plain("fcmp olt", "icmp slt")),
    "le": Operation("number number -> bool", operator.le, _plain("fcmp ole", "icmp sle")),
    "eq": Operation("any any -> bool", operator.eq, _plain("fcmp oeq", "icmp eq")),
    "select": Operation("bool any any -> any", llvm=("select {typed}",)),
    "and": Operation(_BITS, operator.and_, _plain("and"), simplifies=True),
    "or": Operation(_BITS, operator.or_, _plain("or"), simplifies=True),
    "xor": Operation(_BITS, operator.xor, _plain("xor")),
    "not": Operation("bits -> bits", lambda x: not x if isinstance(x, bool) else ~x, ("xor {plain}, {ones}",)),
    "shift_left": Operation(_INTEGERS, llvm=_plain("shl")),
    "shift_right_logical": Operation(_INTEGERS, llvm=_plain("lshr")),
    "shift_right_arithmetic": Operation(_INTEGERS, llvm=_plain("ashr")),
    # Conversions and rounding.
    "to_float": Operation("int -> float", float, _cast("sitofp"), derivative=_ZERO),
    "to_int": Operation("float -> int", int, _cast("fptosi"), rounds=True),
    "bitcast": Operation("any -> number", llvm=_cast("bitcast"), derivative=_ZERO),
    **{name: Operation(_UNARY, llvm=_intrinsic(name), derivative=_ZERO, rounds=True) for name in _ROUNDINGS},
    # The library, under the names of JAX's primitives.
    **{name: Operation(_UNARY, _FOLDED.get(name), library=True, inlined=True) for name in _INLINED.split()},
    **{name: Operation(_UNARY, library=True) for name in _CALLED.split()},
    **{name: Operation(_BINARY, library=True) for name in ("atan2", "polygamma", "zeta")},
    "pow": Operation(_BINARY, library=True, inlined=True),
    "rem": Operation(_BINARY, library=True, rounds=True),
    # Loops, whose arguments `Loop` names. The `value` of a state or a result is the position of its carry.
    "scan": Operation("int ... -> bool"),
    "while": Operation("bool ... -> bool"),
    "state": Operation("scan int -> any", derivative=_SOURCE, runs_ahead=False),
    "result": Operation("while -> any", derivative=_SOURCE, runs_ahead=False),
    # Memory. A node's `value` says which buffer, list of constants or scratch array.
    "load": Operation("int -> float", derivative=_ZERO, runs_ahead=False),
    "store": Operation("int float bool -> float", runs_ahead=False),  # place, value, wanted
    "lookup": Operation("int -> float", runs_ahead=False),
    "deposit": Operation("int int float bool -> float", runs_ahead=False),  # size, place, value, wanted
    "entry": Operation("float int int -> float", derivative=_SOURCE, runs_ahead=False),  # deposits, size, place
    "sorted": Operation("scan int -> bool"),  # the records of so many rows, in the order of the scan's term
    "ranked": Operation("bool int -> float", runs_ahead=False),  # the bits of the row number in one such record
    # Marks. `custom` has a value, and then pairs of an input and the partial derivative with respect to it.
    "custom": Operation("float ... -> float", is_mark=True),
    "frozen": Operation("any -> any", derivative=_ZERO, is_mark=True),
}
