"""Every graph that these tests build is verified after each pass of the compiler."""

from collections import Counter

import jax
import pytest

from jaxlik._kernel.emit import function
from jaxlik._kernel.ir.graph import Node
from jaxlik._kernel.ir.verifier import verify, verify_finished
from jaxlik._kernel.lower import builder
from jaxlik._kernel.runtime import cpu

# Where each pass is called from, and its name.
PASSES = [
    (builder.Builder, "output"),
    (builder.Builder, "call"),
    (builder.Builder, "while_loop"),
    (builder, "gradient_and_hessian"),
    (builder, "without_derivative_marks"),
    (builder, "with_cheaper_sums"),
    (function, "steps_of"),
    (function, "parts_of"),
]


def nodes_in(result):
    leaves = jax.tree.leaves([*result, *result.values()] if isinstance(result, dict) else result)
    return [x for leaf in leaves for x in ([leaf] if isinstance(leaf, Node) else leaf.flat)]


@pytest.fixture(autouse=True)
def verified_passes(monkeypatch):
    """How often the result of each pass has been verified."""
    counts = Counter()

    def verify_after(owner, name, check):
        original = getattr(owner, name)

        def verified(*arguments, **options):
            result = original(*arguments, **options)
            check(arguments, result)
            counts[name] += 1
            return result

        monkeypatch.setattr(owner, name, verified)

    for owner, name in PASSES:
        verify_after(owner, name, lambda _, result: verify(nodes_in(result)))
    verify_after(cpu, "write_body", lambda arguments, _: verify_finished(arguments[1]))
    return counts
