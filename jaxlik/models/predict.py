"""Predictions from a fitted family, with intervals for the mean and for a new observation."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from jaxlik.extend import Batch, DataError, Errors, Query, Spread
from jaxlik.families import LINKS, Categorical
from jaxlik.models.layout import Layout
from jaxlik.models.observation import Columns
from jaxlik.models.rows import Fitted, observed

_NUMBERS_AT_ONCE = 2**22


class Basis(NamedTuple):
    """What predictions need of each fit. The matrices are over the parameters as results show them."""

    params: Mapping[str, NDArray]
    spread: Spread
    df: NDArray  # for the scale of a new observation; infinite if there is none to correct
    nobs: NDArray
    bias: NDArray  # the factor by which the covariance allows for that scale already


def _scale_of_mean(layout: Layout) -> str:
    """The link on whose scale the mean's interval is symmetric."""
    support = layout.family.support
    if layout.is_glm:
        return layout.blocks[0].link
    if isinstance(layout.family, Categorical) or (support.lower, support.upper) == (0, 1):
        return "logit"
    return "log" if support.lower == 0 and not layout.observation.has("threshold") else "identity"


def _means(layout: Layout, inputs: Sequence[Array], columns: Columns) -> list[Any]:
    """Each quantity to predict, and after it the same on the scale of its interval."""
    family, arguments = observed(layout, inputs, columns)
    if isinstance(layout.family, Categorical):
        logs = [family.logpdf(float(code), *arguments) for code in range(len(layout.family.levels))]
        others = [sum(jnp.exp(x) for x in logs if x is not own) for own in logs]
        return [value for x, rest in zip(logs, others, strict=True) for value in (jnp.exp(x), x - jnp.log(rest))]
    if "trials" in columns and layout.observation.is_plain:
        arguments[-1] = 1.0
    mean = family.mean(*arguments) / (1.0 if layout.observation.is_plain else columns.get("trials", 1.0))
    return [mean, inputs[0] if layout.is_glm else LINKS[_scale_of_mean(layout)].apply(mean)]


def _from_scale(layout: Layout, inputs: Sequence[Array], columns: Columns, value: Array) -> ArrayLike:
    return LINKS[_scale_of_mean(layout)].inverse(value)


@dataclasses.dataclass(frozen=True)
class _Rows:
    """Some new rows, each with the fit that predicts it."""

    layout: Layout
    fits: Basis
    series: NDArray
    columns: Mapping[str, NDArray]

    @property
    def has_one_fit(self) -> bool:
        return bool(np.all(self.series == self.series[0]))

    def fitted(self) -> Fitted:
        lengths = np.array([len(self.series)]) if self.has_one_fit else np.ones(len(self.series), int)
        params = {name: values[self.series[: len(lengths)]] for name, values in self.fits.params.items()}
        return Fitted.of(self.layout, params, Batch.of(self.columns, lengths))

    def error(self, slopes: Sequence[NDArray | float]) -> Errors:
        """The error of a quantity in each row, given its slope in each input."""
        layout, place = self.layout, {name: i for i, name in enumerate(self.fits.params)}
        slope = dict(zip(layout.family.names, slopes, strict=True))
        gradient = np.zeros((len(self.series), len(place)))
        for name, shown in layout.constants.items():
            gradient[:, place[shown]] = slope[name]
        for block in (block for block in layout.blocks if block.names):
            gradient[:, [place[name] for name in block.names]] = (
                self.columns[block.design].T * slope[block.parameter]
            ).T
        # The rows of one fit share its matrices, and are multiplied at once.
        own, stacked = (self.series[:1], gradient[None]) if self.has_one_fit else (self.series, gradient[:, None])
        errors = self.fits.spread.take(own).errors(stacked)
        return Errors(*(field.reshape(len(self.series), *field.shape[2:]) for field in errors))


def predictions(layout: Layout, fits: Basis, columns: Mapping[str, NDArray], query: Query) -> dict[str, NDArray]:
    """`columns` has the model's arguments for each row of the query's table."""
    _, series, rows, level, means_only = query
    if not len(rows):
        raise DataError("There is nothing to predict: the table has no rows.")
    size = max(_NUMBERS_AT_ONCE // len(fits.params) ** (1 if len(fits.nobs) == 1 else 2), 1)
    parts = []
    with np.errstate(all="ignore"):
        for start in range(0, len(rows), size):
            some = {name: values[rows[start : start + size]] for name, values in columns.items()}
            parts.append(_predicted(_Rows(layout, fits, series[start : start + size], some), level, not means_only))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _predicted(rows: _Rows, level: float, new: bool) -> dict[str, NDArray]:
    layout, fitted, results = rows.layout, rows.fitted(), dict[str, NDArray]()
    found = layout.rowwise(_means, slopes=True)(fitted.inputs, fitted.columns)
    found = found.reshape(-1, 2, 1 + len(fitted.inputs), len(rows.series))
    categorical = isinstance(layout.family, Categorical)
    names = list(map(str, getattr(layout.family, "levels", ()))) or ["mean"]
    for name, ((mean, *slopes), (centre, *scaled_slopes)) in zip(names, found, strict=True):
        se, scaled = rows.error(slopes).se, rows.error(scaled_slopes)
        ends, determined = centre + np.outer([-1, 1], scaled.reach(level)), scaled.determined
        lower, upper = layout.rowwise(_from_scale, 1)(fitted.inputs, fitted.columns, ends)[0]
        if _scale_of_mean(layout) == "inverse":  # an interval that reaches 0 has no far end
            lower, upper = np.where(
                lower * upper < 0, np.where(mean > 0, [upper, upper + np.inf], [lower - np.inf, lower]), [upper, lower]
            )
        if layout.is_glm:
            lower, upper = np.clip([lower, upper], layout.family.support.lower, layout.family.support.upper)
        labels = name, f"{name}_se" if categorical else "se", f"{name}_lower", f"{name}_upper"
        results |= {k: np.where(determined, v, np.nan) for k, v in zip(labels, (mean, se, lower, upper), strict=True)}
    return results if categorical or not new else results | _new_observation(rows, fitted, level, determined)


def _new_observation(rows: _Rows, fitted: Fitted, level: float, determined: NDArray) -> dict[str, NDArray]:
    """Quantiles at a level that allows for the error of the predictor and of the scale.

    In normal scores this is the t interval of least squares, so for the normal family it is exact.
    """
    from scipy.special import ndtr, ndtri_exp, stdtrit

    layout, df, median = rows.layout, rows.fits.df[rows.series], fitted.quantile(0.5)
    log_below, *slopes = fitted.tail_slopes(median)
    score_per_log = np.exp(log_below + 0.5 * ndtri_exp(log_below) ** 2) * math.sqrt(math.tau)
    error = rows.error([np.nan_to_num(slope * score_per_log, posinf=0, neginf=0) for slope in slopes])
    inflation = 1 + np.where(error.determined, error.se, 0.0) ** 2 / rows.fits.bias[rows.series]
    inflation *= np.where(np.isinf(df), 1, rows.fits.nobs[rows.series] / df)
    tail = np.maximum(ndtr(stdtrit(df, (1 - level) / 2) * np.sqrt(inflation)), 2e-16)
    lower, upper = fitted.quantile(np.array([tail, 1 - tail]))
    results = {"median": median, "new_lower": lower, "new_upper": upper}
    if layout.blocks:
        main = layout.blocks[0].parameter
        results["predictor"] = fitted.inputs[layout.family.names.index(main)]
        determined = determined & rows.error([1.0 * (name == main) for name in layout.family.names]).determined
    complete = ~np.isnan(sum(fitted.inputs))
    return {name: np.where(determined & complete, values, np.nan) for name, values in results.items()}
