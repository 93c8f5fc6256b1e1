"""Keeps a few chunks under way at a time: on this machine's devices, or on the workers of an executor."""

import ctypes
import itertools
import queue
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future
from typing import Any, Protocol

from jax import Device

from jaxlik._errors import ModelError
from jaxlik._scale import parcels
from jaxlik._scale.chunks import Chunk, Done, fit_chunk
from jaxlik._scale.parcels import Parcel, Payload
from jaxlik._threads import cores, working_for

_AHEAD = 3  # chunks for each worker, so that none waits for its next


class Workers(Protocol):
    @property
    def width(self) -> int:
        """How many chunks may be under way."""

    def submit(self, chunk: Chunk, again: bool) -> Future:
        """A future, whose result is a `Done`, or None if the chunk must be submitted again."""


def completed(workers: Workers, chunks: Iterable[tuple[int, Chunk]]) -> Iterator[tuple[int, Done]]:
    """The chunks as they finish. If the source or a chunk fails, the others that are under way are delivered first."""
    finished: queue.SimpleQueue[int] = queue.SimpleQueue()
    running: dict[int, tuple[Chunk, Future, bool]] = {}
    waiting, failure = iter(chunks), None

    def submit(index: int, chunk: Chunk, again: bool = False) -> None:
        running[index] = chunk, (future := workers.submit(chunk, again)), again
        future.add_done_callback(lambda _: finished.put(index))

    try:
        while True:
            try:
                for index, chunk in itertools.islice(waiting, 0 if failure else max(workers.width - len(running), 0)):
                    submit(index, chunk)
                if not running:
                    break
                chunk, future, again = running.pop(index := finished.get())
                if (done := _result_of(future, again)) is None:
                    submit(index, chunk, again=True)
                    continue
            except Exception as error:
                failure = failure or error
                continue
            del chunk, future
            yield index, done
    finally:
        if isinstance(workers, Threads):  # an executor is the user's to shut down
            workers.stop()
        for _, future, _ in running.values():
            future.cancel()
    if failure:
        raise failure


def _result_of(future: Future, again: bool) -> Done | None:
    """Dask cancels a task whose data have died with their worker."""
    try:
        return future.result()
    except CancelledError:
        if again:
            raise
        return None


class Threads:
    """A thread for each slot on a device. They are daemons, which an executor's are not, so that Ctrl-C ends a call."""

    def __init__(self, slots: Sequence[Device]) -> None:
        self.width, self._unused, self._cancelled = len(slots) + 1, list(slots), ctypes.c_bool(False)
        self._waiting: queue.SimpleQueue[tuple[Chunk, Future] | None] = queue.SimpleQueue()

    def submit(self, chunk: Chunk, again: bool) -> Future:
        self._waiting.put((chunk, future := Future[Done]()))
        if self._unused:
            threading.Thread(target=self._work, args=(self._unused.pop(0),), daemon=True).start()
        return future

    def _work(self, device: Device) -> None:
        with working_for(self._cancelled):
            while self._fit_next(device):
                pass
        self.stop()  # for the next thread

    def _fit_next(self, device: Device) -> bool:
        if (job := self._waiting.get()) is None:
            return False
        chunk, future = job
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(fit_chunk(chunk, device))
            except BaseException as error:
                future.set_exception(error)
        return True

    def stop(self) -> None:
        self._cancelled.value = True
        self._waiting.put(None)


def fit_on_worker(chunk: Chunk) -> Done:
    """Fits the chunk on one core, since the executor has divided the cores already."""
    with working_for(ctypes.c_bool(False), own_cores=1):
        return fit_chunk(chunk)


def _fit_sent(payload: Payload, *sent: Parcel) -> Done | None:
    chunk = parcels.opened(payload, sent)
    return chunk and fit_on_worker(chunk)


def is_dask(executor: object) -> bool:
    return hasattr(executor, "scatter") and hasattr(executor, "nthreads")


def count_workers(executor: Any) -> int:
    if is_dask(executor):
        return max(sum(executor.nthreads().values()), 1)
    if not isinstance(executor, Executor):
        raise ModelError(f"executor={executor!r} must be a Dask Client or a concurrent.futures.Executor.")
    if hasattr(executor, "_mp_context") and executor._mp_context.get_start_method() == "fork":
        remedy = "Create it with mp_context=multiprocessing.get_context('spawn')."
        raise ModelError(f"The executor forks its processes, which JAX does not survive. {remedy}")
    return getattr(executor, "_max_workers", None) or cores()


class Pool:
    """Any executor. What all chunks share goes with the first few, and again to a worker that turns out to lack it."""

    def __init__(self, executor: Executor, common: parcels.Common) -> None:
        self._executor, self._common, self._uninformed = executor, common, count_workers(executor)
        self.width = _AHEAD * self._uninformed

    def submit(self, chunk: Chunk, again: bool) -> Future:
        self._uninformed -= 1
        whole = again or self._uninformed >= 0
        sent = [parcel if whole else parcel._replace(contents=None) for parcel in self._common.parcels]
        return self._executor.submit(_fit_sent, self._common.packed(chunk.detached()), *sent)


class Cluster:
    """Dask moves what all chunks share once to each worker, and repeats the tasks of one that dies."""

    def __init__(self, client: Any, common: parcels.Common) -> None:
        self._client, self._common, self._direct = client, common, client.direct_to_workers is not False
        with _large_tasks():
            self.shared = [client.submit(Parcel, *parcel, pure=False) for parcel in common.parcels]

    @property
    def width(self) -> int:
        """Workers may come and go."""
        return _AHEAD * count_workers(self._client)

    def submit(self, chunk: Chunk, again: bool) -> Future:
        """Scattered data travel several times as fast, but are lost with their worker. Then they go as a task."""
        payload = self._common.packed(chunk.detached())
        if not again:
            try:
                (payload,) = self._client.scatter([payload], hash=False, direct=self._direct)
            except OSError:  # the worker has died, or only the scheduler can reach it
                self._direct = False
        with _large_tasks():
            return self._client.submit(_fit_sent, payload, *self.shared, pure=False)


def _large_tasks() -> Any:
    """Dask would advise scattering them."""
    import dask

    return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"})
