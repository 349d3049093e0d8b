"""Sets up a daemon's process: its lock, limits and memory."""

import contextlib
import ctypes
import fcntl
import gc
import os
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

from protocol.paths import DAEMON_PID_FILE

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def claim(state_dir: Path) -> int | None:
    """Lock the pid file until the descriptor is closed. None if another has it."""
    descriptor = os.open(state_dir / DAEMON_PID_FILE, os.O_RDWR | os.O_CREAT, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    os.ftruncate(descriptor, 0)
    os.write(descriptor, b"%d\n" % os.getpid())
    return descriptor


def reap_inherited() -> None:
    """An upgrade in place keeps the pid, and with it the children that the exec has ended."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def tune() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # The commit thread waits this long for the interpreter after each of its calls to SQLite.
    sys.setswitchinterval(0.0002)
    # Left alone, glibc learns to keep freed copies of a long queue: a tenth of all the memory.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 1 << 20)
        mallopt(_M_TRIM_THRESHOLD, 8 << 20)
    # A full collection of a million jobs would stop everything for a second. The state has no
    # cycles, so what has survived one collection is never scanned again.
    gc.freeze()
    # Jobs that end offset the count of new objects, so a high threshold would let them pile up.
    gc.set_threshold(2000, 1 << 30, 1 << 30)
    gc.callbacks.append(_freeze_survivors)


@contextlib.contextmanager
def building_state() -> Iterator[None]:
    """Recovery makes millions of objects and no garbage, so the collector is kept out of it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _freeze_survivors(phase: str, info: dict[str, int]) -> None:
    if phase == "stop":
        gc.freeze()
