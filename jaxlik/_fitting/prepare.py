"""From a batch as it was read to the series that can be fitted, and a task for each."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch, Column, groups
from jaxlik._data.extras import CLUSTER, WEIGHTS, repeated_rows, with_mean_weight_one
from jaxlik._data.missing import Missing, clean
from jaxlik._data.tables import Grouped
from jaxlik._engine.engine import Engine
from jaxlik._errors import DataError, ModelError, ShapeError
from jaxlik._fitting.definition import Definition, start_point
from jaxlik._fitting.options import Options
from jaxlik._fitting.readings import interpret
from jaxlik._solver.task import DEFAULT_TAIL, Task
from jaxlik._status import Status
from jaxlik._trace.derived import weighted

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
        _count_terms(definition, batch)  # any fault of the function itself comes first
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
    fittable = Batch(batch.columns, batch.lengths.copy())  # a series that was set aside needs no trace of its own
    fittable.lengths[list(grouped.statuses)] = 0
    terms, gives_terms = _count_terms(dataclasses.replace(definition, likelihood=likelihood), fittable)
    terms[list(grouped.statuses)] = batch.lengths[list(grouped.statuses)]
    nobs = np.maximum(terms - missing.gaps, 0)
    if weights and not sampled:
        nobs = batch.sums(batch.flat(weights) * _observed(batch, definition))
    status = np.where(nobs > 0, Status.OK, Status.NO_DATA)
    if not definition.keeps_missing:
        status[missing.incomplete & (batch.lengths > 0)] = Status.MISSING_DATA
    status[list(grouped.faults)] = [grouped.statuses.get(series, Status.BAD_START) for series in grouped.faults]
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


def _count_terms(definition: Definition, batch: Batch) -> tuple[NDArray, bool]:
    """Each series' number of terms, or its rows if the function returns a total. 0 if it is too short."""
    signature, terms, gives_terms = batch.signature, batch.lengths.copy(), True
    traced = definition.likelihood.for_any_length(signature)
    covered = batch.lengths >= (traced.shortest if traced else np.inf)
    if traced:
        definition.check_shapes(traced.program, signature, int(batch.lengths.max(initial=0)))
        if gives_terms := bool(traced.program.outputs[0].shape):
            terms[covered] = definition.likelihood.count_terms(signature, batch.lengths[covered])
    works = traced is not None
    for rows, members in groups(np.where(covered, 0, batch.lengths))[::-1]:
        try:
            program = definition.likelihood.for_length(signature, rows) if rows else None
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
    points, nobs, saturated = np.tile(space.start[:, None], count).T, prepared.nobs.astype(float), np.zeros(count)
    if (usable := np.flatnonzero(prepared.status == Status.OK.value)).size:
        nowhere = np.zeros((len(usable), 1))
        if definition.start:
            points[usable] = _starts_from_data(definition, engine, usable)
        if definition.saturated:
            saturated[usable] = engine.totals(usable, nowhere, definition.saturated)
        if definition.nobs:
            nobs[usable] = engine.totals(usable, nowhere, definition.nobs)
    for values in (options.start, options.fixed):
        if values is not None:
            np.copyto(points, values, where=~np.isnan(values))
    held = space.pinned[None] if options.fixed is None else space.pinned | ~np.isnan(options.fixed)
    k = space.degrees_of_freedom(held) + float(definition.concentrated)
    # What all series share is stored once.
    held, void = (np.broadcast_to(mask, points.shape) for mask in (held, False))
    budget, tail, k = (np.broadcast_to(value, count) for value in (float(options.budget), DEFAULT_TAIL, k))
    return Task(points, held, void, budget, tail, k, nobs, saturated)


def _starts_from_data(definition: Definition, engine: Engine, series: NDArray) -> NDArray:
    assert definition.start and definition.start_function
    try:
        return engine.outputs(series, definition.start_function)
    except ModelError:  # nothing differentiates it, so it may as well be written with NumPy
        with np.errstate(all="ignore"):
            values = (definition.start(*engine.batch.arguments(one)) for one in series)
            return np.array([start_point(value, definition.space, np) for value in values])
