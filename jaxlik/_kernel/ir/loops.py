"""Reductions over the rows, and what the passes ask about scans."""

from collections.abc import Iterable

from jaxlik._kernel.ir.graph import ROW, TOTAL_BIT, Binary, Loop, Node, ancestors, node, substitute


def reduce_rows(combine: Binary, initial: Node, term: Node, rows: Node, index: Node = ROW) -> Node:
    """Combine a term over the rows, in any order: one that reads a scan from its far end is taken backwards."""
    states = (x for x in ancestors([term], lambda x: x.free & index.free) if is_running(x, index))
    if any(not (state.args[1] + index).free & index.free for state in states):
        (term,) = substitute([term], {index: rows - 1 - index})
    carry = node("variable", (), term.kind, "total", free=TOTAL_BIT)
    return Loop("scan", index, [carry], [initial], [combine(carry, term)]).states(rows)[0]


def reads_scan(x: Node) -> bool:
    """Whether x runs along the rows with a state of a scan."""
    return any(is_running(y, ROW) for y in ancestors([x], lambda y: y.free & ROW.free))


def is_running(x: Node, index: Node) -> bool:
    """Whether x is a state of a scan that can advance with a loop over the index. Any other has a loop of its own."""
    return x.op == "state" and bool(x.args[1].free & ~x.args[0].free & index.free)


def loop_depths(roots: Iterable[Node], index: Node | None = None) -> dict[Node, int]:
    """For each sum or final state, how many such loops must run in turn to give it; with an index, within one row."""
    depths, finals = dict[Node, int](), dict[Node, int]()
    for x in ancestors(roots, lambda x: index is None or x.free & index.free):
        is_final = x.op == "state" and not x.args[1].free & ~x.args[0].free
        depths[x] = is_final + max((depths.get(argument, 0) for argument in x.args), default=0)
        if is_final:
            finals[x] = depths[x]
    return finals


def summands(step: Node, carry: Node) -> tuple[Node, Node] | None:
    """The part of a sum that reads the carry, and the part that does not; None if the step is no such sum."""
    if step.op not in ("add", "sub"):
        return None
    first, second = step.args if step.op == "add" else (step.args[0], -step.args[1])
    first, second = (second, first) if second.free & carry.free else (first, second)
    return (first, second) if first.free & carry.free and not second.free & carry.free else None
