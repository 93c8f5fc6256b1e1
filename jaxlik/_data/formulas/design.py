"""Design matrices, and single columns, from the terms of a formula."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Factor, Term
from formulaic.transforms import TRANSFORMS
from numpy.typing import ArrayLike, NDArray

from jaxlik._data.categories import as_pandas
from jaxlik._data.formulas.other_rows import SeriesRows, confine
from jaxlik._data.formulas.safety import refusal
from jaxlik._data.formulas.variables import Variables, as_python_reads, evaluate
from jaxlik._data.numbers import numbers
from jaxlik._data.tables import Table
from jaxlik._errors import DataError, InputError, ModelError, ignoring
from jaxlik._threads import run_pieces

MOST_COLUMNS = 2000
_ROWS_AT_ONCE, _LONGEST_CONSTANT = 1024, 100


def parse(formula: object, available: Sequence[Hashable] = ("x",)) -> tuple[list[Factor], SimpleFormula]:
    """The responses and the terms. A dot stands for the `available` columns."""
    if not isinstance(formula, str):
        raise ModelError(f"A formula must be text, such as 'y ~ x', not {formula!r}.")
    try:
        parsed = _parsed(formula, tuple(map(str, available)))
    except (FormulaicError, SyntaxError) as error:
        raise ModelError(f"The formula {formula!r} cannot be read: {str(error).splitlines()[0]}") from None
    left, right = getattr(parsed, "lhs", SimpleFormula()), getattr(parsed, "rhs", parsed)
    if not isinstance(left, SimpleFormula) or not isinstance(right, SimpleFormula):
        raise ModelError(f"The formula {formula!r} has several parts. Give other parameters theirs in formulas=.")
    return [factor for term in left for factor in term.factors], right


@functools.lru_cache(maxsize=64)
def _parsed(formula: str, available: tuple[str, ...]) -> Formula:
    return Formula(formula, _context={"__formulaic_variables_available__": list(available)})


def with_intercept(terms: SimpleFormula) -> SimpleFormula:
    one = Term([Factor("1", eval_method="literal")])
    return terms if one in terms else SimpleFormula([one, *terms])


def expression(text: str, names: Collection[Hashable]) -> Factor:
    """A column, or Python in terms of columns."""
    return Factor(text, eval_method="lookup" if text in names or text.isidentifier() else "python")


def factors_of(terms: Iterable[Term]) -> list[Factor]:
    return [factor for term in terms for factor in term.factors if factor.eval_method.value != "literal"]


def context_of(texts: Iterable[str], namespace: Mapping[str, object]) -> dict[str, Any]:
    """The caller's functions and constants that formulas mention."""
    names = {name for text in texts for name in re.findall(r"[^\W\d]\w*", as_python_reads(text))} - TRANSFORMS.keys()
    return {name: value for name in names & namespace.keys() if _is_constant(value := namespace[name])}


def _is_constant(value: Any) -> bool:
    """Not a column, which must come from the table so that its rows are dropped and sorted with the others."""
    return not hasattr(value, "__len__") or (not hasattr(value, "to_numpy") and len(value) <= _LONGEST_CONSTANT)


class Materializer(PandasMaterializer):
    """formulaic's materializer, with checks where it would only warn, and without its two copies of the matrix."""

    INTERFACE_EXPLICIT_OVERRIDES = False

    def __init__(self, variables: Variables, rows: NDArray, columns: Mapping[str, Any] | None = None) -> None:
        """The rows must be complete."""
        self.variables, self.rows = variables, rows
        super().__init__(columns or variables.taken(rows), variables.context)

    def fresh(self) -> "Materializer":
        """formulaic records no state for a factor that it has met before, so each formula needs its own reader."""
        return Materializer(self.variables, self.rows, self.data)

    def spelled(self, name: str) -> str:
        """The name, with columns spelled as the table has them."""
        for form, own in self.variables.spellings.items():
            name = (
                name.replace(form, f"`{own}`" if form.startswith("_formulaic_") else own) if form in self.data else name
            )
        return name

    def _evaluate(self, expr: str, metadata: object, spec: ModelSpec) -> tuple[Any, set[Any]]:
        return evaluate(
            self.variables.codes.get(expr, expr), self.data, self.context, spec.transform_state, spec
        ), set()

    def _init(self) -> None:
        pass

    @property
    def nrows(self) -> int:
        return len(self.rows)

    def values(self, factor: Factor) -> Any:
        """The values of one factor, such as the response."""
        spec = ModelSpec(formula=[], na_action="ignore")
        return self.guarded(lambda: PandasMaterializer._evaluate_factor(self, factor, spec, set())).values.__wrapped__

    def guarded[Found](self, work: Callable[[], Found]) -> Found:
        try:
            with np.errstate(all="ignore"), ignoring(DeprecationWarning):
                return work()
        except DataError:
            raise
        except (FormulaicError, TypeError, ValueError) as error:
            raise DataError(f"The formula fails on this table. {error}") from error

    def _evaluate_factor(self, factor: Factor, spec: ModelSpec, drop_rows: set[int]) -> Any:
        found = super()._evaluate_factor(factor, spec, drop_rows)
        values = found.values.__wrapped__
        if found.metadata.kind is Factor.Kind.CATEGORICAL:
            _check_levels(factor, pd.Series(values), self.rows)
        elif getattr(getattr(values, "dtype", None), "kind", "f") in "mMc":
            raise DataError(f"{factor} holds dates, durations or complex numbers. Convert it to numbers, such as days.")
        return found

    def _encode_evaled_factor(
        self, factor: Any, spec: ModelSpec, drop_rows: Sequence[int], reduced_rank: bool = False
    ) -> Any:
        with ignoring(DataMismatchWarning):
            encoded = super()._encode_evaled_factor(factor, spec, drop_rows, reduced_rank)
        if levels := spec.encoder_state.get(factor.expr, (None, {}))[1].get("categories"):
            values = pd.Series(factor.values.__wrapped__)
            for position in np.flatnonzero(~values.isin(levels))[:1]:
                raise DataError(
                    f"In row {self.rows[position]}, counted from 0, {factor.expr} is {values.tolist()[position]!r}. "
                    f"The model knows only the levels {levels[:20]}."
                )
        return encoded

    def _get_columns_for_term(self, factors: list[dict[str, Any]], spec: ModelSpec, scale: float = 1) -> dict[str, Any]:
        if len(factors) == 1 and scale == 1:
            return factors[0]
        _check_width(math.prod(map(len, factors)))
        factors = [{name: np.asarray(column, float) for name, column in factor.items()} for factor in factors]
        return super()._get_columns_for_term(factors, spec, scale)

    def _combine_columns(self, cols: Sequence[tuple[str, Any]], spec: ModelSpec, drop_rows: Sequence[int]) -> Any:
        return list(cols)


def _check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise DataError(f"The formula makes {columns} columns, and the limit is {MOST_COLUMNS}. Fit groups with by=.")


def _check_levels(factor: Factor, values: pd.Series, rows: NDArray) -> None:
    levels = pd.Series(np.asarray(values.unique(), object))
    if factor.eval_method.value == "lookup" and values.dtype == object and len(levels) > 10:
        numeric = levels.astype(str).str.fullmatch(r"\s*[-+]?\d[\d.,]*([eE][-+]?\d+)?\s*")
        fractions = levels[numeric].astype(str).str.contains(r"[.,]").any()
        if numeric.mean() > 0.5 and (fractions or not numeric.all() or 2 * len(levels) > len(rows)):
            example = levels[~numeric if not numeric.all() else numeric].iloc[0]
            raise DataError(
                f"{factor} holds numbers as text, with {example!r} among them. Convert it to numbers, "
                f"or write C({factor}) if they are categories."
            )
    if len(levels) > MOST_COLUMNS:
        raise DataError(f"{factor} has {len(levels)} levels, and the limit is {MOST_COLUMNS}. Fit groups with by=.")


class Expressions:
    """Evaluates the expressions that stand for one column each, such as the response and the offset."""

    def __init__(self, table: Table, context: Mapping[str, object], series: SeriesRows | None = None) -> None:
        """Without `series`, each is known to read its own row alone."""
        self._table, self._context, self._series = table, context, series
        self.codes, self.unrepeatable = dict[str, str](), list[str]()

    def __call__(self, source: Any, role: str) -> Any:
        """A column from its name, from an expression, or as it was given. Incomplete rows stay missing."""
        table = self._table
        if not isinstance(source, str) and not hasattr(source, "expr"):
            return source
        factor = expression(source, table.names) if isinstance(source, str) else source
        if factor.eval_method.value == "lookup":
            return table.column(factor.expr, role)
        variables = Variables(table, [factor], self._context)
        if self._series:
            self.unrepeatable += confine(variables, [factor], table.length, self._series)
            self.codes |= variables.codes
        rows = np.flatnonzero(variables.complete(table.length))
        values = as_pandas(Materializer(variables, rows).values(factor), factor.expr)
        for position in np.flatnonzero(values.isna())[:1]:
            raise DataError(f"In row {rows[position]}, counted from 0, {factor.expr} is not a number.")
        return values.set_axis(rows).reindex(range(table.length))


@dataclasses.dataclass(frozen=True)
class Design:
    """A formula's columns, with the levels and the spline bases of the table that was fitted."""

    spec: ModelSpec
    names: tuple[str, ...]
    constant: tuple[int, ...]  # the columns of a term that add up to 1
    context: Mapping[str, object]
    codes: Mapping[str, str]  # as in `Variables`
    obstacle: str = ""  # why it has no value for new rows
    trusted: bool = True  # false if it came from a file

    @staticmethod
    def of(terms: SimpleFormula, reader: Materializer, drop_intercept: bool) -> tuple["Design", NDArray]:
        found = reader.guarded(lambda: reader.get_model_matrix(terms, na_action="ignore", output="numpy"))
        names = tuple(reader.spelled(name) for name, _ in found)[drop_intercept:]
        _check_width(len(names))
        matrix, constant = _matrix(found[drop_intercept:], reader.nrows), ()
        for columns in () if drop_intercept else found.model_spec.term_indices.values():
            if not constant and np.allclose(matrix[:: 1 + len(matrix) // 1000, columns].sum(axis=1), 1, 0, 1e-9):
                constant = tuple(columns)
        return Design(found.model_spec, names, constant, reader.context, reader.variables.codes), matrix

    @property
    def factors(self) -> list[Factor]:
        return factors_of(self.spec.formula)

    def matrix(self, table: Table) -> NDArray:
        """The columns for the rows of a new table. An incomplete row is NaN throughout."""
        self._check_usable([factor.expr for factor in self.factors if factor.eval_method.value == "python"])
        variables = Variables(table, self.factors, self.context)
        matrix = np.full((table.length, len(self.names)), np.nan)
        variables.codes.update(self.codes)
        if len(rows := np.flatnonzero(variables.complete(table.length))):
            matrix[rows] = self._complete_matrix(Materializer(variables, rows))
        return matrix

    def column(self, table: Table, source: str, role: str) -> NDArray:
        """One of the `sources` of its `Formulas`, for the rows of a new table."""
        self._check_usable([source] * (source not in table.names and not source.isidentifier()))
        return numbers(Expressions(table, self.context)(self.codes.get(source, source), role), source).values

    def _complete_matrix(self, reader: Materializer) -> NDArray:
        found = reader.guarded(lambda: reader.get_model_matrix(self.spec))
        names, extra = tuple(reader.spelled(name) for name, _ in found), len(found) - len(self.names)
        if extra not in (0, 1) or names[extra:] != self.names:
            raise DataError(
                f"On this table the formula gives the columns {list(names)[:20]}, not {list(self.names)[:20]}."
            )
        return _matrix(found[extra:], reader.nrows)

    @property
    def term_columns(self) -> dict[Term, list[int]]:
        """The columns of each of formulaic's terms."""
        extra = len(self.spec.column_names) - len(self.names)  # an intercept for which cuts stand in
        return {term: [i - extra for i in places if i >= extra] for term, places in self.spec.term_indices.items()}

    def subset(self, names: Collection[str]) -> tuple["Design", list[int]]:
        """The design with only these terms and any intercept, and the columns that remain."""
        kept = {term: places for term, places in self.term_columns.items() if str(term) in ("1", *names)}
        columns = [i for places in kept.values() for i in places]
        constant = tuple(map(columns.index, self.constant))
        names = tuple(self.names[i] for i in columns)
        return dataclasses.replace(self, spec=self.spec.subset(list(kept)), names=names, constant=constant), columns

    def saved(self) -> dict[str, object]:
        """What a `Description` keeps of it in a file."""
        used, states = {factor.expr for factor in self.factors}, self.spec.encoder_state.items()
        mentioned = context_of(
            [factor.expr for factor in self.factors if factor.eval_method.value == "python"], self.context
        )
        return {
            "terms": [
                [(factor.expr, factor.eval_method.value) for factor in term.factors] for term in self.spec.formula
            ],
            "kinds": {name: (kind.value, state.get("categories")) for name, (kind, state) in states if name in used},
            "transforms": self.spec.transform_state,
            "codes": dict(self.codes),
            "obstacle": self.obstacle,
            "names": self.names,
            "constant": self.constant,
            "context": {name: value for name, value in mentioned.items() if _is_plain(value)},
        }

    @staticmethod
    def loaded(saved: Mapping[str, Any], context: Mapping[str, object]) -> "Design":
        """The design that was saved. Nothing is evaluated here."""
        terms = [Term([Factor(text, eval_method=method) for text, method in term]) for term in saved["terms"]]
        kinds = {
            name: (Factor.Kind(kind), {} if levels is None else {"categories": levels})
            for name, (kind, levels) in saved["kinds"].items()
        }
        spec = ModelSpec(
            formula=SimpleFormula(terms, _ordering="none"),
            na_action="ignore",
            output="numpy",
            transform_state=saved["transforms"],
            encoder_state=kinds,
        )
        constants = {name: value for name, value in saved["context"].items() if name not in TRANSFORMS}
        learned = constants | dict(context), saved["codes"], saved["obstacle"]
        return Design(spec, saved["names"], saved["constant"], *learned, trusted=False)

    def _check_usable(self, texts: Iterable[str]) -> None:
        if self.obstacle:
            raise InputError(self.obstacle)
        own = [name for name, value in self.context.items() if callable(value)]
        for code in () if self.trusted else (self.codes.get(text, text) for text in texts):
            if part := refusal(code, own):
                raise ModelError(
                    f"The saved formula has {part!r}, which is not run from a file. If it calls a function of "
                    "yours, pass that to jl.load in context=."
                )


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | np.number) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    )


def _matrix(named: Sequence[tuple[str, ArrayLike]], rows: int) -> NDArray:
    columns, matrix = [np.asarray(column) for _, column in named], np.empty((rows, len(named)))
    for (name, _), column in zip(named, columns, strict=True):
        if column.shape != (rows,) or column.dtype.kind not in "biuf":
            raise DataError(f"The term {name} gives {column.dtype} of shape {column.shape}, not a number for each row.")

    def fill(start: int, _: object) -> None:  # a block at a time, to stay in the cache
        block = slice(start, start + _ROWS_AT_ONCE)
        matrix[block] = np.array([column[block] for column in columns], float).T

    if rows > _ROWS_AT_ONCE and columns:
        run_pieces(fill, range(0, rows, _ROWS_AT_ONCE))
    elif columns:
        fill(0, None)
    matrix.flags.writeable = False
    return matrix
