"""Seasonal ARIMA with regressors, by its exact likelihood."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxlik.extend import Nesting, Params, Recursion, Space, State, bounded, invertible, positive, stationary
from jaxlik.models.series import kalman

_NEARLY_ONE = 0.9999


def _product(short: Sequence[Any], seasonal: Sequence[Any], period: int) -> list[Any]:
    """The coefficients of (1 + short . B) (1 + seasonal . B^period), from lag 0."""
    coefficients: list[Any] = [0.0] * (len(short) + period * len(seasonal) + 1)
    for i, a in enumerate([1.0, *short]):
        for j, b in enumerate([1.0, *seasonal]):
            coefficients[i + period * j] += a * b
    return coefficients


def _autocovariances(ar: Array, count: int) -> Array:
    """The autocovariances of an autoregression with unit shocks: down the Durbin-Levinson recursion, and up again."""
    stages = []
    variance: Array | float = 1.0
    while len(ar):
        stages.append(ar)
        variance /= 1 - ar[-1] ** 2
        ar = (ar[:-1] + ar[-1] * ar[:-1][::-1]) / (1 - ar[-1] ** 2)
    found = jnp.atleast_1d(variance)
    for lag in range(1, count):
        weights = stages[max(len(stages) - lag, 0)] if stages else jnp.zeros(0)
        found = jnp.append(found, weights @ found[::-1][: len(weights)])
    return found


@dataclasses.dataclass(frozen=True)
class Arima(Recursion):
    """The states are the latest values of the pure autoregression, of which y is a moving average."""

    order: tuple[int, int, int]
    seasonal: tuple[int, int, int, int]
    columns: tuple[str, ...]
    constant: bool
    kind, drops_lost_rows = "arima", True

    def __str__(self) -> str:
        seasonal = "({},{},{})[{}]".format(*self.seasonal) * any(self.seasonal[:3])
        return "ARIMA({},{},{})".format(*self.order) + seasonal + f" with {self._constant}" * self.constant

    @property
    def regressors(self) -> tuple[str, ...]:
        return self.columns

    @property
    def period(self) -> int:
        return self.seasonal[3] if any(self.seasonal[:3]) else 1

    @property
    def lost(self) -> int:
        return self.order[1] + self.seasonal[1] * self.period

    @property
    def _constant(self) -> str:
        return "drift" if self.lost else "mean"

    @property
    def _lags(self) -> dict[str, tuple[str, ...]]:
        counts = {"ar": self.order[0], "ma": self.order[2], "sar": self.seasonal[0], "sma": self.seasonal[2]}
        return {stem: tuple(f"{stem}{lag}" for lag in range(1, count + 1)) for stem, count in counts.items()}

    @property
    def _differences(self) -> np.ndarray:
        """The coefficients of the differencing polynomial, from lag 0."""
        factors = [[1, -1]] * self.order[1] + [[1, *[0] * (self.period - 1), -1]] * self.seasonal[1]
        return functools.reduce(np.convolve, factors, np.ones(1))

    def params(self) -> dict[Any, Any]:
        params: dict[Any, Any] = {}
        for stem, names in self._lags.items():
            # Where a unit root could cancel against the moving average, the likelihood has no value at the corner.
            limit = _NEARLY_ONE if stem.endswith("ar") and (self._lags["ma"] or self._lags["sma"]) else 1.0
            if len(names) > 1:
                zeros = np.zeros(len(names))
                params[names] = stationary(zeros, limit) if stem.endswith("ar") else invertible(zeros)
            elif names:
                params[names[0]] = bounded(0.0, -limit, limit)
        coefficients = dict.fromkeys([self._constant] * self.constant + list(self.columns), 0.0)
        return params | coefficients | {"sigma2": positive(1.0)}

    def options(self) -> dict[str, Any]:
        """Further maxima lie where roots nearly cancel, and where those of the moving average near the unit circle."""
        lags, starts = self._lags, []
        real = [([root], [-0.95 * root]) for root in (0.9, -0.9)]
        pairs = [([1.8 * c, -0.81], [-1.94 * c, 0.94]) for c in _spread_cosines(10)]
        double_root = [([0.98], [-1.97, 0.98])]
        pairs_alone: list[tuple[list, list]] = [([], [-1.8 * c, 0.85]) for c in _spread_cosines(3)]
        for ar, ma in ((lags["ar"], lags["ma"]), (lags["sar"], lags["sma"])):
            shared = min(len(ar), len(ma))
            of_two = pairs if shared > 1 else (double_root * shared + pairs_alone) * (len(ma) > 1)
            for of_ar, of_ma in real * (shared > 0) + of_two:
                first = dict(zip(ar, of_ar, strict=False)) | dict(zip(ma, of_ma, strict=False))
                starts.append(dict.fromkeys(ar + ma, 0.0) | first)
        return {"starts": starts, "rivals": dict.fromkeys(lags["ma"] + lags["sma"])}

    def limits_beyond(self, null: "Arima", absent: set[str]) -> int:
        """A root that is added to both sides cancels under the null, whatever its value."""
        if not np.array_equal(self._differences, null._differences):
            return Nesting.NOT_NESTED
        kept = Space(null.params()).shapes.keys() - absent
        seasons_differ = self.period != null.period and any(name.startswith(("sar", "sma")) for name in kept)
        if seasons_differ or not kept <= Space(self.params()).shapes.keys():
            return Nesting.NOT_NESTED
        grows = {stem for stem, names in self._lags.items() if names and names[-1] not in kept}
        return Nesting.IRREGULAR if grows >= {"ar", "ma"} or grows >= {"sar", "sma"} else 0

    def moving_rows(self, state: NDArray) -> NDArray:
        """The mean. The covariance is large, and given the data it is nearly zero whatever the parameters are."""
        return state[..., :1, :]

    def _differenced(self, values: Array) -> Array:
        count = values.shape[0] - self.lost
        lags = [(self.lost - lag, c) for lag, c in enumerate(self._differences) if c]
        parts = [c * lax.slice_in_dim(values, first, first + count) for first, c in lags]
        return sum(parts[1:], parts[0])

    def _level(self, p: Params, x: Sequence[Array]) -> Array:
        return sum((p[name] * column for name, column in zip(self.columns, x, strict=True)), p.get("mean", 0.0))

    def _system(self, p: Params, integrated: bool) -> kalman.System:
        """`integrated` appends the latest values of the undifferenced series to the states."""
        ar, ma, sar, sma = ([p[name] for name in names] for names in self._lags.values())
        ar = [-c for c in _product([-c for c in ar], [-c for c in sar], self.period)[1:]]
        ma = _product(ma, sma, self.period)
        size, sums = max(len(ar), len(ma)), -self._differences[1:] if integrated else np.zeros(0)
        design = jnp.array([*ma, *[0.0] * (size - len(ma)), *sums], float)
        rows: list[Any] = list(np.eye(len(design), k=-1))
        rows[0] = jnp.array([*ar, *[0.0] * (len(design) - len(ar))], float)
        step = p["drift"] * (self.period if self.seasonal[1] else 1) if "drift" in p else 0.0  # of the differences
        if len(sums):
            rows[size] = design
        first, newest = np.eye(len(design))[0], np.arange(len(design)) == size
        matrices = design[None], jnp.stack(rows), np.outer(first, first)
        return kalman.System(*matrices, np.zeros(1), jnp.atleast_1d(step), newest * step, scale=p["sigma2"])

    def _initial(self, system: kalman.System, integrated: bool) -> State:
        extra = self.lost * integrated
        size, order = len(system.transition) - extra, self.order[0] + self.seasonal[0] * self.period
        found = _autocovariances(system.transition[0, :order], size)
        cov = jnp.pad(found[abs(np.arange(size)[:, None] - np.arange(size))], (0, extra))
        diffuse = [jnp.diag(1.0 * (np.arange(size + extra) >= size))] * bool(extra)
        return jnp.zeros(size + extra), cov, *diffuse

    def initial(self, p: Params, y: Array) -> State:
        return self._initial(self._system(p, True), True)

    def step(self, p: Params, state: State, y: Array, x: Sequence[Array], noise: Array | None = None) -> kalman.Step:
        level = self._level(p, x)
        if self.gaps and x:  # a row without its regressors is a gap
            known = functools.reduce(jnp.logical_and, [column == column for column in x])
            level, y = self._level(p, [jnp.where(known, column, 0.0) for column in x]), jnp.where(known, y, jnp.nan)
        state, row = kalman.scalar_step(self._system(p, True), state, y - level, self.gaps, noise)
        return state, row._replace(mean=row.mean + self._level(p, x), value=row.value + level)

    def terms(self, p: Params, y: Array, *x: Array) -> Array:
        if self.early_gaps:
            return super().terms(p, y, *x)
        if self.gaps:  # the first rows are the undifferenced states, exactly
            mean, cov = self.initial(p, y)[:2]
            first = (y[: self.lost] - self._level(p, [column[: self.lost] for column in x]))[::-1]
            state = jnp.append(mean[: len(mean) - self.lost], first), cov
            return self.run(p, state, y[self.lost :], [column[self.lost :] for column in x])[1].term
        system = self._system(p, False)  # without gaps, the differences hold all that the data say
        changes = self._differenced(y) - self._level(p, list(map(self._differenced, x)))
        _, rows = lax.scan(lambda s, w: kalman.scalar_step(system, s, w, False), self._initial(system, False), changes)
        return rows.term

    def start(self, y: Array, *x: Array) -> Params:
        """Least squares on one regressor at a time, and the first autocorrelations."""
        rest, starts, columns = self._differenced(y), dict[str, Any](), list(map(self._differenced, x))
        seen = rest + sum(columns)
        for name, column in zip(self.columns, columns, strict=True):
            centred = column - self.average(column, seen) * self.constant
            starts[name] = jnp.nan_to_num(self.average(centred * rest, seen) / self.average(centred**2, seen))
            rest -= starts[name] * column
        if self.constant:
            mean = self.average(rest, seen)
            starts[self._constant], rest = mean / (self.period if self.seasonal[1] else 1), rest - mean
        rest = jnp.where(seen == seen, rest, 0.0)
        starts["sigma2"] = self.average(rest**2, seen)
        for stem, names in self._lags.items():
            lag = self.period if stem[0] == "s" else 1
            if names and not (stem.endswith("ma") and self._lags[stem.replace("ma", "ar")]):
                correlation = jnp.clip(jnp.sum(rest * jnp.pad(rest, (lag, 0))[:-lag]) / jnp.sum(rest**2), -0.95, 0.95)
                starts |= dict.fromkeys(names, 0.0) | {names[0]: correlation}
                starts["sigma2"] *= 1 - correlation**2
        return starts


def _spread_cosines(count: int) -> list[float]:
    """The cosines of frequencies that are spread evenly between 0 and half a turn."""
    return np.cos(np.pi * (np.arange(count) + 0.5) / count).tolist()
