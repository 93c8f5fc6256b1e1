"""What a family asks of its response: its levels, its support, and the columns that go with it."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from jaxlik import families
from jaxlik.extend import Batch, Categories, Check, Coder, DataError, Dataset, ModelError, Request
from jaxlik.families import Categorical, Family
from jaxlik.models.observation import PRECISION, Observation


def check_options(family: str | Family, sources: Mapping[str, object]) -> None:
    if "trials" in sources and (isinstance(family, str) or "trials" not in family.known):
        raise ModelError(f"trials= belongs to the binomial families, not to {getattr(family, 'name', family)}.")


@functools.lru_cache(maxsize=32)
def with_levels(family: str | Family, levels: tuple[Hashable, ...], link: str | None) -> Family:
    if isinstance(family, Family):
        return family
    return families.ordinal(levels, link or "logit") if family == "ordinal" else families.multinomial(levels)


@functools.lru_cache(maxsize=64)
def for_regression(family: Family) -> Family:
    return family.for_regression()


def _flat(observation: Observation, batch: Batch) -> dict[str, NDArray]:
    columns = {c.name: batch.flat(c) for c in batch.columns if c.name in ("y", *observation.roles)}
    for name, values in columns.items():
        if values.ndim > 1:
            raise DataError(f"{name} has rows of shape {values.shape[1:]}. It must hold one number for each row.")
    return {role: np.broadcast_to(value, len(columns["y"])) for role, value in observation.complete(columns).items()}


def coder_for(family: str | Family) -> Coder | None:
    if isinstance(family, Family) and not isinstance(family, Categorical) and "trials" not in family.known:
        return None
    return Coder(functools.partial(_levels, family), of_numbers=isinstance(family, str))


def _levels(family: str | Family, found: Categories) -> tuple[Hashable, ...]:
    name, levels, is_ordered = found
    if isinstance(family, Categorical):
        return tuple(family.levels)
    if isinstance(family, Family) and set(levels) <= {False, True}:
        return False, True
    if isinstance(family, Family) and len(levels) != 2:
        raise DataError(f"{name} has the levels {list(levels[:6])}, but {family.name} needs two, or counts.")
    if family == "ordinal" and not is_ordered:
        remedy = "Code them as numbers, or as an ordered pandas Categorical or a polars Enum."
        raise DataError(f"The order of the levels of {name}, {list(levels[:6])}, is unknown. {remedy}")
    return levels


def vetted(family: Family, observation: Observation, robust: bool, dataset: Dataset) -> Dataset:
    """The data with a fault for each series that the family cannot describe.

    The generalised Pareto describes the peaks over its threshold, so the other rows become missing. Under robust errors
    a Poisson or binomial response may have fractions, which make a quasi-likelihood.
    """
    batch = dataset.batch
    if family is families.gpd and observation.has("threshold"):
        columns = _flat(observation, batch)
        batch = batch.with_flat("y", np.where(columns["y"] > columns["threshold"], columns["y"], np.nan))
    if robust and observation.takes_fractions(family):
        columns = _flat(observation, batch)
        with np.errstate(invalid="ignore"):
            quasi = batch.sums((columns["y"] % 1 > 0) | (columns.get("trials", 1) % 1 > 0)) > 0
        dataset = dataset._replace(quasi=quasi if quasi.any() else None)
    observation = dataclasses.replace(observation, has_fractions=dataset.quasi is not None)
    return dataset._replace(batch=batch).checked(functools.partial(_checks, family, observation, dataset.response))


def _checks(family: Family, observation: Observation, name: str, batch: Batch) -> Iterator[Check]:
    """A row that will be left out for a missing value is not checked."""
    columns = _flat(observation, batch)
    no_value, no_end = np.isnan(columns["y"]), np.isnan(columns.get("upper", columns["y"]))
    others = [batch.flat(c) for c in batch.columns if c.name not in ("y", "upper") and c.values.ndim == 1]
    counted = ~functools.reduce(np.logical_or, map(np.isnan, others), no_value & no_end)
    remedy = "Write -inf or inf for an open end, or drop the row"
    yield (no_value != no_end) & counted, lambda _: f"only one of {name} and its upper end is missing. {remedy}"
    for failed, describe in observation.checks(family, name, columns):
        yield failed & counted, functools.partial(_in_row, describe, columns)


def _in_row(describe: Callable[[Mapping[str, float]], str], columns: Mapping[str, NDArray], row: int) -> str:
    return describe({role: values[row] for role, values in columns.items()})


def as_observed(
    family: Family, sources: Mapping[str, object], request: Request, dataset: Dataset
) -> tuple[Observation, Mapping[str, object], Dataset]:
    """How the vetted data were observed, and from which sources. The family reads any precision weights."""
    observation = dataclasses.replace(Observation.of(sources), has_fractions=dataset.quasi is not None)
    if request.weighting != "precision_weights":
        return observation, sources, dataset
    if not family.precision_powers:
        raise ModelError(
            f"precision_weights= needs a family with a scale, and {family.name} has none. Give an exposure as offset=, "
            "the size of a proportion's sample as trials=, or other weights as sampling_weights=."
        )
    batch = dataset.batch.mapped(lambda c: dataclasses.replace(c, name=PRECISION) if c.name == "weights=" else c)
    observation = dataclasses.replace(observation, roles=(*observation.roles, PRECISION))
    source = request.weights if isinstance(request.weights, str) else PRECISION
    return observation, {**sources, PRECISION: source}, dataset._replace(batch=batch)
