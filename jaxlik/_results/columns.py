"""The public numbers that follow from the maxima."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from jaxlik._inference.uncertainty import METHODS
from jaxlik._solver.maxima import Criteria, Maxima
from jaxlik._status import LAST_CONVERGED, LAST_WITH_CRITERIA, LAST_WITH_POINT, Status


def _up_to(last: Status, maxima: Maxima, values: NDArray) -> NDArray:
    if (void := maxima.status > last.value).any():
        values = values.copy(order="K")
        values[void] = np.nan
    return values


def _estimate(maxima: Maxima) -> NDArray:
    """A parameter that is not identified, or has no finite maximum, has no estimate either."""
    adrift = (maxima.status == Status.NO_FINITE_MAXIMUM.value) | (maxima.status == Status.NOT_IDENTIFIED.value)
    values = _up_to(LAST_WITH_POINT, maxima, maxima.estimate)
    return np.where(adrift[:, None] & maxima.voided, np.nan, values) if adrift.any() else values


_STATUSES = np.array([status.name.lower() for status in Status], object)
_METHODS = np.array(METHODS, object)
_COLUMNS: dict[str, Callable[[Maxima], NDArray]] = {
    "estimate": _estimate,
    # Where the fit ended, even far along a plateau.
    "limit": lambda m: _up_to(LAST_WITH_CRITERIA, m, m.estimate),
    "se": lambda m: _up_to(LAST_WITH_CRITERIA, m, m.se),
    "cov": lambda m: _up_to(LAST_WITH_CRITERIA, m, m.cov),
    "loglik": lambda m: _up_to(LAST_WITH_POINT, m, m.loglik),
    "cov_method": lambda m: _METHODS[m.cov_method],
    "df": lambda m: np.broadcast_to(np.inf, m.se.shape) if m.df is None else m.df,
    "clusters": lambda m: np.zeros(len(m.dropped), int) if m.clusters is None else m.clusters,
    "k": lambda m: m.k.astype(int),
    "nobs": lambda m: m.task.nobs if np.any(m.task.nobs % 1) else m.task.nobs.astype(int),
    "dropped": lambda m: m.dropped,
    "status": lambda m: _STATUSES[m.status],
    "converged": lambda m: m.status <= LAST_CONVERGED.value,
    "iterations": lambda m: m.iterations.astype(int),
    "backend": lambda m: m.backend,
    "starts": lambda m: m.starts[:, 0].astype(int),
    "starts_at_best": lambda m: m.starts[:, 1].astype(int),
    "starts_diverged": lambda m: m.starts[:, 2].astype(int),
}


class Columns(dict[str, NDArray]):
    """`Record.columns`. Each is made when it is first read."""

    def __init__(self, maxima: Maxima, keys: NDArray, sampled: bool) -> None:
        self._maxima, self._keys, self._sampled = maxima, keys, sampled

    def __missing__(self, name: str) -> NDArray:
        maxima = self._maxima
        if name in Criteria._fields:
            column = _up_to(LAST_WITH_CRITERIA, maxima, getattr(maxima.criteria, name))
            column = column * np.nan if self._sampled else column  # no criterion holds for a pseudo-likelihood
        else:
            column = self._keys if name == "keys" else _COLUMNS[name](maxima)
        column.flags.writeable = False
        return self.setdefault(name, column)
