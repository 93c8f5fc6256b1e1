"""The kernel back end: one series stays in one SIMD lane or GPU thread from its start to its errors."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch
from jaxlik._kernel import cpu, gpu
from jaxlik._kernel.builder import Builder, across_lanes, scalar, split_fields
from jaxlik._kernel.cells import Cells, cells_of, each, is_long
from jaxlik._kernel.derivative import gradient_and_hessian
from jaxlik._kernel.graph import FLOAT, Node, Unsupported, lift, new_graph, select, substitute, variable
from jaxlik._params.space import Space
from jaxlik._solver import newton
from jaxlik._solver.conclude import Outcome, conclude
from jaxlik._solver.task import Task
from jaxlik._trace.function import Function
from jaxlik._trace.program import Program

MOST_PARAMETERS = 20
_SPLIT_FROM = 2**12  # rows from which a series with independent terms is dealt out over the lanes
_UNSTAGED_FROM = 2**18  # rows from which any other series runs alone, to save memory
_CHECKED_ON_CPU = 8


def solve(space: Space, builder: Builder, inputs: tuple[Task, Cells]) -> tuple[Outcome, Cells]:
    """One whole fit, and whether it was left unfinished."""
    task, may_leave = inputs
    if space.size > MOST_PARAMETERS:
        raise Unsupported(f"it has more than {MOST_PARAMETERS} parameters")

    def proceed(search: newton.Search) -> Node:
        """When most of a tile has long finished, its stragglers are better off in a tile of their own."""
        running, passes = search.running.item(), search.passes.item()
        finished = across_lanes(~running)
        patience = across_lanes(select(running, 0.0, passes)) * 1.5 + finished * 5
        straggles = (finished * 2 >= across_lanes(lift(1, FLOAT))) & (passes * finished > patience)
        return running & ~(straggles & may_leave.item())

    def iterate(search: newton.Search) -> newton.Search:
        value = builder.total(search.trial, derivatives=2)
        gradient, hessian = gradient_and_hessian(value, list(search.trial), builder.frame)
        parts = scalar(value), cells_of(gradient, (space.size,)), np.array(hessian, object)
        jet = newton.Jet(*(each(builder.whole, part) for part in parts))
        return builder.call(functools.partial(newton.advance, space), search, jet, task)

    def conclude_given(search: newton.Search, task: Task, probed: jax.Array) -> tuple[Outcome, jax.Array]:
        probes = []

        def value_at(probe: jax.Array) -> jax.Array:
            probes.append(probe)
            return probed

        return conclude(space, search, task, value_at), probes[0]

    search = builder.while_loop(proceed, iterate, builder.call(newton.begin, task.start))
    probed = variable(FLOAT)
    outcome, probe = builder.call(conclude_given, search, task, scalar(probed))
    filling = {probed: builder.whole(builder.total(probe))}
    return jax.tree.map(
        lambda c: cells_of(substitute(list(c.flat), filling), c.shape), outcome
    ), search.running


def total(builder: Builder, x: Cells) -> Cells:
    return scalar(builder.whole(builder.total(x)))


def output(builder: Builder, x: Cells) -> Cells:
    """The function's own output, which must not run along the rows."""
    if any(map(is_long, builder.output_shape)):
        raise Unsupported("it returns a long array")
    return builder.output(x)


class _Compiled(NamedTuple):
    launch: cpu.CpuKernel | gpu.GpuKernel
    constants: list[NDArray]
    results: Any  # their shapes and types

    def run(self, batch: Batch, table: NDArray, parts: int = 1) -> NDArray:
        """`table` has each member's inputs. With several parts, each takes a stretch of the member's rows."""
        edges = batch.lengths[:, None] * np.arange(parts + 1) // parts
        fields = np.empty((len(batch), parts, 2 + len(batch.columns) + table.shape[1]))
        fields[..., 0], fields[..., 1], fields[..., 2 + len(batch.columns) :] = (
            np.diff(edges),
            parts > 1,
            table[:, None],
        )
        for position, column in enumerate(batch.columns, 2):
            fields[..., position] = column.starts[:, None] + edges[:, :-1] * column.along_rows
        fields = fields.reshape(-1, fields.shape[-1])
        buffers = [column.values for column in batch.columns] + self.constants
        return self.launch(fields, buffers, fields[:, 0])[::parts]


def map_members(
    function: Function,
    program: Program,
    rows: int | None,
    operation: Callable[..., Any],
    settings: tuple[Any, ...],
    batch: Batch,
    inputs: Any,
    device: Any,
    may_split: bool,
) -> Any:
    """`operation(*settings, builder, inputs)` for every member. `rows` is None if the program takes any length."""
    specs = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), inputs)
    table = np.column_stack([a.reshape(len(a), -1) for a in jax.tree.leaves(inputs)])

    def compiled(target: Any) -> _Compiled:
        """For a GPU, or for the CPU with so many lanes."""

        def attempt() -> _Compiled | str:
            try:
                with new_graph():
                    builder = Builder(program, batch.signature, rows)
                    graph, results = builder.finish(operation(*settings, builder, builder.inputs(specs)))
                    launch = (
                        cpu.CpuKernel(graph, target)
                        if isinstance(target, int)
                        else gpu.GpuKernel(graph, target)
                    )
                kernel = _Compiled(launch, builder.frame.constants, results)
                if not isinstance(target, int):
                    _check(kernel, compiled(1), batch, table)
                return kernel
            except Unsupported as obstacle:
                return str(obstacle)

        kernel = function.remember((operation, settings, program, target), attempt)
        if isinstance(kernel, str):
            raise Unsupported(kernel)
        return kernel

    width, order = cpu.simd_width(), np.argsort(batch.lengths, kind="stable")
    if _is_gpu(device):
        ways = [(order, device, 1)]
    else:
        short, long = np.split(
            order, [np.sum(batch.lengths < (_SPLIT_FROM if may_split else _UNSTAGED_FROM))]
        )
        ways = [(short, width, 1), (long, width, width) if may_split else (long, 1, 1)]
    outputs = None
    for members, target, parts in ways:
        if len(members):
            kernel = compiled(target)
            found = kernel.run(batch.take(members), table[members], parts)
            if len(members) == len(batch) and batch.lengths.min() == batch.lengths.max():
                return split_fields(found, kernel.results)
            outputs = np.empty((len(batch), found.shape[1])) if outputs is None else outputs
            outputs[members] = found
    return split_fields(outputs, kernel.results)


def _is_gpu(device: Any) -> bool:
    if device.platform != "cpu" and "NVIDIA" not in device.device_kind and "Tesla" not in device.device_kind:
        raise Unsupported(f"there is no kernel for {device.device_kind}")
    return device.platform != "cpu"


def _check(kernel: _Compiled, on_cpu: _Compiled, batch: Batch, table: NDArray) -> None:
    """No test runs on the user's GPU, so each of its kernels must first agree with the CPU's."""
    few = np.argsort(batch.lengths)[:_CHECKED_ON_CPU]
    try:
        found = kernel.run(batch.take(few), table[few])
    except RuntimeError as error:
        raise Unsupported(f"the GPU refused its kernel ({error})") from error
    found, expected = (
        split_fields(t, kernel.results) for t in (found, on_cpu.run(batch.take(few), table[few]))
    )
    if isinstance(found, tuple):
        found, expected = found[0].loglik, expected[0].loglik
    if not np.allclose(found, expected, rtol=1e-6, atol=1e-6, equal_nan=True):
        raise Unsupported("its GPU kernel disagreed with the CPU's")
