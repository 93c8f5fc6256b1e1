"""A likelihood-ratio test has a p-value only where its distribution is known."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import LOCATION_SCALE, NORMAL, draws, garch_returns, normal, unwarned
from jax.scipy.stats import norm
from scipy import stats

import jaxlik as jl

T = pd.DataFrame(draws(80, 4), columns=list("abcy")).assign(dose=np.arange(80) % 4)
T["y"] += T.b
T["size"], T["count"] = np.exp(T.y / 2), np.random.default_rng(1).poisson(np.exp(T.b / 2))


def regression(*arguments, **options):
    with unwarned():
        return jl.regression(*arguments, **options).fit(T)


@pytest.mark.parametrize(
    ("null", "alternative", "is_nested"),
    [
        (("y ~ a",), ("y ~ b + c",), False),
        (("y ~ I(a**2)",), ("y ~ a + b",), False),
        (("y ~ a",), ("y ~ a + b + c - 1",), False),
        (("y ~ dose",), ("y ~ C(dose)",), True),
        (("y ~ I(a + b)",), ("y ~ a + b",), True),
        (("y ~ b",), ("y ~ bs(b, df=4)",), True),
        (("y ~ b",), ("y ~ b", "student_t"), True),
        (("y ~ 1",), ("y ~ b", "logistic"), False),
        (("size ~ a", "exponential"), ("size ~ a + b", "weibull"), True),
        (("size ~ a", "gamma"), ("size ~ a + b", "lognormal"), False),
        (("size ~ a", "gamma", "inverse"), ("size ~ a + b", "gamma"), False),
        (("size ~ 1", "gamma", "inverse"), ("size ~ b", "gamma"), True),
        (("dose ~ a", "ordinal"), ("dose ~ a + b", "ordinal"), True),
        (("dose ~ a", "multinomial"), ("dose ~ b + c + y", "multinomial"), False),
    ],
    ids=str,
)
def test_formulas(null, alternative, is_nested):
    test = jl.lrt(regression(*null), regression(*alternative))
    assert np.isnan(test.pvalue) != is_nested and ("does not contain" in test.reference) != is_nested


def test_offsets_other_formulas_and_saved_results(tmp_path):
    assert jl.lrt(regression("y ~ 1", offset="b"), regression("y ~ b")).pvalue > 0
    assert np.isnan(jl.lrt(regression("y ~ 1", offset="a"), regression("y ~ b")).pvalue)
    assert np.isnan(jl.lrt(regression("y ~ 1", formulas={"sigma": "~ a"}), regression("y ~ b + c")).pvalue)
    regression("y ~ b + c").save(tmp_path / "saved")
    saved = jl.load(tmp_path / "saved")
    assert jl.lrt(regression("y ~ c"), saved).pvalue == pytest.approx(saved.pvalues["b"])
    assert np.isnan(jl.lrt(regression("y ~ a"), saved).pvalue)
    assert jl.lrt(regression("y ~ I(b + c)"), saved, boundary=0).pvalue < 0.05


def bump(p, x):
    return jnp.log(p["share"] * norm.pdf(x, p["at"], 0.1) + (1 - p["share"]) * jnp.exp(-x * p["rate"]) * p["rate"])


def exponential(p, x):
    return jnp.log(p["rate"]) - p["rate"] * x


def wave(p, y):
    return norm.logpdf(y, p["mu"] + p["size"] * jnp.sin(p["speed"] * jnp.arange(len(y))), p["sigma"])


def two_groups(p, y):
    return jnp.logaddexp(
        jnp.log(p["w"]) + norm.logpdf(y, p["m1"], p["s"]), jnp.log1p(-p["w"]) + norm.logpdf(y, p["m2"], p["s"])
    )


def draw_exponential(random, p, x):
    return random.exponential(1 / p["rate"], len(x))


X, Y = np.random.default_rng(0).exponential(3, 300), draws(100, seed=3)
RATE = {"rate": jl.positive(1.0)}
BUMP = jl.Model(bump, RATE | {"share": jl.bounded(0.01, 0, 1), "at": jl.bounded(3.0, 1, 5)}, starts=16, response="x")
FLAT = jl.Model(exponential, RATE, response="x", simulate=draw_exponential)
WAVE = jl.Model(wave, LOCATION_SCALE | {"size": 0.1, "speed": 1.0})
GROUPS = jl.Model(two_groups, {"w": jl.bounded(0.5, 0, 1), "m1": -1.0, "m2": 1.0, "s": jl.positive(1.0)})
WITHOUT_MEANING = {
    "both fixed": lambda: (BUMP.fit(X, fixed={"share": 0, "at": 3}), BUMP.fit(X)),
    "one fixed": lambda: (BUMP.fit(X, fixed={"share": 0}), BUMP.fit(X)),
    "another function": lambda: (FLAT.fit(X), BUMP.fit(X)),
    "inside the bounds": lambda: (WAVE.fit(Y, fixed={"size": 0, "speed": 1}), WAVE.fit(Y)),
    "inside, another function": lambda: (NORMAL.fit(Y), WAVE.fit(Y)),
    "other names": lambda: (NORMAL.fit(Y), GROUPS.fit(Y)),
    "a built-in null": lambda: (jl.distribution("normal").fit(Y), GROUPS.fit(Y)),
    "a fixed weight": lambda: (jl.mixture("normal").fit(Y, fixed={"w1": 1}), jl.mixture("normal").fit(Y)),
    "cancelling roots": lambda: (jl.arima((0, 0, 0)).fit(Y), jl.arima((1, 0, 1)).fit(Y)),
    "fixed roots": lambda: (jl.arima((1, 0, 1)).fit(Y, fixed={"ar1": 0, "ma1": 0}), jl.arima((1, 0, 1)).fit(Y)),
    "no shocks": lambda: (
        jl.garch().fit(r := garch_returns(1, 300)[0], fixed={"alpha": 0, "beta": 0}),
        jl.garch().fit(r),
    ),
}


@pytest.mark.parametrize("name", WITHOUT_MEANING)
def test_a_null_that_leaves_a_parameter_without_meaning(name):
    with unwarned():
        fits = WITHOUT_MEANING[name]()
    for test in (jl.lrt(*fits), jl.lrt(*fits, boundary=1)):
        assert np.isnan(test.pvalue) and "replicates=" in test.reference


def test_regular_nulls_of_the_same_models_keep_their_p_values():
    with unwarned():
        at_three = [BUMP.fit(X, fixed=fixed) for fixed in ({"share": 0, "at": 3}, {"at": 3})]
        assert "equal mixture" in jl.lrt(*at_three).reference
        assert jl.lrt(NORMAL.fit(Y), WAVE.fit(Y, fixed={"speed": 1})).reference == "chi-squared on 1 df"
        assert jl.lrt(jl.arima((1, 0, 0)).fit(Y), jl.arima((1, 0, 1)).fit(Y)).pvalue > 0
        assert np.isnan(jl.lrt(jl.arima((1, 0, 0)).fit(Y), jl.arima((0, 0, 3)).fit(Y)).pvalue)
    assert np.isnan(jl.wald_test(WAVE.fit(Y), "size").pvalue) and jl.wald_test(WAVE.fit(Y), "mu").pvalue > 0


def test_clusters_leave_the_ratio_without_a_distribution():
    test = jl.lrt(*(jl.regression(formula).fit(T, cluster="dose") for formula in ("y ~ 1", "y ~ b")))
    assert np.isnan(test.pvalue) and "jl.wald_test" in test.reference


def test_a_simulated_p_value():
    model = jl.Model(normal, LOCATION_SCALE, simulate=lambda random, p, y: random.normal(p["mu"], p["sigma"], len(y)))
    test = jl.lrt(model.fit(Y[:6], fixed={"mu": 1}), model.fit(Y[:6]), replicates=4999)
    assert test.pvalue == pytest.approx(stats.ttest_1samp(Y[:6], 1).pvalue, abs=0.015) and "4999" in test.reference
    x = np.random.default_rng(1).exponential(3, (40, 200))
    with unwarned():
        test = jl.lrt(FLAT.fit_many(x), BUMP.fit_many(x), replicates=39)
        assert stats.kstest(test.pvalue, "uniform").pvalue > 0.01 > stats.kstest(test.plain_pvalue, "uniform").pvalue
        with pytest.raises(jl.InputError, match="can simulate"):
            jl.lrt(NORMAL.fit(Y), WAVE.fit(Y), replicates=9)
