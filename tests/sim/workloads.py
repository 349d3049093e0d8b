"""Generated workloads, and the logs that a controller would keep of them."""

import json
import math
import random
from pathlib import Path

import attrs
from typer.testing import CliRunner

from ctld.cli.main import build_app
from ctld.commands.registry import Caller
from ctld.commands.submit import JobRequest
from ctld.config.load import parse
from ctld.log.interface import Commit
from ctld.log.memory import MemoryDisk
from ctld.log.writer import write_snapshot
from ctld.model import job_events as ev
from ctld.model.config import Configured
from ctld.model.events import encode_entries
from ctld.model.jobs import NO_TASK, Condition, Dependency, JobState, Outcome, Shape, Terms
from ctld.model.nodes import NodesChanged, NodeStatus
from ctld.model.reservations import Reservation, ReservationSet
from ctld.sim.simulation import Simulation
from ctld.sim.workload import Arrival, Attempt, Circumstance, Intervention, Workload

RESPONSIVE = Path(__file__).parents[2] / "docs/examples/responsive.conf"
EASY = "PriorityType=priority/basic\nSchedulerParameters=bf_reserve_depth=1\n"
START = 1_700_000_000.0
USERS = "ada ben chen dara emil fay gus hana ivo june kai lena".split()  # noqa: SIM905
MIXED_CLUSTER = """
NodeName=n[1-3] CPUs=4 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES PreemptMode=REQUEUE
PartitionName=urgent Nodes=n[1-2] PriorityTier=2
"""
POLICIES = (
    EASY,
    "PriorityWeightFairshare=1000\nPriorityWeightAge=100\nPriorityMaxAge=60\n",
    "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE\n",
    "PriorityWeightJobSize=1000\n",
)


def ctld(*words):
    """Runs in this process, to save its start-up."""
    return CliRunner().invoke(build_app(), list(map(str, words)), catch_exceptions=False)


def ctld_json(*words):
    result = ctld(*words, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def busy_jobs(seed, count, cpus=64, load=0.85):
    """(submit, run, cpus, limit, user). Each user has habits, and asks for far too much time."""
    rng = random.Random(seed)
    habits = [(rng.uniform(5, 9.5), rng.uniform(0, math.log2(cpus) - 2)) for _ in USERS]
    jobs = []
    for _ in range(count):
        length, width = habits[user := rng.randrange(len(habits))]
        run_s = max(1, min(86400, int(rng.lognormvariate(length, 0.8))))
        limit_s = min(86400, 1800 * math.ceil(run_s * rng.uniform(1, 6) / 1800))
        jobs.append((run_s, min(cpus, 2 ** max(0, round(rng.gauss(width, 1)))), limit_s, user))
    gap_s, at = sum(run_s * width for run_s, width, _, _ in jobs) / (cpus * load * count), 0
    return [(at := at + int(rng.expovariate(1 / gap_s)), *job) for job in jobs]


def swf(jobs, cpus=64):
    rows = (
        f"{n} {at} -1 {run_s} {width} -1 -1 {width} {limit_s} -1 1 {user} -1 -1 -1 -1 -1 -1\n"
        for n, (at, run_s, width, limit_s, user) in enumerate(jobs, 1)
    )
    return f"; Version: 2.2\n; MaxProcs: {cpus}\n" + "".join(rows)


def opening(text):
    config = parse(text).config
    nodes = ",".join(group.names for group in config.nodes)
    events = Configured(config, config), NodesChanged(nodes, NodeStatus(True))
    return [Circumstance(START, event) for event in events]


def arrival(label, at, run_s, cpus=1, user=0, limit_s=3600, name="job", after=None, **request):
    terms = Terms(limit_s=limit_s, partitions=request.pop("partitions", ()))
    caller = Caller(2000 + user, 2000 + user, USERS[user])
    job = JobRequest(name, 0, shape=Shape(tasks=cpus), terms=terms, **request)
    attempts = {task: [Attempt(run_s * (task + 2))] for task in range(NO_TASK, 6)}
    dependency = Dependency((Condition("afterok", after),)) if after else None
    return Arrival(START + at, str(label), caller, job, attempts, dependency)


def workload(config, actions):
    actions = sorted([*opening(config), *actions], key=lambda action: action.at)
    return Workload(actions, actions[-1].at + 1, looks_back=True)


def eventful(seed, count=40):
    """Arrays, dependencies, holds, cancellations, requeues, outages and a reservation."""
    rng = random.Random(seed)
    actions, at = [], 0.0
    for label in range(1, count + 1):
        at += rng.choice((0, rng.uniform(1, 200)))
        actions += _eventful_job(rng, label, at)
        if rng.random() < 0.06:
            node, begins = rng.choice(("n1", "n2", "n3")), START + at + rng.uniform(1, 50)
            broken = rng.choice((NodeStatus(True, down=True), NodeStatus(down=True), NodeStatus()))
            actions.append(Circumstance(begins, NodesChanged(node, broken)))
            actions.append(Circumstance(begins + 300, NodesChanged(node, NodeStatus(True))))
    reserved = Reservation("course", "n3", START + at / 2, START + at / 2 + 500, users=("root",))
    actions.append(Circumstance(START + 1, ReservationSet(reserved)))
    return workload(MIXED_CLUSTER + POLICIES[seed % len(POLICIES)], actions)


def _eventful_job(rng, label, at):
    extras = rng.choice(
        [{}] * 4
        + [{"array": "0-3%2"}, {"array": "0-5"}, {"after": rng.randrange(label)}]
        + [{"begin_at": START + at + 99}, {"partitions": ("urgent",)}]
    )
    run_s, limit_s = rng.uniform(5, 400), rng.choice((300, 900, 3600))
    job = arrival(label, at, run_s, rng.choice((1, 2, 4, 7)), rng.randrange(3), limit_s, **extras)
    if rng.random() < 0.15:
        ending = rng.choice((JobState.FAILED, JobState.REQUEUED, JobState.NODE_FAIL))
        job.attempts[NO_TASK].insert(0, Attempt(run_s / 2, ending))
    wishes = rng.choice(
        [()] * 6
        + [(ev.Ended(0, Outcome(JobState.CANCELLED)),), (ev.Held(0, "user"), ev.Released(0))]
        + [(ev.Suspended(0), ev.Resumed(0)), (ev.Deferred(0, START + at + 700),)]
    )
    tasks = ((1, 3, 1),) if "array" in extras and rng.random() < 0.5 else None
    times = sorted(START + at + rng.uniform(1, 500) for _ in wishes)
    return [
        job,
        *(Intervention(t, str(label), tasks, e) for t, e in zip(times, wishes, strict=True)),
    ]


@attrs.define
class Recorder:
    """Simulates a workload, and logs it as the job store would."""

    log: object
    results: list = attrs.field(factory=list)

    def play(self, played, is_commit_due=lambda: True, is_snapshot_due=lambda state: False):
        """Yields the simulation after each commit."""
        simulation = Simulation(played, self.results.append)
        for _ in simulation.instants():
            if self.results and is_commit_due():
                self.commit()
                if is_snapshot_due(simulation.state):
                    write_snapshot(self.log, simulation.state)
                yield simulation
        if self.results:
            self.commit()

    def commit(self):
        entries = [result.entry for result in self.results]
        blobs = {digest: blob for each in self.results for digest, blob in each.blobs.items()}
        departed = [record for each in self.results for record in each.departed]
        first, last = entries[0], entries[-1]
        self.log.append(
            Commit(first.seq, last.last_seq, last.time, encode_entries(entries), blobs, departed)
        )
        self.results.clear()


def save_history(played, state_dir):
    disk = MemoryDisk()
    for _ in Recorder(disk.open_log()).play(played):
        pass
    disk.save(state_dir)
    return state_dir
