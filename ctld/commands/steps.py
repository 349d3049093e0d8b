"""Starting, signalling and ending steps, and giving back the allocation of an srun or salloc.

The log has where a step ran and how it ended. What it runs goes from srun straight to the nodes.
"""

import signal
from typing import Literal

from ctld.commands import job_bounds, targets
from ctld.commands.endings import stop_job
from ctld.commands.permissions import Action, require
from ctld.commands.registry import Caller, Context, Decision, Refusal, decides
from ctld.model.events import SYSTEM_UID
from ctld.model.jobs import UNSET, Job, JobState, Outcome, Share, Step, Stop
from ctld.model.state import State
from ctld.model.steps import StepEnded, StepSignalled, StepStarted, StepStopping, running_step
from ctld.policy import step_placement
from ctld.policy.step_placement import StepShape
from protocol.codec import record

MAX_STEPS_IN_A_JOB = 40_000
BUSY = "step_busy"
CLIENT_GONE = "the srun or salloc that held it has gone"
_OVER = "Job/step already completing or completed"


@record
class StartStep:
    job_id: int
    name: str = ""
    shape: StepShape = StepShape()


@decides(StartStep, "start_step")
def _start(state: State, command: StartStep, context: Context) -> Decision:
    job, shape, shares = plan_step(state, command, context.caller, context.now)
    if shares is None:
        raise Refusal("Requested nodes are busy", BUSY)
    reply = {
        "attempt": job.attempt,
        "step": job.steps_started,
        "nodes": [share.node for share in shares],
        "tasks": [share.tasks for share in shares],
        "gpus_per_task": shape.gpus_per_task,
        "append": job.spec.options.append,
        "naming": (job.array_id, job.task, job.spec.name, job.spec.terms.user),
    }
    return Decision(
        [StepStarted(job.id, job.steps_started, command.name, shares, shape.overlap)], reply
    )


def plan_step(
    state: State, command: StartStep, caller: Caller, now: float
) -> tuple[Job, StepShape, tuple[Share, ...] | None]:
    """The shares are None while the step must wait."""
    job_bounds.check_value("name", command.name)
    for field, value in command.shape._asdict().items():
        if value != StepShape._field_defaults[field]:
            job_bounds.check_value(field, value)
    job = _job_for_step(state, command.job_id, caller, now)
    shape = step_placement.with_defaults(job, command.shape)
    try:
        shares = step_placement.place(job, shape)
    except step_placement.Unplaceable as error:
        raise Refusal(str(error), "unplaceable") from None
    for share in shares or ():
        status = state.cluster.node_status.get(share.node)
        if status is None or not status.responding:
            raise Refusal(f"node {share.node} is not responding", "node")
    return job, shape, shares


def _job_for_step(state: State, job_id: int, caller: Caller, now: float) -> Job:
    job = state.jobs.get(job_id)
    if job is None and not 0 < job_id <= state.last_job_id:
        raise Refusal(targets.INVALID_JOB, "invalid_job")
    if job is None or _is_ending(state, job, now):
        raise Refusal(_OVER, "finished")
    require(state, caller, Action.RUN_STEP, job)
    if job.run is None:
        raise Refusal("Job is pending execution", "pending")
    if job.steps_started >= MAX_STEPS_IN_A_JOB:
        raise Refusal(f"a job may run {MAX_STEPS_IN_A_JOB} steps\nStep limit reached for this job")
    return job


def _is_ending(state: State, job: Job, now: float) -> bool:
    """Agents keep the time limit, so the log does not say when it has come."""
    if job.run is None:
        return False
    over_s = job.run.elapsed_s(now) - job.run.limit_s
    return job.run.stop is not None or over_s >= state.cluster.config.over_time_limit_s


@record
class CancelStep:
    """From scancel. A signal of 0 cancels, as KILL does."""

    job: str
    step: int
    signal: int = 0


@decides(CancelStep, "cancel_step")
def _cancel(state: State, command: CancelStep, context: Context) -> Decision:
    job_bounds.check_value("warning_signal", command.signal)
    jobs = targets.live_jobs(state, targets.parse_ref(command.job))
    steps = [step for job in jobs if (step := running_step(job, command.step))]
    if not steps:
        raise Refusal(targets.INVALID_JOB, "invalid_job")
    for step in steps:
        require(state, context.caller, Action.CANCEL, state.jobs[step.job_id])
    if command.signal not in (0, signal.SIGKILL):
        return Decision([StepSignalled(step.job_id, step.id, command.signal) for step in steps])
    stop = Stop(JobState.CANCELLED, context.caller.uid, signal=signal.SIGKILL.value)
    return Decision([event for step in steps for event in _stopping(step, stop)])


@record
class StopStep:
    """From a step's srun, or for one that has gone. Safe to repeat, and to send too late."""

    job_id: int
    attempt: int
    step: int
    cause: str
    outcome: Literal["CANCELLED", "FAILED", "TIMEOUT"] = "CANCELLED"
    signal: int = signal.SIGKILL.value
    """After any other, KILL follows in KillWait."""


@decides(StopStep, "stop_step")
def _stop(state: State, command: StopStep, context: Context) -> Decision:
    job_bounds.check_value("warning_signal", command.signal)
    job_bounds.check_value("comment", command.cause)
    found = _running(state, command.job_id, command.attempt, command.step)
    # When a job is stopped, its srun gets TERM too. That must not cut the tasks' KillWait short.
    if found is None or _is_ending(state, state.jobs[command.job_id], context.now):
        return Decision()
    require(state, context.caller, Action.CANCEL, state.jobs[command.job_id])
    grace_s = 0 if command.signal == signal.SIGKILL else state.cluster.config.kill_wait_s
    outcome, uid = JobState(command.outcome), context.caller.uid
    stop = Stop(outcome, uid, grace_s=grace_s, cause=command.cause, signal=command.signal)
    return Decision(_stopping(found, stop))


def _running(state: State, job_id: int, attempt: int, step_id: int) -> Step | None:
    job = state.jobs.get(job_id)
    return running_step(job, step_id) if job and job.attempt == attempt else None


def _stopping(step: Step, stop: Stop) -> list[StepStopping]:
    """A later order can hurry the end, but the first says why it came."""
    if step.stop is None:
        return [StepStopping(step.job_id, step.id, stop)]
    if stop.grace_s < step.stop.grace_s:
        hurried = step.stop._replace(grace_s=stop.grace_s, signal=stop.signal)
        return [StepStopping(step.job_id, step.id, hurried)]
    return []


@record
class EndStep:
    """What the nodes saw. Safe to repeat."""

    job_id: int
    attempt: int
    step: int
    seen: Outcome


@decides(EndStep)
def _end(state: State, command: EndStep, context: Context) -> Decision:
    step, outcome = _running(state, command.job_id, command.attempt, command.step), command.seen
    if step is None:
        return Decision()
    run = state.jobs[step.job_id].run
    if step.stop:
        outcome = outcome._replace(state=step.stop.outcome, cause=step.stop.cause)
    if outcome.state is JobState.CANCELLED and (stop := step.stop or (run and run.stop)):
        outcome = outcome._replace(uid=UNSET if stop.uid == SYSTEM_UID else stop.uid)
    return Decision([StepEnded(step.job_id, step.id, outcome)])


def belongs_to_client(job: Job) -> bool:
    """With no command either, it is from `salloc --no-shell`, and stays until it is cancelled."""
    return not job.spec.script and bool(job.spec.command)


@record
class ReleaseAllocation:
    """From the srun or salloc that made it, or for one that has gone. Safe to repeat."""

    job_id: int
    outcome: Literal["COMPLETED", "FAILED", "CANCELLED", "OUT_OF_MEMORY"]
    exit_code: int = 0
    signal: int = 0
    cause: str = ""


@decides(ReleaseAllocation, "release_allocation")
def _release(state: State, command: ReleaseAllocation, context: Context) -> Decision:
    job = state.jobs.get(command.job_id)
    if job is None or _is_ending(state, job, context.now):
        return Decision()
    require(state, context.caller, Action.CANCEL, job)
    if job.spec.script:
        raise job_bounds.invalid(f"job {job.id} is a batch job, and its script decides how it ends")
    if not (0 <= command.exit_code <= 255 and 0 <= command.signal <= signal.SIGRTMAX):
        raise job_bounds.invalid("an exit code is from 0 to 255, and a signal from 0 to 64")
    job_bounds.check_value("comment", command.cause)
    # A job that never ran has not completed, and must not satisfy an afterok.
    outcome = JobState(command.outcome) if job.run else JobState.CANCELLED
    uid = context.caller.uid if outcome is JobState.CANCELLED else SYSTEM_UID
    stop = Stop(outcome, uid, cause=command.cause, exit_code=command.exit_code)
    return Decision(stop_job(job, stop._replace(signal=command.signal)))
