"""scancel: end jobs or signal them, by id or by a filter.

A filter is worked through in slices, newest job first, so that other requests get their turn
and a job is cancelled before the end of one that it depends on can start it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import attrs

from ctld.commands import targets
from ctld.commands.effort import Effort
from ctld.commands.endings import stop_job
from ctld.commands.permissions import Action, denial, may, require
from ctld.commands.registry import Context, Decision, Refusal, decides
from ctld.commands.targets import Errors, Ref, job_label
from ctld.model.events import Event
from ctld.model.job_events import Signalled, TasksCancelled
from ctld.model.jobs import Job, JobState, Outcome, Stop
from ctld.model.state import State
from protocol import hostlist
from protocol.codec import record

SIGKILL = 9
MAX_SIGNAL = 64
_JOBS_IN_A_SLICE = 500
_IDS_IN_A_SLICE = 10_000


@record
class JobFilter:
    """A job must match one value of each field that has any."""

    users: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    qos: tuple[str, ...] = ()
    reservations: tuple[str, ...] = ()
    wckeys: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    nodes: str = ""


@record
class Cancel:
    jobs: tuple[str, ...] = ()
    filter: JobFilter = attrs.field(factory=JobFilter)
    signal: int = 0
    batch: bool = False
    full: bool = False
    before: int = 0  # Where the last slice stopped, as its reply said.
    verbose: bool = False


@decides(Cancel, "cancel")
def _cancel(state: State, command: Cancel, context: Context) -> Decision:
    targets.check_ref_count(command.jobs)
    if not command.jobs and command.filter == JobFilter():
        raise Refusal("No job identification provided", "invalid")
    if not 0 <= command.signal <= MAX_SIGNAL:
        raise Refusal(f"{command.signal} is not a signal", "invalid")
    reply: dict[str, Any] = {}
    return Decision(_Sweep(state, command, context).events(reply), reply)


class _Sweep:
    def __init__(self, state: State, command: Cancel, context: Context) -> None:
        self._state, self._command, self._context = state, command, context
        self._matches = matcher(command.filter)
        self._errors, self._effort = Errors(), Effort()
        self._done: list[str] = []
        self._before = 0
        self._stop = Stop(JobState.CANCELLED, context.caller.uid)

    def events(self, reply: dict[str, Any]) -> Iterator[Event]:
        for text in self._command.jobs:
            try:
                yield from self._by_id(text)
            except Refusal as refusal:
                self._errors.note(text, refusal)
        if not self._command.jobs:
            yield from self._by_filter()
        reply.update(errors=tuple(self._errors), done=tuple(self._done), before=self._before)

    def _by_id(self, text: str) -> Iterator[Event]:
        state, caller = self._state, self._context.caller
        ref, found = targets.seek(state, text, self._effort)
        if not found.touched:
            finished = "Job/step already completing or completed"
            raise targets.absence(state, self._context.history, ref, finished)
        chosen = [job for job in found.touched if self._matches(job)]
        for job in chosen:
            require(state, caller, Action.CANCEL, job)
        if chosen and not any(map(self._can_take, chosen)):
            raise Refusal("Job is pending execution", "pending")
        for job in filter(self._can_take, chosen):
            if job is found.record:
                self._note_done(job._replace(waiting_tasks=found.taken))
                outcome = Outcome(JobState.CANCELLED, uid=caller.uid)
                yield TasksCancelled(state.next_job_id, job.id, found.taken, found.left, outcome)
            else:
                yield from self._strike(job)

    def _by_filter(self) -> Iterator[Event]:
        state, caller = self._state, self._context.caller
        families, self._before = self._slice()
        room = _JOBS_IN_A_SLICE
        for family in families:
            is_array = family in state.arrays
            jobs = targets.reach(state, Ref(family)).jobs if is_array else [state.jobs[family]]
            for job in filter(self._can_take, filter(self._matches, jobs)):
                room -= 1
                if may(state, caller, Action.CANCEL, job):
                    yield from self._strike(job)
                elif self._command.filter.users:  # Otherwise only the caller's own were meant.
                    self._errors.note(job_label(job), denial(Action.CANCEL, self._context.caller))
            if room <= 0:
                self._before = family
                return

    def _slice(self) -> tuple[Iterable[int], int]:
        """The next jobs and arrays to look at, and the id below which there are more."""
        state = self._state
        before = min(self._command.before or state.next_job_id, state.next_job_id)
        users = set(self._command.filter.users)
        pools = [state.by_user.get(user, {}) for user in users] if users else [state.jobs]
        if sum(map(len, pools)) <= _IDS_IN_A_SLICE:
            families = {state.jobs[job_id].family for pool in pools for job_id in pool}
            return sorted((each for each in families if each < before), reverse=True), 0
        lowest = max(0, before - _IDS_IN_A_SLICE)
        found = (
            job_id
            for job_id in range(before - 1, lowest - 1, -1)
            if job_id in state.arrays or (job_id in state.jobs and not state.jobs[job_id].array_id)
        )
        return found, lowest

    def _can_take(self, job: Job) -> bool:
        return job.run is not None or self._command.signal in (0, SIGKILL)

    def _strike(self, job: Job) -> Sequence[Event]:
        self._note_done(job)
        command = self._command
        to_shell = command.batch or command.full
        if job.run and command.signal and (command.signal != SIGKILL or to_shell):
            return [Signalled(job.id, command.signal, to_shell, command.full or not command.batch)]
        return stop_job(job, self._stop)

    def _note_done(self, job: Job) -> None:
        if self._command.verbose:
            self._done.append(job_label(job))


def matcher(job_filter: JobFilter) -> Callable[[Job], bool]:
    given = attrs.asdict(job_filter)
    try:
        given["nodes"] = hostlist.expand(job_filter.nodes)
    except ValueError as error:
        raise Refusal(str(error), "invalid") from None
    wanted = [(field, set(values)) for field, values in given.items() if values]

    def matches(job: Job) -> bool:
        for field, values in wanted:  # noqa: SIM110  (A generator would double its cost.)
            if values.isdisjoint(_values(job, field)):
                return False
        return True

    return matches


def _values(job: Job, field: str) -> Sequence[str]:
    terms, route = job.spec.terms, job.run and job.run.route
    match field:
        case "users":
            return (terms.user,)
        case "names":
            return (job.spec.name,)
        case "accounts":
            return (terms.account,)
        case "wckeys":
            return (job.spec.options.wckey,)
        case "states":
            return (job.state,)
        case "partitions":
            return (route.partition,) if route else terms.partitions
        case "qos":
            return (route.qos,) if route else terms.qos
        case "reservations":
            return (route.reservation,) if route else terms.reservations
    return [share.node for share in job.run.shares] if job.run else ()
