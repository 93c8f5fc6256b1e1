"""One chunk of series: what a thread or a worker is given, what it does, and what it sends back."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.read import Request
from jaxlik._data.tables import frame
from jaxlik._errors import is_out_of_memory
from jaxlik._problem.definition import Bound
from jaxlik._problem.fitting import Setup
from jaxlik._problem.options import Options
from jaxlik._results import files, stored
from jaxlik._results.columns import Columns, Solved
from jaxlik._results.fit import Fits
from jaxlik._results.record import Record
from jaxlik._scale import devices, identity
from jaxlik._scale.devices import Size

Bind = Callable[[Request], Bound]


class Done(NamedTuple):
    series: int
    failures: NDArray  # the status of each series that did not converge
    solved: Solved | None = None
    fingerprint: bytes = b""
    packed: stored.Packed | None = None
    table: Any = None
    identity: dict[str, str] | None = None
    form: Any = None  # what must be alike in all pieces of a stream


class Wanted(NamedTuple):
    """The forms in which the results are to come back."""

    solved: bool = False
    packed: bool = False
    table: bool = False
    identity: bool = False


class Chunk(NamedTuple):
    """Its data are bound where it is fitted, unless they are bound already."""

    data: Request | Bound
    bind: Bind | None
    options: Options  # not yet resolved, if it is a piece of a stream
    wanted: Wanted = Wanted()
    device: Any = None  # as the user gave it
    series: slice | None = None  # of the arrays in the request
    first: int = 0  # the position of their first series in the whole batch
    is_stored: bool = False  # in a checkpoint, so that only its identity is needed

    @property
    def is_piece(self) -> bool:
        return isinstance(self.data, Request) and self.data.by is not None

    def with_table(self, table: Any, first_row: int, is_stored: bool) -> "Chunk":
        assert isinstance(self.data, Request)
        return self._replace(data=self.data._replace(data=(table,), first_row=first_row), is_stored=is_stored)

    def detached(self) -> "Chunk":
        """With its own series alone."""
        if self.series is None or isinstance(self.data, Bound):
            return self
        return self._replace(data=self.data.take(self.series), series=None, first=self.series.start)

    def bound(self) -> Bound:
        own = self.detached()
        if isinstance(own.data, Bound):
            return own.data
        assert own.bind
        bound = own.bind(own.data)
        labels = bound.grouped.labels
        keys = labels.keys + own.first if own.first else labels.keys
        return bound._replace(grouped=bound.grouped._replace(labels=labels._replace(keys=keys)))


def size_of(bound: Bound, options: Options) -> Size:
    definition, batch = bound.definition, bound.grouped.batch
    numbers = sum(math.prod(c.values.shape[1:]) for c in batch.columns if c.along_rows and not c.shared)
    starts = definition.count_starts(options.starts) + len(definition.variants)
    homes = devices.homes_of(column.values for column in batch.columns)
    return Size(batch.lengths, max(numbers, 1), definition.space.size, starts, homes)


def fit_chunk(chunk: Chunk, device: Any = None) -> Done:
    bound, options, wanted, form = chunk.bound(), chunk.options, chunk.wanted, None
    size, space = size_of(bound, options), bound.definition.space
    if chunk.is_piece:
        options = options.resolved(space, None)
        form = repr(files.encoded([space.reported_shapes, bound.about and bound.about.form()]))
    if device is None or (chunk.is_piece and devices.is_auto(chunk.device) and not devices.suits_gpu(size)):
        device = devices.chosen(chunk.device, size)[0]
    setup = Setup(bound, options, device)
    done = Done(len(size.lengths), np.zeros(0), identity=identity.of([setup]) if wanted.identity else None, form=form)
    if chunk.is_stored:
        return done
    solved = solve(setup)
    record = setup.record(solved) if wanted.packed or wanted.table else None
    return done._replace(
        failures=failures_in(Columns(solved, bound.grouped.labels.keys, options.sampled)),
        solved=solved if wanted.solved else None,
        fingerprint=bound.grouped.batch.fingerprint(0) if wanted.solved and chunk.bind else b"",
        packed=_packed(record) if record and wanted.packed else None,
        table=table_of(record) if record and wanted.table else None,
    )


def solve(setup: Setup) -> Solved:
    """In halves, if memory runs out."""
    count = len(setup.bound.grouped.batch)
    try:
        return setup.solve()
    except (RuntimeError, MemoryError) as error:
        if count < 2 or not is_out_of_memory(error):
            raise
    first, second = np.array_split(np.arange(count), 2)
    whole = (part := solve(setup.take(first))).blank(count)
    whole.put(first, part)
    whole.put(second, solve(setup.take(second)))
    return whole


def failures_in(columns: Any) -> NDArray:
    converged = columns["converged"]
    return np.zeros(0, object) if converged.all() else columns["status"][~converged]


def _packed(record: Record) -> stored.Packed:
    """Positions become keys, since they count within the whole batch."""
    header, arrays = stored.packed(Fits(record, slice(None)), pointwise=False)
    return stored.Packed(header | {"keys": record.labels.keys.tolist()}, arrays)


def table_of(record: Record) -> Any:
    return frame(Fits(record, slice(None))._table(), "pyarrow")
