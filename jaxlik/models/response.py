"""Finds a family by name, codes a response of categories, and checks a response against its family."""

import dataclasses
import difflib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik import families
from jaxlik._data.batch import Batch, chunks, starts_of
from jaxlik._data.categories import as_pandas, holds_numbers, levels_of
from jaxlik._data.extras import WEIGHTS
from jaxlik._data.numbers import Shared, as_array, is_nested
from jaxlik._errors import DataError, ModelError
from jaxlik.families import Family
from jaxlik.families._categorical import Categorical
from jaxlik.models.observation import PRECISION, Check, Observation

_ALIASES = {
    "gaussian": "normal",
    "t": "student_t",
    "tobit": "rectified_normal",
    "bernoulli": "binomial",
    "log_normal": "lognormal",
    "loglogistic": "log_logistic",
    "generalised_pareto": "gpd",
}
_CATEGORICAL = ("ordinal", "multinomial")
_MOST_LEVELS, _ROWS_AT_ONCE = 100, 2**20


def named(family: str | Family) -> str | Family:
    """The family; or its name, if it must wait for the levels in the data."""
    if isinstance(family, Family):
        return family
    name = str(family).lower().replace("-", "_").replace(" ", "_").replace("generalized", "generalised")
    name, options = _ALIASES.get(name, name), [*families.ALL, *_CATEGORICAL]
    if name not in options:
        close = difflib.get_close_matches(name, options, 1)
        advice = f"Did you mean {close[0]!r}?" if close else f"Use a jl.families.Family, or one of {options}."
        raise ModelError(f"There is no family {family!r}. {advice}")
    return families.ALL.get(name, name)


def check_options(family: str | Family, sources: Mapping[str, Any]) -> None:
    if "trials" in sources and (isinstance(family, str) or "trials" not in family.known):
        raise ModelError(f"trials= belongs to the binomial families, not to {getattr(family, 'name', family)}.")


@functools.lru_cache(maxsize=32)
def with_levels(family: str | Family, levels: tuple[Any, ...], link: str | None) -> Family:
    if isinstance(family, Family):
        return family
    return families.ordinal(levels, link or "logit") if family == "ordinal" else families.multinomial(levels)


@functools.lru_cache(maxsize=64)
def for_regression(family: Family) -> Family:
    return family.for_regression()


def is_built_in(family: Family) -> bool:
    original = families.ALL.get(family.name)
    if isinstance(family, Categorical) or original is None:
        return isinstance(family, Categorical)
    return type(family) in (type(original), type(for_regression(original))) and family.support == original.support


def coded(family: str | Family, y: Any, name: str) -> tuple[Any, tuple[Any, ...]]:
    """The response as numbers, in the same arrangement, and its levels if it has any."""
    if isinstance(y, Shared):
        codes, levels = coded(family, y.value, name)
        return Shared(codes), levels
    binary = isinstance(family, Family) and "trials" in family.known
    if not (binary or isinstance(family, str | Categorical)):
        return y, ()
    if isinstance(family, Family) and holds_numbers(y[0] if is_nested(y) else y):
        return y, ()
    if binary and isinstance(y, np.ndarray) and y.dtype == bool:
        return y, (False, True)
    parts = list(y) if is_nested(y) else None
    column = as_pandas(y if parts is None else np.concatenate(list(map(as_array, parts))), name)
    levels = tuple(family.levels) if isinstance(family, Categorical) else levels_of(column)
    if binary and column.dropna().isin([False, True]).all():
        levels = False, True
    elif binary and len(levels) != 2:
        raise DataError(f"{name} has the levels {list(levels[:6])}, but {family.name} needs two, or counts.")  # type: ignore[union-attr]
    elif family == "ordinal" and column.dtype.kind not in "biuf" and not getattr(column.dtype, "ordered", False):
        raise DataError(
            f"The order of the levels of {name}, {list(levels[:6])}, is unknown. Code them as numbers, "
            "or as an ordered pandas Categorical or a polars Enum."
        )
    if len(levels) > _MOST_LEVELS:
        raise DataError(f"{name} has {len(levels)} levels, and the limit is {_MOST_LEVELS}. Is it a measurement?")
    codes = column.astype(object).map({level: float(code) for code, level in enumerate(levels)}).to_numpy(float)
    for row in np.flatnonzero(np.isnan(codes) & column.notna().to_numpy())[:1]:
        raise DataError(f"In row {row}, {name} is {column[row]!r}, which is none of the levels {list(levels)}.")
    return (codes if parts is None else np.split(codes, np.cumsum(list(map(len, parts)))[:-1])), levels


def below_threshold_missing(family: Family, observation: Observation, batch: Batch) -> Batch:
    """The generalised Pareto describes the peaks over its threshold, so the other rows are left out."""
    if family is not families.gpd or not observation.has("threshold"):
        return batch
    columns = _flat(observation, batch)
    return batch.with_flat("y", np.where(columns["y"] > columns["threshold"], columns["y"], np.nan))


def with_fractions(
    family: Family, observation: Observation, batch: Batch, robust: bool
) -> tuple[Observation, NDArray | None]:
    """Under robust errors a Poisson or binomial response may have fractions. Also says which series do."""
    if not robust or not observation.takes_fractions(family):
        return observation, None
    columns = _flat(observation, batch)
    with np.errstate(invalid="ignore"):
        fractional = batch.sums((columns["y"] % 1 > 0) | (columns.get("trials", 1) % 1 > 0)) > 0
    return (
        (dataclasses.replace(observation, has_fractions=True), fractional) if fractional.any() else (observation, None)
    )


def with_precision(family: Family, observation: Observation, batch: Batch) -> tuple[Observation, Batch]:
    """The weights of a batch become a column that the family reads."""
    if not family._precision:
        raise ModelError(
            f"precision_weights= needs a family with a scale, and {family.name} has none. Give an exposure as offset=, "
            "the size of a proportion's sample as trials=, or other weights as sampling_weights=."
        )
    batch = batch.mapped(
        lambda column: dataclasses.replace(column, name=PRECISION) if column.name == WEIGHTS else column
    )
    return dataclasses.replace(observation, roles=(*observation.roles, PRECISION)), batch


def _flat(observation: Observation, batch: Batch) -> dict[str, NDArray]:
    columns = {c.name: batch.flat(c) for c in batch.columns if c.name in ("y", WEIGHTS, *observation.roles)}
    for name, values in columns.items():
        if values.ndim > 1:
            raise DataError(f"{name} has rows of shape {values.shape[1:]}. It must hold one number for each row.")
    return {role: np.broadcast_to(value, len(columns["y"])) for role, value in observation.complete(columns).items()}


def faults(
    family: Family,
    observation: Observation,
    batch: Batch,
    name: str,
    rows: Callable[[NDArray, NDArray], NDArray] | None,
    more: Callable[[Batch], Iterable[Check]] | None = None,
) -> dict[int, str]:
    """For each series that cannot be fitted, its first bad value and where it stands.

    `rows(series, rows)` gives the numbers by which the user knows some rows. By default they count within each series.
    """
    found: dict[int, str] = {}
    for series in chunks(batch.lengths, _ROWS_AT_ONCE):
        some = batch.take(series)
        for one, row, text, count in _failures(family, observation, some, name, more(some) if more else ()):
            row = row if rows is None else int(rows(series[one], row))
            text = f"In row {row}, counted from 0, {text}." + f" {count} rows fail so." * int(count > 1)
            found.setdefault(int(series[one]), text)
    return found


def _failures(
    family: Family, observation: Observation, batch: Batch, name: str, more: Iterable[Check]
) -> Iterator[tuple[Any, Any, str, int]]:
    """For each check and each series that fails it: the series, its first such row, the fault and their number."""
    columns = _flat(observation, batch)
    absent = [np.isnan(values) for role, values in columns.items() if role not in ("y", "upper")]
    no_value, no_end = np.isnan(columns["y"]), np.isnan(columns.get("upper", columns["y"]))
    counted = ~functools.reduce(np.logical_or, absent, no_value & no_end)
    remedy = "Write -inf or inf for an open end, or drop the row"
    half_open: Check = (no_value != no_end, lambda _: f"only one of {name} and its upper end is missing. {remedy}")
    firsts = starts_of(batch.lengths)
    with np.errstate(all="ignore"):
        checks: Iterable[Check] = [*more, half_open, *observation.checks(family, name, columns)]
    for failed, describe in checks:
        if len(bad := np.flatnonzero(failed & counted)):
            owners = np.searchsorted(firsts, bad, "right") - 1
            for one, first, count in zip(*np.unique(owners, return_index=True, return_counts=True), strict=True):
                row = {role: values[bad[first]] for role, values in columns.items()} | {"position": int(bad[first])}
                yield one, bad[first] - firsts[one], describe(row), int(count)
