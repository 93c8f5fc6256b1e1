"""What the result of a time-series model remembers beyond its likelihood."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._builtin import response
from jaxlik._data.periods import Period
from jaxlik._errors import InputError
from jaxlik._inference.resampling import Draw
from jaxlik._results.boundary import IRREGULAR
from jaxlik._results.live import LiveRecord
from jaxlik._results.record import Record
from jaxlik._results.stored import Packed, StoredRecord, end_to_end
from jaxlik._series import recursion, running
from jaxlik._series.arima import Arima
from jaxlik._series.ets import Ets
from jaxlik._series.garch import Garch
from jaxlik._series.hmm import Hmm
from jaxlik._series.recursion import Recursion
from jaxlik._series.state_space import StateSpace
from jaxlik.families import Family

_KINDS: dict[str, Any] = {kind.kind: kind for kind in (Arima, Ets, Garch, Hmm)}


class Origin(NamedTuple):
    """Where forecasts start, for each of some series. One without a fit has NaN."""

    points: NDArray
    states: NDArray
    row_shape: tuple[int, ...]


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

    def limits_beyond(self, null: Any) -> int | None:
        """More hidden states, or a trend or season of their own, have parameters without meaning under the null."""
        small = getattr(null, "recursion", None)
        if isinstance(self.recursion, Hmm) and self.recursion.states > getattr(small, "states", 1):
            return IRREGULAR
        if isinstance(self.recursion, Ets) and isinstance(small, Ets):
            return IRREGULAR if (self.recursion.trend, self.recursion.season) != (small.trend, small.season) else None
        return 0 if isinstance(self.recursion, Arima) and isinstance(small, Arima) else None

    def simulator(self, record: LiveRecord) -> Draw:
        def draw(series: int, replicates: int, random: np.random.Generator) -> NDArray:
            batch = record.engine.batch.take(np.array([series]))
            return running.simulated(self.recursion, batch, record.findings.outcome.point[series], replicates, random)

        return draw

    def origin(self, record: Record, series: NDArray) -> Origin:
        if not isinstance(self.recursion, Recursion):
            raise InputError(
                f"This {self.recursion} has functions of your own, which are not saved. Refit it to forecast."
            )
        if self.stored:
            return Origin(self.stored.points[series], self.stored.states[series], self.stored.row_shape)
        parts = [self._origin(*part) for part in record.live_parts("A forecast", series)]
        points, states, row_shapes = zip(*parts, strict=True)
        return Origin(np.concatenate(points), end_to_end(states), row_shapes[0])

    def _origin(self, live: LiveRecord, series: NDArray) -> Origin:
        (places, peak), points = live.peak(series), np.full((len(series), live.engine.space.size), np.nan)
        points[places], states = peak.findings.outcome.point, np.zeros((0, 1, 1))
        if len(places):
            engine = running.engine_of(recursion.final_state, self.recursion, live.engine.batch)
            states = engine.outputs(peak.series, engine.likelihood, points[places])
        whole = np.full((len(series), *states.shape[1:]), np.nan)
        whole[places] = states
        return Origin(points, whole, live.engine.batch.columns[0].values.shape[1:])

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
            arrays["points"], arrays["states"], header["row_shape"] = self.origin(record, series)
        return header, arrays


def restored(contents: Packed) -> StoredRecord:
    header, arrays = contents.header["model"], contents.arrays
    model, fields, stored = header["title"], header["fields"], None
    if fields is not None:
        fields = {name: response.named(value) if name == "family" else value for name, value in fields.items()}
        model = _KINDS.get(header["series"], StateSpace.ready_made)(**fields)
        stored = Origin(arrays["points"], arrays["states"], header["row_shape"])
    period = header["period"] and Period(*header["period"])
    about = SeriesAbout(model, period, header["time"], arrays.get("last_times"), stored, header["discrete"])
    return StoredRecord(*contents, about)
