"""The examples and the code in the manual run, and say what the text says."""

import re
import runpy

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, reference, unwarned
from matplotlib import pyplot

import jaxlik as jl


@pytest.fixture(autouse=True)
def _no_windows(monkeypatch, tmp_path):
    pyplot.switch_backend("agg")
    monkeypatch.setattr(pyplot, "show", lambda: pyplot.close("all"))
    monkeypatch.chdir(tmp_path)


def run(name, **options):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"), **options)


def test_coin():
    found = run("coin")
    assert found["fit"].params["chance"] == pytest.approx(0.26) == found["grid"][found["likelihood"].argmax()]
    assert found["fit"].loglik == pytest.approx(-2.05785521270884)


def test_normal_sample():
    found = run("normal_sample")
    fit, concentrated = found["fit"], found["concentrated_fit"]
    assert fit.params == pytest.approx({"mu": found["y"].mean(), "sigma": found["y"].std()})
    assert (concentrated.loglik, concentrated.aic) == pytest.approx((fit.loglik, fit.aic), abs=1e-8)
    assert fit.aic < found["log_normal_fit"].aic - 10


def test_lifetimes():
    with pytest.warns(jl.FitWarning, match="did not converge"):
        found = run("lifetimes")
    table, truth = found["table"], found["scale"] * (-np.log(0.9)) ** (1 / found["shape"])
    fitted = table.status == "ok"
    assert not fitted[table.failures == 0].any() and fitted[table.failures > 1].all()
    assert table[["b10", "lower", "upper"]].notna().eq(fitted, axis=0).all(axis=None)
    assert ((table.lower < truth) & (truth < table.upper))[fitted].mean() == pytest.approx(0.95, abs=0.015)


def test_forecasts():
    table = run("forecasts")["forecast"]("other", pyplot.subplots()[1])
    assert len(table) == 58 * 6 and table.y.between(table.lower, table.upper).mean() > 0.85


def test_dose_response():
    found = run("dose_response")
    ends = found["fit"].confint(0.99)
    assert all(ends[name][0] < value < ends[name][1] for name, value in found["truth"].items())
    assert found["test"].pvalue < 0.001


def test_titanic(capsys):
    case, _ = reference("titanic_logit")
    assert run("titanic")["fits"]["interaction"].deviance == pytest.approx(case["deviance"])
    assert f"{case['bic_raftery']:.2f}    {case['bic_prime']:.2f}" in capsys.readouterr().out


def test_gallery():
    found = run("gallery")
    lower, upper = found["flood"].confint(method="profile")
    assert lower < 100 + 200 * ((-np.log(0.99)) ** -0.15 - 1) < upper and found["fits"].converged.all()
    found["figure"].draw_without_rendering()
    assert all(ax.get_position().width > 0.15 for ax in found["axes"])


def test_demo(capsys):
    found = run("demo", run_name="__main__")
    assert "1001 series" in capsys.readouterr().out
    best = pd.read_csv(ROOT / "examples" / "data" / "m3_best.csv")["best_loglik"]
    for starts, share in ((1, 0.8), (8, 0.98)):
        fits = found["model"].fit_many(found["panel"], by="series", order="t", starts=starts)
        assert fits.converged.all() and set(fits.backend) == {"kernel"}
        assert np.mean(fits.loglik > best - 0.01) >= share


def test_the_reference_lists_every_public_name():
    pages = "".join(page.read_text() for page in (ROOT / "docs" / "reference").glob("*.md"))
    assert set(re.findall(r"^::: jaxlik\.(\w+)$", pages, re.MULTILINE)) == set(jl.__all__)
    assert set(re.findall(r"^::: jaxlik\.extend\.(\w+)$", pages, re.MULTILINE)) == {*jl.extend.__all__} - {*jl.__all__}


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda p: p.name)
def test_page(page, capsys):
    """A text block right after a Python block is its output. Links must lead somewhere."""
    text, names = page.read_text(), {}
    for code, output in re.findall(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", text, re.DOTALL):
        with unwarned():
            exec(code, names)
        assert capsys.readouterr().out.split() == output.split()
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([\w./-]+)[#)]", text))
