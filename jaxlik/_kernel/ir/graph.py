"""Scalar expressions, shared and simplified as they are built.

A value that runs along the observations is an expression in the variable `ROW`, and in `COLUMN` too if it has
a second long axis. There are two loops.
A `scan` steps its carries along the rows and is read with `state`; a sum is a scan with one carry.
A `while` steps its carries until a test fails and is read with `result`.
"""

import contextlib
import dataclasses
import gc
import itertools
import math
import operator
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxlik._kernel.ir.operations import BOOL, FLOAT, INT, OPERATIONS

type Operand = Node | float  # a Python number takes the kind of the node that it meets
type Binary = Callable[[Node, Node], Node]


class Unsupported(Exception):
    """The kernel cannot express this program. The message says what stood in the way."""


class Node:
    """One scalar. Equal expressions are the same object, so `==` is identity: use `equal`."""

    __slots__ = ("args", "free", "kind", "op", "serial", "value")
    __array_priority__ = 100

    def __init__(self, op: str, args: tuple["Node", ...], kind: str, value: Any, free: int, serial: int) -> None:
        self.op, self.args, self.kind, self.value = op, args, kind, value
        self.free = free  # one bit for each variable that the value depends on
        self.serial = serial  # arguments are always older

    def __bool__(self) -> bool:
        raise TypeError("A node has no truth value until the kernel runs.")

    def __add__(self, other: Operand) -> "Node":
        a, b = _constant_last(self, lift(other, self.kind))
        if is_constant(b, 0):
            return a
        if a.kind == INT:
            return _integer_sum((1, a), (1, b))
        if b.op == "neg":
            return a - b.args[0]
        return b - a.args[0] if a.op == "neg" else apply("add", a, b)

    def __sub__(self, other: Operand) -> "Node":
        b = lift(other, self.kind)
        if self.kind == INT:
            return _integer_sum((1, self), (-1, b))
        if is_constant(self, 0):
            return -b
        return self + -b if is_constant(b) or b.op == "neg" else apply("sub", self, b)

    def __rsub__(self, other: Operand) -> "Node":
        return lift(other, self.kind) - self

    def __mul__(self, other: Operand) -> "Node":
        a, b = _constant_last(self, lift(other, self.kind))
        if is_constant(b) and b.value in (0, 1, -1) and not is_constant(a):
            return b if b.value == 0 else a if b.value == 1 else -a
        if a.op == "neg" or b.op == "neg":  # a sign outside the product joins the next sum for free
            return -(-a * b if a.op == "neg" else a * -b)
        return apply("mul", a, b)

    def __truediv__(self, other: Operand) -> "Node":
        if is_constant(b := lift(other, self.kind)) and abs(math.frexp(b.value)[0]) == 0.5:
            return self * (1 / b.value)
        return self if is_constant(self, 0) and not is_constant(b) else apply("div", self, b)

    def __rtruediv__(self, other: Operand) -> "Node":
        return lift(other, self.kind) / self

    def __neg__(self) -> "Node":
        return self.args[0] if self.op == "neg" else apply("neg", self)

    def __abs__(self) -> "Node":
        return apply("abs", self) if self.kind == FLOAT else select(self < 0, -self, self)

    def __lt__(self, other: Operand) -> "Node":
        return apply("lt", self, lift(other, self.kind), kind=BOOL)

    def __le__(self, other: Operand) -> "Node":
        return apply("le", self, lift(other, self.kind), kind=BOOL)

    def __gt__(self, other: Operand) -> "Node":
        return lift(other, self.kind) < self

    def __ge__(self, other: Operand) -> "Node":
        return lift(other, self.kind) <= self

    def __and__(self, other: Operand) -> "Node":
        return _logical("and", self, lift(other, self.kind))

    def __or__(self, other: Operand) -> "Node":
        return _logical("or", self, lift(other, self.kind))

    def __invert__(self) -> "Node":
        return self.args[0] if self.op == "not" else apply("not", self)

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__


ROW = Node("variable", (), INT, None, free=1, serial=0)
COLUMN = Node("variable", (), INT, None, free=2, serial=1)
INDICES = ROW.free | COLUMN.free
TOTAL_BIT = 4  # marks the carry of every reduction, so that equal reductions are one node
_MOST_NODES = 400_000  # beyond this XLA compiles faster


class Graph(NamedTuple):
    """The outputs of one member as expressions in its input fields."""

    fields: Sequence[Node]
    outputs: Sequence[Node]
    buffers: int
    rows: Node


@dataclasses.dataclass
class _Registry:
    """The nodes made so far, by their contents, and the bits left for new variables."""

    nodes: dict[Hashable, Node] = dataclasses.field(default_factory=dict)
    bits: Iterator[int] = dataclasses.field(default_factory=lambda: itertools.count(3))


_current = threading.local()


@contextlib.contextmanager
def new_graph() -> Iterator[None]:
    """Nodes are made inside this block, so that a kernel does not depend on what was compiled before."""
    _current.registry, collects = _Registry(), gc.isenabled()
    gc.disable()  # nodes form no cycles, and looking for some would take a fifth of the time
    try:
        yield
    finally:
        del _current.registry
        if collects:
            gc.enable()


def node(op: str, args: tuple[Node, ...], kind: str, value: object = None, free: int | None = None) -> Node:
    nodes = _current.registry.nodes
    key = (op, args, kind, None if value is None else repr(value))
    if (found := nodes.get(key)) is not None:
        return found
    if len(nodes) > _MOST_NODES:
        raise Unsupported("it unrolls into too many operations")
    made = nodes[key] = Node(op, args, kind, value, mask_of(args) if free is None else free, len(nodes) + 2)
    return made


def variable(kind: str) -> Node:
    bit = next(_current.registry.bits)
    return node("variable", (), kind, bit, free=1 << bit)


def lift(value: Operand, kind: str) -> Node:
    """A Python number as a constant node."""
    if isinstance(value, Node):
        return value
    return node("constant", (), kind, {FLOAT: float, INT: int, BOOL: bool}[kind](value))


def is_constant(x: Node, value: float | None = None) -> bool:
    return x.op == "constant" and (value is None or x.value == value)


def mask_of(nodes: Iterable[Node]) -> int:
    """The bits of all the variables on which these nodes depend."""
    mask = 0
    for x in nodes:
        mask |= x.free
    return mask


def _wrapped(number: float) -> float:
    """An integer overflows as it does in 64 bits."""
    return (number + 2**63) % 2**64 - 2**63 if type(number) is int else number


def apply(op: str, *args: Node, kind: str | None = None) -> Node:
    """An operation, computed at once if its arguments are constant."""
    kind = kind or args[0].kind
    if args[0].op == args[-1].op == "constant" and (fold := OPERATIONS[op].fold):  # no fold takes more than two
        with contextlib.suppress(ArithmeticError, ValueError):  # the machine knows what 1 / 0 is
            return lift(_wrapped(fold(*(argument.value for argument in args))), kind)
    return node(op, args, kind)


def _constant_last(a: Node, b: Node) -> tuple[Node, Node]:
    return (a, b) if (a.op == "constant", a.serial) <= (b.op == "constant", b.serial) else (b, a)


def _integer_sum(*parts: tuple[int, Node]) -> Node:
    """A signed sum in one standard order, with the constant last, so that indices such as n - (n - i) cancel."""
    counts, constant, pending = dict[Node, int](), 0, list(parts)
    while pending:
        sign, x = pending.pop()
        if signs := OPERATIONS[x.op].signs:
            pending += [(sign * inner, argument) for inner, argument in zip(signs, x.args, strict=True)]
        elif is_constant(x):
            constant += sign * x.value
        else:
            counts[x] = counts.get(x, 0) + sign
    total = None
    for x in sorted(filter(counts.get, counts), key=lambda x: (x.free & INDICES, counts[x] < 0, x.serial)):
        term, subtracted = x * abs(counts[x]), counts[x] < 0
        if total is None:
            total = apply("neg", term) if subtracted else term
        else:
            total = apply("sub" if subtracted else "add", total, term)
    last = lift(_wrapped(constant), INT)
    return last if total is None else apply("add", total, last) if last.value else total


def _logical(op: str, a: Node, b: Node) -> Node:
    a, b = _constant_last(a, b)
    if a is b:
        return a
    if a.kind == BOOL and is_constant(b):
        return a if b.value == (op == "and") else b
    return apply(op, a, b)


def equal(a: Node, b: Operand) -> Node:
    return apply("eq", *_constant_last(a, lift(b, a.kind)), kind=BOOL)


def select(test: Operand, yes: Operand, no: Operand) -> Node:
    kind = yes.kind if isinstance(yes, Node) else no.kind if isinstance(no, Node) else FLOAT
    test, yes, no = lift(test, BOOL), lift(yes, kind), lift(no, kind)
    if is_constant(test):
        return yes if test.value else no
    if yes is no or (is_constant(yes, 0) and is_constant(no, 0)):
        return yes
    return select(test.args[0], no, yes) if test.op == "not" else node("select", (test, yes, no), kind)


def clamp(x: Node, low: Operand, high: Operand) -> Node:
    """Limit x to a range. NaN stays NaN."""
    x = select(x > high, high, x)
    return select(x < low, low, x)


def convert(x: Node, kind: str) -> Node:
    if x.kind == kind:
        return x
    if kind == BOOL:
        return ~equal(x, 0)
    if x.kind == BOOL:
        return select(x, lift(1, kind), lift(0, kind))
    if kind == FLOAT:
        return apply("trunc", x.args[0]) if x.op == "to_int" else apply("to_float", x, kind=FLOAT)
    # Out of range the conversion is undefined, and an undefined index could reach any memory.
    return apply("to_int", select(equal(x, x), clamp(x, -(2.0**62), 2.0**62), 0.0), kind=INT)


@dataclasses.dataclass(frozen=True)
class Loop:
    """The parts of a `scan` or `while` node. `head` is the scan's row variable, or the while's test."""

    op: str
    head: Node
    carries: Sequence[Node]
    initial: Sequence[Node]
    following: Sequence[Node]

    @staticmethod
    def of(loop: Node) -> "Loop":
        head, *rest = loop.args
        count = len(rest) // 3
        return Loop(loop.op, head, rest[:count], rest[count : 2 * count], rest[2 * count :])

    @property
    def variables(self) -> Sequence[Node]:
        """The variables that the loop binds."""
        return [*self.carries, self.head] if self.op == "scan" else self.carries

    @property
    def free(self) -> int:
        return mask_of([self.head, *self.following]) & ~mask_of(self.variables) | mask_of(self.initial)

    def node(self) -> Node:
        return node(self.op, (self.head, *self.carries, *self.initial, *self.following), BOOL, free=self.free)

    def results(self) -> list[Node]:
        loop = self.node()
        return [node("result", (loop,), carry.kind, index) for index, carry in enumerate(self.carries)]

    def states(self, row: Node) -> list[Node]:
        """The carries of a scan on reaching a row."""
        loop = self.node()
        return [node("state", (loop, row), carry.kind, index) for index, carry in enumerate(self.carries)]

    def at(self, row: Node) -> dict[Node, Node]:
        """The substitution that turns the body of a scan into expressions for one row."""
        return {self.head: row, **dict(zip(self.carries, self.states(row), strict=True))}


def ancestors(
    roots: Iterable[Node],
    enter: Callable[[Node], object] = lambda _: True,
    needs: Callable[[Node], Sequence[Node]] = operator.attrgetter("args"),
) -> list[Node]:
    """The nodes that the roots need, arguments first, stopping at those for which `enter` is false."""
    seen, stack = set(), list(roots)
    while stack:
        current = stack.pop()
        if current not in seen and enter(current):
            seen.add(current)
            stack += needs(current)
    return sorted(seen, key=operator.attrgetter("serial"))


def rebuilt(old: Node, args: tuple[Node, ...]) -> Node:
    """The same operation on other arguments."""
    if args == old.args:
        return old
    if old.op in ("scan", "while"):
        return Loop.of(Node(old.op, args, old.kind, None, 0, 0)).node()
    if old.op == "select":
        return select(*args)
    if (operation := OPERATIONS[old.op]).simplifies and operation.fold:
        return operation.fold(*args)
    return apply(old.op, *args, kind=old.kind) if old.value is None else node(old.op, args, old.kind, old.value)


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Replace variables by expressions."""
    changes = {old: new for old, new in replacements.items() if new is not old}
    mask, new = mask_of(changes), dict(changes)
    involved = mask | mask_of(changes.values())

    def clashes(x: Node) -> bool:
        return x.op == "scan" and bool(mask_of(Loop.of(x).variables) & involved)

    for old in ancestors(roots, lambda x: x.free & mask and x.op != "variable", lambda x: () if clashes(x) else x.args):
        if clashes(old):
            new[old] = _substitute_inside(old, {v: x for v, x in changes.items() if v.free & old.free})
        else:
            new[old] = rebuilt(old, tuple(new.get(argument, argument) for argument in old.args))
    return [new.get(root, root) for root in roots]


def _substitute_inside(scan: Node, replacements: Mapping[Node, Node]) -> Node:
    """Substitute in a scan, which takes another variable for its rows if an expression brings in its own."""
    loop, taken = Loop.of(scan), mask_of(replacements.values()) | scan.free & ~mask_of(replacements)
    head = next((x for x in (loop.head, COLUMN, ROW) if not x.free & taken), None)
    head = variable(INT) if head is None else head
    following = substitute(loop.following, {**replacements, loop.head: head})
    return Loop("scan", head, loop.carries, substitute(loop.initial, replacements), following).node()


def rewritten(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Replace any nodes by others with the same value."""
    new = dict(replacements)
    for old in ancestors(roots, lambda x: x not in replacements):
        new[old] = rebuilt(old, tuple(new[argument] for argument in old.args))
    return [new[root] for root in roots]
