#!/bin/sh
# Installs the workflow tools into build/tools, and as root Debian's Open MPI. Safe to repeat.
set -eu
cd "$(dirname "$0")/../.."

if ! cmp -s tests/tools/requirements.txt build/tools/requirements.txt; then
  # Parsl needs dill, which fails on Python 3.15 as of 0.4.1. ctld's commands keep their own Python.
  python3.14 -m venv --clear build/tools
  build/tools/bin/pip install --quiet --disable-pip-version-check -r tests/tools/requirements.txt
  cp tests/tools/requirements.txt build/tools/
fi

if ! command -v mpirun >/dev/null && [ "$(id -u)" = 0 ]; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends openmpi-bin
fi
