"""What must hold on any cluster, with every kind of job."""

import random
from collections import Counter, defaultdict

import pytest

from ctld.model.jobs import NO_LIMIT
from ctld.policy.backfill import BackfillPass
from ctld.policy.slices import finish
from protocol import hostlist
from tests.policy.site import USERS, Site

LIMITS = {"qos cpus": 14, "user nodes": 4, "account jobs": 7, "licences": 3}


def random_site(rng, extra=""):
    many = rng.choice((3, 3, 3, 200))  # Enough to put the timeline on its coarse grid.
    site = Site(f"""
        NodeName=a[1-{many}] CPUs={rng.choice((2, 4))} RealMemory=4000 Features=old
        NodeName=b[1-2] CPUs=8 RealMemory=32000 Features=big,ib
        NodeName=g[1-2] CPUs=8 RealMemory=16000 Gres=gpu:a100:2,gpu:t4:1 Features=ib
        PartitionName=all Nodes=a[1-3],b[1-2],g[1-2] Default=YES
        PartitionName=own Nodes=b[1-2],g1 PriorityTier=2 MaxCPUsPerNode=6 DefMemPerCPU=500
        Licenses=solver:{LIMITS["licences"]}
        SchedulerParameters=bf_reserve_depth={rng.choice((1, 3, 100))}
        {extra}
    """)
    site.sacctmgr(
        f"add qos high Priority=10 GrpTRES=cpu={LIMITS['qos cpus']} Preempt=normal",
        f"modify qos normal set MaxTRESPerUser=node={LIMITS['user nodes']}",
        f"add account lab GrpJobs={LIMITS['account jobs']}",
        f"add user {','.join(USERS)} Account=lab QOS=normal,high",
    )
    return site


SHAPES = (
    {},
    {"tasks": 5},
    {"tasks": 3, "cpus_per_task": 2, "mem_per_cpu": 1000},
    {"min_nodes": 2, "tasks": 5},
    {"min_nodes": 1, "max_nodes": 3},
    {"min_nodes": 2, "tasks_per_node": 2, "constraint": "[old|ib]"},
    {"constraint": "[old*1&big*1]"},
    {"prefer": "big", "cpus_per_task": 2},
    {"exclusive": True, "constraint": "old"},
    {"mem_per_node": 0},
    {"mem_per_node": 20000},
    {"gres_per_node": [("gpu", 2)]},
    {"gres_per_node": [("gpu:t4", 1)], "mem_per_gpu": 4000},
    {"gres_per_job": [("gpu", 5)]},
    {"tasks": 2, "gres_per_task": [("gpu:a100", 1)]},
    {"nodelist": "b1", "tasks": 2},
    {"exclude": "a[1-3]", "min_cpus_per_node": 3},
    {"licenses": [("solver", 2)]},
)


def add_random_job(site, rng, arrays=True):
    terms = {
        "partitions": rng.choice((["all"], ["all"], ["own"], ["own", "all"])),
        "qos": rng.choice((["normal"], ["high"], ["normal", "high"])),
        "min_limit_s": rng.choice((-1, -1, -1, 60)),
    }
    limit_s = rng.choice((60, 120, 600, 600, NO_LIMIT))
    array = rng.choice(("", "", "", "1-4", "0-5%2")) if arrays else ""
    user, run_s = rng.choice(list(USERS)), rng.randint(10, 600)
    return site.add(user, limit_s, run_s, terms, array, **rng.choice(SHAPES))


def check_nothing_is_overbooked(site):
    used, held = Counter(), defaultdict(set)
    for job_id, run in site.cluster.runs.items():
        cpus = sum(share.cpus for share in run.shares)
        used["qos cpus", ""] += cpus * (run.route.qos == "high")
        if run.route.qos == "normal":
            held[run.route.user] |= {share.node for share in run.shares}
            used["user nodes", run.route.user] = len(held[run.route.user])
        used["account jobs", ""] += 1
        job = site.state.jobs[job_id]
        used["licences", ""] += sum(count for _, count in job.spec.shape.licenses)
        used["throttle", job.array_id] += bool(
            job.array_id and site.state.arrays[job.array_id].throttle
        )
        for share in run.shares:
            used["own cpus", share.node] += share.cpus * (run.route.partition == "own")
            for name, amount in (("cpu", share.cpus), ("mem", share.memory_mb), *share.gres):
                used[name, share.node] += amount
    for (name, where), amount in used.items():
        most = LIMITS | {"throttle": 2, "own cpus": 6}
        if node := site.cluster.layout.groups.get(where):
            most |= {"cpu": node.cpus, "mem": node.memory_mb, **dict(node.gres)}
        assert amount <= most[name], (name, where)


def check_each_has_what_it_asked_for(site):
    for job_id, run in site.cluster.runs.items():
        shape, groups = site.state.jobs[job_id].spec.shape, site.cluster.layout.groups
        nodes = [share.node for share in run.shares]
        tasks = sum(share.tasks for share in run.shares)
        gpus = sum(count for share in run.shares for _, count in share.gres)
        assert len(set(nodes)) == len(nodes) >= shape.min_nodes
        assert tasks == (shape.tasks or len(nodes) * (shape.tasks_per_node or 1))
        assert all(s.cpus >= s.tasks * (shape.cpus_per_task or 1) for s in run.shares)
        asked = shape.gres_per_job + shape.gres_per_node * len(nodes) + shape.gres_per_task * tasks
        assert gpus == sum(count for _, count in asked)
        assert set(hostlist.expand(shape.nodelist)) <= set(nodes)
        assert not set(hostlist.expand(shape.exclude)) & set(nodes)
        if shape.constraint == "[old|ib]":
            assert len({"old" in groups[node].features for node in nodes}) == 1


@pytest.mark.parametrize("seed", range(24))
def test_no_overbooking_and_every_job_runs_in_the_end(seed):
    rng = random.Random(seed)
    extras = (
        "PriorityFlags=OVER_LIMIT_LAST",
        "PriorityWeightFairShare=1000\nPriorityWeightAge=100\nPriorityWeightScarcity=50",
        "PreemptType=preempt/qos\nPreemptMode=REQUEUE",
        "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL",
    )
    site = random_site(rng, extras[seed % len(extras)])
    site.reserve("course", "a[1-2]", 200, 900, users=("al",), flags=("MAGNETIC",))
    jobs = [add_random_job(site, rng) for _ in range(10)]
    for step in range(2000):
        if step < 25:
            jobs.append(add_random_job(site, rng))
            site.drain("b2", step % 10 == 3)
        site.schedule()
        check_nothing_is_overbooked(site)
        check_each_has_what_it_asked_for(site)
        if (moment := site.next_moment()) is None:
            break
        site.move_to(moment)
    assert sum(map(bool, jobs)) > 15
    assert {job_id: site.reason(job_id) for job_id in site.state.jobs} == {}
    site.check()


@pytest.mark.parametrize("seed", range(16))
def test_backfill_makes_no_planned_start_later_and_leaves_no_job_that_could_start(seed):
    rng = random.Random(seed)
    site, compared = random_site(rng), 0
    site.sacctmgr("modify account lab set GrpJobs=-1")
    for _ in range(30):
        for _ in range(3):
            add_random_job(site, rng, arrays=False)
        site.run_main()
        work = BackfillPass(site.queue.catalog, site.now)
        finish(work.run(site.ranked().order.rows, forecasting=True))
        site.propose(backfilled=work.starts)
        again = BackfillPass(site.queue.catalog, site.now)
        finish(again.run(site.ranked().order.rows, forecasting=True))
        after = {plan.candidate.job_id: plan.at for plan in again.plans}
        after |= {start.job_id: site.now for _, start in again.starts}
        for plan in work.plans if work.starts else ():
            assert after[plan.candidate.job_id] <= plan.at
            compared += 1
        site.schedule()
        assert site.backfill_pass().starts == []
        site.move_to(site.now + rng.randint(1, 60))
    assert compared


@pytest.mark.parametrize("seed", range(16))
def test_the_forecast_comes_true(seed):
    """When jobs run to their limits and no more arrive, the next start is the one foretold."""
    rng = random.Random(seed)
    site = Site("""
        NodeName=a[1-4] CPUs=4 RealMemory=4000
        NodeName=b1 CPUs=8 RealMemory=32000
        PartitionName=all Nodes=ALL Default=YES
    """)
    for _ in range(25):
        shape = rng.choice(SHAPES[:4] + SHAPES[9:11])
        site.add(limit_s=60 * rng.randint(1, 9), **shape)
    site.schedule()
    while waiting := sorted(site.cluster.queue.job_ids()):
        forecast = site.forecast(*waiting)
        assert not any(each.starts_now for job in waiting for each in forecast.diagnoses[job])
        for job_id in waiting:
            if limit_s := forecast.diagnoses[job_id][0].fitting_limit_s:
                assert limit_s < site.state.jobs[job_id].spec.terms.limit_s
        site.move_to(site.next_moment())
        site.schedule()
        due = {job_id for job_id in waiting if forecast.starts[job_id].at <= site.now}
        assert due == set(waiting) & set(site.cluster.runs)
