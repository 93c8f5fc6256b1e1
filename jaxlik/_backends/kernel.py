"""The kernel back end: one series stays in one SIMD lane or GPU thread from its start to its errors."""

import dataclasses
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Device
from numpy.typing import NDArray

from jaxlik._backends import graphs
from jaxlik._backends.backend import Cost, Quantity, Rows, giving_obstacles
from jaxlik._backends.compiled import Compiled, Layout, keep, recall, setting_digest
from jaxlik._data.batch import Batch, starts_of
from jaxlik._errors import is_out_of_memory
from jaxlik._kernel.ir.graph import Graph, Unsupported, new_graph
from jaxlik._kernel.lower.builder import Builder
from jaxlik._kernel.runtime import cache, cpu, gpu
from jaxlik._objective.objective import Objective
from jaxlik._params.space import Space
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import joined, put, take
from jaxlik._solver.task import Optimizer, Task
from jaxlik._status import Status
from jaxlik._threads import cores
from jaxlik._trace.buffers import is_cuda
from jaxlik._trace.digest import program_digest
from jaxlik._trace.integers import rounds_approximations
from jaxlik._trace.program import Program

MOST_PARAMETERS = 28
_SPLIT_FROM = 2**12  # rows from which a series with independent terms is dealt out over the lanes
ALONE_FROM = 2**18, 2**21  # rows from which any other runs alone, to save memory: if each gets a core, and if not
_CHECKED_SERIES, _CHECKED_ROWS = 8, 1024

Recipe = tuple[Any, ...]  # a function of `graphs`, and its arguments before the builder


@dataclasses.dataclass(frozen=True)
class Kernel:
    name: ClassVar[str] = "kernel"

    objective: Objective
    batch: Batch
    device: Device
    rows: int | None  # None for the program that takes any length

    def cost(self, members: int) -> Cost:
        size = self.objective.size  # the solver's unrolled linear algebra is what takes long to compile
        return Cost(0.3 + 4e-4 * size**3, members * (3e-8 + 3e-10 * size**2) * self.batch.lengths.mean())

    @giving_obstacles
    def maximise(self, space: Space, optimizer: Optimizer | None, task: Task) -> Maxima:
        if optimizer is not None:
            raise Unsupported("an optax optimiser was chosen")
        if space.size > MOST_PARAMETERS:
            raise Unsupported(f"it has more than {MOST_PARAMETERS} parameters")
        maxima, unfinished = self._map((graphs.solve, space), (task, np.ones(len(self.batch), bool)))
        if len(again := unfinished.nonzero()[0]):
            stragglers = dataclasses.replace(self, batch=self.batch.take(again))
            inputs = take(task, again), np.zeros(len(again), bool)
            put(maxima, again, stragglers._map((graphs.solve, space), inputs)[0])
        return maxima

    @giving_obstacles
    def evaluate(self, quantity: Quantity, points: NDArray) -> NDArray:
        if quantity in (Quantity.TOTAL, Quantity.OUTPUT):
            return self._map((graphs.total if quantity is Quantity.TOTAL else graphs.output,), points)
        scores = quantity is Quantity.SCORES
        if _is_gpu(self.device) or (scores and self.objective.size > MOST_PARAMETERS):
            raise Unsupported("it has no kernel for single rows")
        rows, order = Rows.blank(self.objective, self.batch, quantity), np.argsort(self.batch.lengths, kind="stable")
        inputs = points[order], starts_of(rows.counts)[order]
        compiled = self._compiled((graphs.rows, scores), cpu.simd_width(), inputs)
        compiled.run(self.batch.take(order), inputs, into=[rows.values])
        return rows.values

    def _map(self, recipe: Recipe, inputs: Any) -> Any:
        lengths, on_gpu = self.batch.lengths, _is_gpu(self.device)
        target, width = (self.device, gpu.WIDTH) if on_gpu else (cpu.simd_width(),) * 2
        if self.objective.is_separable(self.batch.signature):
            long_from, way_for_long = _SPLIT_FROM, (target, width)
        else:
            need_lanes = len(lengths) > 1 and np.count_nonzero(lengths >= ALONE_FROM[0]) > cores()
            long_from, way_for_long = ALONE_FROM[bool(need_lanes)], (target if on_gpu else 1, 1)
        if lengths[0] < long_from and (len(lengths) == 1 or (lengths == lengths[0]).all()):
            return self._compiled(recipe, target, inputs).run(self.batch, inputs)
        order, count = np.argsort(lengths, kind="stable"), np.count_nonzero(lengths < long_from)
        pieces = []  # in order of length, so that the lanes of a tile end together
        for members, (where, parts) in ((order[:count], (target, 1)), (order[count:], way_for_long)):
            if len(members):
                compiled = self._compiled(recipe, where, inputs)
                pieces.append((members, compiled.run(self.batch.take(members), take(inputs, members), parts)))
        return joined(pieces)

    def _compiled(self, recipe: Recipe, target: Device | int, inputs: Any) -> Compiled:
        """`target` is a GPU, or the number of lanes on the CPU."""

        def attempt() -> Compiled | str:
            try:
                return self._compile(recipe, target, inputs)
            except Unsupported as obstacle:
                return str(obstacle)

        compiled = self.objective.remember((recipe, self.batch.signature, self.rows, target), attempt)
        if isinstance(compiled, str):
            raise Unsupported(compiled)
        return compiled

    def _compile(self, recipe: Recipe, target: Device | int, inputs: Any) -> Compiled:
        signature = self.batch.signature
        traced = self.objective.for_any_length(signature)
        program = traced.program if traced and not self.rows else self.objective.for_length(signature, self.rows or 0)
        if not self.objective.is_guess and rounds_approximations(program):
            raise Unsupported("it rounds or compares a power or a logarithm of the data, where the last digit counts")
        specs = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape[1:], array.dtype), inputs)
        width, always_ends = target if isinstance(target, int) else 1, _always_ends(program)
        # A GPU's kernel needs the graph, so of that only LLVM's work is kept.
        key = self._key(program, recipe, width, specs) if isinstance(target, int) and cache.is_on() else None
        if key and (kept := recall(key, width, always_ends)):
            return kept
        with new_graph():
            builder = Builder(program, signature, self.rows)
            graph, results = builder.finish(recipe[0](*recipe[1:], builder, builder.inputs(specs)))
            on_cpu = cpu.CpuKernel(graph, width, always_ends)
            compiled = Compiled(on_cpu, builder.frame.constants, Layout(results))
            if key:
                keep(key, on_cpu.code, compiled.constants, compiled.results)
            return compiled if isinstance(target, int) else self._on_gpu(graph, compiled, inputs)

    def _key(self, program: Program, recipe: Recipe, width: int, specs: object) -> str | None:
        """The key of all that the kernel depends on. Without one, its machine code is still found by LLVM's text."""
        digest = self.objective.remember((program_digest, program), lambda: program_digest(program, derivatives=2))
        digests = [digest, *map(setting_digest, recipe[1:])]
        if None in digests:
            return None
        traced = self.objective.for_any_length(self.batch.signature)
        lengths = self.rows, traced and traced.shortest, [argument.along_rows for argument in self.batch.signature]
        inputs = [(spec.shape, spec.dtype.name) for spec in jax.tree.leaves(specs)]
        return cache.key_of(repr([recipe[0].__qualname__, digests, lengths, width, inputs, jax.enable_x64.value]))

    def _on_gpu(self, graph: Graph, on_cpu: Compiled, inputs: Any) -> Compiled:
        """No test runs on the user's GPU, so each of its kernels must first agree with the CPU's."""
        few = np.argsort(self.batch.lengths)[:_CHECKED_SERIES]
        batch, inputs = self.batch.take(few), take(inputs, few)
        batch = Batch(batch.columns, np.minimum(batch.lengths, self.rows or _CHECKED_ROWS)).gathered()
        inputs = (inputs[0], np.zeros(len(few), bool)) if isinstance(inputs, tuple) else inputs  # none may leave
        try:
            on_gpu = on_cpu._replace(launch=gpu.GpuKernel(graph, self.device))
            found = on_gpu.run(batch, inputs)
        except (RuntimeError, OSError) as error:
            if is_out_of_memory(error):
                raise
            raise Unsupported(f"the GPU refused its kernel ({error})") from error
        expected = on_cpu.run(batch, inputs)
        if isinstance(found, tuple):
            found, expected = _heights(found[0], expected[0])
        if not np.allclose(found, expected, rtol=1e-6, atol=1e-3, equal_nan=True):
            raise Unsupported("its GPU kernel disagreed with the CPU's")
        return on_gpu


def _always_ends(program: Program) -> bool:
    return not any(step.name == "while" for step in program.walk())


def _heights(ours: Maxima, theirs: Maxima) -> tuple[NDArray, NDArray]:
    """A search that ends at no maximum may stop anywhere, by the luck of rounding."""
    either = (ours.status <= Status.ON_BOUND) | (theirs.status <= Status.ON_BOUND)
    return ours.loglik[either], theirs.loglik[either]


def _is_gpu(device: Device) -> bool:
    if device.platform != "cpu" and not is_cuda(device):
        raise Unsupported(f"there is no kernel for {device.device_kind}")
    return device.platform != "cpu"
