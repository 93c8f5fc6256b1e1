"""Bootstrap replicates, as members of a batch that share the data and differ in their weights or their response."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._data.batch import Batch, Column, chunks
from jaxlik._data.digest import row_hashes
from jaxlik._data.extras import WEIGHTS, repeated_rows
from jaxlik._inference.refits import refit, restart
from jaxlik._inference.uncertainty import Uncertainty
from jaxlik._objective.combinators import weighted
from jaxlik._objective.objective import Objective
from jaxlik._progress import counting
from jaxlik._status import LAST_CONVERGED, LAST_WITH_CRITERIA, Status
from jaxlik._verdict.site import Site

_ROWS_AT_ONCE = 2**22
Draw = Callable[[int, int, np.random.Generator], NDArray]  # (series, replicates, generator) -> (replicates, rows)


class Scheme(NamedTuple):
    """How replicates differ from the data."""

    batch: Batch
    draw: Draw
    apply: Callable[[Batch, NDArray], tuple[Objective, Batch]]  # to some series, with the draws for all their rows


def by_simulation(engine: Engine, draw: Draw, response: str) -> Scheme:
    return Scheme(engine.batch, draw, lambda batch, flat: (engine.objective, batch.with_flat(response, flat)))


def by_resampling(engine: Engine, uncertainty: Uncertainty, series: NDArray) -> Scheme:
    """Resampling of rows or clusters. A replicate counts each row, times any weight that is not itself resampled."""
    whole, cluster, has_weights = engine.batch, uncertainty.cluster, bool(engine.batch.named(WEIGHTS))
    separable = engine.objective.is_separable(whole.signature)
    merged, places = _distinct_rows(whole, series) if separable and not (has_weights or cluster) else (whole, {})

    def draw(series: int, replicates: int, random: np.random.Generator) -> NDArray:
        batch = whole.take(np.array([series]))
        weights, rows = batch[WEIGHTS] if has_weights else None, int(batch.lengths[0])
        if weights is not None and cluster is None and not uncertainty.sampled:
            return random.multinomial(max(round(weights.sum()), 1), weights / weights.sum(), replicates).astype(float)
        units = np.arange(rows)
        if cluster is not None:
            units = np.unique(cluster.values[cluster.starts[series] :][:rows], return_inverse=True)[1]
        size = rows if cluster is None else int(units.max()) + 1
        picks = random.integers(0, size, (replicates, size))
        if series in places:
            picks, size = places[series][picks], merged.lengths[series]
        picks += size * np.arange(replicates)[:, None]
        counts = np.bincount(picks.ravel(), minlength=replicates * size).reshape(replicates, size)
        counts = counts if cluster is None else counts[:, units]
        return counts * (1.0 if weights is None else weights)

    def apply(batch: Batch, counts: NDArray) -> tuple[Objective, Batch]:
        if not (has_weights or separable):  # a total, or terms that read sums over the rows
            return engine.objective, repeated_rows(batch, counts)
        batch = batch.minus(WEIGHTS).plus(*Batch.of({WEIGHTS: counts}, batch.lengths).columns)
        return engine.objective if has_weights else weighted(engine.objective), batch

    return Scheme(merged, draw, apply)


def _distinct_rows(batch: Batch, series: NDArray) -> tuple[Batch, dict[int, NDArray]]:
    """Rows that are alike need only one weight. If many are: a batch of the distinct ones, and each row's place."""
    some = batch.take(series)
    hashes, firsts, places = row_hashes(some, [c.name for c in some.columns if c.along_rows], some.lengths), [], {}
    for one, part in zip(series.tolist(), some.split(hashes), strict=True):
        _, first, places[one] = np.unique(part, return_index=True, return_inverse=True)
        firsts.append(first)
    lengths = np.zeros_like(batch.lengths)
    lengths[series] = list(map(len, firsts))
    if lengths.sum() > 0.7 * some.lengths.sum():
        return batch, {}

    def distinct(column: Column) -> Column:
        rows = np.concatenate([start + first for start, first in zip(column.starts[series], firsts, strict=True)])
        return column.with_rows(column.values[rows], lengths)

    return Batch(tuple(distinct(c) if c.along_rows else c for c in batch.columns), lengths), places


def replicated(peak: Site, scheme: Scheme, replicates: int, seed: int) -> tuple[NDArray, NDArray]:
    """The reported parameters of each replicate of each series, and whether it converged.

    A parameter that ran off is infinite, so that it keeps its rank. Each series draws the same random numbers.
    """
    engine, owners = peak.engine, np.repeat(np.arange(len(peak.series)), replicates)
    original, starts = peak.maxima.estimate, restart(peak, peak.maxima)
    estimates, converged = np.empty((len(owners), original.shape[1])), np.empty(len(owners), bool)
    lengths = engine.batch.lengths[peak.series]
    blocks = [
        (member, first, min(size, replicates - first))
        for member, size in enumerate(np.maximum(_ROWS_AT_ONCE // lengths, 1).tolist())
        for first in range(0, replicates, size)
    ]
    with counting("replicates", len(owners)) as progress:
        for chunk in chunks(np.array([lengths[member] * count for member, _, count in blocks]), _ROWS_AT_ONCE):
            some = blocks[chunk[0] : chunk[-1] + 1]
            flat = [scheme.draw(peak.series[m], n, np.random.default_rng([seed, first + 1])) for m, first, n in some]
            place = some[0][0] * replicates + some[0][1] + np.arange(sum(count for *_, count in some))
            members = owners[place]
            objective, batch = scheme.apply(scheme.batch.take(peak.series[members]), np.concatenate(flat, axis=None))
            maxima = refit(peak, members, starts[members], engine=engine.given(batch, objective))
            off = np.copysign(np.inf, maxima.estimate - original[members])
            ran_off = (maxima.status == Status.NO_FINITE_MAXIMUM)[:, None]
            is_void = maxima.voided & (maxima.status > LAST_CONVERGED)[:, None]
            values = np.where(is_void, np.where(ran_off, off, np.nan), maxima.estimate)
            estimates[place] = np.where((maxima.status <= LAST_WITH_CRITERIA)[:, None], values, np.nan)
            converged[place] = maxima.status <= LAST_CONVERGED
            progress.done += len(place)
    return estimates.reshape(len(original), replicates, -1), converged.reshape(len(original), replicates)
