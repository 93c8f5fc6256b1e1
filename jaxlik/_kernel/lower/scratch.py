"""Long arrays in scratch memory, for what no expression in the row number can give:
sums over many groups, and the output of a scan at arbitrary rows.
"""

import operator
from typing import NamedTuple

from jaxlik._kernel.ir.graph import ROW, Loop, Node, Unsupported, clamp, is_constant, lift, node
from jaxlik._kernel.ir.loops import reduce_rows
from jaxlik._kernel.ir.operations import FLOAT


class ScratchArray(NamedTuple):
    """An array that starts as `size` zeros. Each of `rows` rows adds its value at its place, if that is wanted."""

    size: Node
    rows: Node
    place: Node
    value: Node
    wanted: Node

    @staticmethod
    def of(entry: Node) -> "ScratchArray":
        filling, rows = entry.args[0].args
        loop = Loop.of(filling)
        (deposit,) = (x for x in loop.following[0].args if x.op == "deposit")
        if loop.head is not ROW:
            raise Unsupported("it fills a table for each row")
        return ScratchArray(deposit.args[0], rows, *deposit.args[1:])

    def at(self, place: Node) -> Node:
        if is_constant(self.value, 0):
            return self.value
        name, wanted = tuple(x.serial for x in self), self.wanted & (ROW >= 0) & (ROW < self.rows)  # noqa: SIM300
        arguments = self.size, clamp(self.place, 0, self.size - 1), self.value, wanted
        # A deposit's own value is 0. Their sum stands for the filled array.
        filled = reduce_rows(operator.add, lift(0, FLOAT), node("deposit", arguments, FLOAT, name), self.rows)
        return node("entry", (filled, self.size, clamp(place, 0, self.size - 1)), FLOAT, name)
