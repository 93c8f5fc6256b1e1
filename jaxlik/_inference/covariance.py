"""Covariance matrices from the Hessian, from the scores, or from both."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import Batch, Column, chunks, groups, row_positions, starts_of
from jaxlik._data.extras import WEIGHTS
from jaxlik._engine.engine import Engine, Rows
from jaxlik._engine.members import take
from jaxlik._errors import ModelError
from jaxlik._inference.jacobians import linearised
from jaxlik._params.space import Space
from jaxlik._solver.conclude import LEAST_PIVOT, firmly_pressed, on_bounds, without_errors
from jaxlik._solver.task import Task
from jaxlik._status import LAST_WITH_CRITERIA, Status
from jaxlik._verdict.findings import Findings
from jaxlik._verdict.kinks import at_width

METHODS = ("observed", "opg", "sandwich", "cluster")
_OBSERVED, _OPG = 0, 1
_NUMBERS_AT_ONCE = 2**22
# A cusp's score is infinite, and a kink has no curvature, so each is taken with the kink rounded. The widths shrink
# as n^(-1/2) and n^(-1/3), which is consistent; their factors, by the kink's power, give the best simulated coverage.
_SCORE_WIDTHS, _CURVATURE_WIDTH = ((0.5, 1.0), (4.0, 0.6)), 0.5


class Uncertainty(NamedTuple):
    """How the observations vary."""

    method: str | None = None  # None is the observed information, where it exists
    sampled: bool = False  # the weights are sampling weights
    cluster: Column | None = None

    def methods(self, findings: Findings) -> NDArray:
        """Each member's position in `METHODS`."""
        method = self.method if self.cluster is None else "cluster"
        smooth, rough = (np.int8(METHODS.index(method or default)) for default in ("observed", "opg"))
        return np.where(findings.rough, rough, smooth)


def inverse(information: NDArray, held: NDArray) -> NDArray:
    """Of each matrix over the coordinates that are not held, with zeros for the rest. NaN unless it is definite."""
    with np.errstate(all="ignore"):
        either, units = held[:, :, None] | held[:, None], information.diagonal(axis1=1, axis2=2) ** -0.5
        scales = np.where(either, 0.0, units[:, :, None] * units[:, None])
        scaled = np.where(either, np.eye(held.shape[1]), information * scales)
        values, vectors = np.linalg.eigh(np.nan_to_num(scaled, posinf=0, neginf=0))
        definite = (values[:, :1] > 0.01 * LEAST_PIVOT) & np.isfinite(scaled.sum(axis=(1, 2)))[:, None]
        return vectors / np.where(definite, values, np.nan)[:, None] @ vectors.swapaxes(1, 2) * scales


def held_coordinates(space: Space, findings: Findings) -> NDArray:
    """Those that the covariance takes as known."""
    outcome = findings.outcome
    return findings.fixed | space.idle(outcome.point) | firmly_pressed(space, outcome.point, outcome.jet)


def of_coordinates(engine: Engine, series: NDArray, findings: Findings, uncertainty: Uncertainty) -> NDArray:
    """The covariance of the coordinates, for the series that `findings` describes."""
    held, point, methods = (
        held_coordinates(engine.space, findings),
        findings.outcome.point,
        uncertainty.methods(findings),
    )
    information, meat = -findings.outcome.hessian, np.empty_like(findings.outcome.hessian)
    if (methods == _OBSERVED).all():
        return inverse(information, held)
    rough = findings.rough & (methods != _OBSERVED)
    if (members := np.flatnonzero(~rough & (methods != _OBSERVED))).size:
        meat[members] = _outer_products(engine, series[members], point[members], uncertainty)
    if (members := np.flatnonzero(rough)).size:
        rows, factors = np.maximum(sums_of_weights(engine.batch), 1), np.ones(len(engine.batch))
        factors[series[members]] = np.interp(findings.kink_power[members], *_SCORE_WIDTHS)
        rounded = at_width(engine, factors / np.sqrt(rows))
        meat[members] = _outer_products(rounded, series[members], point[members], uncertainty)
        if uncertainty.method == "sandwich":
            rounded = at_width(engine, _CURVATURE_WIDTH / np.cbrt(rows))
            information[members] = -rounded.maximise(series[members], Task.to_evaluate(point[members])).hessian
    bread = inverse(np.where((methods == _OPG)[:, None, None], meat, information), held)
    if uncertainty.method != "sandwich":
        return bread
    return bread @ np.where(held[:, :, None] | held[:, None], 0.0, meat) @ bread


def sums_of_weights(batch: Batch) -> NDArray:
    """Each series' number of rows, counted with their weights if it has any."""
    column = batch.named(WEIGHTS)
    return batch.lengths.astype(float) if column is None else batch.sums(batch.flat(column))


def _outer_products(engine: Engine, series: NDArray, points: NDArray, uncertainty: Uncertainty) -> NDArray:
    """The sum of the outer products of the scores of each observation, or of each cluster."""
    size, parts = engine.space.size, []
    for members in chunks(engine.batch.lengths[series] * size, _NUMBERS_AT_ONCE):
        batch, scores = engine.batch.take(series[members]), engine.rows(series[members], points[members], scores=True)
        if uncertainty.cluster is not None:
            scores = _by_cluster(scores, batch.lengths, uncertainty.cluster, series[members])
        elif (weights := batch.named(WEIGHTS)) is not None and not uncertainty.sampled:
            scores.values[:] /= np.sqrt(batch.flat(weights))[:, None]
        products, firsts = np.empty((len(batch), size, size)), starts_of(scores.counts)
        for count, alike in groups(scores.counts):
            whole = len(alike) == len(batch)
            block = scores.values[slice(None) if whole else row_positions(firsts[alike], scores.counts[alike])]
            block = block.reshape(len(alike), count, size)
            with np.errstate(all="ignore"):  # the scores of a held coordinate need not be finite
                products[alike] = block.swapaxes(1, 2) @ block if count > 1 else np.nan
        parts.append(products)
    return np.concatenate(parts)


def cluster_codes(lengths: NDArray, cluster: Column, series: NDArray) -> tuple[NDArray, NDArray]:
    """For each row its cluster, numbered through all these series; and each series' number of clusters."""
    labels = np.asarray(cluster.values)[row_positions(cluster.starts[series], lengths)].astype(int)
    span = labels.max(initial=0) + 1
    distinct, codes = np.unique(np.repeat(np.arange(len(series)), lengths) * span + labels, return_inverse=True)
    return codes, np.bincount(distinct // span, minlength=len(series))


def _by_cluster(scores: Rows, lengths: NDArray, cluster: Column, series: NDArray) -> Rows:
    if not np.array_equal(scores.counts, lengths):
        raise ModelError("cluster= needs one term for each row, but the function returns another number of them.")
    codes, counts = cluster_codes(lengths, cluster, series)
    return Rows(np.column_stack([np.bincount(codes, column) for column in scores.values.T]), counts)


def propagated(space: Space, findings: Findings, jacobian: NDArray, inner: NDArray) -> NDArray:
    """The covariance of functions of the coordinates, by the delta method. NaN where it means nothing."""
    held, on_bound = held_coordinates(space, findings), on_bounds(space, findings.fixed, findings.outcome.point)
    loadings = np.where(held[:, None], 0.0, jacobian)
    meaningless = without_errors(jacobian, findings.void, held, on_bound)
    with np.errstate(all="ignore"):
        cov = loadings @ inner @ loadings.swapaxes(1, 2)
    return np.where(meaningless[:, :, None] | meaningless[:, None], np.nan, cov)


def _jacobian(space: Space, points: NDArray) -> NDArray:
    if space.reports_coordinates:
        return np.broadcast_to(np.eye(space.size), (*points.shape, space.size))
    return linearised(space.reported, points)[1]


def spread_and_freedom(
    engine: Engine, series: NDArray, findings: Findings, fixed: NDArray, uncertainty: Uncertainty
) -> tuple[NDArray, NDArray]:
    """See `Record.spread`. `fixed` is what the user held."""
    space, point = engine.space, findings.outcome.point
    inner, freedom = np.full_like(findings.outcome.hessian, np.nan), np.zeros_like(findings.outcome.hessian)
    if (usable := np.flatnonzero(findings.outcome.status <= LAST_WITH_CRITERIA)).size:
        inner[usable] = of_coordinates(engine, series[usable], take(findings, usable), uncertainty)
    loose = findings.fixed & findings.void & ~fixed
    adrift = np.isin(findings.outcome.status, (Status.NOT_IDENTIFIED, Status.NO_FINITE_MAXIMUM, Status.PRECISION))
    if (members := np.flatnonzero(adrift & loose.any(axis=1))).size:
        # As a held coordinate moves, the other suspects follow it along the profile.
        smooth = at_width(engine, _CURVATURE_WIDTH) if engine.has_kinks() else engine
        hessian = np.nan_to_num(smooth.maximise(series[members], Task.to_evaluate(point[members])).hessian)
        followers = np.nan_to_num(inverse(-hessian, held_coordinates(space, take(findings, members))) @ hessian)
        freedom[members] = (np.eye(space.size) + followers) * findings.void[members, :, None] * loose[members, None]
    jacobian = _jacobian(space, point)
    return jacobian @ inner @ jacobian.swapaxes(1, 2), jacobian @ freedom


def with_uncertainty(engine: Engine, findings: Findings, uncertainty: Uncertainty) -> None:
    """Replace the standard errors where they are not to come from the Hessian alone."""
    space, outcome = engine.space, findings.outcome
    if uncertainty.method is None and not findings.rough.any():
        return
    usable = outcome.status <= LAST_WITH_CRITERIA
    if (series := np.flatnonzero(usable & (uncertainty.methods(findings) != _OBSERVED))).size:
        engine, some = engine.on_host(), take(findings, series)
        jacobian = _jacobian(space, some.outcome.point)
        outcome.cov[series] = propagated(space, some, jacobian, of_coordinates(engine, series, some, uncertainty))
        outcome.se[series] = np.sqrt(outcome.cov[series].diagonal(axis1=1, axis2=2).clip(min=0))
