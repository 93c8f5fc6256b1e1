"""What the result of a built-in model remembers beyond its likelihood."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxlik._builtin.layout import Layout


class About(NamedTuple):
    layout: Layout
    response: str
    levels: tuple[Any, ...]  # of a response of categories
    sources: Mapping[str, Any]  # of the offset, the trials and so on
    formula: str = ""
    designs: Mapping[str, Any] = {}  # a `Design` for each matrix argument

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
