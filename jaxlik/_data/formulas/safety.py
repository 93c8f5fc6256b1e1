"""What a formula from a file may contain. formulaic evaluates its terms as Python."""

import ast
from collections.abc import Collection

import numpy as np

_TRANSFORMS = """C I Q bs cc cr cs center scale standardize poly log log2 log10 exp exp2 exp10 tenth_power abs
Treatment Sum Helmert Diff Poly""".split()  # noqa: SIM905
_ATTRIBUTES = {
    "np": {name for name, value in vars(np).items() if isinstance(value, np.ufunc)}
    | {"where", "clip", "round", "pi", "e"},
    "contr": {"treatment", "sum", "helmert", "diff", "poly", "SAS"},
}
_PLAIN = (ast.Expression, ast.Load, ast.Compare, ast.UnaryOp, ast.List, ast.Tuple, ast.operator, ast.unaryop, ast.cmpop)


def refusal(code: str, own: Collection[str]) -> str | None:
    """The first part of an expression that is not allowed, if any. `own` names the caller's functions."""
    from formulaic.utils.code import sanitize_variable_names

    try:
        tree = ast.parse(sanitize_variable_names(code, {}, {}), mode="eval")  # just as formulaic will read it
    except (SyntaxError, ValueError, RecursionError):
        return code
    return next((ast.unparse(node) for node in ast.walk(tree) if not _is_allowed(node, own)), None)


def _is_allowed(node: ast.AST, own: Collection[str]) -> bool:
    match node:
        case ast.Name(name) | ast.keyword(arg=str(name)):
            return not name.startswith("_") or name.startswith("_formulaic_")
        case ast.Constant(value):  # formulaic pastes the text of a call into a string of its own
            return not isinstance(value, str | bytes) or (isinstance(value, str) and not set(value) & set("\"'\\\n"))
        case ast.Attribute(ast.Name(module), name):
            return name in _ATTRIBUTES.get(module, ())
        case ast.Call(function):
            return isinstance(function, ast.Attribute) or (
                isinstance(function, ast.Name) and function.id in (*_TRANSFORMS, *own)
            )
        case ast.BinOp(left, operator, right):  # nothing that repeats a list, or raises a number to a huge one
            if isinstance(operator, ast.Pow | ast.LShift):
                return any(isinstance(part, ast.Name) for part in ast.walk(node)) or _is_small(left, right)
            return not any(
                isinstance(x, ast.List | ast.Tuple) or isinstance(getattr(x, "value", 0), str) for x in (left, right)
            )
    return isinstance(node, _PLAIN)


def _is_small(*nodes: ast.AST) -> bool:
    return all(isinstance(n, ast.Constant) and isinstance(n.value, int | float) and n.value <= 100 for n in nodes)
