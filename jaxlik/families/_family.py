"""What every family offers, given the few formulas that define it."""

import difflib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxlik._errors import ModelError
from jaxlik._params.constraints import Constraint, Declared
from jaxlik._params.space import Key, names_in
from jaxlik._trace.buffers import is_traced
from jaxlik._trace.snapshot import Watched
from jaxlik.families import _numerics
from jaxlik.families._links import Chance, Parameter, plain
from jaxlik.families._types import REAL, Average, Elementwise, Formula, Mask, Pair, Shape, Support, Value, Values
from jaxlik.special import log1mexp

type Argument = ArrayLike | Chance
type Named = Mapping[str, Argument]
type Seed = int | np.random.Generator | jax.Array | None

ALL: dict[str, "Family"] = {}
"""The built-in families by name, except `ordinal` and `multinomial`, which need their number of levels."""
_ALIASES = {
    "gaussian": "normal",
    "t": "student_t",
    "tobit": "rectified_normal",
    "bernoulli": "binomial",
    "log_normal": "lognormal",
    "loglogistic": "log_logistic",
    "generalised_pareto": "gpd",
}


class Family(Watched):
    """A parametric distribution. Every method is elementwise, and takes the parameters by position or by name.

    To define one, subclass it: set `params` as for a `Model`, and `support`, and write `_logpdf(y, ...)`.
    Add `_logcdf` or `_logsf` for censoring, quantiles and predictions. `_quantile`, `_moments`, `_sample` and
    `_start` have numerical defaults. These methods see only values of y inside the support.
    """

    params: Mapping[Key, Declared]
    """The start value and the constraint of each parameter, as for a `Model`."""
    support: Support = REAL
    """The values that y can take."""
    known: Mapping[str, float] = {}
    """Arguments after the parameters that are data, such as `trials`, with their defaults."""
    chances: Sequence[str] = ()
    """The parameters that are probabilities, and reach the formulas with the logarithms of both tails."""
    rivals: Mapping[str, Sequence[float]] = {}
    """For some parameters, the values near which to look for a higher maximum, as for a `Model`."""
    precision_powers: Mapping[str, float] = {}
    """For the parameters that precision weights scale, the power of a row's weight that multiplies each."""
    saturated: Formula | None = None
    """`saturated(y, *known)` gives the terms of the saturated model, if the deviance is measured from one."""
    dispersion: Callable[..., Any] | None = None
    """`dispersion(*params)` gives the dispersion, if this is the family of a GLM."""

    _derived = ("_compiled", "bounds")

    @functools.cached_property
    def name(self) -> str:
        """The name of the family: by default that of its class, in lower case with underscores."""
        return "".join("_" + c.lower() if c.isupper() else c for c in type(self).__name__).strip("_")

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.arguments)})"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        """A built-in family arrives on a worker as that worker's own, since models tell them by identity."""
        return (named, (self.name,)) if ALL.get(self.name) is self else super().__reduce_ex__(protocol)

    def __copy__(self) -> "Family":
        twin = object.__new__(type(self))
        vars(twin).update(self.__getstate__())
        return twin

    def _present(self) -> Self:
        return self if ALL.get(self.name) is self else super()._present()

    @property
    def names(self) -> list[str]:
        """The names of the parameters."""
        return [name for key in self.params for name in names_in(key)]

    @property
    def arguments(self) -> list[str]:
        """The names that the methods take, in order: the parameters, and then those in `known`."""
        return [*self.names, *self.known]

    @functools.cached_property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """The lower and upper bound of each parameter that no constraint ties to others."""
        constraints = {key: v if isinstance(v, Constraint) else Constraint(v) for key, v in self.params.items()}
        return {str(key): (float(c.lower[0]), float(c.upper[0])) for key, c in constraints.items() if c.elementwise}

    @property
    def links(self) -> dict[str, str]:
        """Each parameter's default link in a regression."""
        links = {name: "log" if lower >= 0 else "identity" for name, (lower, _) in self.bounds.items()}
        return links | {name: "logit" for name, ends in self.bounds.items() if ends == (0, 1)}

    @property
    def predicted(self) -> list[str]:
        """The parameters that a regression's main formula describes."""
        return self.names[:1]

    @property
    def is_built_in(self) -> bool:
        """Whether this is one of jaxlik's own families, or the form of one that a regression uses."""
        if (original := ALL.get(self.name)) is None:
            return False
        return type(self) in (type(original), type(original.for_regression())) and self.support == original.support

    def for_regression(self) -> "Family":
        """The same distributions, with the parameters that a regression uses."""
        return self

    def support_given(self, *known: Any) -> Support:
        """The support for these values of the `known` arguments."""
        return self.support

    def logpdf(self, y: ArrayLike, *params: Argument, **named: Argument) -> jax.Array:
        """The log density, or the log probability of a count. It is -inf outside the support."""
        return self._call(Family._guarded_logpdf, [y], params, named)

    def logpdf_inside(self, y: Value, *params: Parameter) -> Value:
        """The log density without its checks, for valid parameters and values known to lie in the support."""
        return self._logpdf(y, *self._prepared(params))

    def logcdf(self, y: ArrayLike, *params: Argument, **named: Argument) -> jax.Array:
        """log P(Y <= y)."""
        return self._call(Family._guarded_logcdf, [y], params, named)

    def logsf(self, y: ArrayLike, *params: Argument, **named: Argument) -> jax.Array:
        """log P(Y > y)."""
        return self._call(Family._guarded_logsf, [y], params, named)

    def log_between(self, lower: ArrayLike, upper: ArrayLike, *params: Argument, **named: Argument) -> jax.Array:
        """log P(lower < Y <= upper). Either end may be infinite."""
        return self._call(Family._guarded_between, [lower, upper], params, named)

    def quantile(self, probability: ArrayLike, *params: Argument, **named: Argument) -> jax.Array:
        """The least y at which the distribution function reaches the probability."""
        return self._call(Family._guarded_quantile, [probability], params, named)

    def mean(self, *params: Argument, **named: Argument) -> jax.Array:
        """The expected value."""
        return self._call(Family._mean, [], params, named)

    def variance(self, *params: Argument, **named: Argument) -> jax.Array:
        """The expected squared distance from the mean."""
        return self._call(Family._variance, [], params, named)

    def sample(self, seed: Seed, *params: Argument, size: int | Shape | None = None, **named: Argument) -> np.ndarray:
        """Random draws, as a NumPy array. `seed` is an integer, a NumPy generator or a JAX key."""
        values = [np.asarray(plain(value), float) for value in self._in_order(params, named)]
        if isinstance(seed, jax.Array) and jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key):
            seed = jax.random.key_data(seed)
        random = np.random.default_rng(np.asarray(seed) if isinstance(seed, jax.Array) else seed)
        shape = np.broadcast_shapes(*map(np.shape, values), () if size is None else size)
        return np.asarray(self._sample(random, shape, *values), float)[()]

    def start(self, y: ArrayLike, *known: Value) -> dict[str, Value]:
        """Starting values from a sample."""
        values = self._start(jnp.asarray(y, float), jnp.mean, *known, *list(self.known.values())[len(known) :])
        return dict(zip(self.names, values, strict=False))

    def start_given(self, y: Value, average: Average, *known: Value) -> Values:
        """Starting values for the leading parameters, where `average` takes the mean of one value for each row."""
        return self._start(y, average, *known)

    # What a family defines. `*params: Any` is how type checkers let each subclass name its own parameters.

    _logpdf: Formula

    def _logcdf(self, y: Value, *params: Any) -> Value:
        if type(self)._logsf is not Family._logsf:
            return log1mexp(self._logsf(y, *params))
        if not self.support.discrete:
            raise ModelError(f"This needs the distribution function of {self.name}. Define _logcdf or _logsf.")
        return jnp.minimum(_numerics.log_sum(lambda k: self._logpdf(k, *params), self.support.lower, y), 0.0)

    def _logsf(self, y: Value, *params: Any) -> Value:
        return log1mexp(self._logcdf(y, *params))

    def _quantile(self, probability: Value, *params: Any) -> Value:
        logcdf, logpdf = (_with_params(method, params) for method in (self._guarded_logcdf, self._guarded_logpdf))
        if self.support.discrete:
            return _numerics.whole_quantile(probability, logcdf, self._support_of(params))
        return _numerics.real_quantile(probability, logcdf, logpdf)

    def _moments(self, *params: Any) -> Pair:
        """The mean and the variance."""
        methods = self._guarded_quantile, self._guarded_logcdf, self._guarded_logsf
        quantile, logcdf, logsf = (_with_params(method, params) for method in methods)
        return _numerics.moments(quantile, logcdf, logsf, self._support_of(params))

    def _sample(self, random: np.random.Generator, shape: Shape, /, *params: Any) -> Value:
        return self.quantile(random.uniform(2.0**-60, 1, shape), *params)

    def _start(self, y: Value, average: Average, *known: Any) -> Values:
        """Starting values for as many of the leading parameters as the family can estimate."""
        return ()

    # The rest guards those definitions.

    def _in_order(self, params: Sequence[Argument], named: Named) -> list[Argument]:
        arguments = self.arguments
        given = {**self.known, **dict(zip(arguments, params, strict=False)), **named}
        if given.keys() != set(arguments) or len(params) > len(arguments) or named.keys() & arguments[: len(params)]:
            raise ModelError(f"{self!r} was given {len(params)} parameters by position and {list(named)} by name.")
        return [given[name] for name in arguments]

    def _prepared(self, values: Sequence[Argument]) -> list[Parameter]:
        """The arguments as the formulas take them."""
        return [
            (v if isinstance(v, Chance) else Chance(_as_float(v))) if name in self.chances else _as_float(plain(v))
            for name, v in zip(self.arguments, values, strict=True)
        ]

    @functools.cached_property
    def _compiled(self) -> dict[Formula, Callable[..., jax.Array]]:
        return {}

    def _call(self, method: Formula, first: list[ArrayLike], params: Sequence[Argument], named: Named) -> jax.Array:
        def checked(first: list[ArrayLike], arguments: list[Argument]) -> jax.Array:
            values = self._prepared(arguments)
            valid: Mask = True
            for name, value in zip(self.names, values, strict=False):
                lower, upper = self.bounds.get(name, (-math.inf, math.inf))
                valid = valid & (plain(value) >= lower) if lower > -math.inf else valid
                valid = valid & (plain(value) <= upper) if upper < math.inf else valid
            result = method(self, *map(_as_float, first), *values)
            return jnp.asarray(result if valid is True else result + jnp.where(valid, 0.0, math.nan))

        values = self._in_order(params, named)
        if any(is_traced(value) or isinstance(value, Chance) for value in (*first, *values)):
            return checked(first, values)
        if (present := self._present()) is not self:  # what was compiled holds the values of that time
            return present._call(method, first, params, named)
        compiled = self._compiled.setdefault(method, jax.jit(checked))  # far quicker than step by step
        return compiled(*([np.asarray(value, float) for value in part] for part in (first, values)))

    def _support_of(self, params: Sequence[Parameter]) -> Support:
        return self.support_given(*params[len(self.names) :])

    def _guarded_logpdf(self, y: Value, *params: Parameter) -> Value:
        support = self._support_of(params)
        inside = support.contains(y)
        return self._logpdf(jnp.where(inside, y, support.example), *params) + jnp.where(inside, 0.0, _log_impossible(y))

    def _guarded_tail(self, tail: Formula, upper: bool, y: Value, params: Sequence[Parameter]) -> Value:
        support = self._support_of(params)
        y = jnp.floor(y) if support.discrete else y
        inside = support.divides(y)
        certain = (y <= support.lower) & (y < support.upper) if upper else y >= support.upper
        value = tail(jnp.where(inside, y, support.example), *params)
        return jnp.where(inside, value, jnp.where(certain, 0.0, _log_impossible(y)))

    def _guarded_logcdf(self, y: Value, *params: Parameter) -> Value:
        return self._guarded_tail(self._logcdf, False, y, params)

    def _guarded_logsf(self, y: Value, *params: Parameter) -> Value:
        return self._guarded_tail(self._logsf, True, y, params)

    def _guarded_between(self, lower: Value, upper: Value, *params: Parameter) -> Value:
        cdfs = self._guarded_logcdf(lower, *params), self._guarded_logcdf(upper, *params)
        sfs = self._guarded_logsf(lower, *params), self._guarded_logsf(upper, *params)
        return _numerics.log_difference(cdfs, sfs)

    def _guarded_quantile(self, probability: Value, *params: Parameter) -> Value:
        support, inside = self._support_of(params), (probability > 0) & (probability < 1)
        end = jnp.where(probability == 0, support.lower, jnp.where(probability == 1, support.upper, math.nan))
        value = self._quantile(jnp.where(inside, probability, 0.5), *params)
        return jnp.where(inside, jnp.clip(value, support.lower, support.upper), end)

    def _mean(self, *params: Parameter) -> Value:
        return _broadcast(self._moments(*params)[0], params)

    def _variance(self, *params: Parameter) -> Value:
        return _broadcast(self._moments(*params)[1], params)


def named(family: str | Family) -> str | Family:
    """The family with this name or alias. "ordinal" and "multinomial" stay names, since they need the data's levels."""
    if isinstance(family, Family):
        return family
    name = str(family).lower().replace("-", "_").replace(" ", "_").replace("generalized", "generalised")
    name, options = _ALIASES.get(name, name), [*ALL, "ordinal", "multinomial"]
    if name not in options:
        close = difflib.get_close_matches(name, options, 1)
        advice = f"Did you mean {close[0]!r}?" if close else f"Use a jl.families.Family, or one of {options}."
        raise ModelError(f"There is no family {family!r}. {advice}")
    return ALL.get(name, name)


def _as_float(value: ArrayLike) -> Value:
    """The value as float64. A Python number stays a scalar, so that a formula can tell that it is constant."""
    if isinstance(value, int | float):
        return np.float64(value)
    if isinstance(value, jax.Array | np.ndarray) and value.dtype == np.float64:
        return value
    return jnp.asarray(value, float)


def _log_impossible(y: Value) -> Value:
    return jnp.where(y != y, y, -math.inf)


def _broadcast(value: Value, params: Sequence[Parameter]) -> Value:
    return jnp.broadcast_to(value, jnp.broadcast_shapes(*(jnp.shape(plain(p)) for p in params)))


def _with_params(method: Formula, params: Sequence[Parameter]) -> Elementwise:
    return lambda y: method(_as_float(y), *params)


def mean_and_variance(y: Value, average: Average) -> Pair:
    mean = average(y)
    return mean, average((y - mean) ** 2)


def reweighted(average: Average, weights: Value) -> Average:
    total = average(weights)
    return lambda values: average(weights * values) / total
