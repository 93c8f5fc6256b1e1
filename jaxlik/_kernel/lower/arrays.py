"""JAX's primitives that move or reduce arrays, on cells."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
from jax import lax

from jaxlik._kernel.ir import graph
from jaxlik._kernel.ir.graph import COLUMN, ROW, Node, Unsupported, clamp, convert, equal, is_constant, lift, select
from jaxlik._kernel.ir.loops import reads_scan
from jaxlik._kernel.ir.operations import BOOL, FLOAT, INT
from jaxlik._kernel.lower.cells import (
    Cells,
    Frame,
    Index,
    Position,
    Shape,
    build,
    cell_shape,
    cells_of,
    each,
    indices_of,
    is_long,
    kind_of,
    quotient,
    scalar,
)
from jaxlik._kernel.lower.primitives import is_nan, maximum, minimum
from jaxlik._kernel.lower.scratch import ScratchArray
from jaxlik._trace.program import Size, Step

type Rule = Callable[..., Cells | list[Cells]]  # of the frame, the step and the cells of its inputs

RULES: dict[str, Rule] = {}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _moved(frame: Frame, step: Step, cells: Cells, source: Callable[[Index], Sequence[Position]]) -> Cells:
    """The output whose element at each index is the first input's at `source(index)`."""
    return build(step.outputs[0].shape, lambda index: frame.pick(cells, step.inputs[0].shape, source(index)))


def _transposed(
    frame: Frame, cells: Cells, shape: Shape, order: Sequence[int], layout: Sequence[Node | None] | None = None
) -> Cells:
    """The cells with their axes in this order. `layout` has the new axes' variables, if they are not the usual ones."""
    layout = indices_of([shape[axis] for axis in order]) if layout is None else layout
    return frame.reindexed(cells, shape, [layout[order.index(axis)] for axis in range(len(shape))]).transpose(order)


def _replaced(index: Index, axis: int, position: Position) -> Index:
    return (*index[:axis], position, *index[axis + 1 :])


def _within(position: Position, stop: Node) -> Node:
    return (lift(position, INT) >= 0) & (lift(position, INT) < stop)


@_rule("dim_as_value")
def _dimension(frame: Frame, step: Step) -> Cells:
    return scalar(frame.size(step.params["dim"]))


@_rule("platform_index")
def _platform_index(frame: Frame, step: Step) -> Cells:
    platforms = step.params["platforms"]  # the branches agree, and the default is the most general
    return scalar(lift(platforms.index(None) if None in platforms else 0, INT))


@_rule("iota")
def _iota(frame: Frame, step: Step) -> Cells:
    output = step.outputs[0]
    return build(output.shape, lambda i: convert(lift(i[step.params["dimension"]], INT), kind_of(output.dtype)))


@_rule("broadcast_in_dim")
def _broadcast(frame: Frame, step: Step, cells: Cells) -> Cells:
    shape, axes = cell_shape(step.outputs[0].shape), step.params["broadcast_dimensions"]
    cells = frame.reindexed(cells, step.inputs[0].shape, [indices_of(step.outputs[0].shape)[axis] for axis in axes])
    added = tuple(set(range(len(shape))) - set(axes))
    return np.broadcast_to(np.expand_dims(cells, added), shape)


@_rule("kept")
def _kept(frame: Frame, step: Step, cells: Cells) -> Cells:
    """A long array of the data alone goes to scratch memory, so that it is computed once per fit."""
    sizes = [frame.size(size) for size in step.inputs[0].shape if is_long(size)]
    if len(sizes) != 1 or graph.mask_of(cells.flat) != ROW.free:
        return cells
    frame.cross(cells.flat)
    return each(lambda x: ScratchArray(sizes[0], sizes[0], ROW, x, lift(True, BOOL)).at(ROW), cells)


@_rule("squeeze")
def _squeeze(frame: Frame, step: Step, cells: Cells) -> Cells:
    return cells.squeeze(tuple(step.params["dimensions"]))


@_rule("transpose")
def _transpose(frame: Frame, step: Step, cells: Cells) -> Cells:
    return _transposed(frame, cells, step.inputs[0].shape, step.params["permutation"])


@_rule("stack")
def _stack(frame: Frame, step: Step, *parts: Cells) -> Cells:
    axis, shape = step.params["axis"], step.inputs[0].shape
    stacked = np.stack(parts, axis)
    if stacked.shape != cell_shape(step.outputs[0].shape):
        raise Unsupported(f"it stacks {len(parts)} arrays of shape {shape}")
    return stacked


@_rule("unstack")
def _unstack(frame: Frame, step: Step, cells: Cells) -> list[Cells]:
    def layer(position: int) -> Cells:
        return _moved(frame, step, cells, lambda index: (*index[:axis], position, *index[axis:]))

    axis = step.params["axis"]
    return list(map(layer, range(len(step.outputs))))


@_rule("tile")
def _tile(frame: Frame, step: Step, cells: Cells) -> Cells:
    sizes = [frame.size(size) for size in step.inputs[0].shape]

    def source(index: Index) -> list[Position]:
        triples = zip(index, sizes, step.params["reps"], strict=True)
        return [i if repeats == 1 else i - quotient(lift(i, INT), size) * size for i, size, repeats in triples]

    return _moved(frame, step, cells, source)


@_rule("reshape")
def _reshape(frame: Frame, step: Step, cells: Cells) -> Cells:
    def around_long_axis(shape: Shape) -> list[tuple[Size, Size]]:
        return [(math.prod(shape[:axis]), size) for axis, size in enumerate(shape) if is_long(size)]

    before, after = step.inputs[0].shape, step.outputs[0].shape
    if step.params["dimensions"]:
        raise Unsupported("it reshapes in column-major order")
    if around_long_axis(before) == around_long_axis(after):
        return cells.reshape(cell_shape(after))

    def source(index: Index) -> list[Node]:
        position, places = lift(0, INT), []
        for i, size in zip(index, after, strict=True):
            position = position * frame.size(size) + i
        for extent in map(frame.size, before[:0:-1]):
            places.append(position - (position := quotient(position, extent)) * extent)
        return [position, *reversed(places)]

    return _moved(frame, step, cells, source)


@_rule("slice")
def _slice(frame: Frame, step: Step, cells: Cells) -> Cells:
    starts = [frame.size(start) for start in step.params["start_indices"]]
    strides = step.params["strides"] or [1] * len(starts)
    return _moved(frame, step, cells, lambda ix: [s + i * d for s, i, d in zip(starts, ix, strides, strict=True)])


@_rule("split")
def _split(frame: Frame, step: Step, cells: Cells) -> list[Cells]:
    axis, shape = step.params["axis"], step.inputs[0].shape

    def part(start: Node, size: Shape) -> Cells:
        return build(size, lambda index: frame.pick(cells, shape, _replaced(index, axis, start + index[axis])))

    starts = itertools.accumulate(step.params["sizes"], initial=0)
    return [part(frame.size(start), output.shape) for output, start in zip(step.outputs, starts, strict=False)]


@_rule("rev")
def _reverse(frame: Frame, step: Step, cells: Cells) -> Cells:
    shape, axes = step.inputs[0].shape, step.params["dimensions"]

    def source(index: Index) -> list[Position]:
        return [frame.size(shape[axis] - 1) - i if axis in axes else i for axis, i in enumerate(index)]

    return _moved(frame, step, cells, source)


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
    if any(between and is_long(size) for size, (_, _, between) in zip(step.outputs[0].shape, config, strict=True)):
        raise Unsupported("it pads between the rows")

    def element(index: Index) -> Node:
        source, inside = [], lift(cells.size > 0, BOOL)
        for i, size, (before, after, between) in zip(index, shape, config, strict=True):
            position, rest = divmod(i - before, between + 1) if between else (i - frame.size(before), 0)
            source.append(position)
            if (before, after, between) != (0, 0, 0):
                inside &= _within(position, frame.size(size)) & (rest == 0)
        return select(inside, frame.pick(cells, shape, source), filling.item()) if cells.size else filling.item()

    return build(step.outputs[0].shape, element)


@_rule("dynamic_slice")
def _dynamic_slice(frame: Frame, step: Step, cells: Cells, *starts: Cells) -> Cells:
    shape, sizes = step.inputs[0].shape, step.params["slice_sizes"]
    first = [clamp(s.item(), 0, frame.size(a - b)) for s, a, b in zip(starts, shape, sizes, strict=True)]
    window = _moved(frame, step, cells, lambda index: list(map(operator.add, first, index)))
    for axis in step.params.get("checked_axes", ()):
        inside = _within(starts[axis].item(), frame.size(shape[axis]))
        window = each(select, scalar(inside), window, math.nan)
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


def _stays_within(frame: Frame, position: Node, shape: Shape, last: Node) -> bool:
    """Whether a position steps up or down with the rows of an array, and provably keeps between 0 and `last`."""
    for size in list(filter(is_long, shape))[:1]:
        ends = [graph.substitute([position], {ROW: row})[0] for row in (lift(0, INT), frame.size(size - 1))]
        for sign in (1, -1):
            low, high = ends[::sign]
            if not (position - ROW * sign).free and is_constant(low) and is_constant(room := last - high):
                return low.value >= 0 and room.value >= 0
    return False


@_rule("gather")
def _gather(frame: Frame, step: Step, cells: Cells, indices: Cells) -> Cells:
    numbers, sizes = step.params["dimension_numbers"], step.params["slice_sizes"]
    shape, dropped = step.inputs[0].shape, (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    windowed = [axis for axis in range(len(shape)) if axis not in dropped]

    def at_any_row(x: Node) -> Node:
        (rows,) = map(frame.size, filter(is_long, shape))
        array = ScratchArray(rows, rows, ROW, convert(x, FLOAT), lift(True, BOOL))
        return convert(array.at(ROW), x.kind) if reads_scan(x) else x

    tabulated = functools.cache(lambda: each(at_any_row, cells) if COLUMN not in indices_of(shape) else cells)

    def element(index: Index) -> Node:
        batch = [i for axis, i in enumerate(index) if axis not in numbers.offset_dims]
        source, inside = [lift(0, INT)] * len(shape), lift(True, BOOL)
        for column, axis in enumerate(numbers.start_index_map):
            start, last = (frame.pick(indices, step.inputs[1].shape, [*batch, column]), shape[axis] - sizes[axis])
            if _stays_within(frame, start, step.outputs[0].shape, frame.size(last)):
                source[axis] = start  # a plain slice, along which a scan can still be followed
            else:
                source[axis] = clamp(start, 0, frame.size(last))
                inside &= _within(start, frame.size(last + 1))
        for axis, position in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
            source[axis] = lift(batch[position], INT)
        for axis, position in zip(windowed, numbers.offset_dims, strict=True):
            source[axis] += index[position]
        along_rows = (i for i, size in zip(source, shape, strict=True) if is_long(size))
        jumps = any(i.op == "select" and i.free & graph.INDICES for i in along_rows)
        found = frame.pick(tabulated() if jumps else cells, shape, source)
        filled = step.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
        return select(inside, found, step.params["fill_value"]) if filled else found

    return build(step.outputs[0].shape, element)


@_rule("scatter", "scatter-add", "scatter-mul", "scatter-max", "scatter-min")
def _scatter(frame: Frame, step: Step, cells: Cells, indices: Cells, updates: Cells) -> Cells:
    numbers, (shape, index_shape, update_shape) = (step.params["dimension_numbers"], (v.shape for v in step.inputs))
    name, batches = step.name.removeprefix("scatter").removeprefix("-"), index_shape[:-1]
    from_rows = any(map(is_long, batches))
    if from_rows and any(map(is_long, shape)) and name == "add":
        return _sums_by_group(frame, step, cells, indices, updates)
    if numbers.operand_batching_dims or (from_rows and (not name or any(map(is_long, shape)))):
        raise Unsupported("it scatters to a place of each row's own")
    combine, neutral = _combiner({"add": "sum", "mul": "prod"}.get(name, name or "sum"), kind_of(step.outputs[0].dtype))
    windowed = [axis for axis in range(len(shape)) if axis not in numbers.inserted_window_dims]
    window = dict(zip(windowed, (update_shape[axis] for axis in numbers.update_window_dims), strict=True))

    def landing(index: Index, batch: Index) -> tuple[Node, Node]:
        """Whether one of the updates reaches an element, and with which value."""
        offsets, hit = [lift(i, INT) for i in index], lift(True, BOOL)
        for column, axis in enumerate(numbers.scatter_dims_to_operand_dims):
            start = frame.pick(indices, index_shape, (*batch, column))
            last = frame.size(shape[axis] - window.get(axis, 1))
            clipped = step.params["mode"] == lax.GatherScatterMode.CLIP
            offsets[axis] -= clamp(start, 0, last) if clipped else start
            hit &= _within(offsets[axis], frame.size(window.get(axis, 1))) & (clipped or _within(start, last + 1))
        for axis in set(numbers.inserted_window_dims) - set(numbers.scatter_dims_to_operand_dims):
            hit &= equal(offsets[axis], 0)
        source = list(batch)
        for position, axis in zip(numbers.update_window_dims, windowed, strict=True):
            source.insert(position, offsets[axis])
        return hit, frame.pick(updates, update_shape, source)

    def element(index: Index) -> Node:
        result = frame.pick(cells, shape, index)
        if from_rows:
            terms = build(batches, lambda batch: select(*landing(index, batch), neutral))
            return combine(result, frame.reduce(combine, neutral, terms, batches))
        for hit, update in (landing(index, batch) for batch in np.ndindex(cell_shape(batches))):
            result = select(hit, combine(result, update) if name else update, result)
        return result

    return build(shape, element)


def _sums_by_group(frame: Frame, step: Step, cells: Cells, indices: Cells, updates: Cells) -> Cells:
    """`cells.at[groups].add(updates)`, where both the groups and the rows are many."""
    numbers, (shape, index_shape, update_shape) = (step.params["dimension_numbers"], (v.shape for v in step.inputs))
    is_plain = numbers.inserted_window_dims == numbers.scatter_dims_to_operand_dims == (0,) and len(index_shape) == 2
    is_plain &= update_shape == (index_shape[0], *shape[1:]) and 0 not in numbers.update_window_dims
    if not is_plain or not is_long(shape[0]) or COLUMN in indices_of(shape):
        raise Unsupported("it scatters to a place of each row's own")
    groups, rows, group = frame.size(shape[0]), frame.size(index_shape[0]), indices.item()
    wanted = _within(group, groups) | (step.params["mode"] == lax.GatherScatterMode.CLIP)
    frame.cross([group, *updates.flat])
    sums = each(lambda x: ScratchArray(groups, rows, group, convert(x, FLOAT), wanted).at(ROW), updates)
    return cells + each(lambda total, x: convert(total, x.kind), sums, updates)


def _combiner(name: str, kind: str) -> tuple[graph.Binary, Node]:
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


def _reduced(frame: Frame, name: str, cells: Cells, shape: Shape, axes: Sequence[int], kind: str) -> Cells:
    others = [axis for axis in range(len(shape)) if axis not in axes]
    kept, reduced = [shape[axis] for axis in others], [shape[axis] for axis in axes]
    last, combiner = _transposed(frame, cells, shape, [*others, *axes]), _combiner(name, kind)
    totals = [frame.reduce(*combiner, last[(*i, ...)], reduced, kept) for i in np.ndindex(cell_shape(kept))]
    return cells_of(totals, cell_shape(kept))


@_rule("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_or", "reduce_and")
def _reduce(frame: Frame, step: Step, cells: Cells) -> Cells:
    name, kind = step.name.removeprefix("reduce_"), kind_of(step.outputs[0].dtype)
    return _reduced(frame, name, cells, step.inputs[0].shape, step.params["axes"], kind)


@_rule("argmax", "argmin")
def _place_of_extreme(frame: Frame, step: Step, cells: Cells) -> Cells:
    """The first place that holds the extreme, or NaN."""
    shape, (axis,), kind = step.inputs[0].shape, step.params["axes"], kind_of(step.inputs[0].dtype)
    extremes = _reduced(frame, step.name.removeprefix("arg"), cells, shape, [axis], kind)

    def place(index: Index) -> Node:
        x = frame.pick(cells, shape, index)
        extreme = frame.pick(extremes, step.outputs[0].shape, index[:axis] + index[axis + 1 :])
        return select(equal(x, extreme) | is_nan(x), lift(index[axis], INT), frame.size(shape[axis] - 1))

    return _reduced(frame, "min", build(shape, place), shape, [axis], INT)


@_rule("cumsum", "cumprod", "cummax", "cummin")
def _cumulate(frame: Frame, step: Step, cells: Cells) -> Cells:
    return cumulated(frame, step, cells, *_combiner(step.name.removeprefix("cum"), kind_of(step.outputs[0].dtype)))


def cumulated(frame: Frame, step: Step, cells: Cells, combine: graph.Binary, neutral: Node) -> Cells:
    axis, shape, backwards = step.params["axis"], step.outputs[0].shape, step.params["reverse"]
    if (index := indices_of(shape)[axis]) is None:
        axes = (axis,) if backwards else ()
        return np.flip(np.frompyfunc(combine, 2, 1).accumulate(np.flip(cells, axes), axis), axes)
    turn = frame.size(shape[axis] - 1) - index if backwards else index

    def running(term: Node) -> Node:
        carry, (in_turn,) = graph.variable(term.kind), graph.substitute([term], {index: turn})
        return combine(graph.Loop("scan", index, [carry], [neutral], [combine(carry, in_turn)]).states(turn)[0], term)

    frame.cross(cells.flat)
    return each(running, cells)


@_rule("conv_general_dilated")
def _convolve(frame: Frame, step: Step, signal: Cells, weights: Cells) -> Cells:
    params, (shape, kernel), output = step.params, (value.shape for value in step.inputs), step.outputs[0]
    is_plain = set(params["dimension_numbers"]) == {(0, 1, 2)} and params["lhs_dilation"] == (1,)
    if not is_plain or params["feature_group_count"] * params["batch_group_count"] != 1 or is_long(kernel[1]):
        raise Unsupported("it convolves in a way that jnp.convolve does not")
    (stride,), (spacing,), ((before, _),) = (params[key] for key in ("window_strides", "rhs_dilation", "padding"))

    def product(index: Index) -> Node:
        batch, feature, position, channel, lag = index
        source = lift(position * stride + lag * spacing, INT) - frame.size(before)
        value = select(_within(source, frame.size(shape[2])), frame.pick(signal, shape, (batch, channel, source)), 0)
        return value * frame.pick(weights, kernel, (feature, channel, lag))

    whole = (*output.shape, *kernel[1:])
    return _reduced(frame, "sum", build(whole, product), whole, (3, 4), kind_of(output.dtype))


@_rule("dot_general")
def _dot(frame: Frame, step: Step, left: Cells, right: Cells) -> Cells:
    (contracted, batched), output = step.params["dimension_numbers"], step.outputs[0]
    kind, inner = kind_of(output.dtype), [step.inputs[0].shape[axis] for axis in contracted[0]]
    if kind == BOOL:
        raise Unsupported("it multiplies matrices of booleans")
    arranged, indices, first = [], indices_of([*output.shape, *inner]), len(batched[0])
    for cells, value, batch, summed in zip((left, right), step.inputs, batched, contracted, strict=True):
        kept = [axis for axis in range(cells.ndim) if axis not in (*batch, *summed)]
        sizes = [math.prod(cells.shape[axis] for axis in group) for group in (batch, kept, summed)]
        layout = indices[: len(batch)] + indices[first : first + len(kept)] + indices[len(output.shape) :]
        cells, first = _transposed(frame, cells, value.shape, [*batch, *kept, *summed], layout), first + len(kept)
        arranged.append(each(lambda x: convert(x, kind), cells.reshape(sizes)))
    # Structured matrices are mostly zeros, whose products need not even be formed.
    filled = [np.array([not is_constant(x, 0) for x in cells.flat], bool).reshape(cells.shape) for cells in arranged]
    sums = [
        frame.reduce(operator.add, lift(0, kind), a[in_a & in_b] * b[in_a & in_b], inner, output.shape)
        for rows, columns, in_rows, in_columns in zip(*arranged, *filled, strict=True)
        for a, in_a in zip(rows, in_rows, strict=True)
        for b, in_b in zip(columns, in_columns, strict=True)
    ]
    return cells_of(sums, cell_shape(output.shape))
