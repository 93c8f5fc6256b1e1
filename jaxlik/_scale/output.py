"""Results as a Parquet data set, with one file for each chunk."""

import os
from typing import Any

from jaxlik._errors import FileError
from jaxlik._results import files
from jaxlik._scale.checkpoint import folder_at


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
            real = [self._weighted and field.name.rstrip("_") == "nobs" for field in table.schema]
            self._schema = pa.schema(
                [f.with_type(pa.float64()) if r else f for f, r in zip(table.schema, real, strict=True)]
            )
        words = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
        with files.atomic(self._folder / _name(index)) as file:
            parquet.write_table(table.cast(self._schema), file, use_dictionary=words)

    def dataset(self) -> Any:
        from pyarrow import dataset

        return dataset.dataset(self._folder, format="parquet")


def _name(index: int) -> str:
    return f"part-{index:07}.parquet"
