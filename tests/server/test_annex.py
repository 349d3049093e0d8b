"""The scheduling actors in the controller's second process."""

import json
import os
import signal

import pytest

from ctld.actors.job_store.actor import LONG_QUEUE_ROWS
from ctld.actors.post import ACTORS, SCHEDULING
from tests.harness import DEFAULT_CONFIG, has_ended, wait_until

# A job in all of these is as many rows of the queue, so a few jobs make it long.
CLOSED = [f"p{number}" for number in range(100)]
CONFIG = DEFAULT_CONFIG + "".join(f"PartitionName={p} Nodes=n1 State=DOWN\n" for p in CLOSED)
NODES = "emulated"


def lengthen(cluster):
    many = cluster.work / "many"
    many.write_text(f"-p {','.join(CLOSED)} --wrap true\n" * (LONG_QUEUE_ROWS // len(CLOSED)))
    cluster.run(f"sbatch --many {many}")


def schedules(cluster):
    job = cluster.submit(env={"CTLD_EMULATE_SECONDS": "0"})
    return "COMPLETED" in cluster.run(f"scontrol wait {job}")


def statistics(cluster):
    return json.loads(cluster.run("sdiag --json"))["statistics"]


def working_annex(cluster):
    annex = wait_until(lambda: cluster.annex)
    assert schedules(cluster)
    return annex


@pytest.fixture(scope="module")
def site(module_cluster):
    assert schedules(module_cluster) and not module_cluster.annex
    lengthen(module_cluster)
    working_annex(module_cluster)
    return module_cluster


def test_it_schedules_forecasts_and_is_counted(site):
    before = statistics(site)
    long_job = site.submit("-N3 --exclusive -t 60")
    site.wait_for_state(long_job, "RUNNING")
    wide = site.submit("-N4 --exclusive -t 60")
    short = site.submit("-t 5")
    site.wait_for_state(short, "RUNNING")
    assert f"{long_job}" in site.run(f"scontrol why {wide}")
    after = statistics(site)
    for name in "schedule", "bf", "priority":
        assert after[f"{name}_cycle_total"] > before[f"{name}_cycle_total"]
    site.run(f"scancel {wide} {long_job} {short}")


@pytest.mark.parametrize("name", ACTORS)
def test_an_actor_can_be_killed(site, name):
    def restarts():
        return statistics(site)["actor_restarts"].get(name, 0)

    annex, before = working_annex(site), restarts()
    site.run(f"scontrol kill-actor {name}")
    wait_until(lambda: restarts() > before)
    assert working_annex(site) == annex


def test_it_is_replaced_if_it_is_killed_and_a_waiting_question_is_answered(site):
    annex, before = working_annex(site), statistics(site)["actor_restarts"]
    annex.suspend()
    why = site.spawn("scontrol why 2")
    job = site.submit()
    annex.kill()
    assert why.wait() == 0
    site.wait_for_state(job, "RUNNING")
    site.run(f"scancel {job}")
    assert working_annex(site) != annex
    after = statistics(site)["actor_restarts"]
    assert all(after[name] > before.get(name, 0) for name in SCHEDULING)


def test_it_sleeps_when_nothing_happens(site):
    annex = working_annex(site)

    def is_left_alone():
        before = annex.num_ctx_switches()
        for _ in range(5):
            site.run("sinfo")
        return annex.num_ctx_switches() == before

    wait_until(is_left_alone)


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_it_ends_with_the_controller_and_comes_back_with_it(site, end):
    annex = working_annex(site)
    getattr(site, end)()
    wait_until(lambda: has_ended(annex))
    site.restart()
    working_annex(site)


def test_an_upgrade_in_place_replaces_it(site):
    annex, starts = working_annex(site), site.diagnostics.count("] ready")
    os.kill(site.pid, signal.SIGUSR2)
    wait_until(lambda: site.diagnostics.count("] ready") > starts)
    wait_until(lambda: has_ended(annex))
    assert working_annex(site) != annex


def start_with_patched_annex(cluster, patch):
    code = f"import sys\nif 'ctld.server.annex' in sys.orig_argv[-1]:\n    exec({patch!r})\n"
    (cluster.folder / "sitecustomize.py").write_text(code)
    cluster.env["PYTHONPATH"] = str(cluster.folder)
    lengthen(cluster.start(CONFIG, NODES))
    return cluster


def test_the_actors_stay_behind_if_another_version_has_been_installed(new_cluster):
    patch = "import protocol.version; protocol.version.VERSION = '99'"
    cluster = start_with_patched_annex(new_cluster(), patch)
    wait_until(lambda: "stay in the controller's first process" in cluster.diagnostics)
    assert schedules(cluster) and not cluster.annex


BRITTLE_PLACEMENT = """
from ctld.policy import admission
place = admission.place
def brittle(layout, need, *rest):
    assert need.shape.cpus_per_task != 3
    return place(layout, need, *rest)
admission.place = brittle
"""


def test_a_job_that_keeps_crashing_an_actor_there_is_held(new_cluster):
    cluster = start_with_patched_annex(new_cluster(), BRITTLE_PLACEMENT)
    annex = working_annex(cluster)
    cluster.wait_for_reason(cluster.submit("-c3"), "JobHeldAdmin")
    assert working_annex(cluster) == annex
    cluster.stop()
    assert "an actor has crashed" in cluster.diagnostics
    (cluster.state_dir / "ctld.log").unlink()  # The harness would take these crashes for a fault.
