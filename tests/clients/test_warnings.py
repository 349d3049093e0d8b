"""What is accepted, but will not do what was meant."""

import json

import pytest

NODES = "emulated"
CONFIG = """
NodeName=n[1-2] CPUs=8
PartitionName=main Nodes=ALL Default=YES MaxTime=60
PartitionName=long Nodes=ALL
PartitionName=secret Nodes=ALL Hidden=YES
"""


def warnings(cluster, command, **options):
    done = cluster.attempt(command, **options)
    assert done.returncode == 0 and "arning" not in done.stdout, done
    return done.stderr.splitlines()


def test_an_unknown_partition_is_answered_with_those_that_there_are(module_cluster):
    assert module_cluster.refused("sbatch -p bad --wrap true").splitlines() == [
        "sbatch: error: invalid partition specified: bad",
        "sbatch: error: the partitions are: main, long",
        "sbatch: error: Batch job submission failed: Invalid partition name specified",
    ]


def test_mail_with_no_program_to_send_it_is_warned_of_once(cluster):
    lines = "--mail-type=END --wrap true\n" * 300
    (warning,) = warnings(cluster, "sbatch -H --many -", input=lines)
    assert "no MailProg" in warning
    assert not warnings(cluster, "sbatch -H --mail-type=NONE --wrap true")
    cluster.reconfigure(CONFIG + "MailProg=/bin/true\n")
    assert not warnings(cluster, "sbatch -H --mail-type=END --wrap true")


def test_a_job_that_breaks_a_limit_by_itself_is_warned_of(cluster):
    cluster.run("sacctmgr -i modify qos normal set MaxTRESPerUser=cpu=4 GrpTRESMins=cpu=100")
    (warning,) = warnings(cluster, "sbatch -n5 -t1 --wrap true")
    assert "job 1 will not start: QOS normal allows" in warning and "MaxTRESPerUser" in warning
    cluster.wait_for_reason(1, "QOSMaxCpuPerUserLimit")
    assert "(MaxTime)" in warnings(cluster, "sbatch --test-only -t 61 --wrap true")[0]
    for could_start in "-n4", "-n4", "-t 61 -p main,long", "-t 61 --time-min=5":
        assert not warnings(cluster, f"sbatch {could_start} --wrap true")
    cluster.run("sacctmgr -i modify qos normal set MaxTRESPerUser=cpu=5")
    assert not warnings(cluster, "sbatch -n5 -t1 --wrap true")


@pytest.mark.parametrize(
    ("body", "is_warned_of"),
    [
        ("#SBATCH -J a\nset -e\n#SBATCH -t 5\n#SBATCH -n 2\ncat <<E\nE", True),
        ("#SBATCH -J a\n\n#SBATCH -t 5\ntrue\n##SBATCH -n 2", False),
        ("cat >next.sh <<E\n#SBATCH -t 5\nE", False),
        ("echo '#!/bin/sh\n#SBATCH -t 5' | sbatch", False),
    ],
)
def test_a_directive_that_comes_too_late(module_cluster, body, is_warned_of):
    warning = "Warning: #SBATCH lines after the first command are ignored (standard input, line 4)"
    found = warnings(module_cluster, "sbatch -H", input=f"#!/bin/sh\n{body}\n")
    assert found == [warning] * is_warned_of


def test_sacctmgr_warns_of_a_priority_that_has_no_weight(cluster):
    (warning,) = warnings(cluster, "sacctmgr -i add qos high Priority=100")
    assert "PriorityWeightQOS is 0" in warning
    assoc, share = warnings(cluster, "sacctmgr -i add account lab Priority=5 Fairshare=9")
    assert "PriorityWeightAssoc is 0" in assoc and "PriorityWeightFairshare is 0" in share
    for entity in "qos high", "account lab":
        assert not warnings(cluster, f"sacctmgr -i modify {entity} set MaxWall=10")
    cluster.reconfigure(CONFIG + "PriorityWeightQOS=10\n")
    assert not warnings(cluster, "sacctmgr -i modify qos high set Priority=200")


def test_check_config_warns_of_a_priority_that_has_no_weight(module_cluster):
    def check(lines):
        (module_cluster.work / "new.conf").write_text(CONFIG + lines)
        return "".join(warnings(module_cluster, "ctld check-config new.conf"))

    favoured = "PartitionName=own Nodes=ALL PriorityJobFactor=9\n"
    assert "PriorityWeightPartition is 0" in check(favoured)
    weighted = favoured + "PriorityWeightPartition=10\n"
    assert not check(weighted)
    assert "priority/basic" in check(weighted + "PriorityType=priority/basic\n")
    assert "PriorityWeightAge is 0" in check("PriorityMaxAge=1-0\n")
    report = json.loads(module_cluster.run("ctld check-config new.conf --json"))
    assert "PriorityWeightAge is 0" in report["warnings"][0]
