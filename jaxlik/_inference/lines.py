"""Intervals of a function from its values along a line through the estimate.

The line is the one on which the parameters most likely lie, given the function's value. Its stretch of so many standard
errors maps to an interval that stays in the function's range, and that is exact for any monotone function of one
linear combination, such as an odds ratio.
"""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from jaxlik._inference.jacobians import VectorFunction, evaluated
from jaxlik._params.ranges import Ranges

_COARSE, _FINE = np.linspace(-1, 1, 5), np.linspace(-1, 1, 65)
_HALVINGS = 40
_NUMBERS_AT_ONCE = 2**22
_POLE = 1e6  # how much a jump must grow under halving


@dataclasses.dataclass(frozen=True)
class Lines:
    """A line for each series and each of the function's values."""

    function: VectorFunction
    ranges: Ranges
    centres: NDArray  # with shape (series, parameters)
    steps: NDArray  # to the upper end, with shape (series, values, parameters)
    factors: NDArray  # like the centres; they take the bias out of a scale

    def intervals(self) -> NDArray:
        """The ends, with shape (series, values, 2)."""
        ends = np.full((*self.steps.shape[:2], 2), np.nan)
        series, elements = np.nonzero(~np.isnan(self.steps).any(axis=2))
        with np.errstate(all="ignore"):
            values = self._at(series, elements, _COARSE)
            changes = np.diff(values)
            ends[series, elements] = np.sort(values[:, [0, -1]])
            if (bent := ~((changes >= 0).all(axis=1) | (changes <= 0).all(axis=1))).any():
                ends[series[bent], elements[bent]] = self._extremes(series[bent], elements[bent])
        return ends

    def _at(self, series: NDArray, elements: NDArray, shares: NDArray) -> NDArray:
        """The values on some lines, at shares of their length on a last axis."""
        shares = np.broadcast_to(shares, (len(series), shares.shape[-1]))
        values, size = np.empty(shares.shape), max(_NUMBERS_AT_ONCE // (shares.shape[1] * sum(self.steps.shape[1:])), 1)
        for part in (slice(first, first + size) for first in range(0, len(series), size)):
            own, element = series[part], elements[part]
            steps = self.steps[own, element][:, None] * shares[part, :, None]
            points = self.ranges.moved(self.centres[own, None], steps) * self.factors[own, None]
            found = evaluated(self.function, points.reshape(-1, points.shape[2])).reshape(*points.shape[:2], -1)
            values[part] = found[np.arange(len(own)), :, element]
        return values

    def _extremes(self, series: NDArray, elements: NDArray) -> NDArray:
        """The ends where the function turns, leaves its domain or passes a pole, which makes the interval endless."""
        values, lines = self._at(series, elements, _FINE), np.arange(len(series))
        # Halving follows each edge of the domain, and the largest jump.
        defined, jumps = ~np.isnan(values), np.nan_to_num(abs(np.diff(values)), posinf=0)
        gaps = np.column_stack([defined.argmax(axis=1) - 1, len(_FINE) - 1 - defined[:, ::-1].argmax(axis=1)])
        gaps = np.column_stack([gaps.clip(0, len(_FINE) - 2), jumps.argmax(axis=1)])
        (low, high), (left, right) = _FINE[[gaps, gaps + 1]], values[lines[:, None], [gaps, gaps + 1]]
        for _ in range(_HALVINGS):
            middle = self._at(series, elements, share := (low + high) / 2)
            is_edge = np.isnan(left) | np.isnan(right)
            goes_left = np.where(is_edge, np.isnan(middle) == np.isnan(right), abs(middle - left) > abs(middle - right))
            low, left = np.where(goes_left, [low, left], [share, middle])
            high, right = np.where(goes_left, [share, middle], [high, right])
        seen = np.column_stack([values, left, right])
        ends = np.column_stack([np.fmin.reduce(seen, axis=1), np.fmax.reduce(seen, axis=1)])
        is_endless = abs(ends - values[:, [len(_FINE) // 2]]) > _POLE * jumps.max(axis=1)[:, None]
        return np.where(is_endless, ends * np.inf, ends)
