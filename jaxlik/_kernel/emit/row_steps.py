"""What one turn of a loop over rows computes."""

from collections.abc import Iterable, Sequence

from jaxlik._kernel.ir.graph import Loop, Node, Unsupported, ancestors, is_constant, rebuilt, substitute
from jaxlik._kernel.ir.loops import is_running
from jaxlik._kernel.ir.operations import BOOL, INT, OPERATIONS


def offset(x: Node, base: Node) -> int | None:
    """The constant c for which x = base + c, if there is one."""
    return difference.value if x.kind == INT and is_constant(difference := x - base) else None


def steps_of(states: Sequence[Node], index: Node) -> dict[Node, Node]:
    """The value on the next row of these running states, and of all that they read."""
    steps: dict[Node, Node] = {}
    bodies: dict[tuple[Node, ...], list[Node]] = {}
    seen, pending = set[Node](), list(states)
    while pending:
        state = pending.pop()
        if offset(state.args[1], index) is None:
            raise Unsupported("it reads the output of a scan out of order")
        if state.args not in bodies:
            loop = Loop.of(state.args[0])
            bodies[state.args] = substitute(loop.following, loop.at(state.args[1]))
        steps[state] = bodies[state.args][state.value]
        found = ancestors([steps[state]], lambda x: x.free & index.free and x not in seen)
        seen.update(found)
        pending += [x for x in found if is_running(x, index) and x not in steps]
    return dict(zip(steps, _with_fewer_divisions(list(steps.values()), index), strict=True))


def within_row(steps: Iterable[Node], index: Node) -> list[Node]:
    """What a turn computes itself, without its states and what loops inside it do."""
    return ancestors(steps, lambda x: x.free & index.free and x.op != "state")


def _with_fewer_divisions(steps: list[Node], index: Node) -> list[Node]:
    """Multiply by a reciprocal that all rows share or that is needed anyway, unless the last bit could decide."""
    nodes, new = within_row(steps, index), dict[Node, Node]()
    jumps = (x for x in nodes if x.kind == BOOL or OPERATIONS[x.op].rounds)
    exact = set(ancestors(jumps, lambda x: x.free & index.free))
    if any(x.op == "state" for x in exact):  # a later row's test may read this row's quotient
        return steps
    inverted = {x.args[1] for x in nodes if x.op == "div" and is_constant(x.args[0], 1)}
    for x in nodes:
        args = tuple(new.get(argument, argument) for argument in x.args)
        is_cheap = x.op == "div" and (x.args[1] in inverted or not args[1].free & index.free)
        new[x] = args[0] * (1 / args[1]) if is_cheap and x not in exact else rebuilt(x, args)
    return [new.get(step, step) for step in steps]
