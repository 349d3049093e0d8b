"""From a state folder to its log."""

import contextlib
from pathlib import Path

from ctld.log import sqlite
from ctld.log.interface import Log
from ctld.log.reader import Reader


def open_log(state_dir: Path) -> Log:
    """For the one writer. A folder with no log gets an empty one. Raises `LogError`."""
    with contextlib.ExitStack() as on_failure:
        mark = on_failure.enter_context(contextlib.closing(sqlite.Mark(state_dir)))
        if not (state_dir / sqlite.DATABASE_NAME).exists() and not sqlite.read_mark(state_dir):
            mark.write(0)
            mark.sync()
            sqlite.create(state_dir)
        # Read-only first: a writer would overwrite what is left of a spoilt WAL.
        with sqlite.open_checked(state_dir):
            pass
        log = sqlite.SqliteLog(state_dir, mark)
        on_failure.pop_all()
    return log


def open_reader(state_dir: Path) -> Reader:
    """It never writes, and works whether or not a controller runs. Raises `LogError`."""
    return sqlite.open_checked(state_dir)
