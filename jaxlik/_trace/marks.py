"""Marks elementwise functions, so that a traced program holds each as one step."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

PREFIX = "jaxlik_"
MARKED: dict[str, Callable[..., Array]] = {}


def marked(function: Callable[..., Array]) -> Callable[..., Array]:
    """An elementwise version of a function of scalars. It may hold a loop, and reverse mode still passes.

    The mark is the name of a `custom_jvp` function, which differentiation removes along with the call.
    """

    def whole(*arguments: Array) -> Array:
        return jnp.vectorize(function)(*arguments)

    def partial(index: int, *arguments: Array) -> Array:
        def along(value: Array) -> Array:
            return function(*arguments[:index], value, *arguments[index + 1 :])

        return jax.jvp(along, (arguments[index],), (jnp.ones_like(arguments[index]),))[1]

    def rule(arguments: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
        moving = [i for i, t in enumerate(tangents) if not isinstance(t, jax.custom_derivatives.SymbolicZero)]
        slopes = (jnp.vectorize(functools.partial(partial, i))(*arguments) * tangents[i] for i in moving)
        return wrapped(*arguments), jnp.asarray(sum(slopes))

    whole.__name__ = whole.__qualname__ = PREFIX + function.__name__
    wrapped = jax.custom_jvp(whole)
    wrapped.defjvp(rule, symbolic_zeros=True)

    @functools.wraps(function)
    def call(*arguments: ArrayLike) -> Array:
        return wrapped(*(jnp.asarray(argument, float) for argument in arguments))

    MARKED[whole.__name__] = call
    return call


@marked
def kink(z: Array) -> Array:
    """`abs(z)` for a residual in units of its scale.

    A fit approaches such kinks by rounding them ever less, and takes its standard errors from the scores.
    """
    return jnp.abs(z)
