"""Tells cheaply which pass is worth running on one pool of CPUs, where traces are mostly played.

It decides nothing: a pass that it lets through is the real one, and one that it rules out would
have started no job.
"""

import enum
import math

import numpy as np

from ctld.model.cluster import Cluster
from ctld.model.config import Partition
from ctld.model.holdings import AMOUNTS, UNTIL
from ctld.model.jobs import NO_LIMIT
from ctld.model.layout import CPU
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


def worth_running(ranked: RankedQueue, now: float) -> Worth:
    """A job passes the first in line only if it ends before that can start, or fits beside it."""
    cluster = ranked.cluster
    rows = cluster.queue.rows.take(ranked.order.rows)
    waits = rows["standing"] == JOINED
    cpus = ranked.catalog.least("cpu").take(rows["demand"])
    idle, first_cpus = cluster.holdings.free.item(CPU, 0), cpus.item(waits.argmax())
    if first_cpus <= idle:
        return Worth.MAIN
    releases = cluster.holdings.releases
    order = releases[:, UNTIL].argsort()
    until, freed = releases[:, UNTIL].take(order), releases[:, AMOUNTS + CPU].take(order).cumsum()
    second = math.floor(now)
    planned_at = max(second + 1, until.item(freed.searchsorted(first_cpus - idle)))
    spare = idle + freed.item(until.searchsorted(planned_at, "right") - 1) - first_cpus
    room = np.where(rows["limit_s"] <= min(planned_at - second, NO_LIMIT), idle, min(idle, spare))
    return Worth.BACKFILL if (waits & (cpus <= room)).any() else Worth.NEITHER
