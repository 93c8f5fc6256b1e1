"""Runs pieces of work on all cores, while the calling thread stays free to take Ctrl-C."""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

type Work[Piece, Result] = Callable[[Piece, ctypes.c_bool], Result]  # the flag says that the run was cancelled
_RESULTS_AT_ONCE = 64
_BLAS_LIMIT = threading.Lock()  # the limit is global, so two callers would restore it in the wrong order


class _Role(threading.local):
    cancelled: ctypes.c_bool | None = None  # the flag of the run that this thread works for
    cores: int | None = None
    has_serial_blas = False


_role = _Role()


def cores() -> int:
    return _role.cores or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


@contextlib.contextmanager
def working_for(cancelled: ctypes.c_bool, own_cores: int | None = None) -> Iterator[None]:
    """Pieces that this thread runs meanwhile stop once the flag is set, and keep to so many cores."""
    before, _role.cancelled, _role.cores = (_role.cancelled, _role.cores), cancelled, own_cores
    try:
        yield
    finally:
        _role.cancelled, _role.cores = before


def run_pieces[Piece](work: Work[Piece, None], pieces: Iterable[Piece]) -> None:
    """Call `work(piece, cancelled)` for every piece. Compiled code can watch the flag and return early."""
    waiting, outer = list(pieces)[::-1], _role.cancelled
    if outer is not None and min(cores(), len(waiting)) == 1:
        while waiting and not outer.value:
            work(waiting.pop(), outer)
    else:
        _in_threads(work, waiting, ctypes.c_bool(False) if outer is None else outer)
    if outer is not None and outer.value:
        raise CancelledError


def _in_threads[Piece](work: Work[Piece, None], waiting: list[Piece], outer: ctypes.c_bool) -> None:
    cancelled, errors = ctypes.c_bool(False), list[BaseException]()

    def drain() -> None:
        try:
            while not cancelled.value:
                try:
                    piece = waiting.pop()
                except IndexError:
                    return
                work(piece, cancelled)
        except BaseException as error:
            errors.append(error)
            cancelled.value = True

    # Daemons, because XLA cannot be interrupted and must not keep the interpreter from exiting.
    threads = [threading.Thread(target=drain, daemon=True) for _ in range(min(cores(), len(waiting)))]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(0.2)
                if outer.value:
                    raise CancelledError
    except BaseException:
        cancelled.value = True
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(0.5)
        raise
    if errors:
        raise errors[0]


@functools.cache
def _thread_pools() -> "ThreadpoolController":
    """The controller is slow to make. It finds only loaded libraries, and SciPy brings a BLAS of its own."""
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Keeps BLAS from starting threads of its own beside ours."""
    if _role.has_serial_blas:
        yield
        return
    with _BLAS_LIMIT, _thread_pools().limit(limits=1, user_api="blas"):
        _role.has_serial_blas = True
        try:
            yield
        finally:
            _role.has_serial_blas = False


def map_with_serial_blas[Piece, Result](work: Work[Piece, Result], pieces: Sequence[Piece]) -> Iterator[Result]:
    """The results of `work` in order. The pieces share the cores between them."""
    if len(pieces) == 1:
        yield work(pieces[0], ctypes.c_bool(False))
        return
    results: dict[Piece, Result] = {}
    share = max(cores() // len(pieces), 1)

    def keep(piece: Piece, cancelled: ctypes.c_bool) -> None:
        _role.has_serial_blas = True
        with working_for(cancelled, share):
            results[piece] = work(piece, cancelled)

    for first in range(0, len(pieces), _RESULTS_AT_ONCE):
        with serial_blas():
            run_pieces(keep, some := pieces[first : first + _RESULTS_AT_ONCE])
        yield from map(results.pop, some)
