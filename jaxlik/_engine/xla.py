"""The XLA back end. It takes any JAX function, any optimiser and any device."""

import ctypes
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxlik._data.batch import Batch, groups
from jaxlik._params.space import Space
from jaxlik._solver import first_order, newton
from jaxlik._solver.conclude import Outcome, conclude
from jaxlik._solver.task import Task
from jaxlik._solver.newton import Jet
from jaxlik._threads import run_pieces
from jaxlik._trace.function import Function, Signature

_MOST_FORWARD_PARAMETERS = 12  # forward mode costs k^2 per row, but is never spoilt by a branch not taken
_BLOCK_ROWS = 2**13  # independent rows are differentiated this many at a time
_TILE_NUMBERS = {"cpu": 2**19, "other": 2**26}  # how many second derivatives a tile may hold at once


@dataclasses.dataclass(frozen=True)
class Objective:
    """One series' total, with its derivatives, as JAX operations."""

    function: Function
    signature: Signature
    rows: int
    data: tuple[Any, ...]
    length: Any = None  # if given, the terms are independent and those from this row on are padding

    def terms(self, x: Array) -> Array:
        return self.function.evaluate(self.signature, self.rows, x, *self.data)

    def value(self, x: Array) -> Array:
        return self._over_blocks(lambda total: total(x))

    def slope(self, x: Array) -> tuple[Array, Array]:
        return self._over_blocks(lambda total: self._value_and_gradient(total, x))

    def jet(self, x: Array) -> Jet:
        def of(total: Callable[[Array], Array]) -> Jet:
            def gradient(x: Array) -> tuple[Array, tuple[Array, Array]]:
                both = self._value_and_gradient(total, x)
                return both[1], both

            hessian, both = (jax.jacrev if self._uses("custom_vjp_call") else jax.jacfwd)(
                gradient, has_aux=True
            )(x)
            return Jet(*both, (hessian + hessian.T) / 2)

        return self._over_blocks(of)

    def _uses(self, name: str) -> bool:
        program = self.function.for_length(
            self.signature, min(self.rows, _BLOCK_ROWS) if self.length is not None else self.rows
        )
        return any(step.name == name for step in program.walk())

    def _value_and_gradient(self, total: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
        if self._uses("custom_vjp_call") or (len(x) > _MOST_FORWARD_PARAMETERS and not self._uses("while")):
            return jax.value_and_grad(total)(x)
        gradient, value = jax.jacfwd(lambda x: (total(x),) * 2, has_aux=True)(x)
        return value, gradient

    def _over_blocks(self, measure: Callable[[Callable[[Array], Array]], Any]) -> Any:
        if self.length is None:
            return measure(lambda x: self.terms(x).sum())
        size = min(self.rows, _BLOCK_ROWS)

        def of_block(start: Any) -> Any:
            pairs = zip(self.signature, self.data, strict=True)
            data = tuple(lax.dynamic_slice_in_dim(d, start, size) if a.along_rows else d for a, d in pairs)
            block, real = (
                Objective(self.function, self.signature, size, data),
                start + jnp.arange(size) < self.length,
            )
            return measure(lambda x: jnp.where(real, block.terms(x), 0.0).sum())

        if size == self.rows:
            return of_block(0)
        return jax.tree.map(lambda parts: parts.sum(0), lax.map(of_block, jnp.arange(0, self.rows, size)))


def solve(space: Space, optimizer: Any, objective: Objective, task: Task) -> Outcome:
    """One whole fit. `optimizer` is None for Newton's method."""
    if optimizer is None:
        search = newton.maximise(space, objective.jet, newton.begin(task.start), task)
    else:
        search = first_order.maximise(space, optimizer, objective.jet, objective.slope, task)
    return conclude(space, search, task, objective.value)


def whole_blocks(rows: int) -> int:
    return rows if rows <= _BLOCK_ROWS else -(-rows // _BLOCK_ROWS) * _BLOCK_ROWS


def _padded(lengths: NDArray) -> NDArray:
    """A few lengths stand for all, so that few programs are compiled."""
    powers = 2 ** np.ceil(np.log2(np.maximum(lengths, 32))).astype(int)
    return np.minimum(powers, -(-lengths // _BLOCK_ROWS) * _BLOCK_ROWS)


def map_members(
    function: Function,
    operation: Callable[..., Any],
    settings: tuple[Any, ...],
    batch: Batch,
    inputs: Any,
    device: Any,
    may_pad: bool,
) -> list[tuple[NDArray, Any]]:
    """`operation(*settings, objective, inputs)` for every member, as pairs of members and their results."""
    signature, results = batch.signature, []
    # Shared data travel once, and not once for each member of a tile.
    common = [column.shared and not (column.along_rows and may_pad) for column in batch.columns]

    def compiled(rows: int) -> Callable[..., Any]:
        def member(inputs: Any, length: Array, *data: Array) -> Any:
            objective = Objective(function, signature, rows, data, length if may_pad else None)
            return operation(*settings, objective, inputs)

        return jax.jit(jax.vmap(member, in_axes=(0, 0, *(None if c else 0 for c in common))))

    for rows, members in groups(_padded(batch.lengths) if may_pad else batch.lengths):
        key = (operation, settings, signature, rows, may_pad, tuple(common))
        program = function.remember(key, functools.partial(compiled, rows))
        size = _tile_size(len(members), rows * function.size**2, device)

        def work(
            tile: NDArray, _: ctypes.c_bool, rows: int = rows, size: int = size, program: Any = program
        ) -> None:
            filled = np.resize(tile, size)
            part = batch.take(filled)
            data = [d[0] if c else d for d, c in zip(part.stacked(np.arange(rows)), common, strict=True)]
            arguments = jax.device_put(
                (jax.tree.map(lambda a: a[filled], inputs), part.lengths, *data), device
            )
            results.append((tile, jax.tree.map(lambda a: np.asarray(a)[: len(tile)], program(*arguments))))

        tiles = np.split(members, range(size, len(members), size))
        run_pieces(work, tiles[:1])  # compile once
        run_pieces(work, tiles[1:])
    return results


def _tile_size(members: int, numbers_each: int, device: Any) -> int:
    """A power of 16, so that batches of different sizes share programs."""
    most = max(_TILE_NUMBERS.get(device.platform, _TILE_NUMBERS["other"]) // numbers_each, 1)
    fitting = 2 ** int(math.log2(min(most, 64) if device.platform == "cpu" else most))
    return min(fitting, 16 ** int(math.log(4 * members, 16)))
