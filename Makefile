PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test gpu lint install

run: install
	$(BIN)/python -m rlcap.tune

test: install
	$(BIN)/pytest

gpu: install
	$(BIN)/python -c 'import torch; torch.cuda.init()'
	$(BIN)/pytest tests/models tests/training
	$(BIN)/python -m benchmarks rollouts pretrain policy_step beam encode ray --sizes

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
