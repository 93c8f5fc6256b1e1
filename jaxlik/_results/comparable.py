"""Whether two results describe the same observations."""

import numpy as np
from numpy.typing import NDArray

from jaxlik._errors import NotComparableError
from jaxlik._results.fit import Result
from jaxlik._results.view import View


def paired(one: Result, other: Result, caller: str) -> tuple[View, View]:
    """The series of both results in the same order, with a leading series axis."""
    if not (isinstance(one, Result) and isinstance(other, Result)) or one.view.is_batch != other.view.is_batch:
        raise NotComparableError(f"{caller} takes two results of fit, or two of fit_many.")
    first, second = one.view, other.view
    for record in (first._record, second._record):
        if record.observations.sampled:
            raise NotComparableError(f"{caller} is not valid under sampling weights. Use jl.wald_test.")
    keys = first._record.labels.keys, second._record.labels.keys
    if not first.is_batch or (len(keys[0]) == len(keys[1]) and keys[0].tolist() == keys[1].tolist()):
        return first.take(slice(None)), second.take(slice(None))
    ours, theirs = first._record.positions, second._record.positions
    for key in ours.keys() ^ theirs.keys():
        raise NotComparableError(f"The fits are not comparable: only one of them has the series {key!r}.")
    return first, second.take(np.array([theirs[key] for key in ours], int))


def check_comparable(one: View, other: View, in_order: bool = False) -> None:
    """The views hold the same series in the same order."""
    first, second, ours, theirs = one._record, other._record, one.series, other.series

    def refuse(differs: NDArray, what: str) -> None:
        for position in np.flatnonzero(differs)[:1]:
            series = f" in series {first.labels.keys[ours[position]]!r}" * (len(first.labels.keys) > 1)
            raise NotComparableError(
                f"The fits are not comparable (not_comparable): {what}{series}. Fit both to the same rows, and "
                "transform a response inside the function, with its Jacobian."
            )

    def differ(x: str, y: str, ordered: bool = False) -> NDArray:
        return first.digest(x)[ours, int(ordered)] != second.digest(y)[theirs, int(ordered)]

    measures = one.description.measure, other.description.measure
    if all(measures) and measures[0] != measures[1]:
        raise NotComparableError(
            f"The fits are not comparable (not_comparable): one is {measures[0]} and the other is "
            f"{measures[1]}. Their terms are probabilities or densities of different things."
        )
    counts = first.columns["nobs"][ours], second.columns["nobs"][theirs]
    unequal = ~np.isclose(*counts, rtol=1e-12, atol=0)
    for position in np.flatnonzero(unequal)[:1]:
        refuse(unequal, f"they have {counts[0][position]:.10g} and {counts[1][position]:.10g} observations")
    a, b = first.observations, second.observations
    named = zip(a.response, b.response, strict=False) if a.response and b.response else ((x, x) for x in a.columns)
    pairs = [(x, y) for x, y in named if x in a.columns and y in b.columns]
    for x, y in pairs:
        refuse(differ(x, y), f"their values of {x} differ, or their weights")
        if in_order:
            refuse(differ(x, y, ordered=True), "their rows are in different orders")
    if not pairs and a.columns and b.columns:
        unlike = [differ(x, y, in_order) for x in a.columns for y in b.columns]
        refuse(np.logical_and.reduce(unlike), "they have no data in common")
