"""Folders with a file for each finished chunk: saved results in a checkpoint, or Parquet in an output."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlik._errors import FileError
from jaxlik._results import files
from jaxlik._results.stored import Packed, StoredRecord
from jaxlik._results.view import Description, View
from jaxlik._scale import identity
from jaxlik._scale.chunks import Done, Wanted, failures_in, table_of
from jaxlik._solver.maxima import Criteria, Maxima
from jaxlik._solver.task import Task

_SEARCH = "search."


def _names(kind: Any, prefix: str = _SEARCH) -> Any:
    """A tree of that kind, of the names under which its arrays are stored."""
    inner = {"task": Task, "criteria": Criteria}
    return kind(*(_names(inner[n], f"{prefix}{n}.") if n in inner else prefix + n for n in kind._fields))


# The saved result holds these as texts already.
_NAMES = _names(Maxima)._replace(trail=None, backend=None, obstacle=None)


def folder_at(path: str | os.PathLike, option: str) -> Path:
    folder = Path(path)
    if folder.exists() and not folder.is_dir():
        raise FileError(f"{option}={str(path)!r} is a file, but must be a folder, or not exist yet.")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


class Checkpoint:
    def __init__(self, path: str | os.PathLike) -> None:
        self._folder = folder_at(path, "checkpoint")
        files.remove_partial(self._folder)
        self.stored = frozenset(int(file.stem[6:]) for file in self._folder.glob(f"chunk-{'[0-9]' * 7}.jaxlik"))

    def _path(self, index: int) -> Path:
        return self._folder / f"chunk-{index:07}.jaxlik"

    def load(self, index: int, expected: dict[str, str], wanted: Wanted) -> Done:
        path = self._path(index)
        header, arrays = files.read(path)
        with files.blaming(path):
            search = header.pop("search")
            for part in identity.PARTS:
                if search["identity"][part] != expected[part]:
                    raise self.refusal(part)
            packed = Packed(header, {name: array for name, array in arrays.items() if not name.startswith(_SEARCH)})
            view, maxima = View(StoredRecord(*packed), Description()), None
            if wanted.maxima:
                trails = ["".join(f" {name}" for name in names) for names in header["texts"]["diagnoses"]]
                trail = np.array(trails, object)
                words = {"backend": view.column("backend"), "obstacle": view._text("backend_reason")}
                maxima = jax.tree.map(arrays.get, _NAMES)._replace(trail=trail[arrays["diagnoses"]], **words)
        table = table_of(view) if wanted.table else None
        return Done(len(view), failures_in(view._record.columns), maxima, search["fingerprint"], packed, table)

    def store(self, index: int, done: Done) -> None:
        assert done.packed
        search = {"identity": done.identity, "fingerprint": done.fingerprint}
        arrays = dict(done.packed.arrays)
        if done.maxima:
            names, values = (jax.tree.leaves(tree, lambda leaf: leaf is None) for tree in (_NAMES, done.maxima))
            arrays |= {name: array for name, array in zip(names, values, strict=True) if name and array is not None}
        try:
            files.write(self._path(index), done.packed.header | {"search": search}, arrays)
        except OSError as error:
            text = f"{error.strerror}. The checkpoint's other chunks are whole, and a rerun continues from them"
            raise OSError(error.errno, text, error.filename) from error

    def refusal(self, part: str) -> FileError:
        words = identity.PARTS[part]
        return FileError(f"The checkpoint {self._folder} was made with {words}. Delete it, or name another folder.")


class Output:
    def __init__(self, path: str | os.PathLike, resumed: frozenset[int], weighted: bool) -> None:
        """`resumed` are the chunks of a checkpoint, whose files an earlier try may have written."""
        self._folder, self._weighted, self._schema = folder_at(path, "output"), weighted, None
        files.remove_partial(self._folder)
        if {file.name for file in self._folder.iterdir()} - set(map(_name, resumed)):
            raise FileError(f"output={str(path)!r} already holds files. Delete them, or name another folder.")

    def write(self, index: int, table: Any) -> None:
        import pyarrow as pa
        from pyarrow import parquet

        if self._schema is None:  # one chunk's weights may happen to be whole
            counts = [field.name for field in table.schema if self._weighted and field.name.rstrip("_") == "nobs"]
            self._schema = pa.schema([f.with_type(pa.float64()) if f.name in counts else f for f in table.schema])
        words = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
        with files.atomic(self._folder / _name(index)) as file:
            parquet.write_table(table.cast(self._schema), file, use_dictionary=words)

    def dataset(self) -> Any:
        from pyarrow import dataset

        return dataset.dataset(self._folder, format="parquet")


def _name(index: int) -> str:
    return f"part-{index:07}.parquet"
