"""Hands each member of a batch to the back end that suits it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch, groups
from jaxlik._engine import kernel, xla
from jaxlik._errors import ModelError
from jaxlik._kernel.graph import Unsupported
from jaxlik._params.space import Space
from jaxlik._solver.conclude import Outcome
from jaxlik._solver.task import Task
from jaxlik._trace.function import Function
from jaxlik._trace.program import Program

Pieces = list[tuple[NDArray, Any]]  # members, and a tree of their results


def take(tree: Any, members: Any) -> Any:
    return jax.tree.map(lambda array: array[members], tree)


def put(tree: Any, members: Any, values: Any) -> None:
    jax.tree.map(lambda array, value: array.__setitem__(members, value), tree, values)


def _joined(pieces: Pieces, count: int) -> Any:
    if len(pieces) == 1 and isinstance(pieces[0][0], slice):
        return pieces[0][1]
    whole = jax.tree.map(lambda array: np.empty((count, *array.shape[1:]), array.dtype), pieces[0][1])
    for members, values in pieces:
        put(whole, members, values)
    return whole


@dataclasses.dataclass(frozen=True)
class Engine:
    """Operations on members. A member is a series of the batch, which may come up any number of times."""

    likelihood: Function
    space: Space
    batch: Batch
    backend: str
    device: Any
    optimizer: Any = None
    obstacles: dict[int, str] = dataclasses.field(default_factory=dict)  # by length: why XLA had to fit it

    def maximise(self, series: NDArray, task: Task) -> Outcome:
        def on_kernel(run: Callable[..., Any], members: NDArray | slice) -> Outcome:
            if self.optimizer is not None:
                raise Unsupported("an optax optimiser was chosen")
            inputs = take(task, members)
            outcome, left = run(
                kernel.solve, (self.space,), (inputs, np.ones(len(inputs.start), bool)), slice(None)
            )
            if (again := np.flatnonzero(left)).size:
                inputs = (take(inputs, again), np.zeros(len(again), bool))
                put(outcome, again, run(kernel.solve, (self.space,), inputs, again)[0])
            return outcome

        on_xla = (xla.solve, (self.space, self.optimizer))
        return self._map(self.likelihood, series, task, on_kernel, on_xla, self.obstacles)

    def totals(self, series: NDArray, points: NDArray, function: Function | None = None) -> NDArray:
        """The sum of a function's terms; by default the log-likelihood."""

        def on_kernel(run: Callable[..., Any], members: NDArray | slice) -> NDArray:
            return run(kernel.total, (), points[members], slice(None))

        return self._map(
            function or self.likelihood, series, points, on_kernel, (xla.Objective.value, ()), {}
        )

    def outputs(self, series: NDArray, function: Function) -> NDArray:
        """What a function of the data alone returns."""
        points = np.zeros((len(series), function.size))

        def on_kernel(run: Callable[..., Any], members: NDArray | slice) -> NDArray:
            return run(kernel.output, (), points[members], slice(None))

        return self._map(function, series, points, on_kernel, (xla.Objective.terms, ()), {})

    def terms(self, series: NDArray, points: NDArray) -> list[NDArray]:
        """Each member's terms."""
        batch, separable = self.batch.take(series), self.likelihood.is_separable(self.batch.signature)
        terms: list[Any] = [None] * len(series)
        pieces = xla.map_members(
            self.likelihood, xla.Objective.terms, (), batch, points, self.device, separable
        )
        for members, values in pieces:
            for member, value in zip(members, values, strict=True):
                terms[member] = np.array(value[: batch.lengths[member]] if separable else value)
        return terms

    def has_rounded_constants(self) -> bool:
        """Whether the function closes over numbers that were rounded to a narrow float type."""
        signature = self.batch.signature
        traced = self.likelihood.for_any_length(signature)
        program = (
            traced.program if traced else self.likelihood.for_length(signature, int(self.batch.lengths.max()))
        )
        return any(value.rounded for step in program.walk() for value in step.inputs)

    def _map(
        self,
        function: Function,
        series: NDArray,
        inputs: Any,
        on_kernel: Callable[..., Any],
        on_xla: tuple[Callable[..., Any], tuple[Any, ...]],
        obstacles: dict[int, str],
    ) -> Any:
        batch, separable = self.batch.take(series), function.is_separable(self.batch.signature)
        pieces: Pieces = []
        left = np.ones(len(batch), bool)
        for rows, program, members in self._programs(function, batch) if self.backend != "xla" else ():

            def run(operation: Any, settings: Any, inputs: Any, which: Any) -> Any:
                part = batch.take(np.arange(len(batch))[members][which])  # noqa: B023
                return kernel.map_members(
                    function, program, rows, operation, settings, part, inputs, self.device, separable
                )  # noqa: B023

            try:
                pieces.append((members, on_kernel(run, members)))
                left[members] = False
            except Unsupported as obstacle:
                if self.backend == "kernel" and obstacles is self.obstacles:
                    raise ModelError(
                        f"backend='kernel' cannot fit this model: {obstacle}. Use backend='auto'."
                    ) from None
                obstacles.update(dict.fromkeys(np.unique(batch.lengths[members]).tolist(), str(obstacle)))
        if (rest := np.flatnonzero(left)).size:
            found = xla.map_members(
                function, *on_xla, batch.take(rest), take(inputs, rest), self.device, separable
            )
            pieces += [(rest[members], values) for members, values in found]
        return _joined(pieces, len(batch))

    def _programs(self, function: Function, batch: Batch) -> list[tuple[int | None, Program, Any]]:
        """The program for any length where it holds, and one for each other length."""
        traced = function.for_any_length(batch.signature)
        if traced and batch.lengths.min() >= traced.shortest:
            return [(None, traced.program, slice(None))]
        own_length = np.where(batch.lengths >= traced.shortest, 0, batch.lengths) if traced else batch.lengths
        return [
            (rows, function.for_length(batch.signature, rows), members)
            if rows
            else (None, traced.program, members)
            for rows, members in groups(own_length)
        ]
