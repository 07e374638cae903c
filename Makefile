# Each target installs what it needs into $(VENV). `make help` lists them.

PYTHON ?= python3
VENV ?= build/venv
BUILD ?= build/dev
JOBS ?= $(shell nproc)
# Whether the tests' build has the plug-in for GPUs.
CUDA ?= $(if $(shell nvcc --version 2>/dev/null | grep 'release 1[3-9]'),ON,OFF)
CLANG ?= clang++
FUZZ_TARGETS ?= csv libsvm manifest part tfra greeting hub
FUZZ_SECONDS ?= 120
FAULTS ?= 930

BIN := $(abspath $(VENV))/bin
PROGRAMS := build/programs
export PATH := $(BIN):$(PATH):$(abspath $(PROGRAMS))/bin
export HEADRACE_BUILD := $(abspath $(BUILD))
# pip leaves bytecode to the first import. Without it, every process takes 20 s to import Keras.
unexport PYTHONDONTWRITEBYTECODE

CONFIGURE = $(BIN)/cmake -S . -G Ninja -DPython_EXECUTABLE=$(BIN)/python $(CMAKE_ARGS)
# pip would call the compiler by another name than CMake does, and so miss in ccache.
WHEEL = CXX="$${CXX:-c++}" $(BIN)/python -m pip wheel --no-deps
# pip writes no bytecode, since most of what it installs is never imported.
INSTALL = $(BIN)/python -m pip install --quiet --no-compile

sources = $(sort $(shell find $(wildcard $(1)) -type f \( $(2) \)))
CODE := .ci benchmarks cmake deploy examples include python scripts src tests
CPP_FILES = $(call sources,$(CODE),-name '*.h' -o -name '*.cc' -o -name '*.cu')
SHELL_FILES = $(call sources,$(CODE),-name '*.sh' -o -path .ci/run)
TYPED := $(wildcard python/headrace benchmarks cmake deploy examples scripts)

.DELETE_ON_ERROR:
.NOTPARALLEL:
.PHONY: build configure configure-tests demo test test-cpp test-python test-all test-asan \
  test-tsan test-slow test-spark test-spark35 test-gpu build-gpu bench-gpu wheel-cuda \
  lint lint-cpp lint-python lint-shell format bench wheel help programs build-tests fuzz faults

build: configure ## Build the library, the command and the Python module (or only TARGET)
	$(BIN)/cmake --build $(BUILD) -j $(JOBS) $(if $(TARGET),--target $(TARGET))

configure: $(BUILD)/build.ninja $(VENV)/.linked

# A build that was configured for the demo, or before there was an MPI, is configured again.
configure-tests: configure
	-@scripts/install_programs.sh $(PROGRAMS) ccache
	@cache=$(BUILD)/CMakeCache.txt; grep -q '^HEADRACE_TESTS:BOOL=ON' $$cache && \
	  grep -q '^HEADRACE_CUDA:BOOL=$(CUDA)' $$cache && \
	  ! (command -v ccache && grep '=HEADRACE_CCACHE-NOTFOUND' $$cache) >/dev/null && \
	  ! (command -v mpicxx && grep '=MPI_CXX_COMPILER-NOTFOUND' $$cache) >/dev/null || \
	  $(CONFIGURE) -B $(BUILD) -DHEADRACE_TESTS=ON -DHEADRACE_CUDA=$(CUDA)

build-tests: programs configure-tests build $(VENV)/.group-test ## Fetch and build all that the tests need
	$(BIN)/cmake --build $(BUILD) -j $(JOBS) --target headrace_tests

demo: TESTS = OFF
demo: configure $(VENV)/.group-demo ## Train on real flights, kill the run and resume it
	$(BIN)/cmake --build $(BUILD) -j $(JOBS) --target headrace_command
	$(BIN)/python examples/demo.py

# Packaging's tests share a wheel and Spark's a cluster, so they keep to one process. The other
# files are dealt out by name, since pytest-xdist's own order would leave the slowest for last.
test: build-tests ## Run the tests
	env --default-signal=INT $(BIN)/python -m pytest tests/packaging tests/spark $(PYTEST_ARGS) \
	  >$(BUILD)/serial-tests.log 2>&1 & status=0; \
	$(BUILD)/bin/headrace_tests --gtest_brief=1 || status=1; \
	$(BIN)/python -m pytest --ignore tests/packaging -n $(JOBS) --maxprocesses 4 \
	  --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS) || status=1; \
	wait $$! || status=1; cat $(BUILD)/serial-tests.log; exit $$status

test-cpp: configure-tests ## Run the C++ tests (GTEST_FILTER picks some)
	$(BIN)/cmake --build $(BUILD) -j $(JOBS) --target headrace_tests
	$(BUILD)/bin/headrace_tests --gtest_brief=1

test-python: build-tests ## Run the Python tests (PYTEST_ARGS picks some)
	$(BIN)/python -m pytest $(PYTEST_ARGS)

test-spark: build-tests ## Run the tests on Spark
	$(BIN)/python -m pytest tests/spark $(PYTEST_ARGS)

test-spark35: build/spark35/pyspark ## Run them on Spark 3.5, which Dataproc ships
	PYTHONPATH=$(CURDIR)/build/spark35 $(MAKE) test-spark

build/spark35/pyspark: | $(VENV)/.created
	$(INSTALL) --target build/spark35 'pyspark==3.5.*'

build-gpu test-gpu bench-gpu: CUDA = ON
build-gpu: build-tests ## Fetch and build all that the next two need

test-gpu: build-gpu ## Run the GPU's tests on a real one
	HEADRACE_TEST_GPU=1 $(BUILD)/bin/headrace_tests --gtest_brief=1 --gtest_filter='Gpu.*'
	HEADRACE_TEST_GPU=1 $(BIN)/python -m pytest tests/python -k gpu $(PYTEST_ARGS)

bench-gpu: build-gpu ## Measure a table and a loader on a GPU (BENCH_ARGS)
	$(BIN)/python -m benchmarks.gpu $(BENCH_ARGS)

test-all: test test-slow test-spark35 test-asan test-tsan ## Add sanitizers, slow tests and other versions

test-slow: build-tests
	$(BIN)/python -m pytest -m slow $(PYTEST_ARGS)
	$(BIN)/python -m pytest tests/spark -m slow $(PYTEST_ARGS)

test-asan: SANITIZE = address,undefined
test-tsan: SANITIZE = thread
test-tsan: export TSAN_OPTIONS ?= suppressions=$(CURDIR)/cmake/tsan.supp
test-asan test-tsan: test-%: $(VENV)/.group-build
	$(CONFIGURE) -B build/$* -DHEADRACE_TESTS=ON -DHEADRACE_SANITIZE=$(SANITIZE)
	$(BIN)/cmake --build build/$* -j $(JOBS) --target headrace_tests
	ARROW_DEFAULT_MEMORY_POOL=system build/$*/bin/headrace_tests --gtest_brief=1

fuzz: $(VENV)/.group-build ## Fuzz each of FUZZ_TARGETS for FUZZ_SECONDS, built with CLANG
	$(CONFIGURE) -B build/fuzz -DHEADRACE_TESTS=ON -DCMAKE_CXX_COMPILER=$(CLANG) \
	  -DHEADRACE_SANITIZE=address,undefined,fuzzer-no-link
	$(BIN)/cmake --build build/fuzz -j $(JOBS) --target headrace_fuzz
	for corpus in $(addprefix build/fuzz/corpus/,$(FUZZ_TARGETS)); do \
	  HEADRACE_FUZZ=$$corpus ARROW_DEFAULT_MEMORY_POOL=system build/fuzz/bin/headrace_fuzz $$corpus \
	    -max_total_time=$(FUZZ_SECONDS) -timeout=20 -malloc_limit_mb=512 -verbosity=0 \
	    -print_funcs=0 -print_final_stats=1 -artifact_prefix=$$corpus- || exit; \
	done

faults: build-tests ## Inject FAULTS faults into real jobs
	$(BIN)/python -m tests.faults.campaign 0 $(FAULTS)

lint: lint-python lint-shell lint-cpp ## Check formatting, types and common mistakes

lint-python: $(VENV)/.group-build $(VENV)/.group-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy $(TYPED)

lint-shell: $(VENV)/.group-lint
	$(BIN)/shellcheck $(SHELL_FILES)

lint-cpp: configure-tests $(VENV)/.group-lint
	@$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/cmake --build $(BUILD) --target build.ninja
	@$(BIN)/python scripts/tidy.py --build $(BUILD) --jobs $(JOBS) $(filter %.cc,$(CPP_FILES))

format: $(VENV)/.group-lint ## Format all code
	@$(BIN)/clang-format -i $(CPP_FILES)
	$(BIN)/ruff check --select I --fix --quiet
	$(BIN)/ruff format

bench: configure-tests build $(VENV)/.group-bench ## Measure beside other libraries (BENCH_ARGS)
	@scripts/install_programs.sh $(PROGRAMS) java
	$(BIN)/cmake --build $(BUILD) -j $(JOBS) --target headrace_table_bench headrace_product_bench
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

wheel: $(VENV)/.created ## Build a wheel in dist/
	$(WHEEL) --wheel-dir dist .

wheel-cuda: $(VENV)/.created ## Build one with the plug-in for GPUs, in dist/cuda/
	$(WHEEL) --wheel-dir dist/cuda -C cmake.define.HEADRACE_CUDA=ON -C wheel.build-tag=1cuda .

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-12s %s\n", $$1, $$2 }' Makefile

programs:
	@scripts/install_programs.sh $(PROGRAMS) weed redis-server sshd java mpicxx

# pip reads dependency groups from 25.1 on.
$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=25.1'
	@touch $@

# The demo reads that package's files without importing it, so it can do without pandas.
$(VENV)/.group-demo: PIP_FLAGS = --no-deps
.PRECIOUS: $(VENV)/.group-%
$(VENV)/.group-%: pyproject.toml | $(VENV)/.created
	$(INSTALL) $(PIP_FLAGS) --group $*
	@touch $@

$(VENV)/.linked: scripts/link_build.py | $(VENV)/.created
	$(BIN)/python scripts/link_build.py $(BUILD)
	@touch $@

$(BUILD)/build.ninja: | $(VENV)/.group-build
	$(CONFIGURE) -B $(BUILD) -DHEADRACE_PYTHON=ON -DHEADRACE_TESTS=$(or $(TESTS),ON)
