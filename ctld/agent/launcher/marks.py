"""Telling whose an orphan is, with no cgroups and no privileges.

Each task starts with a number of its own as its limit on file locks, which Linux keeps but has not
enforced since 2.4. Every descendant inherits it, through `setsid`, `env -i` and `exec` alike.
"""

import os
import resource
import signal
from contextlib import suppress

from ctld.agent.launcher import processes

_RLIMIT_LOCKS = 10
_SERIAL_BITS = 24
_USUAL = resource.getrlimit(_RLIMIT_LOCKS)


def new_series() -> int:
    """The part that all of one launcher's marks share, and no other process has by chance."""
    return 1 << 38 | int.from_bytes(os.urandom(4)) << 6


def mark(series: int, serial: int) -> int:
    return series << _SERIAL_BITS | serial % (1 << _SERIAL_BITS)


def series_of(mark: int) -> int:
    return mark >> _SERIAL_BITS


def wear(mark: int) -> None:
    """For this process's next children. Under a finite hard limit they go unmarked."""
    if _USUAL[1] == resource.RLIM_INFINITY:
        resource.setrlimit(_RLIMIT_LOCKS, (mark, _USUAL[1]))


def take_off() -> None:
    resource.setrlimit(_RLIMIT_LOCKS, _USUAL)


def worn_by(pid: int) -> int:
    """0 for none."""
    with suppress(OSError, IndexError, ValueError), open(f"/proc/{pid}/limits", "rb") as file:
        return int(file.read().partition(b"Max file locks")[2].split()[0])
    return 0


def kill_series(series: int) -> None:
    """End the tasks of a launcher that died: they have no exit status, and will run again."""
    killed: set[int] = set()
    for _ in range(100):  # One may fork as it is being killed.
        pids = {int(name) for name in os.listdir("/proc") if name.isdigit()} - killed
        marked = [pid for pid in pids if series_of(worn_by(pid)) == series]
        if not marked:
            return
        processes.send(marked, signal.SIGKILL)
        killed.update(marked)
