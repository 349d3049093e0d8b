"""Starting a task's process.

A fork can do anything: join cgroups, change user, and block on a user's files without harm. But
Python's pages then fault on both sides, which costs more than a trivial job does. So a script that
needs none of that, on its owner's own cluster, is started by `subprocess`, which copies nothing.
"""

import os
import socket
import stat
from contextlib import ExitStack, suppress
lazy import subprocess

from ctld.agent.launcher import child, marks
from ctld.agent.launcher.orders import Spawn


class Spawner:
    def __init__(self, scripts: str) -> None:
        self.failures, self._failures_writer = socket.socketpair(type=socket.SOCK_SEQPACKET)
        """Forked children that cannot execute their program say why here."""
        self.failures.setblocking(False)
        self._scripts = os.fsencode(scripts)
        self._home = os.open(".", os.O_PATH)
        self._identity = os.getuid(), os.getgid(), {os.getgid(), *os.getgroups()}

    def script_path(self, spawn: Spawn, serial: int) -> bytes | None:
        if spawn.script is None:
            return None
        return b"%s/job%d.%d.slurm_script" % (self._scripts, spawn.run[0], serial)

    def start(self, spawn: Spawn, script: bytes | None, entries: list[str], mark: int) -> int:
        """The new pid, or OSError. `entries` are the cgroup files that it is to join."""
        if script is not None:
            _write_script(script, spawn)
        marks.wear(mark)
        try:
            if script is not None and not entries and not self._needs_fork(spawn):
                # Nothing has run if this fails, and a fork will then find out exactly why.
                with suppress(OSError, ValueError):
                    return self._spawn_directly(spawn, script)
            if (pid := os.fork()) == 0:
                child.become(spawn, script, entries, self._failures_writer.fileno())
            return pid
        finally:
            marks.take_off()

    def _needs_fork(self, spawn: Spawn) -> bool:
        if spawn.identity is None or spawn.agents_stdio:
            return True
        if child.PID_VARIABLE in (spawn.script or b""):  # Only the child itself knows its pid.
            return True
        uid, gid, groups = spawn.identity
        # Only root can change its groups, so for anyone else they make no difference.
        return uid != self._identity[0] or (uid == 0 and (uid, gid, set(groups)) != self._identity)

    def _spawn_directly(self, spawn: Spawn, script: bytes) -> int:
        """Not by `os.posix_spawn`, which in conda's Pythons cannot begin a session."""
        with ExitStack() as undo:
            os.chdir(spawn.directory)
            undo.callback(os.fchdir, self._home)
            undo.callback(os.umask, os.umask(spawn.umask))
            files: list[int] = []
            for path, flags in child.stdio(spawn):
                files.append(os.dup(files[1]) if path == child.AS_OUTPUT else _open(path, flags))
                undo.callback(os.close, files[-1])
            process = subprocess.Popen(
                (script, *spawn.argv),
                stdin=files[0],
                stdout=files[1],
                stderr=files[2],
                env=child.environment(spawn),
                close_fds=False,  # The launcher's own are closed on exec.
                start_new_session=True,
            )
        process.returncode = 0  # So that it leaves the reaping to the launcher.
        return process.pid


def _open(path: bytes, flags: int) -> int:
    if path != child.NULL:
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(os.lstat(path).st_mode):
                raise ValueError("opening it may block, or reach the launcher's own descriptors")
    return os.open(path, flags, 0o666)


def _write_script(path: bytes, spawn: Spawn) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o500)
    try:
        rest = spawn.script
        while rest:
            rest = rest[os.write(descriptor, rest) :]
        if spawn.identity is not None:
            os.fchown(descriptor, spawn.identity[0], -1)
    finally:
        os.close(descriptor)
