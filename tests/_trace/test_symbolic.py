"""The patches that allow a symbolic length nest, spare other threads, and leave nothing behind."""

import builtins
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export

import jaxlik as jl
from jaxlik._trace import snapshot
from jaxlik._trace.program import trace
from jaxlik._trace.symbolic import trace_for_any_length

(LENGTH,) = export.symbolic_shape("m")
UNPATCHED = dict(vars(type(LENGTH)))
PATIENCE = 60  # seconds, after which a deadlock fails the test


@pytest.fixture
def library(monkeypatch):
    """A module that counts as installed, so that its functions are not copied."""
    module = types.ModuleType("installed_library")
    module.__file__ = f"{snapshot._INSTALLED[-1]}/installed_library.py"
    exec("def mean(y):\n    return y.sum() / len(y)", vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    yield module
    assert "len" not in vars(module) and dict(vars(type(LENGTH))) == UNPATCHED


def traced(function):
    return trace_for_any_length(lambda n: trace(function, jax.ShapeDtypeStruct((n,), float)))[0]


def reads_length(program):
    return any(step.name == "dim_as_value" for step in program.steps)


def by_parity(y):
    return y if y.shape[0] % 2 == 0 else -y


def scaled(y):
    assert "len" not in vars(sys.modules[__name__])
    return y / len(y)


class Scaler:
    def apply(self, y):
        assert "len" not in vars(sys.modules[__name__])
        return y / len(y)


@pytest.mark.parametrize("function", [scaled, jax.jit(scaled), jax.checkpoint(scaled), Scaler().apply])
def test_len_is_lent_to_the_private_copy(function):
    assert reads_length(traced(snapshot.frozen(lambda y: function(y))))


def test_a_library_keeps_one_kernel_for_all_lengths(library):
    model = jl.Model(lambda p, y: -((y - p["mu"]) ** 2) + 0 * library.mean(y), {"mu": 0.0})
    assert reads_length(traced(snapshot.frozen(lambda y: library.mean(y))))
    assert model.fit_many([[1.0, 3], [1.0, 2, 6]], backend="kernel").params["mu"] == pytest.approx([2, 3])


def test_a_modules_own_len_is_left_alone(library):
    library.len = own = lambda y: builtins.len(y)
    with pytest.raises(TypeError):
        traced(lambda y: library.mean(y) + own(y))
    assert vars(library).pop("len") is own


def test_functions_that_are_made_anew_on_each_try_do_not_keep_it_trying():
    with pytest.raises(TypeError):
        traced(lambda y: eval("lambda y: y / len(y)", {})(y))


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_an_exception_undoes_the_patches(error, library):
    def fails(y):
        library.mean(y)
        raise error

    with pytest.raises(error):
        traced(fails)
    assert "len" not in vars(library) and LENGTH != 3


@pytest.mark.parametrize("in_thread", [False, True])
def test_an_inner_trace_is_guarded_and_leaves_the_outer_one_guarded(in_thread, library):
    def inner():
        with pytest.raises(jax.errors.InconclusiveDimensionOperation):
            traced(by_parity)
        assert reads_length(traced(library.mean))

    def outer(y):
        pool.submit(inner).result(PATIENCE) if in_thread else inner()
        with pytest.raises(jax.errors.InconclusiveDimensionOperation):
            by_parity(y)
        return library.mean(y)

    with ThreadPoolExecutor(1) as pool:
        assert reads_length(traced(outer))


def test_a_trace_that_outlasts_an_earlier_one_keeps_the_patches(library):
    second_began, first_ended, second = threading.Event(), threading.Event(), []

    def late(y):
        second_began.set()
        assert first_ended.wait(PATIENCE)
        with pytest.raises(jax.errors.InconclusiveDimensionOperation):
            by_parity(y)
        return library.mean(y)

    def early(y):
        mean = library.mean(y)
        second.append(pool.submit(traced, late))
        assert second_began.wait(PATIENCE)
        return mean

    with ThreadPoolExecutor(1) as pool:
        traced(early)
        first_ended.set()
        assert reads_length(second[0].result(PATIENCE))


def test_other_threads_get_the_usual_answers(library):
    def bystander():
        with pytest.raises(TypeError):
            jax.make_jaxpr(library.mean)(jax.ShapeDtypeStruct((LENGTH,), float))
        return LENGTH % 2 == 0, bool(LENGTH % 2), library.mean(np.arange(3))

    def function(y):
        mean = library.mean(y)
        answers.append(pool.submit(bystander).result(PATIENCE))
        return mean

    answers = []
    with ThreadPoolExecutor(1) as pool:
        traced(function)
    assert answers == [(False, True, 1)]


def test_a_lent_len_does_not_outdate_a_snapshot():
    def function(y):
        mean = jnp.sum(y) / len(y)
        during.append((before.is_current(), snapshot.Snapshot(counted, counted)))
        return mean

    def counted(y):
        return len(y)

    before, during = snapshot.Snapshot(counted, counted), []
    traced(function)
    ((was_current, taken_meanwhile),) = during
    assert was_current and taken_meanwhile.is_current() and "len" not in globals()
