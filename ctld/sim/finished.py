"""The `History` of a simulation, which has no log: ended jobs, found by id."""

from collections.abc import Iterable, Iterator, Mapping

from ctld.log.interface import Departed
from ctld.log.selection import matcher, stands_for_task
from ctld.model.history import Selection
from ctld.model.jobs import Job, Step


class Finished:
    def __init__(self) -> None:
        self._attempts: dict[int, list[Job]] = {}
        self._tasks: dict[int, dict[int, Job]] = {}  # By array, then id: the last attempt.

    def add(self, departed: Departed, blobs: Mapping[bytes, bytes]) -> None:
        for _, job in departed:
            if isinstance(job, Job):
                self._attempts.setdefault(job.id, []).append(job)
                if job.array_id:
                    self._tasks.setdefault(job.array_id, {})[job.id] = job

    def clear(self) -> None:
        self._attempts.clear()
        self._tasks.clear()

    def finished_job(self, job_id: int) -> Job | None:
        return self._attempts[job_id][-1] if job_id in self._attempts else None

    def finished_task(self, array_id: int, task: int) -> Job | None:
        latest_first = reversed(self._tasks.get(array_id, {}).values())
        return next((j for j in latest_first if j.task == task or stands_for_task(j, task)), None)

    def finished_jobs(self, selection: Selection) -> Iterator[Job]:
        named = selection.job_ids
        ids = {*named, *(task for each in named for task in self._tasks.get(each, ()))}
        attempts = (self._attempts.get(job_id, ()) for job_id in sorted(ids or self._attempts))
        return filter(matcher(selection), (job for some in attempts for job in some))

    def finished_steps(self, job_ids: Iterable[int]) -> list[Step]:
        return []

    def blob(self, digest: bytes) -> bytes:
        raise KeyError(digest)

    def entry(self, seq: int) -> None:
        return None
