"""The results of one fit and of many. Both read the same record, and have the same attributes."""

import dataclasses
import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.tables import Table, frame
from jaxlik._errors import DataError, InputError
from jaxlik._params.space import labels, unflatten
from jaxlik._results import summary
from jaxlik._results.record import Record

_STATISTICS = ("loglik", "k", "nobs", "dropped", "deviance", "aic", "aicc", "bic", "bicc", "hqic", "bic_deviance")


def _column(name: str, doc: str) -> Any:
    return property(lambda result: result._get(name), doc=doc)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    _record: Record
    _where: int | slice

    loglik = _column("loglik", "The maximised log-likelihood.")
    cov = _column("cov", "The covariance matrix of the estimates, in the order of `names`.")
    cov_method = _column("cov_method", "Where `se` comes from: `'observed'`, `'opg'`, `'sandwich'` or `'cluster'`.")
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
    backend = _column("backend", "`'kernel'` or `'xla'`.")
    starts = _column("starts", "How many starts were tried.")
    starts_at_best = _column("starts_at_best", "How many starts reached the reported maximum.")
    starts_diverged = _column("starts_diverged", "How many starts reached no maximum.")

    def _get(self, name: str) -> Any:
        return self._record.columns[name][self._where]

    @property
    def _series(self) -> NDArray:
        return np.arange(len(self._record.labels.keys))[self._where].reshape(-1)

    def _by_series(self, arrays: list[NDArray]) -> Any:
        if not isinstance(self._where, slice):
            return arrays[0]
        return np.array(arrays) if len(set(map(len, arrays))) == 1 else arrays

    def _each(self, describe: Callable[[int], Any]) -> Any:
        if not isinstance(self._where, slice):
            return describe(self._where)
        count = len(self._record.labels.keys)
        return np.fromiter(map(describe, range(count)), object, count)

    def _named(self, flat: NDArray) -> dict[str, Any]:
        return {name: value[()] for name, value in unflatten(flat, self._record.engine.space.reported_shapes).items()}

    @property
    def params(self) -> dict[str, Any]:
        """The estimates by name."""
        return self._named(self._get("estimate"))

    @property
    def se(self) -> dict[str, Any]:
        """Standard errors by name. A fixed parameter's is 0."""
        return self._named(self._get("se"))

    @property
    def names(self) -> list[str]:
        """One label for each element of the parameters, such as `beta[2]`."""
        return labels(self._record.engine.space.reported_shapes)

    @property
    def suspects(self) -> Any:
        """The names of the parameters to blame for the status."""
        return self._each(self._record.suspects)

    @property
    def message(self) -> Any:
        """The cause of the status and its remedy, in plain words."""
        return self._each(self._record.message)

    @property
    def backend_reason(self) -> Any:
        """Why the kernel could not be used; empty if it was, or if XLA was asked for."""
        return self._each(self._record.backend_reason)

    def confint(self, level: float = 0.95, method: str = "wald") -> dict[str, NDArray]:
        """Confidence intervals by name, with the two ends on the last axis."""
        if method != "wald":
            raise InputError(f"method={method!r} is not available. Use 'wald'.")
        check_level(level)
        ends, se = statistics.NormalDist().inv_cdf((1 + level) / 2) * np.array([-1, 1]), self.se
        return {name: value[..., None] + se[name][..., None] * ends for name, value in self.params.items()}

    def pointwise(self) -> Any:
        """The log-likelihood of each observation that was used, times its weight if it has one.

        For many series, a matrix if they have equally many, and otherwise a list.
        """
        return self._by_series(self._record.terms(self._series))

    def _frame(self, columns: Iterable[tuple[str, Any]], library: str | None = None) -> Any:
        return frame(columns, library or self._record.labels.library)

    def _key_columns(self, members: NDArray) -> list[tuple[str, Any]]:
        """For a table whose rows belong to these of our series."""
        if not isinstance(self._where, slice):
            return []
        by, keys = self._record.labels.names, self._record.labels.keys
        parts = [keys] if len(by) == 1 else [np.array([key[i] for key in keys], object) for i in range(len(by))]
        return [(name, part[members]) for name, part in zip(by, parts, strict=True)]

    def _members_for(self, table: Table, count: int) -> tuple[NDArray, NDArray]:
        """Pairs of one of our series and a row of a new table: its own series if it names one, and else all."""
        labels, members = self._record.labels, len(self._series)
        named = [name in table.names for name in labels.names]
        if not isinstance(self._where, slice) or not any(named) or labels.keys.dtype != object:
            return np.repeat(np.arange(members), count), np.tile(np.arange(count), members)
        keys, positions = table.keys(labels.names), self._record.positions
        for row, key in ((row, key) for row, key in enumerate(keys) if key not in positions):
            raise DataError(f"In row {row}, counted from 0, the series is {key!r}, which was not fitted.")
        return np.array([positions[key] for key in keys], int), np.arange(count)

    def _description(self) -> list[str]:
        """Lines on the model, for the summary."""
        return []

    def _figures(self) -> list[str]:
        return []


def check_level(level: Any) -> None:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise InputError(f"level={level!r} must lie between 0 and 1, such as 0.95.")


class Fit(Result):
    """The immutable result of `Model.fit`."""

    def __repr__(self) -> str:
        estimates = ", ".join(f"{n}={v:.6g}" for n, v in zip(self.names[:8], self._get("estimate"), strict=False))
        return f"Fit({self.status}, {estimates}{', ...' * (len(self.names) > 8)}, loglik={self.loglik:.4f})"

    def _table(self) -> dict[str, Any]:
        lower, upper = np.concatenate([ends.reshape(-1, 2) for ends in self.confint().values()]).T
        return {
            "name": self.names,
            "estimate": self._get("estimate"),
            "se": self._get("se"),
            "lower": lower,
            "upper": upper,
        }

    def to_frame(self) -> Any:
        """One row per parameter: its estimate, standard error and 95% interval."""
        return self._frame(self._table().items())

    def summary(self) -> summary.Summary:
        """The verdict, the estimates and the criteria, as text."""
        return summary.of_one(self, self._table())


class Fits(Result):
    """The immutable result of `Model.fit_many`. Every attribute has a leading series axis."""

    _one: ClassVar[type[Fit]] = Fit
    keys = _column("keys", "The `by` value of each series, in sorted order; for arrays, its position.")

    def __len__(self) -> int:
        return len(self._record.labels.keys)

    def __iter__(self) -> Iterator[Fit]:
        return (self._one(self._record, position) for position in range(len(self)))

    def __contains__(self, key: Any) -> bool:
        return key in self._record.positions

    def __getitem__(self, key: Any) -> Fit:
        if self.keys.dtype != object and isinstance(key, int | np.integer) and -len(self) <= key < len(self):
            return self._one(self._record, int(key) % len(self))
        if key not in self:
            raise KeyError(f"There is no series {key!r}. The keys begin {self.keys[:5].tolist()}.")
        return self._one(self._record, self._record.positions[key])

    def __repr__(self) -> str:
        return f"Fits({len(self)} series: {summary.tally(self.status)})"

    def to_frame(self) -> Any:
        """One row per series: its key, each estimate and `<name>_se`, the criteria and the status.

        A column whose name is already taken, as `k` may be by a parameter, gets a trailing underscore.
        """
        pairs = self._key_columns(self._series)
        pairs += zip(self.names, self._get("estimate").T, strict=True)
        pairs += zip([f"{name}_se" for name in self.names], self._get("se").T, strict=True)
        pairs += [(name, self._get(name)) for name in (*_STATISTICS, "status", "converged", "iterations")]
        return self._frame(pairs)

    def summary(self) -> summary.Summary:
        """The count of each status, and the spread of the estimates over the series that converged."""
        return summary.of_many(self, self._get("estimate")[self.converged])
