"""Compiles a graph to PTX, with one thread per member, and runs it on JAX's own buffers.

The custom call that launches it is no public promise of XLA's, so it stands here alone.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik._kernel.emit import Function, Module
from jaxlik._kernel.instructions import Lanes
from jaxlik._kernel.source import Graph, llvm, optimised, write_body

_THREADS = 64
_GLOBAL = "ptr addrspace(1)"


def ptx(graph: Graph) -> str:
    module = Module(Lanes(1))
    function = Function(module, _GLOBAL)
    function.plan(graph.outputs, None)
    root = function.root
    block, thread = (
        function.assign(root, f"zext i32 {function.assign(root, f'call i32 @llvm.nvvm.read.ptx.sreg.{r}.x()')} to i64")
        for r in ("ctaid", "tid")
    )
    for table, count in (("fields", len(graph.fields)), ("outputs", len(graph.outputs))):
        layout = f"[{count * _THREADS} x double]"
        root.lines.append(f"%{table} = getelementptr {layout}, {_GLOBAL} %all_{table}, i64 {block}, i64 {thread}")
    write_body(function, graph, _THREADS, _GLOBAL)
    names = ["all_fields", *(f"buffer{i}" for i in range(graph.buffers))]
    arguments = "".join(f"{_GLOBAL} noalias readonly %{name}, " for name in names)
    function.finish(f"ptx_kernel void @run({arguments}{_GLOBAL} noalias %all_outputs)", "ret void")
    machine = llvm().Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(cpu="sm_70")
    return machine.emit_assembly(optimised("\n".join(module.functions), machine))


class GpuKernel:
    def __init__(self, graph: Graph, device: Any) -> None:
        self._device = device
        self._launch = jax.jit(functools.partial(_launch, ptx(graph), len(graph.outputs)))

    def __call__(self, fields: NDArray, buffers: Sequence[Any]) -> NDArray:
        return np.array(self._launch(*jax.device_put([fields, *buffers], self._device)))


def _launch(code: str, outputs: int, fields: jax.Array, *buffers: jax.Array) -> jax.Array:
    members = len(fields)
    padded = jax.numpy.pad(fields, ((0, -members % _THREADS), (0, 0)), mode="edge")
    tiles = padded.reshape(-1, _THREADS, fields.shape[1]).swapaxes(1, 2)
    sizes = {"grid_x": len(tiles), "grid_y": 1, "grid_z": 1, "block_x": _THREADS, "block_y": 1, "block_z": 1}
    attributes = {name: np.int32(size) for name, size in (sizes | {"shared_mem_bytes": 0}).items()}
    call = jax.ffi.ffi_call("__gpu$xla.gpu.ptx", jax.ShapeDtypeStruct((len(tiles), outputs, _THREADS), float))
    results = call(tiles, *buffers, name="run", kernel_type="ptx", kernel_data=code, **attributes)
    return results.swapaxes(1, 2).reshape(-1, outputs)[:members]
