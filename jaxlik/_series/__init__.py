"""All that follows from a time-series model's recursion: reading panels, filtering, simulating and forecasting."""

from jaxlik._series import results  # noqa: F401 (it gives the results their methods)
