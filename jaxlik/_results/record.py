"""What `Fit` and `Fits` read. It comes from a call, or from a file, which has no function and no data."""

import abc
import functools
import pickle
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.dataset import Labels
from jaxlik._params.ranges import Ranges
from jaxlik._params.space import Shapes
from jaxlik._results.live import Live, Texts

TEXTS = ("suspects", "message", "backend_reason", "diagnoses")


class Observations(NamedTuple):
    """Enough to tell whether two fits describe the same data."""

    response: tuple[str, ...]
    columns: tuple[str, ...]
    sampled: bool  # under sampling weights


class Record(abc.ABC):
    labels: Labels
    shapes: Shapes  # of the reported parameters
    columns: Mapping[str, NDArray]  # read-only, with a leading series axis; NaN where the status voids a number
    ranges: Ranges
    observations: Observations
    has_terms: bool  # one for each observation, and not only their total
    is_live: ClassVar[bool] = True  # it has the function and the data, or can read them again

    @abc.abstractmethod
    def texts(self, name: str, series: NDArray) -> Texts:
        """The texts of a name in `TEXTS`."""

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
    def live(self, feature: str) -> Live:
        """The function and the data of all series, or an error that names the feature which needs them."""

    def parts(self, series: NDArray) -> Iterator[tuple["Record", NDArray]]:
        """Records whose data can be held at once, each with its own places for some of these increasing series."""
        yield self, series

    def place_of_key(self, key: Hashable) -> int:
        keys = self.labels.keys
        if keys.dtype != object and isinstance(key, int | np.integer) and -len(keys) <= key < len(keys):
            return int(key) % len(keys)
        if key not in self.positions:
            raise KeyError(f"There is no series {key!r}. The keys begin {keys[:5].tolist()}.")
        return self.positions[key]

    @functools.cached_property
    def positions(self) -> dict[Hashable, int]:
        return {key: position for position, key in enumerate(self.labels.keys.tolist())}

    def __getstate__(self) -> bytes:
        """Its functions are private copies, which plain pickle would look for in the user's module."""
        import cloudpickle

        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    def remember[Made](self, key: Hashable, make: Callable[[], Made]) -> Made:
        cache = vars(self).setdefault("_cache", {})
        if key not in cache:
            cache[key] = make()
        return cache[key]
