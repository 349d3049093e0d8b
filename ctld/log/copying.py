"""Making one log from another: a backup, a move to PostgreSQL, a salvage or an export."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ctld.commands.registry import blob_digest
from ctld.log import schema, sqlite
from ctld.log.anonymous import PLACEHOLDER, Disguise
from ctld.log.checking import blobs_of, check_storage
from ctld.log.database import Database, Statement, inserts, scan
from ctld.log.interface import Commit, Damaged, LogError
from ctld.log.mark import Mark, read_mark
from ctld.log.opening import checked_url, open_reader, shared_url
from ctld.log.reader import Reader
from ctld.log.writer import Writer, write_snapshot
from ctld.model.events import Entry, decode_entries, encode_entries
from ctld.model.fold import apply_entry
from ctld.model.state import State
from protocol.paths import LOG_URL_NAME
lazy from ctld.log.postgres import PostgresDatabase

_EVENTS_BETWEEN_SNAPSHOTS = 100_000
_ROWS_IN_A_READ = {"blobs": 20, "snapshot_parts": 10, "commits": 200}


class Salvaged(NamedTuple):
    last_seq: int
    last_job_id: int
    acknowledged_seq: int | None
    damage: str  # What stopped it before the log's end, if anything did.
    jobs_without_blobs: list[int]


def back_up(state_dir: Path, target: Path) -> int:
    """Makes `target` a state folder with the log as of one instant. Returns its last event."""
    with open_reader(state_dir) as reader, _new_folder(target):
        if isinstance(reader.db, sqlite.SqliteDatabase):
            sqlite.copy(reader.db, target)
        else:
            _copy_shared(reader.db, target)
        with Reader(sqlite.read_only(target)) as copy:
            check_storage(copy)
            return copy.last_seq()


def use_shared(state_dir: Path, url: str) -> None:
    """Point a folder that has no log at a database. If that has none, it gets an empty one."""
    checked_url(url)
    state_dir.mkdir(0o755, parents=True, exist_ok=True)
    with contextlib.closing(Mark(state_dir)), contextlib.closing(PostgresDatabase(url)) as db:
        if (state_dir / sqlite.DATABASE_NAME).exists():
            raise LogError(f"{state_dir} has a log of its own. 'ctld log move' takes it there.")
        if not db.has_log():
            with db.transaction():
                db.create_log()
        _write_url(state_dir, url)


def move(state_dir: Path, url: str) -> int:
    """One transaction copies the log, and then the folder points at the copy."""
    checked_url(url)
    if shared_url(state_dir):
        raise LogError(f"The log of {state_dir} is in PostgreSQL already.")
    with (
        open_reader(state_dir) as reader,
        contextlib.closing(Mark(state_dir)),
        contextlib.closing(PostgresDatabase(url)) as db,
    ):
        if db.has_log():
            raise LogError(f"{db.where} holds a log already.")
        with db.transaction():
            db.create_log()
            for sql, values in _copies(reader.db, schema.TABLES):
                db.rows(sql, *values)
            check_storage(Reader(db))
        _write_url(state_dir, url)
        last = reader.last_seq()
    for path in state_dir.glob(f"{sqlite.DATABASE_NAME}*"):
        path.rename(path.with_name(f"moved-{path.name}"))
    return last


def export(state_dir: Path, target: Path) -> int:
    """A log that replays, with no scripts, environments, paths or real names."""
    with open_reader(state_dir) as reader:
        disguise, first = Disguise(), reader.pruned_seq()
        state = disguise.state(reader.state_at(first))
        commits = (decode_entries(commit.payload) for commit in reader.commits(first))
        with _new_folder(target), sqlite.drafting(target) as db:
            db.commit(schema.creation(sqlite.COLUMN_TYPES))
            db.commit(inserts("blobs", [(blob_digest(PLACEHOLDER), PLACEHOLDER)]))
            if first:
                _begin_at(db, state)
            return _refold(db, state, (list(map(disguise.entry, each)) for each in commits)).seq


def salvage(state_dir: Path, target: Path) -> Salvaged:
    """Copies the commits up to the first bad one, and derives all else from them afresh."""
    try:
        return _salvage(state_dir, target)
    except Damaged as damage:
        raise LogError(f"Nothing can be salvaged: {damage.what}. Restore a backup.") from None


def _salvage(state_dir: Path, target: Path) -> Salvaged:
    damage: list[str] = []
    source = (
        open_reader(state_dir) if shared_url(state_dir) else Reader(sqlite.read_only(state_dir))
    )
    with source, _new_folder(target), sqlite.drafting(target) as db:
        db.commit(schema.creation(sqlite.COLUMN_TYPES))
        state = State()
        if pruned := source.pruned_seq():
            state = source.state_at(pruned)
            _copy_pruned_past(source, db, state)
        _refold(db, state, _intact_commits(source, state.seq, damage.append))
        kept = _copy_intact_blobs(source, db, state)
    lacking = [job.id for job in state.jobs.values() if not kept >= blobs_of([job])]
    return Salvaged(state.seq, state.last_job_id, read_mark(state_dir), "".join(damage), lacking)


@contextlib.contextmanager
def _new_folder(target: Path) -> Iterator[None]:
    """The mark is written last, so a copy that was cut short is never taken for whole."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise LogError(f"{target} exists, and is not an empty folder.")
    target.mkdir(0o755, parents=True, exist_ok=True)
    yield
    with Reader(sqlite.read_only(target)) as copy, contextlib.closing(Mark(target)) as mark:
        mark.write(copy.last_seq())
        mark.sync()
    sqlite.sync(target)


def _write_url(state_dir: Path, url: str) -> None:
    draft = state_dir / f"{LOG_URL_NAME}.new"
    draft.touch(0o600)
    draft.write_text(url + "\n")
    sqlite.sync(draft)
    os.replace(draft, state_dir / LOG_URL_NAME)
    sqlite.sync(state_dir)


def _copies(source: Database, tables: Iterable[str]) -> Iterator[Statement]:
    for table in tables:
        if table == "facts":
            yield "DELETE FROM facts", ()
        for rows in scan(source, table, schema.KEYS[table], _ROWS_IN_A_READ.get(table, 500)):
            yield from inserts(table, rows)


def _copy_shared(source: Database, target: Path) -> None:
    assert isinstance(source, PostgresDatabase)
    with source.transaction(), sqlite.drafting(target) as db:
        db.commit(schema.creation(sqlite.COLUMN_TYPES))
        for statement in _copies(source, schema.TABLES):
            db.commit([statement])


def _refold(db: Database, state: State, commits: Iterable[list[Entry]]) -> State:
    log, snapshot_seq = Writer(db, Reader(db)), state.seq
    for entries in commits:
        for entry in entries:
            apply_entry(state, entry)
        payload = encode_entries(entries)
        log.append(Commit(entries[0].seq, state.seq, state.time, payload, {}, state.departed))
        state.departed.clear()
        if state.seq - snapshot_seq >= max(_EVENTS_BETWEEN_SNAPSHOTS, 2 * len(state.jobs)):
            write_snapshot(log, state)
            snapshot_seq = state.seq
    return state


def _intact_commits(source: Reader, seq: int, note: Callable[[str], None]) -> Iterator[list[Entry]]:
    """One at a time, since a read of many fails whole."""
    try:
        while commit := source.commit_holding(seq + 1):
            yield decode_entries(commit.payload)
            seq = commit.last_seq
        if seq < source.last_seq():
            note(f"event {seq + 1} is missing")
    except Damaged as damage:
        note(damage.what)


def _copy_pruned_past(source: Reader, db: Database, state: State) -> None:
    for statement in _copies(source.db, ("attempts", "steps")):
        db.commit([statement])
    db.commit([(f"DELETE FROM {t} WHERE seq > ?", (state.seq,)) for t in ("attempts", "steps")])
    _begin_at(db, state)


def _begin_at(db: Database, state: State) -> None:
    db.commit([("UPDATE facts SET value = ? WHERE name = 'pruned_seq'", (state.seq,))])
    write_snapshot(Writer(db, Reader(db)), state)


def _copy_intact_blobs(source: Reader, db: Database, state: State) -> set[bytes]:
    kept, history, digests = set(), source.history(), blobs_of(state.jobs.values())
    with contextlib.suppress(Damaged):
        digests.update(digest for (digest,) in source.db.rows("SELECT digest FROM blobs"))
    for digest in digests:
        with contextlib.suppress(Damaged):
            db.commit(inserts("blobs", [(digest, history.blob(digest))]))
            kept.add(digest)
    return kept
