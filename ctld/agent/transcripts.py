"""What a prolog, an epilog or a health check prints, kept in the spool while it runs.

If the program fails, the end of it goes to the diagnostics. It stays out of the node's reason,
which every user can read.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import structlog

from ctld.agent import files, tasks, verdicts
from ctld.agent.host import Host
from ctld.agent.launcher.orders import Exited, RunId, Spawn

log = structlog.get_logger()

SHOWN_BYTES = 2000


def recorded(spawn: Spawn, host: Host) -> Spawn:
    """With no room the output is dropped, since a write that failed could fail the program."""
    with suppress(OSError):
        if host.spool and host.spool_has_room():
            path = _path(host.spool, spawn.run, spawn.task)
            path.parent.mkdir(0o700, exist_ok=True)
            output = bytes(path), tasks.output_flags(append=False)
            return spawn._replace(stdio=((b"", 0), output, output))
    return spawn


def close(exited: Exited, host: Host) -> None:
    if host.spool is None:
        return
    path, output = _path(host.spool, exited.run, exited.task), ""
    with suppress(OSError), path.open("rb") as file:
        path.unlink()
        file.seek(max(0, file.seek(0, os.SEEK_END) - SHOWN_BYTES))
        output = file.read(SHOWN_BYTES).decode(errors="replace").strip()
    if output and (cause := verdicts.failure(exited)):
        program, _, node = exited.task.partition(":")
        where = {"node": node, "job": exited.run[0]} if exited.run[0] else {"node": node}
        log.warning("a program failed", program=program, **where, cause=cause, output=output)


def sweep(host: Host, held: Iterable[RunId]) -> None:
    """Remove those of runs that were lost with their launcher."""
    if host.spool:
        kept = tuple(_path(host.spool, run, "").name for run in held)
        for path in (host.spool / files.TRANSCRIPTS).glob("*"):
            if not path.name.startswith(kept):
                path.unlink()


def _path(spool: Path, run: RunId, task: str) -> Path:
    return spool / files.TRANSCRIPTS / f"{run[0]}.{run[1]}.{task}"
