"""Constraints. Each maps a box of coordinates onto a closed set, so a solver can land on its edge.

The maps take NumPy or JAX arrays with any leading axes.
"""

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlik._errors import ModelError

type Array = jax.Array | NDArray
_RELATIVE_SLACK, _ABSOLUTE_SLACK = 1e-6, 1e-12  # how far from its set a given value may lie


def as_floats(value: object, role: str) -> NDArray:
    """A float64 copy of a parameter value or bound."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ModelError(f"{role} must be a number or an array of numbers, not {value!r}.")
    return array.astype(float)


class Constraint:
    """A start value and the set that the parameter stays in. The base class is a plain box."""

    requirement = "finite and within its bounds"
    redundant = 0  # coordinates beyond the degrees of freedom
    elementwise = True  # each element is a coordinate of its own

    def __init__(self, value: ArrayLike, lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf) -> None:
        self.value = as_floats(value, "A start value")
        self.shape = self.value.shape
        self.lower, self.upper = (self._per_coordinate(bound) for bound in (lower, upper))
        if not np.all(self.lower <= self.upper):
            raise ModelError(f"The lower bound {lower!r} must not exceed the upper bound {upper!r}.")

    def _per_coordinate(self, bound: ArrayLike) -> NDArray:
        array = as_floats(bound, "A bound")
        try:
            return np.broadcast_to(array, self.shape).ravel() if self.elementwise else array
        except ValueError:
            raise ModelError(
                f"A bound of shape {array.shape} does not fit a start value of shape {self.shape}. "
                "Give one bound for all elements, or one for each."
            ) from None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value.tolist()})"

    def elements(self) -> list[tuple[int, ...]]:
        """The element that each coordinate stands for in a diagnosis."""
        return list(np.ndindex(self.shape))

    def natural[A: (jax.Array, NDArray)](self, x: A) -> A:
        """The value that the user's function sees."""
        return x.reshape(x.shape[:-1] + self.shape)

    def coordinates[A: (jax.Array, NDArray)](self, value: A) -> A:
        """The inverse of `natural`."""
        return value.reshape((*value.shape[: value.ndim - len(self.shape)], len(self.lower)))

    def idle(self, x: Array) -> Array:
        """The coordinates to hold at this point, because the others already span every move."""
        return np.zeros(x.shape, bool)

    def admits[A: (jax.Array, NDArray)](self, value: A) -> A:
        """Whether each value lies in the set."""
        xp = value.__array_namespace__()
        with np.errstate(all="ignore"):
            x: A = self.coordinates(value)
            error = abs(self.natural(x) - value).reshape((*x.shape[:-1], self.value.size))
            inside = xp.isfinite(x) & (x >= self.lower) & (x <= self.upper)
            slack = _RELATIVE_SLACK * abs(value).reshape(error.shape) + _ABSOLUTE_SLACK
            return inside.all(-1) & (error <= slack).all(-1)


type Declared = Constraint | ArrayLike  # a bare start value has no constraint


class _Vector(Constraint):
    elementwise = False

    def __init__(self, value: ArrayLike, lower: float, upper: float) -> None:
        if np.ndim(value) != 1 or not np.size(value):
            raise ModelError(f"jl.{type(self).__name__.lower()} needs a vector, not shape {np.shape(value)}.")
        super().__init__(value, np.full(np.size(value), lower), np.full(np.size(value), upper))


class Simplex(_Vector):
    """Weights in proportion to their coordinates. The largest is held, so any other can reach 0."""

    requirement = "non-negative and sum to 1"
    redundant = 1

    def natural[A: (jax.Array, NDArray)](self, x: A) -> A:
        return x / x.sum(-1, keepdims=True)

    def idle(self, x: Array) -> Array:
        largest = x == x.max(-1, keepdims=True)
        return largest & (largest.cumsum(-1) == 1)


class Ordered(_Vector):
    """A vector whose coordinates are its first element and then the gaps."""

    requirement = "in increasing order"

    def natural[A: (jax.Array, NDArray)](self, x: A) -> A:
        return x.cumsum(-1)

    def coordinates[A: (jax.Array, NDArray)](self, value: A) -> A:
        return value.__array_namespace__().diff(value, axis=-1, prepend=0.0)


class Stationary(_Vector):
    """Coefficients whose coordinates are their partial autocorrelations, by the Durbin-Levinson recursion."""

    requirement = "the coefficients of a stationary autoregression"

    def natural[A: (jax.Array, NDArray)](self, x: A) -> A:
        xp, phi = x.__array_namespace__(), x[..., :1]
        for order in range(1, x.shape[-1]):
            partial = x[..., order : order + 1]
            phi = xp.concatenate([phi - partial * phi[..., ::-1], partial], axis=-1)
        return phi

    def coordinates[A: (jax.Array, NDArray)](self, value: A) -> A:
        xp, partials = value.__array_namespace__(), []
        while value.shape[-1]:
            value, partial = value[..., :-1], value[..., -1:]
            room = 1 - partial**2
            value = xp.where(room == 0, value / 2, (value + partial * value[..., ::-1]) / (room + (room == 0)))
            partials.append(partial)
        return xp.concatenate(partials[::-1], axis=-1)


class Invertible(Stationary):
    requirement = "the coefficients of an invertible moving average"

    def natural[A: (jax.Array, NDArray)](self, x: A) -> A:
        return -super().natural(x)

    def coordinates[A: (jax.Array, NDArray)](self, value: A) -> A:
        return super().coordinates(-value)


class Covariance(Constraint):
    """A matrix L D L' with a unit lower triangle L. The diagonal D reaches 0 where the matrix loses rank."""

    requirement = "symmetric and positive semidefinite"
    elementwise = False

    def __init__(self, value: ArrayLike) -> None:
        shape = np.shape(value)
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ModelError(f"jl.covariance needs a square matrix, not shape {shape}.")
        self._columns, self._rows = np.triu_indices(shape[0])
        diagonal = self._rows == self._columns
        self._pivots = np.flatnonzero(diagonal)
        super().__init__(value, np.where(diagonal, 0.0, -np.inf), np.full(len(diagonal), np.inf))

    def elements(self) -> list[tuple[int, ...]]:
        return list(zip(self._rows.tolist(), self._columns.tolist(), strict=True))

    def natural[A: (jax.Array, NDArray)](self, x: A) -> A:
        xp, size = x.__array_namespace__(), self.shape[0]
        position = np.zeros(self.shape, int)
        position[self._rows, self._columns] = np.arange(len(self._rows))
        unit = xp.where(np.tri(size, k=-1, dtype=bool), x[..., position], np.eye(size))
        return (unit[..., :, None, :] * unit[..., None, :, :] * x[..., None, None, self._pivots]).sum(-1)

    def coordinates[A: (jax.Array, NDArray)](self, value: A) -> A:
        xp, parts = value.__array_namespace__(), []
        while value.shape[-1]:
            pivot, column = value[..., :1, 0], value[..., 1:, 0]
            multipliers = column / xp.where(pivot == 0, 1.0, pivot)
            value = value[..., 1:, 1:] - multipliers[..., :, None] * column[..., None, :]
            parts += [pivot, multipliers]
        return xp.concatenate(parts, axis=-1)

    def idle(self, x: Array) -> Array:
        return (x[..., self._pivots[self._columns]] == 0) & (self._rows != self._columns)


def bounded(value: ArrayLike, lower: ArrayLike | None = None, upper: ArrayLike | None = None) -> Constraint:
    """A parameter with `lower <= value <= upper`. The bounds may differ by element."""
    return Constraint(value, -np.inf if lower is None else lower, np.inf if upper is None else upper)


def positive(value: ArrayLike) -> Constraint:
    """A parameter that is 0 or more."""
    return bounded(value, 0)


def simplex(value: ArrayLike) -> Constraint:
    """A vector of weights that are 0 or more and sum to 1."""
    return Simplex(value, 0, np.inf)


def ordered(value: ArrayLike) -> Constraint:
    """A vector whose elements never decrease."""
    constraint = Ordered(value, 0, np.inf)
    constraint.lower[0] = -np.inf
    return constraint


def covariance(value: ArrayLike) -> Constraint:
    """A symmetric, positive semidefinite matrix."""
    return Covariance(value)


def stationary(value: ArrayLike, limit: float = 1) -> Constraint:
    """Coefficients for which `y[t] = value[0] * y[t - 1] + value[1] * y[t - 2] + ...` is stationary.

    `limit` bounds the size of the partial autocorrelations.
    """
    return Stationary(value, -limit, limit)


def invertible(value: ArrayLike) -> Constraint:
    """Coefficients for which `e[t] + value[0] * e[t - 1] + value[1] * e[t - 2] + ...` is invertible."""
    return Invertible(value, -1, 1)
