"""What a forked child does on its way to becoming a task.

Whatever a user named (directory, files, program) is touched here, after privileges are dropped. So
the kernel checks it against that user, and a hung file system blocks only this child.
"""

import os
import signal
import warnings  # noqa: F401  `os.execvpe` imports it late, when the user may not be able to.
from typing import NoReturn

import msgpack

from ctld.agent.launcher import processes
from ctld.agent.launcher.orders import Spawn

MAX_FAILURE_CHARS = 1000
_FAILURES_FD = 3
_NULL = (os.fsencode(os.devnull), os.O_RDWR)


class _Failure(Exception):
    def __init__(self, doing: str, error: Exception, *, node_at_fault: bool, code: int = 1) -> None:
        super().__init__(f"cannot {doing}: {getattr(error, 'strerror', None) or error}")
        self.node_at_fault = node_at_fault
        self.code = code


def become(spawn: Spawn, script: bytes | None, entries: list[str], failures_fd: int) -> NoReturn:
    """Execute the task, or say why not on `failures_fd`. `entries` are the cgroup files to join."""
    code = 1
    try:
        os.dup2(failures_fd, _FAILURES_FD, inheritable=False)
        os.closerange(_FAILURES_FD + 1, 2**31 - 1)
        _prepare(spawn, script, entries)
        _enter_users_files(spawn)
        _execute(spawn, script)
    except _Failure as failure:
        code = failure.code
        text = str(failure)[:MAX_FAILURE_CHARS]
        os.write(_FAILURES_FD, msgpack.packb((os.getpid(), text, failure.node_at_fault)))
    finally:
        os._exit(code)


def _prepare(spawn: Spawn, script: bytes | None, entries: list[str]) -> None:
    """The steps that no user can make fail. Any failure here is the node's."""
    doing = "join the job's cgroup"
    try:
        os.setsid()
        for entry in entries:
            os.write(os.open(entry, os.O_WRONLY), b"0")
        doing = "open the agent's streams"
        for fd in spawn.agents_stdio:
            _redirect(fd, *spawn.stdio[fd])
        if spawn.identity is not None:
            doing = f"become user {spawn.identity[0]}"
            _assume(*spawn.identity)
        if script is not None:
            doing = f"run scripts from {_shown(os.path.dirname(script))}"
            if os.statvfs(os.path.dirname(script) + b"/.").f_flag & os.ST_NOEXEC:
                raise ValueError("it is mounted noexec")
        # Orphans stay below their task while it lives, so they can be told from other jobs'.
        processes.adopt_orphans()
        # Without its launcher a task has no exit status, and its job will run again.
        processes.die_with_parent(signal.SIGKILL)
    except (OSError, ValueError) as error:
        raise _Failure(doing, error, node_at_fault=True) from None


def _assume(uid: int, gid: int, groups: tuple[int, ...]) -> None:
    if os.getuid() == 0:
        os.setgroups(groups)
        os.setgid(gid)
    os.setuid(uid)


def _enter_users_files(spawn: Spawn) -> None:
    os.umask(spawn.umask)
    verb, path = "enter the working directory", spawn.directory
    try:
        os.chdir(path)
        for fd in range(3):
            if fd in spawn.agents_stdio:
                continue
            path, flags = spawn.stdio[fd] if spawn.stdio and spawn.stdio[fd][0] else _NULL
            verb = "open the output file" if fd else "open the input file"
            if fd == 2 and spawn.stdio and path == spawn.stdio[1][0]:
                os.dup2(1, 2)
            else:
                _redirect(fd, path, flags)
    except (OSError, ValueError) as error:
        raise _Failure(f"{verb} {_shown(path)}", error, node_at_fault=False) from None


def _redirect(fd: int, path: bytes, flags: int) -> None:
    os.dup2(os.open(path, flags, 0o666), fd)


def _execute(spawn: Spawn, script: bytes | None) -> None:
    argv = spawn.argv if script is None else (script, *spawn.argv)
    environment = dict(
        entry.split(b"=", 1) for entry in spawn.environment.split(b"\0") if b"=" in entry
    )
    if spawn.payload:
        environment[b"SLURM_TASK_PID"] = b"%d" % os.getpid()
    try:
        os.execvpe(argv[0], list(argv), environment)
    except (OSError, ValueError) as error:
        program = argv[0] if spawn.script is None else spawn.script.partition(b"\n")[0]
        code = getattr(error, "errno", 1)
        failure = _Failure(f"execute {_shown(program)}", error, node_at_fault=False, code=code)
        try:
            os.write(2, f"ctld: error: {failure}\n".encode())
        except OSError:
            pass  # The cause still reaches the job's record.
        raise failure from None


def _shown(path: bytes) -> str:
    return repr(path.decode(errors="replace"))
