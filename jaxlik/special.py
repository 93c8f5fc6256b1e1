"""Special functions for likelihoods. All are elementwise, accurate in the tails and twice differentiable."""

from jaxlik._trace.integrals import log_betainc, log_gammainc, log_gammaincc, log_skew_ndtr
from jaxlik._trace.marks import kink
from jaxlik._trace.special import (
    betaln,
    exprel,
    log1mexp,
    log1prel,
    log_gamma_ratio,
    log_ndtr,
    log_sigmoid,
    log_weighted_sum,
    softplus,
    xlog1py,
    xlogy,
)

__all__ = [
    "betaln",
    "exprel",
    "kink",
    "log1mexp",
    "log1prel",
    "log_betainc",
    "log_gamma_ratio",
    "log_gammainc",
    "log_gammaincc",
    "log_ndtr",
    "log_sigmoid",
    "log_skew_ndtr",
    "log_weighted_sum",
    "softplus",
    "xlog1py",
    "xlogy",
]
