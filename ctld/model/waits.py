"""Who waits for whom, so that a job's end touches only the jobs that it concerns."""

import bisect
from collections.abc import Iterable

from ctld.model.index import Index, discard
from ctld.model.jobs import NO_TASK, Condition, Job

EACH_TASK = -2

Watch = tuple[str, int]  # A kind of dependency, and the task, EACH_TASK or NO_TASK for the whole.


class Waits:
    def __init__(self) -> None:
        self.watchers: dict[int, Index[Watch]] = {}  # By the job or array that they watch.
        # By user and name, ascending. Kept only for users who have asked for a singleton.
        self.namesakes: dict[str, dict[str, list[int]]] = {}

    def index(self, job: Job, sign: int) -> None:
        if job.dependency:
            for condition in job.dependency.conditions:
                if not condition.failed:
                    self.watch(job, condition, sign)
        if job.spec.terms.user in self.namesakes:
            self._index_name(job, sign)

    def watch(self, job: Job, condition: Condition, sign: int) -> None:
        for watch in watches(job, condition):
            if sign > 0:
                self.watchers.setdefault(condition.job_id, {}).setdefault(watch, {})[job.id] = None
            else:
                discard(self.watchers[condition.job_id], watch, job.id)
        if not self.watchers[condition.job_id]:
            del self.watchers[condition.job_id]

    def namesake_before(self, user: str, name: str, job_id: int, own_jobs: Iterable[Job]) -> int:
        """The user's latest earlier job or array of this name that lives, or 0."""
        if user not in self.namesakes:
            self.namesakes[user] = {}
            for job in own_jobs:
                self._index_name(job, 1)
        ids = self.namesakes[user].get(name, [])
        at = bisect.bisect_left(ids, job_id)
        return ids[at - 1] if at else 0

    def _index_name(self, job: Job, sign: int) -> None:
        by_name = self.namesakes[job.spec.terms.user]
        ids = by_name.setdefault(job.spec.name, [])
        if sign > 0:
            bisect.insort(ids, job.family)
            return
        del ids[bisect.bisect_right(ids, job.family) - 1]
        if not ids:
            del by_name[job.spec.name]


def watches(job: Job, condition: Condition) -> tuple[Watch, ...]:
    if condition.kind != "aftercorr":
        return ((condition.kind, condition.task),)
    return (condition.kind, NO_TASK), (condition.kind, EACH_TASK if job.task < 0 else job.task)
