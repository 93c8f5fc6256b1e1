"""The built-in models on public data, against other software, from default starts."""

import functools

import numpy as np
import pytest
from helpers import reference

import jaxlik as jl

CASES = """affairs_tobit binomial_13_of_50 biochemists_zero_inflated capm_student_t cars_location_scale
channing_left_truncated clotting_gamma faithful_mixture foodexpenditure_beta groundbeef_distributions housing_ordinal
insurance_poisson_offset lognormal_sample lung_weibull_aft menarche_grouped_binomial mroz_probit_cloglog normal_sample
petersen_cluster portpirie_gev quine_negbin rain_gpd titanic_logit womenlf_multinomial""".split()  # noqa: SIM905
FIGURES = {
    "loglik": "loglik",
    "aic": "aic",
    "bic": "bic",
    "nobs": "nobs",
    "k": "k",
    "deviance": "residual_deviance",
    "null_deviance": "null_deviance",
    "df_resid": "df_resid",
    "bic_prime": "bic_prime",
    "bic_raftery": "bic_deviance",
    "dispersion_pearson": "dispersion",
}


def fitter(case, table):
    if "formula" in case:
        scale = "phi" if case["family"] == "beta" else "sigma"
        formulas = {
            name: case[key] for name, key in (("zero", "formula_zero"), (scale, "formula_scale")) if key in case
        }
        options = {key: case[key] for key in ("offset", "trials", "event", "entry") if key in case}
        model = jl.regression(case["formula"], case["family"], case.get("link"), formulas=formulas, **options)
        return functools.partial(model.fit, table, weights=case.get("weights"))
    if case["kind"] == "binomial":
        return functools.partial(jl.distribution("binomial", trials="trials").fit, table, columns={"y": "successes"})
    model = jl.distribution(case["family"], threshold=case.get("threshold")) if "family" in case else None
    return functools.partial((model or jl.mixture("normal", 2)).fit, table)


def assert_errors(fit, expected):
    np.testing.assert_allclose([fit.se[name] for name in expected], list(expected.values()), rtol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    whole, table = reference(name)
    fits = {}
    for label, case in whole.get("models", {"": whole}).items():
        fit_with = fitter(case, table)
        fit = fits[label] = fit_with(cov="observed")
        assert fit.status == "ok" and fit.backend != "xla"
        assert [name for name in fit.names if name != "w2"] == list(case["params"])
        for parameter, value in case["params"].items():
            assert abs(fit.params[parameter] - value) < 1e-3 * case["se"][parameter]
        assert_errors(fit, case["se"])
        for key in FIGURES.keys() & case.keys():
            assert getattr(fit, FIGURES[key]) == pytest.approx(case[key], abs=1e-6), key
        variants = {
            "se_robust": {"cov": "sandwich"},
            "se_opg": {"cov": "opg"},
            "se_cluster": {"cluster": case.get("cluster"), "cov": "sandwich"},
        }
        for key in variants.keys() & case.keys():
            assert_errors(fit_with(**variants[key]), case[key])
        if "se_expected" in case and case["family"] == "gaussian":
            assert_errors(fit_with(), case["se_expected"])
        if "profile_ci" in case:
            found = fit.confint(case["ci_level"], "profile", list(case["profile_ci"]))
            for parameter, ends in case["profile_ci"].items():
                np.testing.assert_allclose(found[parameter], ends, rtol=0, atol=1e-3 * case["se"][parameter])
    if "aic_order" in whole:
        assert jl.compare(fits).order == whole["aic_order"]
    for expected in whole.get("lrt", ()):
        test = jl.lrt(fits[expected["null"]], fits[expected["alternative"]])
        assert (test.statistic, test.df) == pytest.approx((expected["statistic"], expected["df"]), abs=1e-6)
        assert test.plain_pvalue == pytest.approx(expected["p_value"], rel=1e-5, abs=0)
        assert test.pvalue == pytest.approx(expected["p_value"] / (2 if "note" in expected else 1), rel=1e-5, abs=0)
