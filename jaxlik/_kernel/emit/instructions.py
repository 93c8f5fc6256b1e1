"""The LLVM text of single operations, on scalars or on vectors of lanes."""

import dataclasses
import struct
from collections.abc import Sequence
from typing import Any

from jaxlik._kernel.ir.graph import BOOL, FLOAT, INT, Node

_SCALARS = {FLOAT: "double", INT: "i64", BOOL: "i1"}
_SUFFIXES = {FLOAT: "f64", INT: "i64", BOOL: "i1"}
_INTRINSICS = {"abs": "fabs", **{op: op for op in ("sqrt", "floor", "ceil", "trunc", "rint", "fma", "copysign")}}
_CASTS = {"to_float": "sitofp", "to_int": "fptosi", "bitcast": "bitcast"}
_INTEGER_OPS = {
    "quotient": "sdiv",
    "shift_left": "shl",
    "shift_right_logical": "lshr",
    "shift_right_arithmetic": "ashr",
    **{op: op for op in ("add", "sub", "mul", "and", "or", "xor")},
}


@dataclasses.dataclass(frozen=True)
class Lanes:
    """How many series one instruction serves."""

    width: int

    def type(self, kind: str) -> str:
        return _SCALARS[kind] if self.width == 1 else f"<{self.width} x {_SCALARS[kind]}>"

    def constant(self, value: Any, kind: str) -> str:
        text = "0x" + struct.pack(">d", value).hex() if kind == FLOAT else str(value).lower()
        return text if self.width == 1 else f"splat ({_SCALARS[kind]} {text})"

    def suffix(self, kind: str) -> str:
        return _SUFFIXES[kind] if self.width == 1 else f"v{self.width}{_SUFFIXES[kind]}"

    def reduce(self, op: str, kind: str, lanes: str) -> str:
        """One scalar from all lanes."""
        if self.width == 1:
            return f"bitcast {self.type(kind)} {lanes} to {self.type(kind)}"
        start = "double 0.0, " if kind == FLOAT else ""
        return f"call {_SCALARS[kind]} @llvm.vector.reduce.{op}.{self.suffix(kind)}({start}{self.type(kind)} {lanes})"

    def instruction(self, x: Node, operands: Sequence[str]) -> str:
        op, kind, result = x.op, x.args[-1].kind, self.type(x.kind)
        typed = ", ".join(f"{self.type(a.kind)} {name}" for a, name in zip(x.args, operands, strict=True))
        plain = f"{self.type(kind)} {', '.join(operands)}"
        if op in _INTRINSICS:
            return f"call {result} @llvm.{_INTRINSICS[op]}.{self.suffix(kind)}({typed})"
        if op in _CASTS:
            return f"{_CASTS[op]} {typed} to {result}"
        match op:
            case "select":
                return f"select {typed}"
            case "lt" | "le" | "eq":
                return f"fcmp o{op} {plain}" if kind == FLOAT else f"icmp {'s' * (op != 'eq')}{op} {plain}"
            case "not":
                return f"xor {plain}, {self.constant(True if kind == BOOL else -1, kind)}"
            case "neg" if kind == INT:
                return f"sub {result} zeroinitializer, {operands[0]}"
        return f"f{op} contract {plain}" if kind == FLOAT else f"{_INTEGER_OPS[op]} {plain}"
