PYTHON ?= python3
BIN := .venv/bin
# A worker that is done takes tests from the others, so no core idles at the end.
PYTEST := -m pytest -n auto --maxprocesses 4 --dist worksteal

# The install compiles no bytecode. Unless the first import may save it, every test's process compiles torch anew.
unexport PYTHONDONTWRITEBYTECODE

# The tests run side by side, where OpenBLAS's idle threads would spin on the other tests' cores.
test test-oldest: export OPENBLAS_NUM_THREADS = 1

.PHONY: run test test-oldest lint

run: .venv/installed
	$(BIN)/python run_expt.py --algorithm ERM

test: .venv/installed-dev
	$(BIN)/python $(PYTEST)

# Every dependency at its lower bound in pyproject.toml, in an environment of its own.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/python $(PYTEST)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

# uv unpacks packages side by side, which takes a third of pip's time.
.venv/installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python .venv --constraint constraints.txt --editable ".[dev]"
	touch $@

.venv-oldest/installed: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet uv
	.venv-oldest/bin/uv pip install --quiet --python .venv-oldest --resolution lowest-direct --upgrade \
		--requirement pyproject.toml --extra test --editable .
	touch $@
