"""Two depths of checking: that each stored byte is intact, and that it all follows from events."""

import itertools
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from ctld.commands.registry import blob_digest
from ctld.log import schema
from ctld.log.database import Row, batches, marks, scan
from ctld.log.interface import Departed, LogError
from ctld.log.reader import Reader
from ctld.log.sqlite import SqliteDatabase
from ctld.model import snapshot
from ctld.model.fold import apply_entry
from ctld.model.jobs import Job, Step
from ctld.model.state import State
from protocol import codec

_ROWS_IN_A_READ = 500


class Live(NamedTuple):
    """What a running controller says of its state."""

    seq: int
    digest: str


class Verified(NamedTuple):
    first_seq: int
    last_seq: int
    snapshots: int
    finished: int  # Attempts and steps.


def check_storage(reader: Reader) -> None:
    """Raises `Damaged`."""
    db = reader.db
    if isinstance(db, SqliteDatabase):
        ((verdict,),) = db.rows("PRAGMA integrity_check(1)")
        if verdict != "ok":
            raise reader.damaged(verdict.splitlines()[-1])
    _drain(reader.commits(reader.pruned_seq()))
    for stored in reader.snapshots():
        with reader.unless_thinned(stored):
            _drain(reader.parts(stored))
    for digest, data in itertools.chain.from_iterable(scan(db, "blobs", "digest", 50)):
        if not isinstance(data, bytes) or blob_digest(data) != digest:
            raise reader.damaged(f"the script or environment {digest!r:.60} is altered")
    for table in "attempts", "steps":
        for rows in scan(db, table, schema.KEYS[table], _ROWS_IN_A_READ):
            for key, *_, record, checksum in rows:
                schema.check_seal(db.where, key, record, checksum)


def verify(reader: Reader, live: Live | None = None) -> Verified:
    """Fold the log from its start, and compare all that was derived from it. Raises `LogError`."""
    check_storage(reader)
    state = reader.state_at(reader.pruned_seq())
    first, last = state.seq, reader.last_seq()
    if live and not first <= live.seq <= last:
        raise LogError(f"The controller is at event {live.seq}, but the log ends at {last}.")
    snapshots = {stored.seq: stored for stored in reader.snapshots() if first < stored.seq <= last}
    compared = finished = 0
    for stop in sorted({*snapshots, last, live.seq if live else last}):
        finished += _fold(reader, state, stop)
        if stop in snapshots and (stored := reader.load(snapshots[stop])):
            _compare_states(reader, stored, state)
            compared += 1
        if (
            live
            and stop == live.seq
            and live.digest != snapshot.digest(snapshot.state_parts(state))
        ):
            raise LogError(
                f"At event {stop}, the running controller's state differs from the log's."
            )
    _check_count(reader, first, last, finished)
    _drain(map(reader.history().blob, blobs_of(state.jobs.values())))
    return Verified(first + 1, last, compared, finished)


def _drain(items: Iterable[object]) -> None:
    for _ in items:
        pass


def _fold(reader: Reader, state: State, until: int) -> int:
    finished = 0
    for entry in reader.entries(state.seq, until):
        if entry.seq != state.seq + 1:
            raise reader.damaged(f"event {entry.seq} follows event {state.seq}")
        apply_entry(state, entry)
        if len(state.departed) >= _ROWS_IN_A_READ or state.seq == until:
            _compare_departed(reader, state.departed)
            finished += len(state.departed)
            state.departed.clear()
    return finished


def _compare_states(reader: Reader, stored: State, folded: State) -> None:
    parts = itertools.zip_longest(snapshot.state_parts(stored), snapshot.state_parts(folded))
    for one, other in parts:
        if one != other:
            section = codec.unpack(one or other)[0]
            raise reader.damaged(
                f"the snapshot at event {stored.seq} has other {section} than the events give"
            )


def _compare_departed(reader: Reader, departed: Departed) -> None:
    attempts, steps = schema.departed_rows(departed)
    for table, kind, expected in ("attempts", Job, attempts), ("steps", Step, steps):
        for some in batches(expected):
            sql = f"SELECT * FROM {table} WHERE key IN {marks(len(some))}"
            stored = reader.db.rows(sql, *(row[0] for row in some))
            if missing := set(some) - set(stored):
                # A record written before its type gained fields has other bytes.
                missing -= {_in_todays_form(kind, row) for row in stored}
            for key, *_ in missing:
                what = f"the accounting record of job {schema.job_of(key)} differs from its events"
                raise reader.damaged(what)


def _in_todays_form(kind: type, row: Row) -> Row:
    record = codec.encode(codec.builder(kind)(codec.unpack(row[-2])))
    return (*row[:-2], record, zlib.crc32(record))


def _check_count(reader: Reader, after: int, until: int, expected: int) -> None:
    sql = "SELECT count(*) FROM {} WHERE seq > ? AND seq <= ?"
    count = sum(reader.db.rows(sql.format(t), after, until)[0][0] for t in ("attempts", "steps"))
    if count != expected:
        raise reader.damaged(f"it has {count} accounting records, and its events give {expected}")


def blobs_of(jobs: Iterable[Job]) -> set[bytes]:
    return {each for job in jobs for each in (job.spec.script, job.spec.origin.environment) if each}
