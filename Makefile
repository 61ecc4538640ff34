VENV ?= .venv
PYTHON ?= python3
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(VENV) --constraint constraints.txt \
	$(addprefix --excludes ,$(wildcard $(VENV)/excludes.txt))
# Without cached bytecode, every process that a test starts would compile its libraries anew.
PYTEST := env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest
COMPILED_TESTS := $(addprefix tests/,compiled storage inference calibration cochange forecast \
	training/test_mining.py cascade/test_all_pairs.py streams/test_plumbing.py)

.PHONY: demo demo-kafka quick test bounds chaos gpu lint install constraints

demo: install
	$(BIN)/ripplekg demo --out out/demo

demo-kafka: install
	$(BIN)/ripplekg demo --out out/demo-kafka --broker local

quick: $(VENV)/.dev
	$(PYTEST) --quick -n 2 --dist loadfile

test: $(VENV)/.dev
	scripts/test-tools.sh
	$(PYTEST) -n 2 --dist loadfile

bounds: $(VENV)/.dev
	NUMBA_BOUNDSCHECK=1 $(PYTEST) -n 2 --dist loadfile -m 'not broker' $(COMPILED_TESTS)

chaos: $(VENV)/.dev
	$(BIN)/python -m tests.chaos.run --out out/chaos $(if $(SOURCE),--source "$(SOURCE)") $(ARGS)

gpu:
	scripts/install-gpu.sh $(VENV) --editable '.[train]'

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

install: $(VENV)/.train

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra train --extra dev --output-file constraints.txt pyproject.toml

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "RippleKG needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt uv

$(VENV)/.train: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[train]'
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[train,dev]'
	@touch $@
