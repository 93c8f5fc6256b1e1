"""Likelihoods from textbooks and papers, written as a user would write them, each with a simulator."""

import jax.numpy as jnp
import numpy as np
import scipy.special
import scipy.stats
from jax import lax
from jax.scipy import special, stats
from workloads import ONE, with_twin

import jaxlik as jl

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
LOG_WEIGHTS = np.log(WEIGHTS / WEIGHTS.sum())


def probability(value):
    return jl.bounded(value, 0, 1)


def hawkes(p, t):
    """Ozaki (1979): a self-exciting process, observed until its last event."""

    def step(excitation, gap):
        excitation = jnp.exp(-p["decay"] * gap) * (1 + excitation)
        return excitation, excitation

    excitation = jnp.concatenate([jnp.zeros(1), lax.scan(step, 0.0, jnp.diff(t))[1]])
    compensator = p["base"] * t[-1] + p["branching"] * jnp.sum(1 - jnp.exp(-p["decay"] * (t[-1] - t)))
    return jnp.sum(jnp.log(p["base"] + p["branching"] * p["decay"] * excitation)) - compensator


def hawkes_pairwise(p, t):
    lag = t[:, None] - t[None, :]
    excitation = jnp.where(lag > 0, jnp.exp(-p["decay"] * jnp.abs(lag)), 0).sum(axis=1)
    compensator = p["base"] * t[-1] + p["branching"] * jnp.sum(1 - jnp.exp(-p["decay"] * (t[-1] - t)))
    return jnp.sum(jnp.log(p["base"] + p["branching"] * p["decay"] * excitation)) - compensator


def clustered_events(random, series, rows, base=0.5, branching=0.6, decay=3.0):
    gaps, excess = np.empty((rows, series)), np.zeros(series)
    for gap in gaps:
        left = 1 - decay * random.exponential(size=series) / np.maximum(excess, 1e-300)
        offspring = np.where(left > 0, -np.log(np.maximum(left, 1e-300)) / decay, np.inf)
        gap[:] = np.minimum(random.exponential(1 / base, series), offspring)
        excess = excess * np.exp(-decay * gap) + branching * decay
    return (np.ascontiguousarray(gaps.cumsum(0).T),)


def gaussian_copula(p, u, v):
    a, b, rho = stats.norm.ppf(u), stats.norm.ppf(v), p["rho"]
    return -0.5 * jnp.log(1 - rho**2) - (rho**2 * (a**2 + b**2) - 2 * rho * a * b) / (2 * (1 - rho**2))


def normal_ranks(random, series, rows):
    rho, (a, b) = random.uniform(-0.7, 0.7, (series, 1)), random.standard_normal((2, series, rows))
    return scipy.special.ndtr(a), scipy.special.ndtr(rho * a + np.sqrt(1 - rho**2) * b)


def clayton(p, u, v):
    theta = p["theta"]
    return jnp.log1p(theta) - (1 + theta) * jnp.log(u * v) - (2 + 1 / theta) * jnp.log(u**-theta + v**-theta - 1)


def clayton_ranks(random, series, rows):
    theta = random.uniform(1, 4, (series, 1))
    frailty = random.gamma(1 / theta, size=(series, rows))
    return tuple((1 + random.exponential(size=(2, series, rows)) / frailty) ** (-1 / theta))


def jolly_seber(p, seen):
    """Cormack-Jolly-Seber, for animals marked on the first occasion, with survival varying by occasion."""
    survival, capture, occasions = p["survival"], p["capture"], seen.shape[1]

    def step(unseen, phi):
        unseen = 1 - phi + phi * (1 - capture) * unseen
        return unseen, unseen

    never_again = jnp.append(lax.scan(step, 1.0, survival, reverse=True)[1], 1.0)
    last = occasions - 1 - jnp.argmax(seen[:, ::-1], axis=1)
    alive = jnp.arange(1, occasions) <= last[:, None]
    steps = jnp.log(survival) + stats.bernoulli.logpmf(seen[:, 1:], capture)
    return jnp.sum(alive * steps, axis=1) + jnp.log(never_again[last])


def capture_histories(random, series, rows):
    alive = np.cumprod(random.random((series, rows, 4)) < 0.7, axis=2)
    return (np.concatenate([np.ones((series, rows, 1)), alive * (random.random(alive.shape) < 0.6)], axis=2),)


def n_mixture(p, counts):
    """Royle (2004): repeated counts of an unknown number of animals at each site."""
    animals = jnp.arange(80)
    detected = stats.binom.logpmf(counts[:, :, None], animals, p["detection"]).sum(axis=1)
    return special.logsumexp(stats.poisson.logpmf(animals, p["abundance"]) + detected, axis=1)


def repeated_counts(random, series, rows):
    return (random.binomial(random.poisson(6, (series, rows, 1)), 0.55, (series, rows, 3)).astype(float),)


def item_response(p, answers):
    """Bock and Lieberman's marginal likelihood for the two-parameter logistic model."""
    right = special.expit(p["slope"] * (NODES[:, None] - p["difficulty"]))
    given_ability = answers @ jnp.log(right).T + (1 - answers) @ jnp.log1p(-right).T
    return special.logsumexp(given_ability + LOG_WEIGHTS, axis=1)


def answer_sheets(random, series, rows):
    odds = 1.3 * (random.standard_normal((series, rows, 1)) - np.linspace(-1, 1, 5))
    return ((random.logistic(size=odds.shape) < odds).astype(float),)


def frontier(p, x, y):
    """Aigner, Lovell and Schmidt (1977): normal noise less a half-normal inefficiency."""
    sigma, error = jnp.hypot(p["noise"], p["waste"]), y - p["intercept"] - x @ p["beta"]
    return jnp.log(2) + stats.norm.logpdf(error, 0, sigma) + stats.norm.logcdf(-error * p["waste"] / p["noise"] / sigma)


def outputs(random, series, rows):
    x, (noise, waste) = random.standard_normal((series, rows, 2)), random.standard_normal((2, series, rows))
    return x, 1 + x @ [0.6, 0.3] + 0.4 * noise - abs(waste)


def peak(p, energy, counts):
    """Photon counts: a Gaussian line on a power-law continuum."""
    line = p["area"] * stats.norm.pdf(energy, p["centre"], p["width"])
    return stats.poisson.logpmf(counts, p["level"] * energy ** -p["index"] + line)


def spectra(random, series, rows):
    energy = np.tile(np.linspace(1, 10, rows), (series, 1))
    line = 40 * scipy.stats.norm.pdf(energy, random.uniform(6.2, 6.6, (series, 1)), 0.4)
    return energy, random.poisson(80 * energy**-1.2 + line).astype(float)


def kalman(p, y):
    """Two coupled states, each seen with noise."""
    transition = jnp.array([[p["a"], p["b"]], [0, p["a"]]])

    def step(state, observed):
        mean, cov = state
        error, spread = observed - mean, cov + p["noise"] * jnp.eye(2)
        gain = cov @ jnp.linalg.inv(spread)
        term = -0.5 * (jnp.linalg.slogdet(2 * jnp.pi * spread)[1] + error @ jnp.linalg.solve(spread, error))
        mean, cov = mean + gain @ error, cov - gain @ cov
        return (transition @ mean, transition @ cov @ transition.T + p["shock"] * jnp.eye(2)), term

    return lax.scan(step, (jnp.zeros(2), jnp.eye(2)), y)[1]


def noisy_states(random, series, rows):
    states = random.standard_normal((rows, series, 2))
    for row in range(1, rows):
        states[row] += states[row - 1] @ [[0.8, 0], [0.2, 0.8]]
    return (states.transpose(1, 0, 2) + random.standard_normal((series, rows, 2)),)


def multivariate_normal(p, y):
    return stats.multivariate_normal.logpdf(y, p["mean"], p["cov"])


def correlated(random, series, rows):
    return (random.multivariate_normal([0.5, 0, -0.5], 0.5 + np.diag([0.5, 1, 1.5]), (series, rows)),)


def cox(p, x, event):
    """The partial likelihood, with rows in order of time."""
    risk = x @ p["beta"]
    return event * (risk - jnp.log(jnp.cumsum(jnp.exp(risk)[::-1])[::-1]))


def cox_unsorted(p, x, time, event):
    order = jnp.argsort(-time)
    risk = x[order] @ p["beta"]
    return event[order] * (risk - lax.cumlogsumexp(risk))


def follow_up(random, series, rows):
    x = random.standard_normal((series, rows, 3))
    life, limit = random.exponential(np.exp(-x @ [0.5, -0.5, 0.2])), random.exponential(3, (series, rows))
    return x, np.minimum(life, limit), (life <= limit).astype(float)


def sorted_follow_up(random, series, rows):
    x, time, event = follow_up(random, series, rows)
    order = np.arange(series)[:, None], time.argsort(1)
    return x[order], event[order]


def von_mises(p, angle):
    return p["kappa"] * jnp.cos(angle - p["mu"]) - jnp.log(2 * jnp.pi * special.i0(p["kappa"]))


def directions(random, series, rows):
    return (random.vonmises(*random.uniform([-1, 1], [1, 8], (series, 1, 2)).transpose(2, 0, 1), (series, rows)),)


def rice(p, y):
    """The magnitude of a signal in complex noise."""
    variance = p["sigma"] ** 2
    bessel = jnp.log(special.i0e(y * p["signal"] / variance))
    return jnp.log(y / variance) - (y - p["signal"]) ** 2 / (2 * variance) + bessel


def magnitudes(random, series, rows):
    real, imaginary = random.standard_normal((2, series, rows))
    return (np.hypot(real + random.uniform(2, 5, (series, 1)), imaginary),)


def cox_ingersoll_ross(p, rate):
    """Monthly interest rates, with normal steps that have the exact mean and variance."""
    kept, spread = jnp.exp(-p["speed"] / 12), p["sigma"] ** 2 / p["speed"]
    mean = p["level"] + (rate[:-1] - p["level"]) * kept
    variance = spread * (rate[:-1] * (kept - kept**2) + p["level"] * (1 - kept) ** 2 / 2)
    return stats.norm.logpdf(rate[1:], mean, jnp.sqrt(variance))


def interest_rates(random, series, rows, speed=1.5, level=0.05, sigma=0.12):
    kept, rates = np.exp(-speed / 12), np.full((rows, series), level)
    unit = sigma**2 * (1 - kept) / (4 * speed)
    for row in range(1, rows):
        rates[row] = unit * random.noncentral_chisquare(4 * speed * level / sigma**2, rates[row - 1] * kept / unit)
    return (np.ascontiguousarray(rates.T),)


def random_intercept(p, x, y):
    """A logit with a normal intercept for each row, which is a cluster."""
    odds = (p["intercept"] + p["slope"] * x)[:, :, None] + p["sd"] * NODES
    given_intercept = (y[:, :, None] * odds - jnp.logaddexp(0, odds)).sum(axis=1)
    return special.logsumexp(given_intercept + LOG_WEIGHTS, axis=1)


def clusters(random, series, rows):
    x = random.standard_normal((series, rows, 5))
    odds = 0.3 + 0.8 * x + 1.5 * random.standard_normal((series, rows, 1))
    return x, (random.logistic(size=x.shape) < odds).astype(float)


def conditional_logit(p, x, choice):
    """McFadden (1974)."""
    utility = x @ p["beta"]
    return jnp.take_along_axis(utility, choice.astype(int)[:, None], axis=1)[:, 0] - special.logsumexp(utility, axis=1)


def choices(random, series, rows):
    x = random.standard_normal((series, rows, 4, 3))
    return x, (x @ [1, -0.5, 0.3] + random.gumbel(size=x.shape[:3])).argmax(2).astype(float)


PHASES = np.linspace(-20, 60, 161)
LIGHT_CURVE = np.exp(-PHASES / 25) * scipy.special.expit(PHASES / 3)


def template(p, day, flux):
    """A tabulated light curve, scaled and shifted in time."""
    return stats.norm.logpdf(flux, p["amplitude"] * jnp.interp(day - p["onset"], PHASES, LIGHT_CURVE), p["noise"])


def light_curves(random, series, rows):
    day = random.uniform(-15, 55, (series, rows))
    curve = 10 * np.interp(day - random.uniform(-3, 3, (series, 1)), PHASES, LIGHT_CURVE)
    return day, curve + 0.5 * random.standard_normal(day.shape)


def concentration(hours, absorption, elimination, volume):
    scale = 100 * absorption / (volume * (absorption - elimination))
    return scale * (jnp.exp(-elimination * hours) - jnp.exp(-absorption * hours))


def oral_dose(p, hours, y):
    """One compartment with first-order absorption and proportional errors."""
    mean = concentration(hours, p["absorption"], p["elimination"], p["volume"])
    return stats.norm.logpdf(y, mean, p["cv"] * mean)


def blood_samples(random, series, rows):
    hours = np.tile(np.geomspace(0.25, 24, rows), (series, 1))
    mean = concentration(hours, *random.lognormal(np.log([1.5, 0.15, 30]), 0.2, (series, 1, 3)).transpose(2, 0, 1))
    return hours, mean * random.normal(1, 0.1, hours.shape)


def changepoint(p, counts):
    """Poisson rates before and after an unknown time, which is summed out."""
    early, late = (stats.poisson.logpmf(counts, p[rate]) for rate in ("early", "late"))
    return special.logsumexp(jnp.cumsum(early) + late.sum() - jnp.cumsum(late)) - jnp.log(len(counts))


def disasters(random, series, rows):
    before = np.arange(rows) < random.integers(rows // 4, 3 * rows // 4, (series, 1))
    return (random.poisson(np.where(before, 3.0, 1.0)).astype(float),)


def bradley_terry(p, home, away, won):
    """A league of 24 teams, the first of which has strength 0."""
    strength = jnp.append(0.0, p["strength"])
    return stats.bernoulli.logpmf(won, special.expit(p["home"] + strength[home] - strength[away]))


def seasons(random, series, rows):
    home, away = (np.tile(np.resize(teams, rows), (series, 1)) for teams in np.nonzero(1 - np.eye(24)))
    return home, away, (random.logistic(size=home.shape) < 0.3 + (home - away) / 20).astype(float)


HAWKES = {"base": ONE, "branching": jl.positive(0.5), "decay": ONE}
TEXTBOOK = {
    "hawkes": with_twin(hawkes, HAWKES, clustered_events, 300, 1024),
    "hawkes_pairwise": with_twin(hawkes_pairwise, HAWKES, clustered_events, 100, 128),
    "gaussian_copula": with_twin(gaussian_copula, {"rho": jl.bounded(0.0, -1, 1)}, normal_ranks, 250, 8192),
    "clayton": with_twin(clayton, {"theta": ONE}, clayton_ranks, 250, 4096),
    "jolly_seber": with_twin(
        jolly_seber, {"survival": probability([0.5] * 4), "capture": probability(0.5)}, capture_histories, 300, 2048
    ),
    "n_mixture": with_twin(
        n_mixture, {"abundance": jl.positive(5.0), "detection": probability(0.5)}, repeated_counts, 50, 256
    ),
    "item_response": with_twin(
        item_response, {"slope": np.ones(5), "difficulty": np.zeros(5)}, answer_sheets, 500, 128
    ),
    "frontier": with_twin(
        frontier, {"intercept": 0.0, "beta": np.zeros(2), "noise": ONE, "waste": ONE}, outputs, 300, 512
    ),
    "peak": with_twin(
        peak,
        {"area": jl.positive(20.0), "centre": 6.4, "width": jl.positive(0.5), "level": jl.positive(50.0), "index": 1.0},
        spectra,
        200,
        1024,
    ),
    "kalman": with_twin(kalman, {"a": 0.5, "b": 0.0, "shock": ONE, "noise": ONE}, noisy_states, 200, 128),
    "multivariate_normal": with_twin(
        multivariate_normal, {"mean": np.zeros(3), "cov": jl.covariance(np.eye(3))}, correlated, 200, 1024
    ),
    "cox": with_twin(cox, {"beta": np.zeros(3)}, sorted_follow_up, 200, 4096),
    "cox_unsorted": with_twin(cox_unsorted, {"beta": np.zeros(3)}, follow_up, 200, 1024),
    "von_mises": with_twin(von_mises, {"mu": 0.0, "kappa": ONE}, directions, 200, 4096),
    "rice": with_twin(rice, {"signal": jl.positive(2.0), "sigma": ONE}, magnitudes, 200, 2048),
    "cox_ingersoll_ross": with_twin(
        cox_ingersoll_ross,
        {"speed": ONE, "level": jl.positive(0.04), "sigma": jl.positive(0.1)},
        interest_rates,
        360,
        2048,
    ),
    "random_intercept": with_twin(random_intercept, {"intercept": 0.0, "slope": 0.0, "sd": ONE}, clusters, 100, 256),
    "conditional_logit": with_twin(conditional_logit, {"beta": np.zeros(3)}, choices, 200, 2048),
    "template": with_twin(
        template, {"amplitude": jl.positive(5.0), "onset": 0.0, "noise": ONE}, light_curves, 60, 1024
    ),
    "oral_dose": with_twin(
        oral_dose,
        {"absorption": ONE, "elimination": jl.positive(0.1), "volume": jl.positive(20.0), "cv": jl.positive(0.3)},
        blood_samples,
        16,
        8192,
    ),
    "bradley_terry": with_twin(bradley_terry, {"home": 0.0, "strength": np.zeros(23)}, seasons, 552, 512),
    "changepoint": with_twin(changepoint, {"early": jl.positive(2.0), "late": jl.positive(1.5)}, disasters, 110, 4096),
}
