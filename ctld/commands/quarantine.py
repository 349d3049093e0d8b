"""Sets aside a job that keeps crashing an actor, so that the rest can go on."""

from ctld.commands.registry import Context, Decision, decides
from ctld.model.events import SYSTEM_UID, Event
from ctld.model.job_events import Held, Stopping
from ctld.model.jobs import JobState, Stop
from ctld.model.state import State
from protocol.codec import record


@record
class Quarantine:
    job_id: int
    cause: str


@decides(Quarantine)
def _quarantine(state: State, command: Quarantine, context: Context) -> Decision:
    job = state.jobs.get(command.job_id)
    if job is None or job.hold == "admin":
        return Decision()
    events: list[Event] = [Held(job.id, "admin", command.cause)]
    if job.run and not job.run.stop:
        again = bool(job.spec.script)
        outcome = JobState.REQUEUED if again else JobState.FAILED
        events.append(Stopping(job.id, Stop(outcome, SYSTEM_UID, again, cause=command.cause)))
    return Decision(events)
