"""Each family at typical parameters, beside the same distribution from SciPy."""

import jax.numpy as jnp
import numpy as np
from scipy import integrate, special, stats

import jaxlik as jl
from jaxlik import families


class Transformed:
    """y where forward(y) follows a SciPy distribution."""

    def __init__(self, base, forward, backward, log_slope):
        self.base, self.forward, self.backward, self.log_slope = base, forward, backward, log_slope

    def logpdf(self, y):
        return self.base.logpdf(self.forward(y)) + self.log_slope(y)

    def logcdf(self, y):
        return self.base.logcdf(self.forward(y))

    def logsf(self, y):
        return self.base.logsf(self.forward(y))

    def ppf(self, p):
        return self.backward(self.base.ppf(p))

    def stats(self):
        ends = self.base.ppf([1e-16, 0.5]).tolist() + [self.base.isf(1e-30)]  # noqa: RUF005

        def moment(order):
            def integrand(z):
                return self.backward(z) ** order * self.base.pdf(z)

            return sum(integrate.quad(integrand, *ends[i : i + 2], limit=200)[0] for i in (0, 1))

        return moment(1), moment(2) - moment(1) ** 2


def log_of(base):
    return Transformed(base, np.log, np.exp, lambda y: -np.log(y))


def zero_inflated(base, zero):
    counts = np.arange(400)
    shares = (1 - zero) * base.pmf(counts) + zero * (counts == 0)
    return stats.rv_discrete(values=(counts, shares / shares.sum()))


def categories(shares):
    return stats.rv_discrete(values=(np.arange(len(shares)), shares))


_SKEW = np.sqrt(0.3 / 0.7)
_COUNTS = {
    "binomial": ((0.3, 12), stats.binom(12, 0.3)),
    "beta_binomial": ((0.3, 5, 12), stats.betabinom(12, 1.5, 3.5)),
    "poisson": ((4.2,), stats.poisson(4.2)),
    "negative_binomial": ((4.2, 2.5), stats.nbinom(2.5, 2.5 / 6.7)),
    "geometric": ((0.2,), stats.geom(0.2, -1)),
}
PEERS = {
    "normal": ((1, 2), stats.norm(1, 2)),
    "student_t": ((1, 2, 4.5), stats.t(4.5, 1, 2)),
    "laplace": ((1, 2), stats.laplace(1, 2)),
    "asymmetric_laplace": ((1, 2, 0.3), stats.laplace_asymmetric(_SKEW, 1, 2 / np.sqrt(0.21))),
    "s": ((1, 0.2), stats.gennorm(0.5, 1, 0.2)),
    "generalised_normal": ((1, 2, 3), stats.gennorm(3, 1, 2)),
    "logistic": ((1, 2), stats.logistic(1, 2)),
    "skew_normal": ((1, 2, -3), stats.skewnorm(-3, 1, 2)),
    "gumbel": ((1, 2), stats.gumbel_r(1, 2)),
    "gev": ((1, 2, 0.15), stats.genextreme(-0.15, 1, 2)),
    "lognormal": ((1, 0.6), stats.lognorm(0.6, scale=np.e)),
    "log_laplace": ((1, 0.2), stats.loglaplace(5, scale=np.e)),
    "log_s": ((1, 0.01), log_of(stats.gennorm(0.5, 1, 0.01))),
    "log_generalised_normal": ((1, 0.6, 3), log_of(stats.gennorm(3, 1, 0.6))),
    "log_logistic": ((1, 0.2), stats.fisk(5, scale=np.e)),
    "box_cox_normal": (
        (6, 1, 0.4),
        Transformed(
            stats.norm(6, 1),
            lambda y: special.boxcox(y, 0.4),
            lambda z: special.inv_boxcox(z, 0.4),
            lambda y: -0.6 * np.log(y),
        ),
    ),
    "folded_normal": ((3, 2), stats.foldnorm(1.5, scale=2)),
    "exponential": ((0.4,), stats.expon(scale=2.5)),
    "gamma": ((2.5, 0.4), stats.gamma(2.5, scale=2.5)),
    "chi_squared": ((3.5,), stats.chi2(3.5)),
    "inverse_gaussian": ((2, 5), stats.invgauss(0.4, scale=5)),
    "weibull": ((1.7, 3), stats.weibull_min(1.7, scale=3)),
    "gpd": ((2, 0.15), stats.genpareto(0.15, scale=2)),
    "beta": ((2.5, 4), stats.beta(2.5, 4)),
    "logit_normal": (
        (0.5, 1.2),
        Transformed(stats.norm(0.5, 1.2), special.logit, special.expit, lambda y: -np.log(y * (1 - y))),
    ),
    **_COUNTS,
    **{
        f"zero_inflated_{name}": ((*params[:count], 0.25, *params[count:]), zero_inflated(peer, 0.25))
        for name, (params, peer) in _COUNTS.items()
        for count in [len(families.ALL[name].names)]
    },
    "ordinal": ((0.3, -1, 0.5, 2), categories(np.diff(special.expit([-np.inf, -1.3, 0.2, 1.7, np.inf])))),
    "multinomial": ((0.2, 0.5, 0.3), categories([0.2, 0.5, 0.3])),
}
FAMILIES = families.ALL | {"ordinal": families.ordinal(4), "multinomial": families.multinomial(3)}


class Rayleigh(families.Family):
    params, support = {"sigma": jl.positive(1.0)}, families.POSITIVE

    def _logpdf(self, y, sigma):
        return jnp.log(y / sigma**2) + self._logsf(y, sigma)

    def _logsf(self, y, sigma):
        return -0.5 * (y / sigma) ** 2
