"""The authoritative state: the cluster, and a record of every job that waits or runs."""

import functools
from typing import Any

from sortedcontainers import SortedList

from ctld.model.cluster import Cluster
from ctld.model.gates import Gates
from ctld.model.index import Index, discard
from ctld.model.jobs import Array, Job, JobState, Route, Step
from ctld.model.tally import Routes, Tally
from ctld.model.waits import Waits
from protocol.codec import new_row

REPLIES_KEPT = 200_000


class State:
    def __init__(self, cluster: Cluster | None = None) -> None:
        self.cluster = cluster or Cluster()
        self.seq = 0
        self.time = 0.0
        self.last_job_id = 0
        self.jobs: dict[int, Job] = {}
        self.arrays: dict[int, Array] = {}
        # By uid and request id, so that a retry gets its first answer. Two generations, since
        # dropping a whole dict is cheaper than dropping its oldest key again and again.
        self.replies: dict[tuple[int, bytes], Any] = {}
        self.older_replies: dict[tuple[int, bytes], Any] = {}
        # For subjects with a few facts to keep. Values are plain and are replaced, never changed.
        self.facts: dict[str, Any] = {}

        # Records that have just ended, with the event that ended them. Whoever folds takes them.
        self.departed: list[tuple[int, Job | Step]] = []

        # What follows is derived from the jobs, so snapshots leave it out.
        self.loaded_seq = 0  # That of the snapshot from which it was built.
        self.job_count = 0  # With each task of an array.
        self._by_user: Index[str] | None = None
        self.waits = Waits()
        self.array_tasks: dict[int, dict[int, int]] = {}  # Array, then task, to job.
        self.pending_tasks: Index[int] = {}  # Those that have been split off, by array.
        self.array_running: dict[int, int] = {}
        self.alarms: SortedList[tuple[float, int]] = SortedList()  # Begin times and deadlines.
        self._submitted: Tally | None = None
        self.gates = Gates(self.cluster)

    @property
    def next_job_id(self) -> int:
        return max(self.last_job_id + 1, self.cluster.config.first_job_id)

    @property
    def by_user(self) -> Index[str]:
        return self.index_by_user() if self._by_user is None else self._by_user

    def index_by_user(self) -> Index[str]:
        """It is kept up from now on. A replay or a simulation seldom needs it."""
        self._by_user = {}
        for job in self.jobs.values():
            self._by_user.setdefault(job.spec.terms.user, {})[job.id] = None
        return self._by_user

    @property
    def submitted(self) -> Tally:
        """Kept up only once a submit limit has asked for it."""
        if self._submitted is None:
            self._submitted = Tally(self.cluster)
            for job in self.jobs.values():
                self._submitted.add(counted_routes(job), job.task_count)
        return self._submitted

    def remember(self, uid: int, request_id: bytes, reply: Any) -> None:
        if len(self.replies) >= REPLIES_KEPT // 2:
            self.older_replies, self.replies = self.replies, {}
        self.replies[uid, request_id] = reply

    def add(self, job: Job) -> None:
        self.jobs[job.id] = job
        if self._by_user is not None:
            self._by_user.setdefault(job.spec.terms.user, {})[job.id] = None
        self._index(job, 1)

    def change(self, job_id: int, **fields: Any) -> Job:
        """Replace fields of a job, and note the present event in its trail."""
        old = self.jobs[job_id]
        job = self.jobs[job_id] = self.changed(old, fields)
        if not _INDEXED_FIELDS.isdisjoint(fields):
            self._index(old, -1)
            self._index(job, 1)
        elif "state" in fields:
            self._index_new_state(old, job)
        return job

    def changed(self, job: Job, fields: dict[str, Any]) -> Job:
        """What `change` would make of it."""
        values: list[Any] = [*job]  # Three times as quick as `_replace`.
        values[_TRAIL] += (self.seq,)
        for name in fields:
            values[_PLACES[name]] = fields[name]
        return new_row(Job, values)

    def remove(self, job_id: int) -> Job:
        job = self.jobs.pop(job_id)
        if self._by_user is not None:
            discard(self._by_user, job.spec.terms.user, job_id)
        self._index(job, -1)
        return job

    def _index(self, job: Job, sign: int) -> None:
        count = sign * job.task_count if job.array_id else sign
        self.job_count += count
        if self._submitted:
            self._submitted.add(counted_routes(job), count)
        if job.dependency or self.waits.namesakes:
            self.waits.index(job, sign)
        if job.array_id or job.begin_at or job.spec.options.deadline:
            self._index_by_state(job, sign)

    def _index_new_state(self, old: Job, job: Job) -> None:
        if self._submitted and (before := counted_routes(old)) != (after := counted_routes(job)):
            self._submitted.add(before, -job.task_count)
            self._submitted.add(after, job.task_count)
        if job.array_id or job.begin_at or job.spec.options.deadline:
            self._index_by_state(old, -1)
            self._index_by_state(job, 1)

    def _index_by_state(self, job: Job, sign: int) -> None:
        if job.array_id and not job.is_array_record:
            self._index_task(job, sign)
        if (job.begin_at or job.spec.options.deadline) and job.state is JobState.PENDING:
            (self.alarms.add if sign > 0 else self.alarms.remove)((alarm_time(job), job.id))

    def _index_task(self, job: Job, sign: int) -> None:
        if sign > 0:
            self.array_tasks.setdefault(job.array_id, {})[job.task] = job.id
        else:
            discard(self.array_tasks, job.array_id, job.task)
        if job.run:
            running = self.array_running.pop(job.array_id, 0) + sign
            if running:
                self.array_running[job.array_id] = running
        elif sign > 0:
            self.pending_tasks.setdefault(job.array_id, {})[job.id] = None
        else:
            discard(self.pending_tasks, job.array_id, job.id)


_PLACES = {name: place for place, name in enumerate(Job._fields)}
_TRAIL = _PLACES["trail"]
_INDEXED_FIELDS = frozenset(("spec", "begin_at", "dependency", "task", "barred", "waiting_tasks"))


def last_start_at(job: Job) -> float:
    """The last moment at which a job with a deadline can start and still meet it."""
    terms = job.spec.terms
    shortest_s = terms.min_limit_s if terms.min_limit_s > 0 else max(0, terms.limit_s)
    return job.spec.options.deadline - shortest_s


def alarm_time(job: Job) -> float:
    deadline = [last_start_at(job)] if job.spec.options.deadline else []
    return min([job.begin_at, *deadline] if job.begin_at else deadline)


def counted_routes(job: Job) -> Routes:
    """The routes under whose submit limits the job counts."""
    if job.run:
        return (job.run.route,)
    return _routes(job.spec.terms[:4], job.barred)


@functools.lru_cache(maxsize=1 << 16)
def _routes(whither: tuple[Any, ...], barred: tuple[tuple[str, str], ...]) -> Routes:
    user, account, partitions, qos = whither
    return tuple(
        Route(user, account, p, q) for p in partitions for q in qos if (p, q) not in barred
    )
