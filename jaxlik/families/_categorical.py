"""Families of categories, which are coded 0, 1, 2 and so on."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlik import special
from jaxlik._errors import ModelError
from jaxlik._params.constraints import ordered, simplex
from jaxlik.families import _numerics
from jaxlik.families._derived import smaller_tail
from jaxlik.families._family import Average, Family
from jaxlik.families._links import LINKS
from jaxlik.families._support import COUNTS


def _chosen(y: Any, options: Sequence[Any]) -> Any:
    return functools.reduce(lambda rest, i: jnp.where(y == i, options[i], rest), range(1, len(options)), options[0])


class Categorical(Family):
    """A family of categories, which are coded by their positions in `levels`."""

    is_built_in = True

    def __init__(self, levels: int | Sequence[Any]) -> None:
        self.levels = list(range(levels) if isinstance(levels, int | np.integer) else levels)
        if len(self.levels) < 2:
            raise ModelError(f"{self.name} needs two levels or more, but there are only {self.levels}.")
        self.support = COUNTS._replace(upper=len(self.levels) - 1.0)

    def _probabilities(self, *params: Any) -> list[Any]:
        return [jnp.exp(self._logpdf(float(code), *params)) for code in range(len(self.levels))]

    def _tails(self, y: Any, params: Sequence[Any]) -> list[Any]:
        shares = list(enumerate(self._probabilities(*params)))
        return [jnp.log(sum(jnp.where((code <= y) == low, p, 0.0) for code, p in shares)) for low in (True, False)]

    def _logcdf(self, y: Any, *params: Any) -> Any:
        return smaller_tail(*self._tails(y, params))

    def _logsf(self, y: Any, *params: Any) -> Any:
        return smaller_tail(*self._tails(y, params)[::-1])

    def _moments(self, *params: Any) -> tuple[Any, Any]:
        shares = list(enumerate(self._probabilities(*params)))
        mean = sum(code * p for code, p in shares)
        return mean, sum((code - mean) ** 2 * p for code, p in shares)

    def _shares(self, y: Any, average: Average) -> list[Any]:
        """None is 0, so that each has a logarithm."""
        count = len(self.levels)
        return [(average(1.0 * (y == code)) + 1e-3 / count) / (1 + 1e-3) for code in range(count)]

    def _labels(self, prefix: str) -> list[str]:
        return [level if isinstance(level, str) else f"{prefix}{level}" for level in self.levels]


class Multinomial(Categorical):
    def __init__(self, levels: int | Sequence[Any]) -> None:
        super().__init__(levels)
        self.params = {tuple(self._labels("p")): simplex(np.full(len(self.levels), 1 / len(self.levels)))}

    def for_regression(self) -> Family:
        return _MultinomialLogit(self.levels)

    def _logpdf(self, y: Any, *shares: Any) -> Any:
        return jnp.log(_chosen(y, shares))

    def _start(self, y: Any, average: Average) -> Sequence[Any]:
        return self._shares(y, average)


class _MultinomialLogit(Categorical):
    """Its parameters are the log odds of each level against the first."""

    name, link = "multinomial", "logit"

    def __init__(self, levels: Sequence[Any]) -> None:
        super().__init__(levels)
        self.params = dict.fromkeys(self._labels("c")[1:], 0.0)

    @property
    def predicted(self) -> list[str]:
        return self.names

    def _logpdf(self, y: Any, *odds: Any) -> Any:
        return _chosen(y, [0.0, *odds]) - special.log_weighted_sum([1.0] * len(self.levels), [0.0, *odds])

    def _start(self, y: Any, average: Average) -> Sequence[Any]:
        first, *others = self._shares(y, average)
        return [jnp.log(share / first) for share in others]


class Ordinal(Categorical):
    """Ordered categories. The link of P(Y <= j) is the cut after level j, less `eta`."""

    def __init__(self, levels: int | Sequence[Any], link: str = "logit") -> None:
        super().__init__(levels)
        if link not in LINKS or not LINKS[link].log_inverse:
            raise ModelError(f"link={link!r} does not suit ordinal. Use 'logit', 'probit' or 'cloglog'.")
        cuts = tuple(f"cut{j}" for j in range(1, len(self.levels)))
        self.params, self.link = {"eta": 0.0, cuts: ordered(np.arange(len(cuts)))}, link

    def _logpdf(self, y: Any, eta: Any, *cuts: Any) -> Any:
        link: Any = LINKS[self.link]
        lower, upper = _chosen(y, [cuts[0], *cuts]) - eta, _chosen(y, [*cuts, cuts[-1]]) - eta
        first, last = y == 0, y == len(cuts)
        cdfs = jnp.where(first, -math.inf, link.log_inverse(lower)), jnp.where(last, 0.0, link.log_inverse(upper))
        sfs = jnp.where(first, 0.0, link.log_complement(lower)), jnp.where(last, -math.inf, link.log_complement(upper))
        return _numerics.log_difference(cdfs, sfs)

    def _logcdf(self, y: Any, eta: Any, *cuts: Any) -> Any:
        link: Any = LINKS[self.link]
        return link.log_inverse(_chosen(y, cuts) - eta)

    def _logsf(self, y: Any, eta: Any, *cuts: Any) -> Any:
        link: Any = LINKS[self.link]
        return link.log_complement(_chosen(y, cuts) - eta)

    def _start(self, y: Any, average: Average) -> Sequence[Any]:
        shares = self._shares(y, average)
        return 0.0, *(LINKS[self.link].apply(sum(shares[:j])) for j in range(1, len(shares)))


def ordinal(levels: int | Sequence[Any], link: str = "logit") -> Family:
    """Ordered categories, given their number. The parameters are `eta` and the cuts."""
    return Ordinal(levels, link)


def multinomial(levels: int | Sequence[Any]) -> Family:
    """Unordered categories, given their number. The parameters are their probabilities."""
    return Multinomial(levels)
