"""The log in PostgreSQL, shared by a leader and its standbys.

The leader is whoever holds an advisory lock, and it writes on the connection that holds it. Taking
over raises the epoch, which each write checks under a row lock.
"""

import contextlib
import functools
import itertools
import logging
import re
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ctld.log import schema
from ctld.log.database import Row, Statement
from ctld.log.interface import Damaged, DiskFull, LogError, LogFailed
from ctld.log.mark import Mark, MarkedWriter
from ctld.log.reader import Reader
from ctld.model.state import State

HEARTBEAT_S = 0.5
SILENCE_S = 3  # After this long without a word from the leader, a standby ends its session.

_LOCK = 0x63746C64
_COLUMN_TYPES = {
    "key": "BIGINT PRIMARY KEY",
    "integer": "BIGINT",
    "real": "DOUBLE PRECISION",
    "bytes": "BYTEA",
}
# The URL may override these. They turn a cut link into an error within seconds.
_CONNECTION_DEFAULTS = {
    "application_name": "ctld",
    "connect_timeout": 3,
    "tcp_user_timeout": SILENCE_S * 1000,
    "keepalives_idle": 1,
    "keepalives_interval": 1,
    "target_session_attrs": "read-write",
}
# Each query is written for one index, and must use it whatever the statistics say.
_SETTINGS = """SET search_path = ctld; SET synchronous_commit = on; SET jit = off;
SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off"""
_FENCE = """CREATE FUNCTION fence(mine BIGINT) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    PERFORM FROM facts WHERE name = 'epoch' AND value = mine FOR SHARE;
    IF NOT FOUND THEN RAISE 'another controller has taken over since epoch %', mine; END IF;
END $$"""
# A leader that is paused or cut off keeps its session, and with it the lock.
_END_SILENT_LEADER = f"""SELECT pg_terminate_backend(pid)
FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND granted AND (classid, objid, objsubid) = (0, {_LOCK}, 1)
AND database = datid AND datname = current_database() AND wait_event_type = 'Client'
AND state_change < clock_timestamp() - interval '{SILENCE_S} s'"""
_DAMAGE = (psycopg.errors.DataCorrupted, psycopg.errors.IndexCorrupted)

# It warns on standard error of failures in tidying up after an error, which is itself reported.
logging.getLogger("psycopg").addHandler(logging.NullHandler())


class PostgresDatabase:
    def __init__(self, url: str) -> None:
        try:
            named = conninfo_to_dict(url)
        except psycopg.Error:  # Its message could quote the password.
            raise LogError("The log's URL is not of the form postgresql://USER@HOST/DB.") from None
        self.where = f"postgresql://{named.get('host', '')}/{named.get('dbname', '')}"
        self._fence: list[Statement] = []
        self._turn = threading.RLock()
        with self._reporting():
            options: dict[str, Any] = {**_CONNECTION_DEFAULTS, **named}
            self._connection = psycopg.connect(autocommit=True, **options)
            self._connection.execute(_SETTINGS)

    def rows(self, sql: str, *values: Any) -> list[Row]:
        with self._turn, self._reporting():
            cursor = self._execute(sql, values)
            return cursor.fetchall() if cursor.description else []

    def commit(self, statements: Iterable[Statement]) -> None:
        """All that a pipeline sends up to its end is one transaction, and one round trip."""
        with self._turn, self._reporting(), self._connection.pipeline():
            for sql, values in [*self._fence, *statements]:
                self._execute(sql, values)

    def close(self) -> None:
        with self._turn:
            self._connection.close()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Reads within it see one instant, and writes stand or fall together."""
        with self._reporting(), self._connection.transaction():
            self.rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield

    def ping(self) -> None:
        """A connection that is in use needs none."""
        if self._turn.acquire(blocking=False):
            try:
                self.rows("SELECT 1")
            finally:
                self._turn.release()

    def has_log(self) -> bool:
        return bool(self.rows("SELECT to_regclass('ctld.facts') IS NOT NULL")[0][0])

    def create_log(self) -> None:
        """Call it within `transaction`."""
        preamble: list[Statement] = [("CREATE SCHEMA IF NOT EXISTS ctld", ()), (_FENCE, ())]
        for sql, values in preamble + schema.creation(_COLUMN_TYPES):
            self.rows(sql, *values)

    def try_to_lead(self, wait_s: float) -> bool:
        """Waits for the lock, so that the leader's death is noticed at once."""
        self.rows(_END_SILENT_LEADER)
        self.rows(f"SET lock_timeout = {round(wait_s * 1000)}")
        try:
            self.rows(f"SELECT pg_advisory_lock({_LOCK})::text")
        except LogFailed as error:
            if isinstance(error.__cause__, psycopg.errors.LockNotAvailable):
                return False
            raise
        self.rows("RESET lock_timeout")
        return True

    def raise_epoch(self) -> int:
        """It waits for a write of the old leader's that is under way, and stops all later ones."""
        ((epoch,),) = self.rows(
            "UPDATE facts SET value = value + 1 WHERE name = 'epoch' RETURNING value"
        )
        self._fence = [("SELECT fence(?)", (epoch,))]
        return int(epoch)

    def _execute(self, sql: str, values: Any) -> psycopg.RawCursor[Row]:
        cursor = psycopg.RawCursor(self._connection)
        return cursor.execute(_numbered(sql), values or None, binary=True)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = error.diag.message_primary or " ".join(str(error).split())
            # A PANIC for want of room comes from the WAL, and says nothing of the outcome.
            if (
                isinstance(error, psycopg.errors.DiskFull)
                and error.diag.severity_nonlocalized == "ERROR"
            ):
                raise DiskFull(f"there is no room for the log at {self.where}: {cause}") from error
            if isinstance(error, _DAMAGE):
                raise Damaged(self.where, cause) from error
            raise LogFailed(f"The log at {self.where} cannot be used: {cause}") from error


@functools.lru_cache(256)
def _numbered(sql: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


class PostgresLog(MarkedWriter):
    """`db` holds the lock. `followed` is the state as far as a standby had read."""

    def __init__(
        self, db: PostgresDatabase, for_reads: PostgresDatabase, mark: Mark, followed: State
    ) -> None:
        self.epoch = db.raise_epoch()
        super().__init__(db, Reader(for_reads), mark)
        self._followed: State | None = followed
        self._loss: LogError | None = None
        self._is_over = threading.Event()
        threading.Thread(target=self._beat, args=(db, for_reads), daemon=True).start()

    def recover(self) -> State:
        state, self._followed = self._followed, None
        if state is None or state.seq < self.reader.pruned_seq():
            return super().recover()
        self.reader.advance(state)
        return state

    def wait_until_lost(self) -> None:
        self._is_over.wait()
        if self._loss:
            raise LogFailed(str(self._loss))

    def close(self) -> None:
        self._is_over.set()
        super().close()

    def _beat(self, *links: PostgresDatabase) -> None:
        while not self._is_over.wait(HEARTBEAT_S):
            try:
                for link in links:
                    link.ping()
            except LogError as error:
                self._loss = None if self._is_over.is_set() else error
                self._is_over.set()
