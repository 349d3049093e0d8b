"""sacctmgr, sprio and sshare, as they print."""

import json

import pytest

from tests.harness import ME, wait_until

NODES = "emulated"
CONFIG = """
ClusterName=wren
NodeName=n[1-2] CPUs=1000 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES State=DOWN
PartitionName=own Nodes=n1 PriorityJobFactor=10 State=DOWN
PartitionName=open Nodes=n2
PriorityWeightPartition=1000
PriorityWeightQOS=200
PriorityWeightTRES=CPU=40
"""


@pytest.fixture(scope="module")
def site(module_cluster):
    script = f"""
        add qos high Priority=10 MaxTRESPerUser=node=2,cpu=800 MaxWall=1-0 Flags=DenyOnLimit
        add account busy Fairshare=30 MaxJobs=5 Description="Hard at work"
        add account idle Fairshare=10 Parent=busy
        add user {ME} Account=busy QOS=normal,high
        add user ada Account=idle
        add coordinator Account=busy Names=ada
    """
    module_cluster.run("sacctmgr -i", input=script)
    return module_cluster


def test_sacctmgr_shows_what_is_inherited(site):
    assert site.run("sacctmgr show assoc tree account=idle format=acc%-9,user,share%5,maxjobs") == (
        "Account         User Share MaxJobs \n"
        "--------- ---------- ----- ------- \n"
        "  idle                  10       5 \n"
        "   idle          ada     1       5 \n"
    )
    assert site.lines("sacctmgr -nP list qos high format=name,maxtrespu,maxwall,flags") == [
        "high|cpu=800,node=2|1-00:00:00|DenyOnLimit"
    ]
    assert site.lines("sacctmgr -nP show account idle withcoord") == ["idle|idle|busy|ada"]
    assert site.lines("sacctmgr -n -s list user ada format=account%256") == ["idle"]
    assert json.loads(site.run("sacctmgr --json show user ada"))["users"][0]["def_acct"] == "idle"
    assert "did you mean Priority" in site.refused("sacctmgr show qos format=priorty")
    assert "ClusterName is wren" in site.refused("sacctmgr show assoc cluster=tern")


def test_sacctmgr_asks_before_it_commits(site):
    assert "Discarded" in site.refused("sacctmgr add qos asked")
    assert site.lines("sacctmgr -n show qos asked") == []
    assert "Adding QOS" in site.run("sacctmgr add qos asked", input="y\n")
    assert site.lines("sacctmgr -n show qos asked format=name") == ["asked"]


def test_sacctmgr_warns_of_a_user_or_resource_that_does_not_exist(site):
    done = site.attempt("sacctmgr -iQ add user no-such-user Account=root GrpTRES=gres/gpus=4")
    site.run("sacctmgr -i delete user no-such-user")
    assert (done.returncode, done.stdout) == (0, "")
    assert "has no gres/gpus" in done.stderr
    assert "no uid for user 'no-such-user'" in done.stderr


def test_sprio_has_a_row_for_each_candidate_with_the_number_that_squeue_has(site):
    job_id = site.submit("-A busy -p main,own -q normal,high -n500 --nice=5")
    header, *rows = (line.split() for line in site.lines(f"sprio -j {job_id} -S -Y"))
    assert " ".join(header) == "JOBID PARTITION QOSNAME PRIORITY SITE PARTITION QOS TRES REASON"
    assert [" ".join(row[1:]) for row in rows] == [
        "own high 1215 0 1000 200 cpu=20 PartitionDown",
        "own normal 1015 0 1000 0 cpu=20 PartitionDown",
        "main high 305 0 100 200 cpu=10 PartitionDown",
        "main normal 105 0 100 0 cpu=10 PartitionDown",
    ]
    in_squeue = site.lines(f"squeue -P -h -j {job_id} -o '%P %q %Q'")
    assert sorted(in_squeue) == sorted(site.lines("sprio -h -o '%r %n %Y'"))
    assert site.lines("sprio -h -p main -o '%p %t'") == ["0.1000000 cpu=0.25"] * 2
    assert site.run("sprio -h -w").split() == ["Weights", "1", "1000", "200", "cpu=40"]
    assert json.loads(site.run("sprio --json"))["jobs"][0]["factors"]["partition"] == 1000


def test_sshare_follows_usage_until_it_is_reset(site):
    def usage():
        return int(site.lines("sshare -nP -A busy -o rawusage")[0])

    job_id = site.submit("-A busy -p open -n1000")
    wait_until(usage)
    site.run(f"scancel {job_id}")
    site.wait_for_state(job_id, "CANCELLED")
    assert site.lines("sshare -anP -A busy -o account,user,rawshares,effectv,levelfs") == [
        "busy||30|1.000000|0.967742",
        f"busy|{ME}|1|1.000000|0.090909",
        "idle||10|0.000000|inf",
        "idle|ada|1|0.000000|inf",
    ]
    shares = json.loads(site.run("sshare -U -A busy --json"))["shares"]["shares"]
    assert [each["name"] for each in shares] == [ME]
    site.run("sacctmgr -i modify account busy set RawUsage=0")
    assert usage() == 0
