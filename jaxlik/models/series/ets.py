"""Exponential smoothing in state-space form (Hyndman, Koehler, Ord and Snyder, 2008)."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxlik import families
from jaxlik.extend import Declarations, Nesting, Params, Recursion, Row, State, bounded, positive
from jaxlik.families import Family

_LEAST, _MOST = 0.0001, 0.9999
_WEIGHTS = ("alpha", "beta_ratio", "gamma_ratio", "phi")
# Further starts, without and with a season. They are where rival maxima of real series most often lie.
_OTHER_WEIGHTS = (
    [(0.02, _LEAST, 0, 0.98), (0.9, _LEAST, 0, 0.8), (0.5, _MOST, 0, 0.8), (0.02, _MOST, 0, 0.98)],
    [(0.02, 0.1, _LEAST, 0.98), (0.2, 0.7, 0.1, 0.85), (0.5, _LEAST, 0.4, 0.9)],
)
_WILD = 0.3  # the typical change of a series' logarithm from which it gets further starts
# For a family of positive numbers: the parameter that is left, and its arguments for a mean of 1.
UNIT_MEAN: dict[str, tuple[str, Callable[[Array], tuple[Array | float, ...]]]] = {
    "gamma": ("shape", lambda shape: (shape, shape)),
    "inverse_gaussian": ("shape", lambda shape: (1.0, shape)),
    "lognormal": ("sigma", lambda sigma: (-0.5 * sigma**2, sigma)),
}


@dataclasses.dataclass(frozen=True)
class Ets(Recursion):
    error: str  # "A" or "M"
    trend: str  # "N", "A" or "Ad"
    season: str  # "N", "A" or "M"
    length: int  # of the season
    family: Family
    kind = "ets"

    def __str__(self) -> str:
        length = "" if self.season == "N" else f"[{self.length}]"
        return f"ETS({self.error},{self.trend},{self.season}){length}, {self.family.name} errors"

    @property
    def period(self) -> int:
        return 1 if self.season == "N" else self.length

    @property
    def forecasts_by(self) -> str:
        linear = self.error == "A" and self.season != "M" and self.family is families.normal
        return "impulse" if linear else "simulation"

    def support(self) -> families.Support | None:
        return families.POSITIVE if "M" in (self.error, self.season) else None

    @property
    def _seasons(self) -> list[str]:
        """The names of the initial seasons. The last follows from the others."""
        return [f"s{i}" for i in range(1, self.period)]

    @property
    def _spread(self) -> list[str]:
        """The family's parameters."""
        return [UNIT_MEAN[self.family.name][0]] if self.family.name in UNIT_MEAN else self.family.names[1:]

    def params(self) -> Declarations:
        params: dict[str, Any] = {"alpha": bounded(0.5, _LEAST, _MOST)}
        if self.trend != "N":
            params["beta_ratio"] = bounded(0.5 if self.season == "N" else 0.1, _LEAST, _MOST)
        params |= {"gamma_ratio": bounded(_LEAST, _LEAST, _MOST)} if self.season != "N" else {}
        params |= {"phi": bounded(0.98, 0.8, 0.98)} if self.trend == "Ad" else {}
        params |= {"l0": 0.0} | ({"b0": 0.0} if self.trend != "N" else {})
        params |= dict.fromkeys(self._seasons, 1.0 if self.season == "M" else 0.0)
        return params | {self._named(name): self.family.params.get(name, positive(1.0)) for name in self._spread}

    @staticmethod
    def _named(name: str) -> str:
        return "error_alpha" if name == "alpha" else name

    def weights(self, p: Params) -> Params:
        """The parameters, with beta and gamma in place of their shares of alpha and of 1 - alpha."""
        whole = {"beta_ratio": p["alpha"], "gamma_ratio": 1 - p["alpha"]}
        return {name.removesuffix("_ratio"): v * whole[name] if name in whole else v for name, v in p.items()}

    def options(self) -> dict[str, Any]:
        weights = [name for name in _WEIGHTS if name in self.params()]
        starts = self._positive_starts if self.support() else self._other_weights()
        return {
            "report": self.weights if len(weights) > 1 else None,
            "starts": starts,
            "rivals": dict.fromkeys(weights),
        }

    def _own(self, values: Params) -> Params:
        return {name: value for name, value in values.items() if name in self.params()}

    def _other_weights(self) -> list[Params]:
        # Two starts serve without a trend, and for a wholly additive seasonal model, where a third finds little.
        needs_all = self.trend != "N" and (self.season == "N" or self.support())
        others = _OTHER_WEIGHTS[self.season != "N"][: None if needs_all else 2]
        return [self._own(dict(zip(_WEIGHTS, values, strict=True))) for values in others]

    def _positive_starts(self, y: Array) -> list[Params]:
        """In a wild series, each forecast near 0 is a wall between maxima. A high and level start meets none."""
        changes = jnp.log(y[1:] / y[:-1])
        unless_calm = jnp.where(self.average(changes**2, changes) > _WILD**2, 1.0, jnp.nan)
        high = {"beta_ratio": _LEAST, "l0": jnp.max(jnp.where(y == y, y, 0.0)), "b0": 0.0}
        seasons = dict.fromkeys(self._seasons, float(self.season == "M"))
        starts = [self._own({**high, **seasons, "alpha": alpha}) for alpha in (0.1, 0.5)]
        return self._other_weights() + [{name: unless_calm * v for name, v in start.items()} for start in starts]

    def limits_beyond(self, null: "Ets", absent: set[str]) -> int | None:
        """The weight of a trend or a season has no meaning without it, and neither has the damping."""
        if self.error != null.error or null.season not in ("N", self.season):
            return Nesting.NOT_NESTED
        return Nesting.IRREGULAR if (self.trend, self.season) != (null.trend, null.season) else None

    def initial(self, p: Params, y: Array) -> State:
        seasons = [p[name] for name in self._seasons]
        last = self.period * (self.season == "M") - sum(seasons)
        return p["l0"], p.get("b0", 0.0), jnp.array([*seasons, last], float)

    def _errors(self, p: Params) -> tuple[float, Sequence[Any]]:
        """The centre of the family, and its arguments."""
        own = [p[self._named(name)] for name in self._spread]
        return (1.0, UNIT_MEAN[self.family.name][1](*own)) if self.family.name in UNIT_MEAN else (0.0, (0.0, *own))

    def step(
        self, p: Params, state: State, y: Array, x: Sequence[Array], noise: Array | None = None
    ) -> tuple[State, Row]:
        (level, slope, seasons), p, (centre, arguments) = state, self.weights(p), self._errors(p)
        slope = 0.0 if self.trend == "N" else p.get("phi", 1.0) * slope
        level += slope
        mean = {"N": level, "A": level + seasons[0], "M": level * seasons[0]}[self.season]
        unit = mean if self.error == "M" else 1.0
        y = y if noise is None else jnp.where(y == y, mean + unit * (noise - centre), y)
        error = jnp.where(self.seen(y), y - mean, 0.0)
        term = jnp.where(
            self.seen(y), self.family.logpdf_inside(centre + error / unit, *arguments) - jnp.log(unit), 0.0
        )

        adjusted, seasonal = (error / seasons[0], error / level) if self.season == "M" else (error, error)
        if self.season != "N":
            seasons = jnp.append(seasons[1:], seasons[0] + p["gamma"] * seasonal)
        state = level + p["alpha"] * adjusted, slope + p["beta"] * adjusted if self.trend != "N" else 0.0, seasons
        return state, Row(term, mean, unit**2 * self.family.variance(*arguments), y)

    def tails_of_error(self, p: Params, error: Array, row: Row) -> tuple[Array, Array]:
        centre, arguments = self._errors(p)
        value = centre + error / (row.mean if self.error == "M" else 1.0)
        return self.family.logcdf(value, *arguments), self.family.logsf(value, *arguments)

    def as_noise(self, errors: NDArray, means: NDArray) -> NDArray:
        return (self.family.name in UNIT_MEAN) + (errors / means if self.error == "M" else errors)

    def noise(self, random: np.random.Generator, p: Params, shape: tuple[int, ...]) -> NDArray:
        return self.family.sample(random, *self._errors(p)[1], size=shape)

    def start(self, y: Array, *x: Array) -> Params:
        """A line and the seasons about it, by least squares that stress the first rows."""
        time = 1.0 + jnp.arange(y.shape[0])
        weights = jnp.where(y == y, jnp.exp(-(((time - 1) / (4 + 2 * self.period)) ** 2)) + 1e-9, 0.0)
        members = (jnp.arange(y.shape[0])[:, None] % self.period == np.arange(self.period)) * weights[:, None] + 1e-300
        value = jnp.where(y == y, y, 0.0)
        moments = time, value, time * value, time * time
        times, values, products, squares = (v @ members / members.sum(axis=0) for v in moments)
        slope = 0.0 if self.trend == "N" else jnp.sum(products - times * values) / jnp.sum(squares - times**2)
        level = jnp.mean(values - slope * times)
        if self.support():  # the line must stay above 0
            slope, level = jnp.where(level > 0, slope, 0.0), jnp.where(level > 0, level, jnp.mean(values))
            slope = jnp.maximum(slope, -0.02 * level)
        line = level + slope * times
        about = values / line if self.season == "M" else values - line
        seasons = about / jnp.mean(about) if self.season == "M" else about - jnp.mean(about)
        starts = {"l0": level} if self.trend == "N" else {"l0": level, "b0": slope}
        starts |= dict(zip(self._seasons, seasons, strict=False))

        changes = (y[1:] - y[:-1]) / (y[1:] if self.error == "M" else 1.0)
        spread = jnp.sqrt(self.average(changes**2, changes))
        if self.family.name in UNIT_MEAN:
            return starts | {self._spread[0]: spread if self._spread == ["sigma"] else spread**-2}
        return starts | {self._spread[0]: spread / math.sqrt(2)}
