"""Which running jobs make way for one that may preempt them."""

from collections.abc import Callable
from typing import NamedTuple

from ctld.model.cluster import Cluster
from ctld.model.jobs import Route, Run
from ctld.model.layout import Ints, Mask
from ctld.policy.need import Need
from ctld.policy.placement import Shares, fits, place, take
from ctld.policy.sieve import Candidate


class Eviction(NamedTuple):
    job_id: int
    started_at: float  # Tells the attempt from a later one.
    for_job: int
    for_route: Route


def may_preempt_any(cluster: Cluster, route: Route) -> bool:
    if cluster.config.preempt_type == "qos":
        qos = cluster.accounts.qos.get(route.qos)
        return bool(qos and qos.preempts)
    tiers = (each.tier for each in cluster.config.partitions)
    return bool(cluster.config.preempt_type) and _standing(cluster, route) > min(tiers)


def terms_of_eviction(cluster: Cluster, victim: Route) -> tuple[str, int]:
    """The mode and the grace time, which the victim's own QOS or partition may set."""
    by_qos = cluster.config.preempt_type == "qos"
    own = (
        cluster.accounts.qos.get(victim.qos)
        if by_qos
        else cluster.layout.partitions.get(victim.partition)
    )
    if own is None:
        return cluster.config.preempt_mode, 0
    return own.preempt_mode or cluster.config.preempt_mode, own.grace_time_s


def may_preempt(cluster: Cluster, route: Route, victim: Route) -> bool:
    if terms_of_eviction(cluster, victim)[0] == "OFF" or not may_preempt_any(cluster, route):
        return False
    if cluster.config.preempt_type == "qos":
        return victim.qos in cluster.accounts.qos[route.qos].preempts
    return _standing(cluster, route) > _standing(cluster, victim)


def _standing(cluster: Cluster, route: Route) -> int:
    if cluster.config.preempt_type == "qos":
        qos = cluster.accounts.qos.get(route.qos)
        return qos.priority if qos else 0
    partition = cluster.layout.partitions.get(route.partition)
    return partition.tier if partition else 0


class Evictor:
    """Chooses victims for one pass. It counts on what is being stopped already."""

    def __init__(self, cluster: Cluster, now: float, free: Ints) -> None:
        self._cluster = cluster
        self._soon_free = free.copy()
        self._running: dict[int, Run] = {}
        for job_id, run in cluster.runs.items():
            if run.suspended_at is not None:
                continue
            if run.stop:
                self._release(self._soon_free, run)
            elif run.started_at + cluster.config.preempt_exempt_s <= now:
                self._running[job_id] = run
        self.evictions: list[Eviction] = []

    def spares(self, shares: Shares, partition: str) -> bool:
        """Whether these are left over once those who have chosen their victims have started."""
        return fits(self._cluster.layout, self._soon_free, shares, partition)

    def started(self, shares: Shares, partition: str) -> None:
        take(self._cluster.layout, self._soon_free, shares, partition)

    def make_room(
        self, candidate: Candidate, usable: Mask, most_nodes: int, allowed: Callable[[Shares], bool]
    ) -> Shares | None:
        """Where the job will fit once the victims, who are added to `evictions`, have gone."""
        layout, route, need = self._cluster.layout, candidate.route, candidate.need
        free = self._soon_free.copy()
        released: list[int] = []
        shares = place(layout, need, free, usable, most_nodes)
        victims = [] if shares else self._victims(route, need, usable)
        while victims and shares is None:
            # Growing steps keep the number of placements small. Any excess is spared below.
            for _ in range(min(len(victims), len(released) // 8 + 1)):
                released.append(victims.pop())
                self._release(free, self._running[released[-1]])
            shares = place(layout, need, free, usable, most_nodes)
        if shares is None:
            return None
        chosen = layout.mask(",".join(share.node for share in shares))
        for victim in released[::-1]:
            run = self._running[victim]
            self._release(free, run, -1)
            is_there = any(chosen[layout.index[share.node]] for share in run.shares)
            if not is_there or place(layout, need, free, chosen, most_nodes):
                released.remove(victim)
            else:
                self._release(free, run)
        shares = place(layout, need, free, usable, most_nodes)
        if shares is None or not allowed(shares):
            return None
        for victim in released:
            started_at = self._running.pop(victim).started_at
            self.evictions.append(Eviction(victim, started_at, candidate.job_id, route))
        self._soon_free = free
        self.started(shares, route.partition)
        return shares

    def _victims(self, route: Route, need: Need, usable: Mask) -> list[int]:
        """The first to go comes last: the lowest in standing, then the smallest and youngest."""
        cluster = self._cluster
        nodes = need.reach.among(usable).tolist()
        names = {cluster.layout.names[node] for node in nodes}
        routes = {run.route for run in self._running.values()}
        standing = {r: _standing(cluster, r) for r in routes if may_preempt(cluster, route, r)}
        victims = [
            (standing[run.route], dict(run.tres)["cpu"], -run.started_at, job_id)
            for job_id, run in self._running.items()
            if run.route in standing and any(share.node in names for share in run.shares)
        ]
        return [victim[-1] for victim in sorted(victims, reverse=True)]

    def _release(self, free: Ints, run: Run, sign: int = 1) -> None:
        take(self._cluster.layout, free, run.shares, run.route.partition, -sign)
