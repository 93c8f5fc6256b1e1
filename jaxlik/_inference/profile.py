"""Profile likelihoods. Each point of one is another member of the batch, over the same data."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._data.batch import Column
from jaxlik._inference.covariance import of_coordinates
from jaxlik._inference.jacobians import linearised
from jaxlik._inference.uncertainty import Uncertainty
from jaxlik._objective.objective import Function
from jaxlik._search.search import search
from jaxlik._solver.members import take
from jaxlik._solver.task import Task
from jaxlik._status import LAST_WITH_CRITERIA, Status
from jaxlik._verdict.findings import Findings

HIGHER = 1e-4  # a gain in log-likelihood that shows the fit not to be the maximum
_SLACK = 0.05  # of the penalty that holds a function near its value, in standard errors
_MOST_ROUNDS, _CLOSE, _MOST_LOOKS = 60, 2e-3, 16
_FURTHEST = 1e6  # standard errors, at which an end counts as infinite
_FURTHEST_GROWTH, _FURTHEST_SHRINKAGE = 18.0, 40.0  # the same for the logarithm of a scale


class Peak(NamedTuple):
    """Some series, with their tasks and the maxima that were found for them."""

    engine: Engine
    series: NDArray
    task: Task
    findings: Findings

    def part(self, members: Any) -> "Peak":
        return Peak(self.engine, self.series[members], take(self.task, members), take(self.findings, members))

    @property
    def fixed(self) -> NDArray:
        """A coordinate that is not identified stays held. One that ran off may come back."""
        return self.task.fixed | self.findings.fixed & (self.findings.outcome.status == Status.NOT_IDENTIFIED)[:, None]

    def restart(self, findings: Findings, members: Any = slice(None)) -> NDArray:
        """The points, but off any plateau, from which no search would return."""
        away = findings.void & (findings.outcome.status == Status.NO_FINITE_MAXIMUM)[:, None]
        return np.where(away & self.engine.space.one_sided, self.task.start[members], findings.outcome.point)

    def search(self, members: NDArray, starts: NDArray, hold: Any = False, engine: Engine | None = None) -> Findings:
        """With another engine, member i is its series i."""
        task = take(self.task._replace(fixed=self.fixed), members)
        task = task._replace(start=starts, fixed=task.fixed | hold)
        return search(engine or self.engine, np.arange(len(members)) if engine else self.series[members], task)


def heights(findings: Findings) -> NDArray:
    """-inf where the data are impossible, and NaN where no maximum was found."""
    status = findings.outcome.status
    known = np.where(status <= LAST_WITH_CRITERIA, findings.outcome.loglik, np.nan)
    return np.where(status == Status.BAD_START, -np.inf, known)


@dataclasses.dataclass
class Profiles:
    """The profiles of some quantities in some series. A pair of one series and one quantity is a line."""

    peak: Peak
    elements: NDArray  # the quantities: coordinates, or with a function, elements of its value
    function: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        peak, count = self.peak, len(self.elements)
        point, space = peak.findings.outcome.point, peak.engine.space
        self.owner, self.element = np.repeat(np.arange(len(point)), count), np.tile(self.elements, len(point))
        values, jacobian = linearised(self.function, point) if self.function else (point, np.eye(space.size)[None])
        jacobian = jacobian[:, self.elements]
        inner = of_coordinates(peak.engine, peak.series, peak.findings, Uncertainty()).matrix
        with np.errstate(all="ignore"):
            loadings = np.nan_to_num(jacobian) @ inner
            variance = (loadings * jacobian).sum(axis=2).ravel()
            self.slope = np.nan_to_num(loadings.reshape(-1, space.size) / variance[:, None], posinf=0, neginf=0)
        self.estimate, self.loglik = values[:, self.elements].ravel(), peak.findings.outcome.loglik[self.owner]
        self.adrift = ((jacobian != 0) & peak.findings.void[:, None]).any(axis=2).ravel()
        self.constant = ~((jacobian != 0) & ~peak.task.fixed[:, None]).any(axis=2).ravel()
        self.se = np.where((variance > 0) & ~self.adrift, np.sqrt(abs(variance)), np.nan)
        self.unit = np.where(self.se > 0, self.se, 0.1 * np.where(self.estimate == 0, 0.1, abs(self.estimate)))
        self.slope[np.isnan(self.se)] = 0
        self.better = np.full(point.shape, np.nan)  # for each series, a point above its fit if one turns up

    def at(self, lines: NDArray, values: NDArray, starts: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The log-likelihood, the value that the quantity took, and a start for nearby values."""
        peak, owner, element = self.peak, self.owner[lines], self.element[lines]
        if self.function is None:
            hold = np.arange(peak.engine.space.size) == element[:, None]
            found = peak.search(owner, np.where(hold, values[:, None], starts), hold)
            loglik = heights(found)
        else:
            found = peak.search(owner, starts, engine=self._penalised(lines, values))
            loglik = heights(found)
            loglik = np.where(np.isfinite(loglik), peak.engine.totals(peak.series[owner], found.outcome.point), loglik)
            values = linearised(self.function, found.outcome.point)[0][np.arange(len(lines)), element]
        higher = loglik > self.loglik[lines] + HIGHER
        self.better[owner[higher]] = found.outcome.point[higher]
        return loglik, values, peak.restart(found, owner)

    def _penalised(self, lines: NDArray, values: NDArray) -> Engine:
        """A maximum under any penalty on the quantity is a point of its profile."""
        engine, own = self.peak.engine, np.arange(len(lines))
        settings = np.column_stack([self.element[lines], values, 1 / (_SLACK * self.unit[lines])])
        batch = engine.batch.take(self.peak.series[self.owner[lines]])
        column = Column("penalty=", settings, own, settings.dtype, along_rows=False)
        likelihood = _with_penalty(engine.likelihood, self.function)
        return dataclasses.replace(engine, likelihood=likelihood, batch=batch.plus(column), obstacles={})

    def moved(self, points: NDArray, slopes: NDArray, distances: NDArray) -> NDArray:
        """Along the slopes, but only halfway to any bound in the way."""
        space, ahead = self.peak.engine.space, points + slopes * distances[:, None]
        inside = np.clip(ahead, space.lower, space.upper)
        return np.where(inside == ahead, ahead, (points + inside) / 2)

    def curve(self, values: NDArray) -> NDArray:
        """The log-likelihood at values of shape (lines, points). It is NaN beyond a bound."""
        (lower, upper), loglik = self.bounds(), np.full(values.shape, np.nan)
        lines, columns = np.nonzero((values >= lower[:, None]) & (values <= upper[:, None]))
        if len(lines):
            wanted, points = values[lines, columns], self.peak.restart(self.peak.findings)[self.owner[lines]]
            starts = self.moved(points, self.slope[lines], wanted - self.estimate[lines])
            found, taken, _ = self.at(lines, wanted, starts)
            for _ in range(2 * bool(self.function)):  # aim off by as much as the penalty gave way
                wanted = wanted + values[lines, columns] - taken
                found, taken, _ = self.at(lines, wanted, starts)
            loglik[lines, columns] = np.where(
                abs(taken - values[lines, columns]) < 1e-3 * self.unit[lines], found, np.nan
            )
        return loglik

    def bounds(self) -> tuple[NDArray, NDArray]:
        space, unlimited = self.peak.engine.space, np.full(len(self.owner), np.inf)
        return (-unlimited, unlimited) if self.function else (space.lower[self.element], space.upper[self.element])

    def intervals(self, z: NDArray) -> NDArray:
        """Where the signed root of the likelihood ratio reaches each series' z, with shape (series, quantities, 2)."""
        with np.errstate(all="ignore"):
            search = _Ends(self, z)
            ends = search.found()
            search.look_inside(ends)
        ends = ends.reshape(len(self.better), len(self.elements), 2)
        ends[~np.isnan(self.better[:, 0])] = np.nan
        return ends


@functools.lru_cache(maxsize=8)
def _with_penalty(likelihood: Function, function: Callable[[Any], Any]) -> Function:
    def call(x: Any, *data: Any) -> Any:
        (element, target, stiffness), values = data[-1], function(x)
        value = jnp.where(np.arange(len(values)) == element, values, 0.0).sum()
        return likelihood.call(x, *data[:-1]).sum() - 0.5 * ((value - target) * stiffness) ** 2

    return Function(call, likelihood.size, likelihood.role)


class _Ends:
    """A safeguarded secant search for both ends of every line, in distances t from the estimate."""

    def __init__(self, profiles: Profiles, z: NDArray) -> None:
        self._profiles, self._z, space = profiles, z, profiles.peak.engine.space
        self._lines = lines = np.repeat(np.arange(len(profiles.owner)), 2)
        self._side, self._centre = np.resize([-1.0, 1.0], len(lines)), profiles.estimate[lines]
        self._bound = np.column_stack(profiles.bounds()).ravel()
        element = profiles.element[lines] * (profiles.function is None)
        self._anchor, unit = space.anchor[element], profiles.unit[lines]
        gap = self._centre - self._anchor
        # A scale that is well away from its bound moves by factors.
        self._by_factor = space.one_sided[element] & (profiles.function is None) & (unit < abs(gap))
        self._unit = np.where(self._by_factor, np.where(profiles.adrift[lines], 0.5 * np.sign(gap), unit / gap), unit)
        factor = np.where(self._side * gap > 0, _FURTHEST_GROWTH, _FURTHEST_SHRINKAGE) / abs(self._unit)
        self._furthest = np.where(
            self._by_factor, factor, np.minimum(abs(self._bound - self._centre) / unit, _FURTHEST)
        )

    def _value(self, t: NDArray, at: NDArray) -> NDArray:
        step, centre, anchor = self._side[at] * self._unit[at] * t, self._centre[at], self._anchor[at]
        value = np.where(self._by_factor[at], anchor + (centre - anchor) * np.exp(step), centre + step)
        return np.where(self._side[at] > 0, np.minimum(value, self._bound[at]), np.maximum(value, self._bound[at]))

    def look_inside(self, ends: NDArray) -> None:
        """The search reaches a far end in long steps, which can pass over a higher peak."""
        profiles, owner = self._profiles, self._profiles.owner[self._lines]
        moved = np.where(
            self._by_factor, np.log((ends - self._anchor) / (self._centre - self._anchor)), ends - self._centre
        )
        reach = np.minimum(np.minimum(abs(moved / self._unit), self._furthest), 2 * _MOST_LOOKS)
        distances = np.maximum(reach / _MOST_LOOKS, 1)[:, None] * np.arange(1, _MOST_LOOKS)
        is_far = (reach > 2 * self._z[owner]) & np.isfinite(profiles.se[self._lines])
        at, which = np.nonzero(is_far[:, None] & (distances < reach[:, None]))
        if len(at):
            values, lines = self._value(distances[at, which], at), self._lines[at]
            points = profiles.peak.restart(profiles.peak.findings)[owner[at]]
            profiles.at(lines, values, profiles.moved(points, profiles.slope[lines], values - self._centre[at]))

    def found(self) -> NDArray:
        profiles, lines = self._profiles, self._lines
        peak, owner = profiles.peak, profiles.owner[lines]
        status, first = (
            peak.findings.outcome.status[owner],
            peak.task.start[owner, profiles.element[lines] * self._by_factor],
        )
        # The fit has already shown these to be level all the way.
        outwards = self._by_factor & (self._side * (self._centre - first) > 0) & (status == Status.NO_FINITE_MAXIMUM)
        outwards &= peak.findings.fixed[owner, profiles.element[lines] * self._by_factor]
        level = profiles.adrift[lines] & (outwards | (status == Status.NOT_IDENTIFIED) & (profiles.function is None))
        ends = np.select([profiles.constant[lines], level | (self._furthest == 0)], [self._centre, self._bound], np.nan)

        at = np.flatnonzero(np.isnan(ends))
        zeros, z = np.zeros(len(at)), self._z[owner[at]]
        t, inside, outside, last_t, last_root = np.minimum(z, self._furthest[at]), zeros, zeros + np.inf, zeros, zeros
        point, value, slope = peak.restart(peak.findings)[owner[at]], self._centre[at], profiles.slope[lines[at]]
        for turn in range(_MOST_ROUNDS):
            if not len(at):
                break
            wanted, z = self._value(t, at), self._z[owner[at]]
            loglik, taken, reached = profiles.at(lines[at], wanted, profiles.moved(point, slope, wanted - value))
            root = np.sqrt(2 * np.maximum(profiles.loglik[lines[at]] - loglik, 0))
            within = root < z
            inside, outside = np.where(within, t, inside), np.where(within, outside, t)
            aim = t + (z - root) * (t - last_t) / (root - last_root)
            if turn == 0:  # the slope at the estimate is known too
                bent = 2 * z / (1 + np.sqrt(1 + 4 * z * (root - t) / t**2))
                aim = np.where(np.isfinite(profiles.se[lines[at]] + bent + root), bent, aim)
            met = (abs(root - z) < _CLOSE) & (abs(aim - t) < _CLOSE)
            ends[at[met]] = (self._value(aim, at) + taken - wanted)[met]
            # A cliff is an end, if it was the data and not the search that failed beyond it.
            cliff = ~met & (outside - inside < 1e-9 * inside)
            ends[at[cliff]] = np.where(np.isnan(root + last_root), np.nan, taken)[cliff]
            stalled = (t > 500) & (abs(root - last_root) < 1e-4)
            endless = ~met & within & np.isinf(outside) & ((t >= self._furthest[at]) | stalled)
            saturated = abs(taken - self._centre[at]) < 0.5 * abs(wanted - self._centre[at])
            ends[at[endless]] = np.where(saturated, taken, self._bound[at])[endless]

            near = (within | (root < 1.5 * z)) & (taken != value) & ~np.isnan(reached[:, 0])
            slope = np.where(near[:, None], (reached - point) / (taken - value)[:, None], slope)
            point, value = np.where(near[:, None], reached, point), np.where(near, taken, value)
            limit = np.minimum(4 * t, self._furthest[at])
            trusted = (aim > inside) & (aim < np.where(np.isinf(outside), limit, outside)) & (turn < 5 or turn % 2 == 1)
            following = np.where(trusted, aim, np.where(np.isinf(outside), limit, (inside + outside) / 2))
            going = ~(met | cliff | endless) & np.isnan(profiles.better[owner[at], 0])
            at, t, inside, outside, last_t, last_root, point, value, slope = (
                array[going] for array in (at, following, inside, outside, t, root, point, value, slope)
            )
        return ends
