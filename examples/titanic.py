"""Survival on the Titanic: nested logistic models, their deviances, and tests between them."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import jaxlik as jl

passengers = pd.read_csv(Path(__file__).parent / "data" / "titanic.csv")
formulas = {
    "null": "1",
    "sex": "male",
    "class": "male + class2 + class3",
    "age": "male + class2 + class3 + age",
    "interaction": "male * (class2 + class3) + age",
}
fits = {}
print(f"{'':12}{'deviance':>10}{'bic_deviance':>14}{'bic_prime':>11}  against the model before")
for name, terms in formulas.items():
    fit = jl.regression(f"survived ~ {terms}", "binomial").fit(passengers)
    line = f"{name:12}{fit.deviance:10.2f}{fit.bic_deviance:14.2f}{fit.bic_prime:11.2f}"
    if fits:
        test = jl.lrt(list(fits.values())[-1], fit)
        line += f"  chi-squared {test.statistic:.2f} on {test.df} df, p = {test.pvalue:.1e}"
    fits[name] = fit
    print(line)
print(f"\n{jl.compare(fits, 'bic')}")

jl.plot.coefficients({name: fits[name] for name in ("age", "interaction")}, method="profile")
plt.show()
