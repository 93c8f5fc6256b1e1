"""A user's function of parameters and data, traced on demand and remembered."""

import dataclasses
import operator
import threading
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlik._errors import InputError, ModelError
from jaxlik._trace.integers import guard_integers
from jaxlik._trace.program import Program, trace
from jaxlik._trace.repairs import REPLACEMENTS, repaired
from jaxlik._trace.rows import is_independent
from jaxlik._trace.run import run
from jaxlik._trace.symbolic import evaluate_size, is_symbolic, trace_for_any_length

_MAKING = threading.RLock()  # threads that need the same program wait for one of them to compile it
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
    dtype: Any
    along_rows: bool
    static: tuple[Any, ...] = ()  # a Python value that the function gets as it is

    def spec(self, rows: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((rows, *self.shape) if self.along_rows else self.shape, self.dtype)


Signature = tuple[Argument, ...]


class Traced(NamedTuple):
    """A program for series of every length from `shortest` up."""

    program: Program
    shortest: int


@dataclasses.dataclass(eq=False)
class Function:
    """`call(x, *data)` returns one array, where x is a vector of `size` coordinates."""

    call: Callable[..., Any]
    size: int
    role: str  # how error messages name it
    is_guess: bool = False  # so that nothing turns on the last digit of what it computes
    cache: dict[Any, Any] = dataclasses.field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.call, self.size, self.role, self.is_guess)  # compiled code does not travel

    def remember(self, key: Any, make: Callable[[], Any]) -> Any:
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
                return Traced(*trace_for_any_length(lambda n: self._trace(signature, n)))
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

    def evaluate(self, signature: Signature, rows: int, x: Any, *data: Any) -> jax.Array:
        """The repaired function, as JAX operations."""
        return jnp.asarray(run(self.for_length(signature, rows), x, *data)[0])

    def _trace(self, signature: Signature, rows: Any) -> Program:
        def flat(x: jax.Array, *data: Any) -> Any:
            return self.call(x, *(a.static[0] if a.static else d for a, d in zip(signature, data, strict=True)))

        x = jax.ShapeDtypeStruct((self.size,), np.float64)
        program = trace(flat, x, *(argument.spec(rows) for argument in signature), whole=REPLACEMENTS)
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
