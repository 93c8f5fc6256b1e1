"""A comparison of time-series models, and the forecasts of the best."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._results.choice import Comparison


class Selection(Comparison):
    """A comparison of time-series models. One that fits a series exactly has no maximum, and still beats any other."""

    @functools.cached_property
    def _exact(self) -> NDArray:
        """Which fits are exact, with shape (models, series)."""
        exact = np.zeros(self._ranked.shape, bool)
        for flags, ranked, fit in zip(exact, self._ranked, self.fits.values(), strict=True):
            if len(doubtful := np.flatnonzero(~ranked)):
                points = [fit.view.description.exact_points(part) for part in fit.view.take(doubtful).parts()]
                flags[doubtful] = ~np.isnan(np.concatenate(points)[:, 0])
        return exact

    def _values(self, criterion: str) -> NDArray:
        """Among exact fits, only the penalty for their size tells."""
        penalties = np.where(self._exact, 2.0 * self._column("k"), np.nan)
        return np.where(self._exact.any(axis=0), penalties, super()._values(criterion))

    def forecast(self, horizon: int, future: object = None, level: float = 0.95, **options: Any) -> Any:
        """Each series' forecast by its best model, whose name is in the column `model`."""
        best, table = np.atleast_1d(np.array(self.best, object)), dict[str, NDArray]()
        exact, first = np.asarray(self._exact.any(axis=0)), next(iter(self.fits))
        for name, is_exact in dict.fromkeys(zip(best, exact.tolist(), strict=True)):
            fit = self.fits[first if name is None else name]
            wanted = (best == name) & (exact == is_exact)
            usable = wanted & (name is not None)
            members, columns = fit._forecast(horizon, future, level, wanted=usable, exact=is_exact, **options)
            table = {key: np.where(wanted[members], values, table.get(key, values)) for key, values in columns}
        return fit._forecast_frame([*fit.view.key_columns(members), *table.items(), ("model", best[members])])
