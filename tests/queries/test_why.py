"""`scontrol why` in the cases that mislead people, through the real commands."""

import json
import re

import pytest

from tests.harness import ME, wait_until

NODES = "emulated"
CONFIG = """
NodeName=n[1-3] CPUs=4 RealMemory=16000
NodeName=big CPUs=4 RealMemory=64000 Features=ib
PartitionName=main Nodes=ALL Default=YES MaxTime=1-0
PartitionName=own Nodes=n1 PriorityJobFactor=10
PriorityWeightPartition=1000
Licenses=solver:1
PreemptType=preempt/qos
PreemptMode=CANCEL
"""


@pytest.fixture
def cluster(shared_cluster):
    return shared_cluster


def running(cluster, arguments):
    job = cluster.submit(arguments)
    cluster.wait_for_state(job, "RUNNING")
    return job


def why(cluster, job):
    return cluster.run(f"scontrol why {job}")


def candidates(cluster, job):
    return json.loads(cluster.run(f"scontrol --json why {job}"))["jobs"][0]["candidates"]


def test_a_busy_node_is_told_from_a_drained_one(cluster):
    first = running(cluster, "-w n1 --exclusive -t 30")
    job = cluster.submit("-w n1")
    said = why(cluster, job)
    assert "n1 is busy" in said
    assert f"job {first} of {ME} runs until" in said
    assert "--nodelist rules out 3 nodes" in said
    assert f"planned for {cluster.job(first)['EndTime']}" in said
    assert "drain" not in said
    cluster.run("scontrol update NodeName=n1 State=DRAIN Reason=fan")
    said = why(cluster, job)
    cluster.run("scontrol update NodeName=n1 State=RESUME")
    assert "n1 is drained: closed to new jobs until resumed (fan)" in said
    assert "will not help" in said
    assert "busy" not in said
    assert "planned" not in said
    assert "time limit" not in said


def test_a_job_too_long_for_a_gap_learns_whom_it_would_delay_and_what_fits(cluster):
    running(cluster, "-N3 --exclusive -t 30")
    wide = cluster.submit("-N4 --exclusive -t 60")
    job = cluster.submit("-t 120")
    said = why(cluster, job)
    assert f"could delay job {wide} " in said
    advice = re.search(r"`(scontrol update .* TimeLimit=00:2\d:00)`", said)[1]
    cluster.run(advice)
    cluster.wait_for_state(job, "RUNNING")
    assert "ahead of its turn (backfill)" in cluster.run(f"scontrol history {job}")


def test_the_estimate_moves_the_moment_a_job_is_overtaken(cluster):
    running(cluster, "-N4 --exclusive -t 30")
    job = cluster.submit("-N4 --exclusive -t 10 --nice=50")
    (before,) = candidates(cluster, job)
    rival = cluster.submit("-N4 --exclusive -t 60")
    (after,) = candidates(cluster, job)
    assert (before["rank"], after["rank"]) == (1, 2)
    assert after["planned_start"] - before["planned_start"] == 3600
    assert re.search(rf"job {rival} .* is ahead of it", why(cluster, job))


def test_a_chain_leads_to_the_failure_at_its_root(cluster):
    chain = [cluster.submit("-H -J fetch")]
    for _ in range(3):
        chain.append(cluster.submit(f"-d afterok:{chain[-1]}"))
    assert f"begins with job {chain[0]} (fetch), which is held" in why(cluster, chain[-1])
    assert f"`scontrol release {chain[0]}`" in why(cluster, chain[1])
    cluster.run(f"scancel {chain[0]}")
    said = why(cluster, chain[-1])
    assert f"job {chain[0]} (fetch) was cancelled" in said
    assert " -> ".join(map(str, reversed(chain))) in said
    assert f"scontrol update JobId={chain[1]} Dependency=" in said


def test_a_job_that_failed_a_dependency_and_then_succeeded_is_known(cluster):
    first = cluster.submit("-H", env={"CTLD_EMULATE_SECONDS": "0"})
    second = cluster.submit(f"-d afterok:{first}", env={"CTLD_EMULATE_SECONDS": "0"})
    cluster.run(f"scancel {first}")
    cluster.run(f"scontrol requeue {first}")
    cluster.run(f"scontrol release {first}")
    cluster.wait_for_state(first, "COMPLETED")
    said = why(cluster, second)
    assert "judged by an earlier attempt" in said
    cluster.run(re.search(f"`(scontrol update .*afterok:{first})`", said)[1])
    cluster.wait_for_state(second, "COMPLETED")


def test_each_candidate_has_its_own_priority_and_obstacle(cluster):
    cluster.run("sacctmgr -i add qos capped Priority=10 MaxTRESPerUser=cpu=4")
    cluster.run("sacctmgr -i add account lab QOS=normal,capped")
    cluster.run(f"sacctmgr -i add user {ME} account=lab")
    holder = running(cluster, "-A lab -q capped -w n1 -c4 -t 30")
    job = cluster.submit("-A lab -q capped,normal -p main,own -w n1 -c2")
    found = {(each["partition"], each["qos"]): each for each in candidates(cluster, job)}
    assert {key: each["priority"] for key, each in found.items()} == {
        (partition, qos): priority
        for partition, priority in (("main", 100), ("own", 1000))
        for qos in ("capped", "normal")
    }
    lines = dict(map(tuple, found["own", "capped"]["lines"]))
    assert "4 CPUs (MaxTRESPerUser); in use: 4 CPUs; this job adds 2 CPUs" in lines["Why"]
    assert f"job {holder}" in lines["In its way"]
    assert found["own", "normal"]["reason"] == "Resources"


def test_requirements_count_the_nodes_that_they_rule_out(cluster):
    running(cluster, "-w big --exclusive")
    said = why(cluster, cluster.submit("-C ib --mem=20G"))
    assert "--constraint rules out 3 nodes" in said
    assert "its need for memory rules out 3 nodes" in said


def test_a_reservation_ahead_is_named_with_the_limit_that_would_fit(cluster):
    times = "StartTime=now+1hour Duration=60"
    cluster.run(f"scontrol create reservation Name=pm {times} Nodes=ALL Users=daemon Flags=MAINT")
    said = why(cluster, cluster.submit("-t 120"))
    cluster.run("scontrol delete ReservationName=pm")
    assert "with its time limit (02:00:00) it could run into reservation pm" in said
    assert said.count("reservation pm") == 1
    assert "TimeLimit=00:5" in said


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("-H", "scontrol release"),
        ("-b now+1hour", "StartTime=now"),
        ("-t 2-0", "at most 1-00:00:00 (MaxTime)"),
        ("-a 1-9%1", "may run 1 task at once"),
        ("-L solver", "running under the same limit: job"),
        ("-J taken -d singleton", "since it has the same name"),
    ],
)
def test_other_obstacles(cluster, arguments, words):
    running(cluster, "-L solver -J taken")
    job = cluster.submit(arguments)
    if "%" in arguments:
        cluster.wait_for_state(f"{job}_1", "RUNNING")
    assert words in why(cluster, job)


def test_a_throttled_array_says_which_of_its_tasks_go_first(cluster):
    array = cluster.submit("-a 1-6%1")
    cluster.wait_for_state(f"{array}_1", "RUNNING")
    cluster.run(f"scontrol update JobId={array}_5 Comment=x")
    said = why(cluster, f"{array}_2")
    assert "by themselves go before these" in said
    assert "in line" not in said
    cluster.run(f"scancel {array}_1")
    cluster.wait_for_state(f"{array}_5", "RUNNING")


def advice(cluster, job):
    """Each change that is proposed, with what is promised for it."""
    return {
        change: promise
        for promise, change in re.findall(
            r" it ([^:]*): `scontrol update \S+ (.*)`", why(cluster, job)
        )
    }


@pytest.mark.parametrize(
    ("present", "arguments", "change"),
    [
        ("-N4 -c2", "-N4 --exclusive", "OverSubscribe=OK"),
        ("-N4 -c2", "-c4", "CPUsPerTask=2"),
        ("-N4 -c3", "-n8", "NumTasks=4"),
        ("-N2 --exclusive", "-N4", "NumNodes=2"),
        ("-w big --mem=60000", "-w big --mem=20G", "MinMemoryNode=4000M"),
        ("-w big --exclusive", "-C ib", "Features="),
        ("-w big --exclusive", "-x n[1-3]", "ExcNodeList="),
        ("-w n1 --exclusive", "-w n1", "ReqNodeList="),
        ("-w n1 --exclusive", "-p own", "Partition=own,main"),
        ("-w n1", "-t 2-0", "TimeLimit=1-00:00:00"),
    ],
)
def test_a_job_that_takes_the_advice_starts(cluster, present, arguments, change):
    running(cluster, present)
    job = cluster.submit(arguments)
    assert advice(cluster, job)[change] == "would start now"
    cluster.run(f"scontrol update JobId={job} {change}")
    cluster.wait_for_state(job, "RUNNING")


@pytest.mark.parametrize("arguments", ["", "-N4 --exclusive", "-C ib"])
def test_nothing_is_advised_where_nothing_helps(cluster, arguments):
    running(cluster, "-N4 -c4 -t 30")
    assert "To start sooner" not in why(cluster, cluster.submit(arguments))


def test_advice_under_limits_names_a_time_limit_and_a_qos_that_the_user_has(cluster):
    cluster.run("sacctmgr -i add qos brief MaxTRESMinsPerJob=cpu=15")
    cluster.run("sacctmgr -i add qos ample")
    cluster.run("sacctmgr -i add account solo QOS=brief")
    cluster.run("sacctmgr -i add account duo QOS=brief,ample,normal")
    cluster.run(f"sacctmgr -i add user {ME} account=solo,duo")
    job = cluster.submit("-A solo -q brief -p own -c2")
    assert "(MaxTRESMinsPerJob); this job has no time limit" in why(cluster, job)
    assert list(advice(cluster, job)) == ["TimeLimit=00:07:00"]
    job = cluster.submit("-A duo -q brief -t 60")
    assert list(advice(cluster, job)) == ["QOS=brief,normal", "TimeLimit=00:15:00"]


def test_a_wait_for_a_licence_has_an_estimate(cluster):
    holder = running(cluster, "-L solver -t 10")
    said = why(cluster, cluster.submit("-L solver"))
    assert f"room for it by {cluster.job(holder)['EndTime']}" in said


def test_a_reservation_says_when_it_begins_in_the_time_zone_of_the_reader(cluster):
    times = "StartTime=2099-01-01T12:00 Duration=60"
    create = f"scontrol create reservation Name=later {times} Nodes=n1 Users={ME}"
    cluster.run(create, env={"TZ": "UTC"})
    job = cluster.submit("--reservation=later -t 60 -b 2098-01-01T12:00", env={"TZ": "UTC"})
    told = cluster.run(f"scontrol history {job}", env={"TZ": "JST-9"})
    cluster.run(f"scontrol update JobId={job} StartTime=now")
    said = cluster.run(f"scontrol why {job}", env={"TZ": "JST-9"})
    refusal = cluster.refused("sbatch --reservation=later -t 120 --wrap true")
    cluster.clear_queue()
    cluster.run("scontrol delete ReservationName=later")
    assert "not to start before 2098-01-01T21:00:00" in told
    assert "not before 2099-01-01T21:00:00" in said
    assert "02:00:00, and reservation later lasts only 01:00:00" in refusal


def test_both_sides_of_a_preemption_name_the_other(new_cluster):
    cluster = new_cluster().start(CONFIG + "KillWait=1", "local")
    cluster.run("sacctmgr -i add qos meek GraceTime=600")
    cluster.run("sacctmgr -i add qos bold Preempt=meek")
    cluster.run("sacctmgr -i add account rivals QOS=meek,bold")
    cluster.run(f"sacctmgr -i add user {ME} account=rivals")
    victim = cluster.submit("-A rivals -q meek -N4 --exclusive", "trap '' TERM; echo; sleep 600")
    wait_until(lambda: cluster.output(victim))
    job = cluster.submit("-A rivals -q bold")
    wait_until(lambda: f"preempted by job {job}" in why(cluster, victim))
    said = why(cluster, job)
    assert f"by preempting job {victim}" in said
    assert "The grace time lasts until" in said


def test_a_wait_for_the_memory_of_a_suspended_job(cluster):
    holder = running(cluster, "-w big --mem=60G -t 30")
    cluster.run(f"scontrol suspend {holder}")
    assert "it waits for a suspended job" in why(cluster, cluster.submit("--mem=20G"))


def test_a_long_list_of_nodes_is_not_cut_within_a_name(new_cluster):
    cluster = new_cluster().start("NodeName=c[1001-1200]\nPartitionName=main Nodes=ALL", NODES)
    odd = ",".join(map(str, range(1001, 1200, 2)))
    cluster.run(f"scontrol update NodeName=c[{odd}] State=DRAIN Reason=fan")
    lists = re.findall(r"c\[[^ )]*", why(cluster, cluster.submit("-p main -N200")))
    assert lists and all(re.fullmatch(r"c\[(\d{4},)+\.\.\.\]", each) for each in lists)


def test_a_place_in_line_counts_each_job_ahead_once(cluster):
    running(cluster, "-N4 --exclusive")
    last = cluster.submit("-p main,own --nice=10")
    first, second = cluster.submit("-p main,own"), cluster.submit("-p main")
    places = {
        job: {each["partition"]: each["rank"] for each in candidates(cluster, job)}
        for job in (first, second, last)
    }
    assert places == {
        first: {"main": 1, "own": 1},
        second: {"main": 2},
        last: {"main": 3, "own": 2},
    }
