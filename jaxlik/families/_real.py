"""Families on the real line. Each is a standard shape, shifted and scaled."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logit, ndtri

from jaxlik import special
from jaxlik._params.constraints import Declared, bounded, positive
from jaxlik._params.space import Key
from jaxlik._trace.integrals import log_beta_tail
from jaxlik._trace.special import HALF_LOG_TAU, log_cloglog, polynomial
from jaxlik.families import _numerics
from jaxlik.families._family import Family, mean_and_variance
from jaxlik.families._types import Average, Formula, Pair, Shape, Value, Values

LOG_TWO = math.log(2)
_LOCATION_SCALE: dict[Key, Declared] = {"mu": 0.0, "sigma": positive(1.0)}
_ZETA = (1.6449340668482264, 1.2020569031595942, 1.0823232337111381, 1.03692775514337, 1.0173430619844492)
NEARLY_INFINITE = 1e100  # stands for an infinite df or size, at which no formula overflows


class LocationScale(Family):
    """A family defined by the formulas of z = (y - location) / scale, given any further parameters."""

    params: Mapping[Key, Declared] = _LOCATION_SCALE
    precision_powers = {"sigma": -0.5}
    _usual_shape: Values = ()  # where a fit starts, unless `_shape_start` knows better
    _z_logpdf: Formula
    _z_logcdf: Formula
    _z_moments: Callable[..., Pair]

    def _z_logsf(self, z: Value, *shape: Any) -> Value:
        return self._z_logcdf(-z, *shape)

    def _z_quantile(self, probability: Value, *shape: Any) -> Value:
        logcdf, logpdf = lambda z: self._z_logcdf(jnp.asarray(z), *shape), lambda z: self._z_logpdf(z, *shape)
        return _numerics.real_quantile(probability, logcdf, logpdf)

    def _shape_start(self, skewness: Value) -> Values:
        return self._usual_shape

    def _logpdf(self, y: Value, location: Value, scale: Value, *shape: Value) -> Value:
        return self._z_logpdf((y - location) / scale, *shape) - jnp.log(scale)

    def _logcdf(self, y: Value, location: Value, scale: Value, *shape: Value) -> Value:
        return self._z_logcdf((y - location) / scale, *shape)

    def _logsf(self, y: Value, location: Value, scale: Value, *shape: Value) -> Value:
        return self._z_logsf((y - location) / scale, *shape)

    def _quantile(self, probability: Value, location: Value, scale: Value, *shape: Value) -> Value:
        return location + scale * self._z_quantile(probability, *shape)

    def _moments(self, location: Value, scale: Value, *shape: Value) -> Pair:
        mean, variance = self._z_moments(*shape)
        return location + scale * mean, scale**2 * variance

    def _start(self, y: Value, average: Average, *known: Value) -> Values:
        mean, variance = mean_and_variance(y, average)
        shape = self._shape_start(average((y - mean) ** 3) / (variance * jnp.sqrt(variance)))
        z_mean, z_variance = self._z_moments(*shape)
        scale = jnp.sqrt(variance / z_variance)
        return mean - z_mean * scale, jnp.where(scale > 0, scale, math.nan), *shape


def _from_tail(z: Value, log_tail: Value, near: Value, slope: Value) -> Value:
    """A symmetric log CDF: `log_tail` is that of |z|, and `near` 0 the function is 1/2 + slope z."""
    log_tail = jnp.where(near, -1.0, log_tail) - LOG_TWO
    central = jnp.log(0.5 + jnp.where(near, slope * z, 0.0))
    return jnp.where(near, central, jnp.where(z < 0, log_tail, jnp.log1p(-jnp.exp(log_tail))))


class Normal(LocationScale):
    def _z_logpdf(self, z: Value) -> Value:
        return -0.5 * z * z - HALF_LOG_TAU

    def _z_logcdf(self, z: Value) -> Value:
        return special.log_ndtr(z)

    def _z_quantile(self, probability: Value) -> Value:
        return ndtri(probability)

    def _z_moments(self) -> Pair:
        return 0.0, 1.0

    def _z_log_mgf(self, t: Value) -> Value:
        return 0.5 * t * t

    def dispersion(self, mu: Value, sigma: Value) -> Value:
        return sigma**2

    def _sample(self, random: np.random.Generator, shape: Shape, mu: Value, sigma: Value) -> Value:
        return random.normal(mu, sigma, shape)


class StudentT(LocationScale):
    params = _LOCATION_SCALE | {"nu": positive(5.0)}
    rivals = {"nu": [1e4]}
    _usual_shape = (4.0,)

    def _z_logpdf(self, z: Value, nu: Value) -> Value:
        nu = jnp.minimum(nu, NEARLY_INFINITE)
        return special.log_gamma_ratio(nu / 2, 0.5) - HALF_LOG_TAU - (nu + 1) / 2 * jnp.log1p(z * z / nu)

    def _z_logcdf(self, z: Value, nu: Value) -> Value:
        nu = jnp.minimum(nu, NEARLY_INFINITE)
        near = z * z * (1 + 1 / nu) < 1e-5
        square, small = jnp.where(near, 1.0, z * z), jnp.where(near, z * z * (1 + 1 / nu), 0.0)
        slope = jnp.exp(self._z_logpdf(0.0, nu)) * (1 - small / 6 + small**2 * (nu + 3) / (nu + 1) / 40)
        return _from_tail(z, log_beta_tail(nu / 2, 0.5, nu / (nu + square), square / (nu + square)), near, slope)

    def _z_moments(self, nu: Value) -> Pair:
        return jnp.where(nu > 1, 0.0, math.nan), jnp.where(nu > 2, 1 + 2 / (nu - 2), math.inf)

    def _sample(self, random: np.random.Generator, shape: Shape, mu: Value, sigma: Value, nu: Value) -> Value:
        return mu + sigma * random.standard_t(np.minimum(nu, NEARLY_INFINITE), shape)


class AsymmetricLaplace(LocationScale):
    """The Laplace whose `mu` is the quantile `alpha`, so that a fit with `alpha` fixed is a quantile regression."""

    params = _LOCATION_SCALE | {"alpha": bounded(0.5, 0, 1)}
    rivals = {"alpha": [1e-4, 0.003, 0.02, *np.linspace(0.05, 0.95, 19), 0.98, 0.997, 1 - 1e-4]}
    _usual_shape = (0.5,)

    def _z_logpdf(self, z: Value, alpha: Value) -> Value:
        return jnp.log(alpha * (1 - alpha)) - 0.5 * special.kink(z) - (alpha - 0.5) * z

    def _z_logcdf(self, z: Value, alpha: Value) -> Value:
        right = jnp.log1p(-(1 - alpha) * jnp.exp(-alpha * jnp.where(z < 0, 0.0, z)))
        return jnp.where(z < 0, jnp.log(alpha) + (1 - alpha) * z, right)

    def _z_logsf(self, z: Value, alpha: Value) -> Value:
        return self._z_logcdf(-z, 1 - alpha)

    def _z_quantile(self, probability: Value, alpha: Value) -> Value:
        right = (jnp.log1p(-alpha) - jnp.log1p(-probability)) / alpha
        return jnp.where(probability < alpha, jnp.log(probability / alpha) / (1 - alpha), right)

    def _z_moments(self, alpha: Value) -> Pair:
        return 1 / alpha - 1 / (1 - alpha), 1 / alpha**2 + 1 / (1 - alpha) ** 2


class Laplace(LocationScale):
    def _z_logpdf(self, z: Value) -> Value:
        return -special.kink(z) - LOG_TWO

    def _z_logcdf(self, z: Value) -> Value:
        return AsymmetricLaplace()._z_logcdf(2 * z, 0.5)

    def _z_quantile(self, probability: Value) -> Value:
        return AsymmetricLaplace()._z_quantile(probability, 0.5) / 2

    def _z_moments(self) -> Pair:
        return 0.0, 2.0

    def _z_log_mgf(self, t: Value) -> Value:
        return jnp.where(t < 1, -jnp.log1p(-t * t), math.inf)


class GeneralisedNormal(LocationScale):
    params = _LOCATION_SCALE | {"shape": positive(2.0)}
    rivals = {"shape": [0.5, 0.7, 1, 2, 4, 12, 50, 300]}
    _usual_shape = (2.0,)

    def _z_logpdf(self, z: Value, shape: Value) -> Value:
        return -(special.kink(z) ** shape) - LOG_TWO - lax.lgamma(1 + 1 / shape)

    def _z_logcdf(self, z: Value, shape: Value) -> Value:
        power = jnp.where(z == 0, 0.0, jnp.exp(jnp.minimum(shape * jnp.log(jnp.abs(jnp.where(z == 0, 1.0, z))), 700)))
        near = power < 1e-3
        series = [(-1) ** i / (math.factorial(i) * (i * shape + 1)) for i in range(6)]
        slope = 0.5 * jnp.exp(-lax.lgamma(1 + 1 / shape)) * polynomial(jnp.where(near, power, 0.0), series)
        return _from_tail(z, special.log_gammaincc(1 / shape, jnp.where(near, 1.0, power)), near, slope)

    def _z_moments(self, shape: Value) -> Pair:
        return 0.0, jnp.exp(lax.lgamma(3 / shape) - lax.lgamma(1 / shape))

    def _sample(self, random: np.random.Generator, shape: Shape, mu: Value, sigma: Value, power: Value) -> Value:
        return mu + sigma * random.uniform(-1, 1, shape) * random.gamma(1 + 1 / power, size=shape) ** (1 / power)


class S(LocationScale):
    """The generalised normal with a shape of 1/2."""

    def _z_logpdf(self, z: Value) -> Value:
        return -jnp.sqrt(special.kink(z)) - 2 * LOG_TWO

    def _z_logcdf(self, z: Value) -> Value:
        return GeneralisedNormal()._z_logcdf(z, 0.5)

    def _z_moments(self) -> Pair:
        return 0.0, 120.0

    def _z_log_mgf(self, t: Value) -> Value:
        return t + math.inf

    def _sample(self, random: np.random.Generator, shape: Shape, mu: Value, sigma: Value) -> Value:
        return GeneralisedNormal()._sample(random, shape, mu, sigma, 0.5)


class Logistic(LocationScale):
    def _z_logpdf(self, z: Value) -> Value:
        return special.log_sigmoid(z) - special.softplus(z)

    def _z_logcdf(self, z: Value) -> Value:
        return special.log_sigmoid(z)

    def _z_logsf(self, z: Value) -> Value:
        return -special.softplus(z)

    def _z_quantile(self, probability: Value) -> Value:
        return logit(probability)

    def _z_moments(self) -> Pair:
        return 0.0, math.pi**2 / 3

    def _z_log_mgf(self, t: Value) -> Value:
        return jnp.where(t < 1, jnp.log(math.pi * t / jnp.sin(math.pi * t)), math.inf)


class SkewNormal(LocationScale):
    params = _LOCATION_SCALE | {"alpha": 1.0}
    rivals = {"alpha": np.outer([-1, 1], [1.5, 4, 15, 100, 1000]).ravel().tolist()}  # on to the half-normal limits

    def _z_logpdf(self, z: Value, alpha: Value) -> Value:
        return special.log_ndtr(alpha * z) - 0.5 * z * z + (LOG_TWO - HALF_LOG_TAU)

    def _z_logcdf(self, z: Value, alpha: Value) -> Value:
        return special.log_skew_ndtr(z, alpha)

    def _z_logsf(self, z: Value, alpha: Value) -> Value:
        return special.log_skew_ndtr(-z, -alpha)

    def _z_moments(self, alpha: Value) -> Pair:
        mean = math.sqrt(2 / math.pi) * alpha / jnp.sqrt(1 + alpha**2)
        return mean, 1 - mean**2

    def _shape_start(self, skewness: Value) -> Values:
        """The start lies away from 0, where the likelihood always has a stationary point."""
        return (jnp.where(skewness < 0, -1, 1) * (0.7 + 3.5 * jnp.minimum(jnp.abs(skewness), 1)),)

    def _sample(self, random: np.random.Generator, shape: Shape, mu: Value, sigma: Value, alpha: Value) -> Value:
        return mu + sigma * (alpha * abs(random.normal(size=shape)) + random.normal(size=shape)) / np.hypot(1, alpha)


class Gumbel(LocationScale):
    params, precision_powers = {"loc": 0.0, "scale": positive(1.0)}, {"scale": -0.5}

    def _z_logpdf(self, z: Value) -> Value:
        return -z - jnp.exp(-z)

    def _z_logcdf(self, z: Value) -> Value:
        return -jnp.exp(-z)

    def _z_logsf(self, z: Value) -> Value:
        return log_cloglog(-z)

    def _z_quantile(self, probability: Value) -> Value:
        return -jnp.log(-jnp.log(probability))

    def _z_moments(self) -> Pair:
        return np.euler_gamma, _ZETA[0]


def reduced_variate(z: Value, shape: Value) -> Pair:
    """Whether z lies short of an extreme-value distribution's end point, and log(1 + shape z) / shape."""
    inside = ~(shape * z <= -1)
    z = jnp.where(inside, z, 0.0)
    return inside, z * special.log1prel(shape * z)


class GEV(LocationScale):
    """The generalised extreme value distribution. A positive shape gives the heavy tail."""

    name, params, precision_powers = "gev", {**Gumbel.params, "shape": 0.0}, Gumbel.precision_powers

    def _z_logpdf(self, z: Value, shape: Value) -> Value:
        inside, t = reduced_variate(z, shape)
        return Gumbel()._z_logpdf(t) - shape * t + jnp.where(inside, 0.0, -math.inf)

    def _z_logcdf(self, z: Value, shape: Value) -> Value:
        inside, t = reduced_variate(z, shape)
        return jnp.where(inside, Gumbel()._z_logcdf(t), jnp.where(z > 0, 0.0, -math.inf))

    def _z_logsf(self, z: Value, shape: Value) -> Value:
        inside, t = reduced_variate(z, shape)
        return jnp.where(inside, Gumbel()._z_logsf(t), jnp.where(z < 0, 0.0, -math.inf))

    def _z_quantile(self, probability: Value, shape: Value) -> Value:
        t = Gumbel()._z_quantile(probability)
        return t * special.exprel(shape * t)

    def _z_moments(self, shape: Value) -> Pair:
        def excess(x: Value) -> Value:  # (lgamma(1 - x) - euler x) / x^2
            near = jnp.abs(x) < 0.01
            far = jnp.where(near | (x >= 1), 0.5, x)
            series = polynomial(x, [zeta / (i + 2) for i, zeta in enumerate(_ZETA)])
            return jnp.where(near, series, (lax.lgamma(1 - far) - np.euler_gamma * far) / far**2)

        first, second = np.euler_gamma + shape * excess(shape), 4 * excess(2 * shape) - 2 * excess(shape)
        variance = jnp.exp(2 * shape * first) * second * special.exprel(shape**2 * second)
        mean = first * special.exprel(shape * first)
        return jnp.where(shape < 1, mean, math.inf), jnp.where(shape < 0.5, variance, math.inf)

    def _start(self, y: Value, average: Average, *known: Value) -> Values:
        return *Gumbel()._start(y, average), 0.0
