"""Whether results describe the same observations, and their ranking by an information criterion."""

import itertools
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._errors import InputError, NotComparableError
from jaxlik._inference.delta import normal_quantile
from jaxlik._results import summary
from jaxlik._results.fit import CRITERIA, Fit, Fits, Result, checked_criterion
from jaxlik._results.view import View

_SHOWN = ("status", "loglik", "k", "deviance", *CRITERIA)
_GRADE_LIMITS = (2, 6, 10)  # differences in the criterion
_NEGLIGIBLE_WEIGHT = 1e-12
_GRADES = np.array(["weak", "positive", "strong", "very strong"], object)  # Raftery (1995)


def paired(one: Result, other: Result, caller: str) -> tuple[View, View]:
    """The series of both results in the same order, with a leading series axis."""
    if not (isinstance(one, Result) and isinstance(other, Result)) or one.view.is_batch != other.view.is_batch:
        raise NotComparableError(f"{caller} takes two results of fit, or two of fit_many.")
    first, second = one.view, other.view
    for record in (first._record, second._record):
        if record.observations.sampled:
            raise NotComparableError(f"{caller} is not valid under sampling weights. Use jl.wald_test.")
    keys = first._record.labels.keys, second._record.labels.keys
    if not first.is_batch or (len(keys[0]) == len(keys[1]) and keys[0].tolist() == keys[1].tolist()):
        return first.take(slice(None)), second.take(slice(None))
    ours, theirs = first._record.positions, second._record.positions
    for key in ours.keys() ^ theirs.keys():
        raise NotComparableError(f"The fits are not comparable: only one of them has the series {key!r}.")
    return first, second.take(np.array([theirs[key] for key in ours], int))


def check_comparable(one: View, other: View, in_order: bool = False) -> None:
    """The views hold the same series in the same order."""
    first, second, ours, theirs = one._record, other._record, one.series, other.series

    def refuse(differs: NDArray, what: str) -> None:
        for position in np.flatnonzero(differs)[:1]:
            series = f" in series {first.labels.keys[ours[position]]!r}" * (len(first.labels.keys) > 1)
            remedy = "Fit both to the same rows, and transform a response inside the function, with its Jacobian."
            raise NotComparableError(f"The fits are not comparable (not_comparable): {what}{series}. {remedy}")

    def differ(x: str, y: str, ordered: bool = False) -> NDArray:
        return first.digest(x)[ours, int(ordered)] != second.digest(y)[theirs, int(ordered)]

    measures = one.description.measure, other.description.measure
    if all(measures) and measures[0] != measures[1]:
        raise NotComparableError(
            f"The fits are not comparable (not_comparable): one is {measures[0]} and the other is "
            f"{measures[1]}. Their terms are probabilities or densities of different things."
        )
    counts = first.columns["nobs"][ours], second.columns["nobs"][theirs]
    unequal = ~np.isclose(*counts, rtol=1e-12, atol=0)
    for position in np.flatnonzero(unequal)[:1]:
        refuse(unequal, f"they have {counts[0][position]:.10g} and {counts[1][position]:.10g} observations")
    a, b = first.observations, second.observations
    named = zip(a.response, b.response, strict=False) if a.response and b.response else ((x, x) for x in a.columns)
    pairs = [(x, y) for x, y in named if x in a.columns and y in b.columns]
    for x, y in pairs:
        refuse(differ(x, y), f"their values of {x} differ, or their weights")
        if in_order:
            refuse(differ(x, y, ordered=True), "their rows are in different orders")
    if not pairs and a.columns and b.columns:
        unlike = [differ(x, y, in_order) for x in a.columns for y in b.columns]
        refuse(np.logical_and.reduce(unlike), "they have no data in common")


class Comparison:
    """Fits of the same observations, ranked by a criterion.

    The dicts are keyed by the models' names. For `Fits`, each value has one entry per series.
    """

    fits: dict[Any, Any]
    """Every candidate's result, by name."""
    criterion: str
    """The name of the criterion."""

    def __init__(self, fits: Mapping[Any, Fit | Fits], criterion: str) -> None:
        self.fits, self.criterion = dict(fits), checked_criterion(criterion)
        self._first, results = next(iter(fits.values())), list(fits.values())
        self._views = [paired(self._first, fit, "compare")[1] for fit in results]
        self._names = np.fromiter(fits, object, len(fits))
        self._ranked = self._column("converged")
        for i, j in itertools.combinations(range(len(results)), 2):
            if (both := self._ranked[i] & self._ranked[j]).any():
                check_comparable(self._views[i].take(both), self._views[j].take(both))
        self._differences = self._behind(criterion)
        support = np.exp(-self._differences / 2)
        self._weights = support / np.nansum(support, axis=0).clip(min=1)

    def _column(self, name: str) -> NDArray:
        """A column of every fit, with shape (models, series)."""
        return np.array([view.column(name) for view in self._views])

    def _values(self, criterion: str) -> NDArray:
        return np.where(self._ranked, self._column(criterion), np.nan)

    def _behind(self, criterion: str) -> NDArray:
        values = self._values(criterion)
        with np.errstate(invalid="ignore"):
            return values - np.fmin.reduce(values, axis=0)

    def _by_model(self, values: NDArray) -> dict[Any, Any]:
        return dict(zip(self.fits, map(self._first.view.own, values), strict=True))

    @property
    def differences(self) -> dict[Any, Any]:
        """How far each criterion lies above the best. It is NaN for a fit that did not converge."""
        return self._by_model(self._differences)

    @property
    def weights(self) -> dict[Any, Any]:
        """exp(-difference / 2), scaled to add up to 1."""
        return self._by_model(self._weights)

    def _evidence(self) -> NDArray:
        grades = _GRADES[np.searchsorted(_GRADE_LIMITS, self._differences).clip(max=3)]
        return np.where(self._winners(), "best", np.where(self._differences >= 0, grades, ""))

    def _winners(self) -> NDArray:
        """Marks each series' best model. Of models that tie, it is the first."""
        leads = self._differences == 0
        return leads & (leads.cumsum(axis=0) == 1)

    @property
    def evidence(self) -> dict[Any, Any]:
        """Raftery's grade of the evidence against each model, by how far its criterion lies above the best.

        It is weak up to 2, positive up to 6, strong up to 10, and very strong beyond.
        """
        return self._by_model(self._evidence())

    @property
    def best(self) -> Any:
        """The name of the best model, or None if none converged."""
        leads = self._winners()
        return self._first.view.own(np.where(leads.any(axis=0), self._names[leads.argmax(axis=0)], np.array(None)))

    def best_fit(self, key: Hashable = None) -> Fit:
        """The `Fit` of the best model. For a batch, give the key of one series."""
        if self._first.view.is_batch == (key is None):
            raise InputError(f"best_fit takes the key of a series for a batch, and none for one fit, not key={key!r}.")
        name = self.best if key is None else self.best[self._first.view._record.place_of_key(key)]
        if name is None:
            raise InputError("No model converged, so none is the best. See the status of each in .fits.")
        return self.fits[name] if key is None else self.fits[name][key]

    @property
    def order(self) -> Any:
        """The names of the fits that converged, best first."""
        orders, counts = np.argsort(self._differences, axis=0, kind="stable").T, (self._differences >= 0).sum(axis=0)
        return self._first.view.own([self._names[order[:n]].tolist() for order, n in zip(orders, counts, strict=True)])

    def _table(self) -> list[tuple[str, NDArray]]:
        count = len(self._views[0])
        order = np.argsort(self._differences, axis=0, kind="stable").T.ravel()
        series = np.repeat(np.arange(count), len(self.fits))
        columns = {name: self._column(name) for name in _SHOWN}
        columns |= {"difference": self._differences, "weight": self._weights, "bic_difference": self._behind("bic")}
        columns["evidence"] = self._evidence()
        rest = [(name, values[order, series]) for name, values in columns.items()]
        return [*self._first.view.key_columns(series), ("model", self._names[order]), *rest]

    def to_frame(self) -> Any:
        """One row for each model, and for each series, best first."""
        return self._first.view.frame(self._table())

    def summary(self) -> summary.Summary:
        """The ranking as text. For a batch, it counts the series in which each model is the best."""
        if self._first.view.is_batch:
            wins, weights = self._winners().sum(axis=1), np.nan_to_num(self._weights).mean(axis=1)
            failures = (~self._ranked).sum(axis=1)
            rows = sorted(zip(self._names, wins, weights, failures, strict=True), key=lambda row: -row[1])
            title = f"{len(self._views[0])} series, by {self.criterion}"
            return summary.Summary.of(title, summary.TextTable(["", "best in", "mean weight", "failed in"], rows))
        table = dict(self._table())
        header = ["model", "status", "loglik", "k", "deviance", *dict.fromkeys([self.criterion, "bic"])]
        header += ["difference", "weight", "evidence"]
        shown = [[f"{x:.3f}" if isinstance(x, float) else x for x in table[name]] for name in header]
        title = f"best by {self.criterion}: {self.best}" if self.best is not None else "no fit converged"
        return summary.Summary.of(title, summary.TextTable(["", *header[1:]], list(zip(*shown, strict=True))))

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def predict(self, table: object = None, level: float = 0.95) -> Any:
        """The built-in models' predicted means, averaged by weight.

        The standard error allows for their disagreement (Buckland, Burnham and Augustin, 1997).
        """
        z, results = normal_quantile(level), list[tuple[str, NDArray]]()
        if self._first.view.is_batch and any(np.any(view.series != self._views[0].series) for view in self._views):
            raise InputError("To average predictions, the fits must have their series in the same order.")
        used = np.flatnonzero(np.nansum(self._weights, axis=1) > 0)
        if not len(used):
            raise InputError("No fit converged, so there is nothing to average.")
        views = [list(self.fits.values())[i].view for i in used]
        query = views[0].query(table, level)._replace(means_only=True)
        found = [view.description.predict(view, query) for view in views]
        weights = np.nan_to_num(self._weights[used][:, query.members])

        def averaged(values: NDArray) -> NDArray:
            total = np.where(weights > _NEGLIGIBLE_WEIGHT, weights * values, 0).sum(axis=0)
            return np.where(weights.any(axis=0), total, np.nan)

        for keys in np.reshape(list(found[0]), (-1, 4)).tolist():  # a quantity, its error and its interval
            means, errors, lows, highs = (np.array([columns[key] for columns in found]) for key in keys)
            with np.errstate(invalid="ignore"):
                mean = averaged(means)
                se = averaged(np.hypot(errors, means - mean))
                # Each model's own interval has its degrees of freedom, and keeps to the range of the mean.
                down, up = (averaged(np.hypot(ends - means, z * (means - mean))) for ends in (lows, highs))
                ends = np.maximum(mean - down, np.fmin.reduce(lows)), np.minimum(mean + up, np.fmax.reduce(highs))
            results += zip(keys, (mean, se, *ends), strict=True)
        return self._first.view.frame(self._first.view.key_columns(query.members) + results, query.table.library)


def compare(fits: Mapping[Any, Fit | Fits], criterion: str = "aic") -> Comparison:
    """Rank fits of the same observations, series by series for `Fits`. One that did not converge gets no rank.

    Args:
        fits: A dict from the name of each model to its result.
        criterion: `"aic"`, `"aicc"`, `"bic"`, `"bicc"` or `"hqic"`.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise InputError("compare takes a dict from names to fits.")
    return Comparison(fits, criterion)
