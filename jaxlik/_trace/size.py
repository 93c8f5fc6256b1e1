"""Refuses a function that unrolls into more operations than can be compiled in minutes."""

from collections.abc import Callable

import jax

from jaxlik._errors import ModelError

MOST_STEPS = 24_000  # the kernel takes most of a minute for so many


class TooLarge(ModelError):
    """The program would be too large at any length of series."""


def require_at_most(most: int, count: int) -> None:
    if count > most:
        raise TooLarge(
            f"The function unrolls into more than {most:,} operations, which is too many to compile. A Python loop is "
            "copied once for each of its turns. Write it with jax.lax.scan, or as operations on whole arrays."
        )


class _Limited(list[object]):
    """JAX's list of the operations traced so far."""

    def append(self, operation: object) -> None:
        require_at_most(MOST_STEPS, len(self) + 1)
        super().append(operation)


def limited(function: Callable[..., object]) -> Callable[..., object]:
    """The function for `jax.make_jaxpr`, which now gives up at the limit and not at the end of a long loop."""

    def call(*arguments: object) -> object:
        for tracer in jax.tree.leaves(arguments)[:1]:
            if hasattr(getattr(tracer._trace, "frame", None), "tracing_eqns"):
                tracer._trace.frame.tracing_eqns = _Limited(tracer._trace.frame.tracing_eqns)
        return function(*arguments)

    return call
