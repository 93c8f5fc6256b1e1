"""Everything that one call found, from which `Fit` and `Fits` read."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.missing import Missing
from jaxlik._data.tables import Labels
from jaxlik._engine.engine import Engine
from jaxlik._engine.members import take
from jaxlik._errors import DataError, ModelError
from jaxlik._inference.covariance import Uncertainty, spread_and_freedom
from jaxlik._solver.task import Task
from jaxlik._status import LAST_CONVERGED, LAST_WITH_CRITERIA, LAST_WITH_POINT, Status
from jaxlik._verdict.findings import Findings
from jaxlik._verdict.messages import explain

_STATUS_NAMES = np.array([status.name.lower() for status in Status], object)


@dataclasses.dataclass(frozen=True)
class Record:
    engine: Engine
    findings: Findings
    task: Task  # as the user set it
    missing: Missing
    labels: Labels
    response: tuple[str, ...]
    gives_terms: bool
    fingerprint: bytes
    uncertainty: Uncertainty
    faults: Mapping[int, str]  # why some series could not be fitted
    about: Any  # what a built-in model knows beyond its likelihood

    @property
    def nobs(self) -> NDArray:
        return self.task.nobs

    def remember(self, key: Any, make: Callable[[], Any]) -> Any:
        cache = vars(self).setdefault("_cache", {})
        if key not in cache:
            cache[key] = make()
        return cache[key]

    def spread(self, series: NDArray) -> tuple[NDArray, NDArray]:
        """The covariance of the reported parameters, with what the data leave open held at its value; and,
        as the columns of a second matrix, the directions that they leave open.
        """
        self.check_data()
        return spread_and_freedom(
            self.engine, series, take(self.findings, series), self.task.fixed[series], self.uncertainty
        )

    def check_data(self) -> None:
        if self.engine.batch.fingerprint() != self.fingerprint:
            raise DataError("An array has changed since it was fitted. Large arrays are not copied: pass a copy.")

    @functools.cached_property
    def columns(self) -> dict[str, NDArray]:
        """Read-only arrays with a leading series axis. A number that means nothing under its status is NaN."""
        findings, outcome, codes = self.findings, self.findings.outcome, self.findings.outcome.status

        def up_to(last: Status, values: NDArray) -> NDArray:
            if (void := codes > last).any():
                values = values.copy()
                values[void] = np.nan
            return values

        # A parameter that is not identified, or has no finite maximum, has no estimate either.
        adrift = np.isin(codes, (Status.NO_FINITE_MAXIMUM, Status.NOT_IDENTIFIED))[:, None] & outcome.voided
        on_xla = np.isin(self.engine.batch.lengths, list(self.engine.obstacles)) | (self.engine.backend == "xla")
        columns = {
            "estimate": np.where(adrift, np.nan, up_to(LAST_WITH_POINT, outcome.estimate)),
            "se": up_to(LAST_WITH_CRITERIA, outcome.se),
            "cov": up_to(LAST_WITH_CRITERIA, outcome.cov),
            "loglik": up_to(LAST_WITH_POINT, outcome.loglik),
            # Sampling weights make a pseudo-likelihood, for which no criterion holds.
            **{
                name: up_to(LAST_WITH_CRITERIA, values * np.nan if self.uncertainty.sampled else values)
                for name, values in outcome.criteria._asdict().items()
            },
            "cov_method": self.uncertainty.methods(findings),
            "k": findings.k.astype(int),
            "nobs": self.nobs if np.any(self.nobs % 1) else self.nobs.astype(int),
            "dropped": self.missing.dropped,
            "status": _STATUS_NAMES[codes],
            "converged": codes <= LAST_CONVERGED,
            "iterations": outcome.iterations.astype(int),
            "backend": np.array(["kernel", "xla"], object)[1 * on_xla],
            "starts": findings.starts[:, 0],
            "starts_at_best": findings.starts[:, 1],
            "starts_diverged": findings.starts[:, 2],
            "keys": self.labels.keys,
        }
        for array in columns.values():
            array.flags.writeable = False
        return columns

    @functools.cached_property
    def positions(self) -> dict[Any, int]:
        return {key: position for position, key in enumerate(self.labels.keys.tolist())}

    def suspects(self, series: int) -> tuple[str, ...]:
        return tuple(self.engine.space.labels[i] for i in np.flatnonzero(self.findings.suspects[series]))

    def message(self, series: int) -> str:
        return self.faults.get(series) or explain(
            self.engine, self.findings, self.missing, series, self.suspects(series)
        )

    def backend_reason(self, series: int) -> str:
        return self.engine.obstacles.get(int(self.engine.batch.lengths[series]), "")

    def terms(self, series: NDArray) -> list[NDArray]:
        if not self.gives_terms:
            raise ModelError("pointwise needs one term per observation, but the log-likelihood returns their total.")
        self.check_data()
        terms = [
            np.full(count, np.nan) for count in np.minimum(self.nobs, self.engine.batch.lengths)[series].astype(int)
        ]
        found = np.flatnonzero(self.findings.outcome.status[series] <= LAST_WITH_POINT)
        points = self.findings.outcome.point[series[found]]
        for position, values in zip(found, self.engine.rows(series[found], points).split(), strict=True):
            terms[position] = values
        return terms
