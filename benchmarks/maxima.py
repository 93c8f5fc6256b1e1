"""How often the default fit of a built-in model ends below a search from 64 starts, or below a model that it nests.

Arguments: the number of samples, and then parts of the names of the models to run.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy import signal, special, stats

import jaxlik as jl
from jaxlik.families._family import ALL

MARGIN, STARTS, TRIALS = 0.01, 64, 10
NESTED = {
    "student_t": ["normal"],
    "asymmetric_laplace": ["laplace"],
    "generalised_normal": ["normal", "laplace", "s"],
    "skew_normal": ["normal"],
    "gev": ["gumbel"],
    "log_generalised_normal": ["lognormal", "log_laplace", "log_s"],
    "box_cox_normal": ["lognormal", "normal"],
    "gamma": ["exponential"],
    "weibull": ["exponential"],
    "gpd": ["exponential"],
    "beta_binomial": ["binomial"],
    "negative_binomial": ["poisson", "geometric"],
    "zero_inflated_binomial": ["binomial"],
    "zero_inflated_beta_binomial": ["beta_binomial", "zero_inflated_binomial"],
    "zero_inflated_poisson": ["poisson"],
    "zero_inflated_negative_binomial": ["negative_binomial", "zero_inflated_poisson", "zero_inflated_geometric"],
    "zero_inflated_geometric": ["geometric"],
}


def errors(random, rows):
    """Normal, skewed either way, or with heavy tails. Each has a mean near 0 and a spread near 1."""
    draws = (
        lambda: random.normal(size=rows),
        lambda: 1.6 * (stats.skewnorm.rvs(5, size=rows, random_state=random) - 0.78),
        lambda: (2 - random.gamma(2, size=rows)) / 1.4,
        lambda: random.lognormal(0, 0.7, rows) - 1.3,
        lambda: random.standard_t(4, rows) / 1.4,
    )
    return draws[random.integers(len(draws))]()


def in_support(family, random, z):
    """A response of the family's kind that rises with z. A fifth of the continuous ones are rounded into ties."""
    support = family.support
    if support.discrete:
        kept = random.random(len(z)) > random.choice([0, 0.3])
        if family.known:
            return kept * random.binomial(TRIALS, special.expit(random.uniform(0, 1) * z + random.normal()))
        return kept * random.poisson(np.exp(random.uniform(0, 0.6) * z.clip(max=6) + random.uniform(0, 3)))
    z = np.round(z * 3) / 3 if random.random() < 0.2 else z
    if support.upper == 1:
        return special.expit(random.uniform(0.3, 1) * z.clip(-12, 12) + random.normal())
    unit = 10 ** random.uniform(-1, 3)
    return unit * (np.exp(random.uniform(0.1, 1) * z.clip(-12, 12)) if support.lower == 0 else z + 3 * random.normal())


def samples(family, count, has_covariate):
    """A quarter of the continuous samples have up to their upper half censored."""
    random, parts = np.random.default_rng(1), []
    for index in range(count):
        x = random.normal(size=(rows := random.choice([15, 30, 50, 100])))
        y = in_support(family, random, errors(random, rows) + 0.5 * x * has_covariate)
        is_censored = not family.support.discrete and random.random() < 0.25
        limit = np.quantile(y, random.uniform(0.5, 0.9)) if is_censored else np.inf
        parts.append(pd.DataFrame({"id": index, "x": x, "y": np.minimum(y, limit), "seen": y < limit}))
    return pd.concat(parts, ignore_index=True)


def series(count, lengths, is_positive=False, period=1, is_volatile=False):
    """Wandering, reverting or independent values, some with a trend, some skewed and some rounded."""
    random, parts = np.random.default_rng(1), []
    for index in range(count):
        shocks = errors(random, rows := random.choice(lengths))
        if is_volatile:
            shocks *= np.exp(signal.lfilter([random.uniform(0, 0.2)], [1, -0.9], random.normal(size=rows)))
        memory = [0.0] if is_volatile else [0.0, 0.5, 0.9, 1.0]
        y = signal.lfilter([1, random.uniform(-0.8, 0.5) * (not is_volatile)], [1, -random.choice(memory)], shocks)
        y += np.arange(rows) * random.choice([0, 0.1]) * (not is_volatile) * random.normal()
        y += np.resize(random.normal(size=period), rows) * (period > 1)
        y = np.round(y * 3) / 3 if random.random() < 0.2 else y
        y = np.exp(random.choice([0.1, 0.3, 1.0]) * (y - y.mean()) / y.std()) if is_positive else y
        parts.append(pd.DataFrame({"id": index, "y": y * 10 ** random.uniform(-1, 3)}))
    return pd.concat(parts, ignore_index=True)


def of_family(build, name, count, has_covariate=False):
    family = ALL[name]
    options = {"trials": TRIALS} if family.known else {} if family.support.discrete else {"event": "seen"}
    return samples(family, count, has_covariate), lambda name: build(name, **options)


def jobs(count):
    """Each has a name, and a function that gives its table, its model and the models that it nests."""

    def plain(build, name, has_covariate):
        table, model = of_family(build, name, count, has_covariate)
        # Under a log link, the two families would describe different means.
        nested = [
            other
            for other in NESTED.get(name, [])
            if not has_covariate or other != "normal" or name != "box_cox_normal"
        ]
        return table, model(name), [model(other) for other in nested]

    def mixed(name, components):
        table, model = of_family(lambda name, **options: lambda k: jl.mixture(name, k, **options), name, count)
        return table, model(name)(components), [model(name)(components - 1)]

    for name in ALL:
        yield f"distribution {name}", lambda name=name: plain(jl.distribution, name, False)
    for name in ALL:
        yield f"regression {name}", lambda name=name: plain(lambda *f, **o: jl.regression("y ~ x", *f, **o), name, True)
    for name, components in (("normal", 2), ("normal", 3), ("gamma", 2), ("poisson", 2), ("poisson", 3)):
        yield f"mixture {name} {components}", lambda job=(name, components): mixed(*job)
    for form in ("ANN", "AAN", "AAdN", "ANA", "AAdA", "MNN", "MAN", "MAdN", "MNA", "MNM", "MAdM"):
        period = 1 if form[-1] == "N" else 4
        yield (
            f"ets {form}",
            lambda form=form, period=period: (
                series(count, [20, 40, 80], "M" in form, period),
                jl.ets(form, period),
                [],
            ),
        )
    for order, *nested in (
        [(1, 0, 0)],
        [(0, 1, 1)],
        [(0, 0, 2), (0, 0, 1)],
        [(1, 0, 1), (1, 0, 0), (0, 0, 1)],
        [(1, 1, 2), (1, 1, 1), (0, 1, 2)],
        [(2, 0, 2), (2, 0, 1), (1, 0, 2)],
    ):
        yield (
            f"arima {order}",
            lambda order=order, nested=nested: (
                series(count, [20, 40, 80]),
                jl.arima(order),
                list(map(jl.arima, nested)),
            ),
        )
    yield "arima airline", lambda: (series(count, [30, 60], period=4), jl.arima((0, 1, 1), (0, 1, 1, 4)), [])
    for name, own, *nested in (
        ("garch", (1, 1), (1, 0)),
        ("garch t", (1, 1, "garch", "student_t"), (1, 1)),
        ("garch gjr", (1, 1, "gjr"), (1, 1)),
        ("garch egarch", (1, 1, "egarch"), (1, 0, "egarch")),
    ):
        yield (
            name,
            lambda own=own, nested=nested: (
                series(count, [100, 250, 500], is_volatile=True),
                jl.garch(*own),
                [jl.garch(*other) for other in nested],
            ),
        )
    for name in ("local_level", "local_trend"):
        yield f"state space {name}", lambda name=name: (series(count, [20, 40, 80]), jl.state_space(name), [])
    yield "hmm normal", lambda: (series(count, [50, 100]), jl.hmm("normal"), [])
    yield "hmm poisson", lambda: (samples(ALL["poisson"], count, False), jl.hmm("poisson"), [])


def heights(fits):
    """A fit without criteria has found nothing."""
    return np.where(np.isfinite(fits.aic), fits.loglik, -np.inf)


def main(count, wanted):
    heads = f"below {STARTS} starts | by over 1 | below a nested model | unbounded | seconds | with {STARTS} starts"
    print(f"| model | {heads} |\n{'|---' * 7}|")
    for name, job in jobs(count):
        if wanted and not any(part in name + "$" for part in wanted):
            continue
        table, model, nested = job()
        seconds, found = [], []
        for starts in (None, STARTS):
            begun = time.perf_counter()
            found.append(model.fit_many(table, by="id", starts=starts))
            seconds.append(time.perf_counter() - begun)
        own, best = heights(found[0]), heights(found[1])
        # Where there is no maximum at all, the status says so, and a smaller model may well have one.
        floor = np.max([own, *(heights(other.fit_many(table, by="id")) for other in nested)], axis=0)
        has_none = found[0].status == "unbounded"
        counts = *(lower & ~has_none for lower in (best > own + MARGIN, best > own + 1, floor > own + MARGIN)), has_none
        print(
            f"| {name} | {' | '.join(str(c.sum()) for c in counts)} | {seconds[0]:.1f} | {seconds[1]:.1f} |", flush=True
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", jl.FitWarning)
    main(int(sys.argv[1]) if sys.argv[1:] else 1000, sys.argv[2:])
