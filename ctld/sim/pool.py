"""Tells cheaply which pass is worth running on one pool of CPUs, where traces are mostly played.

It decides nothing: a pass that it lets through is the real one, and one that it rules out would
have started no job.
"""

import bisect
import enum
import math

import numpy as np

from ctld.model.cluster import Cluster
from ctld.model.config import Partition
from ctld.model.holdings import AMOUNTS, UNTIL
from ctld.model.jobs import NO_LIMIT
from ctld.model.layout import CPU, Ints
from ctld.model.queue import JOINED
from ctld.policy.ranked import RankedQueue

POOL = "pool"


class Worth(enum.Enum):
    MAIN = enum.auto()
    BACKFILL = enum.auto()
    NEITHER = enum.auto()


def is_plain_pool(cluster: Cluster) -> bool:
    """Whether CPUs are all that a job on the pool can wait for, given that there are no limits."""
    config = cluster.config
    return (
        config.partitions == (Partition("main", POOL, default=True),)
        and not (config.preempt_type or config.def_mem_per_cpu or config.def_mem_per_node)
        and config.reserve_depth > 0
    )


def worth_running(ranked: RankedQueue, now: float) -> tuple[Worth, Ints]:
    """The pass, and the rows that it need look at.

    A job passes the first in line only if it ends before that can start, or fits beside it.
    """
    cluster, order = ranked.cluster, ranked.order.rows
    rows = cluster.queue.rows
    if len(order) > cluster.queue.live_rows:
        order = order[rows["standing"].take(order) == JOINED]
    rows = rows.take(order)
    cpus = ranked.catalog.least("cpu").take(rows["demand"])
    idle, first_cpus = cluster.holdings.free.item(CPU, 0), int(cpus.item(0))
    if first_cpus <= idle:
        return Worth.MAIN, order
    gap_s, spare = _room_beside(cluster, first_cpus - idle, math.floor(now))
    fits = cpus <= idle
    if spare < idle:
        fits &= (cpus <= spare) | (rows["limit_s"] <= min(gap_s, NO_LIMIT))
    if not np.count_nonzero(fits):
        return Worth.NEITHER, order
    fits[(~fits).nonzero()[0][: cluster.config.reserve_depth]] = True  # These may get plans.
    return Worth.BACKFILL, order[fits]


def _room_beside(cluster: Cluster, lacking: int, now: int) -> tuple[int, int]:
    """How long a job must wait for the CPUs that it lacks, and how many are spare then."""
    releases = cluster.holdings.releases
    releases = releases.take(releases[:, UNTIL].argsort(), axis=0)
    until, freed = releases[:, UNTIL].data, np.add.accumulate(releases[:, AMOUNTS + CPU]).data
    planned_at = max(now + 1, until[bisect.bisect_left(freed, lacking)])
    return planned_at - now, freed[bisect.bisect_right(until, planned_at) - 1] - lacking
