"""Tests of hypotheses, and the choice among models."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import NORMAL, assert_same_fit, draws, unwarned
from jax.scipy.stats import norm
from scipy import stats

import jaxlik as jl

RANDOM = np.random.default_rng(0)
T = pd.DataFrame(draws(300, 3), columns=["a", "b", "c"]).assign(
    g=RANDOM.choice(list("pqr"), 300), part=np.arange(300) % 2
)
T = T.assign(
    y=T.a * T.b + 2 * (T.g == "q") * T.part + draws(300, seed=2), n=RANDOM.poisson(np.exp(1 + 0.3 * T.a + 0.05 * T.b))
)


def test_wald_and_score_tests_of_a_poisson_regression():
    small, large = (jl.regression(formula, "poisson").fit(T) for formula in ("n ~ a", "n ~ a + b + c"))
    peer = smf.glm("n ~ a + b + c", T, family=sm.families.Poisson()).fit(tol=1e-13)
    expected = peer.wald_test("b = 0, c = 0", scalar=True)
    for null in (["b", "c"], {"b": 0, "c": 0}, lambda p: jnp.array([p["b"] + p["c"], p["c"]])):
        test = jl.wald_test(large, null)
        assert (test.statistic, test.df, test.pvalue) == pytest.approx((expected.statistic, 2, expected.pvalue), 1e-5)
    assert large.pvalues == pytest.approx(dict(peer.pvalues), abs=1e-6)
    expected = smf.glm("n ~ a", T, family=sm.families.Poisson()).fit().score_test(T[["b", "c"]].to_numpy())
    held = jl.regression("n ~ a + b + c", "poisson").fit(T, fixed={"b": 0, "c": 0})
    for test in (jl.score_test(held), jl.score_test(small, large)):
        assert (test.statistic, test.df) == pytest.approx((np.ravel(expected[0])[0], 2), 1e-6)


VARIANCE = jl.Model(lambda p, y: norm.logpdf(y, 0, jnp.sqrt(1 + p["tau2"])), {"tau2": jl.positive(1.0)})


def test_the_size_of_tests_inside_and_on_a_boundary():
    samples = draws(4000, 200)
    null, free = NORMAL.fit_many(samples, fixed={"mu": 0}), NORMAL.fit_many(samples)
    robust = NORMAL.fit_many(samples, fixed={"mu": 0}, cov="sandwich")
    edge = VARIANCE.fit_many(samples, fixed={"tau2": 0})
    inside = jl.lrt(null, free), jl.wald_test(free, "mu"), jl.score_test(null), jl.score_test(robust)
    outside = [jl.lrt(edge, VARIANCE.fit_many(samples))]
    variance = (samples**2).mean(axis=1)
    score = 100 * (variance - 1).clip(min=0) ** 2 / (2 * variance - 1)
    np.testing.assert_allclose(
        jl.score_test(edge).pvalue, np.where(score > 1e-6, stats.chi2.sf(score, 1) / 2, 1), atol=1e-3
    )
    assert [np.mean(test.pvalue < 0.05) for test in (*inside, *outside)] == pytest.approx([0.05] * 5, abs=0.017)
    assert set(inside[0].reference) == {"chi-squared on 1 df"} and "0 and 1 df" in outside[0].reference[0]
    assert np.mean(outside[0].pvalue == 1) == pytest.approx(0.5, abs=0.04)


def test_boundaries_between_different_functions():
    y = stats.t.rvs(4, size=200, random_state=0)
    own = jl.Model(
        lambda p, y: jl.families.student_t.logpdf(y, p["mu"], p["sigma"], p["df"]),
        {"mu": 0.0, "sigma": jl.positive(1.0), "df": jl.positive(5.0)},
    )
    test = jl.lrt(NORMAL.fit(y), own.fit(y))
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2)
    assert jl.lrt(NORMAL.fit(y), own.fit(y), boundary=0).pvalue == test.plain_pvalue
    with unwarned():
        mixed = jl.lrt(jl.distribution("normal").fit(y), jl.mixture("normal", 2).fit(y))
        twice = jl.lrt(*(jl.distribution(name).fit(T.n) for name in ("poisson", "zero_inflated_negative_binomial")))
    assert np.isnan(mixed.pvalue) and "no chi-squared distribution holds" in mixed.reference
    assert twice.pvalue == twice.plain_pvalue and "conservative: the null puts 2" in twice.reference
    regular = jl.lrt(*(jl.distribution(name).fit(abs(y)) for name in ("exponential", "gamma")))
    assert regular.reference == "chi-squared on 1 df"


def test_vuong_and_pointwise_criteria():
    y, counts = stats.gamma.rvs(3, size=80, random_state=0), np.arange(80) % 3
    a, b = (jl.distribution(name).fit(y) for name in ("gamma", "lognormal"))
    gaps = stats.gamma.logpdf(y, a.params["shape"], scale=1 / a.params["rate"]) - b.pointwise()
    assert jl.vuong(a, b).statistic == pytest.approx(np.sqrt(80) * gaps.mean() / gaps.std())
    c = jl.distribution("exponential").fit(y)
    gaps = a.pointwise() - c.pointwise()
    assert jl.vuong(a, c, "bic").statistic == pytest.approx((gaps.sum() - np.log(80) / 2) / (np.sqrt(80) * gaps.std()))
    assert (a.pointwise("aicc").mean(), np.isnan(jl.vuong(a, a).pvalue)) == (pytest.approx(a.aicc), True)
    weighted = [jl.distribution(name).fit(y, weights=counts) for name in ("gamma", "lognormal")]
    repeated = [jl.distribution(name).fit(np.repeat(y, counts)) for name in ("gamma", "lognormal")]
    assert jl.vuong(*weighted).statistic == pytest.approx(jl.vuong(*repeated).statistic)
    with pytest.raises(jl.NotComparableError, match="different orders"):
        jl.vuong(a, jl.distribution("lognormal").fit(y[::-1]))


def test_a_comparison():
    fits = {formula: jl.regression(formula).fit(T) for formula in ("y ~ a", "y ~ a * b", "y ~ a * b + c")}
    with unwarned():
        fits["failed"] = jl.regression("y ~ a * b + g").fit(T, max_iterations=1)
    found, aic = jl.compare(fits), np.array([fit.aic for fit in fits.values()][:3])
    assert (found.best, found.order) == ("y ~ a * b", ["y ~ a * b", "y ~ a * b + c", "y ~ a"])
    weights = np.exp((aic.min() - aic) / 2) / np.exp((aic.min() - aic) / 2).sum()
    np.testing.assert_allclose(list(found.weights.values()), [*weights, np.nan])
    assert list(found.evidence.values()) == ["very strong", "best", "weak", ""]
    assert found.to_frame()["model"].tolist() == [*found.order, "failed"] and "best by aic: y ~ a * b" in repr(found)
    parts = [fit.predict(T[:4]) for fit in list(fits.values())[:3]]
    averaged = found.predict(T[:4])
    np.testing.assert_allclose(averaged["mean"], weights @ [part["mean"] for part in parts])
    assert np.all(averaged["se"] >= weights @ [part["se"] for part in parts])


def test_the_best_model_of_each_series():
    samples = np.array([draws(200) + 9, np.exp(draws(200)), draws(200), np.zeros(200)])
    with unwarned():
        fits = {name: jl.distribution(name).fit_many(samples) for name in ("normal", "lognormal")}
    found = jl.compare(fits, "bic")
    assert found.best[1:].tolist() == ["lognormal", "normal", None] and found.order[2] == ["normal"]
    assert len(found.to_frame()) == 8 and "4 series, by bic" in repr(found)
    np.testing.assert_allclose(found.predict()["mean"][2:], [samples[2].mean(), np.nan], atol=1e-9)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: jl.regression("n ~ a", "poisson").fit(T), "continuous and the other is discrete"),
        (lambda: jl.regression("n ~ a", "tobit").fit(T), "partly discrete"),
        (lambda: jl.regression("n ~ a", event="part").fit(T), "with event="),
        (lambda: jl.regression("log(n + 1) ~ a").fit(T), "values of y differ"),
        (lambda: jl.regression("n ~ a").fit(T[1:]), "300 and 299 observations"),
        (lambda: jl.regression("n ~ a").fit(T, frequency_weights=T.part + 0.5), "or their weights"),
        (lambda: jl.regression("n ~ a").fit(T, sampling_weights=T.part + 1), "sampling weights"),
    ],
)
def test_what_cannot_be_ranked(other, message):
    with pytest.raises(jl.NotComparableError, match=message):
        jl.compare({"plain": jl.regression("n ~ b").fit(T), "other": other()})


def test_stepwise_respects_interactions_and_holds_the_rows():
    holed = T.assign(c=T.c.mask(T.index < 9))
    model = jl.regression("y ~ a * b + a * c + g")
    found = jl.stepwise(model, holed, criterion="bic", cov="sandwich")
    assert found.formula == "y ~ a + b + g + a:b" and found.steps["move"].tolist() == ["start", "- a:c", "- c"]
    alone = jl.regression(found.formula).fit(T[9:], cov="sandwich")
    assert_same_fit(found.fit, alone)
    assert found.fit.dropped == 9 and found.steps["bic"].iloc[-1] == pytest.approx(alone.bic)
    np.testing.assert_allclose(found.fit.predict(T[["a", "b", "g"]]), alone.predict(T), 1e-6)
    # Alone, a is of no use, so a forward search never reaches the interaction.
    forward = jl.stepwise(model.fit(holed), criterion="bic", direction="forward", keep="c")
    assert {"c", "g"} <= set(forward.terms) and "a:b" not in forward.terms


def test_stepwise_for_each_series():
    found = jl.stepwise(jl.regression("y ~ a * b + c + g"), T, by="part", criterion="bic")
    assert found.formula.tolist() == ["y ~ a + b + a:b", "y ~ a + b + g + a:b"]
    alone = jl.regression(found.formula[0]).fit(T[T.part == 0])
    ours = found.fit[0]
    assert (ours.bic, ours.se["a"], ours.df_resid, ours.params["c"]) == pytest.approx(
        (alone.bic, alone.se["a"], alone.df_resid, 0)
    )


def test_the_search_for_a_distribution():
    found = jl.best_distribution(stats.weibull_min.rvs(2, size=1500, random_state=0), criterion="bic")
    assert found.best == "weibull" and {"normal", "gamma"} <= found.fits.keys() and "beta" not in found.fits
    counts = jl.best_distribution(stats.nbinom.rvs(3, 0.3, size=400, random_state=0), criterion="bic")
    assert counts.best == "negative_binomial" and "normal" not in counts.fits
    table = pd.DataFrame({"y": np.r_[draws(99), np.exp(draws(99))], "kind": np.repeat(["a", "b"], 99)})
    assert jl.best_distribution(table, by="kind", families=["normal", "lognormal"]).best.tolist() == [
        "normal",
        "lognormal",
    ]


def test_the_robust_score_test_far_from_the_maximum():
    """The information under this null is not definite. The expected value is Boos's (1992) statistic."""
    y = 3 + draws(50)
    variance = np.mean(y**2)
    scores = y / variance, (y**2 / variance - 1) / variance**0.5
    efficient = scores[0] - y.mean() / variance**0.5 * scores[1]
    null, full = (NORMAL.fit(y, cov="sandwich", fixed=fixed) for fixed in ({"mu": 0}, None))
    assert np.linalg.eigvalsh(NORMAL.hessian(null.params, y))[-1] > 0
    assert jl.score_test(null).statistic == pytest.approx(efficient.sum() ** 2 / (efficient @ efficient))
    assert "assumes that the model is right" in jl.lrt(null, full).reference
    test = jl.wald_test(full, lambda p: {"excess": p["mu"] - 3})
    assert f"statistic={50 * (y.mean() - 3) ** 2 / y.var():.4g}, df=1, " in repr(test)


def test_the_best_fit_of_each_series():
    samples = {"part": np.repeat(["free", "held"], 50), "y": np.r_[3 + draws(50), draws(25), -draws(25)]}
    fits = {name: NORMAL.fit_many(samples, by="part", fixed=f) for name, f in (("free", None), ("held", {"mu": 0}))}
    comparison = jl.compare(fits)
    assert (comparison.best_fit("free").k, comparison.best_fit("held").k) == (2, 1)
    assert jl.compare({name: fit["held"] for name, fit in fits.items()}).best_fit().k == 1
    with pytest.raises(jl.InputError, match="key of a series"):
        comparison.best_fit()
