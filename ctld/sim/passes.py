"""Runs the two schedulers' passes as their actors do, but for those that could start nothing."""

import heapq
import math
from collections.abc import Callable, Iterable

from ctld.commands.starts import Propose
from ctld.model.cluster import Cluster
from ctld.model.events import Event
from ctld.model.job_events import Queued, Started, Submitted, TaskSplit
from ctld.model.layout import CPU
from ctld.model.limits import LIMITS, Measure
from ctld.policy.backfill import backfill
from ctld.policy.factors import FACTORS
from ctld.policy.main_pass import MAX_STARTS, MainPass
from ctld.policy.ranked import RankedQueue
from ctld.policy.slices import finish


class Passes:
    def __init__(self, cluster: Cluster, propose: Callable[[Propose], object]) -> None:
        self._cluster = cluster
        self._propose = propose
        self._ranked = RankedQueue(cluster)
        self._narrowest: list[tuple[int, int]] = []  # A heap of CPUs and job. Some have gone.
        # What has happened since nothing more could start.
        self._newcomers: dict[int, int] = {}  # Their CPUs, by job.
        self._unsettled = False
        self.due_at = math.inf  # When time alone may let a job start.

    def note(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, Queued):
                shape = event.ask.shape
                cpus = (shape.tasks or 1) * (shape.cpus_per_task or 1)
                heapq.heappush(self._narrowest, (cpus, event.job_id))
                self._newcomers[event.job_id] = cpus
            elif not isinstance(event, Submitted | Started | TaskSplit):
                self._unsettled = True

    def run(self, now: float) -> None:
        """Until nothing more can start at this moment."""
        drifts = _drifts(self._cluster)
        self._unsettled |= drifts
        while (self._unsettled or self._newcomers) and self._may_start():
            if not self._unsettled and self._newcomers_must_wait(now):
                break
            self._unsettled, self._newcomers = False, {}
            gap = self._main(now)
            is_stale = self._unsettled or self._newcomers
            if gap and not is_stale and self._cluster.config.backfill and self._may_start():
                self._backfill(now)
        self._unsettled, self._newcomers = False, {}
        period_s = max(1, self._cluster.config.priority.calc_period_s)
        self.due_at = now + period_s if drifts and self._may_start() else math.inf

    def _newcomers_must_wait(self, now: float) -> bool:
        """Those that are too wide to start, and last in the queue, change nothing for others."""
        if min(self._newcomers.values()) <= self._idle_cpus():
            return False
        finish(self._ranked.rank(now))
        queue = self._cluster.queue
        rows = {row for job_id in self._newcomers for row in queue.rows_of(job_id)}
        return rows == set(self._ranked.order.rows[-len(rows) :].tolist())

    def _may_start(self) -> bool:
        cluster, narrowest = self._cluster, self._narrowest
        if not cluster.queue.live_rows:
            narrowest.clear()
            return False
        while narrowest[0][1] not in cluster.queue:
            heapq.heappop(narrowest)
        return bool(cluster.config.preempt_type) or self._idle_cpus() >= narrowest[0][0]

    def _idle_cpus(self) -> int:
        free = self._cluster.holdings.free
        return int(free.item(CPU, 0) if free.shape[1] == 1 else free[CPU].clip(0).sum())

    def _main(self, now: float) -> bool:
        ranked = self._ranked
        finish(ranked.rank(now))
        verdict = finish(MainPass(ranked.catalog, now).run(ranked.order.rows))
        if verdict.starts or verdict.evictions:
            starts = ranked.with_priorities(verdict.starts)
            self._propose(Propose(starts, (), tuple(verdict.evictions)))
            self._unsettled |= len(starts) >= MAX_STARTS
        return verdict.gap

    def _backfill(self, now: float) -> None:
        ranked = self._ranked
        finish(ranked.rank(now))
        done = finish(backfill(ranked.catalog, ranked.order.rows, now))
        if done.starts:
            self._propose(Propose((), ranked.with_priorities(done.starts)))
            self._unsettled |= len(done.starts) >= MAX_STARTS


def _drifts(cluster: Cluster) -> bool:
    """Whether time alone changes the order, a budget, the calendar or who can be preempted."""
    known: dict[str, bool] = cluster.memo("simulation")
    if not known:
        settings, accounts = cluster.config.priority, cluster.accounts
        limits = [each.limits for each in accounts.associations.values()]
        limits += [each.limits for each in accounts.qos.values()]
        measures = {LIMITS[name].measure for some in limits for name, _, _ in some}
        known["drifts"] = bool(
            (settings.multifactor and any(f.drifts and f.in_use(settings) for f in FACTORS))
            or Measure.USED_MINUTES in measures
            or cluster.reservations
            or cluster.config.preempt_type
        )
    return known["drifts"]
