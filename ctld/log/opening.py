"""From a state folder to its log, which is in the folder unless the file `log.url` says where."""

import contextlib
import importlib.util
from pathlib import Path

from ctld.log import sqlite
from ctld.log.checking import check_storage
from ctld.log.interface import Log, LogError
from ctld.log.mark import Mark, read_mark
from ctld.log.reader import Reader
from protocol.paths import LOG_URL_NAME
lazy from ctld.log.standby import Standby, connect_to_log

# A log up to this size is read whole at each start. A larger one is checked as it is used.
CHECKED_WHOLE_BYTES = 32 << 20


def shared_url(state_dir: Path) -> str | None:
    path = state_dir / LOG_URL_NAME
    if not path.exists():
        return None
    return checked_url(path.read_text("utf-8-sig", "replace").strip())


def checked_url(url: str) -> str:
    if not url.startswith(("postgresql://", "postgres://")):
        raise LogError("The log's URL must begin with postgresql://.")
    if importlib.util.find_spec("psycopg") is None:
        raise LogError(
            "A log in PostgreSQL needs the extra 'postgres': in ctld's source, "
            "pip install '.[postgres]'"
        )
    return url


def open_log(state_dir: Path) -> Log:
    """For the one writer. A folder with no log gets an empty one. Raises `LogError`."""
    url = shared_url(state_dir)
    return _lead_now(state_dir, url) if url else _open_local(state_dir)


def open_reader(state_dir: Path) -> Reader:
    """It never writes, and works whether or not a controller runs. Raises `LogError`."""
    if url := shared_url(state_dir):
        return Reader(connect_to_log(url))
    return sqlite.open_checked(state_dir)


def _open_local(state_dir: Path) -> Log:
    path = state_dir / sqlite.DATABASE_NAME
    with contextlib.ExitStack() as on_failure:
        mark = on_failure.enter_context(contextlib.closing(Mark(state_dir)))
        if not path.exists() and not read_mark(state_dir):
            mark.write(0)
            mark.sync()
            sqlite.create(state_dir)
        # Read-only first: a writer would overwrite what is left of a spoilt WAL.
        with sqlite.open_checked(state_dir) as reader:
            if path.stat().st_size <= CHECKED_WHOLE_BYTES:
                check_storage(reader)
        log = sqlite.SqliteLog(state_dir, mark)
        on_failure.pop_all()
    return log


def _lead_now(state_dir: Path, url: str) -> Log:
    with contextlib.ExitStack() as on_failure:
        log = on_failure.enter_context(contextlib.closing(Standby(state_dir, url))).step()
        if log is None:
            raise LogError("Another controller leads this log.")
        on_failure.pop_all()
    return log
