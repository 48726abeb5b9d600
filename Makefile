BIN := .venv/bin
# uv finds or downloads the interpreter in .python-version. Without uv, any python3 bootstraps it.
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --constraints constraints.txt --editable

.PHONY: demo test

demo: .venv/core.stamp
	$(BIN)/heartglass demo -o demo

test: .venv/all.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/python -m pip install --quiet uv

.venv/python.stamp: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	touch $@

.venv/core.stamp: pyproject.toml constraints.txt .venv/python.stamp
	$(INSTALL) .
	touch $@

.venv/all.stamp: pyproject.toml constraints.txt .venv/python.stamp
	$(INSTALL) ".[torch,risk,web,cluster,bench,dev]"
	touch $@
