"""Tests between fits of the same observations."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch, Column, row_positions
from jaxlik._errors import NotComparableError
from jaxlik._results.fit import Fit, Fits, Result
from jaxlik._results.record import Record

_ROUNDING = 1e-5  # how far a nested model's maximum may seem to exceed the larger model's


@dataclasses.dataclass(frozen=True)
class LikelihoodRatioTest:
    """For `Fits`, each field has one entry per series of the null."""

    statistic: Any
    """2 (loglik of the alternative - loglik of the null)."""
    df: Any
    """The difference in `k`."""
    pvalue: Any
    """From the chi-squared distribution. It is conservative if the null puts a parameter on a bound."""
    bic_prime: Any
    """-statistic + df ln n. Below zero it favours the alternative."""


def lrt(null: Fit | Fits, alternative: Fit | Fits) -> LikelihoodRatioTest:
    """The likelihood-ratio test of a model against a larger one that contains it.

    It raises `NotComparableError` unless both describe the same observations. A fit without a maximum,
    or an alternative below its null, raises too; among many series it gives NaN for that series.
    """
    if not isinstance(null, Result) or type(null) is not type(alternative):
        raise NotComparableError("lrt takes two results of fit, or two of fit_many.")
    ours, theirs = _paired(null, alternative)

    def both(name: str) -> tuple[NDArray, NDArray]:
        return null._record.columns[name][ours], alternative._record.columns[name][theirs]

    fitted = ~np.isnan(np.add(*both("aic")))
    if isinstance(null, Fit) and not fitted[0]:
        raise NotComparableError(
            f"A test needs two maxima, but the null is {null.status} and the alternative is {alternative.status}."
        )
    check_comparable(null._record, alternative._record, ours[fitted], theirs[fitted])
    df, statistic = -np.subtract(*both("k")), -2 * np.subtract(*both("loglik"))
    if fitted.any() and np.all(df[fitted] <= 0):
        sizes = " and ".join(str(k[fitted][0]) for k in both("k"))
        raise NotComparableError(f"The alternative must have more free parameters than the null, but k is {sizes}.")
    if isinstance(null, Fit) and statistic[0] < -_ROUNDING:
        raise NotComparableError(
            f"The alternative's log-likelihood, {alternative.loglik:.4f}, is below the null's, {null.loglik:.4f}. "
            "Either it does not contain the null, or it stopped at a lower maximum: refit it with starts=."
        )
    statistic = np.where(fitted & (df > 0) & (statistic >= -_ROUNDING), np.maximum(statistic, 0), np.nan)
    fields = (statistic, df, _chi_squared_tail(statistic, df), df * np.log(np.maximum(both("nobs")[0], 1)) - statistic)
    return LikelihoodRatioTest(*(field[0] if isinstance(null, Fit) else field for field in fields))


def _chi_squared_tail(statistic: NDArray, df: NDArray) -> NDArray:
    """For whole degrees of freedom the tail is a finite sum."""
    half, odd = statistic / 2, df % 2
    tail = odd * np.array([math.erfc(root) for root in np.sqrt(half)])
    log_half = np.log(np.maximum(half, np.finfo(float).tiny))
    for i in range(df.max(initial=0) // 2):
        log_gamma = np.where(odd, math.lgamma(i + 1.5), math.lgamma(i + 1))
        tail += (i < df // 2) * np.exp((i + odd / 2) * log_half - half - log_gamma)
    return np.minimum(tail, 1)


def _paired(first: Result, second: Result) -> tuple[NDArray, NDArray]:
    """The positions of the same series in both records."""
    if isinstance(first, Fit):
        return np.array([first._where]), np.array([second._where])
    ours, theirs = first._record.positions, second._record.positions
    for key in ours.keys() ^ theirs.keys():
        raise NotComparableError(f"The fits are not comparable: only one of them has the series {key!r}.")
    return np.arange(len(ours)), np.array([theirs[key] for key in ours], int)


def check_comparable(first: Record, second: Record, ours: NDArray, theirs: NDArray) -> None:
    def refuse(differs: NDArray, what: str) -> None:
        for position in np.flatnonzero(differs)[:1]:
            series = f" in series {first.labels.keys[ours[position]]!r}" * (len(first.labels.keys) > 1)
            raise NotComparableError(
                f"The fits are not comparable (not_comparable): {what}{series}. Fit both to the same rows, and "
                "transform a response inside the function, with its Jacobian."
            )

    first.check_data()
    second.check_data()
    counts = first.nobs[ours], second.nobs[theirs]
    for position in np.flatnonzero(counts[0] != counts[1])[:1]:
        refuse(
            counts[0] != counts[1], f"they have {counts[0][position]:.0f} and {counts[1][position]:.0f} observations"
        )
    a, b = first.engine.batch.take(ours), second.engine.batch.take(theirs)
    columns = [{column.name: column for column in batch.columns if not column.python} for batch in (a, b)]
    if first.response and second.response:
        pairs = list(zip(first.response, second.response, strict=False))
    else:
        pairs = [(name, name) for name in columns[0] if name in columns[1]]
    pairs = [(x, y) for x, y in pairs if x in columns[0] and y in columns[1]]
    for x, y in pairs:
        refuse(_differ(a, columns[0][x], b, columns[1][y]), f"their values of {x} differ")
    if not pairs and all(columns):
        unlike = [_differ(a, x, b, y) for x in columns[0].values() for y in columns[1].values()]
        refuse(np.logical_and.reduce(unlike), "they have no data in common")


def _differ(a: Batch, x: Column, b: Batch, y: Column) -> NDArray:
    """For each series, whether two columns hold other values. Where one has lost lags, their ends must agree."""
    lengths = [batch.lengths if column.along_rows else np.ones(len(batch), int) for batch, column in ((a, x), (b, y))]
    common = np.minimum(*lengths)
    ours, theirs = (
        np.asarray(column.values).reshape(len(column.values), -1)[row_positions(column.starts + own - common, common)]
        for column, own in zip((x, y), lengths, strict=True)
    )
    if ours.shape != theirs.shape:
        return np.ones(len(a), bool)
    series = np.repeat(np.arange(len(a)), common)

    def unequal(ours: NDArray, theirs: NDArray) -> NDArray:
        rows = ~((ours == theirs) | np.isnan(ours) & np.isnan(theirs)).all(axis=1)
        return np.bincount(series[rows], minlength=len(a)) > 0

    if not unequal(ours, theirs).any():
        return np.zeros(len(a), bool)
    return unequal(*(values[np.lexsort([*values.T, series])] for values in (ours, theirs)))  # in any order
