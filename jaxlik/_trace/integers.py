"""Whole numbers that come from the data: as indices, in narrow types, and from rounding."""

from jaxlik._trace.flow import dependents
from jaxlik._trace.program import Program, Step, Value

_MOVES = ("convert_element_type", "broadcast_in_dim", "reshape", "squeeze", "concatenate", "stack")
_OVERFLOWS = frozenset(
    """add add_any convert_element_type cumprod cumsum dot_general integer_pow mul neg abs pow reduce_prod reduce_sum
    scatter-add scatter-mul square sub""".split()  # noqa: SIM905
)
# Two libraries may differ in the last digit of these.
_APPROXIMATE = frozenset(
    """acos acosh asin asinh atan atan2 atanh cbrt cos cosh cospi digamma erf erf_inv erfc exp exp2 expm1 lgamma log
    log1p log2 logistic pow rsqrt sin sinh sinpi tan tanh""".split()  # noqa: SIM905
)
_ROUNDINGS = ("floor", "ceil", "round", "rem")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "le_to", "lt_to")


def guard_integers(program: Program) -> None:
    """A negative index from the data stays negative, and so out of range, where JAX would count it from the end.

    Each step that may overflow a narrow type is marked, since the kernel computes with 64 bits.
    """
    steps = list(program.walk())
    if not any(value.dtype.kind in "iu" for step in steps for value in step.outputs if hasattr(value.dtype, "kind")):
        return
    from_data, makers = dependents(program, program.inputs[1:]), {v: step for step in steps for v in step.outputs}
    for step in steps:
        if is_lookup(step) or step.name.startswith("scatter"):
            _keep_negative(step, from_data, makers)
        dtype = step.outputs[0].dtype
        if step.name in _OVERFLOWS and getattr(dtype, "kind", "f") in "iu" and dtype.itemsize < 8:
            step.params = step.params | {"overflows": dtype.itemsize < 4 or step.outputs[0] in from_data}


def is_lookup(step: Step) -> bool:
    """Whether the step picks single elements or rows by their index, as opposed to windows."""
    if step.name == "dynamic_slice":
        sizes = zip(step.params["slice_sizes"], step.inputs[0].shape, strict=True)
        return all(size in (1, whole) for size, whole in sizes)
    indexed = step.params["dimension_numbers"].start_index_map if step.name == "gather" else None
    return indexed is not None and all(
        step.params["slice_sizes"][axis] in (1, step.inputs[0].shape[axis]) for axis in indexed
    )


def _keep_negative(step: Step, from_data: set[Value], makers: dict[Value, Step]) -> None:
    for position, value in enumerate(step.inputs):
        if value in from_data and value in makers and getattr(value.dtype, "kind", "f") == "i":
            if index := _before_wrapping(makers[value], makers):
                step.inputs[position] = index
            elif makers[value].name in _MOVES:
                _keep_negative(makers[value], from_data, makers)


def _before_wrapping(step: Step, makers: dict[Value, Step]) -> Value | None:
    """The i of JAX's `where(i < 0, i + length, i)`."""
    if step.name != "select_n" or len(step.inputs) != 3:
        return None
    test, index, moved = makers.get(step.inputs[0]), step.inputs[1], makers.get(step.inputs[2])
    is_wrap = test and moved and (test.name, moved.name) == ("lt", "add") and test.inputs[0] is moved.inputs[0] is index
    return index if is_wrap else None


def rounds_approximations(program: Program) -> bool:
    """Whether the program rounds or compares a function of the data such as `2.0 ** y`, whose last digit decides."""
    steps = list(program.walk())
    if not any(step.name in _APPROXIMATE for step in steps):
        return False
    moving = dependents(program, program.inputs[:1])
    sources = [step.outputs[0] for step in steps if step.name in _APPROXIMATE and step.outputs[0] not in moving]
    doubtful = dependents(program, sources) - moving
    return any(
        _jumps(step) and not doubtful.isdisjoint(step.inputs) and moving.isdisjoint(step.inputs) for step in steps
    )


def _jumps(step: Step) -> bool:
    if step.inputs and step.inputs[0].dtype != float:
        return False
    if step.name == "convert_element_type":
        return step.outputs[0].dtype.kind in "iu"
    if step.name in _COMPARISONS:  # a test of the sign, or for NaN or infinity, is the same in any library
        return step.inputs[0] is not step.inputs[1] and not any(map(_is_zero_or_infinite, step.inputs))
    return step.name in _ROUNDINGS


def _is_zero_or_infinite(value: Value) -> bool:
    return value.shape == () and hasattr(value.constant, "__array_interface__") and not 0 < abs(value.constant) < 1e300
