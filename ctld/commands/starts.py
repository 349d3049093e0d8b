"""The main scheduler's proposals. Each is checked again, since the state may have moved on."""

from collections.abc import Iterator

from ctld.commands.endings import can_requeue
from ctld.commands.queueing import throttle_room
from ctld.commands.registry import Context, Decision, decides
from ctld.commands.targets import split_task
from ctld.model import job_events as ev
from ctld.model.events import SYSTEM_UID, Event
from ctld.model.jobs import JobState, Stop
from ctld.model.state import State
from ctld.policy.admission import Admission, Start
from ctld.policy.preemption import Eviction, may_preempt, terms_of_eviction
from protocol.codec import record

MAIN, BACKFILL = "Main", "Backfill"


@record
class Propose:
    in_order: tuple[Start, ...] = ()
    backfilled: tuple[Start, ...] = ()
    evictions: tuple[Eviction, ...] = ()


@decides(Propose)
def _propose(state: State, command: Propose, context: Context) -> Decision:
    return Decision(_events(state, command, context))


def _events(state: State, command: Propose, context: Context) -> Iterator[Event]:
    cluster = state.cluster
    admission = Admission(cluster, context.now)
    for proposer, starts in ((MAIN, command.in_order), (BACKFILL, command.backfilled)):
        for start in starts:
            if admission.allows(start, cluster.holdings.free):
                yield from _start(state, start, proposer, admission)
    for eviction in command.evictions:
        yield from _evict(state, eviction)


def _start(state: State, start: Start, proposer: str, admission: Admission) -> Iterator[Event]:
    queued_as, route, ask, shares, limit_s, priority, factors = start
    job, job_id = state.jobs[queued_as], queued_as
    if job.array_id and not throttle_room(state, job):
        return
    if job.is_array_record:
        split = split_task(state, queued_as, job.waiting_tasks[0][0])
        job_id = split.job_id
        yield split
    if deadline := job.spec.options.deadline:
        limit_s = max(1, min(limit_s, int(deadline - admission.now)))
    tres = admission.tres(route, ask, shares)
    yield ev.Started(job_id, queued_as, route, shares, tres, limit_s, priority, proposer, factors)


def _evict(state: State, eviction: Eviction) -> Iterator[Event]:
    cluster = state.cluster
    run = cluster.runs.get(eviction.job_id)
    if run is None or run.stop or run.started_at != eviction.started_at:
        return
    if eviction.for_job in cluster.queue and may_preempt(cluster, eviction.for_route, run.route):
        mode, grace_s = terms_of_eviction(cluster, run.route)
        again = mode == "REQUEUE" and can_requeue(state.jobs[eviction.job_id])
        cause = f"it was preempted by job {eviction.for_job}"
        stop = Stop(
            JobState.PREEMPTED,
            SYSTEM_UID,
            again,
            grace_s=grace_s,
            cause=cause,
            for_job=eviction.for_job,
        )
        yield ev.Stopping(eviction.job_id, stop)
