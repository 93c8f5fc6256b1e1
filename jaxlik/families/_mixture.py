"""Finite mixtures of one family."""

import statistics
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxlik import special
from jaxlik._errors import ModelError
from jaxlik._params.constraints import simplex
from jaxlik.families._derived import Derived, FromTails
from jaxlik.families._family import Family, mean_and_variance, reweighted
from jaxlik.families._links import Parameter, plain
from jaxlik.families._types import Average, Formula, Pair, Shape, Value, Values

_CLUSTERING_ROUNDS = 2


class Mixture(FromTails, Derived):
    """A finite mixture. Its parameters are w1, w2, ... and then the base's for every component, as in mu1, mu2."""

    def __init__(self, base: Family, components: int) -> None:
        if isinstance(components, bool) or not isinstance(components, int | np.integer) or components < 1:
            raise ModelError(f"components={components!r} must be a whole number, 1 or more.")
        if len(base.bounds) < len(base.names):
            raise ModelError(f"A mixture of {base.name} is not identified. Fit one component.")
        super().__init__(base, f"{base.name}_mixture")
        self.components, numbers = components, range(1, components + 1)
        own = [(f"{name}{i}", value) for name, value in base.params.items() for i in numbers]
        self.params = dict([(tuple(f"w{i}" for i in numbers), simplex(np.full(components, 1 / components))), *own])
        self.chances = [f"{name}{i}" for name in base.chances for i in numbers]
        self.saturated, self.precision_powers = base.saturated, {}

    def for_regression(self) -> Family:
        raise ModelError("A formula cannot describe a mixture. Write its likelihood with jl.families.mixture.")

    def parts(self, params: Sequence[Parameter]) -> tuple[list[Value], list[list[Parameter]]]:
        """The weights, and each component's arguments."""
        count, known = self.components, params[len(self.names) :]
        weights = [plain(weight) for weight in params[:count]]
        return weights, [[*params[count + i : len(self.names) : count], *known] for i in range(count)]

    def _mixed(self, function: Formula, y: Value, params: Sequence[Parameter]) -> Value:
        weights, components = self.parts(params)
        return special.log_weighted_sum(weights, [function(y, *component) for component in components])

    def _logpdf(self, y: Value, *params: Parameter) -> Value:
        return self._mixed(self.base._logpdf, y, params)

    def _tails(self, y: Value, *params: Parameter) -> Pair:
        return self._mixed(self.base._logcdf, y, params), self._mixed(self.base._logsf, y, params)

    def _moments(self, *params: Parameter) -> Pair:
        weights, components = self.parts(params)
        moments = [(w, *self.base._moments(*c)) for w, c in zip(weights, components, strict=True)]
        mean = sum(w * m for w, m, _ in moments)
        return mean, sum(w * (v + (m - mean) ** 2) for w, m, v in moments)

    def _sample(self, random: np.random.Generator, shape: Shape, *params: np.ndarray) -> Value:
        weights, components = self.parts(params)
        chance = random.random(shape)
        which = sum(chance > sum(weights[:i]) for i in range(1, self.components))
        return np.choose(which, [self.base._sample(random, shape, *component) for component in components])

    def _start(self, y: Value, average: Average, *known: Value) -> Values:
        """Each component starts from one of a few soft clusters, on a scale where their spreads are alike."""
        support, count = self.base.support, self.components
        position = y / jnp.maximum(known[0], 1) if known else y
        if support.lower == 0 and support.upper > 1:
            position = jnp.sqrt(y) if support.closed[0] else jnp.log(y)
        mean, variance = mean_and_variance(position, average)
        z = (position - mean) / jnp.sqrt(variance)
        centres: list[Value] = [statistics.NormalDist().inv_cdf((i + 0.5) / count) for i in range(count)]
        for _ in range(_CLUSTERING_ROUNDS):
            nearness = [(1 + (count * (z - centre)) ** 2) ** -4 for centre in centres]
            shares = [part / sum(nearness) for part in nearness]
            centres = [reweighted(average, share)(z) for share in shares]
        starts = [self.base._start(y, reweighted(average, share), *known) for share in shares]
        return *map(average, shares), *(value for values in zip(*starts, strict=True) for value in values)


def mixture(family: Family, components: int) -> Family:
    """A weighted sum of `components` densities of one family."""
    return Mixture(family, components)
