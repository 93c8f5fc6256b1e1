"""Array operations that suit their arguments: JAX's while tracing, and otherwise NumPy's.

So the solver's one text is compiled by both back ends, and also runs on the host with nothing to compile.
"""

import contextvars
import functools
import types
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from jaxlik._solver.stack import Stack, unstacked

Array = Any  # JAX's or NumPy's, or a number
_ON_HOST = frozenset({np.ndarray, np.float64, np.bool_, np.int64, float, int, bool, tuple, Stack})
_looping: contextvars.ContextVar[NDArray | None] = contextvars.ContextVar(
    "looping", default=None
)  # of a stack's members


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
    while not isinstance(going := test(state), Stack) and going:
        state = body(state)
    while isinstance(going, Stack) and going.members.any():
        token = _looping.set(going.members)
        following = body(state)
        _looping.reset(token)
        state = following if going.members.all() else jax.tree.map(functools.partial(np.where, going), following, state)
        going = test(state)
    return state


def _for_each(function: Callable[..., NDArray], matrices: NDArray, *others: NDArray) -> NDArray:
    """Members that have left the loop which is running are skipped, and get zeros."""
    results, wanted = np.zeros((len(matrices), *(*others, matrices)[0].shape[1:])), _looping.get()
    for member in range(len(matrices)) if wanted is None else np.flatnonzero(wanted).tolist():
        results[member] = function(matrices[member], *(other[member] for other in others))
    return results


def cholesky(matrix: Array) -> Array:
    """The lower factor. It holds NaN if there is none. A NumPy array may have a leading member axis."""
    if not _on_host(matrix):
        return lax.linalg.cholesky(matrix, symmetrize_input=False)
    if isinstance(matrix, Stack):
        return Stack(_for_each(_factor, matrix.members))
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan) if matrix.ndim == 2 else _for_each(_factor, matrix)


def _factor(matrix: NDArray) -> NDArray:
    """LAPACK takes a transpose, and so needs no copy in its own order."""
    root, failed = _scipy().lapack.dpotrf(matrix.T)
    return root.T * np.nan if failed else root.T


def solve_lower(root: Array, columns: Array, transposed: bool = False) -> Array:
    def solved(root: NDArray, columns: NDArray) -> NDArray:
        if columns.ndim == 1:
            return _scipy().blas.dtrsv(root.T, columns, trans=not transposed)
        return _scipy().blas.dtrsm(1.0, root.T, columns, trans_a=not transposed)

    if not _on_host(root):
        return lax.linalg.triangular_solve(root, columns, left_side=True, lower=True, transpose_a=transposed)
    if isinstance(root, Stack):
        return Stack(_for_each(solved, root.members, unstacked(columns, len(root.members))))
    return (
        np.linalg.solve(root.swapaxes(1, 2) if transposed else root, columns)
        if root.ndim > 2
        else solved(root, columns)
    )


@functools.cache
def _scipy() -> types.ModuleType:
    import scipy.linalg  # slow to import

    return scipy.linalg
