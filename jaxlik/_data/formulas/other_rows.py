"""Terms whose value in one row depends on other rows, such as `x - x.mean()` or `x.shift(1)`.

Left alone, such a term would read across the series of a batch, and would be computed anew from the rows given to
`predict`. It is recognised by giving other values on a few rows than on all. A number that it takes from a whole column
is written into its code. Failing that it becomes a column, which is computed series by series and cannot be
predicted.
"""

import ast
import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS
from numpy.typing import NDArray

from jaxlik._data.formulas.safety import refusal
from jaxlik._data.formulas.variables import Code, Variables, evaluate, names_read
from jaxlik._errors import DataError, ignoring

_PROBED_ROWS, _LONGEST_CONSTANT = 64, 1000

SeriesRows = Callable[[], list[NDArray]]  # the rows of each series, in order, with -1 for an absent period


def confine(variables: Variables, factors: Sequence[Factor], count: int, series: SeriesRows) -> list[str]:
    """Gives `variables` the codes and columns that such factors need. Returns those that cannot be predicted."""
    unrepeatable = []
    for text in dict.fromkeys(factor.expr for factor in factors if factor.eval_method.value == "python"):
        if _is_elementwise(text):
            continue
        term, before = _Term(variables, Code.of(text), count, series), len(variables.columns)
        with np.errstate(all="ignore"), ignoring(Warning):
            tree = term.confined(term.code.tree)
        if tree is not term.code.tree:
            variables.codes[text] = term.text(tree)
        unrepeatable += [text] * (len(variables.columns) > before)
    if unrepeatable:  # a row needs a value only of the new column, and not of those that it was computed from
        python = [factor for factor in factors if factor.eval_method.value == "python"]
        read = {name for factor in python for name in names_read(variables.codes.get(factor.expr, factor.expr))}
        read |= {factor.expr for factor in factors}
        variables.columns = {name: column for name, column in variables.columns.items() if name in read}
    return unrepeatable


def _is_elementwise(text: str) -> bool:
    """A short cut for plain arithmetic and formulaic's own transforms, which need no test."""
    return "@" not in text and "matmul" not in text and "vecdot" not in text and not refusal(text, ())


class _Term:
    def __init__(self, variables: Variables, code: Code, count: int, series: SeriesRows) -> None:
        self._variables, self.code, self._count, self._series = variables, code, count, series

    def text(self, node: ast.expr) -> str:
        return str(self.code._replace(tree=node))

    def confined(self, node: ast.expr) -> ast.expr:
        """The node itself, if it reads no other rows."""
        if not self._names(node) or _is_elementwise(self.text(node)):
            return node
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in TRANSFORMS and node.args:
            # Levels and bases are common to all series, so only the data inside the transform are confined.
            inner = ast.Call(node.func, [self.confined(node.args[0]), *map(self._learned, node.args[1:])], [])
            inner.keywords = [ast.keyword(keyword.arg, self._learned(keyword.value)) for keyword in node.keywords]
            return inner if self._reads_own_row(inner) else self._as_column(inner)
        learned = self._learned(node)
        if self._reads_own_row(learned, like=node):
            if ast.dump(learned) == ast.dump(node):
                return node
            if len(self._series()) == 1:
                return learned
        return self._as_column(node)

    def _names(self, node: ast.expr) -> list[str]:
        return [name for name in names_read(self.text(node)) if name in self._variables.columns]

    def _complete_rows(self, node: ast.expr) -> NDArray:
        rows = np.concatenate(self._series())
        return rows[(rows >= 0) & self._variables.complete(self._count, self._names(node))[rows]]

    def _value(self, node: ast.expr, rows: NDArray, state: dict[str, object]) -> Any:
        columns = self._variables.taken(rows, self._names(node))
        return evaluate(self.text(node), columns, self._variables.context, state)

    def _learned(self, node: Any) -> Any:
        """The node with each number that comes from a whole column written out."""
        if isinstance(node, ast.expr) and (not self._names(node) or _is_elementwise(self.text(node))):
            return node
        if isinstance(node, ast.Call | ast.Subscript):
            rows = self._complete_rows(node)
            try:
                if (constant := _constant(self._value(node, rows, {}), len(rows))) is not None:
                    return constant
            except Exception:  # it may be a part that has no value by itself
                pass
        twin = copy.copy(node)
        for field, child in ast.iter_fields(node):
            if isinstance(child, ast.expr | ast.keyword):
                setattr(twin, field, self._learned(child))
            elif isinstance(child, list):
                setattr(twin, field, [self._learned(x) if isinstance(x, ast.expr | ast.keyword) else x for x in child])
        return twin

    def _reads_own_row(self, node: ast.expr, like: ast.expr | None = None) -> bool:
        """Whether on any few rows it gives what it, or the code that it is `like`, gives them among all."""
        rows, state = self._complete_rows(like or node), dict[str, object]()
        try:
            whole = _as_matrix(self._value(like or node, rows, state))
        except Exception:  # the error is reported when the formula is evaluated
            return True
        if len(whole) != len(rows) or not len(rows):
            return True
        numeric = [whole, *map(_as_matrix, self._variables.taken(rows, self._names(node)).values())]
        ends = {int(f(x[:, 0])) for x in numeric if x.dtype.kind in "biuf" for f in (np.argmin, np.argmax)}
        spread = np.linspace(len(rows) - 1, 0, min(-(-len(rows) // 2), _PROBED_ROWS)).astype(int)
        try:
            probes = (spread, *(np.array([place, place]) for place in {0, len(rows) - 1, *ends}))
            return all(_same(_as_matrix(self._value(node, rows[some], state)), whole[some]) for some in probes)
        except Exception:
            return False

    def _as_column(self, node: ast.expr) -> ast.expr:
        """A row with a missing value keeps its place, so that a lag does not jump over it."""
        parts, complete = [], self._variables.complete(self._count, self._names(node))
        for rows in (rows for rows in self._series() if complete[rows[rows >= 0]].any()):
            try:
                values = self._on_rows(node, rows)
                if values.isna().all(axis=None):  # as from NumPy's mean of a column with a hole
                    values = self._on_rows(node, rows[(rows >= 0) & complete[rows]])
            except Exception as error:
                raise DataError(
                    f"{self.text(node)} reads other rows, so it is computed for each series by itself. That fails "
                    f"with {type(error).__name__}: {error}. Add it to the table as a column."
                ) from error
            parts.append(values[values.index >= 0])
        column = (pd.concat(parts) if parts else pd.Series([], dtype=float)).reindex(range(self._count))
        name = f"computed{len(self._variables.columns)}_"
        self._variables.columns[name] = column if column.ndim == 1 else column.to_numpy(float)
        return ast.Name(name)

    def _on_rows(self, node: ast.expr, rows: NDArray) -> pd.Series | pd.DataFrame:
        values = self._value(node, rows, {})
        values = getattr(values, "__wrapped__", values)
        return (pd.Series(values) if np.ndim(values) == 1 else pd.DataFrame(values)).set_axis(rows)


def _constant(value: object, rows: int) -> ast.expr | None:
    if not isinstance(value, int | float | str | list | tuple | np.generic | np.ndarray):
        return None
    array = np.asarray(value)
    if array.dtype.kind not in "biufU" or array.size > _LONGEST_CONSTANT or array.shape[:1] == (rows,):
        return None
    return None if array.dtype.kind == "f" and not np.isfinite(array).all() else Code.of(repr(array.tolist())).tree


def _as_matrix(values: Any) -> NDArray:
    values = getattr(values, "__wrapped__", values)
    if isinstance(values, dict):
        values = np.column_stack([column for name, column in values.items() if not str(name).startswith("__")])
    array = np.asarray(values)
    return array.reshape(len(array), -1) if array.ndim else array.reshape(1, 1)[:0]


def _same(found: NDArray, expected: NDArray) -> bool:
    if found.shape != expected.shape:
        return False
    if found.dtype.kind in "biuf" and expected.dtype.kind in "biuf":
        return np.allclose(found, expected, 1e-10, 1e-12 * np.abs(np.nan_to_num(1.0 * expected)).max(), equal_nan=True)
    return bool(np.all((found == expected) | pd.isna(found) & pd.isna(expected)))
