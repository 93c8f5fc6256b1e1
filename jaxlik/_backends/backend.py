"""What every back end offers."""

import enum
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch
from jaxlik._kernel.ir.graph import Unsupported
from jaxlik._objective.objective import Objective
from jaxlik._params.space import Space
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.task import Optimizer, Task

type Obstacle = str  # why a back end cannot take an objective


class Quantity(enum.Enum):
    """What can be asked of an objective at a point."""

    TOTAL = enum.auto()
    OUTPUT = enum.auto()  # what it returns, if that does not run along the rows
    TERMS = enum.auto()  # this and the next come row after row, for one member after another
    SCORES = enum.auto()


class Cost(NamedTuple):
    """Rough seconds for fitting so many series like those of a batch.

    They depend on the sizes alone, so that one call always takes the same back end.
    """

    compiling: float
    running: float


class Backend(Protocol):
    """One objective on a batch with one series for each member. Each operation gives its result, or an obstacle."""

    name: ClassVar[str]

    def maximise(self, space: Space, optimizer: Optimizer | None, task: Task) -> Maxima | Obstacle: ...

    def evaluate(self, quantity: Quantity, points: NDArray) -> NDArray | Obstacle: ...


def giving_obstacles[**Arguments, Result](
    operation: Callable[Arguments, Result],
) -> Callable[Arguments, Result | Obstacle]:
    """The compiler meets an obstacle deep inside a program. It is returned, since it is no error."""

    def guarded(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result | Obstacle:
        try:
            return operation(*arguments, **named)
        except Unsupported as obstacle:
            return str(obstacle)

    return guarded


class Rows(NamedTuple):
    """Values for each term, member after member."""

    values: NDArray
    counts: NDArray

    @staticmethod
    def blank(objective: Objective, batch: Batch, quantity: Quantity) -> "Rows":
        """Room for the terms or the scores. An objective that returns a total has one term."""
        counts = objective.count_terms(batch.signature, batch.lengths)
        shape = objective.program(batch.signature, int(batch.lengths.max())).outputs[0].shape[1:]
        return Rows(np.empty((counts.sum(), *shape, *[objective.size] * (quantity is Quantity.SCORES))), counts)

    def split(self) -> list[NDArray]:
        return np.split(self.values, np.cumsum(self.counts))[:-1]
