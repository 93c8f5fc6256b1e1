"""One call of `fit_many`: has its chunks fitted, stores them as they finish, and joins them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from jax import Device
from numpy.typing import NDArray

from jaxlik._data import streams
from jaxlik._data.parquet import check_format
from jaxlik._data.read import Request
from jaxlik._errors import DataError, ModelError
from jaxlik._problem.options import Options
from jaxlik._problem.problem import Problem
from jaxlik._progress import Count
from jaxlik._results.fit import Fits
from jaxlik._results.stored import concatenated, unpacked
from jaxlik._results.view import View
from jaxlik._scale import devices, identity, partitions, workers
from jaxlik._scale.chunks import Binder, Chunk, Done, Wanted, failures_in, solve
from jaxlik._scale.folders import Checkpoint, Output
from jaxlik._scale.memory import Sliced, Whole, in_memory
from jaxlik._scale.parcels import Common
from jaxlik._solver.members import as_slice, blank, put


class Placement(NamedTuple):
    """The options that do not change the results."""

    device: object = None
    executor: Any = None
    checkpoint: str | os.PathLike | None = None
    output: str | os.PathLike | None = None


class Run:
    def __init__(self, model: Binder, request: Request, options: Options, where: Placement, count: Count) -> None:
        self._model, self._request, self._options, self._count = model, request, options, count
        self._device, self._executor = where.device, where.executor
        self._workers = 0 if where.executor is None else workers.count_workers(where.executor)
        if self._workers and not isinstance(where.device, str | None):
            raise ModelError("With executor=, device= must be 'cpu' or 'gpu'. Each worker has its own devices.")
        if where.checkpoint and where.output and Path(where.checkpoint).resolve() == Path(where.output).resolve():
            raise ModelError("checkpoint= and output= each need a folder of their own.")
        self._checkpoint = None if where.checkpoint is None else Checkpoint(where.checkpoint)
        self._stored = self._checkpoint.stored if self._checkpoint else frozenset[int]()
        self._output = None if where.output is None else Output(where.output, self._stored, request.weights is not None)
        self.failures: list[NDArray] = []  # the statuses of the series that did not converge

    def result(self) -> Any:
        """The `Fits`, or the data set that was written."""
        view = self._from_stream() if self._request.is_stream else self._from_memory()
        return self._output.dataset() if self._output else Fits.of(cast(View, view))

    def _from_memory(self) -> View | None:
        data = in_memory(self._model, self._request, self._options)
        self._count.total = len(data.size.lengths)
        chosen = [] if self._workers else devices.chosen(self._device, data.size)
        if self._workers or self._checkpoint:
            count, numbers = devices.portable_cut(data.size, 0 if self._checkpoint else self._workers)
        else:
            count, numbers = devices.local_cut(data.size, chosen)
            if count == 1 and isinstance(data, Whole) and chosen[0].platform == "cpu" and not self._output:
                return self._at_once(data.head.under(data.options), chosen[0])
        size, order = data.ordered()
        members = [np.sort(order[run], kind="stable") for run in devices.runs(size, count, numbers)]
        maxima, fingerprints = None, [b""] * len(members)
        for index, done in self._chunks(data, members, chosen):
            self._accept(index, done)
            if done.maxima and not self._output:
                # Into one place at once: many small arrays would keep the memory between them from being reused.
                maxima = maxima or blank(done.maxima, len(order))
                put(maxima, as_slice(members[index]), done.maxima)
                fingerprints[index] = done.fingerprint
        return None if maxima is None else View(data.record(maxima, members, fingerprints), data.head.description)

    def _chunks(self, data: Whole | Sliced, members: list[NDArray], chosen: list[Device]) -> Iterator[tuple[int, Done]]:
        checkpoint, found = self._checkpoint, None
        wanted = Wanted(bool(checkpoint) or not self._output, packed=bool(checkpoint), table=bool(self._output))
        if checkpoint:
            found = identity.of(data.chunk(series, wanted, None).problem() for series in members)
            yield from ((index, checkpoint.load(index, found, wanted)) for index in sorted(self._stored))
        waiting = ((i, data.chunk(own, wanted, self._device)) for i, own in enumerate(members) if i not in self._stored)
        for index, done in self._completed(waiting, chosen, *data.common()):
            if checkpoint:
                checkpoint.store(index, done._replace(identity=found))
            yield index, done

    def _at_once(self, problem: Problem, device: Device) -> View:
        view = problem.view(solve(problem, device))
        self.failures.append(failures_in(view._record.columns))
        self._count.done = len(problem.batch)
        return view

    def _from_stream(self) -> View | None:
        wanted = Wanted(False, bool(self._checkpoint) or not self._output, bool(self._output), bool(self._checkpoint))
        template = Chunk(self._request._replace(data=()), self._model.bind, self._options, wanted, self._device)
        pieces, parts = _of_one_form(self._pieces(template)), {}
        for index, done in _checkpointed(pieces, self._checkpoint, wanted) if self._checkpoint else pieces:
            self._accept(index, done)
            if done.packed and not self._output:
                parts[index] = done.packed
        if not self._count.done:
            raise DataError("The data have no rows. An iterator can be read only once.")
        in_order = [parts[index] for index in sorted(parts)]
        return None if self._output else unpacked(concatenated(in_order), self._model.context)

    def _pieces(self, template: Chunk) -> Iterator[tuple[int, Done]]:
        (source,) = self._request.data
        check_format(source)
        by = self._request.key_columns()
        shared = list[object]([self._model]), self._request.shared()

        def select(available: list[str]) -> list[str]:
            return self._request.columns_read(self._model.columns_read(available), available)

        if streams.is_partitioned(source):
            parts = partitions.partitions_of(source, by, select)
            if workers.is_dask(self._executor):
                common = self._common(*shared)
                return partitions.fit_partitions(self._executor, parts, by, template, common, self._stored)
            source = (part.compute() for part in parts)

        def chunks() -> Iterator[tuple[int, Chunk]]:
            start_small, first_row = bool(self._workers or self._checkpoint), 0
            for index, frame in enumerate(streams.whole_series(streams.tables_of(source, select), by, start_small)):
                yield index, template.with_table(frame.to_native(), first_row, index in self._stored)
                first_row += len(frame)

        return self._completed(chunks(), [] if self._workers else devices.chosen(self._device, None), *shared)

    def _completed(
        self, chunks: Iterable[tuple[int, Chunk]], chosen: list[Device], code: list[object], data: list[object]
    ) -> Iterator[tuple[int, Done]]:
        if not self._workers:
            return workers.completed(workers.Threads(devices.slots(chosen)), chunks)
        kind = workers.Cluster if workers.is_dask(self._executor) else workers.Pool
        return workers.completed(kind(self._executor, self._common(code, data)), chunks)

    def _common(self, code: list[object], data: list[object]) -> Common:
        return Common(code, [item for item in (*data, self._options.optimizer) if item is not None])

    def _accept(self, index: int, done: Done) -> None:
        self._count.done += done.series
        self.failures.append(done.failures)
        if self._output:
            self._output.write(index, done.table)


def _of_one_form(pieces: Iterator[tuple[int, Done]]) -> Iterator[tuple[int, Done]]:
    form = None
    for index, done in pieces:
        if done.form != (form := form or done.form):
            raise DataError(
                "The pieces of the data give the model different columns, levels or spline knots. State them, as in "
                "C(g, levels=['a', 'b']) or bs(x, knots=[3, 6], lower_bound=0, upper_bound=9), and do without "
                "center() and scale()."
            )
        yield index, done


def _checkpointed(
    pieces: Iterator[tuple[int, Done]], checkpoint: Checkpoint, wanted: Wanted
) -> Iterator[tuple[int, Done]]:
    """Nothing new is stored before the old pieces have proved to be of this run, so that two are never mixed."""
    unchecked, waiting = set(checkpoint.stored), []
    for index, done in pieces:
        if index in unchecked:
            yield index, checkpoint.load(index, done.identity or {}, wanted)
            unchecked.remove(index)
        else:
            waiting.append((index, done))
        while waiting and not unchecked:
            checkpoint.store(*waiting[0])
            yield waiting.pop(0)
    if unchecked:
        raise checkpoint.refusal("data")
