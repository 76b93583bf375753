PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test gpu lint wheel install

run: install
	$(BIN)/python -m rlcap.tune

# Two workers, in the order that tests/conftest.py sets. Waiting threads yield their core.
test: install
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

gpu: install
	$(BIN)/python -c 'import torch; torch.cuda.init()'
	$(BIN)/pytest tests/runtime tests/generators tests/models tests/training tests/distributed
	$(BIN)/python -m benchmarks rollouts pretrain policy_step beam encode ray traffic --sizes

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=envs $(BIN)/lint-imports --no-cache
	$(BIN)/mypy

wheel: install
	rm -f dist/rlcap-*.whl
	$(BIN)/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir dist .

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
