"""The part of the state that scheduling needs. Each scheduling actor folds a copy of its own."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from ctld.model.accounts import Accounts
from ctld.model.config import Config, Configured
from ctld.model.events import changes_cluster
from ctld.model.holdings import FOREVER, Holdings, Releases
from ctld.model.jobs import NO_LIMIT, Route, Run
from ctld.model.layout import Mask, layout_of
from ctld.model.limits import (
    Bounds,
    Gauge,
    Measure,
    Scope,
    bounds_of,
    count_jobs,
    license_gauge,
    measures_of,
)
from ctld.model.nodes import NodeStatus
from ctld.model.queue import Queue
from ctld.model.reservations import Reservation
from ctld.model.returns import Returns
from ctld.model.tally import Routes
from ctld.model.usage import Usage


class Cluster:
    def __init__(self) -> None:
        self.config = self.config_on_file = Config()
        self.accounts = Accounts()
        self.reservations: dict[str, Reservation] = {}
        self.node_status: dict[str, NodeStatus] = {}
        self.queue = Queue()
        self.runs: dict[int, Run] = {}
        self.usage: dict[Route, Usage] = {}
        self.recent_runs_s: dict[str, tuple[float, ...]] = {}  # By user, the latest first.
        self.rules_version = 0

        # What follows is derived, so snapshots leave it out.
        self._revisions = 0
        self.lay_out()

    def lay_out(self) -> None:
        """Derive all that rests on the configuration."""
        self.layout = layout_of(self.config)
        self.node_status = {n: self.node_status.get(n, NodeStatus()) for n in self.layout.groups}
        working = [self.node_status[name].takes_work for name in self.layout.names]
        self.up: Mask = np.array(working, bool)
        self._holdings: Holdings | None = None
        self._releases: Releases | None = None
        self._returns: Returns | None = None
        self.rules_changed()

    def rules_changed(self) -> None:
        """Forget what was derived from the configuration, the accounts or the reservations."""
        self.rules_version += 1
        self._running: dict[Gauge, int] | None = None
        self._jobs_on: dict[Gauge, dict[str, int]] = {}
        self._memos: dict[str, dict[Any, Any]] = defaultdict(dict)
        self._measures: frozenset[Measure] | None = None
        self._bounds: dict[Route, Bounds] = {}
        self._scopes: dict[Routes, frozenset[Scope]] = {}

    # The next four are kept up only once they have been asked for, which spares a replay and
    # most actors the work.

    @property
    def holdings(self) -> Holdings:
        if self._holdings is None:
            self._holdings = Holdings(self.layout)
            for run in self.runs.values():
                self._holdings.count(run, 1)
        return self._holdings

    @property
    def releases(self) -> Releases:
        if self._releases is None:
            self._releases = Releases(self.layout)
            for job_id, run in self.runs.items():
                self._releases.add(job_id, run, self.free_at(run))
        return self._releases

    @property
    def returns(self) -> Returns:
        if self._returns is None:
            self._returns = Returns()
            for run in self.runs.values():
                self._returns.count(run, self.free_at(run), 1)
        return self._returns

    @property
    def running(self) -> dict[Gauge, int]:
        if self._running is None:
            self._running = {}
            for run in self.runs.values():
                self._gauge(self._running, run, 1)
        return self._running

    @property
    def measures(self) -> frozenset[Measure]:
        """The kinds of limit that are set anywhere."""
        if self._measures is None:
            self._measures = measures_of(self.accounts)
        return self._measures

    def jobs_on_nodes(self, gauge: Gauge) -> dict[str, int]:
        """For a gauge that counts nodes."""
        return self._jobs_on[gauge] if gauge in self.running else {}

    def _gauge(self, running: dict[Gauge, int], run: Run, sign: int) -> None:
        bounds = self.bounds(run.route)
        if bounds.gauges:
            bounds.add_to(running, run.tres, run.limit_s, sign)
        for gauge in bounds.node_gauges:
            count_jobs(on_node := self._jobs_on.setdefault(gauge, {}), run.shares, sign)
            running[gauge] = len(on_node)

    @property
    def licenses_used(self) -> dict[str, int]:
        """By TRES name."""
        gauges = [license_gauge(name) for name, _ in self.config.licenses]
        return {gauge.tres: self.running.get(gauge, 0) for gauge in gauges}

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
        return self._memos[name]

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
            found = self._bounds[route] = bounds_of(
                self.accounts, partition, route, self.config.licenses
            )
        return found

    def scopes(self, routes: Routes) -> frozenset[Scope]:
        found = self._scopes.get(routes)
        if found is None:
            each = (scope for route in routes for scope in self.bounds(route).scopes)
            found = self._scopes[routes] = frozenset(each)
        return found

    def set_node_status(self, name: str, status: NodeStatus) -> None:
        self._revisions += 1
        self.node_status[name] = status
        self.up[self.layout.index[name]] = status.takes_work

    def change_run(self, job_id: int, run: Run | None, at: float) -> None:
        """Start, alter or end an attempt, with its resources, limits and usage."""
        self._revisions += 1
        if old := self.runs.get(job_id):
            if self._releases:
                self._releases.remove(job_id)
            self._count(old, -1, at)
        if run:
            self.runs[job_id] = run
            if self._releases:
                self._releases.add(job_id, run, self.free_at(run))
            self._count(run, 1, at)
        else:
            del self.runs[job_id]

    def free_at(self, run: Run) -> int:
        """The second by which the attempt should have given its resources back."""
        unbounded = run.limit_s == NO_LIMIT or run.suspended_at is not None
        due_at = FOREVER if unbounded else math.floor(run.due_at)
        if run.stop is None:
            return due_at
        return min(due_at, math.ceil(run.stopped_at + run.stop.grace_s + self.config.kill_wait_s))

    def _count(self, run: Run, sign: int, at: float) -> None:
        if self._holdings:
            self._holdings.count(run, sign)
        if self._returns:
            self._returns.count(run, self.free_at(run), sign)
        if self._running is not None:
            self._gauge(self._running, run, sign)
        if run.suspended_at is not None:
            return
        route = run.route
        if (usage := self.usage.get(route)) is None:
            usage = self.usage[route] = Usage(at, {}, {})
        usage.advance(at, self.config.priority.half_life_s)
        qos = self.accounts.qos.get(route.qos)
        usage.count(run.tres, qos.usage_factor if qos else 1.0, sign)


@changes_cluster(Configured)
def _configure(cluster: Cluster, event: Configured, at: float) -> None:
    for usage in cluster.usage.values():
        usage.advance(at, cluster.config.priority.half_life_s)
    cluster.config, cluster.config_on_file = event.config, event.on_file
    cluster.lay_out()
