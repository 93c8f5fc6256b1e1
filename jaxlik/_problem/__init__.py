"""What a model is, and the problem that it makes of some data."""
