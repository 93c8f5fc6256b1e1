"""Residuals of a fitted family."""

import numpy as np
from numpy.typing import NDArray

from jaxlik.extend import InputError, normal_scores
from jaxlik.models.observation import CENSORING
from jaxlik.models.rows import Fitted

_KINDS = ("deviance", "pearson", "response", "quantile")


def residuals(fitted: Fitted, kind: str | None, seed: int) -> NDArray:
    layout, columns = fitted.layout, fitted.layout.observation.complete(fitted.columns)
    kind = kind or ("deviance" if layout.is_glm else "quantile")
    if kind not in _KINDS:
        raise InputError(f"kind={kind!r} must be one of {list(_KINDS)}.")
    if kind == "deviance" and not layout.is_glm:
        raise InputError("Only a generalised linear model has deviance residuals. Use kind='quantile'.")
    with np.errstate(all="ignore"):
        if kind == "quantile":
            return _quantile_residuals(fitted, seed)
        if layout.observation.has(*CENSORING):
            raise InputError(f"Censored rows have no {kind} residual. Use kind='quantile'.")
        mean, variance = fitted.moments()
        excess = columns["y"] - mean
        if kind == "deviance":
            return np.sign(excess) * np.sqrt(fitted.unit_deviances())
        if kind == "pearson":
            dispersion = layout.family.dispersion if layout.is_glm else None  # R's `glm` leaves it out of the variance
            variance = variance / (dispersion(*fitted.inputs) if dispersion else 1.0)
            return np.where(excess == 0, 0.0, excess / np.sqrt(variance))
        return excess / columns.get("trials", 1.0)


def _quantile_residuals(fitted: Fitted, seed: int) -> NDArray:
    """Dunn and Smyth's: standard normal under the model. A count or a censored value is spread over its range."""
    columns = fitted.layout.observation.complete(fitted.columns)
    y = columns["y"]
    upper = np.where(columns.get("event", 1) == 0, np.inf, columns.get("upper", y))
    share = np.random.default_rng([seed, 1]).uniform(1e-300, 1, len(y))
    just_below = y - np.maximum(abs(y) * 1e-15, 1e-300)
    ends = fitted.tails(np.where(upper == y, just_below, y)), fitted.tails(upper)
    below, above = np.logaddexp(np.log1p(-share) + ends[0], np.log(share) + ends[1])
    if "entry" in columns:
        above = np.minimum(above - fitted.tails(columns["entry"])[1], 0)
        below = np.log(-np.expm1(above))
    return normal_scores(below, above)
