"""The results of the built-in families and regressions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.alignment import check_aligned
from jaxlik._data.tables import Table, is_table
from jaxlik._errors import DataError
from jaxlik._inference.delta import normal_quantile
from jaxlik._results.fit import Fit, Fits, Result
from jaxlik.families import Family
from jaxlik.models import predict
from jaxlik.models.glm import figures
from jaxlik.models.residuals import residuals
from jaxlik.models.rows import fitted_rows


class _OfFamily(Result):
    @property
    def family(self) -> Family:
        """The model's family, with the parameters that this model uses."""
        return self._record.about.layout.family

    @property
    def levels(self) -> tuple[Any, ...]:
        """The categories of the response, in the order of their codes. For the binomial, the success is second."""
        return self._record.about.levels

    def residuals(self, kind: str | None = None, seed: int = 0) -> Any:
        """One residual for each row that was used.

        Args:
            kind: `"deviance"`, `"pearson"`, `"response"` or `"quantile"`. The default is `"deviance"` for a
                generalised linear model, as in R, and otherwise `"quantile"`.
            seed: For the quantile residuals of counts and censored rows, which are randomised.
        """
        series, lengths = self._series, self._record.live("residuals").engine.batch.lengths
        values = residuals(fitted_rows(self._record, series), kind, seed)
        return self._by_series(np.split(values, np.cumsum(lengths[series]))[:-1])

    def predict(self, table: Any = None, level: float = 0.95) -> Any:
        """A table of the mean with its interval, the median, and the interval of a new observation.

        For categories it has each level's probability with its interval. With many fits, a row goes to the fit
        of its group if the table has the `by` columns, and otherwise to every fit.
        """
        members, columns, library = self._predicted(table, level, True)
        return self._frame(self._key_columns(members) + list(columns.items()), library)

    def _predicted(self, table: Any, level: float, new: bool) -> tuple[NDArray, dict[str, NDArray], str | None]:
        normal_quantile(level)
        about = self._record.about
        about.check_usable()
        if table is None and not about.designs:
            table = {"": [0]}
        if not is_table(table):
            raise DataError(f"predict needs a table with the columns of the formula, not {type(table).__name__}.")
        check_aligned({"the table": table})
        source, fits = Table(table), predict.basis(self._record, self._series)
        columns, count = predict.new_rows(about, source)
        members, rows = self._members_for(source, count)
        return members, predict.predictions(about.layout, fits, members, columns, rows, level, new), source.library

    def _description(self) -> list[str]:
        return self._record.about.description()


def _figure(name: str, doc: str) -> Any:
    def get(result: Result) -> Any:
        values = getattr(figures(result._record), name)
        values.flags.writeable = False
        return values[result._where]

    return property(get, doc=doc)


class _OfRegression(_OfFamily):
    residual_deviance = _figure("residual_deviance", "R's deviance of a GLM. For other models it is `deviance`.")
    null_deviance = _figure("null_deviance", "`residual_deviance` with only the intercept and the offset.")
    df_resid = _figure("df_resid", "For a GLM, n minus the number of estimable coefficients. Otherwise n - k.")
    null_loglik = _figure("null_loglik", "The maximum of the model with only its intercepts and offset.")
    bic_prime = _figure("bic_prime", "`bic` minus that of the null model. Below zero it favours this one.")
    mcfadden_r2 = _figure("mcfadden_r2", "1 - loglik / null_loglik.")
    dispersion = _figure("dispersion", "For a GLM, Pearson's statistic over `df_resid`.")
    scale = _figure("scale", "The maximum-likelihood `sigma` or `scale`, if the model has one.")
    unbiased_scale = _figure("unbiased_scale", "`scale` times the root of n / (n - p), for p coefficients.")

    @property
    def pvalues(self) -> dict[str, Any]:
        """The p-value of the two-sided Wald test that each coefficient is 0."""
        from scipy.special import stdtr

        params, se, df = self.params, self.se, self.df
        names = [name for block in self._record.about.layout.blocks for name in block.names]
        return {
            name: 2 * stdtr(df[name], -abs(params[name]) / np.where(se[name] > 0, se[name], np.nan)) for name in names
        }


class FamilyFit(_OfFamily, Fit):
    """The result of `jl.distribution(...).fit`."""


class FamilyFits(_OfFamily, Fits):
    """The result of `jl.distribution(...).fit_many`."""

    _one = FamilyFit


class RegressionFit(_OfRegression, Fit):
    """The result of `jl.regression(...).fit`."""

    def _table(self) -> dict[str, Any]:
        pvalues = self.pvalues
        return super()._table() | {"pvalue": np.array([pvalues.get(name, np.nan) for name in self.names])}

    def _figures(self) -> list[str]:
        if np.isnan(self.aic):
            return []
        lines = [
            f"residual deviance {self.residual_deviance:.6g} on {self.df_resid} df, null {self.null_deviance:.6g}",
            f"BIC' {self.bic_prime:.3f}" + f", McFadden's R2 {self.mcfadden_r2:.4f}" * self.family.support.discrete,
        ]
        return lines + [f"scale {self.scale:.6g}, unbiased {self.unbiased_scale:.6g}"] * bool(self.scale > 0)


class RegressionFits(_OfRegression, Fits):
    """The result of `jl.regression(...).fit_many`."""

    _one = RegressionFit
