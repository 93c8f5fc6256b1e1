"""One batch in memory, from its data to the record of its results."""

import functools
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._data.extras import WEIGHTS
from jaxlik._errors import ModelError
from jaxlik._inference.covariance import with_uncertainty
from jaxlik._inference.uncertainty import ROBUST, Uncertainty
from jaxlik._problem.definition import Bound, Definition
from jaxlik._problem.options import Options
from jaxlik._problem.problem import Prepared, prepare, starts_from_data, tasks
from jaxlik._results.columns import Solved
from jaxlik._results.live import LiveRecord
from jaxlik._search.strategy import maxima
from jaxlik._solver.members import put, take
from jaxlik._solver.task import Task
from jaxlik._status import Status
from jaxlik._trace.scores import reads_whole_sample
from jaxlik._verdict.findings import Findings


class Setup:
    """A model with its data checked and cleaned, ready to be fitted on a device; by default the CPU."""

    def __init__(self, bound: Bound, options: Options, device: Any = None) -> None:
        self.bound, self.options, self._device = bound, options, device or _host()
        grouped = bound.grouped  # an accelerator gets the data once they are clean
        grouped = grouped._replace(batch=grouped.batch.on(self._device)) if self._device.platform == "cpu" else grouped
        self.prepared = prepare(bound.definition, grouped, options.sampled)
        self.uncertainty = _uncertainty(bound, options, self.prepared)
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

    def computed_variants(self) -> list[NDArray]:
        usable, starts = np.flatnonzero(self.prepared.status == Status.OK.value), self.definition.computed_variants
        return [starts_from_data(starts, self._engine(None), usable)] if starts and len(usable) else []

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
        findings = with_uncertainty(engine, findings, self.uncertainty)
        if self.bound.grouped.fractional is not None:  # no criterion holds for a quasi-likelihood
            for criterion in findings.outcome.criteria[1:]:
                criterion[self.bound.grouped.fractional] = np.nan
        if len(usable) and engine.has_rounded_constants():
            findings = findings.with_rounded_constants()
        return Solved.of(engine, findings, task, self.prepared.missing, self.uncertainty)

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
            self.uncertainty,
            self.bound.grouped.faults,
            self.bound.about,
            functools.partial(maxima, self.definition, options=self.options._replace(optimizer=None)),
        )


@functools.cache
def _host() -> Any:
    return jax.local_devices(backend="cpu")[0]


def fit_batch(bound: Bound, options: Options, device: Any = None) -> LiveRecord:
    setup = Setup(bound, options, device)
    return setup.record(setup.solve())


def _uncertainty(bound: Bound, options: Options, prepared: Prepared) -> Uncertainty:
    cov, is_weighted = options.cov, prepared.batch.named(WEIGHTS) is not None
    needs_sandwich = "cluster=" if prepared.cluster else "sampling_weights=" if options.sampled else None
    if needs_sandwich and cov not in (None, *ROBUST):
        raise ModelError(f"{needs_sandwich} needs cov='sandwich', not {cov!r}. Leave cov= out.")
    if cov == "hac" and (prepared.cluster or (is_weighted and not options.sampled)):
        raise ModelError(
            "cov='hac' takes the rows as consecutive times, so it suits neither cluster= nor counts as weights."
        )
    if is_weighted and options.weighting == "precision_weights":
        raise ModelError(
            "precision_weights= needs a built-in distribution or regression, whose scale is known. Pass the weights "
            "to your function as data, and divide its scale by their root."
        )
    scale = bound.scale if cov is None and not prepared.cluster else None
    uncertainty = Uncertainty(cov, options.sampled, prepared.cluster, options.lags, scale)
    if uncertainty.is_robust or cov == "opg":
        _check_scores(bound.definition, prepared, needs_sandwich or f"cov={cov!r}")
    return uncertainty


def _check_scores(definition: Definition, prepared: Prepared, option: str) -> None:
    if not prepared.gives_terms:
        raise ModelError(f"{option} needs one term per observation, but the log-likelihood returns their total.")
    if prepared.independent:
        return
    signature = prepared.batch.signature
    traced = definition.likelihood.for_any_length(signature)
    responses = [
        i for i, argument in enumerate(signature) if argument.name in definition.response or not definition.response
    ]
    if not traced or reads_whole_sample(traced.program, responses):
        cause = "reads" if traced else "needs its length as a Python integer, and so may read"
        raise ModelError(
            f"{option} takes each term's gradient for the influence of one observation, but the function {cause} all "
            "rows at once, as a mean, a risk set or len(y) does. Leave the option out; or say Model(independent=True) "
            "if each term does stand for its own observation."
        )
