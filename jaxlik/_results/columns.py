"""What a search leaves behind, and the public numbers that follow from it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._data.missing import Missing
from jaxlik._inference.uncertainty import METHODS, Uncertainty
from jaxlik._solver.conclude import Criteria
from jaxlik._solver.members import as_slice, blank, put, take
from jaxlik._solver.task import Task
from jaxlik._status import LAST_CONVERGED, LAST_WITH_CRITERIA, LAST_WITH_POINT, Status
from jaxlik._verdict.findings import Findings


class Solved(NamedTuple):
    """It holds neither data nor functions, so it is cheap to keep and to send."""

    findings: Findings
    task: Task  # as the user set it
    dropped: NDArray
    on_xla: NDArray
    cov_method: NDArray  # positions in `METHODS`
    obstacles: dict[int, str]  # as in `Engine`

    @staticmethod
    def of(engine: Engine, findings: Findings, task: Task, missing: Missing, uncertainty: Uncertainty) -> "Solved":
        on_xla = np.full(len(engine.batch), engine.backend == "xla")
        if engine.obstacles:
            on_xla |= np.isin(engine.batch.lengths, list(engine.obstacles))
        return Solved(findings, task, missing.dropped, on_xla, uncertainty.methods(findings), engine.obstacles)

    def take(self, members: Any) -> "Solved":
        return take(self._replace(obstacles={}), members)._replace(obstacles=self.obstacles)

    def blank(self, count: int) -> "Solved":
        """Room for so many of the same kind."""
        return blank(self._replace(obstacles={}), count)

    def put(self, members: NDArray, part: "Solved") -> None:
        put(self._replace(obstacles={}), as_slice(members), part._replace(obstacles={}))
        self.obstacles.update(part.obstacles)


def _up_to(last: Status, solved: Solved, values: NDArray) -> NDArray:
    if (void := solved.findings.outcome.status > last.value).any():
        values = values.copy(order="K")
        values[void] = np.nan
    return values


def _estimate(solved: Solved) -> NDArray:
    """A parameter that is not identified, or has no finite maximum, has no estimate either."""
    outcome = solved.findings.outcome
    adrift = (outcome.status == Status.NO_FINITE_MAXIMUM.value) | (outcome.status == Status.NOT_IDENTIFIED.value)
    values = _up_to(LAST_WITH_POINT, solved, outcome.estimate)
    return np.where(adrift[:, None] & outcome.voided, np.nan, values) if adrift.any() else values


def _df(solved: Solved) -> NDArray:
    df = solved.findings.df
    return np.broadcast_to(np.inf, solved.findings.outcome.se.shape) if df is None else df


_STATUSES = np.array([status.name.lower() for status in Status], object)
_BACKENDS, _METHODS = np.array(["kernel", "xla"], object), np.array(METHODS, object)
_COLUMNS: dict[str, Callable[[Solved], NDArray]] = {
    "estimate": _estimate,
    # Where the fit ended, even far along a plateau.
    "limit": lambda s: _up_to(LAST_WITH_CRITERIA, s, s.findings.outcome.estimate),
    "se": lambda s: _up_to(LAST_WITH_CRITERIA, s, s.findings.outcome.se),
    "cov": lambda s: _up_to(LAST_WITH_CRITERIA, s, s.findings.outcome.cov),
    "loglik": lambda s: _up_to(LAST_WITH_POINT, s, s.findings.outcome.loglik),
    "cov_method": lambda s: _METHODS[s.cov_method],
    "df": _df,
    "clusters": lambda s: np.zeros(len(s.dropped), int) if s.findings.clusters is None else s.findings.clusters,
    "k": lambda s: s.findings.k.astype(int),
    "nobs": lambda s: s.task.nobs if np.any(s.task.nobs % 1) else s.task.nobs.astype(int),
    "dropped": lambda s: s.dropped,
    "status": lambda s: _STATUSES[s.findings.outcome.status],
    "converged": lambda s: s.findings.outcome.status <= LAST_CONVERGED.value,
    "iterations": lambda s: s.findings.outcome.iterations.astype(int),
    "backend": lambda s: _BACKENDS[1 * s.on_xla],
    "starts": lambda s: s.findings.starts[:, 0].astype(int),
    "starts_at_best": lambda s: s.findings.starts[:, 1].astype(int),
    "starts_diverged": lambda s: s.findings.starts[:, 2].astype(int),
}


class Columns(dict[str, NDArray]):
    """`Record.columns`. Each is made when it is first read."""

    def __init__(self, solved: Solved, keys: NDArray, sampled: bool) -> None:
        self._solved, self._keys, self._sampled = solved, keys, sampled

    def __missing__(self, name: str) -> NDArray:
        solved = self._solved
        if name in Criteria._fields:
            column = _up_to(LAST_WITH_CRITERIA, solved, getattr(solved.findings.outcome.criteria, name))
            column = column * np.nan if self._sampled else column  # no criterion holds for a pseudo-likelihood
        else:
            column = self._keys if name == "keys" else _COLUMNS[name](solved)
        column.flags.writeable = False
        return self.setdefault(name, column)
