"""What sprio and sshare show: the figures that the schedulers use."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import attrs

from ctld.commands import targets
from ctld.commands.cancel import JobFilter, matcher
from ctld.model.accounts import Association
from ctld.model.cluster import Cluster
from ctld.model.config import PrioritySettings
from ctld.model.jobs import Job, JobState, Route
from ctld.policy.factors import FACTORS
from ctld.policy.fair_share import FairShare, Key, key_of
from ctld.queries.paging import in_pages
from ctld.queries.registry import Pages, View, answers
from protocol.codec import record

_JOBS_IN_A_PAGE = 200
_SHARES_IN_A_PAGE = 200
_SHOWN_TRES = ("cpu", "mem", "energy", "node", "billing")


@record
class ListPriorities:
    jobs: tuple[str, ...] = ()
    filter: JobFilter = attrs.field(factory=JobFilter)
    weights_only: bool = False


@answers(ListPriorities, "priorities")
def _list_priorities(view: View, query: ListPriorities) -> Pages:
    """The weights, which are None under priority/basic, and then pages of candidates."""
    settings = view.state.cluster.config.priority
    if query.weights_only or not settings.multifactor:
        return Pages(iter([_weights(settings) if settings.multifactor else None]))
    targets.check_ref_count(query.jobs)
    if query.jobs:
        refs = map(targets.parse_ref, query.jobs)
        jobs = {job.id: job for ref in refs for job in targets.live_jobs(view.state, ref)}
    else:
        jobs = view.state.jobs
    pages = (_candidates(view, query, page) for page in in_pages(list(jobs), _JOBS_IN_A_PAGE))
    return Pages(itertools.chain([_weights(settings)], pages))


def _weights(settings: PrioritySettings) -> dict[str, Any]:
    """Of the factors in use, in the order in which they are shown."""
    return {factor.name: weight for factor in FACTORS if (weight := factor.in_use(settings))}


def _candidates(view: View, query: ListPriorities, job_ids: Iterable[int]) -> list[tuple[Any, ...]]:
    partitions, matches = query.filter.partitions, matcher(query.filter)
    living = filter(None, map(view.state.jobs.get, job_ids))
    jobs = [job for job in living if _competes(job, is_named=bool(query.jobs)) and matches(job)]
    candidates = view.standings.with_factors(jobs) if jobs else {}
    return [
        (job.id, *standing.route, standing.priority, standing.reason, job.spec.terms.nice, factors)
        for job in jobs
        for standing, factors in candidates[job.id]
        if not partitions or standing.route.partition in partitions
    ]


def _competes(job: Job, is_named: bool) -> bool:
    is_due = is_named or not (job.begin_at or job.dependency)
    return job.state is JobState.PENDING and not job.hold and is_due


@record
class ListShares:
    users: tuple[str, ...] = ()  # All, when empty; likewise the accounts.
    accounts: tuple[str, ...] = ()


@answers(ListShares, "shares")
def _list_shares(view: View, query: ListShares) -> Pages:
    cluster, shares = view.state.cluster, view.standings.fair_shares()
    used, promised = _minutes(cluster, view.now)
    accounts, users = set(query.accounts), set(query.users)
    if accounts:
        for share in shares:  # Parents come first, so whole subtrees are taken in.
            if share.association.parent in accounts:
                accounts.add(share.association.account)
    chosen = [
        share
        for share in shares
        if (not accounts or share.association.account in accounts)
        and (not users or not share.association.user or share.association.user in users)
    ]
    top = min((share.depth for share in chosen), default=0)
    rows = (
        _describe(share)
        | {"depth": share.depth - top, "cluster": cluster.config.cluster_name}
        | {"used_minutes": _whole(used.get(share.association.key, {}))}
        | {"running_minutes": _whole(promised.get(share.association.key, {}))}
        for share in chosen
    )
    return Pages(in_pages(rows, _SHARES_IN_A_PAGE))


def _describe(share: FairShare) -> dict[str, Any]:
    own = share.association
    figures = attrs.asdict(share, recurse=False)
    del figures["association"], figures["children"]
    return figures | {
        "account": own.account,
        "user": own.user,
        "partition": own.partition,
        "parent": own.account if own.user else own.parent,
        "shares": None if share.borrows else own.shares,
        "budget": {tres: value for name, tres, value in own.limits if name == "GrpTRESMins"},
    }


Minutes = dict[Key, dict[str, float]]


def _minutes(cluster: Cluster, now: float) -> tuple[Minutes, Minutes]:
    """The TRES-minutes that each association has used, and those that its running jobs hold."""
    used: Minutes = {}
    promised: Minutes = {}
    half_life_s = cluster.config.priority.half_life_s
    for route, meter in cluster.usage.items():
        seconds = [(name, meter.read(name, now, half_life_s)) for name in meter.rate]
        _add(used, _charged(cluster, route), seconds)
    for run in cluster.runs.values():
        seconds = [(name, count * run.limit_s) for name, count in run.tres]
        _add(promised, _charged(cluster, run.route), seconds)
    return used, promised


def _charged(cluster: Cluster, route: Route) -> Iterator[Key]:
    own = Association(*key_of(cluster.accounts, route))
    return (each.key for each in (own, *cluster.accounts.above(own)))


def _add(minutes: Minutes, keys: Iterable[Key], seconds: list[tuple[str, float]]) -> None:
    for totals in (minutes.setdefault(key, {}) for key in keys):
        for name, amount in seconds:
            totals[name] = totals.get(name, 0) + amount / 60


def _whole(minutes: dict[str, float]) -> dict[str, int]:
    names = (*_SHOWN_TRES, *sorted(name for name in minutes if "/" in name))
    return {name: int(minutes.get(name, 0)) for name in names}
