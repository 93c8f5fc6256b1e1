"""Checks that a graph is well formed. The tests call this after each pass; a fit does not pay for it."""

from collections.abc import Sequence

from jaxlik._kernel.ir.graph import Graph, Loop, Node, ancestors, mask_of
from jaxlik._kernel.ir.operations import FLOAT, GENERIC_KINDS, OPERATIONS


class MalformedGraph(Exception):
    """A pass has broken one of the graph's rules."""


def verify(roots: Sequence[Node]) -> None:
    """Check all the nodes that the roots need. Variables may still be unbound."""
    for x in ancestors(roots):
        if fault := _signature_fault(x) or _loop_fault(x) or _dependence_fault(x):
            raise MalformedGraph(f"Node {x.serial}, {x.op}({', '.join(a.op for a in x.args)}), {fault}.")


def verify_finished(graph: Graph) -> None:
    """Check also that the outputs are floats which the fields and buffers alone determine."""
    verify([*graph.outputs, graph.rows])
    if any(x.kind != FLOAT or x.free & ~mask_of(graph.fields) for x in graph.outputs):
        raise MalformedGraph("An output is no float, or has an unbound variable.")
    for x in ancestors(graph.outputs, lambda x: x not in graph.fields):
        if x.op == "field" or (x.op in ("load", "store") and x.value not in range(graph.buffers)):
            raise MalformedGraph(f"Node {x.serial} uses a field or buffer that the graph does not have.")
        if OPERATIONS[x.op].is_mark:
            raise MalformedGraph(f"Node {x.serial} is a mark for differentiation, which cannot be compiled.")


def _signature_fault(x: Node) -> str | None:
    if x.op not in OPERATIONS:
        return "is no known operation"
    *takes, _, gives = (signature := OPERATIONS[x.op].signature).split()
    found = [a.op if a.op in ("scan", "while") else a.kind for a in x.args]
    if takes[-1:] == ["..."]:
        takes, found = takes[:-1], found[: len(takes) - 1]
    if len(found) != len(takes):
        return f"has the wrong number of arguments for `{signature}`"
    chosen = dict[str, str]()
    for word, kind in zip([*takes, gives], [*found, x.kind], strict=True):
        if kind not in GENERIC_KINDS.get(word, (word,)) or chosen.setdefault(word, kind) != kind:
            return f"has the kinds `{' '.join(found)} -> {x.kind}` in place of `{signature}`"
    return None


def _loop_fault(x: Node) -> str | None:
    if x.op in ("state", "result"):
        kinds = {position: carry.kind for position, carry in enumerate(Loop.of(x.args[0]).carries)}
        return None if kinds.get(x.value) == x.kind else "reads a carry that its loop does not have"
    if x.op not in ("scan", "while"):
        return None
    loop = Loop.of(x)
    if any(v.op != "variable" for v in loop.variables) or len(set(loop.variables)) < len(loop.variables):
        return "binds something other than distinct variables"
    if len({tuple(y.kind for y in part) for part in (loop.carries, loop.initial, loop.following)}) > 1:
        return "needs one initial and one following value for each carry, of its kind"
    return None


def _dependence_fault(x: Node) -> str | None:
    if any(argument.serial >= x.serial for argument in x.args):
        return "is not younger than its arguments"
    if x.op == "variable":
        return None if x.free.bit_count() == 1 else "needs exactly one bit"
    expected = Loop.of(x).free if x.op in ("scan", "while") else mask_of(x.args)
    return None if x.free == expected else f"has the free variables {x.free:#b} in place of {expected:#b}"
