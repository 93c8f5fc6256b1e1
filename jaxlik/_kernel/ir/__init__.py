"""The kernel's graph of scalar operations."""
