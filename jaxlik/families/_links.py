"""Link functions, and probabilities that remember their link so that both tails keep their digits."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.scipy.special import logit, ndtri

from jaxlik import special
from jaxlik._trace.special import log_cloglog


class Link(NamedTuple):
    apply: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    log_inverse: Callable[[Any], Any] | None = None  # these two for the links of a probability
    log_complement: Callable[[Any], Any] | None = None


def _onto_unit(apply: Callable[[Any], Any], log: Callable[[Any], Any], log_complement: Callable[[Any], Any]) -> Link:
    return Link(apply, lambda x: jnp.exp(log(x)), log, log_complement)


LINKS = {
    "identity": Link(lambda x: x, lambda x: x),
    "log": Link(jnp.log, jnp.exp),
    "inverse": Link(lambda x: 1 / x, lambda x: 1 / x),
    "logit": _onto_unit(logit, special.log_sigmoid, lambda x: -special.softplus(x)),
    "probit": _onto_unit(ndtri, special.log_ndtr, lambda x: special.log_ndtr(-x)),
    "cloglog": _onto_unit(lambda p: jnp.log(-jnp.log1p(-p)), log_cloglog, lambda x: -jnp.exp(jnp.minimum(x, 700.0))),
}
"""The link functions by name. Each has `apply` and `inverse`."""


@dataclasses.dataclass(frozen=True)
class Chance:
    """A probability, with the logarithms of it and of its complement if a link gave them."""

    value: Any
    logs: tuple[Any, Any] | None = None

    @property
    def complement(self) -> Any:
        return 1 - self.value if self.logs is None else jnp.exp(self.logs[1])

    def log_outcome(self, successes: Any, failures: Any) -> Any:
        if self.logs is None:
            return special.xlogy(successes, self.value) + special.xlog1py(failures, -self.value)
        return successes * self.logs[0] + failures * self.logs[1]


def linked(name: str, predictor: Any) -> Any:
    """The parameter that a predictor stands for."""
    link = LINKS[name]
    if link.log_inverse is None or link.log_complement is None:
        return link.inverse(predictor)
    logs = link.log_inverse(predictor), link.log_complement(predictor)
    return Chance(jnp.exp(logs[0]), logs)


def plain(parameter: Any) -> Any:
    """The value of a parameter, without the logarithms that `linked` keeps beside a probability."""
    return parameter.value if isinstance(parameter, Chance) else parameter
