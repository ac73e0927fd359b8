PYTHON ?= python3
BIN := .venv/bin
# The tests spend much of their time waiting for durable commits, so their files are kept in memory if 2 GB is free.
TMPDIR ?= $(or $(shell df -Pk /dev/shm 2>/dev/null | awk 'NR == 2 && $$4 > 2e6 {print $$6}'),/tmp)
# They run on every core, so BLAS threads would only compete with them. `make oldest` leaves the threads on.
PYTEST := TMPDIR="$(TMPDIR)" OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal

.PHONY: demo test lint campaigns oldest bench

demo: .venv/has-product
	$(BIN)/equipoise demo

test: .venv/has-test
	$(BIN)/python -m compileall -q src
	$(PYTEST)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

campaigns: .venv/has-test
	$(PYTEST) -m campaign

# The golden ledgers, the regression's known answers and the daemon, with every dependency at the oldest version allowed.
oldest: .venv/has-lint
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest --resolution lowest-direct --editable '.[postgres]'
	$(BIN)/uv pip install --quiet --python .venv/oldest pytest aiosmtpd hypothesis
	.venv/oldest/bin/pytest tests/golden tests/models/regression/test_posterior.py tests/daemon/test_server.py \
		tests/daemon/console/test_sessions.py

bench: .venv/has-bench
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test,$*]'
	touch .venv/has-test $@
