"""Sets up a daemon's process: its lock, diagnostics, limits and garbage collector."""

import fcntl
import gc
import os
import resource
import sys
from pathlib import Path
from typing import TextIO, cast

import structlog

PID_NAME = "ctld.pid"


def claim(state_dir: Path) -> int | None:
    """Lock the pid file until the descriptor is closed. None if another has it."""
    descriptor = os.open(state_dir / PID_NAME, os.O_RDWR | os.O_CREAT, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    os.ftruncate(descriptor, 0)
    os.write(descriptor, b"%d\n" % os.getpid())
    return descriptor


def set_up_diagnostics(as_json: bool) -> None:
    plain = structlog.dev.ConsoleRenderer(
        colors=False, exception_formatter=structlog.dev.plain_traceback
    )
    rendering: list[structlog.typing.Processor] = (
        [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
        if as_json
        else [plain]
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            *rendering,
        ],
        logger_factory=structlog.WriteLoggerFactory(cast(TextIO, _Lossy())),
    )


class _Lossy:
    """Standard error, which may be on the very disk that is full."""

    def write(self, text: str) -> None:
        try:
            os.write(sys.stderr.fileno(), text.encode(errors="backslashreplace"))
        except OSError:
            pass

    def flush(self) -> None:
        pass


def tune() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # The commit thread waits this long for the interpreter after each of its calls to SQLite.
    sys.setswitchinterval(0.0002)
    # A full collection of a million jobs would stop everything for a second. The state has no
    # cycles, so what has survived one collection is never scanned again.
    gc.freeze()
    gc.set_threshold(20_000, 1 << 30, 1 << 30)
    gc.callbacks.append(_freeze_survivors)


def _freeze_survivors(phase: str, info: dict[str, int]) -> None:
    if phase == "stop":
        gc.freeze()
