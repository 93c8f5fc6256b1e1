"""What the CPU and the GPU share: the body of a kernel, its tables, and LLVM's passes.

A kernel reads fields from one table and writes fields to another. Both are float64, laid out as
(tile, field, lane), and the data stay in flat buffers of their own.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._kernel.emit import Function
from jaxlik._kernel.graph import FLOAT, Node


class Graph(NamedTuple):
    """The outputs of one member as expressions in its input fields."""

    fields: Sequence[Node]
    outputs: Sequence[Node]
    buffers: int
    rows: Node


def write_body(function: Function, graph: Graph, lanes_per_tile: int, pointer: str = "ptr") -> None:
    """`%fields` and `%outputs` point at this member's, or this tile's, first field."""
    real, root = function.lanes.type(FLOAT), function.root

    def address(table: str, field: int) -> str:
        return function.assign(root, f"getelementptr double, {pointer} {table}, i64 {field * lanes_per_tile}")

    for field, x in enumerate(graph.fields):
        root.values[x] = function.assign(root, f"load {real}, {pointer} {address('%fields', field)}, align 8")
    for field, x in enumerate(graph.outputs):
        value = function.value(x, root)
        root.lines.append(f"store {real} {value}, {pointer} {address('%outputs', field)}, align 8")


def to_tiles(table: NDArray, lanes: int) -> NDArray:
    """From one row per member. The last member is repeated to fill the last tile."""
    if spare := -len(table) % lanes:
        table = np.concatenate([table, table[[-1] * spare]])
    return np.ascontiguousarray(table.reshape(-1, lanes, table.shape[1]).swapaxes(1, 2))


def from_tiles(tiles: NDArray, members: int) -> NDArray:
    return tiles.swapaxes(1, 2).reshape(-1, tiles.shape[1])[:members]


@functools.cache
def llvm() -> Any:
    """llvmlite, imported when the first kernel needs it."""
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


def optimised(source: str, machine: Any) -> Any:
    """The graph is already folded, shared and hoisted, so two cheap passes are all that pay."""
    module = llvm().parse_assembly(source, llvm().create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm().create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_aggressive_dce_pass()
    passes.run(module, llvm().create_pass_builder(machine, llvm().create_pipeline_tuning_options()))
    return module
