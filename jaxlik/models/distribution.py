"""Models of one sample: a family, or a mixture of it."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from jaxlik import families
from jaxlik.extend import Model, ModelError, Problem, Reader, Request
from jaxlik.families import Family
from jaxlik.models import response
from jaxlik.models.description import FamilyDescription
from jaxlik.models.layout import Layout, model_of
from jaxlik.models.observation import Observation, Source, sources_of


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
    return Distribution(families.named(family), sources_of(**columns, censor=censor, truncate=truncate))


def mixture(family: str | Family, components: int = 2, **options: Any) -> Model:
    """A mixture of one family, with the options of `distribution`.

    Its parameters are w1, w2, ... and mu1, mu2, ... for each of the family's, in order of location. It tries
    eight starts by default, and more for a series that they leave in doubt.
    """
    if isinstance(base := families.named(family), str):
        raise ModelError(f"A mixture of {base} is not identified. Fit one component.")
    return distribution(_mixture(base, components), **options)


_mixture = functools.lru_cache(maxsize=32, typed=True)(families.mixture)
