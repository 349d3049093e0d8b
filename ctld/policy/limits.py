"""Whether a limit stops a job, and which."""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ctld.model.cluster import Cluster
from ctld.model.jobs import NO_LIMIT, Amounts, Route, Share
from ctld.model.limits import JOBS as JOBS
from ctld.model.limits import WALL as WALL
from ctld.model.limits import Cap, Gauge, Measure, Scope, count_jobs, counts_of, license_gauge
from ctld.model.state import State

_CAPS_AT_ONCE = (Measure.RUNNING, Measure.JOB)
_TRES_WORDS = {"cpu": "Cpu", "mem": "Memory", "node": "Node", "billing": "Billing"}
# Slurm spells these reasons otherwise than their neighbours.
_SPELLINGS = {
    "GrpMemoryLimit": "GrpMemLimit",
    "AssocMaxMemory": "AssocMaxMem",
    "GrpGRESLimit": "GrpGRES",
    "GrpBillingLimit": "GrpBilling",
    "GrpLicenseLimit": "GrpLicense",
    "GrpCpuMinutes": "GrpCPUMinutes",
    "GrpCpuRunMinutes": "GrpCPURunMinutes",
    "QOSMinCpu": "QOSMinCpuNotSatisfied",
}


class Block(NamedTuple):
    """Why a candidate may not start, whatever nodes are free."""

    reason: str  # Slurm's word for it.
    cap: Cap | None = None
    used: int = 0  # By other jobs. Like `wanted`, it is in the cap's unit.
    wanted: int = 0
    # Every job of this route that wants more than `room` of this is stopped too: a TRES, JOBS, or
    # WALL for its time limit. Empty if no such rule holds.
    scarce: str = ""
    room: int = 0
    cause: str = ""  # In words, where there is no cap to describe.


@functools.lru_cache(maxsize=1 << 14)
def reason_for(cap: Cap) -> str:
    of_qos = bool(cap.scope.qos)
    word = _TRES_WORDS.get(cap.tres) or ("GRES" if cap.tres.startswith("gres/") else "License")
    reason = (cap.limit.qos_reason if of_qos else cap.limit.association_reason).format(word)
    for regular, slurms in _SPELLINGS.items():
        reason = reason.replace(regular, slurms)
    bare = word not in ("Cpu", "Node") and reason.endswith(("PerJobLimit", "PerUserLimit"))
    return reason.removesuffix("Limit") if bare and cap.tres not in (JOBS, WALL) else reason


def job_block(cluster: Cluster, route: Route, tres: Amounts, limit_s: int) -> Block | None:
    """A limit that the job breaks all by itself."""
    counts = counts_of(tres)
    if block := _partition_block(cluster, route, counts, limit_s):
        return block
    for cap in cluster.bounds(route).caps:
        if block := _cap_block(cap, 0, counts, limit_s):
            return block
    return None


def submit_block(
    state: State, route: Route, count: int, counted: frozenset[Scope] = frozenset()
) -> Block | None:
    """`counted` are the scopes in which these jobs count already."""
    for cap in state.cluster.bounds(route).caps:
        if cap.limit.measure is Measure.SUBMITTED and cap.scope not in counted:
            used = state.submitted.total(cap.scope)
            if used + count > cap.value:
                return Block(reason_for(cap), cap, used, count)
    return None


def _partition_block(
    cluster: Cluster, route: Route, tres: Mapping[str, int], limit_s: int
) -> Block | None:
    partition, nodes = cluster.layout.partitions.get(route.partition), tres.get("node", 1)
    if partition is None:
        return None
    qos = cluster.accounts.qos.get(route.qos)
    waived = qos.flags if qos else ()
    if limit_s > partition.max_time_s and "PartitionTimeLimit" not in waived:
        return Block("PartitionTimeLimit", None, 0, limit_s, WALL, partition.max_time_s)
    if nodes > partition.max_nodes and "PartitionMaxNodes" not in waived:
        return Block("PartitionNodeLimit", None, 0, nodes, "node", partition.max_nodes)
    if nodes < partition.min_nodes and "PartitionMinNodes" not in waived:
        return Block("PartitionNodeLimit", None, 0, nodes)
    return None


def _cap_block(cap: Cap, used: int, tres: Mapping[str, int], limit_s: int) -> Block | None:
    measure = cap.limit.measure
    wanted = 1 if cap.tres in (JOBS, WALL) else tres.get(cap.tres, 0)
    scarce = ""
    if measure in _CAPS_AT_ONCE:
        wanted, scarce = limit_s if cap.tres == WALL else wanted, cap.tres
    elif measure in (Measure.SUBMITTED, Measure.ACCRUING):
        return None
    elif measure is Measure.JOB_MINIMUM:
        return Block(reason_for(cap), cap, 0, wanted) if wanted < cap.value else None
    elif measure is Measure.JOB_PER_NODE:
        wanted = -(-wanted // tres.get("node", 1))
    else:
        wanted = limit_s if cap.tres == WALL else -(-wanted * limit_s // 60)
    if not wanted or used + wanted <= cap.value:
        return None
    room = max(0, cap.value - used)
    if not room and cap.tres in ("cpu", WALL):
        scarce = JOBS
    return Block(reason_for(cap), cap, used, wanted, scarce, room)


class Room:
    """What the limits leave, as a pass adds starts to those that the cluster has."""

    def __init__(self, cluster: Cluster, now: float) -> None:
        self._cluster = cluster
        self._now = now
        self._unchecked_s: dict[Route, int] = cluster.memo("unchecked")
        self._taken: dict[Gauge, int] = {}
        self._jobs_on: dict[Gauge, dict[str, int]] = {}
        self._consumed: dict[tuple[Scope, str], float] = {}

    def unchecked_s(self, route: Route) -> int:
        """The time limit up to which no job of this route meets any limit, or -1."""
        found = self._unchecked_s.get(route)
        if found is None:
            cluster = self._cluster
            partition = cluster.layout.partitions.get(route.partition)
            found = -1
            if partition and partition.max_nodes == NO_LIMIT and partition.min_nodes <= 1:
                limited = cluster.bounds(route).caps or cluster.config.licenses or route.reservation
                found = -1 if limited else partition.max_time_s
            self._unchecked_s[route] = found
        return found

    def block(
        self, route: Route, tres: Amounts, limit_s: int, shares: tuple[Share, ...] | None = None
    ) -> Block | None:
        """With no `shares`, each of the job's nodes is taken to be one more."""
        if limit_s <= self.unchecked_s(route):
            return None
        counts = counts_of(tres)
        if block := _partition_block(self._cluster, route, counts, limit_s):
            return block
        for cap in self._cluster.bounds(route).caps:
            span_s = limit_s
            if cap.gauge.counts_nodes:
                if block := self._node_block(cap, counts["node"], shares):
                    return block
                continue
            if not cap.gauge.timed:  # It is on what running jobs hold.
                used = self._held(cap.gauge)
                if used + counts.get(cap.tres, 0) <= cap.value:
                    continue
            elif cap.limit.measure is Measure.USED_MINUTES:
                used, span_s = self._of_budget(cap, limit_s)
            else:
                used = (
                    self._held(cap.gauge) // 60 if cap.limit.measure is Measure.RUN_MINUTES else 0
                )
            if block := _cap_block(cap, used, counts, span_s):
                return block
        return next(self._license_blocks(counts), None) if self._cluster.config.licenses else None

    def _node_block(self, cap: Cap, count: int, shares: tuple[Share, ...] | None) -> Block | None:
        held, used = self.nodes_held(cap.gauge), self._held(cap.gauge)
        new = count if shares is None else sum(share.node not in held for share in shares)
        if used + new <= cap.value:
            return None
        scarce = "" if used <= cap.value else JOBS
        return Block(reason_for(cap), cap, used, count, scarce, max(0, cap.value - used))

    def nodes_held(self, gauge: Gauge) -> dict[str, int]:
        return self._jobs_on.get(gauge, self._cluster.jobs_on_nodes(gauge))

    def node_blocks(self, route: Route, count: int) -> list[Block]:
        """The limits that this many more nodes would pass, the tightest first."""
        bounds = self._cluster.bounds(route)
        if not bounds.node_gauges:
            return []
        caps = (cap for cap in bounds.caps if cap.gauge.counts_nodes)
        blocks = filter(None, (self._node_block(cap, count, None) for cap in caps))
        return sorted(blocks, key=lambda block: block.room)

    def most_nodes(self, route: Route) -> int:
        most = NO_LIMIT
        for cap in self._cluster.bounds(route).caps:
            if cap.tres == "node" and cap.limit.measure in _CAPS_AT_ONCE:
                used = self._held(cap.gauge) if cap.gauge.counts_nodes else 0
                most = min(most, cap.value - used)
        return most

    def take(
        self, route: Route, tres: Amounts, on: tuple[Share, ...], limit_s: int, sign: int = 1
    ) -> None:
        """A planned start is `on` no nodes yet, so each of its nodes counts as one more."""
        bounds = self._cluster.bounds(route)
        bounds.add_to(self._taken, tres, limit_s, sign)
        for gauge in bounds.node_gauges:
            if not on:
                self._taken[gauge] = self._taken.get(gauge, 0) + sign * counts_of(tres)["node"]
                continue
            if gauge not in self._jobs_on:
                self._jobs_on[gauge] = self._cluster.jobs_on_nodes(gauge).copy()
            count_jobs(self._jobs_on[gauge], on, sign)

    def _held(self, gauge: Gauge) -> int:
        on_node = self._jobs_on.get(gauge)
        running = self._cluster.running.get(gauge, 0) if on_node is None else len(on_node)
        return running + self._taken.get(gauge, 0)

    def _of_budget(self, cap: Cap, limit_s: int) -> tuple[int, int]:
        """What is used, and for how long a job must fit: unless it must be safe, for a moment."""
        safe = "safe" in self._cluster.config.enforce
        if cap.tres == WALL:
            return int(self._consumed_s(cap.scope, JOBS)), limit_s if safe else 1
        used_s = self._consumed_s(cap.scope, cap.tres) + safe * self._held(cap.gauge)
        return int(used_s) // 60, limit_s if safe else 1

    def _consumed_s(self, scope: Scope, name: str) -> float:
        if (scope, name) not in self._consumed:
            cluster = self._cluster
            self._consumed[scope, name] = sum(
                cluster.usage[route].read(name, self._now, cluster.config.priority.half_life_s)
                for route in cluster.routes_charged_to(scope)
            )
        return self._consumed[scope, name]

    def _license_blocks(self, counts: Mapping[str, int]) -> Iterator[Block]:
        for licence, owned in self._cluster.config.licenses:
            gauge = license_gauge(licence)
            name, used = gauge.tres, self._held(gauge)
            if name in counts and used + counts[name] > owned:
                cause = f"{used} of the {owned} licences {licence} are taken"
                yield Block("Licenses", None, used, counts[name], name, max(0, owned - used), cause)
