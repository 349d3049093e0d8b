"""Kills of a real controller, its actors and its agent, while real commands submit real jobs.

CTLD_KILL_ROUNDS sets the number of `kill -9` rounds: `make test-chaos` runs 100.
"""

import itertools
import os
import random

import psutil
import pytest
import trio

from ctld.actors.post import ACTORS
from ctld.agent import files
from tests.harness import wait_until

ROUNDS = int(os.environ.get("CTLD_KILL_ROUNDS", "4"))
CONFIG = """
NodeName=n[1-4] CPUs=4 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES
PartitionName=stopped Nodes=ALL
KillWait=1
"""
# One short write to a file opened for appending, so that lines of different jobs never mix.
SCRIPT = """#!/bin/sh
echo "$SLURM_JOB_ID $SLURM_JOB_NAME" >> runs
sleep "$1"
exit "$2"
"""


class Load:
    """Several users' worth of sbatch, each of which must ride out whatever happens."""

    def __init__(self, cluster):
        self._cluster, self._rng, self._numbers = cluster, random.Random(1), itertools.count()
        self.acknowledged = []  # Id, name and exit code.
        self.is_over = False
        self._progress = trio.Event()
        (cluster.work / "job.sh").write_text(SCRIPT)

    async def submit_until_over(self, jobs_at_once):
        while not self.is_over:
            jobs = [
                (f"job{next(self._numbers)}", self._rng.choice((0, 0, 3, 42)))
                for _ in range(jobs_at_once)
            ]
            lines = [
                f"-J {name} -o /dev/null job.sh {self._rng.choice((0, 0, 0.05, 0.3))} {code}"
                for name, code in jobs
            ]
            words = ["--many", "-"] if jobs_at_once > 1 else lines[0].split()
            done = await trio.run_process(
                ["sbatch", "--parsable", *words],
                stdin="\n".join(lines).encode(),
                capture_stdout=True,
                cwd=self._cluster.work,
                env=self._cluster.env,
            )
            ids = map(int, done.stdout.split())
            self.acknowledged += [(i, *job) for i, job in zip(ids, jobs, strict=True)]
            self._progress.set()

    async def busy_moment(self):
        """Any moment soon after the controller has been seen to take jobs."""
        for _ in range(3):
            self._progress = trio.Event()
            await self._progress.wait()
        await trio.sleep(self._rng.uniform(0, 0.05))


def agent_of(cluster):
    """Its arguments show that the pid is this cluster's."""
    spool = cluster.state_dir / files.LOCAL_SPOOL

    def find():
        try:
            agent = psutil.Process(int((spool / files.AGENT_PID_FILE).read_text().split()[0]))
            return str(spool) in agent.cmdline() and agent
        except IndexError, psutil.Error:
            return None

    return wait_until(find)


def kill_controller(cluster):
    cluster.kill()
    cluster.restart()


def kill_agent(cluster):
    agent = agent_of(cluster)
    agent.kill()
    wait_until(lambda: agent_of(cluster).pid != agent.pid)


def kill_both(cluster):
    agent = agent_of(cluster)
    cluster.kill()
    agent.kill()
    cluster.restart()


async def under_load(cluster, blows):
    """Holds, drains, stopped partitions and a running job must all come through as they were."""
    cluster.run("scontrol update NodeName=n4 State=DRAIN Reason=repairs")
    cluster.run("scontrol update PartitionName=stopped State=DOWN")
    waiting = [cluster.submit(words) for words in ("--hold", "-p stopped", "-w n4")]
    lasting = cluster.submit(wrap="echo $$; exec sleep 6000")
    process = psutil.Process(int(wait_until(lambda: cluster.output(lasting))))
    load = Load(cluster)
    async with trio.open_nursery() as nursery:
        for jobs_at_once in 1, 1, 5:
            nursery.start_soon(load.submit_until_over, jobs_at_once)
        for blow in blows:
            await load.busy_moment()
            await trio.to_thread.run_sync(blow, cluster)
        load.is_over = True

    left = [f"{job_id} PENDING" for job_id in waiting] + [f"{lasting} RUNNING"]
    wait_until(lambda: sorted(cluster.lines("squeue -h -o '%i %T'")), sorted(left), 60 + ROUNDS)
    assert process.is_running()
    assert cluster.lines("sinfo -h -n n4 -p main -o '%T %E'") == ["drained repairs"]
    assert cluster.lines("sinfo -h -p stopped -o %a") == ["down"]
    assert_each_ran_once(cluster, sorted(load.acknowledged))
    cluster.run(f"ctld replay --verify --state-dir {cluster.state_dir}")
    assert "Traceback" not in cluster.diagnostics
    print(f"{len(blows)} kills, {len(load.acknowledged)} jobs")


def assert_each_ran_once(cluster, acknowledged):
    assert len({job_id for job_id, _, _ in acknowledged}) == len(acknowledged)
    runs = (cluster.work / "runs").read_text().splitlines()
    assert sorted(runs) == sorted(f"{job_id} {name}" for job_id, name, _ in acknowledged)
    records = cluster.lines("sacct -X -D -n -P -S 1970-01-02 -o JobID,JobName,State,ExitCode")
    assert [line for line in records if "|job" in line] == [
        f"{job_id}|{name}|{'FAILED' if code else 'COMPLETED'}|{code}:0"
        for job_id, name, code in acknowledged
    ]


@pytest.mark.timeout(180 + 20 * ROUNDS)
async def test_kill_9_under_load_loses_no_job_repeats_no_attempt_and_reuses_no_id(cluster):
    blows = itertools.cycle((kill_controller, kill_agent, kill_controller, kill_both))
    await under_load(cluster, list(itertools.islice(blows, ROUNDS)))


async def test_each_actor_can_be_killed_under_load(cluster):
    def kill(name):
        return lambda cluster: cluster.run(f"scontrol kill-actor {name}")

    await under_load(cluster, [kill(name) for name in ACTORS * 2])


def test_a_job_that_ends_with_no_controller_and_no_agent_keeps_its_exit_code(cluster):
    job_id = cluster.submit(wrap="echo $$; until [ -e go ]; do sleep 0.02; done; exit 7")
    process = psutil.Process(int(wait_until(lambda: cluster.output(job_id))))
    agent = agent_of(cluster)
    cluster.kill()
    agent.kill()
    (cluster.work / "go").touch()
    wait_until(lambda: not process.is_running())
    cluster.restart()
    cluster.wait_for_state(job_id, "FAILED")
    assert cluster.job(job_id)["ExitCode"] == "7:0"


def test_a_client_that_gives_up_says_whether_the_job_may_exist_and_how_to_check(cluster):
    words, impatient = "sbatch -J doubtful --hold --wrap=true", {"CTLD_TIMEOUT": "0.3"}
    controller = psutil.Process(cluster.pid)
    controller.suspend()
    try:
        complaint = cluster.refused(words, env=impatient)
    finally:
        controller.resume()
    assert "The job may exist" in complaint
    check = complaint.rpartition("run: ")[2]
    assert wait_until(lambda: cluster.run(check).count("doubtful")) == 1

    cluster.kill()
    assert "never sent, so it made no job" in cluster.refused(words, env=impatient)
    cluster.restart()
    assert cluster.run(check).count("doubtful") == 1
