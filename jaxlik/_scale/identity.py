"""Hashes by which a checkpoint knows its function, its data and its options."""

import hashlib
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxlik._objective.objective import Function, Signature
from jaxlik._problem.fitting import Setup
from jaxlik._results import files

_RULES = ("custom_jvp_call", "custom_vjp_call")
PARTS = {"function": "another function", "data": "other data", "options": "other options or start values"}


def of(setups: Iterable[Setup]) -> dict[str, str]:
    hashes = {part: hashlib.sha256() for part in PARTS}
    for setup in setups:
        for part, values in zip(PARTS, (_function(setup), _data(setup), _options(setup)), strict=True):
            for value in values:
                is_array = isinstance(value, np.ndarray)
                hashes[part].update(repr(value.shape if is_array else value).encode())
                hashes[part].update(value.ravel() if is_array else b"")
    return {part: found.hexdigest() for part, found in hashes.items()}


def _function(setup: Setup) -> list[Any]:
    """The compiled text holds whatever the function closes over, and no names of its variables."""
    definition, batch = setup.definition, setup.prepared.batch
    space, usable = definition.space, batch.lengths[setup.prepared.status == 0]
    function, signature = definition.likelihood, batch.signature
    traced = function.for_any_length(signature)
    lengths = {int(usable.max(initial=traced.shortest))} if traced else set(usable.tolist())
    texts = [_hash_of(function, signature, rows) for rows in sorted(lengths)]
    report = function.remember((_function, "report"), lambda: _lowered(space.reported, space.start))
    relabel = getattr(definition.relabel, "__qualname__", None)
    return [texts, report, space.reported_shapes, space.lower, space.upper, relabel]


def _hash_of(function: Function, signature: Signature, rows: int) -> str:
    def call(x: Any, *data: Any) -> Any:
        return function.call(x, *(a.static[0] if a.static else d for a, d in zip(signature, data, strict=True)))

    def with_gradient(x: Any, *data: Any) -> Any:
        return call(x, *data), (jax.jacrev if "custom_vjp_call" in rules else jax.jacfwd)(call)(x, *data)

    # The user's own rules of differentiation show only in a derivative.
    steps = function.program(signature, rows).walk()
    rules = {step.name for step in steps if step.name in _RULES and not step.params.get("from_jax")}
    specs = np.zeros(function.size), *(argument.spec(rows) for argument in signature)
    return function.remember((_hash_of, signature, rows), lambda: _lowered(with_gradient if rules else call, *specs))


def _lowered(function: Any, *arguments: Any) -> str:
    text = jax.jit(lambda *a: function(*a)).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()
    return hashlib.sha256(text.encode()).hexdigest()


def _data(setup: Setup) -> list[Any]:
    grouped = setup.bound.grouped
    values = [part for c in grouped.batch.columns for part in (c.name, np.asarray(c.values), c.starts)]
    keys = grouped.labels.keys
    about = [np.asarray(field).view(np.int64) for field in setup.bound.about or () if isinstance(field, np.ndarray)]
    return [*values, grouped.batch.lengths, files.encoded(keys.tolist()) if keys.dtype == object else keys, *about]


def _options(setup: Setup) -> list[Any]:
    import cloudpickle

    definition, options, task = setup.definition, setup.options, setup.task()
    further = setup.computed_variants()
    # Computed values may differ in their last bits on another machine.
    with np.errstate(over="ignore"):
        computed = [values.astype(np.float32) for values in (task.start, task.nobs, task.saturated, *further)]
    optimizer = options.optimizer and cloudpickle.dumps(options.optimizer)
    search = [definition.starts, definition.retries, *definition.variants, *definition.hold_first]
    search += [np.append(*pair) for pair in definition.rivals]
    given = [options.start, options.fixed, options.starts, options.seed, optimizer, options.max_iterations]
    given += [options.backend, options.cov, options.sampled, options.series]
    errors = ["with degrees of freedom", options.lags] if setup.uncertainty.has_df else []
    return [*computed, task.k, *given, *search, setup.prepared.independent, *errors]
