"""Maxima together with their function and their data, from which more can be computed."""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlik._backends.engine import Engine
from jaxlik._data.dataset import Fault
from jaxlik._data.digest import digest
from jaxlik._data.extras import WEIGHTS
from jaxlik._data.missing import Missing
from jaxlik._errors import ModelError
from jaxlik._inference.covariance import spread_and_freedom
from jaxlik._inference.uncertainty import Uncertainty
from jaxlik._search.strategy import Strategy
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import put, take
from jaxlik._status import LAST_WITH_CRITERIA, LAST_WITH_POINT, Status
from jaxlik._verdict.messages import explain
from jaxlik._verdict.site import Site


class Texts(NamedTuple):
    """A few distinct values, and which one each series has."""

    values: list[Hashable]
    codes: NDArray

    @staticmethod
    def joined(parts: Sequence["Texts"]) -> "Texts":
        distinct: dict[Hashable, int] = {}
        codes = [np.array([distinct.setdefault(v, len(distinct)) for v in p.values], int)[p.codes] for p in parts]
        return Texts(list(distinct), np.concatenate(codes))


@dataclasses.dataclass(frozen=True, eq=False)
class Live:
    engine: Engine
    maxima: Maxima
    uncertainty: Uncertainty
    missing: Missing
    faults: Mapping[int, Fault]
    fingerprint: bytes
    strategy: Strategy  # with all the starts that the call tried
    response: tuple[str, ...]
    has_terms: bool
    independent: bool
    simulate: Callable[..., ArrayLike] | None

    def checked(self) -> "Live":
        self.engine.batch.check_unchanged(self.fingerprint)
        return self

    def peak(self, series: NDArray) -> tuple[NDArray, Site]:
        """Those of the series that have a maximum, if only in the limit: their places among them, and their fits."""
        usable = np.flatnonzero(self.maxima.status[series] <= LAST_WITH_CRITERIA)
        maxima = take(self.maxima, series[usable])
        return usable, Site(self.engine, series[usable], maxima.task, maxima)

    def refit(self, series: NDArray, fixed: NDArray) -> Maxima:
        """See `View.refit`."""
        old, space = take(self.maxima, series), self.engine.space
        held = old.task.fixed | ~np.isnan(fixed)
        k = old.task.k + space.degrees_of_freedom(held) - space.degrees_of_freedom(old.task.fixed)
        task = old.task._replace(start=np.where(np.isnan(fixed), old.task.start, fixed), fixed=held, k=k)
        found = Maxima.unfitted(space, task, old.status, self.engine.plan.backend)
        if len(usable := np.flatnonzero(old.status < Status.BAD_START)):
            put(found, usable, self.strategy.maximise(self.engine, series[usable], take(task, usable)))
        return found._replace(task=task, dropped=old.dropped)

    def texts(self, name: str, series: NDArray) -> Texts:
        maxima = self.maxima

        def describe(one: int) -> Hashable:
            if name == "backend_reason":
                return maxima.obstacle[one]
            if name == "diagnoses":
                return tuple(diagnosis for diagnosis, _ in itertools.groupby(maxima.trail[one].split()))
            suspects = tuple(self.engine.space.labels[i] for i in np.flatnonzero(maxima.suspects[one]))
            if name == "suspects":
                return suspects
            fault = self.faults.get(one)
            return fault.message if fault else explain(self.engine, maxima, self.missing, one, suspects)

        # Most series are alike, and each kind is described once.
        if name in ("backend_reason", "diagnoses"):
            plain = (maxima.trail if name == "diagnoses" else maxima.obstacle)[series] == ""
        else:
            plain = (maxima.status[series] == Status.OK) & (maxima.detail[series] == 0) & ~maxima.rough[series]
        _, firsts, codes = np.unique(np.where(plain, -1, series), return_index=True, return_inverse=True)
        return Texts.joined([Texts(list(map(describe, series[firsts].tolist())), codes)])

    def spread(self, series: NDArray) -> tuple[NDArray, NDArray]:
        """See `Record.spread`."""
        return spread_and_freedom(self.checked().engine, series, take(self.maxima, series), self.uncertainty)

    def terms(self, series: NDArray) -> list[NDArray]:
        if not self.has_terms:
            raise ModelError("pointwise needs one term per observation, but the log-likelihood returns their total.")
        terms = [np.full(count, np.nan) for count in self._observed_rows()[series]]
        found = np.flatnonzero(self.maxima.status[series] <= LAST_WITH_POINT)
        rows = self.checked().engine.rows(series[found], self.maxima.point[series[found]])
        for position, values in zip(found, rows.split(), strict=True):
            terms[position] = values
        return terms

    def weights(self, series: NDArray) -> list[NDArray] | None:
        batch = self.engine.batch.take(series)
        return batch.split(batch[WEIGHTS]) if batch.named(WEIGHTS) else None

    def digest(self, column: str) -> NDArray:
        """See `Record.digest`. A further response is hashed together with the first."""
        others = [name for name in self.response[:1] if name != column and column in self.response]
        return digest(self.checked().engine.batch, [column, *others, WEIGHTS], self._observed_rows())

    def _observed_rows(self) -> NDArray:
        """How many of each series' last rows have a term. The first may be lost to lags."""
        lengths = self.engine.batch.lengths
        if self.engine.batch.named(WEIGHTS):
            return lengths
        return np.minimum(self.maxima.task.nobs + self.missing.gaps, lengths).astype(int)
