# Each target but gpu installs what it needs into .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs benchmark gpu

demo: .venv/plot.installed
	$(BIN)/python examples/demo.py

test: .venv/test.installed
	$(BIN)/pytest -q --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint: .venv/test.installed docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Zensical does not check the nav, so the first command lists the pages that are only there or only in docs/.
docs: .venv/docs.installed
	! (cd docs && find * -name '*.md' && grep -o '[^ ]*\.md$$' ../mkdocs.yml) | sort | uniq -u | grep .
	$(BIN)/zensical build --strict --clean

benchmark: .venv/benchmark.installed
	$(BIN)/python benchmarks/batches.py
	$(BIN)/python benchmarks/batches.py textbook
	$(BIN)/python benchmarks/batches.py cliffs
	for script in processes peak standard inference series verdicts scale survey calibration maxima; do $(BIN)/python benchmarks/$$script.py || exit; done

gpu:
	$(PYTHON) benchmarks/gpu.py

.venv/%.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
