"""What each job event does to the job's record."""

from ctld.model import job_events as ev
from ctld.model.events import changes_state
from ctld.model.jobs import Dependency, Job, JobState
from ctld.model.spans import Spans
from ctld.model.state import State

# Through the class, it takes twice as long.
_new_job = Job.__new__


@changes_state(ev.Submitted)
def _submit(state: State, event: ev.Submitted, at: float) -> None:
    job_id = state.last_job_id = event.job_id
    if event.array:
        state.arrays[job_id] = event.array
    job = _new_job(
        Job,
        job_id,
        event.spec,
        at,
        hold=event.hold,
        begin_at=event.begin_at,
        dependency=event.dependency,
        array_id=job_id if event.array else 0,
        barred=event.barred,
        waiting_tasks=event.tasks,
        trail=(state.seq,),
    )
    state.add(job)


@changes_state(ev.Amended)
def _amend(state: State, event: ev.Amended, at: float) -> None:
    state.change(event.job_id, spec=event.spec, barred=event.barred)


@changes_state(ev.Held)
def _hold(state: State, event: ev.Held, at: float) -> None:
    state.change(event.job_id, hold=event.hold, hold_cause=event.cause)


@changes_state(ev.Released)
def _release(state: State, event: ev.Released, at: float) -> None:
    state.change(event.job_id, hold="", hold_cause="")


@changes_state(ev.Deferred)
def _defer(state: State, event: ev.Deferred, at: float) -> None:
    state.change(event.job_id, begin_at=event.begin_at)


@changes_state(ev.DependencyChanged)
def _change_dependency(state: State, event: ev.DependencyChanged, at: float) -> None:
    state.change(event.job_id, dependency=event.dependency)


@changes_state(ev.ConditionSettled)
def _settle_condition(state: State, event: ev.ConditionSettled, at: float) -> None:
    # Not through `state.change`, which would index every other term again.
    job = state.jobs[event.job_id]
    assert job.dependency
    conditions, any_one = job.dependency
    place = conditions.index(event.condition)
    failure = () if event.met else (event.condition._replace(failed=True),)
    rest = Dependency(conditions[:place] + failure + conditions[place + 1 :], any_one)
    if not event.condition.failed:  # An array's aftercorr may have failed, yet not for this task.
        state.waits.watch(job, event.condition, -1)
    trail = job.trail if event.met else (*job.trail, state.seq)
    state.jobs[job.id] = job._replace(dependency=rest, trail=trail)


@changes_state(ev.Throttled)
def _throttle(state: State, event: ev.Throttled, at: float) -> None:
    state.arrays[event.array_id] = state.arrays[event.array_id]._replace(throttle=event.throttle)


@changes_state(ev.TaskSplit)
def _split_task(state: State, event: ev.TaskSplit, at: float) -> None:
    if event.job_id == event.array_id:
        state.change(event.job_id, task=event.task, waiting_tasks=())
        return
    record = state.jobs[event.array_id]
    state.last_job_id = event.job_id
    # Left out of the record's trail, which would otherwise grow with every task.
    state.change(
        record.id, waiting_tasks=without_task(record.waiting_tasks, event.task), trail=record.trail
    )
    trail = (*record.trail, state.seq)
    state.add(record._replace(id=event.job_id, task=event.task, waiting_tasks=(), trail=trail))


@changes_state(ev.TasksCancelled)
def _cancel_tasks(state: State, event: ev.TasksCancelled, at: float) -> None:
    state.last_job_id = event.job_id
    record = state.change(event.array_id, waiting_tasks=event.remaining)
    ended = record._replace(id=event.job_id, waiting_tasks=event.tasks, state=event.outcome.state)
    state.departed.append((state.seq, ended._replace(ended_at=at, outcome=event.outcome)))


@changes_state(ev.Queued)
def _queue(state: State, event: ev.Queued, at: float) -> None:
    state.gates.enter(event.job_id, event.ask, event.lanes)
    since = state.jobs[event.job_id].eligible_at
    state.change(event.job_id, eligible_at=at if since is None else since)


@changes_state(ev.Dequeued)
def _dequeue(state: State, event: ev.Dequeued, at: float) -> None:
    state.gates.leave(event.job_id)
    state.change(event.job_id, eligible_at=None)


@changes_state(ev.Started)
@changes_state(ev.Resumed)
def _run(state: State, event: ev.Started | ev.Resumed, at: float) -> None:
    state.gates.leave(event.job_id)
    state.change(event.job_id, state=JobState.RUNNING, run=state.cluster.runs[event.job_id])


@changes_state(ev.Suspended)
def _suspend(state: State, event: ev.Suspended, at: float) -> None:
    state.change(event.job_id, state=JobState.SUSPENDED, run=state.cluster.runs[event.job_id])


@changes_state(ev.LimitChanged)
@changes_state(ev.Signalled)
@changes_state(ev.Stopping)
def _alter_run(
    state: State, event: ev.LimitChanged | ev.Signalled | ev.Stopping, at: float
) -> None:
    state.change(event.job_id, run=state.cluster.runs[event.job_id])


@changes_state(ev.Ended)
def _end(state: State, event: ev.Ended, at: float) -> None:
    state.gates.leave(event.job_id)
    job = state.remove(event.job_id)
    outcome, ended_at = event.outcome, event.ended_at or at
    for step in job.steps:
        state.departed.append(
            (state.seq, step._replace(ended_at=max(ended_at, step.started_at), outcome=outcome))
        )
    fields = {"state": outcome.state, "steps": (), "ended_at": ended_at, "outcome": outcome}
    ended = state.changed(job, fields)
    state.departed.append((state.seq, ended))
    if event.requeue:
        state.add(next_attempt(ended, at))
    elif (array := job.array_id) and array not in state.array_tasks and array not in state.jobs:
        state.arrays.pop(array, None)


@changes_state(ev.Revived)
def _revive(state: State, event: ev.Revived, at: float) -> None:
    if event.array:
        state.arrays.setdefault(event.job.array_id, event.array)
    state.add(next_attempt(state.changed(event.job, {}), at))


def next_attempt(job: Job, at: float) -> Job:
    return Job(
        job.id,
        job.spec,
        at,
        attempt=job.attempt + 1,
        hold=job.hold,
        hold_cause=job.hold_cause,
        array_id=job.array_id,
        task=job.task,
        barred=job.barred,
        waiting_tasks=job.waiting_tasks,
        trail=job.trail,
    )


def without_task(spans: Spans, task: int) -> Spans:
    at = next(at for at, span in enumerate(spans) if task in range(*span))
    start, stop, step = spans[at]
    rest = [span for span in ((start, task, step), (task + step, stop, step)) if range(*span)]
    return (*spans[:at], *rest, *spans[at + 1 :])
