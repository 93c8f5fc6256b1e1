"""The types that the families' formulas share."""

from collections.abc import Callable, Sequence

import jax
import numpy as np

type Value = jax.Array | np.ndarray | float  # whatever is constant while a formula is traced is no JAX array
type Mask = jax.Array | np.ndarray | bool
type Values = Sequence[Value]
type Pair = tuple[Value, Value]
type Formula = Callable[..., Value]  # each family has its own parameters
type Elementwise = Callable[[Value], Value]
type Average = Callable[[Value], Value]  # the mean, perhaps weighted, of one value for each row
type Shape = tuple[int, ...]
