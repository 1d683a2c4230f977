PYTHON ?= python3
EXTRAS ?= cpu,train,serve,batch,ray,dev
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint format

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[$(EXTRAS)]"
	@# Tests build real engines with these, and skip where there are no wheels of them.
	$(BIN)/python -m pip install --editable ".[tensorrt-rtx]" || echo "No TensorRT-RTX: its tests will skip."
	$(BIN)/python -m pip install "tensorrt-cu13-bindings>=11" || echo "No TensorRT bindings: their test will skip."
	touch $@

demo: $(INSTALLED)
	$(BIN)/gcbm demo

# Two workers with one thread each are faster on these small models than one worker with all threads.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
