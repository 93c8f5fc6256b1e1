"""`jl.regression`, against statsmodels and closed forms."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import assert_same_fit, draws, flat, unwarned
from scipy import optimize, stats
from threadpoolctl import threadpool_info

import jaxlik as jl
from jaxlik import families


def table(rows=240, seed=0):
    random = np.random.default_rng(seed)
    t = pd.DataFrame({"x": random.normal(size=rows), "z": random.uniform(1, 5, rows)})
    t["g"], t["shop"] = random.choice(list("abc"), rows), random.choice(["north", "east", "west"], rows)
    predictor = 0.4 * t.x + 0.5 * (t.g == "b")
    t["y"], t["count"] = predictor + random.normal(size=rows), random.poisson(t.z * np.exp(predictor))
    t["size"], t["n"] = random.gamma(6, np.exp(predictor / 3) / 6), random.integers(1, 9, rows)
    t["hits"], t["answer"] = random.binomial(t.n, stats.norm.cdf(predictor)), np.where(t.y > 0, "yes", "no")
    return t.assign(calls=random.poisson(1 + 2 * t.z))


T = table()
LINKS = sm.families.links
GLMS = {
    "normal": (jl.regression("y ~ x * g"), "y ~ x * g", sm.families.Gaussian(), {}),
    "poisson": (
        jl.regression("count ~ x + g", "poisson", offset="log(z)"),
        "count ~ x + g",
        sm.families.Poisson(),
        {"offset": np.log(T.z)},
    ),
    "poisson, identity": (
        jl.regression("calls ~ z", "poisson", "identity"),
        "calls ~ z",
        sm.families.Poisson(LINKS.Identity()),
        {},
    ),
    "gamma": (jl.regression("size ~ x + g", "gamma", "inverse"), "size ~ x + g", sm.families.Gamma(), {}),
    "inverse_gaussian": (
        jl.regression("size ~ x", "inverse_gaussian"),
        "size ~ x",
        sm.families.InverseGaussian(LINKS.Log()),
        {},
    ),
    "binomial": (
        jl.regression("hits ~ x + g", "binomial", "probit", trials="n"),
        "hits + I(n - hits) ~ x + g",
        sm.families.Binomial(LINKS.Probit()),
        {},
    ),
}


@pytest.mark.parametrize("name", GLMS)
def test_generalised_linear_models(name):
    model, formula, family, options = GLMS[name]
    with warnings.catch_warnings(action="ignore"):
        peer = smf.glm(formula, T, family=family, **options).fit(tol=1e-13)
    fit = model.fit(T)
    assert {term: fit.params[term] for term in peer.params.index} == pytest.approx(dict(peer.params), abs=1e-6)
    found = fit.residual_deviance, fit.null_deviance, fit.df_resid, fit.dispersion
    np.testing.assert_allclose(
        found, [peer.deviance, peer.null_deviance, peer.df_resid, peer.pearson_chi2 / peer.df_resid], 1e-6
    )
    np.testing.assert_allclose(fit.residuals(), peer.resid_deviance, atol=1e-5)
    np.testing.assert_allclose(fit.residuals("pearson"), peer.resid_pearson, atol=1e-5)
    np.testing.assert_allclose(fit.predict(T)["mean"], peer.fittedvalues, atol=1e-5)
    assert stats.kstest(fit.residuals("quantile"), "norm").pvalue > 0.001


def test_least_squares_scale_and_intervals():
    fit, peer = jl.regression("y ~ x + g").fit(T[:20]), smf.ols("y ~ x + g", T[:20]).fit()
    assert (fit.scale**2, fit.unbiased_scale**2) == pytest.approx((peer.ssr / 20, peer.scale))
    found, expected = fit.predict(T[20:], level=0.9), peer.get_prediction(T[20:]).summary_frame(0.1)
    np.testing.assert_allclose(found[["new_lower", "new_upper"]], expected[["obs_ci_lower", "obs_ci_upper"]], 1e-8)
    np.testing.assert_allclose(found[["se", "mean_lower", "mean_upper"]], expected.iloc[:, 1:4])
    plain = jl.regression("y ~ x + g").fit(T[:20], cov="observed").predict(T[20:], level=0.9)
    np.testing.assert_allclose(plain[["se", "new_upper"]], found[["se", "new_upper"]] * [np.sqrt(16 / 20), 1])
    assert fit.bic_prime == pytest.approx(20 * np.log(1 - peer.rsquared) + 3 * np.log(20))


def test_logistic_figures_and_a_text_response():
    fit, peer = jl.regression("answer ~ x", "binomial").fit(T), sm.Logit(T.y > 0, sm.add_constant(T.x)).fit(disp=0)
    assert fit.mcfadden_r2 == pytest.approx(peer.prsquared) and "success: answer = 'yes'" in fit.summary()
    ends = peer.get_prediction().summary_frame()[["ci_lower", "ci_upper"]]
    np.testing.assert_allclose(fit.predict(T)[["mean_lower", "mean_upper"]], ends, 1e-6)
    assert_same_fit(jl.regression("I(y > 0) ~ x", "binomial").fit(T), fit)
    flipped = jl.regression("answer ~ x", "binomial").fit(T.assign(answer=pd.Categorical(T.answer, ["yes", "no"])))
    assert flipped.levels == ("yes", "no") and flipped.params["x"] == pytest.approx(-fit.params["x"])


@pytest.mark.parametrize("name", ["gamma", "weibull", "zero_inflated_poisson"])
def test_intervals_cover_the_mean_and_new_observations(name):
    family, x = families.ALL[name].for_regression(), np.linspace(-1, 1, 40)
    other, mu = {"gamma": 4, "weibull": 0.5, "zero_inflated_poisson": 0.2}[name], np.exp(2.5 + x)
    old, new = family.sample(0, mu, other, size=(2, 500, 40))
    found = jl.regression("y ~ x", name).fit_many({"x": x}, old).predict({"x": x})
    mean = np.tile(family.mean(mu, other), 500)
    assert 0.92 < np.mean((found.mean_lower < mean) & (mean < found.mean_upper)) < 0.97
    covered = np.mean((found.new_lower <= new.ravel()) & (new.ravel() <= found.new_upper))
    assert 0.94 < covered < (0.99 if family.support.discrete else 0.96)


def test_splines_and_levels_are_those_of_the_fitted_table():
    def doubled(values):
        return 2 * values

    fit = jl.regression("y ~ bs(z, df=4) + center(x) + C(g) + doubled(n)").fit(T)
    peer = smf.ols("y ~ bs(z, df=4) + x + g + n", T).fit()
    np.testing.assert_allclose(fit.predict(T[5:7])["mean"], peer.fittedvalues[5:7])
    with pytest.raises(jl.DataError, match=r"row 1, .* C\(g\) is 'd'.* \['a', 'b', 'c'\]"):
        fit.predict(T[:2].assign(g=["a", "d"]))


def test_every_kind_of_table_with_missing_values():
    holed, model = T.copy(), jl.regression("y ~ x + g")
    holed.loc[[1, 5], "x"], holed.loc[7, "g"], holed.loc[9, "y"], holed.loc[11, "z"] = np.nan, None, np.nan, np.nan
    clean = model.fit(T.drop([1, 5, 7, 9]))
    unused = holed.assign(g=pd.Categorical(holed.g, list("0abc"))).set_axis(np.zeros(len(T)))
    for kind in (holed.convert_dtypes(), unused, pl.from_pandas(holed), pa.table(holed), holed.to_dict("list")):
        assert_same_fit(fit := model.fit(kind), clean)
        assert fit.dropped == 4 and fit.names == clean.names
    found = pickle.loads(pickle.dumps(clean)).predict(pl.from_pandas(holed))
    assert np.flatnonzero(found["new_lower"].is_nan()).tolist() == [1, 5, 7]


def test_aliased_columns_are_named_and_the_rest_stands():
    with pytest.warns(jl.FitWarning, match=r"determine x, z and I\(x \+ z\)"):
        fit = jl.regression("y ~ x + z + I(x + z) + g").fit(T)
    plain = jl.regression("y ~ x + z + g").fit(T)
    assert (fit.k, fit.df_resid) == (plain.k, plain.df_resid) and np.isnan(fit.params["x"])
    assert fit.se["g[T.b]"] == pytest.approx(plain.se["g[T.b]"])
    np.testing.assert_allclose(fit.predict(T[:3]), plain.predict(T[:3]), 1e-7)


@pytest.mark.parametrize("copies", [1, 30], ids=["few", "many"])
def test_groups_are_never_rebased(copies):
    lacking = T[~((T.shop == "north") & (T.g == "a")) & ~((T.shop == "east") & (T.g == "c"))]
    with unwarned():
        fits = jl.regression("y ~ x + g").fit_many(
            pd.concat(lacking.assign(i=i) for i in range(copies)), by=["shop", "i"]
        )
    assert [fits[shop, 0].suspects for shop in ("east", "north", "west")] == [
        ("g[T.c]",),
        ("Intercept", "g[T.b]", "g[T.c]"),
        (),
    ]
    for shop, rows in lacking.groupby("shop"):
        fit, alone = fits[shop, 0], jl.regression("y ~ x + g").fit(rows)
        assert np.isnan([fit.params[name] for name in fit.suspects]).all()
        found = fit.params["x"], fit.se["x"], fit.aic
        assert found == pytest.approx((alone.params["x"], alone.se["x"], alone.aic))
    found = fits.predict(T.assign(i=0))
    assert found["mean"].notna().tolist() == T.index.isin(lacking.index).tolist()
    np.testing.assert_allclose(found["mean"][rows.index], alone.predict(rows)["mean"])


def test_many_responses_share_one_design():
    counts, design = np.random.default_rng(0).poisson(T.z * 2, (40, len(T))).astype(float), T.copy()
    counts[3, 4], counts[5, 8], design.loc[2, "x"] = np.nan, -1, np.nan
    model = jl.regression("y ~ x + g", "poisson", offset="log(z)")
    with pytest.warns(jl.FitWarning, match="1 bad_start"):
        fits = model.fit_many(design, counts)
    assert fits.dropped[2:4].tolist() == [1, 2] and "In row 8, counted from 0, y is -1" in fits.message[5]
    for series in (0, 3):
        alone = model.fit(design.assign(y=counts[series]))
        assert_same_fit(fits[series], alone)
        assert fits.null_deviance[series] == pytest.approx(alone.null_deviance)
        np.testing.assert_allclose(fits.residuals()[series], alone.residuals(), atol=1e-8)
    by_name = jl.regression("y ~ x").fit_many(T, ["y", "z"])
    assert_same_fit(by_name["z"], jl.regression("z ~ x").fit(T))
    assert_same_fit(by_name["z"], jl.regression("y + z ~ x").fit_many(T)["z"])


def test_categories_as_a_response():
    levels = pd.Categorical(pd.cut(T.y, [-9, -0.5, 0.7, 9], labels=["low", "mid", "high"]), ordered=True)
    fit = jl.regression("level ~ x", "ordinal", "probit").fit(T.assign(level=levels))
    below = stats.norm.cdf(
        np.array([-np.inf, fit.params["cut1"], fit.params["cut2"], np.inf]) - fit.params["x"] * T.x[0]
    )
    np.testing.assert_allclose(fit.predict(T[:1])[["low", "mid", "high"]], [np.diff(below)])
    fit, peer = jl.regression("g ~ y", "multinomial").fit(T), sm.MNLogit(T.g, sm.add_constant(T.y)).fit(disp=0)
    np.testing.assert_allclose(fit.predict(T)[["a", "b", "c"]], peer.predict(), 1e-6)
    assert fit.names == ["b_Intercept", "b_y", "c_Intercept", "c_y"]


def test_quantile_regression_is_the_linear_programme():
    X, alpha = np.column_stack([np.ones(len(T)), T.x, T.z]), 0.8
    costs, identity = np.r_[np.zeros(3), np.repeat([alpha, 1 - alpha], len(T))], np.eye(len(T))
    bounds = [(None, None)] * 3 + [(0, None)] * (2 * len(T))
    best = optimize.linprog(costs, A_eq=np.hstack([X, identity, -identity]), b_eq=T.y, bounds=bounds)
    with unwarned():
        fit = jl.regression("y ~ x + z", "asymmetric_laplace").fit(T, fixed={"alpha": alpha})
    np.testing.assert_allclose(flat(fit.params)[:4], [*best.x[:3], best.fun / len(T)], atol=1e-7)
    assert fit.status == "not_smooth" and np.all(flat(fit.se)[:4] > 0)


@pytest.mark.parametrize(("name", "others"), [("normal", ()), ("gev", (0.1,)), ("skew_normal", (-3,))])
def test_a_strong_signal_in_columns_far_from_zero(name, others):
    year, mu = 2000 + 5 * T.z, 1e3 * T.z - 300 * T.x
    y = families.ALL[name].sample(1, mu, 1e-3, *others)
    fit = jl.regression("y ~ year + x", name).fit({"y": y, "year": year, "x": T.x})
    assert fit.loglik > families.ALL[name].logpdf(y, mu, 1e-3, *others).sum() and fit.iterations < 40


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jl.regression("y ~ x", "gama"), "Did you mean 'gamma'"),
        (lambda: jl.regression("y ~ x", "poisson", "logit"), "does not suit poisson"),
        (lambda: jl.regression("y ~ x", formulas={"phi": "~ z"}), r"are \['sigma'\]"),
        (lambda: jl.regression("y ~ x", trials="n"), "binomial families"),
        (lambda: jl.regression("~ x"), "no response"),
        (lambda: jl.regression("y ~ x +"), "cannot be read"),
        (lambda: jl.regression("y ~ q").fit(T), "no column 'q'"),
        (lambda: jl.regression("y ~ x").fit(T.y, T.x), "needs one table"),
        (lambda: jl.regression("answer ~ x").fit(T), "response answer holds text"),
        (lambda: jl.regression("g ~ x", "binomial").fit(T), "needs two"),
        (lambda: jl.regression("g ~ x", "ordinal").fit(T), "order of the levels"),
        (lambda: jl.regression("y ~ log(x)").fit(T), r"row 1, .* log\(x\) is nan"),
        (lambda: jl.regression("z ~ x", "tobit").fit(T.assign(z=np.r_[T.z[1:], -2]), order="x"), "row 239, .* z is -2"),
        (lambda: jl.regression("y ~ x").fit(T.assign(x=T.x.round(2).astype(str))), "numbers as text"),
        (lambda: jl.regression("y ~ x").fit(T.assign(x=pd.date_range("2020", periods=len(T)))), "dates"),
        (lambda: jl.regression("y ~ C(x)").fit(table(3000)), "3000 levels"),
        (lambda: jl.regression("y ~ x").fit_many(T, draws(len(T), 3)), "Series come first"),
        (
            lambda: jl.regression("y ~ x").fit_many(T, by="g").predict({"x": [1], "g": ["d"]}),
            "'d', which was not fitted",
        ),
    ],
)
def test_errors(call, message):
    with pytest.raises(jl.InputError, match=message):
        call()


def own_logistic(p, X, y):
    return jax.scipy.stats.bernoulli.logpmf(y, jax.nn.sigmoid(p["level"] + X @ p["beta"]))


def test_a_tall_design_of_ones_own():
    X = draws(60_000, 24)
    X[:, 3] = np.arange(len(X)) % 5000 < 2  # too rare for a sample of the rows
    y = np.random.default_rng(1).logistic(size=len(X)) < X @ np.linspace(-0.3, 0.3, 24)
    fit = jl.Model(own_logistic, {"level": 0.0, "beta": np.zeros(24)}).fit(X, y)
    peer = sm.Logit(y, sm.add_constant(X)).fit(disp=0)
    assert (fit.status, fit.backend) == ("ok", "host") and fit.loglik == pytest.approx(peer.llf, abs=1e-7)
    np.testing.assert_allclose([flat(fit.params), flat(fit.se)], [peer.params, peer.bse], rtol=1e-4, atol=1e-7)


PRODUCTS = {
    "total with a prior": lambda p, X, y: -((y - X @ p["b"][1:] - p["b"][0]) ** 2).sum() - 9 * p["b"][0] ** 2,
    "transposed": lambda p, X, y: -jnp.cosh(y - p["b"][:3] @ X.T) - (p["b"][3] - X[:, 0]) ** 2,
    "shared coefficients": lambda p, X, y: -((y - X @ p["b"][:3]) ** 2) - jnp.cosh(X @ p["b"][1:] - 1),
    "matrix": lambda p, X, y: -((X @ jnp.stack([p["b"][:3], p["b"][1:]], 1) - y[:, None]) ** 2).sum(axis=1),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_linear_predictors_in_any_form(name):
    model, X, y = jl.Model(PRODUCTS[name], {"b": np.zeros(4)}), draws(50, 3), draws(50, seed=1)
    fit = model.fit(X, y)
    gradient = jax.grad(lambda b: PRODUCTS[name]({"b": b}, X, y).sum())
    np.testing.assert_allclose(jax.jit(gradient)(fit.params["b"]), 0, atol=1e-8)
    np.testing.assert_allclose(np.linalg.inv(fit.cov), -jax.jit(jax.jacfwd(gradient))(fit.params["b"]), 1e-5, 1e-8)


def test_wide_regressions_in_threads_equal_single_ones_and_leave_blas_as_it_was():
    x, y = draws(6, 300, 40), 1.0 * (draws(6, 300, seed=1) > 0)
    model = jl.Model(lambda p, x, y: y * (x @ p["b"]) - jnp.logaddexp(0, x @ p["b"]), {"b": np.zeros(40)})
    alone, before = [model.fit(*series).params["b"] for series in zip(x, y, strict=True)], threadpool_info()
    with ThreadPoolExecutor(3) as threads:
        for fits in threads.map(lambda _: model.fit_many(x, y), range(6)):
            np.testing.assert_allclose(fits.params["b"], alone, atol=1e-12)
    assert threadpool_info() == before
