"""When jobs are expected to start, and what is in their way, by backfill's own pass."""

from typing import NamedTuple

import numpy as np

from ctld.model.holdings import FOREVER
from ctld.model.jobs import Route
from ctld.model.layout import CPU, Ints, Layout, Mask
from ctld.model.queue import JOINED
from ctld.policy import calendar, constraint
from ctld.policy.admission import Admission
from ctld.policy.alternatives import Alternative, other_requests, other_routes
from ctld.policy.backfill import BackfillPass, Plan
from ctld.policy.catalog import Catalog
from ctld.policy.need import Need, kinds_with
from ctld.policy.placement import Shares, place
from ctld.policy.ranking import Order
from ctld.policy.sieve import Candidate, candidate_at
from ctld.policy.slices import Sliced
from protocol import hostlist
from protocol.codec import record

MAX_JOBS_NAMED = 20


class PlannedStart(NamedTuple):
    at: float | None  # None if it waits for a job that has no time limit.
    nodes: str
    route: Route


class Diagnosis(NamedTuple):
    """How the nodes stand for one candidate. Each set of nodes is a host list."""

    route: Route
    partition_nodes: int
    # How many of the partition's nodes each requirement rules out by itself: "nodelist",
    # "exclude", "reservation", "features", or a resource such as "cpu", "mem" or "gpu".
    ruled_out: tuple[tuple[str, int], ...]
    nodes_needed: int
    # The nodes that could serve it, each under the first of these that holds.
    drained: str
    down: str  # Or not responding.
    reserved: str  # For others, at some time within its time limit.
    busy: str
    ready: str
    reservations_in_way: tuple[str, ...] = ()
    enough_in_service: bool = True  # It would fit on the busy and ready nodes, were they idle.
    running_in_way: tuple[int, ...] = ()  # The soonest to end first.
    planned_ahead: tuple[int, ...] = ()  # Waiting jobs of higher rank, planned on those nodes.
    starts_now: bool = False
    would_delay: int = 0  # It fits now, but would delay this job's planned start.
    fitting_limit_s: int = 0  # The longest time limit with which it would start now.
    # The earliest that it could start, after the plans ahead of it. Unless the job is among the
    # forecast's starts, this is not kept for it.
    earliest: PlannedStart | None = None
    alternatives: tuple[Alternative, ...] = ()


@record
class Forecast:
    starts: dict[int, PlannedStart]
    diagnoses: dict[int, tuple[Diagnosis, ...]]


def foresee(
    catalog: Catalog, order: Order, now: float, job_ids: tuple[int, ...]
) -> Sliced[Forecast]:
    yield from catalog.catch_up()
    queue = catalog.queue
    watched = [row for job_id in job_ids for row in queue.rows_of(job_id)]
    backfill = BackfillPass(catalog, now)
    found: dict[int, Diagnosis] = {}
    done = 0
    # The pass pauses just before each watched row, to see what those ahead have left for it.
    for place_in_order in np.flatnonzero(np.isin(order.rows, watched)).tolist():
        yield from backfill.run(order.rows[done:place_in_order], forecasting=True)
        row, done = order.rows.item(place_in_order), place_in_order
        found[row] = yield from _examine(backfill, candidate_at(catalog, row))
    yield from backfill.run(order.rows[done:], forecasting=True)
    yield from backfill.try_other_candidates()
    for row in watched:
        if row not in found:
            found[row] = _diagnose(backfill, candidate_at(catalog, row))
    for job_id in job_ids:
        candidates = [candidate_at(catalog, row) for row in queue.rows_of(job_id)]
        if candidates and (first := candidates[0]).times:
            elsewhere = yield from other_routes(backfill, candidates)
            own = found[first.row]
            found[first.row] = own._replace(alternatives=(*elsewhere, *own.alternatives))
    starts = {plan.candidate.job_id: _planned(plan) for plan in reversed(backfill.plans)}
    for _, start in backfill.starts:
        starts[start.job_id] = PlannedStart(now, _names(start.shares), start.route)
    diagnoses = {
        job: tuple(found[row] for row in queue.rows_of(job)) for job in job_ids if job in queue
    }
    return Forecast(starts, diagnoses)


def _planned(plan: Plan) -> PlannedStart:
    at = None if plan.at == FOREVER else float(plan.at)
    return PlannedStart(at, _names(plan.shares), plan.candidate.route)


def _names(shares: Shares) -> str:
    return hostlist.fold([share.node for share in shares])


def _fold(layout: Layout, nodes: Ints) -> str:
    return hostlist.fold(
        sorted((layout.names[n] for n in nodes.tolist()), key=layout.position.__getitem__)
    )


def _examine(backfill: BackfillPass, candidate: Candidate) -> Sliced[Diagnosis]:
    diagnosis = _diagnose(backfill, candidate)
    if not _competes(backfill, candidate):
        return diagnosis
    return diagnosis._replace(alternatives=tuple((yield from other_requests(backfill, candidate))))


def _competes(backfill: BackfillPass, candidate: Candidate) -> bool:
    return candidate.times > 0 and backfill.catalog.queue.rows["standing"][candidate.row] == JOINED


def _diagnose(backfill: BackfillPass, candidate: Candidate) -> Diagnosis:
    cluster, admission = backfill.cluster, backfill.admission
    layout, route, need, limit_s = (
        cluster.layout,
        candidate.route,
        candidate.need,
        candidate.limit_s,
    )
    reach = need.reach.nodes
    drained = np.array([cluster.node_status[layout.names[n]].drain for n in reach.tolist()], bool)
    in_service = admission.open_nodes(route, limit_s)
    up, available = cluster.up[reach], in_service[reach]
    tasks = max(1, -(-need.shape.tasks // need.max_nodes))
    roomy = need.sizing.task_room(cluster.holdings.free, layout.capacity, reach) >= tasks
    reservations = [
        each.name
        for each in calendar.in_the_way(cluster, route, admission.now, limit_s)
        if calendar.reserved_mask(layout, each.nodes)[reach].any()
    ]
    diagnosis = Diagnosis(
        route,
        partition_nodes=int(np.sum(layout.members.get(route.partition, 0))),
        ruled_out=_ruled_out(backfill, route, need),
        nodes_needed=dict(need.least).get("node", 1),
        drained=_fold(layout, reach[drained]),
        down=_fold(layout, reach[~up & ~drained]),
        reserved=_fold(layout, reach[up & ~available]),
        busy=_fold(layout, reach[available & ~roomy]),
        ready=_fold(layout, reach[available & roomy]),
        reservations_in_way=tuple(reservations),
        enough_in_service=not need.impossible and admission.could_run_on(need, in_service),
    )
    if not _competes(backfill, candidate) or Admission(cluster, admission.now).block(
        route, candidate.ask, need, limit_s
    ):
        return diagnosis
    return _with_prospects(backfill, candidate, diagnosis, in_service)


def _with_prospects(
    backfill: BackfillPass, candidate: Candidate, diagnosis: Diagnosis, in_service: Mask
) -> Diagnosis:
    cluster, need, limit_s = backfill.cluster, candidate.need, candidate.limit_s
    if backfill.fit(candidate, 0, limit_s):
        return diagnosis._replace(starts_now=True)
    layout, reach = cluster.layout, need.reach.nodes
    names = {layout.names[node] for node in reach[in_service[reach]].tolist()}
    ahead = [
        plan
        for plan in backfill.plans
        if plan.candidate.job_id != candidate.job_id and _touches(plan.shares, names)
    ]
    earliest = backfill.earliest(candidate)
    # Those that it waits for are on the nodes that it will get, and end before it starts.
    awaited = {share.node for share in earliest.shares} if earliest else names
    ends = ((cluster.free_at(run), job_id, run) for job_id, run in cluster.runs.items())
    running = [
        (end, job_id)
        for end, job_id, run in ends
        if _touches(run.shares, awaited) and (earliest is None or end <= earliest.at)
    ]
    would_delay = 0
    free_now = backfill.timeline.free[0]
    if shares := place(layout, need, free_now, in_service & (free_now[CPU] > 0)):
        taken = {share.node for share in shares}
        hit = min((p for p in ahead if _touches(p.shares, taken)), key=lambda p: p.at, default=None)
        would_delay = (hit or ahead[0]).candidate.job_id if ahead else 0
    gaps_s = (gap for gap in reversed(backfill.gaps_s()) if 0 < gap < limit_s)
    return diagnosis._replace(
        running_in_way=tuple(job_id for _, job_id in sorted(running)[:MAX_JOBS_NAMED]),
        planned_ahead=tuple(dict.fromkeys(plan.candidate.job_id for plan in ahead))[
            :MAX_JOBS_NAMED
        ],
        would_delay=would_delay,
        fitting_limit_s=next((gap for gap in gaps_s if backfill.fit(candidate, 0, gap)), 0),
        earliest=_planned(earliest) if earliest else None,
    )


def _touches(shares: Shares, names: set[str]) -> bool:
    return any(share.node in names for share in shares)


def _ruled_out(backfill: BackfillPass, route: Route, need: Need) -> tuple[tuple[str, int], ...]:
    layout, shape = backfill.cluster.layout, need.shape
    members = layout.members.get(route.partition)
    if members is None:
        return ()
    ways = constraint.parse(shape.constraint).alternatives
    featured = np.any([kinds_with(layout, way.every_node) for way in ways], axis=0)
    passes = {"exclude": ~layout.mask(shape.exclude), "features": featured[layout.kind]}
    if shape.nodelist and layout.mask(shape.nodelist)[need.reach.nodes].all():
        passes["nodelist"] = layout.mask(shape.nodelist)
    if reservation := backfill.cluster.reservations.get(route.reservation):
        passes["reservation"] = layout.mask(reservation.nodes)
    for rate in need.sizing.rates:
        enough = layout.capacity[rate.column] >= rate.amount(need.sizing.fewest_tasks)
        passes[layout.resources[rate.column]] = enough
    counts = ((name, int((members & ~mask).sum())) for name, mask in passes.items())
    return tuple((name, count) for name, count in counts if count)
