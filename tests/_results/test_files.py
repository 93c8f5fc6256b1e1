"""Saving and loading."""

import datetime
import json
import os
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import LINE, ROOT, draws, unwarned
from peers import Rayleigh

import jaxlik as jl

T = pd.DataFrame({"x": draws(90), "z": np.linspace(1, 5, 90), "a b": draws(90, seed=2), "g": list("pqr") * 30})
T = T.assign(y=T.x + draws(90, seed=1), n=np.random.default_rng(0).poisson(T.z), shop=np.repeat(["n", "e", "w"], 30))
T = T.assign(day=[datetime.date(2020, 1, 1 + i // 45) for i in range(90)])
KNOTS = [2.0, 3.0]
ATTRIBUTES = """params se names cov cov_method loglik k nobs dropped deviance aic aicc bic bicc hqic bic_deviance status
converged suspects message iterations backend backend_reason starts starts_at_best starts_diverged keys levels
residual_deviance null_deviance df_resid bic_prime mcfadden_r2 dispersion scale unbiased_scale""".split()  # noqa: SIM905
FITS = {
    "own": lambda: LINE.fit(T, cov="sandwich", weights=T.n),
    "own batch": lambda: LINE.fit_many(T.assign(y=T.y.mask(T.shop == "e")), by=["shop", "day"]),
    "one of a batch": lambda: jl.regression("y ~ x").fit_many(T, by="shop")["n"],
    "formula": lambda: jl.regression(
        "n ~ bs(z, knots=KNOTS) + C(g, contr.sum) * center(x) + I(`a b` ** 2) + poly(y, 2)", "poisson", offset="log(z)"
    ).fit(T),
    "groups": lambda: jl.regression("y ~ x + g", formulas={"sigma": "~ z"}).fit_many(T.drop(T.index[:30:3]), by="shop"),
    "ordinal": lambda: jl.regression("n ~ .", "ordinal", "probit").fit(T[["x", "g"]].assign(n=T.n.clip(upper=3))),
    "gamma": lambda: jl.regression("z ~ cr(x, df=3) - 1", "gamma").fit(T),
    "mixture": lambda: jl.mixture("normal", 2, censor=(None, 9)).fit(T.y + 5 * (T.z > 3)),
}


def round_trip(result, tmp_path, **options):
    result.save(tmp_path / "saved")
    return jl.load(tmp_path / "saved", **options)


@pytest.mark.parametrize("name", FITS)
def test_every_number_comes_back(name, tmp_path):
    with unwarned():
        fit = FITS[name]()
    loaded = round_trip(round_trip(fit, tmp_path), tmp_path)
    assert type(loaded) is type(fit) and loaded.summary() == fit.summary() and os.listdir(tmp_path) == ["saved"]
    for attribute in (attribute for attribute in ATTRIBUTES if hasattr(fit, attribute)):
        np.testing.assert_equal(getattr(loaded, attribute), getattr(fit, attribute), attribute)
    pd.testing.assert_frame_equal(loaded.to_frame(), fit.to_frame())
    np.testing.assert_equal(*(result.derive(lambda p: sum(p.values())).se for result in (loaded, fit)))
    assert np.all(np.equal(jl.compare({"saved": loaded, "fitted": fit}).differences["saved"], 0) == fit.converged)
    if isinstance(fit, jl.Fit):
        np.testing.assert_array_equal(loaded.pointwise("aic"), fit.pointwise("aic"))
    if hasattr(fit, "family"):
        pd.testing.assert_frame_equal(loaded.predict(T[1:9]), fit.predict(T[1:9]))


def test_a_file_of_version_1():
    fits = jl.load(ROOT / "tests" / "data" / "version1.jaxlik")
    assert fits.keys.tolist() == ["e", "n", "w"] and fits.status.tolist() == ["ok", "not_identified", "ok"]
    rows = T[T.shop == "w"]
    design = np.column_stack([pd.get_dummies(rows.g), rows.x, rows.z, rows.z**2])
    np.testing.assert_allclose(fits.predict(rows)["mean"], design @ np.linalg.lstsq(design, rows.y)[0], 1e-7)
    with pytest.raises(jl.DataError, match="only the levels"):
        fits.predict(rows.assign(g="s"))


def test_what_a_file_lacks_is_said(tmp_path):
    def half(values):
        return values / 2

    fit = jl.regression("z ~ half(x)", Rayleigh()).fit(T)
    loaded = round_trip(fit, tmp_path)
    for call, message in ((loaded.bootstrap, "streamed result lacks"), (lambda: loaded.predict(T), "not built in")):
        with pytest.raises(jl.InputError, match=message):
            call()
    with pytest.raises(jl.ModelError, match=r"half\(x\).*context="):
        round_trip(fit, tmp_path, context={"family": Rayleigh()}).predict(T)
    loaded = round_trip(fit, tmp_path, context={"family": Rayleigh(), "half": half})
    np.testing.assert_allclose(loaded.predict(T[:2]), fit.predict(T[:2]))


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["header.json"] = change(members["header.json"].decode())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("place", ["log(z)", "exp(x)"])
@pytest.mark.parametrize(
    "code", ["open('{}', 'w').close()", "np.save('{}', x)", "x.to_csv('{}')", "log(x, [open('{}', 'w') for i in x])"]
)
def test_no_code_from_a_file_runs(code, place, tmp_path):
    jl.regression("y ~ exp(x)", offset="log(z)").fit(T).save(tmp_path / "saved")
    code = json.dumps(code.format(tmp_path / "marker"))[1:-1]
    with pytest.raises(jl.ModelError, match="not run from a file"):
        jl.load(rewritten(tmp_path / "saved", lambda text: text.replace(place, code))).predict(T)
    assert os.listdir(tmp_path) == ["saved"]


def test_damaged_foreign_and_newer_files(tmp_path):
    path, fit = tmp_path / "saved", LINE.fit(T)
    fit.save(path)
    whole = path.read_bytes()
    for content in [whole[:size] for size in range(2, len(whole), 499)] + [
        whole.replace(fit.loglik.tobytes(), bytes(8))
    ]:
        path.write_bytes(content)
        with pytest.raises(jl.FileError, match="truncated or damaged"):
            jl.load(path)
    np.savez(tmp_path / "foreign.npz", x=[1])
    for other in (tmp_path / "foreign.npz", ROOT / "README.md"):
        with pytest.raises(jl.FileError, match="not a saved jaxlik result"):
            jl.load(other)
    path.write_bytes(whole)
    with pytest.raises(jl.FileError, match="version 4, newer"):
        jl.load(rewritten(path, lambda text: text.replace('"version": 3', '"version": 4')))


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    LINE.fit(T).save(tmp_path / "saved")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*saved"):
        LINE.fit(T[:9]).save(tmp_path / "saved")
    assert jl.load(tmp_path / "saved").nobs == 90 and os.listdir(tmp_path) == ["saved"]
