"""Compiles a graph to PTX and runs it. A warp is a tile, with one member in each thread.

Each warp is a block of its own, so the GPU gives a finished warp's place to a waiting one at once.
"""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlik._kernel.emit.function import FunctionWriter, ModuleWriter
from jaxlik._kernel.emit.instructions import Lanes
from jaxlik._kernel.emit.source import fill, llvm, optimised, stride_for, write_body
from jaxlik._kernel.ir.graph import Graph
from jaxlik._kernel.runtime import cache, cuda
from jaxlik._threads import run_pieces
from jaxlik._trace.buffers import address_of

WIDTH = 32
_GLOBAL = "ptr addrspace(1)"

# Threads swap their values in pairs, at five distances. Each swap moves 32 bits.
_SWAP = """
%bits{d} = bitcast {type} %x{d} to <2 x i32>
%low{d} = extractelement <2 x i32> %bits{d}, i32 0
%high{d} = extractelement <2 x i32> %bits{d}, i32 1
%other_low{d} = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %low{d}, i32 {d}, i32 31)
%other_high{d} = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %high{d}, i32 {d}, i32 31)
%half{d} = insertelement <2 x i32> poison, i32 %other_low{d}, i32 0
%both{d} = insertelement <2 x i32> %half{d}, i32 %other_high{d}, i32 1
%other{d} = bitcast <2 x i32> %both{d} to {type}
"""
_DISTANCES = (1, 2, 4, 8, 16)
_REDUCTIONS = {
    "fadd": ("double", "fadd double {}, {}"),
    "smin": ("i64", "call i64 @llvm.smin.i64(i64 {}, i64 {})"),
    "smax": ("i64", "call i64 @llvm.smax.i64(i64 {}, i64 {})"),
}


def _across_warp(op: str) -> str:
    kind, combine = _REDUCTIONS[op]
    steps = [_SWAP.format(type=kind, d=d) + f"%x{2 * d} = {combine.format(f'%x{d}', f'%other{d}')}" for d in _DISTANCES]
    return "\n".join([f"define internal {kind} @warp_{op}({kind} %x1) convergent {{", *steps, f"ret {kind} %x32", "}"])


@dataclasses.dataclass(frozen=True)
class _Warp(Lanes):
    """The threads of a warp as lanes. Each holds scalars, but their loops run in step, as a vector's do."""

    def reduce(self, op: str, kind: str, lanes: str) -> str:
        if op == "or":
            return f"call i1 @llvm.nvvm.vote.any.sync(i32 -1, i1 {lanes})"
        return f"call {self.type(kind)} @warp_{op}({self.type(kind)} {lanes})"


def source_of(graph: Graph) -> str:
    module = ModuleWriter(_Warp(1))
    function = FunctionWriter(module, _GLOBAL)
    function.plan(graph.outputs, None)
    root = function.root
    block, thread = (
        function.assign(root, f"zext i32 {function.assign(root, f'call i32 @llvm.nvvm.read.ptx.sreg.{r}.x()')} to i64")
        for r in ("ctaid", "tid")
    )
    for table in ("fields", "outputs"):
        tile = f"[{WIDTH} x double], {_GLOBAL} %all_{table}"
        root.lines.append(f"%{table} = getelementptr {tile}, i64 {block}, i64 {thread}")
    write_body(function, graph, _GLOBAL)
    buffers = "".join(f", {_GLOBAL} noalias readonly %buffer{i}" for i in range(graph.buffers))
    tables = f"{_GLOBAL} noalias %all_fields, {_GLOBAL} noalias %all_outputs, i64 %stride"
    function.finish(f"ptx_kernel void @run({tables}{buffers})", "ret void")
    return "\n".join([*map(_across_warp, _REDUCTIONS), *module.functions])


def ptx(graph: Graph) -> str:
    def compiled() -> bytes:
        machine = llvm().Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(cpu="sm_70", opt=1)
        with optimised(source, machine) as module:
            return machine.emit_assembly(module).encode()

    source = source_of(graph)
    return cache.kept(cache.key_of("PTX", source), compiled).decode()


class GpuKernel:
    """A graph with one member in each thread. Raises `RuntimeError` or `OSError` if the driver refuses it."""

    def __init__(self, graph: Graph, device: jax.Device) -> None:
        self._device, self._outputs, self._card = device, len(graph.outputs), cuda.card(device.local_hardware_id)
        self._function = self._card.load(ptx(graph), self)

    def __call__(self, columns: Sequence[ArrayLike], buffers: Sequence[NDArray | jax.Array]) -> NDArray:
        """One line for each output, from one column or number for each field. The first holds the lengths."""
        outputs = np.empty((self._outputs, members := np.size(columns[0])))
        arrays = jax.block_until_ready([_on(self._device, buffer) for buffer in buffers])

        def work(*_: object) -> None:
            with self._card.stream() as stream:
                lines = stream.table(len(columns) + self._outputs, stride_for(members))
                fields, results = np.split(lines, [len(columns)])
                tables = fill(fields, columns, members).ctypes.data, results.ctypes.data, fields.shape[1]
                stream.run(self._function, -(-members // WIDTH), WIDTH, [*tables, *map(address_of, arrays)])
                outputs[:] = results[:, :members]

        run_pieces(work, [None])
        return outputs


def _on(device: jax.Device, buffer: NDArray | jax.Array) -> jax.Array:
    if isinstance(buffer, jax.Array) and buffer.devices() == {device}:
        return buffer
    return jax.device_put(buffer, device)
