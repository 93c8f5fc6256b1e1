"""The kernel's values, gradients and Hessians, against JAX's own on the user's untouched function."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import draws, unwarned
from jax import lax
from jax.scipy import special, stats

import jaxlik as jl

POINT = np.array([0.4, 0.7, 1.3])
RANKS = jl.Model(
    lambda p, y: jnp.argsort(y) * jnp.sqrt(1.0 * jnp.arange(len(y))) - p["mu"] ** 2, {"mu": 0.0}, missing="keep"
)


def assert_kernel_matches_jax(function, lengths=(70, 17, 23, 18, 19), rtol=1e-9):
    """`function(p, x, y)`, where p has three elements, x is positive and y is real."""
    xs = [np.exp(0.5 * draws(n, seed=n)) for n in lengths]
    ys = [draws(n, seed=n + 1000) for n in lengths]
    model = jl.Model(lambda p, x, y: function(p["p"], x, y), {"p": POINT})
    with unwarned():
        found = model.fit_many(xs, ys, max_iterations=0, backend="kernel").view.maxima

    def total(p, x, y):
        return jnp.sum(function(p, x, y))

    jet = jax.jit(lambda *a: (total(*a), jax.jacfwd(total)(*a), jax.jacfwd(jax.jacfwd(total))(*a)))
    for series in range(2):
        for ours, theirs in zip(found.jet, jet(POINT, xs[series], ys[series]), strict=True):
            assert np.isfinite(theirs).all()
            np.testing.assert_allclose(ours[series], theirs, rtol=rtol, atol=rtol * np.abs(theirs).max() + 1e-12)


def smoothed(p, y):
    return lax.scan(lambda level, v: (level + p[0] * (v - level), level), p[1], y)


def seasonal(p, x, y):
    def step(state, row):
        season, t = state
        error = row - season[t % 3]
        return (season.at[t % 3].add(p[0] * error), t + 1), error

    return lax.scan(step, (p, 0), y)[1] ** 2


def kalman(p, x, y):
    move = jnp.array([[p[0], 1.0], [0.0, p[1]]])

    def step(state, v):
        mean, cov = state
        error, variance = v - mean[0], cov[0, 0] + p[2]
        gain = cov[:, 0] / variance
        cov = move @ (cov - variance * jnp.outer(gain, gain)) @ move.T + jnp.eye(2)
        return (move @ (mean + gain * error), cov), jnp.log(variance) + error**2 / variance

    return lax.scan(step, (jnp.zeros(2), jnp.eye(2)), y)[1]


def hidden_markov(p, x, y):
    moves = jax.nn.softmax(jnp.array([[p[0], 0], [0, p[1]]]))

    def step(belief, densities):
        joint = belief @ moves * densities
        return joint / joint.sum(), jnp.log(joint.sum())

    return lax.scan(step, jnp.full(2, 0.5), stats.norm.pdf(y[:, None], p[1:]))[1]


def bivariate(p, x, y):
    cov = jnp.array([[p[2], p[0]], [p[0], 1 + p[1]]])
    return stats.multivariate_normal.logpdf(jnp.stack([x, y], axis=1), p[:2], cov)


def newton_root(p, x, y):
    return y * lax.while_loop(lambda r: abs(r * r - p.sum()) > 1e-14, lambda r: (r + p.sum() / r) / 2, p[2] + 5)


@jax.custom_jvp
def cubed(v):
    return lax.stop_gradient(v) ** 3


cubed.defjvp(lambda primals, tangents: (cubed(*primals), 3 * primals[0] ** 2 * tangents[0]))


def helper_with_len(y):
    return jnp.arange(len(y)) / len(y)


PROGRAMS = {
    "matrix product": lambda p, x, y: jnp.tanh(jnp.column_stack([jnp.ones(len(y)), x, y]) @ p),
    "sum of squares": lambda p, x, y: (y - p[0] * x) @ (y - p[1] * x) / p[2],
    "mixture": lambda p, x, y: special.logsumexp(stats.norm.logpdf(y[:, None], p) + jax.nn.log_softmax(p), axis=1),
    "lags": lambda p, x, y: (y[2:] - p[0] * y[1:-1] - p[1] * y[:-2]) ** 2 * p[2],
    "long lag": lambda p, x, y: jnp.cos(y[12:] - p[0] * y[:-12]),
    "difference": lambda p, x, y: jnp.diff(jnp.sin(y * p[0]), n=2) ** 2,
    "ends": lambda p, x, y: jnp.sin(y[-1] * p[0] + y[0] * p[1] + x[-3:] @ p + y),
    "reversed": lambda p, x, y: jnp.sin(y[::-1] * p[0] + jnp.roll(x, 2) * p[1]),
    "strided": lambda p, x, y: jnp.sin(y[::2] * p[0]),
    "first half": lambda p, x, y: jnp.sin(y[: len(y) // 2] * p[0]),
    "padded": lambda p, x, y: jnp.sin(jnp.pad(y * p[0], (2, 1), constant_values=p[1])),
    "edited": lambda p, x, y: jnp.sin((y * p[0]).at[0].set(p[1]).at[2:].add(x[:-2] * p[2])),
    "moments": lambda p, x, y: (y - jnp.mean(y * p[0])) ** 2 / jnp.var(x ** p[1], ddof=1) + jnp.std(y),
    "extremes": lambda p, x, y: jnp.sin(y * jnp.max(x * p[0]) + jnp.min(y + x * p[1]) * jnp.any(y > 0)),
    "sum over rows of exp": lambda p, x, y: special.logsumexp(y * p[0] + x * p[1]),
    "running sum": lambda p, x, y: jnp.sin(jnp.cumsum(y * p[0]) * p[1] + jnp.cumsum(x)),
    "length": lambda p, x, y: jnp.sin(helper_with_len(y) * p[0] + y) * len(y),
    "length in Python": lambda p, x, y: jnp.sin(np.arange(len(y)) * p[0] + y) * math.log(len(y)),
    "test on length": lambda p, x, y: jnp.sin(y * (p[0] if len(y) % 2 == 0 else p[1])),
    "truth of length": lambda p, x, y: jnp.sin(y * (p[0] if y.shape[0] % 2 else p[1])),
    "threshold on length": lambda p, x, y: jnp.sin(y * (p[0] if len(y) > 20 else p[1])),
    "scan": lambda p, x, y: (y - smoothed(p, y)[1]) ** 2,
    "scan with burn-in": lambda p, x, y: (y - smoothed(p, y)[1])[3:] ** 2,
    "scan at two lags": lambda p, x, y: jnp.diff(smoothed(p, y)[1]) ** 2,
    "scan after a first value": lambda p, x, y: jnp.sin(y + jnp.append(p[2], smoothed(p, y[:-1])[1])),
    "scan's last values": lambda p, x, y: jnp.sin(y * smoothed(p, y)[0] + smoothed(p, x)[1][-2]),
    "scan of a scan": lambda p, x, y: smoothed(p[::-1] / 2, smoothed(p, y)[1])[1] ** 2,
    "scan over row numbers": lambda p, x, y: lax.fori_loop(1, len(y), lambda t, s: p[0] * s + y[t] * x[t - 1], p[1]),
    "short scan": lambda p, x, y: y * lax.scan(lambda s, v: (jnp.sin(s * v), s), 1.0, p, reverse=True)[1].sum(),
    "seasonal state": seasonal,
    "kalman filter": kalman,
    "hidden markov": hidden_markov,
    "bivariate normal": bivariate,
    "while loop": newton_root,
    "branch": lambda p, x, y: lax.cond(y.mean() > 0, lambda: jnp.sin(y * p[0]), lambda: jnp.cos(x * p[1])),
    "mapped": lambda p, x, y: jax.vmap(lambda a, b: jnp.sin(jnp.array([a, b, 1]) @ p))(x, y),
    "lookup": lambda p, x, y: jnp.sin(p[(y > 0).astype(int) + (x > 1)] * y),
    "lookup by row": lambda p, x, y: jnp.take_along_axis(jnp.sin(y[:, None] * p), (x > 1).astype(int)[:, None], 1)[
        :, 0
    ],
    "long table": lambda p, x, y: jnp.sin(
        p[0] * jnp.linspace(0, 1, 100)[(x * 9).astype(int)] + jnp.asarray(draws(200))[(x * 20).astype(int)]
    ),
    "quadrature": lambda p, x, y: jnp.log(jnp.exp(-((y[:, None] - p[0] * np.linspace(-2, 2, 15)) ** 2)).mean(axis=1)),
    "custom rule": lambda p, x, y: cubed(y * p[0] + p[1]) + cubed(p).sum(),
    "activations": lambda p, x, y: jax.nn.softplus(y * p[0]) * jax.nn.log_sigmoid(x * p[1]) + jax.nn.relu(y * p[2]),
    "rounding": lambda p, x, y: p[0] ** 2 * (jnp.round(3 * y) + y // 0.3 + y % 0.7 + jnp.ceil(y) + jnp.sign(y)),
    "powers": lambda p, x, y: (
        (x / p[0]) ** p[1] + (p[2] / x) ** p[0] + (x * p[1]) ** 1.5 + (y - p[0]) ** 2.0 + 2 ** (y * p[0])
    ),
    "logarithms": lambda p, x, y: (
        jnp.log(x * p[0]) * jnp.log(p[1] / x) + jnp.log(-x / -p[2]) ** 2 + jnp.log10(x + p[0])
    ),
    "normal tails": lambda p, x, y: stats.norm.logcdf(y * 3, p[0], p[1]) + stats.norm.sf(y, p[0], p[2]),
    "normal quantile": lambda p, x, y: stats.norm.ppf(jax.nn.sigmoid(y * p[0])) ** 2,
    **{
        name: lambda p, x, y, name=name: getattr(stats, name).logpdf(y, p[0], p[2])
        for name in ("cauchy", "laplace", "logistic")
    },
    "t": lambda p, x, y: stats.t.logpdf(y, p[2], p[0], p[1]),
    "gamma": lambda p, x, y: stats.gamma.logpdf(x, p[2], scale=p[1]) + stats.chi2.logpdf(x, p[0]),
    "beta": lambda p, x, y: stats.beta.logpdf(x / (1 + x), p[0], p[2]),
    "truncated normal": lambda p, x, y: stats.truncnorm.logpdf(x, -p[0] / p[1], 50.0, p[0], p[1]),
    "counts": lambda p, x, y: stats.poisson.logpmf(jnp.floor(x), p[0]) + stats.nbinom.logpmf(jnp.floor(x), p[2], p[1]),
    "binomial": lambda p, x, y: stats.binom.logpmf(jnp.floor(x), 9, p[0]) + stats.bernoulli.logpmf(1.0 * (y > 0), p[1]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    per_length = "length" in name and name != "length"  # these compile once for each length
    assert_kernel_matches_jax(PROGRAMS[name], (70, 17) if per_length else (70, 17, 23, 18, 19))


def pivoted(p, x, y):
    """Which row leads depends on the data."""
    matrix = jnp.array([[0.0, 1, 2], [1, 0, 1], [2, 1, 0]]) + jnp.outer(p, p * y[:3])
    solved = jnp.linalg.solve(matrix, jnp.stack([x, y, x * y]))
    return jnp.sin(solved.sum(0) + jnp.linalg.inv(matrix[:2, :2])[0, 1]) * jnp.linalg.slogdet(matrix)[1]


def all_pairs(p, x, y):
    near = jnp.exp(-p[0] * (x[:, None] - y) ** 2)
    return jnp.log(near.sum(0) + near.T @ x ** p[1]) * jnp.sin(jnp.tril(near).sum(1) + (near * p[2]).max())


def long_quadrature(p, x, y):
    grid = np.linspace(-3, 3, 300)
    density = jnp.exp(p[0] * grid - grid**4 * p[1])
    return jnp.log(jnp.exp(-p[2] * (y[:, None] - grid) ** 2) @ density / density.sum())


def backwards(p, x, y):
    scanned = lax.scan(lambda s, v: (jnp.tanh(s * p[0] + v), s), p[1], y, reverse=True)[1]
    tails = jnp.cumsum((x ** p[2])[::-1])[::-1] + lax.cumlogsumexp(y * p[0], reverse=True)
    return jnp.sin(scanned + tails * x)


def sorted_rows(p, x, y):
    ties, within = jnp.argsort(jnp.round(y)), jnp.sort(jnp.column_stack([x, y, *(y * p[:, None])]), axis=1)
    return jnp.sin(x[ties] * p[0] + jnp.sort(x * p[1] + y) + within @ np.arange(5.0) + jnp.median(y))


def grouped(p, x, y):
    group = jnp.argmax(y[:, None] * np.array([-1, 0, 1]) + np.array([0, 0.4, 0]), axis=1)
    totals, largest = jax.ops.segment_sum(x ** p[0], group, 3), jnp.zeros(3).at[group].max(x * p[1])
    return jnp.log(totals + largest)[group] * p[2] + x[jnp.argmin(y)] * p[0] ** 2


def out_of_order(p, x, y):
    """Breslow's risk sets with ties, an integral on a grid, and sums over many groups."""

    def add(total, v):
        return total + v, total + v

    times, grid = jnp.sort(jnp.round(3 * x)), np.linspace(-3, 3, 101)
    at_risk = lax.scan(add, 0.0, jnp.exp(p[0] * y), reverse=True)[1][jnp.searchsorted(times, times)]
    integral = jnp.interp(y * p[1], grid, lax.scan(add, 0.0, jnp.exp(p[2] * grid - grid**2))[1])
    totals = jax.ops.segment_sum(jnp.sin(x[:, None] * p), (y * 30).astype(int) + 40, 90)
    return jnp.sum(jnp.log(at_risk) * integral) + jnp.sum(jnp.cos(totals @ p))


def loops_in_rows(p, x, y):
    def root(v):
        return lax.while_loop(lambda r: abs(r * r - v * p[0]) > 1e-14, lambda r: (r + v * p[0] / r) / 2, v + p[0] + 5)

    def advance(state, _):
        time, position = state
        return (time + 0.01 * p[1], position + 0.01 * jnp.cos(position * time)), state

    (end, _), (times, path) = lax.scan(advance, (0.0, y), length=70)
    means = lax.scan(lambda s, v: (s, jnp.sin(v * y * p[2]).mean()), 0.0, x)[1]
    return jnp.sum(jax.vmap(root)(x) * path.mean(0) + means) + end * times.sum()


def rearranged(p, x, y):
    lagged = jnp.convolve(y, p, "same") + jnp.tile(p[:2], 35) + jnp.repeat(p[1:], 35)
    return jnp.sin(lagged.reshape(-1, 5).sum(1)).sum() + jnp.sin((x[:, None] * p).ravel()[1:]).sum()


def tabulated(p, x, y):
    grids = np.linspace(-2, 2, 20), np.linspace(-2, 2, 90)
    curves = sum(jnp.interp(y - p[0], grid, np.sin(grid)) for grid in grids)
    return curves**2 * jnp.interp(x, np.arange(3.0), p) + special.i0(x * p[1]) + special.erfinv(jnp.tanh(y * p[2]))


def running_total(p, x, y):
    def step(state, v):
        variance, total = state
        return (p[0] + p[1] * variance + v**2 / 9, total - jnp.log(variance) - v**2 / variance), None

    return lax.scan(step, (p[2], p[0] ** 2), y)[0][1]


@pytest.mark.parametrize(
    "function",
    [
        pivoted,
        all_pairs,
        long_quadrature,
        backwards,
        sorted_rows,
        grouped,
        loops_in_rows,
        tabulated,
        running_total,
    ],
)
def test_composite_program(function):
    assert_kernel_matches_jax(function, (70, 70, 23, 18, 19))


def test_long_quadrature_beside_a_linear_predictor():
    def loglik(p, x, y):
        grid = np.linspace(-6, 6, 200)
        density = stats.norm.pdf((y - x @ p["beta"])[:, None], grid, 0.5) * stats.norm.pdf(grid, 0, p["sd"])
        return jnp.log(jnp.trapezoid(density, grid))

    x, y = draws(50, 2), draws(50, seed=1)
    fit = jl.Model(loglik, {"beta": np.zeros(2), "sd": jl.positive(1.0)}).fit(x, y, backend="host")
    beta, (squares,), *_ = np.linalg.lstsq(x, y)
    assert fit.backend == "host" and fit.params["beta"] == pytest.approx(beta)
    assert fit.params["sd"] ** 2 + 0.25 == pytest.approx(squares / 50)


@pytest.mark.parametrize("function", [rearranged, out_of_order])
def test_composite_program_of_one_length(function):
    assert_kernel_matches_jax(function, (70, 70))


@pytest.mark.parametrize("rows", [1, 2, 3, 64, 1000])
def test_sorting_is_stable_in_lanes_of_unequal_length(rows):
    keys = [np.round(3 * draws(n, seed=n)) * np.where(draws(n) > 1.5, np.nan, 1) for n in (rows, 7, 2 * rows, 30)]
    expected = [np.argsort(key, kind="stable") @ np.sqrt(np.arange(len(key))) for key in keys]
    with unwarned():
        assert RANKS.fit_many(keys, max_iterations=0, backend="kernel").loglik == pytest.approx(expected, rel=1e-13)


UNARY = [
    jnp.sin,
    jnp.cos,
    jnp.tanh,
    jnp.arctan,
    jnp.arcsinh,
    jnp.negative,
    special.erf,
    jax.nn.sigmoid,
    lambda v: jnp.exp(-(v**2)),
    lambda v: jnp.log1p(v**2),
    lambda v: jnp.sqrt(1 + v**2),
    lambda v: special.gammaln(1 + jnp.abs(v + 0.1)),
    lambda v: v - jnp.mean(v),
    lambda v: v / (1 + jnp.var(v)),
    lambda v: v * v[-1],
    lambda v: jnp.concatenate([v[:1], v[:-1]]),
    lambda v: jnp.cumsum(v) / len(v),
    lambda v: lax.scan(lambda s, u: (jnp.tanh(s + u), s), v[0], v)[1],
]
BINARY = [
    jnp.add,
    jnp.subtract,
    jnp.multiply,
    jnp.logaddexp,
    lambda a, b: a / (1 + b**2),
    lambda a, b: jnp.maximum(a, b + 0.123),
    lambda a, b: jnp.where(a > 0.123, a, b),
    lambda a, b: (1.5 + jnp.sin(a)) ** jnp.cos(b),
]


def random_function(random, depth):
    if depth == 0:
        i, j, use_x = *random.integers(3, size=2), random.random() < 0.5
        return lambda p, x, y: (x if use_x else y) * p[i] - p[j]
    if random.random() < 0.55:
        unary, inner = UNARY[random.integers(len(UNARY))], random_function(random, depth - 1)
        return lambda *arguments: unary(inner(*arguments))
    binary, left, right = (BINARY[random.integers(len(BINARY))], *(random_function(random, depth - 1) for _ in "ab"))
    return lambda *arguments: binary(left(*arguments), right(*arguments))


@pytest.mark.parametrize("seed", range(30))
def test_random_function(seed):
    assert_kernel_matches_jax(random_function(np.random.default_rng(seed), 4))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda y: jnp.fft.fft2(y.reshape(8, 10)).real.ravel(), "complex"),
        (lambda y: lax.scan(lambda s, v: (s.mean() + v * y, s[0]), y, y)[1], "rows read each other"),
        (lambda y: jnp.cumsum(y)[::-1] + jnp.cumsum(y), "out of order"),
    ],
)
def test_other_programs_go_to_xla_and_say_why(function, reason):
    model, y = jl.Model(lambda p, y: -((function(y) - p["mu"]) ** 2), {"mu": 0.0}), draws(80)
    fit = model.fit(y)
    assert fit.backend == "xla" and reason in fit.backend_reason and reason in fit.summary()
    assert fit.params["mu"] == pytest.approx(function(jnp.asarray(y)).mean())
    with pytest.raises(jl.ModelError, match=reason):
        model.fit(y, backend="kernel")


def test_wild_indices_and_divisors_stay_in_bounds():
    def loglik(p, index, y):
        wild = (
            y.at[index.astype(int)].get(mode="clip") + lax.div(jnp.full(len(y), -(2**63)), index.astype(int)) * 1e-300
        )
        return -((wild - p["mu"]) ** 2)

    index, y = np.array([0, -1, 1e300, -1e300, np.inf, 1e9, 2]), np.full(7, 3.0)
    assert jl.Model(loglik, {"mu": 0.0}).fit(index, y, backend="kernel").params["mu"] == pytest.approx(3)


def test_a_quotient_that_is_rounded_is_exact():
    """49 * (1 / 49) is below 1."""
    model = jl.Model(lambda p, y, period: -((jnp.floor(y * p["one"] / period) - p["mu"]) ** 2), {"mu": 0, "one": 1})
    assert model.fit([49.0, 98.0], 49.0, fixed={"one": 1}, backend="kernel").params["mu"] == pytest.approx(1.5)
