"""How a response was observed: censored, truncated, above a threshold, or out of so many trials."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlik import families
from jaxlik.extend import ModelError
from jaxlik.families import Family

Columns = Mapping[str, Any]
RowCheck = tuple[NDArray, Callable[[Mapping[str, float]], str]]  # the rows that fail, and from one's values, why
type Source = str | ArrayLike | None  # of a column: its name, an expression, a number or an array
CENSORING = ("event", "upper")
PRECISION = "precision"


def sources_of(**options: Any) -> dict[str, Any]:
    """The options that were given, each a number, an array or a column name. A pair of limits becomes two."""
    sources: dict[str, Any] = {}
    for role, source in options.items():
        if role in ("censor", "truncate") and source is not None:
            if not isinstance(source, tuple | list) or len(source) != 2:
                raise ModelError(f"{role}={source!r} must be a pair (lower, upper), with None for no limit.")
            sources |= {f"{role}_lower": source[0], f"{role}_upper": source[1]}
        else:
            sources[role] = role if source is True else source
    return {role: source for role, source in sources.items() if source is not None and source is not False}


def is_number(source: object) -> bool:
    return isinstance(source, int | float | np.number)


@dataclasses.dataclass(frozen=True)
class Observation:
    roles: tuple[str, ...]  # the columns beside y
    constants: tuple[tuple[str, float], ...]
    has_fractions: bool = False  # in place of counts, so that the terms are a quasi-likelihood

    @staticmethod
    def of(sources: Mapping[str, Any]) -> "Observation":
        if sources.keys() >= set(CENSORING):
            raise ModelError("Give event= or upper=, not both. An upper end of inf marks right censoring.")
        constants = tuple((role, float(source)) for role, source in sources.items() if is_number(source))
        return Observation(tuple(role for role in sources if role not in dict(constants)), constants)

    def has(self, *roles: str) -> bool:
        return any(role in self.roles or role in dict(self.constants) for role in roles)

    @property
    def is_plain(self) -> bool:
        """Whether each term is just the family's own density."""
        return {*self.roles, *dict(self.constants)} <= {"trials", "offset", PRECISION}

    def takes_fractions(self, family: Family) -> bool:
        """Whether the estimates are consistent for any response with the right mean."""
        return self.is_plain and family in (families.poisson, families.binomial)

    def complete(self, columns: Columns) -> dict[str, Any]:
        return {**dict(self.constants), **columns}

    def known(self, family: Family, columns: Columns) -> list[Any]:
        return [columns.get(name, default) for name, default in family.known.items()]

    def family(self, family: Family, columns: Columns) -> Family:
        """The family of the values as they are recorded."""
        if self.has_fractions:
            family = families.with_fractions(family)
        if "threshold" in columns:
            family = families.shifted(family, columns["threshold"])
        for role, limited in (("truncate", families.truncated), ("censor", families.censored)):
            if self.has(f"{role}_lower", f"{role}_upper"):
                family = limited(family, columns.get(f"{role}_lower"), columns.get(f"{role}_upper"))
        return family

    def terms(self, family: Family, params: list[Any], columns: Columns) -> Any:
        y, family, arguments = columns["y"], self.family(family, columns), [*params, *self.known(family, columns)]
        terms = family.logpdf(y, *arguments)
        if "event" in columns:
            terms = jnp.where(columns["event"] == 0, family.logsf(y, *arguments), terms)
        if "upper" in columns:
            exact = columns["upper"] == y
            between = family.log_between(y, jnp.where(exact, math.inf, columns["upper"]), *arguments)
            terms = jnp.where(exact, terms, between)
        return terms - family.logsf(columns["entry"], *arguments) if "entry" in columns else terms

    def start(self, family: Family, columns: Columns) -> dict[str, Any]:
        """Start values, as if each censored value had been seen at its limit, or in the middle of its interval."""
        y, known, family = columns["y"], self.known(family, columns), self.family(family, columns)
        if "upper" in columns:
            upper = jnp.where(columns["upper"] < math.inf, columns["upper"], y)
            y = (jnp.where(y > -math.inf, y, upper) + upper) / 2
        if self.has(*CENSORING):
            inside = family.support_given(*known).contains(jnp.floor(y) if family.support.discrete else y)
            y = jnp.where(inside, y, jnp.sum(jnp.where(inside, y, 0.0)) / jnp.sum(inside))
        return family.start(y, *known)

    def checks(self, family: Family, response: str, columns: Mapping[str, NDArray]) -> Iterator[RowCheck]:
        """`columns` are whole, with NaN for missing values."""
        y = columns["y"]
        for role in ("offset", "threshold", "trials"):
            if role in columns:
                yield np.isinf(columns[role]), lambda row, role=role: f"{role} is {row[role]}"  # type: ignore[misc]
        if "trials" in columns:
            no_count = (columns["trials"] < 0) | (columns["trials"] % 1 > 0) & (not self.has_fractions)
            yield no_count, lambda row: f"trials is {row['trials']:g}, which is no count"
        if "event" in columns:
            remedy = "It must be 1 for an event and 0 for censoring"
            yield (columns["event"] != 0) & (columns["event"] != 1), lambda row: f"event is {row['event']:g}. {remedy}"
        if "upper" in columns:
            yield columns["upper"] < y, lambda row: f"{response} is {row['y']:g}, above its upper end {row['upper']:g}"
        if "entry" in columns:
            yield columns["entry"] > y, lambda row: f"{response} is {row['y']:g}, before its entry at {row['entry']:g}"

        def support(columns: Columns) -> families.Support:
            return self.family(family, columns).support_given(*self.known(family, columns))

        exact, ends = columns.get("event", 1) != 0, support(columns)
        exact &= columns["upper"] == y if "upper" in columns else True
        impossible = (y >= ends.upper) | (columns.get("upper", math.inf) < ends.lower)
        impossible |= (y < ends.lower) & ("event" in columns)
        hint = " Give the number of trials with trials=." * ("trials" in family.known and not self.has("trials"))
        if self.takes_fractions(family) and not self.has_fractions and np.any(y % 1 > 0):
            hint += " Fractions need robust errors, as from cov='sandwich'."
        failed, note = np.where(exact, ~ends.contains(y), impossible), f".{hint}".rstrip(".")
        yield failed, lambda row: f"{response} is {row['y']:.15g}, but {family.name} takes {support(row)}{note}"
