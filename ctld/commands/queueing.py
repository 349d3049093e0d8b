"""Keeps the queue in step with the jobs: a pending job is queued while nothing holds it back."""

from collections.abc import Iterable, Iterator

from ctld.commands.registry import ALARMS, Alarm, Context, follows
from ctld.model import job_events as ev
from ctld.model.accounts import AccountsChanged
from ctld.model.config import Configured
from ctld.model.events import Event
from ctld.model.jobs import NO_LIMIT, Job, JobState, Outcome, Route
from ctld.model.queue import JOINED, NOT_ACCRUING, OUTSIDE, Lane
from ctld.model.reservations import ReservationRemoved, ReservationSet
from ctld.model.state import State, last_start_at
from ctld.policy import lanes as policy

_ALARMS_IN_ONE_ENTRY = 1000


def is_eligible(job: Job) -> bool:
    return job.state is JobState.PENDING and not (job.hold or job.begin_at or job.dependency)


def _is_throttled(state: State, array_id: int) -> bool:
    return array_id in state.arrays and state.arrays[array_id].throttle > 0


def throttle_room(state: State, job: Job) -> int:
    """How many more tasks of the job's array may run at once."""
    throttle = state.arrays[job.array_id].throttle if job.array_id else 0
    if not throttle:
        return job.task_count
    return max(0, throttle - state.array_running.get(job.array_id, 0))


def requeue(state: State, job_id: int, context: Context) -> Iterator[Event]:
    """Whatever brings the job's rows up to date. Candidates that it had keep their places."""
    job, queue = state.jobs.get(job_id), state.cluster.queue
    if job is None or not is_eligible(job):
        if job_id in queue:
            yield ev.Dequeued(job_id)
        return
    had = queue.lanes(job_id) if job_id in queue else ()
    ask, lanes = policy.ask_of(job), _lanes(state, job, had, context)
    count = job.task_count
    if job.array_id and _is_throttled(state, job.array_id):  # `_share_throttle` gives it turns.
        count = min(count, queue.count(job_id)) if had else 0
    if lanes != had or ask != queue.ask(job_id):
        yield ev.Queued(job_id, ask, count, lanes)
    elif count != queue.count(job_id):
        yield ev.Recounted(job_id, count)


def _lanes(state: State, job: Job, had: tuple[Lane, ...], context: Context) -> tuple[Lane, ...]:
    cluster, gates = state.cluster, state.gates
    ticket, since = state.seq + 1, policy.accrual_start(cluster, job, context.now)
    is_new_task = job.array_id and not (had or job.attempt)
    if is_new_task and job.array_id in cluster.queue and not gates.over_limit_last:
        had = cluster.queue.lanes(job.array_id)  # A task that is split off keeps the array's place.
    if had and not gates.in_use:  # A change of partition or QOS costs the job no age.
        ticket = min(lane.ticket for lane in had)
        since = min(since, *(lane.accrues_at for lane in had))
    routes = policy.routes_and_limits(cluster, job)
    if not (had or gates.in_use):
        return tuple([Lane(route, limit_s, ticket, since) for route, limit_s in routes])
    known = {lane.route: lane for lane in had}
    lanes = []
    for route, limit_s in routes:
        lane = known.get(route)
        if gates.over_limit_last and policy.has_user_limit(cluster, route):
            # It joins in `admit`, which sees that the user's older jobs go first.
            if lane is None or job.is_array_record or _has_grown(state, job):
                lane = Lane(route, limit_s, lane.ticket if lane else ticket, NOT_ACCRUING, OUTSIDE)
        elif lane is None or lane.standing != JOINED or lane.accrues_at == NOT_ACCRUING:
            stalled = gates.in_use and not policy.may_accrue(state, route)
            joined_at = lane.ticket if lane and lane.standing == JOINED else ticket
            lane = Lane(route, limit_s, joined_at, NOT_ACCRUING if stalled else since)
        lanes.append(lane if lane.limit_s == limit_s else lane._replace(limit_s=limit_s))
    return tuple(lanes)


def _has_grown(state: State, job: Job) -> bool:
    """A job that is given another shape must fit the user's limits anew."""
    return state.cluster.queue.ask(job.id).shape != job.spec.shape


@follows(
    ev.Submitted, ev.Amended, ev.Held, ev.Released, ev.Deferred, ev.DependencyChanged, ev.Revived
)
def _after_change(state: State, event: Event, context: Context) -> Iterable[Event]:
    return requeue(state, event.job_id, context)  # type: ignore[attr-defined]


@follows(ev.TaskSplit, ev.TasksCancelled)
def _after_split(
    state: State, event: ev.TaskSplit | ev.TasksCancelled, context: Context
) -> Iterator[Event]:
    if event.job_id in state.cluster.runs:  # The start has counted it out of the array's rows.
        return
    yield from requeue(state, event.job_id, context)
    yield from requeue(state, event.array_id, context)


@follows(ev.Ended)
def _after_end(state: State, event: ev.Ended, context: Context) -> Iterable[Event]:
    return requeue(state, event.job_id, context) if event.requeue else ()


@follows(ev.Throttled)
def _after_throttle(state: State, event: ev.Throttled, context: Context) -> Iterable[Event]:
    return _share_throttle(state, event.array_id)


@follows(ev.Queued, ev.Dequeued, ev.TaskSplit, ev.Ended)
def _after_task_change(
    state: State, event: ev.Queued | ev.Dequeued | ev.TaskSplit | ev.Ended, context: Context
) -> Iterable[Event]:
    job = context.job(state, event.job_id) if state.arrays else None
    return (
        _share_throttle(state, job.array_id) if job and _is_throttled(state, job.array_id) else ()
    )


def _share_throttle(state: State, array_id: int) -> Iterator[Event]:
    """Let as many tasks start as the throttle has room for: first those that were split off."""
    queue = state.cluster.queue
    room = (state.arrays[array_id].throttle or NO_LIMIT) - state.array_running.get(array_id, 0)
    for job_id in state.pending_tasks.get(array_id, ()):
        if job_id in queue:
            if queue.count(job_id) != (room > 0):
                yield ev.Recounted(job_id, int(room > 0))
            elif room <= 0:
                break
            room -= 1
    if array_id in queue and (record := state.jobs[array_id]).is_array_record:
        count = max(0, min(record.task_count, room))
        if count != queue.count(array_id):
            yield ev.Recounted(array_id, count)


@follows(Configured, AccountsChanged)
def _after_new_rules(state: State, event: Event, context: Context) -> Iterator[Event]:
    for job_id in policy.outdated_jobs(state):
        yield from requeue(state, job_id, context)


@follows(ReservationSet, ReservationRemoved)
def _after_new_reservation(
    state: State, event: ReservationSet | ReservationRemoved, context: Context
) -> Iterator[Event]:
    name = event.reservation.name if isinstance(event, ReservationSet) else event.name
    reservation, queue = state.cluster.reservations.get(name), state.cluster.queue

    def is_concerned(route: Route) -> bool:
        if reservation and "MAGNETIC" in reservation.flags:
            return route.reservation == name or reservation.admits(route.user, route.account)
        return route.reservation == name

    for job_id in queue.jobs_in(queue.by_route(is_concerned)):
        yield from requeue(state, job_id, context)


def _next_alarm(state: State) -> float | None:
    return state.alarms[0][0] if state.alarms else None


def _ring(state: State, context: Context) -> Iterator[Event]:
    for _ in range(_ALARMS_IN_ONE_ENTRY):
        if not state.alarms or state.alarms[0][0] > context.now:
            return
        job = state.jobs[state.alarms[0][1]]
        if job.spec.options.deadline and last_start_at(job) <= context.now:
            cause = "it could no longer end before its deadline"
            yield ev.Ended(job.id, Outcome(JobState.DEADLINE, 1, reason="DeadLine", cause=cause))
        else:
            yield ev.Deferred(job.id, 0.0)


ALARMS.append(Alarm(_next_alarm, _ring))
