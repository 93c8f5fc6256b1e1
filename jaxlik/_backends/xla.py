"""The XLA back end. It takes any JAX function, any optimiser and any device."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Device
from numpy.typing import NDArray

from jaxlik._backends.backend import Quantity, Rows
from jaxlik._backends.total import BLOCK_ROWS, Total, solve
from jaxlik._data.batch import Batch, groups, starts_of
from jaxlik._objective.objective import Objective
from jaxlik._params.space import Space
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import joined, take
from jaxlik._solver.task import Optimizer, Task
from jaxlik._threads import run_pieces
from jaxlik._trace import lapack
from jaxlik._trace.size import require_at_most

_CPU_TILE, _CPU_NUMBERS, _DEVICE_NUMBERS = 64, 2**19, 2**26  # members, and second derivatives held at once
_MOST_STEPS = 5_000  # outside loops; with second derivatives, a chain of a fifth as many compiles for a minute

_QUANTITIES = {
    Quantity.TOTAL: Total.value,
    Quantity.OUTPUT: Total.terms,
    Quantity.TERMS: Total.terms,
    Quantity.SCORES: Total.scores,
}

Recipe = tuple[Any, ...]  # a function, and its arguments before the series' `Total`


@dataclasses.dataclass(frozen=True)
class Xla:
    name: ClassVar[str] = "xla"

    objective: Objective
    batch: Batch
    device: Device

    def maximise(self, space: Space, optimizer: Optimizer | None, task: Task) -> Maxima:
        return joined(self._map((solve, space, optimizer), task))

    def evaluate(self, quantity: Quantity, points: NDArray) -> NDArray:
        pieces = self._map((_QUANTITIES[quantity],), points)
        if quantity in (Quantity.TOTAL, Quantity.OUTPUT):
            return joined(pieces)
        rows, counts = Rows.blank(self.objective, self.batch, quantity)
        firsts = starts_of(counts)
        for members, values in pieces:
            for member, value in zip(members, values.reshape(len(members), -1, *rows.shape[1:]), strict=True):
                rows[firsts[member] :][: counts[member]] = value[: counts[member]]
        return rows

    @property
    def _pads(self) -> bool:
        return self.objective.is_separable(self.batch.signature)

    def _map(self, recipe: Recipe, inputs: Task | NDArray) -> list[tuple[NDArray, Any]]:
        """Tiles of members, each with its results."""
        pieces: list[tuple[NDArray, Any]] = []
        # Shared data travel once, and not once for each member of a tile.
        common = tuple(column.shared and not (column.along_rows and self._pads) for column in self.batch.columns)

        def work(rows: int, size: int, tile: NDArray, _: object) -> None:
            filled = np.resize(tile, size)
            part = self.batch.take(filled)
            data = part.stacked(rows, only_first=common)
            arguments = jax.device_put((take(inputs, filled), part.lengths, *data), self.device)
            results = self._compiled(recipe, rows, common)(*arguments)
            pieces.append((tile, jax.tree.map(lambda array: np.array(array)[: len(tile)], results)))

        for rows, members in groups(_padded(self.batch.lengths) if self._pads else self.batch.lengths):
            size = self._tile_size(len(members), rows)
            first, *others = np.split(members, range(size, len(members), size))
            for tiles in ([first], others):  # the first compiles for all
                run_pieces(functools.partial(work, rows, size), tiles)
        return pieces

    def _compiled(self, recipe: Recipe, rows: int, common: tuple[bool, ...]) -> Callable[..., Any]:
        objective, signature, pads = self.objective, self.batch.signature, self._pads
        if recipe[0] is solve:
            require_at_most(_MOST_STEPS, len(objective.program(signature, rows).steps))

        def member(inputs: object, length: jax.Array, *data: jax.Array) -> object:
            total = Total(objective, signature, rows, data, length if pads else None)
            return recipe[0](*recipe[1:], total, inputs)

        axes = (0, 0, *(None if is_common else 0 for is_common in common))
        key = recipe, signature, rows, common, self.device.platform
        return objective.remember(key, lambda: lapack.jit(jax.vmap(member, axes), self.device))

    def _tile_size(self, members: int, rows: int) -> int:
        """A power of 16 where memory allows, so that batches of different sizes share programs."""
        numbers = rows * self.objective.size**2
        most = min(_CPU_NUMBERS // numbers, _CPU_TILE) if self.device.platform == "cpu" else _DEVICE_NUMBERS // numbers
        return min(2 ** int(math.log2(max(most, 1))), 16 ** int(math.log(4 * members, 16)))


def _padded(lengths: NDArray) -> NDArray:
    """A few lengths stand for all, so that few programs are compiled."""
    powers = 2 ** np.ceil(np.log2(np.maximum(lengths, 32))).astype(int)
    return np.minimum(powers, -(-lengths // BLOCK_ROWS) * BLOCK_ROWS)
