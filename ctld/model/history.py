"""How the pure code reads what has left the state: finished jobs, blobs and past events."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import attrs

from ctld.model.events import Entry
from ctld.model.jobs import Job, Step


@attrs.frozen
class Selection:
    """Finished attempts that match every field given. An empty one matches all."""

    job_ids: tuple[int, ...] = ()  # Of jobs, or of the arrays that they belong to.
    uids: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    ended_after: float = 0.0
    submitted_before: float = float("inf")


class History(Protocol):
    """The live one also sees what awaits the next commit. A replay's stops at its instant."""

    def finished_job(self, job_id: int) -> Job | None:
        """Its last attempt that has ended."""

    def finished_task(self, array_id: int, task: int) -> Job | None:
        """Its last attempt that has ended, or the record with which it was cancelled unstarted."""

    def finished_jobs(self, selection: Selection) -> Iterator[Job]:
        """Every such attempt, by job and attempt. Commits may happen between items."""

    def finished_steps(self, job_ids: Iterable[int]) -> list[Step]: ...

    def blob(self, digest: bytes) -> bytes: ...

    def entry(self, seq: int) -> Entry | None:
        """The entry that holds this event, unless it has been pruned."""


class GrowingHistory(History, Protocol):
    def add(self, departed: Sequence[tuple[int, Job | Step]], blobs: Mapping[bytes, bytes]) -> None:
        """Make these visible before they are committed."""
