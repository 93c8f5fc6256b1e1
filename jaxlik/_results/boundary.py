"""Whether a null hypothesis lies on the edge of the alternative, where the chi-squared distribution fails."""

import itertools

import numpy as np
from numpy.typing import NDArray

from jaxlik._results.live import LiveRecord
from jaxlik._results.record import Record

UNCHECKED, IRREGULAR = -1, -2  # in place of a count of parameters
_FAR, _MOST_TRIED = 1e9, 4
_AT_LIMIT = 1e-3  # how near a limit's log-likelihood is known
_NO_GAIN = 1e-6  # a statistic below this is the mass at 0


def on_boundary(null: Record, alternative: Record, ours: NDArray, theirs: NDArray) -> NDArray:
    """For each series, how many of the tested parameters the null puts on a bound or at infinity."""
    declared = None
    if null.about is not None and alternative.about is not None:
        declared = alternative.about.limits_beyond(null.about)
    if declared == IRREGULAR or not (isinstance(null, LiveRecord) and isinstance(alternative, LiveRecord)):
        return np.full(len(ours), declared or UNCHECKED)
    small, large = null.engine.space, alternative.engine.space
    shared = np.isin(large.labels, small.labels)
    places = [small.labels.index(label) for label in large.labels if label in small.labels]
    point, held = np.zeros((len(ours), large.size)), np.zeros((len(ours), large.size), bool)
    point[:, shared], held[:, shared] = null.findings.outcome.point[ours][:, places], null.task.fixed[ours][:, places]
    free = ~alternative.task.fixed[theirs]
    point = np.where(free, point, alternative.task.start[theirs])
    counts = (held & free & ((point <= large.lower) | (point >= large.upper))).sum(axis=1)
    # A null that leaves the alternative's other parameters without meaning has no standard distribution.
    vanishing = (counts > 0) & (null.findings.fixed[ours] & null.findings.void[ours]).any(axis=1)
    counts = np.where(vanishing & (null.columns["status"][ours] == "not_identified"), IRREGULAR, counts)
    extra = np.flatnonzero(~shared & ~large.unbounded & free.any(axis=0))
    if declared is not None or not len(extra):
        return np.where(counts < 0, counts, counts + (declared or 0))

    # The null does not name these. It lies at their limits if the alternative has its log-likelihood there.
    found = np.zeros(len(ours), bool)
    limits = np.clip([large.lower, large.upper], -_FAR, _FAR).T[extra]
    for corner in itertools.product(*limits) if len(extra) <= _MOST_TRIED else ():
        point[:, extra] = corner
        values = alternative.live("A test").engine.totals(theirs, np.nan_to_num(point)) if len(ours) else 0
        found |= abs(values - null.columns["loglik"][ours]) < _AT_LIMIT
    return np.where(counts < 0, counts, np.where(found, counts + len(extra), UNCHECKED))


def tail(statistic: NDArray, df: NDArray, boundary: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The p-values, those of the plain chi-squared distribution, and what each refers to."""
    from scipy.special import chdtrc

    plain = chdtrc(np.maximum(df, 1), statistic)
    fewer = np.where(df > 1, chdtrc(np.maximum(df - 1, 1), statistic), statistic < _NO_GAIN)
    pvalue = np.select([boundary == 1, boundary == IRREGULAR], [(plain + fewer) / 2, np.nan], plain)
    kinds, codes = np.unique(df + 1j * boundary, return_inverse=True)
    return pvalue, plain, np.array([_reference(int(kind.real), int(kind.imag)) for kind in kinds], object)[codes]


def _reference(df: int, boundary: int) -> str:
    if boundary == 1:
        return f"an equal mixture of chi-squared on {df - 1} and {df} df, since the null lies on a boundary"
    if boundary == IRREGULAR:
        return (
            "none: the null lies on a boundary where some parameters of the alternative have no meaning, so no "
            "chi-squared distribution holds. Simulate the statistic under the null, or compare by BIC"
        )
    caveats = {
        0: "",
        UNCHECKED: ", which is conservative if the null lies on a boundary. If it does, say so with boundary=",
    }
    unknown = (
        f", which is conservative: the null puts {boundary} parameters on a boundary, and the mixture is not known"
    )
    return f"chi-squared on {df} df" + caveats.get(boundary, unknown)
