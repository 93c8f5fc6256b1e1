"""JAX's primitives that move, reduce or factor arrays, on cells."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from jaxlik._kernel.cells import Cells, Frame, build, cell_shape, cells_of, each, is_long, kind_of
from jaxlik._kernel.graph import (
    BOOL,
    FLOAT,
    INT,
    ROW,
    Loop,
    Node,
    Unsupported,
    apply,
    clamp,
    convert,
    equal,
    is_constant,
    lift,
    select,
    variable,
)
from jaxlik._kernel.primitives import maximum, minimum
from jaxlik._trace.program import Step

Index = tuple[Any, ...]
RULES: dict[str, Callable[..., Cells | list[Cells]]] = {}


def _rule(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _moved(frame: Frame, step: Step, cells: Cells, source: Callable[[Index], Sequence[Any]]) -> Cells:
    """The output whose element at each index is the first input's at `source(index)`."""
    return build(step.outputs[0].shape, lambda index: frame.pick(cells, step.inputs[0].shape, source(index)))


def _replaced(index: Index, axis: int, position: Any) -> Index:
    return (*index[:axis], position, *index[axis + 1 :])


def _within(position: Any, stop: Node) -> Node:
    return (lift(position, INT) >= 0) & (lift(position, INT) < stop)


@_rule("dim_as_value")
def _dimension(frame: Frame, step: Step) -> Cells:
    return cells_of([frame.size(step.params["dim"])], ())


@_rule("platform_index")
def _platform_index(frame: Frame, step: Step) -> Cells:
    platforms = step.params["platforms"]  # the branches agree, and the default is the most general
    return cells_of([lift(platforms.index(None) if None in platforms else 0, INT)], ())


@_rule("iota")
def _iota(frame: Frame, step: Step) -> Cells:
    output = step.outputs[0]
    return build(output.shape, lambda i: convert(lift(i[step.params["dimension"]], INT), kind_of(output.dtype)))


@_rule("broadcast_in_dim")
def _broadcast(frame: Frame, step: Step, cells: Cells) -> Cells:
    shape = cell_shape(step.outputs[0].shape)
    added = tuple(set(range(len(shape))) - set(step.params["broadcast_dimensions"]))
    return np.broadcast_to(np.expand_dims(cells, added), shape)


@_rule("squeeze")
def _squeeze(frame: Frame, step: Step, cells: Cells) -> Cells:
    return cells.squeeze(tuple(step.params["dimensions"]))


@_rule("transpose")
def _transpose(frame: Frame, step: Step, cells: Cells) -> Cells:
    return cells.transpose(step.params["permutation"])


@_rule("stack")
def _stack(frame: Frame, step: Step, *parts: Cells) -> Cells:
    axis, shape = step.params["axis"], step.inputs[0].shape
    stacked = np.stack(parts, axis)
    if stacked.shape != cell_shape(step.outputs[0].shape):
        raise Unsupported(f"it stacks {len(parts)} arrays of shape {shape}")
    return stacked


@_rule("unstack")
def _unstack(frame: Frame, step: Step, cells: Cells) -> list[Cells]:
    axis, shape = step.params["axis"], step.inputs[0].shape
    return [
        build(output.shape, lambda index, i=i: frame.pick(cells, shape, (*index[:axis], i, *index[axis:])))  # type: ignore[misc]
        for i, output in enumerate(step.outputs)
    ]


@_rule("tile")
def _tile(frame: Frame, step: Step, cells: Cells) -> Cells:
    pairs = zip(step.outputs[0].shape, step.params["reps"], strict=True)
    if any(is_long(size) and repeats != 1 for size, repeats in pairs):
        raise Unsupported("it tiles along the rows")
    return np.tile(cells, step.params["reps"])


@_rule("reshape")
def _reshape(frame: Frame, step: Step, cells: Cells) -> Cells:
    def around_long_axis(shape: Sequence[Any]) -> list[Any]:
        return [(math.prod(shape[:axis]), size) for axis, size in enumerate(shape) if is_long(size)]

    before, after = step.inputs[0].shape, step.outputs[0].shape
    if step.params["dimensions"] or around_long_axis(before) != around_long_axis(after):
        raise Unsupported(f"it reshapes {before} to {after}")
    return cells.reshape(cell_shape(after))


@_rule("slice")
def _slice(frame: Frame, step: Step, cells: Cells) -> Cells:
    starts = [frame.size(start) for start in step.params["start_indices"]]
    strides = step.params["strides"] or [1] * len(starts)
    return _moved(frame, step, cells, lambda ix: [s + i * d for s, i, d in zip(starts, ix, strides, strict=True)])


@_rule("split")
def _split(frame: Frame, step: Step, cells: Cells) -> list[Cells]:
    axis, shape = step.params["axis"], step.inputs[0].shape

    def part(start: Node, size: Sequence[Any]) -> Cells:
        return build(size, lambda index: frame.pick(cells, shape, _replaced(index, axis, start + index[axis])))

    starts = itertools.accumulate(step.params["sizes"], initial=0)
    return [part(frame.size(start), output.shape) for output, start in zip(step.outputs, starts, strict=False)]


@_rule("rev")
def _reverse(frame: Frame, step: Step, cells: Cells) -> Cells:
    shape, axes = step.inputs[0].shape, step.params["dimensions"]
    return _moved(
        frame, step, cells, lambda ix: [frame.size(shape[a] - 1) - i if a in axes else i for a, i in enumerate(ix)]
    )


@_rule("concatenate")
def _concatenate(frame: Frame, step: Step, *parts: Cells) -> Cells:
    axis = step.params["dimension"]
    if not is_long(step.outputs[0].shape[axis]):
        return np.concatenate(parts, axis)

    def element(index: Index) -> Node:
        chosen, start = None, 0
        for value, part in zip(step.inputs, parts, strict=True):
            if part.size:
                position = index[axis] - frame.size(start)
                here = frame.pick(part, value.shape, _replaced(index, axis, position))
                chosen = here if chosen is None else select(position >= 0, here, chosen)
                start += value.shape[axis]
        assert chosen is not None
        return chosen

    return build(step.outputs[0].shape, element)


@_rule("pad")
def _pad(frame: Frame, step: Step, cells: Cells, filling: Cells) -> Cells:
    shape, config = step.inputs[0].shape, step.params["padding_config"]
    if any(interior for _, _, interior in config):
        raise Unsupported("it pads between elements")

    def element(index: Index) -> Node:
        source, inside = [], lift(cells.size > 0, BOOL)
        for i, size, (before, after, _) in zip(index, shape, config, strict=True):
            source.append(i - frame.size(before))
            inside &= _within(source[-1], frame.size(size)) if (before, after) != (0, 0) else True
        return select(inside, frame.pick(cells, shape, source), filling.item()) if cells.size else filling.item()

    return build(step.outputs[0].shape, element)


@_rule("dynamic_slice")
def _dynamic_slice(frame: Frame, step: Step, cells: Cells, *starts: Cells) -> Cells:
    shape, sizes = step.inputs[0].shape, step.params["slice_sizes"]
    first = [clamp(s.item(), 0, frame.size(a - b)) for s, a, b in zip(starts, shape, sizes, strict=True)]
    window = _moved(frame, step, cells, lambda index: list(map(operator.add, first, index)))
    for axis in step.params.get("checked_axes", ()):
        inside = _within(starts[axis].item(), frame.size(shape[axis]))
        window = each(select, cells_of([inside], ()), window, math.nan)
    return window


@_rule("dynamic_update_slice")
def _dynamic_update_slice(frame: Frame, step: Step, cells: Cells, update: Cells, *starts: Cells) -> Cells:
    shape, sizes = step.inputs[0].shape, step.inputs[1].shape
    first = [clamp(s.item(), 0, frame.size(a - b)) for s, a, b in zip(starts, shape, sizes, strict=True)]

    def element(index: Index) -> Node:
        source, inside = list(map(operator.sub, index, first)), lift(True, BOOL)
        for position, size, whole in zip(source, sizes, shape, strict=True):
            inside &= _within(position, frame.size(size)) if size != whole else True
        return select(inside, frame.pick(update, sizes, source), frame.pick(cells, shape, index))

    return build(shape, element)


@_rule("gather")
def _gather(frame: Frame, step: Step, cells: Cells, indices: Cells) -> Cells:
    numbers, sizes = step.params["dimension_numbers"], step.params["slice_sizes"]
    shape, dropped = step.inputs[0].shape, (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    windowed = [axis for axis in range(len(shape)) if axis not in dropped]

    def element(index: Index) -> Node:
        batch = [i for axis, i in enumerate(index) if axis not in numbers.offset_dims]
        source, inside = [lift(0, INT)] * len(shape), lift(True, BOOL)
        for column, axis in enumerate(numbers.start_index_map):
            start, last = (frame.pick(indices, step.inputs[1].shape, [*batch, column]), shape[axis] - sizes[axis])
            source[axis] = clamp(start, 0, frame.size(last))
            inside &= _within(start, frame.size(last + 1))
        for axis, position in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
            source[axis] = lift(batch[position], INT)
        for axis, position in zip(windowed, numbers.offset_dims, strict=True):
            source[axis] += index[position]
        found = frame.pick(cells, shape, source)
        filled = step.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
        return select(inside, found, step.params["fill_value"]) if filled else found

    return build(step.outputs[0].shape, element)


@_rule("scatter", "scatter-add")
def _scatter(frame: Frame, step: Step, cells: Cells, indices: Cells, updates: Cells) -> Cells:
    numbers, (shape, index_shape, update_shape) = (step.params["dimension_numbers"], (v.shape for v in step.inputs))
    if numbers.operand_batching_dims or any(map(is_long, index_shape)):
        raise Unsupported("it scatters to a place of each row's own")
    windowed = [axis for axis in range(len(shape)) if axis not in numbers.inserted_window_dims]
    window = dict(zip(windowed, (update_shape[axis] for axis in numbers.update_window_dims), strict=True))

    def element(index: Index) -> Node:
        result = frame.pick(cells, shape, index)
        for batch in np.ndindex(index_shape[:-1]):
            offsets, hit = [lift(i, INT) for i in index], lift(True, BOOL)
            for start, axis in zip(indices[batch], numbers.scatter_dims_to_operand_dims, strict=True):
                last = frame.size(shape[axis] - window.get(axis, 1))
                clipped = step.params["mode"] == lax.GatherScatterMode.CLIP
                offsets[axis] -= clamp(start, 0, last) if clipped else start
                hit &= _within(offsets[axis], frame.size(window.get(axis, 1))) & (clipped or _within(start, last + 1))
            for axis in set(numbers.inserted_window_dims) - set(numbers.scatter_dims_to_operand_dims):
                hit &= equal(offsets[axis], 0)
            source: list[Any] = list(batch)
            for position, axis in zip(numbers.update_window_dims, windowed, strict=True):
                source.insert(position, offsets[axis])
            update = frame.pick(updates, update_shape, source)
            result = select(hit, update if step.name == "scatter" else result + update, result)
        return result

    return build(shape, element)


def _combiner(name: str, kind: str) -> tuple[Callable[[Node, Node], Node], Node]:
    """A reduction's operation and its neutral element."""
    extreme = {FLOAT: math.inf, INT: 2**63 - 1, BOOL: True}[kind]
    combine, neutral = {
        "sum": (operator.add, 0),
        "prod": (operator.mul, 1),
        "max": (maximum, False if kind == BOOL else -extreme),
        "min": (minimum, extreme),
        "or": (operator.or_, 0),
        "and": (operator.and_, -1),
    }[name]
    return combine, lift(neutral, kind)


@_rule("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_or", "reduce_and")
def _reduce(frame: Frame, step: Step, cells: Cells) -> Cells:
    axes, output = step.params["axes"], step.outputs[0]
    combine, neutral = _combiner(step.name.removeprefix("reduce_"), kind_of(output.dtype))
    last = np.moveaxis(cells, axes, range(-len(axes), 0))
    reduced, kept = [step.inputs[0].shape[axis] for axis in axes], cell_shape(output.shape)
    return cells_of([frame.reduce(combine, neutral, last[(*i, ...)], reduced) for i in np.ndindex(kept)], kept)


@_rule("cumsum", "cumprod", "cummax", "cummin")
def _cumulate(frame: Frame, step: Step, cells: Cells) -> Cells:
    axis, output = step.params["axis"], step.outputs[0]
    combine, neutral = _combiner(step.name.removeprefix("cum"), kind_of(output.dtype))
    if not is_long(output.shape[axis]):
        axes = (axis,) if step.params["reverse"] else ()
        return np.flip(np.frompyfunc(combine, 2, 1).accumulate(np.flip(cells, axes), axis), axes)
    if step.params["reverse"]:
        raise Unsupported("it accumulates backwards along the rows")

    def running(term: Node) -> Node:
        carry = variable(term.kind)
        return combine(Loop("scan", ROW, [carry], [neutral], [combine(carry, term)]).states(ROW)[0], term)

    frame.crossings += 1
    return each(running, cells)


@_rule("dot_general")
def _dot(frame: Frame, step: Step, left: Cells, right: Cells) -> Cells:
    contracted, batched = step.params["dimension_numbers"]
    kind, inner = kind_of(step.outputs[0].dtype), [step.inputs[0].shape[axis] for axis in contracted[0]]
    if kind == BOOL or (any(map(is_long, inner)) and any(map(is_long, step.outputs[0].shape))):
        raise Unsupported(f"it multiplies matrices of shapes {step.inputs[0].shape} and {step.inputs[1].shape}")
    arranged = []
    for cells, batch, summed in zip((left, right), batched, contracted, strict=True):
        kept = [axis for axis in range(cells.ndim) if axis not in (*batch, *summed)]
        sizes = [math.prod(cells.shape[axis] for axis in group) for group in (batch, kept, summed)]
        arranged.append(each(lambda x: convert(x, kind), cells.transpose(*batch, *kept, *summed).reshape(sizes)))
    # Structured matrices are mostly zeros, whose products need not even be formed.
    filled = [np.array([not is_constant(x, 0) for x in cells.flat], bool).reshape(cells.shape) for cells in arranged]
    sums = [
        frame.reduce(operator.add, lift(0, kind), a[in_a & in_b] * b[in_a & in_b], inner)
        for rows, columns, in_rows, in_columns in zip(*arranged, *filled, strict=True)
        for a, in_a in zip(rows, in_rows, strict=True)
        for b, in_b in zip(columns, in_columns, strict=True)
    ]
    return cells_of(sums, cell_shape(step.outputs[0].shape))


@_rule("cholesky")
def _cholesky(frame: Frame, step: Step, cells: Cells) -> Cells:
    size = step.inputs[0].shape[-1]
    root = each(lambda _: lift(0, FLOAT), cells)
    for batch in np.ndindex(cells.shape[:-2]):
        matrix, factor, valid = cells[batch], root[batch], lift(True, BOOL)
        for j in range(size):
            column = [matrix[i, j] - sum(factor[i, :j] * factor[j, :j], 0.0) for i in range(j, size)]
            factor[j, j], valid = apply("sqrt", column[0]), valid & (column[0] > 0)
            factor[j + 1 :, j] = [entry * (1 / factor[j, j]) for entry in column[1:]]
        np.fill_diagonal(factor, [select(valid, entry, math.nan) for entry in factor.diagonal()])
    return root


@_rule("triangular_solve")
def _triangular_solve(frame: Frame, step: Step, matrices: Cells, sides: Cells) -> Cells:
    params = step.params
    flipped = params["transpose_a"] == params["left_side"]
    matrices = matrices.swapaxes(-1, -2) if flipped else matrices
    solution = np.array(sides if params["left_side"] else sides.swapaxes(-1, -2))
    order = list(range(matrices.shape[-1]))[:: 1 if params["lower"] != flipped else -1]
    for *batch, column in np.ndindex(*solution.shape[:-2], solution.shape[-1]):
        matrix, x = matrices[tuple(batch)], solution[(*batch, slice(None), column)]
        for done, i in enumerate(order):
            rest = x[i] - sum((matrix[i, j] * x[j] for j in order[:done]), 0.0)
            x[i] = rest if params["unit_diagonal"] else rest * (1 / matrix[i, i])
    return solution if params["left_side"] else solution.swapaxes(-1, -2)
