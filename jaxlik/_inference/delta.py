"""The errors of functions of the parameters. Each array has a leading axis of series."""

import statistics
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._errors import InputError
from jaxlik._solver.members import take

_CANCELLED = 1e-4  # a sum that is so small a share of its terms counts as 0


def normal_quantile(level: object) -> float:
    """The z of a two-sided interval."""
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise InputError(f"level={level!r} must lie between 0 and 1, such as 0.95.")
    return statistics.NormalDist().inv_cdf((1 + float(level)) / 2)


def critical_values(level: float, df: NDArray) -> NDArray:
    """The t of a two-sided interval, on each number of degrees of freedom."""
    values, small = np.full(df.shape, normal_quantile(level)), df != np.inf
    if small.any():
        from scipy.special import stdtrit

        distinct, places = np.unique(df[small], return_inverse=True)
        values[small] = stdtrit(distinct, (1 + level) / 2)[places]
    return values


def reads(slopes: NDArray, marked: NDArray) -> NDArray:
    """Whether each quantity moves with any of the marked parameters."""
    return ((slopes != 0) & marked[:, None]).any(axis=2)


def loadings(slopes: NDArray, cov: NDArray) -> NDArray:
    """The covariance of each quantity with each parameter. It is NaN if the quantity reads one without a variance."""
    variances = cov.diagonal(0, 1, 2)
    with np.errstate(all="ignore"):
        if np.all(variances > 0):
            return slopes @ cov
        products = np.where(variances[:, None] > 0, slopes, 0.0) @ np.nan_to_num(cov)
    return np.where(reads(slopes, np.isnan(variances))[..., None], np.nan, products)


def covariance(slopes: NDArray, cov: NDArray) -> NDArray:
    with np.errstate(all="ignore"):
        found = loadings(slopes, cov) @ np.where(cov.diagonal(0, 1, 2)[:, None] > 0, slopes, 0.0).swapaxes(1, 2)
    return np.where(np.isnan(found.diagonal(0, 1, 2))[:, None], np.nan, found)


def combined_df(slopes: NDArray, cov: NDArray, df: NDArray) -> NDArray:
    """A harmonic mean of the parameters' degrees of freedom, weighted by what each adds to a quantity's variance."""
    highest = np.fmax.reduce(df, axis=1, keepdims=True)
    if not np.any(df < highest):
        return np.broadcast_to(highest, (max(len(slopes), len(df)), slopes.shape[1]))
    with np.errstate(all="ignore"):
        parts = np.nan_to_num(slopes**2 * cov.diagonal(0, 1, 2)[:, None], posinf=0)
        found = parts.sum(axis=2) / (parts / np.where(np.isnan(df), np.inf, df)[:, None]).sum(axis=2)
    return np.where(np.isnan(found), highest, found)


class Errors(NamedTuple):
    """The errors of some quantities, with shape (series, quantities)."""

    se: NDArray
    df: NDArray
    determined: NDArray  # whether the quantity has a value at all
    directions: NDArray  # with a last axis of parameters: their most likely change as it rises by one standard error

    def reach(self, level: float) -> NDArray:
        """Half the width of each Wald interval."""
        return self.se * critical_values(level, self.df)


class Spread(NamedTuple):
    """What is known about the reported parameters."""

    cov: NDArray  # with those that have no error held at their values
    freedom: NDArray  # its columns are the directions that the data leave open, or zero
    se: NDArray
    df: NDArray
    is_on_bound: NDArray  # for each series, whether that is its status

    def take(self, series: NDArray) -> "Spread":
        return take(self, series)

    def errors(self, slopes: NDArray) -> Errors:
        """The errors of quantities by the delta method. `slopes` has shape (series, quantities, parameters)."""
        with np.errstate(all="ignore"):
            directions = loadings(slopes, self.cov)
            se = np.sqrt(np.where(directions == 0, 0.0, directions * slopes).sum(axis=2).clip(min=0))
            determined = np.ones(se.shape, bool)
            if (lacking := np.isnan(self.se)).any():
                moves, sizes = abs(slopes @ self.freedom), abs(slopes) @ abs(self.freedom)
                determined = ~(moves > _CANCELLED * sizes).any(axis=2)
                # Parameters on a bound count as known. Those on a kink or an edge are not, and have no error.
                unknown = reads(slopes, lacking & ~self.freedom.any(axis=2)) & (~self.is_on_bound[:, None] | (se == 0))
                se = np.where(determined & ~unknown, se, np.nan)
            directions = directions / np.where(se == 0, 1, se)[..., None]
        return Errors(se, combined_df(slopes, self.cov, self.df), determined, directions)


def normal_scores(log_below: NDArray, log_above: NDArray) -> NDArray:
    """The standard normal values with these tails, from the smaller of the two."""
    from scipy.special import ndtri_exp

    return np.where(log_below < log_above, ndtri_exp(log_below), -ndtri_exp(log_above))
