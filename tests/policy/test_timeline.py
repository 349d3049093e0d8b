"""What the timeline remembers agrees with what it would work out afresh."""

import random
from itertools import chain

import numpy as np
import pytest

from ctld.model.holdings import Releases
from ctld.model.jobs import NO_LIMIT, Route, Run, Share
from ctld.model.layout import CPU
from ctld.policy.timeline import Timeline
from tests.policy.site import Site

LIMITS_S = (10, 100, 1000, 10_000)
ONE_NODE = "NodeName=n1 CPUs=8\nPartitionName=main Nodes=ALL Default=YES\n"
MANY_NODES = ONE_NODE.replace("n1", "n[1-200]")


@pytest.mark.parametrize("seed", range(5))
def test_the_least_free_on_a_large_cluster_follows_each_booking(seed):
    rng = random.Random(seed)
    site = Site(MANY_NODES)
    for limit_s in LIMITS_S:
        site.add(limit_s=limit_s)
    site.schedule()
    kept, bookings = Timeline(site.cluster, site.now), []
    for _ in range(30):
        start = rng.choice((kept.now, kept.now, rng.choice(kept.times[:-1])))
        shares = tuple(Share(f"n{n}", 1, 1, 0) for n in rng.sample(range(1, 6), rng.randint(1, 2)))
        bookings.append((start, rng.choice(LIMITS_S), shares, "main"))
        kept.book(*bookings[-1])
        fresh = Timeline(site.cluster, site.now)
        for booking in bookings:
            fresh.book(*booking)
        for limit_s in LIMITS_S:
            assert (kept.low(0, limit_s) == fresh.low(0, limit_s)).all()


@pytest.mark.parametrize("seed", range(5))
def test_promising_slots_are_those_with_enough_cpus_throughout(seed):
    rng, site = random.Random(seed), Site(ONE_NODE)
    for _ in range(6):
        site.add(limit_s=rng.randrange(1, 1000))
    site.schedule()
    timeline, nodes = Timeline(site.cluster, site.now), np.array([0])
    for _ in range(20):
        cpus, limit_s = rng.randint(1, 8), rng.choice((*LIMITS_S, NO_LIMIT))
        found = list(timeline.promising_slots(nodes, cpus, limit_s))
        later = range(1, len(timeline.times))
        assert found == [slot for slot in later if timeline.low(slot, limit_s)[CPU, 0] >= cpus]
        if found and limit_s != NO_LIMIT:
            timeline.book(timeline.times[found[0]], limit_s, (Share("n1", 1, cpus, 0),), "main")


@pytest.mark.parametrize("seed", range(5))
def test_releases_follow_attempts_that_end_in_any_order(seed):
    rng, layout = random.Random(seed), Site(MANY_NODES).cluster.layout
    releases, held = Releases(layout), {}
    for job_id in range(1, 100):
        shares = tuple(Share(f"n{n}", 1, n, 0) for n in rng.sample(range(1, 9), rng.randint(1, 4)))
        releases.add(job_id, Run(Route("", "", "main", ""), shares, (), 1, 0, "", 0.0), job_id)
        held[job_id] = [[layout.index[each.node], job_id, each.cpus, 0] for each in shares]
        for ended in rng.sample(sorted(held), rng.randint(0, len(held) // 3)):
            releases.remove(ended)
            del held[ended]
        assert sorted(releases.table().tolist()) == sorted(chain.from_iterable(held.values()))
