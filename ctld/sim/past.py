"""Parts a log into what the world did, which is a workload, and what the cluster made of that."""

import math
from collections.abc import Callable
from typing import NamedTuple

import attrs

from ctld.commands.dependencies import SINGLETON
from ctld.commands.dependents import NEVER_SATISFIED
from ctld.commands.engine import next_alarm
from ctld.commands.registry import Caller
from ctld.commands.submit import NO_BLOB, JobRequest
from ctld.log.reader import Reader
from ctld.model import job_events as ev
from ctld.model import spans
from ctld.model.accounts import Accounts, AccountsChanged
from ctld.model.config import Configured
from ctld.model.events import SYSTEM_UID, Entry, Event
from ctld.model.fold import apply
from ctld.model.history import History
from ctld.model.jobs import NO_TASK, Condition, Dependency, Job, JobState, Outcome
from ctld.model.nodes import NodesChanged
from ctld.model.reservations import ReservationRemoved, ReservationSet
from ctld.model.state import State
from ctld.model.usage import UsageReset
from ctld.model.usage_period import UsagePeriodBegan
from ctld.sim.accounting import difference
from ctld.sim.records import Course, records_of
from ctld.sim.stock import Stage, Stock, left_s, mark
from ctld.sim.workload import (
    OVERHANG_S,
    Action,
    Arrival,
    Attempt,
    Circumstance,
    Intervention,
    Workload,
)

_CIRCUMSTANCES = (
    Configured,
    AccountsChanged,
    NodesChanged,
    ReservationSet,
    ReservationRemoved,
    UsageReset,
)
_RUNG = (ev.Deferred, ReservationSet, ReservationRemoved, UsagePeriodBegan)
_INTERVENTIONS = (ev.Held, ev.Released, ev.Suspended, ev.Resumed, ev.LimitChanged, ev.Revived)
# These are also consequences, which the simulation draws for itself.
_UPDATES = (ev.Amended, ev.Deferred, ev.DependencyChanged)
_CAUSES = (ev.Submitted, ev.Started, ev.Ended, ev.TasksCancelled)
_LONGEST_LAG_S = 0.5  # After longer, something else let the job start.
_STAND_IN = 0  # No real job has this id.
_CUT_SHORT = JobState.PREEMPTED
_CANCELLED = ev.Ended(0, Outcome(JobState.CANCELLED))


class Past(NamedTuple):
    workload: Workload
    happened: Course
    pruned_seq: int


def read_past(reader: Reader, progress: Callable[[int], None] = lambda seq: None) -> Past:
    """Jobs that still wait when the log ends are taken to give up then."""
    seq = reader.pruned_seq()
    reading = _Reading(reader.state_at(seq), reader.history(seq))
    for count, entry in enumerate(reader.entries(reading.state.seq)):
        reading.take(entry)
        if not count % 1024:
            progress(entry.seq)
    return reading.finish()


class _Reading:
    def __init__(self, state: State, history: History) -> None:
        self.state, self._pruned_seq = state, state.seq
        self._began_at = self._now = state.time
        self._last_pruned_job = state.last_job_id
        self._actions: list[Action] = []
        self._happened = Course()
        self._attempts: dict[int, dict[int, list[Attempt]]] = {}  # By family, then task.
        self._starts: dict[int, tuple[int, float]] = {}  # The time limit and the lag, by job.
        self._spent_s: dict[int, float] = {}  # By job: of its run, before a pruned log begins.
        self._freed_at = 0.0
        self._arrived: dict[int, spans.Spans] = {}  # By family, with an array's tasks.
        if state.seq:
            self._take_stock(Stock(state, history))

    def take(self, entry: Entry) -> None:
        state, kinds = self.state, set(map(type, entry.events))
        self._now = max(self._now, entry.time)  # A clock can be set back.
        # The simulation's own alarms do again what these did.
        rang = entry.uid == SYSTEM_UID and (next_alarm(state) or math.inf) <= entry.time
        is_tick = rang and not kinds.isdisjoint(_RUNG)
        for event in entry.events:
            before = state.jobs.get(getattr(event, "job_id", 0))
            apply(state, event, entry.time)
            if not is_tick:
                self._take_event(event, before, kinds)
        for _, record in state.departed:
            if isinstance(record, Job):
                self._depart(record, NodesChanged in kinds)
        state.departed.clear()

    def _take_event(self, event: Event, before: Job | None, kinds: set[type[Event]]) -> None:
        if isinstance(event, ev.Submitted):
            self._arrive(self.state.jobs[event.job_id])
        elif isinstance(event, ev.Started):
            self._starts[event.job_id] = event.limit_s, self._lag_s(self.state.jobs[event.job_id])
        elif isinstance(event, ev.Ended):
            self._freed_at = self._now if before and before.run else self._freed_at
        elif isinstance(event, _CIRCUMSTANCES):
            self._circumstance(event)
        elif isinstance(event, ev.Throttled):
            self._actions.append(Intervention(self._now, str(event.array_id), None, event))
        elif isinstance(event, ev.Revived) and not self._has_arrived(event.job):
            job = self.state.jobs[event.job_id]  # Its submission has been pruned.
            self._arrive(job._replace(waiting_tasks=_tasks(job) or ()))
        elif isinstance(event, _INTERVENTIONS):
            self._intervene(self.state.jobs[event.job_id], event)
        elif isinstance(event, _UPDATES) and before and kinds.isdisjoint(_CAUSES):
            if isinstance(event, ev.DependencyChanged):
                event = attrs.evolve(event, dependency=self._on(event.dependency, before))
            self._intervene(before, event)

    def finish(self) -> Past:
        for job in self.state.jobs.values():
            self._record(job, self._now)
            if job.run:
                self._attempt(job, Attempt(job.run.elapsed_s(self._now) + OVERHANG_S))
            if job.state is not JobState.RUNNING:
                self._intervene(job, ev.Resumed(job.id) if job.run else _CANCELLED)
        for tasks in self._attempts.values():
            for attempts in tasks.values():
                _complete(attempts)
        return Past(
            Workload(self._actions, self._now + OVERHANG_S, True), self._happened, self._pruned_seq
        )

    def _take_stock(self, stock: Stock) -> None:
        """Of a pruned log's first snapshot. Its jobs arrive at once, and those that run go on."""
        cluster = self.state.cluster
        # A partition may have closed since they were submitted.
        opened = tuple(attrs.evolve(each, state="UP") for each in cluster.config.partitions)
        open_config = attrs.evolve(cluster.config, partitions=opened)
        self._circumstance(Configured(open_config, cluster.config_on_file))
        self._circumstance(difference(Accounts(), cluster.accounts))
        self._circumstance(Stage(stock.carry_usage))
        for name, status in cluster.node_status.items():
            self._circumstance(NodesChanged(name, status))
        for reservation in cluster.reservations.values():
            self._circumstance(ReservationSet(reservation))
        families: dict[int, list[Job]] = {}
        for job in sorted(stock.jobs, key=lambda job: (job.family, not job.is_array_record)):
            families.setdefault(job.family, []).append(job)
            if job.run:
                self._starts[job.id] = left_s(job.run, self._now), 0.0
                self._spent_s[job.id] = job.run.elapsed_s(self._now)
        for members in families.values():
            tasks = spans.union(range(*span) for job in members for span in _tasks(job) or ())
            held = members[0]._replace(hold="user", begin_at=0.0, dependency=None)
            self._arrive(held._replace(waiting_tasks=tasks))
        self._circumstance(Stage(stock.split_arrays))
        # The newest first, so that the search for a cycle finds no chain to walk.
        for job in sorted((job for job in stock.jobs if job.dependency), key=lambda job: -job.id):
            self._intervene(job, ev.DependencyChanged(job.id, self._on(job.dependency, job)))
        self._circumstance(Stage(stock.carry_on))
        self._circumstance(Stage(stock.line_up))
        if open_config != cluster.config:
            self._circumstance(Configured(cluster.config, cluster.config_on_file))

    def _circumstance(self, event: Event) -> None:
        self._actions.append(Circumstance(self._now, event))
        if isinstance(event, Configured):
            groups = self.state.cluster.layout.groups
            self._happened.cpus.update({name: group.cpus for name, group in groups.items()})

    def _lag_s(self, job: Job) -> float:
        """How long the controller took to start it. A simulation takes no time, and would drift."""
        lag_s = self._now - max(self._freed_at, job.eligible_at or 0.0)
        return lag_s if 0 < lag_s < _LONGEST_LAG_S else 0.0

    def _has_arrived(self, job: Job) -> bool:
        tasks = self._arrived.get(job.family)
        return tasks is not None and (
            job.task == NO_TASK or any(job.task in range(*span) for span in tasks)
        )

    def _arrive(self, job: Job) -> None:
        self._arrived[job.family] = self._arrived.get(job.family, ()) + job.waiting_tasks
        spec, origin, options = job.spec, job.spec.origin, job.spec.options
        array = ""
        if job.array_id:
            throttle = self.state.arrays[job.array_id].throttle
            array = f"{spans.format_spans(job.waiting_tasks)}%{throttle}"
        request = JobRequest(
            spec.name,
            0 if spec.script else NO_BLOB,
            command=mark(job),
            shape=spec.shape,
            terms=spec.terms,
            options=options,
            requeue=options.requeue,
            kill_on_invalid_dependency=options.kill_on_invalid_dependency,
            hold=bool(job.hold),
            begin_at=job.begin_at,
            array=array,
        )
        # It was allowed its nice value or fixed priority at the time.
        caller = Caller(origin.uid, origin.gid, spec.terms.user, origin.groups, owns_cluster=True)
        attempts, dependency = (
            self._attempts.setdefault(job.family, {}),
            self._on(job.dependency, job),
        )
        self._actions.append(
            Arrival(self._now, str(job.family), caller, request, attempts, dependency)
        )

    def _on(self, dependency: Dependency | None, job: Job) -> Dependency | None:
        """With a task's own id, which a simulation does not keep, turned to its array's."""
        if dependency is None:
            return None
        conditions = []
        for each in dependency.conditions:
            target = self.state.jobs.get(each.job_id) if each.kind != SINGLETON else None
            if target and target.family != target.id:
                each = each._replace(job_id=target.family, task=target.task)
            elif each.failed and each.job_id <= self._last_pruned_job:
                each = each if each.job_id in self._arrived else self._doom(job)
            conditions.append(each)
        return dependency._replace(conditions=tuple(conditions))

    def _doom(self, job: Job) -> Condition:
        """For a term that a pruned job has failed: one on a stand-in, cancelled unstarted."""
        stand_in = Job(_STAND_IN, job.spec, self._now, hold="user")
        self._arrive(stand_in)
        self._intervene(stand_in, _CANCELLED)
        return Condition("afterok", _STAND_IN)

    def _intervene(self, job: Job, event: Event) -> None:
        self._actions.append(Intervention(self._now, str(job.family), _tasks(job), event))

    def _depart(self, job: Job, with_nodes: bool) -> None:
        run = job.run
        self._record(job, job.ended_at)
        if run is None:
            is_derived = job.outcome and job.outcome.reason == NEVER_SATISFIED
            if job.state is JobState.CANCELLED and not is_derived:
                self._intervene(job, _CANCELLED)
            return
        if run.suspended_at is not None:
            self._intervene(job, ev.Resumed(job.id))
        outage = job.state is JobState.NODE_FAIL and (with_nodes or run.stop)
        run_s, state = run.elapsed_s(job.ended_at), _CUT_SHORT if outage else job.state
        if state is JobState.CANCELLED and run.stop:
            self._intervene(job, ev.Stopping(job.id, run.stop))
        overhang_s = OVERHANG_S if state in (JobState.CANCELLED, _CUT_SHORT) else 0.0
        self._attempt(job, Attempt(run_s + overhang_s, state))

    def _attempt(self, job: Job, attempt: Attempt) -> None:
        spent_s = self._spent_s.pop(job.id, 0.0)
        limit_s, lag_s = self._starts.pop(job.id)
        attempt = attempt._replace(run_s=max(0.0, attempt.run_s - spent_s) + lag_s, limit_s=limit_s)
        self._attempts.setdefault(job.family, {}).setdefault(job.task, []).append(attempt)

    def _record(self, job: Job, ended_at: float) -> None:
        records = records_of(job, str(job.family), ended_at)
        if job.submitted_at < (began_at := self._began_at):
            records = [
                each._replace(
                    queued_at=began_at,
                    started_at=max(began_at, each.started_at),
                    run_s=min(each.run_s, each.ended_at - began_at),
                )
                for each in records
            ]
        self._happened.records += records


def _complete(attempts: list[Attempt]) -> None:
    """Left alone, an attempt that the cluster cut short would have gone as the next one did."""
    following = Attempt()
    for at, attempt in reversed(list(enumerate(attempts))):
        if attempt.state is _CUT_SHORT:
            attempts[at] = following._replace(run_s=max(attempt.run_s, following.run_s))
        following = attempts[at]


def _tasks(job: Job) -> spans.Spans | None:
    return job.waiting_tasks or (None if job.task == NO_TASK else ((job.task, job.task + 1, 1),))
