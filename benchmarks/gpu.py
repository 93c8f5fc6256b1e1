"""Runs the GPU tests and benchmarks, most important first, and writes a report as it goes.

Each step has a process of its own, so that one failure hides no other. Nothing is installed.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
SECONDS_IN_ALL = 470
DESCRIPTION = """
import os, platform, sys, jax, llvmlite
device = jax.devices()[0]
if device.platform != "gpu":
    sys.exit("JAX finds no GPU, so there is nothing to run. Install the cuda extra on a machine that has one.")
print(f"{jax.device_count()} x {device.device_kind}, {' '.join(device.client.platform_version.split())}")
print(f"{os.cpu_count()} cores, {platform.platform()}")
print(f"Python {platform.python_version()}, JAX {jax.__version__}, llvmlite {llvmlite.__version__}")
"""
STEPS = {  # the arguments of Python, and the seconds after which it is stopped
    "tests": (["-m", "pytest", "-q", "--tb=short", "--numprocesses=4", "tests/_kernel/test_gpu.py"], 180),
    **{name: (["benchmarks/batches.py", name], 120) for name in ("weibull", "student", "garch", "logistic")},
}


def run(arguments, seconds, report):
    """Whether it succeeded in time. JAX must not take most of the GPU's memory, since processes share it."""
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONUNBUFFERED": "1"}
    settings["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    process = psutil.Popen(
        [sys.executable, *arguments], cwd=ROOT, env=os.environ | settings, stdout=report, stderr=subprocess.STDOUT
    )
    try:
        return process.wait(seconds) == 0
    except psutil.TimeoutExpired:
        for member in [*process.children(recursive=True), process]:
            member.kill()
        print(f"\nStopped after {seconds:.0f} s.", file=report, flush=True)
        return False


def step(name, arguments, seconds, path):
    began = time.monotonic()
    with path.open("a+") as report:
        start = report.tell()
        print(f"## {name}", file=report, flush=True)
        passed = run(arguments, seconds, report)
        print(f"{'done' if passed else 'FAILED'} in {time.monotonic() - began:.0f} s\n", file=report, flush=True)
        report.seek(start)
        print(report.read(), end="", flush=True)
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.txt"))
    path, deadline = parser.parse_args().report, time.monotonic() + SECONDS_IN_ALL
    path.write_text("")
    if not step("machine", ["-c", DESCRIPTION], 60, path):
        sys.exit(1)
    failed = [
        name
        for name, (arguments, seconds) in STEPS.items()
        if not step(name, arguments, max(min(seconds, deadline - time.monotonic()), 0), path)
    ]
    print(f"The report is in {path}.")
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)
