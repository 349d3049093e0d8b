"""What a forked child does on its way to becoming a task.

Whatever a user named (directory, files, program) is touched here, after privileges are dropped. So
the kernel checks it against that user, and a hung file system blocks only this child.
"""

import os
import warnings  # noqa: F401  `os.execvpe` imports it late, when the user may not be able to.
from typing import NoReturn

import msgpack

from ctld.agent.launcher.orders import Spawn

MAX_FAILURE_CHARS = 1000
_FAILURES_FD = 3
NULL = os.fsencode(os.devnull)
AS_OUTPUT = b""
PID_VARIABLE = b"SLURM_TASK_PID"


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
        # A Python that was built without close_range(2) tries every number in the range.
        os.closerange(_FAILURES_FD + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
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
    except (OSError, ValueError) as error:
        raise _Failure(doing, error, node_at_fault=True) from None


def _assume(uid: int, gid: int, groups: tuple[int, ...]) -> None:
    if os.getuid() == 0:
        os.setgroups(groups)
        os.setgid(gid)
    os.setuid(uid)


def stdio(spawn: Spawn) -> list[tuple[bytes, int]]:
    """The path and flags for each of the three descriptors."""
    named = [each if each[0] else (NULL, os.O_RDWR) for each in spawn.stdio or [(b"", 0)] * 3]
    return [*named[:2], (AS_OUTPUT, 0)] if named[1][0] == named[2][0] else named


def environment(spawn: Spawn) -> dict[bytes, bytes]:
    entries = (entry.partition(b"=") for entry in spawn.environment.split(b"\0"))
    return {name: value for name, _, value in entries if name}


def _enter_users_files(spawn: Spawn) -> None:
    os.umask(spawn.umask)
    verb, path = "enter the working directory", spawn.directory
    try:
        os.chdir(path)
        for fd, (path, flags) in enumerate(stdio(spawn)):
            verb = "open the output file" if fd else "open the input file"
            if path == AS_OUTPUT:
                os.dup2(1, fd)
            elif fd not in spawn.agents_stdio:
                _redirect(fd, path, flags)
    except (OSError, ValueError) as error:
        raise _Failure(f"{verb} {_shown(path)}", error, node_at_fault=False) from None


def _redirect(fd: int, path: bytes, flags: int) -> None:
    os.dup2(os.open(path, flags, 0o666), fd)


def _execute(spawn: Spawn, script: bytes | None) -> None:
    argv = spawn.argv if script is None else (script, *spawn.argv)
    variables = environment(spawn)
    if spawn.payload:
        variables[PID_VARIABLE] = b"%d" % os.getpid()
    try:
        (os.execvpe if script is None else os.execve)(argv[0], argv, variables)
    except (OSError, ValueError) as error:
        program = argv[0] if spawn.script is None else spawn.script.partition(b"\n")[0]
        code = getattr(error, "errno", 1)
        failure = _Failure(f"execute {_shown(program)}", error, node_at_fault=False, code=code)
        try:
            if 2 not in spawn.agents_stdio:  # Otherwise srun is told, and says it.
                os.write(2, f"ctld: error: {failure}\n".encode())
        except OSError:
            pass  # The cause still reaches the job's record.
        raise failure from None


def _shown(path: bytes) -> str:
    return repr(path.decode(errors="replace"))
