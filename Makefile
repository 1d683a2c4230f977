PYTHON ?= python3
EXTRAS ?= cpu,train,serve,batch,ray,openvino,dev
BIN := .venv/bin
INSTALL := $(BIN)/python scripts/uv_install.py
INSTALLED := .venv/.installed
OLDEST ?= .venv-oldest
# Workers with one thread each are faster on these small models than one worker with all threads.
WORKERS ?= 2
TESTS ?= --numprocesses $(WORKERS) --dist loadgroup --no-loadscope-reorder

.PHONY: install demo test test-all test-doors test-oldest release-check lint format

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "Python 3.10 or later is needed: make PYTHON=python3.12")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(INSTALL) --editable ".[$(EXTRAS)]"
	@# Tests build real engines with these, and skip where there are no wheels of them.
	$(INSTALL) --editable ".[tensorrt-rtx]" || echo "No TensorRT-RTX: its tests will skip."
	$(INSTALL) "tensorrt-cu13-bindings>=11" || echo "No TensorRT bindings: their test will skip."
	touch $@

demo: $(INSTALLED)
	$(BIN)/gcbm demo

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest $(TESTS)

# `make test` and `make release-check` in one session, which shares its models and keeps every worker busy.
test-all: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest $(TESTS) -m "not gpu"

# Every kind of model in every precision at every door. `make test` covers each pair of those.
test-doors: $(INSTALLED)
	EVERY_DOOR=1 OMP_NUM_THREADS=1 $(BIN)/python -m pytest $(TESTS) tests/doors

# Each lower bound in pyproject.toml is pinned, so that one that can't be installed fails instead of being raised.
test-oldest: $(INSTALLED)
	$(BIN)/uv venv --allow-existing --python $(BIN)/python $(OLDEST)
	sed -E 's/\[[a-z,]+\]//g' pyproject.toml | grep -oE '[a-z0-9-]+>=[0-9.b]+' | sed 's/>=/==/' >$(OLDEST)/bounds.txt
	$(BIN)/uv pip install --python $(OLDEST) --constraint $(OLDEST)/bounds.txt --editable ".[$(EXTRAS),tensorrt-rtx]"
	OMP_NUM_THREADS=1 $(OLDEST)/bin/python -m pytest $(TESTS)

release-check: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest $(TESTS) -m release tests/release

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
