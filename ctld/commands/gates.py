"""Hands on room as it opens: in the queue under OVER_LIMIT_LAST, and under accrue limits."""

from collections.abc import Iterable, Iterator

from ctld.commands.registry import Context, follows
from ctld.commands.targets import split_task
from ctld.model import job_events as ev
from ctld.model.accounts import AccountsChanged
from ctld.model.config import Configured
from ctld.model.events import Event
from ctld.model.gates import Line
from ctld.model.jobs import Job, Route
from ctld.model.queue import JOINED, NOT_ACCRUING, Lane
from ctld.model.state import State
from ctld.policy.lanes import UserRoom, accrual_start, ask_of, may_accrue


@follows(ev.Queued, ev.Recounted, ev.Dequeued, ev.Started, ev.Ended)
def _after_job_change(
    state: State,
    event: ev.Queued | ev.Recounted | ev.Dequeued | ev.Started | ev.Ended,
    context: Context,
) -> Iterable[Event]:
    if not state.gates.in_use:
        return ()
    has_left = not isinstance(event, ev.Queued | ev.Recounted)
    return _hand_on(state, event.job_id, has_left, context)


def _hand_on(state: State, job_id: int, has_left: bool, context: Context) -> Iterator[Event]:
    if state.gates.over_limit_last:
        yield from admit(state, context.job(state, job_id).spec.terms.user, context)
    if state.gates.stalled and has_left:
        yield from _let_accrue(state, context)


@follows(Configured, AccountsChanged)
def _after_new_limits(state: State, event: Event, context: Context) -> Iterator[Event]:
    if state.gates.over_limit_last:
        for user in sorted(state.gates.lines):
            yield from admit(state, user, context)
    yield from _let_accrue(state, context)


def admit(state: State, user: str, context: Context) -> Iterator[Event]:
    """Let the user's oldest jobs that fit their limits join, as though submitted now."""
    room = UserRoom(state, context.catalog, user)
    while True:
        fitting = [
            (job_id, line, routes)
            for line, jobs in state.gates.lines.get(user, {}).items()
            if (routes := [r for r in line.outside if not room.block(line.ask, r, line.joined)])
            and (job_id := _oldest(state, jobs))
        ]
        if not fitting:
            return
        job_id, line, routes = min(fitting, key=lambda each: _age_order(state.jobs[each[0]]))
        job, lanes = state.jobs[job_id], state.cluster.queue.lanes(job_id)
        if job.is_array_record:
            split = split_task(state, job_id, job.waiting_tasks[0][0])
            yield split
            job = state.jobs[split.job_id]
        if job.id == job_id:
            room.join(line.ask, line.joined, -1)
        room.join(line.ask, (*line.joined, *routes))
        yield _joined(state, job, line, lanes, routes, context)


def _age_order(job: Job) -> tuple[float, int]:
    return job.submitted_at, job.array_id or job.id


def _oldest(state: State, jobs: dict[int, None]) -> int:
    """0 if an array's throttle holds them all back."""
    return next((job_id for job_id in jobs if _throttle_admits(state, state.jobs[job_id])), 0)


def _throttle_admits(state: State, job: Job) -> bool:
    throttle = state.arrays[job.array_id].throttle if job.is_array_record else 0
    out = state.array_running.get(job.id, 0) + len(state.pending_tasks.get(job.id, ()))
    return not throttle or out < throttle


def _joined(
    state: State,
    job: Job,
    line: Line,
    lanes: tuple[Lane, ...],
    routes: list[Route],
    context: Context,
) -> Event:
    def join(lane: Lane) -> Lane:
        accrues = may_accrue(state, lane.route)
        since = int(context.now) if accrues else NOT_ACCRUING
        return Lane(lane.route, lane.limit_s, state.seq + 1, since, JOINED)

    joined = tuple(join(lane) if lane.route in routes else lane for lane in lanes)
    return ev.Queued(job.id, ask_of(job), 1, joined)


def _let_accrue(state: State, context: Context) -> Iterator[Event]:
    gates, queue = state.gates, state.cluster.queue
    while True:
        first = [(next(iter(jobs)), routes) for routes, jobs in gates.stalled.items()]
        ready = [
            (job_id, freed)
            for job_id, routes in first
            if (freed := [r for r in routes if may_accrue(state, r, gates.places[job_id].accruing)])
        ]
        if not ready:
            return
        job_id, freed = min(ready)
        since = accrual_start(state.cluster, state.jobs[job_id], context.now)
        lanes = tuple(
            lane._replace(accrues_at=since) if lane.route in freed else lane
            for lane in queue.lanes(job_id)
        )
        yield ev.Queued(job_id, queue.ask(job_id), queue.count(job_id), lanes)
