"""The vectorised ranking and passes decide exactly as the plain reference does."""

import random

import pytest

from ctld.policy.backfill import BackfillPass
from ctld.policy.ranking import priority_at
from ctld.policy.sieve import candidate_at
from ctld.policy.slices import finish
from tests.policy import reference
from tests.policy.site import USERS, Site


def random_site(rng):
    site = Site(f"""
        NodeName=a[1-3] CPUs={rng.choice((2, 4))} RealMemory=4000
        NodeName=b[1-2] CPUs=8 RealMemory=16000 Features=big Weight={rng.choice((1, 5))}
        NodeName=c1 CPUs=4 RealMemory=8000 Features=ib
        PartitionName=all Nodes=ALL Default=YES
        PartitionName=own Nodes=a3,b[1-2] PriorityJobFactor=10 PriorityTier={rng.choice((1, 2))}
        PriorityWeightAge={rng.choice((0, 5000))}
        PriorityMaxAge=10
        PriorityWeightQOS={rng.choice((0, 1000))}
        PriorityWeightPartition={rng.choice((0, 300))}
        SchedulerParameters=bf_reserve_depth={rng.choice((1, 2, 100))}
    """)
    site.sacctmgr(
        f"add qos high Priority=10 GrpTRES=cpu={rng.randint(4, 12)}",
        f"modify qos normal set MaxJobsPerUser={rng.choice((2, 100))}",
        "add account lab",
        f"add user {','.join(USERS)} Account=lab QOS=normal,high",
    )
    return site


def add_random_job(site, rng):
    limit_s = rng.choice((60, 120, 300, 600))
    nodelist = rng.choice(("", "", "", "", "a3", "b1"))
    site.add(
        rng.choice(list(USERS)),
        limit_s,
        rng.randint(20, limit_s),
        terms={
            "partitions": rng.choice((["all"], ["own"], ["own", "all"])),
            "qos": rng.choice((["normal"], ["high"], ["normal", "high"])),
            "nice": rng.choice((0, 0, 100)),
        },
        min_nodes=1 if nodelist else rng.choice((1, 1, 2, 3)),
        cpus_per_task=rng.choice((1, 1, 2, 4, 8)),
        mem_per_node=rng.choice((100, 3000, 9000)),
        constraint=rng.choice(("", "", "", "big", "ib")),
        nodelist=nodelist,
    )


def told(job_id, route, shares, at):
    return job_id, route.partition, route.qos, tuple(share.node for share in shares), at


def booked(bookings):
    return sorted((b.want.job_id, b.want.partition, b.want.qos, b.nodes, b.start) for b in bookings)


def compare_order(site):
    queue = site.ranked()
    rows = [row for row in queue.order.rows.tolist() if site.cluster.queue.rows["standing"][row]]
    order = [
        (
            each.job_id,
            each.route.partition,
            each.route.qos,
            priority_at(queue.order.level(each.row)),
        )
        for each in (candidate_at(queue.catalog, row) for row in rows)
    ]
    plain = reference.ranked(site.state, site.now)
    assert order == [(w.job_id, w.partition, w.qos, w.priority) for w in plain]


@pytest.mark.parametrize("seed", range(25))
def test_same_order_starts_and_plans(seed):
    rng = random.Random(seed)
    site, backfilled = random_site(rng), 0
    for _ in range(25):
        for _ in range(rng.randint(0, 5)):
            add_random_job(site, rng)
        if rng.random() < 0.2:
            site.drain(rng.choice(("a1", "b1", "c1")), rng.random() < 0.5)
        compare_order(site)

        starts = site.main_pass().starts
        made = sorted(told(s.job_id, s.route, s.shares, site.now) for _, s in starts)
        assert made == booked(reference.Plain(site.state, site.now).main_pass())
        site.propose(starts)

        work = BackfillPass(site.queue.catalog, site.now)
        finish(work.run(site.ranked().order.rows, forecasting=True))
        made = [told(s.job_id, s.route, s.shares, site.now) for _, s in work.starts]
        made += [told(p.candidate.job_id, p.candidate.route, p.shares, p.at) for p in work.plans]
        assert sorted(made) == booked(reference.Plain(site.state, site.now).backfill_pass())
        site.propose(backfilled=work.starts)
        backfilled += len(work.starts)
        site.move_to(site.now + rng.randint(1, 40))
    assert backfilled
