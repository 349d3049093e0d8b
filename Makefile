# Every target does its own set-up. It needs only make and Python 3.15 or later.

PYTHON ?= python3
VENV ?= .venv
INSTALLED := $(VENV)/.installed
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: run test check test-chaos test-clients test-cluster test-slurm bench compiled docs clean

run: compiled
	@docs/examples/tour.sh

test: check compiled
	pytest -n 3 --dist loadfile

test-chaos: compiled
	ctld chaos --seeds 1-10000
	CTLD_KILL_ROUNDS=100 pytest tests/sim/chaos/test_real_processes.py

test-clients: compiled
	tests/tools/prepare.sh
	pytest -n 2 tests/tools

# The next three need root. For SLURM_PEER, HYPERQUEUE_RATE and TRACES, see docs/performance.md.
bench: compiled
	python -m tests.bench.peers
	python -m tests.bench.scale
	python -m tests.bench.commands
	python -m tests.bench.steady
	python -m tests.bench.log
	python -m tests.bench.agents
	python -m tests.bench.simulation $(TRACES)

test-cluster: $(INSTALLED)
	tests/cluster/prepare.sh
	pytest tests/cluster

test-slurm: compiled
	pytest tests/slurm

check: $(INSTALLED)
	ruff check .
	ruff format --check .
	mypy
	lint-imports

$(INSTALLED): pyproject.toml $(wildcard bin/*)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "ctld needs Python 3.15 or later: try make PYTHON=python3.15")'
	$(PYTHON) -m venv --clear $(VENV)
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

# An editable install compiles nothing, and where Python may not cache, each command would.
compiled: $(INSTALLED)
	@python -m compileall -q clients protocol ctld

docs: $(INSTALLED)
	python -m tests.clients.manual

clean:
	rm -rf $(VENV) build .mypy_cache .pytest_cache .ruff_cache .import_linter_cache .hypothesis
