PYTHON ?= python3
BIN := .venv/bin

# Wheels only, so that set-up needs no compiler. Bytecode is written on first import, which is faster than by pip.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := install --quiet --no-compile --only-binary :all: --disable-pip-version-check

.PHONY: demo install test lint bytecode tools pins

demo: .venv/.installed
	$(BIN)/vastfleet demo $(ARGS)

install: .venv/.installed

tools: .venv/.installed-dev .venv-oracle/.installed

# More processes than cores, since many tests wait. tests/conftest.py sets the order in which they get the files.
test: tools lint
	$(BIN)/pytest -n 6 --dist loadfile --no-loadscope-reorder --max-worker-restart 0 $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Compiles what the tests import once. Otherwise each pytest process compiles all of it in the first run.
bytecode: .venv/.installed-dev
	$(BIN)/pytest --collect-only -qq >/dev/null || true # `make test` reports any error

# Pins the latest release of each dependency that has a wheel. Requires uv.
COMPILE := uv pip compile --quiet --universal --python-version 3.15 --only-binary :all: --no-header --no-annotate pyproject.toml
pins:
	$(COMPILE) --upgrade -o requirements.txt
	$(COMPILE) --upgrade --extra dev -c requirements.txt -o requirements-dev.txt

.venv/.installed: pyproject.toml requirements.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "vastfleet requires Python 3.15 or later: make PYTHON=python3.15" or 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip $(INSTALL) -r requirements.txt -e .
	touch $@

.venv/.installed-dev: .venv/.installed requirements-dev.txt
	$(BIN)/pip $(INSTALL) -r requirements-dev.txt
	touch $@

# The official vast.ai CLI, a test oracle for the emulator. Its pins conflict with ours.
.venv-oracle/.installed: requirements-oracle.txt
	$(PYTHON) -m venv .venv-oracle
	.venv-oracle/bin/pip $(INSTALL) --no-deps -r requirements-oracle.txt
	touch $@
