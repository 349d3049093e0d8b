#!/bin/sh
# Installs what the tests in this folder need, unless it is there.
set -eu

if [ "$(id -u)" != 0 ]; then
    echo "make test-cluster needs root, for network namespaces and cgroups" >&2
    exit 1
fi

if ! ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || ! command -v ip >/dev/null; then
    export DEBIAN_FRONTEND=noninteractive
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends postgresql iproute2
fi
