"""A Parquet file, folder or data set as a stream of tables."""

import os
import re
import urllib.parse
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeGuard

from jaxlik._errors import DataError

if TYPE_CHECKING:
    from pyarrow import Table
    from pyarrow.dataset import Dataset, FileSystemDataset

_ROWS_READ_AT_ONCE = 2**17
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".xlsx", ".xls", ".json")

Selection = Callable[[list[str]], list[str]]  # from all columns to those that a call reads


def is_path(source: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


def is_parquet(source: object) -> bool:
    return is_path(source) or hasattr(source, "get_fragments")


def check_format(source: object) -> None:
    if is_path(source) and os.fspath(source).lower().endswith(_TEXT_SUFFIXES):
        raise DataError(
            f"{os.fspath(source)!r} cannot be read as Parquet, and jaxlik opens no other kind of file. Read a CSV "
            "file first, with pandas.read_csv(path), or pass pandas.read_csv(path, chunksize=1_000_000) if it is large."
        )


def read_parquet(source: "str | os.PathLike[str] | Dataset", select: Selection) -> Iterator["Table"]:
    import pyarrow as pa
    from pyarrow import dataset

    try:
        data = _opened(os.fspath(source)) if isinstance(source, str | os.PathLike) else source
        is_files = isinstance(getattr(data, "format", None), dataset.ParquetFileFormat)
        data, columns = _with_all_types(data, select) if is_files else (data, select(data.schema.names))
        options = {"batch_size": _ROWS_READ_AT_ONCE, "batch_readahead": 1, "fragment_readahead": 0}
        unbuffered = dataset.ParquetFragmentScanOptions(pre_buffer=False, use_buffered_stream=True, buffer_size=2**20)
        batches = data.to_batches(columns=columns, fragment_scan_options=unbuffered if is_files else None, **options)
        yield from (pa.Table.from_batches([batch]) for batch in batches)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise DataError(f"The data cannot be read as Parquet. {error}") from error


def _opened(path: str) -> "FileSystemDataset":
    """A partition key is a number only if all its values are written as numbers are, so "007" is not 7."""
    import pyarrow as pa
    from pyarrow import dataset

    found = dataset.dataset(path, format="parquet", partitioning="hive")
    texts = [pair for file in found.files for pair in re.findall(r"(?<![^/])([^/=]+)=([^/]*)(?=/)", file)]
    padded = {urllib.parse.unquote(key) for key, text in texts if not re.fullmatch(r"0|-?[1-9]\d*|__HIVE_\w+", text)}
    keys = found.partitioning.schema if texts and found.partitioning else pa.schema([])
    if any(key.name in padded and pa.types.is_integer(key.type) for key in keys):
        keys = pa.schema([key.with_type(pa.string()) if key.name in padded else key for key in keys])
        found = dataset.dataset(path, format="parquet", partitioning=dataset.partitioning(keys, flavor="hive"))
    files = sorted(found.get_fragments(), key=lambda file: _in_natural_order(file.path))
    return dataset.FileSystemDataset(files, found.schema, found.format, found.filesystem)


def _in_natural_order(path: str) -> list[str | tuple[int, str]]:
    """A sort key by which part 10 follows part 9."""
    return [(int(part), part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", path))]


def _with_all_types(source: "FileSystemDataset", select: Selection) -> tuple["FileSystemDataset", list[str]]:
    """Arrow takes the first file's columns and types for those of all, and fills what a file lacks with nulls."""
    import pyarrow as pa
    from pyarrow import dataset, parquet

    files = {path: parquet.read_schema(path, filesystem=source.filesystem) for path in source.files}
    stored = dict.fromkeys(name for schema in files.values() for name in schema.names)
    columns, unified = select(list(dict.fromkeys([*source.schema.names, *stored]))), source.schema
    for name in (name for name in columns if name in stored):
        for path in (path for path, schema in files.items() if name not in schema.names):
            raise DataError(f"The file {path} has no column {name!r}, though others do. It has {files[path].names}.")
        types = list(dict.fromkeys(schema.field(name).type for schema in files.values()))
        if len(types) > 1:
            types = [one.value_type if pa.types.is_dictionary(one) else one for one in types]
            widest = pa.unify_schemas([pa.schema([(name, one)]) for one in types], promote_options="permissive")
            unified = unified.set(unified.get_field_index(name), widest.field(0))
    if unified != source.schema:
        source = dataset.FileSystemDataset(list(source.get_fragments()), unified, source.format, source.filesystem)
    return source, columns
