"""Keeps compiled code on disk for later processes. Whatever goes wrong here costs only the compile.

An entry is one file, named after its key, that opens with a checksum of the key and the contents. It appears by a
rename, so processes need no lock. Entries are machine code, so only what nobody else could have written is read.
"""

import contextlib
import functools
import hashlib
import os
import re
import stat
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import jax
import jaxlib
import numpy as np

from jaxlik._kernel.emit.source import llvm, processor

_DEFAULT_MEGABYTES = 512
_SHARES = 16  # the first digits of keys; each has an equal share of the bound, so a write looks at few files
_BLOCK = 4096  # the least that a file takes on disk
_CHECKSUM_BYTES = 32
_OUR_FILES = re.compile(r"[0-9a-f]{64}(\.\w+)?\.jaxlik-code")  # entries, and those that are still being written
_PACKAGE = Path(__file__).parents[2]
_IMPORTED = time.time() - 1  # other modules were read a moment before this one


def is_on() -> bool:
    return _folder() is not None


def key_of(*parts: str) -> str:
    """The key of what these parts describe, if this jaxlik compiles it with these libraries for this processor."""
    return hashlib.sha256("\0".join([_source_digest() or "", _toolchain(), *parts]).encode()).hexdigest()


def read(key: str) -> bytes | None:
    """The entry's contents, or None if it is missing, damaged or not the user's own."""
    if (folder := _folder()) is None:
        return None
    try:
        with open(path := folder / f"{key}.jaxlik-code", "rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, contents = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the entries that have gone unused the longest are the first to go
    return contents if checksum == _checksum(key, contents) else None


def write(key: str, contents: bytes) -> None:
    """Keep an entry if the folder takes it, and remove old ones to stay within the bound."""
    folder, room = _folder(), _bound() / _SHARES - _on_disk(_CHECKSUM_BYTES + len(contents))
    if folder is None or room < 0:
        return
    with contextlib.suppress(OSError):
        _shrink(folder, key[0], room)
        handle, draft = tempfile.mkstemp(".jaxlik-code", f"{key}.", folder)
        try:
            with open(handle, "wb") as file:
                file.write(_checksum(key, contents) + contents)
            os.replace(draft, folder / f"{key}.jaxlik-code")
        except BaseException:
            os.unlink(draft)
            raise


def kept(key: str, make: Callable[[], bytes]) -> bytes:
    """The entry's contents, which are made and written if it is missing."""
    if (contents := read(key)) is None:
        write(key, contents := make())
    return contents


def _folder() -> Path | None:
    """The cache's folder, which is made if need be. There is none if it is turned off or cannot be trusted."""
    setting = os.environ.get("JAXLIK_CACHE", "")
    if setting.lower() == "off" or _source_digest() is None:
        return None
    try:
        folder = Path(setting).expanduser() if setting else _default_folder()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        is_private = _is_private(folder.stat())
    except (OSError, RuntimeError):  # the second says that the user has no home
        return None
    if not is_private:
        _warn_once(
            f"jaxlik keeps no compiled code in {folder}, because another user owns that folder or can write to it. "
            "Set JAXLIK_CACHE to a folder that only you can write to, or to 'off'."
        )
    return folder if is_private else None


def _default_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("jaxlik", appauthor=False)


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user can write to a file or folder. Windows has no such bits, and guards the user's folders."""
    if sys.platform == "win32":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _bound() -> float:
    """The most bytes that all entries may take."""
    setting = os.environ.get("JAXLIK_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if re.fullmatch(r"\d+(\.\d*)?", setting):
        return float(setting) * 1e6
    _warn_once(f"JAXLIK_CACHE_MB must be a number of megabytes, not {setting!r}. jaxlik uses {_DEFAULT_MEGABYTES}.")
    return _DEFAULT_MEGABYTES * 1e6


@functools.cache
def _warn_once(text: str) -> None:
    warnings.warn(text, stacklevel=1)


def _shrink(folder: Path, digit: str, room: float) -> None:
    """Of the entries whose keys start with this digit, keep the most recently used that fit in so many bytes."""
    entries = []
    for name in os.listdir(folder):
        if name[0] == digit and _OUR_FILES.fullmatch(name):
            with contextlib.suppress(FileNotFoundError):  # another process was quicker
                status = os.stat(path := os.path.join(folder, name))
                entries.append((status.st_mtime_ns, _on_disk(status.st_size), path))
    for _, size, path in sorted(entries, reverse=True):
        if (room := room - size) < 0:
            Path(path).unlink(missing_ok=True)


def _on_disk(size: int) -> int:
    return max(-(-size // _BLOCK), 1) * _BLOCK


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


@functools.cache
def _toolchain() -> str:
    import llvmlite

    versions = [library.__version__ for library in (jax, jaxlib, np, llvmlite)]
    return repr([sys.version, *versions, llvm().llvm_version_info, llvm().get_default_triple(), processor()])


@functools.cache
def _source_digest() -> str | None:
    """A hash of jaxlik's source. There is none if the files cannot be read, or may not be what this process runs."""
    digest, paths = hashlib.sha256(), sorted(map(str, _PACKAGE.rglob("*.py")))
    try:
        for path in paths:
            with open(path, "rb", buffering=0) as file:
                text, status = file.read(), os.fstat(file.fileno())
            if status.st_ctime > _IMPORTED or _IMPORTED < status.st_mtime <= time.time():
                return None
            digest.update(f"{path.removeprefix(str(_PACKAGE))} {len(text)} ".encode() + text)
    except OSError:
        return None
    return digest.hexdigest() if paths else None
