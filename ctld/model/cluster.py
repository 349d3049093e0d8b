"""The part of the state that scheduling needs. Each scheduling actor folds a copy of its own."""

import functools
import math
from typing import Any

import numpy as np

from ctld.model.accounts import Accounts
from ctld.model.config import Config, Configured
from ctld.model.events import changes_cluster
from ctld.model.holdings import FOREVER, Holdings
from ctld.model.jobs import NO_LIMIT, Amounts, Route, Run
from ctld.model.layout import Mask, layout_of
from ctld.model.limits import Bounds, Measure, Scope, bounds_of
from ctld.model.nodes import NodeStatus
from ctld.model.queue import Queue
from ctld.model.reservations import Reservation
from ctld.model.tally import ONE_JOB, Routes, Tally
from ctld.model.usage import CHARGED, Meter

RUN_SECONDS = "run:"  # Before a TRES name in `running`: its amount times the time limit.


class Cluster:
    def __init__(self) -> None:
        self.config = self.config_on_file = Config()
        self.accounts = Accounts()
        self.reservations: dict[str, Reservation] = {}
        self.node_status: dict[str, NodeStatus] = {}
        self.queue = Queue()
        self.runs: dict[int, Run] = {}
        self.usage: dict[Route, Meter] = {}
        self.recent_runs_s: dict[str, tuple[float, ...]] = {}  # By user, the latest first.
        self.rules_version = 0

        # What follows is derived, so snapshots leave it out.
        self._revisions = 0
        self._tallies: list[Tally] = []
        self.running = self.new_tally()
        self.licenses_used: dict[str, int] = {}
        self.lay_out()

    def lay_out(self) -> None:
        """Derive all that rests on the configuration."""
        self.layout = layout_of(self.config)
        self.node_status = {n: self.node_status.get(n, NodeStatus()) for n in self.layout.groups}
        working = [self.node_status[name].takes_work for name in self.layout.names]
        self.up: Mask = np.array(working, bool)
        self.holdings = Holdings(self.layout)
        for job_id, run in self.runs.items():
            self._hold(job_id, run)
        self.rules_changed()

    def rules_changed(self) -> None:
        """Forget what was derived from the configuration, the accounts or the reservations."""
        self.rules_version += 1
        self._memos: dict[str, dict[Any, Any]] = {}
        self._bounds: dict[Route, Bounds] = {}
        self._scopes: dict[Routes, frozenset[Scope]] = {}
        for tally in self._tallies:
            tally.rescope()

    def new_tally(self) -> Tally:
        """A tally that follows the limits as they change."""
        self._tallies.append(Tally(self.scopes))
        return self._tallies[-1]

    @property
    def version(self) -> tuple[int, int]:
        """While this stands, what is known of a row, a route or a demand by its number holds."""
        return self.rules_version, self.queue.epoch

    @property
    def revision(self) -> tuple[int, int, int]:
        """While this stands, nothing has changed but that jobs have joined the queue."""
        return self.rules_version, self.queue.revisions, self._revisions

    def memo(self, name: str) -> dict[Any, Any]:
        """A place for what a pure function of the rules has worked out, until they change."""
        return self._memos.setdefault(name, {})

    def routes_charged_to(self, scope: Scope) -> list[Route]:
        charged = self.memo("charged")
        if charged.get(None) != len(self.usage):
            charged.clear()
            charged[None] = len(self.usage)
            for route in self.usage:
                for each in self.bounds(route).scopes:
                    charged.setdefault(each, []).append(route)
        routes: list[Route] = charged.get(scope, [])
        return routes

    def bounds(self, route: Route) -> Bounds:
        found = self._bounds.get(route)
        if found is None:
            partition = self.layout.partitions.get(route.partition)
            found = self._bounds[route] = bounds_of(self.accounts, partition, route)
        return found

    def scopes(self, routes: Routes) -> frozenset[Scope]:
        found = self._scopes.get(routes)
        if found is None:
            each = (scope for route in routes for scope in self.bounds(route).scopes)
            found = self._scopes[routes] = frozenset(each)
        return found

    def has_limit(self, route: Route, measure: Measure) -> bool:
        return any(cap.limit.measure is measure for cap in self.bounds(route).caps)

    def set_node_status(self, name: str, status: NodeStatus) -> None:
        self._revisions += 1
        self.node_status[name] = status
        self.up[self.layout.index[name]] = status.takes_work

    def change_run(self, job_id: int, run: Run | None, at: float) -> None:
        """Start, alter or end an attempt, with its resources, limits and usage."""
        self._revisions += 1
        old = self.runs.get(job_id)
        if old:
            self.holdings.release(job_id)
            self.count_run(old, -1)
            self._charge(old, -1, at)
        if run:
            self.runs[job_id] = run
            self._hold(job_id, run)
            self.count_run(run, 1)
            self._charge(run, 1, at)
        else:
            del self.runs[job_id]

    def count_run(self, run: Run, sign: int) -> None:
        self.running.add((run.route,), claim(run.tres, run.limit_s), sign)
        for name, count in run.tres:
            if name.startswith("license/"):
                self.licenses_used[name] = self.licenses_used.get(name, 0) + sign * count

    def free_at(self, run: Run) -> int:
        """The second by which the attempt should have given its resources back."""
        unbounded = run.limit_s == NO_LIMIT or run.suspended_at is not None
        due_at = FOREVER if unbounded else math.floor(run.due_at)
        if run.stop is None:
            return due_at
        return min(due_at, math.ceil(run.stopped_at + run.stop.grace_s + self.config.kill_wait_s))

    def _hold(self, job_id: int, run: Run) -> None:
        self.holdings.hold(job_id, run, self.free_at(run))

    def _charge(self, run: Run, sign: int, at: float) -> None:
        if run.suspended_at is not None:
            return
        meter = self.usage.get(run.route) or Meter(at, {}, {})
        meter = meter.advanced(at, self.config.priority.half_life_s)
        meter = meter.at_new_rate(ONE_JOB + run.tres, sign)
        qos = self.accounts.qos.get(run.route.qos)
        meter.rate[CHARGED] = meter.rate.get("billing", 0.0) * (qos.usage_factor if qos else 1.0)
        self.usage[run.route] = meter


def claim(tres: Amounts, limit_s: int) -> Amounts:
    """All that a job adds to the totals of running jobs."""
    return (*ONE_JOB, *tres, *[(name, count * limit_s) for name, count in _by_the_second(tres)])


@functools.lru_cache(maxsize=4096)
def _by_the_second(tres: Amounts) -> Amounts:
    return tuple((RUN_SECONDS + name, count) for name, count in tres)


@changes_cluster(Configured)
def _configure(cluster: Cluster, event: Configured, at: float) -> None:
    half_life_s = cluster.config.priority.half_life_s
    cluster.usage = {
        route: meter.advanced(at, half_life_s) for route, meter in cluster.usage.items()
    }
    cluster.config, cluster.config_on_file = event.config, event.on_file
    cluster.lay_out()
