"""One series' log-likelihood, its derivatives and its whole fit, as plain JAX operations."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpy.typing import NDArray

from jaxlik._objective.objective import Objective, Signature
from jaxlik._params.space import Space
from jaxlik._solver import first_order, newton
from jaxlik._solver.conclude import conclude
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.newton import Jet
from jaxlik._solver.task import Optimizer, Task

_MOST_FORWARD_PARAMETERS = 12  # forward mode costs k^2 per row, but is never spoilt by a branch not taken
BLOCK_ROWS = 2**13  # independent rows are differentiated this many at a time


@dataclasses.dataclass(frozen=True)
class Total:
    """One series' total, with its derivatives, as JAX operations."""

    objective: Objective
    signature: Signature
    rows: int
    data: tuple[Array, ...]
    length: Array | None = None  # if given, the terms are independent and those from this row on are padding

    def terms(self, x: Array | NDArray) -> Array:
        return self.objective.evaluate(self.signature, self.rows, x, *self.data)

    def scores(self, x: Array | NDArray) -> Array:
        return (jax.jacrev if self._uses("custom_vjp_call") else jax.jacfwd)(self.terms)(x)

    def value(self, x: Array) -> Array:
        return self._over_blocks(lambda total: total(x))

    def slope(self, x: Array) -> tuple[Array, Array]:
        return self._over_blocks(lambda total: self._value_and_gradient(total, x))

    def jet(self, x: Array) -> Jet:
        def of(total: Callable[[Array], Array]) -> Jet:
            def gradient(x: Array) -> tuple[Array, tuple[Array, Array]]:
                both = self._value_and_gradient(total, x)
                return both[1], both

            hessian, both = (jax.jacrev if self._uses("custom_vjp_call") else jax.jacfwd)(gradient, has_aux=True)(x)
            return Jet(both[0], both[1], (hessian + hessian.T) / 2)

        return self._over_blocks(of)

    def _uses(self, name: str) -> bool:
        program = self.objective.for_length(
            self.signature, min(self.rows, BLOCK_ROWS) if self.length is not None else self.rows
        )
        return any(step.name == name for step in program.walk())

    def _value_and_gradient(self, total: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
        if self._uses("custom_vjp_call") or (len(x) > _MOST_FORWARD_PARAMETERS and not self._uses("while")):
            return jax.value_and_grad(total)(x)
        gradient, value = jax.jacfwd(lambda x: (total(x),) * 2, has_aux=True)(x)
        return value, gradient

    def _over_blocks[Measure](self, measure: Callable[[Callable[[Array], Array]], Measure]) -> Measure:
        if self.length is None:
            return measure(lambda x: self.terms(x).sum())
        size, length = min(self.rows, BLOCK_ROWS), self.length

        def of_block(start: Array | int) -> Measure:
            pairs = zip(self.signature, self.data, strict=True)
            data = tuple(lax.dynamic_slice_in_dim(d, start, size) if a.along_rows else d for a, d in pairs)
            block, real = (Total(self.objective, self.signature, size, data), start + jnp.arange(size) < length)
            return measure(lambda x: jnp.where(real, block.terms(x), 0.0).sum())

        if size == self.rows:
            return of_block(0)
        return jax.tree.map(lambda parts: parts.sum(0), lax.map(of_block, jnp.arange(0, self.rows, size)))


def solve(space: Space, optimizer: Optimizer | None, total: Total, task: Task) -> Maxima:
    """One whole fit. `optimizer` is None for Newton's method."""
    if optimizer is None:
        search = newton.maximise(space, total.jet, newton.begin(jnp.asarray(task.start)), task)
    else:
        search = first_order.maximise(space, optimizer, total.jet, total.slope, task)
    return conclude(space, search, task, total.value)


def whole_blocks(rows: int) -> int:
    return rows if rows <= BLOCK_ROWS else -(-rows // BLOCK_ROWS) * BLOCK_ROWS
