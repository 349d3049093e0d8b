"""Each pending job's priority and reason, worked out by the code that the schedulers use."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctld.model.jobs import NO_LIMIT, Job, JobState, Route
from ctld.model.queue import JOINED, NOT_ACCRUING, Lane, Queue
from ctld.model.state import State
from ctld.policy.admission import Admission
from ctld.policy.catalog import Catalog
from ctld.policy.factors import Scoring, tres_terms
from ctld.policy.fair_share import FairShare, fair_shares
from ctld.policy.lanes import UserRoom, ask_of, routes_and_limits
from ctld.policy.limits import Block
from ctld.policy.main_pass import MainPass, Verdict
from ctld.policy.ranked import RankedQueue
from ctld.policy.ranking import levels_of, priority_at
from ctld.policy.sieve import candidate_at
from ctld.policy.slices import finish

# The priority actor's ranks normally arrive well before these would be made again here.
_PATIENCE = 4
_SMALL_QUEUE_ROWS = 10_000
_LARGE_QUEUE_SURVEY_S = 1.0


class Standing(NamedTuple):
    route: Route
    limit_s: int
    priority: int
    reason: str
    block: Block | None = None
    outside: bool = False  # Over its user's limits, under OVER_LIMIT_LAST.
    ticket: int = 0
    level: float = 0.0  # The priority, with all that comes before it.


def _best_first(standing: Standing) -> tuple[bool, float, int]:
    return standing.outside, -standing.level, standing.ticket


class Standings:
    """It works nothing out until it is asked. Set `now` before each query."""

    def __init__(self, state: State, now: float) -> None:
        self._state = state
        self.now = now
        self.ranked = RankedQueue(state.cluster, _PATIENCE)
        self.catalog = self.ranked.catalog
        self._made_at = (-1, 0.0)
        self._survey: tuple[tuple[int, int], int, float, Verdict] | None = None
        self._starting: set[int] = set()

    def candidates(self, job: Job) -> list[Standing]:
        """The best first. A job that has started has only the one that won."""
        return self._candidates_of([job])[0]

    def best(self, job: Job) -> Standing:
        return self.candidates(job)[0]

    def best_of(self, jobs: Sequence[Job]) -> list[Standing]:
        return [candidates[0] for candidates in self._candidates_of(jobs)]

    def rank(self, job: Job) -> list[int]:
        """Each candidate's place among those of its partition, from 1. It is 0 if it has none."""
        standings, queue = self.candidates(job), self._state.cluster.queue
        rows = queue.rows
        order = self.ranked.order.rows
        order = order[rows["standing"][order] == JOINED]
        partitions = np.array([route.partition for route in queue.routes.values])
        places = {}
        for row in queue.rows_of(job.id):
            route = queue.routes.values[rows["route"][row]]
            rivals = order[(partitions == route.partition)[rows["route"][order]]]
            if len(found := np.flatnonzero(rivals == row)):
                places[route] = len(np.unique(rows["job"][rivals[: found[0] + 1]]))
        return [places.get(standing.route, 0) for standing in standings]

    def factors(self, job: Job) -> list[dict[str, float]]:
        """The weighted terms of each candidate. That of TRES is also split, as "tres:cpu"."""
        standings = self.candidates(job)
        scoring = self.ranked.ranker.scoring if self._is_queued(job) else self._as_if_queued([job])
        queue = scoring.catalog.queue
        numbers = queue.rows_of(job.id)
        terms = scoring.terms(queue.rows[numbers.start : numbers.stop])
        by_route = {}
        for at, row in enumerate(numbers):
            candidate = candidate_at(scoring.catalog, row)
            split = tres_terms(scoring, candidate.need) if "tres" in terms else {}
            by_route[candidate.route] = {name: term.item(at) for name, term in terms.items()} | {
                f"tres:{name}": value for name, value in split.items()
            }
        return [by_route.get(standing.route, {}) for standing in standings]

    def fair_shares(self) -> list[FairShare]:
        return fair_shares(self._state.cluster, self.now)

    def _refresh(self) -> None:
        if self._made_at != (moment := (self._state.seq, self.now)):
            self._made_at = moment
            finish(self.ranked.rank(self.now))
            self._admission = Admission(self._state.cluster, self.now)
            self._reasons: dict[tuple[int, int, int], tuple[str, Block | None]] = {}
            self._user_rooms: dict[str, UserRoom] = {}

    def _is_queued(self, job: Job) -> bool:
        return job.state is JobState.PENDING and job.id in self._state.cluster.queue

    def _candidates_of(self, jobs: Sequence[Job]) -> list[list[Standing]]:
        if any(job.state is JobState.PENDING for job in jobs):
            self._refresh()
        waiting = [j for j in jobs if j.state is JobState.PENDING and not self._is_queued(j)]
        held_back = self._held_back(waiting) if waiting else {}
        return [
            self._queued(job) if self._is_queued(job) else held_back.get(job.id) or [_ran(job)]
            for job in jobs
        ]

    def _queued(self, job: Job) -> list[Standing]:
        queue, order = self._state.cluster.queue, self.ranked.order
        rows, standings = queue.rows, []
        for row in queue.rows_of(job.id):
            _, route, demand, limit_s, count, _, ticket, standing = rows.item(row)
            key = route, demand, limit_s
            if key not in self._reasons:
                self._reasons[key] = self._obstacle(row)
            reason, block = self._reasons[key]
            if standing != JOINED and (over := self._over_user_limit(row)):
                reason, block = over.reason, over
            elif not block and (not count or standing != JOINED):
                reason = "JobArrayTaskLimit"
            level = order.level(row)
            standings.append(
                Standing(
                    queue.routes.values[route],
                    limit_s,
                    priority_at(level),
                    reason or self._place_in_line(row),
                    block,
                    standing != JOINED,
                    ticket,
                    level,
                )
            )
        if len(standings) > 1:
            standings.sort(key=_best_first)
        return standings

    def _obstacle(self, row: int) -> tuple[str, Block | None]:
        """What would stop it even at the head of the queue, other than busy nodes."""
        _, _, route, ask, need, limit_s = candidate_at(self.catalog, row)[:6]
        admission = self._admission
        if block := admission.block(route, ask, need, limit_s):
            return block.reason, block
        nodes = admission.open_nodes(route, admission.limit_s(route, ask, need, limit_s))
        if not admission.could_run_on(need, nodes):
            return "ReqNodeNotAvail", None
        return "", None

    def _over_user_limit(self, row: int) -> Block | None:
        _, job_id, route, ask = candidate_at(self.catalog, row)[:4]
        if route.user not in self._user_rooms:
            self._user_rooms[route.user] = UserRoom(self._state, self.catalog, route.user)
        place = self._state.gates.places.get(job_id)
        return self._user_rooms[route.user].block(ask, route, place.line.joined if place else ())

    def _place_in_line(self, row: int) -> str:
        heads = self._surveyed().heads
        return "Resources" if row in heads else "None" if row in self._starting else "Priority"

    def _surveyed(self) -> Verdict:
        """A dry run of the main pass. On a large queue one is kept for a moment."""
        state, queue = self._state, self._state.cluster.queue
        version = state.cluster.version
        if self._survey:
            made_under, seq, at, verdict = self._survey
            recent = (
                queue.live_rows > _SMALL_QUEUE_ROWS and 0 <= self.now - at < _LARGE_QUEUE_SURVEY_S
            )
            if made_under == version and (recent or (seq, at) == (state.seq, self.now)):
                return verdict
        verdict = finish(
            MainPass(self.catalog, self.now).run(self.ranked.order.rows, to_the_end=True)
        )
        self._survey = version, state.seq, self.now, verdict
        self._starting = {row for row, _ in verdict.starts}
        return verdict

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
