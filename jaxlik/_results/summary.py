"""Results as text and as HTML."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MOST_BATCH_ROWS = 20
_METHODS = {
    "opg": "outer product of the scores (OPG)",
    "sandwich": "sandwich",
    "cluster": "sandwich, by cluster",
    "adjusted": "adjusted for the estimated scale",
    "hc3": "sandwich, adjusted for leverage (HC3)",
    "hac": "sandwich, with autocorrelation (HAC)",
}


class TextTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def cells(self) -> list[list[str]]:
        body = ([f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in row] for row in self.rows)
        return [list(self.header), *body]

    def text(self) -> str:
        cells = self.cells()
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = ("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in cells)
        return "\n" + "\n".join(lines) + "\n"

    def html(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            name, *rest = map(html.escape, cells)
            return f'<tr><th style="text-align:left">{name}</th>{"".join(f"<{tag}>{c}</{tag}>" for c in rest)}</tr>'

        header, *body = self.cells()
        rows = "".join(line(cells, "td") for cells in body)
        return f"<table><thead>{line(header, 'th')}</thead><tbody>{rows}</tbody></table>"


class Summary(str):
    """Text that shows as itself at a prompt, and as a table in a notebook."""

    _html: str

    @staticmethod
    def of(verdict: str, *parts: str | TextTable) -> "Summary":
        texts = [part.text() if isinstance(part, TextTable) else part for part in parts]
        summary = Summary("\n".join([*textwrap.wrap(verdict, 90), *texts]).rstrip())
        body = "".join(p.html() if isinstance(p, TextTable) else f"<div>{html.escape(p)}</div>" for p in parts)
        # The classes keep a notebook from reading dollar signs as mathematics.
        summary._html = f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(verdict)}</b></p>{body}</div>'
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def tally(statuses: NDArray) -> str:
    counts = {}
    while len(statuses):  # there are few kinds
        alike = statuses == statuses[0]
        counts[statuses[0]], statuses = np.count_nonzero(alike), statuses[~alike]
    return ", ".join(f"{count} {status}" for status, count in sorted(counts.items(), key=lambda pair: -pair[1]))


def of_one(fit: Any, table: Mapping[str, Any]) -> Summary:
    dropped = f" ({_left_out(fit.dropped)})" if fit.dropped else ""
    reason = f" (no kernel: {fit.backend_reason})" if fit.backend_reason else ""
    criteria = f"deviance {fit.deviance:.3f}, AIC {fit.aic:.3f}, AICc {fit.aicc:.3f}, BIC {fit.bic:.3f}"
    without = "under sampling weights" if fit.view._record.observations.sampled else "for a fractional response"
    starts = f"{fit.starts} starts: {fit.starts_at_best} reached this point, {fit.starts_diverged} diverged"
    header = ["", "estimate", "std. error", "2.5%", "97.5%"]
    df = np.where(table["se"] > 0, fit.view._value("df"), np.nan)
    distinct = np.unique(np.round(df[np.isfinite(df)], 1))
    if "pvalue" in table:
        header, table = [*header, "p"], {**table, "pvalue": [f"{p:.2g}" if p == p else "" for p in table["pvalue"]]}
    if len(distinct) > 1:
        header, table = [*header, "df"], {**table, "df": [f"{value:.1f}" if value == value else "" for value in df]}
    details = f", {fit.clusters} clusters" if fit.clusters else ""
    details += f", t on {distinct[0]:g} df" if len(distinct) == 1 else ""
    if fit.status == "ok" and np.isnan(table["se"]).any():
        details += ". Where one is NaN, a single cluster or row determines the estimate"
    return Summary.of(
        f"{fit.status}: {fit.message}",
        *fit.view.description.title(),
        TextTable(header, list(zip(*table.values(), strict=True))),
        f"loglik {fit.loglik:.4f}, k {fit.k}, n {fit.nobs}{dropped}",
        f"no criteria {without}" if fit.converged and np.isnan(fit.aic) else criteria,
        *fit.view.description.figures(fit.view),
        *(line + details for line in _errors(fit.cov_method)),
        f"{fit.iterations} iterations on the {fit.backend} back end{reason}",
        *[starts] * int(fit.starts > 1),
    )


def _left_out(rows: int) -> str:
    return f"{rows} {'row' if rows == 1 else 'rows'} left out"


def _errors(*methods: str) -> list[str]:
    return [f"standard errors: {_METHODS[method]}" for method in methods if method in _METHODS]


def of_many(fits: Any, estimates: NDArray) -> Summary:
    if not len(fits):
        return Summary.of("0 series")
    parts: list[str | TextTable] = [*fits.view.description.title()]
    if len(estimates):
        names = fits.names
        spread = np.quantile(estimates[:, :_MOST_BATCH_ROWS], [0, 0.25, 0.5, 0.75, 1], axis=0)
        parts.append(TextTable(["", "min", "25%", "median", "75%", "max"], list(zip(names, *spread, strict=False))))
        parts += [f"and {len(names) - _MOST_BATCH_ROWS} more parameters"] * (len(names) > _MOST_BATCH_ROWS)
    if dropped := fits.dropped.sum():
        parts.append(_left_out(dropped))
    reasons = "; ".join(sorted(filter(None, fits.view._record.texts("backend_reason", fits.view.series).values))[:3])
    counts = np.unique(fits.clusters[fits.clusters > 0])
    clusters = f", {' to '.join(map(str, np.unique(counts[[0, -1]])))} clusters" if len(counts) else ""
    parts += [line + clusters for line in _errors(*sorted(set(fits.cov_method)))]
    parts.append(f"back end: {', '.join(sorted(set(fits.backend)))}" + f" (no kernel: {reasons})" * bool(reasons))
    return Summary.of(f"{len(fits)} series: {tally(fits.status)}", *parts)
