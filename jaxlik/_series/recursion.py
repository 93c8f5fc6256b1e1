"""What a time-series model defines, and the functions of whole series that follow from it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxlik import families, special
from jaxlik._backends.backend import Rows
from jaxlik._backends.engine import Engine
from jaxlik._backends.planner import Plan
from jaxlik._data.batch import Batch, Column
from jaxlik._errors import InputError
from jaxlik._model import Model
from jaxlik._objective.objective import Objective
from jaxlik._params.space import Declarations, Params, Space
from jaxlik._trace.snapshot import Watched
from jaxlik.families import Family

State = tuple[Any, ...]  # arrays or numbers
type Step = tuple[State, Row]
type OfSeries = Callable[..., Array]  # of a recursion, its parameters and one series' data


class Row(NamedTuple):
    """What one step of a `Recursion` says about its row."""

    term: Array  # the log density of the observation given the past; 0 in a gap
    mean: Array
    variance: Array
    value: Array  # the observation, or its draw


@dataclasses.dataclass(frozen=True)
class Recursion(Watched):
    """A time-series model, as a one-step filter. Subclass it as a frozen dataclass.

    It needs `params`, `initial` and `step`. Without `gaps` it may assume that no value is missing, which is faster.
    """

    gaps: bool = dataclasses.field(default=True, kw_only=True)
    early_gaps: bool = dataclasses.field(default=True, kw_only=True)  # among the rows that only start the filter

    kind: ClassVar[str] = "unknown"
    """The name under which saved results find the class again."""
    kinds: ClassVar[dict[str, type["Recursion"]]] = {}
    drops_lost_rows: ClassVar[bool] = False
    """Whether `terms` leaves out the rows that only start the filter, unless there are `early_gaps`."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Recursion.kinds[cls.kind] = cls

    @property
    def forecasts_by(self) -> str:
        """`"variance"`, if `step` carries it through a gap; `"impulse"`, if linear; `"simulation"`; or `"state"`."""
        return "variance"

    @property
    def regressors(self) -> tuple[str, ...]:
        """The names of the columns that `step` gets as `x`."""
        return ()

    @property
    def period(self) -> int:
        """The length of the season."""
        return 1

    @property
    def is_multivariate(self) -> bool:
        """Whether a row of y may hold several numbers."""
        return False

    @property
    def lost(self) -> int:
        """How many observations only start the filter."""
        return 0

    def params(self) -> Declarations:
        """The start values and constraints, as for a `Model`."""
        raise NotImplementedError

    def options(self) -> dict[str, Any]:
        """Further arguments of its `Model`."""
        return {}

    def start(self, y: Array, *x: Array) -> Params:
        """Start values from the data."""
        return {}

    def initial(self, p: Params, y: Array) -> State:
        """The state before the first row: a tuple of arrays with up to two axes."""
        raise NotImplementedError

    def step(self, p: Params, state: State, y: Array, x: Sequence[Array], noise: Array | None = None) -> Step:
        """The next state. With `noise`, an observation is drawn from it and takes the place of y, except in a gap."""
        raise NotImplementedError

    def noise(self, random: np.random.Generator, p: Params, shape: tuple[int, ...]) -> NDArray:
        """Draws for `step`."""
        return random.standard_normal(shape)

    def sample(self, random: np.random.Generator, p: Params, shape: tuple[int, ...]) -> NDArray | None:
        """Whole series with shape (replicates, rows), if `step` cannot draw them."""
        return None

    def quantile_given(self, probability: NDArray, p: Params, state: NDArray) -> NDArray:
        """For forecasts by `"state"`: a quantile of the next observation. The state's elements come first."""
        raise NotImplementedError

    def state_probabilities(self, run: Callable[..., list[NDArray]], smoothed: bool) -> list[NDArray]:
        """For each series. `run(function, *shape)` gives the rows of `function(recursion, p, y, *x)`."""
        raise InputError(f"Only a hidden Markov model has state probabilities, not {self}.")

    def saved(self) -> dict[str, object] | None:
        """The fields as plain values, or None if one of them holds the user's code."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        if any(not value.is_built_in if isinstance(value, Family) else callable(value) for value in values.values()):
            return None
        return {name: value.name if isinstance(value, Family) else value for name, value in values.items()}

    @classmethod
    def loaded(cls, fields: Mapping[str, Any]) -> "Recursion":
        """The recursion that was saved. A field named `family` holds one."""
        return cls(**{name: families.named(v) if name == "family" else v for name, v in fields.items()})  # type: ignore[arg-type]

    def as_noise(self, errors: NDArray, means: NDArray) -> NDArray:
        """The noise that puts observations so far from their means. Only impulses and simulations need it."""
        return errors

    def standard_quantile(self, probability: NDArray, p: Params) -> NDArray:
        """A quantile of an observation less its mean, over its standard deviation."""
        from scipy.special import ndtri

        return ndtri(probability)

    def limits_beyond(self, null: Self, absent: set[str]) -> int | None:
        """As `Description.limits_beyond`, for a null of the same kind that holds the `absent` parameters at 0."""

    def dynamics(self, space: Space) -> NDArray:
        """The coordinates that a short series' forecast integrates out. Given these, the model is nearly linear."""
        return space.boxed

    def moving_rows(self, state: NDArray) -> NDArray:
        """The first rows of a packed state, which are those that the parameters move enough to matter."""
        return state

    def log_tails(self, p: Params, y: Array, *x: Array) -> tuple[Array, Array]:
        """For each row, the logarithms of the chances of a value up to y and of one above it, given the past."""
        row = self.run(p, self.initial(p, y), y, x)[1]
        return self.tails_of_error(p, y - row.mean, row)

    def tails_of_error(self, p: Params, error: Array, row: Row) -> tuple[Array, Array]:
        return special.log_ndtr(error / jnp.sqrt(row.variance)), special.log_ndtr(-error / jnp.sqrt(row.variance))

    def support(self) -> families.Support | None:
        """The values that y can take, if not all."""

    def seen(self, y: Array) -> Array | bool:
        """Whether the row is no gap."""
        return y == y if self.gaps else True

    def average(self, values: Array | NDArray | float, y: Array) -> Array:
        """The mean over the rows in which y was seen."""
        return jnp.sum(jnp.where(y == y, values, 0.0)) / jnp.sum(y == y) if self.gaps else jnp.mean(values)

    def run(self, p: Params, state: State, y: Array, x: Sequence[Array], noise: Array | None = None) -> Step:
        return lax.scan(lambda state, row: self.step(p, state, *row), state, (y, tuple(x), noise))

    def terms(self, p: Params, y: Array, *x: Array) -> Array:
        return self.run(p, self.initial(p, y), y, x)[1].term

    @property
    def arguments(self) -> list[str]:
        return ["y", *(f"x{i}" for i in range(len(self.regressors)))]

    def count(self, y: Array, *x: Array) -> Array:
        return jnp.sum((y == y).any(axis=range(1, y.ndim))) - self.lost


@functools.lru_cache(maxsize=64)
def model_of(recursion: Recursion) -> Model:
    nobs = recursion.count if recursion.lost and (recursion.early_gaps or not recursion.drops_lost_rows) else None
    # A series has gaps that its recursion handles, and rows that depend on their order.
    model = functools.partial(Model, independent=False, missing="keep", arguments=recursion.arguments)
    return model(recursion.terms, recursion.params(), start=recursion.start, nobs=nobs, **recursion.options())


def _packed(state: State) -> Array:
    parts = [jnp.atleast_2d(part) for part in state]
    width = max(part.shape[1] for part in parts)
    return jnp.concatenate([jnp.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in parts])


def _unpacked(matrix: Array, like: State) -> State:
    parts, first = [], 0
    for shape in map(np.shape, like):
        rows, columns = (1, 1, *shape)[-2:]
        parts.append(matrix[first : first + rows, :columns].reshape(shape))
        first += rows
    return tuple(parts)


def moments(recursion: Recursion, p: Params, y: Array, *x: Array) -> Array:
    """Each observation's mean and variance given the past."""
    row = recursion.run(p, recursion.initial(p, y), y, x)[1]
    return jnp.stack([row.mean, row.variance], axis=-1)


def tails(recursion: Recursion, p: Params, y: Array, *x: Array) -> Array:
    return jnp.stack(recursion.log_tails(p, y, *x), axis=-1)


def final_state(recursion: Recursion, p: Params, y: Array, *x: Array) -> Array:
    return _packed(recursion.run(p, recursion.initial(p, y), y, x)[0])


def redrawn(recursion: Recursion, p: Params, noise: Array, y: Array, *x: Array) -> Array:
    return recursion.run(p, recursion.initial(p, y), y, x, noise)[1].value


def _resumed(recursion: Recursion, p: Params, packed: Array, y: Array) -> State:
    return _unpacked(packed, jax.eval_shape(recursion.initial, p, y))


def moments_ahead(recursion: Recursion, p: Params, packed: Array, blank: Array, *x: Array) -> Array:
    """Each observation's mean and variance from a final state, through rows of NaN."""
    row = recursion.run(p, _resumed(recursion, p, packed, blank), blank, x)[1]
    return jnp.stack([row.mean, row.variance], axis=-1)


def states_ahead(recursion: Recursion, p: Params, packed: Array, blank: Array, *x: Array) -> Array:
    def step(state: State, row: tuple[Any, ...]) -> tuple[State, Array]:
        return recursion.step(p, state, *row)[0], jnp.concatenate([jnp.ravel(part) for part in state])

    return lax.scan(step, _resumed(recursion, p, packed, blank), (blank, x))[1]


def path_ahead(recursion: Recursion, p: Params, packed: Array, noise: Array, *x: Array) -> Array:
    return recursion.run(p, _resumed(recursion, p, packed, noise), jnp.ones_like(noise), x, noise)[1].value


@functools.lru_cache(maxsize=128)
def _objective(function: OfSeries, recursion: Recursion) -> Objective:
    space = space_of(recursion)
    return Objective(lambda x, *data: function(recursion, space.natural(x), *data), space.size, "The model")


def space_of(recursion: Recursion) -> Space:
    return model_of(recursion)._definition.space


def engine_of(function: OfSeries, recursion: Recursion, batch: Batch) -> Engine:
    """An engine for one of the functions above."""
    return Engine(_objective(function, recursion), space_of(recursion), batch, Plan(series=len(batch)))


def rows_of(function: OfSeries, recursion: Recursion, batch: Batch, points: NDArray) -> Rows:
    return engine_of(function, recursion, batch).rows(np.arange(len(batch)), points)


def even_column(name: str, values: NDArray, members: NDArray) -> Column:
    """A column from an array of shape (series, rows, ...), for members that each read one of its series."""
    flat = np.ascontiguousarray(values, float).reshape(-1, *values.shape[2:])
    return Column(name, flat, members * values.shape[1], flat.dtype, along_rows=True)


def simulated(model: Recursion, batch: Batch, point: NDArray, replicates: int, random: np.random.Generator) -> NDArray:
    """New values for the one series of a batch. Its gaps stay."""
    y, params = batch["y"], space_of(model).natural(point)
    if (drawn := model.sample(random, params, (replicates, len(y)))) is not None:
        return np.where(np.isnan(y), np.nan, drawn)
    noise = even_column("noise", model.noise(random, params, (replicates, *y.shape)), np.arange(replicates))
    copies = batch.take(np.zeros(replicates, int))
    found = rows_of(redrawn, model, Batch((noise, *copies.columns), copies.lengths), np.tile(point, (replicates, 1)))
    return found.values.reshape(replicates, *y.shape)
