"""Families of counts."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlik import special
from jaxlik._params.constraints import positive
from jaxlik._trace.integrals import log_beta_tail
from jaxlik.families import _numerics
from jaxlik.families._derived import FromTails, Reparametrised
from jaxlik.families._family import Family, mean_and_variance
from jaxlik.families._links import Chance
from jaxlik.families._positive import HALF, unit_dispersion
from jaxlik.families._real import NEARLY_INFINITE
from jaxlik.families._types import COUNTS, Average, Pair, Shape, Support, Value, Values


def _log_power_term(y: Value, mu: Value) -> Value:
    """log(mu^y / y!). The plain logarithm lets a log link cancel."""
    return jnp.where(y == 0, 0.0, y * jnp.log(mu)) - lax.lgamma(y + 1)


def _saturated_poisson(y: Value) -> Value:
    return _log_power_term(y, y) - y


def _above_zero(mean: Value) -> Value:
    """The mean, kept above 0, since a start on the bound would have no logarithm."""
    return jnp.where(mean > 0, mean, 0.1)


class Poisson(Family):
    params, support, dispersion = {"mu": positive(1.0)}, COUNTS, unit_dispersion
    saturated = staticmethod(_saturated_poisson)

    def _logpdf(self, y: Value, mu: Value) -> Value:
        return _log_power_term(y, mu) - mu

    def _logcdf(self, y: Value, mu: Value) -> Value:
        return special.log_gammaincc(y + 1, mu)

    def _logsf(self, y: Value, mu: Value) -> Value:
        return special.log_gammainc(y + 1, mu)

    def _moments(self, mu: Value) -> Pair:
        return mu, mu

    def _sample(self, random: np.random.Generator, size: Shape, mu: Value) -> Value:
        return random.poisson(mu, size)

    def _start(self, y: Value, average: Average) -> Values:
        return (_above_zero(average(y)),)


class NegativeBinomial(Family):
    """The negative binomial, whose variance is mu + mu^2 / theta."""

    params, support, dispersion = {"mu": positive(1.0), "theta": positive(1.0)}, COUNTS, unit_dispersion
    saturated = staticmethod(_saturated_poisson)

    def _logpdf(self, y: Value, mu: Value, theta: Value) -> Value:
        theta = jnp.minimum(theta, NEARLY_INFINITE)
        return _log_power_term(y, mu) + special.log_gamma_ratio(theta, y) - (theta + y) * jnp.log1p(mu / theta)

    def _logcdf(self, y: Value, mu: Value, theta: Value) -> Value:
        theta = jnp.minimum(theta, NEARLY_INFINITE)
        return log_beta_tail(theta, y + 1, theta / (theta + mu), mu / (theta + mu))

    def _logsf(self, y: Value, mu: Value, theta: Value) -> Value:
        theta = jnp.minimum(theta, NEARLY_INFINITE)
        return log_beta_tail(y + 1, theta, mu / (theta + mu), theta / (theta + mu))

    def _moments(self, mu: Value, theta: Value) -> Pair:
        return mu, mu + mu**2 / theta

    def _sample(self, random: np.random.Generator, size: Shape, mu: Value, theta: Value) -> Value:
        theta = np.minimum(theta, NEARLY_INFINITE)
        return random.poisson(random.gamma(theta, mu / theta, size))

    def _start(self, y: Value, average: Average) -> Values:
        mean, variance = mean_and_variance(y, average)
        return _above_zero(mean), _above_zero(mean) ** 2 / jnp.maximum(variance - mean, 0.1 * _above_zero(mean))


class Geometric(Family):
    """The number of failures before the first success."""

    params, support, chances, saturated = {"p": HALF}, COUNTS, ("p",), staticmethod(_saturated_poisson)

    def for_regression(self) -> Family:
        return Reparametrised(self, Poisson.params, self._from_mean, self._to_mean, unit_dispersion)

    def _from_mean(self, mu: Value) -> tuple[Chance]:
        return (Chance(1 / (1 + mu), (-jnp.log1p(mu), -jnp.log1p(1 / jnp.maximum(mu, 1e-100)))),)

    def _to_mean(self, p: Value) -> Values:
        return (1 / p - 1,)

    def _logpdf(self, y: Value, p: Chance) -> Value:
        return p.log_outcome(1.0, y)

    def _logsf(self, y: Value, p: Chance) -> Value:
        return p.log_outcome(0.0, y + 1)

    def _quantile(self, probability: Value, p: Chance) -> Value:
        return jnp.ceil(jnp.log1p(-probability) / p.log_outcome(0.0, 1.0) * (1 - 1e-12)) - 1

    def _moments(self, p: Chance) -> Pair:
        return p.complement / p.value, p.complement / p.value**2

    def _start(self, y: Value, average: Average) -> Values:
        return (1 / (1 + _above_zero(average(y))),)


class Binomial(Family):
    params, known, chances, dispersion = {"p": HALF}, {"trials": 1.0}, ("p",), unit_dispersion
    support = COUNTS._replace(upper=1.0)

    def support_given(self, trials: Value = 1.0) -> Support:
        return COUNTS._replace(upper=trials)

    def _logpdf(self, y: Value, p: Chance, trials: Value) -> Value:
        return _log_choose(trials, y) + p.log_outcome(y, trials - y)

    def saturated(self, y: Value, trials: Value) -> Value:
        return Binomial()._logpdf(y, Chance(y / jnp.maximum(trials, 1)), trials)

    def _logcdf(self, y: Value, p: Chance, trials: Value) -> Value:
        return log_beta_tail(jnp.maximum(trials - y, 1), y + 1, p.complement, p.value)

    def _logsf(self, y: Value, p: Chance, trials: Value) -> Value:
        return log_beta_tail(y + 1, jnp.maximum(trials - y, 1), p.value, p.complement)

    def _quantile(self, probability: Value, p: Chance, trials: Value) -> Value:
        if _is_single(trials):
            return 1.0 * (probability * (1 - 1e-12) > p.complement)
        return super()._quantile(probability, p, trials)

    def _moments(self, p: Chance, trials: Value) -> Pair:
        return trials * p.value, trials * p.value * p.complement

    def _sample(self, random: np.random.Generator, size: Shape, p: Value, trials: np.ndarray) -> Value:
        return random.binomial(trials.astype(int), p, size)

    def _start(self, y: Value, average: Average, trials: Value) -> Values:
        share = average(y) / average(trials + 0 * y)
        return (jnp.where(share > 0, jnp.where(share < 1, share, 0.9), 0.1),)


def _is_single(trials: Value) -> bool:
    return isinstance(trials, float) and trials == 1


def _log_choose(trials: Value, y: Value) -> Value:
    if _is_single(trials):
        return 0.0
    fewer = jnp.minimum(y, trials - y)
    first = trials - fewer + 1
    return special.log_gamma_ratio(first, fewer) + fewer * jnp.log(first) - lax.lgamma(fewer + 1)


class BetaBinomial(FromTails):
    """A binomial whose chance of success is a beta with mean `p` and shapes that add up to `phi`."""

    params, known, chances = {"p": HALF, "phi": positive(10.0)}, Binomial.known, ("p",)
    support, support_given, saturated = Binomial.support, Binomial.support_given, Binomial.saturated

    def _logpdf(self, y: Value, p: Chance, phi: Value, trials: Value) -> Value:
        phi, ratio = jnp.minimum(phi, NEARLY_INFINITE), special.log_gamma_ratio
        a, b = (jnp.maximum(share * phi, 1 / NEARLY_INFINITE) for share in (p.value, p.complement))
        return Binomial()._logpdf(y, p, trials) + ratio(a, y) + ratio(b, trials - y) - ratio(phi, trials)

    def _tails(self, y: Value, p: Chance, phi: Value, trials: Value) -> Pair:
        logpdf = functools.partial(self._logpdf, p=p, phi=phi, trials=trials)
        return _numerics.log_sum(logpdf, 0.0, y), _numerics.log_sum(logpdf, y + 1, trials)

    def _moments(self, p: Chance, phi: Value, trials: Value) -> Pair:
        mean, variance = Binomial()._moments(p, trials)
        return mean, variance * (1 + (trials - 1) / (phi + 1))

    def _sample(self, random: np.random.Generator, size: Shape, p: Value, phi: Value, trials: np.ndarray) -> Value:
        phi = np.minimum(phi, NEARLY_INFINITE)
        return random.binomial(trials.astype(int), random.beta(p * phi, (1 - p) * phi, size))

    def _start(self, y: Value, average: Average, trials: Value) -> Values:
        (p,), trials = Binomial()._start(y, average, trials), trials + 0 * y
        correlation = average((y - p * trials) ** 2 / (p * (1 - p)) - trials) / average(trials * (trials - 1))
        return p, 1 / jnp.clip(correlation, 0.1 / jnp.maximum(average(trials), 1), 0.9) - 1
