"""One argument, in whatever container, as float64 numbers."""

import dataclasses
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxlik._errors import DataError
from jaxlik._trace.buffers import is_traced

if TYPE_CHECKING:
    import narwhals

type Frame = narwhals.DataFrame
type Vector = narwhals.Series | np.ndarray  # one column of a table

# Results keep their data, and users go on to change theirs. But from this many bytes a copy costs more than a fit.
BORROWED_FROM = 2**24
_PLAIN = (np.ndarray, np.generic, jax.Array, list, tuple, dict, range, int, float, str, type(None))


@dataclasses.dataclass(frozen=True)
class Shared:
    value: Any


def shared(value: object) -> Shared:
    """Mark an array as common to all series, or as no column of rows in a single fit."""
    return value if isinstance(value, Shared) else Shared(value)


class Numbers(NamedTuple):
    values: Any  # float64
    dtype: np.dtype  # as the function sees them; JAX would compute narrower types in float32


def wrapped(value: object, collect: bool = True) -> Any:
    """The value as a narwhals frame or series, or None if it is neither."""
    if isinstance(value, (*_PLAIN, Shared)):
        return None
    import narwhals  # slow to import, and arrays do not need it

    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.api.extensions.ExtensionArray | pandas.Index):
        value = pandas.Series(value, copy=False)
    if type(value).__name__ == "RecordBatch":
        value = narwhals.from_arrow(value, backend="pyarrow")
    if not isinstance(value, narwhals.DataFrame | narwhals.Series):
        value = _decoded(value)
        value = narwhals.from_native(value, allow_series=True, pass_through=True)
    if isinstance(value, narwhals.LazyFrame):
        return value.collect() if collect else value
    if isinstance(value, narwhals.Series) and (decoded := _decoded(native := value.to_native())) is not native:
        return narwhals.from_native(decoded, series_only=True).alias(value.name)
    return value if isinstance(value, narwhals.DataFrame | narwhals.Series) else None


def _decoded(column: Any) -> Any:
    """An Arrow column without its compression, whose nulls would be lost. Ordered levels become a categorical."""
    if hasattr(column, "iloc") and hasattr(getattr(column, "dtype", None), "pyarrow_dtype"):
        arrow = column.array.__arrow_array__()
        return column if (decoded := _decoded(arrow)) is arrow else decoded
    if not type(column).__module__.startswith("pyarrow") or not hasattr(column, "null_count"):
        return column
    import pyarrow as pa
    from pyarrow import compute

    if pa.types.is_dictionary(column.type) and column.type.ordered:
        return column.to_pandas()
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    elif pa.types.is_run_end_encoded(column.type):
        column = compute.run_end_decode(column)
    elif pa.types.is_null(column.type) or pa.types.is_float16(column.type):
        column = column.cast(pa.float64())
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def as_array(column: Any) -> np.ndarray:
    """The column as an array. NumPy alone would turn a NaN in a list of text into the text "nan"."""
    if np.ma.is_masked(column):
        return np.where(column.mask, np.array(None), column)
    array = np.asarray(column)
    return np.array(column, object) if array.dtype.kind == "U" and isinstance(column, list | tuple) else array


def is_nested(value: Any) -> bool:
    """Whether the value holds several series."""
    is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
    if not is_sequence or not len(value) or isinstance(first := value[0], str | bytes):
        return False
    return hasattr(first, "__len__") and getattr(first, "ndim", 1) > 0


def is_partitioned(value: object) -> bool:
    """Whether the value is a Dask DataFrame, which is streamed without narwhals."""
    return hasattr(value, "to_delayed") and hasattr(value, "columns")


def is_frame(value: object) -> bool:
    return is_partitioned(value) or hasattr(wrapped(value, collect=False), "select")


def side_by_side(parts: list[Numbers]) -> Numbers:
    return Numbers(np.column_stack([part.values for part in parts]), np.result_type(*(part.dtype for part in parts)))


def numbers(value: object, name: str) -> Numbers:
    """The value as float64 numbers, in which nulls, `None` and masked entries are NaN."""
    if isinstance(value, jax.Array) and (is_traced(value) or _on_accelerator(value)):
        return Numbers(value.astype(float), _widest(value.dtype, name))
    if (column := wrapped(value)) is not None:
        if hasattr(column, "columns"):
            return side_by_side([numbers(part, f"{name}[{part.name!r}]") for part in column.iter_columns()])
        if column.dtype.is_numeric() or column.dtype.is_boolean():
            import narwhals

            kind = "bool" if column.dtype.is_boolean() else "int64" if column.dtype.is_integer() else "float64"
            if column.dtype != narwhals.Float64 and column.null_count():
                column = column.cast(narwhals.Float64)
            return Numbers(_from_array(np.asarray(column.to_numpy(), float), name).values, np.dtype(kind))
        value = column.to_numpy()
        if value.dtype == object and column.null_count():
            value = np.where(column.is_null().to_numpy(), np.array(None), value)
    try:
        array = np.asarray(value)
    except ValueError:
        raise DataError(f"The rows of {name} differ in length. For several series use fit_many.") from None
    values, dtype = (_from_objects if array.dtype.kind in "OUST" else _from_array)(array, name)
    if isinstance(value, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(value), np.nan, values)
    return Numbers(values, dtype)


def numpy_if_on_host[T](value: T) -> T | np.ndarray:
    """A JAX array on the host as a NumPy array, whose slices are no copies."""
    return np.asarray(value) if isinstance(value, jax.Array) and not _on_accelerator(value) else value


def _on_accelerator(array: jax.Array) -> bool:
    return next(iter(array.devices())).platform != "cpu"


def _widest(dtype: np.dtype, name: str) -> np.dtype:
    if dtype.kind in "mM":
        raise DataError(f"{name} holds dates or durations ({dtype}). Convert them to numbers, such as days.")
    if dtype.kind not in "biu" and not jax.dtypes.issubdtype(dtype, np.floating):
        raise DataError(f"{name} holds values of type {dtype}. Pass real numbers.")
    return np.dtype({"b": bool, "i": np.int64, "u": np.int64}.get(dtype.kind, float))


def _from_array(array: np.ndarray, name: str) -> Numbers:
    dtype = _widest(array.dtype, name)
    return Numbers(np.array(array, float, order="C", copy=None if array.nbytes >= BORROWED_FROM else True), dtype)


def _from_objects(array: np.ndarray, name: str) -> Numbers:
    if (pandas := sys.modules.get("pandas")) and array.dtype == object:
        array = np.where(pandas.isna(array), np.array(None), array)
    present = [item for item in array.ravel().tolist() if item is not None]
    for item in present:
        if isinstance(item, str | bytes):
            raise DataError(f"{name} holds text, such as {item!r}. Convert it to numbers first.")
        if not hasattr(item, "__float__") or np.ndim(item):
            raise DataError(f"{name} holds {item!r}, which is not a number. Convert it to numbers first.")
    dtype = np.array([item for item in present if item == item]).dtype
    return Numbers(array.astype(float), np.dtype(float) if dtype.kind == "O" else _widest(dtype, name))
