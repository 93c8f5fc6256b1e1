"""What one member of a batch is asked to do, beside its data."""

from typing import Any, NamedTuple

import numpy as np

DEFAULT_ITERATIONS = 1000
DEFAULT_TAIL = 1e-6


class Task(NamedTuple):
    start: Any
    fixed: Any  # coordinates that stay at the start
    void: Any  # coordinates whose errors mean nothing
    budget: Any  # iterations
    tail: Any  # the share of the log-likelihood that is not worth pursuing along an asymptote
    k: Any
    nobs: Any
    saturated: Any  # the saturated model's log-likelihood

    @staticmethod
    def to_evaluate(points: Any) -> "Task":
        """One pass at each point, for the derivatives in every coordinate."""
        free, zeros = np.zeros(points.shape, bool), np.zeros(len(points))
        return Task(points, free, free, zeros, zeros, zeros, zeros + 1, zeros)
