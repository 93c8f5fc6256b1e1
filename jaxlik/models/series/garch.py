"""GARCH, GJR-GARCH and EGARCH with a constant mean."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxlik import families, special
from jaxlik.extend import Constraint, Declarations, Nesting, Params, Recursion, Row, Space, State, bounded, positive


def _names(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}{lag}" for lag in range(1, count + 1)]


def _pushed(lags: Array, newest: Array) -> Array:
    return jnp.concatenate([jnp.atleast_1d(newest), lags[:-1]])


@dataclasses.dataclass(frozen=True)
class Garch(Recursion):
    p: int  # lags of the errors
    q: int  # lags of the variance
    form: str  # "garch", "gjr" or "egarch"
    heavy: bool  # Student's t errors, scaled to a variance of 1
    kind = "garch"

    def __str__(self) -> str:
        return f"{self.form.upper()}({self.p},{self.q}), {'student_t' if self.heavy else 'normal'} errors"

    @property
    def _lags(self) -> tuple[list[str], list[str], list[str]]:
        return _names("alpha", self.p), _names("gamma", self.p * (self.form != "garch")), _names("beta", self.q)

    def params(self) -> Declarations:
        (alphas, gammas, betas), logged = self._lags, self.form == "egarch"
        alpha, beta = (0.1 if self.q else 0.3) / self.p, 0.85 / max(self.q, 1)
        params: dict[str, Constraint | float] = {"mu": 0.0, "omega": 0.0 if logged else positive(0.05)}
        params |= dict.fromkeys(alphas, alpha if logged else bounded(alpha, 0, 1))
        params |= dict.fromkeys(gammas, 0.0 if logged else bounded(0.0, -1, 2))
        params |= dict.fromkeys(betas, bounded(beta, -self.q if logged else 0, self.q if logged else 1))
        return params | ({"nu": bounded(8.0, 2)} if self.heavy else {})

    def options(self) -> dict[str, Any]:
        """A short or calm series can have a second maximum with little persistence, or on another lag."""
        alphas, _, betas = self._lags
        brief = dict.fromkeys(alphas, 0.5 / self.p) | dict.fromkeys(betas, 0.05 / max(self.q, 1))
        later = [dict.fromkeys(betas, 0.01) | {name: 0.8} for name in betas] if self.q > 1 else []
        return {"starts": [brief] * bool(betas) + later, "rivals": dict.fromkeys(betas, (0, 0.5, 0.9, 0.99, 1))}

    def start(self, y: Array, *x: Array) -> Params:
        mean = self.average(y, y)
        variance = self.average((y - mean) ** 2, y)
        if self.form == "egarch":
            return {"mu": mean, "omega": (0.15 if self.q else 1) * jnp.log(variance)}
        return {"mu": mean, "omega": (0.05 if self.q else 0.7) * variance}

    def initial(self, p: Params, y: Array) -> State:
        """Before the sample, each squared error and each variance is the mean squared error."""
        variance = self.average((y - p["mu"]) ** 2, y)
        logged = self.form == "egarch"
        size, tilt, level = (0.0, 0.0, jnp.log(variance)) if logged else (variance, variance / 2, variance)
        return jnp.full(self.p, size), jnp.full(self.p, tilt), jnp.full(max(self.q, 1), level)

    def step(
        self, p: Params, state: State, y: Array, x: Sequence[Array], noise: Array | None = None
    ) -> tuple[State, Row]:
        lagged = zip(self._lags, state, strict=True)
        level = p["omega"] + sum(p[name] * past[i] for names, past in lagged for i, name in enumerate(names))
        logged = self.form == "egarch"
        variance, log_variance = (jnp.exp(level), level) if logged else (level, jnp.log(level))
        y = y if noise is None else jnp.where(y == y, p["mu"] + jnp.sqrt(variance) * noise, y)
        error = jnp.where(self.seen(y), y - p["mu"], 0.0)
        if self.heavy:
            nu = p["nu"]
            density = special.log_gamma_ratio(nu / 2, 0.5) - 0.5 * jnp.log(math.tau * (1 - 2 / nu))
            density -= (nu + 1) / 2 * jnp.log1p(error**2 / variance / (nu - 2))
        else:
            density = -0.5 * (math.log(math.tau) + error**2 / variance)
        # In a gap, each shock is replaced by its expectation.
        if logged:
            z = error * jnp.exp(-0.5 * level)
            size, tilt = jnp.where(self.seen(y), special.kink(z) - math.sqrt(2 / math.pi), 0.0), z
        else:
            size = jnp.where(self.seen(y), error**2, variance)
            tilt = jnp.where(self.seen(y), jnp.where(error < 0, error**2, 0.0), variance / 2)
        row = Row(jnp.where(self.seen(y), density - 0.5 * log_variance, 0.0), p["mu"] + 0 * variance, variance, y)
        return tuple(map(_pushed, state, (size, tilt, level))), row

    def noise(self, random: np.random.Generator, p: Params, shape: tuple[int, ...]) -> NDArray:
        if not self.heavy:
            return random.standard_normal(shape)
        return families.student_t.sample(random, 0, np.sqrt(1 - 2 / p["nu"]), p["nu"], size=shape)

    def limits_beyond(self, null: "Garch", absent: set[str]) -> int | None:
        """Without shocks the variance is constant, and its persistence has no meaning."""
        is_larger = self.p >= null.p and self.q >= null.q and self.heavy >= null.heavy
        if not is_larger or (null.form != self.form and (null.form, self.form) != ("garch", "gjr")):
            return Nesting.NOT_NESTED
        if self.q and absent >= {*null._lags[0], *null._lags[1]}:
            return Nesting.IRREGULAR
        return (self.p - null.p + self.q - null.q) * (self.form != "egarch") + self.heavy - null.heavy

    def dynamics(self, space: Space) -> NDArray:
        return np.zeros(space.size, bool)  # these series are long

    def tails_of_error(self, p: Params, error: Array, row: Row) -> tuple[Array, Array]:
        if not self.heavy:
            return super().tails_of_error(p, error, row)
        arguments = error, 0.0, jnp.sqrt(row.variance * (1 - 2 / p["nu"])), p["nu"]
        return families.student_t.logcdf(*arguments), families.student_t.logsf(*arguments)

    def standard_quantile(self, probability: NDArray, p: Params) -> NDArray:
        from scipy.special import stdtrit

        nu = p["nu"] if self.heavy else np.inf
        return stdtrit(nu, probability) * np.sqrt(1 - 2 / nu)
