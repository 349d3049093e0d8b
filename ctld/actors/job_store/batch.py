"""The commands that share one commit, and the replies that wait for it."""

from typing import Any, NamedTuple

import attrs

from ctld.actors.post import Letter
from ctld.commands.engine import Result
from ctld.commands.registry import Refusal
from ctld.log.interface import Commit
from ctld.model.events import Entry, encode_entries
from ctld.model.jobs import Job, Step


class HeldReply(NamedTuple):
    letter: Letter
    reply: Any
    refusal: Refusal | None
    request_id: bytes = b""


@attrs.define
class Batch:
    entries: list[Entry] = attrs.field(factory=list)
    blobs: dict[bytes, bytes] = attrs.field(factory=dict)
    departed: list[tuple[int, Job | Step]] = attrs.field(factory=list)
    replies: list[HeldReply] = attrs.field(factory=list)
    reads: list[Letter] = attrs.field(factory=list)  # They must not see what is not yet durable.

    def add(self, result: Result) -> None:
        if result.entry:
            self.entries.append(result.entry)
            self.blobs.update(result.blobs)
            self.departed.extend(result.departed)

    @property
    def size(self) -> int:
        events = self.entries[-1].last_seq - self.entries[0].seq if self.entries else 0
        return events + len(self.replies) + len(self.reads)

    def as_commit(self) -> Commit:
        first, last = self.entries[0], self.entries[-1]
        payload = encode_entries(self.entries)
        return Commit(first.seq, last.last_seq, last.time, payload, self.blobs, self.departed)
