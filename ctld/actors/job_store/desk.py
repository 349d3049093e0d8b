"""Answers queries: at once, page by page, or when the jobs that they wait for have moved."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import structlog

from ctld.actors.job_store.batch import Batch
from ctld.actors.messages import NextPage, Request, Response
from ctld.actors.world import World
from ctld.commands.registry import Refusal
from ctld.log.interface import LogError, LogFailed
from ctld.model.history import History
from ctld.model.index import Index, discard
from ctld.model.jobs import Job
from ctld.model.state import State
from ctld.queries.asking import accepted, checked, open_frame, refused
from ctld.queries.registry import QUERIES, NotYet, Pages, View
from ctld.queries.standing import Standings
from protocol import codec

log = structlog.get_logger()

_END = sentinel("_END")


class _Cursor(NamedTuple):
    page: Any  # Drawn one ahead, so that the last can be marked as such.
    rest: Iterator[Any]


class Desk:
    def __init__(self, world: World, state: State, history: History) -> None:
        self._world = world
        self._state = state
        state.index_by_user()  # Now, or the first to list their own jobs would hold everyone up.
        self._history = history
        self.standings = Standings(state, world.now())
        self._cursors: dict[int, _Cursor] = {}
        self._parked: dict[int, tuple[Request, tuple[int, ...]]] = {}
        self._watchers: Index[int] = {}
        self._sweep_at = 64

    def answer(self, message: Request | NextPage, ticket: int) -> None:
        response: Response | None
        try:
            if isinstance(message, NextPage):
                response = self._turn_page(message, ticket)
            elif (response := self._ask(message, ticket)) is None:
                return
        except Refusal as refusal:
            response = Response(refused(refusal))
        except Exception as error:  # A query changes nothing, so the state is still sound.
            log.exception("a query failed", op=getattr(message, "op", "next page"))
            response = Response(refused(internal_error(error)))
        self._world.post.reply(ticket, codec.encode(response))

    def wake(self, batch: Batch) -> None:
        """Ask again the queries that wait for a job which this batch concerned."""
        if not self._parked:
            return
        jobs = self._state.jobs
        touched = {getattr(event, "job_id", 0) for entry in batch.entries for event in entry.events}
        touched |= {jobs[job_id].array_id for job_id in touched if job_id in jobs}
        touched |= {record.array_id for _, record in batch.departed if isinstance(record, Job)}
        tickets = {ticket for job_id in touched for ticket in self._watchers.get(job_id, ())}
        for ticket in sorted(tickets):
            request = self._unpark(ticket)
            if self._world.post.is_awaited(ticket):
                self.answer(request, ticket)

    def hand_over(self, successor: Desk) -> None:
        for ticket, (request, _) in self._parked.items():
            successor.answer(request, ticket)

    def _ask(self, request: Request, ticket: int) -> Response | None:
        envelope = open_frame(request.frame)
        now = self.standings.now = self._world.now()
        forecast = codec.decode(request.forecast) if request.forecast else None
        counters = self._world.counters
        view = View(
            self._state, now, request.caller, self._history, self.standings, forecast, counters
        )
        answer = QUERIES[envelope.op].answer(view, checked(envelope))
        if isinstance(answer, NotYet):
            self._park(request, ticket, tuple(set(answer.job_ids)))
            return None
        if isinstance(answer, Pages):
            return self._page(_Cursor(next(answer.pages, None), answer.pages), ticket)
        return Response(accepted(answer))

    def _turn_page(self, message: NextPage, ticket: int) -> Response:
        cursor = self._cursors.pop(message.cursor, None)
        if cursor is None or message.abandon:
            raise Refusal("the controller restarted in the middle of its answer", "retry")
        return self._page(cursor, ticket)

    def _page(self, cursor: _Cursor, ticket: int) -> Response:
        following = next(cursor.rest, _END)
        if following is _END or not self._world.post.is_awaited(ticket):
            return Response(accepted(cursor.page))
        self._cursors[ticket] = _Cursor(following, cursor.rest)
        return Response(accepted(cursor.page, more=True), ticket)

    def _park(self, request: Request, ticket: int, job_ids: tuple[int, ...]) -> None:
        if len(self._parked) >= self._sweep_at:
            for gone in list(itertools.filterfalse(self._world.post.is_awaited, self._parked)):
                self._unpark(gone)
            self._sweep_at = 2 * len(self._parked) + 64
        self._parked[ticket] = request, job_ids
        for job_id in job_ids:
            self._watchers.setdefault(job_id, {})[ticket] = None

    def _unpark(self, ticket: int) -> Request:
        request, job_ids = self._parked.pop(ticket)
        for job_id in job_ids:
            discard(self._watchers, job_id, ticket)
        return request


def internal_error(error: Exception) -> Refusal:
    if isinstance(error, LogError):
        return Refusal(str(error), "retry" if isinstance(error, LogFailed) else "damaged")
    kind = type(error).__name__
    return Refusal(f"a fault in ctld ({kind}); the controller's diagnostics have more", "internal")
