"""Steps: the sets of tasks that srun starts inside a job."""

from ctld.model.events import Event, changes_state
from ctld.model.jobs import Job, Outcome, Share, Step, Stop
from ctld.model.state import State
from protocol.codec import record


@record
class StepStarted(Event):
    job_id: int
    step_id: int
    name: str
    shares: tuple[Share, ...]
    overlaps: bool = False


@record
class StepSignalled(Event):
    job_id: int
    step_id: int
    signal: int


@record
class StepStopping(Event):
    """Its tasks get `stop.signal` now, and KILL after `stop.grace_s`."""

    job_id: int
    step_id: int
    stop: Stop


@record
class StepEnded(Event):
    job_id: int
    step_id: int
    outcome: Outcome


def running_step(job: Job, step_id: int) -> Step | None:
    return next((step for step in job.steps if step.id == step_id), None)


@changes_state(StepStarted)
def _start(state: State, event: StepStarted, at: float) -> None:
    job = state.jobs[event.job_id]
    step = Step(job.id, job.attempt, event.step_id, event.name, event.shares, at, event.overlaps)
    # Steps have a table of their own, so they stay out of the job's trail.
    state.change(job.id, steps=(*job.steps, step), steps_started=step.id + 1, trail=job.trail)


@changes_state(StepStopping)
def _stop(state: State, event: StepStopping, at: float) -> None:
    job = state.jobs[event.job_id]
    steps = (s._replace(stop=event.stop) if s.id == event.step_id else s for s in job.steps)
    state.change(job.id, steps=tuple(steps), trail=job.trail)


@changes_state(StepEnded)
def _end(state: State, event: StepEnded, at: float) -> None:
    job = state.jobs[event.job_id]
    step = running_step(job, event.step_id)
    assert step
    state.departed.append((state.seq, step._replace(ended_at=at, outcome=event.outcome)))
    state.change(job.id, steps=tuple(s for s in job.steps if s is not step), trail=job.trail)
