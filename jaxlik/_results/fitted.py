"""The record of a call, with the public numbers that follow from its maxima.

One that was fitted in chunks reads its data again only when something needs them.
"""

import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import groups
from jaxlik._data.dataset import Labels
from jaxlik._data.extras import WEIGHTS
from jaxlik._inference.uncertainty import METHODS
from jaxlik._params.ranges import Ranges
from jaxlik._params.space import Space
from jaxlik._results.live import Live, Texts
from jaxlik._results.record import Observations, Record
from jaxlik._solver.maxima import Criteria, Maxima
from jaxlik._status import LAST_CONVERGED, LAST_WITH_CRITERIA, LAST_WITH_POINT, Status

type Opener = Callable[[], Live]  # it may have to read the data again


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


class FittedRecord(Record):
    def __init__(
        self, maxima: Maxima, labels: Labels, space: Space, sampled: bool, parts: Mapping[int, Opener], whole: Opener
    ) -> None:
        """`parts` opens runs of consecutive series, each under the position of its first."""
        self.maxima, self.labels, self.space, self._sampled = maxima, labels, space, sampled
        self._parts, self._whole, self._latest = parts, whole, dict[int, Live]()
        self.shapes, self.columns = space.reported_shapes, Columns(maxima, labels.keys, sampled)

    @staticmethod
    def of(live: Live, labels: Labels) -> "FittedRecord":
        space, sampled = live.engine.space, live.uncertainty.sampled
        return FittedRecord(live.maxima, labels, space, sampled, {0: lambda: live}, lambda: live)

    def _open(self, first: int) -> Live:
        """Only the latest part is kept."""
        if (live := self._latest.get(first)) is None:
            self._latest = {first: (live := self._parts[first]())}
        return live

    def _by_part(self, series: NDArray) -> Iterator[tuple[int, NDArray]]:
        """The first series of each part, and the places in it of these series, which are in increasing order."""
        firsts = np.array(list(self._parts))
        for first, places in groups(firsts[np.searchsorted(firsts, series, "right") - 1]) or [(0, series)]:
            yield first, series[places] - first

    def parts(self, series: NDArray) -> Iterator[tuple[Record, NDArray]]:
        for first, own in self._by_part(series):
            live = self._open(first)
            keys = self.labels.keys[first:][: len(live.engine.batch)]
            yield FittedRecord.of(live, self.labels._replace(keys=keys)), own

    def live(self, feature: str) -> Live:
        return (self._open(0) if len(self._parts) == 1 else self.remember(Live, self._whole)).checked()

    @functools.cached_property
    def ranges(self) -> Ranges:  # type: ignore[override]
        return Ranges.of(self.space)

    @functools.cached_property
    def has_terms(self) -> bool:  # type: ignore[override]
        return self._open(0).has_terms

    @functools.cached_property
    def observations(self) -> Observations:  # type: ignore[override]
        live = self._open(0)
        names = [column.name for column in live.engine.batch.columns if not column.python and column.name != WEIGHTS]
        return Observations(live.response, tuple(names), self._sampled)

    def texts(self, name: str, series: NDArray) -> Texts:
        return Texts.joined([self._open(first).texts(name, own) for first, own in self._by_part(series)])

    def spread(self, series: NDArray) -> tuple[NDArray, NDArray]:
        cov = self.columns["cov"][series]
        freedom, irregular = np.zeros_like(cov), np.flatnonzero(np.isnan(self.columns["se"][series]).any(axis=1))
        if len(irregular):
            parts = [self._open(first).spread(own) for first, own in self._by_part(series[irregular])]
            cov[irregular], freedom[irregular] = map(np.concatenate, zip(*parts, strict=True))
        return cov, freedom

    def terms(self, series: NDArray) -> list[NDArray]:
        return [terms for first, own in self._by_part(series) for terms in self._open(first).terms(own)]

    def weights(self, series: NDArray) -> list[NDArray] | None:
        parts = [self._open(first).weights(own) for first, own in self._by_part(series)]
        return None if parts[0] is None else [weights for part in parts for weights in part or ()]

    def digest(self, column: str) -> NDArray:
        digests = (self._open(first).digest(column) for first in self._parts)
        return self.remember(column, lambda: np.concatenate(list(digests)))
