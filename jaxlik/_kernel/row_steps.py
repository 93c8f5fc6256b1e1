"""What one turn of a loop over rows computes."""

from collections.abc import Sequence

from jaxlik._kernel.graph import BOOL, FLOAT, ROW, Loop, Node, Unsupported, ancestors, is_constant, rebuilt, substitute

_ROUNDINGS = frozenset({"floor", "ceil", "trunc", "rint", "to_int", "rem"})


def offset(x: Node, base: Node) -> int | None:
    """The constant c for which x = base + c, if there is one."""
    if is_constant(x) and is_constant(base):
        return x.value - base.value
    if x.op == "add" and x.args[0] is base and is_constant(x.args[1]):
        return x.args[1].value
    return 0 if x is base else None


def steps_of(states: Sequence[Node]) -> dict[Node, Node]:
    """The value on the next row of these running states, and of all that they read."""
    steps: dict[Node, Node] = {}
    bodies: dict[tuple[Node, ...], list[Node]] = {}
    seen, pending = set[Node](), list(states)
    while pending:
        state = pending.pop()
        if offset(state.args[1], ROW) is None:
            raise Unsupported("it reads the output of a scan out of order")
        if state.args not in bodies:
            loop = Loop.of(state.args[0])
            bodies[state.args] = substitute(loop.following, loop.at(state.args[1]))
        steps[state] = bodies[state.args][state.value]
        found = ancestors([steps[state]], lambda x: x.free & ROW.free and x not in seen)
        seen.update(found)
        pending += [x for x in found if x.op == "state" and x not in steps]
    return dict(zip(steps, _with_fewer_divisions(list(steps.values())), strict=True))


def _with_fewer_divisions(steps: list[Node]) -> list[Node]:
    """Multiply by the reciprocal of a divisor that all rows share, unless the last bit could decide something."""
    nodes, new = ancestors(steps, lambda x: x.free & ROW.free and x.op != "state"), dict[Node, Node]()
    exact = set(ancestors((x for x in nodes if x.kind == BOOL or x.op in _ROUNDINGS), lambda x: x.free & ROW.free))
    if any(x.op == "state" for x in exact):  # a later row's test may read this row's quotient
        return steps
    for x in nodes:
        args = tuple(new.get(argument, argument) for argument in x.args)
        shared_divisor = x.op == "div" and x.kind == FLOAT and not args[1].free & ROW.free
        new[x] = args[0] * (1 / args[1]) if shared_divisor and x not in exact else rebuilt(x, args)
    return [new.get(step, step) for step in steps]
