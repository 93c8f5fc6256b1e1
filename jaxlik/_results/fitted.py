"""The record of a call. One that was fitted in chunks reads its data again only when something needs them."""

import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import groups
from jaxlik._data.dataset import Labels
from jaxlik._data.extras import WEIGHTS
from jaxlik._params.ranges import Ranges
from jaxlik._params.space import Space
from jaxlik._results.columns import Columns
from jaxlik._results.live import Live, Texts
from jaxlik._results.record import Observations, Record
from jaxlik._solver.maxima import Maxima

type Opener = Callable[[], Live]  # it may have to read the data again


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
    def ranges(self) -> Ranges:
        return Ranges.of(self.space)

    @functools.cached_property
    def has_terms(self) -> bool:
        return self._open(0).has_terms

    @functools.cached_property
    def observations(self) -> Observations:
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
