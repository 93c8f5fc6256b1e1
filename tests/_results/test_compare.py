import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from gauntlet_models import EXPECTED, table_of
from helpers import LINE, LOCATION_SCALE, NORMAL, assert_matches_reference, draws, normal, reference, unwarned
from jax.scipy.stats import norm

import jaxlik as jl


def test_nested_logistic_models_of_the_titanic():
    case, table = reference("titanic_logit")
    table = table.assign(one=1, **{f"male:{c}": table["male"] * table[c] for c in ("class2", "class3")})
    fits = {}
    for name, model in case["models"].items():
        terms = ["one", *list(model["params"])[1:]]
        logistic = jl.Model(
            lambda p, x, y: y * (x @ p["b"]) - jnp.logaddexp(0, x @ p["b"]), {"b": np.zeros(len(terms))}
        )
        fit = fits[name] = logistic.fit(table, columns={"x": terms, "y": "survived"})
        assert_matches_reference(fit, model)
        assert (fit.deviance, fit.bic_deviance) == pytest.approx((model["deviance"], model["bic_raftery"]))
    for expected in case["lrt"]:
        test = jl.lrt(fits[expected["null"]], fits[expected["alternative"]])
        assert (test.statistic, test.df) == pytest.approx((expected["statistic"], expected["df"]))
        assert test.pvalue == pytest.approx(expected["p_value"], rel=1e-6, abs=0)
    assert jl.lrt(fits["null"], fits["interaction"]).bic_prime == pytest.approx(case["bic_prime"])


def test_series_by_series():
    x, y = draws(4, 30), draws(4, 30, seed=1)
    y[3] = 1
    with unwarned():
        null, alternative = NORMAL.fit_many(y, fixed={"mu": {0: 0.0}}), LINE.fit_many(x, y)
    test = jl.lrt(null, alternative)
    assert test.df.tolist() == [2, 1, 1, 1] and np.isnan(test.pvalue[3])
    np.testing.assert_allclose(test.statistic[1], -30 * np.log1p(-(np.corrcoef(x[1], y[1])[0, 1] ** 2)))
    np.testing.assert_allclose(test.pvalue, scipy.stats.chi2.sf(test.statistic, test.df))
    assert jl.lrt(null[1], alternative[1]).pvalue == test.pvalue[1]


def test_only_the_same_rows_are_comparable():
    table = table_of("lrt-different-rows")
    params = {"a": 0.0, "b": 0.0, "c": 0.0, "sigma": jl.positive(1.0)}
    full = jl.Model(lambda p, x, z, y: norm.logpdf(y, p["a"] + p["b"] * x + p["c"] * z, p["sigma"]), params).fit(table)
    with pytest.raises(jl.NotComparableError, match="60 and 54 observations"):
        jl.lrt(LINE.fit(table), full)
    with pytest.raises(jl.NotComparableError, match="values of y differ"):
        jl.lrt(LINE.fit(table[:54]), full)
    expected = EXPECTED["cases"]["lrt-different-rows"]["same_rows"]
    for rows in (table.dropna(), table.dropna()[::-1]):
        test = jl.lrt(LINE.fit(rows["x"], rows["y"]), full)
        assert (test.statistic, test.df, test.pvalue) == pytest.approx([expected[n] for n in ("statistic", "df", "p")])


def test_a_transformed_response_is_not_comparable():
    y = table_of("aic-log-response")["y"]
    with pytest.raises(jl.NotComparableError, match="values of y differ"):
        jl.lrt(NORMAL.fit(y, fixed={"mu": 40}), NORMAL.fit(np.log(y)))
    unnamed = [jl.Model(f, LOCATION_SCALE) for f in (lambda p, u: normal(p, u), lambda p, v: normal(p, v))]
    with pytest.raises(jl.NotComparableError, match="no data in common"):
        jl.lrt(unnamed[0].fit(y, fixed={"mu": 40}), unnamed[1].fit(np.log(y)))


def test_refusals():
    y = draws(20)
    with pytest.raises(jl.NotComparableError, match="more free parameters"):
        jl.lrt(NORMAL.fit(y), NORMAL.fit(y, fixed={"mu": 0}))
    with unwarned(), pytest.raises(jl.NotComparableError, match="end as ok and max_iterations"):
        jl.lrt(NORMAL.fit(y, fixed={"mu": 0}), NORMAL.fit(y, max_iterations=1))
    assert jl.lrt(NORMAL.fit(y, fixed={"mu": y.mean()}), NORMAL.fit(y)).statistic >= 0
