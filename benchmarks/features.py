"""The public features, each with data to try it on and the peers that do the same for one series."""

import functools
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from inference import minos
from scipy import signal, stats
from workloads import WORKLOADS, lifetimes, logistic, returns

import jaxlik as jl


class Feature(NamedTuple):
    call: Callable  # (data, options) -> a result. The options hold `by` for a long table, and `many` for a batch.
    simulate: Callable  # (random, series, rows) -> arrays by name
    peers: dict  # by name, a function of one series' arrays
    most_rows: float = 2e7  # of all series together, so that no cell takes long
    fewest_rows: int = 0  # of each
    formula: bool = False  # it takes tables alone


def fit(model, data, options, **more):
    options = dict(options)
    return (model.fit_many if options.pop("many", False) else model.fit)(*data, **options, **more)


def of(model, finish=lambda fits: fits.se, **more):
    return lambda data, options: finish(fit(model, data, options, **more))


def survival(random, series, rows):
    return dict(zip(("time", "event"), lifetimes(random, series, rows), strict=True))


def positive(random, series, rows):
    return {"y": random.gamma(3, 2, (series, rows))}


def two_humps(random, series, rows):
    return {"y": random.normal(size=(series, rows)) + 4 * (random.random((series, rows)) < 0.4)}


def wandering(random, series, rows):
    shocks = random.normal(size=(2, series, rows))
    return {"y": 50 + signal.lfilter([1], [1, -0.6], shocks[0]).cumsum(axis=1) / 2 + shocks[1]}


def outcomes(width, random, series, rows):
    x = random.normal(size=(series, rows, width))
    return {"x": x, "y": 1.0 * (random.logistic(size=(series, rows)) < x @ np.linspace(-1, 1, width) / width**0.5)}


def minuit(time, event):
    from iminuit import Minuit

    def cost(shape, scale):
        z = shape * np.log(time / scale)
        return np.sum(np.exp(z) - event * (np.log(shape / time) + z))

    found = Minuit(cost, shape=1.0, scale=1.0)
    found.errordef, found.limits = Minuit.LIKELIHOOD, (1e-9, None)
    return found.migrad().hesse().errors


def scikit_logistic(x, y):
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(C=np.inf, fit_intercept=False, solver="newton-cholesky", tol=1e-8).fit(x, y)


def logit(x, y, **options):
    from statsmodels.api import Logit

    return Logit(y, x).fit(disp=0, **options)


def scikit_mixture(y):
    from sklearn.mixture import GaussianMixture

    return GaussianMixture(2, n_init=8, tol=1e-8, max_iter=1000, covariance_type="diag").fit(y[:, None])


def statsforecast(name, y, **options):
    from statsforecast import models

    return getattr(models, name)(**options).fit(y).predict(12, level=[95])


def arch(y):
    from arch import arch_model

    return arch_model(y).fit(disp="off", cov_type="classic").std_err


def local_level(y):
    from statsmodels.tsa.api import UnobservedComponents

    return UnobservedComponents(y, "local level").fit(disp=0).bse


def switching(y):
    from statsmodels.tsa.api import MarkovRegression

    return MarkovRegression(y, 2, switching_variance=True).fit(disp=0).bse


def scipy_search(y):
    families = {stats.norm: {}, stats.gamma: {"floc": 0}, stats.weibull_min: {"floc": 0}}
    return [family.nnlf(family.fit(y, **held), y) for family, held in families.items()]


def saved_and_loaded(fits):
    with tempfile.TemporaryDirectory() as folder:
        fits.save(f"{folder}/fits")
        return jl.load(f"{folder}/fits").to_frame()


def tested(data, options):
    fits = {"exponential": fit(WEIBULL, data, options, fixed={"shape": 1}), "weibull": fit(WEIBULL, data, options)}
    return jl.lrt(*fits.values()).pvalue, jl.compare(fits).best


def b10(p):
    return jl.families.weibull.quantile(0.1, **p)


def regressions(width):
    own, formula = jl.Model(logistic, {"beta": np.zeros(width)}), formula_of(width)
    peers = {"scikit-learn": scikit_logistic, "statsmodels": lambda x, y: logit(x, y).bse}
    data, sizes = functools.partial(outcomes, width), (min(2e7 / width, 6e9 / width**2), 10 * width + 10)
    return {
        f"own logistic, {width}": Feature(of(own), data, peers, *sizes),
        f"formula logistic, {width}": Feature(of(formula), data, peers, *sizes, formula=True),
    }


def formula_of(width):
    return jl.regression("y ~ 0 + " + " + ".join(f"x{i}" for i in range(width)), "binomial")


def forecast(fits):
    return fits.forecast(12)


WEIBULL, FIVE = jl.Model(WORKLOADS["weibull"].loglik, WORKLOADS["weibull"].params), functools.partial(outcomes, 5)
FEATURES = {
    "own Weibull": Feature(of(WEIBULL), survival, {"iminuit": minuit}),
    **regressions(2),
    **regressions(20),
    **regressions(100),
    **regressions(500),
    "distribution": Feature(of(jl.distribution("gamma")), positive, {"SciPy": lambda y: stats.gamma.fit(y, floc=0)}),
    "mixture": Feature(of(jl.mixture("normal", 2)), two_humps, {"scikit-learn": scikit_mixture}, 3e5),
    "ETS and forecast": Feature(
        of(jl.ets("AAdN"), forecast),
        wandering,
        {"statsforecast": functools.partial(statsforecast, "AutoETS", model="AAN", damped=True)},
        3e5,
    ),
    "ARIMA and forecast": Feature(
        of(jl.arima((1, 1, 1)), forecast),
        wandering,
        {"statsforecast": functools.partial(statsforecast, "ARIMA", order=(1, 1, 1))},
        3e5,
    ),
    "GARCH": Feature(of(jl.garch()), lambda *size: {"y": returns(*size)[0]}, {"arch": arch}, 3e6, 200),
    "state space": Feature(of(jl.state_space("local_level")), wandering, {"statsmodels": local_level}, 3e6),
    "hidden Markov": Feature(of(jl.hmm("normal", 2)), two_humps, {"statsmodels": switching}, 3e5),
    "sandwich errors": Feature(
        of(formula_of(5), cov="sandwich"),
        FIVE,
        {"statsmodels": lambda x, y: logit(x, y, cov_type="HC0")},
        3e6,
        60,
        True,
    ),
    "predictions": Feature(
        of(formula_of(5), lambda fits: fits.predict({f"x{i}": [0.0, 1.0] for i in range(5)})),
        FIVE,
        {"statsmodels": lambda x, y: logit(x, y).get_prediction(x[:2]).summary_frame()},
        3e6,
        60,
        True,
    ),
    "profile intervals": Feature(of(WEIBULL, lambda f: f.confint(method="profile")), survival, {"iminuit": minos}, 3e6),
    "bootstrap of 199": Feature(
        of(WEIBULL, lambda fits: fits.bootstrap(199)),
        survival,
        {"iminuit": lambda *data: [minuit(*row) for row in zip(*resampled(data), strict=True)]},
        1e4,
    ),
    "derived quantity": Feature(of(WEIBULL, lambda fits: fits.derive(b10).confint()), survival, {"iminuit": minuit}),
    "test and comparison": Feature(tested, survival, {"iminuit": minuit}),
    "save and load": Feature(of(WEIBULL, saved_and_loaded), survival, {"iminuit": minuit}),
    "choice of family": Feature(
        lambda data, options: jl.best_distribution(*data, families=["normal", "gamma", "weibull"], **options).best,
        positive,
        {"SciPy": scipy_search},
        3e6,
    ),
    "choice of ETS": Feature(
        lambda data, options: jl.best_ets(*data, **options).forecast(12),
        wandering,
        {"statsforecast": functools.partial(statsforecast, "AutoETS")},
        3e4,
    ),
    "choice of ARIMA": Feature(
        lambda data, options: jl.best_arima(*data, d=1, **options).forecast(12),
        wandering,
        {"statsforecast": functools.partial(statsforecast, "AutoARIMA", d=1, max_p=2, max_q=2, stepwise=False)},
        1e4,
    ),
    "stepwise": Feature(of(formula_of(5), lambda fits: jl.stepwise(fits).formula), FIVE, {}, 1e6, 60, True),
}


def resampled(data):
    rows = np.random.default_rng(0).integers(0, len(data[0]), (199, len(data[0])))
    return [column[rows] for column in data]
