"""Joins `while` loops that turn together. Each derivative of a loop repeats it, with some more carries."""

from collections.abc import Hashable, Sequence

from jaxlik._kernel.ir.graph import Loop, Node, ancestors, mask_of, substitute


def joined(wanted: Node, others: Sequence[Node]) -> tuple[Loop, dict[Node, int]]:
    """One loop for the wanted one and all that share its test, and the carry that gives each of their results."""
    first = Loop.of(wanted)
    alone = first, {result: place for place, result in enumerate(first.results())}
    loops, carries = [first], _carries(first)
    for loop in (Loop.of(other) for other in others if other is not wanted and other.args[0] is first.head):
        if all(carries.get(carry, parts) == parts for carry, parts in _carries(loop).items()):
            loops.append(loop)
            carries |= _carries(loop)
    if len(loops) == 1:
        return alone
    members, bound = {loop.node() for loop in loops}, mask_of(carries)
    inside = ancestors(x for parts in carries.values() for x in parts)
    if mask_of(members) & bound or any(x in members or (x.op == "scan" and x.free & bound) for x in inside):
        return alone  # one reads another, or sums over the rows would lose the pass that they share
    leaders, following = _leaders(carries)
    kept = {carry: place for place, carry in enumerate(c for c in carries if leaders[c] is c)}
    (head,) = substitute([first.head], leaders)
    whole = Loop("while", head, list(kept), [carries[c][0] for c in kept], [following[c] for c in kept])
    pairs = (pair for loop in loops for pair in zip(loop.results(), loop.carries, strict=True))
    return whole, {result: kept[leaders[carry]] for result, carry in pairs}


def _carries(loop: Loop) -> dict[Node, tuple[Node, Node]]:
    return dict(zip(loop.carries, zip(loop.initial, loop.following, strict=True), strict=True))


def _leaders(carries: dict[Node, tuple[Node, Node]]) -> tuple[dict[Node, Node], dict[Node, Node]]:
    """For each carry, the first that always equals it, and its following value in terms of those leaders.

    Carries that start alike are taken to be equal until their following values tell them apart.
    """
    marks: dict[Node, Hashable] = {carry: initial for carry, (initial, _) in carries.items()}
    while True:
        firsts: dict[Hashable, Node] = {}
        leaders = {carry: firsts.setdefault(mark, carry) for carry, mark in marks.items()}
        following = dict(zip(carries, substitute([x for _, x in carries.values()], leaders), strict=True))
        marks = {carry: (leaders[carry], following[carry]) for carry in carries}
        if len(set(marks.values())) == len(firsts):
            return leaders, following
