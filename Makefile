PYTHON ?= python3
BIN := .venv/bin
INSTALL = $(BIN)/pip install

.PHONY: install demo test lint

install: .venv/installed

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# The stamp keeps later calls off the network until the dependencies change.
.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --quiet --constraint constraints.txt --editable ".[delta,demo,dev,iceberg,imf,mlflow,postgres,redis,serve,text]"
	touch $@

demo: install
	$(BIN)/distrec demo --overwrite

# Files are handed out in order, so that the slow ones start first (tests/conftest.py).
test: install
	.ci/packages
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
