"""What `Fit` and `Fits` read. It comes from a call, or from a file, which has no function and no data."""

import abc
import functools
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.tables import Labels
from jaxlik._inference.delta import Spread
from jaxlik._params.ranges import Ranges
from jaxlik._params.space import Shapes, labels

if TYPE_CHECKING:
    from jaxlik._results.live import LiveRecord


class Texts(NamedTuple):
    """A few distinct values, and which one each series has."""

    values: list[Any]
    codes: NDArray

    @staticmethod
    def joined(parts: Sequence["Texts"]) -> "Texts":
        distinct: dict[Any, int] = {}
        codes = [np.array([distinct.setdefault(v, len(distinct)) for v in p.values], int)[p.codes] for p in parts]
        return Texts(list(distinct), np.concatenate(codes))


class Observations(NamedTuple):
    """Enough to tell whether two fits describe the same data."""

    response: tuple[str, ...]
    columns: tuple[str, ...]
    sampled: bool  # under sampling weights


class Record(abc.ABC):
    labels: Labels
    has_terms: bool
    is_live: ClassVar[bool] = True  # it has the function and the data, or can read them again
    about: Any  # what a built-in model knows beyond its likelihood

    @property
    @abc.abstractmethod
    def shapes(self) -> Shapes:
        """Of the reported parameters."""

    @property
    @abc.abstractmethod
    def columns(self) -> Mapping[str, NDArray]:
        """Read-only arrays with a leading series axis. A number that means nothing under its status is NaN."""

    @property
    @abc.abstractmethod
    def observations(self) -> Observations: ...

    @property
    @abc.abstractmethod
    def ranges(self) -> Ranges:
        """Of the reported parameters."""

    @abc.abstractmethod
    def texts(self, name: str, series: NDArray) -> Texts:
        """`"suspects"`, `"message"` or `"backend_reason"`."""

    @abc.abstractmethod
    def spread(self, series: NDArray) -> tuple[NDArray, NDArray]:
        """The covariance of the reported parameters, with what the data leave open held at its value; and,
        as the columns of a second matrix, the directions that they leave open.
        """

    @abc.abstractmethod
    def terms(self, series: NDArray) -> list[NDArray]: ...

    @abc.abstractmethod
    def weights(self, series: NDArray) -> list[NDArray] | None: ...

    @abc.abstractmethod
    def digest(self, column: str) -> NDArray:
        """Two hashes for each series, of a column's observed rows with their weights: in any order, and in order."""

    @abc.abstractmethod
    def live(self, feature: str) -> "LiveRecord":
        """Itself, if it has the function and the data that a feature needs."""

    def place_of(self, label: str) -> int:
        """Among the flat parameters."""
        return labels(self.shapes).index(label)

    def known(self, series: NDArray) -> Spread:
        """All that the errors of functions of the parameters follow from."""
        se, df, status = (self.columns[name][series] for name in ("se", "df", "status"))
        return Spread(*self.spread(series), se, df, status == "on_bound")

    def bias(self, series: NDArray) -> NDArray:
        """n / (n - k) where the errors are adjusted for a regression's scale, and otherwise 1."""
        df = self.columns["df"][series, 0]
        if np.all(df == np.inf):
            return np.ones(len(series))
        return np.where(self.columns["cov_method"][series] == "adjusted", self.columns["nobs"][series] / df, 1.0)

    def debiasing(self, series: NDArray) -> NDArray:
        """For each parameter, the factor that undoes this bias. It is 1 for all but the scale."""
        powers = np.zeros(self.columns["se"].shape[1])
        if np.any((bias := self.bias(series)) != 1):
            powers[:] = [-self.about.layout.precision.get(name, 0) for name in self.shapes]
        return bias[:, None] ** powers

    def live_parts(self, feature: str, series: NDArray) -> Iterator[tuple["LiveRecord", NDArray]]:
        """The same for series in increasing order, without holding the data of all at once."""
        yield self.live(feature), series

    @functools.cached_property
    def positions(self) -> dict[Any, int]:
        return {key: position for position, key in enumerate(self.labels.keys.tolist())}

    def __reduce__(self) -> tuple[Any, ...]:
        """Its functions are private copies, which plain pickle would look for in the user's module."""
        import cloudpickle

        return _unpickled, (type(self), cloudpickle.dumps(vars(self)))

    def remember(self, key: Any, make: Callable[[], Any]) -> Any:
        cache = vars(self).setdefault("_cache", {})
        if key not in cache:
            cache[key] = make()
        return cache[key]


def _unpickled(kind: type[Record], contents: bytes) -> Record:
    record = object.__new__(kind)
    vars(record).update(pickle.loads(contents))
    return record
