"""Fits members, and takes those that did not end at a plain maximum through the diagnoses."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from jaxlik._backends.engine import Engine
from jaxlik._solver.conclude import criteria, on_bounds
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import put
from jaxlik._solver.task import DEFAULT_ITERATIONS, Task
from jaxlik._status import LAST_CONVERGED, LAST_WITH_CRITERIA, Status
from jaxlik._verdict import bad_start, flat, rough, runaway, valleys
from jaxlik._verdict.measures import level_at_start
from jaxlik._verdict.site import Detail, Ruling, Site

_SPARE_ROUNDS = 20  # beyond one for each coordinate that might be held
_PATIENT_ROUNDS = 8  # in which any gain at all is worth another search


def out_of_iterations(site: Site) -> Ruling:
    """A limit below the default is the user's wish."""
    applies = (site.maxima.status == Status.MAX_ITERATIONS) & (site.task.budget < DEFAULT_ITERATIONS)
    return Ruling(applies, Status.MAX_ITERATIONS)


# A member gets the first that applies. Cheap ones come first.
DIAGNOSES = (
    runaway.overflow,
    bad_start.bad_start,
    bad_start.infinite_derivative,
    out_of_iterations,
    runaway.spike,
    runaway.pole,
    runaway.unreached_bound,
    runaway.far_limit,
    runaway.asymptote,
    rough.cliff_or_kink,
    valleys.narrow_valley,
    runaway.steady_rise,
    rough.wrong_derivative,
    flat.saddle,
    flat.sharp_peak,
    flat.unfinished_search,
    flat.bent_valley,
    flat.unpolished_valley,
    flat.ridge,
    valleys.valley,
    flat.higher_by_sampling,
    flat.false_saddle,
    flat.stalled_by_rounding,
    flat.undiagnosed,
)


def examine(engine: Engine, series: NDArray, task: Task) -> Maxima:
    maxima = engine.maximise(series, task)
    doubtful = maxima.status > Status.ON_BOUND.value
    if engine.optimizer is not None:
        doubtful &= maxima.status != Status.MAX_ITERATIONS
    if len(members := doubtful.nonzero()[0]):
        inquiry = _Inquiry(Site(engine.by_newton(), series, task, maxima)[members])
        with np.errstate(all="ignore"):  # probes are meant to meet infinities
            put(maxima, members, inquiry.run())
    return maxima


class _Inquiry:
    """Rounds of diagnosis. One fault can hide another, so each is set aside and the rest is fitted again."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._status, self._detail = np.zeros(len(site), int), np.zeros(len(site), int)
        self._k, self._fixed = site.task.k.copy(), site.task.fixed.copy()
        self._suspects, self._trail = np.zeros(site.point.shape, bool), site.maxima.trail.copy()

    def run(self) -> Maxima:
        site, pending = self._site, np.arange(len(self._site))
        impatient = tuple(one for one in DIAGNOSES if one not in (flat.unfinished_search, flat.unpolished_valley))
        later = [impatient] * (site.space.size + _SPARE_ROUNDS - _PATIENT_ROUNDS)
        for diagnoses in (*[DIAGNOSES] * _PATIENT_ROUNDS, *later, (flat.undiagnosed,)):
            if not len(pending):
                break
            pending = self._refit(*self._diagnose(pending, diagnoses))
        self._count_limits()
        task, found = site.task, site.maxima._replace(criteria=criteria(site.maxima.loglik, site.task))
        found = found._replace(status=self._status, suspects=self._suspects, detail=self._detail, trail=self._trail)
        return found._replace(k=task.k, fixed=task.fixed, void=task.void)

    def _count_limits(self) -> None:
        """Near a limit, what runs off looks level too. It counts in k, unless it was as level at the start."""
        dropped = self._k - self._site.task.k
        if (members := np.flatnonzero((dropped > 0) & (self._status == Status.NO_FINITE_MAXIMUM))).size:
            site = self._site[members]
            site.task.fixed[:] = self._fixed[members]
            self._site.task.k[members] = self._k[members] - np.minimum(dropped[members], level_at_start(site))

    def _diagnose(self, members: NDArray, diagnoses: Sequence[Callable[[Site], Ruling]]) -> tuple[NDArray, NDArray]:
        """The members to fit again, and every member's next start."""
        site, starts, again = self._site[members], self._site.point.copy(), np.zeros(len(self._site), bool)
        for diagnosis in diagnoses:
            ruling = diagnosis(site)
            if not (applies := ruling.applies).any():
                continue
            ruled = members[applies]
            self._trail[ruled] += f" {diagnosis.__name__}"
            status, detail = (np.broadcast_to(value, len(site))[applies] for value in (ruling.status, ruling.detail))
            suspects = np.broadcast_to(ruling.suspects, site.point.shape)[applies]
            self._record(ruled, status, suspects, detail)
            if ruling.point is not None:
                starts[ruled] = ruling.point[applies]
            if ruling.hold is not None:
                self._site.task.fixed[ruled] |= ruling.hold[applies]
                self._site.task.void[ruled] |= suspects
                self._site.task.k[ruled] -= (status == Status.NOT_IDENTIFIED) & (detail != Detail.SINGULAR)
            again[ruled] = (status <= LAST_WITH_CRITERIA) & (ruling.point is not None or ruling.hold is not None)
            if applies.all():
                break
            site, members = site[~applies], members[~applies]
        return np.flatnonzero(again), starts

    def _record(self, members: NDArray, status: NDArray, suspects: NDArray, detail: NDArray) -> None:
        """The gravest finding stands, with its own suspects."""
        before = self._status[members]
        kept = np.where((status <= before)[:, None], self._suspects[members], False)
        self._suspects[members] = kept | suspects & (status >= before)[:, None]
        stands = (status > before) & (status > Status.ON_BOUND) | (status == before) & (detail != Detail.NONE)
        self._detail[members] = np.where(stands, detail, self._detail[members])
        self._status[members] = np.maximum(status, before)

    def _refit(self, members: NDArray, starts: NDArray) -> NDArray:
        """Fits the members again, and returns those that are still in doubt."""
        if not len(members):
            return members
        site = self._site[members]
        maxima = site.engine.maximise(site.series, site.task._replace(start=starts[members], tail=site.task.tail / 10))
        put(self._site.maxima, members, maxima._replace(iterations=maxima.iterations + site.maxima.iterations))
        sound = maxima.status <= Status.ON_BOUND
        bound = on_bounds(site.space, site.task.fixed, maxima.point)
        self._record(members[sound], maxima.status[sound], bound[sound], np.zeros(sound.sum(), int))
        return members[~sound]


def blame_rounded_constants(maxima: Maxima) -> None:
    """No maximum has all its digits if the function closes over numbers that have lost theirs."""
    affected = maxima.status <= LAST_CONVERGED
    maxima.status[affected], maxima.detail[affected] = Status.PRECISION, Detail.ROUNDED_CONSTANT
    maxima.suspects[affected] = False
    maxima.trail[affected] += " rounded_constant"
