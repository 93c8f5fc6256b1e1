"""A column that orders rows: numbers, dates, ISO text or ordered categories, with its time zone."""

import datetime
import re
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.categories import as_pandas
from jaxlik._data.keys import ranks_of_repeated, values_of
from jaxlik._data.numbers import Vector, wrapped
from jaxlik._errors import DataError

if TYPE_CHECKING:
    import pandas as pd

_ISO = re.compile(r"\d{4}(-\d\d|(-\d\d-|/\d\d/)\d\d([T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)? ?(Z|[+-]\d\d(:?\d\d)?)?)?)?")


class Times(NamedTuple):
    values: NDArray  # with a zone, these are the instants in UTC
    zone: str | None = None

    @staticmethod
    def of(column: Vector, name: str) -> "Times":
        """The times in a column that has no missing value."""
        series = wrapped(column)
        if series is not None and (zone := getattr(series.dtype, "time_zone", None)):
            return Times(series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy(), zone)
        is_categorical = series is not None and not (series.dtype.is_numeric() or series.dtype.is_temporal())
        if not is_categorical and (values := values_of(column)).dtype.kind not in "OUST":
            widest = {"i": int, "u": int, "f": float}.get(values.dtype.kind, values.dtype)
            return Times(values.astype(widest, copy=False))
        return _of_objects(as_pandas(column, name), name)

    def on_local_clock(self) -> NDArray:
        import pandas as pd

        return pd.DatetimeIndex(self.values, tz="UTC").tz_convert(self.zone).tz_localize(None).to_numpy()


def in_utc(local: NDArray, zone: str) -> NDArray:
    """A time that the clocks skip becomes the next that exists, and one that they repeat is the first."""
    import pandas as pd

    aware = pd.DatetimeIndex(local).tz_localize(zone, ambiguous=np.ones(len(local), bool), nonexistent="shift_forward")
    return aware.tz_convert(None).to_numpy()


def _of_objects(column: "pd.Series", name: str) -> Times:
    """The times in a column of text, categories or objects. Each distinct value is read once."""
    import pandas as pd

    codes, distinct = pd.factorize(column)
    items = np.asarray(distinct, object).tolist()
    is_text = any(isinstance(item, str) for item in items)
    if getattr(column.dtype, "ordered", False) and is_text and not all(map(_is_iso, items)):
        return Times(column.cat.codes.to_numpy().astype(int))
    if is_text:
        items = [_parsed(item, name) for item in items]
    items = [item.to_timestamp() if isinstance(item, pd.Period) else item for item in items]
    if items and all(isinstance(item, datetime.date) for item in items):
        zones = {getattr(item, "tzinfo", None) for item in items}
        if None in zones and len(zones) > 1:
            raise DataError(f"The order= column {name!r} has times with a time zone and without. Give all of them one.")
        instants = pd.to_datetime(items, utc=True).as_unit("us").tz_localize(None).to_numpy()
        return Times(instants[codes], None if None in zones else str(zones.pop()) if len(zones) == 1 else "UTC")
    values = pd.Series(items).to_numpy()
    return Times((ranks_of_repeated(values) if values.dtype == object else values)[codes])


def _is_iso(text: object) -> TypeGuard[str]:
    return isinstance(text, str) and bool(_ISO.fullmatch(text.strip()))


def _parsed(text: object, name: str) -> datetime.datetime:
    """Only a leading year of four digits says which number is the day, so no other form is read."""
    try:
        if _is_iso(text):
            given = text.strip().replace("/", "-")
            return datetime.datetime.fromisoformat(given + "0000-01-01"[len(given) :])
    except ValueError:
        pass
    raise DataError(
        f"The order= column {name!r} holds text whose order is unclear, such as {text!r}. Convert it to dates, as "
        "with pandas.to_datetime(column, format=...), or to numbers, or write it as in 2024-01-31."
    )
