# Every target does its own set-up. It needs only make and Python 3.11 or later.

PYTHON ?= python3
VENV ?= .venv
INSTALLED := $(VENV)/.installed
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: run test check test-clients test-cluster test-slurm bench clean

run: $(INSTALLED)
	@docs/examples/tour.sh

test: check
	pytest -n 3 --dist loadfile

check: $(INSTALLED)
	ruff check .
	ruff format --check .
	mypy
	lint-imports

$(INSTALLED): pyproject.toml $(wildcard bin/*)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ctld needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

clean:
	rm -rf $(VENV) .mypy_cache .pytest_cache .ruff_cache .import_linter_cache .hypothesis
