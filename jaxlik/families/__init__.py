"""Distributions for the built-in models and for your own likelihoods.

Each has `logpdf`, `logcdf`, `logsf`, `log_between`, `quantile`, `mean`, `variance`, `sample` and `start`.
"""

from jaxlik.families import _discrete, _positive, _real
from jaxlik.families._categorical import Categorical, Ordinal, multinomial, ordinal
from jaxlik.families._derived import LogOf, censored, log_of, shifted, truncated, with_fractions, zero_inflated
from jaxlik.families._family import ALL, Family, named
from jaxlik.families._links import LINKS, linked, plain
from jaxlik.families._mixture import Mixture, mixture
from jaxlik.families._real import LocationScale
from jaxlik.families._types import COUNTS, NON_NEGATIVE, POSITIVE, REAL, UNIT, Support

normal = _real.Normal()
student_t = _real.StudentT()
laplace = _real.Laplace()
asymmetric_laplace = _real.AsymmetricLaplace()
s = _real.S()
generalised_normal = _real.GeneralisedNormal()
logistic = _real.Logistic()
skew_normal = _real.SkewNormal()
gumbel = _real.Gumbel()
gev = _real.GEV()

lognormal = log_of(normal, "lognormal")
log_laplace = log_of(laplace)
log_s = log_of(s)
log_generalised_normal = log_of(generalised_normal)
log_logistic = log_of(logistic)
box_cox_normal = _positive.BoxCoxNormal()
folded_normal = _positive.FoldedNormal()
rectified_normal = _positive.RectifiedNormal()
exponential = _positive.Exponential()
gamma = _positive.Gamma()
chi_squared = _positive.CHI_SQUARED
inverse_gaussian = _positive.InverseGaussian()
weibull = _positive.Weibull()
gpd = _positive.GPD()

beta = _positive.Beta()
logit_normal = _positive.LogitNormal(normal, "logit_normal")

binomial = _discrete.Binomial()
beta_binomial = _discrete.BetaBinomial()
poisson = _discrete.Poisson()
negative_binomial = _discrete.NegativeBinomial()
geometric = _discrete.Geometric()
zero_inflated_binomial = zero_inflated(binomial)
zero_inflated_beta_binomial = zero_inflated(beta_binomial)
zero_inflated_poisson = zero_inflated(poisson)
zero_inflated_negative_binomial = zero_inflated(negative_binomial)
zero_inflated_geometric = zero_inflated(geometric)

ALL.update({family.name: family for family in list(vars().values()) if isinstance(family, Family)})

__all__ = [
    "ALL",
    "COUNTS",
    "LINKS",
    "NON_NEGATIVE",
    "POSITIVE",
    "REAL",
    "UNIT",
    "Categorical",
    "Family",
    "LocationScale",
    "LogOf",
    "Mixture",
    "Ordinal",
    "Support",
    "censored",
    "linked",
    "log_of",
    "mixture",
    "multinomial",
    "named",
    "ordinal",
    "plain",
    "shifted",
    "truncated",
    "with_fractions",
    "zero_inflated",
    *ALL,
]
