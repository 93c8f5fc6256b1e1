"""Runs pieces of work on all cores, while the calling thread stays free to take Ctrl-C."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

Piece = TypeVar("Piece")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_pieces(work: Callable[[Piece, ctypes.c_bool], None], pieces: Iterable[Piece]) -> None:
    """Call `work(piece, cancelled)` for every piece. Compiled code can watch the flag and return early."""
    waiting, cancelled, errors = list(pieces)[::-1], ctypes.c_bool(False), list[BaseException]()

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
    except BaseException:
        cancelled.value = True
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(0.5)
        raise
    if errors:
        raise errors[0]
