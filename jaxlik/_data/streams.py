"""Data that need not fit in memory: a Parquet data set or any iterator of tables, cut into pieces of whole series."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.alignment import check_aligned
from jaxlik._data.batch import starts_of
from jaxlik._data.categories import as_pandas
from jaxlik._data.keys import complete, listed, run_starts, values_of
from jaxlik._data.numbers import Frame, is_partitioned, wrapped
from jaxlik._data.parquet import Selection, is_parquet, read_parquet
from jaxlik._data.tables import Table, is_table
from jaxlik._errors import DataError

MOST_ROWS, _FEWEST_ROWS = 2**21, 2**14  # of a piece, unless its series are longer
_MOST_HELD_ROWS = 2**26


def is_stream(source: object, has_keys: bool) -> bool:
    """Whether the data come in pieces. Without keys, a list of tables is instead one series for each."""
    if isinstance(source, list | tuple):
        return has_keys and bool(source) and is_table(source[0])
    return isinstance(source, Iterator) or is_parquet(source) or is_partitioned(source)


def tables_of(source: Any, select: Selection) -> Iterator[Frame]:
    """The source's tables as narwhals frames, with the selected columns."""
    import narwhals

    for table in read_parquet(source, select) if is_parquet(source) else source:
        if not is_table(table):
            raise DataError(f"Each piece of the data must be a table, but one is a {type(table).__name__}.")
        if isinstance(table, Mapping):
            check_aligned({"the table": table})
            columns = {name: as_pandas(table[name], name) for name in select(list(table))}
            yield narwhals.from_dict(columns, backend="pandas")
        else:
            yield (frame := wrapped(table))[:, select(frame.columns)]


class Piece(NamedTuple):
    """Some rows, in runs of equal keys."""

    frame: Frame
    lengths: NDArray
    hashes: NDArray

    @staticmethod
    def of(frame: Frame, by: list[str]) -> "Piece":
        table = Table(frame)
        keys = [complete(table.column(name, "by="), f"The by= column {name!r}") for name in by]
        runs, hashes = run_starts(keys), np.zeros((), np.uint64)
        for key in keys:
            hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + _hashes(values_of(key[runs]))
        return Piece(frame, np.diff(runs, append=len(frame)), np.asarray(hashes))

    def take(self, runs: NDArray) -> "Piece":
        """The runs that a mask selects."""
        places, starts = np.flatnonzero(runs), np.r_[0, np.cumsum(self.lengths)]
        first, end = (places[0], places[-1] + 1) if len(places) else (0, 0)
        together = end - first == len(places)
        rows = slice(int(starts[first]), int(starts[end])) if together else np.flatnonzero(runs.repeat(self.lengths))
        return Piece(self.frame[rows], self.lengths[runs], self.hashes[runs])

    def key(self, run: int, by: list[str]) -> str:
        return ", ".join(f"{name}={listed(self.frame[:, name], starts_of(self.lengths)[[run]])[0]!r}" for name in by)


def _hashes(keys: NDArray) -> NDArray:
    """A key's hash does not depend on the type that one piece happens to give it."""
    import pandas as pd

    if keys.dtype == object and len(keys) and not isinstance(keys[0], str):
        keys = pd.Series(keys).infer_objects().to_numpy()
    if keys.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            keys = np.where(keys % 1 == 0, keys.astype(np.int64), keys.astype(float).view(np.int64))
    kind = keys.dtype.kind
    keys = keys.astype(np.int64 if kind in "biu" else f"{kind}8[us]" if kind in "mM" else object)
    return pd.util.hash_array(keys, categorize=False)


def stacked(frames: list[Frame]) -> Frame:
    """The frames as one. A column may be whole numbers in one piece and have fractions in the next."""
    import narwhals

    if len(frames) == 1:
        return frames[0]
    try:
        schemas, wide = [frame.schema for frame in frames], {}
        for name in schemas[0]:
            types = {schema[name] for schema in schemas}
            if len(types) > 1 and all(one.is_numeric() for one in types):
                wide[name] = narwhals.Int64 if all(one.is_integer() for one in types) else narwhals.Float64
        columns = [narwhals.col(name).cast(wide[name]) if name in wide else narwhals.col(name) for name in schemas[0]]
        return narwhals.concat([frame.select(columns) if wide else frame[:, list(schemas[0])] for frame in frames])
    except Exception as error:  # each library has its own
        raise DataError(f"The pieces of the data must have the same columns and types. {error}") from error


class _Seen:
    """The hashes of all keys so far: 8 bytes for each, in a few sorted arrays of doubling sizes."""

    def __init__(self) -> None:
        self._levels: list[NDArray] = []

    def add(self, hashes: NDArray) -> NDArray:
        """Add the hashes, and return those that were there already."""
        new = np.unique(hashes)
        known = [new[level.take(np.searchsorted(level, new), mode="clip") == new] for level in self._levels]
        while self._levels and len(self._levels[-1]) <= len(new):
            new = np.concatenate([self._levels.pop(), new])
            new.sort(kind="stable")
        self._levels.append(new)
        return np.concatenate([new[:0], *known])


def whole_series(frames: Iterable[Frame], by: list[str], start_small: bool) -> Iterator[Frame]:
    """Frames that no series spans. A series is joined across pieces that follow each other.

    With `start_small` the first are small, so that a short run has several.
    """
    sizes = (min(_FEWEST_ROWS << i // 2, MOST_ROWS) if start_small else MOST_ROWS for i in itertools.count())
    size, seen = next(sizes), _Seen()
    for piece in _without_shared_series(_with_one_kind_of_key(frames, by), by, lambda: size):  # noqa: B023
        for known in seen.add(piece.hashes)[:1]:
            run = int(np.argmax(piece.hashes == known))
            raise DataError(
                f"The series {piece.key(run, by)} comes up again after other pieces, so "
                f"its earlier fit had only some of its rows. Sort or partition the data by {by}, and run again."
            )
        contiguous = len(np.unique(piece.hashes)) == len(piece.hashes)
        ends, first, rows = np.cumsum(piece.lengths), 0, len(piece.frame)
        while first < rows:
            is_large = contiguous and rows - first > 1.5 * size
            end = int(ends[np.searchsorted(ends, first + size)]) if is_large else rows
            yield piece.frame[first:end]
            first, size = end, next(sizes)


def _with_one_kind_of_key(frames: Iterable[Frame], by: list[str]) -> Iterator[Frame]:
    """The text "7" in one piece and the number 7 in another would pass for two series."""
    kinds: dict[str, bool] = {}
    for frame in filter(len, frames):
        for name in by:
            is_text = isinstance(Table(frame).column(name, "by=")[0], str)
            if kinds.setdefault(name, is_text) != is_text:
                raise DataError(f"The by= column {name!r} holds text in some pieces only. Give it one type.")
        yield frame


def _without_shared_series(frames: Iterator[Frame], by: list[str], size: Callable[[], int]) -> Iterator[Piece]:
    """One piece is held back, and hands on to the next the rows of the series that go on there."""
    held: Piece | None = None
    carried = 0
    while waiting := _at_least(rows := max(size(), carried), frames):  # so that carrying them stays linear
        piece = Piece.of(stacked(waiting), by)
        if held is not None:
            is_remnant = 2 * len(piece.frame) < rows  # alone, it might lack one of a formula's levels
            goes_on = np.isin(held.hashes, piece.hashes) | is_remnant
            if not goes_on.all():
                yield held.take(~goes_on)
            if (carried := held.lengths[goes_on].sum()) > _MOST_HELD_ROWS and not is_remnant:
                raise DataError(f"Over {_MOST_HELD_ROWS:,} rows belong to unfinished series. Sort the data by {by}.")
            piece = _joined(held.take(goes_on), piece) if carried else piece
        held = piece
    if held is not None:
        yield held


def _at_least(rows: int, frames: Iterator[Frame]) -> list[Frame]:
    taken = []
    while rows > 0 and (frame := next(frames, None)) is not None:
        taken.append(frame)
        rows -= len(frame)
    return taken


def _joined(first: Piece, second: Piece) -> Piece:
    lengths, hashes = np.r_[first.lengths, second.lengths], np.r_[first.hashes, second.hashes]
    runs = np.flatnonzero(np.r_[True, hashes[1:] != hashes[:-1]])
    return Piece(stacked([first.frame, second.frame]), np.add.reduceat(lengths, runs), hashes[runs])
