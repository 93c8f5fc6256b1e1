"""Finds the linear predictors in a program: the products of a data matrix with a block of coordinates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._trace.program import Program, Step, Value
from jaxlik._trace.symbolic import is_symbolic


class Predictor(NamedTuple):
    argument: int  # which of the data is its design matrix
    coordinates: NDArray  # its coefficients


class Split(NamedTuple):
    """A program as a function of its predictors, and of the few coordinates that it reads directly."""

    predictors: list[Predictor]
    picks: list[NDArray]  # the coordinates in each array that is read directly
    rest: Program  # of the products, the picks and the data

    @property
    def direct(self) -> list[int]:
        return sorted({coordinate for pick in self.picks for coordinate in pick.ravel().tolist()})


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


def split(program: Program) -> Split:
    """Separate the linear predictors from the rest of a program for any length."""
    x, *data = program.inputs
    picks: dict[Value, NDArray] = {x: np.arange(x.shape[0])}
    designs = {value: i for i, value in enumerate(data) if len(value.shape) == 2 and is_symbolic(value.shape[0])}
    predictors, products, others = [], [], []
    for step in program.steps:
        output, moves = step.outputs[0], step.name in _MOVES and not any(map(is_symbolic, step.outputs[0].shape))
        if moves and all(value in picks for value in step.inputs):
            if (moved := _MOVES[step.name](step, *(picks[value] for value in step.inputs))) is not None:
                picks[output] = moved
                continue
        elif step.name == "dot_general" and (found := _predictors(step, designs, picks)):
            predictors += found
            products.append(output)
            continue
        elif step.name in ("transpose", "convert_element_type") and step.inputs[0] in designs and output.dtype == float:
            designs[output] = designs[step.inputs[0]]
        others.append(step)
    others = Program([], others, program.outputs).pruned().steps
    read = [value for value in picks if value in program.outputs or any(value in step.inputs for step in others)]
    rest = Program([*products, *read, *data], others, program.outputs)
    return Split(predictors, [picks[value] for value in read], rest)


def _predictors(step: Step, designs: dict[Value, int], picks: dict[Value, NDArray]) -> list[Predictor]:
    contracted, batched = step.params["dimension_numbers"]
    for side in (0, 1):
        design, coefficients = step.inputs[side], step.inputs[1 - side]
        if design in designs and coefficients in picks and len(contracted[0]) == 1 and not batched[0]:
            columns = np.moveaxis(picks[coefficients], contracted[1 - side][0], -1)
            return [Predictor(designs[design], columns[index]) for index in np.ndindex(columns.shape[:-1])]
    return []
