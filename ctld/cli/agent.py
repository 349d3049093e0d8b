"""`ctld agent`: the daemon of a node or a login host."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
lazy import trio

from clients.running import Failure
from ctld.agent import files
from ctld.cli import daemon, supervision
from ctld.cli.common import StateDir, reporting_failures, state_folder
from ctld.cli.controller import (
    CHOICES_NAME,
    DIAGNOSTICS_NAME,
    JsonDiagnostics,
    announce,
    make_state_folder,
)
from protocol.paths import LOG_URL_NAME
lazy from ctld.agent import diagnostics
lazy from ctld.agent.remote import membership, tokens
lazy from ctld.agent.remote.daemon import serve
lazy from ctld.agent.remote.greetings import Denied
lazy from ctld.agent.remote.identity import Keyring
lazy from ctld.agent.remote.membership import Membership
lazy from ctld.server import process

TOKEN_VARIABLE = "CTLD_JOIN_TOKEN"


def agent(
    token: Annotated[
        str,
        typer.Option(
            "--join",
            metavar="TOKEN",
            envvar=TOKEN_VARIABLE,
            help="First join a cluster, with what 'ctld token' printed on the controller.",
        ),
    ] = "",
    state_dir: StateDir = None,
    background: Annotated[
        bool, typer.Option("--background", help="Return once it runs. 'ctld stop' ends it.")
    ] = False,
    join_only: Annotated[
        bool, typer.Option("--join-only", help="Join, and leave the running to systemd.")
    ] = False,
    json_diagnostics: JsonDiagnostics = False,
) -> None:
    """Run this host's jobs and pass on its users' commands, for a controller on another host."""
    if join_only and not token:
        raise typer.BadParameter("--join-only needs --join")
    folder = state_folder(state_dir)
    run = functools.partial(_run, folder, json_diagnostics)
    with reporting_failures():
        if (folder / CHOICES_NAME).exists() or (folder / LOG_URL_NAME).exists():
            raise Failure(f"{folder} is a controller's state folder: give another --state-dir")
        if token:
            _join(folder, token)
        if join_only:
            return
        if background:
            _load(folder)
            daemon.run_in_background(run, folder / DIAGNOSTICS_NAME)
            announce("The agent", folder)
        else:
            run(supervision.tell_ready)


def _join(folder: Path, text: str) -> None:
    try:
        token = tokens.parse_token(text)
    except ValueError as error:
        raise Failure(str(error)) from None
    make_state_folder(folder)
    lock = _claim(folder)  # Before the token is spent.
    try:
        identity, controllers = trio.run(membership.join, token)
    except ConnectionError as error:
        raise Failure(f"cannot join: {error}") from None
    keyring = Keyring(folder)
    # The epoch may be another cluster's, or from before a restore.
    (folder / files.LOCAL_SPOOL / files.EPOCH).unlink(missing_ok=True)
    keyring.keep_controllers(controllers)
    keyring.keep_identity(identity)
    os.close(lock)
    print(f"Joined as {identity.holder.host}, in the role {identity.holder.role}.", flush=True)


def _claim(folder: Path) -> int:
    lock = process.claim(folder)
    if lock is None:
        raise Failure(f"ctld is already running in {folder}: 'ctld stop' ends it")
    return lock


def _load(folder: Path) -> Membership:
    keyring = Keyring(folder)
    try:
        return Membership(keyring, *keyring.load())
    except ValueError as error:
        raise Failure(str(error)) from None


def _run(folder: Path, json_diagnostics: bool, ready: Callable[[], None]) -> None:
    membership = _load(folder)
    _claim(folder)
    diagnostics.set_up(json_diagnostics)
    os.environ.pop(TOKEN_VARIABLE, None)  # It is spent.
    supervision.start_afresh_on_signal("agent", folder, json_diagnostics)
    try:
        trio.run(serve, folder, membership, ready)
    except Denied as denial:
        raise Failure(str(denial)) from None


def register(app: typer.Typer) -> None:
    app.command()(agent)
