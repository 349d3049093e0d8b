"""What the subcommands that work on a state folder's log share."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clients.running import SIGPIPE_STATUS, Failure
from ctld.cli.common import is_listening, reporting_failures
from protocol.paths import LOG_URL_NAME, SOCKET_NAME, SOCKET_VARIABLE
lazy from clients.connection import Controller
lazy from ctld.commands.registry import Refusal
lazy from ctld.log.interface import LogError
lazy from ctld.log.mark import MARK_NAME


@contextlib.contextmanager
def reporting_log_failures() -> Iterator[None]:
    with reporting_failures():
        try:
            yield
            sys.stdout.flush()
        except BrokenPipeError:  # As under `| head`. An orderly exit would try to flush again.
            os._exit(SIGPIPE_STATUS)
        except LogError as error:
            raise Failure(str(error)) from None
        except PermissionError as error:
            if Path(error.filename or "").name not in (MARK_NAME, LOG_URL_NAME):
                raise
            raise Failure(
                "Only root and the user who runs the controller can read the log."
                " 'scontrol history JOB' and 'sacct' are open to all."
            ) from None


@contextlib.contextmanager
def reading_option(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, Refusal) as error:
        raise Failure(f"Invalid {name}: {error}") from None


def ask_controller(folder: Path, op: str, **fields: object) -> Any:
    """The last page of the reply, in a list. The list is empty if no controller listens there."""
    if not is_listening(folder):
        return []
    os.environ[SOCKET_VARIABLE] = str(folder / SOCKET_NAME)
    with contextlib.closing(Controller()) as controller:
        return [controller.wait(op, **fields)]
