#!/bin/sh
# Installs the workflow tools into build/tools, and as root Debian's Open MPI. Safe to repeat.
set -eu
cd "$(dirname "$0")/../.."

if ! cmp -s tests/tools/requirements.txt build/tools/requirements.txt; then
  python3 -m venv build/tools
  build/tools/bin/pip install --quiet --disable-pip-version-check -r tests/tools/requirements.txt
  cp tests/tools/requirements.txt build/tools/
fi

if ! command -v mpirun >/dev/null && [ "$(id -u)" = 0 ]; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends openmpi-bin
fi
