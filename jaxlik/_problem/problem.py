"""A model with its data, and the steps from there to its maxima."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jax import Device
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._backends.planner import Plan
from jaxlik._data.batch import Batch, Column, cpu_device, groups
from jaxlik._data.dataset import Dataset
from jaxlik._data.extras import CLUSTER, WEIGHTS, repeated_rows, with_mean_weight_one
from jaxlik._data.missing import Missing
from jaxlik._errors import DataError, ModelError, ShapeError
from jaxlik._inference.covariance import with_uncertainty
from jaxlik._inference.uncertainty import ROBUST, Uncertainty
from jaxlik._objective.combinators import weighted
from jaxlik._objective.objective import Objective
from jaxlik._problem.definition import Definition
from jaxlik._problem.options import Options
from jaxlik._problem.readings import interpret
from jaxlik._results.fit import Fit
from jaxlik._results.fitted import FittedRecord
from jaxlik._results.live import Live
from jaxlik._results.view import Description, View
from jaxlik._search.strategy import Strategy
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import put, take
from jaxlik._solver.task import DEFAULT_TAIL, Optimizer, Task
from jaxlik._status import Status
from jaxlik._trace.scores import reads_whole_sample
from jaxlik._verdict.examine import blame_rounded_constants

_MOST_REPEATED_ROWS = 2**24
_DEFAULTS = Options().checked()


@dataclasses.dataclass(frozen=True)
class Problem:
    """What `Model.bind` returns: all that a fit needs. `Model.problem` makes one.

    The data are checked and cleaned only when they are first needed, so that each chunk does so for itself.
    """

    definition: Definition
    dataset: Dataset
    description: Description
    fitted_once: bool = False
    options: Options = _DEFAULTS

    def fit(self, **options: Any) -> Fit:
        """Fit the one series without a warning. The options are those of `Model.fit` that do not describe the data."""
        problem = self.under(Options(**options).checked().resolved(self.definition.space, None))
        return Fit.of(problem.view(problem.solve()).one(0))

    def under(self, options: Options) -> "Problem":
        return Problem(self.definition, self.dataset, self.description, self.fitted_once, options)

    def take(self, series: NDArray) -> "Problem":
        """These series with their own data alone, to be fitted apart from the others."""
        own = self.dataset.take(series), self.description.take(series)
        return Problem(self.definition, *own, self.fitted_once, self.options.take(series))

    def solve(self, device: Device | None = None) -> Maxima:
        is_plain = self.options.optimizer is None and device in (None, cpu_device())
        engine = self._on_cpu if is_plain else self._engine(device, self.options.optimizer)
        task, usable = self.task(engine), self.usable
        if 0 < len(usable) == len(self._status):
            maxima = self._strategy.maximise(engine, usable, task)
        else:
            maxima = Maxima.unfitted(engine.space, task, self._status, self.options.backend)
            if len(usable):
                put(maxima, usable, self._strategy.maximise(engine, usable, take(task, usable)))
        maxima = with_uncertainty(engine, maxima, self.uncertainty, task, self._missing.dropped)
        if self.dataset.quasi is not None:
            for criterion in maxima.criteria[1:]:
                criterion[self.dataset.quasi] = np.nan
        if len(usable) and engine.has_rounded_constants():
            blame_rounded_constants(maxima)
        return maxima

    def live(self, maxima: Maxima) -> Live:
        definition, engine, faults = self.definition, self._on_cpu, self.dataset.faults
        model = self._strategy, definition.response, self._terms[1], self.independent, definition.simulate
        return Live(engine, maxima, self.uncertainty, self._missing, faults, engine.batch.fingerprint(), *model)

    def view(self, maxima: Maxima) -> View:
        return View(FittedRecord.of(self.live(maxima), self.dataset.labels), self.description)

    def task(self, engine: Engine | None = None) -> Task:
        definition, options, usable, engine = self.definition, self.options, self.usable, engine or self._on_cpu
        space, count = definition.space, len(self.batch)
        points, nobs, saturated = _for_each(space.start, count), self._nobs.astype(float), np.zeros(count)

        def totals(objective: Objective) -> NDArray:
            return engine.given(engine.batch, objective).totals(usable, np.zeros((len(usable), 1)))

        if definition.start and len(usable):
            found = definition.start.points(engine, usable)
            points[usable] = np.where(np.isnan(found), space.start, found)
        if definition.saturated and len(usable):
            saturated[usable] = totals(self._weighted(definition.saturated))
        if definition.nobs and len(usable) and not self.batch.named(WEIGHTS):
            nobs[usable] = totals(definition.nobs)
        for values in (options.start, options.fixed):
            if values is not None:
                np.copyto(points, values, where=~np.isnan(values))
        held = _for_each(space.pinned, count)
        if options.fixed is not None:
            held |= ~np.isnan(options.fixed)
        k = space.degrees_of_freedom(held) + float(definition.concentrated)
        budget, tail = np.full(count, float(options.budget)), np.full(count, DEFAULT_TAIL)
        return Task(points, held, np.zeros_like(held), budget, tail, k, nobs, saturated)

    def guessed_variants(self) -> list[NDArray]:
        guess = self.definition.strategy.guess
        return [guess.points(self._on_cpu, self.usable)] if guess and len(self.usable) else []

    @property
    def objective(self) -> Objective:
        return self._weighted(self.definition.objective)

    @property
    def batch(self) -> Batch:
        """The cleaned data, as the objective takes them."""
        return self._cleaned[0]

    @functools.cached_property
    def usable(self) -> NDArray:
        """The series that can be fitted."""
        return (self._status == Status.OK.value).nonzero()[0]

    @functools.cached_property
    def independent(self) -> bool:
        return self.definition.has_independent_terms(self._arguments.signature)

    @functools.cached_property
    def uncertainty(self) -> Uncertainty:
        options, cluster = self.options, self._cleaned[2]
        cov, is_weighted = options.cov, self.batch.named(WEIGHTS) is not None
        needs_sandwich = "cluster=" if cluster else "sampling_weights=" if options.sampled else None
        if needs_sandwich and cov not in (None, *ROBUST):
            raise ModelError(f"{needs_sandwich} needs cov='sandwich', not {cov!r}. Leave cov= out.")
        if cov == "hac" and (cluster or (is_weighted and not options.sampled)):
            raise ModelError(
                "cov='hac' takes the rows as consecutive times, so it suits neither cluster= nor counts as weights."
            )
        if is_weighted and options.weighting == "precision_weights":
            raise ModelError(
                "precision_weights= needs a built-in distribution or regression, whose scale is known. Pass the "
                "weights to your function as data, and divide its scale by their root."
            )
        scale = self.description.scale(self.definition.space.labels) if cov is None and not cluster else None
        uncertainty = Uncertainty(cov, options.sampled, cluster, options.lags, scale)
        if uncertainty.is_robust or cov == "opg":
            self._check_scores(needs_sandwich or f"cov={cov!r}")
        return uncertainty

    @functools.cached_property
    def _strategy(self) -> Strategy:
        options = self.options
        limits = options.start is not None, options.max_iterations is not None
        return self.definition.strategy.under(options.starts, options.seed, *limits)

    @functools.cached_property
    def _on_cpu(self) -> Engine:
        return self._engine(None, None)

    def _engine(self, device: Device | None, optimizer: Optimizer | None) -> Engine:
        self.uncertainty  # noqa: B018 (a wrong option should fail before the search)
        plan = Plan(self.options.backend, device, max(self.options.series, len(self.batch)), self.fitted_once)
        return Engine(self.objective, self.definition.space, self.batch.on(device or cpu_device()), plan, optimizer)

    def _weighted(self, objective: Objective) -> Objective:
        return weighted(objective) if self.batch.named(WEIGHTS) else objective

    @functools.cached_property
    def _arguments(self) -> Batch:
        return interpret(self.definition.objective, self.dataset.batch.without_extras())

    @functools.cached_property
    def _cleaned(self) -> tuple[Batch, Missing, Column | None]:
        """The batch with any weights last, what became of its rows, and the clusters."""
        definition, dataset, sampled = self.definition, self.dataset, self.options.sampled
        if dataset.tie and not self.independent:
            remedy = "Remove the repeats, or add a column that tells them apart to by= or order=."
            raise DataError(f"Several rows have {dataset.tie}, so their order is undefined. {remedy}")
        if dataset.batch.named(WEIGHTS) and not self.independent:
            _count_terms(definition, definition.objective, self._arguments)  # a fault of the function comes first
            raise ModelError(
                "Weights need independent terms, but these may depend on other rows or on their order. "
                "If they do not, say Model(independent=True)."
            )
        extras = [column for column in dataset.batch.columns if column.name in (WEIGHTS, CLUSTER)]
        dataset = dataset._replace(batch=self._arguments.plus(*extras))
        dataset = dataset.cleaned(self.independent, definition.keeps_missing, definition.response)
        batch = dataset.batch
        if batch.named(WEIGHTS) and not sampled and self._must_repeat_rows(batch):
            batch = repeated_rows(batch.minus(WEIGHTS), batch[WEIGHTS])
        cluster, batch = batch.named(CLUSTER), batch.minus(CLUSTER)
        if weights := batch.named(WEIGHTS):
            if np.isnan(weights.values).any():  # its row was kept for the function to handle
                weights = dataclasses.replace(weights, values=np.nan_to_num(weights.values))
            batch = batch.minus(WEIGHTS).plus(weights)
            batch = with_mean_weight_one(batch) if sampled else batch
        assert dataset.missing
        return batch, dataset.missing, cluster

    @property
    def _missing(self) -> Missing:
        return self._cleaned[1]

    def _must_repeat_rows(self, batch: Batch) -> bool:
        """Terms that are only declared independent may read sums over the rows, which a weight would not reach."""
        if self.definition.objective.is_independent(batch.without_extras().signature):
            return False
        return bool(np.all(batch[WEIGHTS] % 1 == 0) and batch[WEIGHTS].sum() <= _MOST_REPEATED_ROWS)

    @functools.cached_property
    def _terms(self) -> tuple[NDArray, bool]:
        """The result of `_count_terms`. A series that the model has set aside needs no trace of its own."""
        batch, aside = self.batch, [series for series, fault in self.dataset.faults.items() if fault.status]
        if not aside:
            return _count_terms(self.definition, self.objective, batch)
        lengths = np.where(np.isin(np.arange(len(batch)), aside), 0, batch.lengths)
        terms, gives_terms = _count_terms(self.definition, self.objective, Batch(batch.columns, lengths))
        return np.where(lengths, terms, batch.lengths), gives_terms

    @functools.cached_property
    def _nobs(self) -> NDArray:
        batch, definition, terms = self.batch, self.definition, self._terms[0]
        if self.options.sampled or not batch.named(WEIGHTS):
            return np.maximum(terms - self._missing.gaps, 0)
        responses = [c for c in batch.columns if c.name in definition.response and definition.keeps_missing]
        seen = [~np.isnan(batch.flat(c)).reshape(batch.lengths.sum(), -1).all(axis=1) for c in responses]
        return batch.sums(batch[WEIGHTS] * (np.logical_or.reduce(seen) if seen else True))

    @functools.cached_property
    def _status(self) -> NDArray:
        status = np.where(self._nobs > 0, Status.OK.value, Status.NO_DATA.value)
        if not self.definition.keeps_missing and self._missing.incomplete.any():
            status[self._missing.incomplete & (self.batch.lengths > 0)] = Status.MISSING_DATA
        for series, fault in self.dataset.faults.items():
            status[series] = fault.status or Status.BAD_START
        return status

    def _check_scores(self, option: str) -> None:
        if not self._terms[1]:
            raise ModelError(f"{option} needs one term per observation, but the log-likelihood returns their total.")
        if self.independent:
            return
        signature, response = self.batch.signature, self.definition.response
        traced = self.definition.objective.for_any_length(signature)
        responses = [i for i, argument in enumerate(signature) if argument.name in response or not response]
        if not traced or reads_whole_sample(traced.program, responses):
            cause = "reads" if traced else "needs its length as a Python integer, and so may read"
            raise ModelError(
                f"{option} takes each term's gradient for the influence of one observation, but the function {cause} "
                "all rows at once, as a mean, a risk set or len(y) does. Leave the option out; or say "
                "Model(independent=True) if each term does stand for its own observation."
            )


def _for_each(values: NDArray, count: int) -> NDArray:
    """A row for each member, with each element's values together, as kernels read them."""
    return values.repeat(count).reshape(len(values), count).T


def _count_terms(definition: Definition, objective: Objective, batch: Batch) -> tuple[NDArray, bool]:
    """Each series' number of terms, or its rows if the function returns a total. 0 if it is too short."""
    signature, terms, gives_terms = batch.signature, batch.lengths.copy(), True
    traced = objective.for_any_length(signature)
    covered = batch.lengths >= (traced.shortest if traced else np.inf)
    if traced:
        definition.check_shapes(traced.program, signature, int(batch.lengths.max(initial=0)))
        if gives_terms := bool(traced.program.outputs[0].shape):
            terms[covered] = objective.count_terms(signature, batch.lengths[covered])
    if covered.all():
        return terms, gives_terms
    works = traced is not None
    for rows, members in groups(np.where(covered, 0, batch.lengths))[::-1]:
        try:
            program = objective.for_length(signature, rows) if rows else None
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
