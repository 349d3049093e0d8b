"""The client socket. Who is calling comes from the kernel, here or on a host that vouches."""

import functools
import grp
import os
import pwd
import socket
import time
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import structlog
import trio

from ctld.actors.world import World
from ctld.agent import sockets
from ctld.commands.permissions import DENIED
from ctld.commands.registry import CLIENT_COMMANDS, Caller, Refusal
from ctld.queries.asking import Envelope, refused
from ctld.server.session import Handler, Session
from protocol import framing

log = structlog.get_logger()

MAX_CONNECTIONS_PER_USER = 2048
LARGE_FRAMES_PER_USER = 8
_NAMES_KEPT_S = 30
_NOBODY = 65534


class Onlooker(NamedTuple):
    """A caller who is not believed far enough to change anything, or to own anything."""

    caller: Caller
    why: str


def peer_of(stream: trio.SocketStream) -> Caller:
    return identify(*sockets.peer_ids(stream))[0]


def identify(uid: int, gid: int) -> tuple[Caller, frozenset[int]]:
    """As a caller on this host, and with the groups that this host's databases give the user."""
    return _identify(uid, gid, int(time.monotonic()) // _NAMES_KEPT_S)


@functools.lru_cache(maxsize=4096)
def _identify(uid: int, gid: int, period: int) -> tuple[Caller, frozenset[int]]:
    try:
        entry = pwd.getpwuid(uid)
        user, own_gids = entry.pw_name, os.getgrouplist(entry.pw_name, entry.pw_gid)
    except KeyError:
        user, own_gids = str(uid), []
    groups = tuple(map(_group_name, dict.fromkeys((gid, *own_gids))))
    host = socket.gethostname().partition(".")[0]
    caller = Caller(uid, gid, user, groups, host, owns_cluster=uid in (0, os.geteuid()))
    return caller, frozenset(own_gids)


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
        self._large_frames: dict[int, trio.Semaphore] = {}

    async def serve_local(self, stream: trio.SocketStream) -> None:
        await self.serve(stream, peer_of(stream))

    async def serve(self, stream: trio.abc.Stream, who: Caller | Onlooker) -> None:
        caller = who.caller if isinstance(who, Onlooker) else who
        self._connections[caller.uid] += 1
        if caller.uid not in self._large_frames:
            self._large_frames[caller.uid] = trio.Semaphore(LARGE_FRAMES_PER_USER)
        try:
            if refusal := self._refusal(caller):
                await stream.send_all(framing.frame(refused(refusal)))
            else:
                await self._session(stream, who).serve()
        except trio.BrokenResourceError:
            pass
        except Exception:  # One client's trouble must not reach the others.
            log.exception("a client's connection failed", uid=caller.uid)
        finally:
            self._connections[caller.uid] -= 1
            if not self._connections[caller.uid]:
                del self._connections[caller.uid], self._large_frames[caller.uid]

    def _session(self, stream: trio.abc.Stream, who: Caller | Onlooker) -> Session:
        if isinstance(who, Caller):
            return Session(self._world, stream, who, self._handlers, self._large_frames[who.uid])

        async def refuse(session: Session, envelope: Envelope) -> None:
            raise Refusal(f"{DENIED}: {who.why}", "denied")

        refusals = dict.fromkeys([*CLIENT_COMMANDS, *self._handlers], refuse)
        nobody, large_frames = who.caller._replace(uid=_NOBODY), self._large_frames[who.caller.uid]
        return Session(self._world, stream, nobody, refusals, large_frames)

    def _refusal(self, caller: Caller) -> Refusal | None:
        if os.geteuid() not in (0, caller.uid):
            return Refusal(f"{DENIED}: this is another user's own cluster", "denied")
        if self._connections[caller.uid] > MAX_CONNECTIONS_PER_USER:
            return Refusal(
                f"one user may have {MAX_CONNECTIONS_PER_USER} connections at most", "busy"
            )
        return None
