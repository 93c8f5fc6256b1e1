"""The expansion of each operation that the table of operations leaves to the library."""

from collections.abc import Callable

from jaxlik._kernel.functions import elementary, special
from jaxlik._kernel.ir.graph import Node
from jaxlik._kernel.ir.operations import OPERATIONS

_DEFINED = vars(special) | vars(elementary)
LIBRARY: dict[str, Callable[..., Node]] = {name: _DEFINED[name] for name, op in OPERATIONS.items() if op.library}
