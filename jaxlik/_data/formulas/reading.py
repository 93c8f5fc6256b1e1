"""From a table and formulas to a batch: by groups, or many responses over one design."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from formulaic import SimpleFormula
from formulaic.parser.types import Factor
from numpy.typing import NDArray

from jaxlik._data.alignment import check_aligned
from jaxlik._data.batch import Batch
from jaxlik._data.categories import Coder, as_pandas, coded, holds_numbers
from jaxlik._data.dataset import Check, Dataset, Labels
from jaxlik._data.extras import CLUSTER
from jaxlik._data.formulas.design import (
    Design,
    Expressions,
    Materializer,
    context_of,
    factors_of,
    parse,
    with_intercept,
)
from jaxlik._data.formulas.other_rows import SeriesRows, confine
from jaxlik._data.formulas.variables import Variables
from jaxlik._data.numbers import Shared, is_frame, is_nested, numbers, shared
from jaxlik._data.read import Request
from jaxlik._data.tables import Table, is_table
from jaxlik._errors import DataError, ModelError
from jaxlik._trace.snapshot import Watched

_ROW = "row="
_UNREPEATABLE = (
    "{} reads other rows of its series, so it has no value for new rows. To predict, add it to the table as a column "
    "of its own, and fit that."
)


class Formulas(Watched):
    """A model's formulas, which turn a table into a response `y`, further columns, and design matrices.

    Args:
        formula: The main one, such as `"y ~ x + C(g)"`. Its matrix is the argument `X`.
        others: Formulas without a response, by the names of their matrices.
        sources: Further arguments by name, each a column, an expression or an array.
        namespace: The functions and constants that the formulas may use.
        drops_intercept: Whether the main matrix is coded as if it had an intercept, and then goes without it.
    """

    _watched = ("context",)

    def __init__(
        self,
        formula: str,
        others: Mapping[str, str] = {},
        sources: Mapping[str, object] = {},
        namespace: Mapping[str, object] = {},
        drops_intercept: bool = False,
    ) -> None:
        if not parse(formula)[0]:
            raise ModelError(f"The formula {formula!r} has no response. Write it as 'y ~ x'.")
        for text in (text for text in others.values() if parse(text)[0]):
            raise ModelError(f"{text!r} in formulas= has a response. Write it as '~ x'.")
        self.formula, self.others, self.sources, self._drops_intercept = formula, others, sources, drops_intercept
        self._texts = [formula, *others.values(), *(source for source in sources.values() if isinstance(source, str))]
        self.context = context_of(self._texts, namespace)

    def columns_read(self, available: list[str]) -> list[str]:
        """The columns that the formulas may mention. A lone dot stands for all."""
        text = " ".join(self._texts)
        return [name for name in available if str(name) in text or re.search(r"[~+(\s]\.(?!\w)", text)]

    def read(
        self, request: Request, coder: Coder | None = None, vet: Callable[[Dataset], Dataset] = lambda dataset: dataset
    ) -> tuple[Dataset, dict[str, Design]]:
        """The complete rows, and the design of each matrix. A matrix without columns is left out of the data.

        Args:
            coder: For a response that may hold categories.
            vet: Sees all rows before the matrices are made, and may find faults or make values missing.
        """
        data = [value.value if isinstance(value, Shared) else value for value in request.data]
        if not 1 <= len(data) <= 1 + request.many or not is_table(data[0]):
            raise DataError("A formula needs one table. For many responses, pass them to fit_many after the table.")
        if request.columns:
            raise DataError("A formula names its own columns, so columns= does not apply.")
        check_aligned(request.given() | {f"{role}=": source for role, source in self.sources.items()})
        table = Table(data[0])
        left, formulas = self._parsed(table, [request.by, request.order, request.cluster, *data[1:]], request.weights)
        factors = [factor for terms in formulas.values() for factor in factors_of(terms)]
        series = functools.cache(functools.partial(_rows_of_series, table, request))
        variables, evaluated = Variables(table, factors, self.context), Expressions(table, self.context, series)
        unrepeatable = confine(variables, factors, table.length, series)

        y, keys = _responses(table, left, data[1:], Expressions(table, self.context, series))
        name = left[0].expr if len(left) == 1 else "the response"
        if keys is not None and (not request.many or request.by is not None):
            raise DataError("Several responses need fit_many without by=. To have groups too, make the table long.")
        y, levels = coded(y, name, coder)
        columns = {"y": y} | {role: evaluated(source, role) for role, source in self.sources.items()}
        if keys is not None:
            dataset = _by_responses(table, request, columns, variables, keys, series)
        else:
            dataset = _by_groups(table, request, columns, variables, name)
        left_out = 0 if keys is None else table.length - int(dataset.batch.lengths[0])
        dataset = vet(dataset._replace(response=name, levels=levels))

        # Levels and bases are learned from the rows that remain, or from those that many responses share.
        dataset = dataset.cleaned() if keys is None else dataset
        batch, row = dataset.batch, dataset.batch.column(_ROW)
        if not len(row.values):
            raise DataError("No row is complete, so there is nothing to fit. Look for a column that is all missing.")
        reader, designs, matrices = Materializer(variables, row.values.astype(int)), {}, []
        obstacle = "".join(_UNREPEATABLE.format(term) for term in (unrepeatable + evaluated.unrepeatable)[:1])
        for argument, terms in formulas.items():
            design, matrix = Design.of(terms, reader.fresh(), argument == "X" and self._drops_intercept)
            designs[argument] = dataclasses.replace(
                design, codes={**design.codes, **evaluated.codes}, obstacle=obstacle
            )
            matrices += [dataclasses.replace(row, name=argument, values=matrix)] * bool(matrix.shape[1])
        batch = Batch((*batch.columns[: len(columns)], *matrices, *batch.columns[len(columns) + 1 :]), batch.lengths)
        dataset = dataset._replace(batch=batch)
        if doubtful := [column.name for column in matrices if not _is_finite(column.values)]:
            dataset = dataset.checked(lambda some: [_finite(some[name], designs[name]) for name in doubtful])
        return dataset.cleaned(left_out=left_out), designs

    def _parsed(
        self, table: Table, options: list[Any], weights: object
    ) -> tuple[list[Factor], dict[str, SimpleFormula]]:
        """The responses, and the terms of each matrix. A dot stands for the columns that have no other part."""
        named = [weights, *self.sources.values()]
        for names in options:
            named += names if isinstance(names, list | tuple) else [names]
        free = [name for name in table.names if name not in {n for n in named if isinstance(n, str)}]
        left, terms = parse(self.formula, free)
        free = [name for name in free if name not in [factor.expr for factor in left]]
        others = {name: parse(text, free)[1] for name, text in self.others.items()}
        return left, {"X": with_intercept(terms) if self._drops_intercept else terms} | others


def _rows_of_series(table: Table, request: Request) -> list[NDArray]:
    table.add(f"{_ROW}all", np.arange(table.length, dtype=float))
    batch = table.read({_ROW: f"{_ROW}all"}, request.by, request.order, request.every).batch
    return np.split(np.nan_to_num(batch.flat(batch.columns[0]), nan=-1).astype(int), np.cumsum(batch.lengths))[:-1]


def _responses(
    table: Table, left: list[Factor], given: list[Any], evaluated: Expressions
) -> tuple[Any, NDArray | None]:
    """One response; or several, with the series first, and their keys."""
    if given and is_frame(given[0]):
        table, given = Table(given[0]), [Table(given[0]).names]
    if given and isinstance(given[0], list | tuple) and given[0] and not is_nested(given[0]):
        return [_array(table.column(name, "a response")) for name in given[0]], np.array(given[0], object)
    if len(left) > 1 and not given:
        return [_array(evaluated(f, "a response")) for f in left], np.array(list(map(str, left)), object)
    y = given[0] if given else evaluated(left[0], "the response")
    if not given and np.ndim(y) < 2:
        return y, None
    if np.ndim(y) != 2:
        raise DataError(f"The responses must be columns of the table, or have shape (series, rows), not {np.shape(y)}.")
    return y, np.arange(len(y))


def _array(column: Any) -> NDArray:
    return as_pandas(column, "A response").to_numpy()


def _by_groups(table: Table, request: Request, columns: dict[str, Any], variables: Variables, name: str) -> Dataset:
    if not holds_numbers(columns["y"]):
        numbers(columns["y"], f"The response {name}")  # so that the error has its name
    rows = len(columns["y"])
    columns = columns | {_ROW: np.where(variables.complete(rows), np.arange(rows), np.nan)}
    for role, column in columns.items():
        table.add(f"{role.rstrip('=')}=", column.value if isinstance(column, Shared) else column)
    dataset = request.read_table(table, {role: f"{role.rstrip('=')}=" for role in columns})
    return dataset._replace(batch=_as_floats(dataset.batch), tie="")


def _by_responses(
    table: Table, request: Request, columns: dict[str, Any], variables: Variables, keys: NDArray, series: SeriesRows
) -> Dataset:
    """A row that no series can use is left out first, so that all go on sharing one design."""
    given = {name: value.value if isinstance(value, Shared) else value for name, value in request.extras(table).items()}
    arrays = {role: numbers(getattr(value, "value", value), role).values for role, value in (columns | given).items()}
    rows = arrays["y"].shape[1]
    usable = variables.complete(rows) if rows == table.length else None
    # Two-way clusters have a pair of labels for each row, which all series share.
    pairs = arrays.pop(CLUSTER) if np.shape(arrays.get(CLUSTER, 0)) == (rows, 2) != (len(keys), rows) else None
    for role, values in arrays.items():
        if usable is None or values.shape not in ((rows,), (len(keys), rows)):
            raise DataError(
                f"{role} has shape {values.shape}, but the table has {table.length} rows. Series come first."
            )
        usable &= ~np.isnan(values).reshape(-1, rows).all(axis=0) | (role == "upper")
    assert usable is not None
    arrays[_ROW] = np.arange(rows, dtype=float)
    order: slice | NDArray = slice(None) if usable.all() else usable
    if request.order is not None:
        order = np.array([row for row in series()[0].tolist() if row >= 0 and usable[row]], int)
    kept = {role: values[..., order] for role, values in arrays.items()}
    kept = {role: values if values.ndim == 2 else shared(values) for role, values in kept.items()}
    kept |= {} if pairs is None else {CLUSTER: shared(pairs[order])}
    batch = request.read_arrays({role: kept[role] for role in (*columns, _ROW)}, {n: kept[n] for n in given}).batch
    batch = batch.mapped(lambda column: column if column.along_rows else column.as_rows())
    labels = Labels(keys, ("response",), table.library)
    return Dataset(batch, labels, table_rows=np.arange(rows)[order], table_starts=np.zeros(len(keys), int))


def _as_floats(batch: Batch) -> Batch:
    return batch.mapped(lambda column: dataclasses.replace(column, dtype=np.dtype(float)))


def _is_finite(matrix: NDArray) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.einsum("ij->", matrix)))


def _finite(matrix: NDArray, design: Design) -> Check:
    def describe(row: int) -> str:
        term = np.isfinite(matrix[row]).argmin()
        return f"the term {design.names[term]} is {matrix[row, term]}"

    return ~np.isfinite(matrix).all(axis=1), describe
