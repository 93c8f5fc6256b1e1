"""Results as text."""

import collections
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_METHODS = {
    "observed": "observed information",
    "opg": "outer product of the scores (OPG)",
    "sandwich": "sandwich",
    "cluster": "sandwich, by cluster",
}


class Summary(str):
    """Text that shows as itself, without quotes, at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def tally(statuses: Iterable[str]) -> str:
    return ", ".join(f"{count} {status}" for status, count in collections.Counter(statuses).most_common())


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    cells = [list(header), *([name, *(f"{number:.6g}" for number in numbers)] for name, *numbers in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells]


def of_one(fit: Any, table: Mapping[str, Any]) -> Summary:
    dropped = f" ({fit.dropped} rows left out)" if fit.dropped else ""
    reason = f" (no kernel: {fit.backend_reason})" if fit.backend_reason else ""
    lines = [
        *textwrap.wrap(f"{fit.status}: {fit.message}", 90),
        *fit._description(),
        "",
        *_table(["", "estimate", "std. error", "2.5%", "97.5%"], zip(*table.values(), strict=True)),
        "",
        f"loglik {fit.loglik:.4f}, k {fit.k}, n {fit.nobs}{dropped}",
        f"deviance {fit.deviance:.3f}, AIC {fit.aic:.3f}, AICc {fit.aicc:.3f}, BIC {fit.bic:.3f}",
        *fit._figures(),
        *[f"standard errors: {_METHODS[fit.cov_method]}"] * (fit.cov_method != "observed"),
        f"{fit.iterations} iterations on the {fit.backend} back end{reason}",
    ]
    if fit.starts > 1:
        lines.append(f"{fit.starts} starts: {fit.starts_at_best} reached this point, {fit.starts_diverged} diverged")
    return Summary("\n".join(lines))


def of_many(fits: Any, estimates: NDArray) -> Summary:
    counts = tally(fits.status)
    lines = [f"{len(fits)} series: {counts}" if counts else "0 series", *fits._description()]
    if len(estimates):
        spread = np.quantile(estimates, [0, 0.25, 0.5, 0.75, 1], axis=0)
        lines += ["", *_table(["", "min", "25%", "median", "75%", "max"], zip(fits.names, *spread, strict=True)), ""]
    if dropped := fits.dropped.sum():
        lines.append(f"{dropped} rows left out")
    reasons = "; ".join(sorted(set(fits._record.engine.obstacles.values())))
    if counts:
        lines.append(f"back end: {', '.join(sorted(set(fits.backend)))}" + f" (no kernel: {reasons})" * bool(reasons))
    return Summary("\n".join(lines))
