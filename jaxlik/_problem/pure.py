"""The parts of a model that work inside the user's own `jit` and `vmap`."""

import functools
import math
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxlik._backends.total import Total, solve, whole_blocks
from jaxlik._data.batch import Batch
from jaxlik._errors import DataError, ModelError
from jaxlik._objective.objective import Objective, Signature
from jaxlik._params.given import given_values
from jaxlik._params.space import Params, Space, unflatten
from jaxlik._problem.definition import Definition
from jaxlik._problem.problem import Problem
from jaxlik._problem.readings import interpret
from jaxlik._solver.task import Task
from jaxlik._status import LAST_CONVERGED, LAST_WITH_POINT, Status
from jaxlik._trace import lapack
from jaxlik._trace.buffers import is_traced

_GRID_NUMBERS = 2**22  # how many terms a grid evaluates at once


class Solution(NamedTuple):
    """What `Model.solve` returns. The fields mean what they do in a `Fit`; `status` is a `Status` code."""

    params: dict[str, Array]
    se: dict[str, Array]
    cov: Array
    loglik: Array
    k: Array
    nobs: Array
    deviance: Array
    aic: Array
    aicc: Array
    bic: Array
    bicc: Array
    hqic: Array
    bic_deviance: Array
    status: Array
    converged: Array
    iterations: Array


def _checked(definition: Definition, batch: Batch) -> tuple[Signature, int]:
    signature, rows = batch.signature, int(batch.lengths[0])
    definition.check_shapes(definition.objective.for_length(signature, rows), signature, rows)
    return signature, rows


def _floats(batch: Batch) -> list[NDArray]:
    """The arguments of a batch of one series, still as float64."""
    rows = batch.lengths[0]
    return [c.values[c.starts[0] :][:rows] if c.along_rows else c.values[c.starts[0]] for c in batch.columns]


def _typed(signature: Signature, data: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(array.astype(argument.dtype) for argument, array in zip(signature, data, strict=True))


def solve_one(definition: Definition, batch: Batch, budget: int) -> Solution:
    batch = interpret(definition.objective, batch)
    signature, rows = _checked(definition, batch)
    if not rows:
        raise DataError("solve needs at least one row, but the arrays are empty.")
    solver = functools.partial(_solve, definition, signature, rows)
    compiled = definition.objective.remember((solve_one, signature, rows), lambda: lapack.jit(solver))
    return compiled(float(budget), *_floats(batch))


def _solve(definition: Definition, signature: Signature, rows: int, budget: Array, *data: Array) -> Solution:
    space, objective = definition.space, definition.objective
    along = [array for argument, array in zip(signature, data, strict=True) if argument.along_rows]
    absent = sum((jnp.isnan(array).any(axis=range(1, array.ndim)) for array in along), jnp.zeros(rows, int)) > 0
    gaps, shape = absent.sum(), objective.for_length(signature, rows).outputs[0].shape
    drops = objective.is_separable(signature) and not definition.keeps_missing
    if drops:  # shapes are static here, so the rows present move to the front and the rest are masked
        order = jnp.nonzero(~absent, size=whole_blocks(rows), fill_value=jnp.argmin(absent))[0]
        data = tuple(d[order] if a.along_rows else d for a, d in zip(signature, data, strict=True))

    def total(function: Objective) -> Total:
        length = rows - gaps if drops and function.is_separable(signature) else None
        return Total(function, signature, whole_blocks(rows) if drops else rows, _typed(signature, data), length)

    nowhere, terms = np.zeros(1), 1.0 * ((shape[0] if shape else rows) - gaps)
    start = total(definition.start.objective).terms(nowhere) if definition.start else space.start
    start, void = jnp.where(jnp.isnan(start), space.start, start), np.zeros(space.size, bool)
    k = jnp.asarray(space.degrees_of_freedom(space.pinned) + definition.concentrated)
    nobs = total(definition.nobs).value(nowhere) if definition.nobs else terms
    saturated = total(definition.saturated).value(nowhere) if definition.saturated else 0.0
    task = Task._make([start, space.pinned, void, budget, 0.0, k, nobs, saturated])  # here it holds JAX's arrays
    maxima = solve(space, None, total(objective), task)
    status = jnp.where((gaps > 0) & (not drops and not definition.keeps_missing), Status.MISSING_DATA, maxima.status)
    status = jnp.where((gaps == rows) | (terms + gaps <= 0), Status.NO_DATA, status)

    def up_to(last: Status, tree: object) -> Any:
        return jax.tree.map(lambda value: jnp.where(status <= last, value, jnp.nan), tree)

    return Solution(
        params=unflatten(up_to(LAST_WITH_POINT, maxima.estimate), space.reported_shapes),
        se=unflatten(up_to(LAST_CONVERGED, maxima.se), space.reported_shapes),
        cov=up_to(LAST_CONVERGED, maxima.cov),
        loglik=up_to(LAST_WITH_POINT, maxima.loglik),
        k=k,
        nobs=jnp.asarray(nobs).astype(int),
        **up_to(LAST_CONVERGED, maxima.criteria)._asdict(),
        status=status,
        converged=status <= LAST_CONVERGED,
        iterations=jnp.asarray(maxima.iterations, int),
    )


def on_grid(problem: Problem, operation: Callable[[Total, Array], object], params: Params) -> Any:
    """`operation(total, x)` at every point of a grid. x holds the parameters as the user sees them."""
    definition, natural = problem.definition, problem.definition.natural
    batch = interpret(definition.objective, problem.dataset.batch) if problem.dataset.batch.is_traced else problem.batch
    signature, rows = _checked(definition, batch)
    points, grid = _grid(definition.space, params)
    lower, upper = _natural_bounds(definition.space)

    def at_points(points: Array, *data: Array) -> object:
        total = Total(natural, signature, rows, _typed(signature, data))

        def at(x: Array) -> object:
            outside = ((x < lower) | (x > upper)).any()
            return jax.tree.map(lambda value: jnp.where(outside, jnp.nan, value), operation(total, x))

        return lax.map(at, points, batch_size=max(_GRID_NUMBERS // (max(rows, 1) * natural.size**2), 1))

    values = natural.remember((operation, signature, rows), lambda: lapack.jit(at_points))(points, *_floats(batch))
    values = jax.tree.map(lambda value: value if is_traced(value) else np.array(value), values)
    return jax.tree.map(lambda value: value.reshape(grid + value.shape[1:])[()], values)


def _natural_bounds(space: Space) -> tuple[NDArray, NDArray]:
    """The bounds of the parameters as the user sees them. Those that a constraint ties have none."""
    lower = [c.lower if c.elementwise else np.full(c.value.size, -np.inf) for c in space.constraints.values()]
    upper = [c.upper if c.elementwise else np.full(c.value.size, np.inf) for c in space.constraints.values()]
    return np.concatenate(lower), np.concatenate(upper)


def _grid(space: Space, params: Params) -> tuple[NDArray, tuple[int, ...]]:
    """One row for each point, and the shape of the grid that the leading axes span."""
    if isinstance(params, Mapping) and params.keys() == space.reported_shapes.keys() != space.shapes.keys():
        params = space.natural(given_values(space, params, "params", None)[0])  # type: ignore[index]
    if not isinstance(params, Mapping) or params.keys() != space.shapes.keys():
        found = list(params) if isinstance(params, Mapping) else repr(params)
        raise ModelError(f"params must be a dict with the names {list(space.shapes)}, not {found}.")
    xp: types.ModuleType = jnp if any(map(is_traced, jax.tree.leaves(dict(params)))) else np
    values, leading = {name: xp.asarray(params[name], float) for name in space.shapes}, {}
    for name, shape in space.shapes.items():
        split = values[name].ndim - len(shape)
        if split < 0 or values[name].shape[split:] != shape:
            raise ModelError(f"params[{name!r}] has shape {values[name].shape}. Its last axes must be {shape}.")
        leading[name] = values[name].shape[:split]
    try:
        grid = np.broadcast_shapes(*leading.values())
    except ValueError:
        raise ModelError(f"The leading axes of params, {leading}, must broadcast to one grid.") from None
    flat = {name: (math.prod(grid), math.prod(shape)) for name, shape in space.shapes.items()}
    parts = [xp.broadcast_to(values[name], grid + shape).reshape(flat[name]) for name, shape in space.shapes.items()]
    return xp.concatenate(parts, axis=1), grid
