"""A compiler from traced programs to one series per SIMD lane or GPU thread."""
