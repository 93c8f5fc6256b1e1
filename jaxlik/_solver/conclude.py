"""From the last pass to estimates, standard errors, criteria and a first verdict."""

from collections.abc import Callable

import numpy as np

from jaxlik._params.space import Space
from jaxlik._solver.arrays import Array, xp
from jaxlik._solver.maxima import Criteria, Maxima
from jaxlik._solver.newton import Jet, Search, is_finite, pressed, without
from jaxlik._solver.step import Quadratic, factor, whiten
from jaxlik._solver.task import Task
from jaxlik._status import Status

NEAR_ENOUGH = 1e-6  # a Newton decrement that puts the maximum within 0.001 standard errors
LEAST_PIVOT = 1e-12  # of the information with a unit diagonal; below it rounding spoils the errors
_PROBE = 1e-3  # standard errors


def criteria(loglik: Array, task: Task) -> Criteria:
    k, n, misfit = task.k, task.nobs, -2 * loglik
    deviance, log_n = 2 * task.saturated + misfit, xp.log(n)

    def corrected(penalty: Array) -> Array:
        return misfit + xp.where(n > k + 1, penalty * n / (n - k - 1), np.inf)

    hqic = misfit + xp.where(n > 1, 2 * k * xp.log(log_n), np.nan)
    aic, bic = misfit + 2 * k, misfit + k * log_n
    return Criteria(deviance, aic, corrected(2 * k), bic, corrected(k * log_n), hqic, deviance - (n - k) * log_n)


def on_bounds(space: Space, fixed: Array, point: Array) -> Array:
    """The free coordinates that lie on a bound."""
    return ((point <= space.lower) | (point >= space.upper)) & ~fixed & ~space.idle(point)


def firmly_pressed(space: Space, point: Array, jet: Jet) -> Array:
    """The coordinates that are pushed against their bound by more than rounding."""
    return pressed(space, point, jet.gradient) & (jet.gradient**2 > 1e-12 * abs(jet.diagonal))


def covariance_root(information: Array, held: Array) -> tuple[Array, Array, Array]:
    """A matrix R for which R R' inverts the information over the coordinates that are not held; each coordinate's
    standard error if the others were known; and whether the information is definite. Array leading axes are members.
    """
    units = xp.where(held, 0.0, 1 / xp.sqrt(information.diagonal(0, -2, -1)))
    root = factor(information * (units[..., :, None] * units[..., None, :]), held)
    definite = ((root.diagonal(0, -2, -1) ** 2 > LEAST_PIVOT) & xp.isfinite(units)).all(-1)
    return units[..., :, None] * whiten(root, np.eye(held.shape[-1])).swapaxes(-1, -2), units, definite


def _reads(jacobian: Array, coordinates: Array) -> Array:
    return ((jacobian != 0) & coordinates[..., None, :]).any(axis=-1)


def without_errors(jacobian: Array, void: Array, held: Array, on_bound: Array) -> Array:
    """The functions of the coordinates that have no standard error. Array leading axes are members."""
    return _reads(jacobian, void) | _reads(jacobian, on_bound) & ~_reads(jacobian, ~held & ~on_bound)


def conclude(space: Space, search: Search, task: Task, value_at: Callable[[Array], Array]) -> Maxima:
    """`ok` needs a vanishing gradient, a definite Hessian, and a probe whose value bears both out."""
    point, jet = search.point, search.jet
    held = task.fixed | space.idle(point) | firmly_pressed(space, point, jet)
    _, gradient, hessian = without(jet, held)
    model = Quadratic(gradient, -hessian)
    spread, units, definite = covariance_root(model.curvature, held)
    score = gradient @ spread
    stationary = definite & (score @ score < NEAR_ENOUGH)

    resolved = (held | (units > 1e-13 * xp.abs(point))).all()
    probed = _probe_agrees(space, point, jet.value, model, spread, score, value_at)
    regular = stationary & resolved & probed & ~search.unsteady
    on_bound = on_bounds(space, task.fixed, point)
    status = xp.where(on_bound.any(), Status.ON_BOUND.value, Status.OK.value)
    status = xp.where(regular, status, _first_guess(search, task, definite))

    # The last Newton step needs no pass of its own, and doubles the digits.
    polished = xp.clip(point + spread @ score, space.lower, space.upper)
    point = xp.where(regular & ~on_bound, polished, point)
    estimate: Array
    estimate, jacobian = space.linearised(point)
    loadings = xp.where(held, 0.0, jacobian) @ spread
    cov = loadings @ loadings.T
    meaningless = ~stationary | without_errors(jacobian, task.void, held, on_bound)
    cov = xp.where(meaningless[:, None] | meaningless[None, :], np.nan, cov)
    se = xp.sqrt(xp.diagonal(cov))
    return Maxima(
        point,
        jet.value,
        jet.gradient,
        jet.hessian,
        estimate,
        se,
        cov,
        _reads(jacobian, task.void),
        criteria(jet.value, task),
        status,
        search.passes - 1,
    )


def _probe_agrees(
    space: Space,
    point: Array,
    value: Array,
    model: Quadratic,
    spread: Array,
    score: Array,
    value_at: Callable[[Array], Array],
) -> Array:
    """Step a little way back along every axis of the information, and compare the drop with the model's.

    Far out on a plateau the standard errors are huge, so this step is long and meets something else.
    """
    uneven = 1 + np.arange(1, space.size + 1) * 0.618 % 1 / 2  # so that errors along two axes cannot cancel
    # It must reach well beyond Newton's remaining step, and drop by more than the sum's rounding.
    size = xp.sqrt(_PROBE**2 + 64 * score @ score + 1e-10 * xp.abs(value))
    lengths = xp.where(score > 0, -uneven, uneven) * size
    probe = xp.clip(point + spread @ lengths, space.lower, space.upper)
    drop = 0.5 * xp.where((spread != 0).any(axis=0), lengths**2, 0.0).sum()
    tolerance = max(0.25 / space.size, 0.02) * drop + 1e-14 * xp.abs(value)
    return xp.abs(value_at(probe) - value - model.gain(probe - point)) <= tolerance


def _first_guess(search: Search, task: Task, definite: Array) -> Array:
    """The status of a fit that is not regular, as far as its last pass can tell."""
    status = xp.where(definite | (search.refusals > 0), Status.NOT_A_MAXIMUM.value, Status.NOT_IDENTIFIED.value)
    status = xp.where(search.passes > task.budget, Status.MAX_ITERATIONS.value, status)
    status = xp.where(is_finite(search.jet), status, Status.BAD_DERIVATIVE.value)
    return xp.where(xp.isfinite(search.jet.value), status, Status.BAD_START.value)
