import random
from collections import Counter

from ctld.model.jobs import NO_LIMIT
from ctld.policy.backfill import BackfillPass
from ctld.policy.slices import finish
from tests.policy.site import USERS, Site

SHAPES = ({}, {"tasks": 3}, {"mem_per_node": 20000}, {"constraint": "big"}, {"min_nodes": 2})


def random_site(rng):
    many = rng.choice((3, 200))  # Enough to put the timeline on its coarse grid.
    site = Site(f"""
        NodeName=a[1-{many}] CPUs=4 RealMemory=4000
        NodeName=b[1-2] CPUs=8 RealMemory=32000 Features=big
        PartitionName=all Nodes=a[1-3],b[1-2] Default=YES
        PartitionName=own Nodes=b[1-2] PriorityTier=2
        SchedulerParameters=bf_reserve_depth={rng.choice((1, 3, 100))}
    """)
    if many > 3:
        site.drain(f"a[4-{many}]")
    site.sacctmgr(
        "add qos few GrpJobs=2",
        "add account lab",
        f"add user {','.join(USERS)} Account=lab QOS=normal,few DefaultQOS=normal",
    )
    if rng.random() < 0.3:
        site.reserve("course", "b2", 300, 900, users=("root",))
    return site


def add_random_job(site, rng):
    rare = [{"qos": ["few"]}, {"partitions": ["all", "own"]}, {"min_limit_s": 30}]
    terms, array = rng.choice([{}] * 6 + rare), rng.choice([""] * 9 + ["1-3"])
    shape = {"tasks": rng.randint(8, 28)} if rng.random() < 0.3 else rng.choice(SHAPES)
    if "partitions" in terms:
        shape = {"exclusive": True}  # So it needs more CPUs in one partition than in the other.
    limit_s = rng.choice((60, 60, 200, 600, 2000, NO_LIMIT))
    site.add(rng.choice(list(USERS)), limit_s, rng.randint(10, 150), terms, array, **shape)


def test_plans_that_are_put_off_change_no_start():
    passes = Counter()
    for seed in range(30):
        rng = random.Random(seed)
        site = random_site(rng)
        for _ in range(40):
            for _ in range(rng.randint(1, 2)):
                add_random_job(site, rng)
            site.run_main()
            lazy, eager = (BackfillPass(site.queue.catalog, site.now) for _ in range(2))
            finish(lazy.run(site.ranked().order.rows))
            finish(eager.run(site.ranked().order.rows, forecasting=True))
            assert lazy.starts == eager.starts
            if lazy.starts and eager.plans:
                passes["planned" if lazy.plans else "spared"] += 1
            site.propose(backfilled=lazy.starts)
            site.move_to(site.now + rng.randint(1, 120))
    assert min(passes["planned"], passes["spared"]) > 10, passes


def test_a_narrower_job_further_back_is_not_delayed_either():
    site = Site("NodeName=n1 CPUs=8")
    for tasks, limit_s in (4, 100), (3, 1000), (8, 100), (5, 200), (1, 500):
        site.add(limit_s=limit_s, tasks=tasks)
    brief = site.add(limit_s=100)
    site.run_main()
    assert [start.job_id for _, start in site.backfill_pass().starts] == [brief]


def test_a_job_with_several_candidates_is_planned_in_its_turn():
    site = Site("""
        NodeName=big CPUs=8
        NodeName=small CPUs=2
        PartitionName=first Nodes=big PriorityTier=2
        PartitionName=second Nodes=small Default=YES
    """)
    site.add(limit_s=600, terms={"partitions": ["first"]}, tasks=8)
    site.run_main()
    site.add(limit_s=60, terms={"partitions": ["first", "second"]}, exclusive=True)
    behind = site.add(limit_s=60)
    assert [start.job_id for _, start in site.backfill_pass().starts] == [behind]
