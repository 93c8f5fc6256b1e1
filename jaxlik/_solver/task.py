"""What one member of a batch is asked to do, beside its data."""

from typing import Any, NamedTuple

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
