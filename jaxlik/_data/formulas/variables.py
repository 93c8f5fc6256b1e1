"""The columns that a formula reads, and the values of its Python code on them."""

import ast
import contextlib
import math
import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval
from numpy.typing import NDArray

from jaxlik._data.categories import as_pandas, settled
from jaxlik._data.tables import Table
from jaxlik._errors import DataError

_NAME = re.compile(r"""`([^`]+)`|Q\(\s*['"](.+?)['"]\s*\)|(?<![\w.'"])([^\W\d]\w*)\b(?!\s*\(|\s*=[^=])""")
# formulaic's own exp10 is the tenth power, with which files of format 1 were fitted.
_FUNCTIONS = {**TRANSFORMS, "exp10": lambda x: 10.0**x, "tenth_power": lambda x: x**10}


def as_python_reads(name: str) -> str:
    """Python takes some letters in a name for others, such as the micro sign for the Greek mu."""
    return unicodedata.normalize("NFKC", name)


def spellings(names: Iterable[Hashable]) -> dict[str, str]:
    """For names with such letters: from the forms that they take in a parsed formula to the user's own."""
    odd = [name for name in names if isinstance(name, str) and not name.isascii() and as_python_reads(name) != name]
    quoted = {name: sanitize_variable_names(f"`{name}`", {}, {}, template="_formulaic_{}") for name in odd}
    return {as_python_reads(form): name for name in odd for form in (quoted[name], name)}


class Code(NamedTuple):
    """Python code, with a plain name in place of each that stood in backticks."""

    tree: ast.expr
    aliases: Mapping[str, str]

    @staticmethod
    def of(text: str) -> "Code":
        aliases: dict[str, str] = {}
        tree = ast.parse(sanitize_variable_names(text, {}, aliases), mode="eval").body
        return Code(tree, {as_python_reads(alias): name for alias, name in aliases.items()})

    def __str__(self) -> str:
        return re.sub(
            r"\w+",
            lambda word: f"`{self.aliases[word[0]]}`" if word[0] in self.aliases else word[0],
            ast.unparse(self.tree),
        )


def names_read(text: str) -> list[str]:
    return list(dict.fromkeys(map("".join, _NAME.findall(text))))


class Variables:
    """The columns of a table that some factors read."""

    def __init__(self, table: Table, factors: Iterable[Factor], context: Mapping[str, object]) -> None:
        self.columns, self.context = dict[str, Any](), context
        self.codes: dict[str, str] = {}  # what to evaluate in place of some factors
        self.spellings = spellings(table.names)
        for factor in factors:
            lookup = factor.eval_method.value == "lookup"
            for name in [factor.expr] if lookup else names_read(factor.expr):
                source = name if name in table.names else self.spellings.get(name, name)
                if name not in self.columns and (lookup or source in table.names):
                    column = table.column(source, "the formula", "Put a name with spaces in `backticks`.")
                    is_matrix = isinstance(column, np.ndarray) and column.ndim == 2
                    self.columns[name] = column if is_matrix else as_pandas(column, source)

    def complete(self, rows: int, names: Iterable[str] | None = None) -> NDArray:
        complete = np.ones(rows, bool)
        for name in self.columns if names is None else names:
            if len(column := self.columns[name]) != rows:
                raise DataError(f"The columns differ in length: {name} has {len(column)} rows, and another {rows}.")
            complete &= ~np.asarray(pd.isna(column)).reshape(rows, math.prod(column.shape[1:])).any(axis=1)
        return complete

    def taken(self, rows: NDArray, names: Iterable[str] | None = None) -> dict[str, Any]:
        """The columns in these rows. Row -1 is an empty one."""
        columns, has_gaps = {}, bool(np.any(rows < 0))
        for name in self.columns if names is None else names:
            column = self.columns[name]
            if isinstance(column, np.ndarray):
                columns[name] = np.where(rows[:, None] < 0, np.nan, column[rows]) if has_gaps else column[rows]
                continue
            if has_gaps or len(rows) != len(column) or np.any(rows[1:] <= rows[:-1]):
                column = (column.reindex(rows) if has_gaps else column.take(rows)).reset_index(drop=True)
            columns[name] = settled(column)
        return columns


def evaluate(
    text: str, columns: Mapping[str, Any], context: Mapping[str, object], state: dict[str, object], spec: object = None
) -> Any:
    """Numbers are computed in float64, whatever their columns' types.

    Whole numbers stay whole for code that makes categories of them, or that fails on floats, as `a & b` does.
    `state` holds what a transform such as a spline has learned, and is filled if it is empty.
    """
    aliases: dict[str, str] = {}
    code = sanitize_variable_names(text, {}, aliases)
    read = {name: columns[name] for name in names_read(text) if name in columns}

    def with_types(types: Mapping[str, type]) -> Any:
        data = {name: _as_type(column, types) for name, column in read.items()}
        data |= {as_python_reads(alias): data[name] for alias, name in aliases.items() if name in data}
        names = LayeredMapping(LayeredMapping(data, name="data"), context, _FUNCTIONS)
        return stateful_eval(code, names, {}, state, spec)

    if any(column.dtype.kind in "biu" for column in read.values()):
        with contextlib.suppress(TypeError, IndexError):
            if not is_categorical(values := with_types(dict.fromkeys("biuf", float))):
                return values
    return with_types({"i": np.int64, "u": np.int64, "f": float})


def _as_type(column: Any, types: Mapping[str, type]) -> Any:
    return column.astype(wanted) if (wanted := types.get(column.dtype.kind)) and column.dtype != wanted else column


def is_categorical(values: object) -> bool:
    kind = getattr(getattr(values, "__formulaic_metadata__", None), "kind", None)
    return kind is Factor.Kind.CATEGORICAL or getattr(getattr(values, "dtype", None), "kind", "f") in "OUST"
