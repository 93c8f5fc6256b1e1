"""Compiled code on disk: what finds it again, what must not, and what a faulty folder costs."""

import errno
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import LOCATION_SCALE, ROOT, draws, normal, unwarned

import jaxlik as jl
from jaxlik._backends import compiled, kernel
from jaxlik._kernel.runtime import cache, cpu
from jaxlik._kernel.runtime.rowwise import Rowwise
from jaxlik._params.constraints import Constraint
from jaxlik._params.space import Space
from jaxlik._trace.digest import program_digest
from jaxlik._trace.program import trace

Y = np.array([1.0, 2.0, 6.0])
needs_modes = pytest.mark.skipif(sys.platform == "win32", reason="needs owners and modes")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXLIK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def work(monkeypatch):
    """How many graphs were built for the kernel back end, and how often LLVM was asked for machine code."""
    counts = Counter()
    for owner, name, label in ((kernel, "Builder", "graphs"), (cpu, "_object_file", "llvm")):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=original, label=label: counts.update([label]) or f(*a))
    return counts


def shifted(shift=0.0, params=None, **options):
    """A new model each time, so that it remembers nothing."""
    return jl.Model(lambda p, y: -((y + shift - p["mu"]) ** 2), params or {"mu": 0.0}, **options)


def mean(shift=0.0):
    return shifted(shift).fit(Y, backend="kernel").params["mu"]


def test_a_kept_kernel_gives_the_same_bits_with_no_graph_and_no_llvm(work):
    table = np.linspace(0, 1, 100)

    def results():
        def loglik(p, y):
            return normal(p, y + jnp.interp(y, table, table**2)) - jax.nn.relu(p["mu"] - 9)

        model = jl.Model(loglik, LOCATION_SCALE, report=lambda p: {"ratio": p["mu"] / p["sigma"]})
        fits = model.fit_many([draws(n, seed=n) for n in (30, 50, 4100)], cov="sandwich")
        assert set(fits.backend) == {"kernel"}
        return fits.params["ratio"], fits.se["ratio"], fits.loglik, fits.iterations, fits.aic

    first = results()
    assert work["graphs"] > 1 and work["llvm"] > 1
    work.clear()
    np.testing.assert_array_equal(results(), first)
    assert not work


def test_other_lengths_and_start_values_find_the_same_kernel(work):
    mean()
    assert shifted(params={"mu": 5.0}).fit([1.0, 2.0]).params["mu"] == pytest.approx(1.5)
    assert work["graphs"] == 1


def test_a_changed_constant_gets_new_code():
    assert [mean(0.0), mean(1.0), mean(1.0 + 1e-6)] == pytest.approx([3, 4, 4 + 1e-6], abs=1e-9)


def test_a_repaired_logarithm_keeps_its_divisor():
    def loglik(inner):
        model = jl.Model(lambda p, y: jnp.log(inner(y, p["a"])) - (p["b"] - 1) ** 2, {"a": 2.0, "b": 0.0})
        return model.fit(Y, fixed={"a": 2.0}, backend="kernel").loglik

    found = [loglik(inner) for inner in (lambda y, a: y * a, lambda y, a: y / a, lambda y, a: a / y)]
    assert found == pytest.approx(np.log([12 * 8, 12 / 8, 8 / 12]))


def test_a_changed_long_array_is_read_anew_by_the_same_machine_code(work):
    def fitted(table):
        return jl.Model(lambda p, y: -((table[y.astype(int)] - p["mu"]) ** 2), {"mu": 0.0}).fit(Y).params["mu"]

    assert [fitted(jnp.arange(100.0) * scale) for scale in (1, 2, 1)] == pytest.approx([3, 6, 3])
    assert work == {"graphs": 2, "llvm": 1}


def test_large_arrays_in_a_closure_stay_off_the_disk(work, folder):
    def fitted(table=jnp.arange(200_000.0)):  # noqa: B008
        return jl.Model(lambda p, y: -((table[y.astype(int)] - p["mu"]) ** 2), {"mu": 0.0}).fit(Y).params["mu"]

    assert [fitted(), fitted()] == pytest.approx([3, 3])
    assert work == {"graphs": 2, "llvm": 1} and sum(path.stat().st_size for path in folder.iterdir()) < 100_000


def test_changed_bounds_and_reports_get_new_code():
    with unwarned():
        found = [shifted(params={"mu": jl.bounded(0.0, -1, top)}).fit(Y).params["mu"] for top in (1, 2, 9)]
    assert found == pytest.approx([1, 2, 3])
    reports = [lambda p, k=k: {"times": k * p["mu"]} for k in (2, 5)]
    assert [shifted(report=report).fit(Y).params["times"] for report in reports] == pytest.approx([6, 15])


def test_a_function_that_needs_its_length_gets_code_for_each():
    def fitted(y):
        return jl.Model(lambda p, y: -((y + len(y) % 2 - p["mu"]) ** 2), {"mu": 0.0}).fit(y).params["mu"]

    assert [fitted(np.ones(n)) for n in (70, 71, 72)] == pytest.approx([1, 2, 1])


def with_slope(function, slope):
    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(lambda x, t: (wrapped(*x), slope(*x) * t[0]))
    return wrapped


@pytest.mark.parametrize("square", [lambda x: x * x, jnp.square], ids=["the user's", "JAX's"])
def test_a_changed_rule_of_differentiation_gets_new_code(square, work):
    def se(factor):
        """Only the second derivative depends on the factor."""
        own = with_slope(square, with_slope(lambda x: 2 * x, lambda x: 2.0 * factor))
        with unwarned():
            return jl.Model(lambda p, y: -own(y - p["mu"]), {"mu": 3.0}).fit(Y, backend="kernel").se["mu"]

    assert [se(1.0), se(1.01)] == pytest.approx([6**-0.5, 6.06**-0.5])
    work.clear()
    assert se(1.0) == pytest.approx(6**-0.5) and not work


def test_a_rule_that_sees_which_arguments_move_is_keyed_by_llvms_text(work):
    def fitted():
        product = jax.custom_jvp(lambda a, b: a * b)
        product.defjvp(lambda x, t: (product(*x), x[1] * t[0]), symbolic_zeros=True)
        return jl.Model(lambda p, y: product(p["mu"], y) - p["mu"] ** 2 / 2, {"mu": 0.0}).fit(Y).params["mu"]

    assert [fitted(), fitted()] == pytest.approx([3, 3])
    assert work == {"graphs": 2, "llvm": 1}


def test_programs_that_differ_in_any_way_have_different_digests():
    functions = [
        lambda x: x[0] - x[1],
        lambda x: x[1] - x[0],
        lambda x: x + 0.0,
        lambda x: x + -0.0,
        lambda x: x**2,
        lambda x: x**3,
        lambda x: x.astype(jnp.int8),
        lambda x: x.astype(jnp.uint8),
        lambda x: jax.lax.cumsum(x),
        lambda x: jax.lax.cumsum(x, reverse=True),
        lambda x: jax.lax.scan(lambda c, v: (c + v, c), 0.0, x)[1],
        lambda x: jax.lax.scan(lambda c, v: (c - v, c), 0.0, x)[1],
        lambda x: jax.lax.cond(x[0] > 0, jnp.sin, jnp.cos, x),
        lambda x: jax.lax.cond(x[0] > 0, jnp.cos, jnp.sin, x),
        lambda x: x.at[x.astype(int)].get(mode="fill", fill_value=1.0),
        lambda x: x.at[x.astype(int)].get(mode="fill", fill_value=2.0),
        lambda x: x.at[x.astype(int)].get(mode="clip"),
    ]
    digests, again = ([program_digest(trace(lambda x, f=f: f(x), Y), 2) for f in functions] for _ in range(2))
    assert digests == again and len(set(digests) - {None}) == len(functions)
    assert program_digest(trace(lambda x: jax.pure_callback(np.sin, x, x), Y), 2) is None


def test_the_key_covers_all_that_the_solver_reads_of_a_space():
    paths = [*(ROOT / "jaxlik" / "_solver").glob("*.py"), ROOT / "jaxlik" / "_backends" / "graphs.py"]
    read = {name for path in paths for name in re.findall(r"(?<![.\w])space\.(\w+)", path.read_text())}
    assert {"lower", "idle"} <= read <= {*compiled.SPACE_FIELDS, "idle", "linearised", "reported_shapes"}

    class Idle(Constraint):
        elementwise = False

        def idle(self, x):
            return x > self.limit

    constraints = [Idle([0.0], [-1.0], [1.0]) for _ in range(2)]
    constraints[0].limit, constraints[1].limit = 0.1, 0.2
    assert len({compiled.setting_digest(Space({"a": constraint})) for constraint in constraints} - {None}) == 2


def test_row_kernels_are_found_by_llvms_text(work):
    found = [Rowwise(lambda x, k=k: k * x, 1)(Y)[0] for k in (2, 3, 2)]
    np.testing.assert_array_equal(found, [2 * Y, 3 * Y, 2 * Y])
    assert work == {"llvm": 2}


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-1] + bytes([b[-1] ^ 1]), None])
def test_a_damaged_or_missing_entry_is_made_again(damage, work, folder):
    mean()
    for path in (entries := sorted(folder.iterdir())):
        whole = path.read_bytes()
        path.write_bytes(damage(whole)) if damage else path.unlink()
        assert mean() == pytest.approx(3) and path.read_bytes() == whole
    assert len(entries) == 2 and work == {"graphs": 3, "llvm": 2}


def test_an_entry_under_another_name_is_not_read(folder):
    cache.write(one := cache.key_of("one"), b"code")
    shutil.copy(folder / f"{one}.jaxlik-code", folder / f"{cache.key_of('two')}.jaxlik-code")
    assert (cache.read(one), cache.read(cache.key_of("two"))) == (b"code", None)


@pytest.mark.parametrize(("call", "number"), [("replace", errno.ENOSPC), ("open", errno.EROFS)])
def test_a_full_or_read_only_disk_costs_only_the_compile(call, number, folder, monkeypatch):
    def refuse(*_, **__):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch:
        patch.setattr(os, call, refuse)
        assert mean() == pytest.approx(3)
    assert not list(folder.iterdir())


def test_a_folder_that_cannot_be_made_costs_only_the_compile(folder):
    folder.write_text("a file")
    assert mean() == pytest.approx(3) and folder.read_text() == "a file"


@needs_modes
def test_the_default_folder_and_its_files_are_the_users_alone(tmp_path, monkeypatch):
    monkeypatch.delenv("JAXLIK_CACHE")
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    mean()
    (made,) = tmp_path.rglob("jaxlik")
    assert [path.stat().st_mode & 0o777 for path in (made, *made.iterdir())] == [0o700, 0o600, 0o600]


@needs_modes
@pytest.mark.parametrize("fault", ["group", "others", "owner"])
def test_a_folder_that_others_can_change_is_refused(fault, folder, work, monkeypatch):
    mean()
    if fault == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    else:
        folder.chmod({"group": 0o770, "others": 0o707}[fault])
    with pytest.warns(UserWarning, match="Set JAXLIK_CACHE") as caught:
        assert [mean(), mean(1.0)] == pytest.approx([3, 4])
    assert len(caught) == 1 and work == {"graphs": 3, "llvm": 3} and len(list(folder.iterdir())) == 2


@needs_modes
def test_an_entry_that_others_can_change_is_not_read(folder):
    cache.write(key := cache.key_of("one"), b"code")
    (folder / f"{key}.jaxlik-code").chmod(0o666)
    assert cache.read(key) is None


def test_it_can_be_turned_off(tmp_path, work, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXLIK_CACHE", "off")
    assert [mean(), mean()] == pytest.approx([3, 3])
    assert work["graphs"] == 2 and not list(tmp_path.iterdir())


def test_the_bound_removes_the_least_recently_used_and_nobody_elses_files(folder, monkeypatch):
    monkeypatch.setenv("JAXLIK_CACHE_MB", "0.2")  # three blocks for each first digit
    keys = [f"{number:064x}" for number in range(5)]
    for age, key in enumerate(keys[:3]):
        cache.write(key, b"code")
        os.utime(folder / f"{key}.jaxlik-code", (age, age))
    (folder / "0-notes.txt").write_text("mine")
    os.utime(folder / "0-notes.txt", (0, 0))
    cache.read(keys[0])
    cache.write(keys[3], b"code")
    cache.write(keys[4], bytes(20_000))
    assert [cache.read(key) is not None for key in keys] == [True, False, True, True, False]
    for number in range(300):
        cache.write(cache.key_of(str(number)), bytes(20 * number))
    assert 50_000 < sum(path.stat().st_size for path in folder.iterdir()) <= 200_000
    assert (folder / "0-notes.txt").exists()


def test_a_bound_that_is_no_number_is_reported(monkeypatch):
    monkeypatch.setenv("JAXLIK_CACHE_MB", "lots")
    with pytest.warns(UserWarning, match="number of megabytes, not 'lots'"):
        assert cache.kept(key := cache.key_of("one"), lambda: b"code") == cache.read(key)


def test_readers_see_a_whole_entry_while_others_write_it():
    key, contents = cache.key_of("one"), bytes(300_000)
    cache.write(key, contents)
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(lambda _: cache.write(key, contents) or cache.read(key) == contents, range(100)))


def test_another_processor_or_library_has_other_keys(monkeypatch):
    keys = {cache.key_of("one")}
    monkeypatch.setattr(cache, "_toolchain", cache._toolchain.__wrapped__)
    for owner, name, other in ((cache, "processor", dict), (jax, "__version__", "0"), (np, "__version__", "0")):
        monkeypatch.setattr(owner, name, other)
        keys.add(cache.key_of("one"))
    assert len(keys) == 4


FIT = """
import sys, jaxlik as jl
from jaxlik._backends import kernel
if sys.argv[1:]:
    with open(sys.argv[1], "a") as file:
        file.write("# edited after the import")
built, build = [], kernel.Builder
kernel.Builder = lambda *a: built.append(1) or build(*a)
fit = jl.Model(lambda p, y: -(y - p["mu"]) ** 2, {"mu": 0.0}).fit([1, 2, 6])
print(len(built), round(fit.aic, 6))
"""


def test_processes_share_the_code_of_one_source(tmp_path, folder):
    def start(*arguments):
        command = [sys.executable, "-B", "-c", FIT, *arguments]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    def settled():
        time.sleep(1)  # a file that is newer than this at the import counts as edited since

    source = shutil.copytree(ROOT / "jaxlik", tmp_path / "jaxlik") / "_solver" / "conclude.py"
    settled()
    first = [process.communicate()[0] for process in [start(), start()]]
    assert "1 30.0\n" in first and set(first) <= {"0 30.0\n", "1 30.0\n"}
    assert start().communicate()[0] == "0 30.0\n"
    source.write_text(source.read_text().replace("-2 * loglik", "-4 * loglik"))
    settled()
    assert start().communicate()[0] == "1 58.0\n"
    assert len(entries := set(folder.iterdir())) == 4
    assert start(source).communicate()[0] == "1 58.0\n" and set(folder.iterdir()) == entries
