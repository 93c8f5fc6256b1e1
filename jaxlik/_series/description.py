"""What the result of a time-series model remembers beyond its likelihood."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik._data.periods import Period
from jaxlik._errors import InputError
from jaxlik._inference.posterior import neighbours
from jaxlik._inference.resampling import Draw
from jaxlik._params.space import labels
from jaxlik._results.live import LiveRecord
from jaxlik._results.record import Record
from jaxlik._results.stored import Packed, StoredRecord, end_to_end
from jaxlik._series import recursion, running
from jaxlik._series.forecasts import Nearby, Origin
from jaxlik._series.recursion import Recursion
from jaxlik._status import LAST_CONVERGED, Status
from jaxlik.families import Family
from jaxlik.models import response
from jaxlik.models.series.arima import Arima
from jaxlik.models.series.ets import Ets
from jaxlik.models.series.garch import Garch
from jaxlik.models.series.hmm import Hmm
from jaxlik.models.series.state_space import StateSpace

_NEARBY = ("neighbours", "neighbour_states", "open_axes", "scale_df")  # in a file, the fields of `Nearby`
_EXACT = 1e-7  # errors that are so small a share of the values are rounding
_KINDS: dict[str, Any] = {kind.kind: kind for kind in (Arima, Ets, Garch, Hmm)}


class SeriesAbout(NamedTuple):
    recursion: Any  # a `Recursion`; in a loaded result that had functions of the user's, only its name
    period: Period | None
    time: str
    last_times: NDArray | None
    stored: Origin | None = None
    discrete: bool = False
    response: str = "y"  # the name of its column

    def take(self, series: NDArray) -> "SeriesAbout":
        return self if self.last_times is None else self._replace(last_times=self.last_times[series])

    def form(self) -> None:
        """The data decide nothing about the model."""

    def description(self) -> list[str]:
        return [str(self.recursion)]

    @property
    def measure(self) -> str:
        support = self.recursion.support() if isinstance(self.recursion, Recursion) else None
        return "discrete" if self.discrete or (support and support.discrete) else "continuous"

    def limits_beyond(self, null: Record, series: int, parts: Any) -> int | None:
        """As `About.limits_beyond`."""
        small, (values, errors) = null.about.recursion, (null.columns[name][series] for name in ("limit", "se"))
        if not isinstance(small, Recursion) or not isinstance(self.recursion, Recursion):
            return None
        absent = {name for name, value, se in zip(labels(null.shapes), values, errors, strict=True) if value == se == 0}
        return self.recursion.limits_beyond(small, absent) if type(small) is type(self.recursion) else None

    def simulator(self, record: LiveRecord) -> Draw:
        def draw(series: int, replicates: int, random: np.random.Generator) -> NDArray:
            batch = record.engine.batch.take(np.array([series]))
            return running.simulated(self.recursion, batch, record.findings.outcome.point[series], replicates, random)

        return draw

    def origin(self, record: Record, series: NDArray, plug_in: bool = False, exact: bool = False) -> Origin:
        """With `exact`, a series that the model fits without error has one too, though it has no maximum."""
        if not isinstance(self.recursion, Recursion):
            raise InputError(
                f"This {self.recursion} has functions of your own, which are not saved. Refit it to forecast."
            )
        if self.stored:
            return self.stored._replace(nearby=None if plug_in else self.stored.nearby).take(series)
        parts = [self._origin(*part, plug_in, exact) for part in record.live_parts("A forecast", series)]
        points, states, nearby = jax.tree.map(lambda *pieces: end_to_end(pieces), *(part[:3] for part in parts))
        return Origin(points, states, nearby, parts[0].row_shape)

    def _origin(self, live: LiveRecord, series: NDArray, plug_in: bool, exact: bool) -> Origin:
        (places, peak), space = live.peak(series), live.engine.space
        points = self.exact_points(live, series) if exact else np.full((len(series), space.size), np.nan)
        points[places], nearby = peak.findings.outcome.point, None
        engine = running.engine_of(recursion.final_state, self.recursion, live.engine.batch)

        def final_states(members: NDArray, points: NDArray) -> NDArray:
            return engine.outputs(members, engine.likelihood, points) if len(members) else np.zeros((0, 1, 1))

        if not plug_in:
            around, is_open, df = neighbours(peak, live.uncertainty, self.recursion.dynamics(space))
            moved = final_states(np.repeat(peak.series, around.shape[1]), around.reshape(-1, space.size))
            moved = self.recursion.moving_rows(moved.reshape(*around.shape[:2], *moved.shape[1:]))
            fields = around, moved, is_open, np.column_stack([df, peak.task.nobs / df])
            nearby = Nearby(*(_among(len(series), places, field) for field in fields))
        known = np.flatnonzero(~np.isnan(points[:, 0]))
        states = _among(len(series), known, final_states(series[known], points[known]))
        return Origin(points, states, nearby, live.engine.batch.columns[0].values.shape[1:])

    def exact_points(self, live: LiveRecord, series: NDArray) -> NDArray:
        """Where a fit without a maximum reproduces its series, the point that does so. The others have NaN."""
        status, definition = live.findings.outcome.status[series], recursion.model_of(self.recursion)._definition
        points = np.full((len(series), live.engine.space.size), np.nan)
        if len(places := np.flatnonzero((status > LAST_CONVERGED) & (status <= Status.UNBOUNDED))):
            members, batch = series[places], live.engine.batch.take(series[places])
            # A constant series is set aside before the search, and its start fits it.
            assert definition.start
            starts, space = live.engine.outputs(members, definition.start.traced), live.engine.space
            starts = np.where(np.isnan(starts) | space.one_sided & (starts == space.anchor), space.start, starts)
            for candidates in (live.findings.outcome.point[members], starts):
                y, means = (
                    batch.flat(batch.columns[0]),
                    running.rows_of(recursion.moments, self.recursion, batch, candidates),
                )
                errors = abs(y - means.values[..., 0]).reshape(len(y), -1).max(axis=1)
                sizes = np.repeat(
                    batch.sums(np.nan_to_num(abs(y)).reshape(len(y), -1).max(axis=1)) / batch.lengths, batch.lengths
                )
                is_exact = (batch.sums(errors > _EXACT * sizes) == 0) & (batch.sums(errors == errors) > 0)
                points[places[is_exact]] = candidates[is_exact]
        return points

    def saved(self, record: Record, series: NDArray) -> tuple[dict[str, Any], dict[str, NDArray]]:
        model, fields = self.recursion, None
        if isinstance(model, StateSpace):
            fields = {"name": model.name} if model.name else None
        elif isinstance(model, Recursion) and (
            "family" not in vars(model) or response.is_built_in(vars(model)["family"])
        ):
            values = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
            fields = {name: value.name if isinstance(value, Family) else value for name, value in values.items()}
        header = {"series": getattr(model, "kind", "unknown"), "title": str(model), "fields": fields, "time": self.time}
        header |= {"period": self.period and tuple(self.period), "discrete": self.measure == "discrete"}
        arrays = {} if self.last_times is None else {"last_times": self.last_times[series]}
        if fields is not None:
            arrays["points"], arrays["states"], nearby, header["row_shape"] = self.origin(record, series)
            arrays |= dict(zip(_NEARBY, nearby or (), strict=False))
        return header, arrays


def _among(count: int, places: NDArray, values: NDArray) -> NDArray:
    """The values at their places, with NaN at the others."""
    whole = np.full((count, *values.shape[1:]), np.nan)
    whole[places] = values
    return whole


def restored(contents: Packed) -> StoredRecord:
    header, arrays = contents.header["model"], contents.arrays
    model, fields, stored = header["title"], header["fields"], None
    if fields is not None:
        fields = {name: response.named(value) if name == "family" else value for name, value in fields.items()}
        model = _KINDS.get(header["series"], StateSpace.ready_made)(**fields)
        nearby = Nearby(*(arrays[name] for name in _NEARBY)) if _NEARBY[0] in arrays else None
        stored = Origin(arrays["points"], arrays["states"], nearby, header["row_shape"])
    period = header["period"] and Period(*header["period"])
    about = SeriesAbout(model, period, header["time"], arrays.get("last_times"), stored, header["discrete"])
    return StoredRecord(*contents, about)
