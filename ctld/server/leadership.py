"""When this controller may run: at once with a log of its own, in its turn with a shared one."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import structlog

from ctld.log.interface import DiskFull, Log, LogFailed
from ctld.log.opening import open_log, shared_url
lazy from ctld.log.standby import Standby

_RECONNECT_PAUSE_S = 0.25

diagnostics = structlog.get_logger()


def lead(state_dir: Path, run: Callable[[Log], None], standing_by: Callable[[], None]) -> None:
    """Calls `run` with the open log, and returns when that does. Raises `LogError`.

    With a shared log, it first stands by for as long as another controller leads. If `run` then
    raises `LogFailed`, it stands by again, and so rides out a restart of the database.
    """
    url = shared_url(state_dir)
    if url is None:
        with contextlib.closing(open_log(state_dir)) as log:
            return run(log)
    has_connected = False
    while True:
        with contextlib.closing(_await_turn(state_dir, url, standing_by, has_connected)) as log:
            diagnostics.info("leading", epoch=log.epoch)
            try:
                return run(log)
            except LogFailed as error:
                diagnostics.error("no longer leading", epoch=log.epoch, cause=str(error))
        has_connected = True


def _await_turn(
    state_dir: Path, url: str, standing_by: Callable[[], None], has_connected: bool
) -> Log:
    """A database that was never reached is an error, since the URL may be wrong."""
    with contextlib.ExitStack() as on_failure:
        standby = on_failure.enter_context(contextlib.closing(Standby(state_dir, url)))
        last_news = ""
        while True:
            try:
                if log := standby.step():
                    on_failure.pop_all()
                    return log
                news = "standing by"
            except (LogFailed, DiskFull) as error:
                if not has_connected:
                    raise
                news = str(error)
                time.sleep(_RECONNECT_PAUSE_S)
            if news != last_news:
                diagnostics.info(news)
            if not has_connected:
                standing_by()
            has_connected, last_news = True, news
