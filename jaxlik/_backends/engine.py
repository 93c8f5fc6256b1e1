"""Hands each member of a batch to the back end that suits it."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.host import Predictors, linear_split
from jaxlik._backends.kernel import Kernel
from jaxlik._backends.xla import Xla
from jaxlik._data.batch import Batch, groups, starts_of
from jaxlik._errors import ModelError
from jaxlik._kernel.ir.graph import Unsupported
from jaxlik._objective.combinators import has_kinks
from jaxlik._objective.objective import Function
from jaxlik._params.space import Space
from jaxlik._solver.conclude import Outcome
from jaxlik._solver.members import as_slice, joined, take
from jaxlik._solver.task import Task
from jaxlik._trace.program import Program

Backend = Kernel | Predictors | Xla
Operation = Callable[[Any, Any], Any]
_FEW_MEMBERS, _FEW_WIDE_MEMBERS = 32, 512
_NARROW = 8  # parameters up to which a kernel compiles in half a second
_WIDE_FROM = 21  # parameters from which it takes seconds
_TALL = 2**18  # rows
_HEAVY_PASS = 2**20  # rows times the entries of the Hessian


class Rows(NamedTuple):
    """Values for each term, member after member."""

    values: NDArray
    counts: NDArray

    def split(self) -> list[NDArray]:
        return np.split(self.values, np.cumsum(self.counts))[:-1]


@dataclasses.dataclass(frozen=True)
class Engine:
    """Operations on members. A member is a series of the batch, which may come up any number of times."""

    likelihood: Function
    space: Space
    batch: Batch
    backend: str
    device: Any  # None is the CPU, and can be pickled
    optimizer: Any = None  # None is Newton's method
    peers: int = 1  # the series of the whole call, if the batch is one of its chunks
    fleeting: bool = False  # the model is unlikely to be fitted again, as with most formulas
    obstacles: dict[int, str] = dataclasses.field(default_factory=dict)  # by length: why XLA had to fit it

    @property
    def _device(self) -> Any:
        return self.device or jax.devices("cpu")[0]

    @property
    def on_cpu(self) -> bool:
        return self._device.platform == "cpu"

    def on_host(self) -> "Engine":
        return dataclasses.replace(self, batch=self.batch.on(jax.devices("cpu")[0]), device=None)

    def maximise(self, series: NDArray, task: Task) -> Outcome:
        def operation(backend: Backend, task: Task) -> Outcome:
            try:
                return backend.maximise(self.space, self.optimizer, task)
            except Unsupported as obstacle:
                if isinstance(backend, Predictors):
                    raise
                if self.backend == "kernel":
                    raise ModelError(f"backend='kernel' cannot fit this: {obstacle}. Use backend='auto'.") from None
                self.obstacles.update(dict.fromkeys(np.unique(backend.batch.lengths).tolist(), str(obstacle)))
                raise

        return self._map(self.likelihood, series, operation, task)

    def totals(self, series: NDArray, points: NDArray, function: Function | None = None) -> NDArray:
        """The sum of a function's terms; by default the log-likelihood."""
        return self._map(function or self.likelihood, series, lambda backend, x: backend.totals(x), points)

    def outputs(self, series: NDArray, function: Function, points: NDArray | None = None) -> NDArray:
        """What a function returns, if that does not run along the rows. Without points it reads the data alone."""
        points = np.zeros((len(series), 1)) if points is None else points
        return self._map(function, series, lambda backend, x: backend.outputs(x), points)

    def rows(self, series: NDArray, points: NDArray, scores: bool = False) -> Rows:
        """The terms, or with `scores` their gradients. A function that returns a total has one term."""
        function, signature = self.likelihood, self.batch.signature
        counts = function.count_terms(signature, self.batch.lengths[series])
        shape = self.program().outputs[0].shape[1:] + (function.size,) * scores
        rows = Rows(np.empty((counts.sum(), *shape)), counts)

        def operation(backend: Backend, inputs: tuple[NDArray, NDArray]) -> NDArray:
            backend.write_rows(scores, *inputs, rows.values)
            return inputs[1]

        if len(series):
            self._map(function, series, operation, (points, starts_of(counts)))
        return rows

    def information_roots(self, series: NDArray, points: NDArray, counted: NDArray) -> NDArray | None:
        """See `Predictors.information_roots`. None unless the function has linear predictors."""
        found = linear_split(self.likelihood, self.batch.signature)
        if found and found.predictors and found.rest.outputs[0].shape:
            with contextlib.suppress(Unsupported):
                return Predictors(self.likelihood, self.batch.take(series), found).information_roots(points, counted)
        return None

    def program(self) -> Program:
        """The log-likelihood's, for the longest series."""
        return self.likelihood.program(self.batch.signature, int(self.batch.lengths.max()))

    def has_kinks(self) -> bool:
        return self._of_program(has_kinks)

    def has_rounded_constants(self) -> bool:
        """Whether the function closes over numbers that were rounded to a narrow float type."""
        return self._of_program(_has_rounded_constants)

    def _of_program(self, test: Callable[[Program], bool]) -> bool:
        return self.likelihood.remember((test, program := self.program()), lambda: test(program))

    def _map(self, function: Function, series: NDArray, operation: Operation, inputs: Any) -> Any:
        batch = self.batch.take(as_slice(series))
        found = self._prefers_predictors(batch) and linear_split(function, batch.signature)
        if found and (found.predictors or self.backend == "host"):
            with contextlib.suppress(Unsupported):
                return operation(Predictors(function, batch, found), inputs)
        pieces, left = [], np.ones(len(batch), bool)
        for rows, members in self._by_program(function, batch) if self.backend != "xla" else ():
            try:
                if members is None:
                    return operation(Kernel(function, batch, self._device, rows), inputs)
                kernel = Kernel(function, batch.take(members), self._device, rows)
                pieces.append((members, operation(kernel, take(inputs, members))))
            except Unsupported:
                continue
            left[members] = False
        if (rest := np.flatnonzero(left)).size:
            pieces.append((rest, operation(Xla(function, batch.take(rest), self._device), take(inputs, rest))))
        return joined(pieces)

    def _prefers_predictors(self, batch: Batch) -> bool:
        """They cost a few milliseconds for each member, where the others cost a second or more to compile."""
        if self.backend == "xla" or self.optimizer is not None or not self.on_cpu:
            return False
        size, members, rows = self.space.size, max(len(batch), len(self.batch), self.peers), batch.lengths.mean()
        if self.backend == "host" or (size > _NARROW and rows * size**2 >= _HEAVY_PASS):
            return True
        if size <= _NARROW and (rows >= _TALL or not self.fleeting):
            return False
        return members < (_FEW_MEMBERS if size < _WIDE_FROM else _FEW_WIDE_MEMBERS)

    def _by_program(self, function: Function, batch: Batch) -> list[tuple[int | None, Any]]:
        """Those that the program for any length serves, under None, and the others by length. None is all."""
        traced = function.for_any_length(batch.signature)
        if traced and batch.lengths.min(initial=traced.shortest) >= traced.shortest:
            return [(None, None)]
        own_length = np.where(batch.lengths >= traced.shortest, 0, batch.lengths) if traced else batch.lengths
        return [(rows or None, members) for rows, members in groups(own_length)]


def _has_rounded_constants(program: Program) -> bool:
    return any(value.rounded for step in program.walk() for value in step.inputs)
