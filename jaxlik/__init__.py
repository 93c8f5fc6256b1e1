"""Maximum likelihood for any JAX function: one fit or a million, with standard errors and a verdict."""

import jax

from jaxlik import extend, families, plot, special
from jaxlik._data.numbers import shared
from jaxlik._errors import DataError, FileError, FitWarning, InputError, ModelError, NotComparableError, ShapeError
from jaxlik._model import Model
from jaxlik._params.constraints import bounded, covariance, invertible, ordered, positive, simplex, stationary
from jaxlik._problem.pure import Solution
from jaxlik._results.choice import Comparison, compare
from jaxlik._results.derived import Derived
from jaxlik._results.fit import Fit, Fits, load
from jaxlik._results.hypotheses import HypothesisTest, LikelihoodRatioTest, VuongTest, lrt, score_test, vuong, wald_test
from jaxlik._results.intervals import Bootstrap, Profile
from jaxlik._series.results import Selection
from jaxlik._status import Status
from jaxlik.models.distribution import best_distribution, distribution, mixture
from jaxlik.models.regression import regression
from jaxlik.models.series.builders import arima, ets, garch, hmm, state_space
from jaxlik.models.series.selection import best_arima, best_ets
from jaxlik.models.stepwise import Stepwise, stepwise

# Likelihoods need all the digits of float64, in the user's own arrays too.
jax.config.update("jax_enable_x64", True)

__all__ = [
    "Bootstrap",
    "Comparison",
    "DataError",
    "Derived",
    "FileError",
    "Fit",
    "FitWarning",
    "Fits",
    "HypothesisTest",
    "InputError",
    "LikelihoodRatioTest",
    "Model",
    "ModelError",
    "NotComparableError",
    "Profile",
    "Selection",
    "ShapeError",
    "Solution",
    "Status",
    "Stepwise",
    "VuongTest",
    "arima",
    "best_arima",
    "best_distribution",
    "best_ets",
    "bounded",
    "compare",
    "covariance",
    "distribution",
    "ets",
    "extend",
    "families",
    "garch",
    "hmm",
    "invertible",
    "load",
    "lrt",
    "mixture",
    "ordered",
    "plot",
    "positive",
    "regression",
    "score_test",
    "shared",
    "simplex",
    "special",
    "state_space",
    "stationary",
    "stepwise",
    "vuong",
    "wald_test",
]
