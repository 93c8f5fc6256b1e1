"""Compiles kernels and runs them on the CPU or a GPU."""
