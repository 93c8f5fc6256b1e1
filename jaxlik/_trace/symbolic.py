"""Tracing once for every length of series.

JAX's symbolic dimensions nearly suffice. But `len(y)` cannot return one, and Python tests such as
`n % 2 == 0` would be answered silently and wrongly. Two patches handle this. They act only in a thread that is
tracing, and are undone when the last trace ends, so traces may nest and overlap.
"""

import contextlib
import functools
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sized

import jax
from jax import export

from jaxlik._trace.program import Program, Size
from jaxlik._trace.size import TooLarge

# `y[2:]` has a plain length only if there are two rows, so we try ever longer minimum lengths.
_SHORTEST = (1, 4, 16, 64, 512)
_MOST_LOANS = 100  # of `len`, since code that makes new functions on each try would need them for ever
_LOCK = threading.Lock()  # guards the next two, and is never held while the user's code runs
_TRACING: list[int] = []  # the thread of each trace that is under way
_PATCHES = contextlib.ExitStack()


def is_symbolic(dimension: Size) -> bool:
    return not isinstance(dimension, int) and export.is_symbolic_dim(dimension)


def evaluate_size[T](size: Size, n: T, **functions: object) -> T:
    """A symbolic size from its text, given `n` and the functions `floordiv`, `mod`, `min` and `max`."""
    return eval(str(size).replace("^", "**"), {"__builtins__": {}}, {"n": n, **functions})


def trace_for_any_length(trace_at: Callable[[Size], Program]) -> tuple[Program, int]:
    """A program in the symbolic length `n`, and the fewest rows it holds for. Raises if there is none."""
    for shortest in _SHORTEST:
        n = _length_from(shortest)
        try:
            with _tracing(type(n)):
                program = _with_symbolic_len(trace_at, n)
        except TooLarge:
            raise
        except (TypeError, ValueError, IndexError, jax.errors.InconclusiveDimensionOperation):
            if shortest == _SHORTEST[-1]:
                raise
        else:
            if not _clamps_lengths(program):
                break
    return program, shortest


@functools.cache  # JAX remembers its traces for each symbol, so a new one for every model would pile them up
def _length_from(shortest: int) -> Size:
    return export.symbolic_shape("n", constraints=[f"n >= {shortest}"])[0]


def _clamps_lengths(program: Program) -> bool:
    sizes = {str(size) for step in program.walk() for value in step.outputs for size in value.shape}
    return any("min" in size or "max" in size for size in sizes)


@contextlib.contextmanager
def _tracing(size_type: type) -> Iterator[None]:
    with _LOCK:
        if not _TRACING:
            _forbid_silent_answers(size_type)
        _TRACING.append(threading.get_ident())
    try:
        yield
    finally:
        with _LOCK:
            _TRACING.remove(threading.get_ident())
            if not _TRACING:
                _PATCHES.close()


def symbolic_len(sized: Sized) -> Size:
    """`len`, except that during a trace it can return a symbolic length."""
    if isinstance(sized, jax.core.Tracer) and sized.ndim and threading.get_ident() in _TRACING:
        return sized.shape[0]
    return len(sized)


def _with_symbolic_len(trace_at: Callable[[Size], Program], n: Size) -> Program:
    """Trace; where a function fails on `len`, lend its globals `symbolic_len`, and retry.

    Those globals are private wherever `snapshot` has copied the function. Other code, such as a library's, can be
    reached only through its module: Python looks `len` up there or in `builtins`, which every module shares.
    """
    served = set[int]()
    while True:
        try:
            return trace_at(n)
        except TypeError as error:
            frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
            *_, frame = (frame for frame in frames if not frame.f_code.co_filename.startswith(jax.__path__[0]))
            namespace = frame.f_globals
            if "len" not in frame.f_code.co_names or id(namespace) in served or len(served) == _MOST_LOANS:
                raise
            served.add(id(namespace))
            with _LOCK:
                if "len" not in namespace:  # or else it is the module's own, or another trace has just lent it
                    namespace["len"] = symbolic_len
                    _PATCHES.callback(namespace.pop, "len", None)


def _forbid_silent_answers(size_type: type) -> None:
    """Make `==` and `bool` on a symbolic length raise in the user's code, unless the answer is certain."""
    equal = vars(size_type)["__eq__"]

    def certainly_equal(self: Size, other: Size) -> bool:
        if _asked_by_user() and (isinstance(other, int) or is_symbolic(other)):
            return equal(self, other) or not (self > other or self < other)
        return equal(self, other)

    def certainly_true(self: Size) -> bool:
        return not _asked_by_user() or self > 0 or self < 0

    for name, method in (("__eq__", certainly_equal), ("__bool__", certainly_true)):
        setattr(size_type, name, method)
    _PATCHES.callback(setattr, size_type, "__eq__", equal)
    _PATCHES.callback(delattr, size_type, "__bool__")


def _asked_by_user() -> bool:
    caller = sys._getframe(1).f_back
    while caller and caller.f_code.co_name == "__ne__":
        caller = caller.f_back
    module = caller.f_globals.get("__name__", "") if caller else ""
    return threading.get_ident() in _TRACING and module.partition(".")[0] not in ("jax", "jaxlik", "opt_einsum")
