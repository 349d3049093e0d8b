"""Following a shared log until this controller can lead."""

import contextlib
from pathlib import Path

from ctld.log.interface import Log, LogError
from ctld.log.mark import Mark, read_mark
from ctld.log.postgres import PostgresDatabase, PostgresLog
from ctld.log.reader import Reader
from ctld.model.state import State

_WAIT_FOR_LOCK_S = 0.25


def connect_to_log(url: str) -> PostgresDatabase:
    with contextlib.ExitStack() as on_failure:
        db = on_failure.enter_context(contextlib.closing(PostgresDatabase(url)))
        if not db.has_log():
            raise LogError(f"There is no log at {db.where}.")
        on_failure.pop_all()
    return db


class Standby:
    """It keeps the state in memory, so a takeover applies only the last moment's events."""

    def __init__(self, state_dir: Path, url: str) -> None:
        self._url = url
        self._mark = Mark(state_dir)
        self._acknowledged = read_mark(state_dir) or 0
        self._state = State()
        self._links: tuple[PostgresDatabase, PostgresDatabase] | None = None

    def step(self) -> Log | None:
        """Catch up, then wait a moment for the lock. After `LogFailed` it may be called again."""
        try:
            db, for_reads = self._links = self._links or self._connect()
            self._follow(Reader(for_reads))
            if not db.try_to_lead(_WAIT_FOR_LOCK_S):
                return None
            return PostgresLog(db, for_reads, self._mark, self._state)
        except LogError:
            self._disconnect()
            raise

    def close(self) -> None:
        """For one that never led. The log that `step` gives owns all that the standby held."""
        self._disconnect()
        self._mark.close()

    def _connect(self) -> tuple[PostgresDatabase, PostgresDatabase]:
        with contextlib.ExitStack() as on_failure:
            for_reads = on_failure.enter_context(contextlib.closing(connect_to_log(self._url)))
            reader = Reader(for_reads)
            # A database restored from a backup, or a replica promoted while it lagged.
            seen = max(self._acknowledged, self._state.seq)
            if (last := reader.last_seq()) < seen:
                raise reader.damaged(f"it ends at event {last}, but {seen} were acknowledged")
            db = PostgresDatabase(self._url)
            on_failure.pop_all()
        return db, for_reads

    def _follow(self, reader: Reader) -> None:
        if not self._state.seq or self._state.seq < reader.pruned_seq():
            self._state = reader.nearest_state(reader.last_seq())
        reader.advance(self._state)
        if self._state.seq > self._acknowledged:
            self._acknowledged = self._state.seq
            self._mark.write(self._acknowledged)

    def _disconnect(self) -> None:
        for link in self._links or ():
            link.close()
        self._links = None
