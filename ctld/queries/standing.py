"""Each pending job's priority and reason, worked out by the code that the schedulers use."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctld.model.jobs import NO_LIMIT, Job, JobState, Route
from ctld.model.layout import Floats, Ints, Mask
from ctld.model.queue import JOINED, NOT_ACCRUING, Lane, Queue, Rows
from ctld.model.state import State
from ctld.policy.admission import Admission
from ctld.policy.catalog import Catalog
from ctld.policy.factors import Scoring, tres_terms
from ctld.policy.fair_share import FairShare, fair_shares
from ctld.policy.lanes import UserRoom, ask_of, routes_and_limits
from ctld.policy.limits import Block
from ctld.policy.main_pass import MainPass
from ctld.policy.ranked import RankedQueue
from ctld.policy.ranking import Ranks, levels_of, priorities_at, priority_at
from ctld.policy.sieve import candidate_at
from ctld.policy.slices import finish
from protocol.codec import new_row

# The priority actor's ranks normally arrive well before these would be made again here.
_PATIENCE = 4
_SMALL_QUEUE_ROWS = 10_000
_SURVEY_KEPT_S_PER_ROW = 3e-6
_STARTS_SURVEYED = 16

Factors = dict[str, float]  # Weighted. The term of TRES is also split, as "tres:cpu".
Obstacle = tuple[str, Block | None]
_CLEAR: Obstacle = "", None


class Standing(NamedTuple):
    route: Route
    limit_s: int
    priority: int
    reason: str
    block: Block | None = None
    outside: bool = False  # Over its user's limits, under OVER_LIMIT_LAST.
    ticket: int = 0
    level: float = 0.0  # The priority, with all that comes before it.


class _Survey(NamedTuple):
    made_under: tuple[int, int]
    seq: int
    at: float
    reasons: dict[int, Obstacle]  # By row, for those that wait for no job ahead of them.


def _best_first(standing: Standing) -> tuple[bool, float, int]:
    return standing.outside, -standing.level, standing.ticket


def _is_open(standing: Standing) -> bool:
    return standing.reason in ("None", "Resources", "Priority")


class Standings:
    """It works nothing out until it is asked. Set `now` before each query."""

    def __init__(self, state: State, now: float) -> None:
        self._state = state
        self.now = now
        self.ranked = RankedQueue(state.cluster, _PATIENCE)
        self.catalog = self.ranked.catalog
        self._made_at = (-1, 0.0)
        self._survey: _Survey | None = None

    def adopt(self, ranks: Ranks) -> None:
        """A full ranking from the priority actor, which may lack the latest rows."""
        self.ranked.take(ranks)
        self._made_at = (-1, 0.0)

    def candidates(self, job: Job) -> list[Standing]:
        """The best first. A job that has started has only the one that won."""
        if job.state is not JobState.PENDING:
            return [_ran(job)]
        self._refresh()
        if rows := self._state.cluster.queue.rows_of(job.id):
            return sorted(self._of_rows(np.array(rows)), key=_best_first)
        return self._held_back([job])[job.id]

    def best(self, job: Job) -> Standing:
        """The one that it is most likely to start by: the first that nothing but nodes holds up."""
        candidates = self.candidates(job)
        return next(filter(_is_open, candidates), candidates[0])

    def best_of(self, pending: Sequence[Job]) -> list[Standing]:
        self._refresh()
        queue, order = self._state.cluster.queue, self.ranked.order
        first, counts = queue.spans_of([job.id for job in pending])
        queued = counts > 0
        first, counts = first[queued], counts[queued]

        def merit(rows: Ints) -> Floats:
            levels = order.levels(rows)
            return np.where(queue.rows["standing"][rows] == JOINED, levels + 2.0**52, levels)

        best = first
        for offset in range(1, counts.max(initial=0)):
            other = first + np.minimum(offset, counts - 1)
            best = np.where(merit(other) > merit(best), other, best)
        standings = self._of_rows(best)
        for at, job_at in zip(
            np.flatnonzero(counts > 1).tolist(),
            np.flatnonzero(queued)[counts > 1].tolist(),
            strict=True,
        ):
            if not _is_open(standings[at]):
                standings[at] = self.best(pending[job_at])
        if queued.all():
            return standings
        held_back = self._held_back([job for job in pending if job.id not in queue])
        rest = iter(standings)
        return [held_back[job.id][0] if job.id in held_back else next(rest) for job in pending]

    def rank(self, job: Job) -> list[int]:
        """Each candidate's place among those of its partition, from 1. It is 0 if it has none."""
        standings, queue = self.candidates(job), self._state.cluster.queue
        rows, order, places = queue.rows, self.ranked.order, {}
        # By comparing and not by walking the order, which would jump about in a long queue.
        joined = np.flatnonzero(rows["standing"] == JOINED)
        levels = order.levels(joined)
        partitions = np.array([route.partition for route in queue.routes.values])
        for row in queue.rows_of(job.id):
            if rows["standing"][row] != JOINED:
                continue
            route, ticket = queue.routes.values[rows["route"][row]], rows["ticket"][row]
            is_ahead = levels > order.level(row)
            tied = np.flatnonzero(levels == order.level(row))
            tickets = rows["ticket"][joined[tied]]
            is_ahead[tied] = (tickets < ticket) | (tickets == ticket) & (joined[tied] <= row)
            ahead = joined[is_ahead]
            is_rival: Mask = (partitions == route.partition)[rows["route"][ahead]]
            rivals: Ints = ahead[is_rival]
            # A job's rows are next to each other.
            places[route] = 1 + int(np.count_nonzero(np.diff(rows["job"][rivals])))
        return [places.get(standing.route, 0) for standing in standings]

    def with_factors(self, pending: Sequence[Job]) -> dict[int, list[tuple[Standing, Factors]]]:
        """Each job's candidates, the best first, with the terms of their priorities."""
        self._refresh()
        queue, scoring = self._state.cluster.queue, self.ranked.ranker.scoring
        held_back = [job for job in pending if job.id not in queue]
        standings = self._held_back(held_back)
        factors = _factors(self._as_if_queued(held_back), held_back) | _factors(scoring, pending)
        rows = [row for job in pending for row in queue.rows_of(job.id)]
        for row, standing in zip(rows, self._of_rows(np.array(rows, np.int64)), strict=True):
            standings.setdefault(queue.row(row)[0], []).append(standing)
        return {
            job_id: [(each, factors[job_id, each.route]) for each in sorted(own, key=_best_first)]
            for job_id, own in standings.items()
        }

    def fair_shares(self) -> list[FairShare]:
        return fair_shares(self._state.cluster, self.now)

    def _refresh(self) -> None:
        if self._made_at != (moment := (self._state.seq, self.now)):
            self._made_at = moment
            finish(self.ranked.rank(self.now))
            cluster = self._state.cluster
            self._admission = Admission(cluster, self.now)
            self._is_all_open = not cluster.reservations and bool(cluster.up.all())
            self._user_rooms: dict[str, UserRoom] = {}

    def _of_rows(self, numbers: Ints) -> list[Standing]:
        queue = self._state.cluster.queue
        rows, levels = queue.rows.take(numbers), self.ranked.order.levels(numbers)
        routes = [queue.routes.values[number] for number in rows["route"].tolist()]
        limits_s, outside = rows["limit_s"].tolist(), rows["standing"] != JOINED
        obstacles, demands = [_CLEAR] * len(rows), rows["demand"].tolist()
        for at in self._may_be_stopped(rows).nonzero()[0].tolist():
            obstacles[at] = self._obstacle(routes[at], demands[at], limits_s[at])
        for at in np.flatnonzero(outside | (rows["count"] == 0)).tolist():
            if outside[at] and (over := self._over_user_limit(numbers.item(at))):
                obstacles[at] = over.reason, over
            elif not obstacles[at][1]:
                obstacles[at] = "JobArrayTaskLimit", None
        places = self._places_in_line() if _CLEAR in obstacles else {}
        if places:
            pairs = zip(numbers.tolist(), obstacles, strict=True)
            obstacles = [places.get(row, each) if each is _CLEAR else each for row, each in pairs]
        columns = (
            routes,
            limits_s,
            priorities_at(levels),
            [reason or "Priority" for reason, _ in obstacles],
            [block for _, block in obstacles],
            outside.tolist(),
            rows["ticket"].tolist(),
            levels.tolist(),
        )
        return list(map(functools.partial(new_row, Standing), zip(*columns, strict=True)))

    def _may_be_stopped(self, rows: Rows) -> Mask:
        if not self._is_all_open:
            return np.ones(len(rows), bool)
        numbers, places = np.unique(rows["route"], return_inverse=True)
        routes = self.catalog.queue.routes.values
        clear_s = np.array([self._admission.unblocked_s(routes[n]) for n in numbers.tolist()], int)
        impossible = self.catalog.column("impossible", lambda _, need: bool(need.impossible))
        stopped: Mask = (rows["limit_s"] > clear_s[places]) | (impossible[rows["demand"]] > 0)
        return stopped

    def _obstacle(self, route: Route, demand: int, limit_s: int) -> Obstacle:
        """What would stop it even at the head of the queue, other than busy nodes."""
        admission, need = self._admission, self.catalog.needs[demand]
        ask = self.catalog.queue.demands.values[demand].ask
        if block := admission.block(route, ask, need, limit_s):
            return block.reason, block
        if self._is_all_open:
            return _CLEAR
        nodes = admission.open_nodes(route, admission.limit_s(route, ask, need, limit_s))
        return _CLEAR if admission.could_run_on(need, nodes) else ("ReqNodeNotAvail", None)

    def _over_user_limit(self, row: int) -> Block | None:
        _, job_id, route, ask = candidate_at(self.catalog, row)[:4]
        if route.user not in self._user_rooms:
            self._user_rooms[route.user] = UserRoom(self._state, self.catalog, route.user)
        place = self._state.gates.places.get(job_id)
        return self._user_rooms[route.user].block(ask, route, place.line.joined if place else ())

    def _places_in_line(self) -> dict[int, Obstacle]:
        """From a dry run of the main pass. On a large queue, one is kept for a moment."""
        state, survey = self._state, self._survey
        rows = state.cluster.queue.live_rows
        is_large = rows > _SMALL_QUEUE_ROWS
        if survey and survey.made_under == state.cluster.version:
            kept_s = max(1, rows * _SURVEY_KEPT_S_PER_ROW) if is_large else 0
            is_recent = 0 <= self.now - survey.at < kept_s
            if is_recent or (survey.seq, survey.at) == (state.seq, self.now):
                return survey.reasons
        main = MainPass(self.catalog, self.now)
        for _ in main.run(self.ranked.order.rows, to_the_end=True):
            if is_large and len(main.verdict.starts) >= _STARTS_SURVEYED:
                break  # The scheduler is about to change all this, and other requests are waiting.
        verdict = main.verdict
        reasons: dict[int, Obstacle] = dict.fromkeys(verdict.heads, ("Resources", None))
        reasons |= {row: (block.reason, block) for row, block in verdict.blocks.items()}
        reasons |= {row: ("None", None) for row, _ in verdict.starts}
        self._survey = _Survey(state.cluster.version, state.seq, self.now, reasons)
        return reasons

    def _as_if_queued(self, jobs: list[Job]) -> Scoring:
        cluster, queue = self._state.cluster, Queue()
        for job in jobs:
            lanes = [
                Lane(r, limit_s, 0, NOT_ACCRUING) for r, limit_s in routes_and_limits(cluster, job)
            ]
            queue.put(job.id, ask_of(job), 1, tuple(lanes))
        catalog = Catalog(cluster, queue)
        finish(catalog.catch_up())
        return Scoring(catalog, self.ranked.ranker.scoring.basis)

    def _held_back(self, jobs: list[Job]) -> dict[int, list[Standing]]:
        scoring = self._as_if_queued(jobs)
        queue = scoring.catalog.queue
        levels = levels_of(scoring, queue.rows).tolist()
        found = {}
        for job in jobs:
            reason, standings = _not_eligible(job), []
            for row, lane in zip(queue.rows_of(job.id), queue.lanes(job.id), strict=True):
                level = 0.0 if job.hold else levels[row]
                priority, ticket = priority_at(level), job.trail[0]
                standings.append(
                    Standing(lane.route, lane.limit_s, priority, reason, None, False, ticket, level)
                )
            found[job.id] = sorted(standings, key=_best_first)
        return found


def _factors(scoring: Scoring, jobs: Sequence[Job]) -> dict[tuple[int, Route], Factors]:
    """Of the candidates that these jobs have in the scoring's queue."""
    queue, found = scoring.catalog.queue, {}
    rows = [row for job in jobs for row in queue.rows_of(job.id)]
    terms = {name: term.tolist() for name, term in scoring.terms(queue.rows[rows]).items()}
    for at, row in enumerate(rows):
        candidate = candidate_at(scoring.catalog, row)
        own = found[candidate.job_id, candidate.route] = {n: term[at] for n, term in terms.items()}
        if "tres" in terms:
            own |= {f"tres:{n}": term for n, term in tres_terms(scoring, candidate.need).items()}
    return found


def _not_eligible(job: Job) -> str:
    if job.hold:
        return f"JobHeld{job.hold.title()}"
    if job.dependency:
        return "DependencyNeverSatisfied" if job.dependency.is_doomed else "Dependency"
    return "BeginTime" if job.begin_at else "None"


def _ran(job: Job) -> Standing:
    reason = job.outcome.reason if job.outcome else "None"
    if run := job.run:
        return Standing(run.route, run.limit_s, run.priority, reason, level=run.priority)
    terms = job.spec.terms
    route = Route(terms.user, terms.account, terms.partitions[0], terms.qos[0])
    return Standing(route, terms.limit_s if terms.limit_s > 0 else NO_LIMIT, 0, reason)
