# `make demo` and `make test` each set up all that they need, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CUDA := $(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda12,)
INSTALL := $(BIN)/uv pip install --python $(BIN)/python --compile-bytecode
# PyTorch is only the tests' reference. pip installs it, so that pip's settings can supply a build without CUDA.
TORCH ?= torch==2.13.0

.PHONY: demo test lint

demo: $(VENV)/installed
	$(BIN)/python -m transzero_jax.main --config=configs/demo.py

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(INSTALL) --editable '.[$(CUDA)tfds]'
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/python -m pip install --quiet '$(TORCH)'
	$(INSTALL) --editable '.[$(CUDA)dev]'
	command -v chromium || command -v google-chrome || $(BIN)/playwright install chromium
	touch $@
