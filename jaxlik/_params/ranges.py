"""The values that the reported parameters can take, so that no interval leaves them."""

import functools
import math
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik._params import constraints
from jaxlik._params.space import Space

_PROBES, _PROBED_DECADES = 512, (1, 3, 12)
_PLATEAU = 0.05  # the share of the probes that must reach an extreme for it to count as a limit
_NATURAL_LIMITS = (-np.inf, -1.0, 0.0, 1.0, np.inf)


class Tie(NamedTuple):
    """Some parameters that a constraint ties together, in a form that can be saved."""

    first: int
    kind: str
    shape: tuple[int, ...]
    limit: float

    def constraint(self) -> constraints.Constraint:
        value = np.zeros(self.shape)
        makers = (constraints.simplex, constraints.ordered, constraints.covariance, constraints.invertible)
        maker = next((maker for maker in makers if maker.__name__ == self.kind), None)
        return maker(value) if maker else constraints.stationary(value, self.limit)


class Ranges(NamedTuple):
    """The two ends of each reported parameter's range."""

    lower: NDArray
    upper: NDArray
    is_open: NDArray  # the ends are approached and never reached, as 0 is by an exponential
    ties: tuple[Tie, ...] = ()

    @staticmethod
    @functools.lru_cache(maxsize=32)
    def of(space: Space) -> "Ranges":
        """What a constraint or `report=` computes has the range that it shows on points all over the space."""
        if space.reports_coordinates:
            return Ranges(space.lower, space.upper, np.zeros(space.size, bool))
        points, ties, first = scattered(space), [], 0
        with np.errstate(all="ignore"):
            if space.has_report:
                values, jacobian = jax.device_get(jax.jit(jax.vmap(space.linearised))(points))
                is_open = ~((jacobian != 0) & (jacobian == jacobian) & ~space.unbounded).any(axis=(0, 2))
            else:
                values = np.hstack([value.reshape(len(points), -1) for value in space.natural(points).values()])
                is_open = np.zeros(values.shape[1], bool)
        for constraint in () if space.has_report else space.constraints.values():
            if not constraint.elementwise:
                ties.append(Tie(first, type(constraint).__name__.lower(), constraint.shape, float(constraint.upper[0])))
            first += constraint.value.size
        lower, upper, own = -_highest(-values), _highest(values), space.coordinates_of_reported
        lower[own >= 0], upper[own >= 0] = space.lower[own[own >= 0]], space.upper[own[own >= 0]]
        return Ranges(lower, upper, is_open, tuple(ties))

    def take(self, elements: NDArray) -> "Ranges":
        return Ranges(self.lower[elements], self.upper[elements], self.is_open[elements])

    def moved(self, centres: NDArray, steps: NDArray) -> NDArray:
        """Each parameter, on the last axis, stops at an end of its range. Towards an open end it moves by factors."""
        points = centres + steps
        if (bent := self.is_open & (np.isfinite(self.lower) | np.isfinite(self.upper))).any():
            with np.errstate(all="ignore"):
                above, below = centres - self.lower, self.upper - centres
                growth = np.exp(steps / above + steps / below)
                between = self.lower + (above + below) / (1 + below / (above * growth))
                one_sided = np.where(below < np.inf, self.upper - below / growth, self.lower + above * growth)
                curve = np.where(above + below < np.inf, between, one_sided)
            points = np.where(bent & (above > 0) & (below > 0), curve, points)
        points = np.clip(points, np.minimum(self.lower, centres), np.maximum(self.upper, centres))
        for tie in self.ties:
            constraint, part = tie.constraint(), points[..., tie.first : tie.first + math.prod(tie.shape)]
            values = part.reshape(*part.shape[:-1], *tie.shape)
            with np.errstate(all="ignore"):
                inside = constraint.natural(np.clip(constraint.coordinates(values), constraint.lower, constraint.upper))
            part[:] = inside.reshape(part.shape)
        return points


def _highest(values: NDArray) -> NDArray:
    """For each column, a number that it does not exceed."""
    highest = np.fmax.reduce(values)
    is_plateau = np.isclose(values, highest, 1e-12, 0).mean(axis=0) > _PLATEAU
    natural = np.take(_NATURAL_LIMITS, np.searchsorted(_NATURAL_LIMITS, np.nan_to_num(highest - 1e-12, nan=np.inf)))
    return np.where(is_plateau, highest, natural)


def scattered(space: Space) -> NDArray:
    """Points all over the space. They do not depend on the data, so that no series affects another."""
    random, shape = np.random.default_rng(0), (_PROBES, space.size)
    sizes = 10 ** (random.uniform(-1, 1, shape) * np.resize(_PROBED_DECADES, _PROBES)[:, None])
    return np.clip(space.anchor + random.choice([-1, 1], shape) * sizes, space.lower, space.upper)
