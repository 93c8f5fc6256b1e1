"""A normal sample: trial values, the maximum, a concentrated variance, and a rival distribution."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.scipy.stats import norm

import jaxlik as jl

y = np.random.default_rng(1).normal(100, 15, 1000)
params = {"mu": 0.0, "sigma": jl.positive(1.0)}


def normal(p, y):
    return norm.logpdf(y, p["mu"], p["sigma"])


model = jl.Model(normal, params)
for mu, sigma in [(80, 15), (90, 15), (100, 15), (100, 20)]:
    print(f"mu {mu:3}, sigma {sigma}: loglik {model.loglik({'mu': mu, 'sigma': sigma}, y):.2f}")
fit = model.fit(y)
print(fit)


def concentrated(p, y):
    return norm.logpdf(y, p["mu"], jnp.sqrt(jnp.mean((y - p["mu"]) ** 2)))


# The variance is still estimated, so it must still count in k.
concentrated_fit = jl.Model(concentrated, {"mu": 0.0}, concentrated=1).fit(y)
print(f"\nconcentrated: loglik {concentrated_fit.loglik:.4f}, AIC {concentrated_fit.aic:.2f}")


def log_normal(p, y):
    return normal(p, jnp.log(y)) - jnp.log(y)  # the Jacobian keeps this a density of y itself


log_normal_fit = jl.Model(log_normal, params).fit(y)
print(jl.compare({"normal": fit, "log-normal": log_normal_fit}))

_, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
jl.plot.contour(fit, ax=left)
jl.plot.histogram({name: jl.distribution(name).fit(y) for name in ("normal", "lognormal")}, ax=right)
plt.show()
