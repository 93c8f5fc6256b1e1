"""The user's function as a flat program that both back ends read, and all that depends on JAX's internals."""
