"""Survival on the Titanic: nested logistic models, their deviances, and tests between them."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxlik as jl

passengers = pd.read_csv(Path(__file__).parent / "data" / "titanic.csv")
passengers = passengers.eval("one = 1 \n male_class2 = male * class2 \n male_class3 = male * class3")


def logistic(p, X, y):
    odds = X @ p["beta"]
    return y * odds - jnp.logaddexp(0, odds)


added = {
    "null": ["one"],
    "sex": ["male"],
    "class": ["class2", "class3"],
    "age": ["age"],
    "interaction": ["male_class2", "male_class3"],
}
terms, fits = [], {}
print(f"{'':12}{'deviance':>10}{'bic_deviance':>14}{'bic_prime':>11}  against the model before")
for name, columns in added.items():
    terms += columns
    model = jl.Model(logistic, {"beta": np.zeros(len(terms))})
    fit = model.fit(passengers, columns={"X": terms, "y": "survived"})
    line = f"{name:12}{fit.deviance:10.2f}{fit.bic_deviance:14.2f}"
    if fits:
        test = jl.lrt(list(fits.values())[-1], fit)
        line += f"{jl.lrt(fits['null'], fit).bic_prime:11.2f}"
        line += f"  chi-squared {test.statistic:.2f} on {test.df} df, p = {test.pvalue:.1e}"
    fits[name] = fit
    print(line)
