"""An objective that is made from another one reuses its trace."""

import numpy as np
import pytest
from helpers import LOCATION_SCALE, draws, normal

import jaxlik as jl


def test_weights_replicates_and_profiles_trace_the_function_once(capsys):
    def loglik(p, y):
        print("traced")
        return normal(p, y)

    model, y, counts = jl.Model(loglik, LOCATION_SCALE), draws(40), 1 + np.arange(40) % 3
    fit = model.fit(y)
    fit.bootstrap(20)
    ends = fit.derive(lambda p: p["mu"] + 0 * p["sigma"]).confint(method="profile")
    assert ends == pytest.approx(fit.confint(method="profile")["mu"], rel=1e-3)
    assert model.fit(y, weights=counts).params["mu"] == pytest.approx(np.average(y, weights=counts))
    assert capsys.readouterr().out.split() == ["traced"]
