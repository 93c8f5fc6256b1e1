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
from jaxlik._solver.conclude import covariance_root, firmly_pressed, on_bounds, without_errors
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import put, take
from jaxlik._solver.task import Task
from jaxlik._status import LAST_WITH_CRITERIA, Status

# A cusp's score is infinite, and a kink has no curvature, so each is taken with the kink rounded. The widths shrink
# as n^(-1/2) and n^(-1/3), which is consistent; their factors, by the kink's power, give the best simulated coverage.
_SCORE_WIDTHS, _CURVATURE_WIDTH = ((0.5, 1.0), (4.0, 0.6)), 0.5
_VANISHED = 1e-14  # a robust variance over the model's, as a share of the largest such ratio


class Covariance(NamedTuple):
    """The covariance of the coordinates. One that has no valid error has NaN on the diagonal."""

    matrix: NDArray
    df: NDArray
    clusters: NDArray


def inverse(information: NDArray, held: NDArray) -> NDArray:
    """Each inverse over the coordinates that are not held, with zeros for the rest. NaN unless it is definite."""
    with np.errstate(all="ignore"):
        root, _, definite = covariance_root(information, held)
        return np.where(definite[:, None, None], root @ root.swapaxes(1, 2), np.nan)


def held_coordinates(space: Space, maxima: Maxima) -> NDArray:
    """The coordinates that the covariance takes as known."""
    return maxima.fixed | space.idle(maxima.point) | firmly_pressed(space, maxima.point, maxima.jet)


def sums_of_weights(batch: Batch) -> NDArray:
    """Each series' number of rows, counted with their weights if it has any."""
    return batch.sums(batch[WEIGHTS]) if batch.named(WEIGHTS) else batch.lengths.astype(float)


def _residual_df(rows: NDArray, maxima: Maxima, scale: Scale) -> tuple[NDArray, NDArray]:
    """n less the coefficients, and the factor by which they bias the variances. A fixed scale has no bias."""
    free = ~maxima.fixed | maxima.void
    left = rows - maxima.k + (free & scale.others).sum(axis=1)
    df = np.where((free & scale.own).any(axis=1), np.where(left > 0, left, np.nan), np.inf)
    return df, np.where(df == np.inf, 1.0, rows / df)


def of_coordinates(engine: Engine, series: NDArray, maxima: Maxima, uncertainty: Uncertainty) -> Covariance:
    """The covariance for the series that `maxima` describes."""
    held, information = held_coordinates(engine.space, maxima), -maxima.hessian
    found = Covariance(np.empty_like(information), np.full(held.shape, np.inf), np.zeros(len(series), int))
    by_scores = uncertainty.uses_scores(maxima)
    found.matrix[~by_scores] = inverse(information[~by_scores], held[~by_scores])
    for members in (np.flatnonzero(by_scores & (maxima.rough == rough)) for rough in (False, True)):
        if len(members):
            put(found, members, _from_scores(engine, series[members], take(maxima, members), uncertainty))
    if uncertainty.scale is None:
        return found
    df, factors = _residual_df(sums_of_weights(engine.batch.take(series)), maxima, uncertainty.scale)
    return Covariance(found.matrix * factors[:, None, None], np.minimum(found.df, df[:, None]), found.clusters)


def _from_scores(engine: Engine, series: NDArray, maxima: Maxima, uncertainty: Uncertainty) -> Covariance:
    """The covariance from the scores, for members that all have kinks or all have none."""
    held = held_coordinates(engine.space, maxima)
    point = maxima.point
    information = -maxima.hessian
    curved = engine
    if maxima.rough.any():
        rows, factors = np.maximum(sums_of_weights(engine.batch), 1), np.ones(len(engine.batch))
        factors[series] = np.interp(maxima.kink_power, *_SCORE_WIDTHS)
        engine, curved = engine.at_width(factors / np.sqrt(rows)), engine.at_width(_CURVATURE_WIDTH / np.cbrt(rows))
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


def open_directions(engine: Engine, series: NDArray, maxima: Maxima, fixed: NDArray) -> NDArray:
    """As columns, the directions of the coordinates that the data leave open. `fixed` is what the user held."""
    space, point, freedom = engine.space, maxima.point, np.zeros_like(maxima.hessian)
    loose = maxima.fixed & maxima.void & ~fixed
    adrift = np.isin(maxima.status, (Status.NOT_IDENTIFIED, Status.NO_FINITE_MAXIMUM, Status.PRECISION))
    if (members := np.flatnonzero(adrift & loose.any(axis=1))).size:
        # As a held coordinate moves, the other suspects follow it along the profile.
        smooth = engine.at_width(_CURVATURE_WIDTH) if engine.has_kinks() else engine
        hessian = np.nan_to_num(smooth.maximise(series[members], Task.to_evaluate(point[members])).hessian)
        followers = np.nan_to_num(inverse(-hessian, held_coordinates(space, take(maxima, members))) @ hessian)
        freedom[members] = (np.eye(space.size) + followers) * maxima.void[members, :, None] * loose[members, None]
    return freedom


def spread_and_freedom(
    engine: Engine, series: NDArray, maxima: Maxima, uncertainty: Uncertainty
) -> tuple[NDArray, NDArray]:
    """See `Record.spread`."""
    inner = np.full_like(maxima.hessian, np.nan)
    if (usable := np.flatnonzero(maxima.status <= LAST_WITH_CRITERIA)).size:
        inner[usable] = of_coordinates(engine, series[usable], take(maxima, usable), uncertainty).matrix
    jacobian = _jacobian(engine.space, maxima.point)
    return delta.covariance(jacobian, inner), jacobian @ open_directions(engine, series, maxima, maxima.task.fixed)


def with_uncertainty(engine: Engine, maxima: Maxima, uncertainty: Uncertainty, task: Task, dropped: NDArray) -> Maxima:
    """The maxima as a call leaves them. Errors that are not to come from the Hessian alone are replaced in place."""
    space, by_scores = engine.space, uncertainty.uses_scores(maxima)
    if uncertainty.has_df:
        maxima = maxima._replace(df=np.full(maxima.se.shape, np.nan))
    if uncertainty.cluster is not None:
        maxima = maxima._replace(clusters=np.zeros(len(by_scores), int))
    if uncertainty.scale is not None and maxima.df is not None:
        df, factors = _residual_df(sums_of_weights(engine.batch), maxima, uncertainty.scale)
        maxima.df[:] = df[:, None]
        maxima.cov[:] *= factors[:, None, None]
        maxima.se[:] *= np.sqrt(factors)[:, None]
    if by_scores.any() and (series := np.flatnonzero(by_scores & (maxima.status <= LAST_WITH_CRITERIA))).size:
        engine, some = engine.on_cpu(), take(maxima, series)
        jacobian, inner = _jacobian(space, some.point), of_coordinates(engine, series, some, uncertainty)
        held, on_bound = held_coordinates(space, some), on_bounds(space, some.fixed, some.point)
        meaningless = without_errors(jacobian, some.void, held, on_bound)
        cov = inner.matrix if space.reports_coordinates else delta.covariance(jacobian, inner.matrix)
        maxima.cov[series] = np.where(meaningless[:, :, None] | meaningless[:, None], np.nan, cov)
        maxima.se[series] = np.sqrt(maxima.cov[series].diagonal(axis1=1, axis2=2).clip(min=0))
        if maxima.df is not None:
            maxima.df[series] = inner.df if space.reports_coordinates else delta.combined_df(jacobian, *inner[:2])
        if maxima.clusters is not None:
            maxima.clusters[series] = inner.clusters
    return maxima._replace(task=task, dropped=dropped, cov_method=uncertainty.methods(maxima))
