"""Seeing off the agent and launcher of a controller that has stopped."""

import fcntl
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

from ctld.agent import files
from ctld.agent.launcher import orders, processes
from protocol import paths

_PATIENCE_S = 3.0


def stop(state_dir: Path, kill_jobs: bool = False) -> None:
    """Wait until they have left, unless they run jobs: then they leave when those have ended."""
    spool = state_dir / files.LOCAL_SPOOL
    agent, launcher = spool / files.AGENT_PID_FILE, spool / files.LAUNCHER_PID_FILE
    if kill_jobs:
        if pid := _holder(agent):
            processes.send([pid], signal.SIGKILL)
        _await_release(agent)
        _abandon_jobs(spool)
    elif (pid := _holder(launcher)) and processes.family(pid)[1:]:
        return
    for pid_file in (state_dir / files.EMULATED_SPOOL / files.AGENT_PID_FILE, agent, launcher):
        _await_release(pid_file)


def _abandon_jobs(spool: Path) -> None:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as launcher:
        launcher.connect(paths.socket_address(str(spool / files.LAUNCHER_SOCKET)))
        launcher.sendall(orders.pack([orders.Abandon()]))
        launcher.shutdown(socket.SHUT_WR)
        while launcher.recv(1 << 16):
            pass


def _is_locked(pid_file: Path) -> bool:
    try:
        with pid_file.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _holder(pid_file: Path) -> int:
    """0 if there is none, or it has yet to write its pid."""
    return int(pid_file.read_text().partition("\n")[0] or 0) if _is_locked(pid_file) else 0


def _await_release(pid_file: Path) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    while _is_locked(pid_file) and time.monotonic() < deadline:
        time.sleep(0.005)
