"""One batch in memory, from its data to the record of its results."""

import functools
from typing import Any

import jax
from numpy.typing import NDArray

from jaxlik._data.extras import WEIGHTS
from jaxlik._engine.engine import Engine
from jaxlik._engine.members import put, take
from jaxlik._errors import ModelError
from jaxlik._fitting.definition import Bound
from jaxlik._fitting.maxima import maxima
from jaxlik._fitting.options import Options
from jaxlik._fitting.prepare import Prepared, prepare, tasks
from jaxlik._inference.covariance import Uncertainty, with_uncertainty
from jaxlik._results.columns import Solved
from jaxlik._results.live import LiveRecord
from jaxlik._solver.task import Task
from jaxlik._status import Status
from jaxlik._verdict.findings import Findings


class Setup:
    """A model with its data checked and cleaned, ready to be fitted on a device; by default the CPU."""

    def __init__(self, bound: Bound, options: Options, device: Any = None) -> None:
        self.bound, self.options, self._device = bound, options, device or _host()
        grouped = bound.grouped  # an accelerator gets the data once they are clean
        grouped = grouped._replace(batch=grouped.batch.on(self._device)) if self._device.platform == "cpu" else grouped
        self.prepared = prepare(bound.definition, grouped, options.sampled)
        self._uncertainty = _uncertainty(options, self.prepared)
        self.definition = bound.definition.weighted() if self.prepared.batch.named(WEIGHTS) else bound.definition

    def take(self, series: NDArray) -> "Setup":
        return Setup(self.bound.take(series), self.options.take(series), self._device)

    def _engine(self, device: Any, optimizer: Any = None) -> Engine:
        definition, options, batch = self.definition, self.options, self.prepared.batch.on(device or _host())
        return Engine(
            definition.likelihood,
            definition.space,
            batch,
            options.backend,
            device,
            optimizer,
            options.series,
            self.bound.fleeting,
        )

    def task(self, engine: Engine | None = None) -> Task:
        return tasks(self.definition, self.prepared, engine or self._engine(None), self.options)

    def solve(self) -> Solved:
        engine = self._engine(self._device, self.options.optimizer)
        task, status = self.task(engine), self.prepared.status
        usable = (status == Status.OK.value).nonzero()[0]
        if 0 < len(usable) == len(status):
            findings = maxima(self.definition, engine, usable, task, self.options)
        else:
            findings = Findings.unfitted(engine.space, task, status)
            if len(usable):
                put(findings, usable, maxima(self.definition, engine, usable, take(task, usable), self.options))
        with_uncertainty(engine, findings, self._uncertainty)
        if len(usable) and engine.has_rounded_constants():
            findings = findings.with_rounded_constants()
        return Solved.of(engine, findings, task, self.prepared.missing, self._uncertainty)

    def record(self, solved: Solved) -> LiveRecord:
        engine = self._engine(None)
        engine.obstacles.update(solved.obstacles)
        return LiveRecord(
            engine,
            solved.findings,
            solved.task,
            self.prepared.missing,
            self.bound.grouped.labels,
            self.definition.response,
            self.prepared.gives_terms,
            self.prepared.independent,
            self.definition.simulate,
            engine.batch.fingerprint(),
            self._uncertainty,
            self.bound.grouped.faults,
            self.bound.about,
        )


@functools.cache
def _host() -> Any:
    return jax.local_devices(backend="cpu")[0]


def fit_batch(bound: Bound, options: Options, device: Any = None) -> LiveRecord:
    setup = Setup(bound, options, device)
    return setup.record(setup.solve())


def _uncertainty(options: Options, prepared: Prepared) -> Uncertainty:
    robust = "sampling_weights=" if options.sampled else "cluster=" if prepared.cluster else None
    if robust and options.cov not in (None, "sandwich"):
        raise ModelError(f"{robust} needs cov='sandwich', not {options.cov!r}. Leave cov= out.")
    method = "sandwich" if robust else options.cov
    if method in ("opg", "sandwich") and not prepared.gives_terms:
        raise ModelError(f"cov={method!r} needs one term per observation, but the log-likelihood returns their total.")
    return Uncertainty(None if method == "observed" else method, options.sampled, prepared.cluster)
