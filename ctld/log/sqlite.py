"""The log as files in a state folder: an SQLite database in WAL mode."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ctld.log import schema
from ctld.log.database import Row, Statement
from ctld.log.interface import Damaged, DiskFull, LogError, LogFailed
from ctld.log.mark import MARK_NAME, Mark, MarkedWriter, read_mark
from ctld.log.reader import Reader

DATABASE_NAME = "log.db"
COLUMN_TYPES = {"key": "INTEGER PRIMARY KEY", "integer": "INTEGER", "real": "REAL", "bytes": "BLOB"}

# In these a write to the WAL failed, so its closing frame cannot be whole.
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_WRITE")
# SQLITE_ERROR is how a missing table or column shows.
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
_WAL_BYTES_KEPT = 64 << 20


class SqliteDatabase:
    def __init__(self, where: str, uri: str) -> None:
        self.where = where
        try:
            self.connection = sqlite3.connect(
                uri, uri=True, isolation_level=None, check_same_thread=False, cached_statements=256
            )
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def rows(self, sql: str, *values: Any) -> list[Row]:
        try:
            return self.connection.execute(sql, values).fetchall()
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise self._failure(error) from error

    def commit(self, statements: Sequence[Statement]) -> None:
        if len(statements) > 1:
            statements = [("BEGIN IMMEDIATE", ()), *statements, ("COMMIT", ())]
        try:
            for sql, values in statements:
                self.rows(sql, *values)
        finally:
            if self.connection.in_transaction:
                self.rows("ROLLBACK")

    def close(self) -> None:
        self.connection.close()

    def _failure(self, error: Exception) -> LogError:
        name = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")  # Else text is not UTF-8.
        if name in _NO_ROOM:
            return DiskFull(f"there is no room for the log at {self.where}: {error}")
        if name.startswith(_DAMAGE):
            return Damaged(self.where, str(error))
        return LogFailed(f"The log at {self.where} cannot be used: {error} ({name})")


def connect(path: Path, options: str) -> SqliteDatabase:
    return SqliteDatabase(str(path), f"{path.absolute().as_uri()}?{options}")


def read_only(state_dir: Path) -> SqliteDatabase:
    """It changes no file: not even the WAL's index, where a writer has left one."""
    path = state_dir / DATABASE_NAME
    if not path.stat().st_size:  # SQLite would delete the WAL of an empty database.
        raise Damaged(str(path), "the file is empty")
    has_index = all(Path(f"{path}-{suffix}").exists() for suffix in ("wal", "shm"))
    return connect(path, f"mode=ro&readonly_shm={int(has_index)}")


@contextlib.contextmanager
def drafting(state_dir: Path) -> Iterator[SqliteDatabase]:
    """A new database, which takes its name only once it is whole and on disk."""
    draft = state_dir / f"{DATABASE_NAME}.new"
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    try:
        with contextlib.closing(connect(draft, "mode=rw")) as db:
            db.rows("PRAGMA journal_mode = MEMORY")
            db.rows("PRAGMA synchronous = OFF")
            yield db
        sync(draft)
        draft.rename(state_dir / DATABASE_NAME)
    finally:
        draft.unlink(missing_ok=True)
    sync(state_dir)


def create(state_dir: Path) -> None:
    with drafting(state_dir) as db:
        db.commit(schema.creation(COLUMN_TYPES))


def copy(source: SqliteDatabase, state_dir: Path) -> None:
    """The source as of one instant, though it is being written."""
    with drafting(state_dir) as db:
        try:
            source.connection.backup(db.connection)
        except sqlite3.Error as error:
            raise LogError(f"The log cannot be copied to {state_dir}: {error}") from error
        db.rows("PRAGMA journal_mode = DELETE")  # So that reading it needs no other file.


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def open_checked(state_dir: Path) -> Reader:
    """A reader of a log that still reaches its mark."""
    path, mark = state_dir / DATABASE_NAME, read_mark(state_dir)
    if not path.exists():
        if mark:
            raise Damaged(str(path), f"it held {mark} events, and the file is gone")
        raise LogError(f"There is no log in {state_dir}.")
    with contextlib.ExitStack() as on_failure:
        reader = Reader(on_failure.enter_context(contextlib.closing(read_only(state_dir))))
        last = reader.last_seq()
        if mark is None:
            raise reader.damaged(f"{MARK_NAME} is missing or spoilt, so its end may be lost")
        if last < mark:
            what = f"it ends at event {last}, but {mark} were acknowledged"
            raise reader.damaged(f"{what}; {DATABASE_NAME}-wal may be lost or spoilt")
        on_failure.pop_all()
    return reader


class SqliteLog(MarkedWriter):
    """One connection makes all writes and checkpoints: old SQLite can lose commits otherwise."""

    def __init__(self, state_dir: Path, mark: Mark) -> None:
        path = state_dir / DATABASE_NAME
        db = connect(path, "mode=rw")
        db.rows("PRAGMA journal_mode = WAL")
        db.rows("PRAGMA synchronous = FULL")
        db.rows(f"PRAGMA journal_size_limit = {_WAL_BYTES_KEPT}")
        super().__init__(db, Reader(connect(path, "mode=ro")), mark)

    def close(self) -> None:
        # The reader closes last, which leaves the WAL's files for later readers to share.
        with contextlib.suppress(LogError):
            self.db.rows("PRAGMA busy_timeout = 0")
            self.db.rows("PRAGMA wal_checkpoint(TRUNCATE)")
        super().close()
