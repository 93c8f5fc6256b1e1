"""A traced function as a flat list of steps. Only this module, `equinox` and `lapack` read JAX's own format."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from jaxlik._trace import equinox
from jaxlik._trace.buffers import is_traced
from jaxlik._trace.marks import MARKED
from jaxlik._trace.size import limited

if TYPE_CHECKING:
    from jax._src.export.shape_poly import _DimExpr

type Size = int | _DimExpr  # the length of an axis, which may be symbolic in the number of rows

_CALLS = {"jit", "closed_call", "core_call", "remat2"}
_EXPANDED = {"SearchSorted"}  # primitives that know their own steps
_TYPE_PARAMS = ("new_dtype", "dtype", "preferred_element_type")


@dataclasses.dataclass(eq=False, slots=True)
class Value:
    """An array in a program."""

    shape: tuple[Size, ...]
    dtype: np.dtype
    constant: Any = None
    rounded: bool = False  # a constant that lost digits in a narrow float type before we saw it


@dataclasses.dataclass(eq=False, slots=True)
class Step:
    """One operation. Loops and branches hold their `bodies`; anything else is computed by `function`.

    The body of a linear solve is the product with its matrix. Of `custom_vjp` functions, only `odeint` has a body.
    """

    name: str
    inputs: list[Value]
    outputs: list[Value]
    params: dict[str, Any]
    function: Callable[..., jax.Array | list[jax.Array]]
    bodies: tuple["Program", ...] = ()


@dataclasses.dataclass(eq=False, slots=True)
class Program:
    inputs: list[Value]
    steps: list[Step]
    outputs: list[Value]

    def walk(self) -> Iterator[Step]:
        """Every step, those inside loops and branches too."""
        for step in self.steps:
            yield step
            for body in step.bodies:
                yield from body.walk()

    def pruned(self) -> "Program":
        """The program without the steps that no output needs."""
        needed, kept = set(self.outputs), []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
                kept.append(step)
        return Program(self.inputs, kept[::-1], self.outputs)


def trace(function: Callable[..., object], *arguments: object, whole: Collection[str] = ()) -> Program:
    """Trace with flat inputs and outputs. Calls are inlined and narrow floats become float64.

    JAX's own functions named in `whole` each stay one step, so that they can be replaced.
    """
    return _Reader(whole).program(jax.make_jaxpr(limited(function))(*arguments))


def _widened(dtype: Any) -> Any:
    return np.dtype(float) if dtype is not None and jax.dtypes.issubdtype(dtype, np.floating) else dtype


def _declared_type(variable: Var | Literal) -> Any:
    return getattr(variable.aval, "dtype", None)  # a token has none


def _value(variable: Var | Literal) -> Value:
    return Value(getattr(variable.aval, "shape", ()), _widened(_declared_type(variable)))


def _constant(variable: Var | Literal, constant: object, from_closure: bool) -> Value:
    value = _value(variable)
    if is_traced(constant) or jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended):
        return dataclasses.replace(value, constant=constant)
    value.constant = np.asarray(constant, value.dtype)
    if from_closure and _declared_type(variable) != value.dtype:
        finite = value.constant[np.isfinite(value.constant)]
        value.rounded = not np.all((finite * 1024 % 1 == 0) & (abs(finite) < 2**13) | _is_count(finite))
    return value


def _is_count(numbers: np.ndarray) -> np.ndarray:
    return (numbers % 1 == 0) & (abs(numbers) < 2**20)


def _binder(equation: JaxprEqn, params: dict[str, Any]) -> Callable[..., jax.Array | list[jax.Array]]:
    primitive = equation.primitive

    def bind(*arguments: jax.Array) -> jax.Array | list[jax.Array]:
        return primitive.bind(*arguments, **primitive.get_bind_params(params))

    def bind_as_declared(*arguments: jax.Array) -> jax.Array | list[jax.Array]:
        pairs = zip(arguments, map(_declared_type, equation.invars), strict=True)
        results = bind(*(a if a.dtype == dtype else a.astype(dtype) for a, dtype in pairs))
        return jax.tree.map(lambda r: r if r.dtype == _widened(r.dtype) else r.astype(float), results)

    # These read the bits of their arguments, or hold a program that was typed for them.
    typed = "jaxpr" in "".join(params) or primitive.name == "bitcast_convert_type"
    return bind_as_declared if typed else bind


def _called(equation: JaxprEqn) -> Jaxpr | None:
    return equation.params.get("call_jaxpr") or equation.params.get("jaxpr")


def _library_name(equation: JaxprEqn) -> str | None:
    """The name of the function that an equation calls, if it is one of JAX's own or one that we marked."""
    if (called := _called(equation)) is None:
        return None
    info = called.debug_info
    is_known = (info.func_filename or "").startswith(jax.__path__[0]) or info.func_name in MARKED
    return info.func_name if is_known else None


def _expansion(equation: JaxprEqn) -> Callable[..., object] | None:
    """A function that computes a primitive from simpler ones."""
    if type(equation.params.get("_prim")).__name__ in _EXPANDED:
        return equation.params["_prim"].expand
    return equinox.plain_form(equation)


def _inside_betaln(equation: JaxprEqn) -> bool:
    files = (f.file_name for f in getattr(equation.source_info.traceback, "frames", ()) if f.function_name == "betaln")
    return any(file.startswith(jax.__path__[0]) for file in files)


def _betaln_end(equations: Sequence[JaxprEqn], first: int) -> int | None:
    """The last equation of a `betaln` that starts here. JAX 0.11 inlines it, opening with its only `min`."""
    if equations[first].primitive.name != "min" or not _inside_betaln(equations[first]):
        return None
    last = first
    for index, equation in enumerate(equations[first + 1 :], first + 1):
        if equation.primitive.name == "min" or not _inside_betaln(equation):
            break
        last = index if equation.primitive.name == "jit" else last  # it closes with a `where`
    return last


class _Reader:
    """Turns jaxprs into programs."""

    def __init__(self, whole: Collection[str]) -> None:
        self._whole = whole

    def program(self, jaxpr: Jaxpr) -> Program:
        inputs = [_value(variable) for variable in jaxpr.invars]
        steps: list[Step] = []
        outputs = self._inline(jaxpr, inputs, steps)
        return Program(inputs, steps, outputs).pruned()

    def _inline(self, jaxpr: Jaxpr, inputs: list[Value], steps: list[Step]) -> list[Value]:
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, constant in zip(jaxpr.constvars, jaxpr.consts, strict=True):
            values[variable] = _constant(variable, constant, from_closure=True)

        def read(variable: Var | Literal) -> Value:
            if isinstance(variable, Literal):
                return _constant(variable, variable.val, from_closure=False)
            return values[variable]

        position = 0
        while position < len(jaxpr.eqns):
            equation = jaxpr.eqns[position]
            arguments = [read(variable) for variable in equation.invars]
            name = _library_name(equation)
            if "betaln" in self._whole and (last := _betaln_end(jaxpr.eqns, position)):
                name, position, equation = "betaln", last, jaxpr.eqns[last]
            is_call = equation.primitive.name in _CALLS or equinox.is_wrapper(equation)
            if name not in self._whole and is_call and (called := _called(equation)):
                results = self._inline(called, arguments, steps)
            elif expansion := _expansion(equation):
                specs = (jax.ShapeDtypeStruct(_value(v).shape, _declared_type(v)) for v in equation.invars)
                results = self._inline(jax.make_jaxpr(expansion)(*specs), arguments, steps)
            else:
                steps.append(self._step(equation, arguments, name if name in self._whole else None))
                results = steps[-1].outputs
            values.update(zip(equation.outvars, results, strict=True))
            position += 1
        return [read(variable) for variable in jaxpr.outvars]

    def _step(self, equation: JaxprEqn, inputs: list[Value], name: str | None) -> Step:
        params = {k: _widened(v) if k in _TYPE_PARAMS else v for k, v in equation.params.items()}
        outputs = [_value(variable) for variable in equation.outvars]
        step = Step(name or equation.primitive.name, inputs, outputs, params, _binder(equation, params))
        match step.name:
            case "scan":
                constants, carries, _ = params["ft_in"].unpack()
                step.params = params | {"constants": len(constants), "carries": len(carries)}
                step.bodies = (self.program(params["jaxpr"]),)
            case "while":
                step.bodies = (self.program(params["cond_jaxpr"]), self.program(params["body_jaxpr"]))
            case "cond":
                step.bodies = tuple(map(self.program, params["branches"]))
            case "custom_linear_solve":
                step.bodies = (self.program(params["jaxprs"].matvec),)
            case "custom_jvp_call":
                from_jax = _library_name(equation) is not None or equinox.has_library_rule(equation)
                step.params = params | {"from_jax": from_jax}
                step.bodies = (self.program(params["call_jaxpr"]),)
            case "custom_vjp_call" if _library_name(equation) == "_odeint":
                step.bodies = (self.program(params["call_jaxpr"]),)
            case "expm":
                step.bodies = (self.program(params["jaxpr"]),)
        return step
