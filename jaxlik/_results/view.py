"""The two sides of a result: what was found for some series, and what their model adds to it."""

import dataclasses
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.alignment import check_aligned
from jaxlik._data.batch import Batch
from jaxlik._data.dataset import Dataset
from jaxlik._data.tables import NamedColumns, Table, frame, is_table
from jaxlik._errors import DataError, InputError
from jaxlik._inference.covariance import with_uncertainty
from jaxlik._inference.delta import Spread, critical_values, normal_quantile
from jaxlik._inference.resampling import Draw
from jaxlik._inference.uncertainty import Scale
from jaxlik._params.space import Space, labels, unflatten
from jaxlik._results.fitted import FittedRecord
from jaxlik._results.record import Record
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.members import take


class Query(NamedTuple):
    """What `predict` is asked for: pairs of one of the result's series and a row of a table."""

    table: Table
    members: NDArray
    rows: NDArray
    level: float
    means_only: bool = False
    """Whether only each quantity, its error and the two ends of its interval are needed, in that order."""


class Description:
    """What a model adds to its results. Subclass it as a frozen dataclass, and override what the model can do."""

    kind: ClassVar[str] = ""
    """The name under which saved results find the class again."""
    methods: ClassVar[type | None] = None  # set by `Result`
    kinds: ClassVar[dict[str, type["Description"]]] = {}

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Description.kinds[cls.kind] = cls

    @property
    def measure(self) -> str:
        """What each term is the logarithm of, such as `"discrete"`. Fits that differ in this are not compared."""
        return ""

    @property
    def is_linear(self) -> bool:
        """Whether the unbounded parameters are coefficients, at whose zeros the others keep their meaning."""
        return False

    def title(self) -> list[str]:
        """Lines on the model, for the summary."""
        return []

    def figures(self, view: "View") -> list[str]:
        """Further lines for the summary of one fit."""
        return []

    def parameter_columns(self, view: "View") -> dict[str, NDArray]:
        """Further columns for the table of one fit."""
        return {}

    def scale(self, labels: Sequence[str]) -> Scale | None:
        """With a scale, the errors of these coordinates get the small-sample adjustment of least squares."""
        return None

    def predict(self, view: "View", query: Query) -> dict[str, NDArray]:
        """Columns with one entry for each pair of the query."""
        raise InputError("This model has no way to predict. Use derive, or for a time series, forecast.")

    def simulator(self, view: "View") -> Draw | None:
        """A function `draw(series, replicates, generator)` that gives new responses of shape (replicates, rows)."""
        return None

    def limits_beyond(self, null: "View", alternative: "View") -> int | None:
        """For one series: how many parameters go to a limit under the null; a `Nesting`; or None if unknown."""
        return None

    def take(self, series: NDArray) -> Self:
        """The description of some of the series, if it holds something for each."""
        return self

    def form(self) -> object:
        """What the data decided about the model. It must be the same for all pieces of a stream."""
        return None

    def saved(self, view: "View") -> tuple[dict[str, Any] | None, dict[str, NDArray]]:
        """Plain values, by default the fields; and arrays with one entry for each series of the view."""
        return dict(vars(self)) or None, {}

    @classmethod
    def loaded(cls, fields: Any, arrays: Mapping[str, NDArray], context: Mapping[str, Any]) -> Self:
        """The description that was saved. `context` is that of `jl.load`."""
        return cls(**fields or {})


Description.kinds[""] = Description


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class View:
    """Some series of a result. Whatever it gives has a leading series axis, which `own` removes for a single fit."""

    _record: Record
    description: Description
    _where: int | slice | NDArray = dataclasses.field(default=slice(None))

    def __getstate__(self) -> dict[str, object]:
        """A description may hold private copies of functions, as a record does."""
        import cloudpickle

        return vars(self) | {"description": cloudpickle.dumps(self.description)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, description=pickle.loads(state["description"]))

    def __len__(self) -> int:
        return len(self.series)

    @property
    def is_batch(self) -> bool:
        return not isinstance(self._where, int)

    @property
    def is_live(self) -> bool:
        """Whether it has the data, which `batch`, `maxima`, `space` and the refits need. A loaded result has not."""
        return self._record.is_live

    @property
    def series(self) -> NDArray:
        """The positions in the whole batch."""
        if isinstance(self._where, slice):
            return np.arange(len(self._record.labels.keys))
        return np.atleast_1d(self._where)

    def one(self, position: int) -> "View":
        """The view of a single fit of the whole batch."""
        return View(self._record, self.description, position)

    def take(self, members: NDArray | slice) -> "View":
        """Some of these series, in any order and with repeats."""
        return View(self._record, self.description, self.series[members])

    def whole(self) -> "View":
        return View(self._record, self.description)

    def parts(self) -> Iterator["View"]:
        """The same series, if they are in increasing order, in runs whose data fit in memory."""
        return (View(record, self.description, own) for record, own in self._record.parts(self.series))

    def remembered[Made](self, make: Callable[["View"], Made]) -> Made:
        """What `make` gives for the whole batch. It is called once."""
        return self._record.remember(make, lambda: make(self.whole()))

    def column(self, name: str) -> NDArray:
        """An attribute of `Fits`, with the parameters flat. `"limit"` is where each fit ended, even on a plateau."""
        return self._record.columns[name][self._where if self.is_batch else self.series]

    @property
    def params(self) -> dict[str, NDArray]:
        """The limits by name, which give right fitted values even where estimates are withheld."""
        return unflatten(self.column("limit"), self._record.shapes)

    def spread(self) -> Spread:
        """All that the errors of functions of the parameters follow from."""
        on_bound = self.column("status") == "on_bound"
        return Spread(*self._record.spread(self.series), self.column("se"), self.column("df"), on_bound)

    def bias(self) -> NDArray:
        """n / (n - k) where the errors are adjusted for a scale, and otherwise 1."""
        if np.all((df := self.column("df")[:, 0]) == np.inf):
            return np.ones(len(df))
        return np.where(self.column("cov_method") == "adjusted", self.column("nobs") / df, 1.0)

    @property
    def batch(self) -> Batch:
        """The rows that were used."""
        return self._record.live("This").engine.batch.take(self.series)

    @property
    def maxima(self) -> Maxima:
        return take(self._fitted.maxima, self.series)

    @property
    def space(self) -> Space:
        return self._fitted.space

    @property
    def _fitted(self) -> FittedRecord:
        if not isinstance(self._record, FittedRecord):
            self._record.live("This")  # which raises
        return cast(FittedRecord, self._record)

    def refit(self, fixed: NDArray) -> Maxima:
        """The maxima, from the model's own starts, with more coordinates held. `fixed` has NaN for the others."""
        return self._record.live("This").refit(self.series, fixed)

    def holding(self, fixed: NDArray) -> "View":
        """The whole batch after such a refit, with its errors."""
        live = self._record.live("This")
        found = self.whole().refit(fixed)
        maxima = with_uncertainty(live.engine, found, live.uncertainty, found.task, found.dropped)
        return View(FittedRecord.of(dataclasses.replace(live, maxima=maxima), self._record.labels), self.description)

    def dataset(self) -> tuple[Dataset, dict[str, object]]:
        """The cleaned data with their weights and clusters, and their options for `Problem.fit`."""
        live, series = self._record.live("This"), self.series
        batch, (cov, sampled, cluster, lags, _) = self.batch, live.uncertainty
        batch = batch.plus(dataclasses.replace(cluster, starts=cluster.starts[series])) if cluster else batch
        labels = self._record.labels._replace(keys=np.arange(len(series)))
        options = {"backend": live.engine.plan.backend, "cov": cov, "lags": lags}
        weighting = {"weighting": "sampling_weights"} if sampled else {}
        return Dataset(batch, labels, missing=live.missing.take(series)), {**options, **weighting}

    def own(self, values: Any) -> Any:
        """What the user gets of one entry for each series: all for a batch, and the only one for a single fit."""
        return values if self.is_batch else values[0]

    def by_series(self, arrays: list[NDArray]) -> NDArray | list[NDArray]:
        """What the user gets of one array for each series. A batch's become a matrix if their lengths agree."""
        return np.array(arrays) if self.is_batch and len(set(map(len, arrays))) == 1 else self.own(arrays)

    def frame(self, columns: NamedColumns, library: str | None = None, zone: tuple[str, str] | None = None) -> Any:
        """A table, by default of the library that the data came from."""
        return frame(columns, library or self._record.labels.library, zone)

    def key_columns(self, members: NDArray) -> list[tuple[str, NDArray]]:
        """The first columns of a table whose rows belong to these series of a batch."""
        if not self.is_batch:
            return []
        by, keys = self._record.labels.names, self.column("keys")
        parts = [keys] if len(by) == 1 else [np.array([key[i] for key in keys], object) for i in range(len(by))]
        return [(name, part[members]) for name, part in zip(by, parts, strict=True)]

    def query(self, table: object, level: float) -> Query:
        """Each row goes to its own series if it names one, and otherwise to all. No table stands for one row."""
        normal_quantile(level)
        if table is not None and not is_table(table):
            raise DataError(f"predict needs a table with the columns of the formula, not {type(table).__name__}.")
        check_aligned({"the table": table})
        source, labels = Table({"": [0]} if table is None else table), self._record.labels
        if not self.is_batch or not any(map(source.has, labels.names)):
            members, rows = np.indices((len(self), source.length)).reshape(2, -1)
            return Query(source, members, rows, level)
        keys, positions = source.keys(labels.names), self._record.positions
        for row, key in ((row, key) for row, key in enumerate(keys) if key not in positions):
            raise DataError(f"In row {row}, counted from 0, the series is {key!r}, which was not fitted.")
        return Query(source, np.array([positions[key] for key in keys], int), np.arange(source.length), level)

    def _value(self, name: str) -> Any:
        return self._record.columns[name][self._where]

    def _text(self, name: str) -> Any:
        values, codes = self._record.texts(name, self.series)
        return self.own(np.fromiter(values, object, len(values))[codes])

    def _named(self, flat: NDArray) -> dict[str, Any]:
        return {name: value[()] for name, value in unflatten(flat, self._record.shapes).items()}

    def _debiasing(self) -> NDArray:
        """For each parameter, the factor that undoes `bias`. It is 1 for all but the scale."""
        names, bias = labels(self._record.shapes), self.bias()
        scale = self.description.scale(names) if np.any(bias != 1) else None
        return bias[:, None] ** (scale.powers if scale else np.zeros(len(names)))

    def _profile_roots(self, level: float) -> NDArray:
        """For each series, the signed root of the likelihood ratio at the end of an interval.

        Where the errors are adjusted, it is the one that gives least squares its t interval.
        """
        bias, roots = self.bias(), np.full(len(self), normal_quantile(level))
        df = self.column("df")[bias != 1, 0]
        roots[bias != 1] = np.sqrt(bias[bias != 1] * df * np.log1p(critical_values(level, df) ** 2 / df))
        return roots
