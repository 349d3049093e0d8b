"""The audit's own account of jobs, nodes and rules."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

from ctld.model import job_events as ev
from ctld.model.accounts import Accounts, AccountsChanged
from ctld.model.config import Config, Configured, NodeGroup, Partition
from ctld.model.events import Event
from ctld.model.jobs import Dependency, Route, Share, Spec, Stop
from ctld.model.nodes import NodesChanged, NodeStatus
from ctld.model.queue import Lane
from ctld.model.reservations import Reservation, ReservationRemoved, ReservationSet
from ctld.model.spans import Spans
from protocol.hostlist import expand


class Run(NamedTuple):
    route: Route
    shares: tuple[Share, ...]
    limit_s: int
    started_at: float
    is_suspended: bool = False
    was_suspended: bool = False
    stop: Stop | None = None
    earlier_limits_s: tuple[int, ...] = ()


class Job(NamedTuple):
    id: int
    spec: Spec
    attempt: int = 0
    hold: str = ""
    begin_at: float = 0.0
    dependency: Dependency | None = None
    barred: tuple[tuple[str, str], ...] = ()
    array_id: int = 0
    tasks: tuple[int, ...] = ()  # Of its array: the one that it is, or those that it stands for.
    lanes: tuple[Lane, ...] = ()
    may_start: int = 0  # How many times, as the queue has it.
    run: Run | None = None

    @property
    def family(self) -> int:
        return self.array_id or self.id

    @property
    def is_eligible(self) -> bool:
        return not (self.run or self.hold or self.begin_at or self.dependency)


class Ledger:
    def __init__(self) -> None:
        accounts = Accounts()
        self.config = Config()
        self.nodes: dict[str, NodeGroup] = {}
        self.partitions: dict[str, Partition] = {}
        self.members: dict[str, frozenset[str]] = {}
        self.status: dict[str, NodeStatus] = {}
        self.qos, self.associations = accounts.qos, accounts.associations
        self.reservations: dict[str, Reservation] = {}
        self.jobs: dict[int, Job] = {}
        self.throttles: dict[int, int] = {}

    def copy(self) -> Ledger:
        """Of the tables, only the jobs are changed in place."""
        twin = copy.copy(self)
        twin.jobs = self.jobs.copy()
        return twin

    def runs(self) -> Iterator[tuple[Job, Run]]:
        return ((job, job.run) for job in self.jobs.values() if job.run)

    def is_in_service(self, node: str) -> bool:
        status = self.status[node]
        return status.responding and not status.drain and not status.down

    def record(self, event: Event, at: float) -> None:
        match event:
            case Configured():
                self._configure(event.config)
            case NodesChanged():
                self.status = self.status | dict.fromkeys(expand(event.nodes), event.status)
            case AccountsChanged():
                self.qos = self.qos | {each.name: each for each in event.qos}
                self.associations = self.associations | {a.key: a for a in event.associations}
            case ReservationSet():
                self.reservations = self.reservations | {event.reservation.name: event.reservation}
            case ReservationRemoved():
                self.reservations = {n: r for n, r in self.reservations.items() if n != event.name}
            case ev.Throttled():
                self.throttles = self.throttles | {event.array_id: event.throttle}
            case ev.Submitted() | ev.Revived():
                self._add(event)
            case _ if job := self.jobs.get(getattr(event, "array_id", getattr(event, "job_id", 0))):
                self._record_wait(event, job)
                self._record_run(event, job, at)

    def _configure(self, config: Config) -> None:
        self.config = config
        self.nodes = {name: group for group in config.nodes for name in expand(group.names)}
        self.status = {name: self.status.get(name, NodeStatus()) for name in self.nodes}
        self.partitions = {each.name: each for each in config.partitions}
        self.members = {each.name: frozenset(expand(each.nodes)) for each in config.partitions}

    def _add(self, event: ev.Submitted | ev.Revived) -> None:
        if isinstance(event, ev.Revived):
            old = event.job
            tasks = (_tasks(old.waiting_tasks) or (old.task,)) if old.array_id else ()
            job = Job(old.id, old.spec, old.attempt + 1, old.hold, 0.0, None, old.barred)
            job = job._replace(array_id=old.array_id, tasks=tasks)
        else:
            job = Job(event.job_id, event.spec, 0, event.hold, event.begin_at, event.dependency)
            array_id = job.id if event.array else 0
            job = job._replace(barred=event.barred, array_id=array_id, tasks=_tasks(event.tasks))
        if event.array and all(each.array_id != job.array_id for each in self.jobs.values()):
            self.throttles = self.throttles | {job.array_id: event.array.throttle}
        self.jobs[job.id] = job

    def _change(self, job: Job, **fields: Any) -> None:
        self.jobs[job.id] = job._replace(**fields)

    def _record_wait(self, event: Event, job: Job) -> None:
        match event:
            case ev.Queued():
                self._change(job, lanes=event.lanes, may_start=event.count)
            case ev.Recounted():
                self._change(job, may_start=event.count)
            case ev.Dequeued():
                self._change(job, lanes=())
            case ev.Amended():
                self._change(job, spec=event.spec, barred=event.barred)
            case ev.Held() | ev.Released():
                self._change(job, hold=getattr(event, "hold", ""))
            case ev.Deferred():
                self._change(job, begin_at=event.begin_at)
            case ev.DependencyChanged():
                self._change(job, dependency=event.dependency)
            case ev.ConditionSettled() if job.dependency:
                rest = tuple(each for each in job.dependency.conditions if each != event.condition)
                rest += () if event.met else (event.condition._replace(failed=True),)
                self._change(job, dependency=job.dependency._replace(conditions=rest))
            case ev.TasksCancelled():
                self._change(job, tasks=_tasks(event.remaining))
            case ev.TaskSplit() if event.job_id != job.id:
                self._change(job, tasks=tuple(task for task in job.tasks if task != event.task))
                self._change(job._replace(id=event.job_id), tasks=(event.task,), lanes=())

    def _record_run(self, event: Event, job: Job, at: float) -> None:
        match event:
            case ev.Started():
                self._change(job, lanes=(), run=Run(event.route, event.shares, event.limit_s, at))
                if event.queued_as != job.id:
                    array = self.jobs[event.queued_as]
                    self._change(array, may_start=array.may_start - 1)
            case ev.LimitChanged() if job.run:
                earlier = (*job.run.earlier_limits_s, job.run.limit_s)
                self._change(
                    job, run=job.run._replace(limit_s=event.limit_s, earlier_limits_s=earlier)
                )
            case ev.Suspended() | ev.Resumed() if job.run:
                paused = isinstance(event, ev.Suspended)
                self._change(job, run=job.run._replace(is_suspended=paused, was_suspended=True))
            case ev.Stopping() if job.run:
                self._change(job, run=job.run._replace(stop=event.stop))
            case ev.Ended() if event.requeue:
                waits = {"begin_at": 0.0, "dependency": None, "lanes": ()}
                self._change(job, attempt=job.attempt + 1, run=None, **waits)
            case ev.Ended():
                del self.jobs[job.id]


def _tasks(spans: Spans) -> tuple[int, ...]:
    return tuple(task for span in spans for task in range(*span))
