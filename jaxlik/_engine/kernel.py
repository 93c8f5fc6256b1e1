"""The kernel back end: one series stays in one SIMD lane or GPU thread from its start to its errors."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch
from jaxlik._engine import graphs
from jaxlik._engine.members import joined, put, take
from jaxlik._kernel import cpu, gpu
from jaxlik._kernel.builder import Builder, split_fields
from jaxlik._kernel.graph import Unsupported, new_graph
from jaxlik._params.space import Space
from jaxlik._solver.conclude import Outcome
from jaxlik._solver.task import Task
from jaxlik._trace.function import Function

MOST_PARAMETERS = 20
_SPLIT_FROM = 2**12  # rows from which a series with independent terms is dealt out over the lanes
_UNSTAGED_FROM = 2**18  # rows from which any other series runs alone, to save memory
_CHECKED_ON_CPU = 8

Recipe = tuple[Any, ...]  # a function of `graphs`, and its arguments before the builder


class _Compiled(NamedTuple):
    launch: Callable[..., NDArray]
    constants: list[NDArray]
    results: Any  # their shapes and types

    def run(self, batch: Batch, inputs: Any, parts: int = 1, into: Sequence[NDArray] = ()) -> Any:
        """With several parts, each lane takes one stretch of a member's rows."""
        edges = batch.lengths[:, None] * np.arange(parts + 1) // parts
        starts = [column.starts[:, None] + edges[:, :-1] * column.along_rows for column in batch.columns]
        own = np.column_stack([array.reshape(len(array), -1) for array in jax.tree.leaves(inputs)])
        fields = np.empty((len(batch), parts, 2 + len(starts) + own.shape[1]))
        for position, field in enumerate([np.diff(edges), parts > 1, *starts]):
            fields[..., position] = field
        fields[..., 2 + len(starts) :] = own[:, None]
        buffers = [*(column.values for column in batch.columns), *self.constants, *into]
        return split_fields(self.launch(fields.reshape(-1, fields.shape[-1]), buffers)[::parts], self.results)


@dataclasses.dataclass(frozen=True)
class Kernel:
    """Each operation raises `Unsupported` if the function has no kernel."""

    function: Function
    batch: Batch
    device: Any
    rows: int | None  # None for the program that takes any length

    def maximise(self, space: Space, optimizer: Any, task: Task) -> Outcome:
        if optimizer is not None:
            raise Unsupported("an optax optimiser was chosen")
        if space.size > MOST_PARAMETERS:
            raise Unsupported(f"it has more than {MOST_PARAMETERS} parameters")
        outcome, unfinished = self._map((graphs.solve, space), (task, np.ones(len(self.batch), bool)))
        if (again := np.flatnonzero(unfinished)).size:
            stragglers = dataclasses.replace(self, batch=self.batch.take(again))
            inputs = take(task, again), np.zeros(len(again), bool)
            put(outcome, again, stragglers._map((graphs.solve, space), inputs)[0])
        return outcome

    def totals(self, points: NDArray) -> NDArray:
        return self._map((graphs.total,), points)

    def outputs(self, points: NDArray) -> NDArray:
        return self._map((graphs.output,), points)

    def write_rows(self, scores: bool, points: NDArray, firsts: NDArray, into: NDArray) -> None:
        if _is_gpu(self.device) or (scores and self.function.size > MOST_PARAMETERS):
            raise Unsupported("it has no kernel for single rows")
        order = np.argsort(self.batch.lengths, kind="stable")
        compiled = self._compiled((graphs.rows, scores), cpu.simd_width(), (points, firsts))
        compiled.run(self.batch.take(order), (points[order], firsts[order]), into=[into])

    def _map(self, recipe: Recipe, inputs: Any) -> Any:
        if _is_gpu(self.device):
            ways = [(np.argsort(self.batch.lengths, kind="stable"), self.device, 1)]
        else:
            splits, width = self.function.is_separable(self.batch.signature), cpu.simd_width()
            count = np.count_nonzero(self.batch.lengths < (_SPLIT_FROM if splits else _UNSTAGED_FROM))
            order = np.argsort(self.batch.lengths, kind="stable")  # so that the lanes of a tile end together
            ways = [(order[:count], width, 1), (order[count:], width, width) if splits else (order[count:], 1, 1)]
        pieces = []
        for members, target, parts in ways:
            if len(members):
                compiled = self._compiled(recipe, target, inputs)
                pieces.append((members, compiled.run(self.batch.take(members), take(inputs, members), parts)))
        return joined(pieces)

    def _compiled(self, recipe: Recipe, target: Any, inputs: Any) -> _Compiled:
        """`target` is a GPU, or the number of lanes on the CPU."""

        def attempt() -> _Compiled | str:
            try:
                return self._compile(recipe, target, inputs)
            except Unsupported as obstacle:
                return str(obstacle)

        compiled = self.function.remember((recipe, self.batch.signature, self.rows, target), attempt)
        if isinstance(compiled, str):
            raise Unsupported(compiled)
        return compiled

    def _compile(self, recipe: Recipe, target: Any, inputs: Any) -> _Compiled:
        signature = self.batch.signature
        traced = self.function.for_any_length(signature)
        program = traced.program if traced and not self.rows else self.function.for_length(signature, self.rows or 0)
        specs = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape[1:], array.dtype), inputs)
        with new_graph():
            builder = Builder(program, signature, self.rows)
            graph, results = builder.finish(recipe[0](*recipe[1:], builder, builder.inputs(specs)))
            launch = cpu.CpuKernel(graph, target) if isinstance(target, int) else gpu.GpuKernel(graph, target)
        compiled = _Compiled(launch, builder.frame.constants, results)
        if not isinstance(target, int):
            self._check(compiled, self._compiled(recipe, 1, inputs), inputs)
        return compiled

    def _check(self, on_gpu: _Compiled, on_cpu: _Compiled, inputs: Any) -> None:
        """No test runs on the user's GPU, so each of its kernels must first agree with the CPU's."""
        few = np.argsort(self.batch.lengths)[:_CHECKED_ON_CPU]
        batch, inputs = self.batch.take(few), take(inputs, few)
        try:
            found = on_gpu.run(batch, inputs)
        except RuntimeError as error:
            raise Unsupported(f"the GPU refused its kernel ({error})") from error
        expected = on_cpu.run(batch, inputs)
        if isinstance(found, tuple):
            found, expected = (np.minimum(outcome.loglik, 1e6) for outcome, _ in (found, expected))
        if not np.allclose(found, expected, rtol=1e-6, atol=1e-3, equal_nan=True):
            raise Unsupported("its GPU kernel disagreed with the CPU's")


def _is_gpu(device: Any) -> bool:
    if device.platform != "cpu" and "cuda" not in device.client.platform_version.lower():
        raise Unsupported(f"there is no kernel for {device.device_kind}")
    return device.platform != "cpu"
