import ast
import subprocess
import sys

from helpers import ROOT

# Each may import only those before it.
LAYERS = [
    "_errors",
    "_status",
    "_threads",
    "_progress",
    "_params",
    "_trace",
    "_data",
    "_solver",
    "_kernel",
    "_backends",
    "_verdict",
    "_inference",
    "_results",
    "_problem",
    "_scale",
    "_model",
    "special",
    "families",
    "models",
    "_series",
    "_load",
    "plot",
    "__init__",
]


def test_imports_run_one_way():
    for path in (ROOT / "jaxlik").rglob("*.py"):
        layer = path.relative_to(ROOT / "jaxlik").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxlik."):
                assert LAYERS.index(node.module.split(".")[1]) <= LAYERS.index(layer), path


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
