"""Hands each member of a batch to the back end that suits it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch, groups
from jaxlik._engine.kernel import Kernel
from jaxlik._engine.members import joined, take
from jaxlik._engine.xla import Xla
from jaxlik._errors import ModelError
from jaxlik._kernel.graph import Unsupported
from jaxlik._params.space import Space
from jaxlik._solver.conclude import Outcome
from jaxlik._solver.task import Task
from jaxlik._trace.function import Function

Operation = Callable[[Kernel | Xla, Any], Any]


@dataclasses.dataclass(frozen=True)
class Engine:
    """Operations on members. A member is a series of the batch, which may come up any number of times."""

    likelihood: Function
    space: Space
    batch: Batch
    backend: str
    device: Any
    optimizer: Any = None  # None is Newton's method
    obstacles: dict[int, str] = dataclasses.field(default_factory=dict)  # by length: why XLA had to fit it

    def maximise(self, series: NDArray, task: Task) -> Outcome:
        def operation(backend: Kernel | Xla, task: Task) -> Outcome:
            try:
                return backend.maximise(self.space, self.optimizer, task)
            except Unsupported as obstacle:
                if self.backend == "kernel":
                    raise ModelError(f"backend='kernel' cannot fit this: {obstacle}. Use backend='auto'.") from None
                self.obstacles.update(dict.fromkeys(np.unique(backend.batch.lengths).tolist(), str(obstacle)))
                raise

        return self._map(self.likelihood, series, operation, task)

    def totals(self, series: NDArray, points: NDArray, function: Function | None = None) -> NDArray:
        """The sum of a function's terms; by default the log-likelihood."""
        return self._map(function or self.likelihood, series, lambda backend, x: backend.totals(x), points)

    def outputs(self, series: NDArray, function: Function) -> NDArray:
        """What a function of the data alone returns."""
        return self._map(function, series, lambda backend, x: backend.outputs(x), np.zeros((len(series), 1)))

    def terms(self, series: NDArray, points: NDArray) -> list[NDArray]:
        return Xla(self.likelihood, self.batch.take(series), jax.devices("cpu")[0]).terms(points)

    def has_rounded_constants(self) -> bool:
        """Whether the function closes over numbers that were rounded to a narrow float type."""
        signature = self.batch.signature
        traced = self.likelihood.for_any_length(signature)
        program = traced.program if traced else self.likelihood.for_length(signature, int(self.batch.lengths.max()))
        return any(value.rounded for step in program.walk() for value in step.inputs)

    def _map(self, function: Function, series: NDArray, operation: Operation, inputs: Any) -> Any:
        batch = self.batch.take(series)
        pieces, left = [], np.ones(len(batch), bool)
        for rows, members in self._by_program(function, batch) if self.backend != "xla" else ():
            try:
                kernel = Kernel(function, batch.take(members), self.device, rows)
                pieces.append((members, operation(kernel, take(inputs, members))))
            except Unsupported:
                continue
            left[members] = False
        if (rest := np.flatnonzero(left)).size:
            pieces.append((rest, operation(Xla(function, batch.take(rest), self.device), take(inputs, rest))))
        return joined(pieces)

    def _by_program(self, function: Function, batch: Batch) -> list[tuple[int | None, Any]]:
        """The members that the program for any length serves, under None, and the others by length."""
        traced = function.for_any_length(batch.signature)
        own_length = np.where(batch.lengths >= traced.shortest, 0, batch.lengths) if traced else batch.lengths
        if not own_length.any():
            return [(None, slice(None))]
        return [(rows or None, members) for rows, members in groups(own_length)]
