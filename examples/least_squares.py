"""Normal regression equals least squares. Its variance divides by n, and the unbiased one by n - k."""

import numpy as np
from jax.scipy.stats import norm

import jaxlik as jl

random, n, k = np.random.default_rng(0), 50, 3
X = np.column_stack([np.ones(n), random.normal(size=(n, k - 1))])
y = X @ [1.0, 2.0, -0.5] + random.normal(size=n)


def regression(p, X, y):
    return norm.logpdf(y, X @ p["beta"], p["variance"] ** 0.5)


fit = jl.Model(regression, {"beta": np.zeros(k), "variance": jl.positive(1.0)}).fit(X, y)
print(fit.summary())

coefficients, (squares,), *_ = np.linalg.lstsq(X, y)
ratio = fit.params["variance"] / (squares / (n - k))
print(f"\nleast squares: {coefficients}")
print(f"variance over the unbiased one: {ratio:.4f}; (n - k) / n: {(n - k) / n:.4f}")
