"""Cuts a row's long chains of operations into parts, of which the earlier ones work some rows ahead.

A processor overlaps only a few dozen operations, so it would wait through most of an exp or a log.
The parts of different rows do not wait for each other.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from jaxlik._kernel.functions.library import LIBRARY
from jaxlik._kernel.ir.graph import Node, ancestors, rebuilt
from jaxlik._kernel.ir.loops import is_running
from jaxlik._kernel.ir.operations import BOOL, FLOAT, OPERATIONS

MOST_AHEAD = 6
_CYCLES_PER_PART = 36
_OPERATIONS_PER_HANDOVER = 6  # with fewer, handing the values on costs more than the waiting


class Part(NamedTuple):
    takes: list[Node]  # from the part that is one row further ahead, on the previous turn
    gives: list[Node]


def parts_of(steps: Sequence[Node], index: Node, staged: Collection[Node]) -> list[Part]:
    """The part for the current row, which gives the steps, and then those for each further row."""

    def own(x: Node) -> bool:
        return bool(x.free & index.free) and x is not index and x not in staged and not is_running(x, index)

    whole, inlined = [Part([], list(steps))], dict[Node, Node]()
    for x in ancestors(steps, own):
        args = tuple(inlined.get(argument, argument) for argument in x.args)
        inlined[x] = LIBRARY[x.op](*args) if OPERATIONS[x.op].inlined else rebuilt(x, args)
    gives = [inlined.get(step, step) for step in steps]
    nodes = ancestors(gives, own)
    # The first turns compute with meaningless values.
    if any(OPERATIONS[x.op].library or not OPERATIONS[x.op].runs_ahead for x in nodes):
        return whole

    leads, parts = _leads(nodes, index), list[Part]()

    def is_early(x: Node) -> bool:
        return leads[x] > len(parts) and x.kind != BOOL  # a test is cheaper to repeat

    while gives:
        needed = ancestors(gives, own, lambda x: () if is_early(x) else x.args)
        parts.append(Part(list(filter(is_early, needed)), gives))
        gives = parts[-1].takes
    handovers = sum(len(part.takes) for part in parts)
    return parts if handovers * _OPERATIONS_PER_HANDOVER <= len(nodes) else whole


def _leads(nodes: Sequence[Node], index: Node) -> dict[Node, int]:
    """How many rows ahead each node is computed, by the time from it to the end of the row."""
    waits = set[Node]()  # for a state, which exists only for the current row
    for x in nodes:
        if any(argument in waits or is_running(argument, index) for argument in x.args):
            waits.add(x)
    cycles = dict.fromkeys(nodes, 0)
    for x in reversed(nodes):
        cycles[x] = min(cycles[x], _CYCLES_PER_PART - 1) if x in waits else cycles[x]
        for argument in filter(cycles.__contains__, x.args):
            cycles[argument] = max(cycles[argument], cycles[x] + (OPERATIONS[x.op].cycles if x.kind == FLOAT else 1))
    return {x: min(cycles[x] // _CYCLES_PER_PART, MOST_AHEAD) for x in nodes}
