"""`Log`, over either database."""

import zlib
from collections.abc import Generator, Iterator, Sequence

from ctld.log import schema
from ctld.log.database import Database, Statement, inserts
from ctld.log.interface import Commit, Log, LogError, LogFailed
from ctld.log.reader import Reader
from ctld.log.schema import Snapshot
from ctld.model.history import History
from ctld.model.snapshot import state_parts
from ctld.model.state import State

# An old snapshot stays if it spares a replay this many events, and takes no more room than about
# half of what they do. So snapshots add at most a fixed share to the log's size.
MIN_EVENTS_BETWEEN_SNAPSHOTS = 50_000
_SNAPSHOT_BYTES_PER_EVENT = 64
_EVENTS_IN_A_PRUNING_STEP = 5000


class Writer:
    """`reader` has a connection of its own, for the thread that reads during a write."""

    epoch = 0

    def __init__(self, db: Database, reader: Reader) -> None:
        self.db = db
        self.reader = reader
        self._own = Reader(db)
        self._snapshot = Snapshot(0, 0.0, 0, 0)
        self._is_snapshot_new = False
        self._last_seq = self._own.last_seq()
        last = self._own.commit_holding(self._last_seq)
        self._latest_time = last.time if last else 0.0

    def recover(self) -> State:
        return self._own.state_at(self._last_seq)

    def append(self, commit: Commit) -> None:
        if commit.first_seq != self._last_seq + 1:
            raise LogFailed(f"event {commit.first_seq} cannot follow event {self._last_seq}")
        time = max(commit.time, self._latest_time)
        self.db.commit(schema.commit_statements(commit._replace(time=time)))
        self._last_seq, self._latest_time = commit.last_seq, time

    def begin_snapshot(self, seq: int, time: float) -> None:
        self._snapshot = Snapshot(seq, time, 0, 0)
        # One that exists is of the same state, and must outlive a crash during its rewriting.
        newest = max((stored.seq for stored in self._own.snapshots()), default=0)
        self._is_snapshot_new = seq > newest
        if self._is_snapshot_new:
            self.db.commit([("DELETE FROM snapshot_parts WHERE seq > ?", (newest,))])

    def add_snapshot_part(self, part: bytes) -> None:
        if self._is_snapshot_new:
            self._snapshot = self._add_part(self._snapshot, part)

    def finish_snapshot(self) -> None:
        if self._is_snapshot_new:
            spare = spare_snapshots(
                [*self._own.snapshots(), self._snapshot], self._own.pruned_seq()
            )
            drops = [statement for seq in spare for statement in _drop_snapshot(seq)]
            self.db.commit([*inserts("snapshots", [self._snapshot]), *drops])
            self._is_snapshot_new = False

    def prune(self, seq: int) -> Iterator[None]:
        """Finished jobs and blobs stay, since the present can refer to any of them."""
        if seq > self._own.pruned_seq():
            commit = self._own.commit_holding(seq)
            if commit is None or commit.last_seq != seq:
                raise LogError(f"event {seq} does not end a commit")
            base = yield from self._snapshot_at(seq)
            self.db.commit([*base, ("UPDATE facts SET value = ? WHERE name = 'pruned_seq'", [seq])])
        yield from self._drop_pruned()

    def history(self) -> History:
        return self.reader.history()

    def wait_until_lost(self) -> None:
        """Only a shared log can be lost."""

    def close(self) -> None:
        self.db.close()
        self.reader.db.close()

    def _add_part(self, snapshot: Snapshot, part: bytes) -> Snapshot:
        data = zlib.compress(part, 1)
        self.db.commit(inserts("snapshot_parts", [(snapshot.seq, snapshot.parts, data)]))
        return snapshot._replace(parts=snapshot.parts + 1, size=snapshot.size + len(data))

    def _snapshot_at(self, seq: int) -> Generator[None, None, list[Statement]]:
        """Stores parts under -seq, clear of the job store's own. The statements put them in use."""
        state = self._own.nearest_state(seq)
        while state.seq < seq:
            self._own.advance(state, self._end_of_step(state.seq, seq))
            yield
        self.db.commit([("DELETE FROM snapshot_parts WHERE seq < 0", ())])
        draft = Snapshot(-seq, state.time, 0, 0)
        for part in state_parts(state):
            draft = self._add_part(draft, part)
            yield
        if self._snapshot.seq <= seq:
            self._is_snapshot_new = False  # What the job store may be writing is superseded.
        return [
            *_drop_snapshot(seq),
            ("UPDATE snapshot_parts SET seq = ? WHERE seq = ?", (seq, -seq)),
            *inserts("snapshots", [draft._replace(seq=seq)]),
        ]

    def _end_of_step(self, after: int, until: int) -> int:
        commit = self._own.commit_holding(min(after + _EVENTS_IN_A_PRUNING_STEP, until))
        return commit.last_seq if commit else until

    def _drop_pruned(self) -> Iterator[None]:
        pruned = self._own.pruned_seq()
        for stored in self._own.snapshots():
            if stored.seq < pruned:
                self.db.commit(_drop_snapshot(stored.seq))
                yield
        self.db.commit([("DELETE FROM snapshot_parts WHERE seq < ?", (pruned,))])  # Unfinished.
        oldest = "SELECT min(last_seq) FROM commits WHERE last_seq <= ?"
        while first := self.db.rows(oldest, pruned)[0][0]:
            last = min(first + _EVENTS_IN_A_PRUNING_STEP, pruned)
            self.db.commit([("DELETE FROM commits WHERE last_seq <= ?", (last,))])
            yield


def spare_snapshots(snapshots: Sequence[Snapshot], pruned_seq: int) -> list[int]:
    """Those not worth their room. The newest two stay, and the one that a pruned log starts at."""
    spare, kept_seq = [], 0
    for stored in snapshots[:-2]:
        worth = max(MIN_EVENTS_BETWEEN_SNAPSHOTS, stored.size // _SNAPSHOT_BYTES_PER_EVENT)
        if stored.seq == pruned_seq or stored.seq - kept_seq >= worth:
            kept_seq = stored.seq
        else:
            spare.append(stored.seq)
    return spare


def write_snapshot(log: Log, state: State) -> None:
    """All at once, for a writer that has nothing else to do meanwhile."""
    log.begin_snapshot(state.seq, state.time)
    for part in state_parts(state):
        log.add_snapshot_part(part)
    log.finish_snapshot()


def _drop_snapshot(seq: int) -> list[Statement]:
    return [(f"DELETE FROM {t} WHERE seq = ?", (seq,)) for t in ("snapshots", "snapshot_parts")]
