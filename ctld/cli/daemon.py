"""Running in the background, and ending what runs there."""

import contextlib
import fcntl
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from clients.running import Failure

_READY = b"\0"


def run_in_background(serve: Callable[[Callable[[], None]], None], diagnostics: Path) -> None:
    """Forks, and returns once `serve` has called its argument. Raises the Failure that ended it.

    Forking, with no new interpreter, is what makes a restart quick.
    """
    output = os.open(diagnostics, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    reader, writer = os.pipe()
    if os.fork() == 0:
        os.close(reader)
        _detach(output)
        os._exit(_serve_and_report(serve, writer))
    os.close(writer)
    news = b""
    while news != _READY and (more := os.read(reader, 65536)):
        news += more
    if news != _READY:
        raise Failure(news.decode() or f"it ended as it started: see {diagnostics}")


def _detach(output: int) -> None:
    os.setsid()
    os.chdir("/")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)


def _serve_and_report(serve: Callable[[Callable[[], None]], None], writer: int) -> int:
    def tell(news: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # Nobody waits for news any more.
            os.write(writer, news)

    try:
        serve(lambda: tell(_READY))
    except Failure as failure:
        print(failure, file=sys.stderr)
        tell(failure.message.encode(errors="backslashreplace"))
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stderr.flush()
    return 0


def terminate(pid_file: Path) -> bool:
    """Ends the process that holds the file's lock, and waits. False if none does.

    The lock, unlike the pid, cannot have passed to a stranger.
    """
    try:
        file = pid_file.open()
    except FileNotFoundError:
        return False
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(file.read()), signal.SIGTERM)
            fcntl.flock(file, fcntl.LOCK_SH)
            return True
        return False
