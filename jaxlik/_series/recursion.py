"""What a time-series model defines, and the functions of whole series that follow from it."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from jaxlik import special
from jaxlik._data.read import Named
from jaxlik._model import Model
from jaxlik._objective.objective import Function
from jaxlik._params.space import Space
from jaxlik._trace.snapshot import Watched

Params = Mapping[str, Any]
State = tuple[Any, ...]  # arrays with up to two axes


class Row(NamedTuple):
    term: Any  # the log density of the observation given the past; 0 in a gap
    mean: Any
    variance: Any
    value: Any  # the observation, or its draw


@dataclasses.dataclass(frozen=True)
class Recursion(Watched):
    """A one-step filter. Without `gaps` it may assume that no value is missing, which is faster."""

    gaps: bool = dataclasses.field(default=True, kw_only=True)
    early_gaps: bool = dataclasses.field(default=True, kw_only=True)  # among the rows that only start the filter

    kind: ClassVar[str]
    forecasts_by: ClassVar[str] = "variance"  # or "impulse" for a linear model, or "simulation"

    @property
    def regressors(self) -> tuple[str, ...]:
        return ()

    @property
    def period(self) -> int:
        return 1

    @property
    def is_multivariate(self) -> bool:
        """Whether a row of y may hold several numbers."""
        return False

    @property
    def lost(self) -> int:
        """How many observations only start the filter."""
        return 0

    def params(self) -> dict[Any, Any]:
        raise NotImplementedError

    def options(self) -> dict[str, Any]:
        """Of its `Model`."""
        return {}

    def start(self, y: Any, *x: Any) -> Params:
        raise NotImplementedError

    def initial(self, p: Params, y: Any) -> State:
        raise NotImplementedError

    def step(self, p: Params, state: State, y: Any, x: Sequence[Any], noise: Any = None) -> tuple[State, Row]:
        """With `noise`, an observation is drawn from it and takes the place of y, except in a gap."""
        raise NotImplementedError

    def noise(self, random: np.random.Generator, p: Params, shape: tuple[int, ...]) -> Any:
        return random.standard_normal(shape)

    def as_noise(self, errors: NDArray, means: NDArray) -> NDArray:
        """The noise that puts observations so far from their means. Only impulses and simulations need it."""
        return errors

    def standard_quantile(self, probability: NDArray, p: Params) -> Any:
        """Of an observation less its mean, over its standard deviation."""
        from scipy.special import ndtri

        return ndtri(probability)

    def limits_beyond(self, null: Any, absent: set[str]) -> int | None:
        """As `About.limits_beyond`, for a null of the same kind that holds the `absent` parameters at 0."""

    def dynamics(self, space: Space) -> NDArray:
        """The coordinates that a short series' forecast integrates out. Given these, the model is nearly linear."""
        return space.boxed

    def moving_rows(self, state: NDArray) -> NDArray:
        """The first rows of a packed state, which are those that the parameters move enough to matter."""
        return state

    def log_tails(self, p: Params, y: Any, *x: Any) -> tuple[Any, Any]:
        """For each row, the logarithms of the chances of a value up to y and of one above it, given the past."""
        row = self.run(p, self.initial(p, y), y, x)[1]
        return self.tails_of_error(p, y - row.mean, row)

    def tails_of_error(self, p: Params, error: Any, row: Row) -> tuple[Any, Any]:
        return special.log_ndtr(error / jnp.sqrt(row.variance)), special.log_ndtr(-error / jnp.sqrt(row.variance))

    def support(self) -> Any:
        """Of y, if it is not the real line."""

    def seen(self, y: Any) -> Any:
        return y == y if self.gaps else True

    def average(self, values: Any, y: Any) -> Any:
        """Over the rows in which y was seen."""
        return jnp.sum(jnp.where(y == y, values, 0.0)) / jnp.sum(y == y) if self.gaps else jnp.mean(values)

    def run(self, p: Params, state: State, y: Any, x: Sequence[Any], noise: Any = None) -> tuple[State, Row]:
        return lax.scan(lambda state, row: self.step(p, state, *row), state, (y, tuple(x), noise))

    def terms(self, p: Params, y: Any, *x: Any) -> Any:
        return self.run(p, self.initial(p, y), y, x)[1].term

    def count(self, y: Any, *x: Any) -> Any:
        return jnp.sum((y == y).any(axis=range(1, y.ndim))) - self.lost


@dataclasses.dataclass(frozen=True)
class _Loglik(Named):
    """A recursion, callable as a log-likelihood."""

    recursion: Recursion

    @property
    def arguments(self) -> list[str]:
        return ["y", *(f"x{i}" for i in range(len(self.recursion.regressors)))]

    def __call__(self, p: Params, *data: Any) -> Any:
        return self.recursion.terms(p, *data)


@functools.lru_cache(maxsize=64)
def model_of(recursion: Recursion) -> Model:
    nobs = recursion.count if recursion.lost and recursion.early_gaps else None
    return Model(
        _Loglik(recursion),
        recursion.params(),
        start=recursion.start,
        nobs=nobs,
        independent=False,
        missing="keep",
        **recursion.options(),
    )


def _packed(state: State) -> Any:
    parts = [jnp.atleast_2d(part) for part in state]
    width = max(part.shape[1] for part in parts)
    return jnp.concatenate([jnp.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in parts])


def _unpacked(matrix: Any, like: State) -> State:
    parts, first = [], 0
    for shape in map(np.shape, like):
        rows, columns = (1, 1, *shape)[-2:]
        parts.append(matrix[first : first + rows, :columns].reshape(shape))
        first += rows
    return tuple(parts)


def moments(recursion: Recursion, p: Params, y: Any, *x: Any) -> Any:
    """Each observation's mean and variance given the past."""
    row = recursion.run(p, recursion.initial(p, y), y, x)[1]
    return jnp.stack([row.mean, row.variance], axis=-1)


def tails(recursion: Recursion, p: Params, y: Any, *x: Any) -> Any:
    return jnp.stack(recursion.log_tails(p, y, *x), axis=-1)


def final_state(recursion: Recursion, p: Params, y: Any, *x: Any) -> Any:
    return _packed(recursion.run(p, recursion.initial(p, y), y, x)[0])


def redrawn(recursion: Recursion, p: Params, noise: Any, y: Any, *x: Any) -> Any:
    return recursion.run(p, recursion.initial(p, y), y, x, noise)[1].value


def _resumed(recursion: Recursion, p: Params, packed: Any, y: Any) -> State:
    return _unpacked(packed, jax.eval_shape(recursion.initial, p, y))


def moments_ahead(recursion: Recursion, p: Params, packed: Any, blank: Any, *x: Any) -> Any:
    """From a final state, through rows of NaN."""
    row = recursion.run(p, _resumed(recursion, p, packed, blank), blank, x)[1]
    return jnp.stack([row.mean, row.variance], axis=-1)


def path_ahead(recursion: Recursion, p: Params, packed: Any, noise: Any, *x: Any) -> Any:
    return recursion.run(p, _resumed(recursion, p, packed, noise), jnp.ones_like(noise), x, noise)[1].value


@functools.lru_cache(maxsize=128)
def compiled(function: Any, recursion: Recursion) -> tuple[Function, Space]:
    """One of the functions above, of the model's coordinates."""
    space = model_of(recursion)._definition.space
    return Function(lambda x, *data: function(recursion, space.natural(x), *data), space.size, "The model"), space
