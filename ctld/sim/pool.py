"""Tells cheaply which pass is worth running on one pool of CPUs, where traces are mostly played.

It decides nothing: a pass that it lets through is the real one, and one that it rules out would
have started no job.
"""

import bisect
import itertools
import math

import numpy as np

from ctld.model.cluster import Cluster
from ctld.model.config import Partition
from ctld.model.job_events import Queued
from ctld.model.jobs import NO_LIMIT, Shape
from ctld.model.layout import Ints
from ctld.policy.ranked import RankedQueue

POOL = "pool"

type _Want = tuple[int, int, int, int]  # CPUs, time limit, ticket and job.


def is_plain_pool(cluster: Cluster) -> bool:
    """Whether CPUs are all that a job on the pool can wait for, given that there are no limits."""
    config = cluster.config
    return (
        config.partitions == (Partition("main", POOL, default=True),)
        and not (config.preempt_type or config.def_mem_per_cpu or config.def_mem_per_node)
        and config.reserve_depth > 0
    )


def least_cpus(shape: Shape) -> int:
    return (shape.tasks or 1) * (shape.cpus_per_task or 1)


class Pool:
    """The waiting jobs, by width."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._waiting: list[_Want] = []  # Sorted.
        self._wants: dict[int, _Want] = {}

    def queued(self, event: Queued) -> None:
        self.left(event.job_id)
        limit_s, ticket = min([(lane.limit_s, lane.ticket) for lane in event.lanes])
        cpus = least_cpus(event.ask.shape)
        wants = self._wants[event.job_id] = cpus, limit_s, ticket, event.job_id
        bisect.insort(self._waiting, wants)

    def left(self, job_id: int) -> None:
        """The job waits no more, if it did."""
        if wants := self._wants.pop(job_id, None):
            del self._waiting[bisect.bisect_left(self._waiting, wants)]

    def has_job_within(self, cpus: int) -> bool:
        return bool(self._waiting) and self._waiting[0][0] <= cpus

    def rows_to_backfill(self, ranked: RankedQueue, idle: int, now: float) -> Ints | None:
        """None if the first in line can start, and no rows if no job can.

        A job passes the first in line only if it ends before that can start, or fits beside it.
        """
        queue, order = self._cluster.queue, ranked.order
        in_line = order.rows
        lacking = self._wants[queue.row(in_line.item(0))[0]][0] - idle
        if lacking <= 0:
            return None
        gap_s, spare = self._room_beside(lacking, math.floor(now))
        passing = self._passing(idle, gap_s, spare, not ranked.ranker.scoring.factors)
        rows = [row for want in passing for row in queue.rows_of(want[-1])]
        if not rows:
            return in_line[:0]
        others = filter(
            queue.may_start, itertools.filterfalse(set(rows).__contains__, in_line.data)
        )
        rows += itertools.islice(others, self._cluster.config.reserve_depth)  # They may get plans.
        rows.sort(key=order.place)
        return np.array(rows)

    def _passing(self, idle: int, gap_s: int, spare: int, is_first_come: bool) -> list[_Want]:
        found, waiting, at = [], self._waiting, 0
        stop = bisect.bisect(waiting, (idle + 1,))
        while at < stop:
            cpus, limit_s, _, _ = waiting[at]
            if room := (idle if limit_s <= gap_s else min(idle, spare)) // cpus:
                # Of jobs that are alike, those that there is no room for are behind the others.
                unlike = bisect.bisect(waiting, (cpus, limit_s + 1), at, stop)
                found += waiting[at : min(unlike, at + room) if is_first_come else unlike]
                at = unlike
            else:  # The rest of this width are longer.
                at = bisect.bisect(waiting, (cpus + 1,), at, stop)
        return found

    def _room_beside(self, lacking: int, now: int) -> tuple[int, int]:
        """How long a job must wait for the CPUs that it lacks, and how many are spare then."""
        returns = self._cluster.returns
        planned_at = max(now + 1, returns.second_of(lacking) or 0)
        return min(planned_at - now, NO_LIMIT), returns.back_by(planned_at) - lacking
