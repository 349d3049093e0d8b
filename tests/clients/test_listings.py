"""squeue, sinfo, scontrol show and sdiag, over one unchanging cluster."""

import json
import subprocess

import pytest

from clients.sinfo_fields import FIELDS
from clients.squeue_fields import JOB_FIELDS, STEP_FIELDS
from tests.harness import ME

NODES = "emulated"
CONFIG = """
ClusterName=lab
Licenses=solver:4
NodeName=n[1-3] CPUs=4 RealMemory=16000 Features=ib
NodeName=g[9-10] CPUs=8 RealMemory=32768 Gres=gpu:a100:2
PartitionName=main Nodes=n[1-3] Default=YES MaxTime=1-0
PartitionName=gpu Nodes=g[9-10] MaxTime=30
PartitionName=spare Nodes=n3 Hidden=YES
"""
EVIL = "a\n  99 fake\x1b[2J"


@pytest.fixture(scope="module")
def busy(module_cluster):
    cluster = module_cluster
    cluster.run("scontrol update NodeName=n3 State=DRAIN Reason='bad disk'")
    cluster.wait_for_state(cluster.submit("-J train -N2 -n8 -t10 --mem=1G -L solver"), "RUNNING")
    cluster.submit("-J after -d afterok:1")
    cluster.submit("-J sweep -H -a 1-4%2")
    cluster.wait_for_state(cluster.submit("-J fit -p gpu --gres=gpu:1"), "RUNNING")
    cluster.submit("-J both -p main,gpu -N2 --exclusive -t5")
    cluster.run(["sbatch", "-H", "-J", EVIL, "--comment", EVIL, "--wrap=true"])
    cluster.run(f"scancel {cluster.submit('-H -J gone')}")
    return cluster


def test_squeue_has_slurms_layout(busy):
    assert busy.run("squeue -j 2,3").splitlines() == [
        "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)",
        f"                 2      main    after {ME:>8.8} PD       0:00      1 (Dependency)",
        f"         3_[1-4%2]      main    sweep {ME:>8.8} PD       0:00      1 (JobHeldUser)",
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-o %i", "4 2 3_[1-4%2] 6 1 5"),
        ("-o %i -S -i -t R", "4 1"),
        ("-o %i -t all -n gone,fit", "4 7"),
        ("-o %i -w n[1-2]", "1"),
        ("-o %i -L solver", "1"),
        ("-o %i -r -j 3_[2-3]", "3_2 3_3"),
        ("-o %i -j 7", ""),
        ("-o %i -j 98,99", ""),
        ("-o %P -P -j 5 -S P", "gpu main"),
        ("-o %l,%m,%C,%D,%N -j 1", "10:00,1G,8,2,n[1-2]"),
        ("-O tres-per-node:,Name:.5| -j 4", "gres:gpu:1 fit|"),
        ("-o %i --start -j 5", "5"),
        ("-s -j 1 -o %i", "1.batch"),
        ("-s -j 1 -S , -o x", "x"),
        ("-o %i -r -n sweep", "3_1 3_2 3_3 3_4"),
        ("-o %i -r -t R", "4 1"),
    ],
)
def test_squeue_filters_sorts_and_formats(busy, arguments, expected):
    assert busy.run(f"squeue -h {arguments}").split() == expected.split()


def test_every_field_can_be_shown_and_sorted_by(busy):
    for command, fields, rows in (
        ("squeue -t all", JOB_FIELDS, 7),
        ("squeue -s", STEP_FIELDS, 2),
        ("sinfo -N -a", FIELDS, 6),
    ):
        names = ",".join(fields)
        assert len(busy.lines(f"{command} -h -O {names} -S {names}")) == rows


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("squeue -j 99", "slurm_load_jobs error: Invalid job id specified"),
        ("squeue -O Nmae", "did you mean 'name'?"),
        ("squeue -w n99", "Invalid node name n99"),
        ("squeue -w n[", "unbalanced"),
        ("sinfo -n n[", "unbalanced"),
        ("scontrol show node n[", "unbalanced"),
        ("scontrol show job x", "Invalid job id specified"),
        ("scontrol hodl 1", "did you mean 'hold'?"),
        ("scontrol shutdown", "ctld stop"),
        ("scontrol update Nodes=n1", "No valid entity"),
        ("scontrol delete partition gpu spare", "Name one partition"),
        ("scontrol delete reservation a b", "Name one reservation"),
        ("scancel -u '' -t PD", "empty value"),
        ("scancel -t PD ''", "Invalid job id"),
        ("scancel", "No job identification provided"),
    ],
)
def test_mistakes(busy, command, message):
    assert message in busy.refused(command)


def test_a_job_name_cannot_forge_a_row_or_drive_the_terminal(busy):
    for command in ("squeue -h -j 6 -o %j%k", "scontrol -o show job 6"):
        (line,) = busy.run(command).splitlines()
        assert "a\\n  99 fake\\x1b[2J" in line


def test_sinfo(busy):
    assert busy.run("sinfo --hide").splitlines() == [
        "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST",
        "main*        up 1-00:00:00      1  drain n3",
        "main*        up 1-00:00:00      2  alloc n[1-2]",
        "gpu          up      30:00      1    mix g9",
        "gpu          up      30:00      1   idle g10",
    ]
    assert busy.lines("sinfo -h -o '%c %m %F %C'") == ["4+ 16000+ 3/1/1/5 9/15/4/28"]
    assert busy.lines("sinfo -h -R -o '%E %N'") == ["bad disk n3"]
    assert busy.lines("sinfo -h -N -p gpu -O GresUsed") == ["gpu:a100:1", "gpu:a100:0"]
    assert busy.lines("sinfo -h -t down -p gpu -o '%P %D %t'") == ["gpu 0 n/a"]


def test_scontrol_show(busy):
    assert busy.job(1)["TRES"] == "cpu=8,mem=2G,node=2,billing=8,license/solver=1"
    assert busy.job(2)["Dependency"] == "afterok:1(unfulfilled)"
    assert busy.job(7)["JobState"] == "CANCELLED"
    assert "StartTime=2" in busy.run("scontrol -d show job 5")
    assert "State=IDLE+DRAIN" in busy.run("scontrol show nodes n3")
    assert "MaxTime=00:30:00" in busy.run("scontrol sh part=gpu")
    assert "Total=4 Used=1 Free=3" in busy.run("scontrol show lic")
    assert "MinJobAge               = 300 sec" in busy.lines("scontrol show config")
    assert busy.run("scontrol write batch_script 1 -").endswith("sleep 600\n")
    assert busy.run("scontrol", input="ping\nshow hostlist a1,a2\n").endswith("UP\na[1-2]\n")


def test_json_has_slurms_keys(busy):
    def load(command, key):
        return json.loads(busy.run(f"{command} --json"))[key]

    (job,) = load("squeue -j 1", "jobs")
    assert (job["job_state"], job["time_limit"], job["memory_per_node"]) == ("RUNNING", 10, 1024)
    assert load("scontrol show job 6", "jobs")[0]["name"] == EVIL
    assert [(n["name"], n["state"]) for n in load("sinfo -p gpu", "nodes")] == [
        ("g9", "mixed"),
        ("g10", "idle"),
    ]
    assert load("scontrol show partition gpu", "partitions")[0]["max_time_limit"] == 30
    assert load("sdiag", "statistics")["jobs_running"] == 2
    assert "Jobs pending:   7" in busy.lines("sdiag")


def test_a_closed_pipe_ends_a_command_quietly(busy):
    process = busy.spawn("squeue -i 1", stdin=subprocess.DEVNULL)
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (141, "")


def test_sinfo_merges_nodes_unless_it_shows_the_memory_in_which_they_differ(new_cluster):
    cluster = new_cluster().start(nodes="emulated")
    for node, memory in (("n1", 100), ("n2", 200)):
        cluster.wait_for_state(cluster.submit(f"-w {node} --mem={memory}"), "RUNNING")
    assert cluster.lines("sinfo -h -t mix -o '%N %C'") == ["n[1-2] 2/6/0/8"]
    assert cluster.run("sinfo -h -t mix -O nodelist,allocmem").split() == ["n1", "100", "n2", "200"]
