"""The solvers and the closing inference, as pure JAX that both back ends run."""
