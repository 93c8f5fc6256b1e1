"""The LLVM text of single operations, on scalars or on vectors of lanes, and of the routine that sorts."""

import dataclasses
import struct
from collections.abc import Sequence

from jaxlik._kernel.ir.graph import Node
from jaxlik._kernel.ir.operations import BOOL, FLOAT, INT, OPERATIONS

_SCALARS = {FLOAT: "double", INT: "i64", BOOL: "i1"}
_SUFFIXES = {FLOAT: "f64", INT: "i64", BOOL: "i1"}

# Shell's method. A record is a key above a row number, so no two are equal.
SORT_RECORDS = """
define internal void @jaxlik_sort(ptr %records, i64 %count) nounwind {
entry:
br label %narrow
narrow:
%wider = phi i64 [%count, %entry], [%gap, %scan]
%scaled = mul i64 %wider, 3
%divided = udiv i64 %scaled, 8
%gap = or i64 %divided, 1
%unsorted = icmp sgt i64 %wider, 1
br i1 %unsorted, label %scan, label %end
scan:
%i = phi i64 [%gap, %narrow], [%next, %place]
%more = icmp slt i64 %i, %count
br i1 %more, label %take, label %narrow
take:
%from = getelementptr i128, ptr %records, i64 %i
%record = load i128, ptr %from, align 8
br label %look
look:
%j = phi i64 [%i, %take], [%before, %compare]
%hole = getelementptr i128, ptr %records, i64 %j
%before = sub i64 %j, %gap
%inside = icmp sge i64 %before, 0
br i1 %inside, label %compare, label %place
compare:
%beside = getelementptr i128, ptr %records, i64 %before
%other = load i128, ptr %beside, align 8
store i128 %other, ptr %hole, align 8
%larger = icmp sgt i128 %other, %record
br i1 %larger, label %look, label %place
place:
store i128 %record, ptr %hole, align 8
%next = add i64 %i, 1
br label %scan
end:
ret void
}
"""


@dataclasses.dataclass(frozen=True)
class Lanes:
    """The spelling of types and operations when one instruction serves `width` series."""

    width: int

    def type(self, kind: str) -> str:
        return _SCALARS[kind] if self.width == 1 else f"<{self.width} x {_SCALARS[kind]}>"

    def constant(self, value: float, kind: str) -> str:
        text = "0x" + struct.pack(">d", value).hex() if kind == FLOAT else str(value).lower()
        return text if self.width == 1 else f"splat ({_SCALARS[kind]} {text})"

    def suffix(self, kind: str) -> str:
        return _SUFFIXES[kind] if self.width == 1 else f"v{self.width}{_SUFFIXES[kind]}"

    def reduce(self, op: str, kind: str, lanes: str) -> str:
        """The instruction that combines all lanes into one scalar."""
        if self.width == 1:
            return f"bitcast {self.type(kind)} {lanes} to {self.type(kind)}"
        start = "double 0.0, " if kind == FLOAT else ""
        return f"call {_SCALARS[kind]} @llvm.vector.reduce.{op}.{self.suffix(kind)}({start}{self.type(kind)} {lanes})"

    def instruction(self, x: Node, operands: Sequence[str]) -> str:
        """The operation's spelling in the table of operations, filled in."""
        kind, spellings = x.args[-1].kind, OPERATIONS[x.op].llvm
        return spellings[0 if kind == FLOAT else -1].format(
            *operands,
            plain=f"{self.type(kind)} {', '.join(operands)}",
            typed=", ".join(f"{self.type(a.kind)} {name}" for a, name in zip(x.args, operands, strict=True)),
            result=self.type(x.kind),
            suffix=self.suffix(kind),
            ones=self.constant(True if kind == BOOL else -1, kind) if kind != FLOAT else "",
        )
