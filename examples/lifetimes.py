"""The B10 life, by which a tenth of units fail, for each of 2,000 parts. Many units are still running."""

import numpy as np
import pandas as pd

import jaxlik as jl

# Simulated field records: one row for each unit, and from 3 to 120 units of each part.
random, parts = np.random.default_rng(0), 2000
shape, scale = random.uniform(0.8, 3, parts), random.lognormal(8.5, 0.6, parts)
part = np.repeat(np.arange(parts), random.integers(3, 121, parts))
life, age = scale[part] * random.weibull(shape[part]), random.uniform(500, 8000, len(part))
records = pd.DataFrame({"part": [f"P{i:04}" for i in part], "hours": np.minimum(life, age), "failed": life < age})

# A part without a failure has no estimate. The fit warns of these, and their status says so.
fits = jl.distribution("weibull", event="failed").fit_many(records, by="part", columns={"y": "hours"})
b10 = fits.derive(lambda p: jl.families.weibull.quantile(0.1, **p))

table = b10.to_frame(method="profile").join(records.groupby("part")["failed"].agg(["size", "sum"]), on="part")
table = table.rename(columns={"estimate": "b10", "size": "units", "sum": "failures"})
print(fits.summary(), table.round().head(10).to_string(index=False), sep="\n\n")
