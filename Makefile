# Each target installs what it needs into $(VENV). `make help` lists them.

PYTHON ?= python3
VENV ?= build/venv
BUILD ?= build/dev
JOBS ?= $(shell nproc)

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

.DELETE_ON_ERROR:
.PHONY: build configure test test-cpp test-python bench help

build: configure ## Build the library, the command and the Python module
	$(BIN)/cmake --build $(BUILD) -j $(JOBS) $(if $(TARGET),--target $(TARGET))

configure: $(BUILD)/build.ninja $(VENV)/.linked

test: test-cpp test-python ## Run the tests

test-cpp: configure ## Run the C++ tests (GTEST_FILTER picks some)
	$(BIN)/cmake --build $(BUILD) -j $(JOBS) --target headrace_tests
	$(BUILD)/bin/headrace_tests --gtest_brief=1

test-python: build $(VENV)/.group-test ## Run the Python tests (PYTEST_ARGS picks some)
	$(BIN)/python -m pytest $(PYTEST_ARGS)

bench: build $(VENV)/.group-bench ## Measure beside LightGBM, XGBoost and YDF (BENCH_ARGS)
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-12s %s\n", $$1, $$2 }' Makefile

# pip reads dependency groups from 25.1 on.
$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile 'pip>=25.1'
	@touch $@

.PRECIOUS: $(VENV)/.group-%
$(VENV)/.group-%: pyproject.toml | $(VENV)/.created
	$(BIN)/python -m pip install --quiet --no-compile --group $*
	@touch $@

$(VENV)/.linked: scripts/link_build.py | $(VENV)/.created
	$(BIN)/python scripts/link_build.py $(BUILD)
	@touch $@

$(BUILD)/build.ninja: | $(VENV)/.group-build
	$(BIN)/cmake -S . -B $(BUILD) -G Ninja -DPython_EXECUTABLE=$(BIN)/python \
	  -DHEADRACE_PYTHON=ON -DHEADRACE_TESTS=ON $(CMAKE_ARGS)
