PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
PROTOC := PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto
PRESET ?= azr-cpu
STUBS ?= libs

ENGINE ?= $(firstword $(foreach engine,docker podman buildah,$(shell command -v $(engine))))
IMAGE ?= rollbook
TAG ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
TORCH ?= cuda
TORCH_INDEX_cpu := https://download.pytorch.org/whl/cpu
BUILD = $(ENGINE) build --file k8s/Dockerfile $(foreach name,BASE EXTRAS PACKAGES,$(if $($(name)),--build-arg '$(name)=$($(name))')) $(ARGS)

# A program that is not on PATH is fetched into .tools.
TOOLS := $(CURDIR)/.tools
missing = $(foreach program,$(1),$(if $(shell command -v $(program)),,.tools/bin/$(program)))
need = @command -v $(1) >/dev/null || { echo "$(2)"; exit 1; }
APT := apt-get -qq -c $(TOOLS)/apt/apt.conf -o Dir::State::Lists=$(TOOLS)/apt/lists -o Dir::Cache=$(TOOLS)/apt \
	-o Acquire::Languages=none
CONDA_PACKAGE_helm := kubernetes-helm
export PATH := $(PATH):$(TOOLS)/bin

.PHONY: run test test-vllm test-cluster lint proto bench image nats-server chromium node-tools package-lists

run: $(VENV)/.dev
	$(BIN)/rollbook run $(PRESET) $(ARGS)

test: $(VENV)/.dev nats-server chromium $(call missing,helm grpcurl promtool)
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

test-vllm: $(VENV)/.dev nats-server
	$(BIN)/pytest tests/vllm $(ARGS)

test-cluster: $(VENV)/.dev nats-server node-tools
	$(BIN)/pytest tests/cluster $(ARGS)

lint: $(VENV)/.dev $(call missing,buf)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy charts/rollbook/files/scripts
	$(BIN)/lint-imports
	buf lint
	buf format --diff --exit-code
	rm -rf build/stubs && mkdir -p build/stubs && $(MAKE) proto STUBS=build/stubs
	diff -r -x __init__.py -x __pycache__ build/stubs/rollbook/v1 libs/rollbook/v1

proto: $(VENV)/.dev
	$(PROTOC) --python_out=$(STUBS) --mypy_out=quiet:$(STUBS) proto/rollbook/v1/*.proto
	$(PROTOC) --grpc_python_out=$(STUBS) --mypy_grpc_out=quiet:$(STUBS) $$(grep -l '^service' proto/rollbook/v1/*.proto)

bench: $(VENV)/.bench nats-server
	$(BIN)/python -m tests.benchmarks $(ONLY)

image:
	$(if $(ENGINE),,$(error Install docker, podman or buildah))
	$(if $(filter $(TORCH),cpu cuda),,$(error TORCH is cpu or cuda, not $(TORCH)))
	$(BUILD) --target executor --tag $(IMAGE)-executor:$(TAG) .
	$(BUILD) --target main --tag $(IMAGE):$(TAG) --build-arg TORCH_INDEX=$(TORCH_INDEX_$(TORCH)) .

nats-server: $(VENV)/.dev
	$(BIN)/python -m rollbook.log.nats_server

# It needs its fonts and libraries in their places, so it alone is installed on the machine.
chromium:
	@command -v chromium >/dev/null || { \
		[ "$$(id -u)" = 0 ] || { echo "The tests need chromium on PATH: sudo apt-get install chromium"; exit 1; }; \
		apt-get update -qq; apt-get install -qq --yes --no-install-recommends chromium >/dev/null; }

node-tools: .tools/node/bin/coredns .tools/debian/usr/bin/containerd .tools/busybox/bin/busybox

$(VENV)/.dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable '.[dev]'
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(PIP) --editable '.[bench]'
	touch $@

.tools/bin/buf .tools/bin/grpcurl .tools/bin/helm: .tools/bin/%:
	$(call need,micromamba,Put $* on PATH or install micromamba to fetch it with.)
	micromamba create --quiet --yes --prefix $(TOOLS)/$* --channel conda-forge $(or $(CONDA_PACKAGE_$*),$*)
	mkdir -p $(@D) && ln -sf ../$*/bin/$* $@

# Before Debian 13 it is part of the prometheus package.
.tools/bin/promtool:
	$(MAKE) package-lists
	mkdir -p .tools/promtool && cd .tools/promtool && rm -f *.deb \
		&& { $(APT) download promtool 2>/dev/null || $(APT) download prometheus; } && dpkg -x *.deb .
	mkdir -p $(@D) && ln -sf ../promtool/usr/bin/promtool $@

.tools/node/bin/coredns:
	$(call need,micromamba,The test node needs micromamba to fetch Kubernetes with.)
	micromamba create --quiet --yes --prefix $(TOOLS)/node --channel conda-forge \
		kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 kubernetes-helm etcd buildah cni-plugins coredns

.tools/debian/usr/bin/containerd:
	$(MAKE) package-lists
	$(APT) install --yes --reinstall --download-only --no-install-recommends containerd runc nftables netavark debootstrap
	for deb in .tools/apt/archives/*.deb; do dpkg -x $$deb .tools/debian || exit; done

.tools/busybox/bin/busybox:
	$(MAKE) package-lists
	mkdir -p .tools/busybox && cd .tools/busybox && rm -f *.deb && $(APT) download busybox && dpkg -x *.deb .

# Lists of our own, since a new machine has none and these need no root. The machine's hooks must not run.
package-lists:
	$(call need,apt-get,Without apt: put promtool on PATH. The test node needs a Debian host.)
	mkdir -p .tools/apt/lists/partial .tools/apt/archives/partial
	printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success > .tools/apt/apt.conf
	$(APT) update || true  # it also fails for a source that we do not need
