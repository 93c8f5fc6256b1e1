"""Exponentials, eigenvalues and singular values of small matrices, in steps that the kernel takes."""

import functools
import itertools
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik._trace.program import Program, Step, Value
from jaxlik._trace.rewrite import Writer, rewritten
from jaxlik._trace.signs import ignores_signs
from jaxlik._trace.symbolic import is_symbolic

_LARGEST_EXPONENTIAL, _LARGEST_SYMMETRIC = 8, 6
_MOST_SQUARINGS, _MOST_SWEEPS = 40, 20
_LEAST_GAP = 1e-10  # between two eigenvalues, relative to their size


def expm(matrix: Array) -> Array:
    """Taylor's series of degree 16 for the matrix scaled to a norm of 1, and then squared as often as it was halved."""
    norm = jnp.abs(lax.stop_gradient(matrix)).sum(axis=0).max()
    count, scale = lax.while_loop(
        lambda s: (norm * s[1] > 1) & (s[0] <= _MOST_SQUARINGS), lambda s: (s[0] + 1, s[1] / 2), (0, 1.0)
    )
    powers = [jnp.asarray(np.eye(len(matrix))), matrix * jnp.where(count > _MOST_SQUARINGS, np.nan, scale)]
    for _ in range(3):
        powers.append(powers[-1] @ powers[1])
    series = powers[4] * (1 / math.factorial(16))
    for first in (12, 8, 4, 0):
        series = sum((power * (1 / math.factorial(first + i)) for i, power in enumerate(powers[:4])), series)
        series = series @ powers[4] if first else series
    return lax.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, s[1] @ s[1]), (0, series))[1]


def _diagonal(matrix: Array) -> Array:
    return jnp.where(np.eye(len(matrix), dtype=bool), matrix, 0.0).sum(axis=0)


def _eigenvectors(matrix: Array) -> Array:
    """Jacobi's rotations, with the columns in rising order of their eigenvalues."""
    unit = np.eye(len(matrix))

    def is_unfinished(state: tuple[int, Array, Array]) -> Array:
        sweeps, rest, _ = state
        roots = jnp.sqrt(jnp.abs(_diagonal(rest)))
        return (sweeps < _MOST_SWEEPS) & jnp.any((unit == 0) & (jnp.abs(rest) > 1e-17 * jnp.outer(roots, roots)))

    def sweep(state: tuple[int, Array, Array]) -> tuple[int, Array, Array]:
        sweeps, rest, vectors = state
        for p, q in itertools.combinations(range(len(unit)), 2):
            off, half = rest[p, q], (rest[q, q] - rest[p, p]) / 2
            ratio = half / jnp.where(off == 0, 1.0, off)
            tan = jnp.where(off == 0, 0.0, jnp.where(ratio < 0, -1, 1) / (jnp.abs(ratio) + jnp.sqrt(1 + ratio**2)))
            cos, plane, pivot = lax.rsqrt(1 + tan**2), np.diag(unit[p] + unit[q]), np.outer(unit[p], unit[q])
            rotation = unit - plane + cos * plane + cos * tan * (pivot - pivot.T)
            rest, vectors = jnp.where(pivot == 1, 0.0, rotation.T @ rest @ rotation), vectors @ rotation
            rest = jnp.where(np.tri(len(unit), dtype=bool), rest.T, rest)
        return sweeps + 1, rest, vectors

    _, rest, vectors = lax.while_loop(is_unfinished, sweep, (0, matrix, jnp.asarray(unit)))
    values, earlier = _diagonal(rest), np.tri(len(unit), k=-1, dtype=bool)
    ranks = jnp.where(earlier, values <= values[:, None], values < values[:, None]).sum(axis=1)
    return vectors @ jnp.where(ranks[:, None] == np.arange(len(unit)), 1.0, 0.0)


def _eigh(lower: bool, triangle: Array) -> tuple[Array, Array]:
    """The eigenvectors and eigenvalues, whose first two derivatives come from perturbation theory.

    Equal eigenvalues are moved a hair apart, so that a smooth function of them gets its limit in place of 0 / 0.
    """
    size = len(triangle)
    matrix, unit = jnp.where(np.tri(size, dtype=bool) == lower, triangle, triangle.T), np.eye(size)
    basis = _eigenvectors(lax.stop_gradient(matrix))
    turned = basis.T @ matrix @ basis
    held = lax.stop_gradient(_diagonal(turned))
    apart, floor = [held[0]], 1e-18 * jnp.abs(held).max() + 1e-100
    for value in held[1:]:
        apart.append(jnp.maximum(value, apart[-1] + _LEAST_GAP * jnp.abs(apart[-1]) + floor))
    moved = turned - lax.stop_gradient(turned)  # zero, but with derivatives
    values, coupling = jnp.stack(apart) + _diagonal(moved), jnp.where(unit == 1, 0.0, (moved + moved.T) / 2)
    inverse_gaps = jnp.where(unit == 1, 0.0, 1 / jnp.where(unit == 1, 1.0, values - values[:, None]))
    first = coupling * inverse_gaps
    mixed = coupling @ first
    second = (mixed + mixed.T) / 2 * inverse_gaps + first @ first / 2
    return basis @ (unit + first + second), values + _diagonal(mixed)


def _singular_values(matrix: Array) -> Array:
    rows, columns = matrix.shape
    values = _eigh(True, jnp.pad(matrix, ((columns, 0), (0, rows))))[1]
    return jnp.abs(values[::-1][: min(rows, columns)])


def with_small_matrices(program: Program) -> Program:
    """The program with these functions written out. Reverse mode, which `custom_vjp` needs, keeps JAX's `expm`."""
    programs = [program, *(body for step in program.walk() for body in step.bodies)]
    free = {s.outputs[0] for p in programs for s in p.steps if s.name == "eigh" and ignores_signs(p, s.outputs[0])}
    is_forward = all(step.name != "custom_vjp_call" for step in program.walk())

    def rule(writer: Writer, step: Step) -> Sequence[Value] | None:
        if step.name == "expm":
            if is_forward and _holds_small_squares(step):
                return writer.call(jnp.vectorize(expm, signature="(n,n)->(n,n)"), *step.inputs)
            return writer.inline(step.bodies[0], step.inputs)
        if step.name not in ("eigh", "svd") or step.inputs[0].dtype != float or step.params.get("subset_by_index"):
            return None
        sides = step.inputs[0].shape[-2:]
        if any(map(is_symbolic, sides)) or 0 in sides:
            return None
        if step.outputs[0] in free and sides[0] <= _LARGEST_SYMMETRIC:
            eigh = functools.partial(_eigh, step.params["lower"])
            return writer.call(jnp.vectorize(eigh, signature="(n,n)->(n,n),(n)"), *step.inputs)
        if step.name == "svd" and not step.params["compute_uv"] and sum(sides) <= _LARGEST_SYMMETRIC:
            return writer.call(jnp.vectorize(_singular_values, signature="(m,n)->(k)"), *step.inputs)
        return None

    return rewritten(program, rule)


def _holds_small_squares(step: Step) -> bool:
    """Under `vmap` the call does not say which axes are the matrices', so their sizes must leave no doubt."""
    if len(step.inputs) != 1 or step.inputs[0].shape != step.outputs[0].shape or step.inputs[0].dtype.kind not in "fc":
        return False
    *batch, rows, columns = step.inputs[0].shape
    is_clear = rows == columns and len({*map(str, batch), str(rows)}) == len(batch) + 1
    return is_clear and not is_symbolic(rows) and 0 < rows <= _LARGEST_EXPONENTIAL
