"""What the results of distributions and regressions know beyond their likelihood."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from jaxlik import families
from jaxlik.extend import DataError, Description, Draw, InputError, Nesting, Query, Scale, Table, View
from jaxlik.families import Family, Mixture
from jaxlik.models import glm, nesting, response
from jaxlik.models.layout import Block, Layout
from jaxlik.models.observation import CENSORING, PRECISION, Observation
from jaxlik.models.predict import Basis, predictions
from jaxlik.models.rows import Fitted

if TYPE_CHECKING:
    from jaxlik.extend import Design


@dataclasses.dataclass(frozen=True, eq=False)
class FamilyDescription(Description):
    layout: Layout
    response: str
    levels: tuple[Hashable, ...]  # of a response of categories
    sources: Mapping[str, object]  # of the offset, the trials and so on
    formula: str = ""
    designs: Mapping[str, "Design"] = dataclasses.field(default_factory=dict)  # by the names of their matrices
    stored: Mapping[str, NDArray] = dataclasses.field(default_factory=dict)  # the figures of a loaded regression

    kind = "family"

    def rows(self, view: View) -> Fitted:
        """The fitted distribution in each row that was used."""
        return Fitted.of(self.layout, view.params, view.batch)

    def form(self) -> object:
        return self.levels, [design.saved() for design in self.designs.values()]

    def title(self) -> list[str]:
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

    @property
    def measure(self) -> str:
        support, observation = self.layout.family.support, self.layout.observation
        censored = observation.has("censor_lower", "censor_upper")
        kind = "discrete" if support.discrete else "partly discrete" if support.atom or censored else "continuous"
        extras = [f"{role}=" for role in (*CENSORING, "entry") if observation.has(role)]
        extras += ["censor="] * (censored and support.discrete)
        return kind + f" with {' and '.join(extras)}" * bool(extras)

    def limits_beyond(self, null: View, alternative: View) -> int | None:
        small = null.description
        if not isinstance(small, FamilyDescription):
            return None
        if self.formula and not (null.is_live and alternative.is_live):
            if not self._has_all_names(small):
                return Nesting.UNVERIFIED
        elif self.formula and not nesting.spans(small.layout, self.layout, null, alternative):
            return Nesting.NOT_NESTED
        return nesting.limits_between(small.layout, self.layout)

    def _has_all_names(self, small: "FamilyDescription") -> bool:
        links = {block.design: block.link for block in self.layout.blocks}
        blocks = small.layout.blocks
        has_names = (set(small.designs[b.design].names) <= set(self.designs[b.design].names) for b in blocks)
        same_links = all(block.link == links.get(block.design) for block in blocks)
        return small.sources.get("offset") == self.sources.get("offset") and same_links and all(has_names)

    def simulator(self, view: View) -> Draw | None:
        """Draws from the fitted family; or None if rows were censored at times that the model does not describe."""
        if self.layout.observation.has(*CENSORING, "entry"):
            return None
        return lambda series, replicates, random: self.rows(view.take(np.array([series]))).sample(random, replicates)

    def predict(self, view: View, query: Query) -> dict[str, NDArray]:
        layout, table, nobs = self.layout, query.table, view.column("nobs")
        if isinstance(absent := getattr(layout.family, "base", layout.family), _Absent):
            raise InputError(f"The family {absent.name} is not built in. Load with context={{'family': ...}}.")
        if table.names == [""] and any(design.factors for design in self.designs.values()):
            raise DataError("predict needs a table with the columns of the formula.")
        df = np.full(len(view), np.inf)
        if layout.spread in layout.constants:
            is_fixed = view.column("se")[:, list(view.params).index(layout.constants[layout.spread])] == 0
            df = np.where(is_fixed, np.inf, self._scale_df(view))
        columns = {role: self._new_column(table, role) for role in layout.observation.roles}
        columns |= {argument: design.matrix(table) for argument, design in self.designs.items()}
        return predictions(layout, Basis(view.params, view.spread(), df, nobs, view.bias()), columns, query)

    def _scale_df(self, view: View) -> NDArray:
        return np.where(view.column("nobs") > 1, view.column("nobs") - 1, np.nan)

    def _new_column(self, table: Table, role: str) -> NDArray:
        source = source if isinstance(source := self.sources[role], str) else role
        is_absent = source not in table.names and (source.isidentifier() or role == PRECISION)
        if role in (*CENSORING, "entry") or (role in ("trials", PRECISION) and is_absent):
            return np.ones(table.length)
        if self.designs:
            return self.designs["X"].column(table, source, role)
        return table.numbers(source if source in table.names else role, role)

    def saved(self, view: View) -> tuple[dict[str, Any], dict[str, NDArray]]:
        layout, family = self.layout, self.layout.family
        base = family.base if isinstance(family, Mixture) else family
        return {
            "family": base.name,
            "built_in": base.is_built_in,
            "names": base.names,
            "support": (base.support.discrete, base.support.atom),
            "components": getattr(family, "components", None),
            "link": getattr(family, "link", None),
            "roles": layout.observation.roles,
            "constants": layout.observation.constants,
            "fractions": layout.observation.has_fractions,
            "blocks": list(map(tuple, layout.blocks)),
            "response": self.response,
            "levels": getattr(family, "levels", self.levels),
            "sources": {role: source if isinstance(source, str) else role for role, source in self.sources.items()},
            "formula": self.formula,
            "designs": {name: design.saved() for name, design in self.designs.items()},
        }, {}

    @classmethod
    def loaded(cls, fields: Any, arrays: Mapping[str, NDArray], context: Mapping[str, Any]) -> Self:
        levels, family, designs = tuple(fields["levels"]), context.get("family"), {}
        if fields["built_in"]:
            family = response.with_levels(families.named(fields["family"]), levels, fields["link"])
        elif not isinstance(family, Family):
            family = _Absent(fields["family"], fields["names"], *fields["support"])
        family = response.for_regression(family) if fields["formula"] else family
        family = families.mixture(family, fields["components"]) if fields["components"] else family
        observation = Observation(tuple(fields["roles"]), tuple(fields["constants"]), bool(fields["fractions"]))
        layout = Layout(family, observation, tuple(Block(*block) for block in fields["blocks"]))
        if fields["formula"]:
            from jaxlik.extend import Design

            designs = {name: Design.loaded(saved, context) for name, saved in fields["designs"].items()}
        stored = {name: arrays[name] for name in glm.SAVED if fields["formula"]}
        return cls(layout, fields["response"], levels, fields["sources"], fields["formula"], designs, stored)


class RegressionDescription(FamilyDescription):
    kind = "regression"

    @property
    def is_linear(self) -> bool:
        return True

    def scale(self, labels: Sequence[str]) -> Scale | None:
        return self.layout.scale(labels)

    def figure(self, view: View, name: str) -> NDArray:
        """One of `glm.Figures`, for each series."""
        return (self.stored[name] if self.stored else getattr(view.remembered(self._figures), name))[view.series]

    def _figures(self, view: View) -> glm.Figures:
        return glm.Figures(view, self.layout)

    def _scale_df(self, view: View) -> NDArray:
        return self.figure(view, "df_scale")

    def pvalues(self, view: View) -> dict[str, NDArray]:
        from scipy.special import stdtr

        estimate, se, df = map(view.column, ("estimate", "se", "df"))
        found = dict(zip(view.params, 2 * stdtr(df, -abs(estimate) / np.where(se > 0, se, np.nan)).T, strict=True))
        return {name: found[name] for block in self.layout.blocks for name in block.names}

    def parameter_columns(self, view: View) -> dict[str, NDArray]:
        pvalues = self.pvalues(view)
        return {"pvalue": np.array([pvalues[name][0] if name in pvalues else np.nan for name in view.params])}

    def figures(self, view: View) -> list[str]:
        if np.isnan(view.column("aic")[0]):
            return []
        lines = ["residual deviance {residual_deviance:.6g} on {df_resid} df, null {null_deviance:.6g}"]
        lines += ["BIC' {bic_prime:.3f}" + ", McFadden's R2 {mcfadden_r2:.4f}" * self.layout.family.support.discrete]
        values = {name: self.figure(view, name)[0] for name in glm.SAVED if name != "dispersion"}
        lines += ["scale {scale:.6g}, unbiased {unbiased_scale:.6g}"] * bool(values["scale"] > 0)
        return [line.format(**values) for line in lines]

    def formula_with(self, terms: Sequence[str]) -> str:
        intercept = any(str(term) == "1" for term in self.designs["X"].term_columns)
        right = [*["0"] * (not intercept), *terms]
        return f"{self.formula.partition('~')[0].strip()} ~ {' + '.join(right) or '1'}"

    def saved(self, view: View) -> tuple[dict[str, Any], dict[str, NDArray]]:
        return super().saved(view)[0], {name: self.figure(view, name) for name in glm.SAVED}


class _Absent(families.Family):
    """Stands in for a user's own family in a loaded result."""

    def __init__(self, name: str, names: Sequence[str], discrete: bool, atom: bool) -> None:
        self.name, self.params = name, dict.fromkeys(names, 0.0)
        self.support = families.Support(discrete=discrete, atom=atom)
