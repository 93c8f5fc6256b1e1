"""Frequency weights, sampling weights, and errors from the scores."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import AUTOREGRESSION, GARCH, LINE, assert_same_fit, both_backends, draws, flat, normal, reference

import jaxlik as jl

X, COUNTS = draws(60), np.random.default_rng(0).integers(0, 4, 60)
TABLE = pd.DataFrame({"x": X, "y": X + draws(60, seed=1) * (1 + abs(X)), "w": COUNTS, "firm": list("abcdefghij") * 6})
REPEATED = TABLE.loc[TABLE.index.repeat(COUNTS)]


@pytest.mark.parametrize("options", [{}, {"cov": "opg"}, {"cov": "sandwich"}, {"cluster": "firm"}], ids=str)
@pytest.mark.parametrize("model", [LINE, jl.regression("y ~ x")], ids=["own", "formula"])
def test_frequency_weights_equal_repeated_rows(model, options):
    fit, expected = model.fit(TABLE, weights="w", **options), model.fit(REPEATED, **options)
    assert_same_fit(fit, expected)
    assert (fit.bic, fit.pointwise().sum()) == pytest.approx((expected.bic, expected.loglik))


def test_weighted_regression_figures():
    fit, expected = jl.regression("y ~ x").fit(TABLE, weights=COUNTS), jl.regression("y ~ x").fit(REPEATED)
    for name in ("residual_deviance", "null_deviance", "df_resid", "unbiased_scale", "bic_prime", "dispersion"):
        assert getattr(fit, name) == pytest.approx(getattr(expected, name))


@both_backends
def test_weights_and_clusters_in_a_batch(backend):
    y, x, firms = np.array([TABLE.y, -TABLE.y[::-1]]), jl.shared(X), TABLE.firm.to_numpy()
    fits = LINE.fit_many(x, y, weights=jl.shared(COUNTS), cluster=[firms, firms[::-1]], backend=backend)
    assert_same_fit(fits[0], LINE.fit(REPEATED, cluster="firm"))
    assert_same_fit(fits[1], LINE.fit(X, y[1], weights=COUNTS, cluster=firms[::-1]))


def test_sandwiches_match_least_squares():
    ols = smf.ols("y ~ x", TABLE)
    clustered = ols.fit(cov_type="cluster", cov_kwds={"groups": TABLE.firm.factorize()[0], "use_correction": False})
    np.testing.assert_allclose(flat(LINE.fit(TABLE, cluster="firm", cov="sandwich").se)[:2], clustered.bse, 1e-6)
    np.testing.assert_allclose(flat(LINE.fit(TABLE, cov="sandwich").se)[:2], ols.fit(cov_type="HC0").bse, 1e-6)


def test_sampling_weights_have_no_scale_and_no_criteria():
    fit, peer = (
        LINE.fit(TABLE, sampling_weights=COUNTS + 0.5),
        smf.wls("y ~ x", TABLE, weights=COUNTS + 0.5).fit(cov_type="HC0"),
    )
    np.testing.assert_allclose([flat(fit.params)[:2], flat(fit.se)[:2]], [peer.params, peer.bse], 1e-6)
    assert_same_fit(fit, LINE.fit(TABLE, sampling_weights=1e6 * (COUNTS + 0.5)))
    assert (fit.nobs, fit.cov_method) == (60, "sandwich") and np.isnan([fit.aic, fit.bic, fit.deviance]).all()


def test_scores_of_a_recursion():
    case, table = reference("dem2gbp_garch")
    for key, cov in (("se_robust", "sandwich"), ("se_opg", "opg")):
        np.testing.assert_allclose(flat(GARCH.fit(table.iloc[:, 0], cov=cov).se), flat(case[key]), 1e-4)


TOTAL = jl.Model(lambda p, y: normal(p, y).sum(), {"mu": 0.0, "sigma": jl.positive(1.0)})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LINE.fit(TABLE, weights=COUNTS - 1), "0 or more, but one is -1"),
        (lambda: LINE.fit(TABLE, weights=COUNTS[:9]), "differ in length"),
        (lambda: LINE.fit(X, X, weights="w"), "must be one table"),
        (lambda: LINE.fit(TABLE, weights="w", sampling_weights="w"), "not both"),
        (lambda: LINE.fit(TABLE, sampling_weights="w", cov="observed"), "needs cov='sandwich'"),
        (lambda: LINE.fit(TABLE, cov="robust"), "must be 'observed'"),
        (lambda: LINE.fit(TABLE, cluster=[None, *TABLE.firm[1:]]), "missing in 1 rows"),
        (lambda: AUTOREGRESSION.fit(X, weights=COUNTS), "independent terms"),
        (lambda: TOTAL.fit(X, weights=COUNTS), "returns their total"),
        (lambda: TOTAL.fit(X, cov="opg"), "returns their total"),
    ],
)
def test_errors(call, message):
    with pytest.raises(jl.InputError, match=message):
        call()
