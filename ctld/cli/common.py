"""What several subcommands share."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from clients.running import Failure, report
from protocol.paths import SOCKET_NAME, SOCKET_VARIABLE, default_state_dir
lazy from clients.connection import Connection

StateDir = Annotated[
    Path | None,
    typer.Option(
        metavar="D",
        help="The state folder. By default that of CTLD_SOCKET, else /var/lib/ctld for root"
        " and ~/.local/state/ctld for anyone else.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def state_folder(given: Path | None) -> Path:
    socket = Path(os.environ.get(SOCKET_VARIABLE, ""))
    usual = socket.parent if socket.name == SOCKET_NAME else Path(default_state_dir())
    return (given or usual).absolute()


def is_listening(folder: Path) -> bool:
    """The socket's file alone may be one that a crash has left."""
    try:
        Connection(str(folder / SOCKET_NAME)).close()
    except FileNotFoundError, ConnectionRefusedError:
        return False
    return True


def fail(message: object) -> NoReturn:
    report("ctld", Failure(str(message)))
    raise typer.Exit(1)


@contextlib.contextmanager
def reporting_failures() -> Iterator[None]:
    """Ends the command with a message, not a traceback, on a Failure or an OSError."""
    try:
        yield
    except Failure as failure:
        fail(failure)
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else error)
