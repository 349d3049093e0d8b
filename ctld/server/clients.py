"""The client socket. Who is calling comes from the kernel, never from a message."""

import functools
import grp
import os
import pwd
import socket
import struct
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import structlog
import trio

from ctld.actors.world import World
from ctld.commands.registry import Caller, Refusal
from ctld.queries.asking import refused
from ctld.server.session import Handler, Session
from protocol import framing, paths

log = structlog.get_logger()

MAX_CONNECTIONS_PER_USER = 2048
_NAMES_KEPT_S = 30
_CREDENTIALS = struct.Struct("iII")


async def listen(path: Path) -> trio.SocketListener:
    """The caller must hold the state folder's lock, since a socket left there is replaced."""
    await trio.Path(path).unlink(missing_ok=True)
    listening = trio.socket.socket(socket.AF_UNIX)
    await listening.bind(paths.socket_address(str(path)))
    await trio.Path(path).chmod(0o666 if os.geteuid() == 0 else 0o600)
    listening.listen(socket.SOMAXCONN)
    return trio.SocketListener(listening)


def peer_of(stream: trio.SocketStream) -> Caller:
    credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    _, uid, gid = _CREDENTIALS.unpack(credentials)
    return _identify(uid, gid, int(time.monotonic()) // _NAMES_KEPT_S)


@functools.lru_cache(maxsize=4096)
def _identify(uid: int, gid: int, period: int) -> Caller:
    try:
        user = pwd.getpwuid(uid).pw_name
    except KeyError:
        user = str(uid)
    groups = tuple(_group_name(each) for each in os.getgrouplist(user, gid))
    host = socket.gethostname().partition(".")[0]
    return Caller(uid, gid, user, groups, host, owns_cluster=uid in (0, os.geteuid()))


def _group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


class Door:
    """Admits clients, however their streams have come."""

    def __init__(self, world: World, handlers: Mapping[str, Handler]) -> None:
        self._world = world
        self._handlers = handlers
        self._connections: Counter[int] = Counter()

    async def serve_local(self, stream: trio.SocketStream) -> None:
        await self.serve(stream, peer_of(stream))

    async def serve(self, stream: trio.abc.Stream, caller: Caller) -> None:
        self._connections[caller.uid] += 1
        try:
            if refusal := self._refusal(caller):
                await stream.send_all(framing.frame(refused(refusal)))
            else:
                await Session(self._world, stream, caller, self._handlers).serve()
        except trio.BrokenResourceError:
            pass
        except Exception:  # One client's trouble must not reach the others.
            log.exception("a client's connection failed", uid=caller.uid)
        finally:
            self._connections[caller.uid] -= 1

    def _refusal(self, caller: Caller) -> Refusal | None:
        if os.geteuid() not in (0, caller.uid):
            return Refusal("Access/permission denied: this is another user's own cluster", "denied")
        if self._connections[caller.uid] > MAX_CONNECTIONS_PER_USER:
            return Refusal(
                f"one user may have {MAX_CONNECTIONS_PER_USER} connections at most", "busy"
            )
        return None
