"""A hash of all that the kernel compiler reads of a program, which is the same in every process."""

import enum
import hashlib
import types

import jax
import numpy as np

from jaxlik._trace.program import Program, Step, Value, trace
from jaxlik._trace.repairs import REPLACEMENTS
from jaxlik._trace.symbolic import is_symbolic

_MOST_CONSTANT_BYTES = 2**20  # more are data, which are seldom the same twice and slow to hash and store
# JAX's own form of a step's bodies and rules, which are hashed as programs, and the placement of its arrays.
_UNREAD = frozenset(
    """body_jaxpr branches call_jaxpr cond_jaxpr ft_in ft_out jaxpr jaxprs jvp_jaxpr_fun update_jaxpr
    out_sharding sharding""".split()  # noqa: SIM905
)


class _Uncertain(Exception):
    """The program holds something whose meaning a hash might miss."""


def program_digest(program: Program, derivatives: int) -> str | None:
    """The hash, with the `custom_jvp` rules that so many derivatives follow. It is None unless it is certain."""
    try:
        return _Hasher().program(program, derivatives)
    except _Uncertain:
        return None


class _Hasher:
    def __init__(self) -> None:
        self._constant_bytes = 0

    def program(self, program: Program, derivatives: int) -> str:
        numbers: dict[Value, int] = {}

        def mention(value: Value) -> object:
            """A value is described where it first comes up, and known by its number afterwards."""
            if value in numbers:
                return numbers[value]
            numbers[value] = len(numbers)
            return self._plain((value.shape, value.dtype, value.constant))

        lines: list[object] = [list(map(mention, program.inputs))]
        for step in program.steps:
            ends = list(map(mention, step.inputs)), list(map(mention, step.outputs))
            params = {k: self._plain(v) for k, v in step.params.items() if k not in _UNREAD and k != "scalar"}
            lines.append((step.name, ends, sorted(params.items()), self._inner_programs(step, derivatives)))
        lines.append(list(map(mention, program.outputs)))
        return hashlib.sha256(repr(lines).encode()).hexdigest()

    def _inner_programs(self, step: Step, derivatives: int) -> list[object]:
        digests: list[object] = [self.program(body, derivatives) for body in step.bodies]
        if function := step.params.get("scalar"):
            digests.append(_own_name(function))
        if step.name == "custom_jvp_call" and derivatives:
            digests.append(self.program(_rule(step), derivatives - 1))
        return digests

    def _plain(self, item: object) -> object:
        """The item as nested lists of numbers and text, whose `repr` says all about it."""
        match item:
            case enum.Enum():
                return [type(item).__name__, item.name]
            case None | bool() | int() | str():
                return item
            case float():
                return ["float", item.hex()]
            case tuple() | list():
                return [type(item).__name__, *map(self._plain, item)]
            case np.dtype():
                return ["dtype", item.str, item.char]
            case np.ndarray() | np.generic() if item.dtype.kind in "biuf":
                self._constant_bytes += item.nbytes
                if self._constant_bytes <= _MOST_CONSTANT_BYTES:
                    return ["array", item.dtype.str, item.shape, hashlib.sha256(item.tobytes()).hexdigest()]
            case _ if is_symbolic(item):  # type: ignore[arg-type]
                return ["size", str(item)]
        raise _Uncertain


def _own_name(function: object) -> object:
    """What tells one of jaxlik's own functions from the others. The cache's key covers their source."""
    for name, replacement in REPLACEMENTS.items():
        if replacement is function:
            return name
    if not isinstance(function, types.FunctionType) or function.__defaults__ or function.__kwdefaults__:
        raise _Uncertain
    if not (module := function.__globals__["__name__"]).startswith("jaxlik."):
        raise _Uncertain
    code, held = function.__code__, [cell.cell_contents for cell in function.__closure__ or ()]
    place = module, code.co_qualname, list(code.co_positions())
    return [place, *(item if isinstance(item, int) else _own_name(item) for item in held)]


def _rule(step: Step) -> Program:
    """The program of a `custom_jvp` rule when every float moves, of which any other case is a part."""
    moving = [i for i, value in enumerate(step.inputs) if value.dtype == float]
    if step.params["symbolic_zeros"] and len(moving) > 1:  # such a rule may do something else for each case
        raise _Uncertain

    def tangents_of(primals: list[jax.Array], tangents: list[jax.Array]) -> list[jax.Array]:
        def call(*moved: jax.Array) -> jax.Array | list[jax.Array]:
            replaced = dict(zip(moving, moved, strict=True))
            return step.function(*(replaced.get(i, primal) for i, primal in enumerate(primals)))

        return [t for t in jax.jvp(call, [primals[i] for i in moving], tangents)[1] if t.dtype == float]

    specs = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in step.inputs]
    try:
        return trace(tangents_of, specs, [specs[i] for i in moving])
    except Exception as error:  # a fault in a rule is reported by whatever needs that rule
        raise _Uncertain from error
