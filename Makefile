PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# pip would compile on one core. Some packages hold files that are not valid Python, so errors do not count.
COMPILE := $(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib thoraxrl || true

.PHONY: install demo test test-all test-unit lint

install: .venv/.installed-dev

demo: .venv/.installed
	$(BIN)/thoraxrl demo

test: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist loadgroup -m "not slow"

test-all: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist loadgroup

test-unit: .venv/.installed-dev
	$(BIN)/pytest -n 2 -m "not slow" tests/unit

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --no-compile --editable .
	$(COMPILE)
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --no-compile --editable ".[dev]"
	$(COMPILE)
	touch $@ .venv/.installed
