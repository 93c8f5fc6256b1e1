"""The record of a batch that was fitted in chunks. It reads the data again only when something needs them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import groups
from jaxlik._data.numbers import BORROWED_FROM
from jaxlik._data.tables import Labels
from jaxlik._params.ranges import Ranges
from jaxlik._params.space import Shapes
from jaxlik._problem.definition import Bound
from jaxlik._problem.fitting import Setup
from jaxlik._problem.options import Options
from jaxlik._results.columns import Columns, Solved
from jaxlik._results.live import LiveRecord
from jaxlik._results.record import Observations, Record, Texts


class Part(NamedTuple):
    """Consecutive series."""

    series: slice
    bound: Callable[[], Bound]
    fingerprint: bytes
    least_bytes: int = BORROWED_FROM  # of the arrays that the fingerprint covers

    def checked(self) -> Bound:
        bound = self.bound()
        bound.grouped.batch.check_unchanged(self.fingerprint, self.least_bytes)
        return bound


class ChunkedRecord(Record):
    def __init__(
        self,
        solved: Solved,
        parts: Sequence[Part],
        whole: Callable[[], Bound],
        head: Bound,
        labels: Labels,
        options: Options,
    ):
        """`head` is any of the series, for what all have in common."""
        self._parts, self._whole, self._options = parts, whole, options._replace(optimizer=None)
        self.labels, self.about, self._space = labels, head.about, head.definition.space
        self._solved = solved
        self._firsts = np.array([part.series.start for part in parts])
        self._latest: dict[int, LiveRecord] = {}

    def _open(self, index: int) -> LiveRecord:
        if (record := self._latest.get(index)) is None:
            part = self._parts[index]
            record = Setup(part.checked(), self._options).record(self._solved.take(part.series))
            self._latest = {index: record}
        return record

    def live_parts(self, feature: str, series: NDArray) -> Iterator[tuple[LiveRecord, NDArray]]:
        return ((record.live(feature), own) for record, own in self._by_part(series))

    def _by_part(self, series: NDArray) -> Iterator[tuple[LiveRecord, NDArray]]:
        """The series are in increasing order."""
        for index, places in groups(np.searchsorted(self._firsts, series, "right") - 1) or [(0, series)]:
            yield self._open(index), series[places] - self._firsts[index]

    @functools.cached_property
    def _all(self) -> LiveRecord:
        if len(self._parts) == 1:
            return self._open(0)
        for part in self._parts:
            part.checked()
        return Setup(self._whole(), self._options).record(self._solved)

    def live(self, feature: str) -> LiveRecord:
        return self._all.live(feature)

    @property
    def shapes(self) -> Shapes:
        return self._space.reported_shapes

    @property
    def ranges(self) -> Ranges:
        return Ranges.of(self._space)

    @functools.cached_property
    def columns(self) -> Columns:
        return Columns(self._solved, self.labels.keys, self._options.sampled)

    @functools.cached_property
    def has_terms(self) -> Any:  # type: ignore[override]
        return self._open(0).has_terms

    @functools.cached_property
    def observations(self) -> Observations:
        return self._open(0).observations

    def texts(self, name: str, series: NDArray) -> Texts:
        return Texts.joined([record.texts(name, own) for record, own in self._by_part(series)])

    def spread(self, series: NDArray) -> tuple[NDArray, NDArray]:
        cov, freedom = zip(*(record.spread(own) for record, own in self._by_part(series)), strict=True)
        return np.concatenate(cov), np.concatenate(freedom)

    def terms(self, series: NDArray) -> list[NDArray]:
        return [terms for record, own in self._by_part(series) for terms in record.terms(own)]

    def weights(self, series: NDArray) -> list[NDArray] | None:
        parts = [record.weights(own) for record, own in self._by_part(series)]
        return None if parts[0] is None else [weights for part in parts for weights in part or ()]

    def digest(self, column: str) -> NDArray:
        indices = range(len(self._parts))
        return self.remember(column, lambda: np.concatenate([self._open(index).digest(column) for index in indices]))
