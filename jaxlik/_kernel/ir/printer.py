"""Writes a graph as text, one line for each node."""

from collections.abc import Sequence

from jaxlik._kernel.ir.graph import COLUMN, ROW, Loop, Node, ancestors, is_constant


def printed(roots: Sequence[Node]) -> str:
    """The nodes that the roots need, arguments first. Constants and the two indices stand where they are used."""
    nodes = ancestors(roots)
    names = {ROW: "row", COLUMN: "column"} | {x: repr(x.value) for x in nodes if is_constant(x)}
    shown = [x for x in nodes if x not in names]
    names |= {x: f"v{number}" for number, x in enumerate(shown)}

    def line(x: Node) -> str:
        if x.op in ("scan", "while"):
            loop = Loop.of(x)
            carries = zip(loop.carries, loop.initial, loop.following, strict=True)
            steps = "".join(f"\n    {names[c]} starts as {names[a]}, becomes {names[b]}" for c, a, b in carries)
            return f"{names[x]} = {x.op} {names[loop.head]}:{steps}"
        detail = "" if x.value is None or x.op == "variable" else f"[{getattr(x.value, '__name__', x.value)}]"
        return f"{names[x]}: {x.kind} = {x.op}{detail} {', '.join(names[a] for a in x.args)}".rstrip()

    return "\n".join([*map(line, shown), f"return {', '.join(names[x] for x in roots)}"])
