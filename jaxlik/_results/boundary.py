"""The distribution of a test's statistic, which depends on where the null lies and on the size of the sample."""

import numpy as np
from numpy.typing import NDArray

from jaxlik._results.nesting import Nesting

_NO_GAIN = 1e-6  # a statistic below this is the mass at 0
_WITHOUT_DISTRIBUTION: dict[int, str] = {
    Nesting.IRREGULAR: "the null lies on a boundary where some parameters of the alternative have no meaning, "
    "so no chi-squared distribution holds. Simulate the statistic with "
    "jl.lrt(null, alternative, replicates=999)",
    Nesting.NOT_NESTED: "the alternative does not contain the null. Use jl.vuong or jl.compare",
    Nesting.UNVERIFIED: "without their data, the alternative is not seen to contain the null. "
    "If it does, pass boundary=0",
    Nesting.CLUSTERED: "the likelihood ratio takes no account of correlation between the rows. Use jl.wald_test",
}


def tail(
    statistic: NDArray, df: NDArray, boundary: NDArray, as_f: tuple[NDArray, NDArray] | None = None
) -> tuple[NDArray, NDArray, NDArray]:
    """The p-values, those of the plain chi-squared distribution, and what each refers to.

    `as_f` has each statistic in a form that is df times an F variable, and the df of its denominator, or infinity.
    """
    from scipy.special import chdtrc, fdtrc

    adjusted, below = as_f or (statistic, np.full(len(df), np.inf))

    def above(count: NDArray) -> NDArray:
        chances, small = chdtrc(count, adjusted), below != np.inf
        chances[small] = fdtrc(count[small], below[small], adjusted[small] / count[small])
        return chances

    pvalue, fewer = above(np.maximum(df, 1)), np.where(df > 1, above(np.maximum(df - 1, 1)), statistic < _NO_GAIN)
    pvalue = np.select([boundary == 1, boundary <= Nesting.UNVERIFIED], [(pvalue + fewer) / 2, np.nan], pvalue)
    cases = np.column_stack([df, boundary, np.nan_to_num(below, posinf=np.inf).round(1)])
    kinds, codes = np.unique(cases, return_inverse=True, axis=0)
    references = np.array([_reference(int(count), int(edge), left) for count, edge, left in kinds], object)
    return pvalue, chdtrc(np.maximum(df, 1), statistic), references[codes.ravel()]


def _reference(df: int, boundary: int, below: float) -> str:
    if boundary in _WITHOUT_DISTRIBUTION:
        return f"none: {_WITHOUT_DISTRIBUTION[boundary]}"
    name, rest = ("chi-squared", "") if below == np.inf else ("F", f" over {below:g}")
    if boundary == 1:
        return f"an equal mixture of {name} on {df - 1} and {df}{rest} df, since the null lies on a boundary"
    caveat = f", which is conservative: the null puts {boundary} parameters on a boundary, and the mixture is not known"
    if boundary == Nesting.UNCHECKED:
        caveat = ", which is conservative if the null lies on a boundary. If it does, say so with boundary="
    return f"{name} on {df}{rest} df" + (caveat if boundary else "")
