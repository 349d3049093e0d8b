"""How an attempt ends, and whether the job then runs again.

What the node saw decides, unless the attempt had been told to stop: then the order does. A job
is requeued only on request, by an exit code that the site has set aside, or through a node's fault.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ctld.commands.registry import Context, Decision, decides, follows
from ctld.model.events import SYSTEM_UID, Event
from ctld.model.history import History, Selection
from ctld.model.job_events import Deferred, Ended, Held, Stopping
from ctld.model.jobs import UNSET, Job, JobState, Outcome, Stop
from ctld.model.nodes import NodesChanged
from ctld.model.state import State
from protocol import hostlist
from protocol.codec import record

LAUNCH_FAILURE = "JobLaunchFailure"
# A job that takes its node down with it would otherwise work its way through the cluster.
MAX_NODE_FAILURES = 5
# A script that at once exits with a code of RequeueExit would otherwise flood the log.
MIN_RERUN_INTERVAL_S = 5
# Within this, the controller's clock is the better one: it orders this end and the next start.
_PROMPT_REPORT_S = 1.0

_REASONS = {
    JobState.FAILED: "NonZeroExitCode",
    JobState.TIMEOUT: "TimeLimit",
    JobState.OUT_OF_MEMORY: "OutOfMemory",
    JobState.NODE_FAIL: "NodeDown",
    JobState.DEADLINE: "DeadLine",
}


class AttemptEnd(NamedTuple):
    job_id: int
    attempt: int
    outcome: Outcome
    ended_at: float = 0.0  # By the node's clock, if it knows.


@record
class AttemptsEnded:
    """Safe to repeat: a report on any attempt but a job's running one changes nothing."""

    ends: tuple[AttemptEnd, ...]


@decides(AttemptsEnded)
def _attempts_ended(state: State, command: AttemptsEnded, context: Context) -> Decision:
    def events() -> Iterator[Event]:
        for end in command.ends:
            job = state.jobs.get(end.job_id)
            if job and job.run and job.attempt == end.attempt:
                is_late = 0 < end.ended_at < context.now - _PROMPT_REPORT_S
                ended_at = max(end.ended_at, job.run.started_at) if is_late else 0.0
                asked = _requeue_on_exit(state, job, end.outcome, ended_at, context.now)
                yield from asked or end_attempt(job, end.outcome, context.history, ended_at)

    return Decision(events())


def _requeue_on_exit(
    state: State, job: Job, seen: Outcome, ended_at: float, now: float
) -> list[Event]:
    """RequeueExit and RequeueExitHold: the script asks for another run by its exit code."""
    config, code = state.cluster.config, seen.exit_code
    if code not in config.requeue_exit and code not in config.requeue_exit_hold:
        return []
    assert job.run
    exited = seen.state in (JobState.COMPLETED, JobState.FAILED) and not seen.signal
    if not exited or seen.reason == LAUNCH_FAILURE or job.run.stop or not can_requeue(job):
        return []
    events: list[Event] = [Ended(job.id, _with_reason(seen), True, ended_at)]
    if code not in config.requeue_exit and not job.hold:
        events.append(Held(job.id, "user", f"it exited with code {code} (RequeueExitHold)"))
    elif (begin_at := job.run.started_at + MIN_RERUN_INTERVAL_S) > now:
        events.append(Deferred(job.id, begin_at))
    return events


def can_requeue(job: Job) -> bool:
    return bool(job.spec.script) and job.spec.options.requeue


def stop_job(job: Job, stop: Stop) -> Sequence[Event]:
    """End a waiting job now, or a running one once its processes are gone."""
    if job.run is None:
        return [Ended(job.id, _unstarted(stop))]
    earlier = job.run.stop
    if earlier is None or (
        not stop.requeue and (earlier.requeue or earlier.grace_s > stop.grace_s)
    ):
        return [Stopping(job.id, stop)]
    return []


def end_attempt(
    job: Job, seen: Outcome, history: History, ended_at: float = 0.0
) -> Iterator[Event]:
    assert job.run
    stop = job.run.stop
    outcome = _as_ordered(seen, stop) if stop else _with_reason(seen)
    if stop:
        requeue = stop.requeue
    else:
        never_ran = bool(job.spec.script) and seen.reason == LAUNCH_FAILURE
        requeue = seen.state is JobState.NODE_FAIL and (never_ran or can_requeue(job))
    yield Ended(job.id, outcome, requeue, ended_at)
    if not requeue or job.hold == "admin":
        return
    if stop and stop.hold:
        yield Held(job.id, stop.hold, "it was requeued and held")
    elif outcome.state is JobState.NODE_FAIL and _fails_nodes(job, history):
        yield Held(job.id, "user", f"a node has failed under it {MAX_NODE_FAILURES} times or more")


def _with_reason(outcome: Outcome) -> Outcome:
    if outcome.reason != "None" or outcome.state not in _REASONS:
        return outcome
    return outcome._replace(reason=_REASONS[outcome.state])


def _as_ordered(seen: Outcome, stop: Stop) -> Outcome:
    ordered = seen._replace(
        state=stop.outcome,
        reason="None",
        cause=stop.cause,
        uid=UNSET if stop.uid == SYSTEM_UID else stop.uid,
    )
    if stop.outcome in (JobState.COMPLETED, JobState.FAILED):
        ordered = ordered._replace(exit_code=stop.exit_code, signal=stop.signal)
    return _with_reason(ordered)


@functools.lru_cache(64)
def _unstarted(stop: Stop) -> Outcome:
    return _as_ordered(Outcome(stop.outcome), stop)


def _fails_nodes(job: Job, history: History) -> bool:
    if job.attempt + 1 < MAX_NODE_FAILURES:
        return False
    attempts = history.finished_jobs(Selection(job_ids=(job.id,)))
    earlier = (each for each in attempts if each.id == job.id and each.attempt < job.attempt)
    return sum(each.state is JobState.NODE_FAIL for each in earlier) + 1 >= MAX_NODE_FAILURES


@follows(NodesChanged)
def _leave_down_nodes(state: State, event: NodesChanged, context: Context) -> Iterator[Event]:
    if not event.status.down:
        return
    status = state.cluster.node_status
    down = {name for name in hostlist.expand(event.nodes) if name in status and status[name].down}
    for job, node in _jobs_on(state, down):
        cause = f"node {node} went down ({status[node].reason or 'no reason was given'})"
        if status[node].responding:
            yield from stop_job(
                job, Stop(JobState.NODE_FAIL, SYSTEM_UID, can_requeue(job), cause=cause)
            )
        else:  # Nobody is left there to report the end.
            yield from end_attempt(job, Outcome(JobState.NODE_FAIL, cause=cause), context.history)


def _jobs_on(state: State, nodes: set[str]) -> list[tuple[Job, str]]:
    found = {
        job_id: share.node
        for job_id, run in state.cluster.runs.items()
        for share in run.shares
        if share.node in nodes
    }
    return [(state.jobs[job_id], found[job_id]) for job_id in sorted(found)]
