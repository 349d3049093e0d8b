"""What every command does round its `main`: errors, exit status and a closed pipe."""

import gc
import os
import sys
import time
lazy from collections.abc import Callable
lazy from typing import NoReturn

_SIGINT_STATUS = 130
SIGPIPE_STATUS = 141


class Failure(Exception):
    """Ends the command with `command: error: ` before each line of the message.

    Slurm prints some messages without that prefix; those are `bare`.
    """

    def __init__(self, message: str, status: int = 1, *, bare: bool = False) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.bare = bare


def run(command: str) -> NoReturn:
    """Run a command as this whole process. The interpreter's tear-down is skipped for speed."""
    gc.disable()
    main = __import__(f"clients.{command}", fromlist=["main"]).main
    open_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    os._exit(call_main(command, main, sys.argv[1:]))


def open_closed_streams() -> None:
    """Python has None for one that was closed, as by `>&-`."""
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115


def call_main(command: str, main: Callable[[list[str]], int], argv: list[str]) -> int:
    """Run a command in this process, report its failure if any, and give its exit status."""
    try:
        try:
            return main(argv)
        finally:
            sys.stdout.flush()
    except Failure as failure:
        report(command, failure)
        return failure.status
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return _SIGINT_STATUS
    except BrokenPipeError:
        return SIGPIPE_STATUS
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        report(command, Failure(f"{where}{error.strerror}"))
        return 1


def now() -> float:
    """The present, or under `ctld replay` the instant that is being replayed."""
    replayed = os.environ.get("CTLD_NOW")
    return float(replayed) if replayed else time.time()


def report(command: str, failure: Failure) -> None:
    prefix = "" if failure.bare else f"{command}: error: "
    for line in failure.message.split("\n"):
        warn(prefix + line)


def warn(line: str) -> None:
    print(escape(line), file=sys.stderr, flush=True)


def escape(text: str) -> str:
    """Spell out control characters, so that text cannot forge a row or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def as_text(raw: bytes) -> str:
    """A path or an argument for display; bytes that are not UTF-8 are spelled out."""
    return raw.decode(errors="backslashreplace")
