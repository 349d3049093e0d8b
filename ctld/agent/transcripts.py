"""What a prolog, an epilog or a health check prints.

It goes through a FIFO in the spool, which the program holds open for reading too: so it gets no
SIGPIPE while there is no agent, and the next agent reads on. If the program fails, the end of it
goes to the diagnostics. It stays out of the node's reason, which every user can read.
"""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import structlog
import trio

from ctld.agent import files, verdicts
from ctld.agent.launcher.orders import Exited, RunId, Spawn
from ctld.agent.tails import Tail

log = structlog.get_logger()

# With O_CREAT, a FIFO that has gone missing does not fail the program, and so drain its node.
_PROGRAMS_FLAGS = os.O_RDWR | os.O_CREAT | os.O_APPEND


class Transcripts:
    def __init__(self, spool: Path | None) -> None:
        """Without a spool, as on an emulated node, nothing is recorded."""
        self._folder = spool and spool / files.TRANSCRIPTS
        self._tails: dict[Path, Tail] = {}
        self._begin, self._begun = trio.open_memory_channel[Tail](math.inf)

    async def serve(self) -> None:
        async with trio.open_nursery() as nursery:
            async for tail in self._begun:
                nursery.start_soon(tail.follow)

    def recorded(self, spawn: Spawn) -> Spawn:
        """If no FIFO can be had, the output is dropped."""
        if self._folder is None:
            return spawn
        path = self._folder / _name(spawn.run, spawn.task)
        try:
            if path not in self._tails:
                self._folder.mkdir(0o700, exist_ok=True)
                path.unlink(missing_ok=True)
                os.mkfifo(path, 0o600)
                self._follow(path)
        except OSError:
            return spawn
        output = bytes(path), _PROGRAMS_FLAGS
        return spawn._replace(stdio=((b"", 0), output, output))

    def close(self, exited: Exited) -> None:
        if self._folder is None:
            return
        path = self._folder / _name(exited.run, exited.task)
        with suppress(OSError):
            path.unlink()
        if (tail := self._tails.pop(path, None)) is None:
            return
        output = tail.text()
        tail.close()
        if output and (cause := verdicts.failure(exited)):
            program, _, node = exited.task.partition(":")
            where = {"node": node, "job": exited.run[0]} if exited.run[0] else {"node": node}
            log.warning("a program failed", program=program, **where, cause=cause, output=output)

    def take_up(self, held: Iterable[RunId]) -> None:
        """Those that the last agent left. The runs of the others were lost with their launcher."""
        kept = tuple(_name(run, "") for run in held)
        for path in self._folder.glob("*") if self._folder else ():
            with suppress(OSError):
                if path.name.startswith(kept) and path.is_fifo():
                    self._follow(path)
                else:
                    path.unlink()

    def _follow(self, path: Path) -> None:
        # As a writer too, or it would see an end before the program had opened it.
        tail = self._tails[path] = Tail(os.open(path, os.O_RDWR))
        self._begin.send_nowait(tail)


def _name(run: RunId, task: str) -> str:
    return f"{run[0]}.{run[1]}.{task}"
