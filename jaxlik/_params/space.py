"""All of a model's parameters as one vector of coordinates in a box."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlik._errors import ModelError
from jaxlik._params.constraints import Array, Constraint, Declared, as_floats

MOST_PARAMETERS = 5000
Shapes = dict[str, tuple[int, ...]]
Key = str | tuple[str, ...]  # a tuple gives each element of a vector a name of its own
Declarations = Mapping[Key, Declared] | Mapping[str, Declared]  # both, since the keys of a Mapping are invariant
Report = Callable[[dict[str, jax.Array]], Mapping[str, ArrayLike]]
Params = Mapping[str, Any]  # by name; JAX arrays while a function is traced, and otherwise NumPy arrays or numbers


def label(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def labels(shapes: Shapes) -> list[str]:
    return [label(name, index) for name, shape in shapes.items() for index in np.ndindex(shape)]


def unflatten[A: (jax.Array, NDArray)](flat: A, shapes: Shapes) -> dict[str, A]:
    """Split the last axis into named arrays."""
    named, start = {}, 0
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        named[name] = flat[..., start:stop].reshape(flat.shape[:-1] + shape)
        start = stop
    return named


def names_in(key: Key) -> tuple[str, ...]:
    return key if isinstance(key, tuple) else (key,)


@functools.lru_cache(maxsize=8)
def _compiled(space: "Space") -> Callable[[NDArray], tuple[Array, Array]]:
    return jax.jit(space.linearised)


class Space:
    """The coordinates of the parameters, in the order in which the user wrote them."""

    def __init__(self, params: Declarations, report: Report | None = None) -> None:
        names = [name for key in params for name in names_in(key)] if isinstance(params, Mapping) else []
        if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise ModelError(f"params must be a dict from distinct names to start values, not {params!r}.")
        self.constraints: dict[Key, Constraint] = {}
        for key, v in params.items():
            self.constraints[key] = v if isinstance(v, Constraint) else Constraint(as_floats(v, f"params[{key!r}]"))
        if (size := sum(len(constraint.lower) for constraint in self.constraints.values())) > MOST_PARAMETERS:
            raise ModelError(
                f"params has {size:,} elements, and the limit is {MOST_PARAMETERS:,}, since each fit holds their "
                "Hessian. If groups have parameters of their own, fit them as series with fit_many."
            )
        self.slices: dict[Key, slice] = {}
        self.labels: list[str] = []  # one per coordinate
        self.shapes: Shapes = {}
        for key, constraint in self.constraints.items():
            self.check(key, constraint.value, "params")
            self.slices[key] = slice(len(self.labels), len(self.labels) + len(constraint.lower))
            if isinstance(key, str):
                self.labels += [label(key, index) for index in constraint.elements()]
                self.shapes[key] = constraint.shape
            elif constraint.shape == (len(key),):
                self.labels += key
                self.shapes |= dict.fromkeys(key, ())
            else:
                raise ModelError(f"params[{key!r}] must be a vector with one element for each name.")
        constraints = self.constraints.values()
        self.size = len(self.labels)
        self.lower = np.concatenate([constraint.lower for constraint in constraints])
        self.upper = np.concatenate([constraint.upper for constraint in constraints])
        self.start = np.concatenate([constraint.coordinates(constraint.value) for constraint in constraints])
        self.boxed = np.isfinite(self.lower) & np.isfinite(self.upper)
        self.unbounded = ~np.isfinite(self.lower) & ~np.isfinite(self.upper)
        self.pinned = self.lower == self.upper
        # A coordinate with one bound is usually a scale, whose distance from it moves by factors.
        self.one_sided = np.isfinite(self.lower) != np.isfinite(self.upper)
        self.anchor = np.where(self.one_sided, np.where(np.isfinite(self.lower), self.lower, self.upper), 0.0)
        self._report: Report = report or dict
        self.has_report = report is not None
        self.reports_coordinates = not report and all(constraint.elementwise for constraint in constraints)
        self.reported_shapes = self._shapes_of_report() if report else self.shapes

    @functools.cached_property
    def coordinates_of_reported(self) -> NDArray:
        """For each element that results show, the coordinate that it is, or -1."""
        if self.has_report:
            return np.full(len(labels(self.reported_shapes)), -1)
        parts = ((np.arange(self.size)[self.slices[key]], c) for key, c in self.constraints.items())
        return np.concatenate([own if c.elementwise else np.full(c.value.size, -1) for own, c in parts])

    def check(self, name: Key, value: NDArray, source: str) -> None:
        """Raise unless every value along the leading axes satisfies the parameter's constraint."""
        constraint = self.constraints[name]
        admitted = constraint.admits(value)
        if not np.all(admitted):
            bounds = f", {constraint.lower} to {constraint.upper}" if constraint.elementwise else ""
            remedy = f"It must be {constraint.requirement}{bounds}."
            raise ModelError(f"{source}[{name!r}] is {value[~admitted][0].tolist()}, outside its constraint. {remedy}")

    def mask(self, names: str | Iterable[str], role: str) -> NDArray:
        """The coordinates of some parameters or elements."""
        mask = np.zeros(self.size, bool)
        for name in [names] if isinstance(names, str) else names:
            if name not in self.slices and name not in self.labels:
                raise ModelError(f"{role} names {name!r}, which is no parameter. Use one of {self.labels}.")
            mask[self.slices[name] if name in self.slices else self.labels.index(name)] = True
        return mask

    def natural[A: (jax.Array, NDArray)](self, x: A) -> dict[str, A]:
        """The parameters as the user's function sees them."""
        values: dict[str, A] = {}
        for key, part in self.slices.items():
            value = self.constraints[key].natural(x[..., part])
            values |= {key: value} if isinstance(key, str) else {name: value[..., i] for i, name in enumerate(key)}
        return values

    def packed(self, values: Mapping[str, object], role: str, xp: ModuleType = np) -> dict[Key, Any]:
        """The values with the named elements of each tied vector joined. One weight of a simplex may be left out."""
        packed: dict[Key, object] = dict(values.items())
        for key, constraint in self.constraints.items():
            if isinstance(key, str) or not (given := {n: xp.asarray(packed.pop(n)) for n in key if n in packed}):
                continue
            if len(given) < len(key) - constraint.redundant:
                raise ModelError(f"{role} names {list(given)}, but a constraint ties {list(key)}. Give all of them.")
            packed[key] = xp.stack(xp.broadcast_arrays(*(given.get(n, 1 - sum(given.values())) for n in key)), -1)
        return packed

    def reported(self, x: jax.Array) -> jax.Array:
        """The flat vector that results show."""
        values = self._report(self.natural(x))
        return jnp.concatenate([jnp.asarray(values[name], float).ravel() for name in self.reported_shapes])

    def linearised(self, x: Array) -> tuple[Array, Array]:
        """`reported` at one point, and its Jacobian."""
        if self.reports_coordinates:
            return x, np.eye(self.size)
        if isinstance(x, np.ndarray):
            return jax.device_get(_compiled(self)(x))
        return self.reported(x), jax.jacfwd(self.reported)(x)

    def idle(self, x: Array) -> Array:
        """The coordinates that add nothing at this point. See `Constraint.idle`."""
        if all(constraint.elementwise for constraint in self.constraints.values()):
            return np.zeros(x.shape, bool)
        parts = [self.constraints[name].idle(x[..., part]) for name, part in self.slices.items()]
        return x.__array_namespace__().concatenate(parts, axis=-1)

    def degrees_of_freedom[A: (jax.Array, NDArray)](self, fixed: A) -> A:
        """How many parameters are free, given a mask of fixed coordinates."""
        tied = ((c.redundant, self.slices[name].start) for name, c in self.constraints.items() if c.redundant)
        return (~fixed).sum(-1) - sum(redundant * ~fixed[..., first] for redundant, first in tied)

    def _shapes_of_report(self) -> Shapes:
        shapes: Shapes = {}

        def record(x: jax.Array) -> None:  # a returned dict would come back with its keys sorted
            values = self._report(self.natural(x))
            if not isinstance(values, Mapping) or not values:
                raise ModelError(f"report= must return a dict of values by name, not {type(values).__name__}.")
            shapes.update({name: jnp.asarray(value).shape for name, value in values.items()})

        jax.eval_shape(record, self.start)
        return shapes
