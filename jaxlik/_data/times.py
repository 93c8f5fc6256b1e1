"""A column that orders rows (numbers, dates, ISO text or ordered categories), its time zone and its regular steps."""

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
_MONTHS = {"M": 1, "MS": 1, "ME": 1, "mo": 1, "Q": 3, "QS": 3, "QE": 3, "q": 3, "Y": 12, "YS": 12, "YE": 12, "y": 12}
_DAY = 86_400_000_000
_SECONDS = {"W": 604_800, "w": 604_800, "D": 86_400, "d": 86_400, "h": 3600, "H": 3600, "min": 60, "s": 1, "ms": 1e-3}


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


class Period(NamedTuple):
    unit: str  # "number", "months", "weekdays" or "microseconds"
    size: float
    zone: str | None = None
    is_local: bool = False  # its steps are those of the zone's clock, whose days are not all 24 hours long

    @staticmethod
    def of(every: object, times: NDArray) -> "Period":
        period, dated = None, times.dtype.kind == "M"
        if isinstance(every, datetime.timedelta | np.timedelta64):
            period = Period("microseconds", np.timedelta64(every) / np.timedelta64(1, "us"))
        elif isinstance(every, int | float | np.number):
            period = Period("number", float(every))
        elif parts := re.fullmatch(r"(\d*)([A-Za-z]+)", str(every)):
            count, name = int(parts[1] or 1), parts[2]
            if name in _SECONDS:
                period = Period("microseconds", count * (_SECONDS[name] * 1e6))
            elif name in _MONTHS or name == "B":
                period = Period("weekdays" if name == "B" else "months", count * _MONTHS.get(name, 1))
        if period is None or not period.size > 0 or (period.unit == "number") == dated:
            wanted = "'h', 'D', 'B', 'W', 'M', 'Q', 'Y', '15min' or a timedelta" if dated else "a number above 0"
            raise DataError(f"every={every!r} does not suit an order= column of {times.dtype}. Use {wanted}.")
        return period

    @staticmethod
    def found_in(times: NDArray, follows: NDArray) -> "Period | None":
        """The one step between each row and the next, where `follows` says that both are of one series."""
        units = ("months", "microseconds", "weekdays") if times.dtype.kind == "M" else ("number",)
        for unit in units if follows.any() and times.dtype.kind in "Miuf" else ():
            steps = Period(unit, 1).steps(times)[follows]
            calendar_like = unit != "months" or np.diff(times)[follows].min() >= np.timedelta64(27, "D")
            if calendar_like and steps[0] > 0 and np.allclose(steps, steps[0], 1e-9, 0):
                return Period(unit, float(steps[0]))
        return None

    @property
    def spans_days(self) -> bool:
        return self.unit in ("months", "weekdays") or (self.unit == "microseconds" and self.size % _DAY == 0)

    def steps(self, times: NDArray) -> NDArray:
        """The number of periods from each row to the next."""
        return self.between(times[:-1], times[1:])

    def between(self, earlier: NDArray, later: NDArray) -> NDArray:
        if self.unit == "number":
            return (later - earlier) / self.size
        unit = {"weekdays": "D", "months": "M", "microseconds": "us"}[self.unit]
        earlier, later = earlier.astype(f"datetime64[{unit}]"), later.astype(f"datetime64[{unit}]")
        if self.unit == "weekdays":
            on_weekdays = np.is_busday(later) & np.is_busday(earlier)
            return np.where(on_weekdays, np.busday_count(earlier, later), np.nan) / self.size
        return (later - earlier).astype(float) / self.size

    def in_utc(self, times: NDArray) -> NDArray:
        """The instants in UTC of times on the clock by which the steps are counted."""
        return in_utc(times, self.zone) if self.zone and self.is_local else times

    def after(self, times: NDArray, steps: NDArray) -> NDArray:
        if self.unit == "number":
            later = times + steps * self.size
            return later.astype(times.dtype) if self.size % 1 == 0 else later
        counts, times = np.round(steps * self.size).astype(int), times.astype("datetime64[us]")
        if self.unit == "microseconds":
            return times + counts.astype("timedelta64[us]")
        days, months = times.astype("datetime64[D]"), times.astype("datetime64[M]")
        if self.unit == "weekdays":
            return np.busday_offset(days, counts) + (times - days)
        day, month = np.timedelta64(1, "D"), np.timedelta64(1, "M")
        ends = (months + (counts + 1) * month).astype("datetime64[D]") - day
        same_day = (months + counts * month).astype("datetime64[D]") + (days - months)
        return np.where(days + day == months + month, ends, np.minimum(same_day, ends)) + (times - days)
