"""Data that are all in memory, or mapped into it, as chunks; and their results as one record."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.arrays import measured
from jaxlik._data.read import Request
from jaxlik._data.tables import Labels
from jaxlik._problem.definition import Binder, Bound
from jaxlik._problem.options import Options
from jaxlik._results.columns import Solved
from jaxlik._scale import devices
from jaxlik._scale.chunks import Chunk, Wanted, size_of
from jaxlik._scale.record import ChunkedRecord, Part
from jaxlik._solver.members import as_slice


class Whole:
    """Read as a whole, which a table needs for its keys and a formula for its levels."""

    def __init__(self, head: Bound, options: Options) -> None:
        self.head, self.labels, self.size = head, head.grouped.labels, size_of(head, options)
        self.options = options.resolved(head.definition.space, self.labels.keys)

    def ordered(self) -> tuple[devices.Size, NDArray]:
        """The series in the order in which they lie, so that a run of them needs no copy."""
        own = [column.starts for column in self.head.grouped.batch.columns if column.along_rows and not column.shared]
        order = np.argsort(own[0], kind="stable") if own else np.arange(len(self.size.lengths))
        return self.size._replace(lengths=self.size.lengths[order]), order

    def chunk(self, series: NDArray, wanted: Wanted, device: Any) -> Chunk:
        return Chunk(self.head.take(series), None, self.options.take(series), wanted, device)

    def common(self) -> tuple[list[Any], list[Any]]:
        """The code and the data that all chunks share."""
        about = [field for field in self.head.about or () if not isinstance(field, np.ndarray)]
        shared = [item for c in self.head.grouped.batch.columns if c.shared for item in (c.values, *c.python)]
        return [self.head.definition], shared + about

    def record(self, solved: Solved, members: Sequence[NDArray], fingerprints: Sequence[bytes]) -> ChunkedRecord:
        whole = Chunk(self.head, None, self.options).bound
        part = Part(slice(0, None), whole, self.head.grouped.batch.fingerprint())
        return ChunkedRecord(solved, [part], whole, self.head, self.labels, self.options)


class Sliced:
    """Large arrays. Each chunk is converted and cleaned as it is fitted, so that no copy of the whole is made."""

    def __init__(self, model: Binder, request: Request, options: Options, lengths: NDArray, width: int) -> None:
        self._model, self._request = model, request.take(slice(None))  # the user may go on to change a list
        self.head, self.labels = model._bind(request.take(slice(1))), Labels(np.arange(len(lengths)))
        homes = devices.homes_of(request.data)
        self.size = size_of(self.head, options)._replace(lengths=lengths, numbers_per_row=width, homes=homes)
        self.options = options.resolved(self.head.definition.space, self.labels.keys)

    def ordered(self) -> tuple[devices.Size, NDArray]:
        return self.size, self.labels.keys

    def chunk(self, series: NDArray, wanted: Wanted, device: Any) -> Chunk:
        own = as_slice(series)
        return Chunk(self._request, self._model._bind, self.options.take(own), wanted, device, own)

    def common(self) -> tuple[list[Any], list[Any]]:
        return [self._model], self._request.shared()

    def record(self, solved: Solved, members: Sequence[NDArray], fingerprints: Sequence[bytes]) -> ChunkedRecord:
        whole, *chunks = (self.chunk(series, Wanted(), None) for series in (self.labels.keys, *members))
        parts = [Part(as_slice(m), c.bound, mark, 0) for m, c, mark in zip(members, chunks, fingerprints, strict=True)]
        return ChunkedRecord(solved, parts, whole.bound, self.head, self.labels, self.options)


def in_memory(model: Binder, request: Request, options: Options) -> Whole | Sliced:
    plain = request.columns is request.by is request.order is request.every is None and model._binds_in_parts()
    if plain and (found := measured([*request.data, request.weights], [request.cluster])):
        lengths, width = found
        if lengths.sum() * width > devices.NUMBERS_PER_CHUNK:
            return Sliced(model, request, options, lengths, width)
    return Whole(model._bind(request), options)
