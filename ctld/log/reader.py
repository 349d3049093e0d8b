"""Reading a log: its commits, its snapshots, and the state after any event."""

import bisect
import contextlib
import functools
import itertools
import zlib
from collections.abc import Iterator
from typing import Self

from ctld.log import schema
from ctld.log.database import Database, Row
from ctld.log.finished import StoredHistory
from ctld.log.interface import Damaged, LogError
from ctld.log.schema import MAX_INTEGER, Snapshot, StoredCommit
from ctld.model import snapshot
from ctld.model.events import Entry, decode_entries
from ctld.model.fold import apply_entry
from ctld.model.history import History
from ctld.model.state import State
from protocol import codec

_EVENTS_IN_A_READ = 5000
_EVENTS_IN_A_RUN = 600
_NEXT_COMMIT = "SELECT * FROM commits WHERE last_seq >= ? ORDER BY last_seq LIMIT 1"

# The events of one job, or of neighbouring jobs, share commits.
_unpack_recent = functools.lru_cache(16)(codec.unpack)


class Reader:
    """It holds no lock between calls, so it never holds up a controller that is writing."""

    def __init__(self, db: Database) -> None:
        self.db = db
        stored = self.fact("format")
        if stored > schema.FORMAT:
            raise LogError(
                f"The log at {db.where} is in format {stored}, written by a newer ctld. "
                f"This one reads formats up to {schema.FORMAT}: upgrade it."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.db.close()

    def fact(self, name: str) -> int:
        for (value,) in self.db.rows("SELECT value FROM facts WHERE name = ?", name):
            if isinstance(value, int):
                return value
        raise self.damaged(f"it does not record its {name}")

    def damaged(self, what: str) -> Damaged:
        return Damaged(self.db.where, what)

    def pruned_seq(self) -> int:
        """The events up to this one are gone, and a snapshot stands in for them. Usually 0."""
        return self.fact("pruned_seq")

    def last_seq(self) -> int:
        ((last,),) = self.db.rows("SELECT max(last_seq) FROM commits")
        return last or self.pruned_seq()

    def commit_holding(self, seq: int) -> StoredCommit | None:
        for row in self.db.rows(_NEXT_COMMIT, seq):
            commit = self._checked(row, seq)
            return commit if commit.first_seq <= seq else None
        return None

    def commits(self, after: int, until: int = MAX_INTEGER) -> Iterator[StoredCommit]:
        """Those that hold any event after `after` and up to `until`, with none missing."""
        until = min(until, self.last_seq())
        sql = "SELECT * FROM commits WHERE last_seq > ? AND last_seq <= ? ORDER BY last_seq"
        while after < until:
            rows = self.db.rows(sql, after, after + _EVENTS_IN_A_READ)
            # With no rows, the next commit is longer than a whole read, or it is missing.
            rows = rows or self.db.rows(_NEXT_COMMIT, after + 1)
            if not rows:
                raise self._missing(after + 1)
            for row in rows:
                commit = self._checked(row, after + 1)
                if commit.first_seq > after + 1:
                    raise self._missing(after + 1)
                yield commit
                after = commit.last_seq
                if after >= until:
                    return

    def entries(self, after: int, until: int = MAX_INTEGER) -> Iterator[Entry]:
        """The entries of these events. The first and last are cut to fit."""
        for commit in self.commits(after, until):
            yield from _cut(decode_entries(commit.payload), after, until)

    def entry(self, seq: int) -> Entry | None:
        commit = self.commit_holding(seq)
        if commit is None:
            return None
        entries = _unpack_recent(commit.payload)
        raw = entries[bisect.bisect(entries, seq, key=lambda entry: entry[0]) - 1]
        entry: Entry = codec.builder(Entry)(raw)
        return entry

    def seq_at(self, time: float) -> int:
        """The last event before the clock first passed `time`; `pruned_seq` if there is none."""

        def is_later(seq: int) -> bool:
            commit = self.commit_holding(seq)
            return commit is not None and commit.time > time

        pruned, last = self.pruned_seq(), self.last_seq()
        seq = pruned + bisect.bisect(range(pruned + 1, last + 1), False, key=is_later)
        later = (entry.seq - 1 for entry in self.entries(seq, last) if entry.time > time)
        return next(later, last)

    def snapshots(self) -> list[Snapshot]:
        rows = self.db.rows("SELECT * FROM snapshots ORDER BY seq")
        try:
            return [codec.check(Snapshot, tuple(row)) for row in rows]
        except codec.Malformed:
            raise self.damaged("its list of snapshots is altered") from None

    def load(self, stored: Snapshot) -> State | None:
        """None if the controller has thinned it away meanwhile."""
        with self.unless_thinned(stored):
            state = snapshot.load_state(self.parts(stored))
            if state.seq != stored.seq:
                raise self.damaged(f"the snapshot at event {stored.seq} is of event {state.seq}")
            return state
        return None

    @contextlib.contextmanager
    def unless_thinned(self, stored: Snapshot) -> Iterator[None]:
        """A snapshot that vanishes while it is read is no damage."""
        try:
            yield
        except Damaged:
            if stored in self.snapshots():
                raise

    def state_at(self, seq: int) -> State:
        """The state just after this event, from the nearest snapshot."""
        state = self.nearest_state(seq)
        self.advance(state, seq)
        return state

    def nearest_state(self, seq: int) -> State:
        """That of the newest snapshot at or before this event, or the empty one."""
        if seq < self.pruned_seq():
            raise self._missing(seq)
        earlier = [stored for stored in self.snapshots() if stored.seq <= seq]
        return next(filter(None, map(self.load, reversed(earlier))), None) or State()

    def advance(self, state: State, until: int = MAX_INTEGER) -> None:
        """Apply the events that follow `state`, up to and including `until`."""
        after, commits = state.seq, self.commits(state.seq, until)
        # A processor is quicker by a quarter when it stays at each kind of work for a while.
        for _, run in itertools.groupby(commits, lambda each: each.last_seq // _EVENTS_IN_A_RUN):
            for entry in _cut(decode_entries(*[each.payload for each in run]), after, until):
                apply_entry(state, entry)
            state.departed.clear()

    def history(self, seq: int = MAX_INTEGER) -> History:
        return StoredHistory(self.db, seq, self.entry)

    def parts(self, stored: Snapshot) -> Iterator[bytes]:
        sql = "SELECT data FROM snapshot_parts WHERE seq = ? AND part = ?"
        for part in range(stored.parts):
            try:
                ((data,),) = self.db.rows(sql, stored.seq, part)
                yield zlib.decompress(data)
            except ValueError, TypeError, zlib.error:
                what = f"part {part} of the snapshot at event {stored.seq} is missing or altered"
                raise self.damaged(what) from None

    def _checked(self, row: Row, seq: int) -> StoredCommit:
        commit = codec.new_row(StoredCommit, row)
        if not commit.is_intact():
            raise self.damaged(f"the commit that holds event {seq} fails its checksum")
        return commit

    def _missing(self, seq: int) -> LogError:
        pruned = self.pruned_seq()
        if seq > pruned:
            return self.damaged(f"event {seq} is missing")
        return LogError(
            f"The events up to {pruned} have been pruned from the log at {self.db.where}. "
            "If they were archived, give the archive as --state-dir."
        )


def _cut(entries: list[Entry], after: int, until: int) -> list[Entry]:
    """Only the events after `after` and up to `until`."""
    if after < entries[0].seq and entries[-1].last_seq <= until:
        return entries
    kept = []
    for entry in entries:
        first = max(entry.seq, after + 1)
        if events := entry.events[first - entry.seq : max(0, until + 1 - entry.seq)]:
            kept.append(entry._replace(seq=first, events=events))
    return kept
