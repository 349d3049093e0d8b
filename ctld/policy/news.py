"""Spares a pass over the whole queue when all that has happened is that jobs have joined it."""

import numpy as np

from ctld.model.layout import CPU, Mask
from ctld.policy.admission import Admission
from ctld.policy.placement import place
from ctld.policy.ranked import RankedQueue
from ctld.policy.sieve import Sieve, shortest_limit_s
from ctld.policy.slices import Sliced

# A shorter queue is passed over about as quickly as the newcomers could be tried.
_LONG_QUEUE_ROWS = 64


class News:
    def __init__(self, queue: RankedQueue) -> None:
        self._queue = queue
        self._seen: object = None
        self._seen_rows = 0

    def may_matter(self, now: float) -> Sliced[bool]:
        """Whether a pass could start anything that the one after the last call could not."""
        queue, cluster = self._queue, self._queue.cluster
        seen, first_row = self._seen, self._seen_rows
        self._seen = cluster.revision, queue.ranker.scoring.basis.as_of
        self._seen_rows = cluster.queue.size
        only_newcomers = seen == self._seen and first_row < self._seen_rows
        if not only_newcomers or first_row < _LONG_QUEUE_ROWS or cluster.config.preempt_type:
            return True
        idle: Mask = cluster.up & (cluster.holdings.free[CPU] > 0)
        if not idle.any():
            return False
        yield from queue.catalog.catch_up()
        admission, sieve = Admission(cluster, now), Sieve(queue.catalog)
        for candidate in sieve.walk(np.arange(first_row, self._seen_rows)):
            if candidate is None:
                yield
                continue
            _, _, route, ask, need, limit_s, _, _, _ = candidate
            if block := admission.block(route, ask, need, limit_s):
                sieve.block(candidate, block)
                continue
            nodes = idle & admission.open_nodes(route, shortest_limit_s(ask, limit_s))
            if place(cluster.layout, need, cluster.holdings.free, nodes):
                return True
            if need.reach.first_among(nodes) is None and not cluster.reservations:
                sieve.close(need.reach)
        return False
