"""The main pass: start jobs in rank order. One that must wait keeps the nodes that it could use."""

import attrs
import numpy as np

from ctld.model.layout import CPU, Ints, Mask
from ctld.policy.admission import Admission, Start
from ctld.policy.catalog import Catalog
from ctld.policy.limits import Block
from ctld.policy.placement import Shares, take
from ctld.policy.preemption import Eviction, Evictor, may_preempt_any
from ctld.policy.sieve import Candidate, Sieve
from ctld.policy.slices import Sliced

# So that one commit stays short. The next pass carries on.
MAX_STARTS = 256


@attrs.define
class Verdict:
    starts: list[tuple[int, Start]] = attrs.field(factory=list)  # Each with its row.
    evictions: list[Eviction] = attrs.field(factory=list)
    heads: set[int] = attrs.field(factory=set)  # Rows that are first in line for some node.
    blocks: dict[int, Block] = attrs.field(factory=dict)  # Met only once nodes were chosen.
    gap: bool = False  # CPUs are idle that backfill might use.


class MainPass:
    def __init__(self, catalog: Catalog, now: float) -> None:
        self._catalog = catalog
        self._cluster = cluster = catalog.cluster
        self.admission = Admission(cluster, now)
        self.free = cluster.holdings.free.copy()
        self._unkept: Mask = cluster.up.copy()
        self._open: Mask = self._unkept & (self.free[CPU] > 0)
        # Nodes that are kept only for jobs whose victims are chosen can still be fought over.
        self._contestable = self._unkept.copy() if cluster.config.preempt_type else self._unkept
        self._evictor: Evictor | None = None
        self._sieve = Sieve(catalog)
        self._started: dict[int, int] = {}
        self._evicting: dict[int, int] = {}  # How many tasks of each job have their victims.
        self.verdict = Verdict()

    def run(self, order: Ints, to_the_end: bool = False) -> Sliced[Verdict]:
        """It stops when nothing more can start, unless it is to find every head of a line."""
        preemptive = bool(self._cluster.config.preempt_type)
        contested = self._contestable if preemptive or to_the_end else self._open
        if not (len(order) and np.count_nonzero(contested)):
            return self.verdict
        yield from self._catalog.catch_up()
        for candidate in self._sieve.walk(order):
            if candidate is None:
                yield
                continue
            preempts = preemptive and may_preempt_any(self._cluster, candidate.route)
            wanted = self._contestable if preempts else self._unkept if to_the_end else self._open
            if candidate.need.reach.first_among(wanted) is None:
                self._sieve.close(candidate.need.reach)
            else:
                self._consider(candidate, preempts)
            if len(self.verdict.starts) >= MAX_STARTS or not np.count_nonzero(wanted):
                break
        if self._evictor:
            # One that has started by another of its candidates needs no victims after all.
            evictions = self._evictor.evictions
            self.verdict.evictions = [e for e in evictions if e.for_job not in self._started]
        return self.verdict

    def adopt(self, start: Start) -> bool:
        """Take on a start that backfill has found, if it still fits beside those of this pass."""
        queue = self._cluster.queue
        if not self.admission.allows(start, self.free):
            return False
        if self._times_started(start.job_id) >= queue.count(start.job_id):
            return False
        if self._evictor and not self._evictor.spares(start.shares, start.route.partition):
            return False
        self._book(start)
        return True

    def _book(self, start: Start) -> None:
        layout = self._cluster.layout
        self.admission.count(start.route, start.ask, start.shares, start.limit_s)
        take(layout, self.free, start.shares, start.route.partition)
        for share in start.shares:
            if self.free.item(CPU, node := layout.index[share.node]) <= 0:
                self._open[node] = False
        if self._evictor:
            self._evictor.started(start.shares, start.route.partition)
        self._started[start.job_id] = self._started.get(start.job_id, 0) + 1

    def _times_started(self, job_id: int) -> int:
        return self._started.get(job_id, 0)

    def _consider(self, candidate: Candidate, preempts: bool) -> None:
        row, job_id, route, ask, need, limit_s, times, _, _ = candidate
        admission = self.admission
        while self._times_started(job_id) < times and len(self.verdict.starts) < MAX_STARTS:
            if block := admission.block(route, ask, need, limit_s):
                self._sieve.block(candidate, block)
                return
            limit_s = admission.limit_s(route, ask, need, limit_s)
            nodes = admission.open_nodes(route, limit_s)
            usable = self._open if nodes is self._cluster.up else nodes & self._open
            shares = admission.place(route, ask, need, limit_s, self.free, usable)
            if shares is None:
                most = admission.room.most_nodes(route)
                self._wait(candidate._replace(limit_s=limit_s), nodes, most, preempts)
                return
            if isinstance(shares, Block):
                self.verdict.blocks[row] = shares
                if admission.room.node_blocks(route, need.least_nodes):
                    self.verdict.gap = True  # The nodes that it may share are kept for another.
                    if usable is self._open:
                        self._sieve.block(candidate, shares)
                return
            start = Start(job_id, route, ask, shares, limit_s)
            self._book(start)
            self.verdict.starts.append((row, start))

    def _wait(self, candidate: Candidate, nodes: Mask, most_nodes: int, preempts: bool) -> None:
        need, reach = candidate.need, candidate.need.reach
        self.verdict.gap |= reach.first_among(self._open) is not None
        if not self.admission.could_run_on(need, nodes, most_nodes):
            if not self.admission.could_run_on(need, self._cluster.up):
                self._sieve.limit_time(candidate.demand_number, 0)
            elif most_nodes >= need.max_nodes:
                self._sieve.limit_time(candidate.demand_number, candidate.limit_s - 1)
            return
        could = reach.among(nodes)
        if np.count_nonzero(self._unkept[could]):
            self.verdict.heads.add(candidate.row)
        if not (preempts and self._evict_for(candidate, nodes, most_nodes)):
            if candidate.route.reservation:  # A full reservation keeps nothing.
                return
            self._contestable[could] = False
        self._unkept[could] = self._open[could] = False
        if len(could) < len(reach.nodes) and most_nodes >= need.max_nodes:
            self._sieve.limit_time(candidate.demand_number, candidate.limit_s - 1)

    def _evict_for(self, candidate: Candidate, nodes: Mask, most_nodes: int) -> bool:
        _, job_id, route, ask, need, limit_s, times, _, _ = candidate
        admission, usable = self.admission, nodes & self._contestable
        if self._evictor is None:
            self._evictor = Evictor(self._cluster, admission.now, self.free)

        def within_limits(shares: Shares) -> bool:
            return not admission.block_on(route, ask, shares, limit_s)

        for _ in range(min(times - self._evicting.get(job_id, 0), MAX_STARTS)):
            if admission.room.block(route, need.least, limit_s):
                break
            shares = self._evictor.make_room(candidate, usable, most_nodes, within_limits)
            if shares is None:
                return False
            admission.count(route, ask, shares, limit_s)
            self._evicting[job_id] = self._evicting.get(job_id, 0) + 1
        return True
