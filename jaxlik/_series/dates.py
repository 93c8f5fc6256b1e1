"""The times of a series where pandas keeps them in its index, and the rows of `future=` that belong to each step."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.keys import complete
from jaxlik._data.read import Arguments, Request
from jaxlik._data.tables import Table
from jaxlik._data.times import Period, Times, in_utc
from jaxlik._errors import DataError

TIME = "time"  # the name of times that have none
SERIES = "series"


def _time_level(value: Any) -> int | None:
    """The position of the one level of a pandas index that holds dates."""
    if not hasattr(value, "iloc"):
        return None
    import pandas as pd

    levels = getattr(value.index, "levels", [value.index])
    dated = [i for i, level in enumerate(levels) if isinstance(level, pd.DatetimeIndex | pd.PeriodIndex)]
    return dated[0] if len(dated) == 1 else None


def with_named_index(table: Any, name: str | None = None) -> tuple[Any, str | None]:
    """The table with a name for the dates in its index, and that name."""
    if (level := _time_level(table)) is None:
        return table, None
    names = list(table.index.names)
    names[level] = name or names[level] or TIME + "_" * (TIME in table.columns)
    return table.rename_axis(names), names[level]


def dated(request: Request, arguments: Arguments) -> Request:
    """Without `order=`, dates in a pandas index take its place. Series that have them become one table."""
    if request.order is not None or not request.data:
        return request
    if request.is_table:
        table, name = with_named_index(request.data[0])
        return request._replace(data=(table,), order=name)
    first = request.data[0]
    series = first if request.many and isinstance(first, list | tuple) else [first] * (not request.many)
    if not series or any(_time_level(one) != 0 or one.index.nlevels > 1 or not len(one) for one in series):
        return request
    batch = arguments.read(request._replace(every=None)).batch
    batch = batch.mapped(lambda c: c.as_rows() if c.shared and not c.along_rows and c.values.ndim > 1 else c)
    columns = {column.name: batch.flat(column) for column in batch.columns}
    times = series[0].index.append([one.index for one in series[1:]])
    name = times.name if isinstance(times.name, str) and times.name not in (*columns, SERIES) else TIME
    columns |= {name: times.to_series(index=range(len(times))), SERIES: np.repeat(np.arange(len(batch)), batch.lengths)}
    given = [option for option in ("weights", "cluster") if getattr(request, option) is not None]
    extras: dict[str, Any] = {option: f"{option}=" for option in given}
    return request._replace(data=(columns,), order=name, by=SERIES if request.many else None, **extras)


def future_times(table: Table, name: str, period: Period | None) -> NDArray | None:
    """The times in a table of regressors, if it has any, on the clock of the fitted ones."""
    if not table.has(name):
        return None
    times = Times.of(complete(table.column(name, "future="), f"The column {name!r} of future="), name)
    if period is None:
        return times.values
    if (times.values.dtype.kind == "M") == (period.unit == "number") or (times.zone and not period.zone):
        raise DataError(
            f"The column {name!r} of future= must be of the kind that was fitted, in its type and time zone."
        )
    if not period.zone or (period.is_local and not times.zone):
        return times.values
    instants = Times(times.values if times.zone else in_utc(times.values, period.zone), period.zone)
    return instants.on_local_clock() if period.is_local else instants.values
