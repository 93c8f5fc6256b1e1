"""13 heads in 50 tosses: the likelihood on a grid, and its maximum."""

import matplotlib.pyplot as plt
import numpy as np
from jax.scipy.stats import binom

import jaxlik as jl


def coin(p, heads, tosses):
    return binom.logpmf(heads, tosses, p["chance"])


model = jl.Model(coin, {"chance": jl.bounded(0.5, 0, 1)})

grid = np.linspace(0.1, 0.5, 11)
likelihood = np.exp(model.loglik({"chance": grid}, 13, 50))
for chance, value in zip(grid, likelihood, strict=True):
    print(f"{chance:.2f}  {value:.4f}  {'#' * round(300 * value)}")

fit = model.fit(13, 50)
print(f"\nestimate {fit.params['chance']:.2f}, standard error {fit.se['chance']:.3f}")
print(f"95% intervals: Wald {fit.confint()['chance'].round(3)}, profile {fit.profile('chance').interval.round(3)}")

jl.plot.likelihood(fit)
plt.show()
