"""A call sees the present values of what a function reads, and a result keeps those that it was fitted with."""

import dataclasses
import functools
import pickle
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import both_backends, draws
from jax import lax

import jaxlik as jl
from jaxlik._kernel.runtime import cpu

Y = np.array([1.0, 2, 6, 3])
SHIFT = 0.0


def global_shift(y):
    return y + SHIFT


def scan_step(carry, y):
    return carry, y + SHIFT


def set_global(value):
    globals()["SHIFT"] = value


@pytest.fixture(autouse=True)
def _reset():
    set_global(0.0)


def closure():
    shift = 0.0

    def change(value):
        nonlocal shift
        shift = value

    return lambda y: y + shift, change


def holder(make, read, write):
    held = make()
    return lambda y: y + read(held), functools.partial(write, held)


def class_attribute():
    class Settings:
        shift = 0.0

        def __call__(self, y):
            return self.shifted(y)

        def shifted(self, y):
            return y + Settings.shift

    return Settings(), functools.partial(setattr, Settings, "shift")


def hidden_class_attribute():
    class Settings:
        shift = 0.0

    return holder(Settings, lambda held: held.shift, lambda held, value: setattr(held, "shift", value))


def swapped_function():
    steps = {"first": lambda y: y}
    return lambda y: steps["first"](y), lambda value: steps.update(first=lambda y: y + value)


def with_custom_rule():
    shifted = jax.custom_jvp(global_shift)
    shifted.defjvp(lambda primals, tangents: (shifted(*primals), tangents[0]))
    return shifted, set_global


def inner_model():
    inner = jl.Model(lambda p, z: p["a"] + global_shift(z), {"a": 0.0})
    return lambda y: y + inner.loglik({"a": 0 * y[0]}, np.zeros(1)), set_global


@dataclasses.dataclass(slots=True)
class Slotted:
    shift: float = 0.0


def attribute(make):
    return lambda: holder(make, lambda held: held.shift, lambda held, value: setattr(held, "shift", value))


def item(make, key):
    return lambda: holder(make, lambda held: held[key], lambda held, value: held.__setitem__(key, value))


def user_module():
    module = types.ModuleType("settings")
    module.shift = 0.0
    return module


def table_cell():
    def write(table, value):
        table.loc[0, "shift"] = value

    return holder(lambda: pd.DataFrame({"shift": [0.0]}), lambda table: table["shift"].to_numpy()[0], write)


ROUTES = {
    "global": lambda: (global_shift, set_global),
    "closure": closure,
    "array": item(lambda: np.zeros(3), 1),
    "list": item(lambda: [0.0], 0),
    "dict": item(lambda: {"shift": 0.0}, "shift"),
    "namespace": attribute(lambda: types.SimpleNamespace(shift=0.0)),
    "slots": attribute(Slotted),
    "module": attribute(user_module),
    "class": class_attribute,
    "hidden": hidden_class_attribute,
    "table": table_cell,
    "function": swapped_function,
    "partial": lambda: (functools.partial(lambda f, y: f(y), global_shift), set_global),
    "jit": lambda: (jax.jit(global_shift), set_global),
    "vmap": lambda: (jax.vmap(global_shift), set_global),
    "scan": lambda: (lambda y: lax.scan(scan_step, 0.0, y)[1], set_global),
    "custom_jvp": with_custom_rule,
    "model": inner_model,
}


def mean_of(function):
    return jl.Model(lambda p, y: -((function(y) - p["mu"]) ** 2) / 2, {"mu": 0.0}, independent=True)


@pytest.mark.parametrize("route", ROUTES)
def test_each_call_sees_the_present_value_and_each_result_keeps_its_own(route):
    function, change = ROUTES[route]()
    model = mean_of(function)
    before = model.fit(Y)
    change(10.0)
    assert (before.params["mu"], model.fit(Y).params["mu"]) == pytest.approx((3, 13))
    assert model.loglik({"mu": 13.0}, Y) == pytest.approx(-7)
    # The profile of a derived quantity traces the function anew.
    ends = before.derive(lambda p: 2 * p["mu"] - 100).confint(method="profile")
    np.testing.assert_allclose(ends, -94 + 1.959964 * np.array([-1, 1]), atol=1e-3)


@pytest.mark.parametrize("route", ROUTES)
def test_nothing_is_compiled_again_while_nothing_changes(route, monkeypatch):
    model = mean_of(ROUTES[route]()[0])
    model.fit(Y)
    monkeypatch.setattr(cpu, "CpuKernel", None)
    assert model.fit(2 * Y).params["mu"] == pytest.approx(6)


def test_attributes_that_the_function_does_not_read_may_change(monkeypatch):
    class Study:
        def __init__(self):
            self.fits, self.shift = [], 1.0
            self.model = jl.Model(self.loglik, {"mu": 0.0})

        def loglik(self, p, y):
            return -((y + self.shift - p["mu"]) ** 2)

    study = Study()
    study.fits.append(study.model.fit(Y))
    monkeypatch.setattr(cpu, "CpuKernel", None)
    assert study.model.fit(Y).params["mu"] == pytest.approx(4)


def test_a_function_among_the_data_and_the_other_functions_of_a_model():
    model = jl.Model(
        lambda p, y, f: -((f(y) - p["mu"]) ** 2), {"mu": 0.0}, report=lambda p: {"mu": global_shift(p["mu"])}
    )
    model.fit(Y, global_shift)
    set_global(10.0)
    assert model.fit(Y, global_shift).params["mu"] == pytest.approx(23)
    assert model.solve(Y, global_shift).params["mu"] == pytest.approx(23)


class Shifted(jl.families.Family):
    params = {"mu": 0.0}

    def __init__(self):
        self.shift = 0.0

    def _logpdf(self, y, mu):
        return -((y - mu - self.shift) ** 2) / 2 - 0.5 * np.log(2 * np.pi)

    def _logcdf(self, y, mu):
        return jl.special.log_ndtr(y - mu - self.shift)


@pytest.mark.parametrize("build", [jl.distribution, functools.partial(jl.regression, "y ~ 1")])
def test_a_family_of_ones_own(build):
    family = Shifted()
    model = build(family)
    before, density = model.fit({"y": Y}), family.logpdf(0.0, 0.0)
    family.shift = 10.0
    assert [*before.params.values(), *model.fit({"y": Y}).params.values()] == pytest.approx([3, -7])
    assert family.logpdf(10.0, 0.0) == density
    for fit in (before, pickle.loads(pickle.dumps(before))):
        assert fit.predict({"": [0]})["median"][0] == pytest.approx(3)


def test_a_function_in_a_formula_and_in_a_state_space_model():
    x = np.arange(20.0)
    fit = jl.regression("y ~ global_shift(x)").fit({"x": x, "y": 2 * x + draws(20) / 100})
    model = jl.state_space(
        lambda p: {"design": 1.0, "transition": 0.0, "state_cov": p["v"], "offset": SHIFT}, {"v": jl.positive(1.0)}
    )
    before = model.fit(Y)
    set_global(3.0)
    assert fit.predict({"x": [5.0]})["mean"][0] == pytest.approx(10, abs=0.02)
    assert [one.forecast(1)["mean"][0] for one in (before, model.fit(Y))] == [0, 3]


def test_a_derived_quantity_keeps_its_function():
    fit = jl.distribution("weibull").fit(40 * np.random.default_rng(0).weibull(1.5, 100))
    early, _ = [fit.derive(lambda p: jl.families.weibull.quantile(q, **p)) for q in (0.1, 0.9)]  # noqa: B023
    expected = fit.derive(lambda p: jl.families.weibull.quantile(0.1, **p))
    for method in ("wald", "profile", "bootstrap"):
        np.testing.assert_allclose(early.confint(method=method), expected.confint(method=method))


def test_a_checkpoint_belongs_to_the_values_that_were_read(tmp_path):
    model, y = mean_of(global_shift), np.stack([Y, Y + 1])
    model.fit_many(y)
    set_global(10.0)
    for fits in (model.fit_many(y, checkpoint=tmp_path), mean_of(global_shift).fit_many(y, checkpoint=tmp_path)):
        np.testing.assert_allclose(fits.params["mu"], [13, 14])
    set_global(0.0)
    with pytest.raises(jl.FileError, match="another function"):
        model.fit_many(y, checkpoint=tmp_path)


def test_a_model_inside_a_model_is_still_independent():
    inner = jl.Model(lambda p, z: -((z - p["a"]) ** 2), {"a": 0.0})

    def loglik(p, y):
        return -((y - p["mu"]) ** 2) / 2 + 0 * inner.loglik({"a": p["mu"]}, np.ones(3))

    fit = jl.Model(loglik, {"mu": 0.0}).fit([1.5, np.nan, 6.1, 3.2])
    assert (fit.status, fit.params["mu"]) == ("ok", pytest.approx(3.6))


def test_tracing_leaves_the_users_module_as_it_was():
    def loglik(p, y):
        assert "len" not in vars(sys.modules[__name__])
        return -((y - p["mu"]) ** 2) / len(y)

    assert jl.Model(loglik, {"mu": 0.0}).fit(Y).backend == "kernel"


WHOLE = np.array([-70000.0, -300, -129, -50, -1, 0, 1, 3, 100, 200, 300, 50000, 3e9])
POWERS = np.arange(1.0, 16)
EXACT = {
    "power": (lambda y: jnp.floor(2.0**y), POWERS),
    "exp2": (lambda y: jnp.ceil(jnp.exp2(y)), POWERS),
    "root": (lambda y: jnp.floor((y**3) ** (1 / 3)), POWERS),
    "digits": (lambda y: jnp.floor(jnp.log10(y)), 10**POWERS),
    "bits": (lambda y: jnp.log2(y).astype(int), 2**POWERS),
    "comparison": (lambda y: 3.0**y == jnp.round(3.0**y), POWERS),
    "remainder": (lambda y: 10.0**y % 7, POWERS),
    **{
        f"{name} {kind}": (lambda y, kind=kind, function=function: function(y, kind), WHOLE)
        for kind in ("int8", "uint8", "int16", "int32", "uint32")
        for name, function in {
            "from float": lambda y, kind: y.astype(kind),
            "from integer": lambda y, kind: y.astype(int).astype(kind),
            "product": lambda y, kind: y.astype(kind) * y.astype(kind) - y.astype(kind) // 3,
            "running sum": lambda y, kind: jnp.cumsum(y.astype(kind), dtype=kind),
        }.items()
    },
}


@pytest.mark.parametrize("name", EXACT)
def test_whole_numbers_are_those_of_jax(name):
    function, y = EXACT[name]
    fit = jl.Model(lambda p, y: function(y) * 1.0 - p["mu"] ** 2, {"mu": 0.0}).fit(y)
    np.testing.assert_array_equal(fit.pointwise(), jax.jit(function)(y))


LOOKUPS = {
    "index": lambda m, g: m[g],
    "take": lambda m, g: jnp.take(m, g),
    "matrix": lambda m, g: jnp.stack([m, m])[0 * g, g],
    "along an axis": lambda m, g: jnp.take_along_axis(m, g, 0),
    "vmap": lambda m, g: jax.vmap(lambda i: m[i])(g),
    "scan": lambda m, g: lax.scan(lambda carry, i: (carry, m[i]), 0.0, g)[1],
    "through a table": lambda m, g: m[jnp.array([0, 1])[g]],
}


@both_backends
@pytest.mark.parametrize("name", LOOKUPS)
def test_a_negative_index_from_the_data_is_never_the_last_level(name, backend):
    model = jl.Model(lambda p, g, y: -((y - LOOKUPS[name](p["m"], g)) ** 2), {"m": np.zeros(2)})
    codes, y = pd.Categorical(np.repeat(["a", "b", None], 2)).codes, np.repeat([1.0, 2, 100], 2)
    np.testing.assert_allclose(model.fit(codes[:4], y[:4], backend=backend).params["m"], [1, 2])
    with pytest.raises(jl.DataError, match="does not count from the end"):
        model.fit(codes, y, backend=backend)


def test_a_negative_index_of_the_functions_own_counts_from_the_end():
    model = jl.Model(lambda p, y: -((y[jnp.arange(len(y)) - 1][0] + y[-1] - p["m"][-1]) ** 2), {"m": np.zeros(1)})
    assert model.fit(Y).params["m"][0] == pytest.approx(6)
