"""Tests of hypotheses. For `Fits`, each field of a result has one entry per series."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlik._data.batch import chunks, sums_by_series
from jaxlik._errors import InputError, ModelError, NotComparableError, check_count
from jaxlik._inference.covariance import inverse, of_coordinates
from jaxlik._inference.uncertainty import Uncertainty
from jaxlik._params.space import labels, unflatten
from jaxlik._results import nesting
from jaxlik._results.choice import check_comparable, paired
from jaxlik._results.derived import OfParams, propagate
from jaxlik._results.fit import Fit, Fits
from jaxlik._results.intervals import elements_named, simulator
from jaxlik._results.live import Live
from jaxlik._results.nesting import Nesting
from jaxlik._results.view import View
from jaxlik._solver.members import take
from jaxlik._solver.task import Task
from jaxlik._status import LAST_WITH_CRITERIA, Status
from jaxlik._trace.snapshot import frozen

_ROUNDING = 1e-5  # how far a nested model's maximum may seem to exceed the larger model's
_SAME_LOGLIK = 1e-4  # two log-likelihoods, or two sets of terms, that lie so close are those of one model
_ROWS_AT_ONCE = 2**22


@dataclasses.dataclass(frozen=True, repr=False)
class _Test:
    def __repr__(self) -> str:
        def shown(name: str) -> str:
            value = getattr(self, name)
            if np.ndim(value):
                return np.array2string(value, precision=4, threshold=6)
            return repr(value) if isinstance(value, str) else f"{value:.4g}"

        names = [field.name for field in dataclasses.fields(self) if field.repr]
        return f"{type(self).__name__}({', '.join(f'{name}={shown(name)}' for name in names)})"


@dataclasses.dataclass(frozen=True, repr=False)
class HypothesisTest(_Test):
    """The result of `wald_test` or `score_test`. For `Fits`, each field has one entry per series."""

    statistic: Any
    """The test statistic, on the scale of a chi-squared variable."""
    df: Any
    """The number of restrictions that the null hypothesis makes."""
    pvalue: Any
    """The p-value, which allows for a null hypothesis on a boundary. It is NaN if no distribution is known."""
    reference: Any
    """The distribution that `pvalue` comes from, in words."""
    plain_pvalue: Any = dataclasses.field(repr=False)
    """The p-value from the chi-squared distribution on `df`, whether or not that holds."""


@dataclasses.dataclass(frozen=True, repr=False)
class LikelihoodRatioTest(HypothesisTest):
    """The result of `lrt`, which has one field more than a `HypothesisTest`."""

    bic_prime: Any
    """-statistic + df ln n. Below zero it favours the alternative."""


def _fields(view: View, statistic: NDArray, df: NDArray, boundary: NDArray, as_f: tuple[NDArray, NDArray]) -> list[Any]:
    pvalue, plain, reference = nesting.tail(statistic, df, boundary, as_f)
    return list(map(view.own, (statistic, df, pvalue, reference, plain)))


def _both_fitted(
    first: Fit | Fits, second: Fit | Fits, caller: str, in_order: bool = False
) -> tuple[Callable[[str], tuple[NDArray, NDArray]], NDArray, tuple[View, View]]:
    """A function for both fits' values of a column; a mask of the series that both have fitted; and their views."""
    ours, theirs = paired(first, second, caller)

    def both(name: str) -> tuple[NDArray, NDArray]:
        return ours.column(name), theirs.column(name)

    fitted = ~np.isnan(np.add(*both("aic")))
    if not first.view.is_batch and not fitted[0]:
        raise NotComparableError(f"A test needs two maxima, but the fits end as {first.status} and {second.status}.")
    views = ours.take(fitted), theirs.take(fitted)
    check_comparable(*views, in_order)
    return both, fitted, views


def lrt(
    null: Fit | Fits, alternative: Fit | Fits, boundary: int | None = None, replicates: int | None = None, seed: int = 0
) -> LikelihoodRatioTest:
    """The likelihood-ratio test of a model against a larger one that contains it.

    It raises `NotComparableError` unless both describe the same observations. A fit without a maximum,
    or an alternative below its null, raises too; among many series it gives NaN for that series. The p-value is
    NaN where no distribution is known to hold, and `reference` says why.

    Args:
        null: The fit of the smaller model.
        alternative: The fit of the larger model.
        boundary: How many of the tested parameters the null puts on a bound. By default this is worked out.
        replicates: Takes the p-value from so many data sets that are simulated from the null's fit. Both models are
            refitted to each, with as many starts as they had.
        seed: For that simulation.
    """
    both, fitted, views = _both_fitted(null, alternative, "lrt")
    df, statistic = -np.subtract(*both("k")), -2 * np.subtract(*both("loglik"))
    if fitted.any() and np.all(df[fitted] <= 0):
        sizes = " and ".join(str(k[fitted][0]) for k in both("k"))
        raise NotComparableError(f"The alternative must have more free parameters than the null, but k is {sizes}.")
    if not null.view.is_batch and statistic[0] < -_ROUNDING:
        raise NotComparableError(
            f"The alternative's log-likelihood, {alternative.loglik:.4f}, is below the null's, {null.loglik:.4f}. "
            "Either it does not contain the null, or it stopped at a lower maximum: refit it with starts=."
        )
    # An alternative that only approaches the null, in a limit, ends just below it.
    statistic = np.where(fitted & (df > 0) & (statistic >= -_ROUNDING), np.maximum(statistic, 0), np.nan)
    edges, methods = np.zeros(len(df), int), both("cov_method")[1]
    edges[fitted] = nesting.edges(*views)
    if boundary is not None:
        edges[edges >= Nesting.UNVERIFIED] = check_count(boundary, "boundary", 0)
    edges[np.isin(methods, ("cluster", "hac"))] = Nesting.CLUSTERED
    # Where only coefficients are tested, the ratio is that of two sums of squares, and least squares has its F test.
    nobs, (before, left) = both("nobs")[0], (values[:, 0] for values in both("df"))
    with np.errstate(all="ignore"):
        left = np.where((methods == "adjusted") & (np.isclose(before - left, df) | (before == np.inf)), left, np.inf)
        as_f = np.where(left < np.inf, left * np.expm1(statistic / nobs), statistic), left
    bic_prime = null.view.own(df * np.log(np.maximum(nobs, 1)) - statistic)
    test = LikelihoodRatioTest(*[*_fields(null.view, statistic, df, edges, as_f), bic_prime])
    if replicates is not None:
        if np.any(edges == Nesting.CLUSTERED):
            raise InputError("Simulated data would lack the correlation between the rows. Use jl.wald_test.")
        pvalue, count = np.full(len(df), np.nan), check_count(replicates, "replicates", 1)
        pvalue[fitted] = _simulated(*views, statistic[fitted], count, check_count(seed, "seed", 0))
        reference = np.full(len(df), f"{count} data sets simulated from the null's fit", object)
        return dataclasses.replace(test, pvalue=null.view.own(pvalue), reference=null.view.own(reference))
    if np.isin(methods, ("sandwich", "hc3")).any():
        caveat = "; it assumes that the model is right, unlike jl.wald_test"
        return dataclasses.replace(test, reference=test.reference + caveat)
    return test


def _simulated(null: View, alternative: View, observed: NDArray, replicates: int, seed: int) -> NDArray:
    """The share of the simulated statistics, and the observed one, that are no lower than it."""
    records = [view._record.live("A simulated p-value") for view in (null, alternative)]
    ours, theirs = null.series, alternative.series
    if (draw := simulator(null)) is None or records[0].weights(ours[:1]) is not None or not records[1].response:
        raise InputError(
            "A simulated p-value needs a null that can simulate, as by Model(simulate=), no weights or censoring, and "
            "an alternative that names its response."
        )
    pvalues = np.empty(len(ours))
    for position, members in enumerate(zip(ours, theirs, strict=True)):
        random, gains = np.random.default_rng([seed, 1]), []
        for some in chunks(np.full(replicates, records[0].engine.batch.lengths[members[0]]), _ROWS_AT_ONCE):
            flat = draw(members[0], len(some), random).ravel()
            small, large = (_refitted(records[i], np.full(len(some), members[i]), flat) for i in (0, 1))
            gains.append(2 * (large - small))
        found = np.concatenate(gains)
        pvalues[position] = (1 + np.sum(found >= observed[position] - _ROUNDING)) / (1 + np.sum(~np.isnan(found)))
    return np.where(np.isnan(observed), np.nan, pvalues)


def _refitted(record: Live, series: NDArray, responses: NDArray) -> NDArray:
    """The maxima of some series with new responses, or NaN."""
    batch = record.engine.batch.take(series).with_flat(record.response[0], responses)
    task = take(record.maxima.task, series)
    found = record.strategy.maximise(record.engine.given(batch), np.arange(len(series)), task)
    return np.where(found.status <= LAST_WITH_CRITERIA, found.loglik, np.nan)


def _quadratic_form(values: NDArray, cov: NDArray, left_out: NDArray) -> NDArray:
    values = np.where(left_out, 0.0, values)
    return np.einsum("si,sij,sj->s", values, inverse(cov, left_out), values)


def wald_test(fit: Fit | Fits, null: str | Sequence[str] | Mapping[str, ArrayLike] | OfParams) -> HypothesisTest:
    """The Wald test, with the fit's own covariance.

    Args:
        null: Names of parameters that are 0; a dict of their values; or a JAX function of the parameters that is 0.
    """
    view, record = fit.view, fit.view._record
    edges = np.zeros(len(view), int)
    if callable(null):
        function = frozen(null)

        def restrictions(flat: jax.Array) -> jax.Array:
            parts = jax.tree.leaves(function(unflatten(flat, record.shapes)))
            return jnp.concatenate([jnp.ravel(part) for part in parts])

        values, cov, errors = propagate(view, restrictions)
        own_df = errors.df
    else:
        given = null if isinstance(null, Mapping) else dict.fromkeys([null] if isinstance(null, str) else null, 0.0)
        if not given:
            raise ModelError("wald_test needs at least one parameter to test.")
        places = [elements_named(record.shapes, name) for name in given]
        targets = np.concatenate([np.resize(value, len(p)) for value, p in zip(given.values(), places, strict=True)])
        place = np.concatenate(places)
        values, cov = view.column("estimate")[:, place] - targets, view.column("cov")[:, place][:, :, place]
        own_df = view.column("df")[:, place]
        edges += _edges(view, place, targets)
    statistic = _quadratic_form(values, cov, np.zeros(values.shape, bool))
    if not fit.view.is_batch and np.isnan(statistic[0]):
        redundant = "they are fixed, repeat each other, or outnumber the clusters"
        cause = redundant if fit.status == "ok" else f"the fit is {fit.status}"
        raise InputError(f"The tested quantities have no covariance to invert: {cause}. Try jl.lrt.")
    count = values.shape[1]
    with np.errstate(all="ignore"):
        below = count / (1 / own_df).sum(axis=1)
        # A covariance that is itself estimated from few clusters or windows makes this Hotelling's statistic.
        fewer = np.where(np.isin(view.column("cov_method"), ("cluster", "hac")), below - count + 1, below)
        as_f = statistic * np.where(below < np.inf, fewer / below, 1), np.where(fewer > 0, fewer, np.nan)
    return HypothesisTest(*_fields(fit.view, statistic, np.full(len(view), count), edges, as_f))


def _edges(view: View, place: NDArray, targets: NDArray) -> int:
    """What `nesting.edges` gives, for the null that these parameters have these values."""
    fitted = view.take(~np.isnan(view.column("limit")[:, 0]))
    if not view.is_live or not len(fitted):
        return Nesting.UNCHECKED
    (one,) = fitted.take(np.array([(fitted.column("status") == "ok").argmax()])).parts()
    space, point = one.space, one.maxima.point[0]
    coordinates = space.coordinates_of_reported[place]
    own, values = coordinates[coordinates >= 0], targets[coordinates >= 0]
    point[own] = np.clip(values, space.lower[own], space.upper[own])
    is_plain = view.description.is_linear and space.unbounded[own].all()
    if len(own) and not is_plain and nesting.loses_meaning(one, point):
        return Nesting.IRREGULAR
    return np.sum((values == space.lower[own]) | (values == space.upper[own]))


def score_test(null: Fit | Fits, alternative: Fit | Fits | None = None) -> HypothesisTest:
    """The score test of the parameters that `null` was fitted with in `fixed=`.

    With `alternative`, a fit of a larger model, it tests that the parameters which only that one has are 0.
    It uses the kind of covariance that the fit does, so it is robust if that is a sandwich. Otherwise, where the
    observed information under the null is not definite, the outer product of the scores takes its place.
    """
    record = null.view._record.live("score_test")
    places, peak = record.peak(null.view.series)
    space, point, tested = peak.space, peak.point, peak.task.fixed & ~peak.space.pinned
    maxima, series = peak.maxima, peak.series
    if alternative is not None:
        record, series, point, tested = _embedded(null, alternative, places, point)
        space, maxima = record.engine.space, record.peak(series)[1].maxima
    if len(places) and not tested.any():
        raise ModelError("score_test needs a fit with fixed= parameters to test, or a larger model as alternative.")
    statistic = np.full(len(null.view.series), np.nan)
    df, edges = np.zeros((2, len(statistic)), int)
    adjusted, below = statistic.copy(), np.full(len(df), np.inf)
    if maxima.rough.any() or np.isin(maxima.status, (Status.NOT_SMOOTH, Status.SUPPORT_EDGE)).any():
        remedy = "Use jl.lrt."
        raise ModelError(f"score_test needs a smooth log-likelihood, but this fit lies on a kink or an edge. {remedy}")
    if len(places):
        evaluated = record.engine.maximise(series, Task.to_evaluate(point))
        at_null = maxima._replace(point=point, gradient=0 * point, fixed=maxima.fixed & ~tested)
        held = at_null.fixed | space.idle(point) | ~tested & ((point <= space.lower) | (point >= space.upper))
        robust, uncertainty = record.uncertainty.is_robust, record.uncertainty
        # Under the null the residuals are not too small, so they need no adjustment.
        unadjusted = "sandwich" if robust and uncertainty.cov != "hac" else uncertainty.cov
        plain = uncertainty._replace(scale=None, cov=unadjusted)
        information = _made_definite(-evaluated.hessian, held, tested) if robust else -evaluated.hessian
        at_null = at_null._replace(fixed=held, hessian=-information)
        cov = of_coordinates(record.engine, series, at_null, plain).matrix
        bread = inverse(information, held) if robust else cov
        by_scores = np.isnan(bread).any(axis=(1, 2))
        if by_scores.any() and record.has_terms and not robust:
            outer = of_coordinates(record.engine, series, at_null, Uncertainty("opg")).matrix
            cov = bread = np.where(np.isnan(cov), outer, cov)
        step = (bread @ np.where(held, 0.0, evaluated.gradient)[:, :, None])[..., 0]
        blocked = tested & ((point <= space.lower) & (step < 0) | (point >= space.upper) & (step > 0))
        edges[places] = (tested & ((point <= space.lower) | (point >= space.upper))).sum(axis=1)
        tested = tested & ~held
        whole = _quadratic_form(step, cov, ~tested)
        statistic[places] = (whole - _quadratic_form(step, cov, ~blocked) * (edges[places] == 1)).clip(min=0)
        df[places] = tested.sum(axis=1)
        if uncertainty.scale is not None and not robust and not (tested & uncertainty.scale.others).any():
            # For least squares, each form of the statistic is a function of the F statistic.
            nobs, score = null.view.column("nobs")[places], statistic[places]
            below[places] = null.view.column("df")[places, 0] - df[places]
            shares = score / np.maximum(np.where(by_scores, nobs - score, nobs + score), 1e-300)
            adjusted[places] = np.where(below[places] < np.inf, shares * np.minimum(below[places], nobs), score)
    statistic = np.where(df > 0, statistic, np.nan)
    as_f = np.where(below < np.inf, adjusted, statistic), below
    return HypothesisTest(*_fields(null.view, statistic, df, edges, as_f))


def _made_definite(information: NDArray, held: NDArray, tested: NDArray) -> NDArray:
    """The robust score statistic does not depend on the tested block of the information, which far from the
    maximum need not be definite. There, one that is definite takes its place.
    """
    indefinite = np.isnan(inverse(information, held)).any(axis=(1, 2))
    usable = np.where(held[:, :, None] | held[:, None], 0.0, information)
    block = usable @ inverse(usable, held | tested) @ usable + abs(usable) * np.eye(held.shape[1])
    return np.where(indefinite[:, None, None] & tested[:, :, None] & tested[:, None], block, information)


def _embedded(
    null: Fit | Fits, alternative: Fit | Fits, places: NDArray, point: NDArray
) -> tuple[Live, NDArray, NDArray, NDArray]:
    """The alternative's record and series, the null's estimates as points of it, and what is tested there."""
    small, large = null.view._record.live("score_test"), alternative.view._record.live("score_test")
    first, second = (view.take(places) for view in paired(null, alternative, "score_test"))
    check_comparable(first, second)
    ours, theirs = first.series, second.series
    space, names = large.engine.space, small.engine.space.labels
    shared, own = np.isin(space.labels, names), [names.index(label) for label in space.labels if label in names]
    points, tested = np.zeros((len(places), space.size)), np.tile(~shared, (len(places), 1))
    points[:, shared], tested[:, shared] = point[:, own], small.maxima.task.fixed[ours][:, own]
    points = np.where(large.maxima.task.fixed[theirs], large.maxima.task.start[theirs], points)
    tested = tested & ~large.maxima.task.fixed[theirs]
    usable, logliks = len(large.peak(theirs)[0]) == len(theirs), first.column("loglik")
    if len(places) and not (usable and np.allclose(large.engine.totals(theirs, points), logliks, 0, _SAME_LOGLIK)):
        raise NotComparableError(
            f"The null is not the alternative with {[n for n in labels(space.shapes) if n not in names]} at 0, "
            "or the alternative failed. Fit the larger model with fixed=, and pass that alone."
        )
    return large, theirs, points, tested


@dataclasses.dataclass(frozen=True, repr=False)
class VuongTest(_Test):
    """The result of `vuong`. For `Fits`, each field has one entry per series."""

    statistic: Any
    """Standard normal if both models are equally near the truth. Above zero it favours the first."""
    pvalue: Any
    """The two-sided p-value."""


def vuong(a: Fit | Fits, b: Fit | Fits, correction: str | None = None) -> VuongTest:
    """Vuong's test between two models of which neither contains the other.

    Args:
        correction: `"aic"` or `"bic"` takes that criterion's penalties off the difference in log-likelihood.
    """
    from scipy.special import ndtr

    if correction not in (None, "aic", "bic"):
        raise InputError(f"correction={correction!r} must be None, 'aic' or 'bic'.")
    both, fitted, (ours, theirs) = _both_fitted(a, b, "vuong", in_order=True)
    statistic, terms = np.full(len(fitted), np.nan), [view._record.terms(view.series) for view in (ours, theirs)]
    lengths, others = (np.array(list(map(len, part)), int) for part in terms)
    if not np.array_equal(lengths, others):
        raise NotComparableError("vuong needs a term of each model for each observation, but their numbers differ.")
    if fitted.any():
        gaps, weights = np.concatenate(terms[0]) - np.concatenate(terms[1]), ours._record.weights(ours.series)
        nobs, total = both("nobs")[0][fitted], sums_by_series(gaps, lengths)
        squares = sums_by_series(gaps**2 / (1 if weights is None else np.concatenate(weights)), lengths)
        spread = np.sqrt((squares - total**2 / nobs).clip(min=0))
        lead = total if correction is None else -np.subtract(*both(correction))[fitted] / 2
        statistic[fitted] = lead / np.where(spread > _SAME_LOGLIK, spread, np.nan)
    return VuongTest(a.view.own(statistic), a.view.own(2 * ndtr(-abs(statistic))))
