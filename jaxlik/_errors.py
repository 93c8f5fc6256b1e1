"""The exceptions and the warning that users can catch."""

import contextlib
import contextvars
import numbers
import threading
import warnings
from collections.abc import Iterator
from typing import Any

_is_quiet = contextvars.ContextVar("is_quiet", default=False)
_FILTERS = threading.RLock()


class InputError(ValueError):
    """Input that cannot be fitted. The message names the argument, the value and the remedy."""


class DataError(InputError):
    """The data cannot be read as series of numbers."""


class ModelError(InputError):
    """The function, its parameters or an option cannot be used."""


class ShapeError(ModelError):
    """The function does not give one term per observation."""


class NotComparableError(InputError):
    """Two fits cannot be tested against each other."""


class FileError(InputError):
    """A result cannot be saved, or a file is no saved result that this version can open."""


class FitWarning(UserWarning):
    """A fit did not end at a regular maximum. Its `status` and `message` say why."""

    start: dict[str, Any] | None = None
    """If a profile found a higher maximum, its parameters."""


def warn(text: str) -> None:
    """Raises a `FitWarning` at the line that called our caller."""
    if not _is_quiet.get():
        warnings.warn(text, FitWarning, stacklevel=3)


@contextlib.contextmanager
def unwarned() -> Iterator[None]:
    """Silences `warn`, in this thread alone."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


@contextlib.contextmanager
def ignoring(category: type[Warning]) -> Iterator[None]:
    """Silences a library's warnings. The filters are global, so two threads would restore them in the wrong order."""
    with _FILTERS, warnings.catch_warnings(action="ignore", category=category):
        yield


def check_count(value: object, name: str, least: int) -> int:
    """The value of an option that must be a whole number, or a `ModelError` that names the option."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ModelError(f"{name}={value!r} must be a whole number, {least} or more.")
    return int(value)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" in str(error))
