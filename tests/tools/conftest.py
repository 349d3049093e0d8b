"""Each test drives one tool, from its own environment, against a cluster of its own."""

import os
import shutil
from pathlib import Path

import pytest

from tests.harness import BIN

TOOLS = Path(__file__).parents[2] / "build/tools/bin"
PROGRAMS = Path(__file__).parent / "programs"
PATIENCE_S = 170


@pytest.fixture
def tool_env(cluster):
    """The tools' Python comes before ctld's, and ctld's commands before any of Slurm's."""
    assert (TOOLS / "python").exists(), "run tests/tools/prepare.sh first"
    shutil.copytree(PROGRAMS, cluster.work, dirs_exist_ok=True)
    return {"PATH": f"{TOOLS}:{BIN}:{os.defpath}", "HOME": str(cluster.work)}


@pytest.fixture
def tool(cluster, tool_env):
    """Runs a command among the tools, and gives its stderr if it ends with `status`."""

    def run(command, status=0):
        done = cluster.attempt(f"env {command}", env=tool_env, timeout=PATIENCE_S)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr

    return run
