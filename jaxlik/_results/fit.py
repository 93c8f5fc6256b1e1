"""The results of one fit and of many. Both read the same record, and have the same attributes."""

import dataclasses
import functools
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxlik._errors import InputError, check_count
from jaxlik._inference.delta import critical_values
from jaxlik._params.space import labels
from jaxlik._results import files, intervals, stored, summary
from jaxlik._results.derived import Derived, OfParams
from jaxlik._results.intervals import Bootstrap, Profile
from jaxlik._results.view import Description, View

CRITERIA = ("aic", "aicc", "bic", "bicc", "hqic")
_STATISTICS = ("loglik", "k", "nobs", "dropped", "deviance", *CRITERIA, "bic_deviance")


def checked_criterion(criterion: str) -> str:
    if criterion not in CRITERIA:
        raise InputError(f"criterion={criterion!r} must be one of {list(CRITERIA)}.")
    return criterion


def _column(name: str, doc: str) -> property:
    return property(lambda result: result.view._value(name), doc=doc)


def _text(name: str, doc: str) -> property:
    return property(lambda result: result.view._text(name), doc=doc)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What `Fit` and `Fits` share.

    A model adds methods to both by a subclass: `class MyResult(Result, of=MyDescription)`.
    """

    view: View
    """What those methods read. Others have no need of it."""

    def __init_subclass__(cls, of: type[Description] | None = None) -> None:
        if of:
            of.methods = cls

    @classmethod
    def of(cls, view: View) -> Any:
        """The `Fit` or the `Fits` of a view, with the methods of its model."""
        return _with_methods(Fits if view.is_batch else Fit, view.description.methods)(view)

    def __reduce__(self) -> tuple[object, ...]:
        return Result.of, (self.view,)

    loglik = _column("loglik", "The maximised log-likelihood.")
    cov = _column("cov", "The covariance matrix of the estimates, in the order of `names`.")
    cov_method = _column("cov_method", "Where `se` comes from: a value of `cov=`, or `'adjusted'` or `'cluster'`.")
    clusters = _column("clusters", "The number of clusters, or the smaller number of two ways. It is 0 without any.")
    k = _column("k", "The number of free parameters, concentrated ones included.")
    nobs = _column("nobs", "The number of observed terms, n.")
    dropped = _column("dropped", "How many rows were left out for missing values or a weight of 0.")
    deviance = _column("deviance", "2 (saturated loglik - loglik).")
    aic = _column("aic", "-2 loglik + 2 k.")
    aicc = _column("aicc", "`aic` with its penalty multiplied by n / (n - k - 1).")
    bic = _column("bic", "-2 loglik + k ln n.")
    bicc = _column("bicc", "`bic` with its penalty multiplied by n / (n - k - 1).")
    hqic = _column("hqic", "-2 loglik + 2 k ln ln n.")
    bic_deviance = _column("bic_deviance", "deviance - (n - k) ln n.")
    status = _column("status", "`'ok'` for a regular maximum, otherwise the diagnosis.")
    converged = _column("converged", "Whether the point is a maximum, regular or not.")
    iterations = _column("iterations", "How many steps the optimiser tried.")
    backend = _column("backend", "`'kernel'`, `'host'` or `'xla'`.")
    starts = _column("starts", "How many starts were tried.")
    starts_at_best = _column("starts_at_best", "How many starts reached the reported maximum.")
    starts_diverged = _column("starts_diverged", "How many starts reached no maximum.")
    suspects = _text("suspects", "The names of the parameters to blame for the status.")
    message = _text("message", "The cause of the status and its remedy, in plain words.")
    diagnoses = _text("diagnoses", "The names of the diagnoses that the reported search met, in turn.")
    backend_reason = _text("backend_reason", "Why XLA had to take the fit; empty if it did not, or was asked for.")

    @property
    def params(self) -> dict[str, Any]:
        """The estimates by name."""
        return self.view._named(self.view._value("estimate"))

    @property
    def se(self) -> dict[str, Any]:
        """Standard errors by name. A fixed parameter's is 0."""
        return self.view._named(self.view._value("se"))

    @property
    def df(self) -> dict[str, Any]:
        """By name, the degrees of freedom of the t distribution behind each interval and p-value. Often infinite."""
        return self.view._named(self.view._value("df"))

    @property
    def names(self) -> list[str]:
        """One label for each element of the parameters, such as `beta[2]`."""
        return labels(self.view._record.shapes)

    def confint(
        self, level: float = 0.95, method: str = "wald", names: str | Sequence[str] | None = None, **options: Any
    ) -> dict[str, NDArray]:
        """Confidence intervals by name, with the two ends on the last axis.

        Args:
            method: `"wald"`, `"profile"` or `"bootstrap"`, which takes the options of `bootstrap`.
            names: Only these parameters.
        """
        view, record, shapes = self.view, self.view._record, self.view._record.shapes
        names = list(shapes) if names is None else [names] if isinstance(names, str) else names
        elements, shown = intervals.elements_named(shapes, names), {name: shapes.get(name, ()) for name in names}
        if intervals.checked_method(method, options) == "wald":
            estimate, se, df = (view.column(name)[:, elements] for name in ("estimate", "se", "df"))
            steps = np.multiply.outer([-1, 1], se * critical_values(level, df))
            ends = record.ranges.take(elements).moved(estimate, steps) * view._debiasing()[:, elements]
            ends = np.moveaxis(ends, 0, -1)
        elif method == "profile":
            profiler = intervals.Profiler(view)
            ends = profiler.intervals(elements, self.view._profile_roots(level))
            profiler.better_start()
        else:
            ends = intervals.percentiles(self.bootstrap(**options)._estimates[:, :, elements], level)
        return intervals.ends_by_name(self.view.own(ends), shown)

    def profile(self, name: str, values: ArrayLike | None = None, level: float = 0.95) -> Profile:
        """The profile log-likelihood of one parameter, at these values or on a grid beyond its interval."""
        return intervals.profile(self.view, name, values, level)

    def bootstrap(self, replicates: int = 1999, seed: int = 0, resample: str | None = None) -> Bootstrap:
        """Refit to new data. One `FitWarning` counts the replicates that did not converge.

        Args:
            resample: `"rows"`, `"clusters"` or `"simulate"`. By default the fit's clusters if it has any,
                rows if their order does not matter, and otherwise simulation.
        """
        return intervals.bootstrap(self.view, replicates, seed, resample)

    def simulate(self, replicates: int = 1, seed: int = 0) -> Any:
        """New responses from the fitted model, with shape (replicates, rows). For many series, a list of these."""
        record, replicates = self.view._record.live("simulate"), check_count(replicates, "replicates", 1)
        if (draw := intervals.simulator(self.view)) is None:
            remedy = "That needs Model(simulate=), and no event=, upper= or entry=."
            raise InputError(f"This model cannot simulate. {remedy}")
        random, lengths = np.random.default_rng(check_count(seed, "seed", 0)), record.engine.batch.lengths
        usable = ~np.isnan(self.view._record.columns["limit"][:, 0])
        draws = [
            draw(i, replicates, random) if usable[i] else np.full((replicates, lengths[i]), np.nan)
            for i in self.view.series
        ]
        return self.view.own(draws)

    def derive(self, function: OfParams) -> Derived:
        """A JAX function of `params`, with its standard errors and intervals. It returns an array or a dict of them."""
        return Derived(self.view, function)

    def pointwise(self, criterion: str | None = None) -> Any:
        """The log-likelihood of each observation that was used, times its weight if it has one.

        With a criterion such as `"aic"`, it is that criterion's penalty less 2 n times each observation's
        log-likelihood, whose mean is the criterion. For many series: a matrix, or a list if their lengths differ.
        """
        record, series = self.view._record, self.view.series
        terms = record.terms(series)
        if criterion is not None:
            penalties = record.columns[checked_criterion(criterion)] + 2 * record.columns["loglik"]
            parts = zip(series, terms, record.weights(series) or np.ones(len(series)), strict=True)
            terms = [penalties[i] - 2 * record.columns["nobs"][i] * own / weights for i, own, weights in parts]
        return self.view.by_series(terms)

    def predict(self, table: object = None, level: float = 0.95) -> Any:
        """A table of predictions for the rows of a table, if the model has a way to predict.

        For a distribution or a regression it has the mean with its interval, the median, and the interval of a new
        observation; for categories, each level's probability with its interval. With many fits, a row goes to the fit
        of its group if the table has the `by` columns, and otherwise to every fit.
        """
        query = self.view.query(table, level)
        columns = self.view.description.predict(self.view, query)
        return self.view.frame([*self.view.key_columns(query.members), *columns.items()], query.table.library)

    def save(self, path: str | os.PathLike, pointwise: bool | None = None) -> None:
        """Write the result, without its data, for `jl.load`.

        Args:
            pointwise: Whether to include each observation's term. By default for one fit, and not for a batch.
        """
        available = self.view._record.has_terms and (not self.view.is_batch or not self.view.is_live)
        files.write(path, *stored.packed(self.view, available if pointwise is None else pointwise))

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=64)
def _with_methods(base: type[Result], methods: type | None) -> type[Result]:
    """For `SeriesResult` and `Fits`, a class named `SeriesFits`."""
    if methods is None:
        return base
    return type(methods.__name__.removesuffix("Result") + base.__name__, (methods, base), {})


class Fit(Result):
    """The immutable result of `Model.fit`."""

    def __repr__(self) -> str:
        shown = zip(self.names[:8], self.view._value("estimate"), strict=False)
        estimates = ", ".join(f"{name}={value:.6g}" for name, value in shown) + ", ..." * (len(self.names) > 8)
        return f"Fit({self.status}, {estimates}, loglik={self.loglik:.4f})"

    def _table(self) -> dict[str, NDArray | list]:
        lower, upper = np.concatenate([ends.reshape(-1, 2) for ends in self.confint().values()]).T
        table = {"name": self.names, "estimate": self.view._value("estimate"), "se": self.view._value("se")}
        return table | {"lower": lower, "upper": upper} | self.view.description.parameter_columns(self.view)

    def to_frame(self) -> Any:
        """One row per parameter: its estimate, standard error and 95% interval."""
        return self.view.frame(self._table().items())

    def summary(self) -> summary.Summary:
        """The verdict, the estimates and the criteria, as text that a notebook shows as a table."""
        return summary.of_one(self, self._table())


class Fits(Result):
    """The immutable result of `Model.fit_many`. Every attribute has a leading series axis."""

    keys = _column("keys", "The `by` value of each series, in sorted order; for arrays, its position.")

    def __len__(self) -> int:
        return len(self.view._record.labels.keys)

    def __iter__(self) -> Iterator[Fit]:
        return (Fit.of(self.view.one(position)) for position in range(len(self)))

    def __contains__(self, key: Hashable) -> bool:
        return key in self.view._record.positions

    def __getitem__(self, key: Hashable) -> Fit:
        return Fit.of(self.view.one(self.view._record.place_of_key(key)))

    def __repr__(self) -> str:
        return f"Fits({len(self)} series: {summary.tally(self.status)})"

    def to_frame(self) -> Any:
        """One row per series: its key, each estimate and `<name>_se`, the criteria and the status.

        A column whose name is already taken, as `k` may be by a parameter, gets a trailing underscore.
        """
        return self.view.frame(self._table())

    def _table(self) -> list[tuple[str, NDArray]]:
        pairs = self.view.key_columns(self.view.series)
        pairs += zip(self.names, self.view._value("estimate").T, strict=True)
        pairs += zip([f"{name}_se" for name in self.names], self.view._value("se").T, strict=True)
        others = *_STATISTICS, "status", "converged", "iterations"
        return pairs + [(name, self.view._value(name)) for name in others]

    def summary(self) -> summary.Summary:
        """The count of each status, and the spread of the estimates over the series that converged."""
        return summary.of_many(self, self.view._value("estimate")[self.converged])


def load(path: str | os.PathLike, context: Mapping[str, object] | None = None) -> Any:
    """A result that was saved, as a `Fit` or `Fits`. No code from the file is run.

    Args:
        context: To predict, any functions of your own that the formula calls, by name; and under `"family"`,
            a family of your own.
    """
    contents = stored.Packed(*files.read(path))
    with files.blaming(path):
        return Result.of(stored.unpacked(contents, context or {}))
