"""The agent that the controller starts on its own machine, and the socket that it dials."""

import enum
import itertools
import os
import socket
import subprocess
from functools import partial
from pathlib import Path

import structlog
import trio

from ctld.actors.node_manager import Arrival
from ctld.agent import files, sockets, spool

log = structlog.get_logger()

_RESTART_PAUSE_S = 0.1
_LONGEST_RESTART_PAUSE_S = 5.0
_TRIES_BEFORE_READY = 3


class AgentFails(Exception):
    """The agent keeps ending before it has ever registered."""


class Mode(enum.Enum):
    HOST = enum.auto()
    """It serves the node that is named after this machine, if there is one."""
    LOCAL_NODES = enum.auto()
    EMULATED = enum.auto()


async def keep_local_agent(
    state_dir: Path,
    mode: Mode,
    arrive: trio.abc.SendChannel[Arrival],
    ready: trio.Event,
    as_json: bool,
) -> None:
    """`ready` is set once the log has its nodes. The agent outlives this while it runs jobs."""
    name = files.EMULATED_SPOOL if mode is Mode.EMULATED else files.LOCAL_SPOOL
    folder = Path(await trio.Path(state_dir / name).absolute())
    host = socket.gethostname()
    nodes = frozenset((host, host.partition(".")[0], "localhost")) if mode is Mode.HOST else None
    spool.create(folder)
    listener = await sockets.listen(folder / files.CONTROLLER_SOCKET, private=True)
    async with listener, trio.open_nursery() as nursery:
        nursery.start_soon(_keep_running, folder, ready, as_json)
        while True:
            stream = await listener.accept()
            await arrive.send(Arrival(stream, nodes, mode is Mode.HOST, ready.set))


async def _keep_running(folder: Path, ready: trio.Event, as_json: bool) -> None:
    """Start an agent whenever none holds the lock. An earlier controller's may still."""
    pause_s = _RESTART_PAUSE_S
    for tries in itertools.count(1):
        lock = await trio.to_thread.run_sync(
            partial(spool.lock, folder, wait=True), abandon_on_cancel=True
        )
        try:
            agent = await trio.lowlevel.open_process(
                [
                    *spool.python_running("ctld.agent.local"),
                    str(folder),
                    str(lock),
                    *["json"] * as_json,
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[lock],
                cwd="/",
                start_new_session=True,
            )
        finally:
            os.close(lock)
        started_at = trio.current_time()
        status = await agent.wait()
        if tries >= _TRIES_BEFORE_READY and not ready.is_set():
            raise AgentFails(
                f"this machine's agent ended {tries} times as it started: the diagnostics say why"
            )
        log.error("the local agent has ended; starting another", status=status)
        short_lived = trio.current_time() - started_at < 1
        pause_s = min(2 * pause_s, _LONGEST_RESTART_PAUSE_S) if short_lived else _RESTART_PAUSE_S
        await trio.sleep(pause_s)
