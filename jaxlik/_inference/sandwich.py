"""The middle of a sandwich: how the scores vary from row to row, between clusters, or over time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.backend import Rows
from jaxlik._backends.engine import Engine
from jaxlik._data.batch import chunks, row_positions, sums_by_series
from jaxlik._data.extras import WEIGHTS
from jaxlik._errors import ModelError
from jaxlik._inference import ragged
from jaxlik._inference.leverage import Clusters, Leverage
from jaxlik._inference.uncertainty import Uncertainty
from jaxlik._solver.members import joined

_NUMBERS_AT_ONCE = 2**22
_POWERS = {None: 0.5, "sandwich": 0.0, "hc3": 1.0}  # by cov=, how much of a cluster's leverage is undone
# The width of Bartlett's window is this times the root of n (Lazarus, Lewis, Stock and Watson, 2018).
_WINDOW = 1.3
# With a window that covers the share b of the rows, t on 1 + this / b df has Kiefer and Vogelsang's (2005) 5% point.
_FIXED_WINDOW_DF = 0.8


class Meat(NamedTuple):
    """Arrays with a leading member axis."""

    matrix: NDArray
    df: NDArray  # of each coordinate's variance; NaN where the scores cannot show that variance
    clusters: NDArray  # their number, or the smaller number of two ways


class Members(NamedTuple):
    """Maxima of some series."""

    series: NDArray
    points: NDArray
    units: NDArray  # each coordinate's standard error if the others were known, or 0 if it is held


def meat(engine: Engine, curved: Engine, members: Members, uncertainty: Uncertainty) -> Meat:
    """`engine` gives the scores and `curved` their slopes. The two differ only where kinks are rounded."""
    pieces = []
    for some in chunks(engine.batch.lengths[members.series] * engine.space.size, _NUMBERS_AT_ONCE):
        with np.errstate(all="ignore"):
            pieces.append((some, _meat(engine, curved, Members(*(field[some] for field in members)), uncertainty)))
    return joined(pieces)


def _meat(engine: Engine, curved: Engine, members: Members, uncertainty: Uncertainty) -> Meat:
    batch, scores = engine.batch.take(members.series), engine.rows(members.series, members.points, scores=True)
    if not members.units.all():  # the scores of a held coordinate need not be finite
        np.copyto(scores.values, 0.0, where=np.repeat(members.units == 0, scores.counts, axis=0))
    if (cluster := uncertainty.cluster) is not None:
        if not np.array_equal(scores.counts, batch.lengths):
            raise ModelError("cluster= needs one term for each row, but the function returns another number of them.")
        labels = np.asarray(cluster.values)[row_positions(cluster.starts[members.series], batch.lengths)].astype(int)
        ways = [labels] if labels.ndim == 1 else [*labels.T, labels[:, 0] * (labels.max() + 1) + labels[:, 1]]
        found = [_clustered(curved, members, scores, Clusters.of(batch.lengths, way), uncertainty) for way in ways]
        return found[0] if len(found) == 1 else _two_way(found[0], found[1], found[2], members.units)
    copies = batch[WEIGHTS] if batch.named(WEIGHTS) and not uncertainty.sampled else 1.0
    rows = scores.values / np.expand_dims(np.sqrt(copies), -1)
    count = sums_by_series(copies + 0 * scores.values[:, 0], scores.counts)
    df = np.where(_is_seen_twice(scores.values != 0, scores.counts, copies) | (members.units == 0), np.inf, np.nan)
    if uncertainty.cov == "hac":
        matrix, widths = _autocorrelated(scores, uncertainty.lags)
        return Meat(matrix, np.minimum(df, 1 + _FIXED_WINDOW_DF * (count / widths)[:, None]), 0 * scores.counts)
    if uncertainty.cov == "hc3" and (units := _of_locations(engine, members)).any():
        leverage = Leverage.of(curved, *members[:2], units, Clusters(np.arange(len(rows)), scores.counts))
        rows, df[leverage.rests_on_one(copies)] = leverage.restored(rows, 1.0, copies), np.nan
        df = np.minimum(df, (count - np.count_nonzero(units, axis=1))[:, None])
    return Meat(ragged.grams(rows, scores.counts), df, 0 * scores.counts)


def _is_seen_twice(reads: NDArray, counts: NDArray, copies: NDArray | float = 1.0) -> NDArray:
    """The score of a coordinate that only one unit reads is 0 at the maximum, whatever its variance."""
    return sums_by_series(reads * np.reshape(copies, (-1, 1)), counts) > 1


def _of_locations(engine: Engine, members: Members) -> NDArray:
    """The curvature in a scale varies with the residuals far more than with the design, so it is no leverage."""
    return np.where(engine.space.unbounded, members.units, 0.0)


def _clustered(engine: Engine, members: Members, scores: Rows, clusters: Clusters, uncertainty: Uncertainty) -> Meat:
    counts, power, units = clusters.counts, _POWERS[uncertainty.cov], _of_locations(engine, members)
    sums, is_seen = clusters.sums(scores.values), _is_seen_twice(clusters.sums(scores.values != 0) > 0, counts)
    df = np.where(is_seen | (members.units == 0), counts[:, None] - 1.0 if power else np.inf, np.nan)
    sums *= np.where(units > 0, 1, (counts / (counts - 1))[:, None] ** power)[clusters.series]
    if units.any():
        leverage = Leverage.of(engine, *members[:2], units, clusters)
        sums, df[leverage.rests_on_one()] = leverage.restored(sums, power), np.nan
        if uncertainty.cov is None:
            df = np.where(np.isnan(df), df, np.fmin(df, leverage.degrees_of_freedom((units > 0) & (df > 0))))
    return Meat(ragged.grams(np.nan_to_num(sums), counts), np.where(counts[:, None] > 1, df, np.nan), counts)


def _two_way(first: Meat, second: Meat, both: Meat, units: NDArray) -> Meat:
    """Cameron, Gelbach and Miller's sum, in which neither way may lower the variance of the cells that both share."""
    total = (first.matrix + second.matrix) * units[:, :, None] * units[:, None]
    values, vectors = np.linalg.eigh(total)
    roots = np.sqrt(np.where(values > 1e-13 * values[:, -1:], values, np.inf))
    whitening = units[:, :, None] * vectors / roots[:, None]
    colouring = np.where(units > 0, 1 / units, 0)[:, :, None] * vectors * np.where(roots < np.inf, roots, 0)[:, None]
    matrix = both.matrix.copy()
    for way in (first, second):
        values, vectors = np.linalg.eigh(whitening.swapaxes(1, 2) @ (way.matrix - both.matrix) @ whitening)
        excess = colouring @ vectors * np.sqrt(values.clip(min=0))[:, None]
        matrix += excess @ excess.swapaxes(1, 2)
    return Meat(matrix, np.minimum(first.df, second.df), np.minimum(first.clusters, second.clusters))


def _autocorrelated(scores: Rows, lags: int | None) -> tuple[NDArray, NDArray]:
    """Newey and West's matrix, which is that of the sums in a moving window, and each window's width."""
    widths = np.ceil(_WINDOW * np.sqrt(scores.counts)) if lags is None else np.full(len(scores.counts), lags)
    widths = np.minimum(widths + 1, scores.counts).astype(int)
    matrix = np.empty((len(widths), *scores.values.shape[1:] * 2))
    for runs, _, block in ragged.blocks(scores.values, scores.counts):
        width = widths[runs[0]]
        totals = np.pad(block, ((0, 0), (width, width - 1), (0, 0))).cumsum(axis=1)
        windows = totals[:, width:] - totals[:, :-width]
        matrix[runs] = windows.swapaxes(1, 2) @ windows / width
    return matrix, widths
