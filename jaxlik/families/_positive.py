"""Families of positive numbers, and of proportions."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logit, ndtri

from jaxlik import special
from jaxlik._params.constraints import bounded, positive
from jaxlik._trace.integrals import log_beta_tail
from jaxlik._trace.special import HALF_LOG_TAU, log_beta_kernel, log_cloglog, log_gamma_kernel, log_scaled_ndtr
from jaxlik.families._derived import Censored, FromTails, Reparametrised, Transformed
from jaxlik.families._family import Family, mean_and_variance
from jaxlik.families._links import Chance
from jaxlik.families._real import Normal, reduced_variate
from jaxlik.families._types import NON_NEGATIVE, POSITIVE, UNIT, Average, Pair, Shape, Support, Value, Values

_NORMAL, _ONE, HALF = Normal(), positive(1.0), bounded(0.5, 0, 1)
_LEAST_VARIANCE = 1e-24  # relative to the square of the mean; a sample with less is constant


def _reciprocal(rate: Value) -> Values:
    return (1 / rate,)


def unit_dispersion(*params: object) -> float:
    return 1.0


def _inverse_shape(mu: Value, shape: Value) -> Value:
    return 1 / shape


class Exponential(Family):
    params, support = {"rate": _ONE}, NON_NEGATIVE

    def for_regression(self) -> Family:
        return Reparametrised(self, {"mu": _ONE}, _reciprocal, _reciprocal, unit_dispersion)

    def _logpdf(self, y: Value, rate: Value) -> Value:
        return jnp.log(rate) - rate * y

    def _logsf(self, y: Value, rate: Value) -> Value:
        return -rate * y

    def _quantile(self, probability: Value, rate: Value) -> Value:
        return -jnp.log1p(-probability) / rate

    def _moments(self, rate: Value) -> Pair:
        return 1 / rate, 1 / rate**2

    def _start(self, y: Value, average: Average) -> Values:
        return (1 / average(y),)


class Gamma(Family):
    params, support, precision_powers = {"shape": _ONE, "rate": _ONE}, POSITIVE, {"shape": 1.0, "rate": 1.0}

    def for_regression(self) -> Family:
        params, powers = {"mu": _ONE, "shape": _ONE}, {"shape": 1.0}
        return Reparametrised(self, params, self._from_mean, self._to_mean, _inverse_shape, precision_powers=powers)

    def _from_mean(self, mu: Value, shape: Value) -> Values:
        return shape, shape / mu

    def _to_mean(self, shape: Value, rate: Value) -> Values:
        return shape / rate, shape

    def _logpdf(self, y: Value, shape: Value, rate: Value) -> Value:
        return log_gamma_kernel(shape, y * (rate / shape)) - jnp.log(y)

    def _logcdf(self, y: Value, shape: Value, rate: Value) -> Value:
        return special.log_gammainc(shape, rate * y)

    def _logsf(self, y: Value, shape: Value, rate: Value) -> Value:
        return special.log_gammaincc(shape, rate * y)

    def _quantile(self, probability: Value, shape: Value, rate: Value) -> Value:
        return super()._quantile(probability, shape, 1.0) / rate

    def _moments(self, shape: Value, rate: Value) -> Pair:
        return shape / rate, shape / rate**2

    def _sample(self, random: np.random.Generator, size: Shape, shape: Value, rate: Value) -> Value:
        return random.gamma(shape, 1 / rate, size)

    def _start(self, y: Value, average: Average) -> Values:
        mean = average(y)
        gap = average(y / mean - 1 - jnp.log(y / mean))
        shape = (1 + jnp.sqrt(1 + 4 * gap / 3)) / (4 * gap)  # Thom's approximation
        return jnp.where(shape < 1e20, shape, 1.0), jnp.where(shape < 1e20, shape, 1.0) / mean


def _gamma_of_df(df: Value) -> Values:
    return df / 2, 0.5


def _mean_of_gamma(shape: Value, rate: Value) -> Values:
    return (shape / rate,)


CHI_SQUARED = Reparametrised(Gamma(), {"df": _ONE}, _gamma_of_df, _mean_of_gamma, name="chi_squared")


class Weibull(Family):
    params, support, precision_powers = {"shape": _ONE, "scale": _ONE}, POSITIVE, {"shape": 0.5}

    def for_regression(self) -> Family:
        """The accelerated failure time form, where `sigma` is the scale of log(y)."""
        params = {"scale": _ONE, "sigma": _ONE}
        return Reparametrised(self, params, self._from_sigma, self._to_sigma, precision_powers={"sigma": -0.5})

    def _from_sigma(self, scale: Value, sigma: Value) -> Values:
        return 1 / sigma, scale

    def _to_sigma(self, shape: Value, scale: Value) -> Values:
        return scale, 1 / shape

    def _log_cumulative_hazard(self, y: Value, shape: Value, scale: Value) -> Value:
        return shape * (jnp.log(y) - jnp.log(scale))

    def _logpdf(self, y: Value, shape: Value, scale: Value) -> Value:
        z = self._log_cumulative_hazard(y, shape, scale)
        return jnp.log(shape) - jnp.log(y) + z - jnp.exp(z)

    def _logcdf(self, y: Value, shape: Value, scale: Value) -> Value:
        return log_cloglog(self._log_cumulative_hazard(y, shape, scale))

    def _logsf(self, y: Value, shape: Value, scale: Value) -> Value:
        return -jnp.exp(self._log_cumulative_hazard(y, shape, scale))

    def _quantile(self, probability: Value, shape: Value, scale: Value) -> Value:
        return scale * jnp.exp(jnp.log(-jnp.log1p(-probability)) / shape)

    def _moments(self, shape: Value, scale: Value) -> Pair:
        first, second = lax.lgamma(1 + 1 / shape), lax.lgamma(1 + 2 / shape)
        return scale * jnp.exp(first), scale**2 * jnp.exp(2 * first) * jnp.expm1(second - 2 * first)

    def _start(self, y: Value, average: Average) -> Values:
        mean, variance = mean_and_variance(jnp.log(y), average)
        shape = jnp.where(variance > _LEAST_VARIANCE, math.pi / jnp.sqrt(6 * variance), 1.0)
        return shape, jnp.exp(mean + np.euler_gamma / shape)


class InverseGaussian(Family):
    """The inverse Gaussian, whose variance is mu^3 / shape."""

    params, support, precision_powers = {"mu": _ONE, "shape": _ONE}, POSITIVE, {"shape": 1.0}
    dispersion = staticmethod(_inverse_shape)

    def _logpdf(self, y: Value, mu: Value, shape: Value) -> Value:
        return 0.5 * jnp.log(shape) - 1.5 * jnp.log(y) - HALF_LOG_TAU - shape * (y / mu - 1) ** 2 * (0.5 / y)

    def _tails(self, y: Value, mu: Value, shape: Value) -> Pair:
        """Each tail is a normal tail and a multiple of a second one, whose large exponents cancel exactly."""
        z, reflected = jnp.sqrt(shape / y) * (y / mu - 1), log_scaled_ndtr(-jnp.sqrt(shape / y) * (y / mu + 1))
        size, beyond = -jnp.abs(z), z >= 0
        ratio = jnp.minimum(reflected - log_scaled_ndtr(size), -1e-300)
        tail = special.log_ndtr(size) + jnp.where(beyond, special.log1mexp(ratio), special.softplus(ratio))
        return jnp.where(beyond, special.log1mexp(tail), tail), jnp.where(beyond, tail, special.log1mexp(tail))

    def _logcdf(self, y: Value, mu: Value, shape: Value) -> Value:
        return self._tails(y, mu, shape)[0]

    def _logsf(self, y: Value, mu: Value, shape: Value) -> Value:
        return self._tails(y, mu, shape)[1]

    def _moments(self, mu: Value, shape: Value) -> Pair:
        return mu, mu**3 / shape

    def _sample(self, random: np.random.Generator, size: Shape, mu: Value, shape: Value) -> Value:
        return random.wald(mu, shape, size)

    def _start(self, y: Value, average: Average) -> Values:
        mean = average(y)
        return mean, mean**2 / average((y - mean) ** 2 / y)


class GPD(Family):
    """The generalised Pareto. A positive shape gives the heavy tail."""

    name, params, support = "gpd", {"scale": _ONE, "shape": 0.0}, NON_NEGATIVE

    def _logpdf(self, y: Value, scale: Value, shape: Value) -> Value:
        inside, t = reduced_variate(y / scale, shape)
        return -jnp.log(scale) - (1 + shape) * t + jnp.where(inside, 0.0, -math.inf)

    def _logsf(self, y: Value, scale: Value, shape: Value) -> Value:
        inside, t = reduced_variate(y / scale, shape)
        return jnp.where(inside, -t, -math.inf)

    def _quantile(self, probability: Value, scale: Value, shape: Value) -> Value:
        t = -jnp.log1p(-probability)
        return scale * t * special.exprel(shape * t)

    def _moments(self, scale: Value, shape: Value) -> Pair:
        mean = jnp.where(shape < 1, scale / (1 - shape), math.inf)
        return mean, jnp.where(shape < 0.5, mean**2 / (1 - 2 * shape), math.inf)

    def _start(self, y: Value, average: Average) -> Values:
        return average(y), 0.0


class BoxCoxNormal(Family):
    """(y^power - 1) / power is normal. As is usual, the part of it that no y reaches is not renormalised away."""

    params, support, precision_powers = {"mu": 0.0, "sigma": _ONE, "power": 0.0}, POSITIVE, Normal.precision_powers

    def _transformed(self, y: Value, power: Value) -> Value:
        return jnp.log(y) * special.exprel(power * jnp.log(y))

    def _logpdf(self, y: Value, mu: Value, sigma: Value, power: Value) -> Value:
        return _NORMAL._logpdf(self._transformed(y, power), mu, sigma) + (power - 1) * jnp.log(y)

    def _logcdf(self, y: Value, mu: Value, sigma: Value, power: Value) -> Value:
        return _NORMAL._logcdf(self._transformed(y, power), mu, sigma)

    def _logsf(self, y: Value, mu: Value, sigma: Value, power: Value) -> Value:
        return _NORMAL._logsf(self._transformed(y, power), mu, sigma)

    def _quantile(self, probability: Value, mu: Value, sigma: Value, power: Value) -> Value:
        inside, logarithm = reduced_variate(mu + sigma * ndtri(probability), power)
        return jnp.where(inside, jnp.exp(logarithm), jnp.where(power > 0, 0.0, math.inf))

    def _start(self, y: Value, average: Average) -> Values:
        mean, variance = mean_and_variance(jnp.log(y), average)
        power = -average((jnp.log(y) - mean) ** 3) / (3 * variance**2)  # which about removes the skew
        power = jnp.clip(jnp.nan_to_num(power), -1, 2)
        return *_NORMAL._start(self._transformed(y, power), average), power


class FoldedNormal(FromTails):
    """The absolute value of a normal."""

    params, support, precision_powers = {"mu": _ONE, "sigma": _ONE}, NON_NEGATIVE, Normal.precision_powers

    def _logpdf(self, y: Value, mu: Value, sigma: Value) -> Value:
        return _NORMAL._logpdf(y, mu, sigma) + special.softplus(-2 * mu * y / sigma**2)

    def _tails(self, y: Value, mu: Value, sigma: Value) -> Pair:
        half, centre = y / sigma, mu / sigma
        narrow = half * (1 + centre) < 1e-3
        series = jnp.log(2 * half) + _NORMAL._z_logpdf(centre) + half**2 * (centre**2 - 1) / 6
        wide = jnp.where(narrow, sigma, y)
        upper = _NORMAL._logsf(y, mu, sigma)
        upper += special.softplus(_NORMAL._logsf(y, -mu, sigma) - upper)
        return jnp.where(narrow, series, _NORMAL._guarded_between(-wide, wide, mu, sigma)), upper

    def _moments(self, mu: Value, sigma: Value) -> Pair:
        gain = 2 * RectifiedNormal()._moments(-mu, sigma)[0]
        return mu + gain, sigma**2 - gain * (2 * mu + gain)

    def _sample(self, random: np.random.Generator, size: Shape, mu: Value, sigma: Value) -> Value:
        return abs(random.normal(mu, sigma, size))

    def _start(self, y: Value, average: Average) -> Values:
        return _NORMAL._start(y, average)


class RectifiedNormal(Censored):
    """The larger of 0 and a normal: the tobit model."""

    def __init__(self) -> None:
        super().__init__(_NORMAL, "rectified_normal", 0.0, None)

    def _moments(self, mu: Value, sigma: Value) -> Pair:
        z = mu / sigma
        above, below, density = (jnp.exp(x) for x in (special.log_ndtr(z), special.log_ndtr(-z), _NORMAL._z_logpdf(z)))
        variance = above * (1 + z * z * below) + density * (z * (below - above) - density)
        return mu * above + sigma * density, sigma**2 * variance


class Beta(Family):
    params, support = {"a": _ONE, "b": _ONE}, UNIT

    def for_regression(self) -> Family:
        params = {"mu": HALF, "phi": _ONE}
        return Reparametrised(self, params, self._from_mean, self._to_mean, chances=["mu"])

    def _from_mean(self, mu: Chance, phi: Value) -> Values:
        return mu.value * phi, mu.complement * phi

    def _to_mean(self, a: Value, b: Value) -> Values:
        return a / (a + b), a + b

    def _logpdf(self, y: Value, a: Value, b: Value) -> Value:
        return log_beta_kernel(a, b, y, 1 - y) - (jnp.log(y) + jnp.log1p(-y))

    def _logcdf(self, y: Value, a: Value, b: Value) -> Value:
        return log_beta_tail(a, b, y, 1 - y)

    def _logsf(self, y: Value, a: Value, b: Value) -> Value:
        return log_beta_tail(b, a, 1 - y, y)

    def _moments(self, a: Value, b: Value) -> Pair:
        return a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))

    def _sample(self, random: np.random.Generator, size: Shape, a: Value, b: Value) -> Value:
        return random.beta(a, b, size)

    def _start(self, y: Value, average: Average) -> Values:
        mean, variance = mean_and_variance(y, average)
        phi = jnp.where(variance > _LEAST_VARIANCE * mean**2, jnp.maximum(mean * (1 - mean) / variance - 1, 0.1), 2.0)
        return mean * phi, (1 - mean) * phi


class LogitNormal(Transformed):
    _forward, _backward = staticmethod(logit), staticmethod(lax.logistic)

    def support_given(self, *known: Value) -> Support:
        return UNIT

    def _log_slope(self, y: Value) -> Value:
        return -jnp.log(y) - jnp.log1p(-y)
