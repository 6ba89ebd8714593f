PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
BUF := $(or $(shell command -v buf),.tools/bin/buf)
PROTOC := PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto
PRESET ?= azr-cpu
STUBS ?= libs

.PHONY: run test lint proto bench nats-server

run: $(VENV)/.dev
	$(BIN)/rollbook run $(PRESET) $(ARGS)

test: $(VENV)/.dev nats-server
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.dev $(BUF)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BUF) lint
	$(BUF) format --diff --exit-code
	rm -rf build/stubs && mkdir -p build/stubs && $(MAKE) proto STUBS=build/stubs
	diff -r -x __init__.py -x __pycache__ build/stubs/rollbook/v1 libs/rollbook/v1

proto: $(VENV)/.dev
	$(PROTOC) --python_out=$(STUBS) --mypy_out=quiet:$(STUBS) proto/rollbook/v1/*.proto
	$(PROTOC) --grpc_python_out=$(STUBS) --mypy_grpc_out=quiet:$(STUBS) $$(grep -l '^service' proto/rollbook/v1/*.proto)

bench: $(VENV)/.bench nats-server
	$(BIN)/python -m tests.benchmarks $(ONLY)

nats-server: $(VENV)/.dev
	$(BIN)/python -m rollbook.log.nats_server

$(VENV)/.dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable '.[dev]'
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(PIP) --editable '.[bench]'
	touch $@

.tools/bin/buf:
	@command -v micromamba >/dev/null || { echo "Put buf on PATH, or micromamba to fetch it with."; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath .tools) --channel conda-forge buf
