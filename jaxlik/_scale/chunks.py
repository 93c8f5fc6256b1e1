"""One chunk of series: what a thread or a worker is given, what it does, and what it sends back."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Device
from numpy.typing import NDArray

from jaxlik._data.read import Request
from jaxlik._data.tables import frame
from jaxlik._errors import is_out_of_memory
from jaxlik._problem.options import Options
from jaxlik._problem.problem import Problem
from jaxlik._results import files, stored
from jaxlik._results.fit import Fits
from jaxlik._results.fitted import Columns
from jaxlik._results.view import View
from jaxlik._scale import devices, identity
from jaxlik._scale.devices import Size
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import joined

Bind = Callable[[Request], Problem]


class Binder(Protocol):
    """A `Model`, as far as chunks need it."""

    @property
    def binds_in_parts(self) -> bool: ...

    @property
    def context(self) -> Mapping[str, object]: ...

    def bind(self, request: Request) -> Problem: ...

    def columns_read(self, available: list[str]) -> list[str]: ...


class Done(NamedTuple):
    """What comes back of a chunk."""

    series: int
    failures: NDArray  # the status of each series that did not converge
    maxima: Maxima | None = None
    fingerprint: bytes = b""
    packed: stored.Packed | None = None
    table: Any = None
    identity: dict[str, str] | None = None
    form: str | None = None  # what must be alike in all pieces of a stream


class Wanted(NamedTuple):
    """The forms in which the results are to come back."""

    maxima: bool = False
    packed: bool = False
    table: bool = False
    identity: bool = False


class Chunk(NamedTuple):
    """Some series with their options. The data are bound where it is fitted, unless they are bound already."""

    data: Request | Problem
    bind: Bind | None
    options: Options  # not yet resolved, if it is a piece of a stream
    wanted: Wanted = Wanted()
    device: object = None  # as the user gave it
    series: slice | None = None  # of the arrays in the request
    first: int = 0  # the position of their first series in the whole batch
    is_stored: bool = False  # in a checkpoint, so that only its identity is needed

    @property
    def is_piece(self) -> bool:
        return isinstance(self.data, Request) and self.data.by is not None

    def with_table(self, table: object, first_row: int, is_stored: bool) -> "Chunk":
        assert isinstance(self.data, Request)
        return self._replace(data=self.data._replace(data=(table,), first_row=first_row), is_stored=is_stored)

    def detached(self) -> "Chunk":
        """The chunk with its own series alone."""
        if self.series is None or isinstance(self.data, Problem):
            return self
        return self._replace(data=self.data.take(self.series), series=None, first=self.series.start)

    def problem(self) -> Problem:
        own = self.detached()
        if isinstance(own.data, Problem):
            return own.data.under(self.options)
        assert own.bind
        problem = own.bind(own.data)
        labels = problem.dataset.labels
        keys = labels.keys + own.first if own.first else labels.keys
        dataset = problem.dataset._replace(labels=labels._replace(keys=keys))
        return dataclasses.replace(problem, dataset=dataset, options=self.options)


def size_of(problem: Problem, options: Options) -> Size:
    definition, batch = problem.definition, problem.dataset.batch
    numbers = sum(math.prod(c.values.shape[1:]) for c in batch.columns if c.along_rows and not c.shared)
    starts = (options.starts or definition.strategy.starts) + len(definition.strategy.variants)
    homes = devices.homes_of(column.values for column in batch.columns)
    return Size(batch.lengths, max(numbers, 1), definition.space.size, starts, homes)


def fit_chunk(chunk: Chunk, device: Device | None = None) -> Done:
    problem, options, wanted, form = chunk.problem(), chunk.options, chunk.wanted, None
    size, space = size_of(problem, options), problem.definition.space
    if chunk.is_piece:
        problem = problem.under(options.resolved(space, None))
        form = repr(files.encoded([space.reported_shapes, problem.description.form()]))
    if device is None or (chunk.is_piece and devices.is_auto(chunk.device) and not devices.suits_gpu(size)):
        device = devices.chosen(chunk.device, size)[0]
    done = Done(len(size.lengths), np.zeros(0), identity=identity.of([problem]) if wanted.identity else None, form=form)
    if chunk.is_stored:
        return done
    maxima = solve(problem, device)
    view = problem.view(maxima) if wanted.packed or wanted.table else None
    return done._replace(
        failures=failures_in(Columns(maxima, problem.dataset.labels.keys, False)),
        maxima=maxima if wanted.maxima else None,
        fingerprint=problem.dataset.batch.fingerprint(0) if wanted.maxima and chunk.bind else b"",
        packed=_packed(view) if view is not None and wanted.packed else None,
        table=table_of(view) if view is not None and wanted.table else None,
    )


def solve(problem: Problem, device: Device | None) -> Maxima:
    """The maxima, found in halves if memory runs out."""
    count = len(problem.dataset.batch)
    try:
        return problem.solve(device)
    except (RuntimeError, MemoryError) as error:
        if count < 2 or not is_out_of_memory(error):
            raise
    return joined([(half, solve(problem.take(half), device)) for half in np.array_split(np.arange(count), 2)])


def failures_in(columns: Mapping[str, NDArray]) -> NDArray:
    converged = columns["converged"]
    return np.zeros(0, object) if converged.all() else columns["status"][~converged]


def _packed(view: View) -> stored.Packed:
    """Positions become keys, since they count within the whole batch."""
    header, arrays = stored.packed(view, pointwise=False)
    return stored.Packed(header | {"keys": view.column("keys").tolist()}, arrays)


def table_of(view: View) -> Any:
    return frame(Fits(view)._table(), "pyarrow")
