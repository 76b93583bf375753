PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: run test gpu lint wheel install dev

run: install
	$(BIN)/python -m rlcap.tune

# Two workers, in the order that tests/conftest.py sets. Waiting threads yield their core.
test: dev
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

gpu: dev
	$(BIN)/python -c 'import torch; torch.cuda.init()'
	$(BIN)/pytest tests/runtime tests/generators tests/models tests/training tests/distributed
	$(BIN)/python -m benchmarks vlm_finetune vlm_policy vlm_beam vlm_encode vlm_caption --sizes
	$(BIN)/python -m benchmarks vlm_memory --base HuggingFaceTB/SmolVLM-Instruct
	$(BIN)/python -m benchmarks rollouts pretrain policy_step beam consensus encode ray traffic --sizes

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=envs $(BIN)/lint-imports --no-cache
	$(BIN)/mypy

wheel: install
	rm -f dist/rlcap-*.whl
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

# What running needs.
install: .venv/installed

# That, and the tools for tests and linting.
dev: .venv/installed-dev

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch .venv/installed $@
