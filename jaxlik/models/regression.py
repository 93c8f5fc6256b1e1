"""Regression on a formula, for any family."""

import dataclasses
import inspect
import types
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, cast

from jaxlik import families
from jaxlik.extend import Dataset, Model, ModelError, Problem, Reader, Request
from jaxlik.families import LINKS, Family, LogOf, Ordinal
from jaxlik.models import response
from jaxlik.models.description import RegressionDescription
from jaxlik.models.layout import Block, Layout, model_of
from jaxlik.models.observation import Observation, Source, sources_of

if TYPE_CHECKING:
    from jaxlik.extend import Formulas

_SUITABLE_LINKS = {
    "identity": ("identity", "log", "inverse"),
    "log": ("log", "identity", "inverse"),
    "logit": ("logit", "probit", "cloglog", "log", "identity"),
}


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Regression(Reader):
    formulas: "Formulas"
    family: str | Family
    link: str | None
    predicted: tuple[str, ...]  # the other parameters that have a formula
    options: Mapping[str, object]  # the offset and so on, with their names in place of arrays

    @property
    def formula(self) -> str:
        return self.formulas.formula

    def __repr__(self) -> str:
        return f"regression({self.formula!r}, {getattr(self.family, 'name', self.family)!r})"

    def form(self, levels: tuple[Hashable, ...]) -> tuple[Family, dict[str, str]]:
        """The family as a regression has it, and the link of each parameter that has a formula."""
        family = response.for_regression(response.with_levels(self.family, levels, self.link))
        links, main = family.links, family.predicted[0]
        for name in set(self.predicted) - (links.keys() - set(family.predicted)):
            others = [name for name in links if name not in family.predicted]
            raise ModelError(f"formulas= names {name!r}, but the other parameters of {family.name} are {others}.")
        # These families have their link built in.
        built_in = [family.link] if hasattr(family, "link") else []
        built_in += ["identity"] * isinstance(family, LogOf)
        suitable = built_in or _SUITABLE_LINKS[links[main]]
        if self.link is not None and self.link not in suitable:
            problem = f"does not suit {family.name}" if self.link in LINKS else "is unknown"
            raise ModelError(f"link={self.link!r} {problem}. Use one of {list(suitable)}.")
        chosen = dict.fromkeys(family.predicted, links[main] if built_in else self.link or links[main])
        return family, chosen | {name: links[name] for name in links if name in self.predicted}

    @property
    def context(self) -> Mapping[str, object]:
        return {**self.formulas.context, "family": self.family}

    def columns_read(self, available: list[str]) -> list[str]:
        return self.formulas.columns_read(available)

    def bind(self, request: Request) -> Problem:
        def vetted(dataset: Dataset) -> Dataset:
            return response.vetted(self.form(dataset.levels)[0], Observation.of(self.options), request.robust, dataset)

        dataset, designs = self.formulas.read(request, response.coder_for(self.family), vetted)
        (family, links), blocks = self.form(dataset.levels), []
        for parameter, link in links.items():
            main = parameter in family.predicted
            design = designs[argument := "X" if main else f"X_{parameter}"]
            prefix = "" if family.predicted == [parameter] else _prefix(family, parameter, link)
            names = tuple(prefix + name for name in design.names)
            blocks.append(Block(parameter, link, argument, names, design.constant, "Intercept" in design.names, main))
        observation, sources, dataset = response.as_observed(family, self.options, request, dataset)
        layout = Layout(family, observation, tuple(blocks))
        description = RegressionDescription(
            layout, dataset.response, dataset.levels, sources, self.formulas.formula, designs
        )
        return model_of(layout).problem(dataset, description, fitted_once=True)


def _prefix(family: Family, parameter: str, link: str) -> str:
    if family.name == "normal" and parameter == "sigma":
        return "logsd_"
    return f"log{parameter}_" if link == "log" else f"{parameter}_"


def regression(
    formula: str,
    family: str | Family = "normal",
    link: str | None = None,
    *,
    formulas: Mapping[str, str] | None = None,
    offset: Source = None,
    event: Source = None,
    upper: Source = None,
    entry: Source = None,
    trials: Source = None,
    threshold: Source = None,
    censor: tuple[Source, Source] | None = None,
    truncate: tuple[Source, Source] | None = None,
) -> Model:
    """A regression, to be fitted to one table. Coefficients are named by their terms.

    `fit_many(table, by=...)` fits each group. `fit_many(table, responses)` fits many responses to one design:
    an array of shape (series, rows), a list of column names, or a table with one column for each.

    Args:
        formula: Such as `"y ~ x * C(g) + bs(age, df=4)"`. It is evaluated as Python, so it must be trusted.
        family: A name from `jl.families`, `"tobit"`, or a `Family`.
        link: `"identity"`, `"log"`, `"logit"`, `"probit"`, `"cloglog"` or `"inverse"`. By default the family's.
        formulas: For its other parameters, such as `{"sigma": "~ z"}`.
        offset: Added to the linear predictor. This and the options of `jl.distribution` each take a number,
            an array, a column name, or an expression such as `"log(exposure)"`.
    """
    from jaxlik.extend import Formulas

    sources = sources_of(
        event=event,
        upper=upper,
        entry=entry,
        trials=trials,
        threshold=threshold,
        censor=censor,
        truncate=truncate,
        offset=offset,
    )
    family, formulas = families.named(family), dict(formulas or {})
    response.check_options(family, sources)
    caller = cast(types.FrameType, cast(types.FrameType, inspect.currentframe()).f_back)
    # The matrices must stand in the order of the family's parameters.
    order = response.for_regression(response.with_levels(family, (0, 1), link)).names
    others = {f"X_{name}": formulas[name] for name in order if name in formulas}
    columns = {role: sources[role] for role in Observation.of(sources).roles}
    has_cuts = family == "ordinal" or isinstance(family, Ordinal)
    parts = Formulas(formula, others, columns, {**caller.f_globals, **caller.f_locals}, has_cuts)
    options = {
        role: source if isinstance(source, str) or role not in columns else role for role, source in sources.items()
    }
    model = Regression(parts, family, link, tuple(formulas), options)
    model.form((0, 1))  # so that a wrong option fails here
    return model
