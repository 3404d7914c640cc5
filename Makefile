# `make demo` and `make test` each set up all that they need, in .venv.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
VENV ?= .venv
BIN := $(VENV)/bin
CUDA := $(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda12,)
INSTALL := $(BIN)/uv pip install --python $(BIN)/python --compile-bytecode

.PHONY: demo test quick lint compile-h100 gpu-check

demo: $(VENV)/installed
	$(BIN)/python -m transzero_jax.main --config=configs/demo.py

test: $(VENV)/installed-dev lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# Needs no PyTorch, browser or download.
quick: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow" $(ARGS)

lint: $(VENV)/installed-quick
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Needs no card. The CUDA plugin and its libraries take 5 GB, so they get an environment of their own.
compile-h100:
	$(MAKE) VENV=$(VENV)-cuda CUDA=cuda12, $(VENV)-cuda/installed
	$(VENV)-cuda/bin/python -m experiments.benchmark --compile-for h100 $(ARGS)

# Installs and downloads nothing: it uses .venv if that is there, and else $(PYTHON). PEER is the authors' checkout.
# The recordings are of true float32, and PyTorch needs some of the card's memory.
gpu-check: CHECKED = $(or $(wildcard $(BIN)/python),$(PYTHON))
gpu-check: export HF_HUB_OFFLINE = 1
gpu-check: export XLA_PYTHON_CLIENT_PREALLOCATE = false
gpu-check:
	$(if $(PEER),,$(error Give PEER=DIR, your checkout of shiming-chen/TransZero_pp))
	$(CHECKED) -c 'import jax; jax.default_backend() == "gpu" or exit("error: JAX has no GPU here.")'
	JAX_DEFAULT_MATMUL_PRECISION=float32 $(CHECKED) -m pytest --noconftest tests/test_golden.py tests/test_precision.py
	$(CHECKED) -m experiments.benchmark --peer $(PEER) --only cub epoch --rounds 3 $(ARGS)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(INSTALL) --editable '.[$(CUDA)tfds]'
	touch $@

$(VENV)/installed-quick: $(VENV)/installed
	$(INSTALL) --editable '.[$(CUDA)quick]'
	touch $@

$(VENV)/installed-dev: $(VENV)/installed-quick
	$(INSTALL) --editable '.[$(CUDA)dev]'
	command -v chromium || command -v google-chrome || $(BIN)/playwright install chromium
	touch $@
