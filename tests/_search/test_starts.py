import jax.numpy as jnp
import numpy as np
import pytest
from gauntlet_models import model_of, table_of
from helpers import both_backends, draws, unwarned
from jax.scipy.stats import norm

import jaxlik as jl

T = np.arange(40.0)
WAVE = 2 * np.sin(1.1 * T) + draws(40)


def wave(p, t, y):
    return norm.logpdf(y, p["size"] * jnp.sin(p["frequency"] * t), p["sigma"])


@pytest.mark.parametrize(
    "frequency", [jl.bounded(0.9, 0.5, 1.5), jl.positive(0.9), 0.9], ids=["box", "positive", "free"]
)
def test_more_starts_leave_a_side_lobe(frequency):
    model = jl.Model(wave, {"frequency": frequency, "size": 1.0, "sigma": jl.positive(1.0)})
    one, several = model.fit(T, WAVE), model.fit(T, WAVE, starts=32)
    assert abs(one.params["frequency"] - 1.1) > 0.1 and abs(several.params["frequency"]) == pytest.approx(1.1, abs=0.01)
    assert several.starts == 32 and 0 < several.starts_at_best < 32 and "32 starts" in several.summary()
    null = model.fit(T, WAVE, fixed={"frequency": 1.1})
    with pytest.raises(jl.NotComparableError, match="below the null's"):
        jl.lrt(null, one)
    assert jl.lrt(null, several).pvalue > 0.01


def test_starts_depend_on_the_series_and_the_seed_alone():
    model = jl.Model(wave, {"frequency": 0.9, "size": 1.0, "sigma": jl.positive(1.0)})
    ys = np.sin(np.linspace(0.5, 1.4, 7)[:, None] * T) + draws(7, 40)
    with unwarned():
        fits = model.fit_many(jl.shared(T), ys, starts=5)
        assert [model.fit(T, y, starts=5).loglik for y in ys] == fits.loglik.tolist()
        assert model.fit_many(jl.shared(T), ys, starts=5, seed=1).loglik.tolist() != fits.loglik.tolist()


@both_backends
def test_a_collapsed_component_is_never_the_best(backend):
    fit = model_of("mixture-collapse").fit(table_of("mixture-collapse"), starts=16, backend=backend)
    assert fit.status == "ok" and min(fit.params["s1"], fit.params["s2"]) > 0.01 and fit.starts_diverged > 0
