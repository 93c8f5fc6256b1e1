"""A compiler from traced programs to one series per SIMD lane or GPU thread.

Each of `ir`, `functions`, `lower`, `emit` and `runtime` imports only from those before it.
"""
