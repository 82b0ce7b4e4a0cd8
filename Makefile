# The version in .python-version if it is installed, else python3. The search runs outside the
# checkout because pyenv refuses to start when that file names a version that it lacks.
PYTHON ?= $(shell cd / && for name in python$(shell cat .python-version) python3; do \
	$$name -c 'import sys; print(sys.executable)' 2>/dev/null && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable

.PHONY: demo test test-slow benchmark benchmark-width

demo: .venv/installed
	$(BIN)/capsight demo

test: .venv/installed-with-extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

test-slow: .venv/installed-with-extras
	$(BIN)/pytest -m slow

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

benchmark-width: .venv/installed-with-extras
	$(BIN)/python -m benchmarks.width

$(BIN)/uv:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) .
	touch $@

.venv/installed-with-extras: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) '.[dev,explain,heic,h36m,onnx,ray,tensorboard]'
	touch $@ .venv/installed
