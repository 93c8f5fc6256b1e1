"""Functions of the parameters, with their errors and intervals."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlik._errors import ModelError
from jaxlik._inference import delta
from jaxlik._inference.jacobians import VectorFunction, linearised
from jaxlik._inference.lines import Lines
from jaxlik._params.ranges import scattered
from jaxlik._params.space import labels, unflatten
from jaxlik._results import intervals
from jaxlik._results.intervals import Profiler
from jaxlik._results.view import View
from jaxlik._trace import lapack
from jaxlik._trace.snapshot import frozen

_NEAR_ZERO = 0.01  # as a share of the estimate

type OfParams = Callable[[dict[str, jax.Array]], ArrayLike | Mapping[str, ArrayLike]]


def propagate(view: View, function: VectorFunction) -> tuple[NDArray, NDArray, delta.Errors]:
    """A vector function of the flat parameters, with its covariance and its errors by the delta method."""
    spread = view.spread()
    values, jacobian = linearised(function, view.column("limit"))
    errors = spread.errors(jacobian)
    void = np.isnan(errors.se)
    cov = np.where(void[:, :, None] | void[:, None], np.nan, delta.covariance(jacobian, spread.cov))
    return np.where(errors.determined, values, np.nan), cov, errors


class Derived:
    """A function of the parameters, with delta-method errors. It has the shape that the function returns."""

    def __init__(self, view: View, function: OfParams) -> None:
        shapes, self._view, self._shapes = view._record.shapes, view, dict[Any, tuple[int, ...]]()
        function = frozen(function)

        def flat(parameters: jax.Array) -> jax.Array:
            result = function(unflatten(parameters, shapes))
            named = result if isinstance(result, Mapping) else {None: result}
            parts = {name: jnp.asarray(value, float) for name, value in named.items()}
            self._shapes.update({name: part.shape for name, part in parts.items()})
            return jnp.concatenate([part.ravel() for part in parts.values()])

        self._flat = flat
        try:
            self._values, cov, self._errors = propagate(view, flat)
        except KeyError as error:
            raise ModelError(f"The function reads {error}, but the parameters are {list(shapes)}.") from error
        except jax.errors.JAXTypeError as error:
            text = "The function must be JAX code: use jax.numpy in place of NumPy or math, and jnp.where for if."
            raise ModelError(text) from error
        self.cov = view.own(cov)
        """The covariance matrix of the flattened values."""

    def _shaped(self, by_name: dict[Any, Any]) -> Any:
        return by_name[None][()] if None in by_name else {name: value[()] for name, value in by_name.items()}

    @property
    def estimate(self) -> Any:
        """The function's value at the maximum. It is NaN where the data do not determine it."""
        return self._shaped(unflatten(self._view.own(self._values), self._shapes))

    @property
    def se(self) -> Any:
        """The standard errors by the delta method, from the fit's own covariance."""
        return self._shaped(unflatten(self._view.own(self._errors.se), self._shapes))

    def __repr__(self) -> str:
        return f"Derived(estimate={self.estimate}, se={self.se})"

    def confint(self, level: float = 0.95, method: str = "wald", **options: int | str) -> Any:
        """Confidence intervals, with the two ends on the last axis. The arguments are those of `Fit.confint`."""
        return self._shaped(intervals.ends_by_name(self._view.own(self._ends(level, method, options)), self._shapes))

    def to_frame(self, level: float = 0.95, method: str = "wald", **options: int | str) -> Any:
        """A table of `estimate`, `se`, `lower` and `upper`, with the arguments of `confint`.

        It has a row for each value, which `name` labels unless the function returns a single number. For a batch
        it has those rows for each series, with the series' key and `status`.
        """
        view, ends = self._view, self._ends(level, method, options).reshape(-1, 2)
        members, elements = (index.ravel() for index in np.indices(self._values.shape))
        columns = view.key_columns(members)
        if self._shapes != {None: ()}:
            names = labels({"" if name is None else str(name): shape for name, shape in self._shapes.items()})
            columns.append(("name", np.array(names, object)[elements]))
        columns += [("estimate", self._values.ravel()), ("se", self._errors.se.ravel())]
        columns += [("lower", ends[:, 0]), ("upper", ends[:, 1])]
        return view.frame(columns + ([("status", view._value("status")[members])] if view.is_batch else []))

    def _ends(self, level: float, method: str, options: Mapping[str, Any]) -> NDArray:
        """The intervals, with shape (series, values, 2)."""
        view = self._view
        if intervals.checked_method(method, options) == "wald":
            steps = self._errors.directions * delta.critical_values(level, self._errors.df)[..., None]
            return Lines(self._flat, view._record.ranges, view.column("limit"), steps, view._debiasing()).intervals()
        if method == "profile":
            return self._profile_ends(view._profile_roots(level))
        estimates = intervals.bootstrap(view, **{**intervals.BOOTSTRAP_DEFAULTS, **options})._estimates
        return intervals.percentiles(np.asarray(lapack.jit(jax.vmap(jax.vmap(self._flat)))(estimates)), level)

    def _profile_ends(self, z: NDArray) -> NDArray:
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
    def _of_coordinates(self) -> VectorFunction:
        space = self._view.space
        return lambda x: self._flat(space.reported(x))

    @functools.cached_property
    def _logarithms(self) -> tuple[NDArray, VectorFunction]:
        """Which values seem never to be negative, and the function with those as their logarithms."""
        function = self._of_coordinates
        points = scattered(self._view.space)
        logged: NDArray = ~(linearised(function, points)[0] < 0).any(axis=0)

        def in_logarithms(x: jax.Array) -> jax.Array:
            values = function(x)
            return jnp.where(logged, jnp.log(jnp.where(logged, values, 1.0)), values)

        return logged, in_logarithms
