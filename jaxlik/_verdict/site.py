"""The place where fits stopped, and what a diagnosis may say about it."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._params.space import Space
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import take
from jaxlik._solver.newton import has_run_away
from jaxlik._solver.task import Task
from jaxlik._status import Status


class Detail(enum.IntEnum):
    """Which of a status' several causes applies."""

    NONE = 0
    START_REPAIRED = 1
    WRONG_SIGN = 2
    WRONG_DERIVATIVE = 3
    ROUNDED_CONSTANT = 4
    COLLINEAR = 5
    SINGULAR = 6


class Ruling(NamedTuple):
    """A diagnosis of the members for which it `applies`.

    If it gives a `point` to go on from or coordinates to `hold`, they are fitted and examined again.
    """

    applies: NDArray
    status: NDArray | Status = Status.OK
    suspects: NDArray | bool = False
    point: NDArray | None = None
    hold: NDArray | None = None
    detail: NDArray | Detail = Detail.NONE


@dataclasses.dataclass
class Site:
    """Some members with their tasks, and where each stopped. Indexing selects members and keeps what was measured."""

    engine: Engine
    series: NDArray
    task: Task  # with the first start, and the coordinates held so far
    maxima: Maxima
    measured: dict[object, Any] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, members: NDArray | slice) -> "Site":
        measured = {key: take(value, members) for key, value in self.measured.items()}
        return Site(self.engine, self.series[members], take(self.task, members), take(self.maxima, members), measured)

    @property
    def space(self) -> Space:
        return self.engine.space

    @property
    def point(self) -> NDArray:
        return self.maxima.point

    @property
    def movable(self) -> NDArray:
        return ~self.task.fixed & ~self.space.idle(self.point)

    def measure[Measure](self, how: Callable[["Site"], Measure]) -> Measure:
        if how not in self.measured:
            self.measured[how] = how(self)
        return self.measured[how]

    def inside(self, points: NDArray) -> NDArray:
        return np.clip(points, self.space.lower, self.space.upper)

    def values(self, points: NDArray, wanted: NDArray | bool = True) -> NDArray:
        """The log-likelihood at points of shape (members, ..., coordinates); -inf for NaN, NaN if not wanted."""
        values = np.full(points.shape[:-1], np.nan)
        where = np.nonzero(np.broadcast_to(wanted, values.shape))
        if len(where[0]):
            found = self.engine.totals(self.series[where[0]], self.inside(points[where]))
            values[where] = np.where(np.isnan(found), -np.inf, found)
        return values

    def gains(self, steps: NDArray, wanted: NDArray | bool = True) -> NDArray:
        """What these steps from the point add to the log-likelihood."""
        spread = (slice(None), *[None] * (steps.ndim - 2))
        return self.values(self.point[spread] + steps, wanted) - self.maxima.loglik[spread]

    def refit(self, starts: NDArray, hold: NDArray | bool = False, budget: int = 200, patience: float = 1) -> Maxima:
        """Maximise from starts of shape (members, tries, coordinates), with more coordinates held."""
        members = np.repeat(np.arange(len(self)), starts.shape[1])
        limits = {"budget": np.full(len(self), float(budget)), "tail": self.task.tail / patience}
        task = take(self.task._replace(fixed=self.task.fixed | hold, **limits), members)
        task = task._replace(start=self.inside(starts).reshape(len(members), -1))
        found = self.engine.maximise(self.series[members], task)
        return take(found, np.arange(len(members)).reshape(starts.shape[:2]))


def best_of(points: NDArray, values: NDArray) -> tuple[NDArray, NDArray]:
    """Each member's highest point among its tries, and the value there."""
    where = np.arange(len(points)), np.nan_to_num(values, nan=-np.inf).argmax(axis=1)
    return points[where], values[where]


def only_largest(scores: NDArray, among: NDArray) -> NDArray:
    """A mask of each member's one highest-scoring coordinate."""
    lead = np.where(among, np.nan_to_num(scores), -np.inf).argmax(axis=1)
    return (np.arange(scores.shape[1]) == lead[:, None]) & among


def sound_heights(found: Maxima) -> NDArray:
    """The log-likelihoods, with -inf for a search that failed or is heading for overflow."""
    return np.where(has_run_away(found.point, found.jet) | np.isnan(found.loglik), -np.inf, found.loglik)
