"""The controller's second process, to which the scheduling actors move once the queue is long.

It holds nothing that the job store cannot give it again, and ends when its socket closes.
"""

import os
import socket
import sys
import time

import attrs
import trio

from ctld.actors.line import Line
from ctld.actors.post import JOB_STORE, SCHEDULING
from ctld.actors.split_post import SplitPost
from ctld.actors.supervisor import Supervisor, scheduling_actors
from ctld.actors.world import World
from ctld.agent import diagnostics
from ctld.server import process
from protocol import codec
from protocol.version import VERSION

GREETING = f"ctld {VERSION}\n".encode()
# The job store does not slow down for a long pass here, so many more commits can come during one.
_MAILBOX_SIZE = 1 << 16


@codec.record
class KillThere:
    actor: str


@codec.record
class Counted:
    name: str
    amount: float


@codec.record
class Timed:
    name: str
    seconds: float


@attrs.define
class _ReportingWorld(World):
    """The first process keeps all the counters."""

    line: Line = attrs.field(kw_only=True)

    def count(self, name: str, amount: float = 1) -> None:
        self.line.send(Counted(name, amount))

    def count_pass(self, name: str, seconds: float) -> None:
        self.line.send(Timed(name, seconds))


def main() -> None:
    """Standard input is its socket. The one argument, if any, is `json`."""
    diagnostics.set_up(as_json=sys.argv[1:] == ["json"])
    process.tune()
    trio.run(_run, socket.socket(fileno=0))


async def _run(end: socket.socket) -> None:
    try:
        end.sendall(GREETING)
    except ConnectionError:
        return
    # The job store may still hold questions from an earlier annex. None had a ticket so high.
    line, post = Line(end), SplitPost(time.monotonic_ns(), _MAILBOX_SIZE)
    world = _ReportingWorld(post, line=line)
    supervisor = Supervisor(world, scheduling_actors(world))

    def take(note: object) -> None:
        if isinstance(note, KillThere):
            supervisor.kill(note.actor)
        else:
            post.take(note)

    async with post.joined(line, [JOB_STORE]), trio.open_nursery() as nursery:
        nursery.start_soon(supervisor.run, SCHEDULING)
        await line.serve(take)
        os._exit(0)  # A sort may be under way in a thread, and nobody wants its result.
