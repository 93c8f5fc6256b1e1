"""Maximum likelihood for any JAX function: one fit or a million, with standard errors and a verdict."""

import jax

from jaxlik import families, special
from jaxlik._builtin.distribution import distribution, mixture
from jaxlik._builtin.regression import regression
from jaxlik._data.numbers import shared
from jaxlik._errors import DataError, FitWarning, InputError, ModelError, NotComparableError, ShapeError
from jaxlik._model.model import Model
from jaxlik._model.pure import Solution
from jaxlik._params.constraints import bounded, covariance, ordered, positive, simplex, stationary
from jaxlik._results.compare import LikelihoodRatioTest, lrt
from jaxlik._results.fit import Fit, Fits
from jaxlik._status import Status

# Likelihoods need all the digits of float64, in the user's own arrays too.
jax.config.update("jax_enable_x64", True)

__all__ = [
    "DataError",
    "Fit",
    "FitWarning",
    "Fits",
    "InputError",
    "LikelihoodRatioTest",
    "Model",
    "ModelError",
    "NotComparableError",
    "ShapeError",
    "Solution",
    "Status",
    "bounded",
    "covariance",
    "distribution",
    "families",
    "lrt",
    "mixture",
    "ordered",
    "positive",
    "regression",
    "shared",
    "simplex",
    "special",
    "stationary",
]
