"""Tracing once for every length of series.

JAX's symbolic dimensions nearly suffice. But `len(y)` cannot return one, and Python tests such as
`n % 2 == 0` would be answered silently and wrongly. Both are handled here, for the span of one trace.
"""

import builtins
import contextlib
import functools
import inspect
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax import export

from jaxlik._trace.program import Program

# `y[2:]` has a plain length only if there are two rows, so we try ever longer minimum lengths.
_SHORTEST = (1, 4, 16, 64, 512)
_LOCK = threading.RLock()


def is_symbolic(dimension: Any) -> bool:
    return not isinstance(dimension, int) and export.is_symbolic_dim(dimension)


def evaluate_size(size: Any, **names: Any) -> Any:
    """A symbolic size from its text, given `n` and the functions `floordiv`, `mod`, `min` and `max`."""
    return eval(str(size).replace("^", "**"), {"__builtins__": {}}, names)


def trace_for_any_length(trace_at: Callable[[Any], Program]) -> tuple[Program, int]:
    """A program in the symbolic length `n`, and the fewest rows it holds for. Raises if there is none."""
    with _LOCK, contextlib.ExitStack() as patches:
        for shortest in _SHORTEST:
            n = _length_from(shortest)
            try:
                with _no_silent_answers(type(n)):
                    program = _with_symbolic_len(trace_at, n, patches)
            except (TypeError, ValueError, IndexError, jax.errors.InconclusiveDimensionOperation):
                if shortest == _SHORTEST[-1]:
                    raise
            else:
                if not _clamps_lengths(program):
                    break
    return program, shortest


@functools.cache  # JAX remembers its traces for each symbol, so a new one for every model would pile them up
def _length_from(shortest: int) -> Any:
    return export.symbolic_shape("n", constraints=[f"n >= {shortest}"])[0]


def _clamps_lengths(program: Program) -> bool:
    sizes = {str(size) for step in program.walk() for value in step.outputs for size in value.shape}
    return any("min" in size or "max" in size for size in sizes)


def _len(sized: Any) -> Any:
    return sized.shape[0] if isinstance(sized, jax.core.Tracer) and sized.ndim else builtins.len(sized)


def _with_symbolic_len(trace_at: Callable[[Any], Program], n: Any, patches: contextlib.ExitStack) -> Program:
    """Trace; where a module of the user's fails on `len`, lend it one that means `shape[0]`, and retry."""
    while True:
        try:
            return trace_at(n)
        except TypeError as error:
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if not _in_jax(frame)]
            namespace = frames[-1].f_globals
            if "len" in namespace or "len" not in frames[-1].f_code.co_names:
                raise
            namespace["len"] = _len
            patches.callback(namespace.pop, "len")


def _in_jax(frame: Any) -> bool:
    return frame.f_code.co_filename.startswith(jax.__path__[0])


@contextlib.contextmanager
def _no_silent_answers(dimension_type: Any) -> Iterator[None]:
    """Make `==` and `bool` on a symbolic length raise in the user's code, unless the answer is certain."""
    if "__bool__" in vars(dimension_type):  # a model is traced inside another
        yield
        return
    equal, thread = dimension_type.__eq__, threading.get_ident()

    def asked_by_user() -> bool:
        caller = inspect.currentframe().f_back.f_back  # type: ignore[union-attr]
        while caller and caller.f_code.co_name == "__ne__":
            caller = caller.f_back
        module = caller.f_globals.get("__name__", "") if caller else ""
        return threading.get_ident() == thread and module.partition(".")[0] not in ("jax", "jaxlik", "opt_einsum")

    def certainly_equal(self: Any, other: Any) -> bool:
        if asked_by_user() and (isinstance(other, int) or is_symbolic(other)):
            return equal(self, other) or not (self > other or self < other)
        return equal(self, other)

    def certainly_true(self: Any) -> bool:
        return not asked_by_user() or self > 0 or self < 0

    dimension_type.__eq__, dimension_type.__bool__ = certainly_equal, certainly_true
    try:
        yield
    finally:
        dimension_type.__eq__ = equal
        del dimension_type.__bool__
