"""Accounts, fair share, priorities and reasons, on real Slurm and on ctld. It needs root.

SLURM_PEER is as for test_against_slurm.py. Slurm recalculates once a minute, so this is slow.
"""

import contextlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.harness import Cluster, wait_until

pytestmark = pytest.mark.timeout(900)

CONFIG = """
NodeName=n[1-4] CPUs=8 RealMemory=16000
PartitionName=main Nodes=n[1-4] Default=YES MaxTime=1-0 MaxNodes=3
PartitionName=own Nodes=n[1-2] PriorityJobFactor=10 TRESBillingWeights=CPU=2
PartitionName=shut Nodes=n1 State=DOWN
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=10
Licenses=solver:1
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
AccountingStorageEnforce=limits,qos
PriorityType=priority/multifactor
PriorityCalcPeriod=1
PriorityWeightAssoc=300
PriorityWeightFairShare=10000
PriorityWeightJobSize=400
PriorityWeightPartition=1000
PriorityWeightQOS=2000
PriorityWeightTRES=CPU=500,Mem=250
"""
ACCOUNTS = """
add qos high Priority=100 MaxTRESPerUser=node=3,cpu=30 MaxWall=10 GraceTime=30 Preempt=normal
add qos double Priority=25 UsageFactor=2 Flags=DenyOnLimit GrpTRES=mem=1T
add account physics Fairshare=60 Description=science Organization=uni MaxJobs=30
add account chemistry Fairshare=40 GrpTRES=cpu=100,mem=400G Priority=10
add account theory Parent=physics Fairshare=3 MaxWall=12:00:00
add user daemon Account=physics Priority=40
add user bin Account=theory
add user sys Account=theory Fairshare=4
add user games Account=chemistry
add user nobody Account=chemistry Partition=main
modify account physics set qos+=high,double
modify user sys set DefaultQOS=double
add coordinator Account=physics Names=daemon
"""
LISTINGS = [
    "show account",
    "show account withassoc",
    "show account withcoord",
    "show user",
    "show user withassoc",
    "show association",
    "show association tree",
    "show qos",
]
WORK = [("daemon", "-n8"), ("bin", "-n1"), ("sys", "-n6"), ("games", "-n2 -p own")]
WAITING = [
    ("daemon", "-p main,own -N2 -n8 --mem=1G"),
    ("bin", "-q high -n3 --nice=7"),
    ("sys", "-p own -n1 --mem=8G"),
    ("games", "-N3 -n24"),
    ("nobody", "-n1"),
]
_BY_TRES = [("cpu=1", "-n2"), ("mem=1G", "--mem=2G"), ("node=1", "-N2")]
_OF_BOTH = [
    *((f"{name}={cap}", ask) for name in ("GrpTRES", "MaxTRESPerJob") for cap, ask in _BY_TRES),
    *((f"{name}=0", "") for name in ("GrpJobs", "MaxJobs", "GrpWall")),
    *((f"{name}=cpu=5", "-t 10") for name in ("GrpTRESRunMins", "MaxTRESMinsPerJob")),
    ("GrpTRESMins=cpu=0", "-t 10"),
    ("MaxTRESPerNode=cpu=1", "-N1 -n2"),
    ("MaxWall=5", "-t 10"),
]
_OF_QOS = [
    *((f"MaxTRESPer{who}={cap}", ask) for who in ("User", "Account") for cap, ask in _BY_TRES),
    *((f"MinTRESPerJob={least}", "") for least in ("cpu=2", "mem=1G", "node=2")),
    ("MaxJobsPerAccount=0", ""),
]
STOPPED = [
    *(("qos", *case) for case in _OF_BOTH + _OF_QOS),
    *(("account", *case) for case in _OF_BOTH),
    *(("", "", ask) for ask in ("-t 2-0", "-N4", "-p shut", "-L solver", "--reservation=later")),
]
# What Slurm shows until its schedulers have looked at a job.
_UNSETTLED = ("None", "PartitionConfig")
DIFFERENT = {("account", "GrpWall=0", ""): ("refused", "AssocGrpWallLimit")}


class Slurm(Cluster):
    def start(self):
        self.config.write_text(CONFIG)
        self._peer("up", self.config, "--accounting")
        self.env = {"SLURM_CONF": str(self.folder / "peer/slurm.conf")}
        return self

    def close(self):
        pids = [int(path.read_text()) for path in self.folder.glob("peer/*.pid")]
        self._peer("down")
        psutil.wait_procs([psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)], 30)
        super().close()

    def _peer(self, verb, *more):
        command = ["bash", os.environ["SLURM_PEER"], verb, self.folder / "peer", *more]
        subprocess.run(command, check=True)

    def _commands(self, user):
        return Path("/usr/bin")


def observe(cluster):
    for line in ACCOUNTS.strip().splitlines():
        cluster.run(f"sacctmgr -i {line}")
    seen = {each: cluster.run(f"sacctmgr {each}") for each in LISTINGS}
    seen["shares"] = _shares_after_work(cluster)
    seen["priorities"] = _priorities(cluster)
    seen["reasons"] = _reasons(cluster)
    return seen


def _shares_after_work(cluster):
    def shares():
        fields = "account,user,rawshares,normshares,fairshare,rawusage,effectvusage"
        return [line.split("|") for line in cluster.lines(f"sshare -anP -o {fields}")]

    for user, ask in WORK:
        cluster.submit(f"-t 5 {ask}", "sleep 20", user=user)
    wait_until(lambda: cluster.run("squeue -h"), "")
    # Until Slurm has recalculated, the share of the usage disagrees with the usage.
    wait_until(lambda: _is_current(shares()), patience_s=150)
    return shares()


def _is_current(rows):
    root, physics = rows[0], next(row for row in rows if row[:2] == ["physics", ""])
    return int(root[5]) > 400 and abs(float(physics[6]) - int(physics[5]) / int(root[5])) < 0.003


def _priorities(cluster):
    _set_partitions(cluster, "DOWN")
    for user, ask in WAITING:
        cluster.submit(f"-t 5 {ask}", user=user)
    rows = cluster.lines("sprio -h -o '%u %r %Y %B %F %J %P %Q %N'")
    cluster.clear_queue()
    _set_partitions(cluster, "UP")
    return {tuple(row.split()[:2]): list(map(int, row.split()[2:])) for row in rows}


def _set_partitions(cluster, state):
    for name in "main", "own":
        cluster.run(f"scontrol update PartitionName={name} State={state}")


def _reasons(cluster):
    later = "Reservation=later Nodes=n4 Users=root StartTime=now+9days Duration=60"
    cluster.run(f"scontrol create reservation {later}")
    cluster.wait_for_state(cluster.submit("-L solver"), "RUNNING")
    return {case: _reason(cluster, f"case{n}", *case) for n, case in enumerate(STOPPED)}


def _reason(cluster, name, kind, limit, ask):
    if kind:
        cluster.run(f"sacctmgr -i add {kind} {name} {limit}")
        grant = {"qos": "modify user root set qos+=", "account": "add user root account="}[kind]
        cluster.run(f"sacctmgr -i {grant}{name}")
        ask += f" --{kind}={name}"
    done = cluster.attempt(f"sbatch --parsable {ask} --wrap 'sleep 600'")
    if done.returncode:
        return "refused"
    job_id = int(done.stdout)

    def settled():
        state, reason = cluster.run(f"squeue -h -j {job_id} -o '%T %r'").split()[:2]
        return state if state != "PENDING" else reason not in _UNSETTLED and reason

    reason = wait_until(settled)
    cluster.run(f"scancel {job_id}")
    return reason


def _on(cluster, *arguments):
    with contextlib.closing(cluster):
        return observe(cluster.start(*arguments))


@pytest.fixture(scope="module")
def both():
    assert os.environ.get("SLURM_PEER"), "set SLURM_PEER to the program that starts Slurm"
    with ThreadPoolExecutor() as pool:
        slurm = pool.submit(_on, Slurm())
        ctld = pool.submit(_on, Cluster(), f"ClusterName=peer\n{CONFIG}")
        return slurm.result(), ctld.result()


@pytest.mark.parametrize("listing", LISTINGS)
def test_sacctmgr_prints_the_same_lines(both, listing):
    slurm, ctld = (sorted(seen[listing].splitlines()) for seen in both)
    assert ctld == slurm


def test_shares_and_ranks_are_equal_and_usage_is_close(both):
    slurm, ctld = (seen["shares"] for seen in both)
    assert [row[:5] for row in ctld] == [row[:5] for row in slurm]
    for ours, theirs in zip(ctld, slurm, strict=True):
        assert int(ours[5]) == pytest.approx(
            int(theirs[5]), rel=0.12
        )  # Slurm counts whole seconds.
        assert float(ours[6]) == pytest.approx(float(theirs[6]), abs=0.03)


def test_priorities_differ_only_by_rounding(both):
    slurm, ctld = (seen["priorities"] for seen in both)
    assert len(slurm) == len(WAITING) + 1
    assert ctld == {candidate: pytest.approx(terms, abs=1) for candidate, terms in slurm.items()}


@pytest.mark.parametrize("case", STOPPED, ids=" ".join)
def test_the_reason_is_the_same(both, case):
    slurm, ctld = (seen["reasons"][case] for seen in both)
    assert (slurm, ctld) == DIFFERENT.get(case, (slurm, slurm))
