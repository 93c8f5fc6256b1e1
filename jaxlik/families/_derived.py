"""Families made from others."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlik import special
from jaxlik._errors import ModelError
from jaxlik._params.constraints import bounded
from jaxlik._params.space import Declarations
from jaxlik.families._family import Family, reweighted
from jaxlik.families._links import Chance, Parameter, plain
from jaxlik.families._types import (
    POSITIVE,
    REAL,
    Average,
    Elementwise,
    Formula,
    Mask,
    Pair,
    Shape,
    Support,
    Value,
    Values,
)


def smaller_tail(wanted: Value, other: Value) -> Value:
    """The logarithm of a probability, from that of its complement where that has more digits."""
    return jnp.where(wanted <= other, wanted, special.log1mexp(jnp.where(wanted <= other, -1.0, other)))


class FromTails(Family):
    """A family whose `_tails` gives the logarithms of both tails, each accurate only where it is the smaller."""

    _tails: Callable[..., Pair]

    def _logcdf(self, y: Value, *params: Any) -> Value:
        return smaller_tail(*self._tails(y, *params))

    def _logsf(self, y: Value, *params: Any) -> Value:
        return smaller_tail(*self._tails(y, *params)[::-1])


class Derived(Family):
    """A family that by default equals its base. `_forward` gives the base's response, and `_inner` its arguments."""

    def __init__(self, base: Family, name: str) -> None:
        self.base, self.name = base, name
        self.params, self.known, self.chances, self.rivals = base.params, base.known, base.chances, base.rivals
        self.precision_powers = base.precision_powers

    @property
    def support(self) -> Support:  # type: ignore[override]
        return self.support_given(*self.known.values())

    def support_given(self, *known: Value) -> Support:
        return self.base.support_given(*known)

    @property
    def predicted(self) -> list[str]:
        return self.base.predicted

    @property
    def links(self) -> dict[str, str]:
        return super().links | {name: link for name, link in self.base.links.items() if name in self.bounds}

    def _rebuilt_on(self, base: Family) -> Family:
        """The same construction on another base."""
        twin = copy.copy(self)
        Derived.__init__(twin, base, self.name)
        return twin

    def for_regression(self) -> Family:
        base = self.base.for_regression()
        return self if base is self.base else self._rebuilt_on(base)

    def _forward(self, y: Value, /) -> Value:
        return y

    def _inner(self, params: Sequence[Parameter]) -> Sequence[Parameter]:
        return params

    def _logpdf(self, y: Value, *params: Parameter) -> Value:
        return self.base._logpdf(y, *self._inner(params))

    def _logcdf(self, y: Value, *params: Parameter) -> Value:
        return self.base._logcdf(self._forward(y), *self._inner(params))

    def _logsf(self, y: Value, *params: Parameter) -> Value:
        return self.base._logsf(self._forward(y), *self._inner(params))

    def _start(self, y: Value, average: Average, *known: Value) -> Values:
        return self.base._start(self._forward(y), average, *known)


class Reparametrised(Derived):
    """A family with other parameters than its base. `to_base` and `from_base` map them each way."""

    def __init__(
        self,
        base: Family,
        params: Declarations,
        to_base: Callable[..., Sequence[Parameter]],
        from_base: Callable[..., Values],
        dispersion: Formula | None = None,
        chances: Sequence[str] = (),
        precision_powers: Mapping[str, float] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(base, name or base.name)
        self.params, self.chances, self._to_base, self._from_base = dict(params.items()), chances, to_base, from_base
        self.dispersion, self.saturated, self.precision_powers = dispersion, base.saturated, precision_powers or {}

    predicted, links, for_regression = Family.predicted, Family.links, Family.for_regression

    def _inner(self, params: Sequence[Parameter]) -> Sequence[Parameter]:
        count = len(self.names)
        return self.base._prepared([*self._to_base(*params[:count]), *params[count:]])

    def _quantile(self, probability: Value, *params: Parameter) -> Value:
        return self.base._quantile(probability, *self._inner(params))

    def _moments(self, *params: Parameter) -> Pair:
        return self.base._moments(*self._inner(params))

    def _sample(self, random: np.random.Generator, shape: Shape, *params: np.ndarray) -> Value:
        return self.base.sample(random, *self._inner(self._prepared(params)), size=shape)

    def _start(self, y: Value, average: Average, *known: Value) -> Values:
        return self._from_base(*self.base._start(y, average, *known))


class WithFractions(Derived):
    """The formula of a family of counts, on the numbers between them too. It describes their mean alone."""

    def support_given(self, *known: Value) -> Support:
        return self.base.support_given(*known)._replace(discrete=False)

    def _quantile(self, probability: Value, *params: Parameter) -> Value:
        return probability + math.nan

    def _logcdf(self, y: Value, *params: Parameter) -> Value:
        return y + math.nan

    _logsf = _logcdf

    def _moments(self, *params: Parameter) -> Pair:
        return self.base._moments(*params)

    def _sample(self, random: np.random.Generator, shape: Shape, *params: np.ndarray) -> Value:
        raise ModelError("A fractional response has no distribution to simulate from.")


class Transformed(Derived):
    """The family of y where `_forward(y)`, an increasing function, follows the base."""

    _backward: Elementwise
    _log_slope: Elementwise

    def _logpdf(self, y: Value, *params: Parameter) -> Value:
        return self.base._logpdf(self._forward(y), *params) + self._log_slope(y)

    def _quantile(self, probability: Value, *params: Parameter) -> Value:
        return self._backward(self.base._quantile(probability, *params))

    def _sample(self, random: np.random.Generator, shape: Shape, *params: np.ndarray) -> Value:
        return self._backward(self.base._sample(random, shape, *params))


class LogOf(Transformed):
    """The family of y where log(y) follows `base`."""

    link = "log"
    _forward, _backward = staticmethod(jnp.log), staticmethod(jnp.exp)

    def support_given(self, *known: Value) -> Support:
        return POSITIVE

    def _log_slope(self, y: Value) -> Value:
        return -jnp.log(y)

    def _moments(self, *params: Parameter) -> Pair:
        if not hasattr(self.base, "_z_log_mgf"):
            return super()._moments(*params)
        first, second = (self.base._z_log_mgf(order * plain(params[1]), *params[2:]) for order in (1, 2))
        mean = jnp.exp(plain(params[0]) + first)
        return mean, jnp.where(second < math.inf, mean**2 * jnp.expm1(second - 2 * first), math.inf)


class Shifted(Transformed):
    def __init__(self, base: Family, threshold: Value) -> None:
        super().__init__(base, base.name)
        self._threshold = threshold

    def support_given(self, *known: Value) -> Support:
        inner, shift = self.base.support_given(*known), self._threshold
        return inner._replace(lower=inner.lower + shift, upper=inner.upper + shift, example=inner.example + shift)

    def _forward(self, y: Value) -> Value:
        return y - self._threshold

    def _backward(self, y: Value) -> Value:
        return y + self._threshold

    def _log_slope(self, y: Value) -> Value:
        return 0.0

    def _moments(self, *params: Parameter) -> Pair:
        mean, variance = self.base._moments(*params)
        return mean + self._threshold, variance


class _Limited(Derived):
    def __init__(self, base: Family, name: str, lower: Value | None, upper: Value | None) -> None:
        super().__init__(base, name)
        self._lower, self._upper = lower, upper

    def support_given(self, *known: Value) -> Support:
        inner = self.base.support_given(*known)
        lower, upper = inner.lower, inner.upper
        if self._lower is not None:
            lower = _larger(lower, -((-self._lower) // 1) if inner.discrete else self._lower)
        if self._upper is not None:
            upper = -_larger(-upper, -(self._upper // 1 if inner.discrete else self._upper))
        closed = inner.closed[0] or self._lower is not None, inner.closed[1] or self._upper is not None
        return inner._replace(lower=lower, upper=upper, closed=closed)

    def _just_below(self, y: Value) -> Value:
        """The point above which lies all that is y or more."""
        return jnp.ceil(y) - 1 if self.base.support.discrete else jnp.asarray(y, float)


def _larger(a: Value, b: Value) -> Value:
    """The larger of two limits. One that is NaN, as an infinite one becomes on rounding, gives way."""
    return (np if all(isinstance(x, float | int | np.ndarray | np.number) for x in (a, b)) else jnp).fmax(a, b)


class Censored(_Limited):
    def support_given(self, *known: Value) -> Support:
        support = super().support_given(*known)
        return support._replace(atom=support.atom or self._lower is not None)

    def _logpdf(self, y: Value, *params: Parameter) -> Value:
        exact: Mask = True
        tails: Value = 0.0
        if self._lower is not None:
            exact = y > self._lower
            tails = self.base._guarded_logcdf(y, *params)
        if self._upper is not None:
            exact &= y < self._upper
            tails = jnp.where(y >= self._upper, self.base._guarded_logsf(self._just_below(y), *params), tails)
        return jnp.where(exact, self.base._guarded_logpdf(y, *params), tails)

    def _logcdf(self, y: Value, *params: Parameter) -> Value:
        return self.base._guarded_logcdf(y, *params)

    def _logsf(self, y: Value, *params: Parameter) -> Value:
        return self.base._guarded_logsf(y, *params)

    def _quantile(self, probability: Value, *params: Parameter) -> Value:
        return self.base._quantile(probability, *params)  # and the guard clips it

    def _sample(self, random: np.random.Generator, shape: Shape, *params: np.ndarray) -> Value:
        support = self._support_of(params)
        return np.clip(self.base._sample(random, shape, *params), support.lower, support.upper)

    def _start(self, y: Value, average: Average, *known: Value) -> Values:
        inner = self.base.support_given(*known)
        return self.base._start(jnp.where(inner.contains(y), y, average(y)), average, *known)


class Truncated(FromTails, _Limited):
    def _log_mass(self, lower: Value | None, upper: Value | None, params: Sequence[Parameter]) -> Value:
        """The base's log probability above `lower` and up to `upper`. None is no limit."""
        if lower is None:
            return 0.0 if upper is None else self.base._guarded_logcdf(jnp.asarray(upper, float), *params)
        if upper is None:
            return self.base._guarded_logsf(lower, *params)
        return self.base._guarded_between(lower, jnp.asarray(upper, float), *params)

    @property
    def _floor(self) -> Value | None:
        return None if self._lower is None else self._just_below(self._lower)

    def _logpdf(self, y: Value, *params: Parameter) -> Value:
        return self.base._guarded_logpdf(y, *params) - self._log_mass(self._floor, self._upper, params)

    def support_given(self, *known: Value) -> Support:
        support = super().support_given(*known)
        margin = 0.0 if support.discrete else -_larger(-1.0, (support.lower - support.upper) / 2)
        last = support.upper - (1.0 if support.discrete else margin)
        return support._replace(example=_larger(support.lower + margin, -_larger(-last, -support.example)))

    def _tails(self, y: Value, *params: Parameter) -> Pair:
        whole = self._log_mass(self._floor, self._upper, params)
        return self._log_mass(self._floor, y, params) - whole, self._log_mass(y, self._upper, params) - whole


class ZeroInflated(Derived):
    def __init__(self, base: Family) -> None:
        super().__init__(base, f"zero_inflated_{base.name}")
        self.params, self.chances = {**base.params, "zero": bounded(0.2, 0, 1)}, (*base.chances, "zero")
        self.saturated = base.saturated

    def _rebuilt_on(self, base: Family) -> Family:
        return ZeroInflated(base)

    def support_given(self, *known: Value) -> Support:
        inner = self.base.support_given(*known)
        return inner._replace(closed=(True, inner.closed[1]), atom=True)

    def _parts(self, params: Sequence[Parameter]) -> tuple[Chance, list[Parameter]]:
        zero = params[count := len(self.base.names)]
        return zero if isinstance(zero, Chance) else Chance(zero), [*params[:count], *params[count + 1 :]]

    def _mixed(self, zero: Chance, log_base: Value) -> Value:
        return special.log_weighted_sum([zero.value, zero.complement], [0.0, log_base])

    def _logpdf(self, y: Value, *params: Parameter) -> Value:
        zero, inner = self._parts(params)
        if not self.base.support.atom:
            density = self.base._logpdf(jnp.where(y == 0, self.base.support.example, y), *inner)
            return zero.log_outcome(1.0 * (y == 0), 1.0 * (y != 0)) + jnp.where(y == 0, 0.0, density)
        density = self.base._logpdf(y, *inner)
        mixed = self._mixed(zero, jnp.where(y == 0, density, 0.0))
        return jnp.where(y == 0, mixed, zero.log_outcome(0.0, 1.0 * (y != 0)) + density)

    def _logcdf(self, y: Value, *params: Parameter) -> Value:
        zero, inner = self._parts(params)
        return smaller_tail(self._mixed(zero, self.base._guarded_logcdf(y, *inner)), self._logsf(y, *params))

    def _logsf(self, y: Value, *params: Parameter) -> Value:
        zero, inner = self._parts(params)
        return zero.log_outcome(0.0, 1.0) + self.base._guarded_logsf(y, *inner)

    def _quantile(self, probability: Value, *params: Parameter) -> Value:
        zero, inner = self._parts(params)
        return self.base._guarded_quantile(jnp.maximum((probability - zero.value) / zero.complement, 0.0), *inner)

    def _moments(self, *params: Parameter) -> Pair:
        zero, inner = self._parts(params)
        mean, variance = self.base._moments(*inner)
        return zero.complement * mean, zero.complement * (variance + zero.value * mean**2)

    def _sample(self, random: np.random.Generator, shape: Shape, *params: np.ndarray) -> Value:
        zero, inner = self._parts(params)
        return self.base._sample(random, shape, *inner) * (random.random(shape) >= zero.value)

    def _start(self, y: Value, average: Average, *known: Value) -> Values:
        extra = jnp.where(y == 0, 0.6 if self.base.support.atom else 1.0, 0.0)
        y = y if self.base.support.atom else jnp.where(y == 0, self.base.support.example, y)
        inner = self.base._start(y, reweighted(average, 1 - extra), *known)
        return (*inner, jnp.clip(average(extra), 0.02, 0.98)) if len(inner) == len(self.base.names) else inner


def log_of(family: Family, name: str | None = None) -> Family:
    """The family of y where log(y) follows the given one."""
    if family.support != REAL:
        raise ModelError(f"log_of needs a family on the real line, but {family.name} takes {family.support}.")
    return LogOf(family, name or f"log_{family.name}")


def shifted(family: Family, threshold: Value) -> Family:
    """The family of y where y - threshold follows the given one."""
    return Shifted(family, threshold)


def censored(family: Family, lower: Value | None = None, upper: Value | None = None) -> Family:
    """The family whose values beyond a limit are recorded as that limit. A limit may differ by row."""
    return Censored(family, f"censored_{family.name}", lower, upper)


def truncated(family: Family, lower: Value | None = None, upper: Value | None = None) -> Family:
    """The family of which only values with lower <= y <= upper are seen at all. A limit may differ by row."""
    return Truncated(family, f"truncated_{family.name}", lower, upper)


def with_fractions(family: Family) -> Family:
    """A family of counts whose density also takes the numbers between them, as a quasi-likelihood."""
    return WithFractions(family, family.name)


def zero_inflated(family: Family) -> Family:
    """The family with extra zeros, whose probability is a further parameter, `zero`."""
    if np.any(family.support.lower != 0):
        raise ModelError(f"zero_inflated needs a family that starts at 0, but {family.name} takes {family.support}.")
    return ZeroInflated(family)
