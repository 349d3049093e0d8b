"""Unix sockets, for the controller and the agents alike."""

import os
import socket
import struct
from pathlib import Path

import trio

from protocol import paths

_CREDENTIALS = struct.Struct("iII")


async def listen(path: Path, *, private: bool = False) -> trio.SocketListener:
    """The caller must hold the folder's lock, since a socket left there is replaced.

    Root's socket admits every user, unless it is private. Anyone else's admits only them.
    """
    await trio.Path(path).unlink(missing_ok=True)
    listening = trio.socket.socket(socket.AF_UNIX)
    await listening.bind(paths.socket_address(str(path)))
    await trio.Path(path).chmod(0o600 if private or os.geteuid() else 0o666)
    listening.listen(socket.SOMAXCONN)
    return trio.SocketListener(listening)


def peer_ids(stream: trio.SocketStream) -> tuple[int, int]:
    """The uid and gid at the other end, as the kernel knows them."""
    credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    _, uid, gid = _CREDENTIALS.unpack(credentials)
    return uid, gid
