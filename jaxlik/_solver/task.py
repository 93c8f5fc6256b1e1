"""What one member of a batch is asked to do, beside its data."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

DEFAULT_ITERATIONS = 1000
DEFAULT_TAIL = 1e-6


class Optimizer(Protocol):
    """An optax optimiser. Where there is none, Newton's method is used."""

    @property
    def init(self) -> Callable[..., object]: ...

    @property
    def update(self) -> Callable[..., object]: ...


class Task(NamedTuple):
    """Each field has a leading member axis, except inside the solver, which sees one member."""

    start: NDArray
    fixed: NDArray  # coordinates that stay at the start
    void: NDArray  # coordinates whose errors mean nothing
    budget: NDArray  # iterations
    tail: NDArray  # the share of the log-likelihood that is not worth pursuing along an asymptote
    k: NDArray
    nobs: NDArray
    saturated: NDArray  # the saturated model's log-likelihood

    @staticmethod
    def to_evaluate(points: NDArray) -> "Task":
        """One pass at each point, for the derivatives in every coordinate."""
        free, zeros = np.zeros(points.shape, bool), np.zeros(len(points))
        return Task(points, free, free, zeros, zeros, zeros, zeros + 1, zeros)
