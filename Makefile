PYTHON ?= python3
RUN ?= runs/demo
BIN := .venv/bin

.PHONY: install demo test test-slow test-all lint docs reference screenshot

install: .venv/installed

# pip leaves an editable package uncompiled. Where Python may not write bytecode, every Ray worker would compile it again.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q ladder_ray
	touch $@

demo: install
	$(BIN)/ladder demo --out runs/demo

test: install
	$(BIN)/pytest -m "not slow"

test-slow: install
	$(BIN)/pytest -m slow $(TESTS)

test-all: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

reference: install
	$(BIN)/python scripts/reference.py

screenshot: install
	$(BIN)/python scripts/screenshot.py $(RUN) docs/images
