"""Applies the `start=` and `fixed=` of a call."""

from collections.abc import Mapping

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik._errors import ModelError
from jaxlik._params.constraints import as_floats
from jaxlik._params.space import Key, Space

_MOST_STEPS = 100


def given_values(space: Space, given: Mapping[str, object] | None, option: str, keys: NDArray | None) -> NDArray | None:
    """The given values as coordinates, with NaN for the others: a row for each series, or without keys one for all."""
    if given is not None and not isinstance(given, Mapping):
        raise ModelError(f"{option}= must be a dict from parameter names to values, not {given!r}.")
    if not given:
        return None
    points = np.full((1 if keys is None else len(keys), space.size), np.nan)
    derived = {name: given[name] for name in space.reported_shapes if name in given and name not in space.shapes}
    for name, value in space.packed({n: v for n, v in given.items() if n not in derived}, f"{option}=").items():
        parent = name if name in space.slices else str(name).partition("[")[0]
        element = _element(space, name, parent, option)
        constraint, part = space.constraints[parent], space.slices[parent]
        series, values = _per_series(value, constraint.shape if element is None else (), f"{option}[{name!r}]", keys)
        if element is not None:
            whole = np.repeat(constraint.value[None], len(values), axis=0)
            whole.reshape(len(whole), constraint.value.size)[:, element] = values
            values = whole
        space.check(parent, values, option)
        coordinates = np.clip(constraint.coordinates(values), constraint.lower, constraint.upper)
        elements = slice(None) if element is None else slice(element, element + 1)
        points[:, part][:, elements][series] = coordinates[:, elements]
    return _solved_for(space, points, derived, option, keys) if derived else points


def _solved_for(
    space: Space, points: NDArray, derived: Mapping[str, object], option: str, keys: NDArray | None
) -> NDArray:
    """The points, with the coordinates that give these values of `report=`, so that a model takes its estimates."""
    targets = {name: np.full((len(points), *shape), np.nan) for name, shape in space.reported_shapes.items()}
    for name, value in derived.items():
        series, targets[name][series] = _per_series(value, space.reported_shapes[name], f"{option}[{name!r}]", keys)
    wanted = np.hstack([values.reshape(len(points), -1) for values in targets.values()])
    linearised, x = jax.jit(jax.vmap(space.linearised)), np.where(np.isnan(points), space.start, points)
    for _ in range(_MOST_STEPS):
        values, jacobian = jax.device_get(linearised(x))
        errors = np.nan_to_num(wanted - values)
        jacobian = np.where(np.isnan(wanted)[:, :, None] | ~np.isnan(points)[:, None], 0.0, np.nan_to_num(jacobian))
        step = (np.linalg.pinv(jacobian) @ errors[..., None])[..., 0]
        step /= np.maximum(abs(step) / (2 * abs(x) + 2), 1).max(axis=1, keepdims=True)  # an exponential overshoots
        x, before = np.clip(x + step, space.lower, space.upper), x
        if np.allclose(x, before, 1e-14, 0):
            break
    moved = jacobian.any(axis=1)
    if option != "start" and np.any(np.linalg.matrix_rank(jacobian) < moved.sum(axis=1)):
        names = [label for label, is_read in zip(space.labels, moved.any(axis=0), strict=True) if is_read]
        remedy = "Give more of them, or those."
        raise ModelError(f"{option}= names {list(derived)}, which do not determine {names}. {remedy}")
    if option != "start" and np.any(abs(errors) > 1e-6 * abs(values) + 1e-12):
        raise ModelError(f"{option}= gives {list(derived)} values that no parameters within their bounds produce.")
    return np.where(moved, x, points)


def _element(space: Space, name: Key, parent: Key, option: str) -> int | None:
    """The position of an element such as `beta[2]` in its parameter; None for a whole parameter."""
    if name in space.slices:
        return None
    if parent in space.slices and not space.constraints[parent].elementwise:
        raise ModelError(f"{option}= names {name!r}, but the constraint on {parent} ties its elements. Give all of it.")
    elements = [label.replace(" ", "") for label in space.labels[space.slices.get(parent, slice(0))]]
    if (element := str(name).replace(" ", "")) not in elements:
        raise ModelError(f"{option}= names {name!r}, which is no parameter. Use one of {space.labels}.")
    return elements.index(element)


def _per_series(
    value: object, shape: tuple[int, ...], role: str, keys: NDArray | None
) -> tuple[slice | list[int], NDArray]:
    """Which series a value is for, and the value with a leading axis."""
    series: slice | list[int] = slice(None)
    expected = [shape] if keys is None else [shape, (len(keys), *shape)]
    if keys is None and isinstance(value, Mapping):
        raise ModelError(f"{role} is keyed by series, which needs fit_many on data that are all in memory.")
    if keys is not None and hasattr(value, "items"):  # a dict, or a pandas series
        positions, pairs = {key: i for i, key in enumerate(keys.tolist())}, dict(value.items())
        for key in pairs.keys() - positions.keys():
            raise ModelError(f"{role} has a value for {key!r}, which is no series. Key it by series, or pass an array.")
        series, value = [positions[key] for key in pairs], list(pairs.values())
        expected = [(len(pairs), *shape)]
    array = as_floats(value, role)
    if array.shape not in expected:
        raise ModelError(f"{role} has shape {array.shape}. It must have shape {' or '.join(map(str, expected))}.")
    return series, array[None] if array.shape == shape and isinstance(series, slice) else array
