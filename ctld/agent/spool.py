"""An agent's folder on its node, and the real launcher that lives in it."""

import fcntl
import math
import os
import resource
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import attrs
import structlog
import trio

from ctld.agent import files, service
from ctld.agent.launcher import handover, orders

log = structlog.get_logger()

_RESTART_PAUSE_S = 0.2
_LONGEST_RESTART_PAUSE_S = 5.0
_OPEN_FILES = 1 << 17
_ENOUGH_ROOM_BYTES = 1 << 20


class LauncherLost(Exception):
    pass


def create(spool: Path) -> None:
    spool.mkdir(parents=True, exist_ok=True)
    spool.chmod(0o711)  # Jobs pass through on the way to their scripts.


def lock(spool: Path, *, wait: bool) -> int:
    """A descriptor whose holder is the spool's only agent. If taken, `wait` or BlockingIOError."""
    create(spool)
    descriptor = os.open(spool / files.AGENT_PID_FILE, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError:
        os.close(descriptor)
        raise
    os.ftruncate(descriptor, 0)
    return descriptor


def sign(lock_descriptor: int) -> None:
    with suppress(OSError):  # A full disk must not keep the agent from starting.
        os.pwrite(lock_descriptor, b"%-10d\n" % os.getpid(), 0)


class StoredFence(service.Fence):
    def __init__(self, spool: Path) -> None:
        self._path = spool / files.EPOCH
        super().__init__(int(self._path.read_text()) if self._path.exists() else 0)

    def raise_to(self, epoch: int) -> None:
        try:
            handover.replace_durably(str(self._path), b"%d\n" % epoch)
        except OSError as error:  # A full disk must not keep the agent from its new leader.
            log.warning("the leader's epoch could not be written down", cause=str(error))
        super().raise_to(epoch)


def python_running(module: str) -> list[str]:
    """The command that calls a module's `main`, from the same copy of ctld as this process."""
    root = str(Path(__file__).parents[2])
    code = f"import sys; sys.path.append({root!r}); from {module} import main; main()"
    return [sys.executable, "-P", "-c", code]


class ProcessLauncher:
    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream
        self._reader = orders.Reader()
        self.has_spoken = False

    def now(self) -> float:
        return time.monotonic()

    async def take_inventory(self) -> tuple[orders.Inventory, list[orders.Notice]]:
        inventory, *exits = await self._read()
        assert isinstance(inventory, orders.Inventory)
        self.has_spoken = True
        return inventory, _notices(exits)

    async def send(self, batch: list[orders.Order]) -> None:
        with suppress(trio.BrokenResourceError):  # `receive` finds out too.
            await self._stream.send_all(orders.pack(batch))

    async def receive(self) -> list[orders.Notice]:
        return _notices(await self._read())

    async def _read(self) -> list[orders.Message]:
        with suppress(trio.BrokenResourceError):
            async for data in self._stream:
                if messages := list(self._reader.feed(bytes(data))):
                    return messages
        raise LauncherLost


def _notices(messages: list[orders.Message]) -> list[orders.Notice]:
    return [message for message in messages if isinstance(message, orders.Notice)]


async def _reach_launcher(spool: Path, daemons: Sequence[int]) -> trio.SocketStream:
    with suppress(FileNotFoundError, ConnectionRefusedError):
        return await dial(spool / files.LAUNCHER_SOCKET)
    ours, theirs = socket.socketpair()
    with theirs:
        await trio.lowlevel.open_process(
            [*python_running("ctld.agent.launcher.main"), *map(str, daemons)],
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            cwd=spool,
            start_new_session=True,
        )
    return trio.SocketStream(trio.socket.from_stdlib_socket(ours))


async def dial(path: Path) -> trio.SocketStream:
    """Connect to a Unix socket, however deep it lies."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        return await trio.open_unix_socket(f"/proc/self/fd/{folder}/{path.name}")
    finally:
        os.close(folder)


def _has_room(spool: Path) -> bool:
    space = os.statvfs(spool)
    has_inodes = space.f_favail > 0 or space.f_files == 0
    return has_inodes and space.f_bavail * space.f_frsize >= _ENOUGH_ROOM_BYTES


def allow_many_files() -> None:
    """Each task and each client takes a few. Jobs inherit the limit, as they do slurmd's."""
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, _OPEN_FILES), hard_limit))


async def serve(
    spool: Path, settings: service.Settings, daemons: Sequence[int] = (), tries: float = math.inf
) -> None:
    """Be the agent of a real node, whose `lock` the caller holds.

    `daemons` are the pids of any other processes of ctld's that share this one's cgroup. It
    returns after `tries` launchers in a row have ended as they started.
    """
    allow_many_files()
    host = attrs.evolve(settings.host, spool=spool, spool_has_room=lambda: _has_room(spool))
    settings = attrs.evolve(settings, host=host)
    failures = 0
    while failures < tries:
        await trio.sleep(min(failures * _RESTART_PAUSE_S, _LONGEST_RESTART_PAUSE_S))
        async with await _reach_launcher(spool, [os.getpid(), *daemons]) as stream:
            launcher = ProcessLauncher(stream)
            try:
                return await service.serve(launcher, settings)
            except* LauncherLost:
                log.error("the launcher has gone")
                settings.link_changed("its launcher has gone")
        failures = 1 if launcher.has_spoken else failures + 1
    return None
