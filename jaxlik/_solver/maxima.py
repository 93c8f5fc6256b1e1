"""The one record of what a search found."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._params.space import Space, labels
from jaxlik._solver.newton import Jet
from jaxlik._solver.task import Task

_LATER: Any = None


class Criteria(NamedTuple):
    deviance: NDArray
    aic: NDArray
    aicc: NDArray
    bic: NDArray
    bicc: NDArray
    hqic: NDArray
    bic_deviance: NDArray


class Maxima(NamedTuple):
    """Arrays with one entry for each member of a batch. It holds neither data nor functions, so it is cheap to send.

    The solver fills in the fields up to `iterations`, the search those up to `obstacle`, and the call the rest.
    """

    point: NDArray  # the coordinates
    loglik: NDArray
    gradient: NDArray
    hessian: NDArray
    estimate: NDArray  # the reported parameters
    se: NDArray
    cov: NDArray
    voided: NDArray  # which of the reported parameters depend on a void coordinate
    criteria: Criteria
    status: NDArray
    iterations: NDArray

    suspects: NDArray = _LATER  # the coordinates to blame for the status
    k: NDArray = _LATER
    detail: NDArray = _LATER
    starts: NDArray = _LATER  # how many were tried, reached the reported point, and diverged
    fixed: NDArray = _LATER  # the coordinates held, by the user or by a diagnosis
    void: NDArray = _LATER  # those whose errors mean nothing
    kink_power: NDArray = _LATER  # NaN, unless marked kinks make the Hessian useless; then 1, or less for cusps
    trail: NDArray = _LATER  # the names of the diagnoses that applied, in turn, each after a space
    backend: NDArray = _LATER  # its name
    obstacle: NDArray = _LATER  # why XLA had to take the member, or ""

    task: Task = _LATER  # as the user set it
    dropped: NDArray = _LATER
    cov_method: NDArray = _LATER
    df: NDArray | None = None  # of each reported parameter's standard error, unless all are infinite
    clusters: NDArray | None = None  # their number, if there are any

    @property
    def jet(self) -> Jet:
        return Jet(self.loglik, self.gradient, self.hessian)

    @property
    def rough(self) -> NDArray:
        """Whether each member lies on or near a marked kink."""
        return ~np.isnan(self.kink_power)

    def undiagnosed(self, task: Task, on_bound: NDArray, backend: str, obstacle: str) -> "Maxima":
        """What the solver found, taken at its word."""
        count, words = len(task.k), np.empty((3, len(task.k)), object)
        words[0], words[1], words[2] = "", backend, obstacle
        detail, starts, smooth = np.zeros(count, np.int8), np.zeros((3, count), np.int32).T, np.full(count, np.nan)
        held = task.fixed.copy("K"), task.void.copy("K")
        return Maxima(*self[:11], on_bound, task.k.copy(), detail, starts, *held, smooth, *words)

    @staticmethod
    def unfitted(space: Space, task: Task, status: NDArray, backend: str) -> "Maxima":
        count, size, shown = len(status), space.size, len(labels(space.reported_shapes))

        def blank(*shape: int) -> NDArray:
            return np.full((count, *shape), np.nan)

        found = task.start.copy(), blank(), blank(size), blank(size, size), blank(shown), blank(shown)
        voided, criteria = np.zeros((count, shown), bool), Criteria(*(blank() for _ in Criteria._fields))
        maxima = Maxima(*found, blank(shown, shown), voided, criteria, status.copy(), np.zeros(count))
        return maxima.undiagnosed(task, np.zeros_like(task.fixed), backend.replace("auto", "kernel"), "")
