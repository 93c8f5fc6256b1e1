"""How far each cluster pulls the fit towards itself, and the errors that allow for it.

A cluster's residuals are too small along the directions that it helps to determine. Bell and McCaffrey (2002) undo this
for least squares, and give each coefficient its degrees of freedom. Here their hat matrix is each cluster's share of
the information about the unbounded parameters, so that the same formulas serve any likelihood.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._data.batch import row_positions, starts_of, sums_by_series
from jaxlik._inference import ragged

_ALONE = 1e-6  # a cluster whose share is so near 1 determines that direction by itself
_NO_INFORMATION = 1e-13  # an eigenvalue of the information with a unit diagonal
_STEP = 1e-3  # of the differences of the scores, in standard errors
_FEW_DF, _ANGLES, _NEWTON_STEPS = 15, 16, 4
_MOST_PAIRED = 64  # clusters whose correlations count in the degrees of freedom; those of lesser ones add little


class Clusters(NamedTuple):
    """The clusters into which the rows of some series fall."""

    codes: NDArray  # each row's cluster, numbered through all the series
    counts: NDArray  # the clusters of each series

    @staticmethod
    def of(lengths: NDArray, labels: NDArray) -> "Clusters":
        span = labels.max(initial=0) + 1
        distinct, codes = np.unique(np.repeat(np.arange(len(lengths)), lengths) * span + labels, return_inverse=True)
        return Clusters(codes, np.bincount(distinct // span, minlength=len(lengths)))

    @property
    def series(self) -> NDArray:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def sums(self, rows: NDArray) -> NDArray:
        return np.column_stack([np.bincount(self.codes, column, self.counts.sum()) for column in rows.T])


class Leverage(NamedTuple):
    """The eigenvectors of each cluster's information, in coordinates in which that of its series is the identity."""

    clusters: Clusters
    whitening: NDArray  # for each series, the matrix W with W' information W = 1
    information: NDArray
    directions: NDArray  # cluster after cluster
    shares: NDArray  # their eigenvalues
    ranks: NDArray  # how many each cluster has

    @staticmethod
    def of(engine: Engine, series: NDArray, points: NDArray, units: NDArray, clusters: Clusters) -> "Leverage":
        """`units` are rough standard errors of the coordinates that count, and 0 for the others."""
        roots = engine.information_roots(series, points, units > 0)
        if roots is None:
            rows, sizes = _from_differences(engine, series, points, units, clusters)
        else:
            rows = roots[np.argsort(clusters.codes, kind="stable")].reshape(-1, roots.shape[2])
            sizes = np.bincount(clusters.codes) * roots.shape[1]
        lengths = sums_by_series(sizes, clusters.counts)
        information = ragged.grams(rows, lengths)
        whitening = _whitening(information)
        return Leverage(clusters, whitening, information, *_eigenvectors(ragged.times(rows, lengths, whitening), sizes))

    @property
    def _per_series(self) -> NDArray:
        return sums_by_series(self.ranks, self.clusters.counts)

    def restored(self, scores: NDArray, power: float, copies: NDArray | float = 1.0) -> NDArray:
        """The clusters' scores times (1 - share)^-power. Each may stand for some `copies`, which divide its share."""
        counts, shares = self.clusters.counts, self.shares / np.repeat(copies + 0 * self.ranks, self.ranks)
        whitened = np.repeat(ragged.times(scores, counts, self.whitening), self.ranks, axis=0)
        along = np.einsum("ij,ij->i", self.directions, whitened)
        gains = np.where(shares < 1 - _ALONE, (1 - shares.clip(max=1 - _ALONE)) ** -power - 1, 0.0)
        changes = sums_by_series(self.directions * (gains * along)[:, None], self.ranks)
        return scores + ragged.times(changes, counts, (self.information @ self.whitening).swapaxes(1, 2))

    def rests_on_one(self, copies: NDArray | float = 1.0) -> NDArray:
        """The coordinates that depend on what a single cluster determines, whose variance no residual shows."""
        alone = self.shares / np.repeat(copies + 0 * self.ranks, self.ranks) >= 1 - _ALONE
        counts = sums_by_series(alone, self._per_series)
        loadings = ragged.times(self.directions[alone], counts, self.whitening.swapaxes(1, 2))
        return sums_by_series(loadings**2, counts) > _ALONE * (self.whitening**2).sum(axis=2)

    def degrees_of_freedom(self, wanted: NDArray) -> NDArray:
        """The degrees of freedom of each wanted coordinate's t statistic, for independent rows. Others get NaN."""
        counts, df = self.clusters.counts, np.full(wanted.shape, np.nan)
        shares = np.where(self.shares < 1 - _ALONE, self.shares, 0.0)
        # The loading of each coordinate's error on each direction.
        loadings = ragged.times(self.directions, self._per_series, self.whitening.swapaxes(1, 2))
        firsts, series = starts_of(self.ranks), self.clusters.series
        places = np.arange(counts.sum()) - np.repeat(starts_of(counts), counts)
        paired = places < _MOST_PAIRED
        for j in np.flatnonzero(wanted.any(axis=0)):
            parts = sums_by_series(shares * loadings[:, j] ** 2, self.ranks)
            chosen = (np.arange(len(parts)) if paired.all() else np.lexsort([-parts, series]))[paired]
            rows = row_positions(firsts[chosen], self.ranks[chosen])
            weights = shares[rows] / np.sqrt(1 - shares[rows]) * loadings[rows, j]
            pulls = sums_by_series(self.directions[rows] * weights[:, None], self.ranks[chosen])
            totals, squares = sums_by_series(parts, counts), sums_by_series(parts**2, counts)
            for runs, own, block in ragged.blocks(pulls, np.minimum(counts, _MOST_PAIRED)):
                # The variance is estimated by a sum of squares of normal variables with this covariance.
                cov = -block @ block.swapaxes(1, 2) * (1 - (identity := np.eye(block.shape[1])))
                df[runs, j] = totals[runs] ** 2 / (squares[runs] + (cov**2).sum(axis=(1, 2)))  # Satterthwaite's
                if (few := df[runs, j] < _FEW_DF).any():
                    cov = cov[few] + parts[chosen[own]].reshape(len(runs), -1, 1)[few] * identity
                    df[runs[few], j] = _exact_df(np.linalg.eigvalsh(cov).clip(min=0) / totals[runs[few], None])
        return np.where(wanted, df, np.nan)


def _exact_df(weights: NDArray) -> NDArray:
    """The df of the t distribution with the 10% point of z / sqrt(sum of weights times chi-squared variables).

    Satterthwaite's is far too cautious when it is small. This one errs a little that way at 5%, which leaves room
    for correlated rows. The weights add up to 1, with any rest taken as constant.
    """
    from scipy.special import stdtrit

    # Craig's form of the normal tail makes the chance of exceeding c an average over an angle.
    slopes = np.sin((np.arange(_ANGLES) + 0.5) * (np.pi / 2 / _ANGLES)) ** -2
    rest, squares = (1 - weights.sum(axis=1, keepdims=True)).clip(min=0), np.full((len(weights), 1), 4.0)
    for _ in range(_NEWTON_STEPS):
        scaled = (squares * slopes)[..., None] * weights[:, None]
        chances = np.exp(-0.5 * (np.log1p(scaled).sum(axis=2) + rest * squares * slopes))
        rates = 0.5 * ((scaled / (1 + scaled)).sum(axis=2) + rest * squares * slopes)
        tail, fall = chances.mean(axis=1, keepdims=True), (chances * rates).mean(axis=1, keepdims=True)
        squares = squares * (tail / 0.1) ** (tail / fall)
    inverses = np.linspace(0.01, 1, 400)
    return 1 / np.interp(np.log(squares[:, 0]) / 2, np.log(stdtrit(1 / inverses, 0.95)), inverses)


def _from_differences(
    engine: Engine, series: NDArray, points: NDArray, units: NDArray, clusters: Clusters
) -> tuple[NDArray, NDArray]:
    """Rows whose outer products add up to each cluster's information, and how many each cluster has."""
    counted, own_units = np.flatnonzero(units.any(axis=0)), units[clusters.series]
    information = np.zeros((len(own_units), len(counted), len(counted)))
    for position, j in enumerate(counted):
        step = _STEP * units * (np.arange(units.shape[1]) == j)
        behind, ahead = (engine.rows(series, points + side * step, scores=True).values for side in (-1, 1))
        information[:, position] = clusters.sums((behind - ahead)[:, counted]) * own_units[:, counted] / (2 * _STEP)
    values, vectors = np.linalg.eigh(np.nan_to_num(information + information.swapaxes(1, 2), posinf=0, neginf=0) / 2)
    rows = np.zeros((len(own_units), len(counted), units.shape[1]))
    rows[:, :, counted] = (vectors * np.sqrt(values.clip(min=0))[:, None]).swapaxes(1, 2)
    rows /= np.where(own_units > 0, own_units, np.inf)[:, None]
    return rows.reshape(-1, units.shape[1]), np.full(len(own_units), len(counted))


def _whitening(information: NDArray) -> NDArray:
    diagonal = information.diagonal(axis1=1, axis2=2)
    units = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
    values, vectors = np.linalg.eigh(information * units[:, :, None] * units[:, None])
    return units[:, :, None] * vectors * np.where(values > _NO_INFORMATION, values, np.inf)[:, None] ** -0.5


def _eigenvectors(rows: NDArray, sizes: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The eigenvectors of each cluster's sum of outer products. One of few rows has as few, from a small matrix."""
    ranks = np.minimum(sizes, rows.shape[1])
    directions, shares, firsts = np.empty((ranks.sum(), rows.shape[1])), np.empty(ranks.sum()), starts_of(ranks)
    for runs, _, block in ragged.blocks(rows, sizes):
        if block.shape[1] > block.shape[2]:
            values, vectors = np.linalg.eigh(block.swapaxes(1, 2) @ block)
            vectors = vectors.swapaxes(1, 2)
        else:
            values, mixtures = np.linalg.eigh(block @ block.swapaxes(1, 2))
            lengths = np.sqrt(np.where(values > _NO_INFORMATION, values, np.inf))
            vectors = mixtures.swapaxes(1, 2) @ block / lengths[..., None]
        places = row_positions(firsts[runs], ranks[runs])
        directions[places], shares[places] = vectors.reshape(-1, rows.shape[1]), values.ravel().clip(0, 1)
    return directions, shares, ranks
