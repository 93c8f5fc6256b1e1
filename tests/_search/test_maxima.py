"""Default fits that must reach the highest maximum, or name the reason that there is none."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import draws, unwarned
from jax.scipy.stats import norm
from scipy import optimize, stats

import jaxlik as jl
from jaxlik._backends import xla


def three_parameter_weibull(p, y):
    z = (y - p["loc"]) / p["scale"]
    return jnp.log(p["shape"] / p["scale"]) + (p["shape"] - 1) * jnp.log(z) - z ** p["shape"]


WEIBULL = jl.Model(three_parameter_weibull, {"shape": jl.positive(1.0), "scale": jl.positive(1.0), "loc": 0.0})


def test_a_censored_skew_normal_passes_the_stationary_point_without_skew():
    life = stats.skewnorm.rvs(6, 2, 20, size=(100, 100), random_state=0)[11]
    failed = life < 10

    def loss(x):
        law = stats.skewnorm(x[0], x[1], np.exp(x[2]))
        return -law.logpdf(life[failed]).sum() - (~failed).sum() * law.logsf(10)

    peer = optimize.minimize(loss, [6, 2, 3], method="Nelder-Mead")
    with unwarned():
        fit = jl.distribution("skew_normal", event="failed").fit(np.minimum(life, 10), failed)
    assert fit.loglik > -peer.fun - 1e-3


def test_a_skew_normal_is_never_below_its_half_normal_limit():
    y = stats.skewnorm.rvs(5, size=(40, 50), random_state=1)
    least = y.min(axis=1, keepdims=True)
    limits = stats.halfnorm.logpdf(y, least, np.sqrt(np.mean((y - least) ** 2, axis=1, keepdims=True))).sum(axis=1)
    with unwarned():
        assert (jl.distribution("skew_normal").fit_many(y).loglik > limits - 0.01).all()


def test_multiplicative_ets_finds_the_maximum_of_wild_series():
    y, model = np.exp(1.5 * draws(200, 40)), jl.ets("MNN")
    with unwarned():
        assert np.sum(model.fit_many(y, starts=64).loglik > model.fit_many(y).loglik + 0.5) <= 1


def test_box_cox_converges_far_from_zero():
    y = 1000 + 50 * draws(40, 30)
    with unwarned():
        fits = jl.distribution("box_cox_normal").fit_many(y)
    assert (fits.converged | (fits.status == "precision")).all()
    assert (fits.loglik > stats.norm.logpdf(y.T, y.mean(axis=1), y.std(axis=1)).sum(axis=0) - 1e-6).all()


def test_a_weibull_that_tends_to_a_gumbel_keeps_its_criteria():
    y = 0.72 - 0.1 * np.random.default_rng(1).gamma(2, 1, 300)
    with unwarned():
        fit = WEIBULL.fit(y)
    limit = stats.gumbel_l.logpdf(y, *stats.gumbel_l.fit(y)).sum()
    assert fit.status == "no_finite_maximum" and fit.loglik == pytest.approx(limit, abs=0.01)
    assert fit.aic == pytest.approx(6 - 2 * fit.loglik)


def test_a_pole_at_the_edge_of_the_support_is_unbounded():
    with unwarned():
        fits = WEIBULL.fit_many(5 + np.random.default_rng(2).weibull(0.6, (10, 80)))
    assert set(fits.status) == {"unbounded"} and np.isnan(fits.aic).all()


@pytest.mark.parametrize("best", [jl.best_ets, jl.best_arima])
def test_a_search_carries_a_constant_series_forward(best):
    with unwarned():
        assert best(np.full(20, 7.0)).forecast(1)["mean"][0] == pytest.approx(7)


def test_a_mixture_of_counts_without_overdispersion_is_not_identified():
    y = np.random.default_rng(0).binomial(4, 0.8, (60, 30))
    with unwarned():
        fits = jl.mixture("poisson", 2).fit_many(y, starts=1)
    assert set(fits.status) == {"not_identified"}
    np.testing.assert_allclose(fits.loglik, stats.poisson.logpmf(y.T, y.mean(axis=1)).sum(axis=0), atol=1e-5)


def test_a_component_of_zeros_is_on_its_bound():
    y = np.random.default_rng(0).poisson(17, (100, 15)) * (np.arange(15) > 1)
    fits = jl.mixture("poisson", 2).fit_many(y)
    assert set(fits.status) == {"on_bound"}
    np.testing.assert_allclose(fits.params["mu2"], y[:, 2:].mean(axis=1), rtol=1e-3)


TIMES = np.linspace(0, 10, 60)
WAVE = np.sin(2 * TIMES) + 1.5 * draws(60)
FREQUENCIES = np.linspace(1.5, 3, 3001)
BEST_FREQUENCY = FREQUENCIES[((WAVE - np.sin(np.outer(FREQUENCIES, TIMES))) ** 2).sum(axis=1).argmin()]


def wave(**options):
    params = {"w": jl.bounded(2.75, 1.9, 3.0), "s": jl.positive(1.0)}
    return jl.Model(lambda p, t, y: norm.logpdf(y, jnp.sin(p["w"] * t), p["s"]), params, **options)


def test_a_profile_that_meets_a_higher_maximum_gives_no_interval():
    with unwarned():
        fit = wave().fit(TIMES, WAVE)
        assert fit.params["w"] > BEST_FREQUENCY + 0.5 and np.isnan(fit.confint(method="profile")["w"]).all()


@pytest.mark.parametrize(
    "options",
    [
        {"rivals": {"w": [2.0, 2.4, 2.9]}},
        {"rivals": {"w": None}},
        {"starts": [{"w": 2.1}]},
        {"starts": lambda t, y: [{"w": t[-1] / 5}, {"w": jnp.nan}]},
    ],
    ids=["values", "bounds", "list", "function"],
)
def test_a_model_can_say_where_else_to_look(options):
    model = wave(**options)
    assert model.fit(TIMES, WAVE).params["w"] == pytest.approx(BEST_FREQUENCY, abs=1e-3)
    fits = model.fit_many([TIMES, TIMES[:50]], [WAVE, WAVE[:50]])
    assert fits.params["w"][0] == pytest.approx(BEST_FREQUENCY, abs=1e-3)
    assert model.fit(TIMES, WAVE, starts=1).params["w"] > 2.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rivals": {"w": [7.0]}}, "within its bounds"),
        ({"rivals": {"omega": None}}, "omega"),
        ({"starts": lambda t, y: {"w": 2.0}}, "list of dicts"),
    ],
)
def test_unusable_places_to_look_are_refused(options, message):
    with pytest.raises(jl.ModelError, match=message):
        wave(**options).fit(TIMES, WAVE)


@pytest.mark.parametrize("name", ["gamma", "weibull", "chi_squared", "box_cox_normal"])
def test_starts_that_compare_logarithms_stay_on_the_kernel(name, monkeypatch):
    monkeypatch.setattr(xla.Xla, "evaluate", None)
    with unwarned():
        assert jl.distribution(name).fit_many(np.exp(draws(20, 50))).converged.all()
