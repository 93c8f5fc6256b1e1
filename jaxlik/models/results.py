"""The results of the built-in families and regressions."""

from collections.abc import Hashable
from typing import Any, cast

from jaxlik.extend import Result
from jaxlik.families import Family
from jaxlik.models.description import FamilyDescription, RegressionDescription
from jaxlik.models.residuals import residuals


class FamilyResult(Result, of=FamilyDescription):
    @property
    def _about(self) -> FamilyDescription:
        return cast(FamilyDescription, self.view.description)

    @property
    def family(self) -> Family:
        """The model's family, with the parameters that this model uses."""
        return self._about.layout.family

    @property
    def levels(self) -> tuple[Hashable, ...]:
        """The categories of the response, in the order of their codes. For the binomial, the success is second."""
        return self._about.levels

    def residuals(self, kind: str | None = None, seed: int = 0) -> Any:
        """One residual for each row that was used.

        Args:
            kind: `"deviance"`, `"pearson"`, `"response"` or `"quantile"`. The default is `"deviance"` for a
                generalised linear model, as in R, and otherwise `"quantile"`.
            seed: For the quantile residuals of counts and censored rows, which are randomised.
        """
        return self.view.by_series(self.view.batch.split(residuals(self._about.rows(self.view), kind, seed)))


def _figure(name: str, doc: str) -> property:
    return property(lambda result: result.view.own(result.view.description.figure(result.view, name)), doc=doc)


class RegressionResult(FamilyResult, of=RegressionDescription):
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
        found = cast(RegressionDescription, self.view.description).pvalues(self.view)
        return {name: self.view.own(values) for name, values in found.items()}
