"""The same censored Weibull data through every way in, at several sizes."""

import numpy as np
import pandas as pd
import polars as pl
from workloads import WORKLOADS, timed

import jaxlik as jl

workload = WORKLOADS["weibull"]
model = jl.Model(workload.loglik, workload.params)

for series, rows in [(100, 50), (50_000, 50), (100, 20_000)]:
    time, event = workload.simulate(np.random.default_rng(0), series, rows)
    keys = np.repeat([f"part {i}" for i in range(series)], rows)
    table = pd.DataFrame({"part": keys, "time": time.ravel(), "event": event.ravel()})
    calls = {
        "arrays": ((time, event), {}),
        "lists": ((list(time), list(event)), {}),
        "pandas": ((table,), {"by": "part"}),
        "polars": ((pl.from_pandas(table),), {"by": "part"}),
        "shuffled pandas": ((table.sample(frac=1, random_state=0),), {"by": "part"}),
        "arrays on XLA": ((time, event), {"backend": "xla"}),
    }
    seconds = {
        name: timed(lambda d=data, o=options: model.fit_many(*d, **o).se, 3)[1]
        for name, (data, options) in calls.items()
    }
    print(f"{series:,} series of {rows:,} rows:", ", ".join(f"{name} {1000 * s:.1f} ms" for name, s in seconds.items()))

for rows in (50, 1_000_000):
    data = [column[0] for column in workload.simulate(np.random.default_rng(0), 1, rows)]
    print(f"one fit of {rows:,} rows: {1000 * timed(lambda data=data: model.fit(*data).se)[1]:.1f} ms")
