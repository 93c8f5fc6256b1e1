"""The results of one fit and of many. Both read the same record, and have the same attributes."""

import dataclasses
import importlib.util
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._errors import InputError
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
    k = _column("k", "The number of free parameters, concentrated ones included.")
    nobs = _column("nobs", "The number of observed terms, n.")
    dropped = _column("dropped", "How many rows were left out for missing values.")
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
        """Standard errors from the observed information, by name. A fixed parameter's is 0."""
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
        if not 0 < level < 1:
            raise InputError(f"level={level!r} must lie between 0 and 1, such as 0.95.")
        ends, se = statistics.NormalDist().inv_cdf((1 + level) / 2) * np.array([-1, 1]), self.se
        return {name: value[..., None] + se[name][..., None] * ends for name, value in self.params.items()}

    def _frame(self, columns: dict[str, Any]) -> Any:
        import narwhals

        libraries = [name for name in ("pandas", "polars", "pyarrow") if importlib.util.find_spec(name)]
        if not (library := self._record.labels.library or next(iter(libraries), None)):
            raise ImportError("to_frame needs pandas, polars or pyarrow. Install one of them.")
        arrays = {
            name: np.array(column) if np.asarray(column).dtype != object else list(column)
            for name, column in columns.items()
        }
        return narwhals.from_dict(arrays, backend=library).to_native()  # type: ignore[arg-type]


class Fit(Result):
    """The immutable result of `Model.fit`."""

    def __repr__(self) -> str:
        estimates = ", ".join(f"{n}={v:.6g}" for n, v in zip(self.names[:8], self._get("estimate"), strict=False))
        return f"Fit({self.status}, {estimates}{', ...' * (len(self.names) > 8)}, loglik={self.loglik:.4f})"

    def pointwise(self) -> NDArray:
        """The log-likelihood of each observation that was used, at the estimates."""
        return self._record.terms(np.array([self._where]))[0]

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
        return self._frame(self._table())

    def summary(self) -> summary.Summary:
        """The verdict, the estimates and the criteria, as text."""
        return summary.of_one(self, self._table())


class Fits(Result):
    """The immutable result of `Model.fit_many`. Every attribute has a leading series axis."""

    keys = _column("keys", "The `by` value of each series, in sorted order; for arrays, its position.")

    def __len__(self) -> int:
        return len(self._record.labels.keys)

    def __iter__(self) -> Iterator[Fit]:
        return (Fit(self._record, position) for position in range(len(self)))

    def __contains__(self, key: Any) -> bool:
        return key in self._record.positions

    def __getitem__(self, key: Any) -> Fit:
        if self.keys.dtype != object and isinstance(key, int | np.integer) and -len(self) <= key < len(self):
            return Fit(self._record, int(key) % len(self))
        if key not in self:
            raise KeyError(f"There is no series {key!r}. The keys begin {self.keys[:5].tolist()}.")
        return Fit(self._record, self._record.positions[key])

    def __repr__(self) -> str:
        return f"Fits({len(self)} series: {summary.tally(self.status)})"

    def pointwise(self) -> Any:
        """Each series' log-likelihood by observation: a matrix if they have equally many, else a list."""
        terms = self._record.terms(np.arange(len(self)))
        return np.array(terms) if len(set(map(len, terms))) == 1 else terms

    def to_frame(self) -> Any:
        """One row per series: its key, each estimate and `<name>_se`, the criteria and the status.

        A column whose name is already taken, as `k` may be by a parameter, gets a trailing underscore.
        """
        by, keys = self._record.labels.names, self.keys
        pairs = [
            (name, keys if len(by) == 1 else np.array([key[i] for key in keys], object)) for i, name in enumerate(by)
        ]
        pairs += zip(self.names, self._get("estimate").T, strict=True)
        pairs += zip([f"{name}_se" for name in self.names], self._get("se").T, strict=True)
        pairs += [(name, self._get(name)) for name in (*_STATISTICS, "status", "converged", "iterations")]
        columns: dict[str, Any] = {}
        for name, column in pairs:
            while name in columns:
                name += "_"
            columns[name] = column
        return self._frame(columns)

    def summary(self) -> summary.Summary:
        """The count of each status, and the spread of the estimates over the series that converged."""
        return summary.of_many(self, self._get("estimate")[self.converged])
