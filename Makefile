PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint infra/constraints.txt --editable
# Node is needed only to check the console's JavaScript, so its tools live in the venv.
JS_TOOLS := typescript@7.1.2 @biomejs/biome@2.6.12
JS_BIN := $(VENV)/js/node_modules/.bin

.PHONY: demo test lint lint-js format install bench constraints

demo: $(VENV)/.base
	@$(BIN)/trackseal demo
	@echo
	@echo "To have trackseal on your PATH, run: . $(BIN)/activate"

install: $(VENV)/.base

# One broker, if any is at hand, serves every test process. Tests often wait, so three fill two cores.
test: $(VENV)/.dev
	$(BIN)/python -m infra.broker --optional -- $(BIN)/python -m pytest --numprocesses 3 $(ARGS)

lint: $(VENV)/.dev lint-js
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-js: $(VENV)/js/.installed
	$(JS_BIN)/biome ci --error-on-warnings
	$(JS_BIN)/tsc

format: $(VENV)/.dev $(VENV)/js/.installed
	$(BIN)/ruff format .
	$(JS_BIN)/biome check --write

# Installs the peers that the benchmarks in docs/benchmarks.md run beside.
bench: $(VENV)/.dev
	$(INSTALL) '.[dev,bench]'

constraints: bench
	$(BIN)/python -m pip freeze --exclude-editable > infra/constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Trackseal needs Python 3.11 or later: make PYTHON=python3.11")'
	@$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.base: pyproject.toml infra/constraints.txt | $(BIN)/python
	@echo "Installing into $(VENV), once."
	@$(INSTALL) . >$(VENV)/install.log 2>&1 || { cat $(VENV)/install.log >&2; exit 1; }
	@touch $@

$(VENV)/.dev: pyproject.toml infra/constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.base

$(VENV)/js/.installed: Makefile
	@command -v npm >/dev/null || { echo "Checking the console needs Node 18 or later, with npm."; exit 1; }
	npm install --prefix $(@D) --no-save --no-package-lock --ignore-scripts --no-audit --no-fund $(JS_TOOLS)
	@touch $@
