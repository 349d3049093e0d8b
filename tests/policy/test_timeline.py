"""What the timeline remembers agrees with what it would work out afresh."""

import random

import pytest

from ctld.model.jobs import Share
from ctld.policy.timeline import Timeline
from tests.policy.site import Site

LIMITS_S = (10, 100, 1000, 10_000)


@pytest.mark.parametrize("seed", range(5))
def test_the_least_free_on_a_large_cluster_follows_each_booking(seed):
    rng = random.Random(seed)
    site = Site("NodeName=n[1-200] CPUs=8\nPartitionName=main Nodes=ALL Default=YES\n")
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
