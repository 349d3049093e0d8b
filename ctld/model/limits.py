"""Every limit, and which of them bind a route.

For each limit the first level that sets it wins: the partition's QOS, the job's QOS, the user's
association, then its accounts upward. An account's Grp limit binds whatever its users have.
"""

import enum
import functools
from collections.abc import Mapping
from typing import NamedTuple

import attrs

from ctld.model.accounts import Accounts, Association, Limits, Qos
from ctld.model.config import Partition
from ctld.model.jobs import Amounts, Route, Share

JOBS, WALL = "jobs", "wall"


class Measure(enum.IntEnum):
    RUNNING = enum.auto()  # Held by running jobs.
    RUN_MINUTES = enum.auto()  # Held by running jobs, times their time limits.
    USED_MINUTES = enum.auto()  # Consumed so far, with decay.
    SUBMITTED = enum.auto()  # Jobs that wait or run.
    ACCRUING = enum.auto()  # Waiting jobs that gain age.
    JOB = enum.auto()  # Of one job, at most.
    JOB_PER_NODE = enum.auto()
    JOB_MINUTES = enum.auto()
    JOB_MINIMUM = enum.auto()


class Limit(NamedTuple):
    """In a reason, {} stands for the TRES. An empty one means that the level has no such limit."""

    measure: Measure
    per: str  # "group", "user", "account" or "job".
    qos_reason: str
    association_reason: str = ""
    counts: str = ""  # "jobs" or "wall", for a limit that names no TRES.


_M = Measure
LIMITS = {
    "GrpJobs": Limit(_M.RUNNING, "group", "QOSGrpJobsLimit", "AssocGrpJobsLimit", "jobs"),
    "GrpTRES": Limit(_M.RUNNING, "group", "QOSGrp{}Limit", "AssocGrp{}Limit"),
    "GrpTRESMins": Limit(
        _M.USED_MINUTES, "group", "QOSGrp{}MinutesLimit", "AssocGrp{}MinutesLimit"
    ),
    "GrpTRESRunMins": Limit(
        _M.RUN_MINUTES, "group", "QOSGrp{}RunMinutesLimit", "AssocGrp{}RunMinutesLimit"
    ),
    "GrpWall": Limit(_M.USED_MINUTES, "group", "QOSGrpWallLimit", "AssocGrpWallLimit", "wall"),
    "GrpSubmitJobs": Limit(
        _M.SUBMITTED, "group", "QOSGrpSubmitJobsLimit", "AssocGrpSubmitJobsLimit", "jobs"
    ),
    "GrpJobsAccrue": Limit(_M.ACCRUING, "group", "None", "None", "jobs"),
    "MaxJobsPerUser": Limit(
        _M.RUNNING, "user", "QOSMaxJobsPerUserLimit", "AssocMaxJobsLimit", "jobs"
    ),
    "MaxJobsPerAccount": Limit(_M.RUNNING, "account", "MaxJobsPerAccount", counts="jobs"),
    "MaxSubmitJobsPerUser": Limit(
        _M.SUBMITTED, "user", "QOSMaxSubmitJobPerUserLimit", "AssocMaxSubmitJobLimit", "jobs"
    ),
    "MaxSubmitJobsPerAccount": Limit(
        _M.SUBMITTED, "account", "MaxSubmitJobsPerAccount", counts="jobs"
    ),
    "MaxJobsAccruePerUser": Limit(_M.ACCRUING, "user", "None", "None", "jobs"),
    "MaxJobsAccruePerAccount": Limit(_M.ACCRUING, "account", "None", counts="jobs"),
    "MaxTRESPerUser": Limit(_M.RUNNING, "user", "QOSMax{}PerUserLimit"),
    "MaxTRESPerAccount": Limit(_M.RUNNING, "account", "Max{}PerAccount"),
    "MaxWall": Limit(
        _M.JOB, "job", "QOSMaxWallDurationPerJobLimit", "AssocMaxWallDurationPerJobLimit", "wall"
    ),
    "MaxTRESPerJob": Limit(_M.JOB, "job", "QOSMax{}PerJobLimit", "AssocMax{}PerJobLimit"),
    "MaxTRESPerNode": Limit(_M.JOB_PER_NODE, "job", "QOSMax{}PerNode", "AssocMax{}PerNode"),
    "MaxTRESMinsPerJob": Limit(
        _M.JOB_MINUTES, "job", "QOSMax{}MinutesPerJobLimit", "AssocMax{}MinutesPerJobLimit"
    ),
    "MinTRESPerJob": Limit(_M.JOB_MINIMUM, "job", "QOSMin{}"),
}

# An association's limits are kept under the QOS names above. sacctmgr calls them these.
ASSOCIATION_NAMES = {
    "MaxJobsPerUser": "MaxJobs",
    "MaxSubmitJobsPerUser": "MaxSubmitJobs",
    "MaxJobsAccruePerUser": "MaxJobsAccrue",
    "MaxTRESPerJob": "MaxTRES",
    "MaxTRESMinsPerJob": "MaxTRESMins",
}


class Scope(NamedTuple):
    """The jobs that are counted together. An empty field does not narrow them."""

    qos: str = ""
    account: str = ""
    user: str = ""
    partition: str = ""


@attrs.frozen(eq=False)
class Gauge:
    """A total over the running jobs of a scope. The empty scope is the whole cluster."""

    scope: Scope
    tres: str  # Or JOBS.
    timed: bool  # Each job's amount is multiplied by its time limit in seconds.

    @property
    def counts_nodes(self) -> bool:
        """A node counts once, however many of the scope's jobs are on it."""
        return self.tres == "node" and not self.timed


# Every start looks up several, so there is only one of each, and it is known by its identity.
_gauge = functools.cache(Gauge)


class Cap(NamedTuple):
    """A limit as it binds one route."""

    name: str
    limit: Limit
    tres: str  # Or what the limit counts.
    value: int
    scope: Scope
    setter: str  # The QOS, or else the account, on which it is set.
    gauge: Gauge


class Bounds(NamedTuple):
    caps: tuple[Cap, ...]
    # Jobs count towards each limit that is set along their route, even one that is overridden.
    scopes: frozenset[Scope]
    gauges: tuple[Gauge, ...]  # Those that are sums.
    node_gauges: tuple[Gauge, ...]

    def add_to(self, totals: dict[Gauge, int], tres: Amounts, limit_s: int, sign: int) -> None:
        """Add a job that runs by this route to the totals, but for those that count nodes."""
        counts = counts_of(tres)
        for gauge in self.gauges:
            if amount := sign * counts.get(gauge.tres, 0):
                totals[gauge] = totals.get(gauge, 0) + (amount * limit_s if gauge.timed else amount)


def count_jobs(on_node: dict[str, int], shares: tuple[Share, ...], sign: int) -> None:
    """Add a job to, or take it from, the jobs on each node. A node with none is left out."""
    for share in shares:
        if jobs := on_node.pop(share.node, 0) + sign:
            on_node[share.node] = jobs


@functools.lru_cache(maxsize=1 << 14)
def counts_of(tres: Amounts) -> Mapping[str, int]:
    return {JOBS: 1, **dict(tres)}


def measures_of(accounts: Accounts) -> frozenset[Measure]:
    limits = {each.limits for each in accounts.qos.values()}
    limits |= {each.limits for each in accounts.associations.values()}
    return frozenset(LIMITS[name].measure for some in limits for name, _, _ in some)


def governing_qos(accounts: Accounts, partition: Partition | None, route: Route) -> list[Qos]:
    """The QOS whose limits apply, the one that prevails first."""
    own = accounts.qos.get(route.qos)
    names = [partition.qos if partition else "", route.qos]
    if own and "OverPartQOS" in own.flags:
        names.reverse()
    return [accounts.qos[name] for name in dict.fromkeys(names) if name in accounts.qos]


def bounds_of(
    accounts: Accounts, partition: Partition | None, route: Route, licenses: Amounts
) -> Bounds:
    lineage = accounts.lineage(route.user, route.account, route.partition)
    levels = [_qos_caps(qos, route) for qos in governing_qos(accounts, partition, route)]
    levels += [_association_caps(each, lineage[0], route) for each in lineage]
    binding: dict[tuple[str, str, Scope | None], Cap] = {}
    scopes = set()
    gauges = {license_gauge(name): None for name, _ in licenses}
    for caps in levels:
        for cap in caps:
            of_account = cap.limit.per == "group" and not (cap.scope.qos or cap.scope.user)
            binding.setdefault((cap.name, cap.tres, cap.scope if of_account else None), cap)
            if cap.limit.per != "job":
                scopes.add(cap.scope)
            if cap.limit.measure in (_M.RUNNING, _M.RUN_MINUTES, _M.USED_MINUTES):
                gauges[cap.gauge] = None
    of_nodes = tuple(gauge for gauge in gauges if gauge.counts_nodes)
    sums = tuple(gauge for gauge in gauges if not gauge.counts_nodes)
    return Bounds(tuple(binding.values()), frozenset(scopes), sums, of_nodes)


def license_gauge(name: str) -> Gauge:
    return _gauge(Scope(), f"license/{name}", False)


def _qos_caps(qos: Qos, route: Route) -> list[Cap]:
    whole = Scope(qos.name)
    scopes = {
        "user": Scope(qos.name, user=route.user),
        "account": Scope(qos.name, account=route.account),
    }
    return _caps(qos.limits, qos.name, whole, scopes)


def _association_caps(association: Association, nearest: Association, route: Route) -> list[Cap]:
    whole = Scope("", association.account, association.user, association.partition)
    own = Scope("", nearest.account, route.user, nearest.partition)
    return _caps(association.limits, association.account, whole, {"user": own})


def _caps(limits: Limits, setter: str, whole: Scope, narrower: dict[str, Scope]) -> list[Cap]:
    caps = []
    for name, tres, value in limits:
        limit = LIMITS[name]
        scope, counted = narrower.get(limit.per, whole), tres or limit.counts
        gauge = _gauge(scope, counted, limit.measure is not Measure.RUNNING)
        caps.append(Cap(name, limit, counted, value, scope, setter, gauge))
    return caps
