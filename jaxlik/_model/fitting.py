"""One call of `fit` or `fit_many`, from its data to the record of its results."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxlik._data.extras import WEIGHTS
from jaxlik._data.tables import Grouped
from jaxlik._engine.engine import Engine
from jaxlik._engine.members import joined, take
from jaxlik._errors import ModelError, check_count
from jaxlik._inference.covariance import METHODS, Uncertainty, with_uncertainty
from jaxlik._model.definition import Definition, Options
from jaxlik._model.maxima import maxima
from jaxlik._model.prepare import Prepared, prepare, tasks
from jaxlik._results.live import LiveRecord
from jaxlik._solver.task import DEFAULT_ITERATIONS
from jaxlik._status import LAST_WITH_CRITERIA, Status
from jaxlik._verdict.findings import Findings

_OPTAX_ITERATIONS = 20_000
_FEWEST_SERIES_FOR_GPU = 512


def fit_batch(definition: Definition, grouped: Grouped, options: Options, many: bool, about: Any) -> LiveRecord:
    if options.backend not in ("auto", "kernel", "xla", "host"):
        raise ModelError(f"backend={options.backend!r} must be 'auto', 'kernel', 'xla' or 'host'.")
    optimizer = _optimizer(options.optimizer)
    budget = options.max_iterations
    default = DEFAULT_ITERATIONS if optimizer is None else _OPTAX_ITERATIONS
    budget = default if budget is None else check_count(budget, "max_iterations", 0)
    starts = check_count(definition.starts if options.starts is None else options.starts, "starts", 1)
    check_count(options.seed, "seed", 0)
    device = _device(options.device, len(grouped.batch) * starts)

    prepared, space = prepare(definition, grouped, options.sampled), definition.space
    uncertainty = _uncertainty(options, prepared)
    definition = definition.weighted() if prepared.batch.named(WEIGHTS) else definition
    engine = Engine(definition.likelihood, space, prepared.batch.on(device), options.backend, device, optimizer)
    keys = grouped.labels.keys if many else None
    task = tasks(definition, prepared, engine, options.start, options.fixed, keys, budget)
    usable, unusable = np.flatnonzero(prepared.status == Status.OK), np.flatnonzero(prepared.status != Status.OK)
    findings = Findings.unfitted(space, take(task, unusable), prepared.status[unusable])
    if len(usable):
        found = maxima(definition, engine, usable, take(task, usable), options)
        findings = joined([(usable, found), (unusable, findings)]) if len(unusable) else found
    with_uncertainty(engine, findings, uncertainty, findings.outcome.status <= LAST_WITH_CRITERIA)
    if len(usable) and engine.has_rounded_constants():
        findings = findings.with_rounded_constants()
    return LiveRecord(
        dataclasses.replace(engine, batch=prepared.batch, device=None, optimizer=None),
        findings,
        task,
        prepared.missing,
        grouped.labels,
        definition.response,
        prepared.gives_terms,
        prepared.independent,
        definition.simulate,
        prepared.batch.fingerprint(),
        uncertainty,
        grouped.faults,
        about,
    )


def _uncertainty(options: Options, prepared: Prepared) -> Uncertainty:
    if options.cov is not None and options.cov not in METHODS:
        raise ModelError(f"cov={options.cov!r} must be 'observed', 'opg' or 'sandwich'.")
    robust = "sampling_weights=" if options.sampled else "cluster=" if prepared.cluster else None
    if robust and options.cov not in (None, "sandwich"):
        raise ModelError(f"{robust} needs cov='sandwich', not {options.cov!r}. Leave cov= out.")
    method = "sandwich" if robust else options.cov
    if method in ("opg", "sandwich") and not prepared.gives_terms:
        raise ModelError(f"cov={method!r} needs one term per observation, but the log-likelihood returns their total.")
    return Uncertainty(None if method == "observed" else method, options.sampled, prepared.cluster)


def _optimizer(optimizer: Any) -> Any:
    """None stands for Newton's method."""
    if isinstance(optimizer, str) and optimizer == "newton":
        return None
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ModelError(f"optimizer={optimizer!r} must be 'newton' or an optax optimiser, such as optax.lbfgs().")
    return optimizer


def _device(device: Any, members: int) -> Any:
    if device is None:
        return jax.devices(None if members >= _FEWEST_SERIES_FOR_GPU else "cpu")[0]
    if isinstance(device, jax.Device):
        return device
    try:
        return jax.devices(str(device))[0]
    except RuntimeError:
        raise ModelError(f"device={device!r} is not available. Use 'cpu' or one of {jax.devices()}.") from None
