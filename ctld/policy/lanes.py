"""A pending job's candidates, and when each may join the queue and gain age."""

import math
from collections.abc import Mapping

import numpy as np

from ctld.model.cluster import Cluster
from ctld.model.jobs import UNSET, Job, Route, Terms
from ctld.model.limits import Measure, Scope, counts_of
from ctld.model.queue import JOINED, NOT_ACCRUING, OUTSIDE, Ask
from ctld.model.state import State
from ctld.policy.admission import Admission
from ctld.policy.catalog import Catalog
from ctld.policy.limits import Block, reason_for
from ctld.policy.routes import routes_of, time_limit_s


def ask_of(job: Job) -> Ask:
    terms = job.spec.terms
    # A job that names a reservation and no time limit gets what is left of the reservation.
    open_ended = terms.reservations and terms.limit_s == terms.min_limit_s == UNSET
    min_limit_s = 1 if open_ended else terms.min_limit_s
    return Ask(job.spec.shape, terms.nice, terms.priority, min_limit_s, terms.limit_s == UNSET)


def routes_and_limits(cluster: Cluster, job: Job) -> list[tuple[Route, int]]:
    terms = job.spec.terms
    known, whither = cluster.memo("routes"), (terms[:5], job.barred)
    if (routes := known.get(whither)) is None:
        routes = known[whither] = routes_of(cluster, terms, job.barred)
    return [(route, time_limit_s(cluster, terms, route)) for route in routes]


def outdated_jobs(state: State) -> list[int]:
    """The queued jobs whose time limits or gates no longer follow from the rules."""
    cluster, gates = state.cluster, state.gates
    queue, rows = cluster.queue, cluster.queue.rows
    outdated = (
        (rows["standing"] == JOINED) & (rows["accrues_at"] == NOT_ACCRUING) & (not gates.in_use)
    )
    if (outside := rows["standing"] == OUTSIDE).any():
        limited = queue.by_route(
            lambda route: gates.over_limit_last and has_user_limit(cluster, route)
        )
        outdated |= outside & ~limited
    defaulted = np.array([demand.ask.has_default_limit for demand in queue.demands.values], bool)
    if defaulted.any():
        default_s = queue.by_route(lambda route: time_limit_s(cluster, Terms(), route))
        outdated |= defaulted[rows["demand"]] & (rows["limit_s"] != default_s)
    # An array that joined whole must now join a task at a time.
    arrays = [each for each in state.arrays if each in queue] if gates.over_limit_last else []
    return list(dict.fromkeys([*queue.jobs_in(outdated), *arrays]))


def has_user_limit(cluster: Cluster, route: Route) -> bool:
    caps = cluster.bounds(route).caps
    return any(cap.limit.measure is Measure.RUNNING and cap.limit.per == "user" for cap in caps)


class UserRoom:
    """Under OVER_LIMIT_LAST: what a user's limits leave beside the jobs that run or have joined."""

    def __init__(self, state: State, catalog: Catalog, user: str, leave_out: int = 0) -> None:
        self._cluster = state.cluster
        self._catalog = catalog
        self._now = state.time
        self._joined: dict[tuple[Scope, str], int] = {}
        for line, jobs in state.gates.lines.get(user, {}).items():
            if line.joined:
                self.join(line.ask, line.joined, len(jobs) - (leave_out in jobs))

    def join(self, ask: Ask, routes: tuple[Route, ...], jobs: int = 1) -> None:
        """A job runs by one route only, so it counts once in a scope that several share."""
        claims: dict[tuple[Scope, str], int] = {}
        for route in routes:
            for scope in self._cluster.bounds(route).scopes:
                for name, amount in self._wanted(ask, route).items() if scope.user else ():
                    claims[scope, name] = max(amount, claims.get((scope, name), 0))
        for key, amount in claims.items():
            self._joined[key] = self._joined.get(key, 0) + amount * jobs

    def block(self, ask: Ask, route: Route, joined: tuple[Route, ...] = ()) -> Block | None:
        """`joined` are the job's own candidates that are counted already."""
        wanted = self._wanted(ask, route)
        for cap in self._cluster.bounds(route).caps:
            if cap.limit.measure is not Measure.RUNNING or cap.limit.per != "user":
                continue
            own = [r for r in joined if cap.scope in self._cluster.bounds(r).scopes]
            used = running = self._cluster.running.get(cap.gauge, 0)
            used += self._joined.get((cap.scope, cap.tres), 0)
            used -= max((self._wanted(ask, r).get(cap.tres, 0) for r in own), default=0)
            if not (amount := wanted.get(cap.tres, 0)) or used + amount <= cap.value:
                continue
            # One job at a time may join to share the nodes that its user has.
            if not (cap.tres == "node" and used == running and self._can_share(ask, route)):
                return Block(reason_for(cap), cap, used, amount)
        return None

    def _can_share(self, ask: Ask, route: Route) -> bool:
        need = self._catalog.need(ask.shape, route.partition, route.reservation)
        return Admission(self._cluster, self._now).can_share_nodes(route, need)

    def _wanted(self, ask: Ask, route: Route) -> Mapping[str, int]:
        need = self._catalog.need(ask.shape, route.partition, route.reservation)
        return counts_of(need.least)


def may_accrue(state: State, route: Route, accruing: tuple[Route, ...] = ()) -> bool:
    """`accruing` are the job's own candidates that are counted already."""
    cluster = state.cluster
    if "ACCRUE_ALWAYS" in cluster.config.priority.flags:
        return True
    return all(
        state.gates.accruing.total(cap.scope) < cap.value or cap.scope in cluster.scopes(accruing)
        for cap in cluster.bounds(route).caps
        if cap.limit.measure is Measure.ACCRUING
    )


def accrual_start(cluster: Cluster, job: Job, now: float) -> int:
    always = "ACCRUE_ALWAYS" in cluster.config.priority.flags
    return math.floor(job.submitted_at if always else now)
