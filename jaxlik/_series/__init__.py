"""Time-series models. Each is a short recursion; the rest reads panels, filters, simulates and forecasts."""
