"""Recognises the wrappers that Equinox puts around plain loops and checks, as diffrax uses them.

They serve reverse mode and `vmap`, and they forbid forward mode. Without them the same numbers are computed.
"""

import functools
import os
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

_PLAIN = frozenset(
    """maybe_set nonbatchable nondifferentiable_backward select_if_vmap unvmap_all unvmap_any
    unvmap_max""".split()  # noqa: SIM905
)
_CALLERS = ("checkpointed_while_loop", "branched_error_if_impl", "nondifferentiable")
_FOLDER = f"{os.sep}equinox{os.sep}"


def is_wrapper(equation: JaxprEqn) -> bool:
    """Whether Equinox itself made this call of a function with its own derivatives. A user's rule is never one."""
    if equation.primitive.name not in ("custom_jvp_call", "custom_vjp_call"):
        return False
    if _FOLDER not in (equation.params["call_jaxpr"].debug_info.func_filename or ""):
        return False
    for frame in getattr(equation.source_info.traceback, "frames", ()):
        if _FOLDER in frame.file_name and frame.function_name in _CALLERS:
            return frame.function_name != "branched_error_if_impl" or _returns_floats(equation)
        if not frame.file_name.startswith(jax.__path__[0]) and not frame.function_name.endswith("__call__"):
            return False
        if not frame.file_name.startswith(jax.__path__[0]) and _FOLDER not in frame.file_name:
            return False
    return False


def has_library_rule(equation: JaxprEqn) -> bool:
    """Whether this calls one of the two `custom_jvp` helpers that diffrax brings, which no user has written."""
    file = equation.params["call_jaxpr"].debug_info.func_filename or ""
    return file.endswith((os.path.join("equinox", "internal", "_nextafter.py"), os.path.join("lineax", "_norm.py")))


def plain_form(equation: JaxprEqn) -> Callable[..., object] | None:
    """What one of Equinox's primitives computes, in JAX's own. A failed check gives NaN, so that a search can go on."""
    name = equation.primitive.name
    if name in _PLAIN or (name == "vprim" and equation.params["prim"].name in _PLAIN):
        return functools.partial(equation.primitive.impl, **equation.params)
    callback = getattr(equation.params.get("callback"), "callback_func", None)
    if getattr(callback, "__module__", None) == "equinox._errors" and _returns_floats(equation):
        results = equation.params["result_avals"]
        return lambda *_: [jnp.full(r.shape, jnp.nan if _is_float(r) else 0, r.dtype) for r in results]
    return None


def _is_float(array: object) -> bool:
    return jnp.issubdtype(getattr(array, "dtype", int), jnp.inexact)


def _returns_floats(equation: JaxprEqn) -> bool:
    return any(_is_float(variable.aval) for variable in equation.outvars)
