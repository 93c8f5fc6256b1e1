"""Families of categories, which are coded 0, 1, 2 and so on."""

import functools
import math
from collections.abc import Hashable, Sequence

import jax.numpy as jnp
import numpy as np

from jaxlik import special
from jaxlik._errors import ModelError
from jaxlik._params.constraints import ordered, simplex
from jaxlik.families import _numerics
from jaxlik.families._derived import FromTails
from jaxlik.families._family import Family
from jaxlik.families._links import PROBABILITY_LINKS
from jaxlik.families._types import COUNTS, Average, Pair, Value, Values


def _chosen(y: Value, options: Values) -> Value:
    return functools.reduce(lambda rest, i: jnp.where(y == i, options[i], rest), range(1, len(options)), options[0])


class Categorical(FromTails):
    """A family of categories, which are coded by their positions in `levels`."""

    is_built_in = True

    def __init__(self, levels: int | Sequence[Hashable]) -> None:
        self.levels = list(range(levels) if isinstance(levels, int | np.integer) else levels)
        if len(self.levels) < 2:
            raise ModelError(f"{self.name} needs two levels or more, but there are only {self.levels}.")
        self.support = COUNTS._replace(upper=len(self.levels) - 1.0)

    def _codes_and_probabilities(self, params: Values) -> list[tuple[int, Value]]:
        return [(code, jnp.exp(self._logpdf(float(code), *params))) for code in range(len(self.levels))]

    def _tails(self, y: Value, *params: Value) -> Pair:
        shares = self._codes_and_probabilities(params)
        below, above = (sum(jnp.where((code <= y) == low, p, 0.0) for code, p in shares) for low in (True, False))
        return jnp.log(below), jnp.log(above)

    def _moments(self, *params: Value) -> Pair:
        shares = self._codes_and_probabilities(params)
        mean = sum(code * p for code, p in shares)
        return mean, sum((code - mean) ** 2 * p for code, p in shares)

    def _shares(self, y: Value, average: Average) -> list[Value]:
        """Each level's share of the sample, kept above 0 so that it has a logarithm."""
        count = len(self.levels)
        return [(average(1.0 * (y == code)) + 1e-3 / count) / (1 + 1e-3) for code in range(count)]

    def _labels(self, prefix: str) -> list[str]:
        return [level if isinstance(level, str) else f"{prefix}{level}" for level in self.levels]


class Multinomial(Categorical):
    def __init__(self, levels: int | Sequence[Hashable]) -> None:
        super().__init__(levels)
        self.params = {tuple(self._labels("p")): simplex(np.full(len(self.levels), 1 / len(self.levels)))}

    def for_regression(self) -> Family:
        return _MultinomialLogit(self.levels)

    def _logpdf(self, y: Value, *shares: Value) -> Value:
        return jnp.log(_chosen(y, shares))

    def _start(self, y: Value, average: Average) -> Values:
        return self._shares(y, average)


class _MultinomialLogit(Categorical):
    """The multinomial of a regression, whose parameters are the log odds of each level against the first."""

    name, link = "multinomial", "logit"

    def __init__(self, levels: Sequence[Hashable]) -> None:
        super().__init__(levels)
        self.params = dict.fromkeys(self._labels("c")[1:], 0.0)

    @property
    def predicted(self) -> list[str]:
        return self.names

    def _logpdf(self, y: Value, *odds: Value) -> Value:
        return _chosen(y, [0.0, *odds]) - special.log_weighted_sum([1.0] * len(self.levels), [0.0, *odds])

    def _start(self, y: Value, average: Average) -> Values:
        first, *others = self._shares(y, average)
        return [jnp.log(share / first) for share in others]


class Ordinal(Categorical):
    """Ordered categories. The link of P(Y <= j) is the cut after level j, less `eta`."""

    def __init__(self, levels: int | Sequence[Hashable], link: str = "logit") -> None:
        super().__init__(levels)
        if link not in PROBABILITY_LINKS:
            raise ModelError(f"link={link!r} does not suit ordinal. Use 'logit', 'probit' or 'cloglog'.")
        cuts = tuple(f"cut{j}" for j in range(1, len(self.levels)))
        self.params, self.link = {"eta": 0.0, cuts: ordered(np.arange(len(cuts)))}, link

    def _logpdf(self, y: Value, eta: Value, *cuts: Value) -> Value:
        link = PROBABILITY_LINKS[self.link]
        lower, upper = _chosen(y, [cuts[0], *cuts]) - eta, _chosen(y, [*cuts, cuts[-1]]) - eta
        first, last = y == 0, y == len(cuts)
        cdfs = jnp.where(first, -math.inf, link.log_inverse(lower)), jnp.where(last, 0.0, link.log_inverse(upper))
        sfs = jnp.where(first, 0.0, link.log_complement(lower)), jnp.where(last, -math.inf, link.log_complement(upper))
        return _numerics.log_difference(cdfs, sfs)

    def _logcdf(self, y: Value, eta: Value, *cuts: Value) -> Value:
        return PROBABILITY_LINKS[self.link].log_inverse(_chosen(y, cuts) - eta)

    def _logsf(self, y: Value, eta: Value, *cuts: Value) -> Value:
        return PROBABILITY_LINKS[self.link].log_complement(_chosen(y, cuts) - eta)

    def _start(self, y: Value, average: Average) -> Values:
        shares = self._shares(y, average)
        return 0.0, *(PROBABILITY_LINKS[self.link].apply(sum(shares[:j])) for j in range(1, len(shares)))


def ordinal(levels: int | Sequence[Hashable], link: str = "logit") -> Family:
    """Ordered categories, given their number. The parameters are `eta` and the cuts."""
    return Ordinal(levels, link)


def multinomial(levels: int | Sequence[Hashable]) -> Family:
    """Unordered categories, given their number. The parameters are their probabilities."""
    return Multinomial(levels)
