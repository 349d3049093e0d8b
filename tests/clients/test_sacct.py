"""sacct, seff and ctld waste, on one history of real jobs."""

import json
import re
import sys
import time

import pytest

from tests.harness import ME, needs_root

CONFIG = """
NodeName=n[1-2] CPUs=4 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES MaxTime=1-0
PartitionName=other Nodes=n2
PriorityType=priority/multifactor
PriorityWeightMemPerCPU=1000
DefMemPerCPU=100
KillWait=1
"""
HOG = f"{sys.executable} -c 'x = b\"x\" * (64 << 20)'"


@pytest.fixture(scope="module")
def past(module_cluster):
    cluster = module_cluster
    cluster.submit("-J ok -N2 -n3 -t 5 --mem=1500 --comment=hi", wrap="srun true")  # 1
    cluster.submit("-J bad -p other", wrap="exit 3")  # 2
    cluster.submit("-J killed", wrap="kill -9 $$")  # 3
    cluster.submit("-J hog --mem=2000", wrap=HOG)  # 4
    cluster.submit("-J held -H")  # 5
    cluster.submit("-J array -H -a 1-6%2")  # 6
    cluster.submit("-J twice")  # 7
    cluster.submit("-J running")  # 8
    cluster.attempt("scontrol wait 1 2 3 4")
    for job_id in 7, 8:
        cluster.wait_for_state(job_id, "RUNNING")
    cluster.run("scancel 6_[2-3]")  # 9
    cluster.run("scontrol requeuehold 7")
    cluster.wait_for_state(7, "PENDING")
    return cluster


def rows(cluster, options, **more):
    return cluster.lines(f"sacct -n -P {options}", **more)


def ids(cluster, options):
    return " ".join(rows(cluster, f"-X -o JobID {options}"))


def test_a_bare_time_of_day_is_todays(past):
    assert ids(past, "-S 00:00 -E 23:59:59") == ids(past, "") != ""


def test_the_default_table_is_slurms(past):
    account = "root" if ME == "root" else ""  # Only root has one from the start.
    assert past.run("sacct -j 2").splitlines() == [
        "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode ",
        "------------ ---------- ---------- ---------- ---------- ---------- -------- ",
        f"2                   bad      other {account:>10}          1     FAILED      3:0 ",
        f"2.batch           batch            {account:>10}          1     FAILED      3:0 ",
    ]
    assert len(past.lines("sacct -j 9999")) == 2


def test_jobs_and_steps_show_how_they_ended(past):
    assert rows(past, "-j 1 -j 3,8 -o JobID,JobName,NCPUS,NTasks,NodeList,State,ExitCode")[:5] == [
        "1|ok|3||n[1-2]|COMPLETED|0:0",
        "1.batch|batch|2|1|n1|COMPLETED|0:0",
        "1.0|true|3|3|n[1-2]|COMPLETED|0:0",
        f"3|killed|1||{past.job(3)['NodeList']}|FAILED|0:9",
        f"3.batch|batch|1|1|{past.job(3)['NodeList']}|CANCELLED|0:9",
    ]
    assert rows(past, "-j 8 -o JobID,State,End") == ["8|RUNNING|Unknown", "8.batch|RUNNING|Unknown"]
    assert rows(past, "-j 1.0,1.7 -o JobID") == ["1.0"]


def test_what_a_job_asked_for(past):
    fields = "-X -o ReqMem,ReqTRES,Timelimit,TimelimitRaw,Comment,User,Flags"
    assert rows(past, f"-j 1,5 {fields}") == [
        f"3000M|billing=3,cpu=3,mem=3000M,node=2|00:05:00|5|hi|{ME}|SchedMain",
        f"100M|billing=1,cpu=1,mem=100M,node=1|Partition_Limit|Partition_Limit||{ME}|",
    ]
    assert rows(past, "-j 1 -X -o ReqMem --units=G") == ["2.93G"]
    assert rows(past, "-j 5 -o Reason,Start,NodeList") == ["JobHeldUser|Unknown|None assigned"]


def test_an_array_has_a_row_for_each_part(past):
    assert sorted(rows(past, "-j 6 -o JobID,State,Start")) == [
        "6_[1,4-6%2]|PENDING|Unknown",
        f"6_[2-3%2]|CANCELLED by {past.run('id -u').strip()}|None",
    ]
    assert ids(past, "-j 6_3") == "6_3"
    assert sorted(ids(past, "-j 6_[1,2],6_5").split()) == ["6_2", "6_[1,5%2]"]


def test_only_duplicates_shows_earlier_attempts(past):
    assert rows(past, "-X -j 7 -o State") == ["PENDING"]
    assert rows(past, "-X -j 7 -o State,Restarts -D") == ["REQUEUED|0", "PENDING|1"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--name ok,held", "1 5"),
        (f"-u {ME} --clusters all -r other", "2"),
        ("-M elsewhere", ""),
        ("-A nobody", ""),
        ("-i 2-4", "1"),
        ("-I 3 -k 5 -N n2", "1"),
        ("-s r", "8"),
        ("-s F -S now-1hour -E now", "2 3"),
        ("-s CD -j 1,2", "1"),
        ("-S now-2days -E now-1day", ""),
        ("-S now+1hour --name ok,running", "8"),
    ],
)
def test_filters(past, options, expected):
    assert ids(past, options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o Stat3", "Invalid field requested: \"Stat3\"; did you mean 'State'?"),
        ("-j x", "Bad job/step specified: x"),
        ("-s zz", "unrecognized job state value 'zz'"),
        ("-u no-such-user", "Invalid user id: no-such-user"),
        ("-S now -E now-1day", "requested is after end time"),
        ("-N n[", "Invalid node list"),
        ("-1", "invalid option -- '1'"),
    ],
)
def test_bad_options_are_named(past, options, message):
    assert message in past.refused(f"sacct {options}")


def test_every_field_prints_for_every_kind_of_row(past):
    header, *lines = past.lines("sacct -D -P -o ALL,Planned,Restarts")
    assert {line.count("|") for line in lines} == {header.count("|")} == {110}
    assert rows(past, "-j 1 -X -o alloc,el,time")[0].startswith("3|00:00:0")
    year = rows(past, "-j 1 -X", env={"SACCT_FORMAT": "submit", "SLURM_TIME_FORMAT": "%Y"})
    assert year == [time.strftime("%Y")]


def test_a_delimiter_may_be_a_tab(past):
    assert rows(past, "-X -j 2 -o JobID,State --delimiter='\t'") == ["2\tFAILED"]


def test_json(past):
    ok, killed = json.loads(past.run("sacct --json -j 1,3"))["jobs"]
    assert (ok["state"]["current"], ok["nodes"], ok["time"]["limit"]) == ("COMPLETED", "n[1-2]", 5)
    assert [step["step"]["id"] for step in ok["steps"]] == ["batch", 0]
    assert killed["exit_code"]["signal"] == {"signal_id": 9}


def test_the_script_and_environment_are_kept(past):
    assert "\nexit 3\n" in past.run("sacct -B -j 2")
    assert "\nCTLD_SOCKET=" in past.run("sacct --env-vars -j 2")


@needs_root
def test_others_see_no_script_and_by_default_only_their_own_jobs(past):
    assert rows(past, "-X", user="nobody") == []
    assert rows(past, "-a -X --name bad -o JobID", user="nobody") == ["2"]
    for option in "-B", "--env-vars":
        assert "permission denied" in past.refused(f"sacct {option} -j 2", user="nobody")


def test_seff_sets_use_beside_request(past):
    (rss,) = rows(past, "-j 4.batch -o MaxRSS")
    used_mb = int(rss.removesuffix("K")) / 1024
    assert 64 < used_mb < 200
    report = past.run("seff 4")
    assert "State: COMPLETED (exit code 0)\nCores: 1\n" in report
    assert f"Memory Utilized: {used_mb:.2f} MB" in report
    assert f"Memory Efficiency: {used_mb / 20:.2f}% of 1.95 GB" in report
    assert "not available for jobs in the PENDING state" in past.run("seff 5")
    assert "Job not found" in past.refused("seff 9999")
    assert "give one job id" in past.refused("seff ''")


def test_waste_ranks_unused_memory_with_the_priority_it_bought(past):
    (user,) = json.loads(past.run("ctld waste --json"))["users"]
    assert user["user"] == ME and user["unused_share"] > 0.5
    # The hog alone asked for half of a node's memory per CPU, which is worth 500.
    assert user["mean_priority_bought"] * user["jobs"] > 450
    assert re.search(rf"{ME} +{user['jobs']} ", past.run("ctld waste"))


def test_a_job_is_there_at_once_and_after_a_crash(past):
    job_id = past.submit("-H -J 'two\tlines\x1b[2J'")
    assert rows(past, f"-j {job_id} -o JobName,State") == [r"two\tlines\x1b[2J|PENDING"]
    before = rows(past, "-j 1,2,3,4 -o ALL")
    past.kill()
    past.restart()
    assert rows(past, "-j 1,2,3,4 -o ALL") == before
    past.run(f"scancel {job_id}")
