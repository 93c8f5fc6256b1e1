"""Each diagnosis by its name, with a case that meets it and the verdict that must follow."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import LOCATION_SCALE, NORMAL, draws, normal, unwarned
from test_verdicts import COUNTS, FAULTS, X, Z

import jaxlik as jl
from jaxlik._verdict import examine, flat, valleys

AMONG_FAULTS = {
    "overflow": ("unbounded", "constant"),
    "spike": ("unbounded", "exact line"),
    "bad_start": ("support_edge", "uniform"),
    "cliff_or_kink": ("not_smooth", "change point"),
    "infinite_derivative": ("bad_derivative", "root of zero"),
    "wrong_derivative": ("bad_derivative", "wrong rule"),
    "narrow_valley": ("bad_derivative", "all of it stopped"),
    "unreached_bound": ("on_bound", "root of the parameter"),
    "far_limit": ("no_finite_maximum", "underdispersed"),
    "asymptote": ("no_finite_maximum", "all censored"),
    "sharp_peak": ("no_finite_maximum", "separation off centre"),
    "saddle": ("ok", "start on a bound"),
    "ridge": ("not_identified", "two variances"),
    "unpolished_valley": ("not_identified", "collinear"),
    "unfinished_search": ("precision", "covariate far from 0"),
}
BANANA = jl.Model(lambda p, y: -1e10 * (p["b"] - p["a"] ** 2) ** 2 - (y - p["a"]) ** 2, {"a": 0.0, "b": 0.0})
NARROW = X[0].astype(np.float32)
ROUNDED = jl.Model(lambda p, y: normal(p, y - NARROW), LOCATION_SCALE)
TWINS = jl.Model(lambda p, x, y: -((y - x @ p["b"]) ** 2), {"b": np.zeros(2)})
OTHERS = {
    "out_of_iterations": ("max_iterations", lambda: NORMAL.fit_many(Z + 50, max_iterations=1)),
    "pole": ("unbounded", lambda: jl.distribution("gpd").fit_many(abs(draws(200, 5)), starts=1)),
    "steady_rise": ("unbounded", lambda: jl.distribution("beta").fit_many(np.full((2, 60), [[0.3], [0.8]]))),
    "bent_valley": ("ok", lambda: BANANA.fit_many(Z[:, :1])),
    "false_saddle": ("not_identified", lambda: jl.mixture("poisson").fit_many(COUNTS.clip(2, 5), starts=1)),
    "dependent_columns": ("not_identified", lambda: TWINS.fit_many(np.stack([X, 2 * X], axis=2), Z)),
    "marked_kink": ("not_smooth", lambda: jl.distribution("laplace").fit_many(Z[:, :59])),
    "rounded_constant": ("precision", lambda: ROUNDED.fit_many(Z)),
}


def statuses_after(name, fits):
    return {status for status, met in zip(fits.status, fits.diagnoses, strict=True) if name in met}


@pytest.mark.parametrize("name", AMONG_FAULTS)
def test_among_the_known_faults(name):
    status, fault = AMONG_FAULTS[name]
    _, loglik, params, *data = FAULTS[status][fault]
    with unwarned():
        assert statuses_after(name, jl.Model(loglik, params).fit_many(*data)) == {status}


@pytest.mark.parametrize("name", OTHERS)
def test_other_cases(name):
    status, fitted = OTHERS[name]
    with unwarned():
        assert statuses_after(name, fitted()) == {status}


@pytest.fixture
def alone(monkeypatch):
    """The last diagnoses catch what the others miss, which no simple case does. So they are tried without them."""

    def fit(diagnosis, model, *data):
        monkeypatch.setattr(examine, "DIAGNOSES", (diagnosis, flat.undiagnosed))
        with unwarned():
            found = model.fit(*data)
        assert found.diagnoses[0] == diagnosis.__name__
        return found

    return fit


def test_valley(alone):
    fit = alone(
        valleys.valley, jl.Model(lambda p, y: -1 / p["a"] - (y - p["b"]) ** 2, {"a": jl.positive(1), "b": 0}), [2]
    )
    assert (fit.status, fit.suspects) == ("no_finite_maximum", ("a",)) and fit.params["b"] == pytest.approx(2)


def test_higher_by_sampling(alone):
    fit = alone(flat.higher_by_sampling, jl.Model(lambda p, y: -((p["a"] ** 2 - y) ** 2), {"a": 0.0}), [4])
    assert fit.status == "ok" and abs(fit.params["a"]) == pytest.approx(2)


def test_stalled_by_rounding(alone):
    noisy = jl.Model(
        lambda p, y: -(y * y - 2 * y * p["a"] + p["a"] ** 2) * p["b"] + jnp.log(p["b"]), {"a": 1e5, "b": 1.0}
    )
    assert alone(flat.stalled_by_rounding, noisy, Z[0] + 1e5).status == "precision"


def test_undiagnosed(alone):
    assert (
        alone(flat.undiagnosed, jl.Model(lambda p, y: -abs(y - p["a"]), {"a": 0.0}), [1, 2, 4]).status
        == "not_a_maximum"
    )


def test_no_diagnosis_lacks_a_test():
    tested = {*AMONG_FAULTS, *OTHERS, *(name.removeprefix("test_") for name in globals())}
    assert {diagnosis.__name__ for diagnosis in examine.DIAGNOSES} <= tested


def test_the_trail_is_in_order_and_survives_files_and_checkpoints(tmp_path):
    _, loglik, params, y = FAULTS["support_edge"]["uniform"]
    with unwarned():
        fits = [jl.Model(loglik, params).fit_many(y, checkpoint=tmp_path / "kept") for _ in range(2)]
    fits[0].save(tmp_path / "fits")
    for result in (*fits, jl.load(tmp_path / "fits")):
        assert set(result.diagnoses) == {("bad_start", "cliff_or_kink")}
    assert NORMAL.fit(Z[0]).diagnoses == ()
