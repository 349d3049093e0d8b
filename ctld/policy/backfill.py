"""Plans starts for the first waiting jobs, and finds the jobs that delay none of them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ctld.model.jobs import NO_LIMIT
from ctld.model.layout import CPU, Ints, Mask
from ctld.model.queue import JOINED, Demand, Rows
from ctld.policy import calendar
from ctld.policy.admission import Admission, Start
from ctld.policy.catalog import Catalog
from ctld.policy.limits import Block
from ctld.policy.main_pass import MAX_STARTS
from ctld.policy.need import Need, Reach
from ctld.policy.placement import Shares, evened, take
from ctld.policy.put_off import PutOff
from ctld.policy.sieve import Candidate, Sieve, candidate_at, shortest_limit_s
from ctld.policy.slices import Sliced
from ctld.policy.timeline import ANY_LIMIT, Timeline

MAX_PLANS_FOR_AN_ARRAY = 20
_DEMANDS_PER_FAILURE = 200
_VISITS_PER_LESSON = 20  # Learning from a failure costs about as much as this many more.


class Plan(NamedTuple):
    at: int  # FOREVER if it waits for a job that has no time limit.
    candidate: Candidate
    shares: Shares


def backfill(catalog: Catalog, order: Ints, now: float) -> Sliced[BackfillPass]:
    work = BackfillPass(catalog, now)
    yield from work.run(order)
    yield from work.try_other_candidates()
    return work


class BackfillPass:
    def __init__(self, catalog: Catalog, now: float) -> None:
        self.catalog = catalog
        self.cluster = cluster = catalog.cluster
        self.admission = Admission(cluster, now)
        self._timeline: Timeline | None = None
        self._free = cluster.holdings.free.copy()  # Until a plan needs the timeline, this will do.
        self._idle_cpus = int(np.maximum(self._free[CPU], 0).dot(cluster.up))
        self._put_off = PutOff(cluster, self._idle_cpus, now)
        self.starts: list[tuple[int, Start]] = []  # Each with its row.
        self._most_starts: float = MAX_STARTS
        self.plans: list[Plan] = []
        self._unkept: Mask = cluster.up.copy()
        self._kept_for: dict[int, list[Ints]] = {}  # The nodes on which each job is first.
        self._sieve = Sieve(catalog)
        self._started: dict[int, int] = {}
        self._planned: dict[int, list[Plan]] = {}
        self._depth_left = dict.fromkeys(cluster.layout.partitions, cluster.config.reserve_depth)
        self._unplannable_demands: Mask = np.zeros(len(catalog.queue.demands.values), bool)
        self._kept_whole: set[Reach] = set()
        self._failures: dict[Reach, int] = {}

    @property
    def timeline(self) -> Timeline:
        if self._timeline is None:
            self._timeline = timeline = Timeline(self.cluster, self.admission.now)
            for _, start in self.starts:
                timeline.book(timeline.now, start.limit_s, start.shares, start.route.partition)
        return self._timeline

    def run(self, order: Ints, forecasting: bool = False) -> Sliced[None]:
        """It stops once nothing more can start now, unless every plan is wanted."""
        yield from self.catalog.catch_up()
        self._most_starts = math.inf if forecasting else MAX_STARTS
        for candidate in self._sieve.walk(order, self._may_get_plans):
            if candidate is None:
                yield
                continue
            lacks_cpus = candidate.need.least_cpus > self._idle_cpus
            if lacks_cpus and not (forecasting or self._timeline) and self._put_off.add(candidate):
                continue
            if candidate.limit_s > self._put_off.clear_s:
                yield from self._consider_put_off()
            yield from self._consider(candidate)
            if not forecasting and self.starts and self._is_done():
                return

    def _consider_put_off(self) -> Sliced[None]:
        for candidate in self._put_off.take():
            yield from self._consider(candidate)

    def _is_done(self) -> bool:
        return len(self.starts) >= MAX_STARTS or self._idle_cpus <= 0

    def is_at_depth(self) -> bool:
        """Whether no partition with a plan has room for another."""
        return not any(self._depth_left[plan.candidate.route.partition] for plan in self.plans)

    def try_other_candidates(self) -> Sliced[None]:
        """A job's own planned start must not keep it from starting now by another route."""
        queue = self.catalog.queue
        for job_id, (plan, *more) in list(self._planned.items()):
            if more or len(rows := queue.rows_of(job_id)) == 1 or plan.candidate.times > 1:
                continue
            self._book(plan, -1)
            others = [candidate_at(self.catalog, row) for row in rows if row != plan.candidate.row]
            joined = [each for each in others if queue.rows["standing"][each.row] == JOINED]
            if any(not self._block(each) and self._start(each) for each in joined):
                self.plans.remove(plan)
                del self._planned[job_id]
            else:
                self._book(plan)
            yield

    def _block(self, candidate: Candidate) -> bool:
        block = self.admission.block(
            candidate.route, candidate.ask, candidate.need, candidate.limit_s
        )
        if block:
            self._sieve.block(candidate, block)
        return block is not None

    def _consider(self, candidate: Candidate) -> Sliced[None]:
        job_id = candidate.job_id
        planned = self._planned.get(job_id, [])
        while self._started.get(job_id, 0) + len(planned) < candidate.times:
            if len(self.starts) >= self._most_starts or self._block(candidate):
                return
            if planned or not self._start(candidate):
                if self._put_off.candidates:
                    yield from self._consider_put_off()
                if not self._plan(candidate):
                    if self._sieve.rows_ahead > _VISITS_PER_LESSON:
                        self._learn(candidate)
                    return
                planned = self._planned[job_id]
                if len(planned) == MAX_PLANS_FOR_AN_ARRAY:
                    return
            yield

    def _start(self, candidate: Candidate) -> bool:
        row, job_id, route, ask, need, limit_s = candidate[:6]
        if need.least_cpus > self._idle_cpus:
            return False
        limit_s = self.admission.limit_s(route, ask, need, limit_s)
        limits = [limit_s]
        if (shortest_s := shortest_limit_s(ask, limit_s)) < limit_s:
            limits += [
                gap
                for gap in reversed(self.gaps_s())
                if shortest_s <= gap < min(limit_s, ANY_LIMIT)
            ]
        for limit_s in limits:
            if shares := self.fit(candidate, 0, limit_s):
                if timeline := self._timeline:
                    timeline.book(timeline.now, limit_s, shares, route.partition)
                else:
                    take(self.cluster.layout, self._free, shares, route.partition)
                self.admission.count(route, ask, shares, limit_s)
                self._idle_cpus -= sum([share.cpus for share in shares])
                self._started[job_id] = self._started.get(job_id, 0) + 1
                self.starts.append((row, Start(job_id, route, ask, shares, limit_s)))
                return True
        return False

    def gaps_s(self) -> list[int]:
        """The time limits beyond each of which less is open to a job that starts now."""
        now = self.admission.now
        reserved = [
            int(start - now)
            for each in self.cluster.reservations.values()
            for start, _ in calendar.turns(each, now)
            if start > now
        ]
        return sorted({*self.timeline.gaps_s(), *reserved})

    def fit(self, candidate: Candidate, slot: int, limit_s: int) -> Shares | None:
        """Where it could run from this slot without delaying any plan or passing any limit."""
        route, nodes = candidate.route, self.cluster.up
        if self.cluster.reservations:
            moment = self.timeline.times[slot] if slot else self.admission.now
            if limit_s > calendar.longest_run_s(self.cluster, route, moment):
                return None
            nodes = calendar.open_nodes(self.cluster, route, moment, limit_s)
        if slot == 0 and limit_s == NO_LIMIT:
            nodes = nodes & self._not_kept_from(candidate.job_id)
        low = self.timeline.low(slot, limit_s) if slot or self._timeline else self._free
        usable = nodes & (low[CPU] > 0)
        shares = self.admission.place(route, candidate.ask, candidate.need, limit_s, low, usable)
        return None if isinstance(shares, Block) else shares

    def earliest(self, candidate: Candidate) -> Plan | None:
        route, ask, need = candidate.route, candidate.ask, candidate.need
        limit_s = self.admission.limit_s(route, ask, need, candidate.limit_s)
        nodes = need.reach.among(self.cluster.up)
        for slot in self.timeline.promising_slots(nodes, need.least_cpus, limit_s):
            if shares := self.fit(candidate, slot, limit_s):
                return Plan(self.timeline.times[slot], _lasting(candidate, limit_s), shares)
        return None

    def _plan(self, candidate: Candidate) -> bool:
        route, need, admission = candidate.route, candidate.need, self.admission
        if need.reach in self._kept_whole and not self._depth_left[route.partition]:
            return False
        if admission.room.node_blocks(route, need.least_nodes):
            return False  # It waits for a limit, and may start only by sharing nodes at once.
        if not admission.could_run_on(need, self.cluster.up):
            self._unplannable_demands[candidate.demand_number] = True
            self._sieve.limit_time(candidate.demand_number, 0)
            return False
        if not route.reservation and need.reach not in self._kept_whole:
            self._keep_nodes(candidate)
        # A full reservation keeps nothing.
        if route.reservation or not self._depth_left[route.partition]:
            return False
        self._depth_left[route.partition] -= 1
        if plan := self.earliest(candidate):
            self._book(plan)
            self.plans.append(plan)
            self._planned.setdefault(candidate.job_id, []).append(plan)
        return plan is not None

    def _keep_nodes(self, candidate: Candidate) -> None:
        """A job with no time limit could hold them for ever, so none may pass this one there."""
        need, admission = candidate.need, self.admission
        nodes = admission.open_nodes(candidate.route, candidate.limit_s)
        if nodes is self.cluster.up:
            self._kept_whole.add(need.reach)
        elif not admission.could_run_on(need, nodes):
            return
        if len(kept := need.reach.among(nodes & self._unkept)):
            self._unkept[kept] = False
            self._kept_for.setdefault(candidate.job_id, []).append(kept)

    def _not_kept_from(self, job_id: int) -> Mask:
        nodes = self._unkept.copy()
        for own in self._kept_for.get(job_id, ()):
            nodes[own] = True
        return nodes

    def _book(self, plan: Plan, sign: int = 1) -> None:
        """A planned start counts against limits as a real one does."""
        at, (_, _, route, ask, need, limit_s, _, _, _), shares = plan
        waits = at > self.timeline.now
        self.timeline.book(
            at, limit_s, evened(shares, need) if waits else shares, route.partition, sign
        )
        self.admission.count(route, ask, shares, limit_s, sign, planned=waits)

    def _may_get_plans(self, rows: Rows) -> Mask:
        open_partitions = [name for name, left in self._depth_left.items() if left]
        if not open_partitions:
            return np.zeros(len(rows), bool)
        numbers = {name: at for at, name in enumerate(self._depth_left)}
        partition = self.catalog.column(
            "partition to plan in",
            lambda demand, _: -1 if demand.reservation else numbers.get(demand.partition, -1),
        )
        has_depth = np.array([*self._depth_left.values(), 0]) > 0
        wanted: Mask = has_depth[partition[rows["demand"]].astype(np.int64)]
        wanted &= ~self._unplannable_demands[rows["demand"]]
        return wanted

    def _learn(self, candidate: Candidate) -> None:
        """Bound the time limit with which any job that uses these nodes could start now."""
        reach, catalog = candidate.need.reach, self.catalog
        if not self.cluster.bounds(candidate.route).caps:
            shortest_s = shortest_limit_s(candidate.ask, candidate.limit_s)
            self._sieve.limit_time(candidate.demand_number, shortest_s - 1)
        failures = self._failures[reach] = self._failures.get(reach, 0) - 1
        if failures >= 0:
            return
        demands = np.array(catalog.demands_of_reach[reach])
        self._failures[reach] = len(demands) // _DEMANDS_PER_FAILURE
        nodes = reach.among(self.cluster.up & (self.timeline.free[0, CPU] > 0))
        longest_s = np.zeros(len(demands), np.int64)
        if len(nodes):
            gaps_s = self.timeline.gaps_s()
            lows = self.timeline.lows_by_gap(nodes)
            lows = lows * (lows[:, CPU : CPU + 1] > 0)
            # Availability only falls as the time limit grows, so each bound is one binary search.
            in_all = -np.add.reduce(lows[:, CPU], axis=1)
            fitting = in_all.searchsorted(-catalog.least("cpu")[demands], "right")
            for column, most in enumerate(-np.maximum.reduce(lows, axis=2).T):
                wanted = catalog.column(("on a node", column), _on_a_node(column))[demands]
                np.minimum(fitting, most.searchsorted(-wanted, "right"), out=fitting)
            longest_s = np.array([0, *gaps_s])[fitting]
        self._sieve.limit_time(demands, longest_s)


def _lasting(candidate: Candidate, limit_s: int) -> Candidate:
    return candidate if limit_s == candidate.limit_s else candidate._replace(limit_s=limit_s)


def _on_a_node(column: int) -> Callable[[Demand, Need], float]:
    """The least of a resource that the busiest node of the job must have."""

    def amount(demand: Demand, need: Need) -> float:
        tasks = max(need.sizing.fewest_tasks, -(-need.shape.tasks // need.max_nodes))
        return next((rate.amount(tasks) for rate in need.sizing.rates if rate.column == column), 0)

    return amount
