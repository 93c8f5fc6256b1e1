"""One call of `fit` or `fit_many`, from its data to the record of its results."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik._data.extras import WEIGHTS
from jaxlik._data.tables import Grouped
from jaxlik._engine.engine import Engine
from jaxlik._engine.members import joined, put, take
from jaxlik._errors import ModelError, check_count
from jaxlik._inference.covariance import METHODS, Uncertainty, with_uncertainty
from jaxlik._model.definition import Definition
from jaxlik._model.prepare import Prepared, prepare, tasks
from jaxlik._results.live import LiveRecord
from jaxlik._solver.task import DEFAULT_ITERATIONS, Task
from jaxlik._status import LAST_CONVERGED, LAST_WITH_CRITERIA, Status
from jaxlik._verdict.findings import Findings
from jaxlik._verdict.search import search

_OPTAX_ITERATIONS = 20_000
_FEWEST_SERIES_FOR_GPU = 512


class Options(NamedTuple):
    start: Mapping[str, Any] | None
    fixed: Mapping[str, Any] | None
    starts: int | None
    seed: int
    optimizer: Any
    max_iterations: int | None
    backend: str
    device: Any
    cov: str | None
    sampled: bool


def fit_batch(definition: Definition, grouped: Grouped, options: Options, many: bool, about: Any) -> LiveRecord:
    if options.backend not in ("auto", "kernel", "xla", "host"):
        raise ModelError(f"backend={options.backend!r} must be 'auto', 'kernel', 'xla' or 'host'.")
    optimizer = _optimizer(options.optimizer)
    budget = options.max_iterations
    default = DEFAULT_ITERATIONS if optimizer is None else _OPTAX_ITERATIONS
    budget = default if budget is None else check_count(budget, "max_iterations", 0)
    starts, seed = (
        check_count(definition.starts if options.starts is None else options.starts, "starts", 1),
        check_count(options.seed, "seed", 0),
    )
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
        trials = () if options.start or options.max_iterations is not None else definition.hold_first
        found = search(engine, usable, take(task, usable), starts, seed, trials)
        if definition.retries and options.starts is None and options.max_iterations is None:
            _retry(engine, usable, take(task, usable), found, definition.retries, seed)
        if definition.relabel:
            _relabel(definition, engine, usable, take(task, usable), found)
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


def _retry(engine: Engine, series: NDArray, task: Task, found: Findings, retries: int, seed: int) -> None:
    if (members := np.flatnonzero(found.outcome.status != Status.OK)).size:
        again, old = search(engine, series[members], take(task, members), 1 + retries, seed + 1), take(found, members)
        heights = (np.where(f.outcome.status <= LAST_WITH_CRITERIA, f.outcome.loglik, -np.inf) for f in (again, old))
        better = np.greater_equal(*heights)
        put(found, members[better], take(again, better))
        found.starts[members, 0] = old.starts[:, 0] + retries


def _relabel(definition: Definition, engine: Engine, series: NDArray, task: Task, found: Findings) -> None:
    """Of maxima that differ only by their labels, move to the one that the model prefers."""
    assert definition.relabel
    space, point = definition.space, found.outcome.point
    before = space.natural(point)
    values = space.packed(after := definition.relabel(before), "relabel=")
    moved = np.concatenate([c.coordinates(values[key]) for key, c in space.constraints.items()], axis=1)
    changed = np.any([~np.isclose(after[n], before[n], 1e-9, 0).reshape(len(point), -1).all(1) for n in before], axis=0)
    changed &= (found.outcome.status <= LAST_CONVERGED) & ~(task.fixed & ~space.pinned).any(axis=1)
    if (members := np.flatnonzero(changed)).size:
        again = search(engine, series[members], take(task, members)._replace(start=moved[members]))
        same = again.outcome.loglik > found.outcome.loglik[members] - 1e-6
        put(found, members[same], take(again._replace(starts=found.starts[members]), same))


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
