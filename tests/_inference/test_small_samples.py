"""Errors, intervals and tests that allow for few rows, few clusters and correlated rows."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import AUTOREGRESSION, LINE, draws, flat, unwarned
from jax import lax
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm
from scipy import integrate, linalg, optimize, signal, stats
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups

import jaxlik as jl

FIRM = np.repeat(np.arange(7), [2, 3, 4, 5, 6, 8, 12])
T = pd.DataFrame(
    {"firm": FIRM, "x": draws(7)[FIRM] + draws(40, seed=1), "z": draws(40, seed=2), "treated": FIRM % 3 == 0}
)
T["y"] = T.x / 2 + draws(7, seed=3)[FIRM] + draws(40, seed=4)
T["w"], T["count"] = np.exp(draws(40, seed=5)), np.random.default_rng(6).poisson(np.exp(1 + T.x / 3))
MODEL = jl.regression("y ~ x + z")


def test_a_normal_regression_is_least_squares_everywhere(tmp_path):
    fit, peer = MODEL.fit(T[:12]), smf.ols("y ~ x + z", T[:12]).fit()
    fit.save(tmp_path / "saved")
    for one in (fit, jl.load(tmp_path / "saved"), MODEL.fit_many(T[:12], ["y", "w"])["y"]):
        found = one.to_frame()[["se", "lower", "upper", "pvalue"]][:3]
        np.testing.assert_allclose(found, np.c_[peer.bse, peer.conf_int(), peer.pvalues], 1e-6, 1e-6)
        assert (one.df["x"], one.cov_method) == (9, "adjusted") and "t on 9 df" in one.summary()
        assert jl.wald_test(one, ["x", "z"]).pvalue == pytest.approx(peer.f_pvalue)
        assert jl.lrt(jl.regression("y ~ 1").fit(T[:12]), one).pvalue == pytest.approx(peer.f_pvalue)
        np.testing.assert_allclose(
            one.derive(lambda p: p["x"] - p["z"]).confint(), peer.t_test("x - z").conf_int()[0], 1e-6
        )
    np.testing.assert_allclose(fit.confint(method="profile")["x"], peer.conf_int().loc["x"], 1e-4)
    assert jl.score_test(MODEL.fit(T[:12], fixed={"z": 0})).pvalue == pytest.approx(peer.pvalues["z"])
    assert MODEL.fit(T[:12], cov="observed").se["x"] == pytest.approx(peer.bse["x"] * np.sqrt(9 / 12))
    assert jl.stepwise(fit, keep=["x", "z"]).fit.se["x"] == pytest.approx(peer.bse["x"])
    chosen = jl.stepwise(MODEL.fit_many(T[:12], ["y", "w"]), keep="x").fit
    for name in ("y", "w"):
        formula = f"{name} ~ x" + " + z" * bool(chosen[name].se["z"])
        assert chosen[name].se["x"] == pytest.approx(smf.ols(formula, T[:12]).fit().bse["x"])


def test_no_adjustment_without_an_estimated_scale():
    fits = MODEL.fit(T, fixed={"sigma": 1}), jl.regression("count ~ x", "poisson").fit(T), LINE.fit(T)
    assert {(fit.cov_method, *fit.df.values())[:2] for fit in fits} == {("observed", np.inf)}
    aliased = jl.regression("y ~ x + I(2 * x) + z")
    with unwarned():
        assert aliased.fit(T).se["z"] == pytest.approx(smf.ols("y ~ x + z", T).fit().bse["z"])


def test_the_interval_of_a_scale_covers_when_coefficients_are_many():
    table = {"person": np.arange(20) // 2}
    fits = jl.regression("y ~ C(person)").fit_many(table, draws(2000, 20))
    for ends in (fits.confint()["sigma"], fits.derive(lambda p: p["sigma"]).confint()):
        assert 0.91 < np.mean((ends[:, 0] < 1) & (ends[:, 1] > 1)) < 0.98


def bell_mccaffrey(design, residuals, clusters):
    """The errors, and the df that give the exact 10% points, from the n by n matrices of the definition."""
    bread = np.linalg.inv(design.T @ design)
    annihilator = np.eye(len(design)) - design @ bread @ design.T
    scores, loadings = [], []
    for rows in (clusters == label for label in np.unique(clusters)):
        values, vectors = linalg.eigh(annihilator[np.ix_(rows, rows)])
        influence = (
            bread
            @ design[rows].T
            @ (vectors * np.where(values > 1e-9, abs(values) + 1e-300, np.inf) ** -0.5)
            @ vectors.T
        )
        scores.append(influence @ residuals[rows])
        loadings.append(influence @ annihilator[rows])
    products = np.einsum("gjn,hjn->jgh", loadings, loadings)
    return np.linalg.norm(scores, axis=0), [exact_df(matrix / matrix.trace()) for matrix in products]


def exact_df(matrix):
    """By Imhof's integral."""
    eigenvalues = np.linalg.eigvalsh(matrix).clip(min=0)

    def excess(point):
        weights = np.r_[1, -(point**2) * eigenvalues]

        def integrand(t):
            return np.sin(np.arctan(weights * np.exp(t)).sum() / 2) * np.exp(
                -np.log(np.hypot(1, weights * np.exp(t))).sum() / 2
            )

        return 0.5 + integrate.quad(integrand, -30, 30, limit=200)[0] / np.pi - 0.1

    point = optimize.brentq(excess, 1.6, 7)
    return optimize.brentq(lambda df: stats.t.ppf(0.95, df) - point, 0.9, 1e4)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ treated + x"])
def test_cluster_errors_are_bell_and_mccaffreys(formula):
    fit, peer = jl.regression(formula).fit(T, cluster="firm"), smf.ols(formula, T).fit()
    se, df = bell_mccaffrey(peer.model.exog, peer.resid.to_numpy(), FIRM)
    np.testing.assert_allclose(flat(fit.se)[:3], se, 1e-6)
    np.testing.assert_allclose(flat(fit.df)[:3], df, 1e-4)
    np.testing.assert_allclose(flat(fit.pvalues), 2 * stats.t.sf(abs(peer.params) / se, df), 1e-3)
    assert fit.clusters == 7 and "7 clusters" in fit.summary()
    assert jl.wald_test(fit, "x").pvalue == pytest.approx(fit.pvalues["x"])


def test_the_same_for_a_function_of_ones_own_and_within_fixed_effects():
    peer = smf.ols("y ~ x", T).fit()
    fit = LINE.fit(T, cluster="firm")
    np.testing.assert_allclose(
        [flat(fit.se)[:2], flat(fit.df)[:2]], bell_mccaffrey(peer.model.exog, peer.resid.to_numpy(), FIRM), 1e-4
    )
    fit, peer = jl.regression("y ~ C(firm) + x").fit(T, cluster="firm"), smf.ols("y ~ C(firm) + x", T).fit()
    expected = bell_mccaffrey(peer.model.exog, peer.resid.to_numpy(), FIRM)
    assert [fit.se["x"], fit.df["x"]] == pytest.approx([expected[0][-1], expected[1][-1]], rel=1e-4)
    assert np.isnan(flat(fit.se)[:7]).all() and "a single cluster" in fit.summary()
    assert fit.predict(T[:1]).isna().iloc[0][["mean", "se", "mean_lower"]].tolist() == [False, True, True]
    assert fit.derive(lambda p: 2 * p["x"]).se == pytest.approx(2 * fit.se["x"])


def test_many_clusters_of_which_few_are_treated():
    firm = np.arange(600) // 3
    table = pd.DataFrame({"firm": firm, "treated": (firm > 90) & (firm < 94), "y": draws(600)})
    fit, peer = jl.regression("y ~ treated").fit(table, cluster="firm"), smf.ols("y ~ treated", table).fit()
    np.testing.assert_allclose(flat(fit.df)[:2], bell_mccaffrey(peer.model.exog, peer.resid.to_numpy(), firm)[1], 0.02)


@pytest.mark.parametrize(
    "options",
    [{"cluster": "firm"}, {"cluster": "firm", "cov": "sandwich"}, {"cov": "hc3"}, {"cov": "sandwich"}],
    ids=str,
)
@pytest.mark.parametrize(("response", "family"), [("y", "normal"), ("count", "poisson")])
def test_what_one_unit_determines_has_no_robust_error(response, family, options):
    alone = T.firm == 3 if "cluster" in options else T.index == T["count"].argmax()
    fit = jl.regression(f"{response} ~ x + alone", family).fit(T.assign(alone=alone), **options)
    assert np.isnan([fit.se["alone"], fit.pvalues["alone"], *fit.confint()["alone"]]).all() and fit.se["x"] > 0.01


@pytest.mark.parametrize("family", ["normal", "gamma"])
def test_tests_keep_their_size_with_five_clusters(family):
    firm = np.arange(50) // 10
    y = np.exp((draws(3000, 5)[:, firm] + draws(3000, 50, seed=1)) / 2)
    fits = jl.regression("y ~ x", family).fit_many({"firm": firm, "x": draws(5, seed=2)[firm]}, y, cluster="firm")
    assert 0.025 < np.mean(fits.pvalues["x"] < 0.05) < 0.075


def test_two_way_clusters():
    firm, year = np.divmod(np.arange(3000), 50)
    x, y = (draws(60, seed=i)[firm] + draws(50, seed=i + 1)[year] + draws(3000, seed=i + 2) for i in (0, 3))
    table = pd.DataFrame({"firm": firm, "year": year, "x": x, "y": y})
    model, peer = jl.regression("y ~ x"), smf.ols("y ~ x", table).fit()
    expected = np.sqrt(cov_cluster_2groups(peer, firm, year, use_correction=False)[0].diagonal())
    np.testing.assert_allclose(flat(model.fit(table, cluster=["firm", "year"], cov="sandwich").se)[:2], expected, 1e-6)
    fit = model.fit(table, cluster=["firm", "year"])
    assert fit.clusters == 50 and 1 < fit.se["x"] / expected[1] < 1.06 and 15 < fit.df["x"] < 50
    others = (
        model.fit(table, cluster=table[["year", "firm"]]),
        model.fit_many(table, ["y", "year"], cluster=("firm", "year"))["y"],
        model.fit_many(table.assign(k=1), by="k", cluster=["firm", "year"])[1],
    )
    assert [*(other.se["x"] for other in others), LINE.fit(x, y, cluster=(firm, year)).se["b"]] == pytest.approx(
        [fit.se["x"]] * 4
    )


def test_hc3_and_hac_against_statsmodels():
    peer = smf.ols("y ~ x", T)
    for model in (jl.regression("y ~ x"), LINE):
        np.testing.assert_allclose(flat(model.fit(T, cov="hc3").se)[:2], peer.fit(cov_type="HC3").bse, 1e-6)
        found = model.fit(T.assign(t=range(40)).sample(frac=1, random_state=0), order="t", cov="hac", lags=4)
        np.testing.assert_allclose(flat(found.se)[:2], peer.fit(cov_type="HAC", cov_kwds={"maxlags": 4}).bse, 1e-6)
    peer = smf.glm("count ~ x", T, family=sm.families.Poisson()).fit()
    scores = peer.model.score_obs(peer.params) / (1 - peer.get_hat_matrix_diag())[:, None]
    expected = np.linalg.norm(scores @ peer.cov_params().to_numpy(), axis=0)
    np.testing.assert_allclose(flat(jl.regression("count ~ x", "poisson").fit(T, cov="hc3").se), expected, 1e-5)
    counts = 1 + T["count"] % 3
    assert MODEL.fit(T, weights=counts, cov="hc3").se == pytest.approx(
        MODEL.fit(T.loc[T.index.repeat(counts)], cov="hc3").se
    )


def test_hac_tests_keep_their_size():
    x, y = signal.lfilter([1], [1, -0.6], draws(2, 2000, 200))
    assert 0.04 < np.mean(jl.wald_test(LINE.fit_many(x, y, cov="hac"), "b").pvalue < 0.05) < 0.08


def test_precision_weights_are_weighted_least_squares(tmp_path):
    fit, peer = MODEL.fit(T, precision_weights="w"), smf.wls("y ~ x + z", T, weights=T.w).fit()
    np.testing.assert_allclose([flat(fit.params)[:3], flat(fit.se)[:3]], [peer.params, peer.bse], 1e-6)
    assert (fit.nobs, fit.loglik, fit.residual_deviance) == pytest.approx((40, peer.llf, peer.ssr))
    np.testing.assert_allclose([fit.residuals(), fit.residuals("pearson")], [peer.wresid] * 2, 1e-5)
    fit.save(tmp_path / "saved")
    for rows, weights in ((T[:3], T.w[:3].to_numpy()), (T[:3][["x", "z"]], np.ones(3))):
        means = peer.t_test(np.c_[np.ones(3), rows[["x", "z"]]])
        expected = means.effect[:, None] + np.outer(
            np.sqrt(means.sd**2 + peer.scale / weights), stats.t.ppf([0.025, 0.975], 37)
        )
        np.testing.assert_allclose(
            jl.load(tmp_path / "saved").predict(rows)[["new_lower", "new_upper"]], expected, 1e-6
        )
    others = (
        MODEL.fit_many(T, ["y", "count"], precision_weights=1e6 * T.w)["y"],
        MODEL.fit_many(iter([T.assign(k=1)]), by="k", precision_weights="w")[1],
        jl.stepwise(fit, keep=["x", "z"]).fit,
    )
    assert [other.se["x"] for other in others] == pytest.approx([fit.se["x"]] * 3)
    assert jl.distribution("normal").fit(T.y, precision_weights=T.w).params["mu"] == pytest.approx(
        np.average(T.y, weights=T.w)
    )
    positive = T.assign(y=np.exp(T.y / 2))
    peer = smf.glm("y ~ x", positive, family=sm.families.Gamma(sm.families.links.Log()), var_weights=T.w).fit(tol=1e-13)
    fit = jl.regression("y ~ x", "gamma").fit(positive, precision_weights="w")
    assert [*flat(fit.params)[:2], fit.residual_deviance] == pytest.approx([*peer.params, peer.deviance], rel=1e-5)


def test_fractional_frequencies_and_negative_sampling_weights():
    halves = LINE.fit(pd.concat([T, T]), frequency_weights=np.full(80, 0.5))
    assert halves.se == pytest.approx(LINE.fit(T).se)
    weights, design = np.where(T.index % 10 == 3, -0.3, 1.0), np.c_[np.ones(40), T.x]
    bread = np.linalg.inv(design.T * weights @ design)
    coefficients = bread @ (design.T * weights @ T.y)
    errors = np.linalg.norm(design * (weights * (T.y - design @ coefficients)).to_numpy()[:, None] @ bread, axis=0)
    fit = LINE.fit(T, sampling_weights=weights)
    np.testing.assert_allclose([flat(fit.params)[:2], flat(fit.se)[:2]], [coefficients, errors], 1e-6)


@pytest.mark.parametrize(("family", "peer"), [("poisson", sm.families.Poisson()), ("binomial", sm.families.Binomial())])
def test_a_fractional_response_under_robust_errors(family, peer):
    table, model = T.assign(y=(stats.norm.cdf(T.y) * 1.2 - 0.1).clip(0, 1)), jl.regression("y ~ x", family)
    fit, peer = model.fit(table, cov="sandwich"), smf.glm("y ~ x", table, family=peer).fit(cov_type="HC0", tol=1e-13)
    np.testing.assert_allclose([flat(fit.params), flat(fit.se)], [peer.params, peer.bse], 1e-6)
    np.testing.assert_allclose(fit.predict(table)["mean"], peer.fittedvalues, 1e-6)
    assert np.isnan([fit.aic, fit.predict(table)["new_upper"][0]]).all() and "fractional response" in fit.summary()
    with pytest.raises(jl.DataError, match="Fractions need robust errors"):
        model.fit(table)
    with pytest.raises(jl.InputError, match="no likelihood to profile"):
        fit.confint(method="profile")


WHOLE_SAMPLE = {
    "extended": lambda p, x, y: jnp.log(p["a"]) - p["a"] / len(y) + norm.logpdf(y, p["b"]),
    "mean": lambda p, x, y: norm.logpdf(y - y.mean(), p["b"] * x, p["a"]),
    "variance": lambda p, x, y: norm.logpdf(y, p["a"] + p["b"] * x, jnp.std(y - p["b"] * x)),
    "risk set": lambda p, x, y: p["b"] * x - jnp.log(jnp.cumsum(jnp.exp(p["b"] * x))) - p["a"],
    "pairs": lambda p, x, y: p["b"] * x - jnp.log((y[:, None] <= y) @ jnp.exp(p["b"] * x)) - p["a"],
    "softmax": lambda p, x, y: y * (p["b"] * x - logsumexp(p["b"] * x)) - p["a"],
    "final state": lambda p, x, y: norm.logpdf(y, lax.scan(lambda c, v: (c * p["b"] + v, v), 0.0, y)[0], p["a"]),
}
OWN_AND_EARLIER = {
    "trend": lambda p, x, y: norm.logpdf(y, p["b"] * (jnp.arange(len(y)) / len(y)), p["a"]),
    "standardised": lambda p, x, y: norm.logpdf(y, p["b"] * (x - x.mean()) / x.std(), p["a"]),
    "exposure": lambda p, x, y: norm.logpdf(y, p["b"] * jnp.cumsum(x), p["a"]),
}


@pytest.mark.parametrize("name", WHOLE_SAMPLE | OWN_AND_EARLIER)
def test_robust_errors_are_refused_where_terms_read_the_whole_sample(name):
    model = jl.Model((WHOLE_SAMPLE | OWN_AND_EARLIER)[name], {"a": jl.positive(1.0), "b": 0.0})
    if name in OWN_AND_EARLIER:
        assert 0.3 < model.fit(T, cov="sandwich").se["b"] / model.fit(T).se["b"] < 3
        return
    for options in ({"cov": "sandwich"}, {"cov": "opg"}, {"cluster": "firm"}):
        with pytest.raises(jl.ModelError, match="all rows at once"):
            model.fit(T, **options)


@pytest.mark.parametrize(
    "model",
    [AUTOREGRESSION, jl.arima((1, 1, 1)), jl.ets("AAN"), jl.garch(), jl.state_space("local_level"), jl.hmm()],
    ids=repr,
)
def test_recursions_have_robust_errors(model):
    with unwarned():
        assert np.nanmax(flat(model.fit(draws(200).cumsum() / 3 + draws(200, seed=1), cov="sandwich").se)) > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MODEL.fit(T, weights="w"), "precision_weights=.*sampling_weights=.*frequency_weights="),
        (lambda: LINE.fit(T, precision_weights="w"), "needs a built-in"),
        (lambda: jl.regression("count ~ x", "poisson").fit(T, precision_weights="w"), "exposure as offset="),
        (lambda: MODEL.fit(T, sampling_weights=-T.w), "add up to more than 0"),
        (lambda: MODEL.fit(T, cluster=["firm", "count", "treated"]), "or two"),
        (lambda: MODEL.fit(T, cov="hac", cluster="firm"), "suits neither"),
        (lambda: MODEL.fit(T, lags=3), "belongs to cov='hac'"),
        (lambda: MODEL.fit(T, cov="hac").bootstrap(), "cannot keep the correlation"),
    ],
)
def test_errors(call, message):
    with pytest.raises(jl.InputError, match=message):
        call()
