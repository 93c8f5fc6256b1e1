"""The figures that R's `glm` reports, and others that set a regression against its null model."""

import functools
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from jaxlik.extend import Maxima, Status, View
from jaxlik.models.layout import Layout
from jaxlik.models.residuals import residuals
from jaxlik.models.rows import Fitted

_OF_FIT = ("residual_deviance", "null_deviance", "df_resid", "null_loglik", "bic_prime", "mcfadden_r2")
SAVED = (*_OF_FIT, "dispersion", "scale", "df_scale", "unbiased_scale")


class Figures:
    """One number for each series. Each is computed when it is first wanted, since some need another fit."""

    def __init__(self, view: View, layout: Layout) -> None:
        self._view, self._layout, self._maxima, names = view, layout, view.maxima, view.space.labels
        self._usable = view.take(np.flatnonzero(self._maxima.status <= Status.PRECISION))
        self._coefficients = np.isin(names, [name for b in layout.blocks if b.main for name in b.names])
        self._slopes = np.isin(names, [name for b in layout.blocks for name in b.names[b.intercept :]])

    def _spread(self, values: NDArray | float) -> NDArray:
        whole = np.full(len(self._view), np.nan)
        whole[self._usable.series] = values
        return whole

    def _total(self, params: Mapping[str, NDArray], of_rows: Callable[[Fitted], NDArray]) -> NDArray:
        fitted = Fitted.of(self._layout, params, batch := self._usable.batch)
        return self._spread(batch.sums(of_rows(fitted) * fitted.columns.get("weights=", 1)))

    def _null(self, hold: NDArray | bool) -> Maxima:
        """The fits without slopes, and with more held at their estimates. One that failed has NaN."""
        maxima = self._usable.maxima
        found = self._usable.refit(np.where(hold, maxima.point, np.where(self._slopes & ~maxima.task.fixed, 0, np.nan)))
        found.point[found.status > Status.PRECISION] = found.loglik[found.status > Status.PRECISION] = np.nan
        return found

    @functools.cached_property
    def _free_null(self) -> tuple[NDArray, NDArray]:
        found = self._null(False)
        return self._spread(found.loglik), self._spread(found.k)

    @property
    def null_loglik(self) -> NDArray:
        return self._free_null[0]

    @functools.cached_property
    def _rank(self) -> NDArray:
        """The rank of the main formula. What a diagnosis took from `k` was aliased."""
        maxima = self._maxima
        aliased = (maxima.task.k - maxima.k) * (maxima.status >= Status.NOT_IDENTIFIED)
        held = (maxima.fixed & ~maxima.task.fixed & self._coefficients).sum(axis=1)
        return (~maxima.task.fixed & self._coefficients).sum(axis=1) - np.minimum(aliased, held)

    @functools.cached_property
    def df_resid(self) -> NDArray:
        return self._view.column("nobs") - (self._rank.astype(int) if self._layout.is_glm else self._view.column("k"))

    @functools.cached_property
    def residual_deviance(self) -> NDArray:
        if not self._layout.is_glm:
            return self._view.column("deviance")
        return self._total(self._usable.params, Fitted.unit_deviances)

    @functools.cached_property
    def null_deviance(self) -> NDArray:
        if not self._layout.is_glm:
            return self._view.column("deviance") + 2 * (self._view.column("loglik") - self.null_loglik)
        return self._total(self._view.space.natural(self._null(~self._coefficients).point), Fitted.unit_deviances)

    @functools.cached_property
    def bic_prime(self) -> NDArray:
        loglik, k = self._free_null
        return self._view.column("bic") + 2 * loglik - k * np.log(np.maximum(self._view.column("nobs"), 1))

    @functools.cached_property
    def mcfadden_r2(self) -> NDArray:
        with np.errstate(all="ignore"):
            return 1 - self._view.column("loglik") / self.null_loglik

    @functools.cached_property
    def dispersion(self) -> NDArray:
        if not self._layout.is_glm:
            return self._spread(np.nan)
        pearson = self._total(self._usable.params, lambda fitted: residuals(fitted, "pearson", 0) ** 2)
        return pearson / np.where(self.df_resid > 0, self.df_resid, np.nan)

    @functools.cached_property
    def scale(self) -> NDArray:
        names = [self._layout.constants[name] for name in ("sigma", "scale") if name in self._layout.constants]
        if not names:
            return self._spread(np.nan)
        return self._view.column("estimate")[:, self._view.space.labels.index(names[0])]

    @functools.cached_property
    def df_scale(self) -> NDArray:
        """n less the coefficients of the main formula."""
        left = self._maxima.task.nobs - self._rank
        return np.where(left > 0, left, np.nan)

    @functools.cached_property
    def unbiased_scale(self) -> NDArray:
        return self.scale * np.sqrt(self._maxima.task.nobs / self.df_scale)
