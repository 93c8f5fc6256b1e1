"""Link functions, and probabilities that remember their link so that both tails keep their digits."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.special import logit, ndtri

from jaxlik import special
from jaxlik._trace.special import log_cloglog
from jaxlik.families._types import Elementwise, Pair, Value


class Link(NamedTuple):
    apply: Elementwise
    inverse: Elementwise


class ProbabilityLink(NamedTuple):
    apply: Elementwise
    log_inverse: Elementwise
    log_complement: Elementwise

    def inverse(self, predictor: Value) -> Value:
        return jnp.exp(self.log_inverse(predictor))


PROBABILITY_LINKS = {
    "logit": ProbabilityLink(logit, special.log_sigmoid, lambda x: -special.softplus(x)),
    "probit": ProbabilityLink(ndtri, special.log_ndtr, lambda x: special.log_ndtr(-x)),
    "cloglog": ProbabilityLink(lambda p: jnp.log(-jnp.log1p(-p)), log_cloglog, lambda x: -jnp.exp(jnp.minimum(x, 700))),
}
LINKS: dict[str, Link | ProbabilityLink] = {
    "identity": Link(lambda x: x, lambda x: x),
    "log": Link(jnp.log, jnp.exp),
    "inverse": Link(lambda x: 1 / x, lambda x: 1 / x),
    **PROBABILITY_LINKS,
}
"""The link functions by name. Each has `apply` and `inverse`."""


@dataclasses.dataclass(frozen=True)
class Chance:
    """A probability, with the logarithms of it and of its complement if a link gave them."""

    value: Value
    logs: Pair | None = None

    @property
    def complement(self) -> Value:
        return 1 - self.value if self.logs is None else jnp.exp(self.logs[1])

    def log_outcome(self, successes: Value, failures: Value) -> Value:
        """log(p^successes (1 - p)^failures)."""
        if self.logs is None:
            return special.xlogy(successes, self.value) + special.xlog1py(failures, -self.value)
        return successes * self.logs[0] + failures * self.logs[1]


type Parameter = Value | Chance


def linked(name: str, predictor: Value) -> Parameter:
    """The parameter that a linear predictor stands for, under the link with this name."""
    if isinstance(link := LINKS[name], Link):
        return link.inverse(predictor)
    logs = link.log_inverse(predictor), link.log_complement(predictor)
    return Chance(jnp.exp(logs[0]), logs)


def plain[T](parameter: T | Chance) -> T | Value:
    """The value of a parameter, without the logarithms that `linked` keeps beside a probability."""
    return parameter.value if isinstance(parameter, Chance) else parameter
