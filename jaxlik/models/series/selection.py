"""Chooses an ETS form or an ARIMA order for each series."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from jaxlik.extend import FitWarning, InputError, Request, Selection, SeriesModel, check_count, counting, fit_candidate
from jaxlik.models.series.builders import arima, ets

_KPSS_CRITICAL = 0.463  # the test's 5% point
_STRONG_SEASON = 0.64  # the usual limit of Wang, Smith and Hyndman's measure


def _reported(selection: Selection) -> Selection:
    if failed := sum(name is None for name in np.atleast_1d(np.array(selection.best, object))):
        warnings.warn(f"No model converged for {failed} series. See the status of its fits.", FitWarning, stacklevel=3)
    return selection


def best_ets(
    *data: object,
    period: int = 1,
    forms: Sequence[str] | None = None,
    criterion: str = "aicc",
    many: bool = False,
    **options: Any,
) -> Selection:
    """Fit ETS forms and choose one for each series. The data and options are those of `fit`, or with `by` or
    `many` those of `fit_many`.

    By default all forms are tried but those with an additive error and a multiplicative season, which are unstable.
    """
    if forms is None:
        seasons = "NAM" if check_count(period, "period", 1) > 1 else "N"
        forms = ["".join(f) for f in itertools.product("AM", ("N", "A", "Ad"), seasons) if (f[0], f[2]) != ("A", "M")]
    if not len(forms):
        raise InputError("forms= needs at least one form, such as ['ANN'].")
    many, models = many or "by" in options, {form: ets(form, period) for form in forms}
    with counting("models", wanted=options.get("progress")) as count:
        fits = {form: fit_candidate(models[form], form, data, many, options) for form in count.each(models)}
    return _reported(Selection(fits, criterion))


def best_arima(
    *data: object,
    d: int | None = None,
    period: int = 1,
    seasonal_d: int | None = None,
    max_order: tuple[int, int] = (2, 2),
    max_seasonal_order: tuple[int, int] = (1, 1),
    regressors: str | Sequence[str] = (),
    criterion: str = "aicc",
    many: bool = False,
    **options: Any,
) -> Selection:
    """Choose each series' differences, and then its orders among the models with those differences.

    Unless they are given, the seasonal difference follows from the strength of the season, and up to two others
    from KPSS tests. After one difference, a drift is tried too. The short orders are searched with a seasonal moving
    average, and then the seasonal ones with each series' best.
    """
    many, period = many or "by" in options, check_count(period, "period", 1)
    columns, by, order_by, every = map(options.get, ("columns", "by", "order", "every"))
    request = Request(data, many, columns, by, order_by, every=every).checked()
    batch = arima(regressors=regressors).bind(request).dataset.batch
    with np.errstate(all="ignore"):
        found = [_differences(y, d, seasonal_d, period) for y in batch.split(batch["y"])]
    needs, fits = np.array(found, int).reshape(-1, 2), dict[str, Any]()
    settings: dict[str, tuple[Any, ...]] = {}

    def add(candidates: Sequence[tuple[Any, ...]]) -> Selection:
        """Each candidate ends with a mask of the series to fit it to."""
        models = {}
        for order, seasonal, constant, wanted in candidates:
            model = cast(SeriesModel, arima(order, (*seasonal, period), regressors, constant))
            if (name := str(model.recursion)) not in fits:
                others = np.flatnonzero(~wanted).tolist()
                models[name], settings[name] = SeriesModel(model.recursion, others), (order, seasonal, constant)
        fits.update({name: fit_candidate(models[name], name, data, many, options) for name in count.each(models)})
        return Selection(fits, criterion)

    limits = max_order, max_seasonal_order if period > 1 else (0, 0)
    shorts, seasonals = (list(np.ndindex(p + 1, q + 1)) for p, q in limits)
    first = [
        ((p, short, q), (0, long, min(seasonals[-1][1], 1)), constant, (needs == (short, long)).all(axis=1))
        for short, long in np.unique(needs, axis=0).tolist() or [[0, 0]]
        for constant in ([True], [False, True], [False])[min(short + long, 2)]
        for p, q in shorts
    ]
    with counting("models", wanted=options.get("progress")) as count:
        best = np.array(add(first).best, object, ndmin=1)
        winners = [(*settings[name], best == name) for name in fits if np.any(best == name)]
        selection = add([(order, (p, own[1], q), *rest) for order, own, *rest in winners for p, q in seasonals])
    return _reported(selection)


def _differences(y: NDArray, d: int | None, seasonal_d: int | None, period: int) -> tuple[int, int]:
    if seasonal_d is None:
        seasonal_d = int(period > 1 and len(y) > 2 * period + 1 and _seasonal_strength(y, period) > _STRONG_SEASON)
    for _ in range(seasonal_d):
        y = y[period:] - y[:-period]
    if d is None:
        d = next((order for order in (0, 1) if not _kpss(np.diff(y, order)) > _KPSS_CRITICAL), 2)
    return d, seasonal_d


def _seasonal_strength(y: NDArray, period: int) -> float:
    """The share of the variance about a moving average that the seasons' means explain."""
    window = np.convolve(np.ones(period) / period, [1.0] if period % 2 else [0.5, 0.5])
    rest = y[len(window) // 2 : -(len(window) // 2)] - np.convolve(y, window, "valid")
    years = np.pad(rest, (0, -len(rest) % period), constant_values=np.nan).reshape(-1, period)
    seen, errors = np.sum(rest == rest), years - np.nansum(years, axis=0) / np.sum(years == years, axis=0)
    return 1 - np.nansum(errors**2) / (seen - period) / (np.nansum((rest - np.nansum(rest) / seen) ** 2) / (seen - 1))


def _kpss(y: NDArray) -> float:
    """The KPSS statistic against a stationary level, with the short Bartlett window."""
    errors = y[y == y] - (mean := np.nansum(y) / np.sum(y == y))
    if not np.any(abs(errors) > 1e-9 * abs(mean)):  # constant but for rounding
        return 0.0
    lags = int(3 * np.sqrt(len(errors)) / 13)
    variance = errors @ errors + 2 * sum((1 - i / (lags + 1)) * (errors[i:] @ errors[:-i]) for i in range(1, lags + 1))
    return np.sum(errors.cumsum() ** 2) / (len(errors) * variance)
