"""What srun and salloc wait for: an allocation, room for a step, and a step's end."""

from typing import Any

from ctld.commands import targets
from ctld.commands.permissions import Action, require
from ctld.commands.registry import Refusal
from ctld.commands.steps import StartStep, plan_step
from ctld.model.jobs import Job, Outcome
from ctld.queries.registry import NotYet, View, answers
from protocol.codec import record

PENDING, GRANTED, REVOKED, ENDED = "pending", "granted", "revoked", "ended"


@record
class WatchAllocation:
    job_id: int
    seen: str = ""


@answers(WatchAllocation, "allocation")
def _allocation(view: View, query: WatchAllocation) -> NotYet | tuple[str, Job, str]:
    """Its phase, once that is not the one `seen`; its record; and the cluster's name."""
    job = _own_job(view, query.job_id)
    if job.id not in view.state.jobs:
        phase = ENDED
    elif job.run:
        phase = REVOKED if job.run.stop else GRANTED
    else:
        phase = PENDING
    if phase == query.seen:
        return NotYet((job.id,))
    return phase, job, view.state.cluster.config.cluster_name


@answers(StartStep, "step_room")
def _room(view: View, query: StartStep) -> Any:
    """Answers once the step could start."""
    *_, shares = plan_step(view.state, query, view.caller, view.now)
    return NotYet((query.job_id,)) if shares is None else None


@record
class FindStepOutcome:
    job_id: int
    attempt: int
    step: int


@answers(FindStepOutcome, "step_outcome")
def _outcome(view: View, query: FindStepOutcome) -> Outcome:
    for step in view.history.finished_steps([_own_job(view, query.job_id).id]):
        if (step.attempt, step.id) == (query.attempt, query.step) and step.outcome:
            return step.outcome
    raise Refusal(targets.INVALID_JOB, "invalid_job")


def _own_job(view: View, job_id: int) -> Job:
    job = view.state.jobs.get(job_id) or view.history.finished_job(job_id)
    if job is None:
        raise Refusal(targets.INVALID_JOB, "invalid_job")
    require(view.state, view.caller, Action.RUN_STEP, job)
    return job
