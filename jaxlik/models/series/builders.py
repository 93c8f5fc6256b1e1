"""The functions that build time-series models."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxlik import families
from jaxlik.extend import Constraint, Declarations, Model, ModelError, Params, SeriesModel, check_count
from jaxlik.families import Family, LocationScale
from jaxlik.models.series.arima import Arima
from jaxlik.models.series.ets import UNIT_MEAN, Ets
from jaxlik.models.series.garch import Garch
from jaxlik.models.series.hmm import Hmm
from jaxlik.models.series.state_space import READY, StateSpace

MOST_STATES = 200


def _within_limit(states: int, what: str) -> None:
    if states > MOST_STATES:
        remedy = "Use Fourier terms as regressors."
        raise ModelError(f"{what} needs {states} states, and the limit is {MOST_STATES}. {remedy}")


def ets(form: str = "ANN", period: int = 1, family: str | Family = "normal") -> Model:
    """Exponential smoothing, with its initial states estimated.

    Args:
        form: The error (A or M), the trend (N, A or Ad) and the season (N, A or M), as in `"MAdM"`.
        period: The length of the season.
        family: The distribution of the error, on the real line. A multiplicative error may also be gamma, inverse
            Gaussian or log-normal.
    """
    parts = re.fullmatch("([AM])(N|Ad|A)([NAM])", str(form).replace(",", "").replace(" ", ""))
    base = families.named(family)
    if not parts:
        wanted = "an error (A, M), a trend (N, A, Ad) and a season (N, A, M)"
        raise ModelError(f"form={form!r} must be {wanted}, as in 'AAdN'.")
    error, trend, season = parts.groups()
    length = check_count(period, f"For {form}, period", 1 if season == "N" else 2)
    _within_limit(0 if season == "N" else length, "This season")
    has_unit_mean = isinstance(base, Family) and base.name in UNIT_MEAN and error == "M"
    if not isinstance(base, Family) or not (isinstance(base, LocationScale) or has_unit_mean):
        wanted = f"a family on the real line, or under M one of {list(UNIT_MEAN)}"
        raise ModelError(f"The error must be {wanted}, not {family!r}.")
    return SeriesModel(Ets(error, trend, season, 1 if season == "N" else int(period), base))


def _orders(values: Sequence[int], name: str, count: int) -> tuple[Any, ...]:
    if np.shape(values) != (count,):
        raise ModelError(f"{name}={values!r} must be {'(p, d, q)' if count == 3 else '(P, D, Q, period)'}.")
    return tuple(check_count(value, f"Each of {name}", 0) for value in values)


def arima(
    order: Sequence[int] = (1, 0, 0),
    seasonal: Sequence[int] | None = None,
    regressors: str | Sequence[str] = (),
    constant: bool | None = None,
) -> Model:
    """A regression with seasonal ARIMA errors, by the exact likelihood. It is stationary and invertible.

    Args:
        order: (p, d, q), the numbers of autoregressive terms, differences and moving-average terms.
        seasonal: (P, D, Q, period), the same at the seasonal lag, and the length of the season.
        regressors: Column names. With arrays, pass them to `fit` after y.
        constant: Whether there is a `mean`, or after one difference a `drift`. By default only a mean.
    """
    short, long = _orders(order, "order", 3), _orders((0, 0, 0, 1) if seasonal is None else seasonal, "seasonal", 4)
    long = (*long[:3], check_count(long[3], "The period", 2)) if any(long[:3]) else (0, 0, 0, 1)
    names, differences = (regressors,) if isinstance(regressors, str) else tuple(regressors), short[1] + long[1]
    if constant and differences > 1:
        raise ModelError("Two differences remove a constant and a drift. Leave constant= out.")
    model = Arima(short, long, names, not differences if constant is None else bool(constant))
    _within_limit(max(short[0] + long[0] * long[3], short[2] + long[2] * long[3] + 1) + model.lost, str(model))
    for name in names:
        if re.fullmatch(r"s?(ar|ma)\d+|mean|drift|sigma2", name) or names.count(name) > 1:
            raise ModelError(f"The regressor {name!r} has the name of another parameter. Rename it.")
    return SeriesModel(model)


def garch(p: int = 1, q: int = 1, form: str = "garch", family: str | Family = "normal") -> Model:
    """A constant mean with a GARCH variance, for returns in any units.

    Args:
        p: Lags of the errors, with the coefficients `alpha`.
        q: Lags of the variance, with the coefficients `beta`.
        form: `"garch"`; or `"gjr"` or `"egarch"`, whose `gamma` lets a fall count differently from a rise.
        family: `"normal"` or `"student_t"`.
    """
    if form not in ("garch", "gjr", "egarch"):
        raise ModelError(f"form={form!r} must be 'garch', 'gjr' or 'egarch'.")
    if (base := families.named(family)) not in (families.normal, families.student_t):
        raise ModelError(f"family={family!r} must be 'normal' or 'student_t'.")
    _within_limit(check_count(p, "p", 1) + check_count(q, "q", 0), "This order")
    return SeriesModel(Garch(int(p), int(q), form, base is families.student_t))


def state_space(
    system: str | Callable[[Params], Params],
    params: Declarations | None = None,
    diffuse: bool | Sequence[bool] = False,
    start: Callable[..., Params] | None = None,
) -> Model:
    """A linear Gaussian state-space model, fitted by the Kalman filter.

    It has `y = offset + design @ state + noise`, and the next state is `drift + transition @ state + shock`.

    Args:
        system: `"local_level"`, `"local_trend"`, or a JAX function of the parameters that returns a dict of
            `design`, `transition` and `state_cov`, and any of `obs_cov`, `offset` and `drift`.
        params: As for a `Model`.
        diffuse: Whether all states, or each, start wholly unknown. The others start at their stationary distribution.
        start: As for a `Model`.
    """
    if isinstance(system, str) and system in READY and params is None:
        return SeriesModel(READY[system])
    if not callable(system) or not isinstance(params, Mapping):
        raise ModelError(f"state_space takes one of {list(READY)} alone, or a function and its params.")
    starts = tuple((name, v if isinstance(v, Constraint) else Constraint(v)) for name, v in params.items())
    model = StateSpace("", system, starts, tuple(map(bool, diffuse)) if np.ndim(diffuse) else bool(diffuse), start)  # type: ignore[arg-type]
    _within_limit(model.shape[1], "This system")
    if np.size(diffuse) not in (1, model.shape[1]):
        raise ModelError(f"diffuse= has {np.size(diffuse)} entries, but there are {model.shape[1]} states.")
    return SeriesModel(model)


def hmm(family: str | Family = "normal", states: int = 2, initial: str = "uniform", trials: int = 1) -> Model:
    """A hidden Markov model. `p12` is the chance of moving from state 1 to 2, and `mu1` belongs to state 1.

    Args:
        family: The distribution of y within a state.
        states: The number of hidden states.
        initial: The distribution of the first state: `"uniform"` or `"stationary"`.
        trials: The number of trials, for the binomial families.
    """
    if initial not in ("uniform", "stationary"):
        raise ModelError(f"initial={initial!r} must be 'uniform' or 'stationary'.")
    if not isinstance(base := families.named(family), Family):
        raise ModelError(f"Give {family} its number of levels, as in jl.families.{family}(3).")
    _within_limit(check_count(states, "states", 2) ** 2, "The transition matrix")
    model = Hmm(base, int(states), initial == "stationary", float(check_count(trials, "trials", 1)))
    model.params()  # so that an unsuitable family fails here
    return SeriesModel(model)
