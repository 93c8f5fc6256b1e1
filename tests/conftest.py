"""The tests keep their compiled code in a temporary folder, which the processes that they start inherit."""

import os
import shutil
import tempfile

import pytest


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # xdist's workers share the folder of the run
        folder = os.environ["JAXLIK_CACHE"] = tempfile.mkdtemp(prefix="jaxlik-tests-")
        os.environ.pop("JAXLIK_CACHE_MB", None)
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture
def no_cache(monkeypatch):
    """For a test that watches or patches the compiler or the solver, which a kept kernel would skip."""
    monkeypatch.setenv("JAXLIK_CACHE", "off")


@pytest.fixture(autouse=True)
def _compiler_tests_compile(request):
    if request.path.parent.name == "_kernel":
        request.getfixturevalue("no_cache")
