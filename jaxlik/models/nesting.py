"""Whether one built-in model contains another."""

import numpy as np
from numpy.typing import NDArray

from jaxlik import families
from jaxlik.extend import Nesting, View
from jaxlik.families import LINKS
from jaxlik.models.layout import Layout
from jaxlik.models.rows import Fitted

_INFLATED = "zero_inflated_"
# Families that become another as one parameter grows without limit, or as it takes a certain value.
_LIMITS = {"negative_binomial": "poisson", "beta_binomial": "binomial", "student_t": "normal"}
_SPECIAL_CASES = {
    "asymmetric_laplace": ("laplace",),
    "box_cox_normal": ("lognormal", "normal"),
    "gamma": ("exponential", "chi_squared"),
    "generalised_normal": ("normal", "laplace", "s"),
    "gev": ("gumbel",),
    "gpd": ("exponential",),
    "log_generalised_normal": ("lognormal", "log_laplace", "log_s"),
    "negative_binomial": ("geometric",),
    "skew_normal": ("normal",),
    "weibull": ("exponential",),
}
_SAME_PREDICTOR = 1e-6  # relative to its size


def limits_between(small: Layout, large: Layout) -> int | None:
    """How many parameters must go to a limit for the larger family to become the smaller. None if that is unknown."""
    if getattr(large.family, "components", 1) > getattr(small.family, "components", 1):
        return Nesting.IRREGULAR
    (inner, was_inflated), (outer, is_inflated) = (_base_name(layout.family) for layout in (small, large))
    gone = ["zero"] * (is_inflated and not was_inflated)
    if _LIMITS.get(outer) == inner:
        gone += [name for name in large.family.names[1:] if name in ("theta", "phi", "nu")]
    elif outer != inner and inner not in _SPECIAL_CASES.get(outer, ()):
        return Nesting.NOT_NESTED if {outer, inner} <= {*families.ALL, "ordinal", "multinomial"} else None
    if was_inflated and not is_inflated:
        return Nesting.NOT_NESTED
    return Nesting.IRREGULAR if any(b.parameter in gone and len(b.names) > 1 for b in large.blocks) else len(gone)


def _base_name(family: families.Family) -> tuple[str, bool]:
    return family.name.removeprefix(_INFLATED).removesuffix("_mixture"), family.name.startswith(_INFLATED)


def spans(small: Layout, large: Layout, null: View, alternative: View) -> bool:
    """Whether the larger model's formulas can give the null's fitted values, for one series."""
    fitted, ours, theirs = Fitted.of(small, null.params, null.batch), small.family.names, large.family.names
    batch, space, task = alternative.batch, alternative.space, alternative.maxima.task
    # What is left with only the fixed coefficients and the offset must lie in the span of the free columns.
    is_free = dict(zip(space.labels, ~task.fixed[0], strict=True))
    values = space.natural(np.where(task.fixed, task.start, 0.0))
    rest, links = Fitted.of(large, values, batch), {b.parameter: b.link for b in small.blocks}
    for position, name in enumerate(theirs):
        if (own := name if name in ours else ours[0] if not position else None) is None:
            continue
        block = next((block for block in large.blocks if block.parameter == name), None)
        wanted, link = fitted.inputs[ours.index(own)], block.link if block else "identity"
        with np.errstate(all="ignore"):
            if links.get(own, "identity") != link:
                wanted = np.asarray(LINKS[link].apply(LINKS[links.get(own, "identity")].inverse(wanted)))
        design = np.ones((len(wanted), int(block is None or large.family.name == "ordinal")))
        if block and (column := batch.named(block.design)):
            design = np.hstack([design, batch.flat(column)[:, [is_free[name] for name in block.names]]])
        if not _is_in_span(wanted - (rest.inputs[position] if block else 0), design, abs(wanted).max()):
            return False
    same_link = getattr(small.family, "link", None) == getattr(large.family, "link", None)
    return same_link or small.family.name != large.family.name


def _is_in_span(values: NDArray, design: NDArray, size: float) -> bool:
    if not np.isfinite(size):  # a fitted value at the end of its range shows nothing
        return True
    design = design / np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    inverse = np.linalg.pinv(design.T @ design, 1e-15, hermitian=True)
    for _ in range(3):  # each round regains digits that the cross-products lost
        values = values - design @ (inverse @ (values @ design))
    return abs(values).max() <= _SAME_PREDICTOR * size
