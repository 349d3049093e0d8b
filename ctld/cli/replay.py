"""`ctld replay`."""

import gc
import os
import sys
import time
from pathlib import Path
from typing import Annotated
lazy import tempfile

import typer
lazy import trio

from clients.running import warn
from ctld.cli.common import StateDir, fail, state_folder
from ctld.cli.stored import reading_option, reporting_log_failures
from ctld.cli.verification import verify_folder
from protocol.paths import SOCKET_NAME, SOCKET_VARIABLE
from protocol.values import format_instant, is_number
lazy from ctld.log.listing import last_seq_by, parse_time
lazy from ctld.log.opening import open_reader
lazy from ctld.log.reader import Reader
lazy from ctld.sim.replay import Instant, serve_during

COMMANDS = ("squeue", "sinfo", "sprio", "sshare", "sacct", "scontrol", "sacctmgr", "seff")
# By module, since the squeue on PATH may be Slurm's.
_CLIENT = "from clients.running import run; run('{0}')"


def replay(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help=f"One of {', '.join(COMMANDS)}."),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="SEQ|TIME", help="The last event, or the moment. By default the end."),
    ] = None,
    state_dir: StateDir = None,
    verify: Annotated[
        bool,
        typer.Option(
            "--verify",
            help="Fold the whole log, and compare the result with the snapshots, sacct's records"
            " and the running controller.",
        ),
    ] = False,
) -> None:
    """Rebuild any past state from the log, and run a read-only command against it.

    It never writes, and the controller need not run. SEQ is an event's number in 'ctld log'.
    A TIME is such as 2027-01-05T23:00, now-3hours, or 14:30 for the last time it was 14:30.

    Example: ctld replay --until 14:30 -- scontrol why 7
    """
    if command and Path(command[0]).name not in COMMANDS:
        fail(f"a replay is read-only, and runs only {', '.join(COMMANDS)}: not {command[0]}")
    folder = state_folder(state_dir)
    with reporting_log_failures():
        if verify:
            print(verify_folder(folder), file=sys.stderr if command else sys.stdout)
            if until is None and not command:
                return
        with open_reader(folder) as reader:
            instant = _open(reader, until)
            if command:
                raise typer.Exit(_run(instant, command))
    state, running = instant.state, len(instant.state.cluster.runs)
    counts = f"{running} running, {state.job_count - running} pending"
    print(f"After event {state.seq}, at {format_instant(instant.now)}: {counts}")


def _open(reader: Reader, until: str | None) -> Instant:
    gc.disable()  # The state has no cycles, and scanning it as it grows would double the time.
    if until is None:
        return Instant(reader, reader.last_seq())
    now = time.time()
    with reading_option("--until"):
        seq = last_seq_by(reader, until, now)
        first, last = (0.0, 0.0) if is_number(until) else parse_time(until, now)
    if first > now:
        warn(f"ctld: {format_instant(first)} has not come yet, so this is the present")
    elif first and not seq:
        fail(f"the log begins after {format_instant(first)}")
    return Instant(reader, seq, min(last, now))


def _run(instant: Instant, command: list[str]) -> int:
    client = [sys.executable, "-P", "-c", _CLIENT.format(Path(command[0]).name), *command[1:]]
    with tempfile.TemporaryDirectory(prefix="ctld-replay-") as folder:
        socket = Path(folder, SOCKET_NAME)
        environment = os.environ | {SOCKET_VARIABLE: str(socket), "CTLD_NOW": str(instant.now)}
        try:
            return trio.run(serve_during, instant, socket, client, environment)
        except* KeyboardInterrupt:
            raise typer.Abort from None


def register(app: typer.Typer) -> None:
    app.command(context_settings={"allow_interspersed_args": False})(replay)
