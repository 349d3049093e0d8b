"""`ctld backup`, and the subcommands of `ctld log`."""

import contextlib
import time
from pathlib import Path
from typing import Annotated

import typer

from clients.running import Failure
from ctld.cli.common import StateDir, state_folder
from ctld.cli.stored import ask_controller, reading_option, reporting_log_failures
lazy from ctld.log import copying
lazy from ctld.log.copying import back_up, use_shared
lazy from ctld.log.listing import last_seq_before
lazy from ctld.log.opening import open_log, open_reader

NewFolder = Annotated[Path, typer.Argument(metavar="NEW_STATE_DIR", help="A new or empty folder.")]
Url = Annotated[str, typer.Argument(metavar="URL", help="postgresql://USER@HOST/DATABASE")]


def backup(target: NewFolder, state_dir: StateDir = None) -> None:
    """Copy the log as of this instant, and check the copy. The controller may be running.

    The copy is a state folder: 'ctld start' and 'ctld replay' take it as --state-dir.
    """
    with reporting_log_failures():
        print(f"Copied the log up to event {back_up(state_folder(state_dir), target)} to {target}")


def export(context: typer.Context, target: NewFolder, state_dir: StateDir = None) -> None:
    """Write a copy that replays, with no scripts, environments, paths or real names."""
    with reporting_log_failures():
        print(f"Exported {copying.export(_folder(context, state_dir), target)} events to {target}")


def prune(
    context: typer.Context,
    before: Annotated[str, typer.Option(metavar="SEQ|TIME", help="The first event to keep.")],
    archive: Annotated[
        Path | None, typer.Option(metavar="NEW_STATE_DIR", help="First copy the log here.")
    ] = None,
    discard: Annotated[bool, typer.Option("--discard", help="Keep no archive.")] = False,
    state_dir: StateDir = None,
) -> None:
    """Archive old events and drop them. The present and sacct's records stay as they are."""
    if bool(archive) == discard:
        raise typer.BadParameter("give either --archive or --discard")
    folder = _folder(context, state_dir)
    with reporting_log_failures():
        seq = _last_to_prune(folder, before)
        if archive:
            print(f"Archived the log up to event {back_up(folder, archive)} in {archive}")
        if not ask_controller(folder, "prune-log", seq=seq):
            with contextlib.closing(open_log(folder)) as log:
                for _ in log.prune(seq):
                    pass
    print(f"Pruned the events up to {seq}")


def _last_to_prune(folder: Path, before: str) -> int:
    """A commit stays or goes whole."""
    with open_reader(folder) as reader:
        with reading_option("--before"):
            seq = last_seq_before(reader, before, time.time())
        first_kept = reader.commit_holding(seq + 1)
        seq = first_kept.first_seq - 1 if first_kept else seq
    if seq == 0:
        raise Failure(f"There is nothing to prune before {before}.")
    return seq


def salvage(context: typer.Context, target: NewFolder, state_dir: StateDir = None) -> None:
    """Copy what precedes any damage to the events, and rebuild snapshots and sacct's records."""
    with reporting_log_failures():
        saved = copying.salvage(_folder(context, state_dir), target)
    print(f"Salvaged the events up to {saved.last_seq} into {target}")
    if saved.damage:
        print(f"It stopped there because {saved.damage}.")
    if saved.jobs_without_blobs:
        jobs = ",".join(map(str, saved.jobs_without_blobs))
        print(f"These jobs have lost their script or environment, so cancel them: {jobs}")
    if saved.acknowledged_seq is None:
        print("Later events may be lost: the record of how many were acknowledged is gone.")
    elif saved.last_seq < saved.acknowledged_seq:
        print(f"LOST: the events from {saved.last_seq + 1} to {saved.acknowledged_seq}.")
    elif not saved.damage:
        print("No acknowledged event is lost.")
        return
    print(
        f"The last job that it knows is {saved.last_job_id}. Set FirstJobId above any id given out"
        " since.\nJobs that it holds as pending may have run: set the partitions DOWN and check."
    )


def move(context: typer.Context, url: Url, state_dir: StateDir = None) -> None:
    """Move the log of a stopped controller to PostgreSQL."""
    folder = _folder(context, state_dir)
    with reporting_log_failures():
        last = copying.move(folder, url)
    print(f"Moved the log up to event {last}. The files {folder}/moved-* are no longer used.")


def use(context: typer.Context, url: Url, state_dir: StateDir = None) -> None:
    """Make a new state folder use a log in PostgreSQL: for a standby, or a new cluster."""
    folder = _folder(context, state_dir)
    with reporting_log_failures():
        use_shared(folder, url)
    print(f"A controller started in {folder} will lead that log, or stand by.")


def _folder(context: typer.Context, given: Path | None) -> Path:
    """--state-dir may come before the subcommand too."""
    return state_folder(given or context.obj)


COMMANDS = (export, prune, salvage, move, use)


def register(app: typer.Typer) -> None:
    app.command()(backup)
