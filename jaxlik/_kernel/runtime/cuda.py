"""The few calls of NVIDIA's driver that load a kernel and launch it on JAX's buffers.

XLA would compile anew for each size of batch, and run all launches in one queue behind the slowest series.
"""

import contextlib
import ctypes
import functools
import queue
import weakref
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

_OUT_OF_MEMORY, _NON_BLOCKING, _MAPPED = 2, 1, 2
_Handle = ctypes.c_void_p


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if code := getattr(_driver(), name)(*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorName(code, ctypes.byref(text))
        raise (MemoryError if code == _OUT_OF_MEMORY else RuntimeError)(f"{name} gave {(text.value or b'').decode()}")


def _made(name: str, *arguments: object) -> _Handle:
    handle = _Handle()
    _call(name, ctypes.byref(handle), *arguments)
    return handle


class Stream:
    """A queue of launches, with host memory that the GPU reads and writes while it computes."""

    def __init__(self) -> None:
        self._handle, self._memory = _made("cuStreamCreate", _NON_BLOCKING), np.empty(0)

    def table(self, lines: int, stride: int) -> NDArray:
        """A table in the shared memory, valid until the next one is asked for."""
        if lines * stride > len(self._memory):
            size, old, self._memory = 1 << (lines * stride).bit_length(), self._memory, np.empty(0)
            if len(old):
                _call("cuMemFreeHost", _Handle(old.ctypes.data))
            memory = _made("cuMemHostAlloc", ctypes.c_size_t(8 * size), _MAPPED)
            self._memory = np.ctypeslib.as_array(ctypes.cast(memory, ctypes.POINTER(ctypes.c_double)), (size,))
        return self._memory[: lines * stride].reshape(lines, stride)

    def run(self, function: _Handle, blocks: int, threads: int, arguments: Sequence[int]) -> None:
        values = (ctypes.c_uint64 * len(arguments))(*arguments)
        places = (_Handle * len(arguments))(*(ctypes.addressof(values) + 8 * i for i in range(len(arguments))))
        _call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, self._handle, places, None)
        _call("cuStreamSynchronize", self._handle)


class Card:
    """One GPU, in the context that JAX uses too."""

    def __init__(self, ordinal: int) -> None:
        _call("cuInit", 0)
        self._context = _made("cuDevicePrimaryCtxRetain", ctypes.c_int(_made("cuDeviceGet", ordinal).value or 0))
        self._idle: queue.LifoQueue[Stream] = queue.LifoQueue()

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            _made("cuCtxPopCurrent_v2")

    def load(self, ptx: str, owner: object) -> _Handle:
        """Load PTX for as long as the owner lives, and return its function `run`."""
        with self._current():
            module = _made("cuModuleLoadData", ptx.encode())
            weakref.finalize(owner, self._unload, module).atexit = False
            return _made("cuModuleGetFunction", module, b"run")

    def _unload(self, module: _Handle) -> None:
        with self._current():
            _call("cuModuleUnload", module)

    @contextlib.contextmanager
    def stream(self) -> Iterator[Stream]:
        """A stream that no other thread is using, so that their launches overlap."""
        with self._current():
            try:
                stream = self._idle.get_nowait()
            except queue.Empty:
                stream = Stream()
            try:
                yield stream
            finally:
                self._idle.put(stream)


card = functools.cache(Card)
