"""Likelihoods with differential equations, random draws, complex numbers and matrix functions, and their simulators."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.signal
from jax import lax
from jax.experimental.ode import odeint
from jax.scipy import special, stats
from workloads import ONE, with_twin

import jaxlik as jl

KEY = jax.random.key(0)


def runge_kutta(change, start, times):
    """The plain twins' solver, with eight steps from each time to the next. `jax.hessian` cannot pass `odeint`."""

    def step(y, span):
        t, h = span
        a = change(y, t)
        b = change(y + h / 2 * a, t + h / 2)
        c = change(y + h / 2 * b, t + h / 2)
        y += h / 6 * (a + 2 * b + 2 * c + change(y + h * c, t + h))
        return y, y

    widths = jnp.repeat(jnp.diff(times) / 8, 8)
    path = lax.scan(step, start, (times[0] + jnp.cumsum(widths) - widths, widths))[1]
    return jnp.concatenate([start[None], path[7::8]])


def with_fixed_steps(loglik, *rest):
    twin = with_twin(functools.partial(loglik, odeint=runge_kutta), *rest)
    return twin._replace(loglik=loglik)


def absorption(p, t, level, *, odeint=odeint):
    """One compartment with first-order absorption, after a dose of 10."""

    def change(amounts, _):
        gut, blood = amounts
        return jnp.array([-p["absorption"] * gut, p["absorption"] * gut - p["elimination"] * blood])

    amounts = odeint(change, jnp.array([10.0, 0.0]), jnp.concatenate([jnp.zeros(1), t]))
    return stats.norm.logpdf(level, amounts[1:, 1], p["noise"])


def blood_levels(random, series, rows):
    t = np.tile(np.geomspace(0.25, 12, rows), (series, 1))
    rise, fall = random.uniform(1, 2, (series, 1)), random.uniform(0.15, 0.3, (series, 1))
    return t, 10 * rise / (rise - fall) * (np.exp(-fall * t) - np.exp(-rise * t)) + random.normal(0, 0.2, t.shape)


def logistic_growth(p, t, size, *, odeint=odeint):
    path = odeint(lambda n, _: p["rate"] * n * (1 - n / p["capacity"]), p["first"], t)
    return stats.norm.logpdf(jnp.log(size), jnp.log(path), p["noise"])


def colonies(random, series, rows):
    t, rate = np.tile(np.linspace(0, 12, rows), (series, 1)), random.uniform(0.6, 1, (series, 1))
    return t, 10 / (1 + 19 * np.exp(-rate * t)) * random.lognormal(0, 0.1, t.shape)


def mixed_logit(p, x, chosen):
    """Train (2009): each row is a person with six choices and a slope of their own."""
    slopes = p["mean"] + p["sd"] * jax.random.normal(KEY, (100,))
    utility = (2 * chosen - 1)[:, :, None] * (p["intercept"] + x[:, :, None] * slopes)
    return special.logsumexp(jax.nn.log_sigmoid(utility).sum(axis=1), axis=1) - jnp.log(100)


def panel_choices(random, series, rows):
    x, slopes = random.standard_normal((series, rows, 6)), random.normal(1, 1.2, (series, rows, 1))
    return x, 1.0 * (random.logistic(size=x.shape) < 0.3 + slopes * x)


def poisson_lognormal(p, count):
    rates = jnp.exp(p["mu"] + p["sigma"] * jax.random.normal(KEY, (len(count), 32)))
    return jnp.log(jnp.exp(stats.poisson.logpmf(count[:, None], rates)).mean(axis=1))


def abundances(random, series, rows):
    return (1.0 * random.poisson(random.lognormal(1, 0.6, (series, rows))),)


def whittle(p, y):
    """Whittle (1953): an ARMA(1, 1) process by its periodogram."""
    periodogram = jnp.abs(jnp.fft.rfft(y)[1:]) ** 2 / len(y)
    z = jnp.exp(-2j * jnp.pi * jnp.fft.rfftfreq(len(y))[1:])
    spectrum = p["sigma"] ** 2 * jnp.abs(1 + p["ma"] * z) ** 2 / jnp.abs(1 - p["ar"] * z) ** 2
    return -jnp.sum(jnp.log(spectrum) + periodogram / spectrum)


def arma_series(random, series, rows):
    return (scipy.signal.lfilter([1, 0.3], [1, -0.6], random.standard_normal((series, rows))),)


def cole_cole(p, omega, real, imaginary):
    """Cole and Cole (1941): the impedance of a resistor in series with a depressed arc."""
    z = p["series"] + p["arc"] / (1 + (1j * omega * p["tau"]) ** p["alpha"])
    return stats.norm.logpdf(real, z.real, p["noise"]) + stats.norm.logpdf(imaginary, z.imag, p["noise"])


def impedances(random, series, rows):
    omega = np.tile(np.geomspace(0.01, 100, rows), (series, 1))
    z = 1 + 3 / (1 + (1j * omega * random.uniform(0.5, 2, (series, 1))) ** 0.8)
    return omega, *random.normal([z.real, z.imag], 0.05)


def log_covariance(p, y):
    """Leonard and Hsu (1992): the matrix logarithm of the covariance is a free symmetric matrix."""
    values, vectors = jnp.linalg.eigh(p["entries"][np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])])
    return -0.5 * (((y @ vectors) ** 2 * jnp.exp(-values)).sum(axis=1) + values.sum())


def triples(random, series, rows):
    return (random.standard_normal((series, rows, 3)) @ np.array([[1, 0.5, 0.2], [0, 1.5, 0.4], [0, 0, 0.7]]),)


def illness_death(p, state):
    """Kalbfleisch and Lawless (1985): a chain in continuous time that is seen once a year."""
    up, down = p["up"], p["down"]
    rates = jnp.array([[-up[0], up[0], 0], [down[0], -down[0] - up[1], up[1]], [0, down[1], -down[1]]])
    state = state.astype(int)
    return jnp.log(jax.scipy.linalg.expm(rates))[state[:-1], state[1:]]


def grades(random, series, rows):
    moves = scipy.linalg.expm(np.array([[-0.3, 0.3, 0], [0.2, -0.5, 0.3], [0, 0.4, -0.4]])).cumsum(axis=1)
    states = np.zeros((rows, series), int)
    for row in range(1, rows):
        states[row] = (random.random((series, 1)) > moves[states[row - 1], :2]).sum(axis=1)
    return (np.ascontiguousarray(states.T, float),)


HALF, CORRELATION = jl.positive(0.5), jl.bounded(0.1, -1, 1)
CLIFFS = {
    "absorption": with_fixed_steps(
        absorption, {"absorption": ONE, "elimination": jl.positive(0.3), "noise": HALF}, blood_levels, 10, 512
    ),
    "logistic_growth": with_fixed_steps(
        logistic_growth, {"rate": ONE, "capacity": jl.positive(8.0), "first": HALF, "noise": HALF}, colonies, 20, 512
    ),
    "mixed_logit": with_twin(mixed_logit, {"intercept": 0.0, "mean": 0.5, "sd": ONE}, panel_choices, 100, 32),
    "poisson_lognormal": with_twin(poisson_lognormal, {"mu": 0.5, "sigma": HALF}, abundances, 200, 128),
    "whittle": with_twin(whittle, {"ar": CORRELATION, "ma": CORRELATION, "sigma": ONE}, arma_series, 256, 2048),
    "cole_cole": with_twin(
        cole_cole,
        {"series": ONE, "arc": jl.positive(2.0), "tau": ONE, "alpha": jl.bounded(0.7, 0, 1), "noise": HALF},
        impedances,
        50,
        1024,
    ),
    "log_covariance": with_twin(log_covariance, {"entries": np.array([0, 0.5, -0.5, 0, 0, 0])}, triples, 200, 1024),
    "illness_death": with_twin(
        illness_death, {"up": jl.positive(np.full(2, 0.5)), "down": jl.positive(np.full(2, 0.5))}, grades, 400, 1024
    ),
}
