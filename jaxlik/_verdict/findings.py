"""The verdict on each member, with the numbers that go with it."""

import enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._params.space import Space, labels
from jaxlik._solver.conclude import Criteria, Outcome, on_bounds
from jaxlik._solver.task import Task
from jaxlik._status import LAST_CONVERGED, Status


class Detail(enum.IntEnum):
    """Which of a status' several causes applies."""

    NONE = 0
    START_REPAIRED = 1
    WRONG_SIGN = 2
    WRONG_DERIVATIVE = 3
    ROUNDED_CONSTANT = 4
    COLLINEAR = 5
    SINGULAR = 6


class Findings(NamedTuple):
    """Arrays with a leading member axis."""

    outcome: Outcome
    suspects: NDArray  # a mask over the coordinates
    k: NDArray
    detail: NDArray
    starts: NDArray  # how many were tried, reached the reported point, and diverged
    fixed: NDArray  # the coordinates held, by the user or by a diagnosis
    void: NDArray  # those whose errors mean nothing
    kink_power: NDArray  # NaN, unless marked kinks make the Hessian useless; then 1, or less for cusps
    df: Any = None  # of each reported parameter's standard error, unless all are infinite
    clusters: Any = None  # their number, if there are any

    @property
    def rough(self) -> NDArray:
        return ~np.isnan(self.kink_power)

    @staticmethod
    def of(space: Space, task: Task, outcome: Outcome) -> "Findings":
        """What the compiled program found, taken at its word."""
        suspects = np.zeros_like(task.fixed)
        if (bound := outcome.status == Status.ON_BOUND.value).any():
            suspects = on_bounds(space, task.fixed, outcome.point) & bound[:, None]
        detail, starts = np.zeros(len(task.k), np.int8), np.zeros((3, len(task.k)), np.int32).T
        smooth = np.full(len(task.k), np.nan)
        return Findings(outcome, suspects, task.k.copy(), detail, starts, task.fixed.copy(), task.void.copy(), smooth)

    @staticmethod
    def unfitted(space: Space, task: Task, status: NDArray) -> "Findings":
        count, size, shown = len(status), space.size, len(labels(space.reported_shapes))

        def blank(*shape: int) -> Any:
            return np.full((count, *shape), np.nan)

        outcome = Outcome(
            point=task.start.copy(),
            loglik=blank(),
            gradient=blank(size),
            hessian=blank(size, size),
            estimate=blank(shown),
            se=blank(shown),
            cov=blank(shown, shown),
            voided=np.zeros((count, shown), bool),
            criteria=Criteria(*(blank() for _ in Criteria._fields)),
            status=status.copy(),
            iterations=np.zeros(count),
        )
        return Findings.of(space, task, outcome)

    def with_rounded_constants(self) -> "Findings":
        affected = self.outcome.status <= LAST_CONVERGED
        return self._replace(
            outcome=self.outcome._replace(status=np.where(affected, Status.PRECISION, self.outcome.status)),
            suspects=self.suspects & ~affected[:, None],
            detail=np.where(affected, Detail.ROUNDED_CONSTANT, self.detail),
        )
