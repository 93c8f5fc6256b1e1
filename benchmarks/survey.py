"""Every feature through every way in, at every size that takes seconds, beside its fastest peer.

Usage: python benchmarks/survey.py [WORD ...], to run the features with a word in their name. Each feature has a
fresh process. A peer gets plain arrays and some of the series; for a batch its time is divided by the number of
cores, as if it scaled perfectly.
"""

import contextlib
import functools
import itertools
import os
import sys
import time
import warnings

import numpy as np
import pandas as pd
import polars as pl
from features import FEATURES
from processes import in_fresh_process
from workloads import timed

SERIES, SHORT, LONG, LONGEST = (1, 100, 10_000, 1_000_000), 20, 2000, 1_000_000


def sizes(feature):
    lengths = sorted({max(rows, feature.fewest_rows) for rows in (SHORT, LONG)})
    wanted = sorted([*itertools.product(SERIES, lengths), (1, min(LONGEST, int(feature.most_rows)))])
    return [(series, rows) for series, rows in dict.fromkeys(wanted) if series * rows <= feature.most_rows]


def ways(feature, arrays):
    """Each with its data and options."""
    series, rows = next(iter(arrays.values())).shape[:2]
    many = {"many": True} if series > 1 else {}
    if not feature.formula:
        yield "arrays", [array if many else array[0] for array in arrays.values()], many
        if many:
            yield "lists", [list(array) for array in arrays.values()], many
    columns, matrices = {"id": np.arange(series).repeat(rows)}, {}
    for name, array in arrays.items():
        names = [name] if array.ndim == 2 else [f"{name}{i}" for i in range(array.shape[2])]
        columns |= dict(zip(names, array.reshape(series * rows, -1).T.copy(), strict=True))
        matrices |= {"columns": {name: names}} if array.ndim == 3 and not feature.formula else {}
    for library, table in (("pandas", pd.DataFrame), ("polars", pl.DataFrame)):
        yield library, [table(columns)], many | matrices | ({"by": "id"} if many else {})


def first_and_warm(call):
    """A brief call is repeated for a third of a second."""
    first, warm, _ = timed(call, 1)
    return first, timed(call, min(int(0.3 / warm), 100))[1] if warm < 0.3 else warm


def peer_seconds(peer, arrays):
    """For all the series, from as many as half a second allows."""
    series, seconds = len(next(iter(arrays.values()))), []
    while len(seconds) < 30 and sum(seconds[1:]) < 0.5 and sum(seconds) < 3:
        began = time.perf_counter()
        with contextlib.suppress(ValueError):  # a peer that gives up has still spent its time
            peer(*(array[len(seconds) % series] for array in arrays.values()))
        seconds.append(time.perf_counter() - began)
    typical = np.mean if series > 1 else np.median
    return typical(seconds[1:] or seconds) * series / min(series, len(os.sched_getaffinity(0)))


def survey(name):
    warnings.simplefilter("ignore")
    feature = FEATURES[name]
    for series, rows in sizes(feature):
        arrays = feature.simulate(np.random.default_rng(0), series, rows)
        found = {
            way: first_and_warm(functools.partial(feature.call, data, options))
            for way, data, options in ways(feature, arrays)
        }
        first, warm = next(iter(found.values()))
        line = f"{name}, {series:,} x {rows:,}: first {first:.2f} s; ms "
        line += ", ".join(f"{way} {1000 * seconds:.2f}" for way, (_, seconds) in found.items())
        if peers := {peer: peer_seconds(call, arrays) for peer, call in feature.peers.items()}:
            fastest = min(peers, key=peers.get)
            line += f"; {peers[fastest] / warm:.1f} times {fastest}"
        print(line, flush=True)


if __name__ == "__main__":
    for name in FEATURES:
        if any(word in name for word in sys.argv[1:] or [""]):
            in_fresh_process(survey, name)
