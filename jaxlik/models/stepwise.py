"""A stepwise search over the terms of a formula. Each candidate is the full model with coefficients held at 0."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from jaxlik.extend import Batch, Fit, Fits, InputError, Maxima, Model, Space, Status, View, counting
from jaxlik.models.description import RegressionDescription
from jaxlik.models.layout import model_of
from jaxlik.models.results import RegressionResult


@dataclasses.dataclass(frozen=True)
class Stepwise:
    """For a batch, `formula` and `terms` have one entry per series."""

    fit: Any
    """The fit of the chosen terms, on the rows of the full model. In a batch the other coefficients are fixed at 0."""
    formula: Any
    terms: Any
    steps: Any
    """A table of the moves, each with the criterion after it."""

    def __repr__(self) -> str:
        return f"Stepwise({self.formula!r})"


class _Terms:
    """The terms of the main formula."""

    def __init__(self, description: RegressionDescription, labels: Sequence[str], keep: Sequence[str]) -> None:
        design = description.designs["X"]
        columns = {term: places for term, places in design.term_columns.items() if str(term) != "1"}
        self.names, factors = list(map(str, columns)), [set(term.factors) for term in columns]
        self.within = np.array([[a < b for b in factors] for a in factors], bool).reshape(len(factors), len(factors))
        blocks = [block for block in description.layout.blocks if block.main]
        coefficients = [[block.names[i] for block in blocks for i in places] for places in columns.values()]
        self._coordinates = np.array([np.isin(labels, names) for names in coefficients], bool).reshape(-1, len(labels))
        for name in set(keep) - set(self.names):
            raise InputError(f"keep= names {name!r}, but the terms are {self.names}.")
        # A term that stands in for the intercept stays, since the others are coded against it.
        kept = np.array([str(term) in keep or tuple(at) == design.constant != () for term, at in columns.items()], bool)
        self.kept = kept | self.within @ kept

    def fixed(self, present: NDArray) -> NDArray:
        """The coordinates as `View.refit` takes them, for each selection of terms."""
        return np.where(~present @ self._coordinates, 0.0, np.nan)


def _scores(maxima: Maxima, criterion: str) -> NDArray:
    """Aliased columns, or a nuisance parameter at its limit, leave the criteria valid."""
    usable = maxima.status <= Status.NO_FINITE_MAXIMUM
    return np.where(usable, getattr(maxima.criteria, criterion), np.inf)


def stepwise(
    model: Model | Fit | Fits,
    *data: object,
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
    if criterion not in (choices := ["aic", "aicc", "bic", "bicc", "hqic"]):
        raise InputError(f"criterion={criterion!r} must be one of {choices}.")
    if direction not in ("both", "backward", "forward"):
        raise InputError(f"direction={direction!r} must be 'both', 'backward' or 'forward'.")
    full = (
        (model.fit_many if "by" in options or len(data) > 1 else model.fit)(*data, **options)
        if isinstance(model, Model)
        else model
    )
    if not isinstance(full, RegressionResult) or (full is model and (data or options)):
        raise InputError("stepwise takes a jl.regression with its data, or a fit of one alone.")
    view, description = full.view, cast(RegressionDescription, full.view.description)
    if view.dataset()[1].get("weighting") or description.layout.observation.has_fractions:
        raise InputError("stepwise needs a criterion, and none is valid under sampling weights or for fractions.")
    terms, series = _Terms(description, view.space.labels, [keep] if isinstance(keep, str) else keep), view.series
    present = np.tile(terms.kept | (direction != "forward"), (len(series), 1))
    maxima = view.refit(terms.fixed(present)) if direction == "forward" else view.maxima
    active, score = np.flatnonzero(view.maxima.status < Status.BAD_START), _scores(maxima, criterion)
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
            values = _scores(view.take(owners).refit(terms.fixed(present[owners] ^ flips)), criterion)
            order = np.lexsort([values, owners])
            best = order[np.unique(owners[order], return_index=True)[1]]
            best = best[values[best] < score[owners[best]] - 1e-7]
            active = owners[best]
            words = [
                f"{'-' if present[o, m] else '+'} {terms.names[m]}" for o, m in zip(active, moves[best], strict=True)
            ]
            present[active], score[active] = present[active] ^ flips[best], values[best]
            steps.append((active, np.array(words, object), values[best]))

    chosen = [tuple(name for name, is_in in zip(terms.names, row, strict=True) if is_in) for row in present]
    formulas = np.array([description.formula_with(names) for names in chosen], object)
    members, texts, values = map(np.concatenate, zip(*steps, strict=True))
    order = np.argsort(members, kind="stable")
    table = view.frame([*view.key_columns(members[order]), ("move", texts[order]), (criterion, values[order])])
    fit = Fits.of(view.holding(terms.fixed(present))) if view.is_batch else _reduced(view, description, chosen[0])
    return Stepwise(fit, view.own(formulas), view.own(chosen), table)


def _reduced(view: View, full: RegressionDescription, names: Sequence[str]) -> Fit:
    """One series' fit of a formula with only these terms."""
    (design, columns), (dataset, options) = full.designs["X"].subset(names), view.dataset()
    blocks = [
        block._replace(names=tuple(block.names[i] for i in columns), constant=design.constant) if block.main else block
        for block in full.layout.blocks
    ]
    layout, batch = dataclasses.replace(full.layout, blocks=tuple(blocks)), dataset.batch
    if columns:
        smaller = Batch.of({"X": np.ascontiguousarray(batch["X"][:, columns])}, batch.lengths).columns[0]
        batch = batch.mapped(lambda column: smaller if column.name == "X" else column)
    dataset = dataset._replace(batch=batch if columns else batch.minus("X"))
    description = dataclasses.replace(
        full, layout=layout, formula=full.formula_with(names), designs={**full.designs, "X": design}
    )
    task, kept = view.maxima.task, Space(layout.params()).shapes
    renamed = {old: layout.constants[name] for name, old in full.layout.constants.items()}
    held = np.array(view.space.labels)[task.fixed[0]].tolist()
    fixed = {
        renamed.get(name, name): value for name, value in view.space.natural(task.start[0]).items() if name in held
    }
    problem = model_of(layout).problem(dataset, description, fitted_once=True)
    return problem.fit(fixed={name: value for name, value in fixed.items() if name in kept}, **options)
