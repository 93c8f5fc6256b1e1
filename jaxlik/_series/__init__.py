"""All that follows from a time-series model's recursion: reading panels, filtering, simulating and forecasting."""
