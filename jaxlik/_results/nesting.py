"""Where a null hypothesis lies within its alternative, and the distribution that the test's statistic then has.

The null lies inside, on an edge, where a parameter is void, or nowhere. That is a matter of the two models and not of
the data, so a few series stand for a whole batch.
"""

import enum
import itertools

import numpy as np
from numpy.typing import NDArray

from jaxlik._params.space import labels
from jaxlik._results.view import View
from jaxlik._solver.members import take

_FAR, _MOST_COMBINED = 1e9, 4  # a stand-in for infinity, and how many parameters are tried in all combinations
_SAME = 1e-3  # how near a limit's log-likelihood is known
_NO_EFFECT = 1e-2
_EXAMINED, _MOST_MOVED, _MOST_STEPS = 3, 64, 100
_NO_GAIN = 1e-6  # a statistic below this is the mass at 0


class Nesting(enum.IntEnum):
    """What stands in place of a count of parameters on a boundary. From `UNVERIFIED` down there is no p-value."""

    UNCHECKED = -1
    UNVERIFIED = -2
    """Without their data, the alternative is not seen to contain the null."""
    IRREGULAR = -3
    """Under the null, some parameters of the alternative have no meaning."""
    NOT_NESTED = -4
    CLUSTERED = -5


_WITHOUT_DISTRIBUTION: dict[int, str] = {
    Nesting.IRREGULAR: "the null lies on a boundary where some parameters of the alternative have no meaning, "
    "so no chi-squared distribution holds. Simulate the statistic with "
    "jl.lrt(null, alternative, replicates=999)",
    Nesting.NOT_NESTED: "the alternative does not contain the null. Use jl.vuong or jl.compare",
    Nesting.UNVERIFIED: "without their data, the alternative is not seen to contain the null. "
    "If it does, pass boundary=0",
    Nesting.CLUSTERED: "the likelihood ratio takes no account of correlation between the rows. Use jl.wald_test",
}


def edges(null: View, alternative: View) -> NDArray:
    """For each series, how many of the tested parameters the null puts on a bound or at infinity; or a `Nesting`."""
    if not len(null):
        return np.zeros(0, int)
    few = np.argsort(alternative.column("status") != "ok", kind="stable")[:_EXAMINED, None]
    pairs = [[next(view.take(one).parts()) for view in (null, alternative)] for one in few]
    declared = alternative.description.limits_beyond(*pairs[0])
    if (declared or 0) <= Nesting.UNVERIFIED or not (null.is_live and alternative.is_live):
        return np.full(len(null), declared or Nesting.UNCHECKED)
    found = [_Pair(*pair).edges(declared) for pair in pairs]
    if min(found) < 0:
        return np.full(len(null), Nesting.IRREGULAR if Nesting.IRREGULAR in found else max(found))
    # `fixed=` may differ between series, and so may lie on a bound in only some of them.
    held = _held_on_bounds(null, alternative)
    return np.maximum(found[0] - held[few[0]], 0) + held


def _held_on_bounds(null: View, alternative: View) -> NDArray:
    counts, space = np.zeros(len(null), int), alternative.space
    ours, theirs = (labels(view._record.shapes) for view in (null, alternative))
    scalars = [name for name, shape in null._record.shapes.items() if not shape]
    for name in (name for name in scalars if name in theirs and name in space.labels):
        small, large, own = ours.index(name), theirs.index(name), space.labels.index(name)
        is_tested = (null.column("se")[:, small] == 0) & (alternative.column("se")[:, large] != 0)
        counts += is_tested & np.isin(null.column("limit")[:, small], (space.lower[own], space.upper[own]))
    return counts


class _Pair:
    """The two fits of one series."""

    def __init__(self, null: View, alternative: View) -> None:
        self._null, self._alternative, self._space = null, alternative, alternative.space
        self._engine, self._series = alternative._record.live("A test").engine, alternative.series
        ours, theirs, names = null.maxima, alternative.maxima, null.space.labels
        self._free = ~theirs.task.fixed[0]
        self._start = theirs.task.start[0]
        shared = np.isin(self._space.labels, names)
        places = [names.index(label) for label in self._space.labels if label in names]
        self._point, self._held = theirs.point[0], np.zeros(self._space.size, bool)
        self._point[shared & self._free] = ours.point[0, places][self._free[shared]]
        self._held[shared] = ours.task.fixed[0, places]
        self._held &= self._free
        self._extra = np.flatnonzero(~shared & self._free)

    def edges(self, declared: int | None) -> int:
        """`declared` is the count among the parameters that the null lacks, if the models know it."""
        space = self._space
        if declared is not None and not self._held.any():
            return declared
        if (point := self._by_names()) is None and (point := self._by_terms()) is None:
            return Nesting.UNCHECKED if declared is None else declared
        if loses_meaning(self._alternative, point):
            return Nesting.IRREGULAR
        at_end = (point <= space.lower) | (point >= space.upper) | (abs(point) >= _FAR)
        return int((at_end & self._held).sum() + (at_end[self._extra].sum() if declared is None else declared))

    def _by_names(self) -> NDArray | None:
        """The null as a point of the alternative, with each further parameter at 0, at 1, at an end or at its start."""
        space, extra = self._space, self._extra
        options = [0.0, 1.0, -_FAR, _FAR, np.nan] if len(extra) <= _MOST_COMBINED else [0.0]
        values = np.array(list(itertools.product(options, repeat=len(extra))))
        points = np.tile(self._point, (len(values), 1))
        points[:, extra] = np.where(np.isnan(values), self._start[extra], values)
        points = np.clip(points, space.lower, space.upper)
        heights = self._engine.totals(self._series.repeat(len(points)), points)
        matches = abs(heights - self._null.column("loglik")) < _SAME
        return points[matches.argmax()] if matches.any() else None

    def _by_terms(self) -> NDArray | None:
        """The point at which the alternative has the null's terms, by damped least squares."""
        if not (self._null._record.has_terms and self._alternative._record.has_terms) or self._space.size > _MOST_MOVED:
            return None
        space, engine, series = self._space, self._engine, self._series
        (wanted,), point, damping = self._null._record.terms(self._null.series), self._point, 1e-3
        if len(errors := engine.rows(series, point[None]).values) != len(wanted):
            return None
        errors = errors - wanted
        with np.errstate(all="ignore"):
            for _ in range(_MOST_STEPS):
                slopes = np.nan_to_num(engine.rows(series, point[None], scores=True).values, posinf=0, neginf=0)
                pull = slopes.T @ errors
                slopes *= self._free & ~((point <= space.lower) & (pull > 0) | (point >= space.upper) & (pull < 0))
                products = slopes.T @ slopes
                units = np.where(products.diagonal() > 0, products.diagonal(), np.inf) ** -0.5
                scaled = products * np.outer(units, units) + damping * np.eye(space.size)
                step = units * np.linalg.solve(np.nan_to_num(scaled), np.nan_to_num(units * pull))
                trial = np.clip(point - step, space.lower, space.upper)
                new = engine.rows(series, trial[None]).values - wanted
                if is_better := new @ new < errors @ errors:
                    point, errors = trial, new
                damping = max(damping / 5, 1e-14) if is_better else damping * 8
                if errors @ errors < 1e-18 or damping > 1e6:
                    break
        return point if errors @ errors < _SAME**2 else None


def loses_meaning(fit: View, point: NDArray) -> bool:
    """Whether some free parameter has no effect at this point, though it has one at the start or at the maximum."""
    space, maxima = fit.space, take(fit.maxima, 0)
    start = maxima.task.start
    moved = np.flatnonzero(~maxima.task.fixed & ~space.idle(point))[-_MOST_MOVED:]
    with np.errstate(all="ignore"):
        estimate, reach = maxima.point, 3 * np.nan_to_num(abs(maxima.jet.diagonal) ** -0.5, posinf=0)
    sizes = np.where(space.boxed, (space.upper - space.lower) / 3, np.maximum(abs(start - space.anchor), 1) / 2)
    tried = [start, start - sizes, start + sizes, estimate - reach, estimate + reach]
    values = np.clip(tried, space.lower, space.upper)
    bases = np.array([point, estimate, np.where(start == 0, values[2], start)])
    points = np.tile(bases[:, None, None], (1, len(moved), len(values) + 1, 1))
    points[:, np.arange(len(moved)), 1:, moved] = values.T[moved, None]
    engine, series = fit._record.live("A test").engine, fit.series.repeat(points[..., 0].size)
    heights = engine.totals(series, points.reshape(-1, space.size)).reshape(points.shape[:3])
    with np.errstate(invalid="ignore"):
        is_idle = (abs(heights - heights[..., :1]) < _NO_EFFECT).all(axis=2)
    return bool(np.any(is_idle[0] & ~is_idle[1:].all(axis=0)))


def tail(
    statistic: NDArray, df: NDArray, boundary: NDArray, as_f: tuple[NDArray, NDArray] | None = None
) -> tuple[NDArray, NDArray, NDArray]:
    """The p-values, those of the plain chi-squared distribution, and what each refers to.

    `as_f` has each statistic in a form that is df times an F variable, and the df of its denominator, or infinity.
    """
    from scipy.special import chdtrc, fdtrc

    adjusted, below = as_f or (statistic, np.full(len(df), np.inf))

    def above(count: NDArray) -> NDArray:
        chances, small = chdtrc(count, adjusted), below != np.inf
        chances[small] = fdtrc(count[small], below[small], adjusted[small] / count[small])
        return chances

    pvalue, fewer = above(np.maximum(df, 1)), np.where(df > 1, above(np.maximum(df - 1, 1)), statistic < _NO_GAIN)
    pvalue = np.select([boundary == 1, boundary <= Nesting.UNVERIFIED], [(pvalue + fewer) / 2, np.nan], pvalue)
    cases = np.column_stack([df, boundary, np.nan_to_num(below, posinf=np.inf).round(1)])
    kinds, codes = np.unique(cases, return_inverse=True, axis=0)
    references = np.array([_reference(int(count), int(edge), left) for count, edge, left in kinds], object)
    return pvalue, chdtrc(np.maximum(df, 1), statistic), references[codes.ravel()]


def _reference(df: int, boundary: int, below: float) -> str:
    if boundary in _WITHOUT_DISTRIBUTION:
        return f"none: {_WITHOUT_DISTRIBUTION[boundary]}"
    name, rest = ("chi-squared", "") if below == np.inf else ("F", f" over {below:g}")
    if boundary == 1:
        return f"an equal mixture of {name} on {df - 1} and {df}{rest} df, since the null lies on a boundary"
    caveat = f", which is conservative: the null puts {boundary} parameters on a boundary, and the mixture is not known"
    if boundary == Nesting.UNCHECKED:
        caveat = ", which is conservative if the null lies on a boundary. If it does, say so with boundary="
    return f"{name} on {df}{rest} df" + (caveat if boundary else "")
