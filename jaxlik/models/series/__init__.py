"""The built-in time-series models. Each is a short recursion."""
