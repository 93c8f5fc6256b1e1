import ast
import graphlib
import re
import subprocess
import sys

from helpers import ROOT

import jaxlik
from jaxlik import extend, families, special

# Each may import only those before it.
LAYERS = """
_errors _status _threads _progress _params _trace _objective _data _solver _kernel _backends _verdict _search
_inference _results _problem _scale _model special families _series extend models plot __init__
""".split()  # noqa: SIM905
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for path in (ROOT / "jaxlik").rglob("*.py")
}


def imports(tree):
    """Each module of jaxlik that is imported anywhere in the tree, with the name that is taken from it, if any."""
    for node in ast.walk(tree):
        assert not isinstance(node, ast.Import) or not any(alias.name.startswith("jaxlik") for alias in node.names)
        for alias in node.names if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxlik") else ():
            options = f"{node.module}.{alias.name}", f"{node.module}.{alias.name}.__init__"
            module = next((option for option in options if option in MODULES), None)
            yield (module, None) if module else (node.module + ".__init__" * (node.module not in MODULES), alias.name)


def test_imports_run_one_way_and_form_no_circle():
    graph = {name: {module for module, _ in imports(tree)} for name, tree in MODULES.items()}
    for name, imported in graph.items():
        assert all(LAYERS.index(other.split(".")[1]) <= LAYERS.index(name.split(".")[1]) for other in imported), name
    graphlib.TopologicalSorter(graph).prepare()


def test_the_built_in_models_use_only_public_names():
    public = {"jaxlik.extend": extend, "jaxlik.families.__init__": families, "jaxlik.special": special}
    for name, tree in MODULES.items():
        if not name.startswith("jaxlik.models"):
            continue
        for module, taken in imports(tree):
            assert module.startswith("jaxlik.models") or taken in (None, *public[module].__all__), (name, taken)
        for node in (node for node in ast.walk(tree) if isinstance(node, ast.Attribute)):
            owner = getattr(node.value, "id", None)
            if owner in ("families", "special"):
                assert node.attr in getattr(jaxlik, owner).__all__, (name, node.attr)
            is_own = any(getattr(other, "name", None) == node.attr for other in ast.walk(tree)) or owner == "self"
            assert not node.attr.startswith("_") or is_own or node.attr in ("_replace", "__name__"), (name, node.attr)


def test_only_the_tracer_touches_the_internals_of_jax():
    for name, tree in MODULES.items():
        if not name.startswith("jaxlik._trace"):
            assert not re.search(r"jax\.(_src|core|extend|interpreters)\b|unsafe_buffer", ast.unparse(tree)), name


def test_the_wheel_fits_a_model_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    script = f"""
import sys
sys.path.insert(0, {str(wheel)!r})
import jaxlik as jl
assert ".whl" in jl.__file__
assert not {{"llvmlite", "narwhals", "optax", "formulaic", "pandas", "matplotlib"}} & set(sys.modules)
fit = jl.Model(lambda p, y: -(y - p["mu"]) ** 2, {{"mu": 0.0}}).fit([1, 2, 6])
print(fit.backend, round(fit.params["mu"], 9))
"""
    found = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert found.stdout == "kernel 3.0\n"
