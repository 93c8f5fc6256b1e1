"""Everything that one call found, with its function and its data."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._data.digest import digest
from jaxlik._data.extras import WEIGHTS
from jaxlik._data.missing import Missing
from jaxlik._data.tables import Labels
from jaxlik._errors import ModelError
from jaxlik._inference.covariance import spread_and_freedom
from jaxlik._inference.profile import Peak
from jaxlik._inference.uncertainty import Uncertainty
from jaxlik._params.ranges import Ranges
from jaxlik._params.space import Shapes
from jaxlik._results.columns import Columns, Solved
from jaxlik._results.record import Observations, Record, Texts
from jaxlik._solver.members import take
from jaxlik._solver.task import Task
from jaxlik._status import LAST_WITH_CRITERIA, LAST_WITH_POINT, Status
from jaxlik._verdict.findings import Findings
from jaxlik._verdict.messages import explain


@dataclasses.dataclass(frozen=True, eq=False)
class LiveRecord(Record):
    engine: Engine
    findings: Findings
    task: Task  # as the user set it
    missing: Missing
    labels: Labels
    response: tuple[str, ...]
    has_terms: bool
    independent: bool
    simulate: Callable[..., Any] | None
    fingerprint: bytes
    uncertainty: Uncertainty
    faults: Mapping[int, str]  # why some series could not be fitted
    about: Any
    search: Callable[[Engine, NDArray, Task], Findings]  # with all the starts that the call tried

    def live(self, feature: str) -> "LiveRecord":
        self.engine.batch.check_unchanged(self.fingerprint)
        return self

    def peak(self, series: NDArray) -> tuple[NDArray, Peak]:
        """Those of the series that have a maximum, if only in the limit: their places among them, and their fits."""
        usable = np.flatnonzero(self.findings.outcome.status[series] <= LAST_WITH_CRITERIA)
        return usable, Peak(
            self.engine, series[usable], take(self.task, series[usable]), take(self.findings, series[usable])
        )

    @property
    def shapes(self) -> Shapes:
        return self.engine.space.reported_shapes

    @property
    def ranges(self) -> Ranges:
        return Ranges.of(self.engine.space)

    @property
    def observations(self) -> Observations:
        names = [c.name for c in self.engine.batch.columns if not c.python and c.name != WEIGHTS]
        return Observations(self.response, tuple(names), self.uncertainty.sampled)

    @functools.cached_property
    def columns(self) -> Columns:
        solved = Solved.of(self.engine, self.findings, self.task, self.missing, self.uncertainty)
        return Columns(solved, self.labels.keys, self.uncertainty.sampled)

    def texts(self, name: str, series: NDArray) -> Texts:
        findings, lengths = self.findings, self.engine.batch.lengths

        def describe(one: int) -> Any:
            if name == "backend_reason":
                return self.engine.obstacles.get(int(lengths[one]), "")
            suspects = tuple(self.engine.space.labels[i] for i in np.flatnonzero(findings.suspects[one]))
            if name == "suspects":
                return suspects
            return self.faults.get(one) or explain(self.engine, findings, self.missing, one, suspects)

        # Most series are alike, and each kind is described once.
        status = findings.outcome.status[series]
        plain = (status == Status.OK) & (findings.detail[series] == 0) & ~findings.rough[series]
        kinds = lengths[series] if name == "backend_reason" else np.where(plain, -1, series)
        _, firsts, codes = np.unique(kinds, return_index=True, return_inverse=True)
        distinct: dict[Any, int] = {}
        places = [distinct.setdefault(describe(one), len(distinct)) for one in series[firsts].tolist()]
        return Texts(list(distinct), np.array(places, int)[codes])

    def spread(self, series: NDArray) -> tuple[NDArray, NDArray]:
        cov = self.columns["cov"][series]
        freedom, irregular = np.zeros_like(cov), np.flatnonzero(np.isnan(self.columns["se"][series]).any(axis=1))
        if len(irregular):
            some, engine = series[irregular], self.live("This").engine
            found = spread_and_freedom(engine, some, take(self.findings, some), self.task.fixed[some], self.uncertainty)
            cov[irregular], freedom[irregular] = found
        return cov, freedom

    def terms(self, series: NDArray) -> list[NDArray]:
        if not self.has_terms:
            raise ModelError("pointwise needs one term per observation, but the log-likelihood returns their total.")
        terms = [np.full(count, np.nan) for count in self._observed_rows()[series]]
        found = np.flatnonzero(self.findings.outcome.status[series] <= LAST_WITH_POINT)
        rows = self.live("pointwise").engine.rows(series[found], self.findings.outcome.point[series[found]])
        for position, values in zip(found, rows.split(), strict=True):
            terms[position] = values
        return terms

    def weights(self, series: NDArray) -> list[NDArray] | None:
        batch = self.engine.batch.take(series)
        column = batch.named(WEIGHTS)
        return None if column is None else np.split(batch.flat(column), np.cumsum(batch.lengths))[:-1]

    def _observed_rows(self) -> NDArray:
        """How many of each series' last rows have a term. The first may be lost to lags."""
        batch = self.engine.batch
        return (
            batch.lengths
            if batch.named(WEIGHTS)
            else np.minimum(self.task.nobs + self.missing.gaps, batch.lengths).astype(int)
        )

    def digest(self, column: str) -> NDArray:
        batch = self.live("A comparison").engine.batch
        others = [
            name
            for name in (*self.response[:1], WEIGHTS)
            if name != column and (column in self.response or name == WEIGHTS)
        ]
        return self.remember((digest, column), lambda: digest(batch, [column, *others], self._observed_rows()))
