"""Reads each commit back from the disk, and puts every event to the checks that concern it."""

import hashlib
from collections import Counter
from collections.abc import Callable
from typing import Any

from ctld.log.reader import Reader
from ctld.model import job_events as ev
from ctld.model.events import Entry, Event, decode_entries
from ctld.model.jobs import JobState
from ctld.sim.chaos.audit import limits, order, queueing, resources
from ctld.sim.chaos.audit.dependencies import Outcomes
from ctld.sim.chaos.audit.ledger import Job, Ledger
from ctld.sim.chaos.audit.processes import Processes
from ctld.sim.chaos.audit.violation import Findings, Violation

# After this long without a commit or a hindrance, every actor has seen all and done its part.
_SETTLED_S = 0.5
# Any other event may cost one of a pass's starts its place, and so let a later one by.
_HARMLESS_TO_A_PASS = (
    *(ev.Submitted, ev.Queued, ev.Recounted, ev.TaskSplit, ev.Started, ev.Ended),
    *(ev.ConditionSettled, ev.DependencyChanged, ev.Signalled),
)


class Auditor:
    def __init__(self, reader: Reader, steady_clock: Callable[[], float]) -> None:
        self.ledger = Ledger()
        self.processes = Processes(steady_clock)
        self.seq = 0
        self.events: Counter[str] = Counter()
        self._reader, self._clock = reader, steady_clock
        self._hash = hashlib.sha256()
        self._outcomes = Outcomes()
        self._replies: dict[bytes, Any] = {}
        self._marks: set[str] = set()
        self._last_id = 0
        self._last_commit_at = 0.0
        self._views: list[Ledger] = []  # Every state since all was last settled.
        self._is_race = False  # Whether those differ in a way that could upset a pass.

    @property
    def fingerprint(self) -> str:
        return self._hash.hexdigest()

    def catch_up(self, hindered_until: float) -> Findings:
        for commit in self._reader.commits(self.seq):
            if self._clock() > max(self._last_commit_at, hindered_until) + _SETTLED_S:
                yield from order.check_standstill(self.ledger)
                yield from queueing.check_outsiders(self.ledger)
                self._views, self._is_race = [], False
            self._last_commit_at = self._clock()
            self._hash.update(commit.payload)
            for entry in decode_entries(commit.payload):
                self._views.append(self.ledger.copy())
                for rule, detail in self._take_entry(entry):
                    yield Violation(rule, f"{detail}, at event {self.seq}")

    def answered(
        self, op: str, request_id: bytes, value: Any, refusal: str, is_current: bool
    ) -> Findings:
        """A client has its answer."""
        is_logged = request_id in self._replies
        if refusal and is_logged and is_current:
            yield Violation("a refusal changes nothing", f"{op} was carried out, yet: {refusal}")
        has_jobs = op == "submit" and any(isinstance(each, int) for each in value or ())
        if has_jobs and self._replies.get(request_id) != value:
            yield Violation("what is acknowledged is in the log", f"it lacks jobs {value}")

    def _take_entry(self, entry: Entry) -> Findings:
        if entry.request_id in self._replies:
            yield Violation("a request is carried out once", f"{entry.events[0]} came again")
        if entry.request_id:
            self._replies[entry.request_id] = entry.reply
        self._is_race |= not all(isinstance(event, _HARMLESS_TO_A_PASS) for event in entry.events)
        for event in entry.events:
            self.seq += 1
            self.events[_kind(event)] += 1
            job = self.ledger.jobs.get(getattr(event, "array_id", getattr(event, "job_id", 0)))
            yield from self._check_identity(event, job)
            if job:
                yield from self._check(event, job, entry)
            self.ledger.record(event, entry.time)
            if job and isinstance(event, ev.Started | ev.Ended | ev.TasksCancelled):
                self._outcomes.note(self.ledger, job, event)
            if isinstance(event, ev.Submitted):
                yield from limits.check_submission(self.ledger, self.ledger.jobs[event.job_id])
            if isinstance(event, ev.Started):
                self.processes.ordered(self.ledger.jobs[event.job_id])
        yield from queueing.check_queue(self.ledger)

    def _check_identity(self, event: Event, job: Job | None) -> Findings:
        if isinstance(event, ev.Submitted):
            if (mark := event.spec.options.wckey) in self._marks:
                yield Violation("a request is carried out once", f"job {event.job_id} is a twin")
            self._marks.add(mark)
        if isinstance(event, ev.Submitted | ev.TaskSplit | ev.TasksCancelled):
            if self._last_id >= event.job_id != getattr(event, "array_id", 0):
                yield Violation("no id is used twice", f"job {event.job_id}")
            self._last_id = max(self._last_id, event.job_id)
        elif hasattr(event, "job_id") and (job is None) != isinstance(event, ev.Revived):
            yield Violation("only a living job changes", str(event))

    def _check(self, event: Event, job: Job, entry: Entry) -> Findings:
        at = entry.time
        match event:
            case ev.Queued():
                yield from queueing.check_joining(self.ledger, job, event, self.seq)
            case ev.Started():
                yield from self._check_start(job, event, at)
            case ev.TaskSplit() if event.task not in job.tasks:
                yield Violation("no attempt runs twice", f"task {event.task} of {job.id} is gone")
            case ev.Deferred(begin_at=0) if at < job.begin_at and not entry.request_id:
                yield Violation("only an eligible job starts", f"job {job.id} is let go early")
            case ev.Stopping() if job.run and event.stop.outcome is JobState.PREEMPTED:
                yield from order.check_preemption(self.ledger, job, job.run)
            case ev.Ended() if job.run:
                yield from self.processes.ended(job, job.run, event, at)

    def _check_start(self, job: Job, start: ev.Started, at: float) -> Findings:
        ledger, route, terms = self.ledger, start.route, job.spec.terms
        is_own_route = route.partition in terms.partitions and route.qos in terms.qos
        if not (job.is_eligible and is_own_route) or (route.partition, route.qos) in job.barred:
            yield Violation("only an eligible job starts", f"job {job.id}")
        wanted, nodes = limits.totals(start.shares), {share.node for share in start.shares}
        if broken := limits.obstacle(ledger, route, job.spec.shape, wanted, start.limit_s, nodes):
            yield Violation("limits hold", f"job {job.id} started against {broken}")
        throttle = ledger.throttles.get(job.array_id)
        if throttle and sum(each.array_id == job.array_id for each, _ in ledger.runs()) >= throttle:
            yield Violation("limits hold", f"job {job.id} started against its array's throttle")
        yield from resources.check_nodes(ledger, job, start)
        yield from resources.check_reservations(ledger, job, start, at)
        yield from self._outcomes.check_start(ledger, job)
        if not self._is_race:
            yield from order.check_start([*self._views, ledger], start, at)


def _kind(event: Event) -> str:
    match event:
        case ev.Started():
            return f"Started by {event.proposer}"
        case ev.Ended():
            return f"Ended as {event.outcome.state}"
    return type(event).__name__
