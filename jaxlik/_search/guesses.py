"""Start values that depend on the data."""

import functools
import itertools
import types
from collections.abc import Callable, Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._errors import ModelError
from jaxlik._objective.objective import of_data
from jaxlik._params.space import Params, Space
from jaxlik._solver.arrays import Array

type _Guesser = Callable[..., Params | Sequence[Params]]


class Guess:
    """A function of one series' data that gives start values, or with `several` a list of them.

    As coordinates they have NaN where they give nothing usable.
    """

    def __init__(self, given: _Guesser, space: Space, several: bool) -> None:
        # Partials, unlike closures, can be pickled.
        self._on_host, traced = (functools.partial(_as_coordinates, given, space, several, xp) for xp in (np, jnp))
        self.objective = of_data(traced, "start=", is_guess=True)

    def points(self, engine: Engine, series: NDArray) -> NDArray:
        batch = engine.batch.without_extras()
        try:
            return engine.given(batch, self.objective).outputs(series, np.zeros((len(series), 1)))
        except ModelError:  # nothing differentiates it, so it may as well be written with NumPy
            with np.errstate(all="ignore"):
                return np.array([self._on_host(*batch.arguments(one)) for one in series])


def _as_coordinates(given: _Guesser, space: Space, several: bool, xp: types.ModuleType, *data: Array) -> Array:
    values = given(*data)
    if not several:
        return _point(values, space, xp)
    if not isinstance(values, Sequence) or not values:
        raise ModelError(f"A function in starts= must return a list of dicts, not {values!r}.")
    return xp.stack([_point(one, space, xp) for one in values])


def _point(values: object, space: Space, xp: types.ModuleType) -> Array:
    if not isinstance(values, Mapping) or values.keys() - space.shapes.keys():
        found = list(values) if isinstance(values, Mapping) else type(values).__name__
        raise ModelError(f"start= must return a dict with names from {list(space.shapes)}, not {found}.")
    parts, packed = [], space.packed(values, "start=", xp)
    for name, constraint in space.constraints.items():
        parts.append(np.full(len(constraint.lower), np.nan))
        if name in packed:
            value = xp.asarray(packed[name], float)
            if value.shape not in (constraint.shape, ()):
                raise ModelError(
                    f"start= returns shape {value.shape} for {name!r}, which has shape {constraint.shape}."
                )
            value = xp.broadcast_to(value, constraint.shape)
            usable = xp.isfinite(value).ravel() if constraint.elementwise else constraint.admits(value)
            inside = xp.clip(constraint.coordinates(value), constraint.lower, constraint.upper)
            parts[-1] = xp.where(usable, inside, parts[-1])
    runs = itertools.groupby(parts, lambda part: isinstance(part, np.ndarray))  # few parts are quicker to compile
    return xp.concatenate([(np if constant else xp).concatenate(list(run)) for constant, run in runs])
