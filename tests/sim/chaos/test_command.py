"""`ctld chaos` itself, and the quick set of seeds."""

import json
import os
import subprocess

import pytest
from typer.testing import CliRunner

from ctld.cli.main import build_app
from ctld.policy.limits import Room
from tests.harness import BIN


def ctld(*words, cwd, **env):
    return subprocess.run(
        [BIN / "ctld", *words], cwd=cwd, env=os.environ | env, capture_output=True, text=True
    )


def chaos(seeds, cwd, *options, **env):
    done = ctld("chaos", "--seeds", seeds, "--json", *options, cwd=cwd, **env)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_the_quick_set_passes_through_every_kind_of_fault(tmp_path):
    summary = chaos("1-60", tmp_path)
    assert (summary["seeds"], summary["violations"]) == (60, 0)
    assert summary["faults"] == sum(summary["faults_by_kind"].values())
    kinds = " ".join(summary["faults_by_kind"])
    wanted = "job-store node-manager priority main-scheduler backfill before during after"
    wanted += " drop delay repeat split take agent lose fill clock"
    assert [word for word in wanted.split() if word not in kinds] == []
    events = {"Started by Backfill", "Ended as PREEMPTED", "Ended as NODE_FAIL", "StepEnded"}
    assert events | {"TaskSplit", "Suspended", "ReservationSet"} <= summary["events_by_kind"].keys()
    assert list(tmp_path.iterdir()) == []


def test_a_seed_gives_the_same_run_in_any_process(tmp_path):
    one = chaos("61-66", tmp_path, "--processes=1", PYTHONHASHSEED="1")
    other = chaos("61-66", tmp_path, "--processes=3", PYTHONHASHSEED="2", TZ="Asia/Tokyo")
    assert one == other


def test_a_failure_names_its_seed_and_leaves_a_log_that_replays(tmp_path, monkeypatch):
    monkeypatch.setattr(Room, "block", lambda *args: None)
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(build_app(), ["chaos", "--seeds", "1-8"])
    assert result.exit_code == 1
    folder = min(tmp_path.glob("chaos-failures/seed-*"))
    seed = folder.name.removeprefix("seed-")
    assert f"Seed {seed} broke the rule that limits hold: job " in result.output
    assert f"ctld replay --state-dir chaos-failures/seed-{seed}\n" in result.output
    replayed = ctld("replay", "--state-dir", folder, "--", "squeue", cwd=tmp_path)
    assert " R " in replayed.stdout, replayed.stderr


@pytest.mark.parametrize("seeds", ["", "9-1", "1-", "-5", "1,2", "x", "9" * 30])
def test_seeds_must_be_a_rising_range(seeds):
    result = CliRunner().invoke(build_app(), ["chaos", f"--seeds={seeds}"])
    assert (result.exit_code, "a rising range" in result.output) == (1, True)
