"""Picking events out of a log, for people to read."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs

from ctld.commands.targets import Ref
from ctld.log.anonymous import field_names
from ctld.log.reader import Reader
from ctld.model import spans
from ctld.model.events import Entry, Event
from ctld.model.fold import apply
from ctld.model.history import Selection
from ctld.model.jobs import NO_TASK, Job
from ctld.model.nodes import NodesChanged
from ctld.model.reservations import ReservationSet
from ctld.model.state import State
from protocol import hostlist
from protocol.values import is_number, parse_instant

_PRIVATE_FIELDS = ("script", "environment", "command")


class Logged(NamedTuple):
    seq: int
    entry: Entry
    event: Event


@attrs.frozen
class Filter:
    """An event must match each field that is not empty."""

    jobs: tuple[Ref, ...] = ()
    users: dict[str, int | None] = attrs.field(factory=dict)  # With their uids, where known.
    nodes: frozenset[str] = frozenset()
    types: frozenset[str] = frozenset()


def parse_time(text: str, now: float) -> tuple[float, float]:
    """The first and last moment of a time in Slurm's syntax, or as `ctld log` prints one."""
    whole, dot, fraction = text.strip().partition(".")
    if dot and not is_number(fraction):
        raise ValueError(f"{text[:80]!r} is not a time")
    is_epoch = whole[:1] == "@" and is_number(whole[1:])
    seconds = int(whole[1:]) if is_epoch else parse_instant(whole, now, lean=-1)
    first = seconds + float(f"0.{fraction}")
    return first, math.nextafter(first + 10.0 ** -len(fraction), 0)


def last_seq_by(reader: Reader, text: str, now: float) -> int:
    """The event with this number, or the last one by this time. Raises ValueError."""
    if not is_number(text):
        return reader.seq_at(parse_time(text, now)[1])
    if int(text) > (last := reader.last_seq()):
        raise ValueError(f"there is no event {text}: the log ends at {last}")
    return int(text)


def last_seq_before(reader: Reader, text: str, now: float) -> int:
    if is_number(text):
        return min(max(int(text) - 1, reader.pruned_seq()), reader.last_seq())
    return reader.seq_at(math.nextafter(parse_time(text, now)[0], 0))


def event_types() -> dict[str, type[Event]]:
    # Making a slotted attrs class leaves its first draft among the subclasses.
    return {kind.__name__: kind for kind in Event.__subclasses__() if "__slots__" in vars(kind)}


class Listing:
    """The events after `after` that match. Whose job an event concerns is read from the state."""

    def __init__(self, reader: Reader, wanted: Filter, after: int) -> None:
        self._reader, self._wanted = reader, wanted
        if wanted.jobs:
            after = max(after, self._first_submission() - 1)
        self._seq = after
        is_about_jobs = wanted.jobs or wanted.users or wanted.nodes
        self._state = reader.state_at(after) if is_about_jobs else None

    def until(self, last: int) -> Iterator[Logged]:
        """It goes on from where the last call stopped."""
        for entry in self._reader.entries(self._seq, last):
            for seq, event in enumerate(entry.events, entry.seq):
                job = self._step(self._state, event, entry.time) if self._state else None
                if self._matches(entry, event, job):
                    yield Logged(seq, entry, event)
            self._seq = entry.last_seq

    def _first_submission(self) -> int:
        ids = tuple(ref.job_id for ref in self._wanted.jobs)
        history, last = self._reader.history(), self._reader.last_seq()
        jobs = [next(history.finished_jobs(Selection(job_ids=(i,))), None) for i in ids]
        if not all(jobs):
            living = self._reader.state_at(last).jobs
            jobs = [job or living.get(job_id) for job, job_id in zip(jobs, ids, strict=True)]
        return min(job.trail[0] if job else last + 1 for job in jobs)

    @staticmethod
    def _step(state: State, event: Event, at: float) -> Job | None:
        """Applies the event, and gives the job that it concerns, with the nodes that it held."""
        apply(state, event, at)
        ended = [record for _, record in state.departed if isinstance(record, Job)]
        state.departed.clear()
        job_id = getattr(event, "job_id", None) or getattr(event, "array_id", 0)
        return ended[0] if ended else state.jobs.get(job_id)

    def _matches(self, entry: Entry, event: Event, job: Job | None) -> bool:
        wanted = self._wanted
        if wanted.types and type(event).__name__ not in wanted.types:
            return False
        if wanted.jobs and not (job and any(_is_meant(job, ref) for ref in wanted.jobs)):
            return False
        is_theirs = job and (
            job.spec.terms.user in wanted.users or job.spec.origin.uid in wanted.users.values()
        )
        if wanted.users and not (is_theirs or entry.uid in wanted.users.values()):
            return False
        return not wanted.nodes or not wanted.nodes.isdisjoint(_nodes(event, job))


def _is_meant(job: Job, ref: Ref) -> bool:
    if ref.tasks is None:
        return ref.job_id in (job.id, job.array_id)
    if job.array_id != ref.job_id:
        return False
    if job.task == NO_TASK:
        return bool(spans.partition(job.waiting_tasks, ref.tasks)[0])
    return spans.contains(ref.tasks, job.task)


def _nodes(event: Event, job: Job | None) -> list[str]:
    if isinstance(event, NodesChanged):
        return hostlist.expand(event.nodes)
    if isinstance(event, ReservationSet):
        return hostlist.expand(event.reservation.nodes)
    return [share.node for share in job.run.shares] if job and job.run else []


def as_plain(logged: Logged) -> dict[str, Any]:
    """For JSON. Scripts, their arguments and environments are left out."""
    entry, event = logged.entry, logged.event
    head = {"seq": logged.seq, "time": entry.time, "type": type(event).__name__, "uid": entry.uid}
    return {**head, "request": entry.request_id.hex(), **_plain(event), **head}


def _plain(value: Any) -> Any:
    if names := field_names(value):
        return {name: _plain(getattr(value, name)) for name in names if name not in _PRIVATE_FIELDS}
    if isinstance(value, Event):
        return {}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if isinstance(value, float) and not math.isfinite(value) else value
