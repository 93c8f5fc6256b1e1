"""Compiles a graph for this processor and runs it on all cores."""

import ctypes
import functools
import itertools
import platform
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlik._kernel.emit.function import SPARE_ROWS, FunctionWriter, ModuleWriter
from jaxlik._kernel.emit.instructions import Lanes
from jaxlik._kernel.emit.source import fill, llvm, optimised, processor, stride_for, write_body
from jaxlik._kernel.ir.graph import Graph
from jaxlik._kernel.runtime import cache
from jaxlik._threads import cores, run_pieces

if TYPE_CHECKING:
    from llvmlite.binding import ExecutionEngine, TargetMachine

BLOCK_ROWS = 8192
_BRIEF_PASS = 2**23  # rows times instructions, so few that Ctrl-C can wait for a whole fit
_PIECES_PER_CORE = 16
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
define void @run(ptr %fields, ptr %outputs, {others}, i64 %tiles) {{
entry:
{before}
br label %loop
loop:
%tile = phi i64 [0, %entry], [%next, %loop]
%in = getelementptr [{width} x double], ptr %fields, i64 %tile
%out = getelementptr [{width} x double], ptr %outputs, i64 %tile
call void @tile(ptr %in, ptr %out, {others})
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


class Code(NamedTuple):
    """The key of a kernel's machine code in the cache, and what a launch must know of it."""

    key: str
    outputs: int
    buffers: int
    slots: int  # arrays in scratch memory
    instructions: int


class KeptCode(NamedTuple):
    """Machine code from the cache, which stands in for the graph that it was compiled from."""

    code: Code
    object_file: bytes

    @staticmethod
    def of(code: Code) -> "KeptCode | None":
        object_file = cache.read(code.key)
        return None if object_file is None else KeptCode(code, object_file)


def _written(graph: Graph, width: int, staged: bool) -> tuple[Code, str]:
    """Write a graph as LLVM's text."""
    module = ModuleWriter(Lanes(width))
    function = FunctionWriter(module, interruptible=True)
    function.plan(graph.outputs, graph.rows if staged else None)
    write_body(function, graph)
    buffers = "".join(f", ptr %buffer{i}" for i in range(graph.buffers))
    others = f"i64 %stride, ptr %scratch, i64 %capacity, ptr %cancelled{buffers}"
    function.finish(f"internal void @tile(ptr %fields, ptr noalias %outputs, {others}) noinline", "ret void")
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    restore = "call void @llvm.x86.sse.ldmxcsr(ptr %saved)"
    runner = _RUN_TILES.format(others=others, width=width, before=_FLUSH_SUBNORMALS * x86, after=restore * x86)
    source, size = "\n".join([*module.functions, runner]), sum(text.count("\n") for text in module.functions)
    return Code(_key_of(source), len(graph.outputs), graph.buffers, len(function.slots), size), source


class _Compiled:
    """LLVM runs at the first launch. It needs no GIL, so other threads can meanwhile trace and build their graphs."""

    def __init__(self, graph: Graph | KeptCode, width: int, staged: bool) -> None:
        if isinstance(graph, KeptCode):
            self.code, self._load = graph.code, functools.partial(_engine_with, graph.object_file)
        else:
            self.code, source = _written(graph, width, staged)
            self._load = functools.partial(_machine_code, source)
        self._width, self._linking = width, threading.Lock()
        self._function: Callable[..., None] | None = None

    def _linked(self) -> Callable[..., None]:
        with self._linking:
            if self._function is None:
                self._engine = self._load()
                arguments = [ctypes.c_void_p] * (7 + self.code.buffers)  # integers travel like pointers
                self._function = ctypes.CFUNCTYPE(None, *arguments)(self._engine.get_function_address("run"))
                del self._load  # it holds LLVM's text
            return self._function

    def _tables(self, columns: Sequence[ArrayLike], members: int) -> tuple[NDArray, NDArray]:
        stride = stride_for(members)
        return fill(np.empty((len(columns), stride)), columns, members), np.empty((self.code.outputs, stride))


class RowKernel(_Compiled):
    """An elementwise function of a block of rows, with one row in each lane."""

    def __init__(self, graph: Graph, constants: Sequence[NDArray]) -> None:
        super().__init__(graph, simd_width(), staged=False)
        self._constants = constants

    def __call__(self, columns: Sequence[ArrayLike], rows: int, cancelled: ctypes.c_bool) -> NDArray:
        """One line for each output, from one column or number for each field."""
        fields, outputs = self._tables(columns, rows)
        tables = (fields.ctypes.data, outputs.ctypes.data, outputs.shape[1], 0, 0, ctypes.addressof(cancelled))
        self._linked()(*tables, *(constant.ctypes.data for constant in self._constants), -(-rows // self._width))
        return outputs[:, :rows]


class CpuKernel(_Compiled):
    """A graph with one member in each lane. At a width of 1 nothing is staged, so it needs no scratch memory."""

    def __init__(self, graph: Graph | KeptCode, width: int, always_ends: bool = False) -> None:
        super().__init__(graph, width, staged=width > 1)
        self._brief_rows = _BRIEF_PASS // self.code.instructions * always_ends

    def __call__(self, columns: Sequence[ArrayLike], buffers: Sequence[NDArray]) -> NDArray:
        """One line for each output, from one column or number for each field. The first holds the lengths."""
        run, members = self._linked(), len(lengths := np.asarray(columns[0]))
        fields, outputs = self._tables(columns, members)
        buffers = [np.ascontiguousarray(buffer, float) for buffer in buffers]
        inputs, results, *addresses = map(_address, (fields, outputs, *buffers))

        def work(piece: tuple[int, int], cancelled: ctypes.c_bool) -> None:
            first, end = piece
            capacity = int(lengths[first:end].max()) + 2 * SPARE_ROWS
            scratch = np.empty(self.code.slots * capacity * self._width + 8)
            row_zero = -(-_address(scratch) // 64) * 64 + SPARE_ROWS * self._width * 8
            tables = inputs + 8 * first, results + 8 * first, outputs.shape[1]
            tiles = -((first - end) // self._width)
            run(*tables, row_zero, capacity, ctypes.addressof(cancelled), *addresses, tiles)

        if lengths.sum() <= min(self._brief_rows, _FEWEST_ROWS_PER_PIECE):  # a thread would take longer to start
            work((0, members), ctypes.c_bool(False))
        else:
            run_pieces(work, _pieces(lengths, self._width))
        return outputs[:, :members]


def _address(array: NDArray) -> int:
    return array.__array_interface__["data"][0]


def _pieces(lengths: NDArray, width: int) -> list[tuple[int, int]]:
    """The first and the end of runs of whole tiles, with about equally many rows."""
    rows = np.cumsum(lengths[::width])
    size = max(rows[-1] / (_PIECES_PER_CORE * cores()), _FEWEST_ROWS_PER_PIECE / width)
    firsts = np.flatnonzero(np.diff((rows - lengths[::width]) // size, prepend=-1)) * width
    return list(itertools.pairwise([*firsts.tolist(), len(lengths)]))


def _key_of(source: str) -> str:
    return cache.key_of("object file", source)


def _machine_code(source: str) -> "ExecutionEngine":
    return _engine_with(cache.kept(_key_of(source), lambda: _object_file(source)))


def _machine() -> "TargetMachine":
    return llvm().Target.from_default_triple().create_target_machine(jit=True, opt=1, **processor())


@functools.lru_cache(maxsize=16)
def _object_file(source: str) -> bytes:
    with optimised(source, machine := _machine()) as module:
        return machine.emit_object(module)


@functools.lru_cache(maxsize=16)  # a derived quantity is traced anew in each call, and linking takes a millisecond
def _engine_with(object_file: bytes) -> "ExecutionEngine":
    # The module is in LLVM's global context, since the garbage collector could free another one before the engine.
    engine = llvm().create_mcjit_compiler(llvm().parse_assembly(""), _machine())
    engine.add_object_file(llvm().ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    return engine
