"""What the result of a time-series model remembers beyond its likelihood."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik._data.times import Period
from jaxlik._errors import InputError
from jaxlik._inference.posterior import neighbours
from jaxlik._inference.resampling import Draw
from jaxlik._params.space import labels
from jaxlik._results.stored import end_to_end
from jaxlik._results.view import Description, View
from jaxlik._series import recursion
from jaxlik._series.forecasts import Nearby, Origin
from jaxlik._series.recursion import Recursion
from jaxlik._status import LAST_CONVERGED, Status

_NEARBY = ("neighbours", "neighbour_states", "open_axes", "scale_df")  # in a file, the fields of `Nearby`
_EXACT = 1e-7  # errors that are so small a share of the values are rounding


@dataclasses.dataclass(frozen=True, eq=False)
class SeriesDescription(Description):
    model: Recursion | str  # only its name, in a loaded result that had functions of the user's
    period: Period | None
    time: str
    last_times: NDArray | None
    stored: Origin | None = None
    discrete: bool = False
    response: str = "y"  # the name of its column

    kind = "series"

    @property
    def recursion(self) -> Recursion:
        if isinstance(self.model, str):
            remedy = "Refit it to forecast; or, for a Recursion of your own, import it before loading."
            raise InputError(f"This {self.model} has functions of your own, which are not saved. {remedy}")
        return self.model

    def take(self, series: NDArray) -> "SeriesDescription":
        return self if self.last_times is None else dataclasses.replace(self, last_times=self.last_times[series])

    def title(self) -> list[str]:
        return [str(self.model)]

    @property
    def measure(self) -> str:
        support = None if isinstance(self.model, str) else self.model.support()
        return "discrete" if self.discrete or (support and support.discrete) else "continuous"

    def limits_beyond(self, null: View, alternative: View) -> int | None:
        small = null.description.model if isinstance(null.description, SeriesDescription) else ""
        if isinstance(small, str) or type(small) is not type(self.model):
            return None
        is_absent = (null.column("limit")[0] == 0) & (null.column("se")[0] == 0)
        return self.recursion.limits_beyond(small, set(itertools.compress(labels(null._record.shapes), is_absent)))

    def simulator(self, view: View) -> Draw:
        def draw(series: int, replicates: int, random: np.random.Generator) -> NDArray:
            one = view.one(int(series))
            return recursion.simulated(self.recursion, one.batch, one.maxima.point[0], replicates, random)

        return draw

    def origin(self, view: View, plug_in: bool = False, exact: bool = False) -> Origin:
        """With `exact`, a series that the model fits without error has one too, though it has no maximum."""
        if self.recursion and self.stored:
            return self.stored._replace(nearby=None if plug_in else self.stored.nearby).take(view.series)
        parts = [self._origin(part, plug_in, exact) for part in view.parts()]
        points, states, nearby = jax.tree.map(lambda *pieces: end_to_end(pieces), *(part[:3] for part in parts))
        return Origin(points, states, nearby, parts[0].row_shape)

    def _origin(self, view: View, plug_in: bool, exact: bool) -> Origin:
        live, series = view._record.live("A forecast"), view.series
        (places, peak), space = live.peak(series), live.engine.space
        points = self.exact_points(view) if exact else np.full((len(series), space.size), np.nan)
        points[places], nearby = peak.maxima.point, None
        engine = recursion.engine_of(recursion.final_state, self.recursion, live.engine.batch)

        def final_states(members: NDArray, points: NDArray) -> NDArray:
            return engine.outputs(members, points) if len(members) else np.zeros((0, 1, 1))

        if not plug_in:
            around, is_open, df = neighbours(peak, live.uncertainty, self.recursion.dynamics(space))
            moved = final_states(np.repeat(peak.series, around.shape[1]), around.reshape(-1, space.size))
            moved = self.recursion.moving_rows(moved.reshape(*around.shape[:2], *moved.shape[1:]))
            fields = around, moved, is_open, np.column_stack([df, peak.task.nobs / df])
            nearby = Nearby(*(_among(len(series), places, field) for field in fields))
        known = np.flatnonzero(~np.isnan(points[:, 0]))
        states = _among(len(series), known, final_states(series[known], points[known]))
        return Origin(points, states, nearby, live.engine.batch.columns[0].values.shape[1:])

    def exact_points(self, view: View) -> NDArray:
        """Where a fit without a maximum reproduces its series, the point that does so. The others have NaN."""
        live, series = view._record.live("A search"), view.series
        status, definition = live.maxima.status[series], recursion.model_of(self.recursion)._definition
        points = np.full((len(series), live.engine.space.size), np.nan)
        if len(places := np.flatnonzero((status > LAST_CONVERGED) & (status <= Status.UNBOUNDED))):
            members, batch = series[places], live.engine.batch.take(series[places])
            # A constant series is set aside before the search, and its start fits it.
            assert definition.start
            starts, space = definition.start.points(live.engine, members), live.engine.space
            starts = np.where(np.isnan(starts) | space.one_sided & (starts == space.anchor), space.start, starts)
            y = batch["y"]
            sizes = batch.sums(np.nan_to_num(abs(y)).reshape(len(y), -1).max(axis=1)) / batch.lengths
            for candidates in (live.maxima.point[members], starts):
                means = recursion.rows_of(recursion.moments, self.recursion, batch, candidates)
                errors = abs(y - means.values[..., 0]).reshape(len(y), -1).max(axis=1)
                is_exact = batch.sums(errors > _EXACT * sizes.repeat(batch.lengths)) == 0
                is_exact &= batch.sums(errors == errors) > 0
                points[places[is_exact]] = candidates[is_exact]
        return points

    def saved(self, view: View) -> tuple[dict[str, Any], dict[str, NDArray]]:
        model, fields = self.model, None if isinstance(self.model, str) else self.model.saved()
        header = {"series": getattr(model, "kind", "unknown"), "title": str(model), "fields": fields, "time": self.time}
        header |= {"period": self.period and tuple(self.period), "discrete": self.measure == "discrete"}
        arrays = {} if self.last_times is None else {"last_times": self.last_times[view.series]}
        if fields is not None:
            arrays["points"], arrays["states"], nearby, header["row_shape"] = self.origin(view)
            arrays |= dict(zip(_NEARBY, nearby or (), strict=False))
        return header, arrays

    @classmethod
    def loaded(cls, fields: Any, arrays: Mapping[str, NDArray], context: Mapping[str, Any]) -> "SeriesDescription":
        model, stored, period = fields["title"], None, fields["period"] and Period(*fields["period"])
        if fields["fields"] is not None and fields["series"] in Recursion.kinds:
            model = Recursion.kinds[fields["series"]].loaded(fields["fields"])
            nearby = Nearby(*(arrays[name] for name in _NEARBY)) if _NEARBY[0] in arrays else None
            stored = Origin(arrays["points"], arrays["states"], nearby, fields["row_shape"])
        last_times = arrays.get("last_times") if period else None
        return cls(model, period, fields["time"], last_times, stored, fields["discrete"])


def _among(count: int, places: NDArray, values: NDArray) -> NDArray:
    """The values at their places, with NaN at the others."""
    whole = np.full((count, *values.shape[1:]), np.nan)
    whole[places] = values
    return whole
