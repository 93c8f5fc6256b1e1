"""Annual maxima of river flow: which distribution, how heavy a tail, and how many gauges agree.

Give a file name to save the picture.
"""

import sys

import matplotlib.pyplot as plt

import jaxlik as jl

flows = jl.families.gev.sample(3, loc=100, scale=30, shape=0.15, size=(2000, 120))
model = jl.distribution("gev")
fit, fits = model.fit(flows[0]), model.fit_many(flows)
flood = fit.derive(lambda p: jl.families.gev.quantile(0.99, **p))
print(f"100-year flood: {flood.estimate:.0f}, from {flood.confint(method='profile').round()}")

figure, axes = plt.subplots(1, 4, figsize=(14, 3.2), layout="constrained")
jl.plot.histogram({"GEV": fit, "normal": jl.distribution("normal").fit(flows[0])}, ax=axes[0])
jl.plot.likelihood(fit, "shape", ax=axes[1])
jl.plot.contour(fit, "scale", "shape", ax=axes[2])
jl.plot.overview(fits, "shape", ax=axes[3])
if __name__ == "__main__" and sys.argv[1:]:
    figure.savefig(sys.argv[1], dpi=100)
else:
    plt.show()
