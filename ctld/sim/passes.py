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
from ctld.model.limits import LIMITS, Measure
from ctld.policy.backfill import backfill
from ctld.policy.factors import FACTORS
from ctld.policy.main_pass import MAX_STARTS, MainPass
from ctld.policy.ranked import RankedQueue
from ctld.policy.slices import finish
from ctld.sim.pool import Worth, is_plain_pool, worth_running

_NO_PASS = Worth.NEITHER, np.zeros(0, np.int64)


class _Rules(NamedTuple):
    version: int
    # Time alone changes the order, a budget, the calendar or who can be preempted.
    drift: bool
    is_plain_pool: bool


class Passes:
    def __init__(self, cluster: Cluster, propose: Callable[[Propose], None], on_pool: bool) -> None:
        self._cluster, self._propose, self._on_pool = cluster, propose, on_pool
        self._ranked = RankedQueue(cluster)
        self._rules = self._read_rules()
        self._narrowest: list[tuple[int, int]] = []  # A heap of CPUs and job. Some have gone.
        self._unsettled = False
        self.due_at = math.inf  # When time alone may let a job start.

    def queued(self, event: Queued) -> None:
        shape = event.ask.shape
        cpus = (shape.tasks or 1) * (shape.cpus_per_task or 1)
        heapq.heappush(self._narrowest, (cpus, event.job_id))
        self._unsettled = True

    def run(self, now: float) -> None:
        """Until nothing more can start at this moment."""
        if self._rules.version != self._cluster.rules_version:
            self._rules = self._read_rules()
        self._unsettled, self.due_at = True, math.inf
        while self._unsettled:
            self._unsettled = False
            worth, rows = self._rank_if_worth_it(now)
            if worth is Worth.MAIN:
                worth, rows = self._main(rows, now)
            if worth is not Worth.NEITHER and self._cluster.config.backfill:
                self._backfill(rows, now)
        if self._rules.drift and self._some_job_fits():
            self.due_at = now + max(1, self._cluster.config.priority.calc_period_s)

    def _rank_if_worth_it(self, now: float) -> tuple[Worth, Ints]:
        if not self._some_job_fits():
            return _NO_PASS
        finish(self._ranked.rank(now))
        if self._rules.is_plain_pool and self._cluster.queue.live_rows > 1:
            return worth_running(self._ranked, now)
        return Worth.MAIN, self._ranked.order.rows

    def _some_job_fits(self) -> bool:
        cluster, narrowest = self._cluster, self._narrowest
        if not cluster.queue.live_rows:
            narrowest.clear()
            return False
        while narrowest[0][1] not in cluster.queue:
            heapq.heappop(narrowest)
        free = cluster.holdings.free
        idle = free.item(CPU, 0) if free.shape[1] == 1 else free[CPU].clip(0).sum()
        return bool(idle >= narrowest[0][0] or cluster.config.preempt_type)

    def _main(self, rows: Ints, now: float) -> tuple[Worth, Ints]:
        ranked = self._ranked
        verdict = finish(MainPass(ranked.catalog, now).run(rows))
        if not (verdict.starts or verdict.evictions):
            return (Worth.BACKFILL, rows) if verdict.gap else _NO_PASS
        self._propose(Propose(ranked.with_priorities(verdict.starts), (), tuple(verdict.evictions)))
        self._unsettled |= len(verdict.starts) >= MAX_STARTS
        return self._rank_if_worth_it(now) if verdict.gap and not self._unsettled else _NO_PASS

    def _backfill(self, rows: Ints, now: float) -> None:
        ranked = self._ranked
        done = finish(backfill(ranked.catalog, rows, now))
        if done.starts:
            self._propose(Propose((), ranked.with_priorities(done.starts)))
            self._unsettled |= len(done.starts) >= MAX_STARTS

    def _read_rules(self) -> _Rules:
        cluster = self._cluster
        settings, accounts = cluster.config.priority, cluster.accounts
        limits = [each.limits for each in accounts.associations.values()]
        limits += [each.limits for each in accounts.qos.values()]
        measures = {LIMITS[name].measure for some in limits for name, _, _ in some}
        drift = (
            (settings.multifactor and any(f.drifts and f.in_use(settings) for f in FACTORS))
            or Measure.USED_MINUTES in measures
            or cluster.reservations
            or cluster.config.preempt_type
        )
        is_plain = self._on_pool and not measures and is_plain_pool(cluster)
        return _Rules(cluster.rules_version, bool(drift), is_plain)
