"""The limits of QOS, accounts, users, partitions and licences."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ctld.model.accounts import Limits
from ctld.model.jobs import Route, Shape, Share
from ctld.sim.chaos.audit import resources
from ctld.sim.chaos.audit.ledger import Job, Ledger
from ctld.sim.chaos.audit.resources import Counts
from ctld.sim.chaos.audit.violation import Findings, Violation

PER_USER = ("MaxJobsPerUser", "MaxTRESPerUser")
_SHARED = ("GrpJobs", "GrpTRES", "MaxJobsPerAccount", *PER_USER)
_BUDGETS = ("GrpTRESMins", "GrpTRESRunMins")


class Cap(NamedTuple):
    name: str
    counted: str  # A TRES, or "jobs".
    value: int
    covers: Callable[[Route], bool]


def caps(ledger: Ledger, route: Route) -> list[Cap]:
    """The first level to set a limit decides it, but an account's Grp limits always hold."""
    found: dict[object, Cap] = {}
    for account, limits, is_under in _levels(ledger, route):
        for name, tres, value in limits:
            key = name, tres, account if name.startswith("Grp") else ""
            found.setdefault(
                key, Cap(name, tres or "jobs", value, _narrowed(is_under, name, route))
            )
    return list(found.values())


def _levels(ledger: Ledger, route: Route) -> Iterator[tuple[str, Limits, Callable[[Route], bool]]]:
    names = [ledger.partitions[route.partition].qos, route.qos]
    if "OverPartQOS" in ledger.qos[route.qos].flags:
        names.reverse()
    for name in filter(ledger.qos.__contains__, names):
        yield "", ledger.qos[name].limits, _is_under_qos(ledger, name)
    if own := ledger.associations.get((route.account, route.user, "")):
        yield "", own.limits, lambda other: other.user == route.user
    for account in _lineage(ledger, route.account):
        yield account, ledger.associations[account, "", ""].limits, _is_under(ledger, account)


def _is_under_qos(ledger: Ledger, name: str) -> Callable[[Route], bool]:
    return lambda other: name in (other.qos, ledger.partitions[other.partition].qos)


def _is_under(ledger: Ledger, account: str) -> Callable[[Route], bool]:
    return lambda other: account in _lineage(ledger, other.account)


def _lineage(ledger: Ledger, account: str) -> Iterator[str]:
    while account:
        yield account
        account = ledger.associations[account, "", ""].parent


def _narrowed(is_under: Callable[[Route], bool], name: str, own: Route) -> Callable[[Route], bool]:
    if name.endswith("PerUser"):
        return lambda other: other.user == own.user and is_under(other)
    if name.endswith("PerAccount"):
        return lambda other: other.account == own.account and is_under(other)
    return is_under


def totals(shares: tuple[Share, ...]) -> Counts:
    return sum(map(resources.held, shares), Counter(jobs=1, node=len(shares)))


def used(ledger: Ledger, cap: Cap) -> int:
    return sum(totals(run.shares)[cap.counted] for _, run in ledger.runs() if cap.covers(run.route))


def _total(ledger: Ledger, cap: Cap, amount: int, nodes: set[str] | None) -> int:
    if cap.counted != "node":
        return used(ledger, cap) + amount
    held = {s.node for _, run in ledger.runs() if cap.covers(run.route) for s in run.shares}
    return len(held) + amount if nodes is None else len(held | nodes)


def has_budget(ledger: Ledger, route: Route) -> bool:
    """The audit keeps no account of usage, so it cannot tell whether a budget stops a job."""
    return any(cap.name in _BUDGETS for cap in caps(ledger, route))


def obstacle(
    ledger: Ledger,
    route: Route,
    shape: Shape,
    wanted: Counts,
    limit_s: int,
    nodes: set[str] | None = None,
) -> str:
    """The limit that a start of this size would break now, on these nodes or on all new ones."""
    partition = ledger.partitions[route.partition]
    if partition.state in ("DOWN", "INACTIVE"):
        return f"the state of partition {partition.name}"
    if limit_s > partition.max_time_s or wanted["node"] > partition.max_nodes:
        return f"the limits of partition {partition.name}"
    for name, count in shape.licenses:
        taken = sum(dict(job.spec.shape.licenses).get(name, 0) for job, _ in ledger.runs())
        if taken + count > dict(ledger.config.licenses)[name]:
            return f"the count of licence {name}"
    for cap in caps(ledger, route):
        amount = wanted[cap.counted]
        if (
            (cap.name in _SHARED and amount and _total(ledger, cap, amount, nodes) > cap.value)
            or (cap.name == "MaxTRESPerJob" and amount > cap.value)
            or (cap.name == "MaxWall" and limit_s > cap.value)
        ):
            return f"{cap.name} ({cap.counted}={cap.value})"
    return ""


def check_submission(ledger: Ledger, job: Job) -> Findings:
    """The ledger has the job already."""
    for route in _routes(job):
        for cap in caps(ledger, route):
            if cap.name == "MaxSubmitJobsPerUser":
                counted = (
                    each for each in ledger.jobs.values() if any(map(cap.covers, _routes(each)))
                )
                if sum(len(each.tasks) or 1 for each in counted) > cap.value:
                    yield Violation("limits hold", f"job {job.id} was taken against {cap.name}")


def _routes(job: Job) -> list[Route]:
    terms = job.spec.terms
    pairs = itertools.product(terms.partitions, terms.qos)
    waiting = [Route(terms.user, terms.account, *pair) for pair in pairs if pair not in job.barred]
    return [job.run.route] if job.run else waiting
