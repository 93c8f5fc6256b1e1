"""A search for the family that fits a sample best."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlik.extend import Comparison, DataError, InputError, Request, counting, fit_candidate
from jaxlik.families import ALL, Family, named
from jaxlik.models.distribution import distribution
from jaxlik.models.observation import sources_of

_OBSERVATION = ("event", "upper", "entry", "trials", "threshold", "censor", "truncate")
# The first has a probability at 0, which ranks against no density. The second's density need not add up to 1.
_LEFT_OUT = ("rectified_normal", "box_cox_normal")
_FEW_SERIES = 8


def best_distribution(
    *data: object,
    families: Sequence[str | Family] | None = None,
    discrete: bool | None = None,
    criterion: str = "aic",
    many: bool = False,
    **options: Any,
) -> Comparison:
    """Fit every family whose support holds the data, and compare them. The result's `fits` has each by name.

    Args:
        data: As for `fit`, or for `fit_many` if there is a `by` or `many` is true.
        families: The candidates, in place of all.
        discrete: Whether to try the families of counts. By default, if all values are whole and none is negative.
        options: Those of `jl.distribution`, and of `fit` or `fit_many`.
    """
    observed = {name: options.pop(name) for name in _OBSERVATION if name in options}
    many, has_trials = many or "by" in options, "trials" in sources_of(**observed)
    weights = options.get("weights", options.get("frequency_weights"))
    columns, by = options.get("columns"), options.get("by")
    request = Request(data, many, columns, by, weights=weights, weighting="frequency_weights").checked()
    batch = distribution("binomial" if has_trials else "normal", **observed).bind(request).dataset.batch
    if families is None:
        y = batch["y"]
        y = y[np.isfinite(y)]
        discrete = bool(np.all((y >= 0) & (y % 1 == 0))) if discrete is None else discrete
        suitable = [f for f in ALL.values() if (f.support.discrete, bool(f.known)) == (discrete, has_trials)]
        left_out = (*_LEFT_OUT, "gpd") if "threshold" in observed else _LEFT_OUT  # its threshold would drop rows
        families = [family for family in suitable if family.name not in left_out]
    fits = {}
    options.setdefault("backend", "host" if len(batch) <= _FEW_SERIES else "auto")
    with counting("families", wanted=options.get("progress")) as count:
        for family in count.each(list(map(named, families))):
            model, name = distribution(family, **observed), str(getattr(family, "name", family))
            if len(model.bind(request).dataset.faults) < len(batch):
                fits[name] = fit_candidate(model, name, data, many, options)
    if not fits:
        error = DataError if len(batch) else InputError
        raise error("No family's support holds these data. Look for infinite values.")
    return Comparison(fits, criterion)
