"""One call of `fit` or `fit_many`, from its data to the record of its results."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlik._data.tables import Grouped
from jaxlik._engine.engine import Engine
from jaxlik._engine.members import put, take
from jaxlik._errors import ModelError
from jaxlik._model.definition import Definition
from jaxlik._model.prepare import prepare, tasks
from jaxlik._results.record import Record
from jaxlik._solver.task import DEFAULT_ITERATIONS
from jaxlik._status import Status
from jaxlik._verdict.findings import Findings
from jaxlik._verdict.starts import fit_from_starts

_OPTAX_ITERATIONS = 20_000
_FEWEST_SERIES_FOR_GPU = 512
_HESSIAN_ENTRIES_PER_CHUNK = 2**19, 2**24  # on the CPU and on an accelerator; this bounds the working memory


class Options(NamedTuple):
    start: Mapping[str, Any] | None
    fixed: Mapping[str, Any] | None
    starts: int
    seed: int
    optimizer: Any
    max_iterations: int | None
    backend: str
    device: Any


def check_count(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ModelError(f"{name}={value!r} must be a whole number, {least} or more.")
    return int(value)


def fit_batch(definition: Definition, grouped: Grouped, options: Options, many: bool) -> Record:
    if options.backend not in ("auto", "kernel", "xla"):
        raise ModelError(f"backend={options.backend!r} must be 'auto', 'kernel' or 'xla'.")
    optimizer = _optimizer(options.optimizer)
    budget = options.max_iterations
    default = DEFAULT_ITERATIONS if optimizer is None else _OPTAX_ITERATIONS
    budget = default if budget is None else check_count(budget, "max_iterations", 0)
    starts, seed = check_count(options.starts, "starts", 1), check_count(options.seed, "seed", 0)
    device = _device(options.device, len(grouped.batch) * starts)

    prepared, space = prepare(definition, grouped), definition.space
    engine = Engine(definition.likelihood, space, prepared.batch.on(device), options.backend, device, optimizer)
    keys = grouped.labels.keys if many else None
    task = tasks(definition, prepared, engine, options.start, options.fixed, keys, budget)
    usable, findings = np.flatnonzero(prepared.status == Status.OK), Findings.unfitted(space, task, prepared.status)
    size = max(_HESSIAN_ENTRIES_PER_CHUNK[device.platform != "cpu"] // (starts * max(space.size**2, 16)), 1)
    for chunk in np.split(usable, range(size, len(usable), size)) if len(usable) else ():
        put(findings, chunk, fit_from_starts(engine, chunk, take(task, chunk), starts, seed))
    if len(usable) and engine.has_rounded_constants():
        findings = findings.with_rounded_constants()
    return Record(
        dataclasses.replace(engine, batch=prepared.batch, device=None, optimizer=None),
        findings,
        task.nobs,
        prepared.missing,
        grouped.labels,
        definition.response,
        prepared.gives_terms,
        prepared.batch.fingerprint(),
    )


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
