"""An objective with its data, and the operations that searches and inference are made of."""

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.backend import Backend, Obstacle, Quantity, Rows
from jaxlik._backends.host import Host
from jaxlik._backends.local import linear_split
from jaxlik._backends.planner import EVERY, Plan
from jaxlik._data.batch import Batch, Column, cpu_device, row_positions, starts_of
from jaxlik._errors import ModelError
from jaxlik._objective.combinators import has_kinks, rounded
from jaxlik._objective.objective import Objective
from jaxlik._params.space import Space
from jaxlik._solver.conclude import on_bounds
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import as_slice, joined, take
from jaxlik._solver.task import Optimizer, Task
from jaxlik._status import Status
from jaxlik._trace.program import Program


@dataclasses.dataclass(frozen=True)
class Engine:
    """Operations on members. A member is a series of the batch, which may come up any number of times."""

    objective: Objective
    space: Space
    batch: Batch
    plan: Plan = dataclasses.field(default_factory=Plan)
    optimizer: Optimizer | None = None

    def on_cpu(self) -> "Engine":
        return dataclasses.replace(self, batch=self.batch.on(cpu_device()), plan=self.plan._replace(device=None))

    def by_newton(self) -> "Engine":
        return dataclasses.replace(self, optimizer=None)

    def given(self, batch: Batch, objective: Objective | None = None) -> "Engine":
        """The same engine for other data, and perhaps another objective."""
        plan = self.plan._replace(series=max(self.plan.series, len(batch)))
        return Engine(objective or self.objective, self.space, batch, plan, self.optimizer)

    def at_width(self, width: float | NDArray) -> "Engine":
        """The engine with its kinks rounded. `width` is one number, or one for each series."""
        widths = Column.of_series("width=", np.full(len(self.batch), width))
        return self.given(self.batch.plus(widths), rounded(self.objective))

    def maximise(self, series: NDArray, task: Task) -> Maxima:
        def operation(backend: Backend, places: NDArray | slice) -> Maxima | Obstacle:
            return backend.maximise(self.space, self.optimizer, task if places is EVERY else take(task, places))

        pieces = []
        for members, found, backend, obstacle in self.plan.run(self.objective, self._of(series), operation):
            if obstacle and self.plan.backend == "kernel":
                raise ModelError(f"backend='kernel' cannot fit this: {obstacle}. Use backend='auto'.")
            own = task if len(members) == len(series) else take(task, members)
            bound = np.zeros(own.fixed.shape[::-1], bool).T
            if Status.ON_BOUND.value in found.status:
                bound |= on_bounds(self.space, own.fixed, found.point) & (found.status == Status.ON_BOUND)[:, None]
            pieces.append((members, found.undiagnosed(own, bound, backend, obstacle)))
        return pieces[0][1] if len(pieces) == 1 else joined(pieces)

    def totals(self, series: NDArray, points: NDArray) -> NDArray:
        """The sum of each member's terms."""
        return joined(self._evaluated(Quantity.TOTAL, series, points))

    def outputs(self, series: NDArray, points: NDArray) -> NDArray:
        """What the objective returns, if that does not run along the rows."""
        return joined(self._evaluated(Quantity.OUTPUT, series, points))

    def rows(self, series: NDArray, points: NDArray, scores: bool = False) -> Rows:
        """The terms, or with `scores` their gradients."""
        counts = self.objective.count_terms(self.batch.signature, self.batch.lengths[series])
        if not len(series):
            return Rows(np.zeros((0, *[self.space.size] * scores)), counts)
        pieces = self._evaluated(Quantity.SCORES if scores else Quantity.TERMS, series, points)
        if len(pieces) == 1:
            return Rows(pieces[0][1], counts)
        firsts = starts_of(counts)
        return Rows(joined([(row_positions(firsts[own], counts[own]), values) for own, values in pieces]), counts)

    def information_roots(self, series: NDArray, points: NDArray, counted: NDArray) -> NDArray | None:
        """See `Host.information_roots`. None unless the objective has linear predictors."""
        split = linear_split(self.objective, self.batch.signature)
        if not (split and split.is_plain and split.rest.outputs[0].shape):
            return None
        roots = Host(self.objective, self.batch.take(series), split).information_roots(points, counted)
        return None if isinstance(roots, str) else roots

    def program(self) -> Program:
        """The objective's program for the longest series."""
        return self.objective.program(self.batch.signature, int(self.batch.lengths.max()))

    def has_kinks(self) -> bool:
        return self._of_program(has_kinks)

    def has_rounded_constants(self) -> bool:
        """Whether the function closes over numbers that were rounded to a narrow float type."""
        return self._of_program(_has_rounded_constants)

    def _of_program(self, test: Callable[[Program], bool]) -> bool:
        return self.objective.remember((test, program := self.program()), lambda: test(program))

    def _of(self, series: NDArray) -> Batch:
        return self.batch.take(as_slice(series))

    def _evaluated(self, quantity: Quantity, series: NDArray, points: NDArray) -> list[tuple[NDArray, NDArray]]:
        def operation(backend: Backend, places: NDArray | slice) -> NDArray | Obstacle:
            return backend.evaluate(quantity, points[places])

        return [(members, values) for members, values, *_ in self.plan.run(self.objective, self._of(series), operation)]


def _has_rounded_constants(program: Program) -> bool:
    return any(value.rounded for step in program.walk() for value in step.inputs)
