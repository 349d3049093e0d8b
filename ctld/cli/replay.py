"""`ctld replay`."""

from pathlib import Path
from typing import Annotated

import typer

from ctld.cli.common import StateDir, state_folder
from ctld.cli.stored import reporting_log_failures
from ctld.cli.verification import verify_folder


def replay(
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
    """Rebuild the state from the log. It never writes, and the controller need not run."""
    folder = state_folder(state_dir)
    with reporting_log_failures():
        print(verify_folder(folder) if verify else _summary(folder))


def _summary(folder: Path) -> str:
    from ctld.log.opening import open_reader

    with open_reader(folder) as reader:
        state = reader.state_at(reader.last_seq())
    running = len(state.cluster.runs)
    return f"After event {state.seq}: {running} running, {state.job_count - running} pending"


def register(app: typer.Typer) -> None:
    app.command()(replay)
