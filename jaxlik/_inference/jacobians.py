"""A JAX function of the parameters, with its derivatives, at many points."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxlik._kernel.runtime.rowwise import Rowwise
from jaxlik._trace import lapack

_POINTS_AT_ONCE = 512
_MOST_KERNEL_ENTRIES = 100  # of a Jacobian; up to here a kernel compiles several times as fast as XLA
VectorFunction = Callable[[jax.Array], jax.Array]


def linearised(function: VectorFunction, points: NDArray) -> tuple[NDArray, NDArray]:
    """A vector function at each point, and its Jacobian."""
    return _compiled(function, points.shape[1], True)(points)


def evaluated(function: VectorFunction, points: NDArray) -> NDArray:
    """A vector function at each point, without its Jacobian."""
    return _compiled(function, points.shape[1], False)(points)[0]


@functools.lru_cache(maxsize=16)
def _compiled(function: VectorFunction, size: int, slopes: bool) -> Callable[[NDArray], tuple[NDArray, NDArray]]:
    (outputs,) = jax.eval_shape(function, np.zeros(size)).shape
    is_small = 0 < outputs * size <= _MOST_KERNEL_ENTRIES
    if not slopes:  # a small kernel's slopes cost less than compiling another
        without = lapack.jit(jax.vmap(lambda x: (function(x), x[:0])))
        return _compiled(function, size, True) if is_small else functools.partial(_by_xla, without)
    if is_small:
        return functools.partial(_by_kernel, Rowwise(lambda *x: list(function(jnp.stack(x))), size, slopes=size))
    return functools.partial(_by_xla, lapack.jit(jax.vmap(lambda x: (function(x), jax.jacfwd(function)(x)))))


def _by_kernel(kernel: Rowwise, points: NDArray) -> tuple[NDArray, NDArray]:
    lines = kernel(*points.T)
    both = lines.T.reshape(len(points), len(lines) // (1 + points.shape[1]), 1 + points.shape[1])
    return both[..., 0], both[..., 1:]


def _by_xla(compiled: Callable[[NDArray], tuple[jax.Array, jax.Array]], points: NDArray) -> tuple[NDArray, NDArray]:
    size = min(8 ** math.ceil(math.log(max(len(points), 1), 8)), _POINTS_AT_ONCE)  # few sizes need few programs
    padded = np.resize(points, (max(math.ceil(len(points) / size), 1), size, points.shape[1]))
    values, jacobians = zip(*map(compiled, padded), strict=True)
    return np.concatenate(values)[: len(points)], np.concatenate(jacobians)[: len(points)]
