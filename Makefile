PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test lint lowest bench

run: install
	$(BIN)/python -m zoosmith.demo demo/zoo
	ZOOSMITH_HOME=demo/home $(BIN)/zoosmith run demo/zoo --out demo/optimized

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	touch $@

test: install
	$(BIN)/pytest -n 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The lowest versions that pyproject.toml allows. ONNX Runtime 1.18 needs Python 3.11 or 3.12.
lowest: install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .ci/lowest
	$(BIN)/uv pip install --quiet --python .ci/lowest/bin/python --resolution lowest-direct --editable .

# Every table of the manual, or some: make bench ARGS="time graphs --models minilm"
bench: install
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[bench]'
	@$(BIN)/python benchmarks/tables.py $(ARGS)
