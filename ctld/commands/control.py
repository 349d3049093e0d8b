"""Hold, release, suspend, resume and requeue. Each job that is named is judged by itself."""

from collections.abc import Sequence

from ctld.commands.admission import admit, bar
from ctld.commands.endings import can_requeue, stop_job
from ctld.commands.permissions import Action, may, require
from ctld.commands.registry import Context, Decision, Refusal, decides
from ctld.commands.targets import Rounds
from ctld.model import job_events as ev
from ctld.model.events import Event
from ctld.model.history import History
from ctld.model.jobs import Array, Job, JobState, Stop
from ctld.model.state import State
from protocol.codec import record

IS_PENDING = "Job is pending execution"


@record
class Hold:
    jobs: tuple[str, ...]
    as_user: bool = False  # So that the owner can release it, whoever holds it.


@record
class Release:
    jobs: tuple[str, ...]


@record
class Suspend:
    jobs: tuple[str, ...]


@record
class Resume:
    jobs: tuple[str, ...]


@record
class Requeue:
    jobs: tuple[str, ...]
    hold: bool = False


def hold_job(state: State, context: Context, job: Job, as_user: bool = False) -> Sequence[Event]:
    """A running job goes on, and stays held if it is requeued."""
    require(state, context.caller, Action.HOLD, job)
    firmly = may(state, context.caller, Action.HOLD_FIRMLY, job)
    hold = "admin" if firmly and not as_user else "user"
    if job.hold == hold or (job.hold and not firmly):
        return []
    return [ev.Held(job.id, hold)]


@decides(Hold, "hold")
def _hold(state: State, command: Hold, context: Context) -> Decision:
    rounds = Rounds(state, context, lambda job: hold_job(state, context, job, command.as_user))
    return rounds.decide(command.jobs)


@decides(Release, "release")
def _release(state: State, command: Release, context: Context) -> Decision:
    def release(job: Job) -> Sequence[Event]:
        action = Action.HOLD_FIRMLY if job.hold == "admin" else Action.HOLD
        require(state, context.caller, action, job)
        return [ev.Released(job.id)] if job.hold else []

    return Rounds(state, context, release).decide(command.jobs)


@decides(Suspend, "suspend")
def _suspend(state: State, command: Suspend, context: Context) -> Decision:
    def suspend(job: Job) -> Sequence[Event]:
        _check_pausable(state, context, job)
        return [ev.Suspended(job.id)] if job.state is JobState.RUNNING else []

    return Rounds(state, context, suspend).decide(command.jobs)


@decides(Resume, "resume")
def _resume(state: State, command: Resume, context: Context) -> Decision:
    def resume(job: Job) -> Sequence[Event]:
        _check_pausable(state, context, job)
        if job.state is not JobState.SUSPENDED:
            raise Refusal("Job is not suspended", "running")
        return [ev.Resumed(job.id)]

    return Rounds(state, context, resume).decide(command.jobs)


def _check_pausable(state: State, context: Context, job: Job) -> None:
    require(state, context.caller, Action.SUSPEND, job)
    if job.run is None:
        raise Refusal(IS_PENDING, "pending")
    if job.run.stop:
        raise Refusal("Job/step already completing or completed", "finished")


@decides(Requeue, "requeue")
def _requeue(state: State, command: Requeue, context: Context) -> Decision:
    def hold_for(job: Job) -> str:
        if job.state is JobState.SUSPENDED:  # Or its owner could lift the suspension this way.
            return "admin"
        return "user" if command.hold and job.hold != "admin" else ""

    def requeue(job: Job) -> Sequence[Event]:
        _check_requeueable(state, context, job)
        if job.run is None:
            if command.hold or job.array_id:
                return hold_job(state, context, job, as_user=True) if hold_for(job) else []
            raise Refusal(IS_PENDING, "pending")
        if job.run.stop and not job.run.stop.requeue:
            raise Refusal("Job is still ending: requeue it when it has ended", "finished")
        return stop_job(job, Stop(JobState.REQUEUED, context.caller.uid, True, hold_for(job)))

    def revive(job: Job) -> Sequence[Event]:
        _check_requeueable(state, context, job)
        if job.is_array_record and job.id != job.array_id:
            raise Refusal("Tasks that were cancelled unstarted must be submitted again", "invalid")
        spec = job.spec
        admitted = admit(state, context.catalog, spec.origin, spec.shape, spec.terms)
        job = job._replace(
            spec=spec._replace(terms=admitted.terms), barred=bar(state, admitted, job.task_count)
        )
        if hold := hold_for(job):
            job = job._replace(hold=hold, hold_cause="it was requeued and held")
        array = _array_of(job, context.history) if job.array_id else None
        return [ev.Revived(job.id, job, array)]

    return Rounds(state, context, requeue, revive).decide(command.jobs)


def _check_requeueable(state: State, context: Context, job: Job) -> None:
    require(state, context.caller, Action.REQUEUE, job)
    if not job.spec.script:
        raise Refusal("Only batch jobs are accepted or processed", "invalid")
    if not can_requeue(job):
        raise Refusal(
            "Requested operation is presently disabled (the job has Requeue=0)", "invalid"
        )


def _array_of(job: Job, history: History) -> Array:
    """As it was submitted, or just this job's part of it if that has been pruned from the log."""
    entry = history.entry(job.trail[0])
    event = entry.events[job.trail[0] - entry.seq] if entry else None
    if isinstance(event, ev.Submitted) and event.array:
        return event.array
    tasks = job.waiting_tasks or ((job.task, job.task + 1, 1),)
    return Array(job.task_count, tasks[0][0], tasks[-1][1] - 1, 1)
