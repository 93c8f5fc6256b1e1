"""A projected trust-region Newton method, as a state machine that asks for one pass per iteration.

A back end evaluates the `Jet` at `search.trial` and calls `advance`, while `search.running`.
Nothing here has units: lengths are measured by the curvature, and progress in log-likelihood.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxlik._params.space import Space
from jaxlik._solver.arrays import Array, while_loop, xp
from jaxlik._solver.step import Quadratic, constrained_step, factor, whiten_both
from jaxlik._solver.task import Task

HUGE_VALUE = 1e15
_HUGE_COORDINATE, _HUGE_CURVATURE = 1e60, 1e120
_CONVERGED = 1e-12  # a predicted gain that puts the maximum within about 1e-6 standard errors
_SMALL, _MOST_SMALL_STEPS = 1e-7, 10  # near a regular maximum, one or two such gains finish the search
_FAR = 10.0  # a predicted gain at which the model says little about where the maximum is
_FIRST_REACH = 2.0


class Jet(NamedTuple):
    value: Array
    gradient: Array
    hessian: Array

    @property
    def diagonal(self) -> Array:
        """The Hessian's diagonal. Array leading axes are members."""
        return self.hessian.diagonal(axis1=-2, axis2=-1)


class Search(NamedTuple):
    point: Array  # the best so far
    jet: Jet  # at `point`
    trial: Array  # where to evaluate next
    step: Array  # towards `trial`, before scales are moved by factors
    predicted: Array  # the gain at `trial`
    radius: Array
    metric: Array  # the recent curvature along each coordinate
    reach: Array  # the longest step in the logarithm of each scale, before it is tempered
    streak: Array  # for how many steps each scale has been growing (+) or sinking (-) at a steady rate
    refusals: Array  # trial points refused in a row
    small_steps: Array  # in a row
    unsteady: Array  # the curvature changed over a last step too short to change it
    passes: Array
    running: Array


def begin(start: Array) -> Search:
    zeros, zero = xp.zeros_like(start), xp.zeros(())
    return Search(
        point=start,
        jet=Jet(zero - np.inf, zeros, zeros[:, None] * zeros),
        trial=start,
        step=zeros,
        predicted=zero + np.inf,
        radius=zero + np.inf,
        metric=zeros,
        reach=zeros + _FIRST_REACH,
        streak=zeros,
        refusals=zero,
        small_steps=zero,
        unsteady=zero > 0,
        passes=zero,
        running=zero == 0,
    )


def maximise(space: Space, evaluate: Callable[[Array], Jet], search: Search, task: Task) -> Search:
    return while_loop(lambda s: s.running, lambda s: advance(space, s, evaluate(s.trial), task), search)


def without(jet: Jet, held: Array) -> Jet:
    """The jet with zeros for the held coordinates, whose derivatives need not even be finite."""
    either = held[:, None] | held[None, :]
    return Jet(jet.value, xp.where(held, 0.0, jet.gradient), xp.where(either, 0.0, jet.hessian))


def is_finite(jet: Jet) -> Array:
    return xp.isfinite(jet.value + jet.gradient.sum() + jet.hessian.sum())


def pressed(space: Space, point: Array, gradient: Array) -> Array:
    """The coordinates that the gradient pushes against their bound."""
    return (point <= space.lower) & (gradient < 0) | (point >= space.upper) & (gradient > 0)


def has_run_away(point: Array, jet: Jet) -> Array:
    """Whether the search is heading for overflow. Array leading axes are members."""
    steep = abs(jet.diagonal) > _HUGE_CURVATURE
    distant = (abs(point) > _HUGE_COORDINATE) & (point * jet.gradient > 0.01)
    return (jet.value > HUGE_VALUE) | (steep | distant).any(axis=-1) & (jet.value > -HUGE_VALUE)


def advance(space: Space, search: Search, new: Jet, task: Task) -> Search:
    """Accept or refuse the trial point, and propose the next."""
    new = without(new, task.fixed)
    first, gain, rounding = search.passes == 0, _gain(search, new), 1e-13 * xp.abs(new.value)
    accepted = first | is_finite(new) & (gain > -rounding * (search.small_steps == 0))
    point, jet = jax.tree.map(lambda a, b: xp.where(accepted, a, b), (search.trial, new), (search.point, search.jet))
    agreement = xp.where(accepted, gain / search.predicted, -1.0)
    gamble_lost = ~accepted & (_lands(search.streak) | (search.streak > 1)).any()  # no fault of the model's
    refusals = xp.where(accepted, 0.0, search.refusals + ~gamble_lost)

    far = search.predicted > _FAR
    model, gap, by_factor = _local_model(space, point, jet, task.fixed, far)
    metric = _metric(model, point, xp.where(accepted, 0.25, 1.0) * search.metric * ~by_factor)
    radius = xp.where(first | gamble_lost, search.radius, _radius(search, metric, agreement, refusals))
    stretched = xp.abs(search.step) > 0.9 * search.reach * xp.abs(search.point - space.anchor)
    reach = xp.where(accepted & stretched & ~first, xp.minimum(search.reach**2, 1e16), _FIRST_REACH)
    share = xp.where(far, _caution(space, model, metric), 1.0)
    low = xp.where(by_factor, -reach * xp.abs(gap), share * (space.lower - point))
    high = xp.where(by_factor, reach * xp.abs(gap), share * (space.upper - point))
    step = constrained_step(model, metric, radius, low, high)

    log_step = xp.where(by_factor, step / gap, 0.0)
    streak = _streak(search.streak, log_step, far & (agreement > 1.1))
    log_step = _tempered(log_step)
    predicted = model.gain(xp.where(by_factor, log_step * gap, step))
    predicted = xp.where(predicted > 0.01 * model.gain(step), predicted, model.gain(step))
    log_step = xp.where(streak > 1, xp.maximum(log_step, 0.3 * xp.log(predicted / _FAR)), log_step)
    scaled = space.anchor + xp.where(_lands(streak), 0.0, gap * xp.exp(log_step))
    shifted = xp.where(step <= space.lower - point, space.lower, point + step)
    shifted = xp.where(step >= space.upper - point, space.upper, shifted)
    trial = xp.clip(xp.where(by_factor, scaled, shifted), space.lower, space.upper)

    stuck = (trial == point).all() | ~is_finite(jet) | has_run_away(point, jet) & ~first
    passes, small_steps = search.passes + 1, xp.where(predicted < _SMALL, search.small_steps + 1, 0.0)
    # Towards a limit at infinity the gains shrink steadily while rounding noise grows. Diagnosis takes over.
    on_asymptote = (predicted < task.tail * xp.clip(xp.abs(jet.value), 100, 1000)) & (xp.abs(agreement - 1.4) < 0.35)
    on_asymptote &= (predicted > 0.1 * search.predicted) & (predicted < search.predicted) & (streak >= 0).all()
    change = xp.abs(new.diagonal / search.jet.diagonal - 1)
    unsteady = (search.predicted < 1e-4) & ((change > 0.2) & ~pressed(space, point, jet.gradient)).any()
    finished = ~(predicted > _CONVERGED) | (small_steps > _MOST_SMALL_STEPS) | on_asymptote | stuck
    running = ~finished & (passes <= task.budget)
    return Search(
        point,
        jet,
        trial,
        step,
        predicted,
        radius,
        metric,
        reach,
        streak,
        refusals,
        small_steps,
        unsteady,
        passes,
        running,
    )


def _gain(search: Search, new: Jet) -> Array:
    """A small gain drowns in the rounding of the values, but the slopes still measure it."""
    by_values = new.value - search.jet.value
    by_slopes = 0.5 * (search.jet.gradient + new.gradient) @ (search.trial - search.point)
    return xp.where((search.small_steps > 0) & (xp.abs(by_values) < 100 * _SMALL), by_slopes, by_values)


def _local_model(space: Space, point: Array, jet: Jet, fixed: Array, far: Array) -> tuple[Quadratic, Array, Array]:
    """The quadratic model, in which scales move by factors: it is Newton's model in their logarithms."""
    held = fixed | space.idle(point) | pressed(space, point, jet.gradient)
    _, gradient, hessian = without(jet, held)
    gap, diagonal = point - space.anchor, np.eye(space.size, dtype=bool)
    bend = gradient / gap
    by_factor = space.one_sided & ~held & (gap != 0) & (bend < 0.75 * xp.abs(xp.diagonal(hessian)))
    curvature = -hessian - xp.where(diagonal & by_factor, bend, 0.0)

    # Far off, a scale and a location form a saddle, along which both overshoot. Apart, each does well.
    own = xp.abs(xp.diagonal(curvature))
    apart = far & by_factor & (~diagonal & (curvature**2 > own[:, None] * own[None, :])).any(axis=1)
    if space.one_sided.any() and space.unbounded.sum() > 1:
        apart |= by_factor & _saddle_with_locations(space, Quadratic(gradient, curvature), held)
    curvature = xp.where(~diagonal & (apart[:, None] | apart[None, :]), 0.0, curvature)
    return Quadratic(gradient, curvature), gap, by_factor


def _saddle_with_locations(space: Space, model: Quadratic, held: Array) -> Array:
    """The scales that form a saddle, or nearly one, with all the unbounded coordinates together.

    No single pair shows it if those are correlated, and damping it away would leave their steps tiny.
    """
    own = xp.diagonal(model.curvature)
    others = held | ~space.unbounded | (own == 0)
    root = factor(model.curvature, others, 1e-12 * own)
    with_scales = xp.where(others[:, None] | ~space.one_sided, 0.0, model.curvature)
    pull, coupling = whiten_both(root, xp.where(others, 0.0, model.gradient), with_scales)
    return (pull @ pull > 2) & ((coupling**2).sum(axis=0) > 0.5 * xp.abs(own))


def _caution(space: Space, model: Quadratic, metric: Array) -> Array:
    """How much of the way to its bound a coordinate may go while the search is far off.

    Corners are often maxima of their own. A coordinate in a box would run into one to make up for a
    location or scale that is wrong by orders of magnitude, so it waits for them.
    """
    elsewhere = xp.where(space.boxed | (metric == 0), 0.0, model.gradient**2 / metric).sum()
    return xp.where(space.boxed, 0.5 * xp.minimum(_FAR / elsewhere, 1.0), 0.5)


def _tempered(log_step: Array) -> Array:
    """Newton overshoots a scale, exponentially so when it is too large. Short steps stay as they are."""
    free = xp.clip(log_step, -1, 1)
    return free + xp.sign(log_step) * xp.log1p(xp.abs(log_step - free))


def _metric(model: Quadratic, point: Array, remembered: Array) -> Array:
    curvature = xp.maximum(xp.abs(xp.diagonal(model.curvature)), remembered)
    # Without curvature, a step of length 1 gains at most 1 and at most doubles the coordinate.
    return xp.where(curvature > 0, curvature, model.gradient**2 + xp.where(point == 0, 0.0, point**-2))


def _radius(search: Search, metric: Array, agreement: Array, refusals: Array) -> Array:
    """Relative to the last step, as the new metric measures it."""
    length = xp.sqrt((metric * search.step**2).sum())
    shrinkage = xp.where(refusals > 2, 0.05, xp.where(refusals > 0, 0.25, 0.5))
    unless_good = xp.where(agreement > 0.25, 1.5, shrinkage) * length
    return xp.where(
        agreement > 0.75, xp.maximum(search.radius, xp.where(search.refusals > 0, 1.5, 4) * length), unless_good
    )


def _streak(streak: Array, log_step: Array, beats_model: Array) -> Array:
    """Newton moves a scale at a steady rate in two cases. Far too small, it grows, and longer steps help.
    With its maximum on the bound, it sinks for ever, unless the bound itself is tried now and then.
    """
    growing, sinking = (log_step > 0.3) & beats_model, (log_step < -0.4) & (log_step > -1.5)
    return xp.where(growing, xp.maximum(streak, 0) + 1, xp.where(sinking, xp.minimum(streak, 0) - 1, 0.0))


def _lands(streak: Array) -> Array:
    return (streak == -2) | (streak == -6) | (streak == -12)
