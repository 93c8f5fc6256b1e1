"""Rows are paired by position, which is not what pandas users mean if the same labels come in two orders."""

import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from jaxlik._data.numbers import Shared
from jaxlik._errors import DataError

if TYPE_CHECKING:
    import pandas as pd

type _NamedIndex = tuple[str, pd.Index]


def check_aligned(given: Mapping[str, object]) -> None:
    """Raise if two pandas objects order the same index differently. Dicts and lists of them are searched too."""
    found = [entry for name, value in given.items() for entry in _indices(name, value, None)]
    common = _distinct([index for series, index in found if series is None], [])
    own = sorted((entry for entry in found if entry[0] is not None), key=lambda entry: entry[0] or 0)
    for _, entries in itertools.groupby(own, lambda entry: entry[0]):
        _distinct([index for _, index in entries], list(common))


def _indices(name: str, value: object, series: int | None) -> Iterator[tuple[int | None, _NamedIndex]]:
    if isinstance(value, Shared):
        yield from _indices(name, value.value, series)
    elif isinstance(value, Mapping):
        for key, column in value.items():
            yield from _indices(f"the column {key!r}", column, series)
    elif isinstance(value, list | tuple) and value and hasattr(value[0], "iloc") and series is None:
        for position, part in enumerate(value):
            yield from _indices(f"{name}[{position}]", part, position)
    elif hasattr(value, "iloc") and hasattr(value, "index") and not hasattr(value, "to_delayed"):
        yield series, (name, value.index)


def _distinct(indices: list[_NamedIndex], known: list[_NamedIndex]) -> list[_NamedIndex]:
    for name, index in indices:
        rivals = [(first, other) for first, other in known if len(other) == len(index)]
        if any(index.equals(other) for _, other in rivals):
            continue
        for first, other in rivals:
            if index.nlevels == other.nlevels and index.isin(other).all() and other.isin(index).all():
                raise DataError(
                    f"{first[0].upper()}{first[1:]} and {name} have the same index in different orders. Align them, "
                    "as with .loc[table.index], or pass one table."
                )
        known.append((name, index))
    return known
