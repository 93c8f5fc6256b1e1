"""Compiles a graph for this processor and runs it on all cores."""

import ctypes
import functools
import platform
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._kernel.emit import SPARE_ROWS, Function, Module
from jaxlik._kernel.instructions import Lanes
from jaxlik._kernel.source import Graph, from_tiles, llvm, optimised, to_tiles, write_body
from jaxlik._threads import cores, run_pieces

BLOCK_ROWS = 8192
_STRIDE = BLOCK_ROWS + 24  # with room for the last tile, and so that fields do not compete for a line of the cache
_MOST_MEMBERS_PER_PIECE = 2048
_FEWEST_ROWS_PER_PIECE = 20_000  # less work does not repay a thread

# Subnormals cost x86 processors a hundred cycles each, and decaying derivatives are full of them.
_FLUSH_SUBNORMALS = """
%saved = alloca i32
%changed = alloca i32
call void @llvm.x86.sse.stmxcsr(ptr %saved)
%mode = load i32, ptr %saved
%flushing = or i32 %mode, 32832
store i32 %flushing, ptr %changed
call void @llvm.x86.sse.ldmxcsr(ptr %changed)
"""
_RUN_TILES = """
define void @run(ptr %fields, ptr %outputs, ptr %scratch, i64 %capacity, ptr %cancelled{buffers}, i64 %tiles) {{
entry:
{before}
br label %loop
loop:
%tile = phi i64 [0, %entry], [%next, %loop]
%in = getelementptr [{field_count} x double], ptr %fields, i64 %tile
%out = getelementptr [{output_count} x double], ptr %outputs, i64 %tile
call void @tile(ptr %in, ptr %out, ptr %scratch, i64 %capacity, ptr %cancelled{buffers})
%next = add i64 %tile, 1
%more = icmp slt i64 %next, %tiles
br i1 %more, label %loop, label %end
end:
{after}
ret void
}}
"""


@functools.cache
def simd_width() -> int:
    return 8 if llvm().get_host_cpu_features().get("avx512f") else 4


class _Compiled:
    """`stride` is how far apart a member's fields lie. By default a tile's fields follow each other."""

    def __init__(self, graph: Graph, width: int, stride: int | None = None) -> None:
        module = Module(Lanes(width))
        function = Function(module, interruptible=True)
        function.plan(graph.outputs, graph.rows if width > 1 and not stride else None)
        write_body(function, graph, stride or width)
        buffers = "".join(f", ptr %buffer{i}" for i in range(graph.buffers))
        tables = "ptr %fields, ptr noalias %outputs, ptr %scratch, i64 %capacity, ptr %cancelled"
        function.finish(f"internal void @tile({tables}{buffers}) noinline", "ret void")
        x86 = platform.machine().lower() in ("x86_64", "amd64")
        runner = _RUN_TILES.format(
            buffers=buffers,
            field_count=width if stride else len(graph.fields) * width,
            output_count=width if stride else len(graph.outputs) * width,
            before=_FLUSH_SUBNORMALS * x86,
            after="call void @llvm.x86.sse.ldmxcsr(ptr %saved)" * x86,
        )
        self._width, self._outputs, self._slots = width, len(graph.outputs), len(function.slots)
        self._engine = _machine_code("\n".join([*module.functions, runner]))
        arguments = [ctypes.c_void_p] * (6 + graph.buffers)  # integers travel like pointers
        self._run = ctypes.CFUNCTYPE(None, *arguments)(self._engine.get_function_address("run"))


class RowKernel(_Compiled):
    """An elementwise function of up to `BLOCK_ROWS` rows at a time, with one row in each lane."""

    def __init__(self, graph: Graph, constants: Sequence[NDArray]) -> None:
        super().__init__(graph, simd_width(), _STRIDE)
        self._constants = constants

    def __call__(self, columns: Sequence[Any], rows: int, cancelled: ctypes.c_bool) -> NDArray:
        """One line for each output, from one column or number for each field."""
        fields, outputs = np.empty((len(columns), _STRIDE)), np.empty((self._outputs, _STRIDE))
        for field, column in zip(fields, columns, strict=True):
            field[:rows] = column
        fields[:, rows : rows + self._width] = fields[:, :1]
        tables = (fields.ctypes.data, outputs.ctypes.data, 0, 0, ctypes.addressof(cancelled))
        self._run(*tables, *(constant.ctypes.data for constant in self._constants), -(-rows // self._width))
        return outputs[:, :rows]


class CpuKernel(_Compiled):
    """With a width of 1 nothing is staged, so a very long series needs no memory beyond its data."""

    def __call__(self, fields: NDArray, buffers: Sequence[NDArray]) -> NDArray:
        """One row of outputs for each row of fields, of which the first is the member's length."""
        outputs, lengths = np.empty((len(fields), self._outputs)), fields[:, 0]
        buffers = [np.ascontiguousarray(buffer, float) for buffer in buffers]

        def work(piece: slice, cancelled: ctypes.c_bool) -> None:
            tiles = to_tiles(fields[piece], self._width)
            results = np.empty((len(tiles), self._outputs, self._width))
            capacity = int(lengths[piece].max()) + 2 * SPARE_ROWS
            scratch = np.empty(self._slots * capacity * self._width + 8)
            row_zero = scratch.ctypes.data + -scratch.ctypes.data % 64 + SPARE_ROWS * self._width * 8
            tables = (tiles.ctypes.data, results.ctypes.data, row_zero, capacity, ctypes.addressof(cancelled))
            self._run(*tables, *(buffer.ctypes.data for buffer in buffers), len(tiles))
            outputs[piece] = from_tiles(results, len(outputs[piece]))

        size = max(len(fields) / (8 * cores()), _FEWEST_ROWS_PER_PIECE / lengths.mean())
        size = self._width * int(np.ceil(min(size, _MOST_MEMBERS_PER_PIECE) / self._width))
        run_pieces(work, [slice(start, start + size) for start in range(0, len(fields), size)])
        return outputs


@functools.lru_cache(maxsize=16)
def _machine_code(source: str) -> Any:
    host = {"cpu": llvm().get_host_cpu_name(), "features": llvm().get_host_cpu_features().flatten()}
    machine = llvm().Target.from_default_triple().create_target_machine(jit=True, opt=1, **host)
    engine = llvm().create_mcjit_compiler(optimised(source, machine), machine)
    engine.finalize_object()
    return engine
