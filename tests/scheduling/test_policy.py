"""Limits, licences, reservations and preemption, as an administrator sets them up."""

import itertools

import pytest

from tests.harness import ME, needs_root, wait_until

NODES = "emulated"
CONFIG = """
NodeName=n[1-4] CPUs=2 RealMemory=4000 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES
PartitionName=capped Nodes=ALL QOS=cap
Licenses=solver:2
PreemptType=preempt/qos
PreemptMode=REQUEUE
PriorityWeightQOS=1000
"""

_numbers = itertools.count()


@pytest.fixture(scope="module")
def module_cluster(module_cluster):
    module_cluster.attempt(f"sacctmgr -i add user {ME} account=root")  # Root is there already.
    return module_cluster


@pytest.fixture
def site(shared_cluster):
    return shared_cluster


def give_qos(site, settings):
    name = f"q{next(_numbers)}"
    site.run("sacctmgr -i", input=f"add qos {name} {settings}\nmodify user {ME} set qos+={name}")
    return name


def submit_many(site, *jobs):
    lines = "".join(f"{job} --wrap 'sleep 600'\n" for job in jobs)
    return [int(line) for line in site.lines("sbatch --parsable --many /dev/stdin", input=lines)]


def await_queue(site, *expected):
    """The reason of each job in order of id, or R if it runs."""

    def shown():
        rows = (line.split() for line in site.lines("squeue -h -S i -o '%t %r'"))
        return tuple(reason if state == "PD" else state for state, reason in rows)

    wait_until(shown, expected)


def test_each_limit_holds_up_its_own_jobs_and_nobody_behind_them(site):
    cases = [
        ("GrpJobs=0", "", "QOSGrpJobsLimit"),
        ("GrpTRES=mem=1G", "--mem=2G", "QOSGrpMemLimit"),
        ("GrpTRESRunMins=cpu=10", "-t 20", "QOSGrpCPURunMinutesLimit"),
        ("MaxTRESPerUser=gres/gpu=1", "-N2 --gres=gpu:1", "QOSMaxGRESPerUser"),
        ("MaxTRESPerAccount=cpu=1", "-n2", "MaxCpuPerAccount"),
        ("MaxWall=10", "-t 20", "QOSMaxWallDurationPerJobLimit"),
        ("MinTRESPerJob=cpu=2", "", "QOSMinCpuNotSatisfied"),
    ]
    jobs = [f"-q {give_qos(site, f'Priority=9 {limit}')} {ask}" for limit, ask, _ in cases]
    submit_many(site, *jobs, "-N4 --exclusive")
    await_queue(site, *(reason for _, _, reason in cases), "R")


def test_a_thousand_stuck_jobs_hold_up_nobody(site):
    full = give_qos(site, "Priority=9 GrpJobs=0")
    site.run("scontrol update NodeName=n1 State=DRAIN Reason=fan")
    *_, last = submit_many(site, *[f"-q {full} -N4", "-w n1 -N4"] * 500, "-N3 --exclusive")
    site.wait_for_state(last, "RUNNING")
    site.run("scontrol update NodeName=n1 State=RESUME")


def test_a_changed_limit_takes_effect_at_once_and_spares_running_jobs(site):
    qos = give_qos(site, "MaxJobsPerUser=1")
    submit_many(site, *[f"-q {qos}"] * 3)
    await_queue(site, "R", "QOSMaxJobsPerUserLimit", "QOSMaxJobsPerUserLimit")
    site.run(f"sacctmgr -i modify qos {qos} set MaxJobsPerUser=2")
    await_queue(site, "R", "R", "QOSMaxJobsPerUserLimit")
    site.run(f"sacctmgr -i modify qos {qos} set MaxJobsPerUser=0")
    await_queue(site, "R", "R", "QOSMaxJobsPerUserLimit")


def test_an_accounts_group_limit_binds_whatever_its_users_have(site):
    site.run("sacctmgr -i add account lab GrpTRES=cpu=2")
    site.run(f"sacctmgr -i add user {ME} account=lab GrpTRES=cpu=8")
    submit_many(site, "-A lab -n2", "-A lab", "")
    await_queue(site, "R", "AssocGrpCpuLimit", "R")
    assert "in use by job" in site.refused("sacctmgr -i delete account lab")


def test_submission_is_refused_only_when_no_candidate_is_left(site):
    strict = give_qos(site, "Priority=9 MaxSubmitJobsPerUser=1 MaxWall=10 Flags=DenyOnLimit")
    assert "MaxWall" in site.refused(f"sbatch -q {strict} -t 20 --wrap true")
    site.submit(f"-q {strict}")
    assert "MaxSubmit" in site.refused(f"sbatch -q {strict} --wrap true")
    overflow = site.submit(f"-q {strict},normal")
    site.wait_for_state(overflow, "RUNNING")
    assert site.job(overflow)["QOS"] == "normal"
    assert "gold" in site.refused("sbatch -q gold --wrap true")


def test_a_partitions_qos_limits_only_the_candidates_in_it(site):
    site.run("sacctmgr -i add qos cap GrpJobs=1")
    site.wait_for_state(site.submit("-p capped"), "RUNNING")
    _, both = submit_many(site, "-p capped", "-p capped,main")
    await_queue(site, "R", "QOSGrpJobsLimit", "R")
    assert site.job(both)["Partition"] == "main"


def test_a_licence_passes_to_the_next_job(site):
    first, *_ = submit_many(site, "-L solver:2", "-L solver", "")
    await_queue(site, "R", "Licenses", "R")
    site.run(f"scancel {first}")
    await_queue(site, "R", "R")
    assert "solver" in site.refused("sbatch -L solver:3 --wrap true")


def test_preemption_requeues_or_cancels_as_few_jobs_as_it_must(site):
    scavenger = give_qos(site, "PreemptMode=cancel")
    urgent = give_qos(site, f"Priority=99 Preempt=normal,{scavenger}")
    requeued, cancelled, spared = submit_many(
        site, "-w n1 -n2", f"-w n2 -n2 -q {scavenger}", "-w n[3-4] -n4"
    )
    await_queue(site, "R", "R", "R")
    site.wait_for_state(site.submit(f"-q {urgent} -w n[1-2] -n4"), "RUNNING")
    states = [site.job(each)["JobState"] for each in (requeued, cancelled, spared)]
    assert states == ["PENDING", "PREEMPTED", "RUNNING"]
    assert site.job(requeued)["Restarts"] == "1"


def test_a_reservation_keeps_others_off_and_a_magnetic_one_draws_its_users_in(site):
    site.run(f"scontrol create reservation Name=r Nodes=n[2-4] Start=now Duration=60 Users={ME}")
    submit_many(site, "-n2 -t 5", "-t 5", "--reservation=r -t 5")
    await_queue(site, "R", "Resources", "R")
    site.run("scontrol update ReservationName=r Flags=MAGNETIC")
    await_queue(site, "R", "R", "R")
    assert "Flags=MAGNETIC" in site.run("scontrol show reservation r")
    overlapping = f"Nodes=n4 Start=now+30minutes Duration=60 Users={ME}"
    assert "overlaps" in site.refused(f"scontrol create reservation {overlapping}")
    site.clear_queue()
    site.run("scontrol delete ReservationName=r")


def test_only_jobs_that_end_in_time_start_before_maintenance(site):
    window = "Start=now+1hour Duration=60 Nodes=ALL Flags=MAINT Users=root"
    site.run(f"scontrol create reservation Name=upgrade {window}")
    submit_many(site, "-t 120", "-t 30")
    await_queue(site, "ReqNodeNotAvail", "R")
    site.run("scontrol delete reservation upgrade")
    await_queue(site, "R", "R")


def test_a_reservation_begins_and_ends_by_the_clock(site):
    site.run(f"scontrol create reservation Name=soon Nodes=n1 Start=now+1day Duration=5 Users={ME}")
    job_id = site.submit("--reservation=soon -t 1")
    await_queue(site, "Reservation")
    site.run("scontrol update ReservationName=soon StartTime=now+1")
    await_queue(site, "R")
    # If the second turns over on the way, that end has passed and is refused.
    wait_until(lambda: site.attempt("scontrol update Reservation=soon End=now+1").returncode, 0)
    site.wait_for_state(job_id, "TIMEOUT")
    assert site.run("scontrol show reservation") == "No reservations in the system\n"


def test_a_stopped_partition_starts_nothing(site):
    site.run("scontrol create PartitionName=extra Nodes=n1 State=DOWN")
    site.submit("-p extra")
    await_queue(site, "PartitionDown")
    site.run("scontrol update PartitionName=extra State=UP")
    await_queue(site, "R")


def test_a_higher_tier_preempts_after_the_grace_time(new_cluster):
    cluster = new_cluster().start("""
        NodeName=n1
        PartitionName=low Nodes=n1 Default=YES GraceTime=600
        PartitionName=high Nodes=n1 PriorityTier=2
        PreemptType=preempt/partition_prio
        PreemptMode=CANCEL
    """)
    script = "trap 'echo warned' TERM; echo up; until [ -e saved ]; do sleep 0.02; done"
    victim = cluster.submit(wrap=script)
    wait_until(lambda: "up" in cluster.output(victim))
    urgent = cluster.submit("-p high")
    wait_until(lambda: "warned" in cluster.output(victim))
    assert cluster.job(urgent)["JobState"] == "PENDING"
    (cluster.work / "saved").touch()
    cluster.wait_for_state(urgent, "RUNNING")
    assert cluster.job(victim)["JobState"] == "PREEMPTED"


@needs_root
def test_a_user_over_the_limit_goes_last_even_across_a_crash(new_cluster):
    config = "NodeName=n[1-2]\nPriorityFlags=OVER_LIMIT_LAST\nPriorityWeightAge=1000"
    cluster = new_cluster().start(config, "emulated")
    cluster.run("sacctmgr -i modify qos normal set MaxTRESPerUser=node=2")
    first, _, _ = (cluster.submit("-N2", user=user) for user in ("daemon", "daemon", "nobody"))
    await_queue(cluster, "R", "QOSMaxNodePerUserLimit", "Resources")
    cluster.kill()
    cluster.restart()
    cluster.run(f"scancel {first}")
    await_queue(cluster, "Resources", "R")


def test_srun_passes_a_pinned_job_and_a_resumed_job_closes_its_node(new_cluster):
    cluster = new_cluster().start("NodeName=n[1-2]\nKillWait=1")
    first, pinned = submit_many(cluster, "-w n1", "-w n1")
    await_queue(cluster, "R", "Resources")
    assert cluster.run("srun -Q printenv SLURMD_NODENAME") == "n2\n"
    cluster.run(f"scontrol suspend {first}")
    await_queue(cluster, "S", "R")
    cluster.run(f"scontrol resume {first}")
    cluster.submit("-w n1")
    cluster.run(f"scancel {pinned}")
    await_queue(cluster, "R", "Resources")
