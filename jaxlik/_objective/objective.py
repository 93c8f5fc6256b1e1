"""What is maximised: a function of coordinates and data, traced once and remembered with all that is made from it."""

import dataclasses
import functools
import hashlib
import operator
import threading
import traceback
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlik._errors import InputError, ModelError
from jaxlik._trace.integers import guard_integers
from jaxlik._trace.program import Program, trace
from jaxlik._trace.repairs import REPLACEMENTS, repaired
from jaxlik._trace.rows import is_independent
from jaxlik._trace.run import run
from jaxlik._trace.symbolic import evaluate_size, is_symbolic, trace_for_any_length

_MAKING = threading.RLock()  # threads that need the same program wait for one of them to compile it
_RULES = ("custom_jvp_call", "custom_vjp_call")
_REMEDIES: dict[type[Exception], str] = {
    jax.errors.TracerArrayConversionError: "calls NumPy or SciPy on a traced value. Use jax.numpy or jax.scipy",
    jax.errors.TracerBoolConversionError: "has a Python `if`, `and`, `or`, `min` or `max` on a traced value. "
    "Use jnp.where",
    jax.errors.NonConcreteBooleanIndexError: "selects rows with a traced mask. Use jnp.where(mask, terms, 0)",
    jax.errors.TracerIntegerConversionError: "needs a Python integer where it has a traced value. "
    "Use an array for a lookup and lax.scan for a loop",
    jax.errors.ConcretizationTypeError: "needs a Python number where it has a traced value. "
    "Use jax.numpy in place of math, float and int",
}


class Argument(NamedTuple):
    """All that a trace depends on, for one data argument."""

    name: str
    shape: tuple[int, ...]  # of one row if `along_rows`, else of the whole
    dtype: np.dtype
    along_rows: bool
    static: tuple[object, ...] = ()  # a Python value that the function gets as it is

    def spec(self, rows: object) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((rows, *self.shape) if self.along_rows else self.shape, self.dtype)


Signature = tuple[Argument, ...]


class Traced(NamedTuple):
    """A program for series of every length from `shortest` up."""

    program: Program
    shortest: int
    rows: object  # the symbol that stands for the length


@dataclasses.dataclass(eq=False)
class Objective:
    """`call(x, *data)` returns its terms or their total, where x is a vector of `size` coordinates.

    Back ends take values and derivatives from its `program`. Other functions of a fit, such as a model's start values,
    are objectives too, though nobody maximises them.
    """

    call: Callable[..., jax.Array]
    size: int
    role: str  # how error messages name it
    is_guess: bool = False  # so that nothing turns on the last digit of what it computes
    cache: dict[Hashable, Any] = dataclasses.field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"cache": {}}  # compiled code does not travel

    def remember[Made](self, key: Hashable, make: Callable[[], Made]) -> Made:
        """Keep what was derived from this function, compiled code included, as long as it lives."""
        try:
            return self.cache[key]
        except KeyError:
            pass
        with _MAKING:
            return self.cache[key] if key in self.cache else self.cache.setdefault(key, make())

    def for_any_length(self, signature: Signature) -> Traced | None:
        def attempt() -> Traced | None:
            try:
                return self._trace_for_any_length(signature)
            except Exception:  # a real fault shows again, with its message, at a concrete length
                return None

        return self.remember(signature, attempt)

    def for_length(self, signature: Signature, rows: int) -> Program:
        def attempt() -> Program:
            try:
                return self._trace(signature, rows)
            except InputError:
                raise
            except Exception as error:
                raise ModelError(self._explain(error, signature, rows)) from error

        return self.remember((signature, rows), attempt)

    def is_independent(self, signature: Signature) -> bool:
        traced = self.for_any_length(signature)
        return traced is not None and self.remember((signature, is_independent), lambda: is_independent(traced.program))

    def is_separable(self, signature: Signature) -> bool:
        """Whether the rows may be cut into stretches, or padded, without changing any term."""

        def attempt() -> bool:
            traced = self.for_any_length(signature)
            if not traced or traced.shortest > 1 or not traced.program.outputs[0].shape:
                return False
            return is_symbolic(traced.program.outputs[0].shape[0]) and self.is_independent(signature)

        return self.remember((signature, "separable"), attempt)

    def program(self, signature: Signature, rows: int) -> Program:
        """The program for any length if there is one, and else that for this length."""
        traced = self.for_any_length(signature)
        return traced.program if traced and rows >= traced.shortest else self.for_length(signature, rows)

    def count_terms(self, signature: Signature, lengths: np.ndarray) -> np.ndarray:
        """The length of the output's first axis, for series of these lengths. A total counts as one term."""
        functions = {"floordiv": operator.floordiv, "mod": operator.mod, "min": min, "max": max}

        def count(n: int) -> int:
            shape = self.program(signature, n).outputs[0].shape
            return evaluate_size(shape[0], n=n, **functions) if shape else 1

        if len(lengths) and (lengths == lengths[0]).all():
            rows = int(lengths[0])
            return np.full(len(lengths), self.remember((signature, rows, "terms"), lambda: count(rows)))
        distinct, positions = np.unique(lengths, return_inverse=True)
        return np.array(list(map(count, distinct.tolist())), int)[positions]

    def evaluate(self, signature: Signature, rows: int, x: jax.Array | NDArray, *data: jax.Array) -> jax.Array:
        """The repaired function, as JAX operations."""
        return jnp.asarray(run(self.for_length(signature, rows), x, *data)[0])

    def digest(self, signature: Signature, rows: int) -> str:
        """A hash of what it computes. That covers all that it closes over, and no names of its variables."""
        call = self._with_static_arguments(signature)

        def with_gradient(x: jax.Array, *data: jax.Array) -> tuple[jax.Array, jax.Array]:
            gradient = jax.jacrev if "custom_vjp_call" in rules else jax.jacfwd
            return call(x, *data), gradient(lambda x: self.evaluate(signature, rows, x, *data))(x)

        # The user's own rules of differentiation show only in a derivative.
        steps = self.program(signature, rows).walk()
        rules = {step.name for step in steps if step.name in _RULES and not step.params.get("from_jax")}
        specs = np.zeros(self.size), *(argument.spec(rows) for argument in signature)
        return self.remember((signature, rows, "digest"), lambda: digest_of(with_gradient if rules else call, *specs))

    def _with_static_arguments(self, signature: Signature) -> Callable[..., jax.Array]:
        def flat(x: jax.Array, *data: jax.Array) -> jax.Array:
            return self.call(x, *(a.static[0] if a.static else d for a, d in zip(signature, data, strict=True)))

        return flat

    def _trace_for_any_length(self, signature: Signature) -> Traced | None:
        symbols: list[object] = []

        def trace_at(rows: object) -> Program:
            symbols.append(rows)
            return self._trace(signature, rows)

        return Traced(*trace_for_any_length(trace_at), symbols[-1])

    def _trace(self, signature: Signature, rows: object) -> Program:
        specs = jax.ShapeDtypeStruct((self.size,), np.float64), *(argument.spec(rows) for argument in signature)
        program = trace(self._with_static_arguments(signature), *specs, whole=REPLACEMENTS)
        guard_integers(program)
        return repaired(program, {program.inputs[0]})

    def _explain(self, error: Exception, signature: Signature, rows: int) -> str:
        ours = (jax.__path__[0], np.__path__[0], __file__.rpartition("_objective")[0])
        frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)]
        place = f" In {frames[-1].name}, line {frames[-1].lineno}: {frames[-1].line}" if frames else ""
        data = ", ".join(f"{a.name} {a.spec(rows).dtype}{list(a.spec(rows).shape)}" for a in signature)
        for kind, remedy in _REMEDIES.items():
            if isinstance(error, kind):
                return f"{self.role} {remedy}. The parameters and the data ({data}) are traced.{place}"
        return f"{self.role} fails on the data ({data}) with {type(error).__name__}: {error}.{place}"


def digest_of(function: Callable[..., object], *arguments: object) -> str:
    """A hash of the text that JAX compiles for a function."""
    text = jax.jit(lambda *a: function(*a)).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()
    return hashlib.sha256(text.encode()).hexdigest()


def of_data(function: Callable[..., ArrayLike] | int, role: str, is_guess: bool = False) -> Objective:
    """The objective of a function of the data alone, or of a number. It ignores its one coordinate."""
    return Objective(functools.partial(_of_data, function, role), 1, role, is_guess)


def _of_data(function: Callable[..., ArrayLike] | int, role: str, _: jax.Array, *data: jax.Array) -> jax.Array:
    return as_real(function(*data) if callable(function) else function, role)


def as_real(result: object, role: str) -> jax.Array:
    if isinstance(result, tuple | Mapping | str | None) or jnp.iscomplexobj(result):
        raise ModelError(f"{role} must return one real array or number, not {type(result).__name__}.")
    return jnp.asarray(result, float)
