"""Small scenarios, one rule each."""

import pytest

from ctld.model.jobs import JobState
from ctld.policy import sieve
from ctld.policy.main_pass import MAX_STARTS
from ctld.policy.slices import finish
from tests.commands.desk import ROOT
from tests.policy.site import USERS, Site

FOUR = """
NodeName=n[1-4] CPUs=4 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES
"""
MIXED = """
NodeName=gpu1 CPUs=4 RealMemory=8000 Gres=gpu:2
NodeName=fat1 CPUs=4 RealMemory=64000
NodeName=ib[1-2] CPUs=4 RealMemory=8000 Features=ib
NodeName=plain1 CPUs=4 RealMemory=8000
NodeName=heavy1 CPUs=4 RealMemory=1000 Weight=9
PartitionName=main Nodes=ALL Default=YES
"""


def with_users(config, *lines):
    site = Site(config)
    site.sacctmgr(*lines, "add account lab", f"add user {','.join(USERS)} Account=lab")
    return site


def test_placement_takes_the_lightest_then_the_least_capable():
    site = Site(MIXED)
    jobs = [site.add(cpus_per_task=4) for _ in range(6)]
    site.schedule()
    order = ["plain1", "ib1", "ib2", "fat1", "gpu1", "heavy1"]
    assert [site.nodes_of(job) for job in jobs] == [[node] for node in order]


def test_tasks_stay_on_one_node_when_one_has_room():
    site = Site(FOUR)
    site.add(tasks=2)
    job = site.add(tasks=4)
    site.schedule()
    assert site.nodes_of(job) == ["n2"]


def test_tasks_fill_one_node_before_the_next():
    site = Site(FOUR)
    job = site.add(min_nodes=2, tasks=3, cpus_per_task=2)
    site.schedule()
    assert [(share.tasks, share.cpus) for share in site.cluster.runs[job].shares] == [
        (2, 4),
        (1, 2),
    ]


@pytest.mark.parametrize("shape", [{}, {"tasks": 2}])
def test_a_pinned_job_keeps_only_its_node(shape):
    site = Site(FOUR)
    site.add(nodelist="n1", tasks=3)
    pinned = site.add(nodelist="n1", cpus_per_task=2, **shape)
    behind = site.add()
    site.run_main()
    assert (site.reason(pinned), site.nodes_of(behind)) == ("Resources", ["n2"])


def test_a_job_with_no_limit_does_not_backfill_onto_kept_nodes():
    site = Site(FOUR)
    site.add(min_nodes=2, exclusive=True)
    site.add(min_nodes=3, exclusive=True)
    unlimited, limited = site.add(), site.add(limit_s=60)
    site.schedule()
    assert (site.reason(unlimited), site.nodes_of(limited)) == ("Priority", ["n3"])


def test_time_min_shrinks_a_job_into_the_gap_and_the_diagnosis_names_the_gap():
    site = Site(FOUR)
    site.add(limit_s=600, min_nodes=3, exclusive=True)
    wide = site.add(limit_s=600, min_nodes=4, exclusive=True)
    long = site.add(limit_s=3600)
    flexible = site.add(limit_s=3600, terms={"min_limit_s": 300})
    site.schedule()
    assert site.cluster.runs[flexible].limit_s == 600
    (diagnosis,) = site.forecast(long).diagnoses[long]
    assert (diagnosis.would_delay, diagnosis.fitting_limit_s) == (wide, 600)


def test_a_qos_with_room_for_one_job_gets_one_planned_start():
    site = with_users(FOUR, "modify qos normal set GrpJobs=2")
    site.add(limit_s=600, min_nodes=4, exclusive=True)
    waiting = [site.add(limit_s=60) for _ in range(10)]
    site.schedule()
    assert list(site.forecast().starts) == waiting[:1]


def test_a_job_is_not_kept_waiting_by_its_own_other_candidate():
    site = Site("""
        NodeName=n[1-3] CPUs=1
        PartitionName=left Nodes=n[1-2] PriorityTier=2 Default=YES
        PartitionName=right Nodes=n[2-3]
    """)
    site.add(limit_s=60, nodelist="n1")
    job = site.add(limit_s=600, min_nodes=2, terms={"partitions": ["left", "right"]})
    site.schedule()
    assert site.nodes_of(job) == ["n2", "n3"]


def test_jobs_stay_clear_of_a_coming_reservation_and_block_nobody():
    site = Site(FOUR)
    site.reserve("maintenance", "n[1-4]", 600, 1200, users=("root",), flags=("MAINT",))
    long, short = site.add(limit_s=900), site.add(limit_s=300)
    site.run_main()
    assert (site.reason(long), site.nodes_of(short)) == ("ReqNodeNotAvail", ["n1"])
    assert site.forecast().starts[long].at == site.now + 1200


def test_a_job_in_a_reservation_with_no_time_limit_gets_what_is_left_of_it():
    site = Site(FOUR)
    site.reserve("course", "n4", 0, 1200, users=("al",))
    job = site.add(terms={"reservations": ["course"]})
    site.schedule()
    assert (site.nodes_of(job), site.cluster.runs[job].limit_s) == (["n4"], 1200)


def test_over_limit_last_lets_an_array_join_a_task_at_a_time():
    site = with_users(
        FOUR + "PriorityFlags=OVER_LIMIT_LAST", "modify qos normal set MaxTRESPerUser=node=2"
    )
    site.add("cy", 1000, min_nodes=2, exclusive=True)
    array = site.add("al", 100, array="1-6", exclusive=True)
    site.wait(10)
    assert site.reason(array) == "QOSMaxNodePerUserLimit"
    later = site.add("bo", 100, min_nodes=2, exclusive=True)
    site.wait(95)
    assert site.nodes_of(later) == ["n3", "n4"]
    site.wait(1000)
    assert not site.state.jobs


def test_an_accrue_limit_passes_its_turn_on():
    site = with_users(
        FOUR + "PriorityWeightAge=6000\nPriorityMaxAge=100",
        "modify qos normal set MaxJobsAccruePerUser=1",
    )
    site.add("bo", 100, min_nodes=4, exclusive=True)
    _, second, third = (site.add("al", 100, min_nodes=4, exclusive=True) for _ in range(3))
    site.wait(150)
    found = site.standings().with_factors([site.state.jobs[second], site.state.jobs[third]])
    ages = [factors["age"] for ((_, factors),) in found.values()]
    assert ages == [pytest.approx(50), 0]


def test_preemption_takes_only_the_victims_that_it_needs():
    site = Site(
        FOUR
        + """
        PartitionName=urgent Nodes=ALL PriorityTier=2
        PreemptType=preempt/partition_prio
        PreemptMode=REQUEUE
    """
    )
    small = [site.add(cpus_per_task=2) for _ in range(8)]
    site.schedule()
    urgent = site.add(cpus_per_task=4, terms={"partitions": ["urgent"]})
    site.schedule()
    victims = [job for job in small if site.cluster.runs[job].stop]
    assert len(victims) == 2
    site.wait(1)
    assert site.nodes_of(urgent)
    assert [site.state.jobs[job].state for job in victims] == [JobState.PENDING] * 2


def test_a_resumed_job_shares_its_cpus_and_the_node_takes_no_more():
    site = Site(FOUR)
    first = site.add(nodelist="n1", tasks=3)
    site.schedule()
    site.act("suspend", first, caller=ROOT)
    second = site.add(nodelist="n1", tasks=3)
    site.schedule()
    site.act("resume", first, caller=ROOT)
    third = site.add(nodelist="n1")
    site.schedule()
    assert (site.nodes_of(second), site.reason(third)) == (["n1"], "Resources")


@pytest.mark.parametrize("stuck", ["limit", "drained"])
def test_stuck_jobs_are_passed_over_in_bulk(stuck, monkeypatch):
    site = with_users(FOUR, "modify qos normal set MaxTRESPerUser=cpu=3")
    site.add("al", cpus_per_task=2, nodelist="n2")
    site.drain("n1")
    site.schedule()
    for memory in range(1, 1001):
        site.add(
            "al",
            mem_per_node=memory,
            **{"cpus_per_task": 2} if stuck == "limit" else {"nodelist": "n1"},
        )
    behind = site.add("bo")
    visits = []
    look_up = sieve.candidate_at
    monkeypatch.setattr(sieve, "candidate_at", lambda *args: visits.append(1) or look_up(*args))
    assert [start.job_id for _, start in site.main_pass().starts] == [behind]
    assert len(visits) < 10


def test_the_reason_shown_is_that_of_the_candidate_that_is_next_in_line():
    site = with_users(FOUR + "PriorityWeightQOS=100", "add qos high Priority=9 GrpJobs=1")
    site.sacctmgr("modify user al set QOS=normal,high")
    _, second = (
        site.add(terms={"qos": ["high", "normal"]}, min_nodes=4, exclusive=True) for _ in "ab"
    )
    site.schedule()
    job, standings = site.state.jobs[second], site.standings()
    assert [each.reason for each in standings.candidates(job)] == ["QOSGrpJobsLimit", "Resources"]
    assert [each.route.qos for each in standings.best_of([job])] == ["normal"]


def test_a_range_of_nodes_shrinks_to_fit_a_limit():
    site = with_users(FOUR, "modify qos normal set MaxTRESPerUser=cpu=3")
    job = site.add(min_nodes=1, max_nodes=4)
    site.schedule()
    assert site.nodes_of(job) == ["n1", "n2", "n3"]


def test_a_limit_that_only_the_chosen_nodes_break_is_the_reason():
    config = FOUR + "NodeName=big CPUs=8 RealMemory=8000 Features=big"
    site = with_users(config, "modify qos normal set MaxTRESPerJob=cpu=9")
    job = site.add(min_nodes=2, exclusive=True, constraint="big*1")
    site.schedule()
    assert site.reason(job) == "QOSMaxCpuPerJobLimit"


def test_a_job_that_can_start_elsewhere_preempts_nobody():
    site = Site(
        FOUR
        + """
        PartitionName=urgent Nodes=n1 PriorityTier=2
        PreemptType=preempt/partition_prio
        PreemptMode=CANCEL
    """
    )
    bystander = site.add(cpus_per_task=4)
    site.schedule()
    job = site.add(cpus_per_task=4, terms={"partitions": ["urgent", "main"]})
    site.schedule()
    assert (site.nodes_of(job), site.cluster.runs[bystander].stop) == (["n2"], None)


def test_a_job_that_names_no_node_count_gets_the_partitions_least():
    site = Site(FOUR + "PartitionName=wide Nodes=ALL MinNodes=2")
    job = site.add(terms={"partitions": ["wide"]})
    site.schedule()
    assert site.nodes_of(job) == ["n1", "n2"]


@pytest.mark.parametrize("rival", [False, True])
def test_nodes_kept_for_a_job_are_open_to_its_other_candidates(rival):
    site = Site(
        "NodeName=n1 CPUs=4 RealMemory=8000\n"
        "PartitionName=own Nodes=n1 MaxCPUsPerNode=2 PriorityTier=2\n"
        "PartitionName=all Nodes=n1 Default=YES\n"
    )
    site.add(limit_s=100, terms={"partitions": ("own",)})
    site.schedule()
    if rival:
        site.add(limit_s=100, terms={"partitions": ("own",)}, cpus_per_task=2)
    job = site.add(terms={"partitions": ("own", "all")}, cpus_per_task=2)
    site.schedule()
    assert site.nodes_of(job) == (None if rival else ["n1"])


def test_a_forecast_goes_on_learning_past_the_cap_on_starts(monkeypatch):
    site = Site(f"NodeName=n1 CPUs={MAX_STARTS + 10}\nPartitionName=main Nodes=n1 Default=YES\n")
    jobs = [site.add(limit_s=60) for _ in range(MAX_STARTS + 1000)]
    visits = []
    look_up = sieve.candidate_at
    monkeypatch.setattr(sieve, "candidate_at", lambda *args: visits.append(1) or look_up(*args))
    assert site.forecast().starts[jobs[MAX_STARTS + 10]].at >= site.now + 59
    assert len(visits) < MAX_STARTS + 10 + site.cluster.config.reserve_depth + 20


@pytest.mark.parametrize("gone", range(14, 20))
def test_a_forecast_finds_a_newcomer_behind_rows_that_have_gone(gone):
    site = Site(FOUR)
    jobs = [site.add() for _ in range(gone)]
    assert len(site.ranked().order.rows) == gone
    for job in jobs:
        site.act("hold", job, caller=ROOT)
    newcomer = site.add()
    assert site.forecast(newcomer).starts[newcomer].at == site.now


def test_a_query_can_follow_at_once_on_the_priority_actors_ranks():
    site = Site(FOUR)
    job = site.state.jobs[site.add()]
    standings = site.standings()
    standings.adopt(finish(site.queue.ranker.rank(site.now)))
    assert standings.best(job).reason == "None"
