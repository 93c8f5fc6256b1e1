"""Array operations that suit their arguments: JAX's while tracing, and otherwise NumPy's.

So the solver's one text is compiled by both back ends, and also runs on the host with nothing to compile.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Array = Any  # JAX's or NumPy's, or a number
_ON_HOST = frozenset({np.ndarray, np.float64, np.bool_, np.int64, float, int, bool, tuple})


def _on_host(*values: object) -> bool:
    return _ON_HOST.issuperset(map(type, values))


class _Namespace:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        on_host, in_jax = getattr(np, name), getattr(jnp, name)

        def call(*arguments: Any) -> Any:
            return on_host(*arguments) if _ON_HOST.issuperset(map(type, arguments)) else in_jax(*arguments)

        setattr(self, name, call)
        return call


xp = _Namespace()


def while_loop[State](test: Callable[[State], Array], body: Callable[[State], State], state: State) -> State:
    if not _on_host(*jax.tree.leaves(state)):
        return lax.while_loop(test, body, state)
    while test(state):
        state = body(state)
    return state


def cholesky(matrix: Array) -> Array:
    """The lower factor. It holds NaN if there is none."""
    if not _on_host(matrix):
        return lax.linalg.cholesky(matrix, symmetrize_input=False)
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan) if matrix.ndim == 2 else np.array(list(map(cholesky, matrix)))


def solve_lower(root: Array, columns: Array, transposed: bool = False) -> Array:
    if not _on_host(root):
        return lax.linalg.triangular_solve(root, columns, left_side=True, lower=True, transpose_a=transposed)
    if root.ndim > 2:  # one for each member
        return np.linalg.solve(root.swapaxes(1, 2) if transposed else root, columns)
    from scipy.linalg.blas import dtrsm  # slow to import

    return dtrsm(1.0, root, columns.reshape(len(root), -1), lower=True, trans_a=transposed).reshape(columns.shape)
