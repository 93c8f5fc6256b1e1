"""Where a null hypothesis lies within its alternative: inside, on an edge, where a parameter is void, or nowhere.

That is a matter of the two models and not of the data, so a few series stand for a whole batch.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

from jaxlik._params.space import Space
from jaxlik._results.live import LiveRecord
from jaxlik._results.record import Record

# In place of a count of parameters on a boundary. From `UNVERIFIED` down, no chi-squared distribution is known to hold.
UNCHECKED, UNVERIFIED, IRREGULAR, NOT_NESTED, CLUSTERED = -1, -2, -3, -4, -5
_FAR, _MOST_COMBINED = 1e9, 4  # a stand-in for infinity, and how many parameters are tried in all combinations
_SAME = 1e-3  # how near a limit's log-likelihood is known
_NO_EFFECT = 1e-2
_EXAMINED, _MOST_MOVED, _MOST_STEPS = 3, 64, 100


def edges(null: Record, alternative: Record, ours: NDArray, theirs: NDArray) -> NDArray:
    """For each series, how many of the tested parameters the null puts on a bound or at infinity; or a code."""
    if not len(ours):
        return np.zeros(0, int)
    few = np.argsort(alternative.columns["status"][theirs] != "ok", kind="stable")[:_EXAMINED]
    pairs = [(_live_part(null, ours[i]), _live_part(alternative, theirs[i])) for i in few]
    declared = None
    if null.about is not None and type(null.about) is type(alternative.about):
        declared = alternative.about.limits_beyond(null, ours[few[0]], pairs[0])
    if (declared or 0) <= UNVERIFIED or None in pairs[0]:
        return np.full(len(ours), declared or UNCHECKED)
    found = [_Pair(*small, *large).edges(declared) for small, large in pairs if small and large]
    if min(found) < 0:
        return np.full(len(ours), IRREGULAR if IRREGULAR in found else max(found))
    # `fixed=` may differ between series, and so may lie on a bound in only some of them.
    held = _held_on_bounds(null, alternative, ours, theirs, pairs[0][1][0].engine.space)  # type: ignore[index]
    return np.maximum(found[0] - held[few[0]], 0) + held


def _live_part(record: Record, series: int) -> tuple[LiveRecord, int] | None:
    if not record.is_live:
        return None
    ((live, own),) = record.live_parts("A test", np.array([series]))
    return live, int(own[0])


def _held_on_bounds(null: Record, alternative: Record, ours: NDArray, theirs: NDArray, space: Space) -> NDArray:
    counts, shared = (
        np.zeros(len(ours), int),
        [name for name, shape in null.shapes.items() if name in alternative.shapes],
    )
    for name in (name for name in shared if not null.shapes[name] and name in space.labels):
        small, large, own = null.place_of(name), alternative.place_of(name), space.labels.index(name)
        is_tested = (null.columns["se"][ours, small] == 0) & (alternative.columns["se"][theirs, large] != 0)
        counts += is_tested & np.isin(null.columns["limit"][ours, small], (space.lower[own], space.upper[own]))
    return counts


class _Pair:
    """The two fits of one series."""

    def __init__(self, null: LiveRecord, ours: int, alternative: LiveRecord, theirs: int) -> None:
        self._null, self._ours, self._alternative, self._theirs = null, ours, alternative, theirs
        self._space, small = alternative.engine.space, null.engine.space
        self._free = ~alternative.task.fixed[theirs]
        shared = np.isin(self._space.labels, small.labels)
        places = [small.labels.index(label) for label in self._space.labels if label in small.labels]
        self._point, self._held = alternative.findings.outcome.point[theirs].copy(), np.zeros(self._space.size, bool)
        self._point[shared & self._free] = null.findings.outcome.point[ours, places][self._free[shared]]
        self._held[shared] = null.task.fixed[ours, places]
        self._held &= self._free
        self._extra = np.flatnonzero(~shared & self._free)

    def edges(self, declared: int | None) -> int:
        """`declared` is the count among the parameters that the null lacks, if the models know it."""
        space = self._space
        if declared is not None and not self._held.any():
            return declared
        if (point := self._by_names()) is None and (point := self._by_terms()) is None:
            return UNCHECKED if declared is None else declared
        if loses_meaning(self._alternative, self._theirs, point):
            return IRREGULAR
        at_end = (point <= space.lower) | (point >= space.upper) | (abs(point) >= _FAR)
        return int((at_end & self._held).sum() + (at_end[self._extra].sum() if declared is None else declared))

    def _by_names(self) -> NDArray | None:
        """The null as a point of the alternative, with each further parameter at 0, at 1, at an end or at its start."""
        space, extra = self._space, self._extra
        options = [0.0, 1.0, -_FAR, _FAR, np.nan] if len(extra) <= _MOST_COMBINED else [0.0]
        values = np.array(list(itertools.product(options, repeat=len(extra))))
        points = np.tile(self._point, (len(values), 1))
        points[:, extra] = np.where(np.isnan(values), self._alternative.task.start[self._theirs, extra], values)
        points = np.clip(points, space.lower, space.upper)
        heights = self._alternative.engine.totals(np.full(len(points), self._theirs), points)
        matches = abs(heights - self._null.findings.outcome.loglik[self._ours]) < _SAME
        return points[matches.argmax()] if matches.any() else None

    def _by_terms(self) -> NDArray | None:
        """The point at which the alternative has the null's terms, by damped least squares."""
        if not (self._null.has_terms and self._alternative.has_terms) or self._space.size > _MOST_MOVED:
            return None
        space, engine, series = self._space, self._alternative.engine, np.array([self._theirs])
        (wanted,), point, damping = self._null.terms(np.array([self._ours])), self._point, 1e-3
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


def loses_meaning(record: LiveRecord, series: int, point: NDArray) -> bool:
    """Whether some free parameter has no effect at this point, though it has one at the start or at the maximum."""
    space, outcome, start = record.engine.space, record.findings.outcome, record.task.start[series]
    moved = np.flatnonzero(~record.task.fixed[series] & ~space.idle(point))[-_MOST_MOVED:]
    with np.errstate(all="ignore"):
        estimate, reach = outcome.point[series], 3 * np.nan_to_num(abs(outcome.jet.diagonal[series]) ** -0.5, posinf=0)
    sizes = np.where(space.boxed, (space.upper - space.lower) / 3, np.maximum(abs(start - space.anchor), 1) / 2)
    values = np.clip(
        [start, start - sizes, start + sizes, estimate - reach, estimate + reach], space.lower, space.upper
    )
    bases = np.array([point, estimate, np.where(start == 0, values[2], start)])
    points = np.tile(bases[:, None, None], (1, len(moved), len(values) + 1, 1))
    points[:, np.arange(len(moved)), 1:, moved] = values.T[moved, None]
    heights = record.engine.totals(np.full(points[..., 0].size, series), points.reshape(-1, space.size))
    heights = heights.reshape(points.shape[:3])
    with np.errstate(invalid="ignore"):
        is_idle = (abs(heights - heights[..., :1]) < _NO_EFFECT).all(axis=2)
    return bool(np.any(is_idle[0] & ~is_idle[1:].all(axis=0)))
