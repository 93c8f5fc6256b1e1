"""Bad input raises a ValueError that names the argument and the remedy."""

import math

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import AUTOREGRESSION, GARCH, LINE, LOCATION_SCALE, NORMAL, draws, line, normal

import jaxlik as jl

Y = draws(10)
TABLE = pd.DataFrame({"id": list("aabbaabbaa"), "t": range(10), "y": Y})


def fit_of(loglik, *data, **options):
    return jl.Model(loglik, LOCATION_SCALE, **options).fit(*(data or [Y]))


def summed_line():
    return jl.Model(lambda p, x, y: line(p, x, y).sum(), {"a": 0.0, "b": 0.0, "sigma": jl.positive(1.0)})


CASES = {
    "5,001 elements, and the limit is 5,000": lambda: jl.Model(normal, {"mu": np.zeros(5001)}),
    "x has 9 rows, y has 10 rows.*jl.shared": lambda: LINE.fit(Y[:9], Y),
    "x has 3 series, y has 2 series": lambda: LINE.fit_many(draws(3, 5), draws(2, 5)),
    "series 1 differ in length: x has 3 rows, y has 4": lambda: LINE.fit_many([Y, Y[:3]], [Y, Y[:4]]),
    "rows of y differ in length.*fit_many": lambda: NORMAL.fit([[1, 2], [3]]),
    "series of y have rows of different shapes": lambda: NORMAL.fit_many([draws(4, 2), draws(4, 3)]),
    r"takes the data \(x, y\), but 1": lambda: LINE.fit(Y),
    "no column 'x'.*columns=": lambda: LINE.fit(TABLE),
    "no column 'site' for by=": lambda: NORMAL.fit_many(TABLE, by="site"),
    "columns= names 'sales'": lambda: NORMAL.fit(TABLE, columns={"sales": "y"}),
    "Column 'id' holds text, such as 'a'": lambda: NORMAL.fit(TABLE, columns={"y": "id"}),
    "Column 'y' holds text, such as '1.5'": lambda: NORMAL.fit(pl.DataFrame({"y": ["1.5", "2"]})),
    "y holds text, such as '2'": lambda: NORMAL.fit(np.array([1, "2"], object)),
    "Column 'y' holds dates": lambda: NORMAL.fit(pd.DataFrame({"y": pd.date_range("2020", periods=3)})),
    "y holds values of type complex": lambda: NORMAL.fit(Y * 1j),
    "y holds <object.*not a number": lambda: NORMAL.fit(object()),
    "needs by=": lambda: NORMAL.fit_many(TABLE),
    "by='id' names columns": lambda: NORMAL.fit_many(draws(2, 5), by="id"),
    "For a single series use fit": lambda: NORMAL.fit_many(Y),
    "by= column 'id' is null or missing in 1 rows, first in row 9": lambda: NORMAL.fit_many(
        TABLE.assign(id=[*"aaaaaaaaa", None]), by="id"
    ),
    "by= column 'g' is null": lambda: NORMAL.fit_many(pl.DataFrame({"g": [1.0, np.nan], "y": [1, 2]}), by="g"),
    "order= column 't' holds text whose order is unclear": lambda: NORMAL.fit(TABLE.assign(t="1/2/2020"), order="t"),
    "Several rows have id=a, t=0": lambda: AUTOREGRESSION.fit_many(TABLE.assign(t=TABLE.t // 2), by="id", order="t"),
    "same index in different orders": lambda: LINE.fit(TABLE.t, TABLE.y[::-1]),
    "start= names 'sd'.*sigma": lambda: NORMAL.fit(Y, start={"sd": 1}),
    r"fixed= names 'mu\[1\]'": lambda: NORMAL.fit(Y, fixed={"mu[1]": 1}),
    r"start\['sigma'\] is -1.0, outside its constraint": lambda: NORMAL.fit(Y, start={"sigma": -1}),
    r"fixed\['beta'\] is 2.0, outside": lambda: GARCH.fit_many(draws(2, 9), fixed={"beta": [0.5, 2]}),
    r"start\['mu'\] is nan": lambda: NORMAL.fit(Y, start={"mu": np.nan}),
    r"start\['mu'\] has shape \(3,\).*\(2,\)": lambda: NORMAL.fit_many(draws(2, 9), start={"mu": [1, 2, 3]}),
    "value for 'z', which is no series": lambda: NORMAL.fit_many(TABLE, by="id", fixed={"mu": {"z": 1}}),
    r"params\['s'\] is -1.0": lambda: jl.Model(normal, {"s": jl.positive(-1)}),
    r"params\['w'\].*sum to 1": lambda: jl.Model(normal, {"w": jl.simplex([0.5, 0.6])}),
    r"params\['c'\].*increasing": lambda: jl.Model(normal, {"c": jl.ordered([2, 1])}),
    r"params\['v'\].*semidefinite": lambda: jl.Model(normal, {"v": jl.covariance([[1, 2], [2, 1]])}),
    r"params\['u'\].*symmetric": lambda: jl.Model(normal, {"u": jl.covariance([[1, 0.5], [0, 1]])}),
    r"params\['phi'\].*stationary": lambda: jl.Model(normal, {"phi": jl.stationary([0.9, 0.9])}),
    r"params\['mu'\] must be a number": lambda: jl.Model(normal, {"mu": "0"}),
    "params must be a dict": lambda: jl.Model(normal, [0, 1]),
    "lower bound 1 must not exceed": lambda: jl.bounded(0.5, 1, 0),
    "jl.simplex needs a vector": lambda: jl.simplex(1.0),
    "ties its elements": lambda: jl.Model(lambda p, y: p["w"][0] * y, {"w": jl.simplex([0.5, 0.5])}).fit(
        Y, fixed={"w[0]": 0.2}
    ),
    r"shape \(n, n\).*y has shape \(10, 1\).*ravel": lambda: LINE.fit(Y, Y[:, None]),
    r"sums an n by n array.*y has shape \(10, 1\)": lambda: summed_line().fit(Y, Y[:, None]),
    r"returns shape \(n, 4\).*fit_many": lambda: NORMAL.fit(draws(3, 4)),
    r"calls NumPy.*jax.numpy.*np.log": lambda: fit_of(lambda p, y: np.log(p["sigma"]) + y),
    "Python `if`.*jnp.where": lambda: fit_of(lambda p, y: y if p["mu"] > 0 else -y),
    "jax.numpy in place of math": lambda: fit_of(lambda p, y: math.log(p["sigma"]) + y),
    "traced mask": lambda: fit_of(lambda p, y: normal(p, y[y > 0])),
    "KeyError: 'tau'": lambda: fit_of(lambda p, y: p["tau"] * y),
    "must return one real array or number, not NoneType": lambda: fit_of(lambda p, y: None),
    r"group=2.*index is out of range": lambda: fit_of(
        lambda p, group, y: normal(p, y - jnp.ones(2)[group]), np.arange(10) % 3, Y
    ),
    "start= must return a dict with names": lambda: fit_of(normal, start=lambda y: {"sd": y.std()}),
    r"Model\(start=\) takes a function": lambda: fit_of(normal, start={"mu": 1}),
    "response= names 'x'": lambda: fit_of(normal, response="x"),
    "backend='gpu'": lambda: NORMAL.fit(Y, backend="gpu"),
    "device='tpu' is not available": lambda: NORMAL.fit(Y, device="tpu"),
    "optimizer='bfgs'": lambda: NORMAL.fit(Y, optimizer="bfgs"),
    "max_iterations=-1": lambda: NORMAL.fit(Y, max_iterations=-1),
    "starts=0": lambda: NORMAL.fit(Y, starts=0),
    "level=95": lambda: NORMAL.fit(Y).confint(95),
    r"names \['mu', 'sigma'\], not \['mu'\]": lambda: NORMAL.loglik({"mu": 0}, Y),
}


@pytest.mark.parametrize("message", CASES)
def test_error(message):
    with pytest.raises(jl.InputError, match=message):
        CASES[message]()


def test_deliberate_pairs_are_no_accident():
    fit = jl.Model(lambda p, y: -((abs(y[:, None] - y) - p["mu"]) ** 2).sum(), {"mu": 0.0}).fit(Y)
    assert fit.params["mu"] == pytest.approx(abs(Y[:, None] - Y).mean())


def test_tracing_leaves_the_users_module_as_it_was():
    fit_of(lambda p, y: normal(p, y * len(y)))
    assert "len" not in globals()
