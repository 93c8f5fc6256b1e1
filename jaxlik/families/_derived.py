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
from jaxlik.families._family import Average, Family, reweighted
from jaxlik.families._links import Chance
from jaxlik.families._support import POSITIVE, REAL, Support

Shape = tuple[int, ...]


class Derived(Family):
    """By default the same as its base. `_inner` gives the base's arguments from its own."""

    def __init__(self, base: Family, name: str) -> None:
        self.base, self.name = base, name
        self.params, self.known, self.chances, self.rivals = base.params, base.known, base.chances, base.rivals
        self.precision_powers = base.precision_powers

    @property
    def support(self) -> Support:  # type: ignore[override]
        return self.support_given(*self.known.values())

    def support_given(self, *known: Any) -> Support:
        return self.base.support_given(*known)

    @property
    def predicted(self) -> list[str]:
        return self.base.predicted

    @property
    def links(self) -> dict[str, str]:
        return super().links | {name: link for name, link in self.base.links.items() if name in self.bounds}

    def _on(self, base: Family) -> Family:
        """The same construction on another base."""
        twin = copy.copy(self)
        Derived.__init__(twin, base, self.name)
        return twin

    def for_regression(self) -> Family:
        base = self.base.for_regression()
        return self if base is self.base else self._on(base)

    def _inner(self, params: Sequence[Any]) -> Sequence[Any]:
        return params

    def _logpdf(self, y: Any, *params: Any) -> Any:
        return self.base._logpdf(y, *self._inner(params))

    def _logcdf(self, y: Any, *params: Any) -> Any:
        return self.base._logcdf(y, *self._inner(params))

    def _logsf(self, y: Any, *params: Any) -> Any:
        return self.base._logsf(y, *self._inner(params))

    def _start(self, y: Any, average: Average, *known: Any) -> Sequence[Any]:
        return self.base._start(y, average, *known)


class Reparametrised(Derived):
    """`to_base` and `from_base` map the parameters each way."""

    def __init__(
        self,
        base: Family,
        name: str,
        params: Mapping[Any, Any],
        to_base: Callable[..., Sequence[Any]],
        from_base: Callable[..., Sequence[Any]],
        dispersion: Callable[..., Any] | None = None,
        chances: Sequence[str] = (),
        precision: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__(base, name)
        self.params, self.chances, self._to_base, self._from_base = params, chances, to_base, from_base
        self.dispersion, self.saturated, self.precision_powers = dispersion, base.saturated, precision or {}

    predicted, links, for_regression = Family.predicted, Family.links, Family.for_regression

    def _inner(self, params: Sequence[Any]) -> Sequence[Any]:
        count = len(self.names)
        return self.base._prepared([*self._to_base(*params[:count]), *params[count:]])

    def _quantile(self, probability: Any, *params: Any) -> Any:
        return self.base._quantile(probability, *self._inner(params))

    def _moments(self, *params: Any) -> tuple[Any, Any]:
        return self.base._moments(*self._inner(params))

    def _sample(self, random: np.random.Generator, shape: Shape, *params: Any) -> Any:
        return self.base.sample(random, *self._inner(self._prepared(params)), size=shape)

    def _start(self, y: Any, average: Average, *known: Any) -> Sequence[Any]:
        return self._from_base(*self.base._start(y, average, *known))


class WithFractions(Derived):
    """The formula of a family of counts, on the numbers between them too. It describes their mean alone."""

    def support_given(self, *known: Any) -> Support:
        return self.base.support_given(*known)._replace(discrete=False)

    def _quantile(self, probability: Any, *params: Any) -> Any:
        return probability + math.nan

    def _logcdf(self, y: Any, *params: Any) -> Any:
        return y + math.nan

    _logsf = _logcdf

    def _moments(self, *params: Any) -> tuple[Any, Any]:
        return self.base._moments(*params)

    def _sample(self, random: np.random.Generator, shape: Shape, *params: Any) -> Any:
        raise ModelError("A fractional response has no distribution to simulate from.")


class Transformed(Derived):
    """The family of y where `_forward(y)`, an increasing function, follows the base."""

    _forward: Callable[[Any], Any]
    _backward: Callable[[Any], Any]
    _log_slope: Callable[[Any], Any]

    def _logpdf(self, y: Any, *params: Any) -> Any:
        return self.base._logpdf(self._forward(y), *params) + self._log_slope(y)

    def _logcdf(self, y: Any, *params: Any) -> Any:
        return self.base._logcdf(self._forward(y), *params)

    def _logsf(self, y: Any, *params: Any) -> Any:
        return self.base._logsf(self._forward(y), *params)

    def _quantile(self, probability: Any, *params: Any) -> Any:
        return self._backward(self.base._quantile(probability, *params))

    def _sample(self, random: np.random.Generator, shape: Shape, *params: Any) -> Any:
        return self._backward(self.base._sample(random, shape, *params))

    def _start(self, y: Any, average: Average, *known: Any) -> Sequence[Any]:
        return self.base._start(self._forward(y), average, *known)


class LogOf(Transformed):
    """The family of y where log(y) follows `base`."""

    link = "log"
    _forward, _backward = staticmethod(jnp.log), staticmethod(jnp.exp)

    def support_given(self, *known: Any) -> Support:
        return POSITIVE

    def _log_slope(self, y: Any) -> Any:
        return -jnp.log(y)

    def _moments(self, *params: Any) -> tuple[Any, Any]:
        if not hasattr(self.base, "_z_log_mgf"):
            return super()._moments(*params)
        first, second = (self.base._z_log_mgf(order * params[1], *params[2:]) for order in (1, 2))
        mean = jnp.exp(params[0] + first)
        return mean, jnp.where(second < math.inf, mean**2 * jnp.expm1(second - 2 * first), math.inf)


class Shifted(Transformed):
    def __init__(self, base: Family, threshold: Any) -> None:
        super().__init__(base, base.name)
        self._threshold = threshold

    def support_given(self, *known: Any) -> Support:
        inner, shift = self.base.support_given(*known), self._threshold
        return inner._replace(lower=inner.lower + shift, upper=inner.upper + shift, example=inner.example + shift)

    def _forward(self, y: Any) -> Any:
        return y - self._threshold

    def _backward(self, y: Any) -> Any:
        return y + self._threshold

    def _log_slope(self, y: Any) -> Any:
        return 0.0

    def _moments(self, *params: Any) -> tuple[Any, Any]:
        mean, variance = self.base._moments(*params)
        return mean + self._threshold, variance


class _Limited(Derived):
    def __init__(self, base: Family, name: str, lower: Any, upper: Any) -> None:
        super().__init__(base, name)
        self._lower, self._upper = lower, upper

    def support_given(self, *known: Any) -> Support:
        inner = self.base.support_given(*known)
        lower, upper = inner.lower, inner.upper
        if self._lower is not None:
            lower = _larger(lower, -((-self._lower) // 1) if inner.discrete else self._lower)
        if self._upper is not None:
            upper = -_larger(-upper, -(self._upper // 1 if inner.discrete else self._upper))
        closed = inner.closed[0] or self._lower is not None, inner.closed[1] or self._upper is not None
        return inner._replace(lower=lower, upper=upper, closed=closed)

    def _just_below(self, y: Any) -> Any:
        """The point above which lies all that is y or more."""
        return jnp.ceil(y) - 1 if self.base.support.discrete else jnp.asarray(y, float)


def _larger(a: Any, b: Any) -> Any:
    """A limit that is NaN gives way, as an infinite one becomes on rounding."""
    return (np if all(isinstance(x, float | int | np.ndarray | np.number) for x in (a, b)) else jnp).fmax(a, b)


class Censored(_Limited):
    def support_given(self, *known: Any) -> Support:
        support = super().support_given(*known)
        return support._replace(atom=support.atom or self._lower is not None)

    def _logpdf(self, y: Any, *params: Any) -> Any:
        base, exact = self.base, True
        tails: Any = 0.0
        if self._lower is not None:
            exact = y > self._lower
            tails = base._guarded_logcdf(y, *params)
        if self._upper is not None:
            exact &= y < self._upper
            tails = jnp.where(y >= self._upper, base._guarded_logsf(self._just_below(y), *params), tails)
        return jnp.where(exact, base._guarded_logpdf(y, *params), tails)

    def _logcdf(self, y: Any, *params: Any) -> Any:
        return self.base._guarded_logcdf(y, *params)

    def _logsf(self, y: Any, *params: Any) -> Any:
        return self.base._guarded_logsf(y, *params)

    def _quantile(self, probability: Any, *params: Any) -> Any:
        return self.base._quantile(probability, *params)  # and the guard clips it

    def _sample(self, random: np.random.Generator, shape: Shape, *params: Any) -> Any:
        support = self._support_of(params)
        return np.clip(self.base._sample(random, shape, *params), support.lower, support.upper)

    def _start(self, y: Any, average: Average, *known: Any) -> Sequence[Any]:
        inner = self.base.support_given(*known)
        return self.base._start(jnp.where(inner.contains(y), y, average(y)), average, *known)


class Truncated(_Limited):
    def _log_mass(self, lower: Any, upper: Any, params: Sequence[Any]) -> Any:
        """Of the base, above `lower` and up to `upper`. None is no limit."""
        if lower is None:
            return 0.0 if upper is None else self.base._guarded_logcdf(jnp.asarray(upper, float), *params)
        if upper is None:
            return self.base._guarded_logsf(lower, *params)
        return self.base._guarded_between(lower, jnp.asarray(upper, float), *params)

    @property
    def _floor(self) -> Any:
        return None if self._lower is None else self._just_below(self._lower)

    def _logpdf(self, y: Any, *params: Any) -> Any:
        return self.base._guarded_logpdf(y, *params) - self._log_mass(self._floor, self._upper, params)

    def support_given(self, *known: Any) -> Support:
        support = super().support_given(*known)
        margin = 0.0 if support.discrete else -_larger(-1.0, (support.lower - support.upper) / 2)
        last = support.upper - (1.0 if support.discrete else margin)
        return support._replace(example=_larger(support.lower + margin, -_larger(-last, -support.example)))

    def _tails(self, y: Any, params: Sequence[Any]) -> tuple[Any, Any]:
        whole = self._log_mass(self._floor, self._upper, params)
        return self._log_mass(self._floor, y, params) - whole, self._log_mass(y, self._upper, params) - whole

    def _logcdf(self, y: Any, *params: Any) -> Any:
        return smaller_tail(*self._tails(y, params))

    def _logsf(self, y: Any, *params: Any) -> Any:
        return smaller_tail(*self._tails(y, params)[::-1])


def smaller_tail(wanted: Any, other: Any) -> Any:
    """The logarithm of a probability, from that of its complement where that has more digits."""
    return jnp.where(wanted <= other, wanted, special.log1mexp(jnp.where(wanted <= other, -1.0, other)))


class ZeroInflated(Derived):
    def __init__(self, base: Family) -> None:
        super().__init__(base, f"zero_inflated_{base.name}")
        self.params, self.chances = {**base.params, "zero": bounded(0.2, 0, 1)}, (*base.chances, "zero")
        self.saturated = base.saturated

    def _on(self, base: Family) -> Family:
        return ZeroInflated(base)

    def support_given(self, *known: Any) -> Support:
        inner = self.base.support_given(*known)
        return inner._replace(closed=(True, inner.closed[1]), atom=True)

    def _parts(self, params: Sequence[Any]) -> tuple[Any, list[Any]]:
        count = len(self.base.names)
        return params[count], [*params[:count], *params[count + 1 :]]

    def _mixed(self, zero: Chance, log_base: Any) -> Any:
        return special.log_weighted_sum([zero.value, zero.complement], [0.0, log_base])

    def _logpdf(self, y: Any, *params: Any) -> Any:
        zero, inner = self._parts(params)
        if not self.base.support.atom:
            density = self.base._logpdf(jnp.where(y == 0, self.base.support.example, y), *inner)
            return zero.log_outcome(1.0 * (y == 0), 1.0 * (y != 0)) + jnp.where(y == 0, 0.0, density)
        density = self.base._logpdf(y, *inner)
        mixed = self._mixed(zero, jnp.where(y == 0, density, 0.0))
        return jnp.where(y == 0, mixed, zero.log_outcome(0.0, 1.0 * (y != 0)) + density)

    def _logcdf(self, y: Any, *params: Any) -> Any:
        zero, inner = self._parts(params)
        return smaller_tail(self._mixed(zero, self.base._guarded_logcdf(y, *inner)), self._logsf(y, *params))

    def _logsf(self, y: Any, *params: Any) -> Any:
        zero, inner = self._parts(params)
        return zero.log_outcome(0.0, 1.0) + self.base._guarded_logsf(y, *inner)

    def _quantile(self, probability: Any, *params: Any) -> Any:
        zero, inner = self._parts(params)
        return self.base._guarded_quantile(jnp.maximum((probability - zero.value) / zero.complement, 0.0), *inner)

    def _moments(self, *params: Any) -> tuple[Any, Any]:
        zero, inner = self._parts(params)
        mean, variance = self.base._moments(*inner)
        return zero.complement * mean, zero.complement * (variance + zero.value * mean**2)

    def _sample(self, random: np.random.Generator, shape: Shape, *params: Any) -> Any:
        zero, inner = self._parts(params)
        return self.base._sample(random, shape, *inner) * (random.random(shape) >= zero)

    def _start(self, y: Any, average: Average, *known: Any) -> Sequence[Any]:
        extra = jnp.where(y == 0, 0.6 if self.base.support.atom else 1.0, 0.0)
        y = y if self.base.support.atom else jnp.where(y == 0, self.base.support.example, y)
        inner = self.base._start(y, reweighted(average, 1 - extra), *known)
        return (*inner, jnp.clip(average(extra), 0.02, 0.98)) if len(inner) == len(self.base.names) else inner


def log_of(family: Family, name: str | None = None) -> Family:
    """The family of y where log(y) follows the given one."""
    if family.support != REAL:
        raise ModelError(f"log_of needs a family on the real line, but {family.name} takes {family.support}.")
    return LogOf(family, name or f"log_{family.name}")


def shifted(family: Family, threshold: Any) -> Family:
    """The family of y where y - threshold follows the given one."""
    return Shifted(family, threshold)


def censored(family: Family, lower: Any = None, upper: Any = None) -> Family:
    """Values beyond a limit are recorded as that limit. A limit may differ by row."""
    return Censored(family, f"censored_{family.name}", lower, upper)


def truncated(family: Family, lower: Any = None, upper: Any = None) -> Family:
    """Only values with lower <= y <= upper are seen at all. A limit may differ by row."""
    return Truncated(family, f"truncated_{family.name}", lower, upper)


def with_fractions(family: Family) -> Family:
    """A family of counts whose density also takes the numbers between them, as a quasi-likelihood."""
    return WithFractions(family, family.name)


def zero_inflated(family: Family) -> Family:
    """The family with extra zeros, whose probability is a further parameter, `zero`."""
    if np.any(family.support.lower != 0):
        raise ModelError(f"zero_inflated needs a family that starts at 0, but {family.name} takes {family.support}.")
    return ZeroInflated(family)
