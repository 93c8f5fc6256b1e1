"""Rewrites sums over rows so that each row does less.

Factors that all rows share leave the sum. What remains is often common to several derivatives, or reads the data
alone and is summed once for the whole fit. A sum of logarithms becomes the logarithm of a product.
"""

import functools
import math
import operator
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxlik._kernel.functions.elementary import split_exponent
from jaxlik._kernel.ir import graph
from jaxlik._kernel.ir.graph import Loop, Node, ancestors, apply, convert, equal, is_constant, lift, select
from jaxlik._kernel.ir.loops import loop_depths, reduce_rows, summands
from jaxlik._kernel.ir.operations import FLOAT, INT, OPERATIONS

_LOGARITHMS = ("log", "log1p")
_WIDTHS = (0, 2, 12)  # into how many terms a derivative may be expanded; the cheapest is kept
_WIDTH_OF_VALUE = 32
_LARGEST_EXPANDED = 6000  # operations in a row; expanding more takes long and has not been seen to pay
_CALL_COST, _PRODUCT_COST, _SUM_COST, _SHORT_PASS = 25, 8, 2, 20


class _Term(NamedTuple):
    """The product weight * factor * row, of which only the last differs between rows."""

    weight: float
    factor: Node
    row: Node
    masked: bool = False  # a select has zeroed one of the two, so the other need not be finite


def with_cheaper_sums(outputs: Sequence[Node]) -> list[Node]:
    """The outputs with their sums rewritten. The first is a value, and the others are its derivatives."""
    outputs, depths = list(outputs), loop_depths(outputs)
    # From the outside in, so that the inner sums stay as they are.
    for depth in range(max(depths.values(), default=0), 0, -1):
        groups, primal = dict[tuple[Node, Node], dict[Node, Node]](), ancestors(outputs[:1])
        for x, its_depth in depths.items():
            if its_depth == depth and (term := _term_of(x)) is not None:
                groups.setdefault((Loop.of(x.args[0]).head, x.args[1]), {})[x] = term
        replacements = dict[Node, Node]()
        for (index, rows), terms in groups.items():
            replacements |= _cheapest(terms, index, rows, primal)
        outputs = graph.rewritten(outputs, replacements)
        depths = loop_depths(outputs) if depth > 1 else depths
    return outputs


def _term_of(x: Node) -> Node | None:
    """What each row adds to x, if x is a plain sum over the rows."""
    if x.op != "state" or x.kind != FLOAT:
        return None
    loop, rows = Loop.of(x.args[0]), x.args[1]
    if len(loop.carries) > 1 or rows.free or not is_constant(loop.initial[0], 0):
        return None
    parts = summands(loop.following[0], loop.carries[0])
    return parts[1] if parts and parts[0] is loop.carries[0] else None


def _cheapest(terms: dict[Node, Node], index: Node, rows: Node, primal: Sequence[Node]) -> dict[Node, Node]:
    algebra, of_value = _Algebra(index, primal), terms.keys() & primal
    values = algebra.expand({x: term for x, term in terms.items() if x in of_value}, _WIDTH_OF_VALUE)
    derivatives = {x: term for x, term in terms.items() if x not in of_value}
    is_large = len(ancestors(derivatives.values(), algebra.varies)) > _LARGEST_EXPANDED
    options = [values | algebra.expand(derivatives, width) for width in _WIDTHS[: 1 if is_large else None]]
    best = min(options, key=lambda forms: algebra.cost([term for form in forms.values() for term in form]))
    count = convert(select(rows > 0, rows, 0), FLOAT)

    @functools.cache
    def summed(row: Node) -> Node:
        if algebra.is_free_logarithm(row):
            return _sum_of_logarithms(row, index, rows)
        return reduce_rows(operator.add, lift(0, FLOAT), row, rows, index) if algebra.varies(row) else row * count

    def total(term: _Term) -> Node:
        factor, part = term.factor, summed(term.row)
        if (term.masked or not algebra.varies(term.row)) and not is_constant(factor):
            return select(equal(part, 0) | equal(factor, 0) & term.masked, 0.0, factor * part) * term.weight
        return factor * part * term.weight

    # A loop that runs on every pass is written first, so that those which run once find its data staged.
    for row in (term.row for form in best.values() for term in form if algebra.moves(term.row)):
        summed(row)
    return {x: sum(map(total, form), lift(0, FLOAT)) for x, form in best.items()}


def _sum_of_logarithms(logarithm: Node, index: Node, rows: Node) -> Node:
    """The sum as the logarithm of a product, which keeps its exponent apart and so cannot overflow."""
    (x,), near_one = logarithm.args, logarithm.op == "log1p"
    factor, carries = 1 + x if near_one else x, [graph.variable(kind) for kind in (FLOAT, INT, FLOAT, FLOAT, FLOAT)]
    mantissa, exponent, lowest, size, excess = carries
    mantissa, gained = split_exponent(mantissa * factor)
    following = [mantissa, exponent + gained, apply("least", lowest, factor), size + abs(x)]
    following.append(excess + x + excess * x)  # the product less 1, which keeps the digits of small terms
    initial = [lift(start, carry.kind) for start, carry in zip((1, 0, 1, 0, 0), carries, strict=True)]
    mantissa, exponent, lowest, size, excess = Loop("scan", index, carries, initial, following).states(rows)
    regular = (lowest >= sys.float_info.min) & (size < math.inf)
    scale = convert(exponent - 1023 * select(rows > 0, rows, 0), FLOAT) * math.log(2)
    total = apply("log", select(regular, mantissa, lowest)) + select(regular, scale, size)
    return select(size < 0.5, apply("log1p", excess), total) if near_one else total


class _Algebra:
    """Expands terms into sums of products. Nothing is multiplied out that could cancel worse than as written:
    no offset from the data such as y - mu, no sum that anything nonlinear reads, and no product of two sums.
    """

    def __init__(self, index: Node, primal: Sequence[Node]) -> None:
        self._index, self._one = index, lift(1, FLOAT)
        self._factors: dict[Node, tuple[int, ...]] = {self._one: ()}
        self._products: dict[tuple[int, ...], Node] = {}
        nonlinear = (x for x in primal if self.varies(x) and not self._is_linear(x))
        self._intact = set(ancestors((argument for x in nonlinear for argument in x.args), self.varies))

    def varies(self, x: Node) -> bool:
        return bool(x.free & self._index.free)

    def moves(self, x: Node) -> bool:
        """Whether x has to be computed for each row on each pass."""
        return self.varies(x) and x.free != self._index.free

    def is_free_logarithm(self, x: Node) -> bool:
        return x.op in _LOGARITHMS and self.varies(x) and x not in self._intact

    def cost(self, terms: Sequence[_Term]) -> float:
        """Roughly the operations for one row. A pass is taken to be short, so that work outside the loop counts."""
        rows = {term.row for term in terms}
        logarithms = set(filter(self.is_free_logarithm, rows))
        roots = [*(rows - logarithms), *(x.args[0] for x in logarithms), *(term.factor for term in terms)]
        needed = ancestors(roots, needs=lambda x: () if x.op == "state" else x.args)
        inside = sum(_CALL_COST if OPERATIONS[x.op].library else 1 for x in needed if self.moves(x))
        inside += _SUM_COST * sum(map(self.moves, rows)) + _PRODUCT_COST * len(logarithms)
        return inside + (len(needed) + len(terms) + _SUM_COST * len(rows)) / _SHORT_PASS

    def expand(self, terms: dict[Node, Node], width: int) -> dict[Node, list[_Term]]:
        forms = dict[Node, list[_Term]]()
        for x in ancestors(terms.values(), needs=self._operands if width else lambda _: ()):
            operands = [forms[operand] for operand in self._operands(x)] if width else []
            form = self._merged(self._combined(x, *operands)) if operands else self._whole(x)
            forms[x] = form if len(form) <= width else self._whole(x)
        return {x: forms[term] for x, term in terms.items()}

    def _is_linear(self, x: Node) -> bool:
        if x.op in ("mul", "div"):
            return not all(map(self.moves, x.args)) if x.op == "mul" else not self.moves(x.args[1])
        return x.op in ("add", "sub", "neg", "select")

    def _operands(self, x: Node) -> Sequence[Node]:
        if not self.moves(x) or x.kind != FLOAT:
            return ()
        if x.op in ("add", "sub") and any(argument.op == "load" for argument in x.args):
            return ()
        if x.op in ("mul", "neg") or (x.op in ("add", "sub", "select") and x not in self._intact):
            return x.args[-2:]
        return x.args[:1] if x.op == "div" and not all(map(self.varies, x.args)) else ()

    def _whole(self, x: Node) -> list[_Term]:
        if x.op == "neg":
            return _negated(self._whole(x.args[0]))
        if is_constant(x) and math.isfinite(x.value):
            return [_Term(x.value, self._one, self._one)] if x.value else []
        return [_Term(1, self._one, x) if self.varies(x) or is_constant(x) else _Term(1, x, self._one)]

    def _combined(self, x: Node, first: list[_Term], second: Sequence[_Term] = ()) -> list[_Term]:
        match x.op:
            case "add":
                return [*first, *second]
            case "sub":
                return first + _negated(second)
            case "neg":
                return _negated(first)
            case "select":
                return self._masked(x.args[0], first) + self._masked(~x.args[0], second)
            case "div":
                second = self._whole(1 / x.args[1])
        if len(first) > 1 and len(second) > 1:
            first, second = map(self._whole, x.args)
        return [
            _Term(a.weight * b.weight, self._times(a.factor, b.factor), self._times(a.row, b.row), a.masked or b.masked)
            for a in first
            for b in second
        ]

    def _masked(self, test: Node, form: Iterable[_Term]) -> list[_Term]:
        def masked(row: Node) -> Node:
            if self.is_free_logarithm(row):
                return apply(row.op, select(test, row.args[0], float(row.op == "log")))
            return select(test, row, 0.0)

        if self.varies(test):
            return [term._replace(row=masked(term.row), masked=True) for term in form]
        return [term._replace(factor=select(test, term.factor, 0.0), masked=True) for term in form]

    def _times(self, a: Node, b: Node) -> Node:
        """The product, which is one node for the same factors in whichever order they were written."""
        if a is self._one or b is self._one:
            return a * b
        factors = tuple(sorted(self._factors.get(a, (a.serial,)) + self._factors.get(b, (b.serial,))))
        if factors not in self._products:
            self._factors[self._products.setdefault(factors, a * b)] = factors
        return self._products[factors]

    def _merged(self, form: list[_Term]) -> list[_Term]:
        if len(form) < 2:
            return form
        by_row, by_factor = dict[Node, list[_Term]](), dict[tuple[Node, Node | None], list[_Term]]()
        for term in form:
            by_row.setdefault(term.row, []).append(term)
        for term in (_joined(terms, "factor") for terms in by_row.values()):
            by_factor.setdefault((term.factor, term.row if self.is_free_logarithm(term.row) else None), []).append(term)
        return [_joined(terms, "row") for terms in by_factor.values()]


def _negated(form: Iterable[_Term]) -> list[_Term]:
    return [term._replace(weight=-term.weight) for term in form]


def _joined(terms: Sequence[_Term], part: str) -> _Term:
    """One term, from several that differ only in this part and in their weights."""
    first, masked = terms[0], any(term.masked for term in terms)
    if all(getattr(term, part) is getattr(first, part) for term in terms):
        return first._replace(weight=sum(term.weight for term in terms), masked=masked)
    weight = (first.weight or 1) if all(abs(term.weight) == abs(first.weight) for term in terms) else 1
    total = sum((getattr(term, part) * (term.weight / weight) for term in terms), lift(0, FLOAT))
    return first._replace(weight=weight, masked=masked, **{part: total})
