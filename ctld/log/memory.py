"""The real log on a database in memory, with faults to order, for chaos runs and tests."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from ctld.log import schema, sqlite
from ctld.log.database import Statement
from ctld.log.mark import Mark
from ctld.log.reader import Reader
from ctld.log.writer import Writer


class MemoryDisk(sqlite.SqliteDatabase):
    """It outlives the controllers that open it.

    A fault is a hook that raises: `DiskFull` or `LogFailed` from `before_write`, which loses the
    write, or `LogFailed` from `after_write`, which keeps it.
    """

    def __init__(self) -> None:
        super().__init__("memory", "file::memory:")
        self.before_write: Callable[[], None] = lambda: None
        self.after_write: Callable[[], None] = lambda: None
        self.commit(schema.creation(sqlite.COLUMN_TYPES))

    def commit(self, statements: Sequence[Statement]) -> None:
        self.before_write()
        super().commit(statements)
        self.after_write()

    def close(self) -> None:
        """The contents stay for the next controller."""

    def open_log(self) -> Writer:
        return Writer(self, self.open_reader())

    def open_reader(self) -> Reader:
        return Reader(self)

    def save(self, state_dir: Path) -> None:
        """As a state folder that `ctld replay` opens."""
        state_dir.mkdir(0o700, parents=True, exist_ok=True)
        with contextlib.closing(Mark(state_dir)) as mark:
            sqlite.copy(self, state_dir)
            mark.write(self.open_reader().last_seq())
