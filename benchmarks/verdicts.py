"""What verdicts cost: on sound batches, and when a tenth of the series are sick."""

import warnings
from unittest import mock

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from workloads import WORKLOADS, logistic, timed

import jaxlik as jl
from jaxlik._solver import conclude

warnings.simplefilter("ignore", jl.FitWarning)
random, SERIES = np.random.default_rng(0), 20_000


def ratio(first, second):
    """The two are timed in turn, so that a busy moment of the machine hits both."""
    return np.median([timed(first, 1)[1] / timed(second, 1)[1] for _ in range(7)])


def sound_cost(workload):
    """Against a kernel without the probe, the one pass that a fit makes for its verdict alone."""

    def always_agrees(space, point, *rest):
        rest[-1](point)  # asked for but unused, so it is not compiled
        return True

    data = workload.simulate(random, workload.series, workload.rows)
    checked, unchecked = (jl.Model(workload.loglik, workload.params) for _ in range(2))
    sound = checked.fit_many(*data).converged
    data = [column[sound] for column in data]
    with mock.patch.object(conclude, "_probe_agrees", always_agrees):
        unchecked.fit_many(*data)
    return ratio(lambda: checked.fit_many(*data), lambda: unchecked.fit_many(*data))


def sick_cost(model, sound, sick):
    mixed = [a.copy() for a in sound]
    for column, replacement in zip(mixed, sick, strict=True):
        column[::10] = replacement[::10]
    return ratio(lambda: model.fit_many(*mixed), lambda: model.fit_many(*sound)), model.fit_many(*mixed)


for name, workload in WORKLOADS.items():
    print(f"sound {name}: {sound_cost(workload) - 1:+.0%}")

x, y = random.standard_normal((SERIES, 200, 2)), random.standard_normal((SERIES, 200))
flags, counts = random.logistic(size=y.shape) < x[..., 0], random.negative_binomial(2, 0.3, y.shape)
normal = jl.Model(lambda p, y: stats.norm.logpdf(y, p["mu"], p["sigma"]), {"mu": 0, "sigma": jl.positive(1)})
binary = jl.Model(logistic, {"beta": jnp.zeros(2)})
negative_binomial = jl.Model(
    lambda p, y: stats.nbinom.logpmf(y, p["size"], p["size"] / (p["size"] + p["mu"])),
    {"mu": jl.positive(1), "size": jl.positive(1)},
)
CASES = {
    "constant series": (normal, [y], [y[:, :1] + 0 * y]),
    "separation": (binary, [x, flags], [x, x[..., 0] > 0]),
    "collinear columns": (binary, [x, flags], [x[..., [0, 0]], flags]),
    "no overdispersion": (negative_binomial, [counts], [random.binomial(8, 0.5, y.shape)]),
    "data outside the support": (negative_binomial, [counts], [counts - 1]),
}
for name, case in CASES.items():
    print("{}: {:.1f} times; {}".format(name, *sick_cost(*case)))
