"""Linux's process tree: who is below whom, and how to reach them."""

import ctypes
import os

_PR_SET_CHILD_SUBREAPER = 36
_PAGE_KB = os.sysconf("SC_PAGE_SIZE") // 1024


def adopt_orphans() -> None:
    """Become the parent of any descendant that loses its own."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def own_children() -> set[int]:
    """The children of this process, which has one thread."""
    with open("/proc/thread-self/children", "rb", buffering=0) as file:
        return set(map(int, file.read().split()))


def family(root: int) -> list[int]:
    """A process and all its descendants, parents first."""
    found = [root]
    for pid in found:
        found += _children(pid)
    return found


def _children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for tid in threads for child in _words(f"/proc/{pid}/task/{tid}/children")]


def resident_kb(pids: list[int]) -> int:
    sizes = (_words(f"/proc/{pid}/statm") for pid in pids)
    return sum(int(words[1]) for words in sizes if words) * _PAGE_KB


def _words(path: str) -> list[bytes]:
    """A file of /proc, which is empty once its process is gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().split()
    except OSError:
        return []


def send(pids: list[int], signal_number: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, signal_number)
        except ProcessLookupError, PermissionError:
            pass  # It has just ended, or it runs a setuid program and will be reported as stuck.
