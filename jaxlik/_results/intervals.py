"""Profile and bootstrap results, and quantities derived from the parameters."""

import dataclasses
import functools
import statistics
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxlik._errors import FitWarning, InputError, ModelError, check_count
from jaxlik._inference import resampling
from jaxlik._inference.jacobians import linearised
from jaxlik._inference.profile import Profiles
from jaxlik._params.space import Shapes, Space, labels, unflatten
from jaxlik._results.live import LiveRecord
from jaxlik._results.record import Record
from jaxlik._results.view import View
from jaxlik._trace import lapack
from jaxlik._trace.snapshot import frozen

_MEMBERS_AT_ONCE = 2**15
_MOST_BOOTSTRAP_NUMBERS = 2**28
_CANCELLED = 1e-4  # a sum that is so small a share of its terms counts as 0
_SIGN_PROBES, _PROBED_DECADES = 512, (1, 3, 12)
_NEAR_ZERO = 0.01  # as a share of the estimate
_BELOW_ZERO = 0.1  # standard errors


def normal_quantile(level: Any) -> float:
    """The z of a two-sided interval."""
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise InputError(f"level={level!r} must lie between 0 and 1, such as 0.95.")
    return statistics.NormalDist().inv_cdf((1 + float(level)) / 2)


def ends_by_name(ends: NDArray, shapes: Shapes) -> dict[str, NDArray]:
    """From an array whose last axes are (parameters, 2)."""
    return {name: np.moveaxis(pair, 0, -1) for name, pair in unflatten(np.moveaxis(ends, -1, 0), shapes).items()}


def elements_named(shapes: Shapes, names: Any) -> NDArray:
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

    def __init__(self, view: View, function: Callable[[Any], Any] | None = None, wanted: Any = True) -> None:
        """`wanted` marks the series to profile. The others get NaN."""
        self._view, self._record, self._function = view, view._record.live("A profile"), function
        if self._record.uncertainty.sampled or self._record.uncertainty.cluster is not None:
            raise InputError("A profile is not valid under sampling weights or clusters. Use method='bootstrap'.")
        chosen = np.flatnonzero(np.broadcast_to(wanted, len(view._series)))
        places, self._peak = self._record.peak(view._series[chosen])
        self._places = chosen[places]
        self._better = np.full((len(view._series), self._peak.engine.space.size), np.nan)

    def _each(
        self, elements: NDArray, members_per_line: int, work: Callable[[Profiles, NDArray], NDArray], size: int
    ) -> NDArray:
        """With shape (series, elements, size). `work` also gets the places of its series."""
        space, results = self._peak.engine.space, np.full((len(self._better), len(elements), size), np.nan)
        coordinates = np.full(len(elements), -1) if self._function else space.coordinates_of_reported[elements]
        step = max(_MEMBERS_AT_ONCE // (members_per_line * max(len(elements), 1)), 1)
        for first in range(0, len(self._places), step):
            peak, places = self._peak.part(slice(first, first + step)), self._places[first : first + step]
            for chosen, function in ((coordinates >= 0, None), (coordinates < 0, self._function or space.reported)):
                if chosen.any():
                    profiles = Profiles(peak, (elements if function else coordinates)[chosen], function)
                    results[np.ix_(places, chosen)] = work(profiles, places).reshape(len(places), -1, size)
                    self._better[places] = np.where(np.isnan(profiles.better), self._better[places], profiles.better)
        return results

    def intervals(self, elements: NDArray, z: float) -> NDArray:
        ends = self._each(elements, 2, lambda profiles, _: profiles.intervals(z), 2)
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
            starts = profiles.peak.restart(profiles.peak.findings)[profiles.owner]
            return profiles.at(np.arange(len(starts)), -_BELOW_ZERO * profiles.unit, starts)[1]

        return self._each(elements, 1, pulled, 1)[..., 0] <= 0

    def better_start(self, stacklevel: int = 4) -> dict[str, Any] | None:
        """If a profile rose above the fit: the higher maximum, after a warning. Other series keep their own."""
        members = np.flatnonzero(self.surpassed[self._places])
        if not len(members):
            return None
        found, series = self._peak.search(members, self._better[self._places[members]]).outcome, self._view._series
        points = self._record.findings.outcome.point[series]
        points[self._places[members]] = found.point
        start = {name: self._view._own(v) for name, v in self._peak.engine.space.natural(points).items()}
        if self._view._is_batch:
            keys = self._record.labels.keys[series[self._places[members[:5]]]].tolist()
            text = f"in {len(members)} series, first {keys}. Refit with this warning's `start`, or with more starts="
        else:
            values = {name: np.asarray(value).tolist() for name, value in start.items()}
            text = f"at a log-likelihood of {found.loglik[0]:.4f}. Refit with start={values}"
        warning = FitWarning(
            f"The fit is not the highest maximum, so it has no interval. A profile found a higher one {text}."
        )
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


def profile(view: View, name: str, values: Any, level: float) -> Profile:
    elements, z, profiler = elements_named(view._record.shapes, name), normal_quantile(level), Profiler(view)
    if len(elements) != 1:
        raise ModelError(
            f"A profile is of one number. Name an element, such as {labels(view._record.shapes)[elements[0]]!r}."
        )
    interval = profiler.intervals(elements, z)[:, 0]
    if values is None:
        centre = view._record.columns["limit"][view._series, elements[0]]
        values = _grid(
            centre,
            profiler.intervals(elements, 1.5 * z)[:, 0],
            interval,
            view._record.columns["se"][view._series, elements[0]],
        )
    values = np.array(np.broadcast_to(np.asarray(values, float), (len(interval), np.shape(np.atleast_1d(values))[-1])))
    loglik = profiler.curve(elements[0], values)
    better = profiler.better_start()
    interval = profiler.intervals(elements, z)[:, 0] if better else interval
    return Profile(name, view._own(values), view._own(loglik), view._own(interval), better)


def _grid(centre: NDArray, wide: NDArray, narrow: NDArray, se: NDArray) -> NDArray:
    """Out to the wide interval. An infinite end gets ten times the reach of the other."""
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
    """Over axis 1, with the two ends on a new last axis. It needs half of the replicates to have a value."""
    normal_quantile(level)
    ordered, counts = np.sort(np.moveaxis(replicates, 1, -1)), np.sum(~np.isnan(replicates), axis=1)[..., None]
    ranks = np.clip((counts + 1) * np.array([1 - level, 1 + level]) / 2 - 1, 0, np.maximum(counts - 1, 0))
    below, above = (np.take_along_axis(ordered, r(ranks).astype(int), -1) for r in (np.floor, np.ceil))
    with np.errstate(invalid="ignore"):
        ends = np.where(
            np.isfinite(above - below), below + ranks % 1 * (above - below), np.where(np.isinf(below), below, above)
        )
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
        return unflatten(self._view._own(self._estimates), self._view._record.shapes)

    @property
    def se(self) -> dict[str, Any]:
        """The standard deviation of the finite estimates."""
        finite = np.ma.masked_invalid(self._estimates)
        return self._view._named(self._view._own(finite.std(axis=1, ddof=1).filled(np.nan)))

    def confint(self, level: float = 0.95) -> dict[str, NDArray]:
        """Percentile intervals by name."""
        return ends_by_name(self._view._own(percentiles(self._estimates, level)), self._view._record.shapes)


def simulator(record: LiveRecord) -> resampling.Draw | None:
    """Draws new responses from a series' fit, if the model can."""
    if record.about is not None:
        return record.about.simulator(record)
    if (simulate := record.simulate) is None:
        return None

    def draw(series: int, replicates: int, random: np.random.Generator) -> NDArray:
        batch, params = record.engine.batch, record.engine.space.natural(record.findings.outcome.point[series])
        data = [a for c, a in zip(batch.columns, batch.arguments(series), strict=True) if not c.name.endswith("=")]
        draws, column = (
            np.array([simulate(random, params, *data) for _ in range(replicates)], float),
            batch.named(record.response[0]),
        )
        assert column
        if draws.shape[1:] != (shape := (int(batch.lengths[series]), *column.values.shape[1:])):
            raise ModelError(f"simulate= returns shape {draws.shape[1:]}, but {column.name} has shape {shape}.")
        return draws

    return draw


def bootstrap(view: View, replicates: int, seed: int, resample: str | None) -> Bootstrap:
    record, count = view._record.live("The bootstrap"), len(labels(view._record.shapes))
    replicates, seed = check_count(replicates, "replicates", 2), check_count(seed, "seed", 0)
    if len(view._series) * replicates * count > _MOST_BOOTSTRAP_NUMBERS:
        raise InputError(f"{replicates} replicates of {len(view._series)} series need over 2 GB. Take fewer at a time.")
    engine, clustered = record.engine, record.uncertainty.cluster is not None
    own = "clusters" if clustered else "rows"
    resample = resample or (own if record.independent or not simulator(record) else "simulate")
    if resample not in (own, "simulate"):
        raise InputError(f"resample={resample!r} must be {own!r} or 'simulate'. Clusters come from fit(cluster=).")
    if resample == own and not record.independent:
        raise InputError(
            "Rows cannot be resampled, because the terms may depend on their order. Give the model a simulate= "
            "function, or say Model(independent=True) if the order does not matter."
        )
    places, peak = record.peak(view._series)
    if resample == own:
        scheme = resampling.by_resampling(engine, record.uncertainty, peak.series) if len(places) else None
    elif (draw := simulator(record)) and record.weights(view._series[:1]) is None:
        scheme = resampling.by_simulation(engine, draw, record.response[0])
    else:
        raise InputError(
            "This fit cannot simulate its data. That needs Model(simulate=), no weights, and no censoring or entry."
        )
    estimates, converged = (
        np.full((len(view._series), replicates, count), np.nan),
        np.zeros((len(view._series), replicates), bool),
    )
    if scheme and len(places):
        estimates[places], converged[places] = resampling.replicated(peak, scheme, replicates, seed)
    estimates = np.where(np.isnan(record.columns["estimate"][view._series])[:, None], np.nan, estimates)
    if failed := np.count_nonzero(~converged[places]):
        text = (
            f"{failed} of {converged[places].size} bootstrap replicates did not converge. See fit.bootstrap().failed."
        )
        warnings.warn(text, FitWarning, stacklevel=4)
    return Bootstrap(view, estimates, resample, view._own((~converged).sum(axis=1)))


def is_undetermined(slopes: NDArray, freedom: NDArray) -> NDArray:
    """Whether a quantity with these slopes moves along a direction that the data leave open."""
    return (abs(slopes @ freedom) > _CANCELLED * (abs(slopes) @ abs(freedom))).any(axis=-1)


def propagate(record: Record, series: NDArray, function: Callable[[Any], Any]) -> tuple[NDArray, NDArray]:
    """A vector function of the flat parameters, and its covariance by the delta method."""
    columns, (cov, freedom) = record.columns, record.spread(series)
    values, jacobian = linearised(function, columns["limit"][series])
    with np.errstate(all="ignore"):
        undetermined = is_undetermined(jacobian, freedom)
        # Parameters on a bound count as known. Those on a kink or an edge are not, but have no error to pass on.
        lacking = np.isnan(columns["se"][series]) & ~freedom.any(axis=2)
        loadings = np.where(cov.diagonal(0, 1, 2)[:, None] == 0, 0.0, jacobian)
        cov = loadings @ cov @ loadings.swapaxes(1, 2)
        reads = ((jacobian != 0) & lacking[:, None]).any(axis=2)
        void = undetermined | reads & (
            (columns["status"][series] != "on_bound")[:, None] | (cov.diagonal(0, 1, 2) == 0)
        )
    return np.where(undetermined, np.nan, values), np.where(void[:, :, None] | void[:, None], np.nan, cov)


class Derived:
    """A function of the parameters, with delta-method errors. It has the shape that the function returns."""

    def __init__(self, view: View, function: Callable[[dict[str, Any]], Any]) -> None:
        shapes, self._view, self._shapes = view._record.shapes, view, dict[Any, tuple[int, ...]]()

        function = frozen(function)

        def flat(parameters: Any) -> Any:
            result = function(unflatten(parameters, shapes))
            parts = {
                k: jnp.asarray(v, float) for k, v in (result if isinstance(result, Mapping) else {None: result}).items()
            }
            self._shapes.update({name: part.shape for name, part in parts.items()})
            return jnp.concatenate([part.ravel() for part in parts.values()])

        self._flat = flat
        try:
            self._values, cov = propagate(view._record, view._series, flat)
        except KeyError as error:
            raise ModelError(f"The function reads {error}, but the parameters are {list(shapes)}.") from error
        except jax.errors.JAXTypeError as error:
            text = "The function must be JAX code: use jax.numpy in place of NumPy or math, and jnp.where for if."
            raise ModelError(text) from error
        self._errors = np.sqrt(cov.diagonal(0, 1, 2).clip(min=0))
        self.cov = view._own(cov)
        """The covariance matrix of the flattened values."""

    def _shaped(self, by_name: dict[Any, Any]) -> Any:
        return by_name[None][()] if None in by_name else {name: value[()] for name, value in by_name.items()}

    @property
    def estimate(self) -> Any:
        """The function's value at the maximum. It is NaN where the data do not determine it."""
        return self._shaped(unflatten(self._view._own(self._values), self._shapes))

    @property
    def se(self) -> Any:
        """The standard errors by the delta method, from the fit's own covariance."""
        return self._shaped(unflatten(self._view._own(self._errors), self._shapes))

    def __repr__(self) -> str:
        return f"Derived(estimate={self.estimate}, se={self.se})"

    def confint(self, level: float = 0.95, method: str = "wald", **options: Any) -> Any:
        """Confidence intervals, with the two ends on the last axis. The arguments are those of `Fit.confint`."""
        return self._shaped(ends_by_name(self._view._own(self._ends(level, method, options)), self._shapes))

    def to_frame(self, level: float = 0.95, method: str = "wald", **options: Any) -> Any:
        """A table of `estimate`, `se`, `lower` and `upper`, with the arguments of `confint`.

        It has a row for each value, which `name` labels unless the function returns a single number. For a batch
        it has those rows for each series, with the series' key and `status`.
        """
        view, ends = self._view, self._ends(level, method, options).reshape(-1, 2)
        members, elements = (index.ravel() for index in np.indices(self._values.shape))
        columns = view._key_columns(members)
        if self._shapes != {None: ()}:
            names = labels({"" if name is None else str(name): shape for name, shape in self._shapes.items()})
            columns.append(("name", np.array(names, object)[elements]))
        columns += [("estimate", self._values.ravel()), ("se", self._errors.ravel())]
        columns += [("lower", ends[:, 0]), ("upper", ends[:, 1])]
        return view._frame(columns + ([("status", view._get("status")[members])] if view._is_batch else []))

    def _ends(self, level: float, method: str, options: Mapping[str, Any]) -> NDArray:
        """With shape (series, values, 2)."""
        z = normal_quantile(level)
        if checked_method(method, options) == "wald":
            return self._values[..., None] + self._errors[..., None] * [-z, z]
        if method == "profile":
            return self._profile_ends(z)
        estimates = bootstrap(self._view, **{**BOOTSTRAP_DEFAULTS, **options})._estimates
        return percentiles(np.asarray(lapack.jit(jax.vmap(jax.vmap(self._flat)))(estimates)), level)

    def _profile_ends(self, z: float) -> NDArray:
        """A profile interval is the same on any scale. That of a positive quantity may span many powers of ten,
        so it is sought in logarithms first.
        """
        elements, ends = np.arange(self._values.shape[1]), np.full((*self._values.shape, 2), np.nan)
        determined = ~np.isnan(self._values)  # the search steps out from the estimate, so it needs one
        (logged, in_logarithms), pending = self._logarithms, determined.copy()
        if logged.any() and (positive := (self._values[:, logged] > 0).all(axis=1)).any():
            profiler = Profiler(self._view, in_logarithms, positive)
            ends = profiler.intervals(elements, z)
            profiler.better_start(stacklevel=5)
            with np.errstate(over="ignore"):
                ends[:, logged] = np.exp(ends[:, logged])
            # An end near 0 may be where the logarithm gave out.
            if (cut_short := logged & (ends[..., 0] < _NEAR_ZERO * self._values)).any():
                cut_short &= Profiler(self._view, self._of_coordinates, cut_short.any(axis=1)).reaches_zero(elements)
            ends[cut_short, 0] = np.nan
            pending &= np.isnan(ends).any(axis=2) & ~profiler.surpassed[:, None]
        if pending.any():
            profiler = Profiler(self._view, self._of_coordinates, pending.any(axis=1))
            ends = np.where(np.isnan(ends), profiler.intervals(elements, z), ends)
            ends[profiler.surpassed] = np.nan
            profiler.better_start(stacklevel=5)
        return np.where(determined[..., None], ends, np.nan)

    @functools.cached_property
    def _of_coordinates(self) -> Callable[[Any], Any]:
        space = self._view._record.live("A profile").engine.space
        return lambda x: self._flat(space.reported(x))

    @functools.cached_property
    def _logarithms(self) -> tuple[NDArray, Callable[[Any], Any]]:
        """Which values seem never to be negative, and the function with those as their logarithms."""
        function = self._of_coordinates
        points = _scattered(self._view._record.live("A profile").engine.space)
        logged: Any = ~(linearised(function, points)[0] < 0).any(axis=0)

        def in_logarithms(x: Any) -> Any:
            values = function(x)
            return jnp.where(logged, jnp.log(jnp.where(logged, values, 1.0)), values)

        return logged, in_logarithms


def _scattered(space: Space) -> NDArray:
    """Points all over the space. They do not depend on the data, so that no series affects another."""
    random, shape = np.random.default_rng(0), (_SIGN_PROBES, space.size)
    sizes = 10 ** (random.uniform(-1, 1, shape) * np.resize(_PROBED_DECADES, _SIGN_PROBES)[:, None])
    return np.clip(space.anchor + random.choice([-1, 1], shape) * sizes, space.lower, space.upper)


BOOTSTRAP_DEFAULTS: dict[str, Any] = {"replicates": 1999, "seed": 0, "resample": None}


def checked_method(method: str, options: Mapping[str, Any]) -> str:
    if method not in ("wald", "profile", "bootstrap"):
        raise InputError(f"method={method!r} is not available. Use 'wald', 'profile' or 'bootstrap'.")
    for name in options.keys() - (BOOTSTRAP_DEFAULTS.keys() if method == "bootstrap" else set()):
        raise InputError(f"{name}= is no option of method={method!r}. The bootstrap takes {list(BOOTSTRAP_DEFAULTS)}.")
    return method
