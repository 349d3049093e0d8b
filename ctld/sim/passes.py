"""Runs the two schedulers' passes as their actors do, but for those that could start nothing."""

import heapq
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ctld.commands.starts import Propose
from ctld.model.cluster import Cluster
from ctld.model.job_events import Queued
from ctld.model.layout import CPU, Ints
from ctld.model.limits import Measure
from ctld.policy.backfill import backfill
from ctld.policy.factors import FACTORS
from ctld.policy.main_pass import MAX_STARTS, MainPass
from ctld.policy.ranked import RankedQueue
from ctld.policy.slices import finish
from ctld.sim.pool import Pool, is_plain_pool, least_cpus

_NO_ROWS: Ints = np.zeros(0, np.int64)


class _Rules(NamedTuple):
    version: int
    drift: bool
    is_plain_pool: bool


class Passes:
    def __init__(self, cluster: Cluster, propose: Callable[[Propose], None], on_pool: bool) -> None:
        self._cluster, self._propose = cluster, propose
        self._ranked = RankedQueue(cluster)
        self._pool = Pool(cluster) if on_pool else None
        self._rules = self._read_rules()
        self._narrowest: list[tuple[int, int]] = []  # A heap of CPUs and job. Some have gone.
        self._unsettled = False
        self.due_at = math.inf  # When time alone may let a job start.

    def queued(self, event: Queued) -> None:
        self._unsettled = True
        if self._pool:
            self._pool.queued(event)
        else:
            heapq.heappush(self._narrowest, (least_cpus(event.ask.shape), event.job_id))

    def left(self, job_id: int) -> None:
        if self._pool:
            self._pool.left(job_id)

    def run(self, now: float) -> None:
        """Until nothing more can start at this moment."""
        if self._rules.version != self._cluster.rules_version:
            self._rules = self._read_rules()
        self._unsettled, self.due_at = True, math.inf
        while self._unsettled and self._some_job_fits():
            self._unsettled = False
            rows = self._rank(now)
            if rows is None:
                rows = self._main(now)
            if len(rows) and self._cluster.config.backfill:
                self._backfill(rows, now)
        if self._rules.drift and self._some_job_fits():
            self.due_at = now + max(1, self._cluster.config.priority.calc_period_s)

    def _rank(self, now: float) -> Ints | None:
        """The rows for backfill, if the main pass is sure to start nothing."""
        finish(self._ranked.rank(now))
        if self._pool and self._rules.is_plain_pool:
            idle = self._cluster.holdings.free.item(CPU, 0)
            return self._pool.rows_to_backfill(self._ranked, idle, now)
        return None

    def _some_job_fits(self) -> bool:
        cluster, narrowest = self._cluster, self._narrowest
        if not cluster.queue.live_rows:
            narrowest.clear()
            return False
        if cluster.config.preempt_type:
            return True
        if self._pool:
            return self._pool.has_job_within(cluster.holdings.free.item(CPU, 0))
        while narrowest[0][1] not in cluster.queue:
            heapq.heappop(narrowest)
        return bool(cluster.holdings.free[CPU].clip(0).sum() >= narrowest[0][0])

    def _main(self, now: float) -> Ints:
        """Returns the rows for backfill."""
        ranked = self._ranked
        verdict = finish(MainPass(ranked.catalog, now).run(ranked.order.rows))
        if verdict.starts or verdict.evictions:
            starts = ranked.with_priorities(verdict.starts)
            self._propose(Propose(starts, (), tuple(verdict.evictions)))
            self._unsettled |= len(starts) >= MAX_STARTS
            if self._unsettled or not (verdict.gap and self._some_job_fits()):
                return _NO_ROWS
            if (rows := self._rank(now)) is not None:
                return rows
        return ranked.order.rows if verdict.gap else _NO_ROWS

    def _backfill(self, rows: Ints, now: float) -> None:
        ranked = self._ranked
        done = finish(backfill(ranked.catalog, rows, now))
        starts = ranked.with_priorities(done.starts)
        if starts and self._cluster.config.preempt_type:
            # Else a victim could take back the room that is being made, for ever.
            main = MainPass(ranked.catalog, now)
            finish(main.run(ranked.order.rows))
            starts = tuple(filter(main.adopt, starts))
        if starts:
            self._propose(Propose((), starts))
            self._unsettled |= len(done.starts) >= MAX_STARTS

    def _read_rules(self) -> _Rules:
        cluster = self._cluster
        is_plain = self._pool is not None and not cluster.measures and is_plain_pool(cluster)
        return _Rules(cluster.rules_version, drifts(cluster), is_plain)


def drifts(cluster: Cluster) -> bool:
    """Whether time alone changes the order, a budget, the calendar or who can be preempted."""
    settings = cluster.config.priority
    return bool(
        (settings.multifactor and any(f.drifts and f.in_use(settings) for f in FACTORS))
        or Measure.USED_MINUTES in cluster.measures
        or cluster.reservations
        or cluster.config.preempt_type
    )
