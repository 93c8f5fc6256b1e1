"""Keeps XLA on the CPU from hanging in batches of matrix operations.

jaxlib deals a large batch out to XLA's threads, and waits for them in one of those same threads. Once all of them
wait, nothing is left to do the work. So we cut each batch into pieces too small to be dealt out.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, jaxpr_as_fun

# By primitive: the most matrices in a piece, times the cube of their side. jaxlib deals out from 200,000 operations.
_MOST_WORK = dict.fromkeys(("cholesky", "lu", "triangular_solve"), 2**16) | dict.fromkeys(
    ("eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "qr", "schur", "svd", "tridiagonal"), 2**11
)


def jit[R](function: Callable[..., R], device: jax.Device | None = None) -> Callable[..., R]:
    """`jax.jit` for a function of arrays that may hold the user's matrix operations."""

    def rewritten(*arguments: object) -> R:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = jaxpr_as_fun(_rewritten(closed))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    on_cpu = (device.platform if device else jax.default_backend()) == "cpu"
    return jax.jit(rewritten if on_cpu else function)


def _rewritten(item: Any) -> Any:
    """A jaxpr, or any parameter of an equation, with its batches cut. If it has none, it is returned itself."""
    if isinstance(item, Jaxpr):
        equations = list(map(_equation, item.eqns))
        return item if _are_same(equations, item.eqns) else item.replace(eqns=equations)
    if isinstance(item, tuple) and not _are_same(parts := list(map(_rewritten, item)), item):
        return getattr(item, "_make", tuple)(parts)
    return item


def _are_same(new: Iterable[object], old: Iterable[object]) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))


def _equation(equation: JaxprEqn) -> JaxprEqn:
    if equation.primitive.name not in _MOST_WORK:
        params = {name: _rewritten(value) for name, value in equation.params.items()}
        return equation if _are_same(params.values(), equation.params.values()) else equation.replace(params=params)
    operands = [variable.aval for variable in equation.invars if isinstance(variable.aval, jax.core.ShapedArray)]
    leading = operands[0].shape[:-2]
    side = max(1, *(length for operand in operands for length in operand.shape[len(leading) :]))
    size = max(_MOST_WORK[equation.primitive.name] // side**3, 1)
    if math.prod(leading) <= size:
        return equation

    def in_pieces(*arrays: jax.Array) -> jax.Array | list[jax.Array]:
        flat = [array.reshape(-1, *array.shape[len(leading) :]) for array in arrays]
        results = lax.map(lambda one: equation.primitive.bind(*one, **equation.params), flat, batch_size=size)
        return jax.tree.map(lambda result: result.reshape(leading + result.shape[1:]), results)

    (call,) = jax.make_jaxpr(jax.jit(in_pieces))(*operands).eqns
    return equation.replace(primitive=call.primitive, params=call.params)
