"""Batches in chunks: on threads, devices or workers, from streams, and with checkpoints."""
