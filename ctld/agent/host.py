"""What an agent knows of its machine and its users."""

import functools
import os
import pwd
import socket
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import attrs

from ctld.agent import hardware
from ctld.agent.messages import Hardware
from protocol import paths

USERS_TRUSTED_S = 10


class User(NamedTuple):
    groups: tuple[int, ...]
    login: bytes = b""
    """The variables that a job has even when its submitter exported none."""


@attrs.frozen
class Host:
    """The defaults describe no real machine."""

    hardware: Hardware = attrs.Factory(Hardware)
    variables: bytes = b""
    """For every task, each with a NUL before it."""
    user: Callable[[int, int], User] = lambda uid, gid: User((gid,))
    local_time: Callable[[], str] = str
    spool: Path | None = None
    spool_has_room: Callable[[], bool] = lambda: True


def this_host(client_socket: Path) -> Host:
    """`client_socket` is where commands that jobs run will find the cluster."""
    return Host(
        hardware.detect(),
        os.fsencode(f"\0{paths.SOCKET_VARIABLE}={client_socket}\0HOSTNAME={socket.gethostname()}"),
        lambda uid, gid: _look_up(uid, gid, time.monotonic() // USERS_TRUSTED_S),
        lambda: time.strftime("%Y-%m-%dT%H:%M:%S"),
    )


@functools.lru_cache(maxsize=4096)
def _look_up(uid: int, gid: int, period: float) -> User:
    """Kept for a few seconds, since the answer may come over the network."""
    login = f"PATH={sysconfig.get_path('scripts')}:/usr/local/bin:/usr/bin:/bin\0TMPDIR=/tmp"
    try:
        name, _, _, _, _, home, shell = pwd.getpwuid(uid)
    except KeyError:
        return User((gid,), os.fsencode(login))
    login += f"\0HOME={home}\0USER={name}\0LOGNAME={name}\0SHELL={shell}"
    return User(tuple(os.getgrouplist(name, gid)), os.fsencode(login))
