"""Uncertainty beyond the observed information. Each method is more members of the batch."""
