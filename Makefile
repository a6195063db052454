# Each target first builds .venv from the pinned versions in constraints.txt, if it is missing or out of date.
PYTHON ?= python3
BIN := .venv/bin
# One worker per core and one thread per worker. A file's tests share fixtures, so they share a worker.
PYTEST := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 8 --dist loadfile

.PHONY: demo test test-fast lint install

demo: install
	$(BIN)/gofa demo

test: install
	$(PYTEST)

test-fast: install
	$(PYTEST) -m "not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
