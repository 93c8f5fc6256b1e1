"""A family whose parameters are constants or linear predictors, as the functions that a `Model` takes."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxlik.extend import Model, ModelError, Params, Rowwise, Scale, bounded
from jaxlik.families import LINKS, Family, Mixture, Ordinal, linked
from jaxlik.models.observation import CENSORING, PRECISION, Columns, Observation

_MIXTURE_STARTS, _MIXTURE_RETRIES = 8, 15


class Block(NamedTuple):
    """One linear predictor."""

    parameter: str
    link: str
    design: str  # the name of its data argument
    names: tuple[str, ...]  # of its coefficients
    constant: tuple[int, ...]  # the columns that add up to 1, if any do
    intercept: bool
    main: bool  # it belongs to the main formula, and so takes the offset


@dataclasses.dataclass(frozen=True)
class Layout:
    """A family with its predictors, callable as a log-likelihood."""

    family: Family
    observation: Observation
    blocks: tuple[Block, ...] = ()

    @property
    def arguments(self) -> list[str]:
        """The names of the data. Precision weights stand last, where a call puts its weights."""
        names = ["y", *self.observation.roles, *dict.fromkeys(block.design for block in self.blocks if block.names)]
        return sorted(names, key=lambda name: name == PRECISION)

    @functools.cached_property
    def constants(self) -> dict[str, str]:
        """The name in results of each parameter without a predictor. A coefficient has the first claim to a name."""
        predicted, taken = {b.parameter for b in self.blocks}, {name for b in self.blocks for name in b.names}
        return {name: name + "_" * (name in taken) for name in self.family.names if name not in predicted}

    @property
    def is_glm(self) -> bool:
        return bool(self.family.dispersion and self.observation.is_plain and len(self.blocks) == 1)

    @property
    def precision(self) -> dict[str, float]:
        """The family's `precision_powers`, by the names in results."""
        return {
            self.constants[name]: power
            for name, power in self.family.precision_powers.items()
            if name in self.constants
        }

    @property
    def spread(self) -> str | None:
        """The parameter of a continuous family that is its scale: the first that the main formula does not describe."""
        others = [name for name in self.family.names if name not in self.family.predicted]
        return others[0] if others and not self.family.support.discrete else None

    def scale(self, labels: Sequence[str]) -> Scale | None:
        """The scale of a regression with these coordinates."""
        if self.spread is None:
            return None
        own = [
            self.constants.get(self.spread),
            *(n for b in self.blocks if b.parameter == self.spread for n in b.names),
        ]
        main = {name for block in self.blocks if block.main for name in block.names}
        powers = np.array([-self.precision.get(label, 0.0) for label in labels])
        return Scale(
            np.array([label in own for label in labels]), np.array([label not in main for label in labels]), powers
        )

    @property
    def shapes(self) -> dict[str, None]:
        """The parameters beyond a location and a scale. They would make up for coefficients that are far off."""
        own = self.family.names[2:] if self.blocks and not self.family.support.discrete else []
        return {self.constants[name]: None for name in own if name in self.constants}

    @property
    def rivals(self) -> dict[str, Sequence[float] | None]:
        return {self.constants[name]: values for name, values in self.family.rivals.items() if name in self.constants}

    def params(self) -> dict[Any, Any]:
        """The parameters of the `Model`. Cuts stand in for the intercept, so they come first."""
        own = {
            key: value
            for key, value in self.family.params.items()
            if (key if isinstance(key, str) else key[0]) in self.constants
        }
        tied = {tuple(map(self.constants.get, key)): value for key, value in own.items() if isinstance(key, tuple)}
        single = {self.constants[key]: value for key, value in own.items() if isinstance(key, str)}
        if isinstance(self.family, Ordinal) and not self.blocks:
            single["eta"] = bounded(0.0, 0, 0)
        coefficients = [name for block in self.blocks for name in block.names]
        for name in (name for name in coefficients if coefficients.count(name) > 1):
            raise ModelError(f"Two coefficients would be named {name!r}. Rename that column.")
        return tied | dict.fromkeys(coefficients, 0.0) | single

    def columns(self, data: Sequence[Array]) -> dict[str, Any]:
        return self.observation.complete(dict(zip(self.arguments, data, strict=True)))

    def linked(self, inputs: Sequence[Array], columns: Columns) -> list[Any]:
        """The family's parameters in each row, from one predictor or constant for each."""
        links, powers = {block.parameter: block.link for block in self.blocks}, self.family.precision_powers
        values = {
            name: linked(links.get(name, "identity"), x) for name, x in zip(self.family.names, inputs, strict=True)
        }
        if PRECISION in columns:
            values |= {name: values[name] * columns[PRECISION] ** power for name, power in powers.items()}
        return list(values.values())

    def __call__(self, p: Params, *data: Array) -> Any:
        columns, inputs = self.columns(data), {name: p[shown] for name, shown in self.constants.items()}
        for block in self.blocks:
            inputs[block.parameter] = columns.get("offset", 0.0) if block.main else 0.0
            if block.names:
                coefficients = lax.concatenate([lax.reshape(p[name], (1,)) for name in block.names], 0)
                inputs[block.parameter] += columns[block.design] @ coefficients
        return self.observation.terms(
            self.family, self.linked([inputs[name] for name in self.family.names], columns), columns
        )

    def start(self, *data: Array) -> dict[str, Any]:
        """The family's own start, as if no covariate mattered."""
        columns = self.columns(data)
        values = self.observation.start(self.family, columns)
        starts = {shown: values[name] for name, shown in self.constants.items() if name in values}
        if PRECISION in columns:
            starts |= {
                name: starts[name] / columns[PRECISION].mean() ** power for name, power in self.precision.items()
            }
        for block in (block for block in self.blocks if block.names):
            default = self.family.params[block.parameter]
            level = LINKS[block.link].apply(values.get(block.parameter, getattr(default, "value", default)))
            if block.main and "offset" in columns:
                offset = columns["offset"]
                level -= jnp.log(jnp.mean(jnp.exp(offset))) if block.link == "log" else jnp.mean(offset)
            if block.constant:
                starts |= {block.names[column]: level for column in block.constant}
            elif block.link in ("identity", "inverse", "log") and block.link != self.family.links[block.parameter]:
                means = columns[block.design].mean(axis=0)  # zeros would leave the parameter's range
                starts |= dict(zip(block.names, level * means / (means @ means), strict=True))
        return starts

    def saturated(self, *data: Array) -> Any:
        assert self.family.saturated
        columns = self.columns(data)
        return self.family.saturated(columns["y"], *self.observation.known(self.family, columns))

    def sorted_components(self, p: Params) -> Params:
        """A mixture's components in order of their location, or else of their mean."""
        assert isinstance(self.family, Mixture)
        base, (weights, components) = self.family.base, self.family.parts([p[name] for name in self.family.names])
        located = base.links[base.names[0]] == "identity"
        keys = [part[0] if located else _mean_of(base)(*map(np.asarray, part))[0] for part in components]
        order = np.argsort(keys, axis=0, kind="stable")
        values = [np.take_along_axis(np.array(parts), order, 0) for parts in (weights, *zip(*components, strict=True))]
        return dict(zip(self.family.names, np.concatenate(values), strict=True))

    def rowwise(self, function: Callable[..., object], arity: int = 0, slopes: bool = False) -> Callable[..., NDArray]:
        """`function(layout, inputs, columns, *more)` for each row, from NumPy arrays of the same."""
        compiled = _rowwise(self, function, arity, slopes)
        return lambda inputs, columns, *more: compiled(*inputs, *(columns[r] for r in self.observation.roles), *more)


@functools.lru_cache(maxsize=32)
def _mean_of(family: Family) -> Rowwise:
    return Rowwise(family.mean, len(family.names))


@functools.lru_cache(maxsize=64)
def _rowwise(layout: Layout, function: Callable[..., object], arity: int, slopes: bool) -> Rowwise:
    count, roles = len(layout.family.names), layout.observation.roles

    def of_row(*values: Array) -> object:
        columns = layout.observation.complete(dict(zip(roles, values[count:], strict=False)))
        return function(layout, values[:count], columns, *values[count + len(roles) :])

    return Rowwise(of_row, count + len(roles) + arity, count * slopes)


@functools.lru_cache(maxsize=32)  # so that building the same model again compiles nothing
def model_of(layout: Layout) -> Model:
    family, observation = layout.family, layout.observation
    mixed = isinstance(family, Mixture) and family.components > 1
    is_bernoulli = "trials" in family.known and not observation.has("trials")  # whose saturated terms are 0
    return Model(
        layout,
        layout.params(),
        start=layout.start,
        saturated=layout.saturated if family.saturated and observation.is_plain and not is_bernoulli else None,
        response=["y", *(role for role in (*CENSORING, "entry") if role in observation.roles)],
        arguments=layout.arguments,
        independent=True,
        starts=_MIXTURE_STARTS if mixed else 1,
        retries=_MIXTURE_RETRIES * mixed,
        hold_first=layout.shapes,
        rivals=layout.rivals,
        relabel=layout.sorted_components if mixed else None,
    )
