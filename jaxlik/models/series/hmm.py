"""Hidden Markov models for any family."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxlik import families
from jaxlik.extend import Nesting, Params, Recursion, Row, Rowwise, Space, State, simplex
from jaxlik.families import Family, Mixture


@dataclasses.dataclass(frozen=True)
class Hmm(Recursion):
    """Its state is the probability of each hidden state, given the rows before."""

    family: Family
    states: int
    stationary: bool
    trials: float
    kind = "hmm"

    def __str__(self) -> str:
        return f"hidden Markov model of {self.states} {self.family.name} states"

    @property
    def forecasts_by(self) -> str:
        return "state"

    @functools.cached_property
    def mixture(self) -> Mixture:
        return Mixture(self.family, self.states)

    @property
    def _known(self) -> list[float]:
        return [self.trials] * len(self.family.known)

    @property
    def _moves(self) -> list[tuple[str, ...]]:
        numbers, joint = range(1, self.states + 1), "_" * (self.states > 9)
        return [tuple(f"p{i}{joint}{j}" for j in numbers) for i in numbers]

    def support(self) -> families.Support:
        return self.family.support_given(*self._known)

    def params(self) -> dict[Any, Any]:
        rows = 0.85 * np.eye(self.states) + 0.15 / self.states
        own = {name: value for name, value in self.mixture.params.items() if isinstance(name, str)}
        return dict(zip(self._moves, map(simplex, rows), strict=True)) | own

    def options(self) -> dict[str, Any]:
        return {"starts": 4 * self.states, "retries": 15, "relabel": self._sorted}

    def start(self, y: Array, *x: Array) -> Params:
        seen = jnp.where(y == y, y, self.support().example)
        values = self.mixture.start_given(seen, lambda values: self.average(values, y), *self._known)
        return dict(list(zip(self.mixture.names, values, strict=False))[self.states :])

    def transition(self, p: Params) -> Array:
        return jnp.array([[p[name] for name in row] for row in self._moves])

    def _of_mixture(self, p: Params, weights: Iterable[object]) -> list[Any]:
        """The arguments of the mixture with these weights."""
        return [*weights, *(p[name] for name in self.mixture.names[self.states :]), *self._known]

    def _components(self, p: Params) -> list[list[Any]]:
        return self.mixture.parts(self._of_mixture(p, [0.0] * self.states))[1]

    def initial(self, p: Params, y: Array) -> State:
        if not self.stationary:
            return (jnp.full(self.states, 1 / self.states),)
        # Grassmann, Taksar and Heyman's elimination, which subtracts nothing.
        matrix, columns = self.transition(p), []
        while len(matrix) > 1:
            columns.append(matrix[:-1, -1] / matrix[-1, :-1].sum())
            matrix = matrix[:-1, :-1] + jnp.outer(columns[-1], matrix[-1, :-1])
        shares = functools.reduce(lambda found, column: jnp.append(found, found @ column), columns[::-1], jnp.ones(1))
        return (shares / shares.sum(),)

    def updated(self, p: Params, prior: Array, y: Array) -> tuple[Array, Array]:
        """The probabilities given y too, and its log density."""
        value = jnp.where(self.seen(y), y, self.support().example)
        logs = [self.family.logpdf_inside(value, *part) for part in self._components(p)]
        logs = [jnp.where(self.seen(y), log, 0.0) for log in logs]
        top = lax.stop_gradient(functools.reduce(jnp.maximum, logs))
        joint = prior * jnp.exp(jnp.stack(logs) - top)
        return joint / joint.sum(), jnp.log(joint.sum()) + top

    def step(
        self, p: Params, state: State, y: Array, x: Sequence[Array], noise: Array | None = None
    ) -> tuple[State, Row]:
        (posterior, term), arguments = self.updated(p, state[0], y), self._of_mixture(p, state[0])
        row = Row(term, self.mixture.mean(*arguments), self.mixture.variance(*arguments), y)
        return (posterior @ self.transition(p),), row

    def limits_beyond(self, null: "Hmm", absent: set[str]) -> int | None:
        return Nesting.IRREGULAR if self.states > null.states else None

    def dynamics(self, space: Space) -> NDArray:
        return np.zeros(space.size, bool)

    def log_tails(self, p: Params, y: Array, *x: Array) -> tuple[Array, Array]:
        """For counts each has a second column, for the value one lower."""

        def step(prior: Array, value: Array) -> tuple[Array, Array]:
            return self.updated(p, prior, value)[0] @ self.transition(p), prior

        weights = lax.scan(step, self.initial(p, y)[0], y)[1].T
        if self.support().discrete:
            y, weights = jnp.stack([y, y - 1], axis=1), weights[..., None]
        arguments = self._of_mixture(p, weights)
        return self.mixture.logcdf(y, *arguments), self.mixture.logsf(y, *arguments)

    def sample(self, random: np.random.Generator, p: Params, shape: tuple[int, ...]) -> NDArray:
        """Whole series, with shape (replicates, rows)."""
        moves, hidden = np.array([[p[name] for name in row] for row in self._moves]), np.empty(shape, int)
        ends = np.cumsum(np.linalg.matrix_power(moves, 2**30 * self.stationary).mean(axis=0))
        for row, chance in enumerate(random.random(shape).T):
            hidden[:, row] = (chance[:, None] * ends[..., -1:] > ends[..., :-1]).sum(axis=-1)
            ends = moves.cumsum(axis=1)[hidden[:, row]]
        return self.family.sample(random, *np.array(self._components(p), float).T[:, hidden])

    def quantile_given(self, probability: NDArray, p: Params, state: NDArray) -> NDArray:
        return _mixture_quantile(self)(probability, *self._of_mixture(p, state))[0]

    def state_probabilities(self, run: Callable[..., list[NDArray]], smoothed: bool) -> list[NDArray]:
        shares = run(_filtered, self.states)
        if smoothed:
            shares = [a * b[::-1] for a, b in zip(shares, run(_from_the_end, self.states), strict=True)]
        return [part / part.sum(axis=1, keepdims=True) for part in shares]

    def _sorted(self, p: Params) -> Params:
        """The states in order of the upper quartile, which sorts by level or, where the levels are alike, by spread."""
        parts = self._components(p)
        keys = [_size_of(self.family)(*part)[0] for part in parts]
        order, series = np.argsort(keys, axis=0, kind="stable"), np.arange(len(keys[0]))
        moves = np.array([[p[name] for name in row] for row in self._moves])[order[:, None], order[None], series]
        own = [np.array([part[i] for part in parts])[order, series] for i in range(len(self.family.names))]
        names = [*(name for row in self._moves for name in row), *self.mixture.names[self.states :]]
        return dict(zip(names, [*moves.reshape(-1, len(series)), *np.concatenate(own)], strict=True))


@functools.lru_cache(maxsize=16)
def _size_of(family: Family) -> Rowwise:
    size = family.mean if family.support.discrete else functools.partial(family.quantile, 0.75)
    return Rowwise(size, len(family.arguments))


def _filtered(model: Hmm, p: Params, y: Array) -> Array:
    def step(prior: Array, value: Array) -> tuple[Array, Array]:
        posterior = model.updated(p, prior, value)[0]
        return posterior @ model.transition(p), posterior

    return lax.scan(step, model.initial(p, y)[0], y)[1]


def _from_the_end(model: Hmm, p: Params, y: Array) -> Array:
    """For each row from the last to the first, how likely the later rows are in each state, up to a factor."""

    def step(later: Array, value: Array) -> tuple[Array, Array]:
        return model.transition(p) @ model.updated(p, later, value)[0], later

    return lax.scan(step, jnp.ones(model.states), y[::-1])[1]


@functools.lru_cache(maxsize=16)
def _mixture_quantile(model: Hmm) -> Rowwise:
    return Rowwise(model.mixture.quantile, 1 + len(model.mixture.arguments))
