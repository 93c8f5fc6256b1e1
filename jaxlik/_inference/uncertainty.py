"""How a call wants its standard errors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Column
from jaxlik._solver.maxima import Maxima

METHODS = ("observed", "opg", "sandwich", "cluster", "adjusted", "hc3", "hac")
ROBUST = ("sandwich", "hc3", "hac")


class Scale(NamedTuple):
    """The scale that the errors of a regression share, and which its coefficients bias downwards."""

    own: NDArray
    """A mask of the coordinates that describe the scale."""
    others: NDArray
    """A mask of all that are no coefficients of the main formula."""
    powers: NDArray
    """For each coordinate, the power of the variance with which it grows: 0.5 for a standard deviation, or 0."""


class Uncertainty(NamedTuple):
    cov: str | None = None  # as the user gave it
    sampled: bool = False  # the weights are sampling weights
    cluster: Column | None = None
    lags: int | None = None
    scale: Scale | None = None  # only if the errors are to be adjusted for it

    @property
    def is_robust(self) -> bool:
        return self.cov in ROBUST or self.sampled or self.cluster is not None

    @property
    def has_df(self) -> bool:
        return self.scale is not None or self.cluster is not None or self.cov in ("hc3", "hac")

    def uses_scores(self, maxima: Maxima) -> NDArray:
        """At a kink the Hessian says nothing."""
        return maxima.rough | (self.is_robust or self.cov == "opg")

    def methods(self, maxima: Maxima) -> NDArray:
        """Each member's position in `METHODS`."""
        if self.is_robust or self.cov == "opg":
            chosen = "cluster" if self.cluster is not None else self.cov or "sandwich"
            return np.full(len(maxima.k), METHODS.index(chosen), np.int8)
        methods = np.where(maxima.rough, np.int8(METHODS.index("opg")), np.int8(METHODS.index("observed")))
        if self.scale is not None and maxima.df is not None:
            methods[~maxima.rough & (maxima.df[:, 0] < np.inf)] = METHODS.index("adjusted")
        return methods
