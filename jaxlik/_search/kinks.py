"""Maximises a log-likelihood with marked kinks, by Newton's method on ever sharper roundings of them."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._search.starts import fit_from_starts
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import put, take
from jaxlik._solver.newton import has_run_away
from jaxlik._solver.task import Task
from jaxlik._status import LAST_WITH_CRITERIA, Status
from jaxlik._verdict.examine import examine
from jaxlik._verdict.measures import geometry
from jaxlik._verdict.site import Site, best_of, sound_heights

WIDEST = 0.1
_WIDTHS = WIDEST / 10.0 ** np.arange(9)
_PROBING_WIDTH, _EXACT = 0.04, 1e-50
_CUSP_TRIES, _CUSP_REACHES, _CUSP_WIDTHS = 24, (6.0, 2.0, 1.0, 0.4), (1e-3, 1e-5)
_CUSP_POWER = 0.95  # a lower power of the distance is a cusp
_ON_KINK, _NEAR_KINK = 0.7, 0.02  # changes in the logarithm of the curvature between two widths


def fit_with_kinks(engine: Engine, series: NDArray, task: Task, starts: int, seed: int) -> Maxima:
    """Every other fault is diagnosed on the smoothest surface, and what it holds stays held."""
    maxima = fit_from_starts(engine.at_width(WIDEST), series, task, starts, seed)
    if (members := np.flatnonzero(maxima.status <= LAST_WITH_CRITERIA)).size:
        first, newton = take(maxima, members), engine.by_newton()
        task = take(task, members)._replace(start=first.point, fixed=first.fixed, void=first.void, k=first.k)
        with np.errstate(all="ignore"):
            put(maxima, members, _sharpened(Site(newton, series[members], task, first), seed))
    return maxima


def _sharpened(site: Site, seed: int) -> Maxima:
    engine, series, task, first = site.engine, site.series, site.task, site.maxima
    before, last = _follow(engine, series, task, _WIDTHS[1:])
    power = _power(site, last.point)
    if (cusps := np.flatnonzero(power < _CUSP_POWER)).size:
        start = _among_cusps(site[cusps], last.point[cusps], seed)
        again = _follow(engine, series[cusps], take(task, cusps)._replace(start=start), _WIDTHS[5:])
        higher = (again[1].loglik > last.loglik[cusps]) & ~has_run_away(again[1].point, again[1].jet)
        put((before, last), cusps[higher], take(again, higher))

    def changes(other: Maxima) -> NDArray:
        change = np.nan_to_num(abs(np.log(other.jet.diagonal / last.jet.diagonal)), nan=np.inf)
        return np.where(site.movable & ~has_run_away(last.point, last.jet)[:, None], change, 0)

    # On a kink the curvature grows as the width shrinks; along a level edge between two, it vanishes.
    kinks = changes(before) > _ON_KINK
    blunt = engine.at_width(_PROBING_WIDTH).maximise(series, Task.to_evaluate(last.point))
    rough = kinks | (changes(blunt) > _NEAR_KINK)
    held = task._replace(start=last.point, fixed=task.fixed | rough, void=task.void | rough)
    final = examine(engine.at_width(_EXACT), series, held)

    earlier = np.where(first.status > Status.SUPPORT_EDGE, first.status, Status.OK)
    own = np.where(kinks.any(axis=1), Status.NOT_SMOOTH, Status.OK)
    own[(last.status == Status.MAX_ITERATIONS) & rough.any(axis=1)] = Status.MAX_ITERATIONS
    statuses = [earlier, own, final.status]
    gravest = np.argmax(statuses, axis=0)
    rough_point = rough.any(axis=1)
    rough &= bool(engine.program().outputs[0].shape)  # without terms there are no scores, and so no errors
    return final._replace(
        status=np.choose(gravest, statuses),
        iterations=first.iterations + last.iterations + final.iterations,
        voided=first.voided | final.voided & (final.status > Status.SUPPORT_EDGE)[:, None],
        trail=first.trail + np.where(rough_point, " marked_kink", "").astype(object) + final.trail,
        suspects=np.choose(gravest[:, None], [first.suspects & (earlier > 0)[:, None], kinks, final.suspects]),
        detail=np.choose(gravest, [first.detail, 0 * first.detail, final.detail]),
        starts=first.starts,
        fixed=final.fixed & ~rough,
        void=final.void & ~rough | first.void,
        kink_power=np.where(rough.any(axis=1), np.fmin(power, 1), np.nan),
    )


def _power(site: Site, point: NDArray) -> NDArray:
    """The power of the distance with which the log-likelihood falls from the point: 1 on a kink, less on a cusp."""
    first, second = np.diff([site.engine.at_width(width).totals(site.series, point) for width in _WIDTHS[4:7]], axis=0)
    return np.where(second > 1e-9 + 1e-13 * abs(site.maxima.loglik), np.log10(first / second), np.inf)


def _follow(engine: Engine, series: NDArray, task: Task, widths: NDArray) -> tuple[Maxima, Maxima]:
    """The maxima at the last two widths. They lie nearly on a line, which gives each start."""
    found: list[Maxima] = []
    for width in widths:
        start = last = found[-1].point if found else task.start
        if len(found) > 1:
            start = np.clip(last + 0.1 * (last - found[-2].point), engine.space.lower, engine.space.upper)
        maxima = engine.at_width(width).maximise(series, task._replace(start=start))
        if (lost := np.flatnonzero(~(maxima.loglik > (found[-1].loglik - 1 if found else -np.inf)))).size:
            put(maxima, lost, engine.at_width(width).maximise(series[lost], take(task._replace(start=last), lost)))
        found = [*found[-1:], maxima._replace(iterations=maxima.iterations + (found[-1].iterations if found else 0))]
    return found[0], found[1]


def _among_cusps(site: Site, point: NDArray, seed: int) -> NDArray:
    """Each cusp is a maximum of its own. The highest lies within a few standard errors of the smooth one."""
    values, vectors = np.linalg.eigh(site.measure(geometry).covariance)
    roots, random = vectors * np.sqrt(abs(values))[:, None], np.random.default_rng(seed)
    for reach in _CUSP_REACHES:
        draws = random.uniform(-reach, reach, (_CUSP_TRIES, site.space.size)) * (np.arange(_CUSP_TRIES) > 0)[:, None]
        tries = point[:, None] + draws @ roots.swapaxes(1, 2) * site.movable[:, None]
        for width in _CUSP_WIDTHS:
            found = dataclasses.replace(site, engine=site.engine.at_width(width)).refit(tries, budget=30)
            tries = found.point
        point, _ = best_of(tries, sound_heights(found))
    return point
