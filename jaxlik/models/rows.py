"""A fitted family's distribution in each row."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from jaxlik.extend import Batch
from jaxlik.families import Family, plain
from jaxlik.models.layout import Layout
from jaxlik.models.observation import Columns

_NUMBERS_AT_ONCE, _AVERAGED_ROWS = 2**22, 2000


def observed(layout: Layout, inputs: Sequence[Array], columns: Columns) -> tuple[Family, list[Any]]:
    """The family of the recorded values, and its arguments."""
    known = layout.observation.known(layout.family, columns)
    return layout.observation.family(layout.family, columns), [*layout.linked(inputs, columns), *known]


def _tails(layout: Layout, inputs: Sequence[Array], columns: Columns, y: Array) -> tuple[Array, Array]:
    family, arguments = observed(layout, inputs, columns)
    return family.logcdf(y, *arguments), family.logsf(y, *arguments)


def _logcdf(layout: Layout, inputs: Sequence[Array], columns: Columns, y: Array) -> Array:
    return _tails(layout, inputs, columns, y)[0]


def _logpdf(layout: Layout, inputs: Sequence[Array], columns: Columns, y: Array) -> Array:
    family, arguments = observed(layout, inputs, columns)
    return family.logpdf(y, *arguments)


def _parameters(layout: Layout, inputs: Sequence[Array], columns: Columns) -> list[Any]:
    return list(map(plain, layout.linked(inputs, columns)))


def _quantile(layout: Layout, inputs: Sequence[Array], columns: Columns, probability: Array) -> Array:
    family, arguments = observed(layout, inputs, columns)
    return family.quantile(probability, *arguments)


def _moments(layout: Layout, inputs: Sequence[Array], columns: Columns) -> tuple[Array, Array]:
    family, arguments = observed(layout, inputs, columns)
    return family.mean(*arguments), family.variance(*arguments)


def _unit_deviance(layout: Layout, inputs: Sequence[Array], columns: Columns, y: Array) -> Array:
    """As in R: twice the loss against a mean equal to y, with the dispersion taken out."""
    family, (mean, *others) = observed(layout, inputs, columns)
    best = y / (columns["trials"] + (columns["trials"] == 0)) if "trials" in columns else y
    assert layout.family.dispersion
    loss = family.logpdf(y, best, *others) - family.logpdf(y, mean, *others)
    return 2 * layout.family.dispersion(*layout.linked(inputs, {})) * loss


@dataclasses.dataclass(frozen=True)
class Fitted:
    """Each parameter's predictor or constant, and the other columns, as arrays with one entry for each row."""

    layout: Layout
    inputs: Sequence[NDArray]
    columns: Mapping[str, NDArray]

    @staticmethod
    def of(layout: Layout, params: Mapping[str, NDArray], batch: Batch) -> "Fitted":
        """`params` has one value for each series of the batch."""
        designs = {block.design for block in layout.blocks}
        columns = {column.name: batch.flat(column) for column in batch.columns if column.name not in designs}
        inputs = {name: np.repeat(params[shown], batch.lengths) for name, shown in layout.constants.items()}
        for block in layout.blocks:
            offset = layout.observation.complete(columns).get("offset", 0.0) if block.main else 0.0
            inputs[block.parameter] = offset + np.zeros(batch.lengths.sum())
            if block.names and len(batch):
                inputs[block.parameter] += _product(
                    batch, block.design, np.column_stack([params[n] for n in block.names])
                )
        return Fitted(layout, [inputs[name] for name in layout.family.names], columns)

    def tails(self, y: ArrayLike) -> NDArray:
        """The logarithms of P(Y <= y) and of P(Y > y)."""
        return self.layout.rowwise(_tails, 1)(self.inputs, self.columns, y)

    def tail_slopes(self, y: ArrayLike) -> NDArray:
        """log P(Y <= y), and then its slope in each input."""
        return self.layout.rowwise(_logcdf, 1, slopes=True)(self.inputs, self.columns, y)

    def average_density(self, points: NDArray) -> NDArray:
        """The density at these points, averaged over the rows, or over an even sample of very many."""
        rows = slice(None, None, 1 + len(self.columns["y"]) // _AVERAGED_ROWS)
        inputs, columns = [x[rows] for x in self.inputs], {name: values[rows] for name, values in self.columns.items()}
        densities = np.exp(self.layout.rowwise(_logpdf, 1)(inputs, columns, points[:, None])[0])
        return np.average(densities, axis=1, weights=columns.get("weights="))

    def sample(self, random: np.random.Generator, replicates: int) -> NDArray:
        layout, columns = self.layout, self.layout.observation.complete(self.columns)
        shape, params = (replicates, len(self.columns["y"])), layout.rowwise(_parameters)(self.inputs, self.columns)
        if layout.observation.has("truncate_lower", "truncate_upper"):
            return self.quantile(random.uniform(2.0**-60, 1, shape))
        family = layout.observation.family(layout.family, columns)
        known = layout.observation.known(layout.family, columns)
        return family.sample(random, *params, *known, size=shape)

    def quantile(self, probability: ArrayLike) -> NDArray:
        return self.layout.rowwise(_quantile, 1)(self.inputs, self.columns, probability)[0]

    def moments(self) -> NDArray:
        return self.layout.rowwise(_moments)(self.inputs, self.columns)

    def unit_deviances(self) -> NDArray:
        return self.layout.rowwise(_unit_deviance, 1)(self.inputs, self.columns, self.columns["y"])[0].clip(min=0)


def _product(batch: Batch, design: str, coefficients: NDArray) -> NDArray:
    column = batch.column(design)
    if np.all(column.starts == column.starts[0]) and np.all(batch.lengths == batch.lengths[0]):
        return (coefficients @ column.values[column.starts[0] :][: batch.lengths[0]].T).ravel()
    parts = []
    for members, some in batch.runs(_NUMBERS_AT_ONCE / coefficients.shape[1]):
        parts.append(np.einsum("ij,ij->i", some[design], np.repeat(coefficients[members], some.lengths, axis=0)))
    return np.concatenate(parts)
