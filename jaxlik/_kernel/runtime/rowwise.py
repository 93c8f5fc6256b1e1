"""Elementwise JAX functions on NumPy columns of any length, compiled once."""

import ctypes
import functools
from collections.abc import Callable

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlik._kernel.ir.graph import Graph, Unsupported, lift, new_graph, variable
from jaxlik._kernel.ir.operations import FLOAT, INT
from jaxlik._kernel.lower.builder import finished, scalar
from jaxlik._kernel.lower.cells import Frame
from jaxlik._kernel.lower.derivative import gradient
from jaxlik._kernel.lower.lowering import Lowering
from jaxlik._kernel.runtime.cpu import BLOCK_ROWS, RowKernel
from jaxlik._threads import run_pieces
from jaxlik._trace import lapack
from jaxlik._trace.program import trace
from jaxlik._trace.repairs import REPLACEMENTS, repaired
from jaxlik._trace.run import run


class Rowwise:
    """A compiled function of `arity` numbers that returns one or several. With `slopes`, each output is followed
    by its derivatives in the first so many arguments.
    """

    def __init__(self, function: Callable[..., object], arity: int, slopes: int = 0) -> None:
        program = trace(function, *[jax.ShapeDtypeStruct((), float)] * arity, whole=REPLACEMENTS)
        self._program, self._slopes = repaired(program, set(program.inputs)), slopes
        self._outputs = len(program.outputs) * (1 + slopes)
        try:
            self._block: Callable[..., NDArray] = self._kernel()
        except Unsupported:
            self._block = functools.partial(_padded, lapack.jit(jax.vmap(self._in_jax)))

    def __call__(self, *columns: ArrayLike) -> NDArray:
        """The outputs on the first axis, each with the shape to which the columns broadcast."""
        shape = np.broadcast_shapes(*map(np.shape, columns))
        flat = [np.broadcast_to(column, shape).ravel() if np.ndim(column) else np.asarray(column) for column in columns]
        outputs = np.empty((self._outputs, int(np.prod(shape))))

        def work(start: int, cancelled: ctypes.c_bool) -> None:
            rows = slice(start, start + BLOCK_ROWS)
            block = [column[rows] if column.ndim else column for column in flat]
            outputs[:, rows] = self._block(block, outputs[0, rows].size, cancelled)

        run_pieces(work, range(0, outputs.shape[1], BLOCK_ROWS))
        return outputs.reshape(self._outputs, *shape)

    def _kernel(self) -> RowKernel:
        with new_graph():
            frame, fields, outputs = Frame(lift(1, INT), 0), [variable(FLOAT) for _ in self._program.inputs], []
            for cells in Lowering(frame, int(self._slopes > 0))(self._program, *map(scalar, fields)):
                outputs += [cells.item(), *gradient(cells.item(), fields[: self._slopes], frame)]
            return RowKernel(Graph(fields, finished(outputs), len(frame.constants), frame.rows), frame.constants)

    def _in_jax(self, arguments: jax.Array) -> jax.Array:
        def values(moving: jax.Array) -> jax.Array:
            return jax.numpy.array(run(self._program, *moving, *arguments[self._slopes :]), float)

        moving = arguments[: self._slopes]
        return jax.numpy.column_stack([values(moving), jax.jacfwd(values)(moving)]).ravel()


def _padded(compiled: Callable[..., jax.Array], columns: list[NDArray], rows: int, _: ctypes.c_bool) -> NDArray:
    return np.asarray(compiled(np.column_stack([np.resize(1.0 * c, BLOCK_ROWS) for c in columns])))[:rows].T
