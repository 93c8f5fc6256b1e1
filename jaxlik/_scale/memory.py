"""Data that are all in memory, or mapped into it, as chunks; and their results as one record."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.arrays import measured
from jaxlik._data.dataset import Labels
from jaxlik._data.numbers import BORROWED_FROM
from jaxlik._data.read import Request
from jaxlik._problem.options import Options
from jaxlik._problem.problem import Problem
from jaxlik._results.fitted import FittedRecord
from jaxlik._results.live import Live
from jaxlik._scale import devices
from jaxlik._scale.chunks import Binder, Chunk, Wanted, size_of
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import as_slice, take


class Whole:
    """Data that are read as a whole, which a table needs for its keys and a formula for its levels."""

    def __init__(self, head: Problem, options: Options) -> None:
        self.head, self.labels, self.size = head, head.dataset.labels, size_of(head, options)
        self.options = options.resolved(head.definition.space, self.labels.keys)

    def ordered(self) -> tuple[devices.Size, NDArray]:
        """The series in the order in which they lie, so that a run of them needs no copy."""
        own = [column.starts for column in self.head.dataset.batch.columns if column.along_rows and not column.shared]
        order = np.argsort(own[0], kind="stable") if own else np.arange(len(self.size.lengths))
        return self.size._replace(lengths=self.size.lengths[order]), order

    def chunk(self, series: NDArray, wanted: Wanted, device: object) -> Chunk:
        return Chunk(self.head.take(series), None, self.options.take(series), wanted, device)

    def common(self) -> tuple[list[object], list[object]]:
        """The code and the data that all chunks share."""
        fields = [field for field in vars(self.head.description).values() if not isinstance(field, np.ndarray)]
        shared = [item for c in self.head.dataset.batch.columns if c.shared for item in (c.values, *c.python)]
        return [self.head.definition], shared + fields

    def record(self, maxima: Maxima, members: Sequence[NDArray], fingerprints: Sequence[bytes]) -> FittedRecord:
        marks = self.head.dataset.batch.fingerprint(), BORROWED_FROM
        whole = functools.partial(_reopened, Chunk(self.head, None, self.options), maxima, slice(None), marks)
        return FittedRecord(maxima, self.labels, self.head.definition.space, self.options.sampled, {0: whole}, whole)


class Sliced:
    """Large arrays. Each chunk is converted and cleaned as it is fitted, so that no copy of the whole is made."""

    def __init__(self, model: Binder, request: Request, options: Options, lengths: NDArray, width: int) -> None:
        self._model, self._request = model, request.take(slice(None))  # the user may go on to change a list
        self.head, self.labels = model.bind(request.take(slice(1))), Labels(np.arange(len(lengths)))
        homes = devices.homes_of(request.data)
        self.size = size_of(self.head, options)._replace(lengths=lengths, numbers_per_row=width, homes=homes)
        self.options = options.resolved(self.head.definition.space, self.labels.keys)

    def ordered(self) -> tuple[devices.Size, NDArray]:
        return self.size, self.labels.keys

    def chunk(self, series: NDArray, wanted: Wanted, device: object) -> Chunk:
        own = slice(int(series[0]), int(series[-1]) + 1)
        return Chunk(self._request, self._model.bind, self.options.take(own), wanted, device, own)

    def common(self) -> tuple[list[object], list[object]]:
        return [self._model], self._request.shared()

    def record(self, maxima: Maxima, members: Sequence[NDArray], fingerprints: Sequence[bytes]) -> FittedRecord:
        parts = {
            int(own[0]): functools.partial(_reopened, self.chunk(own, Wanted(), None), maxima, as_slice(own), (mark, 0))
            for own, mark in zip(members, fingerprints, strict=True)
        }

        def whole() -> Live:
            for chunk, _, _, marks in (part.args for part in parts.values()):
                chunk.problem().dataset.batch.check_unchanged(*marks)
            return self.chunk(self.labels.keys, Wanted(), None).problem().live(maxima)

        return FittedRecord(maxima, self.labels, self.head.definition.space, self.options.sampled, parts, whole)


def _reopened(chunk: Chunk, maxima: Maxima, series: NDArray | slice, marks: tuple[bytes, int]) -> Live:
    """`marks` has the fingerprint of the data as they were fitted, and the size of the least array that it covers."""
    problem = chunk.problem()
    problem.dataset.batch.check_unchanged(*marks)
    return problem.live(take(maxima, series))


def in_memory(model: Binder, request: Request, options: Options) -> Whole | Sliced:
    plain = request.columns is request.by is request.order is request.every is None and model.binds_in_parts
    if plain and (found := measured([*request.data, request.weights], [request.cluster])):
        lengths, width = found
        if lengths.sum() * width > devices.NUMBERS_PER_CHUNK:
            return Sliced(model, request, options, lengths, width)
    return Whole(model.bind(request), options)
