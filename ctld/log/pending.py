"""A `History` that also sees what awaits the next commit."""

import heapq
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping

from ctld.log.interface import Departed
from ctld.log.selection import matcher, stands_for_task
from ctld.model.events import Entry
from ctld.model.history import History, Selection
from ctld.model.jobs import NO_TASK, Job, Step

_job_order = operator.attrgetter("id", "attempt")


class PendingHistory:
    """A record may be both here and stored, between its commit and `clear`. It is given once."""

    def __init__(self, stored: History) -> None:
        self._stored = stored
        self._attempts: dict[int, list[Job]] = {}
        self._tasks: dict[tuple[int, int], list[Job]] = {}
        self._steps: dict[int, list[Step]] = {}
        self._blobs: dict[bytes, bytes] = {}

    def add(self, departed: Departed, blobs: Mapping[bytes, bytes]) -> None:
        self._blobs.update(blobs)
        for _, record in departed:
            if isinstance(record, Step):
                self._steps.setdefault(record.job_id, []).append(record)
                continue
            self._attempts.setdefault(record.id, []).append(record)
            if record.array_id:
                self._tasks.setdefault((record.array_id, record.task), []).append(record)

    def clear(self) -> None:
        for table in self._attempts, self._tasks, self._steps, self._blobs:
            table.clear()

    def finished_job(self, job_id: int) -> Job | None:
        attempts = self._attempts.get(job_id)
        return attempts[-1] if attempts else self._stored.finished_job(job_id)

    def finished_task(self, array_id: int, task: int) -> Job | None:
        if attempts := self._tasks.get((array_id, task)):
            return attempts[-1]
        for record in reversed(self._tasks.get((array_id, NO_TASK), ())):
            if stands_for_task(record, task):
                return record
        return self._stored.finished_task(array_id, task)

    def finished_jobs(self, selection: Selection) -> Iterator[Job]:
        stored = self._stored.finished_jobs(selection)
        attempts = (*some for some in self._attempts.values())
        pending = sorted(filter(matcher(selection), attempts), key=_job_order)
        if not pending:
            return stored
        merged = heapq.merge(stored, pending, key=_job_order)
        return (next(copies) for _, copies in itertools.groupby(merged, _job_order))

    def finished_steps(self, job_ids: Iterable[int]) -> list[Step]:
        ids = list(job_ids)
        pending = [step for job_id in ids for step in self._steps.get(job_id, ())]
        steps = {step[:3]: step for step in self._stored.finished_steps(ids) + pending}
        return [steps[key] for key in sorted(steps)]

    def blob(self, digest: bytes) -> bytes:
        return self._blobs[digest] if digest in self._blobs else self._stored.blob(digest)

    def entry(self, seq: int) -> Entry | None:
        return self._stored.entry(seq)
