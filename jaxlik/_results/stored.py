"""What a saved result holds, and the record that reads it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import row_positions, starts_of
from jaxlik._data.dataset import Labels
from jaxlik._data.keys import key_order
from jaxlik._errors import FileError, InputError
from jaxlik._params.ranges import Ranges, Tie
from jaxlik._results.files import encoded
from jaxlik._results.live import Live, Texts
from jaxlik._results.record import TEXTS, Observations, Record
from jaxlik._results.view import Description, View

_WORDS = ("status", "backend", "cov_method")
_COUNTS = ("k", "nobs", "dropped", "clusters", "converged", "iterations", "starts", "starts_at_best", "starts_diverged")
_FIGURES = ("loglik", "deviance", "aic", "aicc", "bic", "bicc", "hqic", "bic_deviance")
_OF_IRREGULAR = ("irregular", "spread", "freedom")
_OF_PARAMETERS = {"estimate": 1, "limit": 1, "se": 1, "df": 1, "cov": 2}  # and how many axes run over them


class Packed(NamedTuple):
    """The contents of a file."""

    header: dict[str, Any]
    arrays: dict[str, NDArray]


def packed(view: View, pointwise: bool) -> Packed:
    record, series = view._record, view.series
    arrays = {name: record.columns[name][series] for name in (*_COUNTS, *_FIGURES, *_OF_PARAMETERS)}
    texts = {name: record.texts(name, series) for name in TEXTS}
    for name in _WORDS:
        words = sorted(set(column := record.columns[name][series]))
        codes = sum((i * (column == word) for i, word in enumerate(words)), np.zeros(len(series), int))
        texts[name] = Texts(words, codes)
    arrays |= {name: text.codes for name, text in texts.items()}
    arrays["irregular"] = np.flatnonzero(np.isnan(arrays["se"]).any(axis=1) & ~np.isnan(arrays["limit"][:, 0]))
    arrays["spread"], arrays["freedom"] = record.spread(series[arrays["irregular"]])
    response, columns, sampled = record.observations
    columns = tuple(name for name in columns if name in response or not response)
    arrays |= {f"digest{i}": record.digest(name)[series] for i, name in enumerate(columns)}
    if pointwise:
        terms, weights = record.terms(series), record.weights(series)
        arrays |= {"terms": np.concatenate([[], *terms]), "term_counts": np.array(list(map(len, terms)), int)}
        arrays |= {} if weights is None else {"weights": np.concatenate([[], *weights])}
    keys = record.labels.keys[series]
    model, more = view.description.saved(view)
    header = {
        "batch": view.is_batch,
        "shapes": record.shapes,
        "ranges": (*record.ranges[:3], list(map(tuple, record.ranges.ties))),
        "keys": keys.tolist() if keys.dtype == object else None,
        "by": record.labels.names,
        "library": record.labels.library,
        "texts": {name: text.values for name, text in texts.items()},
        "observations": (response, columns, sampled),
        "kind": view.description.kind,
        "model": model,
    }
    return Packed(header, arrays | more)


def end_to_end(parts: Sequence[NDArray]) -> NDArray:
    """A part in which no series has a fit may hold one NaN for each, in place of a whole array."""
    shape = np.broadcast_shapes(*(part.shape[1:] for part in parts))
    return np.concatenate([np.broadcast_to(part, (len(part), *shape)) for part in parts])


def concatenated(parts: Sequence[Packed]) -> Packed:
    """Batches with one model and without their terms as one, in the order of their keys.

    What the parts say differently of their model, such as the period of their times, becomes None.
    """
    keys = [key for part in parts for key in part.header["keys"]]
    order, firsts = key_order(keys), starts_of(np.array([len(part.header["keys"]) for part in parts]))
    header: dict[str, Any] = parts[0].header | {"keys": [keys[i] for i in order.tolist()], "texts": {}}
    if model := header["model"]:
        alike = {name for name in model if len({repr(encoded(part.header["model"].get(name))) for part in parts}) == 1}
        header["model"] = {name: value if name in alike else None for name, value in model.items()}
    arrays = {}
    # A checkpoint may hold parts of an older format, which lack some arrays.
    for name in (name for name in parts[0].arrays if all(name in part.arrays for part in parts)):
        pieces = [part.arrays[name] for part in parts]
        if name in parts[0].header["texts"]:
            texts = Texts.joined([Texts(part.header["texts"][name], part.arrays[name]) for part in parts])
            header["texts"][name], pieces = texts.values, [texts.codes]
        arrays[name] = end_to_end(pieces)
    irregular = np.concatenate([part.arrays["irregular"] + first for part, first in zip(parts, firsts, strict=True)])
    arrays["irregular"] = np.argsort(order)[irregular]
    by_place = np.argsort(arrays["irregular"])
    return Packed(header, {name: a[by_place if name in _OF_IRREGULAR else order] for name, a in arrays.items()})


def unpacked(contents: Packed, context: Mapping[str, object]) -> View:
    header, arrays = contents
    if (kind := Description.kinds.get(header["kind"])) is None:
        raise FileError(f"This result is of a model of the kind {header['kind']!r}. Import the module that defines it.")
    view = View(StoredRecord(header, arrays), kind.loaded(header["model"], arrays, context))
    return view if header["batch"] else view.one(0)


class StoredRecord(Record):
    is_live = False

    def __init__(self, header: Mapping[str, Any], arrays: Mapping[str, NDArray]) -> None:
        self._header, self._arrays, self.shapes = header, arrays, header["shapes"]
        count, keys, library = len(arrays["loglik"]), header["keys"], header["library"]
        keys = np.arange(count) if keys is None else np.fromiter(keys, object, len(keys))
        self.labels = Labels(keys, tuple(header["by"]), library if library in ("polars", "pyarrow") else None)
        columns = {name: arrays[name] for name in (*_COUNTS, *_FIGURES, *_OF_PARAMETERS)} | {"keys": keys}
        self.columns = columns | {name: np.array(header["texts"][name], object)[arrays[name]] for name in _WORDS}
        size = sum(int(np.prod(shape)) for shape in self.shapes.values())
        for name, array in (self.columns | {name: arrays[name] for name in TEXTS}).items():
            if array.shape != (count, *[size] * _OF_PARAMETERS.get(name, 0)):
                raise ValueError(f"{name} has shape {array.shape}")
            array.flags.writeable = False
        if not header["batch"] and count != 1:
            raise ValueError(f"one fit has {count} series")
        lower, upper, is_open, ties = header["ranges"]
        self.ranges = Ranges(lower, upper, is_open, tuple(Tie(*fields) for fields in ties))
        self.observations, self.has_terms = Observations(*header["observations"]), "terms" in arrays

    def texts(self, name: str, series: NDArray) -> Texts:
        return Texts(self._header["texts"][name], self._arrays[name][series])

    def spread(self, series: NDArray) -> tuple[NDArray, NDArray]:
        cov, irregular = self.columns["cov"][series], self._arrays["irregular"]
        freedom, stored = np.zeros_like(cov), np.isin(series, irregular)
        places = np.searchsorted(irregular, series[stored])
        cov[stored], freedom[stored] = self._arrays["spread"][places], self._arrays["freedom"][places]
        return cov, freedom

    def _split(self, name: str, series: NDArray) -> list[NDArray]:
        counts = self._arrays["term_counts"]
        values = self._arrays[name][row_positions(starts_of(counts)[series], counts[series])]
        return np.split(values, np.cumsum(counts[series]))[:-1]

    def terms(self, series: NDArray) -> list[NDArray]:
        if not self.has_terms:
            raise InputError("This result was saved without its terms. Save it with pointwise=True.")
        return self._split("terms", series)

    def weights(self, series: NDArray) -> list[NDArray] | None:
        return self._split("weights", series) if "weights" in self._arrays else None

    def digest(self, column: str) -> NDArray:
        return self._arrays[f"digest{self.observations.columns.index(column)}"]

    def live(self, feature: str) -> Live:
        remedy = "Refit with start=fit.params."
        raise InputError(f"{feature} needs the data and the function, which a saved or streamed result lacks. {remedy}")
