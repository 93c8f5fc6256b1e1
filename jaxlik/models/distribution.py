"""Models of one sample: a family, a mixture of it, or the best of several."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from jaxlik.extend import (
    Comparison,
    DataError,
    InputError,
    Model,
    ModelError,
    Problem,
    Reader,
    Request,
    counting,
    fit_candidate,
)
from jaxlik.families import ALL, Family, Mixture, named
from jaxlik.models import response
from jaxlik.models.description import FamilyDescription
from jaxlik.models.layout import Layout, model_of
from jaxlik.models.observation import Observation, Source, sources_of

_OBSERVATION = ("event", "upper", "entry", "trials", "threshold", "censor", "truncate")
# The first has a probability at 0, which ranks against no density. The second's density need not add up to 1.
_LEFT_OUT = ("rectified_normal", "box_cox_normal")
_FEW_SERIES = 8


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Distribution(Reader):
    family: str | Family
    sources: Mapping[str, object]

    def __post_init__(self) -> None:
        response.check_options(self.family, self.sources)
        for role, source in self.sources.items():
            if np.ndim(cast(ArrayLike, source)):
                raise ModelError(f"{role} takes a number or a column name. Name it, and pass its array to fit.")
        Observation.of(self.sources)

    def __repr__(self) -> str:
        options = "".join(f", {role}={source!r}" for role, source in self.sources.items())
        return f"distribution({getattr(self.family, 'name', self.family)!r}{options})"

    @property
    def binds_in_parts(self) -> bool:
        return isinstance(self.family, Family)

    @property
    def context(self) -> Mapping[str, object]:
        return {"family": getattr(self.family, "base", self.family)}

    def columns_read(self, available: list[str]) -> list[str]:
        return ["y", *(source for source in self.sources.values() if isinstance(source, str))]

    def bind(self, request: Request) -> Problem:
        observation = Observation.of(self.sources)
        columns = {role: self.sources[role] for role in observation.roles}
        dataset = request.read(["y", *columns], columns, response.coder_for(self.family))
        family = response.with_levels(self.family, dataset.levels, None)
        if not dataset.batch.is_traced:
            dataset = response.vetted(family, observation, request.robust, dataset)
        observation, sources, dataset = response.as_observed(family, self.sources, request, dataset)
        layout = Layout(family, observation)
        return model_of(layout).problem(dataset, FamilyDescription(layout, dataset.response, dataset.levels, sources))


def distribution(
    family: str | Family,
    *,
    event: Source = None,
    upper: Source = None,
    entry: Source = None,
    trials: Source = None,
    threshold: Source = None,
    censor: tuple[Source, Source] | None = None,
    truncate: tuple[Source, Source] | None = None,
) -> Model:
    """The model of independent draws `y` from one family.

    Each option is a number or a column name. With arrays, pass the named ones to `fit` after y, in this order.

    Args:
        family: A name from `jl.families`, or a `Family`.
        event: 1 where y was seen, and 0 where it is only known to be exceeded.
        upper: The value lies above y and at most here. Equal ends are an exact value, and either may be infinite.
        entry: The row would not be in the data had its value not exceeded this.
        trials: For the binomial families.
        threshold: The family describes y less this. For `"gpd"`, rows that do not exceed it are left out.
        censor: Limits (lower, upper) at which values beyond them were recorded.
        truncate: Limits (lower, upper) outside which values are not in the data at all.
    """
    columns = {"event": event, "upper": upper, "entry": entry, "trials": trials, "threshold": threshold}
    return Distribution(named(family), sources_of(**columns, censor=censor, truncate=truncate))


def mixture(family: str | Family, components: int = 2, **options: Any) -> Model:
    """A mixture of one family, with the options of `distribution`.

    Its parameters are w1, w2, ... and mu1, mu2, ... for each of the family's, in order of location. It tries
    eight starts by default, and more for a series that they leave in doubt.
    """
    if isinstance(base := named(family), str):
        raise ModelError(f"A mixture of {base} is not identified. Fit one component.")
    return distribution(_mixture(base, components), **options)


_mixture = functools.lru_cache(maxsize=32, typed=True)(Mixture)


def best_distribution(
    *data: object,
    families: Sequence[str | Family] | None = None,
    discrete: bool | None = None,
    criterion: str = "aic",
    many: bool = False,
    **options: Any,
) -> Comparison:
    """Fit every family whose support holds the data, and compare them. The result's `fits` has each by name.

    Args:
        data: As for `fit`, or for `fit_many` if there is a `by` or `many` is true.
        families: The candidates, in place of all.
        discrete: Whether to try the families of counts. By default, if all values are whole and none is negative.
        options: Those of `jl.distribution`, and of `fit` or `fit_many`.
    """
    observed = {name: options.pop(name) for name in _OBSERVATION if name in options}
    many, has_trials = many or "by" in options, "trials" in sources_of(**observed)
    weights = options.get("weights", options.get("frequency_weights"))
    columns, by = options.get("columns"), options.get("by")
    request = Request(data, many, columns, by, weights=weights, weighting="frequency_weights").checked()
    batch = distribution("binomial" if has_trials else "normal", **observed).bind(request).dataset.batch
    if families is None:
        y = batch["y"]
        y = y[np.isfinite(y)]
        discrete = bool(np.all((y >= 0) & (y % 1 == 0))) if discrete is None else discrete
        suitable = [f for f in ALL.values() if (f.support.discrete, bool(f.known)) == (discrete, has_trials)]
        left_out = (*_LEFT_OUT, "gpd") if "threshold" in observed else _LEFT_OUT  # its threshold would drop rows
        families = [family for family in suitable if family.name not in left_out]
    fits = {}
    options.setdefault("backend", "host" if len(batch) <= _FEW_SERIES else "auto")
    with counting("families", wanted=options.get("progress")) as count:
        for family in count.each(list(map(named, families))):
            model, name = distribution(family, **observed), str(getattr(family, "name", family))
            if len(model.bind(request).dataset.faults) < len(batch):
                fits[name] = fit_candidate(model, name, data, many, options)
    if not fits:
        error = DataError if len(batch) else InputError
        raise error("No family's support holds these data. Look for infinite values.")
    return Comparison(fits, criterion)
