"""From a batch as it was read to the series that can be fitted, and a task for each."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._data.batch import Batch, Column, groups
from jaxlik._data.extras import CLUSTER, WEIGHTS, repeated_rows, with_mean_weight_one
from jaxlik._data.missing import Missing, clean
from jaxlik._data.tables import Grouped
from jaxlik._errors import DataError, ModelError, ShapeError
from jaxlik._objective.combinators import weighted
from jaxlik._objective.objective import Function
from jaxlik._problem.definition import Definition, Starts
from jaxlik._problem.options import Options
from jaxlik._problem.readings import interpret
from jaxlik._solver.task import DEFAULT_TAIL, Task
from jaxlik._status import Status

_MOST_REPEATED_ROWS = 2**24


class Prepared(NamedTuple):
    batch: Batch
    missing: Missing
    status: NDArray  # OK for the series to fit
    nobs: NDArray
    gives_terms: bool
    independent: bool
    cluster: Column | None


def prepare(definition: Definition, grouped: Grouped, sampled: bool) -> Prepared:
    """`definition` is the unweighted one. With `sampled`, any weights are sampling weights."""
    extras = [column for column in grouped.batch.columns if column.name in (WEIGHTS, CLUSTER)]
    likelihood = weighted(definition.likelihood) if grouped.batch.named(WEIGHTS) else definition.likelihood
    batch = interpret(definition.likelihood, grouped.batch.minus(WEIGHTS).minus(CLUSTER))
    independent = definition.has_independent_terms(batch.signature)
    if grouped.tie and not independent:
        raise DataError(
            f"Several rows have {grouped.tie}, so their order is undefined. Remove the repeats, "
            "or add a column that tells them apart to by= or order=."
        )
    if likelihood is not definition.likelihood and not independent:
        _count_terms(definition, definition.likelihood, batch)  # any fault of the function itself comes first
        raise ModelError(
            "Weights need independent terms, but these may depend on other rows or on their order. "
            "If they do not, say Model(independent=True)."
        )
    batch, missing = batch.plus(*extras), grouped.missing
    if missing is None:
        batch, missing = clean(batch, independent, definition.keeps_missing, definition.response)
    if (weights := batch.named(WEIGHTS)) and not sampled and not _has_own_rows(definition, batch, weights):
        batch, likelihood = repeated_rows(batch.minus(WEIGHTS), batch.flat(weights)), definition.likelihood
    cluster, batch = batch.named(CLUSTER), batch.minus(CLUSTER)
    if weights := batch.named(WEIGHTS):
        if np.isnan(weights.values).any():  # its row was kept for the function to handle
            weights = dataclasses.replace(weights, values=np.nan_to_num(weights.values))
        batch = batch.minus(WEIGHTS).plus(weights)
        batch = with_mean_weight_one(batch) if sampled else batch
    aside, fittable = list(grouped.statuses), batch
    if aside:  # they need no trace of their own
        fittable = Batch(batch.columns, np.where(np.isin(np.arange(len(batch)), aside), 0, batch.lengths))
    terms, gives_terms = _count_terms(definition, likelihood, fittable)
    if aside:
        terms[aside] = batch.lengths[aside]
    nobs = np.maximum(terms - missing.gaps, 0)
    if weights and not sampled:
        nobs = batch.sums(batch.flat(weights) * _observed(batch, definition))
    status = np.where(nobs > 0, Status.OK.value, Status.NO_DATA.value)
    if not definition.keeps_missing and missing.incomplete.any():
        status[missing.incomplete & (batch.lengths > 0)] = Status.MISSING_DATA
    for series in grouped.faults:
        status[series] = grouped.statuses.get(series, Status.BAD_START)
    return Prepared(batch, missing, status, nobs, gives_terms, independent, cluster)


def _has_own_rows(definition: Definition, batch: Batch, weights: Column) -> bool:
    """Terms that are only declared independent may read sums over the rows, which a weight would not reach."""
    if definition.likelihood.is_independent(batch.minus(WEIGHTS).minus(CLUSTER).signature):
        return True
    counts = batch.flat(weights)
    return not np.all(counts % 1 == 0) or counts.sum() > _MOST_REPEATED_ROWS


def _observed(batch: Batch, definition: Definition) -> Any:
    """Whether each row has a response, where missing ones are kept."""
    responses = [c for c in batch.columns if c.name in definition.response and definition.keeps_missing]
    flags = [~np.isnan(batch.flat(c)).reshape(batch.lengths.sum(), -1).any(axis=1) for c in responses]
    return np.logical_or.reduce(flags) if flags else True


def _count_terms(definition: Definition, likelihood: Function, batch: Batch) -> tuple[NDArray, bool]:
    """Each series' number of terms, or its rows if the function returns a total. 0 if it is too short."""
    signature, terms, gives_terms = batch.signature, batch.lengths.copy(), True
    traced = likelihood.for_any_length(signature)
    covered = batch.lengths >= (traced.shortest if traced else np.inf)
    if traced:
        definition.check_shapes(traced.program, signature, int(batch.lengths.max(initial=0)))
        if gives_terms := bool(traced.program.outputs[0].shape):
            terms[covered] = likelihood.count_terms(signature, batch.lengths[covered])
    if covered.all():
        return terms, gives_terms
    works = traced is not None
    for rows, members in groups(np.where(covered, 0, batch.lengths))[::-1]:
        try:
            program = likelihood.for_length(signature, rows) if rows else None
        except ModelError as error:
            if not works or isinstance(error, ShapeError):
                raise
            terms[members] = 0  # longer series are fine
        else:
            if program:
                definition.check_shapes(program, signature, rows)
                works, gives_terms = True, bool(program.outputs[0].shape)
                terms[members] = program.outputs[0].shape[0] if gives_terms else rows
    return terms, gives_terms


def tasks(definition: Definition, prepared: Prepared, engine: Engine, options: Options) -> Task:
    space, count = definition.space, len(prepared.batch)
    points, nobs, saturated = _for_each(space.start, count), prepared.nobs.astype(float), np.zeros(count)
    reads_data = definition.start or definition.saturated or definition.nobs
    if reads_data and (usable := np.flatnonzero(prepared.status == Status.OK.value)).size:
        nowhere = np.zeros((len(usable), 1))
        if definition.start:
            found = starts_from_data(definition.start, engine, usable)
            points[usable] = np.where(np.isnan(found), space.start, found)
        if definition.saturated:
            saturated[usable] = engine.totals(usable, nowhere, definition.saturated)
        if definition.nobs:
            nobs[usable] = engine.totals(usable, nowhere, definition.nobs)
    for values in (options.start, options.fixed):
        if values is not None:
            np.copyto(points, values, where=~np.isnan(values))
    held = _for_each(space.pinned, count)
    if options.fixed is not None:
        held |= ~np.isnan(options.fixed)
    k = space.degrees_of_freedom(held) + float(definition.concentrated)
    budget, tail = np.full(count, float(options.budget)), np.full(count, DEFAULT_TAIL)
    return Task(points, held, np.zeros_like(held), budget, tail, k, nobs, saturated)


def _for_each(values: NDArray, count: int) -> NDArray:
    """With each element's values together, as kernels read them."""
    return values.repeat(count).reshape(len(values), count).T


def starts_from_data(starts: Starts, engine: Engine, series: NDArray) -> NDArray:
    try:
        return engine.outputs(series, starts.traced)
    except ModelError:  # nothing differentiates it, so it may as well be written with NumPy
        with np.errstate(all="ignore"):
            return np.array([starts.on_host(*engine.batch.arguments(one)) for one in series])
