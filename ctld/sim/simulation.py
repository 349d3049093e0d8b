"""Plays a workload through the real commands and policy, on a virtual clock.

At each instant attempts end, then alarms ring, then the workload acts, then the schedulers run.
They also run between two ends, as they do live, where no two reports come at once.
"""

import heapq
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ctld.commands.endings import AttemptEnd, AttemptsEnded, can_requeue, stop_job
from ctld.commands.engine import Result, Tick, next_alarm
from ctld.commands.registry import Refusal, blob_digest
from ctld.commands.submit import MAX_JOBS_IN_A_REQUEST, Submit
from ctld.commands.targets import Ref, live_jobs
from ctld.model import job_events as ev
from ctld.model.config import DAY_S, Configured
from ctld.model.events import SYSTEM_UID, Event
from ctld.model.jobs import NO_LIMIT, Job, JobState, Outcome, Stop
from ctld.model.reservations import ReservationRemoved
from ctld.queries.standing import Standings
from ctld.sim.finished import Finished
from ctld.sim.interventions import commands_for, translate
from ctld.sim.passes import Passes
from ctld.sim.records import Course, records_of
from ctld.sim.store import Impose, Store
from ctld.sim.workload import OVERHANG_S, Arrival, Intervention, Workload
from protocol.codec import encode, new_row

_BLOBS = (b"#!/bin/sh\n",)  # Only a job with a script can be requeued, or be an array.
_OUTCOMES = {state: Outcome(state) for state in JobState}
# Reservations may recur for ever. Jobs that an idle cluster leaves waiting this long are stuck.
_PATIENCE_S = 400 * DAY_S
_RETIMING = frozenset((ev.Started, ev.Stopping, ev.Suspended, ev.Resumed, ev.LimitChanged))


class _End(NamedTuple):
    at: float
    job_id: int
    state: JobState


class Simulation:
    def __init__(self, workload: Workload, observe: Callable[[Result], None] | None = None) -> None:
        """`observe` sees the result of every command, as a log would."""
        self._workload, self._observe = workload, observe
        self._actions, self._taken = workload.actions, 0
        self._store = Store(workload.actions[0].at)
        self.state, self._context = self._store.state, self._store.context
        self._finished = self._context.history = Finished()
        self._passes = Passes(self.state.cluster, self._do, workload.on_pool)
        self._arrivals: dict[int, Arrival] = {}
        self._ids: dict[str, int] = {}  # By label. 0 for a job that was refused.
        self._ends: list[_End] = []  # A heap. Only those that are in `_due` still hold.
        self._due: dict[int, _End] = {}
        self.course = Course()

    @property
    def actions_left(self) -> int:
        return len(self._actions) - self._taken

    def fingerprint(self) -> bytes:
        """Of the jobs that wait or run, and their order. The numbers given to them are left out."""
        jobs, cluster = self.state.jobs, self.state.cluster
        places = {job_id: place for place, job_id in enumerate(sorted(jobs))}
        orders = [[places[each] for each in ids] for ids in (cluster.queue.job_ids(), cluster.runs)]
        sources = [self._arrivals[jobs[job_id].family] for job_id in places]
        return blob_digest(
            encode(
                [
                    [jobs[job_id]._replace(id=0, trail=()) for job_id in places],
                    [(source.label, source.attempts) for source in sources],
                    orders,
                    self.state.facts,
                ]
            )
        )

    def run(self) -> Course:
        for _ in self.instants():
            pass
        return self.course

    def instants(self) -> Iterator[float]:
        """Each moment at which something happened, once all of it has."""
        state, context, passes = self.state, self._context, self._passes
        times = [*(action.at for action in self._actions), math.inf]
        busy_at = context.now
        while state.jobs or self._taken < len(self._actions):
            alarm_at, end_at = next_alarm(state) or math.inf, self._next_end_at()
            if end_at < math.inf or times[self._taken] < math.inf:
                busy_at = now = min(end_at, times[self._taken], alarm_at, passes.due_at)
            elif (now := alarm_at) > busy_at + _PATIENCE_S and not state.alarms:
                break
            now = context.now = max(now, context.now)
            if end_at <= now:
                self._end_attempt()
                while self._next_end_at() <= now:
                    passes.run(now)
                    self._end_attempt()
            if alarm_at <= now:
                self._do(Tick())
            while times[self._taken] <= now:
                self._act()
            passes.run(now)
            yield now
        self._note_stuck()

    def _do(self, command: object) -> None:
        self._note(self._store.execute(command))

    def _note(self, result: Result) -> None:
        _, entry, _, departed = result
        if entry is None:
            return
        for _, job in departed:
            assert isinstance(job, Job)
            self._due.pop(job.id, None)
            if job.run is None:
                self._passes.left(job.id)
            self.course.records += records_of(job, self._arrivals[job.family].label, job.ended_at)
        for event in entry.events:
            if type(event) in _RETIMING:
                self._time_end(event.job_id)  # type: ignore[attr-defined]
            elif type(event) is ev.Queued:
                self._passes.queued(event)
            elif type(event) is Configured:
                groups = self.state.cluster.layout.groups
                self.course.cpus.update({name: group.cpus for name, group in groups.items()})
        if self._observe:
            self._observe(result)
        if departed and not self._workload.looks_back:
            self._finished.clear()

    def _act(self) -> None:
        action = self._actions[self._taken]
        self._taken += 1
        if isinstance(action, Arrival):
            self._submit([action, *self._companions(action)])
        elif isinstance(action, Intervention):
            self._intervene(action)
        elif not self._is_moot(action.event):
            self._do(Impose([action.event]))

    def _is_moot(self, event: Event) -> bool:
        reservations = self.state.cluster.reservations
        return isinstance(event, ReservationRemoved) and event.name not in reservations

    def _companions(self, first: Arrival) -> list[Arrival]:
        """Takes the arrivals that can share a request with this one."""
        found: list[Arrival] = []
        while self._taken < len(self._actions) and len(found) + 1 < MAX_JOBS_IN_A_REQUEST:
            other = self._actions[self._taken]
            if other.at != first.at or not isinstance(other, Arrival):
                break
            if other.caller != first.caller or other.dependency or first.dependency:
                break
            found.append(other)
            self._taken += 1
        return found

    def _submit(self, arrivals: list[Arrival]) -> None:
        requests, first = [each.request for each in arrivals], arrivals[0]
        try:
            if first.dependency:
                text = translate(first.dependency, self._ids)
                requests = [first.request._replace(dependency=text)]
            result = self._store.execute(Submit(tuple(requests), _BLOBS), first.caller)
        except Refusal as refusal:
            result = Result([(refusal.code, str(refusal))] * len(arrivals))
        for arrival, answer in zip(arrivals, result.reply, strict=True):
            if isinstance(answer, int):
                self._arrivals[answer], self._ids[arrival.label] = arrival, answer
            else:
                self._ids[arrival.label] = 0
                *causes, kind = answer[1].split("\n")
                self.course.refused.add(kind, ": ".join([f"job {arrival.label}", *causes[:1]]))
                self.course.refused_for[arrival.label] = kind
        self._note(result)

    def _intervene(self, action: Intervention) -> None:
        if isinstance(action.event, ev.Stopping) and not self._is_about_to_end(action):
            return  # It began at another time, and is cancelled once it has run as long.
        try:
            for command in commands_for(action, self._ids, self.state, self._context):
                self._do(command)
        except Refusal:
            pass  # The job is not as it was in the source, so the same wish cannot be met.

    def _is_about_to_end(self, action: Intervention) -> bool:
        jobs = live_jobs(self.state, Ref(self._ids.get(action.label, 0), action.tasks))
        soon = self._context.now + 2 * OVERHANG_S
        return any(job.id in self._due and self._due[job.id].at <= soon for job in jobs)

    def _time_end(self, job_id: int) -> None:
        self._due.pop(job_id, None)
        self._passes.left(job_id)
        job = self.state.jobs.get(job_id)
        if job is None or (run := job.run) is None:
            return
        at, state = self._own_end(job) if run.suspended_at is None else (math.inf, job.state)
        if run.stop:
            at = min(at, run.stopped_at + run.stop.grace_s)
        if at < math.inf:
            end = self._due[job_id] = new_row(_End, (at, job_id, state))
            heapq.heappush(self._ends, end)

    def _own_end(self, job: Job) -> tuple[float, JobState]:
        run = job.run
        assert run
        run_s, state, limit_s = self._arrivals[job.family].attempt(job.task, job.attempt)
        began = run.started_at + run.suspended_s
        if run_s == math.inf:
            run_s, limit_s = max(0.0, self._workload.ends_at - began), NO_LIMIT
        allowed_s = run.limit_s + self.state.cluster.config.over_time_limit_s
        if run_s > allowed_s and run.limit_s < limit_s:
            return began + allowed_s, JobState.TIMEOUT
        return began + run_s, state

    def _next_end_at(self) -> float:
        ends = self._ends
        while ends and self._due.get(ends[0].job_id) is not ends[0]:
            heapq.heappop(ends)
        return ends[0].at if ends else math.inf

    def _end_attempt(self) -> None:
        _, job_id, state = heapq.heappop(self._ends)
        job = self.state.jobs[job_id]
        if state is JobState.REQUEUED:
            self._do(Impose(stop_job(job, Stop(state, SYSTEM_UID, can_requeue(job)))))
        end = new_row(AttemptEnd, (job_id, job.attempt, _OUTCOMES[state], 0.0))
        self._do(AttemptsEnded((end,)))

    def _note_stuck(self) -> None:
        jobs = list(self.state.jobs.values())
        standings = Standings(self.state, self._context.now).best_of(jobs) if jobs else []
        for job, standing in zip(jobs, standings, strict=True):
            for record in records_of(job, self._arrivals[job.family].label, self._context.now):
                self.course.stuck.add(standing.reason, f"job {record.label}")
                self.course.stuck_for[record.label] = standing.reason
