"""A stepwise search over the terms of a formula. Each candidate is the full model with coefficients held at 0."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch
from jaxlik._data.tables import Grouped
from jaxlik._errors import InputError
from jaxlik._inference.covariance import with_uncertainty
from jaxlik._model import Model
from jaxlik._problem.definition import Bound
from jaxlik._problem.fitting import fit_batch
from jaxlik._problem.options import Options
from jaxlik._progress import counting
from jaxlik._results.fit import checked_criterion
from jaxlik._results.live import LiveRecord
from jaxlik._search.search import search
from jaxlik._solver.members import put, take
from jaxlik._solver.task import Task
from jaxlik._status import Status
from jaxlik._verdict.findings import Findings
from jaxlik.models.layout import model_of
from jaxlik.models.results import RegressionFit, RegressionFits


@dataclasses.dataclass(frozen=True)
class Stepwise:
    """For a batch, `formula` and `terms` have one entry per series."""

    fit: Any
    """Of the chosen terms, on the rows of the full model. In a batch the other coefficients are fixed at 0."""
    formula: Any
    terms: Any
    steps: Any
    """A table of the moves, each with the criterion after it."""

    def __repr__(self) -> str:
        return f"Stepwise({self.formula!r})"


class _Terms:
    """Those of the main formula, and the fits of any selection of them."""

    def __init__(self, record: LiveRecord, keep: Sequence[str]) -> None:
        self._record, design, labels = record, record.about.designs["X"], record.engine.space.labels
        columns = {term: places for term, places in design.term_columns.items() if str(term) != "1"}
        self.names, factors = list(map(str, columns)), [set(term.factors) for term in columns]
        self.within = np.array([[a < b for b in factors] for a in factors], bool).reshape(len(factors), len(factors))
        blocks = [block for block in record.about.layout.blocks if block.main]
        coefficients = [[block.names[i] for block in blocks for i in places] for places in columns.values()]
        self._coordinates = np.array([np.isin(labels, names) for names in coefficients], bool).reshape(-1, len(labels))
        for name in set(keep) - set(self.names):
            raise InputError(f"keep= names {name!r}, but the terms are {self.names}.")
        # A term that stands in for the intercept stays, since the others are coded against it.
        kept = np.array([str(term) in keep or tuple(at) == design.constant != () for term, at in columns.items()], bool)
        self.kept = kept | self.within @ kept

    def task(self, series: NDArray, present: NDArray) -> Task:
        task, absent = take(self._record.task, series), ~present @ self._coordinates
        fixed = task.fixed | absent
        k = self._record.engine.space.degrees_of_freedom(fixed).astype(float)
        return task._replace(start=np.where(absent, 0.0, task.start), fixed=fixed, k=k)

    def fits(self, series: NDArray, present: NDArray) -> Findings:
        trials = model_of(self._record.about.layout)._definition.hold_first
        return search(self._record.engine, series, self.task(series, present), trials=trials)


def _scores(findings: Findings, criterion: str) -> NDArray:
    """Aliased columns, or a nuisance parameter at its limit, leave the criteria valid."""
    usable = findings.outcome.status <= Status.NO_FINITE_MAXIMUM
    return np.where(usable, getattr(findings.outcome.criteria, criterion), np.inf)


def stepwise(
    model: Any,
    *data: Any,
    criterion: str = "aic",
    direction: str = "both",
    keep: str | Sequence[str] = (),
    **options: Any,
) -> Stepwise:
    """Drop or add one term at a time, for as long as the criterion falls. An interaction needs its parts.

    Args:
        model: The fit or fits of the largest regression. Or that model, followed by its data and the options
            of `fit`, or of `fit_many` if there is a `by`.
        direction: `"both"` and `"backward"` start from the largest model, and `"forward"` from the smallest.
        keep: Terms that always stay.
    """
    checked_criterion(criterion)
    if direction not in ("both", "backward", "forward"):
        raise InputError(f"direction={direction!r} must be 'both', 'backward' or 'forward'.")
    full = (
        (model.fit_many if "by" in options or len(data) > 1 else model.fit)(*data, **options)
        if isinstance(model, Model)
        else model
    )
    if not isinstance(full, RegressionFit | RegressionFits) or (full is model and (data or options)):
        raise InputError("stepwise takes a jl.regression with its data, or a fit of one alone.")
    record = full._record.live("stepwise")
    if record.uncertainty.sampled or record.about.layout.observation.has_fractions:
        raise InputError("stepwise needs a criterion, and none is valid under sampling weights or for fractions.")
    terms, series = _Terms(record, [keep] if isinstance(keep, str) else keep), full._series
    present = np.tile(terms.kept | (direction != "forward"), (len(series), 1))
    active = np.flatnonzero(record.findings.outcome.status[series] < Status.BAD_START)
    findings = take(record.findings._replace(df=None, clusters=None), series)
    if direction == "forward" and len(active):
        put(findings, active, terms.fits(series[active], present[active]))
    score = _scores(findings, criterion)
    steps = [(np.arange(len(series)), np.full(len(series), "start", object), score.copy())]
    with counting("steps", wanted=options.get("progress")) as count:
        while len(active):
            count.done += 1
            here = present[active]
            drops = here & ~terms.kept & ~(here @ terms.within.T) & (direction != "forward")
            owners, moves = np.nonzero(drops | ~here & ~(~here @ terms.within) & (direction != "backward"))
            if not len(owners):
                break
            owners, flips = active[owners], moves[:, None] == np.arange(len(terms.names))
            found = terms.fits(series[owners], present[owners] ^ flips)
            values = _scores(found, criterion)
            order = np.lexsort([values, owners])
            best = order[np.unique(owners[order], return_index=True)[1]]
            best = best[values[best] < score[owners[best]] - 1e-7]
            active = owners[best]
            words = [
                f"{'-' if present[o, m] else '+'} {terms.names[m]}" for o, m in zip(active, moves[best], strict=True)
            ]
            present[active], score[active] = present[active] ^ flips[best], values[best]
            put(findings, active, take(found, best))
            steps.append((active, np.array(words, object), values[best]))

    chosen = [tuple(name for name, is_in in zip(terms.names, row, strict=True) if is_in) for row in present]
    formulas = np.array([record.about.formula_with(names) for names in chosen], object)
    members, texts, values = map(np.concatenate, zip(*steps, strict=True))
    order = np.argsort(members, kind="stable")
    table = full._frame([*full._key_columns(members[order]), ("move", texts[order]), (criterion, values[order])])
    if full._is_batch:
        findings = with_uncertainty(record.engine, findings, record.uncertainty)
        unmoved = present.all(axis=1)  # these came with their errors adjusted already
        put(findings, unmoved, take(record.findings, unmoved))
        fit: Any = RegressionFits(
            dataclasses.replace(record, findings=findings, task=terms.task(series, present)), slice(None)
        )
    else:
        fit = RegressionFit(_reduced(record, series, chosen[0], findings.outcome.point[0]), 0)
    return Stepwise(fit, full._own(formulas), full._own(chosen), table)


def _reduced(record: LiveRecord, series: NDArray, names: Sequence[str], point: NDArray) -> LiveRecord:
    """One series' fit of a formula with only these terms."""
    design, columns = record.about.designs["X"].subset(names)
    layout = record.about.layout
    constant = tuple(columns.index(i) for i in layout.blocks[0].constant)
    blocks = [
        b._replace(names=tuple(b.names[i] for i in columns), constant=constant) if b.main else b for b in layout.blocks
    ]
    about = record.about._replace(
        layout=dataclasses.replace(layout, blocks=tuple(blocks)),
        formula=record.about.formula_with(names),
        designs={**record.about.designs, "X": design},
    )
    definition, batch = model_of(about.layout)._definition, record.engine.batch.take(series)
    if matrix := batch.named("X"):
        smaller = dataclasses.replace(matrix, values=batch.flat(matrix)[:, columns].copy(), starts=np.zeros(1, int))
        batch = Batch(
            tuple(smaller if c is matrix else c for c in batch.columns if columns or c is not matrix), batch.lengths
        )
    if cluster := record.uncertainty.cluster:
        batch = batch.plus(dataclasses.replace(cluster, starts=cluster.starts[series]))
    space = record.engine.space
    renamed = {old: about.layout.constants[name] for name, old in layout.constants.items()}
    values = {renamed.get(name, name): value for name, value in space.natural(point).items()}
    held = [renamed.get(name, name) for name in np.array(space.labels)[record.task.fixed[series[0]]].tolist()]
    fixed = {name: values[name] for name in held if name in definition.space.shapes}
    grouped = Grouped(batch, record.labels._replace(keys=np.arange(1)), missing=record.missing.take(series))
    options = Options(
        fixed=fixed, backend=record.engine.backend, cov=record.uncertainty.cov, lags=record.uncertainty.lags
    )
    bound = Bound(definition, grouped, about, fleeting=True, scale=about.layout.scale(definition.space.labels))
    return fit_batch(bound, options.resolved(definition.space, None))
