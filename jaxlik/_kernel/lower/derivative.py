"""Forward derivatives of a graph, with symbolic zeros. JAX supplies the rule of every function."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import lax

from jaxlik._kernel.ir import graph
from jaxlik._kernel.ir.graph import Loop, Node, Unsupported, ancestors, is_constant, lift, select
from jaxlik._kernel.ir.operations import FLOAT, OPERATIONS, Derivative
from jaxlik._kernel.lower.cells import Frame
from jaxlik._kernel.lower.lowering import Lowering, scalar_program
from jaxlik._kernel.lower.scratch import ScratchArray


def _operands(x: Node) -> Sequence[Node]:
    """The arguments whose derivatives enter that of x."""
    if x.kind != FLOAT or OPERATIONS[x.op].derivative is not Derivative.CHAIN:
        return ()
    return x.args[1::2] if x.op == "custom" else x.args[1:] if x.op == "select" else x.args


@functools.cache
def _partial_rule(op: str, position: int) -> Callable[..., jax.Array]:
    def partial(*arguments: jax.Array) -> jax.Array:
        def along(x: jax.Array) -> jax.Array:
            return getattr(lax, op)(*arguments[:position], x, *arguments[position + 1 :])

        return jax.jvp(along, (arguments[position],), (1.0,))[1]

    return partial


class _Link(NamedTuple):
    """How a node moves with one of its anchors."""

    slope: Node
    masked: bool  # a select on the way may hide rows where the anchor's derivatives are not finite


_Chain = dict[Node, _Link]  # a node as a function of a few earlier ones, its anchors


class _Rules:
    """The rules of differentiation, with the slopes that all directions share.

    Most nodes depend on the parameters through one or two others, such as a linear predictor or a state.
    Their slopes with respect to those are found once, so that each entry of the Hessian costs a few more products.
    """

    def __init__(self, frame: Frame, parameters: Sequence[Node], most_anchors: int = 1) -> None:
        self._lowering, self._parameters, self._most_anchors = Lowering(frame), graph.mask_of(parameters), most_anchors
        self._partials: dict[tuple[Node, int], Node] = {}
        self._chains: dict[Node, _Chain] = {}

    def chain(self, root: Node) -> _Chain:
        """The node's slopes with respect to its anchors. It has none if no parameter moves it."""
        if root not in self._chains:
            for x in ancestors([root], lambda x: x not in self._chains, _operands):
                self._chains[x] = self._link(x)
        return self._chains[root]

    def _link(self, x: Node) -> _Chain:
        chains = [self._chains[operand] for operand in _operands(x)]
        anchors = list(dict.fromkeys(anchor for chain in chains for anchor in chain))
        is_source = x.kind == FLOAT and OPERATIONS[x.op].derivative is Derivative.SOURCE
        if is_source or self._is_anchor(x, anchors, chains):
            return {x: _Link(lift(1, FLOAT), False)}

        def link(anchor: Node) -> _Link:
            def slope(operand: Node) -> Node:
                return found.slope if (found := self._chains[operand].get(anchor)) else lift(0, FLOAT)

            masked = (chain[anchor].masked if anchor in chain else x.op == "select" for chain in chains)
            return _Link(self.apply(x, slope), any(masked))

        return {anchor: link(anchor) for anchor in anchors}

    def _is_anchor(self, x: Node, anchors: Sequence[Node], chains: Sequence[_Chain]) -> bool:
        """Whether x starts a new chain. Several slopes pay only inside loops over rows, until a sum joins them."""
        if len(anchors) <= 1 or len(anchors) > self._most_anchors or not x.free & ~self._parameters:
            return len(anchors) > 1
        return x.op in ("add", "sub") and max(map(len, chains)) < len(anchors)

    def apply(self, x: Node, d: Callable[[Node], Node]) -> Node:
        """The derivative of an operation, given those of its operands."""
        args = x.args
        match x.op:
            case "add" | "sub" | "neg":
                return graph.rebuilt(x, tuple(map(d, args)))
            case "mul" if args[0] is args[1]:
                return (args[0] * 2) * d(args[0])
            case "mul":
                return d(args[0]) * args[1] + args[0] * d(args[1])
            case "div":
                return (d(args[0]) - x * d(args[1])) * (1 / args[1])
            case "select":
                return select(args[0], d(args[1]), d(args[2]))
            case "custom":
                return sum((p * d(a) for a, p in zip(args[1::2], args[2::2], strict=True)), lift(0, FLOAT))
        moving = [i for i, argument in enumerate(args) if not is_constant(d(argument), 0)]
        return sum((self._partial(x, i) * d(args[i]) for i in moving), lift(0, FLOAT))

    def _partial(self, x: Node, position: int) -> Node:
        if (x, position) not in self._partials:
            if not hasattr(lax, x.op):
                raise Unsupported(f"it needs the derivative of {x.op}")
            program = scalar_program(_partial_rule(x.op, position), *[np.dtype(float)] * len(x.args))
            self._partials[x, position] = self._lowering.scalars(program, *x.args)[0]
        return self._partials[x, position]


class _Direction:
    """Derivatives along one direction, given those of some variables. `outer` knows all the others."""

    def __init__(self, seeds: dict[Node, Node], rules: _Rules, outer: "_Direction | None" = None) -> None:
        self._known, self._mask, self._rules, self._outer = dict(seeds), graph.mask_of(seeds), rules, outer
        self._loops: dict[Node, tuple[Node, dict[int, int]]] = {}

    def of(self, root: Node) -> Node:
        def pending(x: Node) -> bool:
            return bool(x.free & self._mask) and x not in self._known and bool(self._rules.chain(x))

        def needs(x: Node) -> Sequence[Node]:
            chain = self._rules.chain(x)
            return _operands(x) if x in chain else list(chain)

        if pending(root):
            for x in ancestors([root], pending, needs):
                self._known[x] = self._derive(x)
        if root in self._known:
            return self._known[root]
        return self._outer.of(root) if self._outer and not root.free & self._mask else lift(0, FLOAT)

    def _derive(self, x: Node) -> Node:
        chain = self._rules.chain(x)
        if x not in chain:
            return functools.reduce(Node.__add__, (self._along(anchor, link) for anchor, link in chain.items()))
        if OPERATIONS[x.op].derivative is not Derivative.SOURCE:
            return self._rules.apply(x, self.of)
        if x.op == "entry":
            array = ScratchArray.of(x)
            return array._replace(value=self.of(array.value)).at(x.args[2])
        if x.args[0] not in self._loops:
            self._loops[x.args[0]] = self._tangent_loop(x.args[0])
        loop, positions = self._loops[x.args[0]]
        position = positions.get(x.value)
        return lift(0, FLOAT) if position is None else graph.node(x.op, (loop, *x.args[1:]), FLOAT, position)

    def _along(self, anchor: Node, link: _Link) -> Node:
        tangent = self.of(anchor)
        return link.slope * (select(abs(tangent) < math.inf, tangent, 0.0) if link.masked else tangent)

    def _tangent_loop(self, original: Node) -> tuple[Node, dict[int, int]]:
        """The loop that carries the tangents, and where each carry's tangent stands in it."""
        loop = Loop.of(original)
        moving = {i for i, start in enumerate(loop.initial) if not is_constant(self.of(start), 0)}
        while True:
            tangents = {i: graph.variable(FLOAT) for i in sorted(moving)}
            seeds = {carry: tangents.get(i, lift(0, FLOAT)) for i, carry in enumerate(loop.carries)}
            inside = _Direction({c: t for c, t in seeds.items() if c.kind == FLOAT}, self._rules, self)
            following = [inside.of(x) for x in loop.following]
            reached = moving | {i for i, x in enumerate(following) if not is_constant(x, 0)}
            if reached == moving:
                break
            moving = reached
        carries, initial = list(tangents.values()), [self.of(loop.initial[i]) for i in tangents]
        following = [following[i] for i in tangents]
        if loop.op == "scan":  # it reads the original scan's states, and the two run in one loop
            following = graph.substitute(following, loop.at(loop.head))
        else:
            carries, initial = [*loop.carries, *carries], [*loop.initial, *initial]
            following = [*loop.following, *following]
        positions = {i: len(carries) - len(tangents) + rank for rank, i in enumerate(tangents)}
        return Loop(loop.op, loop.head, carries, initial, following).node(), positions


def gradient(value: Node, variables: Sequence[Node], frame: Frame) -> list[Node]:
    rules = _Rules(frame, variables)
    return [_Direction({x: lift(1, FLOAT)}, rules).of(value) for x in variables]


def gradient_and_hessian(
    value: Node, variables: Sequence[Node], frame: Frame, most_anchors: int = 1
) -> tuple[list[Node], list[list[Node]]]:
    rules = _Rules(frame, variables, most_anchors)
    directions = [_Direction({x: lift(1, FLOAT)}, rules) for x in variables]
    slopes = [direction.of(value) for direction in directions]
    indices = range(len(variables))
    return slopes, [[directions[max(i, j)].of(slopes[min(i, j)]) for j in indices] for i in indices]


def without_derivative_marks(roots: Sequence[Node]) -> list[Node]:
    """Drop the nodes that only steer differentiation."""
    new: dict[Node, Node] = {}
    for old in ancestors(roots, needs=lambda x: x.args[:1] if OPERATIONS[x.op].is_mark else x.args):
        is_mark = OPERATIONS[old.op].is_mark
        new[old] = new[old.args[0]] if is_mark else graph.rebuilt(old, tuple(new[argument] for argument in old.args))
    return [new[root] for root in roots]
