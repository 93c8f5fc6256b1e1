"""A non-linear regression with heavy-tailed errors: is a new drug more potent than the old one?"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jaxlik as jl


def curve(p, dose, new):
    half = p["half_dose"] / p["potency"] ** new
    return p["low"] + (p["high"] - p["low"]) / (1 + (half / dose) ** p["slope"])


def loglik(p, dose, new, signal):
    return jl.families.student_t.logpdf(signal, curve(p, dose, new), p["sigma"], nu=4)


# Simulated wells. The twelve on one plate share an error, so they are not independent.
random = np.random.default_rng(0)
levels = {"plate": range(40), "new": [False, True], "dose": [0.1, 0.3, 1, 3, 10, 100]}
wells = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
truth = {"low": 10, "high": 90, "half_dose": 3, "potency": 1.5, "slope": 1.3}
errors = random.normal(0, 3, 40)[wells.plate] + 3 * random.standard_t(4, len(wells))
wells["signal"] = curve(truth, wells.dose, wells.new) + errors

scales = dict.fromkeys(["half_dose", "potency", "slope", "sigma"], jl.positive(1.0))
fit = jl.Model(loglik, {"low": 0.0, "high": 100.0, **scales}).fit(wells, cluster="plate")
test = jl.wald_test(fit, {"potency": 1})
print(fit.summary(), test, sep="\n\n")

doses = np.geomspace(0.1, 100, 60)
_, ax = plt.subplots(layout="constrained")
for new, rows in wells.groupby("new"):
    band = fit.derive(lambda p, new=new: curve(p, doses, new)).to_frame()
    ax.scatter(rows.dose * (1.04 if new else 0.96), rows.signal, s=6, alpha=0.4)
    ax.plot(doses, band.estimate, label="new drug" if new else "old drug")
    ax.fill_between(doses, band.lower, band.upper, color=ax.lines[-1].get_color(), alpha=0.25, linewidth=0)
ax.set(xscale="log", xlabel="dose", ylabel="signal")
ax.legend(frameon=False)
plt.show()
