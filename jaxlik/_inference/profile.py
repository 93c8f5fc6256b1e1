"""Profile likelihoods. Each point of one is another member of the batch, over the same data."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._data.batch import Column
from jaxlik._inference.covariance import of_coordinates
from jaxlik._inference.jacobians import VectorFunction, linearised
from jaxlik._inference.refits import heights, refit, restart
from jaxlik._inference.uncertainty import Uncertainty
from jaxlik._objective.combinators import tethered
from jaxlik._search.strategy import Strategy
from jaxlik._status import Status
from jaxlik._verdict.site import Site

HIGHER = 1e-4  # a gain in log-likelihood that shows the fit not to be the maximum
_SLACK = 0.05  # of the penalty that holds a function near its value, in standard errors
_MOST_ROUNDS, _CLOSE, _MOST_LOOKS = 60, 2e-3, 16
_FURTHEST = 1e6  # standard errors, at which an end counts as infinite
_FURTHEST_GROWTH, _FURTHEST_SHRINKAGE = 18.0, 40.0  # the same for the logarithm of a scale


@dataclasses.dataclass
class Profiles:
    """The profiles of some quantities in some series. A pair of one series and one quantity is a line."""

    peak: Site  # the fits
    strategy: Strategy
    elements: NDArray  # the quantities: coordinates, or with a function, elements of its value
    function: VectorFunction | None = None

    def __post_init__(self) -> None:
        peak, count = self.peak, len(self.elements)
        point, space = peak.point, peak.space
        self.owner, self.element = np.repeat(np.arange(len(point)), count), np.tile(self.elements, len(point))
        values, jacobian = linearised(self.function, point) if self.function else (point, np.eye(space.size)[None])
        jacobian = jacobian[:, self.elements]
        inner = of_coordinates(peak.engine, peak.series, peak.maxima, Uncertainty()).matrix
        with np.errstate(all="ignore"):
            loadings = np.nan_to_num(jacobian) @ inner
            variance = (loadings * jacobian).sum(axis=2).ravel()
            self.slope = np.nan_to_num(loadings.reshape(-1, space.size) / variance[:, None], posinf=0, neginf=0)
        self.estimate, self.loglik = values[:, self.elements].ravel(), peak.maxima.loglik[self.owner]
        self.adrift = ((jacobian != 0) & peak.maxima.void[:, None]).any(axis=2).ravel()
        self.constant = ~((jacobian != 0) & ~peak.task.fixed[:, None]).any(axis=2).ravel()
        self.se = np.where((variance > 0) & ~self.adrift, np.sqrt(abs(variance)), np.nan)
        self.unit = np.where(self.se > 0, self.se, 0.1 * np.where(self.estimate == 0, 0.1, abs(self.estimate)))
        self.slope[np.isnan(self.se)] = 0
        self.better = np.full(point.shape, np.nan)  # for each series, a point above its fit if one turns up

    def at(self, lines: NDArray, values: NDArray, starts: NDArray, widely: bool = False) -> tuple[NDArray, ...]:
        """The log-likelihood, the value that the quantity took, and a start for nearby values.

        `widely` tries the model's own starts too.
        """
        peak = self.peak
        owner = self.owner[lines]
        element = self.element[lines]
        strategy = self.strategy if widely else None
        if self.function is None:
            hold = np.arange(peak.space.size) == element[:, None]
            found = refit(peak, owner, np.where(hold, values[:, None], starts), hold, strategy)
            loglik = heights(found)
        else:
            found = refit(peak, owner, starts, strategy=strategy, engine=self._tethered(lines, values))
            loglik = heights(found)
            loglik = np.where(np.isfinite(loglik), peak.engine.totals(peak.series[owner], found.point), loglik)
            values = linearised(self.function, found.point)[0][np.arange(len(lines)), element]
        higher = loglik > self.loglik[lines] + HIGHER
        self.better[owner[higher]] = found.point[higher]
        return loglik, values, restart(peak, found, owner)

    def _tethered(self, lines: NDArray, values: NDArray) -> Engine:
        """A maximum under any penalty on the quantity is a point of its profile."""
        engine = self.peak.engine
        settings = np.column_stack([self.element[lines], values, 1 / (_SLACK * self.unit[lines])])
        batch = engine.batch.take(self.peak.series[self.owner[lines]]).plus(Column.of_series("tether=", settings))
        return engine.given(batch, tethered(engine.objective, self.function))

    def moved(self, points: NDArray, slopes: NDArray, distances: NDArray) -> NDArray:
        """The points moved along the slopes, but only halfway to any bound in the way."""
        space, ahead = self.peak.space, points + slopes * distances[:, None]
        inside = np.clip(ahead, space.lower, space.upper)
        return np.where(inside == ahead, ahead, (points + inside) / 2)

    def curve(self, values: NDArray) -> NDArray:
        """The log-likelihood at values of shape (lines, points). It is NaN beyond a bound."""
        (lower, upper), loglik = self.bounds(), np.full(values.shape, np.nan)
        lines, columns = np.nonzero((values >= lower[:, None]) & (values <= upper[:, None]))
        if len(lines):
            wanted, points = values[lines, columns], restart(self.peak, self.peak.maxima)[self.owner[lines]]
            starts = self.moved(points, self.slope[lines], wanted - self.estimate[lines])
            found, taken, starts_found = self.at(lines, wanted, starts, widely=True)
            for _ in range(2 * bool(self.function)):  # aim off by as much as the penalty gave way
                wanted = wanted + values[lines, columns] - taken
                found, taken, _ = self.at(lines, wanted, starts_found)
            is_reached = abs(taken - values[lines, columns]) < 1e-3 * self.unit[lines]
            loglik[lines, columns] = np.where(is_reached, found, np.nan)
        return loglik

    def bounds(self) -> tuple[NDArray, NDArray]:
        space, unlimited = self.peak.space, np.full(len(self.owner), np.inf)
        return (-unlimited, unlimited) if self.function else (space.lower[self.element], space.upper[self.element])

    def intervals(self, z: NDArray) -> NDArray:
        """Where the signed root of the likelihood ratio reaches each series' z, with shape (series, quantities, 2)."""
        with np.errstate(all="ignore"):
            search = _Ends(self, z)
            ends = search.found()
            if self.strategy.looks_further and (beaten := search.beaten(ends)).any():
                ends[beaten] = search.found(beaten)[beaten]
            search.look_inside(ends)
        ends = ends.reshape(len(self.better), len(self.elements), 2)
        ends[~np.isnan(self.better[:, 0])] = np.nan
        return ends


class _Ends:
    """A safeguarded secant search for both ends of every line, in distances t from the estimate."""

    def __init__(self, profiles: Profiles, z: NDArray) -> None:
        self._profiles, self._z, space = profiles, z, profiles.peak.space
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
        to_bound = np.minimum(abs(self._bound - self._centre) / unit, _FURTHEST)
        self._furthest = np.where(self._by_factor, factor, to_bound)

    def _value(self, t: NDArray, at: NDArray) -> NDArray:
        step, centre, anchor = self._side[at] * self._unit[at] * t, self._centre[at], self._anchor[at]
        value = np.where(self._by_factor[at], anchor + (centre - anchor) * np.exp(step), centre + step)
        return np.where(self._side[at] > 0, np.minimum(value, self._bound[at]), np.maximum(value, self._bound[at]))

    def look_inside(self, ends: NDArray) -> None:
        """The search reaches a far end in long steps, which can pass over a higher peak."""
        profiles, owner = self._profiles, self._profiles.owner[self._lines]
        growth = np.log((ends - self._anchor) / (self._centre - self._anchor))
        moved = np.where(self._by_factor, growth, ends - self._centre)
        reach = np.minimum(np.minimum(abs(moved / self._unit), self._furthest), 2 * _MOST_LOOKS)
        distances = np.maximum(reach / _MOST_LOOKS, 1)[:, None] * np.arange(1, _MOST_LOOKS)
        is_far = (reach > 2 * self._z[owner]) & np.isfinite(profiles.se[self._lines])
        at, which = np.nonzero(is_far[:, None] & (distances < reach[:, None]))
        if len(at):
            self._from_the_fit(at, self._value(distances[at, which], at))

    def _from_the_fit(self, at: NDArray, values: NDArray, widely: bool = False) -> NDArray:
        profiles, lines = self._profiles, self._lines[at]
        points = restart(profiles.peak, profiles.peak.maxima)[profiles.owner[lines]]
        starts = profiles.moved(points, profiles.slope[lines], values - self._centre[at])
        return profiles.at(lines, values, starts, widely)[0]

    def beaten(self, ends: NDArray) -> NDArray:
        """The ends at which the model's own starts find a higher ridge than the one that was followed from the fit."""
        beaten = np.isfinite(ends) & (ends != self._bound) & (ends != self._centre)
        if len(at := np.flatnonzero(beaten)):
            fall = self._profiles.loglik[self._lines[at]] - self._from_the_fit(at, ends[at], widely=True)
            beaten[at] = 2 * fall < (self._z[self._profiles.owner[self._lines[at]]] - _SLACK) ** 2
        return beaten

    def found(self, again: NDArray | None = None) -> NDArray:
        """The ends that are marked `again` are sought alone, and with the model's own starts at every step."""
        profiles, lines = self._profiles, self._lines
        peak, owner = profiles.peak, profiles.owner[lines]
        status = peak.maxima.status[owner]
        first = peak.task.start[owner, profiles.element[lines] * self._by_factor]
        # The fit has already shown these to be level all the way.
        outwards = self._by_factor & (self._side * (self._centre - first) > 0) & (status == Status.NO_FINITE_MAXIMUM)
        outwards &= peak.maxima.fixed[owner, profiles.element[lines] * self._by_factor]
        level = profiles.adrift[lines] & (outwards | (status == Status.NOT_IDENTIFIED) & (profiles.function is None))
        ends = np.select([profiles.constant[lines], level | (self._furthest == 0)], [self._centre, self._bound], np.nan)

        at = np.flatnonzero(np.isnan(ends) if again is None else again)
        zeros, z = np.zeros(len(at)), self._z[owner[at]]
        t, inside, outside, last_t, last_root = np.minimum(z, self._furthest[at]), zeros, zeros + np.inf, zeros, zeros
        point, value, slope = restart(peak, peak.maxima)[owner[at]], self._centre[at], profiles.slope[lines[at]]
        for turn in range(_MOST_ROUNDS):
            if not len(at):
                break
            wanted, z = self._value(t, at), self._z[owner[at]]
            starts = profiles.moved(point, slope, wanted - value)
            loglik, taken, reached = profiles.at(lines[at], wanted, starts, again is not None)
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
            state = at, following, inside, outside, t, root, point, value, slope
            at, t, inside, outside, last_t, last_root, point, value, slope = (array[going] for array in state)
        return ends
