"""Finds what each row of a program reads of its parameters: a few products `X @ beta`, lookups `u[group]` and numbers.

These are all linear in the *sources*, which are the coordinates and then whatever is computed from them alone.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._trace.program import Program, Step, Value
from jaxlik._trace.rows import has_rows
from jaxlik._trace.symbolic import is_symbolic

MOST_READS = 32  # of one row


class Predictor(NamedTuple):
    argument: int  # which of the data is its design matrix
    sources: NDArray  # its coefficients


class Split(NamedTuple):
    """A program as a function of what each row reads."""

    predictors: list[Predictor]
    lookups: Program  # from the data, the source that each lookup reads; NaN if its index is out of range
    picks: list[NDArray]  # the sources in each array that all rows read directly
    rest: Program  # of the products, the values looked up, the picks and the data
    head: Program  # from the coordinates, the further sources

    @property
    def direct(self) -> list[int]:
        return sorted({source for pick in self.picks for source in pick.ravel().tolist()})

    @property
    def looked_up(self) -> int:
        """How many numbers each row looks up."""
        return sum(math.prod(size for size in v.shape if isinstance(size, int)) for v in self.lookups.outputs)

    @property
    def reads(self) -> int:
        return len(self.predictors) + self.looked_up + len(self.direct)

    @property
    def is_plain(self) -> bool:
        """Whether it is a regression on the coordinates themselves."""
        return bool(self.predictors) and not self.lookups.outputs and not self.head.outputs


def _sliced(step: Step, array: NDArray) -> NDArray:
    strides = step.params["strides"] or [1] * array.ndim
    return array[tuple(map(slice, step.params["start_indices"], step.params["limit_indices"], strides))]


def _reshaped(step: Step, array: NDArray) -> NDArray | None:
    plain = not step.params.get("dimensions") or step.name == "squeeze"
    shape = list(map(int, step.outputs[0].shape))
    return array.reshape(shape) if plain and array.size == np.prod(shape) else None


_MOVES: dict[str, Callable[..., NDArray | None]] = {
    "slice": _sliced,
    "reshape": _reshaped,
    "squeeze": _reshaped,
    "broadcast_in_dim": _reshaped,
    "convert_element_type": lambda step, *arrays: arrays[0] if step.outputs[0].dtype == float else None,
    "transpose": lambda step, *arrays: arrays[0].transpose(step.params["permutation"]),
    "concatenate": lambda step, *arrays: np.concatenate(arrays, step.params["dimension"]),
    "stack": lambda step, *arrays: np.stack(arrays, step.params["axis"]),
}
_LINEAR = frozenset({*_MOVES, "add", "sub", "neg", "reduce_sum", "cumsum", "pad", "rev", "scatter", "scatter-add"})


def is_affine(program: Program) -> bool:
    """Whether the outputs are linear in the inputs, up to a constant."""
    moving = set(program.inputs)
    for step in program.steps:
        moves = [value in moving for value in step.inputs]
        scales = (step.name in ("mul", "dot_general") and sum(moves) == 1) or (step.name == "div" and not moves[1])
        if any(moves) and not ((scales or step.name in _LINEAR) and step.outputs[0].dtype == float):
            return False
        moving.update(step.outputs * any(moves))
    return True


def split(program: Program) -> Split:
    """Separates what the rows read from the rest of a program for any length."""
    found = _Splitter(program, whole_head=False).split()
    return found if found.reads <= MOST_READS else _Splitter(program, whole_head=True).split()


class _Splitter:
    def __init__(self, program: Program, whole_head: bool) -> None:
        """With `whole_head`, all that is computed from the parameters alone is a source, not only the linear reads'."""
        self._program, self._whole_head, (self._x, *self._data) = program, whole_head, program.inputs
        self._count = int(self._x.shape[0])
        self._picks: dict[Value, NDArray] = {self._x: np.arange(self._count)}
        self._head, self._makers = list[Value](), {step.outputs[0]: step for step in program.steps}
        self._moving, self._of_data = {self._x}, set(self._data)
        for step in program.steps:
            reads_data = any(value in self._of_data or has_rows(value) for value in step.inputs + step.outputs)
            self._of_data.update(step.outputs * (reads_data or step.name == "dim_as_value"))
            self._moving.update(step.outputs * (not self._moving.isdisjoint(step.inputs)))

    def _sources(self, value: Value) -> NDArray | None:
        """The sources of an array that depends on no data. What is no mere rearrangement of others joins the head."""
        if value in self._picks or value in self._of_data or value.dtype != float:
            return self._picks.get(value)
        step = self._makers.get(value)
        moves = step and step.name in _MOVES and all(self._sources(part) is not None for part in step.inputs)
        if (
            step
            and moves
            and (moved := _MOVES[step.name](step, *(self._picks[part] for part in step.inputs))) is not None
        ):
            return self._picks.setdefault(value, moved)
        size = math.prod(shape := tuple(map(int, value.shape)))
        self._picks[value], self._count = self._count + np.arange(size).reshape(shape), self._count + size
        self._head.append(value)
        return self._picks[value]

    def _if_moving(self, value: Value) -> NDArray | None:
        return self._sources(value) if value in self._moving else None

    def split(self) -> Split:
        program, picks = self._program, self._picks
        designs = {
            value: i for i, value in enumerate(self._data) if len(value.shape) == 2 and is_symbolic(value.shape[0])
        }
        predictors, products, lookups, others = list[Predictor](), list[Value](), list[Step](), list[Step]()
        for step in program.steps:
            output, moves = step.outputs[0], step.name in _MOVES and not any(map(is_symbolic, step.outputs[0].shape))
            if moves and all(value in picks for value in step.inputs):
                if (moved := _MOVES[step.name](step, *(picks[value] for value in step.inputs))) is not None:
                    picks[output] = moved
                    continue
            elif step.name == "dot_general" and (found := self._predictors(step, designs)):
                predictors += found
                products.append(output)
                continue
            elif step.name == "gather" and (lookup := self._lookup(step)):
                lookups.append(lookup)
                continue
            elif (
                step.name in ("transpose", "convert_element_type")
                and step.inputs[0] in designs
                and output.dtype == float
            ):
                designs[output] = designs[step.inputs[0]]
            others.append(step)
        for value in (v for step in others * self._whole_head if step.outputs[0] in self._of_data for v in step.inputs):
            self._if_moving(value)
        looked_up = [step.outputs[0] for step in lookups]
        steps = (
            Program([], [step for step in others if not set(step.outputs) <= picks.keys()], program.outputs)
            .pruned()
            .steps
        )
        made = {value for step in steps for value in step.outputs}
        needed = {*program.outputs, *(value for step in steps for value in step.inputs)} - made
        read = [value for value in picks if value in needed and value.constant is None]
        return Split(
            predictors,
            Program(
                self._data, [step for step in others if self._moving.isdisjoint(step.outputs)] + lookups, looked_up
            ).pruned(),
            [picks[value] for value in read],
            Program([*products, *looked_up, *read, *self._data], steps, program.outputs),
            Program([self._x], program.steps, self._head).pruned(),
        )

    def _predictors(self, step: Step, designs: dict[Value, int]) -> list[Predictor]:
        contracted, batched = step.params["dimension_numbers"]
        for side in (0, 1):
            is_product = step.inputs[side] in designs and len(contracted[0]) == 1 and not batched[0]
            if is_product and (coefficients := self._if_moving(step.inputs[1 - side])) is not None:
                columns = np.moveaxis(coefficients, contracted[1 - side][0], -1)
                return [Predictor(designs[step.inputs[side]], columns[i]) for i in np.ndindex(columns.shape[:-1])]
        return []

    def _lookup(self, step: Step) -> Step | None:
        """The same step on the positions of the sources, if the data alone say where each row looks."""
        table, indices = step.inputs
        filling = step.params["fill_value"]
        if indices in self._moving or not has_rows(indices) or not (filling is None or np.isnan(filling)):
            return None
        if (sources := self._if_moving(table)) is None:
            return None
        return dataclasses.replace(step, inputs=[Value(table.shape, table.dtype, sources.astype(float)), indices])
