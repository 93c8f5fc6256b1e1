"""Summaries and pictures."""

import numpy as np
import pandas as pd
import pytest
from helpers import NORMAL, draws, unwarned
from matplotlib.figure import Figure
from scipy import stats

import jaxlik as jl

LABEL = "<script>$\\x$"
Y = 5 + draws(200)
T = pd.DataFrame({"y": Y, "x": draws(200, seed=1), "g": ["!", LABEL] * 100, "key": np.repeat([LABEL, "_b"], 100)})


def test_html_escapes_labels_and_leads_with_the_verdict():
    fit = jl.regression("y ~ g").fit(T)
    for shown in (fit, fit.summary(), jl.regression("y ~ g").fit_many(T, by="key"), jl.compare({LABEL: fit})):
        assert "<script>" not in shown._repr_html_() and "&lt;script&gt;" in shown._repr_html_()
    assert fit._repr_html_().index("ok: ") < fit._repr_html_().index("<table>")


def test_the_summary_of_a_large_batch_is_short():
    samples = draws(50_000, 4)
    samples[:7] = 1
    with unwarned():
        text = NORMAL.fit_many(samples).summary()
    assert text.startswith("50000 series: 49993 ok, 7 unbounded") and len(text.splitlines()) < 10


def drawn(picture, *arguments, **options):
    ax = Figure().subplots()
    assert picture(*arguments, ax=ax, **options) is ax
    ax.figure.draw_without_rendering()
    return ax


@pytest.mark.parametrize("name", sorted(set(jl.plot.__all__) - {"forecast"}))
def test_every_picture_of_one_fit_and_of_a_batch(name):
    model = jl.regression("y ~ x + g")
    for result in [model.fit_many(T, by="key")] + [model.fit(T)] * (name != "overview"):
        ax = drawn(getattr(jl.plot, name), result)
        assert ax.has_data() and ax.get_xlabel()


def test_what_the_pictures_show():
    fit = jl.distribution("normal").fit(Y)
    values, heights = drawn(jl.plot.likelihood, fit, "mu").lines[0].get_data()
    np.testing.assert_allclose(heights, -100 * np.log1p((values - Y.mean()) ** 2 / Y.var()), atol=1e-8)
    ax = drawn(jl.plot.histogram, {LABEL: fit, "gamma": jl.distribution("gamma").fit(Y)})
    values, density = ax.lines[0].get_data()
    np.testing.assert_allclose(density, stats.norm.pdf(values, Y.mean(), Y.std()))
    points = drawn(jl.plot.qq, fit).collections[-1].get_offsets()
    np.testing.assert_allclose(points[:, 1], np.sort(stats.zscore(Y)), atol=1e-9)
    ring = drawn(jl.plot.contour, fit, levels=[0.95]).collections[0].get_paths()[0].vertices
    found = NORMAL.loglik({"mu": ring[:, 0], "sigma": ring[:, 1]}, Y)
    np.testing.assert_allclose(fit.loglik - found, stats.chi2.ppf(0.95, 2) / 2, atol=0.03)
    bars = drawn(jl.plot.coefficients, fit).collections[0].get_segments()
    np.testing.assert_allclose(bars[1][:, 0], fit.confint()["sigma"])


def test_pictures_that_cannot_be_drawn():
    with pytest.raises(jl.InputError, match="built-in"):
        drawn(jl.plot.qq, NORMAL.fit(Y))
    with unwarned(), pytest.raises(jl.InputError, match="no maximum"):
        drawn(jl.plot.likelihood, NORMAL.fit([1, 1]))


def test_a_wild_estimate_does_not_flatten_the_overview():
    samples = draws(100, 30)
    samples[0] += 1000
    ax = drawn(jl.plot.overview, NORMAL.fit_many(samples), "mu")
    assert samples[1:].mean(axis=1).max() < ax.get_ylim()[1] < 2
    assert ax.lines[-1].get_xydata().tolist() == [[99, ax.get_ylim()[1]]]


def test_pictures_of_time_series():
    table = pd.DataFrame({"shop": np.repeat(["calm", "rising"], 100), "sales": Y + np.r_[[0] * 100, range(100)]})
    table.loc[50, "sales"] = np.nan
    options = {"by": "shop", "columns": {"y": "sales"}}
    choice = jl.best_ets(table, forms=["ANN", "AAN"], **options)
    ax = drawn(jl.plot.forecast, choice, 3)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["calm, ANN", "rising, AAN"]
    assert ax.get_ylabel() == "sales"
    np.testing.assert_array_equal(ax.lines[2].get_ydata(), table.sales[-60:])
    np.testing.assert_allclose(ax.lines[3].get_ydata()[1:], 5 + np.arange(100, 103), atol=0.5)
    calm = choice.best_fit("calm")
    np.testing.assert_allclose(
        drawn(jl.plot.qq, calm).collections[-1].get_offsets()[:, 1],
        np.sort(stats.zscore(table.sales[:100].dropna())),
        atol=0.02,
    )
    assert 50 not in drawn(jl.plot.residuals, calm).collections[0].get_offsets()[:, 0]
