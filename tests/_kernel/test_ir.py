"""The table of operations, the printer and the verifier."""

import ast
import math

import numpy as np
import pytest
from helpers import LOCATION_SCALE, ROOT, draws
from jax.scipy import stats

import jaxlik as jl
from jaxlik._kernel.ir.graph import ROW, Graph, Loop, Node, apply, convert, lift, new_graph, node, variable
from jaxlik._kernel.ir.loops import reduce_rows
from jaxlik._kernel.ir.operations import BOOL, FLOAT, GENERIC_KINDS, INT, OPERATIONS
from jaxlik._kernel.ir.printer import printed
from jaxlik._kernel.ir.verifier import MalformedGraph, verify, verify_finished
from jaxlik._kernel.runtime import cpu

LAYERS = ["ir", "functions", "lower", "emit", "runtime"]


@pytest.fixture
def x():
    with new_graph():
        yield node("field", (), FLOAT, 0)


def test_imports_run_one_way():
    for position, layer in enumerate(LAYERS):
        allowed = ("jaxlik._threads", "jaxlik._trace", *(f"jaxlik._kernel.{name}" for name in LAYERS[: position + 1]))
        for path in (ROOT / "jaxlik" / "_kernel" / layer).glob("*.py"):
            for statement in ast.walk(ast.parse(path.read_text())):
                if isinstance(statement, ast.ImportFrom) and statement.module.startswith("jaxlik"):
                    assert statement.module.startswith(allowed), path


def test_every_pass_is_verified(verified_passes):
    jl.Model(lambda p, y: stats.logistic.logpdf(y, p["mu"], p["sigma"]), LOCATION_SCALE).fit(
        draws(50), backend="kernel"
    )
    lowering, rewriting = {"output", "call", "while_loop"}, {"without_derivative_marks", "with_cheaper_sums"}
    assert set(verified_passes) == {*lowering, "gradient_and_hessian", *rewriting, "steps_of", "parts_of", "write_body"}


@pytest.mark.parametrize("name", [name for name, operation in OPERATIONS.items() if operation.fold])
def test_folding_agrees_with_the_machine(name, x):
    *takes, _, gives = OPERATIONS[name].signature.split()
    fields, outputs, expected = [node("field", (), FLOAT, i) for i in (1, 2)], [], []
    numbers = (7.5, -2.0)
    for generic in GENERIC_KINDS.get(takes[0], takes[:1]):
        kind = generic if gives in GENERIC_KINDS else gives
        folded = apply(name, *(lift(number, generic) for number in numbers[: len(takes)]), kind=kind)
        computed = node(name, tuple(convert(field, generic) for field in fields[: len(takes)]), kind)
        outputs.append(convert(computed, FLOAT))
        expected.append(float(folded.value))
    kernel = cpu.CpuKernel(Graph([x, *fields], outputs, 0, lift(1, INT)), cpu.simd_width())
    assert kernel([np.ones(1), *numbers], [])[:, 0] == pytest.approx(expected, rel=1e-15)


def test_a_sum_of_squares_is_printed(x):
    residual = node("load", (ROW,), FLOAT, 0) - x
    total = reduce_rows(Node.__add__, lift(0, FLOAT), residual * residual, lift(100, INT))
    assert printed([total * -0.5]).splitlines() == [
        "v0: float = field[0]",
        "v1: float = load[0] row",
        "v2: float = sub v1, v0",
        "v3: float = mul v2, v2",
        "v4: float = variable",
        "v5: float = add v3, v4",
        "v6 = scan row:",
        "    v4 starts as 0.0, becomes v5",
        "v7: float = state[0] v6, 100",
        "v8: float = mul v7, -0.5",
        "return v8",
    ]
    assert printed([total * -0.5]) in (ROOT / "docs" / "kernel.md").read_text()


def test_a_while_loop_is_printed(x):
    half = variable(FLOAT)
    assert printed(Loop("while", half > 1, [half], [x], [half / 2]).results()).splitlines()[-4:] == [
        "v4 = while v2:",
        "    v1 starts as v0, becomes v3",
        "v5: float = result[0] v4",
        "return v5",
    ]


def scan(carries, initial, following):
    return Loop("scan", ROW, carries, initial, following).node()


def counter(x):
    carry = variable(FLOAT)
    return scan([carry], [x], [carry + 1])


MALFORMED = [
    ("no known operation", lambda x: node("hypot", (x, x), FLOAT)),
    ("number of arguments", lambda x: node("add", (x,), FLOAT)),
    ("number of arguments", lambda x: node("scan", (), BOOL)),
    ("`float int -> float` in place of", lambda x: node("add", (x, ROW), FLOAT)),
    ("`float float -> float` in place of", lambda x: node("lt", (x, x), FLOAT)),
    ("`float float -> float` in place of", lambda x: node("and", (x, x), FLOAT)),
    ("`scan -> float` in place of", lambda x: node("result", (counter(x),), FLOAT, 0)),
    ("`scan float float -> float` in place of", lambda x: node("select", (counter(x), x, x), FLOAT)),
    ("not younger", lambda x: Node("neg", (x,), FLOAT, None, 0, x.serial)),
    ("free variables 0b0 in place of 0b1", lambda x: node("load", (ROW,), FLOAT, 0, free=0)),
    ("free variables 0b1 in place of 0b0", lambda x: node("scan", (ROW,), BOOL)),
    ("exactly one bit", lambda x: node("variable", (), FLOAT, free=24)),
    ("distinct variables", lambda x: scan([x], [x], [x])),
    ("distinct variables", lambda x: scan([variable(FLOAT)] * 2, [x, x], [x, x])),
    ("for each carry", lambda x: scan([variable(FLOAT)], [x], [ROW])),
    ("for each carry", lambda x: scan([variable(FLOAT)], [x], [x, x])),
    ("does not have", lambda x: node("state", (counter(x), ROW), FLOAT, 1)),
    ("does not have", lambda x: node("state", (counter(x), ROW), INT, 0)),
]


@pytest.mark.parametrize(("fault", "make"), MALFORMED)
def test_a_malformed_node_is_caught_below_the_root(fault, make, x):
    malformed = make(x)
    with pytest.raises(MalformedGraph, match=fault):
        verify([node("frozen", (malformed,), malformed.kind)])


@pytest.mark.parametrize(
    ("fault", "make"),
    [
        ("unbound variable", lambda x: x + variable(FLOAT)),
        ("unbound variable", lambda x: node("load", (ROW,), FLOAT, 0)),
        ("no float", lambda x: x < math.inf),
        ("field or buffer", lambda x: x + node("field", (), FLOAT, 1)),
        ("field or buffer", lambda x: node("load", (convert(x, INT),), FLOAT, 1)),
        ("mark for differentiation", lambda x: apply("frozen", x)),
    ],
)
def test_a_well_formed_graph_may_be_unfinished(fault, make, x):
    verify([output := make(x)])
    with pytest.raises(MalformedGraph, match=fault):
        verify_finished(Graph([x], [output], 1, lift(1, INT)))
