"""The types that the families share: those of their formulas, and the values that a response can take."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

type Value = jax.Array | np.ndarray | float  # whatever is constant while a formula is traced is no JAX array
type Mask = jax.Array | np.ndarray | bool
type Values = Sequence[Value]
type Pair = tuple[Value, Value]
type Formula = Callable[..., Value]  # each family has its own parameters
type Elementwise = Callable[[Value], Value]
type Average = Callable[[Value], Value]  # the mean, perhaps weighted, of one value for each row
type Shape = tuple[int, ...]


class Support(NamedTuple):
    """The interval of values that a family describes. Its ends may be arrays, with one entry for each row.

    Attributes:
        lower: The lower end.
        upper: The upper end.
        closed: Whether each end belongs to it.
        discrete: Whether it holds only whole numbers.
        atom: Whether the lower end has a probability of its own.
        example: A value at which every formula is finite. It stands in for values outside.
    """

    lower: Value = -math.inf
    upper: Value = math.inf
    closed: tuple[bool, bool] = (False, False)
    discrete: bool = False
    atom: bool = False
    example: Value = 0.5

    def contains(self, y: Value) -> Mask:
        """Whether y is a possible value."""
        inside = (y >= self.lower) if self.closed[0] else (y > self.lower)
        inside &= (y <= self.upper) & (y < math.inf) if self.closed[1] else (y < self.upper)
        return inside & ((jnp if isinstance(y, jax.Array) else np).floor(y) == y) if self.discrete else inside

    def divides(self, y: Value) -> Mask:
        """Whether there is probability both at or below y and above it."""
        return ((y >= self.lower) if self.atom else (y > self.lower)) & (y < self.upper)

    def __str__(self) -> str:
        lower = f"{'at least' if self.closed[0] else 'above'} {self.lower:g}" if self.lower > -math.inf else ""
        upper = f"{'at most' if self.closed[1] else 'below'} {self.upper:g}" if self.upper < math.inf else ""
        kind = "whole numbers" if self.discrete else "finite numbers"
        return f"{kind} that are {' and '.join(filter(None, [lower, upper]))}" if lower or upper else kind


REAL = Support()
"""All finite numbers."""
POSITIVE = Support(0.0)
"""The numbers above 0."""
NON_NEGATIVE = Support(0.0, closed=(True, False))
"""The numbers from 0 up."""
UNIT = Support(0.0, 1.0)
"""The numbers strictly between 0 and 1."""
COUNTS = Support(0.0, closed=(True, True), discrete=True, atom=True, example=0.0)
"""The whole numbers from 0 up."""
