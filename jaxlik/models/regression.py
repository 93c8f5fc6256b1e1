"""Regression on a formula, for any family."""

import dataclasses
import inspect
import re
from collections.abc import Mapping
from typing import Any

from jaxlik._data.read import Request
from jaxlik._errors import ModelError
from jaxlik._model import Model
from jaxlik._problem.definition import Bound
from jaxlik._results.record import Record
from jaxlik._results.stored import Packed, concatenated
from jaxlik.families import Family
from jaxlik.families._categorical import Ordinal
from jaxlik.families._derived import LogOf
from jaxlik.families._links import LINKS
from jaxlik.models import response
from jaxlik.models.description import About, restored
from jaxlik.models.layout import Block, Layout, model_of
from jaxlik.models.observation import PRECISION, Observation, sources_of
from jaxlik.models.results import RegressionFit, RegressionFits

_SUITABLE_LINKS = {
    "identity": ("identity", "log", "inverse"),
    "log": ("log", "identity", "inverse"),
    "logit": ("logit", "probit", "cloglog", "log", "identity"),
}


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Regression(Model):
    formula: str
    family: str | Family
    link: str | None
    formulas: Mapping[str, str]
    sources: Mapping[str, Any]
    context: Mapping[str, Any]
    _results = RegressionFit, RegressionFits
    _watched = ("family", "context")

    def __repr__(self) -> str:
        return f"regression({self.formula!r}, {getattr(self.family, 'name', self.family)!r})"

    def _form(self, levels: tuple[Any, ...]) -> tuple[Family, dict[str, str]]:
        """The family as a regression has it, and the link of each parameter that has a formula."""
        family = response.for_regression(response.with_levels(self.family, levels, self.link))
        links, main = family.links, family.predicted[0]
        for name in self.formulas.keys() - (links.keys() - set(family.predicted)):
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
        return family, chosen | {name: links[name] for name in links if name in self.formulas}

    def _binds_in_parts(self) -> bool:
        return False

    def _column_names(self, available: list[Any]) -> list[Any]:
        """A lone dot stands for all."""
        text = " ".join(
            [self.formula, *self.formulas.values(), *(s for s in self.sources.values() if isinstance(s, str))]
        )
        return [name for name in available if str(name) in text or re.search(r"[~+(\s]\.(?!\w)", text)]

    def _restored(self, parts: list[Packed]) -> Record:
        return restored(concatenated(parts), {**self.context, "family": self.family})

    def _bind(self, request: Request) -> Bound:
        from jaxlik._data.formulas.reading import read

        found = read(self, request, Observation.of(self.sources), lambda levels: self._form(levels)[0])
        (family, links), blocks = self._form(found.levels), []
        for parameter, link in links.items():
            main = parameter in family.predicted
            argument = "X" if main else f"X_{parameter}"
            design = found.designs[argument]
            prefix = "" if family.predicted == [parameter] else _prefix(family, parameter, link)
            names = tuple(prefix + name for name in design.names)
            blocks.append(Block(parameter, link, argument, names, design.constant, "Intercept" in design.names, main))
        observation, grouped, sources = found.observation, found.grouped, found.sources
        if request.weighting == "precision_weights":
            observation, batch = response.with_precision(family, observation, grouped.batch)
            grouped = grouped._replace(batch=batch)
            sources = {**sources, PRECISION: request.weights if isinstance(request.weights, str) else PRECISION}
        layout, obstacle = Layout(family, observation, tuple(blocks)), ""
        if found.unrepeatable:
            obstacle = (
                f"{found.unrepeatable[0]} reads other rows of its series, so it has no value for new rows. To predict, "
                "add it to the table as a column of its own, and fit that."
            )
        about = About(layout, found.response, found.levels, sources, self.formula, found.designs, obstacle)
        definition = model_of(layout)._definition
        return Bound(definition, grouped, about, fleeting=True, scale=layout.scale(definition.space.labels))

    @property
    def has_cuts(self) -> bool:
        return self.family == "ordinal" or isinstance(self.family, Ordinal)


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
    offset: Any = None,
    event: Any = None,
    upper: Any = None,
    entry: Any = None,
    trials: Any = None,
    threshold: Any = None,
    censor: tuple[Any, Any] | None = None,
    truncate: tuple[Any, Any] | None = None,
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
    from jaxlik._data.formulas import design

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
    family, formulas = response.named(family), dict(formulas or {})
    response.check_options(family, sources)
    if not design.parse(formula)[0]:
        raise ModelError(f"The formula {formula!r} has no response. Write it as 'y ~ x'.")
    for name in (name for name, text in formulas.items() if design.parse(text)[0]):
        raise ModelError(f"formulas[{name!r}] has a response. Write it as '~ x'.")
    caller: Any = inspect.currentframe().f_back  # type: ignore[union-attr]
    texts = [formula, *formulas.values(), *(source for source in sources.values() if isinstance(source, str))]
    context = design.context_of(texts, {**caller.f_globals, **caller.f_locals})
    model = Regression(formula, family, link, formulas, sources, context)
    model._form((0, 1))  # so that a wrong option fails here
    Observation.of(sources)
    return model
