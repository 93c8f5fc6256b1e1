"""Chooses an ETS form or an ARIMA order for each series."""

import functools
import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.read import Request
from jaxlik._errors import FitWarning, InputError, check_count, ignoring
from jaxlik._model import Model
from jaxlik._progress import Count, counted, counting
from jaxlik._results.choice import Comparison
from jaxlik._series.panel import SeriesModel
from jaxlik.models.series.builders import arima, ets

_KPSS_CRITICAL = 0.463  # the test's 5% point
_STRONG_SEASON = 0.64  # the usual limit of Wang, Smith and Hyndman's measure


class Selection(Comparison):
    """A comparison of time-series models. One that fits a series exactly has no maximum, and still beats any other."""

    @functools.cached_property
    def _exact(self) -> NDArray:
        """With shape (models, series)."""
        exact = np.zeros(self._ranked.shape, bool)
        for flags, ranked, fit in zip(exact, self._ranked, self.fits.values(), strict=True):
            if len(doubtful := np.flatnonzero(~ranked)):
                parts = fit._record.live_parts("A search", fit._series[doubtful])
                flags[doubtful] = ~np.isnan(
                    np.concatenate([fit._record.about.exact_points(*part) for part in parts])[:, 0]
                )
        return exact

    def _values(self, criterion: str) -> NDArray:
        """Among exact fits, only the penalty for their size tells."""
        penalties = np.where(self._exact, 2.0 * self._column("k"), np.nan)
        return np.where(self._exact.any(axis=0), penalties, super()._values(criterion))

    def forecast(self, horizon: int, future: Any = None, level: float = 0.95, **options: Any) -> Any:
        """Each series' forecast by its best model, whose name is in the column `model`."""
        best, table = np.atleast_1d(np.array(self.best, object)), dict[str, NDArray]()
        exact, first = np.asarray(self._exact.any(axis=0)), next(iter(self.fits))
        for name, is_exact in dict.fromkeys(zip(best, exact.tolist(), strict=True)):
            fit, wanted = self.fits[first if name is None else name], (best == name) & (exact == is_exact)
            members, columns = fit._forecast(
                horizon, future, level, wanted=wanted & (name is not None), exact=is_exact, **options
            )
            table = {key: np.where(wanted[members], values, table.get(key, values)) for key, values in columns}
        return fit._forecast_frame([*fit._key_columns(members), *table.items(), ("model", best[members])])


def _fitted(
    models: Mapping[str, Model], data: Sequence[Any], many: bool, options: Mapping[str, Any], count: Count
) -> dict[str, Any]:
    return {name: models[name]._fit_candidate(name, data, many, options) for name in counted(models, count)}


def _reported(selection: Selection) -> Selection:
    if failed := np.count_nonzero(~(selection._ranked | selection._exact).any(axis=0)):
        warnings.warn(f"No model converged for {failed} series. See the status of its fits.", FitWarning, stacklevel=3)
    return selection


def best_ets(
    *data: Any,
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
    with counting("models", wanted=options.get("progress")) as count:
        fits = _fitted({form: ets(form, period) for form in forms}, data, many or "by" in options, options, count)
    return _reported(Selection(fits, criterion))


def best_arima(
    *data: Any,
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
    request = Request(
        data, many, options.get("columns"), options.get("by"), options.get("order"), every=options.get("every")
    )
    batch = arima(regressors=regressors)._bind(request.checked()).grouped.batch
    with np.errstate(all="ignore"), ignoring(RuntimeWarning):
        found = [
            _differences(y, d, seasonal_d, period)
            for y in np.split(batch.flat(batch.columns[0]), np.cumsum(batch.lengths))[:-1]
        ]
    needs, fits = np.array(found, int).reshape(-1, 2), dict[str, Any]()
    settings: dict[str, tuple[Any, ...]] = {}

    def add(candidates: Sequence[tuple[Any, ...]]) -> Selection:
        models = {}
        for order, seasonal, constant in candidates:
            model: Any = arima(order, (*seasonal, period), regressors, constant)
            if (name := str(model.recursion)) not in fits:
                others = np.flatnonzero((needs != (order[1], seasonal[1])).any(axis=1)).tolist()
                models[name], settings[name] = SeriesModel(model.recursion, others), (order, seasonal, constant)
        fits.update(_fitted(models, data, many, options, count))
        return Selection(fits, criterion)

    shorts, seasonals = (
        list(np.ndindex(p + 1, q + 1)) for p, q in (max_order, max_seasonal_order if period > 1 else (0, 0))
    )
    first = [
        ((p, short, q), (0, long, min(seasonals[-1][1], 1)), constant)
        for short, long in np.unique(needs, axis=0).tolist() or [[0, 0]]
        for constant in ([True], [False, True], [False])[min(short + long, 2)]
        for p, q in shorts
    ]
    with counting("models", wanted=options.get("progress")) as count:
        best = np.array(add(first).best, object)
        winners = [settings[name] for name in fits if np.any(best == name)]
        selection = add([(order, (p, seasonal[1], q), c) for order, seasonal, c in winners for p, q in seasonals])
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
    return 1 - np.nansum((years - np.nanmean(years, axis=0)) ** 2) / (np.sum(rest == rest) - period) / np.nanvar(
        rest, ddof=1
    )


def _kpss(y: NDArray) -> float:
    """Against a stationary level, with the short Bartlett window."""
    errors = y[y == y] - np.nanmean(y)
    if not np.any(abs(errors) > 1e-9 * abs(np.nanmean(y))):  # constant but for rounding
        return 0.0
    lags = int(3 * np.sqrt(len(errors)) / 13)
    variance = errors @ errors + 2 * sum((1 - i / (lags + 1)) * (errors[i:] @ errors[:-i]) for i in range(1, lags + 1))
    return np.sum(errors.cumsum() ** 2) / (len(errors) * variance)
