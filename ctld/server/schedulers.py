"""Where the scheduling actors run: in this process, and from a long queue on in the annex."""

import socket
import subprocess
from functools import partial

import structlog
import trio

from ctld.actors.line import Line
from ctld.actors.post import SCHEDULING
from ctld.actors.split_post import SplitPost
from ctld.actors.supervisor import Supervisor
from ctld.actors.world import World
from ctld.agent import spool
from ctld.server.annex import GREETING, Counted, KillThere, Timed

log = structlog.get_logger()

_TRIES = 3
_GREETING_TIMEOUT_S = 30.0
_RESTART_PAUSE_S = 0.1


async def keep(world: World, post: SplitPost, supervisor: Supervisor, as_json: bool) -> None:
    """A short queue is served sooner by one process. To an actor, a move is one more restart."""
    async with trio.open_nursery() as nursery:
        nursery.start_soon(supervisor.run, SCHEDULING)
        await world.queue_is_long.wait()
        nursery.cancel_scope.cancel()
    failures = 0
    while failures < _TRIES:
        try:
            status = await _use_annex(world, post, supervisor, as_json)
        except (OSError, _NoGreeting) as error:
            log.warning("the schedulers' process did not start", cause=str(error))
            failures += 1
        else:
            log.error("the schedulers' process has ended; starting another", status=status)
            failures = 0
            for name in SCHEDULING:
                world.count(f"restarts_{name}")
        await trio.sleep(_RESTART_PAUSE_S)
    log.error("the schedulers stay in the controller's first process")
    await supervisor.run(SCHEDULING)


class _NoGreeting(Exception):
    pass


async def _use_annex(world: World, post: SplitPost, supervisor: Supervisor, as_json: bool) -> int:
    """Returns its exit status, which is -9 if it was killed or was given up as too slow."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            annex = await trio.lowlevel.open_process(
                [*spool.python_running("ctld.server.annex"), *["json"] * as_json],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,  # Out of reach of a terminal's Ctrl-C.
            )
        try:
            await _await_greeting(ours)
            log.info("the schedulers have a process of their own", pid=annex.pid)
            await _serve(world, post, supervisor, Line(ours))
            with trio.move_on_after(_RESTART_PAUSE_S):  # Its socket closes before it has ended.
                await annex.wait()
        finally:
            annex.kill()
            with trio.CancelScope(shield=True):
                status = await annex.wait()
    return status


async def _await_greeting(end: socket.socket) -> None:
    """Another version may have been installed since this process started."""
    with trio.move_on_after(_GREETING_TIMEOUT_S):
        await trio.lowlevel.wait_readable(end)
        if (heard := end.recv(len(GREETING))) == GREETING:
            return
        raise _NoGreeting("it is of another version" if heard else "it ended")
    raise _NoGreeting("it stayed silent")


async def _serve(world: World, post: SplitPost, supervisor: Supervisor, line: Line) -> None:
    def take(note: object) -> None:
        match note:
            case Counted():
                world.count(note.name, note.amount)
            case Timed():
                world.count_pass(note.name, note.seconds)
            case _:
                post.take(note)

    killers = {name: partial(line.send, KillThere(name)) for name in SCHEDULING}
    supervisor.killers.update(killers)
    try:
        async with post.joined(line, SCHEDULING):
            await line.serve(take)
    finally:
        for name in killers:
            del supervisor.killers[name]
