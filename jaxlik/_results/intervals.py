"""Profile and bootstrap results."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlik._errors import FitWarning, InputError, ModelError, check_count
from jaxlik._inference import resampling
from jaxlik._inference.delta import normal_quantile
from jaxlik._inference.jacobians import VectorFunction
from jaxlik._inference.profile import Profiles
from jaxlik._inference.refits import refit, restart
from jaxlik._inference.resampling import Draw
from jaxlik._params.space import Shapes, labels, unflatten
from jaxlik._results.view import View

BOOTSTRAP_DEFAULTS: dict[str, Any] = {"replicates": 1999, "seed": 0, "resample": None}
_MEMBERS_AT_ONCE = 2**15
_MOST_BOOTSTRAP_NUMBERS = 2**28
_BELOW_ZERO = 0.1  # standard errors


def ends_by_name(ends: NDArray, shapes: Shapes) -> dict[str, NDArray]:
    """The ends by name, from an array whose last axes are (parameters, 2)."""
    return {name: np.moveaxis(pair, 0, -1) for name, pair in unflatten(np.moveaxis(ends, -1, 0), shapes).items()}


def elements_named(shapes: Shapes, names: str | Iterable[str]) -> NDArray:
    """The places among the flat labels of some parameters or elements."""
    flat, found = [label.replace(" ", "") for label in labels(shapes)], list[int]()
    places = unflatten(np.arange(len(flat)), shapes)
    for name in [names] if isinstance(names, str) else names:
        if name not in shapes and str(name).replace(" ", "") not in flat:
            raise ModelError(f"There is no parameter {name!r}. Use one of {labels(shapes)[:50]}.")
        found += places[name].ravel().tolist() if name in shapes else [flat.index(name.replace(" ", ""))]
    return np.array(found, int)


class Profiler:
    """Profiles of the reported parameters, or of a function of them, in the series of a result."""

    def __init__(self, view: View, function: VectorFunction | None = None, wanted: NDArray | bool = True) -> None:
        """`wanted` marks the series to profile. The others get NaN."""
        self._view, self._live, self._function = view, view._record.live("A profile"), function
        if self._live.uncertainty.sampled or self._live.uncertainty.cluster is not None:
            raise InputError("A profile is not valid under sampling weights or clusters. Use method='bootstrap'.")
        columns = view._record.columns
        if np.any(np.isnan(columns["aic"]) & columns["converged"]):
            raise InputError("A fractional response has no likelihood to profile. Use method='bootstrap'.")
        chosen = np.flatnonzero(np.broadcast_to(wanted, len(view.series)))
        places, self._peak = self._live.peak(view.series[chosen])
        self._places = chosen[places]
        self._better = np.full((len(view.series), self._peak.space.size), np.nan)

    def _each(
        self, elements: NDArray, members_per_line: int, work: Callable[[Profiles, NDArray], NDArray], size: int
    ) -> NDArray:
        """What `work` gives, with shape (series, elements, size). `work` also gets the places of its series."""
        space, results = self._peak.space, np.full((len(self._better), len(elements), size), np.nan)
        coordinates = np.full(len(elements), -1) if self._function else space.coordinates_of_reported[elements]
        step = max(_MEMBERS_AT_ONCE // (members_per_line * max(len(elements), 1)), 1)
        for first in range(0, len(self._places), step):
            peak, places = self._peak[first : first + step], self._places[first : first + step]
            for chosen, function in ((coordinates >= 0, None), (coordinates < 0, self._function or space.reported)):
                if chosen.any():
                    quantities = (elements if function else coordinates)[chosen]
                    profiles = Profiles(peak, self._live.strategy, quantities, function)
                    results[np.ix_(places, chosen)] = work(profiles, places).reshape(len(places), -1, size)
                    self._better[places] = np.where(np.isnan(profiles.better), self._better[places], profiles.better)
        return results

    def intervals(self, elements: NDArray, z: NDArray) -> NDArray:
        """`z` is each series' signed root of the likelihood ratio at the ends."""
        ends = self._each(elements, 2, lambda profiles, places: profiles.intervals(z[places]), 2)
        ends[self.surpassed] = np.nan
        return ends

    @property
    def surpassed(self) -> NDArray:
        """The series in which a profile has risen above the fit."""
        return ~np.isnan(self._better[:, 0])

    def curve(self, element: int, values: NDArray) -> NDArray:
        count = values.shape[1]
        return self._each(np.array([element]), count, lambda profiles, at: profiles.curve(values[at]), count)[:, 0]

    def reaches_zero(self, elements: NDArray) -> NDArray:
        """Whether each quantity can be 0 or less, when it is pulled that way."""

        def pulled(profiles: Profiles, _: NDArray) -> NDArray:
            starts = restart(profiles.peak, profiles.peak.maxima)[profiles.owner]
            return profiles.at(np.arange(len(starts)), -_BELOW_ZERO * profiles.unit, starts)[1]

        return self._each(elements, 1, pulled, 1)[..., 0] <= 0

    def better_start(self, stacklevel: int = 4) -> dict[str, Any] | None:
        """If a profile rose above the fit: the higher maximum, after a warning. Other series keep their own."""
        members = np.flatnonzero(self.surpassed[self._places])
        if not len(members):
            return None
        found, series = refit(self._peak, members, self._better[self._places[members]]), self._view.series
        points = self._live.maxima.point[series]
        points[self._places[members]] = found.point
        start = {name: self._view.own(v) for name, v in self._peak.space.natural(points).items()}
        if self._view.is_batch:
            keys = self._view._record.labels.keys[series[self._places[members[:5]]]].tolist()
            text = f"in {len(members)} series, first {keys}. Refit with this warning's `start`, or with more starts="
        else:
            values = {name: np.asarray(value).tolist() for name, value in start.items()}
            text = f"at a log-likelihood of {found.loglik[0]:.4f}. Refit with start={values}"
        verdict = "The fit is not the highest maximum, so it has no interval."
        warning = FitWarning(f"{verdict} A profile found a higher one {text}.")
        warning.start = start
        warnings.warn(warning, stacklevel=stacklevel)
        return start


@dataclasses.dataclass(frozen=True)
class Profile:
    """The highest log-likelihood at each value of one parameter. For `Fits`, series come first."""

    name: str
    """The parameter."""
    values: NDArray
    """The values at which it was held."""
    loglik: NDArray
    """The maximum over the other parameters at each value."""
    interval: NDArray
    """The two ends of the profile interval."""
    better_start: dict[str, Any] | None
    """The parameters of a higher maximum than the fit's, if the profile found one."""


def profile(view: View, name: str, values: ArrayLike | None, level: float) -> Profile:
    elements, z, profiler = elements_named(view._record.shapes, name), view._profile_roots(level), Profiler(view)
    if len(elements) != 1:
        example = labels(view._record.shapes)[elements[0]]
        raise ModelError(f"A profile is of one number. Name an element, such as {example!r}.")
    interval = profiler.intervals(elements, z)[:, 0]
    if values is None:
        centre, se = (view.column(column)[:, elements[0]] for column in ("limit", "se"))
        values = _grid(centre, profiler.intervals(elements, 1.5 * z)[:, 0], interval, se)
    grid = np.array(np.broadcast_to(np.asarray(values, float), (len(interval), np.shape(np.atleast_1d(values))[-1])))
    loglik = profiler.curve(elements[0], grid)
    better = profiler.better_start()
    interval = profiler.intervals(elements, z)[:, 0] if better else interval
    return Profile(name, view.own(grid), view.own(loglik), view.own(interval), better)


def _grid(centre: NDArray, wide: NDArray, narrow: NDArray, se: NDArray) -> NDArray:
    """Values out to the wide interval. An infinite end gets ten times the reach of the other."""
    with np.errstate(all="ignore"):
        lower, upper = np.where(np.isfinite(wide), wide, narrow).T
        unit = np.where(se > 0, 3 * se, np.where(centre == 0, 1, abs(centre)))
        near = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper, centre - unit))
        reach = np.where(se > 0, 10 * abs(centre - near), 30 * np.maximum(abs(near), 1e-3 * unit.clip(max=1e3)))
        lower = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), near - reach, near))
        upper = np.where(np.isfinite(upper), upper, np.where(np.isfinite(narrow[:, 0]), lower + reach, centre + unit))
        middle = np.where((centre >= lower) & (centre <= upper), centre, lower + 0.1 * (upper - lower))
    return np.concatenate([np.linspace(lower, middle, 30, endpoint=False), np.linspace(middle, upper, 31)]).T


def percentiles(replicates: NDArray, level: float) -> NDArray:
    """Intervals over axis 1, with the two ends on a new last axis. Half of the replicates must have a value."""
    normal_quantile(level)
    ordered, counts = np.sort(np.moveaxis(replicates, 1, -1)), np.sum(~np.isnan(replicates), axis=1)[..., None]
    ranks = np.clip((counts + 1) * np.array([1 - level, 1 + level]) / 2 - 1, 0, np.maximum(counts - 1, 0))
    below, above = (np.take_along_axis(ordered, r(ranks).astype(int), -1) for r in (np.floor, np.ceil))
    with np.errstate(invalid="ignore"):
        between = below + ranks % 1 * (above - below)
        ends = np.where(np.isfinite(above - below), between, np.where(np.isinf(below), below, above))
    return np.where(2 * counts >= replicates.shape[1], ends, np.nan)


@dataclasses.dataclass(frozen=True)
class Bootstrap:
    """Refits to resampled or simulated data. For `Fits`, series come first."""

    _view: View = dataclasses.field(repr=False)
    _estimates: NDArray = dataclasses.field(repr=False)
    resample: str
    """How the data were drawn: `"rows"`, `"clusters"` or `"simulate"`."""
    failed: Any
    """How many replicates did not converge. An estimate of theirs is NaN, or infinite if it ran off."""

    @property
    def params(self) -> dict[str, NDArray]:
        """The estimates by name, with an axis of replicates."""
        return unflatten(self._view.own(self._estimates), self._view._record.shapes)

    @property
    def se(self) -> dict[str, Any]:
        """The standard deviation of the finite estimates."""
        finite = np.ma.masked_invalid(self._estimates)
        return self._view._named(self._view.own(finite.std(axis=1, ddof=1).filled(np.nan)))

    def confint(self, level: float = 0.95) -> dict[str, NDArray]:
        """Percentile intervals by name."""
        return ends_by_name(self._view.own(percentiles(self._estimates, level)), self._view._record.shapes)


def simulator(view: View) -> Draw | None:
    """Draws new responses from the fit of a series of the whole batch, if the model can."""
    record = view._record.live("A simulation")
    if (simulate := record.simulate) is None:
        return view.description.simulator(view.whole())

    def draw(series: int, replicates: int, random: np.random.Generator) -> NDArray:
        batch, params = record.engine.batch, record.engine.space.natural(record.maxima.point[series])
        data, column = batch.without_extras().arguments(series), batch.column(record.response[0])
        draws = np.array([simulate(random, params, *data) for _ in range(replicates)], float)
        if draws.shape[1:] != (shape := (int(batch.lengths[series]), *column.values.shape[1:])):
            raise ModelError(f"simulate= returns shape {draws.shape[1:]}, but {column.name} has shape {shape}.")
        return draws

    return draw


def bootstrap(view: View, replicates: int, seed: int, resample: str | None) -> Bootstrap:
    record, count = view._record.live("The bootstrap"), len(labels(view._record.shapes))
    replicates, seed = check_count(replicates, "replicates", 2), check_count(seed, "seed", 0)
    if len(view.series) * replicates * count > _MOST_BOOTSTRAP_NUMBERS:
        raise InputError(f"{replicates} replicates of {len(view.series)} series need over 2 GB. Take fewer at a time.")
    engine, clustered = record.engine, record.uncertainty.cluster is not None
    own = "clusters" if clustered else "rows"
    if record.uncertainty.cov == "hac" or (record.uncertainty.cluster and record.uncertainty.cluster.values.ndim > 1):
        raise InputError("The bootstrap cannot keep the correlation that cov='hac' or two-way clusters allow for.")
    resample = resample or (own if record.independent or not simulator(view) else "simulate")
    if resample not in (own, "simulate"):
        raise InputError(f"resample={resample!r} must be {own!r} or 'simulate'. Clusters come from fit(cluster=).")
    if resample == own and not record.independent:
        remedy = "Give the model a simulate= function, or say Model(independent=True) if the order does not matter."
        raise InputError(f"Rows cannot be resampled, because the terms may depend on their order. {remedy}")
    places, peak = record.peak(view.series)
    if resample == own:
        scheme = resampling.by_resampling(engine, record.uncertainty, peak.series) if len(places) else None
    elif (draw := simulator(view)) and record.weights(view.series[:1]) is None:
        scheme = resampling.by_simulation(engine, draw, record.response[0])
    else:
        remedy = "That needs Model(simulate=), no weights, and no censoring or entry."
        raise InputError(f"This fit cannot simulate its data. {remedy}")
    estimates = np.full((len(view.series), replicates, count), np.nan)
    converged = np.zeros((len(view.series), replicates), bool)
    if scheme and len(places):
        estimates[places], converged[places] = resampling.replicated(peak, scheme, replicates, seed)
    estimates = np.where(np.isnan(view.column("estimate"))[:, None], np.nan, estimates)
    if failed := np.count_nonzero(~converged[places]):
        text = f"{failed} of {converged[places].size} bootstrap replicates did not converge."
        warnings.warn(f"{text} See fit.bootstrap().failed.", FitWarning, stacklevel=4)
    return Bootstrap(view, estimates, resample, view.own((~converged).sum(axis=1)))


def checked_method(method: str, options: Mapping[str, object]) -> str:
    if method not in ("wald", "profile", "bootstrap"):
        raise InputError(f"method={method!r} is not available. Use 'wald', 'profile' or 'bootstrap'.")
    for name in options.keys() - (BOOTSTRAP_DEFAULTS.keys() if method == "bootstrap" else set()):
        raise InputError(f"{name}= is no option of method={method!r}. The bootstrap takes {list(BOOTSTRAP_DEFAULTS)}.")
    return method
