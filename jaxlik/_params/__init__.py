"""Parameters: their constraints, and the box of coordinates that the solvers search."""
