"""Rewrites a program with complex numbers as one that holds their real and imaginary parts."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from jaxlik._trace import fourier
from jaxlik._trace.pairs import FUNCTIONS, Pair, integer_power, product_by, squared_size
from jaxlik._trace.program import Program, Step, Value
from jaxlik._trace.rewrite import Writer

_REAL = np.dtype(float)
# These do the same to both parts. Their other inputs are indices or tests.
_LINEAR = frozenset(
    """add add_any broadcast_in_dim concatenate copy cumsum device_put dynamic_slice dynamic_update_slice gather neg pad
    reduce_sum reshape rev select_n slice split squeeze stack stop_gradient sub tile transpose
    unstack""".split()  # noqa: SIM905
)


class _NoRealForm(Exception):
    """A step has no rule here."""


def is_complex(value: Value) -> bool:
    return getattr(value.dtype, "kind", None) == "c"


def in_real_parts(program: Program) -> Program:
    """The program without complex numbers, or as it is if one of its steps needs them."""
    try:
        return _Splitter().program(program)
    except _NoRealForm:
        return program


class _Splitter:
    """Rewrites one program or body."""

    def __init__(self) -> None:
        self._writer = Writer()
        self._parts: dict[Value, list[Value]] = {}
        self._sizes: dict[Value, list[Value]] = {}  # the parts of the number whose absolute value this is

    def program(self, program: Program) -> Program:
        inputs = self._flat(program.inputs)
        for step in program.steps:
            self._step(step)
        return Program(inputs, self._writer.steps, self._flat(program.outputs)).pruned()

    def _of(self, value: Value) -> list[Value]:
        """The two values that stand for a complex one, or the one that stands for any other."""
        if value not in self._parts and is_complex(value):
            if value.constant is not None and not isinstance(value.constant, np.ndarray):
                raise _NoRealForm
            constants = [
                None if value.constant is None else np.array(f(value.constant), float) for f in (np.real, np.imag)
            ]
            self._parts[value] = [Value(value.shape, _REAL, constant) for constant in constants]
        return self._parts.get(value, [value])

    def _flat(self, values: Sequence[Value]) -> list[Value]:
        return [part for value in values for part in self._of(value)]

    def _step(self, step: Step) -> None:
        if step.name in ("scan", "while", "cond") and not step.params.get("branches_platforms"):
            self._writer.steps.append(self._control(step))
        elif _is_square(step) and step.inputs[0] in self._sizes:  # smooth at 0, unlike the absolute value itself
            self._parts[step.outputs[0]] = self._writer.call(squared_size, *self._sizes[step.inputs[0]])
        elif not any(map(is_complex, step.inputs + step.outputs)):
            self._writer.steps.append(dataclasses.replace(step, inputs=self._flat(step.inputs)))
        elif step.name in _LINEAR and step.params.get("fill_value") is None:
            for side in (0, -1):
                inputs, outputs = ([self._of(v)[side] for v in values] for values in (step.inputs, step.outputs))
                self._writer.steps.append(dataclasses.replace(step, inputs=inputs, outputs=outputs))
        elif step.name == "fft" and fourier.is_short(step):
            self._parts[step.outputs[0]] = fourier.transform(self._writer, step, self._flat(step.inputs))
        else:
            self._parts[step.outputs[0]] = self._called(_function(step), step.inputs)
            if step.name == "abs":
                self._sizes[step.outputs[0]] = self._of(step.inputs[0])

    def _called(self, function: Callable[..., object], inputs: Sequence[Value]) -> list[Value]:
        def paired(*parts: object) -> object:
            rest = iter(parts)
            return function(*(Pair._make((next(rest), next(rest))) if is_complex(v) else next(rest) for v in inputs))

        return self._writer.call(paired, *self._flat(inputs))

    def _control(self, step: Step) -> Step:
        params, start = dict(step.params), 0
        for count in {"scan": ("constants", "carries"), "while": ("cond_nconsts", "body_nconsts")}.get(step.name, ()):
            params[count] = len(self._flat(step.inputs[start : (start := start + step.params[count])]))
        bodies = tuple(_Splitter().program(body) for body in step.bodies)
        return Step(step.name, self._flat(step.inputs), self._flat(step.outputs), params, step.function, bodies)


def _is_square(step: Step) -> bool:
    if step.name == "pow":
        return isinstance(power := step.inputs[1].constant, np.ndarray) and power.shape == () and bool(power == 2)
    return step.name == "square" or (step.name == "integer_pow" and step.params["y"] == 2)


def _function(step: Step) -> Callable[..., object]:
    if step.name == "convert_element_type" and is_complex(step.outputs[0]):
        return FUNCTIONS["to_complex"]
    if step.name == "convert_element_type" and step.outputs[0].dtype == float:
        return FUNCTIONS["real"]
    if step.name == "integer_pow":
        return functools.partial(integer_power, exponent=step.params["y"])
    if step.name == "dot_general":
        return product_by(step.params["dimension_numbers"])
    if step.name not in FUNCTIONS:
        raise _NoRealForm
    return FUNCTIONS[step.name]
