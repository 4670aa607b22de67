PYTHON ?= python3
BIN := .venv/bin
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint soak bench

demo: .venv/core
	$(BIN)/stepseal demo

test: .venv/dev
	$(BIN)/pytest -n auto --dist loadfile $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/basedpyright
	$(BIN)/lint-imports --no-cache

# Faults, kills, fuzzing and mutations at full size. `make test` runs a seeded sample of each.
soak: .venv/dev
	SOAK=1 $(BIN)/pytest -n auto --dist worksteal --timeout 0 -rPfE --hypothesis-show-statistics $(ARGS)

# Timings are of the installed package, beside its peers, in an environment of their own.
bench:
	test -d .venv-bench || $(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q '.[bench]'
	.venv-bench/bin/python tests/benchmarks/run.py $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@
