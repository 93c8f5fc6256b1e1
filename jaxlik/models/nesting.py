"""Whether one built-in model contains another."""

from typing import Any

import numpy as np

from jaxlik import families
from jaxlik._results.live import LiveRecord
from jaxlik._results.nesting import IRREGULAR, NOT_NESTED, UNVERIFIED
from jaxlik.families._links import LINKS
from jaxlik.models.layout import Layout
from jaxlik.models.rows import Fitted, fitted_rows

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

Part = tuple[LiveRecord, int] | None  # one series of a result that has its data


def limits_between(small: Layout, large: Layout) -> int | None:
    """How many parameters must go to a limit for the larger family to become the smaller. None if that is unknown."""
    if getattr(large.family, "components", 1) > getattr(small.family, "components", 1):
        return IRREGULAR
    (inner, was_inflated), (outer, is_inflated) = (_base_name(layout.family) for layout in (small, large))
    gone = ["zero"] * (is_inflated and not was_inflated)
    if _LIMITS.get(outer) == inner:
        gone += [name for name in large.family.names[1:] if name in ("theta", "phi", "nu")]
    elif outer != inner and inner not in _SPECIAL_CASES.get(outer, ()):
        return NOT_NESTED if {outer, inner} <= {*families.ALL, "ordinal", "multinomial"} else None
    if was_inflated and not is_inflated:
        return NOT_NESTED
    return IRREGULAR if any(b.parameter in gone and len(b.names) > 1 for b in large.blocks) else len(gone)


def _base_name(family: families.Family) -> tuple[str, bool]:
    return family.name.removeprefix(_INFLATED).removesuffix("_mixture"), family.name.startswith(_INFLATED)


def formulas_obstacle(small: Any, large: Any, null: Part, alternative: Part) -> int | None:
    """`NOT_NESTED` or `UNVERIFIED`, unless the larger model's formulas can give the null's fitted values."""
    if not large.layout.blocks:
        return None
    if null is None or alternative is None:
        return None if _has_all_names(small, large) else UNVERIFIED
    fitted, (record, series) = fitted_rows(null[0], np.array([null[1]])), alternative
    ours, theirs = small.layout.family.names, large.layout.family.names
    batch, labels = record.engine.batch.take(np.array([series])), record.engine.space.labels
    # What is left with only the fixed coefficients and the offset must lie in the span of the free columns.
    is_free = dict(zip(labels, ~record.task.fixed[series], strict=True))
    values = record.engine.space.natural(np.where(record.task.fixed[series], record.task.start[series], 0.0)[None])
    rest, links = Fitted.of(large.layout, values, batch), {b.parameter: b.link for b in small.layout.blocks}
    for position, name in enumerate(theirs):
        if (own := name if name in ours else ours[0] if not position else None) is None:
            continue
        block = next((block for block in large.layout.blocks if block.parameter == name), None)
        wanted, link = fitted.inputs[ours.index(own)], block.link if block else "identity"
        with np.errstate(all="ignore"):
            if links.get(own, "identity") != link:
                wanted = np.asarray(LINKS[link].apply(LINKS[links.get(own, "identity")].inverse(wanted)))
        design = np.ones((len(wanted), int(block is None or large.layout.family.name == "ordinal")))
        if block and (column := batch.named(block.design)):
            design = np.hstack([design, batch.flat(column)[:, [is_free[name] for name in block.names]]])
        if not _is_in_span(wanted - (rest.inputs[position] if block else 0), design, abs(wanted).max()):
            return NOT_NESTED
    same_link = getattr(small.layout.family, "link", None) == getattr(large.layout.family, "link", None)
    return None if same_link or small.layout.family.name != large.layout.family.name else NOT_NESTED


def _has_all_names(small: Any, large: Any) -> bool:
    blocks = {block.design: block for block in large.layout.blocks}
    same_offset = small.sources.get("offset") == large.sources.get("offset")
    return same_offset and all(
        block.design in blocks
        and block.link == blocks[block.design].link
        and set(small.designs[block.design].names) <= set(large.designs[block.design].names)
        for block in small.layout.blocks
    )


def _is_in_span(values: Any, design: Any, size: float) -> bool:
    if not np.isfinite(size):  # a fitted value at the end of its range shows nothing
        return True
    design = design / np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    inverse = np.linalg.pinv(design.T @ design, 1e-15, hermitian=True)
    for _ in range(3):  # each round regains digits that the cross-products lost
        values = values - design @ (inverse @ (values @ design))
    return abs(values).max() <= _SAME_PREDICTOR * size
