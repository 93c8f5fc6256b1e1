"""The container of saved results: a zip of one JSON header and NumPy arrays. docs/files.md describes it."""

import contextlib
import datetime
import decimal
import json
import os
import re
import secrets
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from jaxlik._errors import FileError

FORMAT, VERSION = "jaxlik", 3
_HEADER = "header.json"
_DAMAGE = (zipfile.BadZipFile, EOFError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
# For each type that JSON lacks: how it becomes a value that JSON has, and back.
_TAGS: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "datetime": (datetime.datetime, lambda value: value.isoformat(), datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, lambda v: [v.days, v.seconds, v.microseconds], lambda v: datetime.timedelta(*v)),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "tuple": (tuple, list, tuple),
    "array": (np.ndarray, np.ndarray.tolist, np.array),
    "dict": (Mapping, lambda value: [list(pair) for pair in value.items()], dict),
}


def encoded(value: object) -> object:
    if isinstance(value, np.generic):
        value = (value.astype("datetime64[us]") if isinstance(value, np.datetime64) else value).item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list):
        return list(map(encoded, value))
    for tag, (kind, to_json, _) in _TAGS.items():
        if isinstance(value, kind):
            return {tag: encoded(to_json(value))}
    remedy = f"Use text, numbers or dates for keys and levels, not {type(value).__name__}."
    raise FileError(f"{value!r} cannot be saved. {remedy}")


def decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(decoded, value))
    if isinstance(value, dict):
        ((tag, content),) = value.items()
        return float(content) if tag == "float" else _TAGS[tag][2](decoded(content))
    return value


@contextlib.contextmanager
def atomic(path: str | os.PathLike) -> Iterator[BinaryIO]:
    """The file appears whole or not at all, and what was there stays until then."""
    path = Path(path).resolve()
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "xb") as file:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def remove_partial(folder: Path) -> None:
    """Deletes what a killed process was writing."""
    for path in folder.glob(f".{'[0-9a-f]' * 16}.partial"):
        path.unlink(missing_ok=True)


def write(path: str | os.PathLike, header: Mapping[str, object], arrays: Mapping[str, NDArray]) -> None:
    fields = {**header, "format": FORMAT, "version": VERSION}
    text = json.dumps({name: encoded(value) for name, value in fields.items()})
    with atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


@contextlib.contextmanager
def blaming(path: str | os.PathLike) -> Iterator[None]:
    """Whatever the libraries raise while a file is read and understood becomes a `FileError`."""
    try:
        yield
    except FileError:
        raise
    except (*_DAMAGE, RuntimeError, MemoryError) as error:
        raise FileError(f"{path} is truncated or damaged ({type(error).__name__}: {error}).") from error


def read(path: str | os.PathLike) -> tuple[dict[str, Any], dict[str, NDArray]]:
    with blaming(path), open(path, "rb") as file:
        is_zip = file.read(2) == b"PK"
        archive = zipfile.ZipFile(file) if is_zip else None
        if archive and any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            archive = None  # ours never are compressed, so nothing in a file can outgrow it
        header = json.loads(archive.read(_HEADER)) if archive and _HEADER in archive.namelist() else None
        if not archive or not isinstance(header, dict) or header.get("format") != FORMAT:
            raise FileError(f"{path} is not a saved jaxlik result.")
        if header["version"] not in range(1, VERSION + 1):
            raise FileError(f"{path} has format version {header['version']!r}, newer than {VERSION}. Upgrade jaxlik.")
        arrays = {}
        for name in archive.namelist():
            if name != _HEADER:
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
                    member.read()  # the checksum is tested at the end
        header = {name: decoded(value) for name, value in header.items()}
        if header["version"] == 1:
            _from_version_1(header, arrays)
        if header["version"] <= 2:
            _from_version_2(header, arrays)
        return header, arrays


def _from_version_1(header: dict[str, Any], arrays: dict[str, NDArray]) -> None:
    """Upgrades a file whose intervals stay as they were: normal, symmetric, and for forecasts at the estimates."""
    size = arrays["se"].shape[1]
    arrays |= {"df": np.full(arrays["se"].shape, np.inf), "clusters": np.zeros(len(arrays["se"]), int)}
    header["ranges"] = np.full(size, -np.inf), np.full(size, np.inf), np.zeros(size, bool), []
    if (model := header["model"]) and "designs" in model:
        model |= {"obstacle": "", "fractions": False}
        for design in model["designs"].values():  # exp10(x) was fitted as x to the power 10
            texts = [text for term in design["terms"] for text, method in term if method == "python"]
            design["codes"] = {text: re.sub(r"\bexp10\(", "tenth_power(", text) for text in texts if "exp10(" in text}


def _from_version_2(header: dict[str, Any], arrays: dict[str, NDArray]) -> None:
    """Upgrades a file that kept no diagnoses, and whose model was told by its fields."""
    model = header["model"] or {}
    header["kind"] = "series" if "series" in model else "regression" if model.get("formula") else "family" * bool(model)
    header["texts"]["diagnoses"], arrays["diagnoses"] = [()], np.zeros(len(arrays["se"]), int)
    for design in model.get("designs", {}).values():
        design["obstacle"] = model["obstacle"]
    for name in [name for name in arrays if name.startswith("search.findings.")]:
        arrays[name.replace("findings.", "").replace("outcome.", "")] = arrays.pop(name)
