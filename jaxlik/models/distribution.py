"""Models of one sample: a family, or a mixture of it."""

import functools
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxlik import families
from jaxlik._data.read import Arguments, Request
from jaxlik._data.tables import Grouped, Table
from jaxlik._errors import ModelError
from jaxlik._model import Model
from jaxlik._problem.definition import Bound
from jaxlik._results.record import Record
from jaxlik._results.stored import Packed, concatenated
from jaxlik.families import Family
from jaxlik.models import response
from jaxlik.models.description import About, restored
from jaxlik.models.layout import Layout, model_of
from jaxlik.models.observation import PRECISION, Observation, sources_of
from jaxlik.models.results import FamilyFit, FamilyFits


class Distribution(Model):
    _results = FamilyFit, FamilyFits
    _watched = ("_family",)
    _family: str | Family
    _sources: dict[str, Any]

    def __init__(self, family: str | Family, sources: dict[str, Any]) -> None:
        response.check_options(family, sources)
        for role, source in sources.items():
            if np.ndim(source):
                raise ModelError(f"{role} takes a number or a column name. Name it, and pass its array to fit.")
        vars(self).update(_family=family, _sources=sources)
        Observation.of(sources)

    def __repr__(self) -> str:
        options = "".join(f", {role}={source!r}" for role, source in self._sources.items())
        return f"distribution({getattr(self._family, 'name', self._family)!r}{options})"

    def _binds_in_parts(self) -> bool:
        return isinstance(self._family, Family)

    def _column_names(self, available: list[Any]) -> list[Any]:
        return ["y", *(source for source in self._sources.values() if isinstance(source, str))]

    def _restored(self, parts: list[Packed]) -> Record:
        return restored(concatenated(parts), {"family": getattr(self._family, "base", self._family)})

    def _bind(self, request: Request) -> Bound:
        observation = Observation.of(self._sources)
        arguments = Arguments(Layout(families.normal, observation))
        if request.is_table:
            table = Table(request.data[0])
            columns = {role: self._sources[role] for role in observation.roles} | dict(request.columns or {})
            sources = arguments.sources(table.names, columns)
            name = str(sources["y"])
            column = table.column(sources["y"], "the response", "Say which to use with columns={'y': ...}.")
            y, levels = response.coded(self._family, column, name)
            table.add(name, y)
            grouped = request.read_table(table, sources | {"y": name})
            rows = functools.partial(_table_rows, grouped, request.first_row)
        else:
            arguments.named(request.data)
            (y, levels), name, rows = response.coded(self._family, request.data[0], "y"), "y", None
            grouped = arguments.read(request._replace(data=(y, *request.data[1:])))
        family, batch, sources = response.with_levels(self._family, levels, None), grouped.batch, self._sources
        if not any(isinstance(column.values, jax.core.Tracer) for column in batch.columns):
            batch = response.below_threshold_missing(family, observation, batch)
            observation, fractional = response.with_fractions(family, observation, batch, request.robust)
            grouped = grouped._replace(
                faults=response.faults(family, observation, batch, name, rows), fractional=fractional
            )
        if request.weighting == "precision_weights":
            observation, batch = response.with_precision(family, observation, batch)
            sources = {**sources, PRECISION: request.weights if isinstance(request.weights, str) else PRECISION}
        layout = Layout(family, observation)
        return Bound(model_of(layout)._definition, grouped._replace(batch=batch), About(layout, name, levels, sources))


def _table_rows(grouped: Grouped, first_row: int, series: NDArray, rows: NDArray) -> NDArray:
    places = grouped.batch.columns[0].starts[series] + rows
    return first_row + (places if isinstance(grouped.table_rows, slice) else grouped.table_rows[places])


def distribution(
    family: str | Family,
    *,
    event: Any = None,
    upper: Any = None,
    entry: Any = None,
    trials: Any = None,
    threshold: Any = None,
    censor: tuple[Any, Any] | None = None,
    truncate: tuple[Any, Any] | None = None,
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
    sources = sources_of(
        event=event, upper=upper, entry=entry, trials=trials, threshold=threshold, censor=censor, truncate=truncate
    )
    return Distribution(response.named(family), sources)


def mixture(family: str | Family, components: int = 2, **options: Any) -> Model:
    """A mixture of one family, with the options of `distribution`.

    Its parameters are w1, w2, ... and mu1, mu2, ... for each of the family's, in order of location. It tries
    eight starts by default, and more for a series that they leave in doubt.
    """
    if isinstance(base := response.named(family), str):
        raise ModelError(f"A mixture of {base} is not identified. Fit one component.")
    return distribution(_mixture(base, components), **options)


_mixture = functools.lru_cache(maxsize=32, typed=True)(families.mixture)
