"""Priority order: nothing overtakes a job that it should wait for, and nothing waits for nothing.

A priority is known here only within bounds. The weights of QOS and partition, nice values and
places in the queue are exact; for the other factors, any value up to the weight is allowed. So a
finding is always certain, at the price of no verdict where two priorities are close.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ctld.model.job_events import Started
from ctld.model.jobs import NO_LIMIT, JobState
from ctld.model.queue import JOINED, Lane
from ctld.sim.chaos.audit import limits, resources
from ctld.sim.chaos.audit.ledger import Job, Ledger, Run
from ctld.sim.chaos.audit.resources import Counts, Footprint
from ctld.sim.chaos.audit.violation import Findings, Violation
from protocol.hostlist import expand

_FIRST_COME = 4294901759
_ROUNDING_S = 2


class Candidate(NamedTuple):
    job: Job
    lane: Lane


class Claim(NamedTuple):
    """That of a candidate which surely waits for nothing but resources."""

    need: Footprint
    nodes: set[str]


def candidates(ledger: Ledger) -> Iterator[Candidate]:
    for job in ledger.jobs.values():
        if job.may_start > 0:
            yield from (Candidate(job, lane) for lane in job.lanes if lane.standing == JOINED)


def _precedence(ledger: Ledger, candidate: Candidate) -> tuple[bool, bool, int]:
    route = candidate.lane.route
    preempts = ledger.config.preempt_type == "qos" and bool(ledger.qos[route.qos].preempts)
    return preempts, bool(route.reservation), ledger.partitions[route.partition].tier


def _priority(ledger: Ledger, candidate: Candidate) -> tuple[float, float, float]:
    """Its known part, then the most that age could add, and the most that all else could."""
    weights, terms, route = ledger.config.priority, candidate.job.spec.terms, candidate.lane.route
    if terms.priority > 0:
        return terms.priority, 0, 0
    if not weights.multifactor:
        return _FIRST_COME - terms.nice, 0, 0
    best_qos = max(each.priority for each in ledger.qos.values()) or 1
    best_partition = max(each.job_factor for each in ledger.partitions.values())
    known = weights.weight_qos * ledger.qos[route.qos].priority / best_qos - terms.nice
    known += (
        weights.weight_partition * ledger.partitions[route.partition].job_factor / best_partition
    )
    unknown: float = (
        weights.weight_assoc
        + weights.weight_fair_share
        + weights.weight_job_size
        + weights.weight_mem_per_cpu
        + weights.weight_scarcity
        + weights.weight_small_job
        + sum(weight for _, weight in (*weights.weight_tres, *weights.weight_features))
    )
    return known, weights.weight_age, unknown if weights.max_overtaken_s == NO_LIMIT else math.inf


def outranks(ledger: Ledger, one: Candidate, other: Candidate) -> bool:
    """True only if it surely does."""
    if (mine := _precedence(ledger, one)) != (theirs := _precedence(ledger, other)):
        return mine > theirs
    (known, my_age, _), (rivals, age, unknown) = _priority(ledger, one), _priority(ledger, other)
    if my_age and one.lane.accrues_at <= other.lane.accrues_at and known > 0:
        age = 0
    lead = max(1, known) - max(1, rivals + age + unknown)
    return lead >= 1 or (lead >= 0 and one.lane.ticket < other.lane.ticket)


def _amounts(need: Footprint, cpus: int) -> Counts:
    on_each = need.on_each | Counter(cpu=cpus, node=1)
    return Counter({name: count * need.node_count for name, count in on_each.items()} | {"jobs": 1})


def claim(ledger: Ledger, candidate: Candidate) -> Claim | None:
    shape, route = candidate.job.spec.shape, candidate.lane.route
    need = resources.footprint(ledger, shape, route.partition)
    if need is None or route.reservation or limits.has_budget(ledger, route):
        return None
    nodes = resources.servers(ledger, shape, route.partition, need)
    most_cpus = max(each.cpus for each in ledger.nodes.values()) * need.takes_whole_nodes
    for reservation in ledger.reservations.values():
        nodes.difference_update(expand(reservation.nodes))
    if len(nodes) < need.node_count or limits.obstacle(
        ledger, route, shape, _amounts(need, most_cpus), candidate.lane.limit_s
    ):
        return None
    return Claim(need, nodes)


def _may_keep(ledger: Ledger, candidate: Candidate) -> set[str]:
    """All the nodes that it could possibly keep from those below it."""
    shape, route = candidate.job.spec.shape, candidate.lane.route
    need = resources.footprint(ledger, shape, route.partition)
    least = _amounts(need, 0) if need else Counter(jobs=1)
    if limits.obstacle(ledger, route, shape, least, 0, nodes=set()):
        return set()
    if need is None:
        return set(ledger.members[route.partition])
    nodes = resources.servers(ledger, shape, route.partition, need)
    return nodes if len(nodes) >= need.node_count else set()


def _is_preempting(ledger: Ledger) -> bool:
    """A job with victims keeps only their place, and counts against limits as though it ran."""
    return any(run.stop and run.stop.outcome is JobState.PREEMPTED for _, run in ledger.runs())


def check_start(views: Sequence[Ledger], start: Started, at: float) -> Findings:
    """`views` are what the scheduler may have seen. One in which it was right will do."""
    if any(map(_is_preempting, views)):
        return
    wronged = _delayed if start.proposer == "Backfill" else _overtaken
    victims: set[int] | None = None
    for view in reversed(views):
        job = view.jobs.get(start.queued_as)
        lanes = [lane for lane in job.lanes if lane.route == start.route] if job else []
        if job and lanes:
            found = set(wronged(view, Candidate(job, lanes[0]), start, at))
            if not (victims := found if victims is None else victims & found):
                return
    if victims:
        rule = "backfill delays no first job" if wronged is _delayed else "jobs start in order"
        yield Violation(rule, f"job {start.job_id} started ahead of job {min(victims)}")


def _overtaken(ledger: Ledger, starter: Candidate, start: Started, at: float) -> Iterator[int]:
    taken = {share.node for share in start.shares}
    for other in candidates(ledger):
        is_ahead = other.job.family != starter.job.family and outranks(ledger, other, starter)
        if is_ahead and (kept := claim(ledger, other)) and kept.nodes & taken:
            yield other.job.id


def _delayed(ledger: Ledger, starter: Candidate, start: Started, at: float) -> Iterator[int]:
    if any(run.was_suspended or run.stop for _, run in ledger.runs()) or ledger.reservations:
        return
    waiting = list(candidates(ledger))
    for first in waiting:
        is_first = all(outranks(ledger, first, other) for other in waiting if other != first)
        if is_first and first.job.family != starter.job.family and (kept := claim(ledger, first)):
            jobs = [job for job, _ in ledger.runs()]
            added = starter.job._replace(run=Run(start.route, start.shares, start.limit_s, at))
            before = _earliest(ledger, kept, jobs, at)
            if (
                before < at + NO_LIMIT / 2
                and _earliest(ledger, kept, [*jobs, added], at) > before + _ROUNDING_S
            ):
                yield first.job.id


def _earliest(ledger: Ledger, kept: Claim, jobs: list[Job], now: float) -> float:
    ends = [(max(now, job.run.started_at + job.run.limit_s), job) for job in jobs if job.run]
    for moment in sorted({now, *(end for end, _ in ends)}):
        if _fits(ledger, kept, [job for end, job in ends if end > moment]):
            return moment
    return math.inf


def _fits(ledger: Ledger, kept: Claim, jobs: list[Job]) -> bool:
    roomy = sum(resources.has_room(ledger, node, kept.need, jobs) for node in kept.nodes)
    return roomy >= kept.need.node_count


def check_standstill(ledger: Ledger) -> Findings:
    """For a state that has lasted long enough for the schedulers to act."""
    waiting, jobs = list(candidates(ledger)), [job for job, _ in ledger.runs()]
    idle = {node for node in ledger.nodes if resources.free(ledger, node, jobs)["cpu"] > 0}
    if _is_preempting(ledger):
        return
    for candidate in waiting if idle else ():
        kept = claim(ledger, candidate)
        if kept is None or len(kept.nodes & idle) < kept.need.node_count:
            continue
        for other in waiting:
            if other != candidate and not outranks(ledger, candidate, other):
                kept.nodes.difference_update(_may_keep(ledger, other))
        if _fits(ledger, kept, jobs):
            detail = f"job {candidate.job.id} could start on {sorted(kept.nodes)}"
            yield Violation("no job waits for nothing", detail)


def check_preemption(ledger: Ledger, victim: Job, run: Run) -> Findings:
    def may_preempt(lane: Lane) -> bool:
        if ledger.config.preempt_type == "qos":
            return run.route.qos in ledger.qos[lane.route.qos].preempts
        tier, victims = (ledger.partitions[r.partition].tier for r in (lane.route, run.route))
        return bool(ledger.config.preempt_type) and tier > victims

    if not any(may_preempt(lane) for job in ledger.jobs.values() for lane in job.lanes):
        yield Violation("only a job with the right preempts", f"job {victim.id} was preempted")
