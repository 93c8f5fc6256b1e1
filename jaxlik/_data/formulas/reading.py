"""From a table and formulas to a batch: by groups, or many responses over one design."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.alignment import check_aligned
from jaxlik._data.batch import Batch
from jaxlik._data.categories import as_pandas, holds_numbers
from jaxlik._data.extras import CLUSTER
from jaxlik._data.formulas.design import Design, Reader, expression, factors_of, parse, with_intercept
from jaxlik._data.formulas.other_rows import SeriesRows, confine
from jaxlik._data.formulas.variables import Variables
from jaxlik._data.missing import clean
from jaxlik._data.numbers import Shared, is_frame, is_nested, numbers, shared
from jaxlik._data.read import Request
from jaxlik._data.tables import Grouped, Labels, Table, is_table
from jaxlik._errors import DataError
from jaxlik.families import Family
from jaxlik.models import response
from jaxlik.models.observation import Check, Observation

_ROW = "row="


class Found(NamedTuple):
    grouped: Grouped
    designs: dict[str, Design]
    response: str
    levels: tuple[Any, ...]
    sources: Mapping[str, Any]  # the model's, with what their code has learned from the table
    unrepeatable: list[str]  # the terms that cannot be computed for new rows
    observation: Observation


class Expressions:
    """Evaluates those that stand for one column each, such as the response and the offset."""

    def __init__(self, table: Table, context: Mapping[str, Any], series: SeriesRows | None = None) -> None:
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
        values = as_pandas(Reader(variables, rows).values(factor), factor.expr)
        for position in np.flatnonzero(values.isna())[:1]:
            raise DataError(f"In row {rows[position]}, counted from 0, {factor.expr} is not a number.")
        return values.set_axis(rows).reindex(range(table.length))


def _rows_of_series(table: Table, request: Request) -> list[NDArray]:
    table.add(f"{_ROW}all", np.arange(table.length, dtype=float))
    batch = table.read({_ROW: f"{_ROW}all"}, request.by, request.order, request.every).batch
    return np.split(np.nan_to_num(batch.flat(batch.columns[0]), nan=-1).astype(int), np.cumsum(batch.lengths))[:-1]


def read(model: Any, request: Request, observation: Observation, family_of: Callable[[Any], Family]) -> Found:
    data = [value.value if isinstance(value, Shared) else value for value in request.data]
    if not 1 <= len(data) <= 1 + request.many or not is_table(data[0]):
        raise DataError("A formula needs one table. For many responses, pass them to fit_many after the table.")
    if request.columns:
        raise DataError("A formula names its own columns, so columns= does not apply.")
    check_aligned(request.given() | {f"{role}=": source for role, source in model.sources.items()})
    table, named = Table(data[0]), [request.weights, *model.sources.values()]
    for names in (request.by, request.order, request.cluster, *data[1:]):
        named += names if isinstance(names, list | tuple) else [names]
    others = [name for name in table.names if name not in {n for n in named if isinstance(n, str)}]
    left, terms = parse(model.formula, others)
    others = [name for name in others if name not in [factor.expr for factor in left]]
    formulas = {"X": with_intercept(terms) if model.has_cuts else terms}
    formulas |= {f"X_{name}": parse(text, others)[1] for name, text in model.formulas.items()}
    formulas = {
        name: formulas[name] for name in ["X", *(f"X_{n}" for n in family_of((0, 1)).names)] if name in formulas
    }
    factors = [factor for terms in formulas.values() for factor in factors_of(terms)]
    series = functools.cache(functools.partial(_rows_of_series, table, request))
    variables, evaluated = Variables(table, factors, model.context), Expressions(table, model.context, series)
    unrepeatable = confine(variables, factors, table.length, series)

    y, keys = _responses(table, left, data[1:], Expressions(table, model.context, series))
    name = left[0].expr if len(left) == 1 else "the response"
    if keys is not None and (not request.many or request.by is not None):
        raise DataError("Several responses need fit_many without by=. To have groups too, make the table long.")
    y, levels = response.coded(model.family, y, name)
    columns = {"y": y} | {role: evaluated(model.sources[role], role) for role in observation.roles}
    family = family_of(levels)
    if keys is None and not holds_numbers(y):
        numbers(y, f"The response {name}")  # so that the error has its name
    if keys is None:
        grouped = _by_groups(table, request, columns, variables)
    else:
        grouped = _by_responses(table, request, columns, variables, keys, series)

    batch, row = response.below_threshold_missing(family, observation, grouped.batch), grouped.batch.named(_ROW)
    assert row
    batch, missing = clean(batch, True, False, ()) if keys is None else (batch, None)
    row = batch.named(_ROW)
    assert row
    if not len(row.values):
        raise DataError("No row is complete, so there is nothing to fit. Look for a column that is all missing.")
    reader, designs, matrices = Reader(variables, row.values.astype(int)), {}, []
    for argument, terms in formulas.items():
        designs[argument], matrix = Design.of(terms, reader.fresh(), argument == "X" and model.has_cuts)
        matrices += [dataclasses.replace(row, name=argument, values=matrix, dtype=matrix.dtype)] * bool(matrix.shape[1])
    count, doubtful = len(columns), [column.name for column in matrices if not _is_finite(column.values)]
    batch = Batch((*batch.columns[:count], *matrices, *batch.columns[count + 1 :]), batch.lengths)
    observation, fractional = response.with_fractions(family, observation, batch, request.robust)
    faults = response.faults(
        family,
        observation,
        batch,
        name,
        lambda series, rows: request.first_row + row.values[row.starts[series] + rows],
        lambda some: [_finite(some, argument, designs[argument]) for argument in doubtful],
    )
    if missing is None:
        batch, missing = clean(batch, True, False, ())
        missing = dataclasses.replace(missing, dropped=missing.dropped + table.length - reader.nrows)
    grouped = grouped._replace(batch=batch, missing=missing, faults=faults, fractional=fractional)
    sources = {role: evaluated.codes.get(s, s) if isinstance(s, str) else s for role, s in model.sources.items()}
    return Found(grouped, designs, name, levels, sources, unrepeatable + evaluated.unrepeatable, observation)


def _responses(table: Table, left: list[Any], given: list[Any], evaluated: Expressions) -> tuple[Any, Any]:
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


def _by_groups(table: Table, request: Request, columns: dict[str, Any], variables: Variables) -> Grouped:
    rows = len(columns["y"])
    columns = columns | {_ROW: np.where(variables.complete(rows), np.arange(rows), np.nan)}
    for role, column in columns.items():
        table.add(f"{role.rstrip('=')}=", column.value if isinstance(column, Shared) else column)
    grouped = request.read_table(table, {role: f"{role.rstrip('=')}=" for role in columns})
    return grouped._replace(batch=_as_floats(grouped.batch), tie="")


def _by_responses(
    table: Table, request: Request, columns: dict[str, Any], variables: Variables, keys: NDArray, series: SeriesRows
) -> Grouped:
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
    order: Any = slice(None) if usable.all() else usable
    if request.order is not None:
        order = np.array([row for row in series()[0].tolist() if row >= 0 and usable[row]], int)
    kept = {role: values[..., order] for role, values in arrays.items()}
    kept = {role: values if values.ndim == 2 else shared(values) for role, values in kept.items()}
    kept |= {} if pairs is None else {CLUSTER: shared(pairs[order])}
    batch = request.read_arrays({role: kept[role] for role in (*columns, _ROW)}, {n: kept[n] for n in given}).batch
    batch = batch.mapped(lambda column: column if column.along_rows else column.as_rows())
    return Grouped(batch, Labels(keys, ("response",), table.library))


def _as_floats(batch: Batch) -> Batch:
    return batch.mapped(lambda column: dataclasses.replace(column, dtype=np.dtype(float)))


def _is_finite(matrix: NDArray) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.einsum("ij->", matrix)))


def _finite(batch: Batch, argument: str, design: Design) -> Check:
    column = batch.named(argument)
    assert column
    matrix = batch.flat(column)

    def describe(row: Mapping[str, Any]) -> str:
        term = np.isfinite(matrix[row["position"]]).argmin()
        return f"the term {design.names[term]} is {matrix[row['position'], term]}"

    return ~np.isfinite(matrix).all(axis=1), describe
