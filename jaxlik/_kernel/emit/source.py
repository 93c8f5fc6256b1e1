"""What the CPU and the GPU share: the body of a kernel, its tables, and LLVM's passes.

A kernel reads fields from one table and writes fields to another. Both are float64, with one line for each field
and one column for each member. The data stay in flat buffers of their own.
"""

import functools
import types
from collections.abc import Sequence
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike, NDArray

from jaxlik._kernel.emit.function import FunctionWriter
from jaxlik._kernel.ir.graph import Graph
from jaxlik._kernel.ir.operations import FLOAT

if TYPE_CHECKING:
    from llvmlite.binding import ModuleRef, TargetMachine

_WIDEST_TILE = 32


def write_body(function: FunctionWriter, graph: Graph, pointer: str = "ptr") -> None:
    """Write the code that loads `%fields`, computes and stores `%outputs`. Both have lines `%stride` apart."""
    real, root = function.lanes.type(FLOAT), function.root

    def address(table: str, field: int) -> str:
        offset = function.assign(root, f"mul i64 %stride, {field}")
        return function.assign(root, f"getelementptr double, {pointer} {table}, i64 {offset}")

    for field, x in enumerate(graph.fields):
        root.values[x] = function.assign(root, f"load {real}, {pointer} {address('%fields', field)}, align 8")
    for field, x in enumerate(graph.outputs):
        value = function.value(x, root)
        root.lines.append(f"store {real} {value}, {pointer} {address('%outputs', field)}, align 8")


def stride_for(members: int) -> int:
    """The length of a table's lines: an odd number of whole tiles, so that lines do not compete for the cache."""
    return (-(-members // _WIDEST_TILE) | 1) * _WIDEST_TILE


def fill(table: NDArray, columns: Sequence[ArrayLike], members: int) -> NDArray:
    """Fill a table from one array or number for each field. The last member is repeated to fill the last tile."""
    for line, column in enumerate(columns):
        table[line, :members] = column
    table[:, members:] = table[:, members - 1 : members]
    return table


@functools.cache
def llvm() -> types.ModuleType:
    """llvmlite, imported when the first kernel needs it."""
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


@functools.cache
def processor() -> dict[str, str]:
    """The name and the features of this processor, as a target machine takes them."""
    return {"cpu": llvm().get_host_cpu_name(), "features": llvm().get_host_cpu_features().flatten()}


def optimised(source: str, machine: "TargetMachine") -> "ModuleRef":
    """Parse a module and run the only two passes that pay, since the graph is already folded, shared and hoisted."""
    module = llvm().parse_assembly(source, llvm().create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm().create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_aggressive_dce_pass()
    passes.run(module, llvm().create_pass_builder(machine, llvm().create_pipeline_tuning_options()))
    return module
