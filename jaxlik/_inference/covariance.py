"""Covariance matrices from the Hessian, from the scores, or from both."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._data.batch import Batch
from jaxlik._data.extras import WEIGHTS
from jaxlik._inference import delta
from jaxlik._inference.jacobians import linearised
from jaxlik._inference.sandwich import Meat, Members, meat
from jaxlik._inference.uncertainty import Scale, Uncertainty
from jaxlik._params.space import Space
from jaxlik._search.kinks import at_width
from jaxlik._solver.conclude import LEAST_PIVOT, firmly_pressed, on_bounds, without_errors
from jaxlik._solver.members import put, take
from jaxlik._solver.task import Task
from jaxlik._status import LAST_WITH_CRITERIA, Status
from jaxlik._verdict.findings import Findings

# A cusp's score is infinite, and a kink has no curvature, so each is taken with the kink rounded. The widths shrink
# as n^(-1/2) and n^(-1/3), which is consistent; their factors, by the kink's power, give the best simulated coverage.
_SCORE_WIDTHS, _CURVATURE_WIDTH = ((0.5, 1.0), (4.0, 0.6)), 0.5
_VANISHED = 1e-14  # a robust variance over the model's, as a share of the largest such ratio


class Covariance(NamedTuple):
    """Of the coordinates. One that has no valid error has NaN on the diagonal."""

    matrix: NDArray
    df: NDArray
    clusters: NDArray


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


def sums_of_weights(batch: Batch) -> NDArray:
    """Each series' number of rows, counted with their weights if it has any."""
    column = batch.named(WEIGHTS)
    return batch.lengths.astype(float) if column is None else batch.sums(batch.flat(column))


def _residual_df(rows: NDArray, findings: Findings, scale: Scale) -> tuple[NDArray, NDArray]:
    """n less the coefficients, and the factor by which they bias the variances. A fixed scale has no bias."""
    free = ~findings.fixed | findings.void
    left = rows - findings.k + (free & scale.others).sum(axis=1)
    df = np.where((free & scale.own).any(axis=1), np.where(left > 0, left, np.nan), np.inf)
    return df, np.where(df == np.inf, 1.0, rows / df)


def of_coordinates(engine: Engine, series: NDArray, findings: Findings, uncertainty: Uncertainty) -> Covariance:
    """For the series that `findings` describes."""
    held, information = held_coordinates(engine.space, findings), -findings.outcome.hessian
    found = Covariance(np.empty_like(information), np.full(held.shape, np.inf), np.zeros(len(series), int))
    by_scores = uncertainty.uses_scores(findings)
    found.matrix[~by_scores] = inverse(information[~by_scores], held[~by_scores])
    for members in (np.flatnonzero(by_scores & (findings.rough == rough)) for rough in (False, True)):
        if len(members):
            put(found, members, _from_scores(engine, series[members], take(findings, members), uncertainty))
    if uncertainty.scale is None:
        return found
    df, factors = _residual_df(sums_of_weights(engine.batch.take(series)), findings, uncertainty.scale)
    return Covariance(found.matrix * factors[:, None, None], np.minimum(found.df, df[:, None]), found.clusters)


def _from_scores(engine: Engine, series: NDArray, findings: Findings, uncertainty: Uncertainty) -> Covariance:
    """All of the members have kinks, or none has."""
    held, point, information = (
        held_coordinates(engine.space, findings),
        findings.outcome.point,
        -findings.outcome.hessian,
    )
    curved = engine
    if findings.rough.any():
        rows, factors = np.maximum(sums_of_weights(engine.batch), 1), np.ones(len(engine.batch))
        factors[series] = np.interp(findings.kink_power, *_SCORE_WIDTHS)
        engine, curved = (
            at_width(engine, width) for width in (factors / np.sqrt(rows), _CURVATURE_WIDTH / np.cbrt(rows))
        )
        if uncertainty.is_robust:
            information = -curved.maximise(series, Task.to_evaluate(point)).hessian
    curvature = abs(information.diagonal(0, 1, 2))
    units = np.where(held, 0.0, np.where((curvature > 0) & (curvature < np.inf), curvature, 1.0) ** -0.5)
    middle = meat(engine, curved, Members(series, point, units), uncertainty)
    if not uncertainty.is_robust:
        return Covariance(inverse(middle.matrix, held), np.full(held.shape, np.inf), middle.clusters)
    return _sandwiched(inverse(information, held), middle, held)


def _sandwiched(bread: NDArray, middle: Meat, held: NDArray) -> Covariance:
    with np.errstate(all="ignore"):
        matrix = bread @ middle.matrix @ bread
        ratios = matrix.diagonal(0, 1, 2) / bread.diagonal(0, 1, 2)
        unseen = ~held & (np.isnan(middle.df) | ~(ratios > _VANISHED * np.fmax.reduce(ratios, axis=1)[:, None]))
    matrix[unseen[:, :, None] | unseen[:, None]] = np.nan
    return Covariance(matrix, middle.df, middle.clusters)


def _jacobian(space: Space, points: NDArray) -> NDArray:
    if space.reports_coordinates:
        return np.broadcast_to(np.eye(space.size), (*points.shape, space.size))
    return linearised(space.reported, points)[1]


def open_directions(engine: Engine, series: NDArray, findings: Findings, fixed: NDArray) -> NDArray:
    """As columns, the directions of the coordinates that the data leave open. `fixed` is what the user held."""
    space, point, freedom = engine.space, findings.outcome.point, np.zeros_like(findings.outcome.hessian)
    loose = findings.fixed & findings.void & ~fixed
    adrift = np.isin(findings.outcome.status, (Status.NOT_IDENTIFIED, Status.NO_FINITE_MAXIMUM, Status.PRECISION))
    if (members := np.flatnonzero(adrift & loose.any(axis=1))).size:
        # As a held coordinate moves, the other suspects follow it along the profile.
        smooth = at_width(engine, _CURVATURE_WIDTH) if engine.has_kinks() else engine
        hessian = np.nan_to_num(smooth.maximise(series[members], Task.to_evaluate(point[members])).hessian)
        followers = np.nan_to_num(inverse(-hessian, held_coordinates(space, take(findings, members))) @ hessian)
        freedom[members] = (np.eye(space.size) + followers) * findings.void[members, :, None] * loose[members, None]
    return freedom


def spread_and_freedom(
    engine: Engine, series: NDArray, findings: Findings, fixed: NDArray, uncertainty: Uncertainty
) -> tuple[NDArray, NDArray]:
    """See `Record.spread`. `fixed` is what the user held."""
    inner = np.full_like(findings.outcome.hessian, np.nan)
    if (usable := np.flatnonzero(findings.outcome.status <= LAST_WITH_CRITERIA)).size:
        inner[usable] = of_coordinates(engine, series[usable], take(findings, usable), uncertainty).matrix
    jacobian = _jacobian(engine.space, findings.outcome.point)
    return delta.covariance(jacobian, inner), jacobian @ open_directions(engine, series, findings, fixed)


def with_uncertainty(engine: Engine, findings: Findings, uncertainty: Uncertainty) -> Findings:
    """With the standard errors replaced, in place, where they are not to come from the Hessian alone."""
    space, outcome, by_scores = engine.space, findings.outcome, uncertainty.uses_scores(findings)
    if uncertainty.has_df:
        findings = findings._replace(df=np.full(outcome.se.shape, np.nan))
    if uncertainty.cluster is not None:
        findings = findings._replace(clusters=np.zeros(len(by_scores), int))
    if uncertainty.scale is not None:
        df, factors = _residual_df(sums_of_weights(engine.batch), findings, uncertainty.scale)
        findings.df[:] = df[:, None]
        outcome.cov[:] *= factors[:, None, None]
        outcome.se[:] *= np.sqrt(factors)[:, None]
    if by_scores.any() and (series := np.flatnonzero(by_scores & (outcome.status <= LAST_WITH_CRITERIA))).size:
        engine, some = engine.on_host(), take(findings, series)
        jacobian, inner = _jacobian(space, some.outcome.point), of_coordinates(engine, series, some, uncertainty)
        held, on_bound = held_coordinates(space, some), on_bounds(space, some.fixed, some.outcome.point)
        meaningless = without_errors(jacobian, some.void, held, on_bound)
        cov = inner.matrix if space.reports_coordinates else delta.covariance(jacobian, inner.matrix)
        outcome.cov[series] = np.where(meaningless[:, :, None] | meaningless[:, None], np.nan, cov)
        outcome.se[series] = np.sqrt(outcome.cov[series].diagonal(axis1=1, axis2=2).clip(min=0))
        if findings.df is not None:
            findings.df[series] = inner.df if space.reports_coordinates else delta.combined_df(jacobian, *inner[:2])
        if findings.clusters is not None:
            findings.clusters[series] = inner.clusters
    return findings
