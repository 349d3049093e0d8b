"""Steps: the sets of tasks that srun starts inside a job."""

from ctld.model.events import Event, changes_state
from ctld.model.jobs import Outcome, Share, Step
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
class StepEnded(Event):
    job_id: int
    step_id: int
    outcome: Outcome


@changes_state(StepStarted)
def _start(state: State, event: StepStarted, at: float) -> None:
    job = state.jobs[event.job_id]
    step = Step(job.id, job.attempt, event.step_id, event.name, event.shares, at, event.overlaps)
    # Steps have a table of their own, so they stay out of the job's trail.
    state.change(job.id, steps=(*job.steps, step), steps_started=step.id + 1, trail=job.trail)


@changes_state(StepEnded)
def _end(state: State, event: StepEnded, at: float) -> None:
    job = state.jobs[event.job_id]
    step = next(step for step in job.steps if step.id == event.step_id)
    state.departed.append((state.seq, step._replace(ended_at=at, outcome=event.outcome)))
    state.change(job.id, steps=tuple(s for s in job.steps if s is not step), trail=job.trail)
