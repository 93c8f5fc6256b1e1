"""What the result of a built-in model remembers beyond its likelihood."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik import families
from jaxlik._errors import InputError
from jaxlik._inference.resampling import Draw
from jaxlik._results.live import LiveRecord
from jaxlik._results.record import Record
from jaxlik._results.stored import Packed, StoredRecord
from jaxlik.families._mixture import Mixture
from jaxlik.models import glm, nesting, response
from jaxlik.models.layout import Block, Layout
from jaxlik.models.observation import CENSORING, Observation
from jaxlik.models.rows import fitted_rows


class About(NamedTuple):
    layout: Layout
    response: str
    levels: tuple[Any, ...]  # of a response of categories
    sources: Mapping[str, Any]  # of the offset, the trials and so on
    formula: str = ""
    designs: Mapping[str, Any] = {}  # a `Design` for each matrix argument
    obstacle: str = ""  # why it cannot predict

    def take(self, series: NDArray) -> "About":
        return self

    def form(self) -> Any:
        """What the data decided about the model."""
        return self.levels, [design.saved() for design in self.designs.values()]

    def description(self) -> list[str]:
        family = self.layout.family
        lines = [f"{family.name} distribution of {self.response}"]
        if self.formula:
            link = getattr(family, "link", self.layout.blocks[0].link)
            lines = [f"{family.name} regression, {link} link: {self.formula}"]
        if self.levels and "trials" in family.known:
            lines.append(f"success: {self.response} = {self.levels[1]!r}; failure: {self.levels[0]!r}")
        elif self.levels:
            lines.append(f"levels: {(' < ' if family.name == 'ordinal' else ', ').join(map(repr, self.levels))}")
        return lines

    def formula_with(self, terms: Sequence[str]) -> str:
        intercept = any(str(term) == "1" for term in self.designs["X"].term_columns)
        right = [*["0"] * (not intercept), *terms]
        return f"{self.formula.partition('~')[0].strip()} ~ {' + '.join(right) or '1'}"

    @property
    def measure(self) -> str:
        """What kind of thing each term is the logarithm of."""
        support, observation = self.layout.family.support, self.layout.observation
        censored = observation.has("censor_lower", "censor_upper")
        kind = "discrete" if support.discrete else "partly discrete" if support.atom or censored else "continuous"
        extras = [f"{role}=" for role in (*CENSORING, "entry") if observation.has(role)] + ["censor="] * (
            censored and support.discrete
        )
        return kind + f" with {' and '.join(extras)}" * bool(extras)

    def limits_beyond(self, null: Record, series: int, parts: tuple[nesting.Part, nesting.Part]) -> int | None:
        """How many parameters must go to a limit for this model to become the null's; or a code, as in `edges`."""
        return nesting.formulas_obstacle(null.about, self, *parts) or nesting.limits_between(
            null.about.layout, self.layout
        )

    def simulator(self, record: LiveRecord) -> Draw | None:
        """None if rows were censored at times that the model does not describe."""
        if self.layout.observation.has(*CENSORING, "entry"):
            return None
        return lambda series, replicates, random: fitted_rows(record, np.array([series])).sample(random, replicates)

    def saved(self, record: Record, series: NDArray) -> tuple[dict[str, Any], dict[str, NDArray]]:
        layout, family = self.layout, self.layout.family
        base = family.base if isinstance(family, Mixture) else family
        figures = {name: getattr(glm.figures(record), name)[series] for name in glm.SAVED if self.formula}
        header = {
            "family": base.name,
            "built_in": response.is_built_in(base),
            "names": base.names,
            "support": (base.support.discrete, base.support.atom),
            "components": getattr(family, "components", None),
            "link": getattr(family, "link", None),
            "roles": layout.observation.roles,
            "constants": layout.observation.constants,
            "fractions": layout.observation.has_fractions,
            "obstacle": "" if isinstance(base, _Absent) else self.obstacle,
            "blocks": list(map(tuple, layout.blocks)),
            "response": self.response,
            "levels": getattr(family, "levels", self.levels),
            "sources": {role: source if isinstance(source, str) else role for role, source in self.sources.items()},
            "formula": self.formula,
            "designs": {name: design.saved() for name, design in self.designs.items()},
        }
        return header, figures

    @staticmethod
    def loaded(header: Mapping[str, Any], context: Mapping[str, Any]) -> "About":
        levels, obstacle, designs = tuple(header["levels"]), header["obstacle"], {}
        family = context.get("family")
        if header["built_in"]:
            family = response.with_levels(response.named(header["family"]), levels, header["link"])
        elif not isinstance(family, families.Family):
            family = _Absent(header["family"], header["names"], *header["support"])
            obstacle = f"The family {family.name} is not built in. Load with context={{'family': ...}}."
        family = response.for_regression(family) if header["formula"] else family
        family = families.mixture(family, header["components"]) if header["components"] else family
        observation = Observation(tuple(header["roles"]), tuple(header["constants"]), header["fractions"])
        layout = Layout(family, observation, tuple(Block(*fields) for fields in header["blocks"]))
        if header["formula"]:
            from jaxlik._data.formulas.design import Design

            designs = {name: Design.loaded(saved, context) for name, saved in header["designs"].items()}
        return About(layout, header["response"], levels, header["sources"], header["formula"], designs, obstacle)

    def check_usable(self) -> None:
        if self.obstacle:
            raise InputError(self.obstacle)


def restored(contents: Packed, context: Mapping[str, Any]) -> StoredRecord:
    record = StoredRecord(*contents, About.loaded(contents.header["model"], context))
    if record.about.formula:
        record.remember(glm.Figures, lambda: SimpleNamespace(**{name: contents.arrays[name] for name in glm.SAVED}))
    return record


class _Absent(families.Family):
    """Stands in for a user's own family in a loaded result."""

    def __init__(self, name: str, names: Sequence[str], discrete: bool, atom: bool) -> None:
        self.name, self.params = name, dict.fromkeys(names, 0.0)
        self.support = families.Support(discrete=discrete, atom=atom)
