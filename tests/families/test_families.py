"""The families against SciPy at typical values, and against mpmath in the tails and at their limits."""

import pickle

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from peers import FAMILIES, PEERS, Rayleigh
from scipy import integrate, stats

import jaxlik as jl
from jaxlik import families
from jaxlik._kernel.runtime.rowwise import Rowwise

LEVELS = np.array([1e-6, 0.013, 0.31, 0.503, 0.77, 0.9991])


def in_kernel(function, *arguments):
    """As a fit evaluates it, and far quicker to compile than XLA."""
    return Rowwise(function, len(arguments))(*arguments)


def test_every_family_has_a_peer():
    assert FAMILIES.keys() - PEERS.keys() == {"rectified_normal"}


@pytest.mark.parametrize("name", PEERS)
def test_against_scipy(name):
    family, (params, peer) = FAMILIES[name], PEERS[name]
    y = peer.ppf(LEVELS)

    def everything(y, p, *params):
        tails = family.logpdf(y, *params), family.logcdf(y, *params), family.logsf(y, *params)
        return *tails, family.quantile(p, *params), family.mean(*params), family.variance(*params)

    density, below, above, quantile, mean, variance = in_kernel(everything, y, LEVELS, *params)
    np.testing.assert_allclose(density, (peer.logpmf if family.support.discrete else peer.logpdf)(y), rtol=1e-10)
    np.testing.assert_allclose(np.exp([below, above]), np.exp([peer.logcdf(y), peer.logsf(y)]), rtol=1e-8, atol=1e-14)
    np.testing.assert_allclose(quantile, y, rtol=1e-8)
    expected = (np.inf, np.inf) if name == "log_s" else peer.stats()
    np.testing.assert_allclose([mean[0], variance[0]], expected, rtol=1e-6)

    draws = pickle.loads(pickle.dumps(family)).sample(0, *params, size=4000)
    np.testing.assert_allclose((draws[:, None] <= y).mean(axis=0), np.exp(below), atol=0.03)


def normal_cdf(z):
    return mp.erfc(-z / mp.sqrt(2)) / 2


def t_density(y, mu, sigma, nu):
    constant = mp.loggamma((nu + 1) / 2) - mp.loggamma(nu / 2) - mp.log(nu * mp.pi) / 2 - mp.log(sigma)
    return constant - (nu + 1) / 2 * mp.log1p(((y - mu) / sigma) ** 2 / nu)


def t_cdf(y, mu, sigma, nu):
    z = (y - mu) / sigma
    return mp.log(0.5 + z * mp.exp(t_density(0, 0, 1, nu)) * mp.hyp2f1(0.5, (nu + 1) / 2, 1.5, -z * z / nu))


def negative_binomial(y, mu, theta):
    ways = mp.loggamma(y + theta) - mp.loggamma(theta) - mp.loggamma(y + 1)
    return ways - theta * mp.log1p(mu / theta) + y * mp.log(mu / (mu + theta))


def beta_binomial(y, p, phi, n):
    return mp.log(mp.binomial(n, y) * mp.beta(y + p * phi, n - y + (1 - p) * phi) / mp.beta(p * phi, (1 - p) * phi))


def summed(density, upper):
    def tail(y, *params):
        below = mp.fsum(mp.exp(density(k, *params)) for k in range(int(y) + 1))
        return mp.log(1 - below if upper else below)

    return tail


def reduced(z, shape):
    return mp.log1p(shape * z) / shape if shape else z


def gev(y, loc, scale, shape):
    t = reduced((y - loc) / scale, shape)
    return -mp.log(scale) - (1 + shape) * t - mp.exp(-t)


def box_cox(y, mu, sigma, power):
    z = ((mp.expm1(power * mp.log(y)) / power if power else mp.log(y)) - mu) / sigma
    return -z * z / 2 - mp.log(sigma * mp.sqrt(2 * mp.pi)) + (power - 1) * mp.log(y)


def inverse_gaussian(y, mu, shape, sign):
    root = mp.sqrt(shape / y)
    second = mp.exp(2 * shape / mu) * normal_cdf(-root * (y / mu + 1))
    return mp.log(normal_cdf(sign * root * (y / mu - 1)) + sign * second)


def generalised_normal(y, mu, sigma, shape):
    z = (y - mu) / sigma
    tail = mp.gammainc(1 / shape, abs(z) ** shape, mp.inf, regularized=True) / 2
    return mp.log(tail if z < 0 else 1 - tail)


SIGNED_SHAPES = ("gev", "box_cox_normal")  # the others' small parameters are measured relative to themselves
# Method, an exact form, and points (y, parameters...).
EXTREMES = {
    "student_t logpdf": (t_density, [(1, 0, 1, 1e8), (3, 1, 2, 1e15), (1e9, 0, 1, 0.3), (0, 0, 1, 19.5)]),
    "student_t logcdf": (
        t_cdf,
        [(-2, 0, 1, 1e12), (1.5, 0, 1, 1e15), (-1e6, 0, 1, 3), (0, 0, 1, 4), (1e-3, 0, 1, 4), (-9, 0, 1, 2e5)],
    ),
    "negative_binomial logpdf": (negative_binomial, [(3, 4, 1e12), (3, 4, 1e17), (0, 4, 1e-3), (900, 2, 0.5)]),
    "negative_binomial logcdf": (summed(negative_binomial, False), [(3, 4, 1e12), (2, 900, 300), (0, 4, 0.01)]),
    "negative_binomial logsf": (summed(negative_binomial, True), [(40, 4, 1e14), (60, 1, 2)]),
    "beta_binomial logpdf": (beta_binomial, [(3, 0.3, 1e13, 10), (0, 1e-4, 0.01, 500)]),
    "beta_binomial logsf": (summed(beta_binomial, True), [(28, 0.05, 80, 30), (1, 0.5, 4, 30)]),
    "poisson logsf": (lambda y, mu: mp.log(mp.gammainc(y + 1, 0, mu, regularized=True)), [(400, 2), (0, 1e-9)]),
    "gev logpdf": (gev, [(3, 1, 2, 0), (3, 1, 2, 1e-9), (-1, 1, 2, 0.0199), (3, 1, 2, -0.0201), (20.9, 1, 2, -0.1)]),
    "gev logsf": (
        lambda y, loc, scale, shape: mp.log(-mp.expm1(-mp.exp(-reduced((y - loc) / scale, shape)))),
        [(3, 1, 2, 0), (2e3, 1, 2, 1e-7), (17.5, 1, 2, 0)],
    ),
    "gpd logsf": (lambda y, scale, shape: -reduced(y / scale, shape), [(3, 2, 0), (3, 2, -1e-6), (1e30, 1, 0.5)]),
    "box_cox_normal logpdf": (box_cox, [(3, 1, 2, 0), (3, 1, 2, 1e-6), (1e-3, 1, 2, -0.4)]),
    "gamma logpdf": (
        lambda y, a, rate: a * mp.log(rate * y) - rate * y - mp.loggamma(a) - mp.log(y),
        [(1.00001, 1e10, 1e10), (1e-30, 0.01, 2)],
    ),
    "gamma logsf": (
        lambda y, a, rate: mp.log(mp.gammainc(a, rate * y, mp.inf, regularized=True)),
        [(800, 2, 1), (1e-5, 0.5, 1), (1e7, 30, 2), (200_500, 2e5, 1)],
    ),
    "chi_squared logcdf": (lambda y, df: mp.log(mp.gammainc(df / 2, 0, y / 2, regularized=True)), [(1e-8, 200)]),
    "beta logpdf": (
        lambda y, a, b: (a - 1) * mp.log(y) + (b - 1) * mp.log1p(-y) - mp.log(mp.beta(a, b)),
        [(0.25001, 1e9, 3e9), (1e-40, 2, 2), (0.5, 3, 3)],
    ),
    "beta logcdf": (lambda y, a, b: mp.log(mp.betainc(a, b, 0, y, regularized=True)), [(1e-9, 90, 3), (0.5, 2, 2)]),
    "weibull logcdf": (lambda y, k, s: mp.log(-mp.expm1(-((y / s) ** k))), [(1e-200, 3, 2), (5, 3, 2)]),
    "inverse_gaussian logcdf": (lambda *a: inverse_gaussian(*a, 1), [(1e-3, 1, 4), (1.001, 1, 1e5), (1, 1, 2)]),
    "inverse_gaussian logsf": (lambda *a: inverse_gaussian(*a, -1), [(900, 1, 4), (0.3, 1, 2)]),
    "generalised_normal logcdf": (generalised_normal, [(-40, 0, 1, 2.5), (0.01, 0, 1, 3), (0.5, 0, 1, 60)]),
    "folded_normal logcdf": (
        lambda y, mu, sigma: mp.log(normal_cdf((y - mu) / sigma) - normal_cdf((-y - mu) / sigma)),
        [(1e-12, 1, 2), (1, 90, 2), (9, 1, 2)],
    ),
}


@pytest.mark.parametrize("case", EXTREMES)
def test_values_and_derivatives_in_the_tails_and_at_the_limits(case):
    name, method = case.split()
    family, (exact, points) = FAMILIES[name], EXTREMES[case]
    count = len(family.names)

    def with_gradient(*arguments):
        *params, y = arguments

        def of(*moving):
            return getattr(family, method)(y, *moving, *params[count:])

        def slope(i):
            return jax.jvp(lambda x: of(*params[:i], x, *params[i + 1 : count]), (params[i],), (1.0,))[1]

        return of(*params[:count]), *map(slope, range(count))

    # The kernel differentiates both the value and JAX's gradient of it.
    compiled = Rowwise(with_gradient, len(points[0]), slopes=count)
    for y, *params in np.array(points, float):
        with mp.workdps(90):
            units = [p if p > 100 or (0 < p < 0.05 and name not in SIGNED_SHAPES) else 1 for p in params]

            def at(*steps, y=y, params=params, units=units):
                moved = [mp.mpf(p) + step * unit for p, step, unit in zip(params, steps, units, strict=False)]
                return exact(mp.mpf(y), *moved, *params[count:])

            def derivative(*along, at=at):
                orders = [along.count(i) for i in range(count)]
                return float(mp.diff(at, [0] * count, orders, h=mp.mpf(10) ** -18))

            gradient = [derivative(i) for i in range(count)]
            hessian = [[derivative(i, j) for j in range(count)] for i in range(count)]
            expected = float(at(*[0] * count))
        found, units = compiled(*params, y).reshape(count + 1, -1), np.array(units[:count])
        np.testing.assert_allclose(found[0, 0], expected, rtol=1e-9, atol=1e-12 * (method == "logpdf"))
        scale = 1e-10 * max(np.abs(hessian).max(), 1)
        for slopes in (found[0, 1:], found[1:, 0]):
            np.testing.assert_allclose(slopes * units, gradient, rtol=1e-7, atol=1e-13 + 1e-4 * scale)
        np.testing.assert_allclose(found[1:, 1:] * units * units[:, None], hessian, rtol=1e-6, atol=scale)


@pytest.mark.parametrize(("z", "alpha"), [(-30, 4), (-30, -4), (-0.01, 300), (0.3, 0), (2, -50), (1e-3, 8), (-3, 0.2)])
def test_skew_normal_tails(z, alpha):
    def cdf(alpha):
        ends = [z - 12, *(z - 10.0**-i for i in range(5)), z]
        unit = mp.npdf(min(z, 0)) * normal_cdf(alpha * min(z, 0))  # its tolerance is absolute
        return unit * mp.quad(lambda t: 2 * mp.npdf(t) * normal_cdf(alpha * t) / unit, sorted({*ends, min(z, 0)}))

    with mp.workdps(30):
        expected = cdf(alpha)
        slope = -mp.exp(-(mp.mpf(z) ** 2) * (1 + alpha**2) / 2) / (mp.pi * (1 + alpha**2)) / expected
    found = Rowwise(lambda alpha, z: families.skew_normal.logcdf(z, 0, 1, alpha), 2, slopes=1)(alpha, z)
    np.testing.assert_allclose(found, [float(mp.log(expected)), float(slope)], rtol=1e-7, atol=1e-15)


def test_infinite_parameters_give_the_limits():
    assert families.student_t.logpdf(1.5, 0, 1, np.inf) == pytest.approx(stats.norm.logpdf(1.5), rel=1e-14)
    assert families.negative_binomial.logsf(9, 4, np.inf) == pytest.approx(stats.poisson.logsf(9, 4), rel=1e-12)
    huge = families.chi_squared.logsf(np.array([1e12 - 2e6, 1e12 + 5e6]), 1e12)
    np.testing.assert_allclose(huge, stats.chi2.logsf([1e12 - 2e6, 1e12 + 5e6], 1e12), rtol=1e-8)
    assert families.beta.logcdf(0.250001, 1e10, 3e10) == pytest.approx(stats.beta.logcdf(0.250001, 1e10, 3e10), 1e-7)


def test_outside_the_support_and_the_parameters_range():
    y = np.array([-1, 0, 2.5, np.inf, np.nan])
    np.testing.assert_allclose(families.poisson.logpdf(y, 2), [-np.inf, -2, -np.inf, -np.inf, np.nan])
    np.testing.assert_allclose(np.exp(families.poisson.logcdf(y, mu=2)), stats.poisson.cdf(y, 2))
    np.testing.assert_allclose(np.exp(families.gamma.logsf(y, 2, rate=1)), stats.gamma.sf(y, 2))
    np.testing.assert_array_equal(families.gamma.quantile([0, 1, 2], 2, 1), [0, np.inf, np.nan])
    np.testing.assert_array_equal(families.gev.logcdf([-30, 30], 0, 1, np.array([0.1, -0.1])), [-np.inf, 0])
    assert np.isnan(families.normal.logpdf(1, 0, -2)) and families.binomial.logpdf(3, 0.5, trials=2) == -np.inf
    with pytest.raises(jl.ModelError, match=r"gamma\(shape, rate\).*'scale'"):
        families.gamma.logpdf(1, 2, scale=1)


@pytest.mark.parametrize("name", ["gev", "zero_inflated_negative_binomial", "weibull", "student_t"])
def test_reverse_mode_survives_the_branches_not_taken(name):
    family, (params, peer) = FAMILIES[name], PEERS[name]
    y = np.r_[peer.ppf(LEVELS), 0, 1]

    def total(x):
        return (jnp.where(y > 0, family.logpdf(y, *x), 0) + family.logsf(y, *x)).sum()

    x = jnp.array(params, float)
    np.testing.assert_allclose(jax.jit(jax.grad(total))(x), jax.jit(jax.jacfwd(total))(x), rtol=1e-10, equal_nan=False)


def test_a_quantile_found_by_search_has_derivatives():
    found = jax.grad(families.gamma.quantile, 1)(0.1, 2.5, 1.0)
    assert found == pytest.approx(np.diff(stats.gamma.ppf(0.1, [2.5 - 1e-5, 2.5 + 1e-5]))[0] / 2e-5, rel=1e-7)


def test_truncation_far_in_a_tail():
    family, peer, y = families.truncated(families.normal, 40, 42), stats.truncnorm(40, 42), np.array([40.01, 41])
    found = in_kernel(lambda y: (family.logpdf(y, 0, 1), family.logsf(y, 0, 1), family.mean(0, 1)), y)
    np.testing.assert_allclose(found, [peer.logpdf(y), peer.logsf(y), [peer.mean()] * 2], rtol=1e-9)
    assert family.logpdf(39, 0, 1) == -np.inf and family.quantile(0.5, 0, 1) == pytest.approx(peer.median())


def test_limits_on_counts_include_their_ends():
    counts, plain = np.arange(6), stats.poisson(2)
    positive = families.truncated(families.poisson, 1)
    np.testing.assert_allclose(np.exp(positive.logpdf(counts, 2)), plain.pmf(counts) * (counts > 0) / plain.sf(0))
    assert positive.mean(2) == pytest.approx(2 / plain.sf(0))
    capped = families.censored(families.poisson, 1, 4).logpdf(counts, 2)
    np.testing.assert_allclose(np.exp(capped), [0, plain.cdf(1), plain.pmf(2), plain.pmf(3), plain.sf(3), 0])


def test_rectified_normal():
    family, peer = families.rectified_normal, stats.norm(1, 2)
    np.testing.assert_allclose(family.logpdf([-1, 0, 3], 1, 2), [-np.inf, peer.logcdf(0), peer.logpdf(3)])
    np.testing.assert_allclose(family.quantile([0.1, 0.9], 1, 2), [0, peer.ppf(0.9)])
    first, second = (integrate.quad(lambda y, n=n: y**n * peer.pdf(y), 0, 30)[0] for n in (1, 2))
    for twin in (family, families.censored(families.normal, 0)):
        np.testing.assert_allclose([twin.mean(1, 2), twin.variance(1, 2)], [first, second - first**2], rtol=1e-9)


def test_a_new_family_gets_the_rest_from_two_formulas():
    family, peer = Rayleigh(), stats.rayleigh(scale=3)
    found = in_kernel(lambda s: (family.logcdf(2, s), family.quantile(0.9, s), family.mean(s), family.variance(s)), 3)
    np.testing.assert_allclose(found, [peer.logcdf(2), peer.ppf(0.9), *peer.stats()], rtol=1e-9)
    y = peer.rvs(50, random_state=0)
    assert jl.distribution(family).fit(y).params["sigma"] == pytest.approx(np.sqrt(np.mean(y**2) / 2))
    assert jl.regression("y ~ 1", family).fit({"y": y}).loglik == pytest.approx(jl.distribution(family).fit(y).loglik)


def test_families_by_name():
    assert families.named("Gaussian") is families.normal
    assert families.named("generalized normal") is families.generalised_normal
    assert families.named(families.gamma) is families.gamma and families.named("ordinal") == "ordinal"
    with pytest.raises(jl.ModelError, match="Did you mean 'poisson'"):
        families.named("poison")


def test_a_namesake_of_a_built_in_family_is_not_built_in():
    class Gamma(type(families.gamma)):
        pass

    gamma = families.gamma
    assert gamma.is_built_in and gamma.for_regression().is_built_in and families.ordinal(3).is_built_in
    assert Gamma().name == "gamma" and not Gamma().is_built_in and not families.shifted(gamma, 1.0).is_built_in


def test_what_models_build_on():
    y, weights = np.array([1.0, 2.0, 6.0]), np.array([1.0, 1.0, 0.0])
    assert families.binomial.logpdf_inside(y, 0.3, 7) == pytest.approx(stats.binom.logpmf(y, 7, 0.3))
    assert families.poisson.start_given(y, lambda values: np.average(values, weights=weights)) == (1.5,)
    fractional = families.with_fractions(families.poisson)
    assert fractional.logpdf(0.5, 2.0) == pytest.approx(np.log(np.sqrt(2) / (np.sqrt(np.pi) / 2)) - 2)
