"""Differential equations, random draws, complex numbers and matrix functions, against independent results."""

import functools

import diffrax
import equinox
import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from helpers import draws, unwarned
from jax import lax
from jax.experimental.ode import odeint
from jax.scipy import stats
from jax.scipy.linalg import expm

import jaxlik as jl
from jaxlik._trace import size
from jaxlik._trace.snapshot import frozen

KEY, POINT = jax.random.key(3), np.array([0.4, 0.7, 1.3])
RATES = {"rise": jl.positive(1.0), "fall": jl.positive(0.3), "noise": jl.positive(0.5)}


def by_differences(function, y, step=2e-3):
    """The value, gradient and Hessian at `POINT`, from differences of order 6 along the axes and their sums."""
    directions = np.eye(3)[:, None] + np.eye(3)
    points = POINT + step * np.arange(-3, 4)[:, None, None, None] * directions
    values = jax.jit(jax.vmap(lambda p: jnp.sum(function(p, jnp.asarray(y)))))(points.reshape(-1, 3))
    values = np.reshape(values, (7, 3, 3))
    slopes = np.tensordot([-1, 9, -45, 0, 45, -9, 1], values, 1) / (60 * step)
    bends = np.tensordot([2, -27, 270, -490, 270, -27, 2], values, 1) / (180 * step**2)
    return values[3, 0, 0], slopes.diagonal() / 2, (bends - (bends.diagonal()[:, None] + bends.diagonal()) / 4) / 2


def assert_jets_match(function, reference=None, lengths=(9,), backend="kernel", rtol=1e-7):
    """Compare the value, gradient and Hessian of `function(p, y)` with differences of plain JAX's values."""
    series = [draws(n, seed=seed) for seed, n in enumerate(lengths)]
    with unwarned():
        model = jl.Model(lambda p, y: function(p["p"], y), {"p": POINT})
        found = model.fit_many(series, max_iterations=0, backend=backend).view.maxima.jet
    for member, y in enumerate(series):
        for ours, theirs in zip(found, by_differences(reference or function, y), strict=True):
            assert np.isfinite(theirs).all()
            np.testing.assert_allclose(ours[member], theirs, rtol=0, atol=rtol * np.abs(theirs).max())


def change(amounts, p):
    return jnp.array([-p["rise"] * amounts[0], p["rise"] * amounts[0] - p["fall"] * amounts[1]])


def closed_form(p, t):
    return 10 * p["rise"] / (p["rise"] - p["fall"]) * (jnp.exp(-p["fall"] * t) - jnp.exp(-p["rise"] * t))


def by_odeint(p, t):
    return odeint(lambda amounts, _: change(amounts, p), jnp.array([10.0, 0]), jnp.append(0.0, t))[1:, 1]


def by_diffrax(p, t, **options):
    term, start, times = diffrax.ODETerm(lambda _, a, p: change(a, p)), jnp.array([10.0, 0]), diffrax.SaveAt(ts=t)
    return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0.0, t[-1], 0.05, start, p, saveat=times, **options).ys[:, 1]


def absorption(curve):
    return jl.Model(lambda p, t, y: stats.norm.logpdf(y, curve(p, t), p["noise"]), RATES)


def blood_levels(*lengths):
    times = [np.geomspace(0.25, 12, n) for n in lengths]
    exact = [np.asarray(closed_form({"rise": 1.5, "fall": 0.2}, t)) for t in times]
    return times, [level + 0.2 * draws(len(level), seed=seed) for seed, level in enumerate(exact)]


EXACT = absorption(closed_form)


@pytest.mark.parametrize(
    ("curve", "backend", "lengths"),
    [(by_odeint, "kernel", (10, 7, 80)), (by_odeint, "xla", (10, 10)), (by_diffrax, "kernel", (10, 10))],
)
def test_differential_equations_fit_as_their_closed_form_does(curve, backend, lengths):
    (times, levels), model = blood_levels(*lengths), absorption(curve)
    ours, exact = model.fit_many(times, levels, backend=backend), EXACT.fit_many(times, levels)
    alone = model.fit(times[0], levels[0], backend=backend)
    for name in RATES:
        np.testing.assert_allclose(ours.params[name], exact.params[name], rtol=1e-6)
        np.testing.assert_allclose(ours.se[name], exact.se[name], rtol=1e-6)
        assert alone.se[name] == pytest.approx(exact.se[name][0], rel=1e-6)


def test_a_checkpoint_of_a_differential_equation_with_a_rule_of_its_own(tmp_path):
    @jax.custom_jvp
    def flow(rate, amount):
        return rate * amount

    flow.defjvps(lambda change, _, rate, amount: change * amount, lambda change, _, rate, amount: rate * change)

    def curve(p, t):
        def slope(a, _):
            return jnp.array([-flow(p["rise"], a[0]), p["rise"] * a[0] - p["fall"] * a[1]])

        return odeint(slope, jnp.array([10.0, 0]), jnp.append(0.0, t))[1:, 1]

    data = blood_levels(10, 10)
    for _ in range(2):
        fits = absorption(curve).fit_many(*data, checkpoint=tmp_path)
        np.testing.assert_allclose(fits.loglik, EXACT.fit_many(*data).loglik, atol=1e-5)


def test_odeint_follows_parameters_in_its_start_and_times():
    def solved(p, y):
        times = p[2] * jnp.arange(len(y)) + p[0]
        return y * odeint(lambda level, t: -p[0] * t * level, p[1], times, rtol=1e-12, atol=1e-12)

    def exact(p, y):
        return y * p[1] * jnp.exp(-p[0] * ((p[2] * jnp.arange(len(y)) + p[0]) ** 2 - p[0] ** 2) / 2)

    assert_jets_match(solved, exact, rtol=1e-6)


def test_odeint_for_each_row_and_at_fixed_times():
    def solved(p, y):
        def last(start, times):
            return odeint(lambda level, _: -p[0] * level**2, start, times, rtol=1e-12, atol=1e-12)[-1]

        return jax.vmap(last, (0, None))(p[1] * jnp.exp(y), np.array([0, 1.0, 2])) * p[2]

    assert_jets_match(solved, lambda p, y: p[2] / (1 / (p[1] * jnp.exp(y)) + 2 * p[0]), lengths=(5, 70))


def test_a_solver_that_runs_out_of_steps_gives_no_number():
    (times, levels) = blood_levels(10)
    for curve, rise in ((by_odeint, 1e9), (lambda p, t: by_diffrax(p, t, max_steps=100), 1.0)):
        assert np.isnan(absorption(curve).loglik({"rise": rise, "fall": 0.3, "noise": 1}, times[0], levels[0]))


def test_a_copied_solver_still_takes_its_tolerance_from_the_controller():
    solver = diffrax.Kvaerno5()
    copied = frozen(lambda: solver)()
    assert copied is not solver and copied.root_finder.rtol is solver.root_finder.rtol


def test_a_users_own_rules_are_honoured():
    steeper = equinox.filter_custom_vjp(lambda v: v)
    steeper.def_fwd(lambda _, v: (v, None))
    steeper.def_bwd(lambda _, slope, *__: 2 * slope)
    with unwarned():
        fit = jl.Model(lambda p, y: y * steeper(p["a"]), {"a": 1.0}).fit_many([np.ones(3)], max_iterations=0)
    assert fit.view.maxima.jet.gradient[0] == pytest.approx([6])


def test_a_long_python_loop_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setattr(size, "MOST_STEPS", 1000)

    def loglik(p, y):
        level = p["mu"]
        for _ in range(10**7):
            level = lax.neg(level)
        return -((y - level) ** 2)

    with pytest.raises(jl.ModelError, match=r"more than 1,000 operations.*lax\.scan"):
        jl.Model(loglik, {"mu": 0.0}).fit(draws(5))


def with_carried_key(p, y):
    def step(state, observed):
        key, particles, turn = state
        key, own = jax.random.split(key)
        particles = p[0] * particles + p[1] * jax.random.normal(own, (4,)) + 0.1 * turn
        return (key, particles, turn + 1), jnp.log(stats.norm.pdf(observed, particles, p[2]).mean())

    return lax.scan(step, (KEY, jnp.zeros(4), 0), y)[1]


def with_a_key_for_each_row(p, y):
    def step(level, row):
        return p[0] * level + p[1] * jax.random.uniform(row[0]), -((row[1] - level) ** 2) * p[2]

    return lax.scan(step, 0.0, (jax.random.split(KEY, len(y)), y), reverse=True)[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda p, y: jnp.log(stats.norm.pdf(y[:, None], p[0] + p[1] * jax.random.normal(KEY, (70,)), p[2]).mean(1)),
        lambda p, y: jnp.exp(p[0] * jax.random.normal(jax.random.PRNGKey(1), (len(y), 3)) @ p) * y,
        with_carried_key,
        with_a_key_for_each_row,
    ],
)
def test_fixed_draws(function):
    assert_jets_match(function, lengths=(5, 70))


def test_draws_inside_a_traced_fit():
    model = jl.Model(lambda p, y: -((y - p["mu"] - jax.random.normal(KEY, (len(y),))) ** 2), {"mu": 0.0})
    y = draws(6)
    assert jax.jit(model.solve)(y).params["mu"] == pytest.approx(np.mean(y - jax.random.normal(KEY, (6,))))


def every_function(p, y):
    z = (p[0] + 1j * p[1]) * y + (0.3j - p[2]) * y[::-1]
    names = "exp expm1 log log1p sqrt sin cos tan sinh cosh tanh conj square reciprocal"
    results = [getattr(jnp, name)(z) for name in names.split()] + [z**3, z**-2, z ** p[0], p[1] ** z, z**z, p[2] / z]
    return sum((i + 1) * w.real + w.imag for i, w in enumerate(results)) + jnp.angle(z) * abs(z) + abs(z @ z) ** 2


def rotating(p, y):
    def step(state, observed):
        return state * p[0] * jnp.exp(1j * p[1]) + jnp.where(observed > 0, observed, 1j * p[2]), state

    return abs(lax.scan(step, 1j, y)[1] + 5) * y


def transforms(p, y):
    grid, lags = jnp.exp(-p[0] * jnp.arange(6) + 1j * p[1]), p[2] ** jnp.arange(7)
    short = jnp.fft.ifft(jnp.fft.fft(grid) ** 2).imag @ jnp.fft.irfft(jnp.fft.rfft(lags) * grid[:4])
    return short + jnp.sum(abs(jnp.fft.rfft(y) - p[0]) ** 2 * jnp.cos(p[1] * jnp.fft.rfftfreq(len(y))))


@pytest.mark.parametrize(
    ("function", "backend", "lengths"),
    [
        (every_function, "kernel", (9,)),
        (rotating, "kernel", (9, 70)),
        (rotating, "xla", (9,)),
        (transforms, "kernel", (9, 150)),
        (transforms, "xla", (150,)),
    ],
)
def test_complex_numbers(function, backend, lengths):
    assert_jets_match(function, lengths=lengths, backend=backend)


def test_complex_numbers_far_from_one():
    def sizes(p, y):
        return sum(jnp.log(abs(1 / (scale * (p[0] + 1j * p[1] * y)))) * p[2] for scale in (1e-100, 1e100))

    assert_jets_match(sizes, lambda p, y: -jnp.log(p[0] ** 2 + (p[1] * y) ** 2) * p[2])


def symmetric(p):
    return jnp.array([[1 + p[0], p[1] * p[0], p[2] - 1], [p[1] * p[0], 2.0, p[1]], [p[2] - 1, p[1], 3 * p[2]]])


def spectral(p, y, matrix=symmetric):
    values, vectors = jnp.linalg.eigh(matrix(p))
    inverse = vectors @ jnp.diag(1 / values) @ vectors.T
    return jnp.log(values).sum() + y[:3] @ inverse @ y[3:6] + jnp.sum((y[6:9] @ vectors) ** 2 * values)


def without_eigenvectors(p, y, matrix=symmetric):
    a = matrix(p)
    return jnp.linalg.slogdet(a)[1] + y[:3] @ jnp.linalg.solve(a, y[3:6]) + y[6:9] @ a @ y[6:9]


@pytest.mark.parametrize("backend", ["kernel", "xla"])
def test_eigenvectors(backend):
    assert_jets_match(spectral, without_eigenvectors, backend=backend)


def test_eigenvalues_that_are_always_equal():
    def exchangeable(p):
        return (p[0] + p[2] ** 2) * jnp.eye(3) + p[1] * jnp.outer(p, p)

    functions = (functools.partial(f, matrix=exchangeable) for f in (spectral, without_eigenvectors))
    assert_jets_match(*functions, rtol=np.finfo(float).eps / 1e-10)  # rounding, divided by the gap that they are given


def test_a_search_may_start_at_equal_eigenvalues():
    def loglik(p, y):
        values, vectors = jnp.linalg.eigh(p["cov"])
        return -0.5 * (((y @ vectors) ** 2 / values).sum(axis=1) + jnp.log(values).sum())

    y = draws(150).reshape(50, 3) @ np.triu(np.ones((3, 3)))
    fit, cov = jl.Model(loglik, {"cov": jl.covariance(np.eye(3))}).fit(y, backend="kernel"), y.T @ y / 50
    np.testing.assert_allclose(fit.params["cov"], cov, rtol=1e-6)
    np.testing.assert_allclose(fit.se["cov"] ** 2, (cov**2 + np.outer(cov.diagonal(), cov.diagonal())) / 50, rtol=1e-5)


def test_a_function_of_the_signs_of_eigenvectors_keeps_jaxs_own():
    assert_jets_match(lambda p, y: y[:3] @ jnp.linalg.eigh(symmetric(p))[1] @ p, backend="auto")


def test_singular_values():
    assert_jets_match(lambda p, y: jnp.linalg.svdvals(symmetric(p)[:2] + y[:3]) @ y[3:5])


def test_exponentials_of_a_matrix_for_each_row():
    def chain(p, y):
        rates = jnp.array([[-p[0], p[0]], [p[1], -p[1]]])
        return jnp.log(jax.vmap(lambda t: expm(rates * t))(p[2] * jnp.exp(3 * y))[:, 0, 1])

    def exact(p, y):
        return jnp.log(-jnp.expm1(-(p[0] + p[1]) * p[2] * jnp.exp(3 * y)) * p[0] / (p[0] + p[1]))

    assert_jets_match(chain, exact, lengths=(9, 70))


def test_an_exponential_against_mpmath():
    matrix = 4 * draws(16).reshape(4, 4)
    expected = float(mpmath.expm(mpmath.matrix(matrix))[1, 2])
    model = jl.Model(lambda p, y: expm(p["a"] * matrix)[1, 2] * y, {"a": 1.0})
    assert model.loglik({"a": 1.0}, [1.0]) == pytest.approx(expected, rel=1e-12)
