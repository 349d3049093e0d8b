"""Steps and allocations while parts of ctld die and come back."""

import hashlib
import random
import threading

import psutil
import pytest

from ctld.agent import files
from tests.harness import DEFAULT_CONFIG, wait_until


@pytest.fixture
def cluster(shared_cluster):
    return shared_cluster


def agent_of(cluster):
    pid_file = cluster.state_dir / files.LOCAL_SPOOL / files.AGENT_PID_FILE
    return psutil.Process(int(pid_file.read_text()))


def test_no_byte_is_lost_or_repeated_across_restarts(cluster):
    data = random.Random(2).randbytes(12_000_000)
    script = "[ $SLURM_PROCID = 0 ] && exec cat; sha256sum >&2"
    srun = cluster.spawn(["srun", "-Q", "-u", "-N2", "sh", "-c", script], text=False)
    feeder = threading.Thread(target=lambda: (srun.stdin.write(data), srun.stdin.close()))
    feeder.start()
    echoed = srun.stdout.read(2_000_000)
    for actor in ("node-manager", "job-store"):
        cluster.run(f"scontrol kill-actor {actor}")
        echoed += srun.stdout.read(2_000_000)
    cluster.kill()
    cluster.restart()
    echoed += srun.stdout.read()
    feeder.join()
    assert echoed == data
    assert srun.stderr.read().split()[0].decode() == hashlib.sha256(data).hexdigest()
    assert srun.wait() == 0


def test_a_script_goes_on_from_a_step_that_ended_while_the_controller_was_down(cluster):
    task = "echo up; until [ -e go ]; do sleep 0.02; done; echo late; touch gone; exit 3"
    job_id = cluster.submit("", f"srun sh -c '{task}'; echo status $?; srun echo next")
    wait_until(lambda: cluster.output(job_id), "up\n")
    cluster.kill()
    (cluster.work / "go").touch()
    wait_until((cluster.work / "gone").exists)
    cluster.restart()
    cluster.wait_for_state(job_id, "COMPLETED")
    lines = [line for line in cluster.output(job_id).splitlines() if "srun:" not in line]
    assert lines == ["up", "late", "status 3", "next"]


def test_tasks_outlive_their_agent(cluster):
    script = "echo before; cat; echo after; until [ -e end ]; do sleep 0.02; done; exit 4"
    srun = cluster.spawn(["srun", "-Q", "sh", "-c", script])
    assert srun.stdout.readline() == "before\n"
    agent_of(cluster).kill()
    assert srun.stdout.readline() == "after\n"
    (cluster.work / "end").touch()
    assert srun.wait() == 4
    assert "its agent restarted" in srun.stderr.read()


def test_a_node_that_goes_down_ends_the_step_and_srun_says_why(cluster):
    srun = cluster.spawn("srun -w n[3-4] sh -c 'echo; sleep 600'")
    srun.stdout.readline()
    cluster.run("scontrol update NodeName=n4 State=DOWN Reason=smoke")
    errors = srun.communicate()[1]
    assert "NODE_FAIL: node n4 went down (smoke)" in errors
    assert srun.returncode != 0


def test_only_what_lost_its_client_during_an_outage_is_given_up(cluster):
    cluster.reconfigure(DEFAULT_CONFIG + "SlurmdTimeout=3\n")
    batch_id = cluster.submit()
    cluster.wait_for_state(batch_id, "RUNNING")
    show = "sh -c 'echo $SLURM_JOB_ID; cat'"
    commands = ("salloc -Q", "salloc -Q", f"srun --jobid={batch_id}")
    living, dying, step = clients = [cluster.spawn(f"{each} {show}") for each in commands]
    living_id, dying_id, _ = (int(each.stdout.readline()) for each in clients)
    cluster.kill()
    dying.kill()
    step.kill()
    cluster.restart()
    cluster.wait_for_state(dying_id, "CANCELLED")
    assert cluster.run(f"srun -Q --jobid={batch_id} echo free") == "free\n"
    assert cluster.job(living_id)["JobState"] == "RUNNING"
    living.communicate()
    cluster.wait_for_state(living_id, "COMPLETED")
