"""The figures that R's `glm` reports, and others that set a regression against its null model."""

import functools

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.extras import WEIGHTS
from jaxlik._results.live import LiveRecord
from jaxlik._results.record import Record
from jaxlik._search.search import search
from jaxlik._solver.members import take
from jaxlik._status import LAST_WITH_CRITERIA, Status
from jaxlik.models.residuals import residuals
from jaxlik.models.rows import Fitted, fitted_rows

SAVED = (
    "residual_deviance",
    "null_deviance",
    "df_resid",
    "null_loglik",
    "bic_prime",
    "mcfadden_r2",
    "dispersion",
    "scale",
    "df_scale",
    "unbiased_scale",
)


class Figures:
    """One number for each series. Each is computed when it is first wanted, since some need another fit."""

    def __init__(self, record: LiveRecord) -> None:
        self._record, self._layout, self._space = record, record.about.layout, record.engine.space
        self._usable = np.flatnonzero(record.findings.outcome.status <= LAST_WITH_CRITERIA)
        blocks = self._layout.blocks
        self._coefficients = np.isin(self._space.labels, [name for b in blocks if b.main for name in b.names])
        self._slopes = np.isin(self._space.labels, [name for b in blocks for name in b.names[b.intercept :]])

    def _spread(self, values: NDArray | float) -> NDArray:
        whole = np.full(len(self._record.task.nobs), np.nan)
        whole[self._usable] = values
        return whole

    def _total(self, fitted: Fitted, values: NDArray) -> NDArray:
        return self._spread(self._record.engine.batch.take(self._usable).sums(values * fitted.columns.get(WEIGHTS, 1)))

    def _null(self, hold: NDArray | bool) -> tuple[NDArray, NDArray, NDArray]:
        """The points, log-likelihoods and k of the fits without slopes, and with more held at their estimates."""
        record, series = self._record, self._usable
        task, point = take(record.task, series), record.findings.outcome.point[series]
        start = np.where(hold, point, np.where(self._slopes & ~task.fixed, 0.0, task.start))
        fixed = task.fixed | self._slopes | hold
        task = task._replace(start=start, fixed=fixed, k=self._space.degrees_of_freedom(fixed).astype(float))
        if not len(series):
            return start, task.k, task.k
        found = search(record.live("This").engine, series, task)
        usable = found.outcome.status <= LAST_WITH_CRITERIA
        return (
            np.where(usable[:, None], found.outcome.point, np.nan),
            np.where(usable, found.outcome.loglik, np.nan),
            found.k,
        )

    @functools.cached_property
    def _free_null(self) -> tuple[NDArray, NDArray]:
        _, loglik, k = self._null(False)
        return self._spread(loglik), self._spread(k)

    @property
    def null_loglik(self) -> NDArray:
        return self._free_null[0]

    @functools.cached_property
    def _rank(self) -> NDArray:
        """Of the main formula. What a diagnosis took from `k` was aliased."""
        record, findings = self._record, self._record.findings
        aliased = (record.task.k - findings.k) * (findings.outcome.status >= Status.NOT_IDENTIFIED)
        held = (findings.fixed & ~record.task.fixed & self._coefficients).sum(axis=1)
        return (~record.task.fixed & self._coefficients).sum(axis=1) - np.minimum(aliased, held)

    @functools.cached_property
    def df_resid(self) -> NDArray:
        columns = self._record.columns
        return columns["nobs"] - (self._rank.astype(int) if self._layout.is_glm else columns["k"])

    @functools.cached_property
    def residual_deviance(self) -> NDArray:
        if not self._layout.is_glm:
            return self._record.columns["deviance"]
        fitted = fitted_rows(self._record, self._usable)
        return self._total(fitted, fitted.unit_deviances())

    @functools.cached_property
    def null_deviance(self) -> NDArray:
        record = self._record
        if not self._layout.is_glm:
            return record.columns["deviance"] + 2 * (record.columns["loglik"] - self.null_loglik)
        points = self._null(~self._coefficients)[0]
        fitted = Fitted.of(self._layout, self._space.natural(points), record.engine.batch.take(self._usable))
        return self._total(fitted, fitted.unit_deviances())

    @functools.cached_property
    def bic_prime(self) -> NDArray:
        columns, (loglik, k) = self._record.columns, self._free_null
        return columns["bic"] + 2 * loglik - k * np.log(np.maximum(columns["nobs"], 1))

    @functools.cached_property
    def mcfadden_r2(self) -> NDArray:
        with np.errstate(all="ignore"):
            return 1 - self._record.columns["loglik"] / self.null_loglik

    @functools.cached_property
    def dispersion(self) -> NDArray:
        if not self._layout.is_glm:
            return self._spread(np.nan)
        fitted = fitted_rows(self._record, self._usable)
        return self._total(fitted, residuals(fitted, "pearson", 0) ** 2) / np.where(
            self.df_resid > 0, self.df_resid, np.nan
        )

    @functools.cached_property
    def scale(self) -> NDArray:
        names = [self._layout.constants[name] for name in ("sigma", "scale") if name in self._layout.constants]
        if not names:
            return self._spread(np.nan)
        return self._record.columns["estimate"][:, self._space.labels.index(names[0])]

    @functools.cached_property
    def df_scale(self) -> NDArray:
        """n less the coefficients of the main formula."""
        left = self._record.task.nobs - self._rank
        return np.where(left > 0, left, np.nan)

    @functools.cached_property
    def unbiased_scale(self) -> NDArray:
        return self.scale * np.sqrt(self._record.task.nobs / self.df_scale)


def figures(record: Record) -> Figures:
    return record.remember(Figures, lambda: Figures(record.live("This")))
