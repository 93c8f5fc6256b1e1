"""Hashes by which a checkpoint knows its function, its data and its options."""

import hashlib
from collections.abc import Iterable

import numpy as np

from jaxlik._objective.objective import digest_of
from jaxlik._problem.problem import Problem
from jaxlik._results import files

PARTS = {"function": "another function", "data": "other data", "options": "other options or start values"}


def of(problems: Iterable[Problem]) -> dict[str, str]:
    hashes = {part: hashlib.sha256() for part in PARTS}
    for problem in problems:
        for part, values in zip(PARTS, (_function(problem), _data(problem), _options(problem)), strict=True):
            for value in values:
                hashes[part].update(repr(value.shape if isinstance(value, np.ndarray) else value).encode())
                hashes[part].update(value.ravel() if isinstance(value, np.ndarray) else b"")
    return {part: found.hexdigest() for part, found in hashes.items()}


def _function(problem: Problem) -> list[object]:
    objective, space, signature = problem.objective, problem.definition.space, problem.batch.signature
    usable, traced = problem.batch.lengths[problem.usable], objective.for_any_length(signature)
    lengths = {int(usable.max(initial=traced.shortest))} if traced else set(usable.tolist())
    digests = [objective.digest(signature, rows) for rows in sorted(lengths)]
    report = objective.remember("report", lambda: digest_of(space.reported, space.start))
    relabel = getattr(problem.definition.strategy.relabel, "__qualname__", None)
    return [digests, report, space.reported_shapes, space.lower, space.upper, relabel]


def _data(problem: Problem) -> list[object]:
    batch, keys = problem.dataset.batch, problem.dataset.labels.keys
    values = [part for c in batch.columns for part in (c.name, np.asarray(c.values), c.starts)]
    fields = [field for field in vars(problem.description).values() if isinstance(field, np.ndarray)]
    described = [field.view(np.int64) if field.dtype.kind in "mM" else field for field in fields]
    return [*values, batch.lengths, files.encoded(keys.tolist()) if keys.dtype == object else keys, *described]


def _options(problem: Problem) -> list[object]:
    import cloudpickle

    strategy, options, task = problem.definition.strategy, problem.options, problem.task()
    # Computed values may differ in their last bits on another machine.
    with np.errstate(over="ignore"):
        computed = [v.astype(np.float32) for v in (task.start, task.nobs, task.saturated, *problem.guessed_variants())]
    optimizer = options.optimizer and cloudpickle.dumps(options.optimizer)
    search = [strategy.starts, strategy.retries, *strategy.variants, *strategy.trials]
    search += [np.append(*pair) for pair in strategy.rivals]
    given = [options.start, options.fixed, options.starts, options.seed, optimizer, options.max_iterations]
    given += [options.backend, options.cov, options.sampled, options.series]
    errors = ["with degrees of freedom", options.lags] if problem.uncertainty.has_df else []
    return [*computed, task.k, *given, *search, problem.independent, *errors]
