# Each target installs what it needs into .venv, at the versions in constraints.txt.
# Options go in ARGS: make serve ARGS="--port 8001"
PYTHON ?= python3
EXTRAS ?= train
COMPOSE ?= docker compose
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
TOO_OLD := fraudgate needs Python 3.11 or later. Name one, as in: make $(MAKECMDGOALS) PYTHON=python3.11

.PHONY: serve install up demo loadtest bench test lint format constraints

serve: .venv/.has-base
	$(BIN)/fraudgate serve $(ARGS)

install: .venv/.has-$(EXTRAS)
	@echo "To have the fraudgate command in this shell, run: . $(BIN)/activate"

# The service and Prometheus in containers. With PostgreSQL and two replicas too: make up COMPOSE_PROFILES=postgres
up:
	$(PYTHON) deploy/keys.py
	$(COMPOSE) up --build --detach --wait $(ARGS)

demo: .venv/.has-train
	$(BIN)/python -m fraudgate_training.demo $(ARGS)

# Starts a service of its own, unless ARGS has --host URL.
loadtest: .venv/.has-loadtest
	$(BIN)/locust --locustfile loadtest/locustfile.py $(ARGS)

bench: .venv/.has-dev
	$(BIN)/python benchmarks/bench.py $(ARGS)

test: lint
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/.has-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Pins for every supported Python and platform, with no download addresses. It needs uv, and keeps the pins that
# still fit unless ARGS has --upgrade. uv takes one wheel's requirements for those of all, but TensorFlow's wheels
# ask for different versions of h5py, so those are given here.
constraints:
	printf '%s\n' 'h5py>=3.11,<3.15; python_version < "3.14"' 'h5py>=3.15.1,<3.16; python_version >= "3.14"' \
		| PATH="$(BIN):$$PATH" uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--overrides /dev/stdin --no-python-downloads --no-header --no-annotate --output-file constraints.txt $(ARGS)

# pip is made last, so an environment that was left half made is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "$(TOO_OLD)")'
	$(PYTHON) -m venv .venv

.venv/.has-base: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/.has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable ".[$*]"
	touch $@
