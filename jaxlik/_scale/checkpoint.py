"""A folder with one saved result for each finished chunk."""

import os
from pathlib import Path
from typing import Any

import jax

from jaxlik._errors import FileError
from jaxlik._results import files
from jaxlik._results.columns import Solved
from jaxlik._results.stored import Packed, StoredRecord
from jaxlik._scale import identity
from jaxlik._scale.chunks import Done, Wanted, failures_in, table_of
from jaxlik._solver.conclude import Criteria, Outcome
from jaxlik._solver.task import Task
from jaxlik._verdict.findings import Findings

_SEARCH = "search."


def _names(kind: Any, prefix: str = _SEARCH) -> Any:
    """A tree like `Solved`, of the names under which its arrays are stored."""
    inner = {"findings": Findings, "task": Task, "outcome": Outcome, "criteria": Criteria}
    return kind(*(_names(inner[n], f"{prefix}{n}.") if n in inner else prefix + n for n in kind._fields))


_NAMES = _names(Solved)._replace(obstacles={})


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
            solved = None
            if wanted.solved:
                solved = jax.tree.map(arrays.get, _NAMES)._replace(obstacles=search["obstacles"])
            packed = Packed(header, {name: array for name, array in arrays.items() if not name.startswith(_SEARCH)})
            record = StoredRecord(*packed, None)
        table = table_of(record) if wanted.table else None
        return Done(len(record.labels.keys), failures_in(record.columns), solved, search["fingerprint"], packed, table)

    def store(self, index: int, done: Done) -> None:
        assert done.packed
        search: dict[str, Any] = {"identity": done.identity, "fingerprint": done.fingerprint}
        arrays = dict(done.packed.arrays)
        if done.solved:
            search["obstacles"] = done.solved.obstacles
            leaves = jax.tree.leaves(done.solved._replace(obstacles={}), is_leaf=lambda leaf: leaf is None)
            arrays |= {name: a for name, a in zip(jax.tree.leaves(_NAMES), leaves, strict=True) if a is not None}
        try:
            files.write(self._path(index), done.packed.header | {"search": search}, arrays)
        except OSError as error:
            text = f"{error.strerror}. The checkpoint's other chunks are whole, and a rerun continues from them"
            raise OSError(error.errno, text, error.filename) from error

    def refusal(self, part: str) -> FileError:
        words = identity.PARTS[part]
        return FileError(f"The checkpoint {self._folder} was made with {words}. Delete it, or name another folder.")
